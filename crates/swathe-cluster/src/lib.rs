//! Runs a physical plan on a cluster: the client, the scheduler, the workers and their dashboard.
//!
//! This is the only crate that names Ballista, which keeps each job's graph of stages and defines the layout of shuffle
//! files, and reruns the tasks whose files are lost. Connections and task placement are Swathe's own. A query goes this
//! way:
//!
//! 1. `job` cuts the plan into fragments at its exchanges, and encodes them.
//! 2. `client` submits the job, and submits it again if the scheduler is lost.
//! 3. `scheduler` asks [`placement`] which worker should run each partition that is ready, and sends it a task.
//! 4. `worker` runs the task and writes its output through `shuffle`, from where later tasks fetch it.
//! 5. `client` fetches the last stage's output in the same way.
//!
//! `net` has the connections, TLS and the control protocol. `peers` and `ranks` carry the calls that go straight to a
//! worker, for materialised partitions and for gang-scheduled programs, and `tunnel` the bytes between ranks that
//! train. `private` starts a cluster on this machine for one session, and `dashboard` shows what runs.

mod client;
mod dashboard;
mod job;
mod net;
mod peers;
pub mod placement;
mod private;
mod ranks;
mod scheduler;
mod scratch;
mod shuffle;
mod tunnel;
mod worker;

pub use client::{CacheLease, Client, JobLog};
pub use dashboard::{Board, Dashboard, Ending, LocalJob};
pub use job::Job;
pub use net::{Callers, Listener, Tls, Token, create_certificates};
pub use private::{PrivateCluster, serve_if_child};
pub use scheduler::Scheduler;
pub use tunnel::open_tunnel;
pub use worker::{Worker, WorkerOptions};

/// Builds a process's engine from its resources and its scratch folder.
pub type MakeEngine =
    fn(&swathe_core::Resources, Option<&std::path::Path>) -> datafusion::error::Result<swathe_plan::Engine>;
