//! How a job is named.

use cuzk_filecoin::Request;

/// Of a caller's `request_id`, this many characters are kept.
const LONGEST_REQUEST_ID: usize = 200;

/// A job's id: 32 hex digits of a hash of everything in its request but the label. Curio gives different
/// proofs the same `request_id`, so that cannot name a job.
pub(crate) fn job_id(request: &Request) -> String {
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
    for bytes in small.into_iter().chain([&request.vanilla_proof]).chain(&request.vanilla_proofs) {
        hasher.update(&(bytes.len() as u64).to_le_bytes()).update(bytes);
    }
    hasher.finalize().to_hex().to_string()
}

/// The label that the service knows a job by.
pub(super) fn label(job_id: &str, request_id: &str) -> String {
    format!("{job_id} {}", String::from_iter(request_id.chars().take(LONGEST_REQUEST_ID)))
}

/// The job id and the request id in a label.
pub(crate) fn split_label(label: &str) -> (&str, &str) {
    label.split_once(' ').unwrap_or((label, ""))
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
            job_id(&request)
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
