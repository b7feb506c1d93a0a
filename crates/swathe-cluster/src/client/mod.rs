//! A connection to a cluster, which survives the loss of workers and a restart of the scheduler.

mod attempts;
mod result;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use datafusion::common::runtime::SpawnedTask;
use datafusion::error::Result;
use datafusion::execution::SendableRecordBatchStream;
use futures::TryStreamExt;
use parking_lot::Mutex;
use swathe_core::{Messages, Network, StageMetrics, ThreadPool, failure};
use swathe_plan::Engine;
use tokio::sync::watch;

use crate::job::Job;
use crate::net::is_authenticated;
use crate::net::protocol::{Link, Reply, Request, WorkerInfo};
use crate::net::{Dialer, Tls};
use crate::peers::PeerNetwork;
use crate::ranks;

/// Workers that are started together with a client may come up after it.
const WAIT_FOR_WORKERS: Duration = Duration::from_secs(3);
const RETRY_INTERVAL: Duration = Duration::from_millis(200);

/// A job's progress and metrics so far.
#[derive(Clone, Debug, Default)]
pub struct JobLog {
    /// The statement's text, for the dashboard.
    pub statement: String,
    /// The share of its stages that has run.
    pub progress: f64,
    /// How often it had to start again, because the scheduler was lost.
    pub restarts: usize,
    /// The stages of its subqueries and then its own, once they have finished.
    pub stages: Vec<StageMetrics>,
    /// The tasks that were redone while a result was being read.
    redone_later: Arc<AtomicUsize>,
}

impl JobLog {
    /// `statement` is what a dashboard calls the job.
    pub fn new(statement: String) -> Self {
        Self { statement, ..Self::default() }
    }

    /// Counts a job that has ended as part of this one.
    pub fn absorb(&mut self, part: Self) {
        self.stages.extend(part.stages);
        self.restarts += part.restarts;
        self.redone_later.fetch_add(part.redone_later.load(Ordering::Relaxed), Ordering::Relaxed);
    }

    /// The tasks that were started for partitions which an earlier task had had.
    pub fn tasks_redone(&self) -> usize {
        self.stages.iter().map(|stage| stage.tasks_redone).sum::<usize>() + self.redone_later.load(Ordering::Relaxed)
    }
}

/// See [`Client::lease_cache`].
pub struct CacheLease {
    _call: SpawnedTask<()>,
}

/// A connection to a cluster.
#[derive(Debug)]
pub struct Client {
    link: Link,
    dialer: Dialer,
    /// The latest list of workers that was not empty.
    workers: watch::Receiver<Vec<WorkerInfo>>,
    _threads: ThreadPool,
}

impl Client {
    /// Connects to a cluster that has at least one worker.
    pub async fn connect(url: &str, tls: Option<Tls>) -> Result<Self> {
        let threads = ThreadPool::new("swathe-client", 1)?;
        let mut dialer = Dialer { tls, checks_owner: false, threads: threads.handle().clone() };
        let found = workers_of(&Link::new(url, &dialer)?).await?;
        // A cluster that is not shared is this user's, so another who takes the port of a lost process is no part of
        // it.
        dialer.checks_owner = !found.iter().any(|worker| worker.is_insecure);
        let (link, (known, workers)) = (Link::new(url, &dialer)?, watch::channel(found));
        threads.handle().spawn(follow_workers(link.clone(), known));
        Ok(Self { link, dialer, workers, _threads: threads })
    }

    /// How many workers there are.
    pub fn workers(&self) -> usize {
        self.workers.borrow().len()
    }

    /// The address of each worker that the cluster has now, and whether it has a GPU.
    pub async fn workers_now(&self) -> Result<Vec<(String, bool)>> {
        Ok(workers_of(&self.link).await?.into_iter().map(|worker| (worker.address(), worker.gpu.is_some())).collect())
    }

