//! Lowers the partition steps of an optimised plan to operators, running the passes that they need on the way.
//!
//! ```text
//! ordinary operators        planned as always, and may use a GPU
//!         │ boundary.rs
//! PartitionsExec            one plan for a chain of steps, filters and projections: plans.rs, nodes.rs
//!         │ passes.rs
//! files, or ordinary operators whose rows are materialised
//! ```
//!
//! Lowering works from the bottom up on a `PartitionSet`: a plan from which any process can compute any partition, and
//! what is known about those partitions.
//!
//! 1. A scan, filter, projection or user's function only extends that plan.
//! 2. A step that needs facts first, such as row counts, divisions or running totals, runs a pass: a job of its own,
//!    which materialises the rows on the workers or summarises them.
//! 3. Any other operator is planned as usual, and its result is materialised.

mod boundary;
mod calls;
mod kernels;
mod layouts;
mod materialised;
mod nodes;
mod ordered;
mod passes;
mod persist;
mod plans;
mod prune;
mod windows;
mod workers;

use std::any::Any;
use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use datafusion::arrow::array::RecordBatch;
use datafusion::common::internal_datafusion_err;
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use swathe_core::gang::Sites;
use swathe_core::{Demand, Plan};

pub use boundary::Root;
pub use kernels::{PartitionSource, TaskOrder, rows_of};
pub use passes::UPLOADED_BYTES;
pub use workers::check_functions;

use crate::Store;
use crate::partition_set::PartitionSet;

/// What lowering needs from the session.
#[async_trait]
pub trait Host: Sites {
    /// Whether queries run on a cluster.
    fn has_workers(&self) -> bool;

    /// Whether the links to the workers are authenticated.
    fn is_authenticated(&self) -> bool;

    /// The device that the user has asked for.
    fn demand(&self) -> Demand;

    /// Runs the planner's logical passes.
    async fn optimize(&self, plan: &LogicalPlan) -> Result<LogicalPlan>;

    /// Runs the planner's physical passes, on an optimised plan that has no steps.
    async fn physical(&self, plan: LogicalPlan) -> Result<Plan>;

    /// Runs `plan` and collects its rows. A GPU may change their order.
    async fn run(&self, plan: Plan, may_use_gpu: bool) -> Result<Vec<RecordBatch>>;

    /// Takes a lease. Workers keep the rows stored under `id` until the returned value is dropped.
    async fn lease(&self, id: &str) -> Result<Box<dyn Any + Send + Sync>>;
}

/// Lowers the steps of one statement.
pub struct Lowering<'a> {
    host: &'a dyn Host,
    state: SessionState,
    /// A copy of `state` that plans for one partition, without the rules that add sorts and shuffles.
    bare: OnceLock<SessionState>,
    store: Arc<Store>,
    /// Set for EXPLAIN: passes are not run, and behave as if there were no rows.
    previews: bool,
    /// Persisted frames that had been dropped, and were made again for another's lineage. That may read them twice.
    rebuilt: parking_lot::Mutex<Vec<Arc<tokio::sync::Mutex<PartitionSet>>>>,
}

impl<'a> Lowering<'a> {
    /// `state` has the process's [`Store`] among its extensions.
    pub fn new(host: &'a dyn Host, state: SessionState) -> Result<Self> {
        let store = store_of(&state)?;
        Ok(Self { host, state, bare: OnceLock::new(), store, previews: false, rebuilt: Default::default() })
    }

    /// Makes the lowering run no passes. The resulting plan can be shown, but not run.
    pub fn previewing(self) -> Self {
        Self { previews: true, ..self }
    }

    /// How many partitions are computed at once. A lane is one output partition of `PartitionsExec`.
    fn lanes(&self) -> usize {
        self.state.config().target_partitions()
    }
}

fn store_of(state: &SessionState) -> Result<Arc<Store>> {
    state.config().get_extension().ok_or_else(|| internal_datafusion_err!("a session has no store"))
}
