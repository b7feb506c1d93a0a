//! A worker's connection to its scheduler. When it breaks, the worker drops its jobs and cached tables, and attaches
//! again under a new id.

use std::sync::Arc;
use std::time::{Duration, Instant};

use ballista_core::serde::protobuf::TaskDefinition;
use datafusion::error::Result;
use futures::TryStreamExt;
use prost::Message;
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::jobs::{JobLease, Jobs};
use super::{WorkerOptions, WorkerState};
use crate::net::protocol::{Replies, Reply, Request, ResultPart, TaskId, WorkerInfo};
use crate::shuffle::{decode_locations, replica};

/// A worker that is started together with its scheduler may be the first to come up.
const WAIT_FOR_SCHEDULER: Duration = Duration::from_secs(3);
const RETRY_INTERVAL: Duration = Duration::from_millis(200);
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(1);

pub(super) struct Attachment {
    id: String,
    signals: Replies,
}

impl WorkerState {
    async fn attach(&self) -> Result<Attachment> {
        let id = format!("{}-{}", self.info.id, &WorkerOptions::new_name()[..8]);
        let (reply, signals) =
            self.scheduler.greet(&Request::Attach(WorkerInfo { id: id.clone(), ..self.info.clone() })).await?;
        if !matches!(reply, Reply::Attached(false)) {
            swathe_core::python::refuse_functions();
        }
        Ok(Attachment { id, signals })
    }

    pub(super) async fn attach_with_retries(&self) -> Result<Attachment> {
        let started = Instant::now();
        loop {
            match self.attach().await {
                Err(_) if started.elapsed() < WAIT_FOR_SCHEDULER => tokio::time::sleep(RETRY_INTERVAL).await,
                attached => return attached,
            }
        }
    }

    /// Returns when the worker has drained.
    pub(super) async fn stay_attached(self: Arc<Self>, mut attachment: Attachment, _drain_guard: watch::Receiver<()>) {
        while !self.follow(attachment).await {
            tracing::info!("lost the scheduler at {}; waiting for it", self.scheduler.url);
            self.engine.cache.uncache_all();
            self.engine.peer.release(None);
            attachment = loop {
                tokio::time::sleep(RETRY_INTERVAL).await;
                tokio::select! {
                    () = self.leave.notified() => return,
                    attached = self.attach() => if let Ok(attachment) = attached { break attachment },
                }
            };
        }
    }

    /// An error means that the report may not have arrived.
    async fn replicate(
        self: Arc<Self>,
        worker: String,
        job: String,
        output: String,
        files: Vec<u8>,
        lease: Arc<JobLease>,
    ) -> Result<()> {
        let host = Arc::clone(&self);
        let copy = async move {
            let locations = decode_locations(ResultPart::decode(&*files).ok()?.locations).ok()?;
            lease.cancelled.run_until_cancelled(replica::write(locations, &host.fetcher(), &host.scratch)).await?.ok()
        };
        let is_whole = matches!(self.compute.spawn(copy).await, Ok(Some(())));
        self.scheduler.tell(&Request::Replicated { worker, job, output, is_whole }, Vec::new()).await
    }

    /// Acts on the scheduler's messages until they end. Returns whether the worker is draining.
    async fn follow(self: &Arc<Self>, Attachment { id, mut signals }: Attachment) -> bool {
        let (mut jobs, mut is_leaving) = (Jobs::new(self.scratch.clone()), false);
        let (mut calls, mut heartbeat) = (JoinSet::<Result<()>>::new(), tokio::time::interval(HEARTBEAT_INTERVAL));
        heartbeat.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        loop {
            let request = tokio::select! {
                signal = signals.try_next() => {
                    match signal {
                        Ok(Some((Reply::Task, definition))) => {
                            let Ok(task) = TaskDefinition::decode(&*definition) else { return is_leaving };
                            let (job, stage) = (task.job_id.clone(), task.stage_id as usize);
                            let lease = jobs.start(TaskId { job, stage, task: task.task_id as usize });
                            let Some(lease) = lease else { return is_leaving };
                            calls.spawn(Arc::clone(self).run_and_report(id.clone(), task, lease));
                        }
                        Ok(Some((Reply::Stop(task), _))) => jobs.stop(&task),
                        Ok(Some((Reply::Replicate { job, output }, files))) => {
                            let Some(lease) = jobs.lease(&job) else { return is_leaving };
                            calls.spawn(Arc::clone(self).replicate(id.clone(), job, output, files, lease));
                        }
                        Ok(Some((Reply::Cancel(job), _))) => jobs.cancel(&job),
                        Ok(Some((Reply::Uncache(table), _))) => {
                            self.engine.cache.uncache(&table);
                            self.engine.peer.release(Some(&table));
                        }
                        _ => return is_leaving,
                    }
                    continue;
                }
                // A lost report would leave its job waiting for ever. Disconnecting makes the scheduler redo the task.
                Some(call) = calls.join_next() => match call {
                    Ok(Ok(())) => continue,
                    _ => return is_leaving,
                },
                () = self.leave.notified() => {
                    is_leaving = true;
                    Request::Drain(id.clone())
                }
                _ = heartbeat.tick() => {
                    let used = self.engine.state.runtime_env().memory_pool.reserved() as u64;
                    Request::Memory { worker: id.clone(), used }
                }
            };
            let scheduler = self.scheduler.clone();
            calls.spawn(async move { scheduler.tell(&request, Vec::new()).await });
        }
    }
}
