//! Sorts a partition in two passes, each of which stays within the processor's cache.
//!
//! 1. Rows are sorted as they arrive, in runs of a few megabytes.
//! 2. `ranges` cuts all runs at the same keys. The pieces of one range are put together, sorted and emitted.
//!
//! So the rows are held once, and nothing reads them in a random order. If they do not fit in memory, they are handed to
//! DataFusion's external sort.

mod ranges;

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, BooleanArray, RecordBatch, UInt32Array};
use datafusion::arrow::compute::{SortOptions, concat_batches, filter_record_batch, take, take_arrays};
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::error::Result;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{LexOrdering, PhysicalSortExpr, ScalarFunctionExpr};
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use futures::future::BoxFuture;
use futures::{StreamExt, TryStreamExt, stream};
use swathe_core::order::{has_digits, prefixes, sorted_rows};
use swathe_core::spill::SpillFile;
use swathe_core::{Plan, floats};

use crate::Expr;
use crate::batches::{Batches, batch_of, bytes_of, compact, compact_batch, evaluate};
use crate::operator::{Operator, OperatorTask, Output, yield_if_due};
use ranges::ranges;

/// For fewer rows DataFusion's top-k is used, which tells the scans below it what cannot win.
const LARGE_TOP_ROWS: usize = 20_000;
/// What sorting takes for each row, beyond the row itself.
const ENTRY_BYTES: usize = 24;
/// Runs grow with the input, so that a range does not come in very many small pieces.
const RUNS_PER_DOUBLING: usize = 200;
/// Arrow's offsets into a run's lists and texts have 31 bits, and a range may be twice as large.
const MAX_RUN_BYTES: usize = 256 << 20;
/// Sorting one run or range holds this many copies of it.
const COPIES: usize = 4;

#[derive(Debug)]
pub(crate) struct Sort {
    /// Keys that are computed once, and kept as columns after the input's.
    computed: Vec<Expr>,
    /// Of the input's columns and the computed ones.
    schema: SchemaRef,
    /// Over `schema`.
    order: LexOrdering,
    fetch: Option<usize>,
}

fn is_cheap(key: &Expr) -> bool {
    let float = key.downcast_ref::<ScalarFunctionExpr>().filter(|call| call.name() == floats::KEY);
    float.map_or(key, |call| &call.args()[0]).is::<Column>()
}

/// The rows of `column` in another order. Their text is put in that order too, unless it is shared, as a dictionary's is.
fn reordered(column: &ArrayRef, rows: &UInt32Array) -> Result<ArrayRef> {
    let taken = take(column, rows, None)?;
    let held = |buffers: &[datafusion::arrow::buffer::Buffer]| buffers.iter().map(|buffer| buffer.len()).sum::<usize>();
    Ok(match taken.as_string_view_opt() {
        Some(text) if 2 * held(text.data_buffers()) > text.total_buffer_bytes_used() => Arc::new(text.gc()),
        _ => compact(taken),
    })
}

impl Sort {
    /// Returns `None` if DataFusion's sort should stay.
    pub fn of(plan: &Plan) -> Result<Option<Self>> {
        let Some(sort) = plan.downcast_ref::<SortExec>() else { return Ok(None) };
        let (input, fetch) = (sort.input(), sort.fetch());
        if fetch.is_some_and(|rows| rows < LARGE_TOP_ROWS || input.output_ordering().is_some())
            || input.equivalence_properties().ordering_satisfy(sort.expr().clone())?
        {
            return Ok(None);
        }
        let (mut fields, mut computed, mut order) = (sort.schema().fields().to_vec(), Vec::new(), Vec::new());
        for PhysicalSortExpr { expr, options } in sort.expr().iter().cloned() {
            let field = expr.return_field(&input.schema())?;
            if !has_digits(field.data_type()) {
                return Ok(None);
            } else if is_cheap(&expr) {
                order.push(PhysicalSortExpr::new(expr, options));
            } else {
                order.push(PhysicalSortExpr::new(Arc::new(Column::new("key", fields.len())), options));
                fields.push(Arc::new(field.as_ref().clone().with_name("key").with_nullable(true)));
                computed.push(expr);
            }
        }
        Ok(LexOrdering::new(order).map(|order| Self { computed, schema: Arc::new(Schema::new(fields)), order, fetch }))
    }

    fn keys(&self, rows: &RecordBatch) -> Result<Vec<(ArrayRef, SortOptions)>> {
        self.order.iter().map(|key| Ok((key.expr.evaluate(rows)?.into_array(rows.num_rows())?, key.options))).collect()
    }

    fn prefixes(&self, rows: &RecordBatch) -> Result<Vec<u64>> {
        let first = self.order.first();
        prefixes(&first.expr.evaluate(rows)?.into_array(rows.num_rows())?, first.options)
    }

    /// All rows of `pieces`, and their order.
    fn joined(&self, pieces: &[RecordBatch]) -> Result<(RecordBatch, UInt32Array)> {
        let rows = concat_batches(&self.schema, pieces)?;
        let order = sorted_rows(&self.keys(&rows)?)?;
        Ok((rows, order.into()))
    }

    fn run_of(&self, pieces: &[RecordBatch]) -> Result<RecordBatch> {
        let (rows, order) = self.joined(pieces)?;
        let columns = rows.columns().iter().map(|column| reordered(column, &order));
        batch_of(&self.schema, columns.collect::<Result<_>>()?, order.len())
    }

