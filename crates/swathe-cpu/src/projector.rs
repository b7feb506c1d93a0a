//! Computes columns whose values may be far larger than those that they come from, as with `repeat(text, 2000)`.

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::Schema;
use datafusion::error::Result;
use datafusion::physical_expr::expressions::Column;
use swathe_core::batch_size::is_unbounded;

use crate::Expr;
use crate::batches::{BatchSize, batch_of, evaluate};
use crate::operator::Output;

/// It starts with this many rows, and each step takes at most this many times as many as the last.
const FIRST_ROWS: usize = 64;
const GROWTH: usize = 16;

/// Whether any of `columns`, whose results have `schema`, computes values of unbounded size.
pub(crate) fn may_grow(columns: &[Expr], schema: &Schema) -> bool {
    columns.iter().zip(schema.fields()).any(|(column, field)| !column.is::<Column>() && is_unbounded(field.data_type()))
}

/// Evaluates a slice of each batch at a time. The results so far show how many rows a slice may have.
pub(crate) struct Projector<'a> {
    columns: &'a [Expr],
    size: BatchSize,
    /// `None` if whole batches are evaluated.
    rows: Option<usize>,
}

impl<'a> Projector<'a> {
    pub fn new(columns: &'a [Expr], schema: &Schema, size: BatchSize) -> Self {
        Self { columns, size, rows: may_grow(columns, schema).then_some(FIRST_ROWS) }
    }

    pub async fn push(&mut self, mut batch: RecordBatch, output: &mut Output) -> Result<()> {
        while batch.num_rows() > 0 {
            let count = self.rows.map_or(batch.num_rows(), |rows| rows.min(batch.num_rows()));
            let columns = if count == batch.num_rows() {
                evaluate(self.columns, &batch)?
            } else {
                evaluate(self.columns, &batch.slice(0, count))?
            };
            let results = batch_of(&output.schema, columns, count)?;
            self.rows = self.rows.map(|rows| self.size.rows_like(&results).min(rows.max(count * GROWTH)));
            output.push(results).await?;
            if count == batch.num_rows() {
                break;
            }
            batch = batch.slice(count, batch.num_rows() - count);
        }
        Ok(())
    }
}
