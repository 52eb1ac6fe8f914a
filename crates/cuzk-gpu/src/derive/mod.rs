//! Deriving a key: moving H into the domain's Lagrange basis, and the quotient's linear terms into L.
//!
//! With `S` the matrix of the slope (see [`crate::math::domain`]) and `u` the key's shift, the quotient on the domain is
//!
//! ```text
//! (a - u)∘Sb + b∘Sa   +   u∘Sb - Sc.
//! ```
//!
//! A proof computes the first half, in four transforms. The second half is linear in the witness `w`, since
//! `b = Bw` and `c = Cw`. So with `Q` for H in the Lagrange basis, it moves into L once and for all:
//!
//! ```text
//! L' = L + Bᵀ Sᵀ(Q∘u) - Cᵀ SᵀQ.
//! ```
//!
//! `Q` takes one transform over points, `SᵀQ` another, and `Sᵀ(Q∘u)` two. The vectors live in files and go through
//! the device a tile at a time, so a small card will do and a derivation can resume.

mod arithmetic;
mod calls;
mod check;
mod fold;
mod passes;
mod tiling;
mod workshop;

pub use calls::DiskNeeds;
