//! Merges sorted runs that are on disk, with one batch of each in memory.
//!
//! No row that is still on disk can come before the earliest end of those batches. So all rows up to that one are the
//! next range.

use std::collections::VecDeque;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::compute::concat_batches;
use datafusion::error::Result;
use swathe_core::order::sorted_rows;
use swathe_core::spill::Spilled;

use super::ranges::{KeysOf, RowOrder};
use crate::batches::compact_batch;

/// Batches of rows in order, none of them empty.
pub(super) type SpilledRun = VecDeque<Spilled>;

/// Gives the pieces of each range in turn.
pub(super) struct Merge<'a> {
    keys_of: KeysOf<'a>,
    /// The rows of each run that have been read and not yet given, and the rest of it.
    runs: Vec<(Option<RecordBatch>, SpilledRun)>,
}

impl<'a> Merge<'a> {
    pub fn new(runs: impl IntoIterator<Item = SpilledRun>, keys_of: KeysOf<'a>) -> Self {
        Self { keys_of, runs: runs.into_iter().map(|run| (None, run)).collect() }
    }

    fn next_range(&mut self) -> Result<Option<Vec<RecordBatch>>> {
        let mut heads = Vec::new();
        for (head, rest) in &mut self.runs {
            if head.as_ref().is_none_or(|head| head.num_rows() == 0) {
                *head = rest.pop_front().map(|batch| batch.read()).transpose()?;
            }
            heads.extend(head);
        }
        let Some(schema) = heads.first().map(|head| head.schema()) else { return Ok(None) };
        let lasts = Vec::from_iter(heads.iter().map(|head| head.slice(head.num_rows() - 1, 1)));
        let lasts = (self.keys_of)(&compact_batch(&concat_batches(&schema, &lasts)?)?)?;
        let (earliest, mut pieces) = (sorted_rows(&lasts)?[0] as usize, Vec::new());
        for head in heads {
            let order = RowOrder::new((self.keys_of)(head)?, &lasts)?;
            let count = order.rows_before(0..head.num_rows(), earliest, |_| true);
            pieces.extend((count > 0).then(|| head.slice(0, count)));
            *head = head.slice(count, head.num_rows() - count);
        }
        Ok(Some(pieces))
    }
}

impl Iterator for Merge<'_> {
    type Item = Result<Vec<RecordBatch>>;

    fn next(&mut self) -> Option<Self::Item> {
        self.next_range().transpose()
    }
}
