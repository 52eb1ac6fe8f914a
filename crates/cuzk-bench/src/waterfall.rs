//! A timeline as a picture, and as one HTML page that needs no script and no other file.

use cuzk_gpu::internal::Stage;

use crate::report::show;

/// The scheduler's steps, with their colours.
const HOST_COLOURS: [(&str, &str); 7] = [
    ("check", "#9aa5b1"),
    ("open", "#c9b99a"),
    ("fetch", "#a68a64"),
    ("load", "#7f5539"),
    ("synthesize", "#2a9d8f"),
    ("prove", "#c5d5ea"),
    ("verify", "#111111"),
];
/// A card's stages take these in turn.
const CARD_COLOURS: [&str; 13] = [
    "#7b8794", "#8ac926", "#cccccc", "#d62828", "#ffd166", "#f4a261", "#e76f51", "#b5179e",
    "#6a4c93", "#06d6a0", "#4cc9f0", "#1d4e89", "#555555",
];
/// In pixels.
const LABELS: f64 = 190.0;
const PLOT: f64 = 880.0;
const ROW: usize = 14;
const TOP: usize = 66;

/// A card, a partition, or the steps of a job that are not a partition's.
pub(crate) struct Row {
    pub(crate) name: String,
    pub(crate) bars: Vec<Bar>,
}

/// Times are seconds from the first step.
pub(crate) struct Bar {
    pub(crate) stage: String,
    pub(crate) start: f64,
    pub(crate) length: f64,
}

/// Each step's name and colour.
fn colours() -> impl Iterator<Item = (&'static str, &'static str)> {
    let on_card = Stage::ALL.iter().map(|stage| stage.name()).zip(CARD_COLOURS.into_iter().cycle());
    HOST_COLOURS.into_iter().chain(on_card)
}

pub(crate) fn page(picture: &str) -> String {
    format!("<!doctype html>\n<meta charset=\"utf-8\">\n<title>cuzk timeline</title>\n{picture}")
}

/// The rows as SVG.
pub(crate) fn picture(rows: &[Row]) -> String {
    let bars = || rows.iter().flat_map(|row| &row.bars);
    let end = bars().map(|bar| bar.start + bar.length).fold(1e-3, f64::max);
    let (x, height) = (|time: f64| LABELS + PLOT * time / end, TOP + ROW * rows.len() + 4);
    let mut svg = String::new();

    let used = colours().filter(|(stage, _)| bars().any(|bar| bar.stage == *stage));
    for (index, (stage, colour)) in used.enumerate() {
        let (left, top) = (LABELS as usize + index % 8 * 112, 6 + index / 8 * 16);
        svg += &format!(r#"<rect x="{left}" y="{top}" width="10" height="10" fill="{colour}"/>"#);
        svg += &format!("<text x=\"{}\" y=\"{}\">{stage}</text>\n", left + 14, top + 9);
    }
    let decade = 10f64.powf((end / 12.0).log10().floor());
    let step = [2.0, 5.0]
        .map(|times| times * decade)
        .into_iter()
        .find(|step| end / step <= 12.0)
        .unwrap_or(10.0 * decade);
    for time in (0..=(end / step) as usize).map(|tick| tick as f64 * step) {
        let (left, label) = (x(time), (time * 1e4).round() / 1e4);
        svg += &format!(r##"<path d="M{left:.1} {}V{height}" stroke="#ddd"/>"##, TOP - 6);
        svg += &format!(
            "<text x=\"{left:.1}\" y=\"{}\" text-anchor=\"middle\">{label} s</text>\n",
            TOP - 10
        );
    }
    for (index, row) in rows.iter().enumerate() {
        let top = TOP + ROW * index;
        svg += &format!("<text x=\"4\" y=\"{}\">{}</text>\n", top + 10, row.name);
        for bar in &row.bars {
            let colour =
                colours().find(|(stage, _)| *stage == bar.stage).map_or("grey", |known| known.1);
            let (left, width) = (x(bar.start), (PLOT * bar.length / end).max(0.2));
            svg += &format!(
                r#"<rect x="{left:.2}" y="{top}" width="{width:.2}" height="12" fill="{colour}">"#
            );
            svg += &format!("<title>{}: {}</title></rect>\n", bar.stage, show(bar.length));
        }
    }
    format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" viewBox=\"0 0 1100 {height}\" font-family=\"sans-serif\" \
         font-size=\"11\">\n<rect width=\"1100\" height=\"{height}\" fill=\"#fff\"/>\n{svg}</svg>\n"
    )
}
