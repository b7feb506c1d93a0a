//! From a logical plan with nodes in it to a physical one, running the passes that are needed on the way.

mod boundary;
mod calls;
mod held;
mod layouts;
mod nodes;
mod ordered;
mod parts;
mod passes;
mod persist;
mod plans;
mod prune;
mod window_reach;
mod windows;

use std::any::Any;
use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use datafusion::arrow::array::RecordBatch;
use datafusion::common::internal_datafusion_err;
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use futures::future::join_all;
use swathe_plan::gang::Sites;
use swathe_plan::{Plan, lost_its_input};

pub use boundary::Root;
pub use persist::Persisted;

use crate::Store;
use crate::functions::called_by;
use crate::store::Question;

/// What lowering asks of the session that it works for.
#[async_trait]
pub trait Host: Sites {
    /// Whether its queries run on workers.
    fn has_workers(&self) -> bool;

    /// `plan`, as the physical planner is to get it.
    fn optimize(&self, state: &SessionState, plan: &LogicalPlan) -> Result<LogicalPlan>;

    /// For an optimised plan that has no nodes.
    async fn physical(&self, state: &SessionState, plan: LogicalPlan) -> Result<Plan>;

    /// All of its rows. A GPU may change their order.
    async fn run(&self, plan: Plan, may_use_gpu: bool) -> Result<Vec<RecordBatch>>;

    /// Workers keep what they hold under `id` until the result is dropped.
    async fn lease(&self, id: &str) -> Result<Box<dyn Any + Send + Sync>>;
}

/// Plans one statement.
pub struct Lowering<'a> {
    host: &'a dyn Host,
    state: SessionState,
    /// `state`, for one partition and with no rules that would add a sort or a shuffle.
    bare: OnceLock<SessionState>,
    store: Arc<Store>,
    /// Whether passes are only described, as if there were no rows.
    previews: bool,
    splits_windows: bool,
}

impl<'a> Lowering<'a> {
    /// `state` has the process's [`Store`] among its extensions.
    pub fn new(host: &'a dyn Host, state: SessionState) -> Result<Self> {
        let store = state.config().get_extension().ok_or_else(|| internal_datafusion_err!("a session has no store"))?;
        let splits_windows = state.config().target_partitions() > 1;
        Ok(Self { host, state, bare: OnceLock::new(), store, previews: false, splits_windows })
    }

    /// Runs nothing. What it plans is to be shown, and not run.
    pub fn previewing(self) -> Self {
        Self { previews: true, ..self }
    }

    /// Leaves each window that has no PARTITION BY to one task.
    pub fn with_whole_windows(self) -> Self {
        Self { splits_windows: false, ..self }
    }

    /// An error unless every worker has every function that `plan` calls.
    pub async fn check_workers(&self, plan: &LogicalPlan) -> Result<()> {
        let functions = if self.host.has_workers() { called_by(plan)? } else { Vec::new() };
        if functions.is_empty() {
            return Ok(());
        }
        let (question, sites) = (Question::Knows(functions), self.host.sites().await?);
        let answers: Vec<_> = sites.iter().map(|site| self.store.ask::<()>(site.address.as_ref(), &question)).collect();
        // One that cannot be reached will run no task either.
        join_all(answers)
            .await
            .into_iter()
            .filter_map(Result::err)
            .find(|error| !lost_its_input(error))
            .map_or(Ok(()), Err)
    }

    /// How many partitions are worked on at once.
    fn lanes(&self) -> usize {
        self.state.config().target_partitions()
    }
}
