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
        let position = |row: u32| self.values_before(row - base).min(self.values - 1);
        let is_valid = with_simd(|| match rows {
            RowSelection::All(range) => {
                for (at, row) in positions.iter_mut().zip(range.clone()) {
                    *at = position(row);
                }
                self.bits.slice((range.start - base) as usize, range.len())
            }
            RowSelection::Listed(rows) => {
                for (at, &row) in positions.iter_mut().zip(rows) {
                    *at = position(row);
                }
                BooleanBuffer::collect_bool(rows.len(), |at| self.bits.value((rows[at] - base) as usize))
            }
        });
        (RowSelection::Listed(positions), is_valid.into())
    }
}
