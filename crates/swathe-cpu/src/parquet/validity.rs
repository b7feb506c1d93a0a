//! Which rows of a page are not NULL. Only those have a value in the page.

use datafusion::arrow::buffer::{BooleanBuffer, NullBuffer};

use super::hybrid::RowSelection;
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
        let mut positions = vec![0; rows.len()];
        let is_valid = match rows {
            RowSelection::All(range) => {
                let is_valid = self.bits.slice((range.start - base) as usize, range.len());
                let mut next = self.values_before(range.start - base);
                for (positions, word) in positions.chunks_mut(64).zip(is_valid.bit_chunks().iter_padded()) {
                    for (bit, position) in positions.iter_mut().enumerate() {
                        *position = next.min(self.values - 1);
                        next += (word >> bit & 1) as u32;
                    }
                }
                is_valid
            }
            RowSelection::Listed(rows) => {
                with_simd(
                    #[inline(always)]
                    || {
                        for (position, row) in positions.iter_mut().zip(rows) {
                            *position = self.values_before(row - base).min(self.values - 1);
                        }
                    },
                );
                BooleanBuffer::collect_bool(rows.len(), |at| self.bits.value((rows[at] - base) as usize))
            }
        };
        (RowSelection::Listed(positions), is_valid.into())
    }
}
