//! The scheduler. Ballista keeps each job's graph of stages and says which partitions are ready. Swathe places them,
//! and sends the tasks on each worker's control stream. None of Ballista's own services listens on the network.
//!
//! | File | Job |
//! |---|---|
//! | `running` | One job, from its submission to its clean-up |
//! | `members` | Workers' requests: attaching, heartbeats and task reports |
//! | `ledger`, `job` | The workers, and each job's tasks, behind one lock |
//! | `outputs` | Which workers hold each task's shuffle files |
//! | `recovery` | Tells Ballista's graph of finished tasks and lost files, and corrects what it makes of a loss |
//! | `dispatch` | The loop that turns ready partitions into tasks |
//! | `opening`, `skew`, `merging` | A ready stage's plan, with its large partitions split or its small ones merged |
//! | `stage` | Its size and locality |
//! | `speculation` | Tries a task that lags on another worker |

mod dispatch;
mod job;
mod ledger;
mod members;
mod merging;
mod opening;
mod outputs;
mod recovery;
mod running;
mod skew;
mod speculation;
mod stage;

use std::net::SocketAddr;
use std::sync::Arc;

use ballista_core::config::{
    BALLISTA_SHUFFLE_COMPRESSION_CODEC, BALLISTA_SHUFFLE_SORT_BASED_BATCH_SIZE, BallistaConfig, TaskSchedulingPolicy,
};
use ballista_core::error::BallistaError;
use ballista_scheduler::cluster::BallistaCluster;
use ballista_scheduler::config::SchedulerConfig;
use ballista_scheduler::scheduler_process::create_scheduler;
use ballista_scheduler::scheduler_server::SchedulerServer;
use datafusion::error::Result;
use datafusion::execution::SessionStateBuilder;
use datafusion::prelude::SessionContext;
use datafusion_proto::protobuf::{LogicalPlanNode, PhysicalPlanNode};
use futures::FutureExt;
use parking_lot::Mutex;
use swathe_core::ThreadPool;
use swathe_plan::Engine;
use tokio::sync::{Notify, mpsc};
use tonic::transport::Endpoint;

use crate::dashboard::Board;
use crate::job::ClusterCodec;
use crate::net::protocol::{ControlService, Envelope, Reply, Request};
use crate::net::{Callers, Listener, Tls};
use ledger::Ledger;

/// A running scheduler. It stops when dropped.
#[derive(Debug)]
pub struct Scheduler {
    url: String,
    board: Board,
    _threads: ThreadPool,
}

struct SchedulerState {
    ballista: SchedulerServer<LogicalPlanNode, PhysicalPlanNode>,
    cluster: BallistaCluster,
    /// Decodes plans, and holds the settings that go to each task.
    context: Arc<SessionContext>,
    codec: Arc<ClusterCodec>,
    ledger: Mutex<Ledger>,
    board: Board,
    /// Wakes the dispatch loop when there may be a task to start.
    wake: Arc<Notify>,
    /// Whether it admits anyone.
    is_open: bool,
}

impl Scheduler {
    /// Listens on `address`, whose port may be 0, for [`Callers::Members`].
    pub async fn start(address: SocketAddr, tls: Option<Tls>, engine: Engine) -> Result<Self> {
        Self::start_for(Callers::Members, address, tls, engine).await
    }

    /// The same, for `callers`.
    pub async fn start_for(callers: Callers, address: SocketAddr, tls: Option<Tls>, engine: Engine) -> Result<Self> {
        let (threads, board) = (ThreadPool::new("swathe-scheduler", 2)?, Board::default());
        let url = threads.run(serve(address, tls, callers, engine, board.clone())).await?;
        Ok(Self { url, board, _threads: threads })
    }

    /// What clients and workers connect to.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// Its workers and jobs, for a dashboard.
    pub fn board(&self) -> &Board {
        &self.board
    }
}

