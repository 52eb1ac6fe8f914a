use std::fmt;

use bellperson::Circuit;
use blstrs::Scalar;
use cuzk_synth::{Buffers, CompiledCircuit, Densities, Matrix, Shape, Witness};
use rayon::prelude::*;

use crate::Error;
use crate::base::compute_threads::ComputeThreads;
use crate::driver::HostBuffer;
use crate::driver::pool::{Pool, PooledBuffer};

/// A circuit's rows and witness, ready to prove. Dropping it returns its memory to the pool.
pub struct Assignment {
    /// A's rows in the first half and B's in the second. As one buffer, they cannot be half taken
    /// from a pool that is nearly full.
    rows: PooledBuffer,
    pub(crate) shape: Shape,
    pub(crate) witness: Witness,
    pub(crate) densities: Densities,
}

impl Assignment {
    /// Runs `circuit` into `rows`, which is twice as long as its key's domain.
    #[doc(hidden)]
    pub fn in_buffer<C: Circuit<Scalar>>(rows: PooledBuffer, circuit: C) -> Result<Self, Error> {
        Self::new(rows, None, circuit)
    }

    /// Runs `circuit` into `rows`, and fails unless it is satisfied.
    pub(crate) fn checked<C: Circuit<Scalar>>(
        rows: PooledBuffer,
        circuit: C,
        threads: &ComputeThreads,
    ) -> Result<Self, Error> {
        let mut c = HostBuffer::new(None, rows.len() / 2)?;
        let this = Self::new(rows, Some(&mut c), circuit)?;
        let rows = (this.a(), this.b(), &c[..]);
        match threads.run(|| rows.into_par_iter().position_first(|(a, b, c)| a * b != *c))? {
            Some(row) => Err(cuzk_synth::Error::Unsatisfied { row }.into()),
            None => Ok(this),
        }
    }

    fn new<C: Circuit<Scalar>>(
        mut rows: PooledBuffer,
        c: Option<&mut [Scalar]>,
        circuit: C,
    ) -> Result<Self, Error> {
        let domain = rows.len() / 2;
        let (a, b) = rows[..2 * domain].split_at_mut(domain);
        let (mut witness, mut densities) = (Witness::new(), Densities::default());
        let buffers = Buffers { a, b, c, witness: &mut witness, densities: &mut densities };
        let shape = cuzk_synth::synthesize(circuit, buffers).map_err(|error| match error {
            cuzk_synth::Error::BufferTooSmall { rows, capacity } => {
                Error::KeyMismatch { what: "rows", key: capacity, circuit: rows }
            }
            other => other.into(),
        })?;
        Ok(Self { rows, shape, witness, densities })
    }

    /// For benchmarks: the same rows from a compiled circuit, without the wait for its gadgets.
    #[doc(hidden)]
    pub fn evaluate(
        pool: &Pool,
        circuit: &CompiledCircuit,
        witness: Witness,
    ) -> Result<Self, Error> {
        let shape = circuit.shape();
        let mut rows = pool.take(2 * shape.domain())?;
        let (a, b) = rows.split_at_mut(shape.domain());
        circuit.evaluate(Matrix::A, &witness, a)?;
        circuit.evaluate(Matrix::B, &witness, b)?;
        Ok(Self { rows, shape, witness, densities: circuit.densities().clone() })
    }

    /// The value of each row of A.
    pub fn a(&self) -> &[Scalar] {
        &self.rows[..self.shape.rows]
    }

    /// The value of each row of B.
    pub fn b(&self) -> &[Scalar] {
        &self.rows[self.rows.len() / 2..][..self.shape.rows]
    }

    /// The variables' values.
    pub fn witness(&self) -> &Witness {
        &self.witness
    }
}

impl fmt::Debug for Assignment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Assignment").field("shape", &self.shape).finish_non_exhaustive()
    }
}