    /// The first `count` rows of `runs`, as runs that follow one another.
    async fn first_rows(&self, runs: &[RecordBatch], mut count: usize) -> Result<Vec<RecordBatch>> {
        let mut kept = Vec::new();
        for pieces in ranges(runs, |rows| self.keys(rows))? {
            if count == 0 {
                break;
            }
            let run = self.run_of(&pieces)?;
            kept.push(run.slice(0, count.min(run.num_rows())));
            count = count.saturating_sub(run.num_rows());
            yield_if_due().await;
        }
        Ok(kept)
    }

    async fn emit(&self, runs: &[RecordBatch], task: &OperatorTask, output: &mut Output) -> Result<()> {
        let (mut wanted, width) = (self.fetch.unwrap_or(usize::MAX), output.schema.fields().len());
        for pieces in ranges(runs, |rows| self.keys(rows))? {
            if wanted == 0 {
                break;
            }
            let (rows, order) = self.joined(&pieces)?;
            let (count, step) = (order.len().min(wanted), task.batch_size().rows_like(&rows));
            for first in (0..count).step_by(step) {
                let picked = order.slice(first, step.min(count - first));
                let columns = take_arrays(&rows.columns()[..width], &picked, None)?.into_iter().map(compact).collect();
                output.push(batch_of(&output.schema, columns, picked.len())?).await?;
            }
            wanted -= count;
            yield_if_due().await;
        }
        Ok(())
    }

    /// Writes `held` to disk, so that the external sort starts with all of the memory.
    fn spilled(&self, held: Vec<RecordBatch>, task: &OperatorTask) -> Result<Batches> {
        let (mut file, mut pieces) = (SpillFile::new(&task.context.runtime_env())?, Vec::new());
        for rows in held.into_iter().flat_map(|run| task.batch_size().slices(run)) {
            pieces.push(file.write(&compact_batch(&rows)?)?);
        }
        task.spilled_bytes.add(pieces.iter().map(|piece| piece.bytes).sum());
        Ok(stream::iter(pieces).map(|piece| piece.read()).boxed())
    }

    async fn sort_on_disk(&self, rows: Batches, task: &OperatorTask, output: &mut Output) -> Result<()> {
        let (mut wanted, width) = (self.fetch.unwrap_or(usize::MAX), output.schema.fields().len());
        let mut sorted = task.sorted(&self.schema, rows, self.order.clone())?;
        while wanted > 0
            && let Some(batch) = sorted.try_next().await?
        {
            let batch = batch.slice(0, batch.num_rows().min(wanted));
            wanted -= batch.num_rows();
            output.push(batch_of(&output.schema, batch.columns()[..width].to_vec(), batch.num_rows())?).await?;
        }
        Ok(())
    }
}

impl Operator for Sort {
    fn run<'a>(&'a self, task: &'a OperatorTask, output: &'a mut Output) -> BoxFuture<'a, Result<()>> {
        let (computed, schema) = (self.computed.clone(), Arc::clone(&self.schema));
        let with_keys = move |batch: Result<RecordBatch>| {
            let batch = batch?;
            batch_of(&schema, [batch.columns(), &evaluate(&computed, &batch)?].concat(), batch.num_rows())
        };
        Box::pin(async move {
            let (mut input, memory) = (task.read(0, task.partition)?.map(with_keys), task.memory("a sort"));
            let (mut runs, mut run_bytes, mut run_rows) = (Vec::new(), 0, 0);
            let (mut waiting, mut waiting_bytes) = (Vec::new(), 0);
            // Once `fetch` rows are known to sort no later than this prefix, rows after it are dropped.
            let mut bound = None;
            while let Some(mut batch) = input.try_next().await? {
                if let Some(bound) = bound {
                    let passes: Vec<_> = self.prefixes(&batch)?.into_iter().map(|prefix| prefix <= bound).collect();
                    batch = filter_record_batch(&batch, &BooleanArray::from(passes))?;
                }
                if batch.num_rows() == 0 {
                    continue;
                }
                let batch = compact_batch(&batch)?;
                waiting_bytes += bytes_of(&batch) + ENTRY_BYTES * batch.num_rows();
                waiting.push(batch);
                let full = (task.batch_size().bytes / 2).max(run_bytes / RUNS_PER_DOUBLING).min(MAX_RUN_BYTES);
                let spare = COPIES * if runs.is_empty() { waiting_bytes } else { waiting_bytes.max(full) };
                if memory.try_resize(run_bytes + spare).is_err() {
                    runs.append(&mut waiting);
                    let rows = self.spilled(runs, task)?.chain(input).boxed();
                    drop(memory);
                    return self.sort_on_disk(rows, task, output).await;
                } else if waiting_bytes < full {
                    continue;
                }
                let run = self.run_of(&std::mem::take(&mut waiting))?;
                (run_bytes, run_rows, waiting_bytes) = (run_bytes + bytes_of(&run), run_rows + run.num_rows(), 0);
                runs.push(run);
                if let Some(fetch) = self.fetch.filter(|fetch| run_rows / 3 >= *fetch) {
                    runs = self.first_rows(&runs, fetch).await?;
                    (run_bytes, run_rows) = (runs.iter().map(bytes_of).sum(), fetch);
                    bound = runs.last().map(|last| self.prefixes(last)).transpose()?.and_then(|mut all| all.pop());
                }
            }
            drop(input);
            if runs.is_empty() && !waiting.is_empty() {
                // A single run is one range, and need not be sorted twice.
                runs.push(concat_batches(&self.schema, &std::mem::take(&mut waiting))?);
            } else if !waiting.is_empty() {
                runs.push(self.run_of(&std::mem::take(&mut waiting))?);
            }
            self.emit(&runs, task, output).await
        })
    }
}
