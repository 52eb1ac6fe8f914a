//! Native witnesses against stock synthesis, value for value.

use bellperson::{Circuit, ConstraintSystem, Index, SynthesisError, Variable};
use blstrs::Scalar;
use cuzk_filecoin::Request;
use cuzk_filecoin::fixtures::Fixture;
use cuzk_filecoin::internal::Statement;
use cuzk_synth::Witness;

use crate::{fixture, unsealed};

/// Compares each value as the stock circuit allocates it, and stops the circuit at a limit.
struct Compare<'a> {
    aux: Box<dyn Iterator<Item = Scalar> + Send + 'a>,
    inputs: &'a [Scalar],
    seen: (usize, usize),
    limit: usize,
}

impl ConstraintSystem<Scalar> for Compare<'_> {
    type Root = Self;

    fn alloc<F, A, AR>(&mut self, name: A, value: F) -> Result<Variable, SynthesisError>
    where
        F: FnOnce() -> Result<Scalar, SynthesisError>,
        A: FnOnce() -> AR,
        AR: Into<String>,
    {
        if self.seen.1 == self.limit {
            return Err(SynthesisError::PolynomialDegreeTooLarge);
        }
        assert_eq!(self.aux.next(), Some(value()?), "aux {}, {}", self.seen.1, name().into());
        self.seen.1 += 1;
        Ok(Variable(Index::Aux(self.seen.1 - 1)))
    }

    fn alloc_input<F, A, AR>(&mut self, _: A, value: F) -> Result<Variable, SynthesisError>
    where
        F: FnOnce() -> Result<Scalar, SynthesisError>,
    {
        assert_eq!(self.inputs[self.seen.0], value()?, "input {}", self.seen.0);
        self.seen.0 += 1;
        Ok(Variable(Index::Input(self.seen.0 - 1)))
    }

    fn enforce<A, AR, LA, LB, LC>(&mut self, _: A, _: LA, _: LB, _: LC) {}
    fn push_namespace<NR, N>(&mut self, _: N) {}
    fn pop_namespace(&mut self) {}
    fn get_root(&mut self) -> &mut Self {
        self
    }
}

/// Compares the last partition's first `limit` aux variables, or all if it has no more.
fn assert_native_equals_stock(request: &Request, limit: usize) -> Witness {
    let (statement, mut witness) = (Statement::new(request).unwrap(), Witness::new());
    let partition = statement.partitions() - 1;
    statement.witness(partition, &mut witness);
    assert_eq!(&witness.inputs()[1..], statement.public_inputs(partition));
    assert_eq!(witness.elements().len(), statement.elements());
    assert_eq!(witness.aux_len(), statement.aux());

    let mut system =
        Compare { aux: Box::new(witness.aux()), inputs: witness.inputs(), seen: (1, 0), limit };
    let whole = statement.stock_circuit(partition).unwrap().synthesize(&mut system).is_ok();
    assert_eq!(system.seen.1, witness.aux_len().min(limit));
    assert!(!whole || system.seen.0 == witness.inputs().len());
    drop(system);
    witness
}

#[test]
fn every_kind_from_sealed_2kib_sectors() {
    for circuit in ["porep-2k", "snap-2k", "wpost-2k", "winning-2k"] {
        assert_native_equals_stock(&fixture(circuit).request().unwrap(), usize::MAX);
    }
}

#[test]
fn synthetic_and_non_interactive_porep() {
    for (registered_proof, partitions) in [(10, 1), (15, 13)] {
        let request = Fixture { registered_proof, ..fixture("porep-2k") }.request().unwrap();
        assert_eq!(Statement::new(&request).unwrap().partitions(), partitions);
        assert_native_equals_stock(&request, usize::MAX);
    }
}

#[test]
fn a_short_window_partition_is_padded_as_the_stock_circuit_is() {
    let request = Fixture { sectors: Some(1), ..fixture("wpost-2k") }.request().unwrap();
    assert_native_equals_stock(&request, usize::MAX);
}

#[test]
fn one_challenge_of_a_32gib_porep() {
    let witness = assert_native_equals_stock(&unsealed("porep-32g"), 7_300_000);
    assert_eq!((witness.inputs().len(), witness.aux_len()), (328, 130_169_893));
    assert!(witness.size_in_bytes() <= 100_000_000, "{}", witness.size_in_bytes());
}

#[test]
fn one_challenge_of_a_64gib_porep() {
    assert_native_equals_stock(&unsealed("porep-64g"), 7_400_000);
}

#[test]
fn the_apex_tree_and_one_challenge_of_a_64gib_snap() {
    assert_native_equals_stock(&unsealed("snap-64g"), 7_000_000);
}

#[test]
fn the_first_sectors_of_32gib_and_64gib_posts() {
    for circuit in ["winning-32g", "winning-64g"] {
        assert_native_equals_stock(&unsealed(circuit), 20_000);
    }
}

#[test]
#[ignore = "takes minutes"]
fn long_whole_32gib_partitions() {
    std::thread::scope(|scope| {
        for circuit in ["porep-32g", "snap-32g", "wpost-32g", "winning-32g"] {
            scope.spawn(move || assert_native_equals_stock(&unsealed(circuit), usize::MAX));
        }
    });
}

#[test]
#[ignore = "takes minutes"]
fn long_sealed_8mib_and_unsealed_512mib_sectors() {
    for circuit in [
        "porep-8m",
        "snap-8m",
        "wpost-8m",
        "winning-8m",
        "porep-512m",
        "snap-512m",
        "wpost-512m",
        "winning-512m",
    ] {
        assert_native_equals_stock(&fixture(circuit).request().unwrap(), usize::MAX);
    }
}

#[test]
fn a_share_of_a_request_is_small_and_gives_its_partitions_witness() {
    let non_interactive =
        Fixture { registered_proof: 15, ..fixture("porep-2k") }.request().unwrap();
    let size =
        |request: &Request| request.vanilla_proofs.concat().len() + request.vanilla_proof.len();
    for request in [non_interactive, unsealed("snap-8m"), unsealed("wpost-2k")] {
        let whole = Statement::new(&request).unwrap();
        let last = whole.partitions() - 1;
        let share = whole.share(&request, last).unwrap();
        assert!(size(&share) < size(&request) * 11 / 10 / whole.partitions());

        let [ours, expected] =
            [&Statement::of(&share, Some(last)).unwrap(), &whole].map(|statement| {
                let mut witness = Witness::new();
                statement.witness(last, &mut witness);
                witness
            });
        assert!(ours.inputs() == expected.inputs() && ours.aux().eq(expected.aux()));
        assert!(Statement::of(&share, Some(last + 1)).is_err());
        assert_eq!(Statement::of(&share, Some(0)).is_ok(), last == 0);
    }
}
