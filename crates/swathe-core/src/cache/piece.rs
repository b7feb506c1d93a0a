//! The unit of a cached table, and those of its columns that the host holds.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use datafusion::arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::internal_err;
use datafusion::common::utils::memory::get_record_batch_memory_size;
use datafusion::error::Result;
use tokio::sync::Mutex;

/// Some row groups of one file. It lives for as long as it is cached, or a query reads it.
#[derive(Debug)]
pub struct Piece {
    /// An id that is unique in this process.
    pub serial: u64,
    /// Set once a read has found no rows in it. A byte range need not hold the start of any row group.
    pub(super) is_empty: AtomicBool,
    /// Locked while the piece is read, so that two queries do not both read it.
    pub(super) on_host: Mutex<HostColumns>,
}

/// Columns of one piece, by their positions in the table.
#[derive(Debug)]
pub(super) struct HostColumns {
    /// The rows in each batch, once the piece has been read.
    lengths: Option<Vec<usize>>,
    arrays: HashMap<usize, Vec<ArrayRef>>,
    bytes: usize,
    /// The cache's count of free bytes, which `bytes` is added back to on drop.
    room: Arc<AtomicUsize>,
}

impl Drop for HostColumns {
    fn drop(&mut self) {
        self.room.fetch_add(self.bytes, Ordering::Relaxed);
    }
}

impl HostColumns {
    pub fn new(room: &Arc<AtomicUsize>) -> Self {
        Self { lengths: None, arrays: HashMap::new(), bytes: 0, room: Arc::clone(room) }
    }

    /// Those of `columns` that have to be read. `None` if the piece need not be read at all.
    pub fn missing(&self, columns: &[usize]) -> Option<Vec<usize>> {
        let mut missing: Vec<_> = columns.iter().copied().filter(|column| !self.arrays.contains_key(column)).collect();
        missing.sort_unstable();
        missing.dedup();
        (self.lengths.is_none() || !missing.is_empty()).then_some(missing)
    }

    /// A copy that shares the arrays, and takes none of the cache's room.
    pub fn share(&self) -> Self {
        Self { lengths: self.lengths.clone(), arrays: self.arrays.clone(), bytes: 0, room: Arc::clone(&self.room) }
    }

    /// Takes room in the cache for `batches`, and says whether there was enough.
    pub fn reserve(&mut self, batches: &[RecordBatch]) -> bool {
        let bytes = batches.iter().map(get_record_batch_memory_size).sum();
        let fits = self.room.fetch_update(Ordering::Relaxed, Ordering::Relaxed, |room| room.checked_sub(bytes)).is_ok();
        self.bytes += if fits { bytes } else { 0 };
        fits
    }

    /// `batches` have `columns`, for all rows of the piece.
    pub fn add(&mut self, columns: &[usize], batches: &[RecordBatch]) -> Result<()> {
        let lengths: Vec<_> = batches.iter().map(RecordBatch::num_rows).collect();
        if self.lengths.as_ref().is_some_and(|known| known.iter().sum::<usize>() != lengths.iter().sum::<usize>()) {
            return internal_err!("two reads of a cached piece gave different numbers of rows");
        }
        self.lengths = Some(lengths);
        for (position, &column) in columns.iter().enumerate() {
            self.arrays.insert(column, batches.iter().map(|batch| Arc::clone(batch.column(position))).collect());
        }
        Ok(())
    }

    /// Columns that were read apart may have been cut at other rows, so a batch ends wherever one of their arrays does.
    pub fn batches(&self, columns: &[usize], schema: &SchemaRef) -> Result<Vec<RecordBatch>> {
        let mut rests: Vec<Vec<ArrayRef>> = columns
            .iter()
            .map(|column| self.arrays[column].iter().rev().filter(|array| !array.is_empty()).cloned().collect())
            .collect();
        let mut batches = Vec::new();
        for mut left in self.lengths.iter().flatten().copied() {
            while left > 0 {
                let rows = rests.iter().filter_map(|rest| Some(rest.last()?.len())).fold(left, usize::min);
                let take = |rest: &mut Vec<ArrayRef>| {
                    let array = rest.pop()?;
                    if array.len() == rows {
                        return Some(array);
                    }
                    rest.push(array.slice(rows, array.len() - rows));
                    Some(array.slice(0, rows))
                };
                let (arrays, options) = (rests.iter_mut().filter_map(take).collect(), RecordBatchOptions::new());
                let options = options.with_row_count(Some(rows));
                batches.push(RecordBatch::try_new_with_options(Arc::clone(schema), arrays, &options)?);
                left -= rows;
            }
        }
        Ok(batches)
    }
}

#[cfg(test)]
mod tests {
    use datafusion::arrow::array::{AsArray, Int64Array};
    use datafusion::arrow::datatypes::{DataType, Field, Int64Type, Schema};

    use super::*;

    fn read(parts: &[&[i64]]) -> Vec<RecordBatch> {
        let batch = |part: &&[i64]| RecordBatch::try_from_iter([("n", Arc::new(Int64Array::from(part.to_vec())) as _)]);
        parts.iter().map(batch).collect::<Result<_, _>>().unwrap()
    }

    #[test]
    fn columns_that_were_cut_differently_line_up() -> Result<()> {
        let mut host = HostColumns::new(&Arc::default());
        assert_eq!(host.missing(&[]), Some(vec![]));
        host.add(&[4], &read(&[&[1, 2, 3], &[], &[4, 5]]))?;
        assert_eq!((host.missing(&[4]), host.missing(&[7, 4, 7])), (None, Some(vec![7])));
        host.add(&[7], &read(&[&[10], &[20, 30, 40], &[50]]))?;
        assert!(host.add(&[8], &read(&[&[1]])).is_err());

        let schema = Arc::new(Schema::new(["a", "b"].map(|name| Field::new(name, DataType::Int64, false)).to_vec()));
        let values = |batch: &RecordBatch, column| batch.column(column).as_primitive::<Int64Type>().values().to_vec();
        let batches = host.batches(&[7, 4], &schema)?;
        let rows: Vec<_> =
            batches.iter().flat_map(|batch| values(batch, 0).into_iter().zip(values(batch, 1))).collect();
        assert_eq!(rows, [(10, 1), (20, 2), (30, 3), (40, 4), (50, 5)]);
        Ok(())
    }
}
