//! The driver, NVRTC and each card.

use bytesize::ByteSize;
use cuzk_filecoin::{Config, Devices};
use cuzk_gpu::internal::{card_count, driver_version, nvrtc_version, self_test};
use cuzk_gpu::{Backend, Error};
use serde_json::json;

use super::report::Report;

/// The configured devices that work, unless none does.
pub(super) fn working(report: &mut Report, config: &Config) -> Option<Devices> {
    let advice = "Check that `nvidia-smi -L` lists the cards, or pass --device cpu.";
    let backends =
        config.devices.backends().map_err(|error| report.fail("driver", error, advice)).ok()?;
    if backends == [Backend::Cpu] {
        report.note(
            "cards",
            "none is in use, so proofs run on the CPU, which is too slow for 32 GiB sectors",
        );
        return Some(Devices::Cpu);
    }
    if let Ok(Some(version)) = driver_version() {
        report.ok("driver", format!("it supports CUDA {version}"));
    }
    let ordinal = |backend| if let Backend::Gpu(ordinal) = backend { Some(ordinal) } else { None };
    let ordinals = Vec::from_iter(backends.into_iter().filter_map(ordinal));
    if let Some(note) = division_note(&ordinals, card_count().unwrap_or(0)) {
        report.note("cards", note);
    }
    let mut cards = Vec::new();
    for ordinal in ordinals {
        match card(report, config, ordinal) {
            Ok(()) => cards.push(ordinal.to_string()),
            Err(error) => report.fail(
                format!("card {ordinal}"),
                error,
                "Mend that, or leave the card out of gpus.devices.",
            ),
        }
    }
    (!cards.is_empty()).then_some(Devices::Cards(cards))
}

/// Advice for a host on which cuzk has some of the `count` cards, and those are not the last.
fn division_note(own: &[usize], count: usize) -> Option<String> {
    let last = Vec::from_iter(count.checked_sub(own.len())?..count);
    (own != last).then(|| {
        format!("a Curio on this host seals on the first cards, whichever it is given; beside one, set gpus.devices = {last:?}")
    })
}

fn card(report: &mut Report, config: &Config, ordinal: usize) -> Result<(), cuzk_filecoin::Error> {
    let topic = &format!("card {ordinal}");
    let prover = config.open_backend(Backend::Gpu(ordinal))?;
    let card = prover.card().ok_or(Error::ForeignHandle)?;
    let free = ByteSize(prover.free_card_bytes().unwrap_or(0) as u64);
    let total = ByteSize(card.total_bytes as u64);
    let name = format!("{} ({}, {})", card.name, card.arch, card.uuid);
    report.ok(topic, format!("{name} loads the kernels; {free} of {total} are free"));
    match nvrtc_version(&card.arch) {
        Ok(version) => report.ok(topic, format!("NVRTC {version} suits it and the driver")),
        Err(_) => report.ok(topic, "its kernels were compiled ahead, so it needs no NVRTC"),
    }
    if let Some(limit) = config.vram_limit.map(ByteSize).filter(|&limit| limit > total) {
        report.note(topic, format!("gpus.vram_limit is {limit}, which is more than the card has"));
    }
    self_test(&prover)?;
    let link_speed = prover.manager().link_speed().unwrap_or(0);
    report.ok(
        topic,
        format!("it computes correctly, and its link moves {:.1} GB/s", link_speed as f64 / 1e9),
    );
    if prover.manager().wants_timing() {
        prover.time_methods()?;
    }
    let methods = prover.manager().methods().ok_or(Error::ForeignHandle)?;
    report.ok(topic, format!("it takes {methods}"));
    report.figure(json!({
        "device": ordinal.to_string(),
        "name": card.name,
        "arch": card.arch,
        "memory_bytes": card.total_bytes,
        "link_bytes_per_second": link_speed,
        "affine_additions": methods.affine_buckets,
        "short_ntt_passes": methods.short_passes,
        "methods_timed": methods.times.is_some(),
    }));
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cuzk_is_advised_to_leave_the_first_cards_to_curio() {
        assert!(division_note(&[0, 2], 4).unwrap().ends_with("gpus.devices = [2, 3]"));
        assert_eq!([division_note(&[2, 3], 4), division_note(&[0, 1], 2)], [None, None]);
    }
}
