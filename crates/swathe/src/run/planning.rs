//! Takes a query through [`pipeline`], with the passes that only a session can make.

use std::any::Any;

use async_trait::async_trait;
use datafusion::arrow::array::RecordBatch;
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use futures::TryStreamExt;
use swathe_core::gang::{Site, Sites};
use swathe_core::{Demand, Device, Layouts, Messages, Plan};
use swathe_partition::{Lowering, Root, node};
use swathe_plan::pipeline;

use super::Runner;
use super::host::StatementHost;
use super::metrics::Tracker;
use crate::layouts::TableLayouts;

impl Runner {
    /// Plans a query. With a `tracker`, the passes of its partition steps are run. Without, the plan can only be shown.
    pub async fn physical_plan(&self, plan: &LogicalPlan, root: Root, tracker: Option<&Tracker>) -> Result<Plan> {
        let unused = Tracker::default();
        let planning = Planning::new(self, tracker.unwrap_or(&unused), plan).await?;
        pipeline::plan(&Planning { root, previews: tracker.is_none(), ..planning }, plan).await
    }
}

/// The planning of one query.
pub(crate) struct Planning<'a> {
    host: StatementHost<'a>,
    state: SessionState,
    root: Root,
    /// Whether the plan is only to be shown, so that no pass is run for it.
    previews: bool,
    splits_windows: bool,
}

impl<'a> Planning<'a> {
    /// Fails unless `plan` is within the limits, and its functions are on every worker.
    pub async fn new(runner: &'a Runner, tracker: &'a Tracker, plan: &LogicalPlan) -> Result<Self> {
        runner.check_open()?;
        swathe_sql::limits::check_plan(plan)?;
        let (host, mut state) = (StatementHost { runner, tracker }, runner.context.state());
        state.config_mut().options_mut().execution.target_partitions = runner.partitions_for(plan);
        state.execution_props_mut().query_execution_start_time = Some(*tracker.started.get_or_init(chrono::Utc::now));
        if let Some(cluster) = &runner.cluster {
            swathe_partition::check_functions(&host, &state, plan, cluster.is_authenticated()).await?;
        }
        // Where a GPU is demanded, a window's rows are sorted there.
        let splits_windows = state.config().target_partitions() > 1 && runner.demand.device != Device::Gpu;
        Ok(Self { host, state, root: Root::InOrder, previews: false, splits_windows })
    }

    /// Plans as if a GPU were demanded, and runs nothing.
    pub fn previewing_gpu(self) -> Self {
        Self { previews: true, splits_windows: false, ..self }
    }

    pub fn lowering(&self) -> Result<Lowering<'_>> {
        let lowering = Lowering::new(self, self.state.clone())?;
        Ok(if self.previews { lowering.previewing() } else { lowering })
    }
}

#[async_trait]
impl pipeline::Statement for Planning<'_> {
    fn state(&self) -> &SessionState {
        &self.state
    }

    fn layouts(&self) -> &dyn Layouts {
        &TableLayouts
    }

    async fn materialise(&self, plan: LogicalPlan) -> Result<LogicalPlan> {
        self.lowering()?.share(plan).await
    }

    fn split_windows(&self, plan: LogicalPlan) -> Result<LogicalPlan> {
        if self.splits_windows { node::split_windows(plan) } else { Ok(plan) }
    }

    fn has_partition_steps(&self, plan: &LogicalPlan) -> bool {
        node::has_steps(plan)
    }

    async fn lower_partition_steps(&self, plan: LogicalPlan) -> Result<LogicalPlan> {
        self.lowering()?.lower_steps(plan, self.root).await
    }

    fn read_cached_tables(&self, plan: LogicalPlan) -> Result<LogicalPlan> {
        self.host.runner.cached.swap_in(plan)
    }
}

#[async_trait]
impl Sites for Planning<'_> {
    async fn sites(&self) -> Result<Vec<Site>> {
        self.host.sites().await
    }

    async fn start_rank(&self, site: &Site, orders: String) -> Result<Messages> {
        self.host.start_rank(site, orders).await
    }
}

#[async_trait]
impl swathe_partition::Host for Planning<'_> {
    fn has_workers(&self) -> bool {
        self.host.runner.cluster.is_some()
    }

    fn is_authenticated(&self) -> bool {
        self.host.runner.cluster.as_ref().is_none_or(|cluster| cluster.is_authenticated())
    }

    fn demand(&self) -> Demand {
        self.host.runner.demand
    }

    async fn optimize(&self, plan: &LogicalPlan) -> Result<LogicalPlan> {
        pipeline::optimize(self, &pipeline::compute_once(self, plan.clone()).await?)
    }

    async fn physical(&self, plan: LogicalPlan) -> Result<Plan> {
        pipeline::physical(self, plan).await
    }

    async fn run(&self, plan: Plan, may_use_gpu: bool) -> Result<Vec<RecordBatch>> {
        let StatementHost { runner, tracker } = self.host;
        let demand = if may_use_gpu { runner.demand } else { Demand { device: Device::Cpu, strict: false } };
        let (own, route) = (tracker.part(), runner.route_for(plan, demand)?);
        let batches = runner.start(&route, &own).await?.try_collect().await?;
        tracker.absorb(own);
        Ok(batches)
    }

    async fn lease(&self, id: &str) -> Result<Box<dyn Any + Send + Sync>> {
        Ok(match &self.host.runner.cluster {
            Some(client) => Box::new(client.lease_cache(id).await?),
            None => Box::new(()),
        })
    }
}
