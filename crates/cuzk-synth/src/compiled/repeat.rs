//! Extrapolates a recording that ends in two like blocks to any number of them.

use bellperson::Index;

use super::layout::{Import, Instance, Layout, check_size};
use super::record::Section;
use crate::{Error, Shape};

pub(super) fn extend(layout: &mut Layout, sections: &[Section], count: usize) -> Result<(), Error> {
    let [.., first, second] = sections else {
        return Err(Error::NotRepeating("there are not two namespaces at that depth"));
    };
    if first.end != second.start || second.end != layout.shape {
        return Err(Error::NotRepeating("something stands between or after them"));
    }
    let after = |blocks: usize, size: fn(&Shape) -> usize| {
        let step = size(&first.end) - size(&first.start);
        step.saturating_mul(blocks).saturating_add(size(&first.start))
    };
    let shape_after = |blocks| Shape {
        rows: after(blocks, |shape| shape.rows),
        inputs: after(blocks, |shape| shape.inputs),
        aux: after(blocks, |shape| shape.aux),
    };
    check_size(shape_after(count))?;

    let seconds = layout.instances.split_off(second.instances.start);
    let firsts = layout.instances.split_off(first.instances.start);
    let pairs = || firsts.iter().zip(&seconds);
    let alike = firsts.len() == seconds.len() && pairs().all(|(a, b)| a.template == b.template);
    if !alike || shape_after(2) != second.end {
        return Err(Error::NotRepeating("their constraints differ"));
    }

    layout.shape = first.start;
    for block in 0..count {
        let end = shape_after(block + 1);
        for (a, b) in pairs() {
            let imports = imports_of_block(a, b, block, end)
                .ok_or(Error::NotRepeating("a variable does not advance by a fixed step"))?;
            layout.push(a.template, imports);
        }
        layout.blocks.push(shape_after(block).rows..end.rows);
        layout.shape = end;
    }
    Ok(())
}

/// Continues each import's step from `first` to `second`. The result must be a variable that is
/// allocated by then: an input before `end`, or an aux variable before the instance's own.
fn imports_of_block(
    first: &Instance,
    second: &Instance,
    block: usize,
    end: Shape,
) -> Option<Vec<Import>> {
    let advance = |a: usize, b: usize, limit: usize| {
        let index = a + b.checked_sub(a)? * block;
        (index < limit).then_some(index)
    };
    let first_aux = advance(first.first_aux, second.first_aux, usize::MAX)?;
    let import = |(a, b): (&Import, &Import)| match (a.index(), b.index()) {
        (Index::Input(a), Index::Input(b)) => advance(a, b, end.inputs).map(Index::Input),
        (Index::Aux(a), Index::Aux(b)) => advance(a, b, first_aux).map(Index::Aux),
        _ => None,
    };
    let pairs = first.imports.iter().zip(&second.imports);
    pairs.map(|pair| import(pair).map(Import::new)).collect()
}
