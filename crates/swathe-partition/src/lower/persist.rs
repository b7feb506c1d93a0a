//! The actions that lower a whole frame: `persist`, `partitioning` and `collect_partitions`.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::{exec_err, plan_err};
use datafusion::error::Result;
use datafusion::logical_expr::LogicalPlan;
use futures::future::join_all;
use futures::{StreamExt, TryStreamExt};
use tokio::sync::Mutex;

use super::Lowering;
use crate::Partitioning;
use crate::batches::{concat_all, renamed};
use crate::node::{Persisted, coerced};
use crate::partition_set::{PartitionSet, PartitionedBy};
use crate::run::{PartitionOp, Pass};
use crate::store::{Slice, StoreRequest};

/// A partition is kept as one batch up to this size, so that a function is given it without a copy.
const PIECE_BYTES: usize = 128 << 20;

impl Lowering<'_> {
    pub(super) async fn parts_of(&self, plan: &LogicalPlan) -> Result<PartitionSet> {
        self.lower(&self.host.optimize(plan).await?).await
    }

    async fn keep(&self, plan: &LogicalPlan) -> Result<PartitionSet> {
        let parts = self.materialise(self.parts_of(plan).await?, PIECE_BYTES).await?.parts;
        Ok(PartitionSet { explain: vec!["persisted".into()], ..parts })
    }

    /// Runs `plan`, and returns a plan that reads the materialised result.
    pub async fn persist(self, plan: LogicalPlan) -> Result<LogicalPlan> {
        let plan = coerced(&self.state, plan)?;
        self.reader(self.keep(&plan).await?, plan)
    }

    /// The same for a subplan that one statement reads several times. EXPLAIN shows how its rows are computed.
    pub async fn share(self, plan: LogicalPlan) -> Result<LogicalPlan> {
        let plan = coerced(&self.state, plan)?;
        let parts = self.materialised(self.parts_of(&plan).await?).await?.parts;
        self.reader(parts.with_explain("computed once for all readers"), plan)
    }

    fn reader(&self, parts: PartitionSet, plan: LogicalPlan) -> Result<LogicalPlan> {
        let schema = Arc::clone(plan.schema());
        Persisted::plan(parts, Arc::clone(&self.store), self.host.has_workers().then_some(plan), &schema)
    }

    pub(super) async fn persisted(&self, persisted: &Persisted) -> Result<PartitionSet> {
        if !Arc::ptr_eq(&persisted.store, &self.store) {
            return plan_err!("a persisted frame belongs to another session; collect or write it there");
        }
        let held = persisted.parts.lock().upgrade();
        let Some(held) = held else {
            let parts = self.rebuild(persisted).await?;
            let held = Arc::new(Mutex::new(parts.clone()));
            *persisted.parts.lock() = Arc::downgrade(&held);
            self.rebuilt.lock().push(held);
            return Ok(parts);
        };
        let mut parts = held.lock().await;
        if self.previews {
            let none = parts.clone().with_slices(vec![Vec::new(); parts.count()]);
            return Ok(PartitionSet { rows: parts.rows, ..none });
        }
        if let PartitionOp::Materialised(slices, _) = &parts.source.op
            && !self.still_has(slices).await
        {
            *parts = self.rebuild(persisted).await?;
        }
        Ok(parts.clone())
    }

    async fn rebuild(&self, persisted: &Persisted) -> Result<PartitionSet> {
        let Some(lineage) = &persisted.lineage else {
            return exec_err!(
                "a worker has been lost with part of a frame that comes from too long a chain of persisted ones; make it again, or use checkpoint"
            );
        };
        self.keep(lineage).await
    }

    /// Whether no worker has been lost with any of `slices`, which have one lease.
    pub async fn still_has(&self, slices: &[Vec<Slice>]) -> bool {
        if !self.host.has_workers() {
            return true;
        }
        let one_each: HashMap<_, _> = slices.iter().flatten().map(|slice| (slice.site.as_ref(), slice)).collect();
        let requests: Vec<_> =
            one_each.into_iter().map(|(site, slice)| (site, StoreRequest::Has(slice.clone()))).collect();
        let answers: Vec<_> = requests.iter().map(|(site, request)| self.store.ask(*site, request)).collect();
        join_all(answers).await.into_iter().all(|has| has.unwrap_or(false))
    }

    /// Runs `plan`, and reports how its rows are partitioned.
    pub async fn partitioning(self, plan: LogicalPlan) -> Result<Partitioning> {
        let parts = self.parts_of(&plan).await?;
        let (rows, bytes) = self.pass::<(u64, u64)>(&parts, Pass::Measure).await?.into_iter().unzip();
        let (mut report, field) =
            (Partitioning { rows, bytes, ..Partitioning::default() }, |at: usize| parts.schema().field(at));
        match &parts.partitioning {
            PartitionedBy::Hash(columns) => {
                report.hashed_by = columns.iter().map(|at| field(*at).name().clone()).collect()
            }
            PartitionedBy::Range(divisions) => {
                let names = divisions.keys.iter().map(|key| field(key.column).name());
                report.divisions =
                    Some(RecordBatch::try_from_iter(names.zip(divisions.values.columns().iter().cloned()))?);
            }
            PartitionedBy::Mapped(mapped) => report.map = Some(mapped.map),
            PartitionedBy::Unknown => {}
        }
        Ok(report)
    }

    /// Runs `plan`, and gives a batch for each partition.
    pub async fn partitions(self, plan: LogicalPlan) -> Result<Vec<RecordBatch>> {
        let (materialised, mut partitions) = (self.materialised(self.parts_of(&plan).await?).await?, Vec::new());
        for slices in materialised.slices.iter() {
            let schema = Arc::clone(materialised.parts.schema());
            let batches = self.store.read(slices, &materialised.columns).map(move |batch| renamed(&schema, batch?));
            partitions.push(concat_all(materialised.parts.schema(), &batches.try_collect::<Vec<_>>().await?)?);
        }
        Ok(partitions)
    }
}
