//! A PoRep request's `SealCommitPhase1Output`, and Curio's wrapper around the JSON of that.

use std::borrow::Cow;
use std::fmt;

use base64::prelude::{BASE64_STANDARD, Engine};
use filecoin_proofs_api::RegisteredSealProof;
use serde::de::{self, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};

use crate::base::error::{quoted, require};
use crate::base::merkle::{Node, Path};
use crate::{Error, SectorSize};

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct Wrapper<'a> {
    pub(crate) sector_num: u64,
    #[serde(borrow)]
    phase1_out: Cow<'a, str>,
    sector_size: u64,
}

impl<'a> Wrapper<'a> {
    pub(crate) fn parse(json: &'a [u8]) -> Result<Self, Error> {
        serde_json::from_slice(json).map_err(|error| {
            let cause = quoted(error);
            Error::input(format!("vanilla_proof is not a JSON object with SectorNum, Phase1Out and SectorSize: {cause}"))
        })
    }

    /// Fails unless the wrapper names this sector and size.
    pub(super) fn for_sector(self, sector: u64, size: SectorSize) -> Result<Self, Error> {
        require!(
            self.sector_num == sector,
            "the request is for sector {sector}, but its SectorNum is {}",
            self.sector_num
        );
        require!(
            self.sector_size == size.bytes(),
            "the request is for {size} sectors, but its SectorSize is {}",
            self.sector_size
        );
        Ok(self)
    }

    /// The wrapper's JSON around `output`, which is a [`Phase1Output`] or the stock type.
    pub(crate) fn encode(
        sector_num: u64,
        size: SectorSize,
        output: &impl Serialize,
    ) -> Result<Vec<u8>, Error> {
        let phase1_out =
            BASE64_STANDARD.encode(serde_json::to_vec(output).map_err(Error::internal)?).into();
        serde_json::to_vec(&Self { sector_num, phase1_out, sector_size: size.bytes() })
            .map_err(Error::internal)
    }

    /// The content, as a [`Phase1Output`] or the stock type.
    pub(crate) fn content<T: serde::de::DeserializeOwned>(&self) -> Result<T, Error> {
        let json = BASE64_STANDARD.decode(&*self.phase1_out);
        let json =
            json.map_err(|error| Error::input(format!("Phase1Out is not base64: {error}")))?;
        serde_json::from_slice(&json).map_err(|error| {
            Error::input(format!("Phase1Out is not a C1 output: {}", quoted(error)))
        })
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Phase1Output {
    pub(crate) registered_proof: RegisteredSealProof,
    pub(crate) vanilla_proofs: Tagged,
    pub(crate) comm_r: Node,
    pub(crate) comm_d: Node,
    pub(crate) replica_id: Node,
    pub(crate) seed: [u8; 32],
    pub(crate) ticket: [u8; 32],
}

/// Each partition's challenges.
pub(crate) type Challenges = Vec<Vec<Challenge>>;

/// No proof type has more partitions.
const MOST_PARTITIONS: usize = 126;

/// Reads a bounded list of partitions. An empty one takes eight times the memory of its three bytes of JSON.
fn partitions<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Challenges, D::Error> {
    struct Partitions;

    impl<'de> Visitor<'de> for Partitions {
        type Value = Challenges;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            write!(f, "a list of at most {MOST_PARTITIONS} partitions")
        }

        fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Challenges, A::Error> {
            let mut partitions = Vec::new();
            while let Some(partition) = list.next_element()? {
                if partitions.len() == MOST_PARTITIONS {
                    return Err(de::Error::custom(format!(
                        "it has over {MOST_PARTITIONS} partitions"
                    )));
                }
                partitions.push(partition);
            }
            Ok(partitions)
        }
    }

    deserializer.deserialize_seq(Partitions)
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Tagged {
    StackedDrg2KiBV1(#[serde(deserialize_with = "partitions")] Challenges),
    StackedDrg8MiBV1(#[serde(deserialize_with = "partitions")] Challenges),
    StackedDrg512MiBV1(#[serde(deserialize_with = "partitions")] Challenges),
    StackedDrg32GiBV1(#[serde(deserialize_with = "partitions")] Challenges),
    StackedDrg64GiBV1(#[serde(deserialize_with = "partitions")] Challenges),
}

impl Tagged {
    pub(crate) fn new(size: SectorSize, challenges: Challenges) -> Self {
        let tags = [
            Self::StackedDrg2KiBV1,
            Self::StackedDrg8MiBV1,
            Self::StackedDrg512MiBV1,
            Self::StackedDrg32GiBV1,
            Self::StackedDrg64GiBV1,
        ];
        tags[size as usize](challenges)
    }

    pub(super) fn into_parts(self) -> (SectorSize, Challenges) {
        match self {
            Self::StackedDrg2KiBV1(challenges) => (SectorSize::KiB2, challenges),
            Self::StackedDrg8MiBV1(challenges) => (SectorSize::MiB8, challenges),
            Self::StackedDrg512MiBV1(challenges) => (SectorSize::MiB512, challenges),
            Self::StackedDrg32GiBV1(challenges) => (SectorSize::GiB32, challenges),
            Self::StackedDrg64GiBV1(challenges) => (SectorSize::GiB64, challenges),
        }
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Challenge {
    pub(crate) comm_d_proofs: Path,
    pub(crate) comm_r_last_proof: Path,
    pub(crate) replica_column_proofs: Columns,
    pub(crate) labeling_proofs: Vec<Labeling>,
    pub(crate) encoding_proof: Labeling,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Columns {
    pub(crate) c_x: ColumnProof,
    pub(crate) drg_parents: Vec<ColumnProof>,
    pub(crate) exp_parents: Vec<ColumnProof>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct ColumnProof {
    pub(crate) column: Column,
    pub(crate) inclusion_proof: Path,
}

/// A node's label in each layer.
#[derive(Serialize, Deserialize)]
pub(crate) struct Column {
    pub(crate) index: u32,
    pub(crate) rows: Vec<Node>,
    pub(crate) _h: (),
}

/// The circuit takes only `node` from this, and the parents' labels from their columns.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Labeling {
    pub(crate) parents: Vec<Node>,
    pub(crate) layer_index: u32,
    pub(crate) node: u64,
}
