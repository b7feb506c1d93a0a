//! Statements that fit features, train a model or find quantiles. Each runs several queries.

use async_trait::async_trait;
use datafusion::arrow::array::RecordBatch;

use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;

use swathe_core::{Device, fail};
use swathe_ml::{Fit, Host, Training};
use swathe_table::{WriteOptions, Written};

use super::host::StatementHost;
use super::metrics::Tracker;
use super::{Runner, counted};

impl Runner {
    pub async fn create_features(&self, fit: Fit, tracker: &Tracker) -> Result<()> {
        let target = fit.target.clone();
        let count = swathe_ml::create_features(&StatementHost { runner: self, tracker }, fit).await?;
        tracker.report(0, format!("created {} at '{target}'", counted(count as u64, "feature")));
        Ok(())
    }

    /// The quantiles of the column `v` of `rows`, which holds doubles.
    pub async fn quantiles(&self, rows: LogicalPlan, shares: &[f64], tracker: &Tracker) -> Result<Vec<f64>> {
        swathe_ml::quantiles(&StatementHost { runner: self, tracker }, rows, shares).await
    }

    pub async fn create_model(&self, training: Training, tracker: &Tracker) -> Result<()> {
        let training = Training { wants_gpu: self.demand.device == Device::Gpu, ..training };
        let (rows, mut summary) = swathe_ml::create_model(&StatementHost { runner: self, tracker }, training).await?;
        let on_cpu = tracker.metrics().fallbacks.into_iter().filter(|reason| reason.starts_with("XGBoost"));
        summary.extend(on_cpu.map(|reason| format!("\nwarning: trained on the CPU. {reason}")));
        tracker.report(rows, summary);
        Ok(())
    }
}

#[async_trait]
impl Host for StatementHost<'_> {
    fn state(&self) -> SessionState {
        self.runner.context.state()
    }

    async fn collect(&self, plan: LogicalPlan) -> Result<RecordBatch> {
        self.runner.collect(&plan, self.tracker).await
    }

    async fn write(&self, plan: LogicalPlan, target: &str, options: WriteOptions) -> Result<Written> {
        let own = self.tracker.part();
        let (write, plan) = self.runner.plan_write(&plan, target, &options, Some(&own)).await?;
        let written = self.runner.write(write, target, &self.runner.route(plan)?, &own).await?;
        self.tracker.absorb(own);
        Ok(written)
    }

    async fn insecure_workers(&self) -> Result<Vec<String>> {
        match &self.runner.cluster {
            Some(client) => client.insecure_workers().await,
            None => Ok(Vec::new()),
        }
    }

    fn progress(&self, share: f64, status: String) {
        self.tracker.state.lock().status = Some((share, status));
    }

    fn fall_back(&self, reason: String) -> Result<()> {
        if self.runner.demand.strict {
            return fail!(Unsupported, "--gpu-strict forbids training on the CPU. {reason}");
        }
        self.tracker.fall_back(reason);
        Ok(())
    }
}
