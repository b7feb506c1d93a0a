//! A worker: it runs the tasks that its scheduler sends, and serves their shuffle files.
//!
//! It has two thread pools, so that heartbeats and shuffle reads never wait behind computation. On the control pool,
//! `attachment` follows the scheduler's messages and `jobs` tracks cancellation and files. Each `task` runs on the
//! compute pool.

mod attachment;
mod jobs;
mod task;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use datafusion::error::Result;
use futures::FutureExt;
use serde::{Deserialize, Serialize};
use swathe_core::pinned::accept_existing_copies;
use swathe_core::scratch::ScratchFolder;
use swathe_core::{Resources, ThreadPool, failure};
use swathe_plan::Engine;
use tokio::runtime::Handle;
use tokio::sync::{Notify, watch};

use crate::net::is_authenticated;
use crate::net::protocol::{ControlService, Link, Request, WorkerInfo};
use crate::net::{Callers, Dialer, Listener, Tls};
use crate::scratch::scratch_name;
use crate::tunnel::{Gateway, TunnelService};
use crate::{MakeEngine, peers, ranks, shuffle};

/// How to start a worker.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WorkerOptions {
    /// The scheduler's URL.
    pub cluster: String,
    /// The folder of certificates.
    pub tls: Option<PathBuf>,
    /// Whether it works for anyone where there is no TLS, and lets its ranks listen on the network.
    pub is_insecure: bool,
    /// Where to serve shuffles and results. The port may be 0.
    pub address: SocketAddr,
    /// The host at which others reach this worker, if not that of `address`.
    pub advertise: Option<String>,
    /// What the worker may use. It runs as many partitions at once as it has threads.
    pub resources: Resources,
    /// From [`Self::new_name`]. It names the worker's folder for shuffles and spills, and starts each of its ids.
    pub name: String,
}

impl WorkerOptions {
    /// A name that no other worker has.
    pub fn new_name() -> String {
        uuid::Uuid::new_v4().simple().to_string()
    }

    pub(crate) fn scratch(&self) -> PathBuf {
        std::env::temp_dir().join(scratch_name(&self.name))
    }
}

/// What a worker's tasks share.
#[derive(Debug)]
struct WorkerState {
    engine: Engine,
    compute: Handle,
    dialer: Dialer,
    scheduler: Link,
    scratch: PathBuf,
    /// Its `id` is the worker's name, to which each attachment adds a suffix.
    info: WorkerInfo,
    /// Notified when the worker is to drain.
    leave: Notify,
    /// Each running rank holds a receiver, as does the attachment to the scheduler. The worker has drained when none is
    /// left.
    drain_guards: watch::Sender<()>,
}

/// A running worker. Dropping it stops its tasks and removes its files.
#[derive(Debug)]
pub struct Worker {
    // Dropped in this order.
    _control: ThreadPool,
    _compute: ThreadPool,
    host: Arc<WorkerState>,
    _scratch: ScratchFolder,
}

impl Worker {
    /// Returns once the worker has attached to its scheduler.
    pub async fn start(options: WorkerOptions, make_engine: MakeEngine) -> Result<Self> {
        let gateway = Gateway::bind(&options.scratch())?;
        accept_existing_copies();
        let path = options.scratch();
        let failed = |error| failure!(Storage, "cannot create '{}': {error}; set TMPDIR", path.display());
        let scratch = ScratchFolder::create(path.clone()).map_err(failed)?;

        let engine = make_engine(&options.resources, Some(scratch.path()))?;
        // Heartbeats and shuffle reads must not wait behind computation.
        let control = ThreadPool::new("swathe-control", 2)?;
        let compute = ThreadPool::new("swathe-task", options.resources.threads)?;
        let host = control.run(serve(options, engine, gateway, compute.handle().clone())).await?;
        Ok(Self { _control: control, _compute: compute, host, _scratch: scratch })
    }

    /// Where it serves shuffles, as `host:port`.
    pub fn address(&self) -> String {
        self.host.info.address()
    }

    /// Takes no new job, and returns once no job or rank needs this worker or its files.
    pub async fn drain(&self) {
        self.host.leave.notify_one();
        self.host.drain_guards.closed().await;
    }
}

async fn serve(options: WorkerOptions, engine: Engine, gateway: Gateway, compute: Handle) -> Result<Arc<WorkerState>> {
    let (tls, scratch) = (options.tls.as_deref().map(Tls::open).transpose()?, options.scratch());
    let callers = Callers::of(tls.is_some(), false, options.is_insecure);
    let is_open = callers == Callers::Anyone || !is_authenticated(&options.cluster, tls.as_ref());
    if is_open {
        swathe_core::python::refuse_functions();
    }
    let listener = Listener::bind(options.address, tls.clone(), callers).await?;
    let host = options.advertise.unwrap_or_else(|| match listener.address() {
        SocketAddr::V4(bound) => bound.ip().to_string(),
        SocketAddr::V6(bound) => format!("[{}]", bound.ip()),
    });
    let info = WorkerInfo {
        id: options.name,
        host,
        port: listener.address().port(),
        slots: options.resources.threads,
        memory: options.resources.memory_limit as u64,
        gpu: engine.placement.device_name(),
        gpu_memory: engine.placement.device_memory(),
        is_insecure: options.is_insecure,
        is_open,
    };
    let dialer = Dialer { tls, checks_owner: !options.is_insecure, threads: Handle::current() };
    let drain_guards = watch::Sender::new(());
    gateway.serve(dialer.clone())?;
    engine.peer.connect(Some(info.address()), peers::PeerNetwork::through(&dialer));
    let server = Listener::pinging_server()
        .add_service(shuffle::service(&scratch))
        .add_service(TunnelService(scratch.clone()))
        .add_service(control(&engine, drain_guards.clone()));
    tokio::spawn(server.serve_with_incoming(listener.incoming()));

    let scheduler = Link::new(&options.cluster, &dialer)?;
    let host =
        Arc::new(WorkerState { engine, compute, dialer, scheduler, scratch, info, leave: Notify::new(), drain_guards });
    let first = host.attach_with_retries().await?;
    tokio::spawn(Arc::clone(&host).stay_attached(first, host.drain_guards.subscribe()));
    Ok(host)
}

fn control(engine: &Engine, drain_guards: watch::Sender<()>) -> ControlService {
    let (ranks, peer) = (Arc::clone(&engine.ranks), Arc::clone(&engine.peer));
    ControlService(Arc::new(move |request, payload, replies| match request {
        Request::Rank(orders) => {
            let keeps_the_worker_from_draining = drain_guards.subscribe();
            ranks::relay(ranks.start(orders), replies).map(|()| drop(keeps_the_worker_from_draining)).boxed()
        }
        Request::Peer => peers::answer(Arc::clone(&peer), payload, replies).boxed(),
        _ => async {}.boxed(),
    }))
}
