use blstrs::{G1Affine, G1Projective, G2Affine, G2Projective, Scalar};

/// A type that the card may write.
///
/// # Safety
///
/// Every bit pattern must be a value of it.
pub unsafe trait Plain: Copy {}

/// The memory of `values`.
pub(crate) fn bytes_of(values: &[Scalar]) -> &[u8] {
    // SAFETY: a scalar has no padding.
    unsafe { std::slice::from_raw_parts(values.as_ptr().cast(), size_of_val(values)) }
}

/// The memory of `values`, to be written.
pub(crate) fn bytes_of_mut(values: &mut [Scalar]) -> &mut [u8] {
    // SAFETY: a scalar has no padding, and every bit pattern is a value of it.
    unsafe { std::slice::from_raw_parts_mut(values.as_mut_ptr().cast(), size_of_val(values)) }
}

macro_rules! plain {
    ($($name:ty),*) => {$(
        // SAFETY: it is an integer, or `repr(transparent)` over blst's arrays of integers. A field
        // element that is out of range gives wrong results, but nothing worse.
        unsafe impl Plain for $name {}
    )*};
}

plain!(u8, u32, u64, Scalar, G1Affine, G1Projective, G2Affine, G2Projective);
