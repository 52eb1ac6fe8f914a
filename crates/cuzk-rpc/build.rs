//! Generates the gRPC code. protox stands in for protoc, so nothing needs to be installed.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=proto");
    let files = protox::compile(["cuzk/v1/proving.proto"], ["proto"])?;
    // A method that the server does not implement answers UNIMPLEMENTED.
    tonic_prost_build::configure().generate_default_stubs(true).compile_fds(files)?;
    Ok(())
}
