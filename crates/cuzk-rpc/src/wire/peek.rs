//! What a request's bytes say before they are decoded.

use cuzk_filecoin::Request;
use prost::Message;
use prost::encoding::{DecodeContext, WireType, decode_key, skip_field};

use crate::proto::SubmitProofRequest;

/// This much of a message is read to learn its lane.
pub(crate) const PEEKED: usize = 1 << 10;
/// The field of a `ProveRequest` that holds its `SubmitProofRequest`.
const SUBMIT: u32 = 1;
/// The field of a `SubmitProofRequest` that is a list.
const VANILLA_PROOFS: u32 = 11;

/// The two messages that ask for a proof.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Method {
    Prove,
    SubmitProof,
}

/// A request with the fields that are whole in the `start` of its message. Encoders write fields by number, so
/// the kind and the priority come before the vanilla proofs.
pub(crate) fn leading_fields(method: Method, mut start: &[u8]) -> Option<Request> {
    if method == Method::Prove {
        decode_key(&mut start).ok().filter(|&key| key == (SUBMIT, WireType::LengthDelimited))?;
        prost::decode_length_delimiter(&mut start).ok()?;
    }
    let mut wire = SubmitProofRequest::default();
    // It fails at the field that is cut, and keeps those before.
    wire.merge(start).ok();
    Request::try_from(wire).ok()
}

/// The number of vanilla proofs in a whole message, as far as it is well formed. An empty one takes two bytes
/// there, and twelve times that once it is decoded.
pub(crate) fn count_vanilla_proofs(method: Method, message: &[u8]) -> usize {
    match method {
        Method::SubmitProof => fields(message, VANILLA_PROOFS).count(),
        Method::Prove => {
            fields(message, SUBMIT).map(|submit| fields(submit, VANILLA_PROOFS).count()).sum()
        }
    }
}

/// The content of each field with the number `wanted`.
fn fields(mut message: &[u8], wanted: u32) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        loop {
            let (number, wire_type) = decode_key(&mut message).ok()?;
            if (number, wire_type) == (wanted, WireType::LengthDelimited) {
                let len = prost::decode_length_delimiter(&mut message).ok()?;
                return message.split_off(..len);
            }
            skip_field(wire_type, number, &mut message, DecodeContext::default()).ok()?;
        }
    })
}

#[cfg(test)]
mod tests {
    use cuzk_core::Lane;
    use cuzk_filecoin::{Kind, Priority};

    use super::*;
    use crate::proto::ProveRequest;

    #[test]
    fn the_first_bytes_give_the_lane_and_the_whole_message_the_count() {
        let cases = [
            (Kind::WinningPost, Priority::Critical, Lane::Express),
            (Kind::WindowPost, Priority::High, Lane::Deadline),
            (Kind::WindowPost, Priority::Low, Lane::Background),
        ];
        for (kind, priority, lane) in cases {
            let mut request = Request::new(kind, 13);
            request.priority = priority;
            request.label = "wdpost-1000-0-[12 0 255 7 1 2 3 4]".into();
            request.vanilla_proofs = vec![vec![0x5a; 1000], Vec::new(), vec![0x5a]];
            let submit = SubmitProofRequest::from(request);
            let prove = ProveRequest { submit: Some(submit.clone()) };
            for (method, bytes) in [
                (Method::SubmitProof, submit.encode_to_vec()),
                (Method::Prove, prove.encode_to_vec()),
            ] {
                assert_eq!(leading_fields(method, &bytes[..100]).unwrap().lane(), lane);
                assert_eq!(count_vanilla_proofs(method, &bytes), 3);
                // Protobuf merges messages that follow each other.
                assert_eq!(count_vanilla_proofs(method, &bytes.repeat(2)), 6);
            }
        }
    }
}
