//! Matrix-vector products on the CPU: the twin of the kernels in `cuda/r1cs.cuh`.

use bellperson::Index;
use blstrs::Scalar;
use ff::Field;
use rayon::prelude::*;

use super::layout::{Instance, Layout};
use crate::slices::split;
use crate::{CompiledCircuit, Error, Matrix, Witness};

impl CompiledCircuit {
    /// Writes the value of each row of `matrix` to `out`. Elements past the last row are left alone.
    pub fn evaluate(
        &self,
        matrix: Matrix,
        witness: &Witness,
        out: &mut [Scalar],
    ) -> Result<(), Error> {
        let rows = Rows::new(self, witness)?;
        let layout = &self.layout;
        if out.len() < layout.shape.rows {
            let (rows, capacity) = (layout.shape.rows, out.len());
            return Err(Error::BufferTooSmall { rows, capacity });
        }
        let parts =
            split(out, layout.instances.iter().map(|i| layout.templates[i.template].rows()));
        parts.into_par_iter().zip(&layout.instances).for_each(|(part, instance)| {
            for (row, value) in part.iter_mut().enumerate() {
                *value = rows.value(instance, matrix, row);
            }
        });
        Ok(())
    }

    /// Checks that `witness` satisfies every constraint.
    pub fn check(&self, witness: &Witness) -> Result<(), Error> {
        let rows = Rows::new(self, witness)?;
        let broken = self.layout.instances.par_iter().find_map_first(|instance| {
            let value = |matrix, row| rows.value(instance, matrix, row);
            (0..self.layout.templates[instance.template].rows())
                .find(|&row| value(Matrix::A, row) * value(Matrix::B, row) != value(Matrix::C, row))
                .map(|row| instance.first_row + row)
        });
        broken.map_or(Ok(()), |row| Err(Error::Unsatisfied { row }))
    }

    /// Checks that `witness` has as many inputs and aux variables as the circuit.
    pub fn check_size(&self, witness: &Witness) -> Result<(), Error> {
        let (shape, inputs, aux) = (self.shape(), witness.inputs().len(), witness.aux_len());
        match (inputs, aux) == (shape.inputs, shape.aux) {
            true => Ok(()),
            false => Err(Error::WitnessMismatch { shape, inputs, aux }),
        }
    }
}

struct Rows<'a> {
    layout: &'a Layout,
    witness: &'a Witness,
    ranks: Vec<u32>,
}

impl<'a> Rows<'a> {
    fn new(circuit: &'a CompiledCircuit, witness: &'a Witness) -> Result<Self, Error> {
        circuit.check_size(witness)?;
        Ok(Self { layout: &circuit.layout, witness, ranks: witness.ranks() })
    }

    #[inline]
    fn value(&self, instance: &Instance, matrix: Matrix, row: usize) -> Scalar {
        let template = &self.layout.templates[instance.template];
        let mut sum = Scalar::ZERO;
        for term in template.matrices[matrix as usize].row(row) {
            let coefficient = &self.layout.coefficients[term.coefficient as usize];
            match instance.variable(template, term.slot) {
                Index::Input(0) => sum += coefficient,
                Index::Input(index) => sum += self.witness.inputs()[index] * coefficient,
                Index::Aux(index) => {
                    self.witness.add_aux(&self.ranks, index, coefficient, &mut sum)
                }
            }
        }
        sum
    }
}
