//! Which rows of a page are not NULL. Only those have a value in the page.

use datafusion::arrow::buffer::{BooleanBuffer, NullBuffer};

use super::hybrid::RowSelection;
use crate::masks::{BYTES, mask_of};
use crate::simd::with_simd;

pub(super) struct Validity {
    bits: BooleanBuffer,
    /// The same bits, each word with the count of values before it.
    words: Vec<(u64, u32)>,
    pub values: u32,
}

impl Validity {
    pub fn new(bits: BooleanBuffer) -> Self {
        let mut values = 0;
        let counted = |word: u64| {
            values += word.count_ones();
            (word, values - word.count_ones())
        };
        let words = with_simd(|| bits.bit_chunks().iter_padded().map(counted).collect());
        Self { bits, words, values }
    }

    #[inline(always)]
    fn values_before(&self, row: u32) -> u32 {
        let (word, before) = self.words[row as usize / 64];
        before + (word & ((1 << (row % 64)) - 1)).count_ones()
    }

    /// The position of each row's value, and the rows' null mask. A NULL is given a neighbour's position, so the page
    /// must have a value. `base` is the page's first row.
    pub fn positions(&self, rows: &RowSelection, base: u32) -> (RowSelection, NullBuffer) {
        let (mut positions, last) = (vec![0; rows.len().next_multiple_of(64)], self.values - 1);
        let is_valid = match rows {
            RowSelection::All(range) => {
                let is_valid = self.bits.slice((range.start - base) as usize, range.len());
                with_simd(
                    #[inline(always)]
                    || {
                        let (mut next, words) = (self.values_before(range.start - base), is_valid.bit_chunks());
                        for (positions, word) in positions.as_chunks_mut::<64>().0.iter_mut().zip(words.iter_padded()) {
                            for (eight, byte) in positions.as_chunks_mut::<8>().0.iter_mut().zip(word.to_le_bytes()) {
                                *eight = BYTES[usize::from(byte)].ranks.map(|rank| last.min(next + u32::from(rank)));
                                next += byte.count_ones();
                            }
                        }
                    },
                );
                is_valid
            }
            RowSelection::Listed(rows) => {
                with_simd(
                    #[inline(always)]
                    || {
                        for (position, row) in positions.iter_mut().zip(rows) {
                            *position = self.values_before(row - base).min(last);
                        }
                    },
                );
                mask_of(rows, |row| self.words[(row - base) as usize / 64].0 >> ((row - base) % 64) & 1 == 1)
            }
        };
        positions.truncate(rows.len());
        (RowSelection::Listed(positions), is_valid.into())
    }
}
