//! Shows a running statement on the dashboard of this process.

use std::time::Duration;

use datafusion::error::Result;
use swathe_cluster::Ending;
use swathe_core::describe;

use crate::run::Runner;
use crate::run::metrics::Tracker;

const UPDATE_INTERVAL: Duration = Duration::from_millis(250);

impl Runner {
    /// Runs a statement's `work`, and shows its progress on this process's dashboard if there is one.
    pub async fn watch(&self, tracker: &Tracker, work: impl Future<Output = Result<()>>) -> Result<()> {
        let Some(board) = self.board.get() else { return work.await };
        let job = board.begin_local(&tracker.job.lock().statement, &self.engine);
        let mut work = std::pin::pin!(work);
        let outcome = loop {
            match tokio::time::timeout(UPDATE_INTERVAL, &mut work).await {
                Ok(outcome) => break outcome,
                Err(_) => {
                    job.update(tracker.progress());
                    job.name_tables(tracker.state.lock().tables.iter());
                }
            }
        };
        tracker.finish();
        let ending = outcome.as_ref().map_or_else(|error| Ending::Failed(describe(error)), |()| Ending::Finished);
        let state = tracker.state.lock();
        job.name_tables(state.tables.iter());
        job.end(ending, state.rows, state.usage.clone());
        outcome
    }
}
