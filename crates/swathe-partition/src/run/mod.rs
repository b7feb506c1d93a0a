//! Computes partitions, in the client or on a worker.
//!
//! A [`PartitionPlan`] is a tree of [`PartitionOp`]s from which any process can compute any partition, like an RDD in
//! Spark. [`PartitionsExec`] runs one inside a DataFusion plan. It either outputs the rows, or feeds each partition to
//! a [`Pass`] and outputs that pass's reports.

mod calls;
pub(crate) mod chunks;
mod codec;
mod exec;
mod kernel;
mod operators;
mod pass;
mod shuffle;
mod sort;

use std::sync::Arc;

use datafusion::arrow::array::{BooleanArray, RecordBatch};
use datafusion::arrow::compute::filter_record_batch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::internal_datafusion_err;
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::physical_plan::metrics::Count;
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use swathe_core::Usage;
use swathe_core::batches::batch_of;

pub(crate) use calls::FunctionInput;
pub use codec::PartitionsCodec;
pub use exec::PartitionsExec;
pub(crate) use exec::{LaneAssignment, PartitionJob};
pub(crate) use kernel::PlannedKernel;
pub use kernel::{Kernel, KernelDecoder, KernelFunction, KernelTask, Lease};
pub(crate) use operators::split_files;
pub(crate) use pass::{Pass, TimeBounds, read_reports};
pub(crate) use shuffle::{Partitioner, Positions, position_field};

use crate::batches::{Batches, deferred, renamed};
use crate::functions::FunctionSpec;
use crate::keys::SortKey;
use crate::ordered::Offset;
use crate::store::Slice;
use crate::subplan::Subplan;
use crate::wire::{IpcBatch, Shared};
use crate::{Store, scramble};
use chunks::Chunked;

/// What computing a partition needs from the task that runs it.
#[derive(Clone)]
pub(crate) struct TaskEnv {
    pub context: Arc<TaskContext>,
    pub store: Arc<Store>,
    pub spilled: Count,
    /// What it uses of a GPU.
    pub usage: Arc<Mutex<Usage>>,
}

impl TaskEnv {
    pub fn new(context: Arc<TaskContext>, spilled: Count) -> Result<Self> {
        let store = context.session_config().get_extension::<Store>();
        let store = store.ok_or_else(|| internal_datafusion_err!("a task has no store"))?;
        Ok(Self { store, context, spilled, usage: Arc::default() })
    }
}

/// A plan for `count` partitions, from which any process can compute any of them.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct PartitionPlan {
    schema: IpcBatch,
    pub count: usize,
    pub op: PartitionOp,
}

/// How the partitions of a [`PartitionPlan`] are computed.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum PartitionOp {
    /// Partitions with no rows, for a pass that needs only their numbers.
    Empty,
    /// Reads stored rows: the slices of each partition, and the columns to read from them.
    Materialised(Shared<Vec<Vec<Slice>>>, Shared<Vec<usize>>),
    /// Runs a file scan. Its single file group has one entry for each partition.
    Files(Subplan),
    /// Runs a physical plan with its own partitions. Only for a session without workers.
    LocalPlan(Subplan),
    /// The partitions of each input, one input after the other.
    Concat(Vec<Shared<PartitionPlan>>),
    /// The input's partitions, of which those marked `false` are empty.
    Pruned(Shared<PartitionPlan>, Vec<bool>),
    /// One partition, with the `fetch` rows that follow the first `skip`.
    Limit {
        input: Shared<PartitionPlan>,
        skip: usize,
        fetch: usize,
    },
    Narrow(Shared<PartitionPlan>, Shared<NarrowOp>),
    Chunked(Shared<Chunked>),
    FunctionCall(Shared<FunctionInput>),
}

/// An operation that computes each partition from the input partition of the same number.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum NarrowOp {
    /// DataFusion's operators, over a placeholder leaf.
    Subplan(Subplan),
    Pick(Vec<usize>),
    Sort(Vec<SortKey>),
    Sample {
        fraction: f64,
        seed: u64,
    },
    /// Calls a function for each run of equal keys.
    Groups(FunctionSpec, Vec<SortKey>),
    Offsets(Vec<Offset>),
}

impl PartitionPlan {
    pub fn new(schema: &SchemaRef, count: usize, op: PartitionOp) -> Shared<Self> {
        Self { schema: IpcBatch::none(schema), count, op }.into()
    }

    pub fn schema(&self) -> &SchemaRef {
        self.schema.schema_ref()
    }

