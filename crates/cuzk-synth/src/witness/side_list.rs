use std::ops::DerefMut;

use blstrs::Scalar;
use ff::Field;

type Buffer = Box<dyn DerefMut<Target = [Scalar]> + Send + Sync>;

/// A vector of field elements that lives in the caller's buffer for as long as it fits.
#[derive(Default)]
pub(super) struct SideList {
    lent: Option<Buffer>,
    /// Unused while there is a lent buffer. It may be longer than `len`.
    heap: Vec<Scalar>,
    len: usize,
}

impl SideList {
    pub(super) fn lent(buffer: Buffer) -> Self {
        Self { lent: Some(buffer), ..Self::default() }
    }

    pub(super) fn clear(&mut self) {
        self.len = 0;
    }

    #[inline]
    pub(super) fn as_slice(&self) -> &[Scalar] {
        match &self.lent {
            Some(buffer) => &buffer[..self.len],
            None => &self.heap[..self.len],
        }
    }

    /// Lengthens the list by `count` and returns the new part, for the caller to overwrite.
    #[inline]
    pub(super) fn grow(&mut self, count: usize) -> &mut [Scalar] {
        let new = self.len..self.len + count;
        if let Some(full) = self.lent.take_if(|buffer| buffer.len() < new.end) {
            self.heap = full[..self.len].to_vec();
        }
        self.len = new.end;
        match &mut self.lent {
            Some(buffer) => &mut buffer[new],
            None => {
                if self.heap.len() < new.end {
                    self.heap.resize(new.end, Scalar::ZERO);
                }
                &mut self.heap[new]
            }
        }
    }
}
