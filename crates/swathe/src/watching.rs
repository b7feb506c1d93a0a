//! A session's statements, for a dashboard.

use std::time::Duration;

use datafusion::error::Result;
use swathe_cluster::{Board, Ending};
use swathe_plan::describe;

use crate::Session;
use crate::metrics::Tracker;
use crate::runner::Runner;

const UPDATE_INTERVAL: Duration = Duration::from_millis(250);

/// The jobs of the session's private cluster, or from now on those of this process. `None` on another's cluster.
pub fn board_of(session: &Session) -> Option<Board> {
    let runner = &session.runner;
    match &runner.cluster {
        Some(_) => session.private_cluster().map(|cluster| cluster.board().clone()),
        None => Some(runner.board.get_or_init(|| Board::local(&runner.engine)).clone()),
    }
}

/// How many workers the session has now.
pub fn workers_of(session: &Session) -> usize {
    session.runner.cluster.as_ref().map_or(0, swathe_cluster::Client::workers)
}

impl Runner {
    /// Runs a statement's `work`, on the board if this process has one.
    pub async fn watch(&self, tracker: &Tracker, work: impl Future<Output = Result<()>>) -> Result<()> {
        let Some(board) = self.board.get() else { return work.await };
        let job = board.begin_local(&tracker.job.lock().statement, &self.engine);
        let mut work = std::pin::pin!(work);
        let outcome = loop {
            match tokio::time::timeout(UPDATE_INTERVAL, &mut work).await {
                Ok(outcome) => break outcome,
                Err(_) => job.update(tracker.progress()),
            }
        };
        tracker.finish();
        let ending = outcome.as_ref().map_or_else(|error| Ending::Failed(describe(error)), |()| Ending::Finished);
        let state = tracker.state.lock();
        job.end(ending, state.rows, state.usage.clone());
        outcome
    }
}
