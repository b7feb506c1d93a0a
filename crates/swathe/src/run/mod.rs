//! Carries out a bound statement, in this process or on the cluster.
//!
//! [`Runner`] holds what a session's statements share, and starts a physical plan. `statement` decides what each kind
//! of statement does, and `planning` takes its queries through the planner. The other files add one kind each.

mod batch;
mod cached_tables;
mod caching;
mod changes;
mod explain;
mod host;
mod kept_plans;
mod learning;
mod memory_tables;
pub(crate) mod metrics;
mod partition_count;
mod planning;
mod rejects;
mod statement;
mod watching;

use std::sync::{Arc, OnceLock};

use datafusion::error::Result;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_plan::execute_stream;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::prelude::SessionContext;
use futures::TryStreamExt;
use swathe_cluster::{Board, Client, Job};
use swathe_core::buffer::BatchBuffer;
use swathe_core::{Demand, Placed, Plan, describe, name_failed_file, scanned_tables};
use swathe_partition::PartitionsExec;
use swathe_plan::Engine;
use swathe_plan::pipeline::{self, Output};

pub(crate) use cached_tables::CachedTables;
pub use explain::is_plan;
pub(crate) use explain::plan_schema;
pub(crate) use kept_plans::KeptPlans;
use metrics::Tracker;
use parking_lot::Mutex;
pub(crate) use planning::Planning;
use swathe_core::cancellation::CancellationToken;
use swathe_core::fail;

use crate::limits;

#[derive(Clone)]
pub(crate) struct Runner {
    pub context: SessionContext,
    pub engine: Engine,
    pub cluster: Option<Arc<Client>>,
    pub demand: Demand,
    pub cached: Arc<CachedTables>,
    /// Holds the rows of all tables in memory.
    pub table_rows: Arc<BatchBuffer>,
    /// They were made under the settings of `context`.
    pub kept_plans: Arc<KeptPlans>,
    /// Set once a dashboard shows the statements of this process.
    pub board: Arc<OnceLock<Board>>,
    /// The statement that started last.
    pub latest: Arc<Mutex<Arc<Tracker>>>,
    /// Cancelled when the session is closed.
    pub closed: CancellationToken,
    /// Whether the number of partitions tracks the cluster's slots as workers join and leave.
    pub follows_slots: bool,
    /// Whether the user has said how many partitions there are to be.
    pub has_given_partitions: bool,
}

/// Where a plan will run.
pub(crate) enum Route<'a> {
    Local {
        plan: Plan,
        /// The plan's GPU placement, if it has one.
        placed: Option<Arc<dyn Placed>>,
        /// Why the session's cluster cannot run it.
        not_on_cluster: Option<String>,
        tables: Vec<String>,
    },
    Cluster(&'a Client, Job),
}

impl Runner {
    /// The tracker of a statement that is starting.
    pub fn track(&self, statement: String) -> Arc<Tracker> {
        let tracker = Arc::new(Tracker::new(statement));
        *self.latest.lock() = Arc::clone(&tracker);
        tracker
    }

    pub fn check_open(&self) -> Result<()> {
        if self.closed.is_cancelled() { fail!(Cancelled, "the session is closed") } else { Ok(()) }
    }

    pub fn follow_slots(&self) {
        if let Some(cluster) = self.cluster.as_ref().filter(|_| self.follows_slots) {
            let slots = cluster.slots().min(limits::MAX_PARTITIONS);
            self.context.state_ref().write().config_mut().options_mut().execution.target_partitions = slots;
        }
    }

    pub fn route(&self, plan: Plan) -> Result<Route<'_>> {
        self.route_for(plan, self.demand)
    }

    pub fn route_for(&self, plan: Plan, demand: Demand) -> Result<Route<'_>> {
        let not_on_cluster = match &self.cluster {
            Some(client) => match Job::new(&PartitionsExec::for_cluster(&plan)?, &self.engine, demand) {
                Ok(job) => return Ok(Route::Cluster(client, job)),
                Err(reason) => Some(describe(&reason)),
            },
            None => None,
        };
        let (config, tables) = (self.context.copied_config(), scanned_tables(&plan));
        let (plan, placed) = pipeline::for_device(&self.engine, &plan, Output::OneStream, demand, config.options())?;
        Ok(Route::Local { plan, placed, not_on_cluster, tables })
    }

    pub async fn start(&self, route: &Route<'_>, tracker: &Tracker) -> Result<SendableRecordBatchStream> {
        match route {
            Route::Local { plan, placed, tables, .. } => {
                tracker.state.lock().tables.extend(tables.iter().cloned());
                tracker.follow(Arc::clone(plan), placed.clone());
                let (batches, plan) = (execute_stream(Arc::clone(plan), self.context.task_ctx())?, Arc::clone(plan));
                let schema = plan.schema();
                Ok(Box::pin(RecordBatchStreamAdapter::new(
                    schema,
                    batches.map_err(move |error| name_failed_file(&plan, error)),
                )))
            }
            Route::Cluster(client, job) => client.run(job, &self.engine, &tracker.job).await,
        }
    }
}

fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
