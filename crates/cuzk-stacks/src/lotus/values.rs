//! The values in Lotus's calls, under its names for their fields.

use cid::Cid;
use serde::{Deserialize, Serialize};

use crate::base::bytes::Base64;
use crate::base::error::Fault;

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct SectorId {
    pub(super) miner: u64,
    pub(super) number: u64,
}

#[derive(Deserialize)]
pub(super) struct SectorRef {
    #[serde(rename = "ID")]
    pub(super) id: SectorId,
    /// The seal's proof type.
    #[serde(rename = "ProofType")]
    pub(super) proof_type: u64,
}

/// The leaves that a PoSt opens in one sector.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct SectorChallenge {
    seal_proof: u64,
    pub(super) sector_number: u64,
    #[serde(rename = "SealedCID")]
    pub(super) comm_r: Commitment,
    challenge: Vec<u64>,
    /// Whether SnapDeals has replaced the sector's replica.
    pub(super) update: bool,
}

/// A commitment, which Lotus sends as the digest in a CID.
#[derive(Clone, Serialize, Deserialize)]
#[serde(try_from = "Link", into = "Link")]
pub(super) struct Commitment {
    link: Link,
    pub(super) bytes: [u8; 32],
}

#[derive(Clone, Serialize, Deserialize)]
struct Link {
    #[serde(rename = "/")]
    cid: String,
}

impl TryFrom<Link> for Commitment {
    type Error = Fault;

    fn try_from(link: Link) -> Result<Self, Fault> {
        // Some bases take a time to decode that grows with the square of the length.
        let cid = Some(&link.cid).filter(|text| text.len() <= 128);
        let cid = cid.and_then(|text| text.parse::<Cid>().ok());
        let bytes = cid.and_then(|cid| cid.hash().digest().try_into().ok());
        Ok(Self { link, bytes: bytes.ok_or("not the CID of a commitment")? })
    }
}

impl From<Commitment> for Link {
    fn from(commitment: Commitment) -> Self {
        commitment.link
    }
}

#[derive(Deserialize)]
#[serde(try_from = "Base64")]
pub(super) struct Randomness(pub(super) [u8; 32]);

impl TryFrom<Base64> for Randomness {
    type Error = Fault;

    fn try_from(Base64(bytes): Base64) -> Result<Self, Fault> {
        let wrong = |_| format!("the randomness has {} bytes instead of 32", bytes.len());
        bytes[..].try_into().map(Self).map_err(wrong)
    }
}
