//! A cluster that belongs to one process: a scheduler inside it, and workers on free loopback ports.
//!
//! A child worker lives as long as its standard input is open. The parent holds the only other end, so the child
//! cleans up and exits however the parent ends. One that dies before that is replaced.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, SocketAddr};
use std::process::{Child, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use datafusion::error::Result;
use swathe_core::{Error, Resources, failure};
use swathe_plan::Engine;

use crate::scratch::Scratch;
use crate::{Board, MakeEngine, Scheduler, Tls, Worker, WorkerOptions};

/// Holds a child's options, as JSON.
const CHILD_VARIABLE: &str = "SWATHE_CHILD_WORKER";
/// Begins the line in which a child reports how it started. JSON follows: its error, or null if it is ready.
const STARTED: &str = "swathe-worker-started:";
const TIME_TO_EXIT: Duration = Duration::from_secs(5);
const WATCH_INTERVAL: Duration = Duration::from_millis(500);
const FREE_PORT: SocketAddr = SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::LOCALHOST), 0);

/// Whether this executable calls [`serve_if_child`], and so can be started again as a worker.
static CAN_BE_CHILD: AtomicBool = AtomicBool::new(false);

/// In a child of a [`PrivateCluster`], serves as a worker and never returns. In any other process, lets private
/// clusters start this program again as their workers.
pub fn serve_if_child(make_engine: MakeEngine) {
    let Ok(options) = std::env::var(CHILD_VARIABLE) else { return CAN_BE_CHILD.store(true, Ordering::Relaxed) };
    let options = serde_json::from_str(&options).map_err(|error| failure!(InvalidInput, "{CHILD_VARIABLE}: {error}"));
    let worker = options.and_then(|options| futures::executor::block_on(Worker::start(options, make_engine)));
    let problem = worker.as_ref().err().map(Error::of);
    // The write fails if the parent has exited, in which case standard input is closed too.
    let _ = writeln!(std::io::stdout(), "\n{STARTED}{}", serde_json::json!(problem));
    if worker.is_ok() {
        let _ = std::io::copy(&mut std::io::stdin(), &mut std::io::sink());
    }
    drop(worker);
    std::process::exit(i32::from(problem.is_some()));
}

/// Dropping it ends its workers and removes their files.
#[derive(Debug)]
pub struct PrivateCluster {
    /// The thread that supervises the children. It stops them when the sender is dropped.
    supervisor: Option<(JoinHandle<()>, mpsc::Sender<()>)>,
    in_process: Vec<Worker>,
    scheduler: Scheduler,
}

impl PrivateCluster {
    /// Returns once all `count` workers have joined. Each gets `resources`.
    pub async fn start(
        count: usize,
        resources: &Resources,
        tls: Option<Tls>,
        engine: Engine,
        make_engine: MakeEngine,
    ) -> Result<Self> {
        let folder = tls.as_ref().map(|tls| tls.folder().to_path_buf());
        let scheduler = Scheduler::start(FREE_PORT, tls, engine).await?;
        let (url, resources) = (scheduler.url().to_string(), resources.clone());
        let options = move || WorkerOptions {
            cluster: url.clone(),
            tls: folder.clone(),
            is_insecure: false,
            address: FREE_PORT,
            advertise: None,
            resources: resources.clone(),
            name: WorkerOptions::new_name(),
        };
        let mut cluster = Self { supervisor: None, in_process: Vec::new(), scheduler };
        if !CAN_BE_CHILD.load(Ordering::Relaxed) {
            for _ in 0..count {
                cluster.in_process.push(Worker::start(options(), make_engine).await?);
            }
            return Ok(cluster);
        }
        let ((ready, started), (lease, ended)) = (tokio::sync::oneshot::channel(), mpsc::channel());
        let supervise = move || {
            let mut children = Vec::new();
            let spawned = (0..count).try_for_each(|_| ChildWorker::spawn(options()).map(|child| children.push(child)));
            let _ = ready.send(spawned.and_then(|()| children.iter_mut().try_for_each(ChildWorker::wait_until_ready)));
            while ended.recv_timeout(WATCH_INTERVAL) == Err(RecvTimeoutError::Timeout) {
                children.iter_mut().for_each(|child| child.replace_if_dead(&options));
            }
            // Every child is told to exit before any is waited for, so that they exit in parallel.
            children.iter_mut().for_each(|child| drop(child.process.stdin.take()));
        };
        cluster.supervisor = Some((std::thread::Builder::new().spawn(supervise)?, lease));
        started.await.map_err(|_| failure!(Cluster, "the workers could not be started"))?.map(|()| cluster)
    }

    /// What a client connects to.
    pub fn url(&self) -> String {
        self.scheduler.url().to_string()
    }

    /// Its workers and jobs, for a dashboard.
    pub fn board(&self) -> &Board {
        self.scheduler.board()
    }
}

impl Drop for PrivateCluster {
    fn drop(&mut self) {
        if let Some((supervisor, lease)) = self.supervisor.take() {
            drop(lease);
            let _ = supervisor.join();
        }
    }
}

#[derive(Debug)]
struct ChildWorker {
    process: Child,
    /// What follows [`STARTED`].
    started: mpsc::Receiver<Option<Error>>,
    /// Removes the folder of a child that was killed before it could do so itself.
    _scratch: Scratch,
}

impl ChildWorker {
    fn spawn(options: WorkerOptions) -> Result<Self> {
        let mut command = swathe_core::python::this_program()?;
        command
            .env(CHILD_VARIABLE, serde_json::json!(options).to_string())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped());
        // Ctrl-C goes to the terminal's whole process group, and is meant for the statement alone.
        #[cfg(unix)]
        std::os::unix::process::CommandExt::process_group(&mut command, 0);
        let mut process = command.spawn().map_err(|error| failure!(Cluster, "cannot start a worker: {error}"))?;
        let ((ready, started), output) = (mpsc::channel(), process.stdout.take());
        // What a user's functions print goes where the parent's own output does.
        std::thread::Builder::new().spawn(move || {
            let Some(mut output) = output.map(BufReader::new) else { return };
            let mut lines = output.by_ref().lines().map_while(Result::ok);
            let problem =
                lines.find_map(|line| serde_json::from_str::<Option<Error>>(line.strip_prefix(STARTED)?).ok());
            problem.into_iter().for_each(|problem| _ = ready.send(problem));
            drop(ready);
            for line in output.split(b'\n').map_while(Result::ok) {
                let _ = std::io::stdout().write_all(&[&line[..], b"\n"].concat());
            }
        })?;
        Ok(Self { process, started, _scratch: Scratch(options.scratch()) })
    }

    fn replace_if_dead(&mut self, options: impl Fn() -> WorkerOptions) {
        if matches!(self.process.try_wait(), Ok(Some(_)))
            && let Ok(fresh) = Self::spawn(options())
        {
            *self = fresh;
        }
    }

    fn wait_until_ready(&mut self) -> Result<()> {
        match self.started.recv().ok() {
            Some(None) => Ok(()),
            Some(Some(problem)) => Err(problem.into()),
            None => Err(failure!(Cluster, "a worker exited as it started")),
        }
    }
}

impl Drop for ChildWorker {
    fn drop(&mut self) {
        let asked = Instant::now();
        while matches!(self.process.try_wait(), Ok(None)) && asked.elapsed() < TIME_TO_EXIT {
            std::thread::sleep(Duration::from_millis(1));
        }
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
