//! A digest of a circuit's matrices that does not depend on how they were cut into blocks.

use blstrs::Scalar;
use ff::{Field, PrimeField};
use rayon::prelude::*;

use super::layout::{Layout, Template};
use crate::powers::Powers;

/// One matrix of a template as a polynomial, at the fingerprint's point.
struct TemplateSums {
    /// Over the entries of its own variables.
    own: Scalar,
    /// Over the entries of each import, without the column's power.
    imports: Vec<Scalar>,
}

/// A fixed scalar that nothing in a circuit is related to.
fn named_scalar(name: &str) -> Scalar {
    let mut bytes = [0; 16];
    bytes.copy_from_slice(&blake2b_simd::blake2b(name.as_bytes()).as_bytes()[..16]);
    Scalar::from_u128(u128::from_le_bytes(bytes))
}

impl Layout {
    /// The BLAKE2b-256 of the shape and, for A, B and C, of `Σ coefficient · x^row · y^column` at a fixed point.
    /// It tells circuits apart that differ by accident, not by design. Stored files hold it, so it never changes.
    pub fn fingerprint(&self) -> [u8; 32] {
        let x = Powers::new(named_scalar("cuzk rows"), self.shape.rows);
        let y = Powers::new(named_scalar("cuzk columns"), self.shape.inputs + self.shape.aux);
        let mut hasher = blake2b_simd::Params::new().hash_length(32).to_state();
        for count in [self.shape.rows, self.shape.inputs, self.shape.aux] {
            hasher.update(&(count as u64).to_le_bytes());
        }
        for matrix in 0..3 {
            let of_template = |template| self.template_sums(template, matrix, &x, &y);
            let templates: Vec<TemplateSums> = self.templates.par_iter().map(of_template).collect();
            let instances = self.instances.par_iter().map(|instance| {
                let TemplateSums { own, imports } = &templates[instance.template];
                let imports = imports.iter().zip(&instance.imports);
                let used = imports.filter(|(sum, _)| !sum.is_zero_vartime());
                let imported: Scalar =
                    used.map(|(sum, import)| y.get(self.column(import.index())) * sum).sum();
                (y.get(self.shape.inputs + instance.first_aux) * own + imported)
                    * x.get(instance.first_row)
            });
            hasher.update(&instances.sum::<Scalar>().to_bytes_le());
        }
        let mut digest = [0; 32];
        digest.copy_from_slice(hasher.finalize().as_bytes());
        digest
    }

    fn template_sums(
        &self,
        template: &Template,
        matrix: usize,
        x: &Powers,
        y: &Powers,
    ) -> TemplateSums {
        let mut sums = TemplateSums { own: Scalar::ZERO, imports: Vec::new() };
        for row in 0..template.rows() {
            let weight = x.get(row);
            for term in template.matrices[matrix].row(row) {
                let value = self.coefficients[term.coefficient as usize] * weight;
                match (term.slot as usize).checked_sub(template.aux) {
                    None => sums.own += value * y.get(term.slot as usize),
                    Some(import) => {
                        sums.imports.resize(sums.imports.len().max(import + 1), Scalar::ZERO);
                        sums.imports[import] += value;
                    }
                }
            }
        }
        sums
    }
}
