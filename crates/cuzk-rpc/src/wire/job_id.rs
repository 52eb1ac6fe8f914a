//! How a job is named.

use std::fmt;

use cuzk_filecoin::Request;

/// A hash of everything in a job's request but its names. Curio gives different proofs the same `request_id`, so that
/// cannot name a job. Its text form is 32 hex digits, and a service knows it as the job's tag.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct JobId(pub(crate) u128);

impl JobId {
    pub(crate) fn of(request: &Request) -> Self {
        let mut hasher = blake2b_simd::Params::new().hash_length(16).to_state();
        let numbers = [
            request.kind as u64,
            request.registered_proof,
            request.sector_size,
            request.priority as u64,
            request.miner_id,
            request.sector_number,
            request.partition_index.into(),
        ];
        hasher.update(numbers.map(u64::to_le_bytes).as_flattened());
        let small =
            [&request.randomness, &request.comm_r_old, &request.comm_r_new, &request.comm_d_new];
        for bytes in
            small.into_iter().chain([&request.vanilla_proof]).chain(&request.vanilla_proofs)
        {
            hasher.update(&(bytes.len() as u64).to_le_bytes()).update(bytes);
        }
        let hash = hasher.finalize();
        Self(hash.as_bytes().iter().fold(0, |id, &byte| id << 8 | u128::from(byte)))
    }

    /// The id whose text form is exactly `text`.
    pub(crate) fn parse(text: &str) -> Option<Self> {
        u128::from_str_radix(text, 16).ok().map(Self).filter(|id| id.to_string() == text)
    }

    /// What a status calls a job: its id, or the label of a job that the service has made itself.
    pub(crate) fn or_label(tag: Option<u128>, label: &str) -> String {
        tag.map_or_else(|| label.into(), |tag| Self(tag).to_string())
    }
}

impl fmt::Display for JobId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", self.0)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use cuzk_filecoin::{Kind, Priority};

    use super::*;

    #[test]
    fn every_field_but_the_label_makes_another_job() {
        let changed = |change: fn(&mut Request)| {
            let mut request = Request::new(Kind::PoRep, 0);
            change(&mut request);
            JobId::of(&request)
        };
        assert_eq!(changed(|request| request.label = "x".into()), changed(|_| ()));
        let changes: [fn(&mut Request); _] = [
            |_| (),
            |request| request.kind = Kind::Snap,
            |request| request.registered_proof = 1,
            |request| request.sector_size = 1,
            |request| request.priority = Priority::Low,
            |request| request.miner_id = 1,
            |request| request.sector_number = 1,
            |request| request.partition_index = 1,
            |request| request.randomness = vec![1],
            |request| request.comm_r_old = vec![1],
            |request| request.comm_r_new = vec![1],
            |request| request.comm_d_new = vec![1],
            |request| request.vanilla_proof = vec![1],
            |request| request.vanilla_proofs = vec![vec![1]],
            |request| request.vanilla_proofs = vec![vec![1], vec![]],
            |request| request.vanilla_proofs = vec![vec![], vec![1]],
        ];
        assert_eq!(HashSet::from(changes.map(changed)).len(), changes.len());
    }
}
