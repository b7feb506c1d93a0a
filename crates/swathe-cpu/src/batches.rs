//! Evaluates expressions over batches.

use datafusion::arrow::array::{Array, ArrayRef, AsArray, RecordBatch, UInt32Array};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::compute::take_arrays;
use datafusion::error::Result;
use futures::stream::BoxStream;
pub(crate) use swathe_core::batch_size::{BatchSize, Coalescer};
pub(crate) use swathe_core::batches::{batch_of, bytes_of, compact, compact_batch};

use crate::Expr;

pub(crate) type Batches = BoxStream<'static, Result<RecordBatch>>;

pub(crate) fn evaluate(expressions: &[Expr], batch: &RecordBatch) -> Result<Vec<ArrayRef>> {
    expressions.iter().map(|expr| expr.evaluate(batch)?.into_array(batch.num_rows())).collect()
}

/// Returns a mask of the rows for which `predicate` is true. NULL counts as false.
pub(crate) fn passing(predicate: &Expr, batch: &RecordBatch) -> Result<BooleanBuffer> {
    let passes = predicate.evaluate(batch)?.into_array(batch.num_rows())?;
    Ok(match passes.as_boolean_opt() {
        Some(passes) => passes.nulls().map_or(passes.values().clone(), |known| passes.values() & known.inner()),
        None => BooleanBuffer::new_unset(passes.len()),
    })
}

/// `rows`, in buffers of their own.
pub(crate) fn copied(rows: &RecordBatch) -> Result<RecordBatch> {
    let all = UInt32Array::from_iter_values(0..rows.num_rows() as u32);
    let columns = take_arrays(rows.columns(), &all, None)?.into_iter().map(compact).collect();
    batch_of(rows.schema_ref(), columns, rows.num_rows())
}
