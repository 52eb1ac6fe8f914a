use std::fs::{self, Permissions};
use std::io::{BufRead, BufReader};
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::sync::Arc;
use std::thread;
use std::time::{Instant, SystemTime};

use parking_lot::Mutex;

use super::*;

const LEN: usize = 100_000;
const PAGE: &str = "<html>Please come back later</html>";

fn content() -> Vec<u8> {
    (0..LEN).map(|index| (index % 251) as u8).collect()
}

fn published() -> Published {
    let digest = blake2b_simd::blake2b(&content()).to_hex()[..32].into();
    Published { name: "key".into(), cid: "Qm".into(), digest, is_needed: true }
}

/// What a gateway does with one request.
#[derive(Clone, Copy)]
enum Reply {
    Sound,
    /// It hangs up after this many bytes.
    Cut(usize),
    /// It falls silent after this many bytes.
    Stalled(usize),
    /// It ignores any range, and hangs up after this many bytes.
    FromStart(usize),
    /// It serves a range that ends after this many bytes.
    ShortRange(usize),
    /// It sends a byte every few milliseconds.
    Crawling,
    Wrong,
    /// An error page with the status 200.
    Page,
    Status(u16),
    /// It answers 429, with this `Retry-After`.
    Busy(&'static str),
}

/// A server on loopback, which repeats its last reply.
struct Gateway {
    url: String,
    /// The first byte that each request has asked for.
    starts: Arc<Mutex<Vec<usize>>>,
}

fn gateway(replies: &[Reply]) -> Gateway {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/ipfs", listener.local_addr().unwrap());
    let starts = Arc::<Mutex<Vec<_>>>::default();
    let (replies, seen) = (replies.to_vec(), starts.clone());
    thread::spawn(move || {
        for (index, stream) in listener.incoming().flatten().enumerate() {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let head = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
            assert_eq!(head[0], "GET /ipfs/Qm HTTP/1.1");
            let range =
                head.iter().find_map(|line| line.strip_prefix("range: bytes=")?.strip_suffix('-'));
            let start = range.map_or(0, |start| start.parse().unwrap());
            seen.lock().push(start);
            let reply = replies[index.min(replies.len() - 1)];
            thread::spawn(move || answer(stream, reply, start));
        }
    });
    Gateway { url, starts }
}

fn answer(mut stream: TcpStream, reply: Reply, start: usize) -> std::io::Result<()> {
    let mut body = content();
    let (range, sent) = match reply {
        Reply::Status(code) => {
            return write!(stream, "HTTP/1.1 {code} X\r\nconnection: close\r\n\r\n");
        }
        Reply::Page => return write!(stream, "HTTP/1.0 200 OK\r\n\r\n{PAGE}"),
        Reply::Busy(pause) => {
            return write!(stream, "HTTP/1.0 429 X\r\nretry-after: {pause}\r\n\r\n");
        }
        Reply::Crawling => (start..LEN, 0),
        _ if start >= LEN => return answer(stream, Reply::Status(416), 0),
        Reply::Sound => (start..LEN, LEN),
        Reply::Cut(sent) | Reply::Stalled(sent) => (start..LEN, sent),
        Reply::FromStart(sent) => (0..LEN, sent),
        Reply::ShortRange(len) => (start..start + len, len),
        Reply::Wrong => {
            body[LEN - 1] ^= 1;
            (start..LEN, LEN)
        }
    };
    match range == (0..LEN) {
        true => write!(stream, "HTTP/1.1 200 OK\r\n"),
        false => write!(
            stream,
            "HTTP/1.1 206 X\r\ncontent-range: bytes {}-{}/{LEN}\r\n",
            range.start,
            range.end - 1
        ),
    }?;
    write!(stream, "connection: close\r\ncontent-length: {}\r\n\r\n", range.len())?;
    stream.write_all(&body[range.clone()][..sent.min(range.len())])?;
    if matches!(reply, Reply::Stalled(_)) {
        thread::sleep(Duration::from_secs(60));
    }
    for byte in body[range].chunks(1).filter(|_| matches!(reply, Reply::Crawling)) {
        stream.write_all(byte)?;
        thread::sleep(Duration::from_millis(5));
    }
    Ok(())
}

struct Host {
    dir: tempfile::TempDir,
    patience: Duration,
}

impl Host {
    fn with(files: &[(&str, &[u8])]) -> Self {
        let dir = tempfile::tempdir().unwrap();
        fs::create_dir(dir.path().join("keys")).unwrap();
        files.iter().for_each(|(name, bytes)| {
            fs::write(dir.path().join("keys").join(name), bytes).unwrap()
        });
        Self { dir, patience: Duration::from_secs(2) }
    }

