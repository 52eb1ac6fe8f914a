//! Generates the gRPC code. protox stands in for protoc, so nothing needs to be installed.

use std::{env, fs};

use protox::prost::Message;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=proto");
    let files =
        protox::compile(["cuzk/v1/proving.proto", "cuzk/control/v1/control.proto"], ["proto"])?;
    // The reflection service sends these.
    fs::write(env::var("OUT_DIR")? + "/descriptors.bin", files.encode_to_vec())?;
    tonic_prost_build::configure().compile_fds(files)?;
    Ok(())
}
