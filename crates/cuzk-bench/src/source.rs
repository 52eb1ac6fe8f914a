//! Where the requests of `single`, `batch` and `ab` come from: a file, or a fixture.

use std::fs;

use anyhow::{Context, Result};
use cuzk_filecoin::fixtures::MINER_ID;
use cuzk_filecoin::internal::read_request;
use cuzk_filecoin::{Kind, Request};

use crate::args::{File, Input};
use crate::files::build_request;
use crate::progress::Bars;

/// `count` requests that a daemon takes for different ones. `first` is the first one's seed.
pub(crate) fn requests(
    first: u64,
    bars: &Bars,
    input: &Input,
    file: &File,
    count: usize,
) -> Result<Vec<Request>> {
    let seeds = (0..count as u64).map(|index| first.wrapping_add(index));
    let Some(path) = &file.input else {
        return seeds.map(|seed| build_request(bars, &input.fixture(seed))).collect();
    };
    let (fixture, mut given) = (input.fixture(0), Request::new(Kind::PoRep, 0));
    (given.kind, given.priority) = (fixture.circuit.kind, fixture.circuit.kind.priority());
    (given.registered_proof, given.partition_index) =
        (fixture.registered_proof, fixture.partition_index);
    (given.miner_id, given.sector_number) = (MINER_ID, 1);
    let read = || anyhow::Ok(read_request(&fs::read(path)?, &with_flags(given, file))?);
    let request =
        with_flags(read().with_context(|| format!("cannot use {}", path.display()))?, file);
    Ok(Vec::from_iter(seeds.map(|seed| {
        let mut copy = request.clone();
        // The copies differ in a field that their kind does not read.
        let unread =
            if copy.kind == Kind::Snap { &mut copy.randomness } else { &mut copy.comm_d_new };
        *unread = seed.to_le_bytes().into();
        copy
    })))
}

fn with_flags(mut request: Request, file: &File) -> Request {
    request.miner_id = file.miner_id.unwrap_or(request.miner_id);
    request.sector_number = file.sector_num.unwrap_or(request.sector_number);
    for (field, flag) in [
        (&mut request.randomness, file.randomness),
        (&mut request.comm_r_old, file.comm_r_old),
        (&mut request.comm_r_new, file.comm_r_new),
        (&mut request.comm_d_new, file.comm_d_new),
    ] {
        flag.into_iter().for_each(|bytes| *field = bytes.into());
    }
    request
}
