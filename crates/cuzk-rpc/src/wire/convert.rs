//! Between the wire's messages and the service's types.

use std::time::Duration;

use cuzk_filecoin::{Error, Kind, Priority, Proved, Request};
use tonic::Status;

use crate::proto::await_proof_response::Status as Outcome;
use crate::proto::{self, AwaitProofResponse, ProofKind, SubmitProofRequest};
use crate::wire::error_status;

/// Each kind with its number on the wire and its name in a status.
const KINDS: [(Kind, ProofKind, &str); 4] = [
    (Kind::PoRep, ProofKind::PorepSealCommit, "porep-c2"),
    (Kind::Snap, ProofKind::SnapDealsUpdate, "snap-update"),
    (Kind::WindowPost, ProofKind::WindowPostPartition, "window-post"),
    (Kind::WinningPost, ProofKind::WinningPost, "winning-post"),
];

const PRIORITIES: [(Priority, proto::Priority); 4] = [
    (Priority::Low, proto::Priority::Low),
    (Priority::Normal, proto::Priority::Normal),
    (Priority::High, proto::Priority::High),
    (Priority::Critical, proto::Priority::Critical),
];

fn on_wire(kind: Kind) -> (ProofKind, &'static str) {
    let known = KINDS.iter().find(|known| known.0 == kind);
    known.map_or((ProofKind::Unspecified, ""), |known| (known.1, known.2))
}

impl TryFrom<SubmitProofRequest> for Request {
    type Error = Error;

    fn try_from(wire: SubmitProofRequest) -> Result<Self, Error> {
        let kind = KINDS.iter().find(|known| known.1 == wire.proof_kind());
        let kind = kind.ok_or_else(|| {
            Error::Input(format!("proof_kind {} is not a kind of proof", wire.proof_kind).into())
        })?;
        let mut request = Self::new(kind.0, wire.registered_proof);
        if let Some(named) = PRIORITIES.iter().find(|known| known.1 == wire.priority()) {
            request.priority = named.0;
        }
        request.label = wire.request_id;
        request.sector_size = wire.sector_size;
        request.miner_id = wire.miner_id;
        request.sector_number = wire.sector_number;
        request.vanilla_proof = wire.vanilla_proof;
        request.vanilla_proofs = wire.vanilla_proofs;
        request.randomness = wire.randomness;
        request.partition_index = wire.partition_index;
        request.comm_r_old = wire.comm_r_old;
        request.comm_r_new = wire.comm_r_new;
        request.comm_d_new = wire.comm_d_new;
        Ok(request)
    }
}

impl From<Request> for SubmitProofRequest {
    fn from(request: Request) -> Self {
        let priority = PRIORITIES.iter().find(|known| known.0 == request.priority);
        Self {
            request_id: request.label,
            proof_kind: on_wire(request.kind).0.into(),
            sector_size: request.sector_size,
            registered_proof: request.registered_proof,
            priority: priority.map_or(0, |known| known.1.into()),
            vanilla_proof: request.vanilla_proof,
            vanilla_proofs: request.vanilla_proofs,
            sector_number: request.sector_number,
            miner_id: request.miner_id,
            randomness: request.randomness,
            partition_index: request.partition_index,
            comm_r_old: request.comm_r_old,
            comm_r_new: request.comm_r_new,
            comm_d_new: request.comm_d_new,
        }
    }
}

/// The name of a kind in a status.
pub(crate) fn kind_name(kind: Kind) -> &'static str {
    on_wire(kind).1
}

pub(crate) fn kinds() -> [Kind; 4] {
    KINDS.map(|known| known.0)
}

/// A result that has only a status.
pub(crate) fn bare_result(job_id: &str, status: Outcome) -> AwaitProofResponse {
    AwaitProofResponse { job_id: job_id.into(), status: status.into(), ..Default::default() }
}

/// What the calls that wait for a job get when it ends.
pub(crate) fn result(
    job_id: String,
    outcome: Result<Proved, Error>,
) -> Result<AwaitProofResponse, Status> {
    let milliseconds = |time: Duration| time.as_millis() as u64;
    match outcome {
        Ok(Proved { proof, times, .. }) => Ok(AwaitProofResponse {
            proof,
            queue_wait_ms: milliseconds(times.queue_wait),
            srs_load_ms: milliseconds(times.key_load),
            synthesis_ms: milliseconds(times.synthesis),
            gpu_compute_ms: milliseconds(times.device.compute()),
            total_ms: milliseconds(times.total),
            ..bare_result(&job_id, Outcome::Completed)
        }),
        Err(error) => match error_status::of_job(&error) {
            Some(Outcome::Failed) => Ok(AwaitProofResponse {
                error_message: error.to_string(),
                error_code: error_status::class(&error).into(),
                faulty_sectors: error.faulty_sectors(),
                ..bare_result(&job_id, Outcome::Failed)
            }),
            Some(status) => Ok(AwaitProofResponse {
                error_code: error_status::class(&error).into(),
                ..bare_result(&job_id, status)
            }),
            None => Err(error_status::of_error(error)),
        },
    }
}

#[cfg(test)]
mod tests {
    use prost::Message;

    use super::*;

    /// The bytes are written out from the field numbers that Curio uses, not from our `.proto`.
    #[test]
    fn curios_field_numbers_are_read_and_written() {
        let bytes = [
            &b"\x0a\x02id\x10\x02\x18\x07\x20\x03\x28\x01\x52\x01a\x5a\x01b\x5a\x01c"[..],
            b"\xa0\x01\x08\xa8\x01\xe8\x07\xb2\x01\x01r\xb8\x01\x09\xf2\x01\x01o\xfa\x01\x01n\x82\x02\x01d",
        ]
        .concat();
        let request = Request::try_from(SubmitProofRequest::decode(&bytes[..]).unwrap()).unwrap();
        let mut expected = Request::new(Kind::Snap, 3);
        (expected.label, expected.sector_size, expected.priority) = ("id".into(), 7, Priority::Low);
        (expected.vanilla_proof, expected.vanilla_proofs) =
            ("a".into(), vec!["b".into(), "c".into()]);
        (expected.sector_number, expected.miner_id, expected.partition_index) = (8, 1000, 9);
        [expected.randomness, expected.comm_r_old, expected.comm_r_new, expected.comm_d_new] =
            ["r", "o", "n", "d"].map(Vec::from);
        assert_eq!(request, expected);
        assert_eq!(SubmitProofRequest::from(request).encode_to_vec(), bytes);

        let failed = result("j".into(), Err(Error::Engine("e".into()))).unwrap();
        // The class follows in field 100, which Curio skips.
        assert_eq!(failed.encode_to_vec(), b"\x0a\x01j\x10\x02\x22\x01e\xa0\x06\x03");
    }

    #[test]
    fn no_priority_means_the_kinds_own() {
        let wire = SubmitProofRequest { proof_kind: 4, ..Default::default() };
        assert_eq!(Request::try_from(wire).unwrap().priority, Priority::Critical);
    }
}
