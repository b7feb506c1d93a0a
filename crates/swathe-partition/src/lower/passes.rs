//! Runs passes: the jobs that materialise, shuffle or summarise rows while a plan is lowered.

use std::any::Any;
use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::internal_datafusion_err;
use datafusion::error::Result;
use futures::{FutureExt, StreamExt, TryFutureExt, TryStreamExt, stream};
use serde::de::DeserializeOwned;
use swathe_core::{Detail, Plan, partitions, render_plan};

use super::Lowering;
use super::materialised::Materialised;
use crate::Store;
use crate::batches::{Batches, split_batch};
use crate::partition_set::{PartitionSet, PartitionedBy};
use crate::run::{
    LaneAssignment, PartitionJob, PartitionOp, PartitionPlan, Partitioner, PartitionsExec, Pass, read_reports,
};
use crate::store::{Slice, StoreRequest};
use crate::wire::IpcBatch;

/// Smaller batches are concatenated before they are stored.
const PIECE_BYTES: usize = 128 << 10;

/// More of the client's rows than this are sent straight to the workers' stores, and not inside a plan.
pub const UPLOADED_BYTES: usize = 1 << 20;
/// How many batches of one partition are on their way to a worker at once.
const UPLOADS_AT_ONCE: usize = 4;

/// Keeps the rows stored under `id` alive. Dropping it frees them, in this process and on the workers.
struct LeaseGuard {
    id: u64,
    store: Arc<Store>,
    _on_workers: Option<Box<dyn Any + Send + Sync>>,
}

impl Drop for LeaseGuard {
    fn drop(&mut self) {
        self.store.free(self.id);
    }
}

