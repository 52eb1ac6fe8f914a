use std::fmt;

use bellperson::{Circuit, ConstraintSystem, Index, LinearCombination, SynthesisError, Variable};
use blstrs::Scalar;
use ff::Field;

use crate::shape::is_allocated;
use crate::witness::as_bit;
use crate::{Bits, Densities, Error, Shape, Witness};

/// Where [`synthesize`] writes. Whatever these held is overwritten.
pub struct Buffers<'a> {
    /// Receives the value of each row of A. Elements past the last row are left alone.
    pub a: &'a mut [Scalar],
    /// Receives the value of each row of B.
    pub b: &'a mut [Scalar],
    /// Receives the value of each row of C. The prover does not need it, and leaving it out saves time.
    pub c: Option<&'a mut [Scalar]>,
    /// Receives the variables' values.
    pub witness: &'a mut Witness,
    /// Receives which variables A and B use.
    pub densities: &'a mut Densities,
}

/// Shows sizes only: the values are secret.
impl fmt::Debug for Buffers<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Buffers").field("rows", &self.a.len()).finish_non_exhaustive()
    }
}

/// Runs `circuit` and evaluates its constraints, followed by the row that Groth16 adds for each
/// input. It does not check that they hold.
pub fn synthesize<C: Circuit<Scalar>>(circuit: C, out: Buffers<'_>) -> Result<Shape, Error> {
    out.witness.clear();
    out.densities.a_aux.clear();
    out.densities.b_aux.clear();
    out.densities.b_inputs = Bits::repeat(false, 1);
    let c_len = out.c.as_ref().map_or(usize::MAX, |c| c.len());
    let capacity = out.a.len().min(out.b.len()).min(c_len);

    let mut system = Evaluator { out, capacity, rows: 0, ranks: Vec::new(), error: None };
    circuit.synthesize(&mut system)?;
    if let Some(error) = system.error {
        return Err(error);
    }
    let inputs = system.out.witness.inputs().len();
    for input in (0..inputs).map(|index| Variable(Index::Input(index))) {
        system.enforce(|| "", |lc| lc + input, |lc| lc, |lc| lc);
    }

    let (rows, aux) = (system.rows, system.out.witness.aux_len());
    if rows > capacity {
        return Err(Error::BufferTooSmall { rows, capacity });
    }
    Ok(Shape { rows, inputs, aux })
}

struct Evaluator<'a> {
    out: Buffers<'a>,
    capacity: usize,
    rows: usize,
    /// [`Witness::ranks`], kept up to date as variables arrive.
    ranks: Vec<u32>,
    /// The first fault of a constraint, which `enforce` cannot return.
    error: Option<Error>,
}

/// Evaluates `lc`, and reports each variable with a nonzero coefficient to `used`. The error is a variable that
/// `witness` lacks.
fn evaluate(
    lc: &LinearCombination<Scalar>,
    witness: &Witness,
    ranks: &[u32],
    mut used: impl FnMut(Index),
) -> Result<Scalar, Index> {
    let mut sum = Scalar::ZERO;
    for (Variable(variable), coefficient) in lc.iter() {
        if as_bit(coefficient) == Some(false) {
            continue;
        }
        if !is_allocated(variable, witness.inputs().len(), witness.aux_len()) {
            return Err(variable);
        }
        used(variable);
        match variable {
            Index::Input(0) => sum += coefficient,
            Index::Input(index) => sum += witness.inputs()[index] * coefficient,
            Index::Aux(index) => witness.add_aux(ranks, index, coefficient, &mut sum),
        }
    }
    Ok(sum)
}

impl Evaluator<'_> {
    /// Writes a row's values. `c` is only asked for if there is a buffer for it.
    fn write_row(
        &mut self,
        row: usize,
        a: &LinearCombination<Scalar>,
        b: &LinearCombination<Scalar>,
        c: impl FnOnce() -> LinearCombination<Scalar>,
    ) -> Result<(), Index> {
        let Buffers { a: a_rows, b: b_rows, c: c_rows, witness, densities } = &mut self.out;
        a_rows[row] = evaluate(a, witness, &self.ranks, |variable| {
            if let Index::Aux(index) = variable {
                densities.a_aux.set(index);
            }
        })?;
        b_rows[row] = evaluate(b, witness, &self.ranks, |variable| match variable {
            Index::Input(index) => densities.b_inputs.set(index),
            Index::Aux(index) => densities.b_aux.set(index),
        })?;
        if let Some(c_rows) = c_rows {
            c_rows[row] = evaluate(&c(), witness, &self.ranks, |_| ())?;
        }
        Ok(())
    }
}

impl ConstraintSystem<Scalar> for Evaluator<'_> {
    type Root = Self;

    fn alloc<F, A, AR>(&mut self, _: A, value: F) -> Result<Variable, SynthesisError>
    where
        F: FnOnce() -> Result<Scalar, SynthesisError>,
    {
        let (value, index) = (value()?, self.out.witness.aux_len());
        if index % 64 == 0 {
            self.ranks.push(self.out.witness.elements().len() as u32);
        }
        self.out.witness.push(value);
        self.out.densities.a_aux.push(0, 1);
        self.out.densities.b_aux.push(0, 1);
        Ok(Variable(Index::Aux(index)))
    }

    fn alloc_input<F, A, AR>(&mut self, _: A, value: F) -> Result<Variable, SynthesisError>
    where
        F: FnOnce() -> Result<Scalar, SynthesisError>,
    {
        self.out.witness.push_input(value()?);
        self.out.densities.b_inputs.push(0, 1);
        Ok(Variable(Index::Input(self.out.witness.inputs().len() - 1)))
    }

    fn enforce<A, AR, LA, LB, LC>(&mut self, _: A, a: LA, b: LB, c: LC)
    where
        LA: FnOnce(LinearCombination<Scalar>) -> LinearCombination<Scalar>,
        LB: FnOnce(LinearCombination<Scalar>) -> LinearCombination<Scalar>,
        LC: FnOnce(LinearCombination<Scalar>) -> LinearCombination<Scalar>,
    {
        let row = self.rows;
        self.rows += 1;
        if row >= self.capacity {
            // Keep counting, so that the error can say how much room is needed.
            return;
        }
        let zero = LinearCombination::zero;
        if let Err(variable) = self.write_row(row, &a(zero()), &b(zero()), || c(zero())) {
            self.error.get_or_insert(Error::Unallocated { row, variable });
        }
    }

    fn push_namespace<NR, N>(&mut self, _: N) {}

    fn pop_namespace(&mut self) {}

    fn get_root(&mut self) -> &mut Self {
        self
    }
}
