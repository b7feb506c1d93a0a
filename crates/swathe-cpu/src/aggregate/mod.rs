//! Hash aggregation of unsorted rows, with DataFusion's accumulators.
//!
//! [`crate::groups`] gives each distinct key a number, and `table` keeps the accumulators' states under those numbers. A
//! partial aggregation never spills: it emits its states early when memory runs out or grouping stops reducing the rows.
//!
//! A final aggregation whose table outgrows the cache, or the memory limit, divides its states into buckets by key, and
//! then aggregates each bucket alone. That does not help a group whose own values do not fit, so `large_groups` sorts
//! those.

mod large_groups;
mod table;
mod text_extremes;

use std::sync::Arc;

use datafusion::arrow::datatypes::{Fields, Schema, SchemaRef};
use datafusion::error::Result;
use datafusion::execution::memory_pool::MemoryReservation;
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::aggregates::{
    AggregateExec, AggregateInputMode, AggregateMode, AggregateOutputMode, aggregate_expressions,
};
use futures::future::BoxFuture;
use futures::{StreamExt, TryStreamExt, stream};
use swathe_core::buffer::{Buffered, share_of_memory};
use swathe_core::{Plan, partitions};

use crate::Expr;
use crate::batches::{Batches, Coalescer};
use crate::buckets::Buckets;
use crate::expressions::faster;
use crate::operator::{Operator, OperatorTask, Output, yield_if_due};
use crate::sorted_values::{SortedValues, is_holistic};
use table::GroupTable;

/// Once a partial aggregation has this many groups, it checks whether keeping them is worthwhile.
const MANY_GROUPS: usize = 100_000;
/// One that merges states checks sooner, since its rows have been grouped once.
const MANY_MERGED_GROUPS: usize = 10_000;
/// A table of this size misses the cache on most lookups. It is emptied if this share of the rows still start a group.
const LARGE_TABLE_BYTES: usize = 32 << 20;
const MANY_NEW_GROUPS: f64 = 0.4;
/// If a partial aggregation has not halved the rows by then, it passes on this many times the rows that it has seen. It
/// then tries again with a table that may be as many times larger.
const BACKOFF: usize = 16;
/// Spilled groups are bucketed at most this many times. If a bucket still does not fit, the query fails.
const MAX_LEVELS: usize = 4;

/// The expressions that compute the group keys and the aggregate functions' arguments from a batch.
#[derive(Debug)]
struct InputExprs {
    keys: Vec<Expr>,
    /// The arguments of each aggregate function.
    arguments: Vec<Vec<Expr>>,
    /// The FILTER of each function.
    filters: Vec<Option<Expr>>,
    /// Whether the arguments are partial states to merge, rather than raw values.
    is_states: bool,
}

#[derive(Debug)]
pub(crate) struct Aggregate {
    functions: Vec<Arc<AggregateFunctionExpr>>,
    /// Whether any function keeps its group's values.
    is_holistic: bool,
    /// Whether a row can be turned into a partial state of its own cheaply.
    converts_rows: bool,
    /// For each function, how to compute it from more values than fit in memory, if that can be done.
    by_sorting: Vec<Option<SortedValues>>,
    input: InputExprs,
    /// How to read spilled batches, which have `state_schema`.
    states: InputExprs,
    /// Whether this emits partial states for a later aggregation to merge.
    is_partial: bool,
    key_schema: SchemaRef,
    state_schema: SchemaRef,
    schema: SchemaRef,
}