    /// The address of each worker that the cluster has now, and that was started with `--insecure`.
    pub async fn insecure_workers(&self) -> Result<Vec<String>> {
        Ok(workers_of(&self.link).await?.iter().filter(|worker| worker.is_insecure).map(WorkerInfo::address).collect())
    }

    /// Whether each process of the cluster knows who is at the other end of its connections.
    pub fn is_authenticated(&self) -> bool {
        is_authenticated(&self.link.url, self.dialer.tls.as_ref())
            && !self.workers.borrow().iter().any(|worker| worker.is_open)
    }

    /// How many partitions the workers can run at once, in all.
    pub fn slots(&self) -> usize {
        self.workers.borrow().iter().map(|worker| worker.slots).sum()
    }

    /// The name of a worker's GPU, if any has one.
    pub fn gpu(&self) -> Option<String> {
        self.workers.borrow().iter().find_map(|worker| worker.gpu.clone())
    }

    /// Workers free the cached table of this id when the result is dropped, or this process ends.
    pub async fn lease_cache(&self, table: &str) -> Result<CacheLease> {
        let (link, request) = (self.link.clone(), Request::Cache(table.to_string()));
        let mut call = link.greet(&request).await;
        if let Err(error) = call {
            return Err(error);
        }
        let _inside = self.dialer.threads.enter();
        // A restarted scheduler has forgotten the table, so the lease is taken again.
        let hold = async move {
            loop {
                if let Ok((_, mut replies)) = call {
                    let _ = replies.try_next().await;
                }
                tokio::time::sleep(RETRY_INTERVAL).await;
                call = link.greet(&request).await;
            }
        };
        Ok(CacheLease { _call: SpawnedTask::spawn(hold) })
    }

    /// A way to ask workers for the materialised partitions that they hold.
    pub fn network(&self) -> Arc<dyn Network> {
        PeerNetwork::through(&self.dialer)
    }

    /// Starts a rank on the worker at `address`. An error means that the worker is lost.
    pub async fn start_rank(&self, address: &str, orders: String) -> Result<Messages> {
        ranks::start(&self.dialer, address, orders).await
    }

    /// Runs `job`. Dropping the future or the stream cancels it and frees its files.
    pub async fn run(&self, job: &Job, engine: &Engine, log: &Mutex<JobLog>) -> Result<SendableRecordBatchStream> {
        let parts = job.subqueries.len() + 1;
        for (position, subquery) in job.subqueries.iter().enumerate() {
            let mut batches = self.run_part(&subquery.part, (position, parts), engine, log).await?;
            // A scalar subquery gives at most one row, so two batches with rows are enough to report the error.
            let mut kept = Vec::new();
            while let Some(batch) = batches.try_next().await?.filter(|_| kept.len() < 2) {
                kept.extend((batch.num_rows() > 0).then_some(batch));
            }
            subquery.set(&kept)?;
        }
        self.run_part(&job.main, (parts - 1, parts), engine, log).await
    }
}

async fn workers_of(link: &Link) -> Result<Vec<WorkerInfo>> {
    let (mut reply, mut replies) = link.greet(&Request::Workers).await?;
    loop {
        match reply {
            Reply::Workers(workers) if !workers.is_empty() => return Ok(workers),
            _ => {}
        }
        let none = |_| {
            failure!(
                Cluster,
                "the cluster at {0} has no workers; start one with `swathe worker --cluster {0}`",
                link.url
            )
        };
        let next = tokio::time::timeout(WAIT_FOR_WORKERS, replies.try_next()).await.map_err(none)??;
        reply = next.ok_or_else(|| link.lost())?.0;
    }
}

async fn follow_workers(link: Link, known: watch::Sender<Vec<WorkerInfo>>) {
    loop {
        if let Ok(mut replies) = link.call(&Request::Workers, Vec::new()).await {
            while let Ok(Some((Reply::Workers(workers), _))) = replies.try_next().await {
                if !workers.is_empty() {
                    known.send_replace(workers);
                }
            }
        }
        tokio::time::sleep(RETRY_INTERVAL).await;
    }
}
