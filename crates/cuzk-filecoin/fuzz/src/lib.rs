//! Valid requests and keys are large and full of hashes, so random bytes would never get far into a
//! parser. The fuzzer's input is instead a list of edits to a valid one.

/// Applies edits of five bytes each: an operation, a 24-bit position and a value.
pub fn edit(bytes: &mut Vec<u8>, script: &[u8]) {
    for &[operation, low, middle, high, value] in script.as_chunks().0 {
        let at = u32::from_le_bytes([low, middle, high, 0]) as usize % (bytes.len() + 1);
        let end = bytes.len().min(at + usize::from(value));
        match operation % 8 {
            0 => bytes.truncate(at),
            1 => bytes.insert(at, value),
            2 => drop(bytes.drain(at..end)),
            3 => drop(bytes.splice(at..at, bytes[at..end].to_vec())),
            4 => bytes[at..].iter_mut().take(8).for_each(|byte| *byte = value),
            _ => bytes[at..].iter_mut().take(1).for_each(|byte| *byte = value),
        }
    }
}