impl Aggregate {
    /// Returns `None` if the aggregation uses something that only DataFusion's operator supports, such as sorted output.
    pub fn of(original: &AggregateExec) -> Result<Option<Self>> {
        let (by, functions, mode) = (original.group_expr(), original.aggr_expr().to_vec(), original.mode());
        let is_holistic = functions.iter().any(|function| is_holistic(function));
        let is_plain = !by.expr().is_empty()
            && functions.iter().all(|one| one.groups_accumulator_supported() && one.order_bys().is_empty());
        if !(is_plain || is_holistic)
            || !by.is_single()
            || original.limit_options().is_some()
            || original.properties().output_ordering().is_some()
        {
            return Ok(None);
        }
        let (schema, input_schema, keys) = (original.schema(), original.input().schema(), by.expr().len());
        let key_schema = Arc::new(schema.project(&Vec::from_iter(0..keys))?);
        let mut fields = key_schema.fields().to_vec();
        for function in &functions {
            fields.extend(
                function.state_fields()?.iter().map(|field| Arc::new(field.as_ref().clone().with_nullable(true))),
            );
        }
        let is_partial = mode.output_mode() == AggregateOutputMode::Partial;
        let state_schema = if is_partial { original.schema() } else { Arc::new(Schema::new(Fields::from(fields))) };

        let fast = |all: Vec<Expr>| all.iter().map(|expr| faster(expr, &input_schema)).collect::<Result<Vec<_>>>();
        let arguments = aggregate_expressions(&functions, mode, keys)?.into_iter().map(fast);
        let input = InputExprs {
            keys: fast(by.input_exprs())?,
            arguments: arguments.collect::<Result<_>>()?,
            filters: original.filter_expr().to_vec(),
            is_states: mode.input_mode() == AggregateInputMode::Partial,
        };
        let merged = aggregate_expressions(&functions, &AggregateMode::Final, keys)?;
        let states = InputExprs {
            keys: (0..keys).map(|key| Arc::new(Column::new(schema.field(key).name(), key)) as Expr).collect(),
            arguments: merged,
            filters: vec![None; functions.len()],
            is_states: true,
        };
        let by_sorting = functions.iter().map(|one| SortedValues::of(one, &original.input_schema())).collect();
        Ok(Some(Self {
            converts_rows: functions.iter().all(|one| one.groups_accumulator_supported()),
            functions,
            is_holistic,
            by_sorting,
            input,
            states,
            is_partial,
            key_schema,
            state_schema,
            schema,
        }))
    }

    /// A partial aggregation may emit a key many times, so it flushes its groups whenever keeping them stops helping.
    async fn run_partial(&self, task: &OperatorTask, output: &mut Output) -> Result<()> {
        let (mut input, memory) = (task.read(0, task.partition)?, task.memory("an aggregation"));
        let (mut table, mut seen, mut skips_until, mut patience) = (GroupTable::new(self)?, 0_usize, 0, 1_usize);
        while let Some(batch) = input.try_next().await? {
            seen += batch.num_rows();
            if seen <= skips_until {
                output.push(table.as_states(&batch, &self.input)?).await?;
                continue;
            }
            table.add(&batch, &self.input)?;
            let is_many = table.groups.len() >= MANY_GROUPS;
            // If the rows are clustered by key, the earlier groups will not be seen again.
            let is_clustered = is_many && table.latest.iter().all(|group| group + 1 >= table.earlier_groups);
            let trial = if self.input.is_states { MANY_MERGED_GROUPS } else { MANY_GROUPS };
            let is_useless = table.groups.len() >= trial.saturating_mul(patience)
                && !table.groups.is_dense()
                && self.converts_rows
                && table.groups.len() > table.rows / 5 * 4;
            let is_large = !is_clustered && self.outgrows(&table, LARGE_TABLE_BYTES.saturating_mul(patience));
            let gives_up = is_useless || is_large && table.groups.len() > table.rows / 2;
            if gives_up {
                (skips_until, patience) = (seen.saturating_mul(BACKOFF), patience.saturating_mul(BACKOFF));
            }
            if is_clustered || is_large || gives_up || !self.fits(&memory, &table) {
                output.push_large(table.take(true)?).await?;
                memory.free();
            }
        }
        output.push_large(table.take(true)?).await
    }

