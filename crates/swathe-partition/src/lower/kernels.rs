//! What a crate that has kernels uses to run its own passes.

use std::any::Any;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::common::internal_datafusion_err;
use datafusion::common::runtime::SpawnedTask;
use datafusion::error::{DataFusionError, Result};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::metrics::Count;
use futures::{StreamExt, TryStreamExt, stream};

use super::Lowering;
use super::workers::check_declared;
use crate::partition_set::PartitionSet;
use crate::run::{LaneAssignment, PartitionOp, PartitionPlan, Pass, PlannedKernel, TaskEnv};
use crate::{Kernel, KernelFunction, Lease, Slice, node};

/// The rows in one message of an upload. They are single numbers.
const UPLOADED_ROWS: usize = 1 << 20;

/// Where a kernel's tasks run. Without workers, each thread takes the next task.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TaskOrder {
    /// Each worker has a run of them, as it has of uploaded blocks and of ranks.
    Contiguous,
    /// The workers take turns.
    Cyclic,
    /// In this process, even if there are workers.
    InClient,
}

/// Rows that another crate computes, with passes of its own, when a frame reads them.
#[async_trait]
pub trait PartitionSource: Send + Sync + 'static {
    /// Stores the partitions.
    async fn partitions<'a>(&self, lowering: &'a Lowering<'a>) -> Result<(Vec<Vec<Slice>>, Lease)>;
}

/// A plan that gives the rows of `source`, which have `schema`.
pub fn rows_of(source: impl PartitionSource, schema: Schema) -> Result<LogicalPlan> {
    let source: Box<dyn PartitionSource> = Box::new(source);
    node::source(Arc::new(source), schema)
}

fn stored(schema: &SchemaRef, slices: Vec<Vec<Slice>>) -> PartitionSet {
    PartitionSet::new(PartitionPlan::new(schema, 0, PartitionOp::Concat(Vec::new())), Vec::new()).with_slices(slices)
}

impl Lowering<'_> {
    /// Whether passes run on a cluster.
    pub fn has_workers(&self) -> bool {
        self.host.has_workers()
    }

    /// How many bytes a thread may buffer.
    pub fn buffer_bytes(&self) -> usize {
        self.store.buffer_bytes
    }

    /// A lease under which nothing is stored yet.
    pub async fn new_lease(&self) -> Result<Lease> {
        let (id, guards) = self.lease().await?;
        Ok(Lease { id, guards, store: Arc::downgrade(&self.store) })
    }

    /// Whether `lease` is one of this session's.
    pub fn owns(&self, lease: &Lease) -> bool {
        std::ptr::eq(lease.store.as_ptr(), Arc::as_ptr(&self.store))
    }

    /// Runs `tasks` tasks of `kernel`, and gives their reports in order.
    pub async fn run_kernel(
        &self,
        kernel: Arc<dyn Kernel>,
        tasks: usize,
        order: TaskOrder,
    ) -> Result<Vec<Vec<(usize, Vec<Slice>)>>> {
        let (kernel, lanes) = (PlannedKernel::from(kernel), self.lanes().min(tasks));
        let assignment = match order {
            TaskOrder::InClient if self.has_workers() => {
                let shared = Arc::new((kernel, TaskEnv::new(self.state.task_ctx(), Count::new())?));
                let run = move |number| {
                    let shared = Arc::clone(&shared);
                    let task = SpawnedTask::spawn(async move { shared.0.run(number, &shared.1).await });
                    async { task.await.map_err(|error| DataFusionError::ExecutionJoin(Box::new(error)))? }
                };
                return stream::iter(0..tasks).map(run).buffered(lanes.max(1)).try_collect().await;
            }
            TaskOrder::Cyclic => LaneAssignment::Buckets { buckets: tasks, lanes },
            _ => LaneAssignment::Contiguous(lanes),
        };
        let nothing = PartitionPlan::new(&Arc::new(Schema::empty()), tasks, PartitionOp::Empty);
        self.assigned_pass(&PartitionSet::new(nothing, Vec::new()), Pass::Kernel(kernel), assignment).await
    }

    /// Stores `count` batches on the workers, each of which gets a run of them. `batch` makes each when its turn comes.
    pub async fn upload(
        &self,
        lease: &Lease,
        count: usize,
        batch: impl Fn(usize) -> Result<RecordBatch> + Send + Sync + 'static,
    ) -> Result<Vec<Vec<Slice>>> {
        let batch = Arc::new(batch);
        let later = |number| {
            let batch = Arc::clone(&batch);
            stream::once(async move { batch(number) }).boxed()
        };
        self.send(lease.id, (0..count).map(later).collect(), UPLOADED_ROWS).await
    }

    /// Runs `plan` unless it is stored already. Gives its rows in order, and the place of each of its columns in those.
    pub async fn stored_rows(&self, plan: &LogicalPlan) -> Result<(Vec<Slice>, Vec<usize>, Lease)> {
        let rows = self.materialised_in_order(self.parts_of(plan).await?).await?;
        let lease = Lease { id: 0, guards: rows.parts.leases.clone(), store: Arc::downgrade(&self.store) };
        Ok((rows.slices.concat(), rows.columns.to_vec(), lease))
    }

    /// Runs `function` on a rank for each of `inputs`, which have `schema`, and gives what the ranks return.
    pub async fn run_ranks(
        &self,
        function: &KernelFunction,
        schema: &SchemaRef,
        inputs: Vec<Vec<Slice>>,
    ) -> Result<(Vec<Vec<Slice>>, Lease)> {
        let returned = self.materialised(self.on_ranks(stored(schema, inputs), &function.declared).await?).await?;
        Ok((
            returned.slices.to_vec(),
            Lease { id: 0, guards: returned.parts.leases, store: Arc::downgrade(&self.store) },
        ))
    }

    /// Fails unless every worker has `functions`, or can be sent them.
    pub async fn check_kernel_functions(&self, functions: &[&KernelFunction]) -> Result<()> {
        let declared = functions.iter().map(|function| function.declared.clone()).collect();
        if self.has_workers() {
            check_declared(self.host, &self.store, declared, self.host.is_authenticated()).await
        } else {
            Ok(())
        }
    }

    pub(super) async fn source(&self, source: &(dyn Any + Send + Sync), schema: &SchemaRef) -> Result<PartitionSet> {
        let source = source
            .downcast_ref::<Box<dyn PartitionSource>>()
            .ok_or_else(|| internal_datafusion_err!("a step's source is of another type"))?;
        let (slices, leases) = match self.previews {
            true => (vec![Vec::new()], Vec::new()),
            false => source.partitions(self).await.map(|(slices, lease)| (slices, lease.guards))?,
        };
        Ok(PartitionSet { leases, ..stored(schema, slices) }.with_explain("the rows of an array"))
    }
}
