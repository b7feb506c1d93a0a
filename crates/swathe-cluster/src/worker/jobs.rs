//! The jobs that a worker has run tasks of.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use crate::net::protocol::TaskId;
use crate::scratch::Scratch;
use crate::shuffle::is_job_id;

/// Held by each of the job's tasks, and by [`Jobs`] until the job is cancelled. Dropping the last removes the job's
/// files, so a task that is still stopping leaves none behind.
#[derive(Debug)]
pub(super) struct JobLease {
    pub cancelled: CancellationToken,
    /// By stage and task, for those that are running.
    tasks: Mutex<HashMap<(usize, usize), CancellationToken>>,
    _files: Scratch,
}

/// Keeps a job's files while one of its tasks runs.
#[derive(Debug)]
pub(super) struct TaskLease {
    /// Cancelled with the job, or alone.
    pub stopped: CancellationToken,
    pub id: TaskId,
    job: Arc<JobLease>,
}

impl Drop for TaskLease {
    fn drop(&mut self) {
        self.job.tasks.lock().remove(&(self.id.stage, self.id.task));
    }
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

    /// `None` if the id is not safe as a folder's name.
    pub fn lease(&mut self, job: &str) -> Option<Arc<JobLease>> {
        let (cancelled, tasks) = Default::default();
        let new = || Arc::new(JobLease { cancelled, tasks, _files: Scratch(self.scratch.join(job)) });
        is_job_id(job).then(|| Arc::clone(self.live.entry(job.to_string()).or_insert_with(new)))
    }

    pub fn start(&mut self, id: TaskId) -> Option<TaskLease> {
        let job = self.lease(&id.job)?;
        let stopped = job.cancelled.child_token();
        job.tasks.lock().insert((id.stage, id.task), stopped.clone());
        Some(TaskLease { stopped, id, job })
    }

    pub fn stop(&self, id: &TaskId) {
        let task = self.live.get(&id.job).and_then(|job| job.tasks.lock().remove(&(id.stage, id.task)));
        task.iter().for_each(CancellationToken::cancel);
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
