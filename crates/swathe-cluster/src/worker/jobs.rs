//! The jobs that a worker has run tasks of.

use std::collections::{HashMap, VecDeque};
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::Scratch;

/// A task can arrive after its job's cancellation, but not this many jobs later.
const ENDED_JOBS_KEPT: usize = 1024;

/// Held by the job's tasks, and by [`Jobs`] until it is cancelled. The last to let go removes the job's files, so
/// a task that is still stopping leaves none behind.
#[derive(Debug)]
pub(super) struct JobLease {
    pub cancelled: CancellationToken,
    _files: Scratch,
}

#[derive(Debug)]
pub(super) struct Jobs {
    scratch: PathBuf,
    state: Mutex<Known>,
}

#[derive(Debug, Default)]
struct Known {
    live: HashMap<String, Arc<JobLease>>,
    /// The latest first.
    ended: VecDeque<String>,
}

impl Jobs {
    pub fn new(scratch: PathBuf) -> Self {
        Self { scratch, state: Mutex::default() }
    }

    /// `None` if the job has ended.
    pub fn lease(&self, job: &str) -> Option<Arc<JobLease>> {
        let Known { live, ended } = &mut *self.state.lock();
        // The id names a folder that will be removed.
        if job.is_empty() || !job.bytes().all(|byte| byte.is_ascii_alphanumeric()) || ended.iter().any(|id| id == job) {
            return None;
        }
        let new =
            || Arc::new(JobLease { cancelled: CancellationToken::new(), _files: Scratch(self.scratch.join(job)) });
        Some(Arc::clone(live.entry(job.to_string()).or_insert_with(new)))
    }

    pub fn cancel(&self, job: &str) {
        let Known { live, ended } = &mut *self.state.lock();
        ended.push_front(job.to_string());
        ended.truncate(ENDED_JOBS_KEPT);
        if let Some(lease) = live.remove(job) {
            lease.cancelled.cancel();
            tokio::task::spawn_blocking(move || drop(lease));
        }
    }

    pub fn cancel_all(&self) {
        let live: Vec<_> = self.state.lock().live.keys().cloned().collect();
        live.iter().for_each(|job| self.cancel(job));
    }
}