    /// For gateways that are to be given up.
    fn hasty(self) -> Self {
        Self { patience: Duration::from_secs(1), ..self }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    fn config(&self) -> Config {
        let mut config = Config::default();
        (config.params_dir, config.state_dir) = (self.path("keys"), self.dir.path().into());
        config
    }

    fn downloader(&self, gateways: &[&Gateway]) -> Downloader {
        let urls = Vec::from_iter(gateways.iter().map(|gateway| gateway.url.clone()));
        Downloader::new(&urls, self.patience, Default::default()).unwrap()
    }

    /// Why the key cannot be fetched.
    fn failure(&self, gateway: &Gateway) -> String {
        let (config, downloader, file) = (self.config(), self.downloader(&[gateway]), published());
        let path = self.path("keys/key");
        let outcome = fetch(&config, &downloader, &file, &path);
        format!("{:#}", tokio::runtime::Runtime::new().unwrap().block_on(outcome).unwrap_err())
    }

    fn fetch(&self, gateways: &[&Gateway]) -> Result<()> {
        fetch_all(&self.config(), &self.downloader(gateways), &[published()])
    }

    /// Each file's name and length.
    fn files(&self) -> Vec<(String, u64)> {
        let entries = fs::read_dir(self.dir.path().join("keys")).unwrap().flatten();
        entries
            .map(|entry| {
                (entry.file_name().into_string().unwrap(), entry.metadata().unwrap().len())
            })
            .collect()
    }

    #[track_caller]
    fn assert_fetches(&self, replies: &[Reply], starts: &[usize]) {
        let gateway = gateway(replies);
        self.fetch(&[&gateway]).unwrap();
        assert_eq!(*gateway.starts.lock(), starts);
        assert_eq!(self.files(), [("key".into(), LEN as u64)]);
        assert!(fs::read(self.dir.path().join("keys/key")).unwrap() == content());
    }
}

#[test]
fn a_download_goes_on_after_each_kind_of_interruption() {
    use Reply::*;
    let fresh = || Host::with(&[]);
    fresh().assert_fetches(
        &[Cut(164), Stalled(264), Status(503), ShortRange(114), Page, Status(408), Sound],
        &[0, 100, 300, 300, 350, 350, 350],
    );
    fresh().assert_fetches(
        &[Cut(164), FromStart(50), FromStart(464), FromStart(LEN)],
        &[0, 100, 100, 400],
    );
    fresh().assert_fetches(&[Cut(164), Status(416), Sound], &[0, 100, 0]);
}

#[test]
fn whatever_is_there_a_key_is_downloaded_once_at_most() {
    let whole = content();
    let too_long = [&whole[..], &[0; 100]].concat();
    // A downloader with several connections leaves holes in a file of the full length.
    let holed = [&whole[..500], &[0; 500], &whole[1000..]].concat();
    for name in ["key", "key.partial"] {
        Host::with(&[(name, &whole)]).assert_fetches(&[Reply::Sound], &[]);
    }
    for other in [&whole[..764], PAGE.as_bytes(), &holed, &too_long] {
        Host::with(&[("key", other)]).assert_fetches(&[Reply::Sound], &[0]);
    }
    let resumes = |start: &[u8], starts: &[usize]| {
        Host::with(&[("key.partial", start)]).assert_fetches(&[Reply::Sound], starts)
    };
    resumes(&whole[..764], &[700]);
    // Of all these replies, only the last is read for long.
    resumes(PAGE.repeat(4).as_bytes(), &[4 * PAGE.len() - 64, 0]);
    resumes(&holed, &[LEN - 64, 0]);
    resumes(&too_long, &[LEN + 36, 0, 0]);
}

#[test]
fn a_gateway_that_fails_harms_neither_a_key_nor_a_download() {
    let most = &content()[..LEN * 3 / 4];
    let host = Host::with(&[("key", b"another network's"), ("key.partial", most)]).hasty();
    for reply in [Reply::Status(404), Reply::Page, Reply::Wrong, Reply::Status(500)] {
        assert!(host.fetch(&[&gateway(&[reply])]).is_err());
        assert_eq!(host.files().len(), 2);
        assert_eq!(fs::read(host.path("keys/key")).unwrap(), b"another network's");
        assert!(fs::read(host.path("keys/key.partial")).unwrap() == most);
    }
    Host { patience: PATIENCE, ..host }.assert_fetches(&[Reply::Sound], &[most.len() - 64]);
}

#[test]
fn a_failure_leaves_nothing_under_the_keys_name_and_the_next_gateway_is_tried() {
    let host = Host::with(&[]).hasty();
    assert!(host.fetch(&[&gateway(&[Reply::Wrong])]).is_err());
    assert_eq!(host.files(), []);
    assert!(host.fetch(&[&gateway(&[Reply::Cut(1000), Reply::Page])]).is_err());
    assert_eq!(host.files(), [("key.partial".into(), 1000)]);
    let [wrong, crawling, sound] =
        [Reply::Wrong, Reply::Crawling, Reply::Sound].map(|one| gateway(&[one]));
    host.fetch(&[&wrong, &crawling, &sound]).unwrap();
    assert_eq!(host.files(), [("key".into(), LEN as u64)]);
    assert!(!sound.starts.lock().is_empty());
}

#[test]
fn a_gateway_gets_the_pause_that_it_asks_for() {
    let start = Instant::now();
    Host::with(&[]).assert_fetches(&[Reply::Busy("1"), Reply::Sound], &[0, 0]);
    assert!(start.elapsed() >= Duration::from_secs(1));

    let tomorrow = httpdate::fmt_http_date(SystemTime::now() + Duration::from_secs(86_400));
    for pause in ["18446744073709551615", tomorrow.leak()] {
        let (host, busy) = (Host::with(&[]), gateway(&[Reply::Busy(pause)]));
        assert!(host.failure(&busy).contains("429 Too Many Requests, and asks for a pause of"));
        let files = ["key", "other"].map(|name| Published { name: name.into(), ..published() });
        let downloader = host.downloader(&[&busy, &gateway(&[Reply::Sound])]);
        fetch_all(&host.config(), &downloader, &files).unwrap();
        assert_eq!(*busy.starts.lock(), [0, 0]);
    }
}

#[test]
fn a_link_is_kept_and_one_that_leads_nowhere_is_named() {
    let (host, sound) = (Host::with(&[]), gateway(&[Reply::Sound]));
    let absent =
        |target| format!("is a link to {}, which is not there", host.path(target).display());
    symlink(host.path("disk/key"), host.path("keys/key")).unwrap();
    assert!(host.failure(&sound).contains(&absent("disk/key")));

    fs::create_dir(host.path("disk")).unwrap();
    fs::write(host.path("disk/key"), "damaged").unwrap();
    host.fetch(&[&sound]).unwrap();
    assert!(
        host.path("keys/key").is_symlink() && fs::read(host.path("disk/key")).unwrap() == content()
    );

    fs::remove_dir_all(host.path("keys")).unwrap();
    symlink(host.path("unmounted"), host.path("keys")).unwrap();
    assert!(format!("{:#}", host.fetch(&[&sound]).unwrap_err()).contains(&absent("unmounted")));
    assert_eq!(sound.starts.lock().len(), 1);
}

#[test]
fn a_key_is_read_again_whatever_is_remembered_of_it() {
    let mut flipped = content();
    flipped[7] ^= 1;
    let host = Host::with(&[("key", &flipped)]);
    remember_digest(&host.path("keys/key"), &published().digest, &host.config());
    host.assert_fetches(&[Reply::Sound], &[0]);
}

#[test]
fn a_new_folder_is_everyones_only_in_a_place_that_is() {
    for (outer, is_shared) in [(0o1777, true), (0o755, false)] {
        let host = Host::with(&[]);
        fs::remove_dir(host.path("keys")).unwrap();
        fs::set_permissions(host.dir.path(), Permissions::from_mode(outer)).unwrap();
        host.assert_fetches(&[Reply::Sound], &[0]);
        let mode = |name| host.path(name).metadata().unwrap().permissions().mode() & 0o7777;
        assert_eq!((mode("keys") == 0o1777, mode("keys/key")), (is_shared, 0o644));
    }
}

#[test]
fn the_posts_keys_come_first_and_every_verifying_key_comes_along() {
    let arguments =
        Arguments { size: SectorSize::GiB32, kinds: vec![], front: false, manifest: None };
    let files = arguments.files().unwrap();
    let first = |index: usize| {
        let circuit = ["winning-32g", "wpost-32g"][index].parse().unwrap();
        cuzk_filecoin::internal::key_path(Path::new(""), circuit).unwrap()
    };
    assert_eq!([&files[1], &files[3]].map(|file| PathBuf::from(&file.name)), [0, 1].map(first));
    assert_eq!(files.iter().filter(|file| file.name.ends_with(".vk")).count(), 22);
    assert_eq!(files.iter().filter(|file| file.is_needed).count(), 9);
}

#[test]
fn no_message_has_a_gateways_password() {
    for text in ["me:w0rd@127.0.0.1/ipfs/", "htp://me:w0rd@127.0.0.1", "http://me:1/w0rd@127.0.0.1"]
    {
        let error = Downloader::new(&[text.into()], PATIENCE, Default::default()).err().unwrap();
        assert_eq!(error.to_string(), "IPFS_GATEWAY is not an http or https URL");
    }
    for reply in [Reply::Status(404), Reply::Cut(0)] {
        let mut gateway = gateway(&[reply]);
        gateway.url = gateway.url.replace("://", "://me:w0rd@");
        let failure = Host::with(&[]).hasty().failure(&gateway);
        assert!(failure.starts_with("127.0.0.1:") && !failure.contains("w0rd"), "{failure}");
    }
}