    /// Streams partition `index`. Nothing runs until the stream is polled.
    pub fn partition(source: &Shared<Self>, index: usize, task: &TaskEnv) -> Batches {
        let (source, task) = (source.clone(), task.clone());
        deferred(async move {
            let schema = Arc::clone(source.schema());
            Ok(source.open(index, &task)?.map(move |batch| renamed(&schema, batch?)).boxed())
        })
    }

    fn open(&self, index: usize, task: &TaskEnv) -> Result<Batches> {
        Ok(match &self.op {
            PartitionOp::Materialised(partitions, columns) => task.store.read(&partitions[index], columns),
            PartitionOp::Files(scan) => operators::read_piece(scan.plan(&task.context)?, index, task)?,
            PartitionOp::LocalPlan(plan) => {
                plan.plan(&task.context)?.execute(index, Arc::clone(&task.context))?.boxed()
            }
            PartitionOp::Concat(sources) => {
                let mut all = sources.iter().scan(0, |end, source| {
                    *end += source.count;
                    Some((source, *end))
                });
                let found = all.find(|(_, end)| index < *end);
                let (source, end) = found.ok_or_else(|| internal_datafusion_err!("there is no partition {index}"))?;
                Self::partition(source, index + source.count - end, task)
            }
            PartitionOp::Pruned(input, kept) if kept[index] => Self::partition(input, index, task),
            PartitionOp::Pruned(..) | PartitionOp::Empty => stream::empty().boxed(),
            PartitionOp::Limit { input, skip, fetch } => head(input.clone(), *skip, *fetch, task.clone()),
            PartitionOp::Narrow(input, step) => self.step(step, input, index, task)?,
            PartitionOp::Chunked(chunked) => Chunked::partition(chunked, self.schema(), index, task),
            PartitionOp::FunctionCall(input) => FunctionInput::call(input, index, task),
        })
    }

    fn step(&self, step: &Shared<NarrowOp>, input: &Shared<Self>, index: usize, task: &TaskEnv) -> Result<Batches> {
        let (rows, schema) = (Self::partition(input, index, task), Arc::clone(self.schema()));
        Ok(match &**step {
            NarrowOp::Subplan(plan) => operators::apply(plan.plan(&task.context)?, rows, task)?,
            NarrowOp::Pick(columns) => {
                let columns = columns.clone();
                rows.map(move |batch| Ok(batch?.project(&columns)?)).boxed()
            }
            NarrowOp::Sort(keys) => deferred(sort::sorted(rows, schema, keys.clone(), task.clone())),
            NarrowOp::Sample { fraction, seed } => sample(rows, *fraction, scramble(scramble(*seed) ^ index as u64)),
            NarrowOp::Groups(function, keys) => calls::by_group(rows, function, keys.clone(), (index, self.count))?,
            NarrowOp::Offsets(offsets) => {
                let offsets: Vec<_> = offsets.iter().map(|offset| offset.of(index)).collect();
                let shift = move |batch: Result<RecordBatch>| {
                    let (_, mut columns, rows) = batch?.into_parts();
                    offsets.iter().try_for_each(|offset| offset.apply(&mut columns))?;
                    batch_of(&schema, columns, rows)
                };
                rows.map(shift).boxed()
            }
        })
    }
}

/// Applies a limit. Partitions after the last wanted row are never computed.
fn head(input: Shared<PartitionPlan>, skip: usize, fetch: usize, task: TaskEnv) -> Batches {
    let rows =
        stream::iter(0..input.count).flat_map(move |index| PartitionPlan::partition(&input, index, &task)).boxed();
    let next = |(mut rows, skip, fetch): (Batches, usize, usize)| async move {
        let Some(batch) = (if fetch == 0 { None } else { rows.try_next().await? }) else { return Ok(None) };
        let skipped = skip.min(batch.num_rows());
        let kept = fetch.min(batch.num_rows() - skipped);
        Ok(Some((batch.slice(skipped, kept), (rows, skip - skipped, fetch - kept))))
    };
    stream::try_unfold((rows, skip, fetch), next).boxed()
}

/// Whether a row is kept depends only on `seed` and its position in the partition, not on batch boundaries.
fn sample(rows: Batches, fraction: f64, seed: u64) -> Batches {
    let (mut next, bound) = (0_u64, (fraction * (1_u64 << 53) as f64) as u64);
    let draw = move |batch: Result<RecordBatch>| {
        let (batch, first) = (batch?, next);
        next += batch.num_rows() as u64;
        let kept: Vec<bool> = (first..next).map(|row| scramble(seed ^ scramble(row)) >> 11 < bound).collect();
        Ok(filter_record_batch(&batch, &BooleanArray::from(kept))?)
    };
    rows.map(draw).boxed()
}
