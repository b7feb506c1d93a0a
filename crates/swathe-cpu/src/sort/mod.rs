//! Sorts a partition in two passes, each of which stays within the processor's cache.
//!
//! 1. Rows are sorted as they arrive, in runs of a few megabytes.
//! 2. `ranges` cuts all runs at the same keys. The pieces of one range are put together, sorted and emitted.
//!
//! So the rows are held once, and nothing reads them in a random order. Whenever memory is full, the second pass writes
//! its rows to disk as one long run. `merge` then makes the ranges from those.

mod merge;
mod ranges;

use std::collections::VecDeque;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, BooleanArray, RecordBatch, UInt32Array};
use datafusion::arrow::compute::{concat_batches, filter_record_batch, take, take_arrays};
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::error::Result;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{LexOrdering, PhysicalSortExpr, ScalarFunctionExpr};
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use futures::TryStreamExt;
use futures::future::BoxFuture;
use swathe_core::buffer::share_of_memory;
use swathe_core::order::{has_digits, prefixes, sorted_rows};
use swathe_core::spill::SpillFile;
use swathe_core::{Plan, floats, partitions};

use crate::Expr;
use crate::batches::{BatchSize, Coalescer, batch_of, bytes_of, compact, compact_batch, evaluate};
use crate::operator::{Operator, OperatorTask, Output, yield_if_due};
use merge::{Merge, SpilledRun};
use ranges::{Keys, ranges};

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
const MAX_MERGED_RUNS: usize = 64;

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

    fn keys(&self, rows: &RecordBatch) -> Result<Keys> {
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

    /// Sorts each of `ranges` in turn, and gives the rows that are wanted in batches of `size`.
    fn batches<'a>(
        &'a self,
        ranges: impl Iterator<Item = Result<Vec<RecordBatch>>> + Send + 'a,
        size: BatchSize,
    ) -> impl Iterator<Item = Result<RecordBatch>> + Send + 'a {
        let (mut ranges, mut wanted) = (ranges, self.fetch.unwrap_or(usize::MAX));
        let mut range = None::<(RecordBatch, UInt32Array, usize)>;
        let mut next = move || {
            if wanted > 0 && range.as_ref().is_none_or(|(_, order, _)| order.is_empty()) {
                range = None;
                let joined = ranges.next().map(|pieces| self.joined(&pieces?)).transpose()?;
                range = joined.map(|(rows, order)| (rows.clone(), order, size.rows_like(&rows)));
            }
            let Some((rows, order, most)) = range.as_mut().filter(|_| wanted > 0) else { return Ok(None) };
            let count = order.len().min(*most).min(wanted);
            let columns = take_arrays(rows.columns(), &order.slice(0, count), None)?.into_iter().map(compact).collect();
            (*order, wanted) = (order.slice(count, order.len() - count), wanted - count);
            batch_of(&self.schema, columns, count).map(Some)
        };
        std::iter::from_fn(move || next().transpose())
    }

    async fn emit(&self, batches: impl Iterator<Item = Result<RecordBatch>>, output: &mut Output) -> Result<()> {
        let given = Vec::from_iter(0..output.schema.fields().len());
        for batch in batches {
            let (_, columns, count) = batch?.project(&given)?.into_parts();
            output.push(batch_of(&output.schema, columns, count)?).await?;
            yield_if_due().await;
        }
        Ok(())
    }

    /// Merges `spilled`, in several passes if one batch of each run does not fit in memory.
    async fn merge(&self, mut spilled: VecDeque<SpilledRun>, task: &OperatorTask, output: &mut Output) -> Result<()> {
        let (keys_of, memory) = (|rows: &RecordBatch| self.keys(rows), task.memory("a sort"));
        let batch_bytes = spilled.iter().flatten().map(|batch| batch.bytes).max().unwrap_or(1);
        let room = share_of_memory(&task.context.runtime_env(), 2 * COPIES * partitions(&task.inputs[0]));
        let width = (room / batch_bytes).clamp(2, MAX_MERGED_RUNS).min(spilled.len());
        memory.grow(width * batch_bytes);
        while spilled.len() > width {
            let mut file = SpillFile::new(&task.context.runtime_env())?;
            for _ in 0..spilled.len().div_ceil(width) {
                let runs = Merge::new(spilled.drain(..width.min(spilled.len())), &keys_of);
                spilled.push_back(spill(self.batches(runs, spilled_size(task)), &mut file, task).await?);
                if spilled.len() <= width {
                    break;
                }
            }
        }
        self.emit(self.batches(Merge::new(spilled, &keys_of), task.batch_size()), output).await
    }
}

/// A merge holds many batches, so they are smaller than others.
fn spilled_size(task: &OperatorTask) -> BatchSize {
    BatchSize { bytes: task.batch_size().bytes / 8, ..task.batch_size() }
}