    /// Groups that do not fit in memory are spilled as partial states. Each bucket is then aggregated like the input.
    async fn run_final(&self, task: &OperatorTask, output: &mut Output) -> Result<()> {
        let memory = task.memory("an aggregation");
        let mut waiting = vec![(task.read(0, task.partition)?.boxed(), Vec::new(), 0)];
        let can_divide = !self.input.keys.is_empty() || self.by_sorting.iter().any(Option::is_some);
        // Buckets have about as many groups as one another.
        let mut groups_per_bucket = 0;
        'buckets: while let Some((mut input, pieces, level)) = waiting.pop() {
            let exprs = if level == 0 { &self.input } else { &self.states };
            let (mut table, mut spilled) = (GroupTable::new(self)?, None);
            table.groups.reserve(std::mem::take(&mut groups_per_bucket));
            while let Some(batch) = input.try_next().await? {
                table.add(&batch, exprs)?;
                drop(batch);
                if level < MAX_LEVELS && spilled.is_none() && self.outgrows(&table, LARGE_TABLE_BYTES) {
                    let room = share_of_memory(&task.context.runtime_env(), 4 * partitions(&task.inputs[0]));
                    let buckets = spilled.insert(Buckets::new(task, &self.states.keys, level, room));
                    task.batch_size().slices(table.take(true)?).try_for_each(|rows| buckets.push(&rows))?;
                    memory.free();
                    while let Some(batch) = input.try_next().await? {
                        buckets.push(&table.as_states(&batch, exprs)?)?;
                        yield_if_due().await;
                    }
                    break;
                } else if !self.fits(&memory, &table) {
                    if self.has_large_groups(&pieces, task) {
                        drop((input, table));
                        memory.free();
                        output.push_large(self.of_large_groups(&pieces, task).await?).await?;
                        continue 'buckets;
                    } else if level == MAX_LEVELS || !can_divide {
                        memory.try_resize(table.bytes())?;
                    } else {
                        let buckets = spilled.get_or_insert_with(|| Buckets::new(task, &self.states.keys, level, 0));
                        task.batch_size().slices(table.take(true)?).try_for_each(|rows| buckets.push(&rows))?;
                        memory.free();
                    }
                }
                yield_if_due().await;
            }
            drop((input, pieces));
            if let Some(mut buckets) = spilled {
                task.batch_size().slices(table.take(true)?).try_for_each(|rows| buckets.push(&rows))?;
                let buckets = buckets.finish()?.into_iter().filter(|pieces| !pieces.is_empty());
                waiting.extend(buckets.map(|pieces| (self.reread(&pieces, task), pieces, level + 1)));
            } else {
                groups_per_bucket = table.groups.len();
                output.push_large(table.take(false)?).await?;
            }
            memory.free();
        }
        Ok(())
    }

    /// Whether `table` has more than `bytes`, and its groups are still being added quickly.
    fn outgrows(&self, table: &GroupTable, bytes: usize) -> bool {
        let is_hashed = !table.groups.is_dense() && self.converts_rows && !self.is_holistic;
        is_hashed && table.new_share() > MANY_NEW_GROUPS && table.groups.len() >= MANY_GROUPS && table.bytes() > bytes
    }

    fn reread(&self, pieces: &[Buffered], task: &OperatorTask) -> Batches {
        let small = Coalescer::new(Arc::clone(&self.state_schema), task.batch_size());
        small.all(stream::iter(pieces.to_vec()).map(|piece| piece.read()))
    }

    /// Tries to reserve memory for `table`, with room to spare because its arrays double as they grow, and lists of
    /// values are copied on their way out. A very small table always counts as fitting, since spilling it would free
    /// almost nothing.
    fn fits(&self, memory: &MemoryReservation, table: &GroupTable) -> bool {
        let bytes = table.bytes();
        memory.try_resize(if self.is_holistic { 4 * bytes } else { bytes + bytes / 2 }).is_ok() || bytes < 1 << 18
    }
}

/// DataFusion's aggregation with no keys, with the faster forms of its arguments. Any other `plan` stays as it is.
pub(crate) fn with_faster_arguments(plan: Plan) -> Result<Plan> {
    let is_total = |own: &&AggregateExec| {
        own.group_expr().is_true_no_grouping() && own.mode().input_mode() == AggregateInputMode::Raw
    };
    let Some(total) = plan.downcast_ref::<AggregateExec>().filter(is_total) else { return Ok(plan) };
    let (schema, mut functions) = (total.input().schema(), total.aggr_expr().to_vec());
    for function in functions.iter_mut().filter(|function| function.order_bys().is_empty() && !function.is_reversed()) {
        let arguments = function.expressions().iter().map(|value| faster(value, &schema)).collect::<Result<_>>()?;
        if let Some(own) = function.with_new_expressions(arguments, Vec::new()) {
            *function = Arc::new(own);
        }
    }
    Ok(Arc::new(total.with_new_aggr_exprs(functions)))
}

impl Operator for Aggregate {
    fn run<'a>(&'a self, task: &'a OperatorTask, output: &'a mut Output) -> BoxFuture<'a, Result<()>> {
        if self.is_partial { Box::pin(self.run_partial(task, output)) } else { Box::pin(self.run_final(task, output)) }
    }
}
