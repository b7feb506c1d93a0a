//! Bounds batches in bytes as well as in rows.

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::compute::concat_batches;
use datafusion::arrow::datatypes::{DataType, Schema, SchemaRef};
use datafusion::error::Result;
use datafusion::prelude::SessionConfig;
use futures::stream::BoxStream;
use futures::{Stream, StreamExt, TryStreamExt, stream};

use crate::batches::used_bytes;

/// Rows that are wider than this come in batches of fewer rows.
const WIDE_ROW_BYTES: usize = 512;

/// The most that a batch should hold. One row may be larger.
#[derive(Clone, Copy, Debug)]
pub struct BatchSize {
    /// Its rows.
    pub rows: usize,
    /// Their bytes.
    pub bytes: usize,
}

impl BatchSize {
    /// The size under these settings.
    pub fn of(config: &SessionConfig) -> Self {
        Self { rows: config.batch_size(), bytes: config.batch_size().saturating_mul(WIDE_ROW_BYTES) }
    }

    /// How many rows of this width fit.
    pub fn rows_of_width(self, row_bytes: usize) -> usize {
        (self.bytes / row_bytes.max(1)).clamp(1, self.rows)
    }

    /// How many rows like those of `sample` fit.
    pub fn rows_like(self, sample: &RecordBatch) -> usize {
        self.rows_of_width(used_bytes(sample) / sample.num_rows().max(1))
    }

    /// `batch`, in slices of this size.
    pub fn slices(self, batch: RecordBatch) -> impl Iterator<Item = RecordBatch> {
        let (rows, most) = (batch.num_rows(), self.rows_like(&batch));
        (0..rows).step_by(most).map(move |first| batch.slice(first, most.min(rows - first)))
    }
}

/// Whether values of this type have no bound on their size.
pub fn is_unbounded(data_type: &DataType) -> bool {
    !matches!(data_type, DataType::Null | DataType::Boolean) && data_type.primitive_width().is_none()
}

/// Whether a batch of `schema` could be bounded by its bytes sooner than by its rows.
pub fn may_be_wide(schema: &Schema) -> bool {
    let types = || schema.fields().iter().map(|field| field.data_type());
    types().any(is_unbounded) || types().filter_map(DataType::primitive_width).sum::<usize>() > WIDE_ROW_BYTES
}

/// Concatenates small batches into larger ones, keeping the order of the rows.
pub struct Coalescer {
    schema: SchemaRef,
    /// A batch with this many rows or bytes is passed on without being copied.
    enough: BatchSize,
    waiting: Vec<RecordBatch>,
    rows: usize,
    bytes: usize,
}

impl Coalescer {
    /// It makes batches of about half of `size`.
    pub fn new(schema: SchemaRef, size: BatchSize) -> Self {
        let enough = BatchSize { rows: size.rows.div_ceil(4), bytes: size.bytes.div_ceil(4) };
        Self { schema, enough, waiting: Vec::new(), rows: 0, bytes: 0 }
    }

    /// Adds a batch, and returns the batches that are now ready.
    pub fn push(&mut self, batch: RecordBatch) -> Result<impl Iterator<Item = RecordBatch> + use<>> {
        let rows = batch.num_rows();
        let bytes = (rows < self.enough.rows).then(|| used_bytes(&batch)).filter(|bytes| *bytes < self.enough.bytes);
        let ready = match bytes {
            _ if rows == 0 => [None, None],
            None => [self.take()?, Some(batch)],
            Some(bytes) => {
                self.waiting.push(batch);
                (self.rows, self.bytes) = (self.rows + rows, self.bytes + bytes);
                let is_full = self.rows >= 2 * self.enough.rows || self.bytes >= 2 * self.enough.bytes;
                [if is_full { self.take()? } else { None }, None]
            }
        };
        Ok(ready.into_iter().flatten())
    }

    /// The rows that are waiting.
    pub fn take(&mut self) -> Result<Option<RecordBatch>> {
        let mut waiting = std::mem::take(&mut self.waiting);
        (self.rows, self.bytes) = (0, 0);
        Ok(if waiting.len() > 1 { Some(concat_batches(&self.schema, &waiting)?) } else { waiting.pop() })
    }

    /// Coalesces a whole stream.
    pub fn all(
        self,
        batches: impl Stream<Item = Result<RecordBatch>> + Send + 'static,
    ) -> BoxStream<'static, Result<RecordBatch>> {
        let ready = batches.map_ok(Some).chain(stream::iter([Ok(None)])).scan(self, |small, batch| {
            let ready = batch.and_then(|batch| match batch {
                Some(batch) => Ok(small.push(batch)?.collect()),
                None => Ok(Vec::from_iter(small.take()?)),
            });
            std::future::ready(Some(ready))
        });
        ready.map_ok(|ready: Vec<_>| stream::iter(ready).map(Ok)).try_flatten().boxed()
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use datafusion::arrow::array::{ArrayRef, StringViewArray};

    use super::*;

    fn texts(rows: usize, bytes: usize) -> RecordBatch {
        let column: ArrayRef = Arc::new(StringViewArray::from_iter_values((0..rows).map(|_| "x".repeat(bytes))));
        RecordBatch::try_from_iter([("text", column)]).unwrap()
    }

    const SIZE: BatchSize = BatchSize { rows: 100, bytes: 10_000 };

    #[test]
    fn wide_rows_come_in_shorter_slices() {
        let lengths = |batch| SIZE.slices(batch).map(|slice| slice.num_rows()).collect::<Vec<_>>();
        assert_eq!(lengths(texts(250, 4)), [100, 100, 50]);
        assert_eq!(lengths(texts(25, 984)), [10, 10, 5]);
        assert_eq!(lengths(texts(2, 50_000)), [1, 1]);
    }

    #[test]
    fn a_coalescer_stops_at_half_of_either_bound() {
        let lengths = |bytes| {
            let mut small = Coalescer::new(texts(0, 0).schema(), SIZE);
            let ready = (0..100).flat_map(|_| small.push(texts(1, bytes)).unwrap());
            ready.map(|batch| batch.num_rows()).collect::<Vec<_>>()
        };
        assert_eq!(lengths(4), [50; 2]);
        assert_eq!(lengths(984), [5; 20]);
    }
}