impl Lowering<'_> {
    pub(super) async fn lease(&self) -> Result<(u64, Vec<Arc<dyn Any + Send + Sync>>)> {
        let id = crate::new_id();
        let _on_workers = if self.previews { None } else { Some(self.host.lease(&id.to_string()).await?) };
        Ok((id, vec![Arc::new(LeaseGuard { id, store: Arc::clone(&self.store), _on_workers })]))
    }

    /// Assigns partitions to lanes. On a cluster a lane always runs on the same worker, so its stored rows are local.
    pub(super) fn assignment(&self, parts: &PartitionSet) -> LaneAssignment {
        let lanes = self.lanes().min(parts.count());
        match parts.partitioning {
            PartitionedBy::Hash(_) => LaneAssignment::Buckets { buckets: parts.count(), lanes },
            _ => LaneAssignment::Contiguous(lanes),
        }
    }

    /// Runs `pass` over `parts`, and returns one report for each partition.
    pub(super) async fn pass<T: DeserializeOwned + Default>(&self, parts: &PartitionSet, pass: Pass) -> Result<Vec<T>> {
        self.assigned_pass(parts, pass, self.assignment(parts)).await
    }

    /// The same, with the lanes that the partitions have on a cluster.
    pub(super) async fn assigned_pass<T: DeserializeOwned + Default>(
        &self,
        parts: &PartitionSet,
        pass: Pass,
        on_cluster: LaneAssignment,
    ) -> Result<Vec<T>> {
        if self.previews || parts.count() == 0 {
            return Ok((0..parts.count()).map(|_| T::default()).collect());
        }
        let assignment = match self.host.has_workers() {
            true => on_cluster,
            false => LaneAssignment::Dynamic(self.lanes().min(parts.count()), Arc::default()),
        };
        let job = PartitionJob { source: Some(parts.source.clone()), pass: Some(pass), explain: Vec::new() };
        let plan = Arc::new(PartitionsExec::new(job, assignment, parts.leases.clone()));
        read_reports(&self.host.run(plan, false).await?, parts.count())
    }

    /// Materialises `parts`, unless they are materialised already.
    pub(super) async fn materialised(&self, parts: PartitionSet) -> Result<Materialised> {
        match Materialised::of(parts) {
            Ok(materialised) => Ok(materialised),
            Err(parts) => self.materialise(*parts, PIECE_BYTES).await,
        }
    }

    /// Materialises `parts` under a new lease, even if they are materialised already.
    pub(super) async fn materialise(&self, parts: PartitionSet, piece_bytes: usize) -> Result<Materialised> {
        let (lease, leases) = self.lease().await?;
        let slices = self.pass(&parts, Pass::Materialise { lease, piece_bytes }).await?;
        self.collect_slices(PartitionSet { leases, ..parts }.with_explain("hold"), slices).await
    }

    /// Runs an ordinary physical plan and materialises its partitions.
    pub(super) async fn materialise_plan(
        &self,
        plan: Plan,
        schema: &SchemaRef,
        may_use_gpu: bool,
    ) -> Result<PartitionSet> {
        let ((lease, leases), count, mut explain) = (self.lease().await?, partitions(&plan), Vec::new());
        render_plan(&plan, 1, None, Detail::Plan, &mut explain, &mut |_, _, _| false);
        explain.reverse();
        let job = PartitionJob {
            source: None,
            pass: Some(Pass::Materialise { lease, piece_bytes: PIECE_BYTES }),
            explain: Vec::new(),
        };
        let plan = Arc::new(PartitionsExec::new(job, LaneAssignment::Child(plan), Vec::new()));
        let mut slices = Vec::new();
        if !self.previews {
            slices = read_reports(&self.host.run(plan, may_use_gpu).await?, count)?;
        }
        slices.resize(count.max(1), Vec::new());
        let parts = PartitionSet {
            leases,
            ..PartitionSet::new(PartitionPlan::new(schema, 0, PartitionOp::Concat(Vec::new())), explain)
        };
        Ok(self.collect_slices(parts.with_explain("hold"), slices).await?.parts)
    }

    /// Shuffles `parts` into `count` partitions. `schema` includes any column that `partitioner` adds.
    pub(super) async fn shuffled(
        &self,
        parts: PartitionSet,
        partitioner: Partitioner,
        count: usize,
        schema: &SchemaRef,
    ) -> Result<PartitionSet> {
        let ((lease, leases), mut slices) = (self.lease().await?, vec![Vec::new(); count]);
        let reports: Vec<Vec<(u32, Slice)>> =
            self.pass(&parts, Pass::ShuffleWrite { lease, count, partitioner }).await?;
        reports.into_iter().flatten().for_each(|(target, slice)| slices[target as usize].push(slice));
        let parts = PartitionSet {
            leases,
            ..PartitionSet::new(PartitionPlan::new(schema, 0, PartitionOp::Concat(Vec::new())), parts.explain)
        };
        Ok(self.collect_slices(parts, slices).await?.parts)
    }

    /// Runs `plan`, which reads this process's memory, and stores its partitions on the workers.
    pub(super) async fn uploaded(&self, plan: Plan, parts: PartitionSet) -> Result<PartitionSet> {
        let (lease, leases) = self.lease().await?;
        let rows = (0..partitions(&plan)).map(|partition| Ok(plan.execute(partition, self.state.task_ctx())?.boxed()));
        let slices = match self.previews {
            true => vec![Vec::new(); partitions(&plan)],
            false => self.send(lease, rows.collect::<Result<_>>()?, self.state.config().batch_size()).await?,
        };
        Ok(PartitionSet { leases, ..parts }.with_slices(slices).with_explain("upload"))
    }

    /// Stores `partitions` on the workers, each of which gets a run of them, in messages of `rows` rows.
    pub(super) async fn send(&self, lease: u64, partitions: Vec<Batches>, rows: usize) -> Result<Vec<Vec<Slice>>> {
        let (sites, count) = (self.host.sites().await?, partitions.len());
        let mut sent = Vec::new();
        for (partition, batches) in partitions.into_iter().enumerate() {
            let (store, site) = (Arc::clone(&self.store), sites[partition * sites.len() / count].address.clone());
            let keep = move |part| {
                let (store, site) = (Arc::clone(&store), site.clone());
                async move { store.ask::<Vec<Slice>>(site.as_ref(), &StoreRequest::Keep(lease, IpcBatch(part))).await }
            };
            let parts: Batches =
                batches.map_ok(move |batch| stream::iter(split_batch(batch, rows)).map(Ok)).try_flatten().boxed();
            sent.push(
                parts
                    .map_ok(keep)
                    .try_buffered(UPLOADS_AT_ONCE)
                    .try_collect::<Vec<_>>()
                    .map_ok(|slices| slices.concat())
                    .boxed(),
            );
        }
        stream::iter(sent).buffered(sites.len().max(1)).try_collect().await
    }

    /// Builds partitions from a pass's `slices`. If the client had to run the pass itself, the rows are first sent to
    /// the workers, since a worker cannot fetch from the client.
    async fn collect_slices(&self, parts: PartitionSet, mut slices: Vec<Vec<Slice>>) -> Result<Materialised> {
        let stray = slices.iter().flatten().find(|slice| slice.site.is_none()).map(|slice| slice.lease);
        if let Some(lease) = stray.filter(|_| self.host.has_workers()) {
            let columns = (0..parts.schema().fields().len()).collect::<Vec<_>>().into();
            let rows = slices.iter().map(|own| self.store.read(own, &columns)).collect();
            slices = self.send(lease, rows, self.state.config().batch_size()).await?;
            self.store.free(lease);
        }
        Materialised::of(parts.with_slices(slices)).map_err(|_| internal_datafusion_err!("rows are not held"))
    }
}
