use std::io::{BufRead, BufReader};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;

use parking_lot::Mutex;

use super::*;

const LEN: usize = 100_000;

fn content() -> Vec<u8> {
    (0..LEN).map(|index| (index % 251) as u8).collect()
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
    Wrong,
    Status(u16),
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
    Ok(())
}

struct Host {
    dir: tempfile::TempDir,
}

impl Host {
    fn with(files: &[(&str, &[u8])]) -> Self {
        let dir = tempfile::tempdir().unwrap();
        fs::create_dir(dir.path().join("keys")).unwrap();
        files.iter().for_each(|(name, bytes)| {
            fs::write(dir.path().join("keys").join(name), bytes).unwrap()
        });
        Self { dir }
    }

    fn fetch(&self, gateways: &[&Gateway]) -> Result<()> {
        let mut config = Config::default();
        config.params_dir = self.dir.path().join("keys");
        config.state_dir = self.dir.path().into();
        let digest = blake2b_simd::blake2b(&content()).to_hex()[..32].into();
        let file = Published { name: "key".into(), cid: "Qm".into(), digest };
        let urls = Vec::from_iter(gateways.iter().map(|gateway| gateway.url.clone()));
        let downloader = Downloader::new(&urls, Duration::from_secs(2), Default::default())?;
        tokio::runtime::Runtime::new()?.block_on(fetch_all(&config, &downloader, &[file]))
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
        &[Cut(100), Stalled(200), Status(503), ShortRange(50), Sound],
        &[0, 100, 300, 300, 350],
    );
    fresh().assert_fetches(
        &[Cut(100), FromStart(50), FromStart(400), FromStart(LEN)],
        &[0, 100, 100, 400],
    );
    fresh().assert_fetches(&[Cut(100), Status(416), Sound], &[0, 100, 0]);
}

#[test]
fn what_an_earlier_run_or_curio_has_left_is_used_as_far_as_it_is_right() {
    let whole = content();
    let too_long = [&whole[..], b"!"].concat();
    for name in ["key", "key.partial"] {
        Host::with(&[(name, &whole)]).assert_fetches(&[Reply::Sound], &[]);
        Host::with(&[(name, &whole[..700])]).assert_fetches(&[Reply::Sound], &[700]);
        Host::with(&[(name, b"<html>")]).assert_fetches(&[Reply::Sound], &[6, 0]);
        Host::with(&[(name, &too_long)]).assert_fetches(&[Reply::Sound], &[LEN + 1, 0, 0]);
    }
}

#[test]
fn a_failure_leaves_nothing_under_the_keys_name_and_the_next_gateway_is_tried() {
    let host = Host::with(&[]);
    for replies in [[Reply::Wrong], [Reply::Status(404)], [Reply::Status(500)]] {
        assert!(host.fetch(&[&gateway(&replies)]).is_err());
        assert_eq!(host.files(), []);
    }
    assert!(host.fetch(&[&gateway(&[Reply::Cut(10), Reply::Cut(0)])]).is_err());
    assert_eq!(host.files(), [("key.partial".into(), 10)]);
    host.fetch(&[&gateway(&[Reply::Wrong]), &gateway(&[Reply::Sound])]).unwrap();
    assert_eq!(host.files(), [("key".into(), LEN as u64)]);
}

#[test]
fn a_gateway_has_to_be_a_web_address() {
    for text in ["127.0.0.1:8080/ipfs/", "file:///ipfs"] {
        let error = Downloader::new(&[text.into()], PATIENCE, Default::default()).err().unwrap();
        assert!(error.to_string().contains("is not an http or https URL"), "{error}");
    }
}
