//! Runs a user's function on all ranks at once, as in MPI.
//!
//! 1. `supervisor`, in the client, sends a [`RankSpec`] to the worker of each rank.
//! 2. `starter`, on that worker, runs the function on a thread of its own.
//! 3. `transport` carries the ranks' messages, through mailboxes in each process's store.
//!
//! Each rank sends the supervisor a [`Report`] when it ends or has waited long, from which deadlocks are detected.

mod starter;
mod supervisor;
mod transport;

use serde::{Deserialize, Serialize};
use swathe_core::{Error, gang};

pub use starter::Starter;
pub use supervisor::check_ranks;
pub(crate) use supervisor::supervise;

use crate::channel::{Channel, SentCounts};
use crate::run::FunctionInput;
use crate::store::Slice;
use crate::wire::Shared;

/// The prefix that marks a start message as one for `spmd`. The rest is a [`RankSpec`] in Base64.
const SPEC_PREFIX: &str = "spmd:";

/// Everything that a worker needs to run one rank.
#[derive(Serialize, Deserialize)]
struct RankSpec {
    /// The lease that holds the result and the ranks' mailboxes.
    lease: u64,
    rank: usize,
    /// The address of every rank's worker, or `None` for the client.
    sites: Shared<Vec<Option<String>>>,
    input: FunctionInput,
}

/// What a rank tells the supervisor.
#[derive(Serialize, Deserialize)]
enum Report {
    /// The rank has been blocked in `call` for a while, having received `received` messages on `channel`.
    Waiting {
        call: String,
        channel: Channel,
        received: u64,
        sent: SentCounts,
    },
    Done(Vec<Slice>, SentCounts),
    Failed(Error),
}

impl gang::Report for Report {
    fn failure(&self) -> Option<&Error> {
        if let Self::Failed(cause) = self { Some(cause) } else { None }
    }

    fn is_last(&self) -> bool {
        !matches!(self, Self::Waiting { .. })
    }
}
