//! Runs the queries and ranks of a statement that needs several: one that fits features, trains a model,
//! finds quantiles, or has partition-level steps.

use std::any::Any;

use async_trait::async_trait;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::compute::concat_batches;
use datafusion::common::exec_err;
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use futures::TryStreamExt;
use swathe_ml::{Fit, Host, Training};
use swathe_partition::Lowering;
use swathe_plan::gang::{Site, Sites};
use swathe_plan::{Demand, Device, Messages, Plan, avoid_shuffles, floats};
use swathe_table::{WriteOptions, Written};

use crate::layouts::TableLayouts;
use crate::metrics::Tracker;
use crate::runner::{Runner, counted};

pub(crate) struct Statement<'a> {
    pub runner: &'a Runner,
    pub tracker: &'a Tracker,
}

impl Runner {
    pub async fn create_features(&self, fit: Fit, tracker: &Tracker) -> Result<()> {
        let target = fit.target.clone();
        let count = swathe_ml::create_features(&Statement { runner: self, tracker }, fit).await?;
        tracker.report(0, format!("created {} at '{target}'", counted(count as u64, "feature")));
        Ok(())
    }

    /// Of the doubles in the column `v`.
    pub async fn quantiles(&self, rows: LogicalPlan, shares: &[f64], tracker: &Tracker) -> Result<Vec<f64>> {
        swathe_ml::quantiles(&Statement { runner: self, tracker }, rows, shares).await
    }

    pub async fn create_model(&self, training: Training, tracker: &Tracker) -> Result<()> {
        let training = Training { wants_gpu: self.demand.device == Device::Gpu, ..training };
        let (rows, mut summary) = swathe_ml::create_model(&Statement { runner: self, tracker }, training).await?;
        let on_cpu = tracker.metrics().fallbacks.into_iter().filter(|reason| reason.starts_with("XGBoost"));
        summary.extend(on_cpu.map(|reason| format!("\nwarning: trained on the CPU. {reason}")));
        tracker.report(rows, summary);
        Ok(())
    }
}

#[async_trait]
impl Host for Statement<'_> {
    fn state(&self) -> SessionState {
        self.runner.context.state()
    }

    async fn collect(&self, plan: LogicalPlan) -> Result<RecordBatch> {
        let own = self.tracker.part();
        let batches = self.runner.query(&plan, &own).await?;
        let (schema, batches) = (batches.schema(), batches.try_collect::<Vec<_>>().await?);
        self.tracker.absorb(own);
        Ok(concat_batches(&batches.first().map_or(schema, RecordBatch::schema), &batches)?)
    }

    async fn write(&self, plan: LogicalPlan, target: &str, options: WriteOptions) -> Result<Written> {
        let own = self.tracker.part();
        let (write, plan) = self.runner.plan_write(&plan, target, &options, Some(&own)).await?;
        let written = self.runner.write(write, target, &self.runner.route(plan)?, &own).await?;
        self.tracker.absorb(own);
        Ok(written)
    }

    fn progress(&self, share: f64, status: String) {
        self.tracker.state.lock().status = Some((share, status));
    }

    fn fall_back(&self, reason: String) -> Result<()> {
        if self.runner.demand.strict {
            return exec_err!("--gpu-strict forbids training on the CPU. {reason}");
        }
        self.tracker.fall_back(reason);
        Ok(())
    }
}

#[async_trait]
impl Sites for Statement<'_> {
    async fn sites(&self) -> Result<Vec<Site>> {
        let may_use_gpu = self.runner.demand.device != Device::Cpu;
        Ok(match &self.runner.cluster {
            Some(client) => client
                .workers_now()
                .await?
                .into_iter()
                .map(|(address, has_gpu)| Site { address: Some(address), has_gpu: has_gpu && may_use_gpu })
                .collect(),
            None => vec![Site {
                address: None,
                has_gpu: may_use_gpu && self.runner.engine.placement.device_name().is_some(),
            }],
        })
    }

    async fn start_rank(&self, site: &Site, orders: String) -> Result<Messages> {
        match self.runner.cluster.as_ref().zip(site.address.as_ref()) {
            Some((client, worker)) => client.start_rank(worker, orders).await,
            None => Ok(self.runner.engine.ranks.start(orders)),
        }
    }
}

impl Statement<'_> {
    /// What plans `plan`, once that is known to be within limits, and its functions to be on every worker.
    pub async fn lowering(&self, plan: &LogicalPlan) -> Result<Lowering<'_>> {
        crate::limits::check_plan(plan)?;
        let lowering = Lowering::new(self, self.runner.context.state())?;
        lowering.check_workers(plan).await?;
        // Where a GPU is demanded, a window's rows are sorted there.
        Ok(if self.runner.demand.device == Device::Gpu { lowering.with_whole_windows() } else { lowering })
    }
}

#[async_trait]
impl swathe_partition::Host for Statement<'_> {
    fn has_workers(&self) -> bool {
        self.runner.cluster.is_some()
    }

    fn optimize(&self, state: &SessionState, plan: &LogicalPlan) -> Result<LogicalPlan> {
        floats::order_floats(state.optimize(plan)?)
    }

    async fn physical(&self, state: &SessionState, plan: LogicalPlan) -> Result<Plan> {
        let plan = self.runner.cached.swap_in(plan)?;
        avoid_shuffles(&state.query_planner().create_physical_plan(&plan, state).await?, &TableLayouts)
    }

    async fn run(&self, plan: Plan, may_use_gpu: bool) -> Result<Vec<RecordBatch>> {
        let demand = if may_use_gpu { self.runner.demand } else { Demand { device: Device::Cpu, strict: false } };
        let (own, route) = (self.tracker.part(), self.runner.route_for(plan, demand)?);
        let batches = self.runner.start(&route, &own).await?.try_collect().await?;
        self.tracker.absorb(own);
        Ok(batches)
    }

    async fn lease(&self, id: &str) -> Result<Box<dyn Any + Send + Sync>> {
        Ok(match &self.runner.cluster {
            Some(client) => Box::new(client.lease_cache(id).await?),
            None => Box::new(()),
        })
    }
}
