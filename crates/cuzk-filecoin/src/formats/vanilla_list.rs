//! Vanilla proofs as Go's JSON has them: a list of base64 strings, or one such string.

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::base::error::require;
use crate::{Error, Kind, Request};

/// A request with the file's vanilla proofs, and every other field from `defaults`.
pub(super) fn read(json: &[u8], defaults: &Request) -> Result<Request, Error> {
    let texts: Vec<String> = serde_json::from_slice(json)
        .or_else(|_| serde_json::from_slice(json).map(|text| vec![text]))
        .map_err(|_| Error::input("the file is a JSON list, but not of base64 strings".into()))?;
    require!(
        defaults.kind != Kind::PoRep,
        "the file looks like a list of vanilla proofs; name their kind with -t"
    );
    Ok(Request { vanilla_proofs: decode_base64(&texts)?, ..defaults.clone() })
}

/// The vanilla proof in each of `texts`.
pub(super) fn decode_base64(texts: &[String]) -> Result<Vec<Vec<u8>>, Error> {
    let proofs = texts.iter().map(|text| BASE64_STANDARD.decode(text)).collect::<Result<_, _>>();
    proofs.map_err(|error| Error::input(format!("a vanilla proof is not base64: {error}")))
}
