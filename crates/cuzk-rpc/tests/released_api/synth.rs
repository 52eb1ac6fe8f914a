//! The documented items of `cuzk-synth`.

use std::fmt::{Debug, Display};
use std::{io, path::Path};

use bellperson::SynthesisError;
use blstrs::Scalar;
use cuzk_synth::{
    Bits, Buffers, CompiledCircuit, Densities, Error, Matrix, Shape, Witness, synthesize,
};
use ff::Field;
use serde::{Serialize, de::DeserializeOwned};

use crate::circuit::{Booleans, Chain};

functions! {
    synthesize::<Chain> => fn(Chain, Buffers<'_>) -> Result<Shape, Error>;
    Shape::domain => fn(&Shape) -> usize;

    Bits::repeat => fn(bool, usize) -> Bits;
    Bits::len => fn(&Bits) -> usize;
    Bits::is_empty => fn(&Bits) -> bool;
    Bits::words => fn(&Bits) -> &[u64];
    Bits::get => fn(&Bits, usize) -> bool;
    Bits::count_ones => fn(&Bits) -> usize;

    CompiledCircuit::record::<Chain> => fn(Chain) -> Result<CompiledCircuit, Error>;
    CompiledCircuit::record_repeated::<Chain> => fn(Chain, usize, usize) -> Result<CompiledCircuit, Error>;
    CompiledCircuit::load => fn(&Path, &str) -> Option<CompiledCircuit>;
    CompiledCircuit::save => fn(&CompiledCircuit, &Path, &str) -> io::Result<()>;
    CompiledCircuit::shape => fn(&CompiledCircuit) -> Shape;
    CompiledCircuit::densities => fn(&CompiledCircuit) -> &Densities;
    CompiledCircuit::size_in_bytes => fn(&CompiledCircuit) -> usize;
    CompiledCircuit::block_of => fn(&CompiledCircuit, usize) -> Option<usize>;
    CompiledCircuit::evaluate => fn(&CompiledCircuit, Matrix, &Witness, &mut [Scalar]) -> Result<(), Error>;
    CompiledCircuit::check => fn(&CompiledCircuit, &Witness) -> Result<(), Error>;
    CompiledCircuit::check_size => fn(&CompiledCircuit, &Witness) -> Result<(), Error>;

    Witness::new => fn() -> Witness;
    Witness::with_buffer => fn(Vec<Scalar>) -> Witness;
    Witness::generate::<Chain> => fn(&mut Witness, Chain) -> Result<(), Error>;
    Witness::clear => fn(&mut Witness);
    Witness::inputs => fn(&Witness) -> &[Scalar];
    Witness::aux_len => fn(&Witness) -> usize;
    Witness::ones => fn(&Witness) -> &Bits;
    Witness::wide => fn(&Witness) -> &Bits;
    Witness::elements => fn(&Witness) -> &[Scalar];
    |it| Box::new(it.aux()) => fn(&Witness) -> Box<dyn Iterator<Item = Scalar> + Send + '_>;
    Witness::size_in_bytes => fn(&Witness) -> usize;
    Witness::push_input => fn(&mut Witness, Scalar);
    Witness::push_bits => fn(&mut Witness, u64, usize);
    Witness::push_elements => fn(&mut Witness, &[Scalar]);
    Witness::push => fn(&mut Witness, Scalar);
    Witness::push_blocks => fn(&mut Witness, usize, &'static (dyn Fn(usize, &mut Witness) + Sync));

    |a, b, c, witness, densities| Buffers { a, b, c, witness, densities } => for<'a> fn(
        &'a mut [Scalar], &'a mut [Scalar], Option<&'a mut [Scalar]>, &'a mut Witness, &'a mut Densities,
    ) -> Buffers<'a>;
}

fields!(Shape { rows: usize, inputs: usize, aux: usize });
fields!(Densities { a_aux: Bits, b_inputs: Bits, b_aux: Bits, .. });
variants!(Matrix { A, B, C });
variants!(Error {
    Synthesis(SynthesisError), BufferTooSmall { rows: usize, capacity: usize }, TooLarge(Shape),
    NotRepeating(&'static str), WitnessMismatch { shape: Shape, inputs: usize, aux: usize },
    Unsatisfied { row: usize }; _
});

traits! {
    [Bits, CompiledCircuit, Densities, Error, Matrix, Shape, Witness]: [Debug + Send + Sync + 'static];
    [Buffers<'static>]: [Send + Sync];
    [Bits, Densities, Shape]: [Clone + Default + Eq];
    [Matrix]: [Copy + Eq];
    [Shape]: [Copy + Display + Serialize + DeserializeOwned];
    [Witness]: [Default + PartialEq];
    [Error]: [std::error::Error + From<SynthesisError>];
}

#[test]
fn a_compiled_circuit_gives_the_rows_of_direct_synthesis() -> crate::Outcome {
    let [mut a, mut b, mut c, mut again] = [[Scalar::ZERO; 16]; 4];
    let witness = &mut Witness::new();
    let densities = &mut Densities::default();
    let buffers = Buffers { a: &mut a, b: &mut b, c: Some(&mut c), witness, densities };
    let shape = synthesize(Chain::new(4, 3), buffers)?;
    assert_eq!((shape, shape.domain()), (Shape { rows: 11, inputs: 2, aux: 9 }, 16));

    let dir = tempfile::tempdir()?;
    let path = dir.path().join("chain");
    CompiledCircuit::record(Chain::blank(4))?.save(&path, "chain of 4")?;
    assert!(CompiledCircuit::load(&path, "chain of 5").is_none());
    let compiled = CompiledCircuit::load(&path, "chain of 4").ok_or("it does not load")?;
    assert_eq!((compiled.shape(), compiled.densities()), (shape, &*densities));
    for (matrix, direct) in [(Matrix::A, a), (Matrix::B, b), (Matrix::C, c)] {
        compiled.evaluate(matrix, witness, &mut again)?;
        assert_eq!(again, direct);
    }
    witness.generate(Chain::new(4, 3).false_claim())?;
    assert!(matches!(compiled.check(witness), Err(Error::Unsatisfied { row: 8 })));

    let repeated = CompiledCircuit::record_repeated(Booleans(2), 1, 70)?;
    let mut by_hand = Witness::new();
    by_hand.push_blocks(7, |_, block| block.push_bits(u64::MAX, 10));
    witness.generate(Booleans(70))?;
    assert_eq!((&by_hand, repeated.block_of(69)), (&*witness, Some(69)));
    Ok(repeated.check(&by_hand)?)
}
