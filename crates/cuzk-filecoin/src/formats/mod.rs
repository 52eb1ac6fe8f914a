//! Requests as files: cuzk's own, and those of Curio, Lotus and SupraSeal. This file tells the formats apart.

mod c1;
mod request_file;
mod vanilla_list;

use blstrs::G1Affine;
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::{Error, Kind, Request};
pub use c1::c1_as_bincode;
use request_file::damaged_json;

/// The bytes of a Groth16 proof.
const PROOF_BYTES: usize = 192;

/// The content of a file that [`read_request`] turns back into `request`. For PoRep it is the JSON that Curio sends.
pub fn write_request(request: Request) -> Result<Vec<u8>, Error> {
    match request.kind {
        Kind::PoRep => Ok(request.vanilla_proof),
        _ => request_file::write(request),
    }
}

/// Reads a file of cuzk's or of another program. What the file does not say is taken from `defaults`: the miner of
/// any C1 output, the sector of one without a wrapper, and for a list of vanilla proofs or the bincode of
/// one everything else.
pub fn read_request(file: &[u8], defaults: &Request) -> Result<Request, Error> {
    let bytes = file.strip_prefix("\u{feff}".as_bytes()).unwrap_or(file);
    if let Some(description) = describe_wrong_file(bytes) {
        return Err(wrong_file(description));
    }
    // A bincode value starts with a u64 count, and no JSON has a zero byte.
    let is_binary = bytes.iter().take(8).any(|&byte| byte == 0);
    let request = match bytes.trim_ascii_start() {
        _ if is_binary && defaults.kind != Kind::PoRep => {
            Ok(Request { vanilla_proofs: vec![bytes.into()], ..defaults.clone() })
        }
        _ if is_binary => c1::read_bincode(bytes, defaults),
        [b'{', ..] => read_json_object(bytes, defaults),
        [b'[' | b'"', ..] => vanilla_list::read(bytes, defaults),
        _ => Err(wrong_file("neither JSON nor the bincode of a C1 output")),
    }?;
    Ok(Request { sector_size: request.circuit()?.size.bytes(), ..request })
}

fn read_json_object(json: &[u8], defaults: &Request) -> Result<Request, Error> {
    /// One key of each format that the formats before it lack.
    #[derive(Deserialize)]
    struct Markers {
        format: Option<u32>,
        #[serde(rename = "Phase1Out")]
        phase1_out: Option<IgnoredAny>,
        replica_id: Option<IgnoredAny>,
        labels: Option<IgnoredAny>,
    }
    match serde_json::from_slice(json).map_err(damaged_json)? {
        Markers { format: Some(version), .. } => request_file::read(json, version),
        Markers { phase1_out: Some(_), .. } => c1::read_wrapped(json, defaults),
        Markers { replica_id: Some(_), .. } => c1::read_bare(json, defaults),
        Markers { labels: Some(_), .. } => {
            Err(wrong_file("the output of PreCommit1, and not of Commit1"))
        }
        Markers { .. } => {
            Err(wrong_file("a JSON object, but neither a C1 output nor a request from `gen`"))
        }
    }
}

/// What a file is, if it starts like something that is often mistaken for a request.
fn describe_wrong_file(bytes: &[u8]) -> Option<&'static str> {
    let starts_key = |bytes: &[u8; 96]| G1Affine::from_uncompressed(bytes).is_some().into();
    let starts_proof = |bytes: &[u8; 48]| G1Affine::from_compressed(bytes).is_some().into();
    Some(match bytes {
        _ if bytes.trim_ascii().is_empty() => "empty",
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => "UTF-16; save it as UTF-8",
        // gzip, Zstandard and ZIP.
        [0x1f, 0x8b, ..] | [0x28, 0xb5, 0x2f, 0xfd, ..] | [b'P', b'K', 3, 4, ..] => {
            "compressed; unpack it first"
        }
        _ if bytes.len().is_multiple_of(PROOF_BYTES)
            && bytes.first_chunk().is_some_and(starts_proof) =>
        {
            "a finished proof"
        }
        _ if bytes.first_chunk().is_some_and(starts_key) => "a key; its directory goes to --params",
        _ => return None,
    })
}

fn wrong_file(description: &str) -> Error {
    Error::input(format!("the file is {description}"))
}