async fn serve(
    address: SocketAddr,
    tls: Option<Tls>,
    callers: Callers,
    engine: Engine,
    board: Board,
) -> Result<String> {
    let is_open = callers == Callers::Anyone;
    if is_open {
        swathe_core::python::refuse_functions();
    }
    let listener = Listener::bind(address, tls, callers).await?;

    // With these, the rules that Ballista runs on each stage neither add partitions nor regroup a scan's files.
    let mut settings = engine
        .state
        .config()
        .clone()
        .with_target_partitions(1)
        .with_repartition_file_scans(false)
        .with_option_extension(BallistaConfig::default());
    // On one machine a shuffle crosses no network, so no processor time is spent on compressing it.
    let compression = if address.ip().is_loopback() { "none" } else { "lz4" };
    settings.options_mut().set(BALLISTA_SHUFFLE_COMPRESSION_CODEC, compression)?;
    let batch_rows = settings.batch_size().to_string();
    settings.options_mut().set(BALLISTA_SHUFFLE_SORT_BASED_BATCH_SIZE, &batch_rows)?;
    let codec = Arc::new(ClusterCodec::new(&engine));
    let session = SessionStateBuilder::new_from_existing(engine.state).with_config(settings.clone()).build();
    let context = Arc::new(SessionContext::new_with_state(session.clone()));

    let wake = Arc::new(Notify::new());
    let woken = Arc::clone(&wake);
    let config = SchedulerConfig {
        scheduling_policy: TaskSchedulingPolicy::PullStaged,
        override_physical_codec: Some(codec.clone()),
        on_work_available: Some(Arc::new(move |_| woken.notify_one())),
        // To cancel tasks Ballista would dial their workers, without TLS and in vain (#2780). No address is valid.
        override_create_grpc_client_endpoint: Some(Arc::new(|_| Ok(Endpoint::from_shared("")?))),
        // A result is kept until its client closes the call, however slowly it is read.
        finished_job_data_clean_up_interval_seconds: 0,
        finished_job_state_clean_up_interval_seconds: 0,
        ..SchedulerConfig::default()
    };
    let cluster = BallistaCluster::new_memory(
        "swathe",
        Arc::new(move |_| Ok(session.clone())),
        Arc::new(move || settings.clone()),
    );
    let ballista = create_scheduler(cluster.clone(), Arc::new(config)).await.map_err(BallistaError::into_datafusion)?;

    let ledger = Mutex::new(Ledger::new(board.clone()));
    let state = Arc::new(SchedulerState { ballista, cluster, context, codec, ledger, board, wake, is_open });
    tokio::spawn(Arc::clone(&state).dispatch());
    let control = ControlService(Arc::new(move |request, payload, replies| {
        Arc::clone(&state).answer(request, payload, replies).boxed()
    }));
    let url = listener.url();
    tokio::spawn(Listener::pinging_server().add_service(control).serve_with_incoming(listener.incoming()));
    Ok(url)
}

impl SchedulerState {
    async fn answer(self: Arc<Self>, request: Request, payload: Vec<u8>, replies: mpsc::Sender<Envelope>) {
        match request {
            Request::Workers => tokio::select! { () = replies.closed() => {}, () = self.list_workers(&replies) => {} },
            Request::Attach(worker) => self.attach(worker, &replies).await,
            Request::Done(report) => self.task_ended(report, &payload),
            Request::Replicated { worker, job, output, is_whole } => {
                self.update(&job, |job| job.outputs.end_replica(&output, &worker, is_whole));
            }
            Request::Unreadable(job, files) => self.update(&job, |job| job.suspect(files)),
            Request::Memory { worker, used } => self.board.update_worker(&worker, |worker| worker.memory_used = used),
            Request::Drain(worker) => self.ledger.lock().drain(&worker),
            Request::Run(submission) => self.run(submission, payload, &replies).await,
            Request::Cache(table) => {
                let _ = replies.send(Reply::Welcome.into()).await;
                replies.closed().await;
                self.ledger.lock().members.iter().for_each(|member| member.send(Reply::Uncache(table.clone()).into()));
            }
            Request::Rank(_) | Request::Peer => {}
        }
    }
}
