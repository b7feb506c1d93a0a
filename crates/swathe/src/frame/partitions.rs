//! The methods that work partition by partition. [`crate::partitions`] has their types.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::plan_datafusion_err;
use datafusion::datasource::MemTable;
use datafusion::error::Result as EngineResult;
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use futures::FutureExt;
use futures::future::BoxFuture;
use swathe_core::lost_its_input;
use swathe_partition::Lowering;
use swathe_partition::node::{self, CallOn};
use swathe_partition::{Function, Layout, Overlap, Partitioning};
use swathe_table::at_one_moment;

use crate::run::Planning;

use crate::session::ATTEMPTS;
use crate::{DataFrame, Result, Session};

impl Session {
    /// Runs `work` on the lowering of `plan` as a statement, and retries if materialised rows or files are lost.
    pub(crate) async fn lowered<T: Send + 'static>(
        &self,
        statement: String,
        plan: LogicalPlan,
        work: impl for<'a> Fn(Lowering<'a>, LogicalPlan) -> BoxFuture<'a, EngineResult<T>> + Send + Sync + 'static,
    ) -> Result<T> {
        let runner = Arc::clone(&self.runner);
        let tracker = runner.track(statement);
        let attempts = async move {
            let mut left = ATTEMPTS;
            loop {
                left -= 1;
                runner.follow_slots();
                let attempt = async {
                    let planning = Planning::new(&runner, &tracker, &plan).await?;
                    work(planning.lowering()?, plan.clone()).await
                };
                match runner.closed.run_until_cancelled(at_one_moment(attempt)).await {
                    Some(Err(error)) if left > 0 && lost_its_input(&error) => {}
                    Some(outcome) => break outcome,
                    None => runner.check_open()?,
                }
            }
        };
        Ok(self.threads().run(attempts).await?)
    }

    /// A frame with each of these batches as a partition. They have one schema, and there must be at least one.
    pub fn read_partitions(&self, partitions: impl IntoIterator<Item = RecordBatch>) -> Result<DataFrame> {
        let partitions: Vec<_> = partitions.into_iter().map(|batch| vec![batch]).collect();
        let first = partitions
            .first()
            .ok_or_else(|| plan_datafusion_err!("there is no partition; an empty one gives the schema"))?;
        let count = partitions.len();
        let frame = self.scan("partitions", Arc::new(MemTable::try_new(first[0].schema(), partitions)?))?;
        frame.step(|state, plan| node::keep_partitions(state, plan, count))
    }

    /// Lets this session's SQL call a scalar or aggregate function, by its name. Those that [`init`](crate::init) was
    /// given can be called already.
    pub fn register_function(&self, function: &Function) -> Result<()> {
        Ok(swathe_partition::register(function, &mut *self.runner.context.state_ref().write())?)
    }
}

impl DataFrame {
    pub(crate) fn step(
        self,
        step: impl FnOnce(&SessionState, LogicalPlan) -> EngineResult<LogicalPlan>,
    ) -> Result<Self> {
        let (state, plan) = self.inner.into_parts();
        swathe_sql::limits::check_plan(&plan)?;
        Ok(self.session.frame(step(&state, plan)?))
    }

    async fn lowered<T: Send + 'static>(
        self,
        purpose: &str,
        work: for<'a> fn(Lowering<'a>, LogicalPlan) -> BoxFuture<'a, EngineResult<T>>,
    ) -> Result<T> {
        self.session.lowered(format!("A dataframe, {purpose}"), self.inner.into_unoptimized_plan(), work).await
    }

    /// Repartitions the rows by a [`Layout`] or a [`Map`](crate::partitions::Map).
    pub fn repartition(self, layout: impl Into<Layout>) -> Result<Self> {
        let frame = self.clone();
        let resolved = |key| frame.resolve(key).map_err(|error| error.kind().error(error));
        self.step(|state, plan| node::repartition(state, plan, layout.into(), &resolved))
    }

    /// Computes the frame, and reports its partitioning and the size of each partition.
    pub async fn partitioning(self) -> Result<Partitioning> {
        self.lowered("measured", |lowering, plan| lowering.partitioning(plan).boxed()).await
    }

    /// Runs the query, and returns one batch for each partition.
    pub async fn collect_partitions(self) -> Result<Vec<RecordBatch>> {
        self.lowered("by partition", |lowering, plan| lowering.partitions(plan).boxed()).await
    }

    /// Materialises the frame now, and returns one that reads the result, with the same partitioning and order. The
    /// rows stay in the process that computed them, in memory or on disk, until the last frame that reads them is
    /// dropped.
    pub async fn persist(self) -> Result<Self> {
        let session = self.session.clone();
        Ok(session.frame(self.lowered("persisted", |lowering, plan| lowering.persist(plan).boxed()).await?))
    }

    /// Keeps each row with probability `fraction`. The same seed and partitions give the same rows.
    pub fn sample(self, fraction: f64, seed: u64) -> Result<Self> {
        self.step(|state, plan| node::sample(state, plan, fraction, seed))
    }

    /// Adds a last column with each row's position, from 0.
    pub fn with_row_index(self, name: &str) -> Result<Self> {
        self.step(|state, plan| node::row_index(state, plan, name))
    }

    /// Calls `function` on each partition, including empty ones.
    pub fn map_partitions(self, function: &Function) -> Result<Self> {
        self.step(|state, plan| node::call(state, plan, function, CallOn::Partition))
    }

    /// Calls `function` on each non-empty partition with its neighbouring rows. It must return a row for each input
    /// row, and those for the overlap are dropped.
    pub fn map_overlap(self, function: &Function, overlap: Overlap) -> Result<Self> {
        self.step(|state, plan| node::call(state, plan, function, CallOn::Overlapping(overlap)))
    }

    /// Calls `function` on each group of the columns with exactly these names, in which NULLs are equal. It is given
    /// all columns, and the group's rows in the frame's order.
    pub fn map_groups(self, keys: impl IntoIterator<Item = impl Into<String>>, function: &Function) -> Result<Self> {
        let keys = keys.into_iter().map(Into::into).collect();
        self.step(|state, plan| node::call(state, plan, function, CallOn::Group(keys)))
    }

    /// Calls `each` on every partition. Then calls `combine` on up to eight neighbouring results at a time, in order,
    /// and again on its own results, until one is left. Both must declare the same schema.
    pub fn reduce(self, each: &Function, combine: &Function) -> Result<Self> {
        self.step(|state, plan| node::call(state, plan, each, CallOn::Reduced(combine)))
    }

    /// Runs `function` on a rank for each partition, all at once. If one fails, all stop with its error.
    pub fn spmd(self, function: &Function) -> Result<Self> {
        self.step(|state, plan| node::call(state, plan, function, CallOn::Rank))
    }
}
