//! A Damocles processor whose lines a test writes and reads itself.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

use cuzk_filecoin::Request;
use serde_json::Value;

use super::c1_json;

pub const BINARY: &str = env!("CARGO_BIN_EXE_cuzk-daemon");

/// They name a configuration file that cannot be read, since a processor reads none.
pub fn arguments(stage: &str, daemon: &str) -> Vec<String> {
    ["-c", "/", "damocles", stage, "-a", daemon].map(String::from).into()
}

/// The task of `c2` for a PoRep of miner 1000.
pub fn c2_task(request: &Request) -> String {
    let (c1, sector) = (c1_json(request), request.sector_number);
    let mut prover_id = [0; 32];
    prover_id[..2].copy_from_slice(&[0xe8, 0x07]);
    format!(r#"{{"c1out":{c1},"prover_id":{prover_id:?},"sector_id":{sector},"miner_id":1000}}"#)
}

pub struct Processor {
    pub process: Child,
    output: BufReader<ChildStdout>,
}

impl Processor {
    pub fn start(stage: &str, daemon: &str) -> Self {
        let mut command = Command::new(BINARY);
        command.args(arguments(stage, daemon)).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut process = command.stderr(Stdio::null()).spawn().unwrap();
        let output = BufReader::new(process.stdout.take().unwrap());
        let mut this = Self { process, output };
        assert_eq!(this.line(), format!("{stage} processor ready\n"));
        this
    }

    pub fn write(&mut self, bytes: impl AsRef<[u8]>) {
        self.process.stdin.as_mut().unwrap().write_all(bytes.as_ref()).unwrap();
    }

    fn line(&mut self) -> String {
        let mut line = String::new();
        self.output.read_line(&mut line).unwrap();
        line
    }

    pub fn reply(&mut self) -> Value {
        serde_json::from_str(&self.line()).unwrap()
    }
}

impl Drop for Processor {
    fn drop(&mut self) {
        self.process.kill().ok();
        self.process.wait().ok();
    }
}
