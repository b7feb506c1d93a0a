//! A session, and the ways to start a statement in it. The methods that give a dataframe are in `frame/sources.rs`.

mod arriving;
mod builder;
mod description;
mod execution;
mod gpu_share;
mod planned;

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use datafusion::common::TableReference;
use datafusion::logical_expr::TableType;
use datafusion::prelude::SessionContext;
use swathe_cluster::{Board, PrivateCluster};
use swathe_core::ThreadPool;
use swathe_core::scratch::ScratchFolder;
use swathe_sql::{CATALOG, SCHEMA};

pub use builder::{SessionBuilder, Setup, init};
pub use description::Description;
pub use execution::Execution;
pub(crate) use execution::{ATTEMPTS, StatementSource};
pub use gpu_share::{GpuShare, gpu_share};
use parking_lot::Mutex;
pub use planned::Planned;
pub(crate) use planned::tokens_for;

use crate::run::Runner;
use crate::{Metrics, Result};

/// Tables, settings, and the threads or workers that run queries. Clones share all of them. Workers stop when the
/// last clone is dropped, along with the dataframes and executions that came from it.
#[derive(Clone)]
pub struct Session {
    pub(crate) runner: Arc<Runner>,
    resources: Arc<SessionResources>,
}

/// The resources that end with the last clone of a session, even if tasks are still running.
struct SessionResources {
    threads: ThreadPool,
    private: Mutex<Option<PrivateCluster>>,
    scratch: Mutex<Option<ScratchFolder>>,
}

impl Session {
    pub(crate) fn new(
        runner: Runner,
        threads: ThreadPool,
        private: Option<PrivateCluster>,
        scratch: Option<ScratchFolder>,
    ) -> Self {
        let resources = SessionResources { threads, private: private.into(), scratch: scratch.into() };
        Self { resources: Arc::new(resources), runner: Arc::new(runner) }
    }

    pub(crate) fn threads(&self) -> &ThreadPool {
        &self.resources.threads
    }

    /// Cancels the session's statements, stops its private workers and removes its temporary files, though clones and
    /// dataframes may remain. Any later statement fails.
    pub fn close(&self) {
        self.runner.closed.cancel();
        drop((self.resources.private.lock().take(), self.resources.scratch.lock().take()));
        swathe_partition::stop_idle_interpreters();
    }

    /// [`Execution::progress`] and [`Execution::status`] of the statement that started last.
    pub fn progress(&self) -> (f64, Option<String>) {
        let tracker = Arc::clone(&self.runner.latest.lock());
        (tracker.progress(), tracker.status())
    }

    /// What the statement that started last has done.
    pub fn metrics(&self) -> Metrics {
        self.runner.latest.lock().metrics()
    }

    /// The names of the tables and views, in order.
    pub fn table_names(&self) -> Vec<String> {
        let schema = self.runner.context.catalog(CATALOG).and_then(|catalog| catalog.schema(SCHEMA));
        let mut names = schema.map(|schema| schema.table_names()).unwrap_or_default();
        names.sort();
        names
    }
}

/// The name of each table, and whether it is a view.
pub async fn table_kinds(session: &Session) -> Result<Vec<(String, bool)>> {
    let schema = session.runner.context.state().schema_for_ref(TableReference::bare(""))?;
    let mut kinds = Vec::new();
    for name in tokio::task::block_in_place(|| session.table_names()) {
        let is_view = schema.table_type(&name).await? == Some(TableType::View);
        kinds.push((name, is_view));
    }
    Ok(kinds)
}

/// The job board of the session's private cluster, or of this process if it has no cluster. `None` on a shared cluster.
pub fn board_of(session: &Session) -> Option<Board> {
    let runner = &session.runner;
    match &runner.cluster {
        Some(_) => session.resources.private.lock().as_ref().map(|cluster| cluster.board().clone()),
        None => Some(runner.board.get_or_init(|| Board::local(&runner.engine)).clone()),
    }
}

/// A session that shares all with `session` but its settings, so that `SET` in either leaves the other as it is.
pub fn with_own_settings(session: &Session) -> Session {
    let context = SessionContext::new_with_state(session.runner.context.state());
    let runner = Arc::new(Runner { context, kept_plans: Arc::default(), ..Runner::clone(&session.runner) });
    Session { runner, resources: Arc::clone(&session.resources) }
}

/// Ends `session` once other threads have dropped their clones, so that its files are removed before the process exits.
pub async fn end_session(session: Session) {
    let deadline = Instant::now() + Duration::from_secs(5);
    while Arc::strong_count(&session.resources) > 1 && Instant::now() < deadline {
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
}

/// Waits a moment for the statement that started last to stop, so that a write which was cancelled is removed.
pub async fn until_stopped(session: &Session) {
    let (deadline, tracker) = (Instant::now() + Duration::from_secs(2), Arc::downgrade(&session.runner.latest.lock()));
    while tracker.strong_count() > 1 && Instant::now() < deadline {
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
}

/// How many workers the session has now.
pub fn workers_of(session: &Session) -> usize {
    session.runner.cluster.as_deref().map_or(0, swathe_cluster::Client::workers)
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Session").field("device", &self.runner.demand.device).finish_non_exhaustive()
    }
}
