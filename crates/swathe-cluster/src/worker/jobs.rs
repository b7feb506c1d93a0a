//! The jobs that a worker has run tasks of.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use tokio_util::sync::CancellationToken;

use super::Scratch;
use crate::shuffle::is_job_id;

/// Held by the job's tasks, and by [`Jobs`] until it is cancelled. The last to let go removes the job's files, so
/// a task that is still stopping leaves none behind.
#[derive(Debug)]
pub(super) struct JobLease {
    pub cancelled: CancellationToken,
    _files: Scratch,
}

/// Dropping it cancels them all.
#[derive(Debug)]
pub(super) struct Jobs {
    scratch: PathBuf,
    live: HashMap<String, Arc<JobLease>>,
}

impl Jobs {
    pub fn new(scratch: PathBuf) -> Self {
        Self { scratch, live: HashMap::new() }
    }

    /// `None` if the id could not name a folder of its own.
    pub fn lease(&mut self, job: &str) -> Option<Arc<JobLease>> {
        let new =
            || Arc::new(JobLease { cancelled: CancellationToken::new(), _files: Scratch(self.scratch.join(job)) });
        is_job_id(job).then(|| Arc::clone(self.live.entry(job.to_string()).or_insert_with(new)))
    }

    pub fn cancel(&mut self, job: &str) {
        if let Some(lease) = self.live.remove(job) {
            lease.cancelled.cancel();
            tokio::task::spawn_blocking(move || drop(lease));
        }
    }
}

impl Drop for Jobs {
    fn drop(&mut self) {
        self.live.values().for_each(|lease| lease.cancelled.cancel());
    }
}
