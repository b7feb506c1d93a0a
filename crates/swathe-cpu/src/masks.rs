//! Selects rows in two steps: a test gives each row a bit, and the set bits then become positions.
//!
//! Appending each row as it is tested is several times slower on a processor that makes loads wait for the addresses of
//! earlier stores, as many in a cloud do.

use datafusion::arrow::buffer::{BooleanBuffer, Buffer};

use crate::simd::with_simd;

/// For each byte, the positions of its set bits, and for each of its bits the count of set bits below it.
pub(crate) struct ByteTable {
    pub positions: [u8; 8],
    pub ranks: [u8; 8],
}

pub(crate) static BYTES: [ByteTable; 256] = {
    let (mut tables, mut at) = ([const { ByteTable { positions: [0; 8], ranks: [0; 8] } }; 256], 0_usize);
    while at < 256 * 8 {
        let (byte, bit) = (at / 8, at % 8);
        let rank = (byte & ((1 << bit) - 1)).count_ones() as usize;
        tables[byte].ranks[bit] = rank as u8;
        if byte >> bit & 1 == 1 {
            tables[byte].positions[rank] = bit as u8;
        }
        at += 1;
    }
    tables
};

/// A bit for each of `values`.
#[inline(always)]
pub(crate) fn mask_of<T: Copy>(values: &[T], passes: impl Fn(T) -> bool) -> BooleanBuffer {
    let ((eights, rest), mut bytes) = (values.as_chunks::<8>(), vec![0_u8; values.len().div_ceil(8)]);
    with_simd(
        #[inline(always)]
        || {
            for (byte, eight) in bytes.iter_mut().zip(eights) {
                let mut bits = 0;
                for (bit, &value) in eight.iter().enumerate() {
                    bits |= u32::from(passes(value)) << bit;
                }
                *byte = bits as u8;
            }
        },
    );
    for (bit, &value) in rest.iter().enumerate() {
        bytes[eights.len()] |= u8::from(passes(value)) << bit;
    }
    BooleanBuffer::new(Buffer::from_vec(bytes), 0, values.len())
}

/// The position of each set bit, plus `first`.
pub(crate) fn positions_of(mask: &BooleanBuffer, first: u32) -> Vec<u32> {
    let total = mask.count_set_bits();
    if total * 16 < mask.len() {
        let mut positions = Vec::with_capacity(total);
        positions.extend(mask.set_indices_u32().map(|position| first + position));
        return positions;
    }
    let mut positions = vec![0; total + 8];
    with_simd(
        #[inline(always)]
        || {
            let (mut count, mut base) = (0, first);
            for word in mask.bit_chunks().iter_padded() {
                for byte in word.to_le_bytes() {
                    let eight = BYTES[usize::from(byte)].positions.map(|bit| base + u32::from(bit));
                    positions[count..count + 8].copy_from_slice(&eight);
                    (count, base) = (count + byte.count_ones() as usize, base + 8);
                }
            }
        },
    );
    positions.truncate(total);
    positions
}

/// Those of `values` whose bits are set.
pub(crate) fn selected(values: &[u32], mask: &BooleanBuffer) -> Vec<u32> {
    let mut kept = positions_of(mask, 0);
    kept.iter_mut().for_each(|position| *position = values[*position as usize]);
    kept
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn selects_what_passes_at_any_density_length_and_offset() {
        for (length, step) in [(0, 1), (5, 2), (64, 1), (203, 3), (1000, 40)] {
            let values = Vec::from_iter(100..100 + length);
            let right = Vec::from_iter(values.iter().copied().filter(|value| value % step == 0));
            let mask = mask_of(&values, |value| value % step == 0);
            assert_eq!((positions_of(&mask, 100), selected(&values, &mask)), (right.clone(), right.clone()));
            if length > 0 {
                let rest = Vec::from_iter(right.into_iter().filter(|value| *value > 102));
                assert_eq!(positions_of(&mask.slice(3, mask.len() - 3), 103), rest);
            }
        }
    }
}
