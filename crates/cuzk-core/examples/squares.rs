//! Schedules a job type and a device that have nothing to do with Groth16.

use std::{convert::Infallible, sync::Arc};

use cuzk_core::{Config, Device, Engine, Fault, Job, Plan, Terms};

struct Squares(Vec<u64>);

impl Job for Squares {
    type Key = ();
    type Work = u64;
    type Output = u64;
    type Error = Infallible;

    fn terms(&self) -> Terms<()> {
        Terms::new(())
    }

    fn check(&self) -> Result<Plan, Infallible> {
        Ok(Plan::new(self.0.len(), 8))
    }

    fn synthesize(&self, partition: usize) -> Result<u64, Infallible> {
        Ok(self.0[partition])
    }

    fn verify(&self, _: usize, work: &u64, output: &u64) -> Result<bool, Infallible> {
        Ok(output.isqrt() == *work)
    }
}

struct Multiplier;

impl Device<Squares> for Multiplier {
    fn prove(&self, _: &Squares, work: &u64) -> Result<u64, Fault<Infallible>> {
        Ok(work * work)
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let engine = Engine::start(Config::default(), Arc::new(()), vec![Arc::new(Multiplier)])?;
    assert_eq!(engine.submit(Squares(vec![2, 3]))?.wait()?.outputs, [4, 9]);
    Ok(())
}
