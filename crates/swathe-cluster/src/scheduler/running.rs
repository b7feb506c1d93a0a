//! One job, from its submission until its client has read the result or disconnected.

use std::mem::take;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ballista_core::JobId;
use ballista_core::error::BallistaError;
use ballista_core::serde::protobuf::job_status::Status;
use datafusion::error::Result;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion_proto::bytes::physical_plan_from_bytes_with_extension_codec;
use prost::Message;
use swathe_core::{Error, ErrorKind};
use tokio::sync::{mpsc, watch};

use super::SchedulerState;
use super::job::{LiveJob, Outcome};
use crate::dashboard::{Ending, JobRecorder};
use crate::net::protocol::{Envelope, Reply, Submission};

const PROGRESS_INTERVAL: Duration = Duration::from_millis(100);
/// How long a job waits for a new worker after the cluster has lost its last.
const WAIT_FOR_WORKERS: Duration = Duration::from_secs(15);

impl SchedulerState {
    pub(super) async fn run(&self, submission: Submission, plan: Vec<u8>, replies: &mpsc::Sender<Envelope>) {
        let recorder = self.board.begin(&submission.statement, submission.attempt);
        let id = match self.submit(plan).await {
            Ok(id) => id,
            Err(error) => return fail(&recorder, Error::of(&error), replies).await,
        };
        let job = LiveJob::new(id.clone(), recorder.clone());
        let outcome = job.outcome.subscribe();
        self.ledger.lock().jobs.push(job);
        self.wake.notify_one();

        tokio::select! {
            () = replies.closed() => recorder.end(Ending::Cancelled),
            error = self.follow(&id, &recorder, outcome, replies) => fail(&recorder, error, replies).await,
        }
        self.clean_up(id).await;
    }

    /// The merge on top becomes a last stage, which stands for the client.
    async fn submit(&self, plan: Vec<u8>) -> Result<JobId> {
        let plan = physical_plan_from_bytes_with_extension_codec(&plan, &self.context.task_ctx(), self.codec.as_ref())?;
        let job = self.ballista.submit_physical_plan(
            "",
            self.context.clone(),
            Arc::new(CoalescePartitionsExec::new(plan)),
            None,
        );
        job.await.map_err(BallistaError::into_datafusion)
    }

    async fn status(&self, job: &JobId) -> Option<Status> {
        self.ballista.state.task_manager.get_job_status(job).await.ok()??.status
    }

    /// Sends the job's progress, and then its result each time that is complete. Returns only if the job fails.
    async fn follow(
        &self,
        job: &JobId,
        recorder: &JobRecorder,
        mut outcome: watch::Receiver<Outcome>,
        replies: &mpsc::Sender<Envelope>,
    ) -> Error {
        let (mut had_workers, mut has_finished) = (Instant::now(), false);
        loop {
            // The status is read first. By the time that a task has failed the graph, the outcome says why.
            let status = self.status(job).await;
            let is_new = tokio::time::timeout(PROGRESS_INTERVAL, outcome.changed()).await.is_ok();
            let known = is_new.then(|| outcome.borrow_and_update().clone()).flatten();
            let warnings =
                self.ledger.lock().jobs.iter_mut().find(|own| own.id == *job).map(|own| take(&mut own.warnings));
            for warning in warnings.into_iter().flatten() {
                let _ = replies.send(Reply::Warning(warning).into()).await;
            }
            match (known, status) {
                (Some(Ok(result)), _) => {
                    has_finished = true;
                    recorder.end(Ending::Finished);
                    let _ =
                        replies.send(Envelope::new(&Reply::Finished(recorder.metrics()), result.encode_to_vec())).await;
                }
                (Some(Err(error)), _) => return error,
                (None, Some(Status::Failed(failure))) => return Error::new(ErrorKind::Internal, failure.error),
                _ if has_finished => {}
                _ => drop(replies.try_send(Reply::Progress(recorder.progress()).into())),
            }
            if self.can_run(job) {
                had_workers = Instant::now();
            } else if had_workers.elapsed() > WAIT_FOR_WORKERS {
                return Error::new(ErrorKind::Cluster, "the cluster has no workers; start one with `swathe worker`");
            }
        }
    }

    fn can_run(&self, job: &JobId) -> bool {
        let ledger = self.ledger.lock();
        ledger.members.iter().any(|member| !member.is_draining)
            || ledger.job(job).is_some_and(|job| !job.workers.is_empty())
    }

    /// Stops the job's tasks, and removes its files and Ballista's record.
    async fn clean_up(&self, job: JobId) {
        self.ledger.lock().end_job(&job);
        self.wake.notify_one();
        // A job that is still being planned ignores a cancellation.
        while self.ballista.cancel_job(job.clone()).await.is_ok() {
            tokio::time::sleep(PROGRESS_INTERVAL).await;
            if matches!(self.status(&job).await, Some(Status::Failed(_))) {
                break;
            }
        }
        tokio::time::sleep(PROGRESS_INTERVAL).await;
        let _ = self.cluster.job_state().remove_job(&job).await;
    }
}

async fn fail(recorder: &JobRecorder, error: Error, replies: &mpsc::Sender<Envelope>) {
    recorder.end(Ending::Failed(error.to_string()));
    let _ = replies.send(Reply::Failed(error).into()).await;
}
