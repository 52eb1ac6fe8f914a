//! The shape of a key, without its points.

use std::collections::BTreeMap;

use cuzk_synth::{CompiledCircuit, Densities, Shape};

use super::query::{Basis, Columns, Query};
use crate::Error;

/// Which queries a key has, in which basis, over which columns, and with how many points.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KeyLayout {
    pub(crate) domain: usize,
    pub(crate) inputs: usize,
    pub(crate) aux: usize,
    pub(crate) basis: Basis,
    /// A query that is left out has no entry.
    counts: BTreeMap<Query, usize>,
}

impl KeyLayout {
    /// The layout of the key that a ceremony makes for `circuit`.
    pub fn of(circuit: &CompiledCircuit) -> Self {
        Self::needed(circuit.shape(), circuit.densities())
    }

    /// The layout of the key that a ceremony makes for a circuit with this shape and these densities. Counting their
    /// bits takes tens of milliseconds at full size.
    fn needed(shape: Shape, densities: &Densities) -> Self {
        let (domain, basis) = (shape.domain(), Basis::Monomial);
        let count = |query: Query| match query.columns(basis) {
            Some(columns) => columns.bits(densities).count(),
            None => basis.points(domain),
        };
        let counts = Query::ALL.map(|query| (query, count(query))).into();
        Self { domain, inputs: shape.inputs, aux: shape.aux, basis, counts }
    }

    /// The layout of a ceremony's key with a count for every query, unless no circuit could have those.
    pub(crate) fn with_counts(inputs: usize, counts: BTreeMap<Query, usize>) -> Option<Self> {
        let domain = counts[&Query::H] + 1;
        let this = Self { domain, inputs, aux: counts[&Query::L], basis: Basis::Monomial, counts };
        let agree = |(query, count): (Query, usize)| {
            this.counts()
                .all(|other| this.columns(other.0) != this.columns(query) || other.1 == count)
        };
        let is_possible = domain.is_power_of_two() && this.counts().all(agree);
        is_possible.then_some(this)
    }

    /// The layout of the key that is derived from this one.
    pub fn derived(mut self) -> Self {
        self.basis = Basis::Lagrange;
        self.counts.insert(Query::H, self.basis.points(self.domain));
        self.counts.insert(Query::L, self.inputs + self.aux);
        self
    }

    /// Whether H is in the Lagrange basis.
    pub fn is_derived(&self) -> bool {
        self.basis == Basis::Lagrange
    }

    /// Leaves a query out.
    pub fn without(mut self, query: Query) -> Self {
        self.counts.remove(&query);
        self
    }

    /// The size of all of the key's points.
    pub fn bytes(&self) -> usize {
        self.counts().map(|(query, count)| count * query.group().point_bytes()).sum()
    }

    /// Each query that the key has, with its number of points.
    pub(crate) fn counts(&self) -> impl Iterator<Item = (Query, usize)> {
        self.counts.iter().map(|(&query, &count)| (query, count))
    }

    pub(crate) fn queries(&self) -> impl Iterator<Item = Query> {
        self.counts.keys().copied()
    }

    /// The number of a query's points, which is 0 if it is left out.
    pub(crate) fn count(&self, query: Query) -> usize {
        self.counts.get(&query).copied().unwrap_or(0)
    }

    /// The variables that a query has points for. H has none.
    pub(crate) fn columns(&self, query: Query) -> Option<Columns> {
        query.columns(self.basis)
    }

    /// Fails unless the key has all of `queries`.
    pub(crate) fn require(&self, queries: &[Query]) -> Result<(), Error> {
        match queries.iter().find(|query| !self.counts.contains_key(query)) {
            Some(query) => {
                let name = query.name();
                Err(Error::Length(format!("the key was loaded without its {name} section")))
            }
            None => Ok(()),
        }
    }

    /// Checks that each of the lengths is the one that a compiled circuit needs.
    pub fn check_circuit(&self, circuit: &CompiledCircuit) -> Result<(), Error> {
        self.check(circuit.shape(), circuit.densities())
    }

    /// Checks that each of the lengths is the one that a circuit needs.
    pub(crate) fn check(&self, shape: Shape, densities: &Densities) -> Result<(), Error> {
        self.check_against(&Self::needed(shape, densities))
    }

    /// Checks that each of the lengths is the one that a circuit needs, whose ceremony makes a key like `original`.
    pub(crate) fn check_against(&self, original: &Self) -> Result<(), Error> {
        let needed = if self.is_derived() { &original.clone().derived() } else { original };
        let variables =
            [("inputs", self.inputs, needed.inputs), ("aux variables", self.aux, needed.aux)];
        let points =
            self.counts().map(|(query, count)| (query.counted(), count, needed.count(query)));
        match variables.into_iter().chain(points).find(|(_, key, circuit)| key != circuit) {
            Some((what, key, circuit)) => Err(Error::KeyMismatch { what, key, circuit }),
            None => Ok(()),
        }
    }
}

#[cfg(test)]
impl KeyLayout {
    /// The counts of Filecoin's key for a 32 GiB PoRep, with B's rounded.
    pub(crate) fn of_a_32gib_porep() -> Self {
        let counts = [(1 << 27) - 1, 130_169_893, 129_753_292, 33_100_000, 33_100_000];
        Self::with_counts(328, Query::ALL.into_iter().zip(counts).collect()).unwrap()
    }
}