async fn spill(
    batches: impl Iterator<Item = Result<RecordBatch>>,
    file: &mut SpillFile,
    task: &OperatorTask,
) -> Result<SpilledRun> {
    let (mut run, size) = (SpilledRun::new(), spilled_size(task));
    let mut small = None;
    for batch in batches {
        let batch = batch?;
        for ready in small.get_or_insert_with(|| Coalescer::new(batch.schema(), size)).push(batch)? {
            run.push_back(file.write(&ready)?);
        }
        yield_if_due().await;
    }
    if let Some(rest) = small.map(|mut small| small.take()).transpose()?.flatten() {
        run.push_back(file.write(&rest)?);
    }
    task.spilled_bytes.add(run.iter().map(|batch| batch.bytes).sum());
    Ok(run)
}

/// The rows that are in memory.
#[derive(Default)]
struct Held {
    runs: Vec<RecordBatch>,
    run_bytes: usize,
    run_rows: usize,
    /// Batches that are to become the next run.
    waiting: Vec<RecordBatch>,
    waiting_bytes: usize,
}

impl Held {
    fn add_run(&mut self, run: RecordBatch) {
        (self.run_bytes, self.run_rows) = (self.run_bytes + bytes_of(&run), self.run_rows + run.num_rows());
        self.runs.push(run);
    }

    fn end_run(&mut self, sort: &Sort) -> Result<()> {
        let waiting = std::mem::take(&mut self.waiting);
        self.waiting_bytes = 0;
        if !waiting.is_empty() {
            self.add_run(sort.run_of(&waiting)?);
        }
        Ok(())
    }

    /// Takes all rows, as [`ranges`] wants them. A single run is one range, and need not be sorted twice.
    fn take(&mut self, sort: &Sort) -> Result<Vec<RecordBatch>> {
        if self.runs.is_empty() && !self.waiting.is_empty() {
            self.runs.push(concat_batches(&sort.schema, &std::mem::take(&mut self.waiting))?);
        }
        self.end_run(sort)?;
        Ok(std::mem::take(self).runs)
    }
}

impl Operator for Sort {
    fn run<'a>(&'a self, task: &'a OperatorTask, output: &'a mut Output) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            let (mut input, memory) = (task.read(0, task.partition)?, task.memory("a sort"));
            let (keys_of, size) = (|rows: &RecordBatch| self.keys(rows), task.batch_size());
            let (mut held, mut spilled, mut file) = (Held::default(), VecDeque::new(), None);
            // Once `fetch` rows are known to sort no later than this prefix, rows after it are dropped.
            let mut bound = None;
            while let Some(batch) = input.try_next().await? {
                let columns = [batch.columns(), &evaluate(&self.computed, &batch)?].concat();
                let mut batch = batch_of(&self.schema, columns, batch.num_rows())?;
                if let Some(bound) = bound {
                    let passes: Vec<_> = self.prefixes(&batch)?.into_iter().map(|prefix| prefix <= bound).collect();
                    batch = filter_record_batch(&batch, &BooleanArray::from(passes))?;
                }
                if batch.num_rows() == 0 {
                    continue;
                }
                let batch = compact_batch(&batch)?;
                held.waiting_bytes += bytes_of(&batch) + ENTRY_BYTES * batch.num_rows();
                held.waiting.push(batch);
                let full = (size.bytes / 2).max(held.run_bytes / RUNS_PER_DOUBLING).min(MAX_RUN_BYTES);
                let spare = COPIES * held.waiting_bytes.max(if held.runs.is_empty() { 0 } else { full });
                let fits = memory.try_resize(held.run_bytes + spare).is_ok();
                if !fits && held.run_bytes + held.waiting_bytes >= full {
                    let file = match &mut file {
                        Some(file) => file,
                        None => file.insert(SpillFile::new(&task.context.runtime_env())?),
                    };
                    let runs = held.take(self)?;
                    spilled.push_back(
                        spill(self.batches(ranges(&runs, &keys_of)?, spilled_size(task)), file, task).await?,
                    );
                    memory.free();
                } else if held.waiting_bytes >= full {
                    held.end_run(self)?;
                }
                if self.fetch.is_some_and(|fetch| held.run_rows / 3 >= fetch) {
                    let runs = held.take(self)?;
                    for batch in self.batches(ranges(&runs, &keys_of)?, BatchSize { rows: usize::MAX, bytes: full }) {
                        held.add_run(batch?);
                        yield_if_due().await;
                    }
                    bound = held.runs.last().map(|last| self.prefixes(last)).transpose()?.and_then(|mut all| all.pop());
                }
            }
            drop(input);
            let runs = held.take(self)?;
            let Some(mut file) = file else {
                return self.emit(self.batches(ranges(&runs, &keys_of)?, size), output).await;
            };
            spilled
                .push_back(spill(self.batches(ranges(&runs, &keys_of)?, spilled_size(task)), &mut file, task).await?);
            drop((runs, memory, file));
            self.merge(spilled, task, output).await
        })
    }
}
