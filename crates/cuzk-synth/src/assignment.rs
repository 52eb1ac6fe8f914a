use bellperson::{Circuit, ConstraintSystem, Index, LinearCombination, SynthesisError, Variable};
use blstrs::Scalar;
use ff::Field;

use crate::witness::as_bit;
use crate::{Bits, Densities, Error, Shape, Witness};

/// Where [`synthesize`] writes. Whatever these held is overwritten.
pub struct Buffers<'a> {
    /// Receives the value of each row of A. Elements past the last row are left alone.
    pub a: &'a mut [Scalar],
    /// The same for B.
    pub b: &'a mut [Scalar],
    /// The same for C. The prover does not need it, and leaving it out saves time.
    pub c: Option<&'a mut [Scalar]>,
    /// Receives the variables' values.
    pub witness: &'a mut Witness,
    /// Receives which variables A and B use.
    pub densities: &'a mut Densities,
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

    let mut system = Evaluator { out, capacity, rows: 0, ranks: Vec::new() };
    circuit.synthesize(&mut system)?;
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
}

/// Evaluates `lc`, and reports each variable with a nonzero coefficient to `used`.
fn evaluate(
    lc: &LinearCombination<Scalar>,
    witness: &Witness,
    ranks: &[u32],
    mut used: impl FnMut(Index),
) -> Scalar {
    let mut sum = Scalar::ZERO;
    for (Variable(variable), coefficient) in lc.iter() {
        if as_bit(coefficient) == Some(false) {
            continue;
        }
        used(variable);
        match variable {
            Index::Input(0) => sum += coefficient,
            Index::Input(index) => sum += witness.inputs()[index] * coefficient,
            Index::Aux(index) => witness.add_aux(ranks, index, coefficient, &mut sum),
        }
    }
    sum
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
        let (witness, densities) = (&*self.out.witness, &mut *self.out.densities);
        let zero = LinearCombination::zero;
        self.out.a[row] = evaluate(&a(zero()), witness, &self.ranks, |variable| {
            if let Index::Aux(index) = variable {
                densities.a_aux.set(index);
            }
        });
        self.out.b[row] = evaluate(&b(zero()), witness, &self.ranks, |variable| match variable {
            Index::Input(index) => densities.b_inputs.set(index),
            Index::Aux(index) => densities.b_aux.set(index),
        });
        if let Some(values) = &mut self.out.c {
            values[row] = evaluate(&c(zero()), witness, &self.ranks, |_| ());
        }
    }

    fn push_namespace<NR, N>(&mut self, _: N) {}

    fn pop_namespace(&mut self) {}

    fn get_root(&mut self) -> &mut Self {
        self
    }
}
