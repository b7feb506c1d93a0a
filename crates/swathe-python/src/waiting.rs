//! Runs Swathe's work while other Python threads go on, with Ctrl-C and a progress bar.

use std::sync::LazyLock;
use std::time::{Duration, Instant};

use futures::FutureExt;
use futures::future::BoxFuture;
use pyo3::prelude::*;
use swathe::internal::{STACK_BYTES, ThreadPool, until_stopped};
use swathe::{ErrorKind, Session};

use crate::errors::{exception, raised};

const TICK: Duration = Duration::from_millis(100);
/// Work that ends sooner shows no progress bar.
const QUIET_TIME: Duration = Duration::from_millis(500);

/// The thread that drives timers, and the process that it is in.
static TIMERS: LazyLock<(Option<ThreadPool>, u32)> =
    LazyLock::new(|| (ThreadPool::new("swathe-python", 1).ok(), std::process::id()));

/// Whether this process was forked from one that uses Swathe, and so lacks its threads.
pub fn is_forked() -> bool {
    TIMERS.1 != std::process::id()
}

/// Waits for `work`. If a signal handler raises, as Ctrl-C's does, `work` is dropped, which cancels it. `watched` is the
/// session that it runs in, and whether to show its progress.
pub fn wait<T: Send>(py: Python<'_>, watched: Option<(&Session, bool)>, mut work: BoxFuture<'_, T>) -> PyResult<T> {
    if is_forked() {
        let advice = "a forked process cannot use Swathe; give multiprocessing the start method 'spawn'";
        return Err(exception(ErrorKind::Unsupported, advice));
    }
    let timers = TIMERS.0.as_ref().ok_or_else(|| exception(ErrorKind::Internal, "cannot start a thread"))?.handle();
    let (started, mut bar) = (Instant::now(), None);
    let outcome = loop {
        let a_while = async { tokio::time::timeout(TICK, &mut work).await };
        if let Ok(done) = py.detach(|| timers.block_on(a_while)) {
            break Ok(done);
        }
        let shown = watched.filter(|(_, shows)| *shows && started.elapsed() > QUIET_TIME);
        if let Err(error) = py.check_signals().and_then(|()| shown.map_or(Ok(()), |(of, _)| redraw(py, &mut bar, of))) {
            // An unfinished write is removed before the program can exit.
            py.detach(|| {
                drop(work);
                watched.into_iter().for_each(|(session, _)| timers.block_on(until_stopped(session).boxed()));
            });
            break Err(error);
        }
    };
    bar.map(|bar| bar.call_method0("close")).transpose()?;
    outcome
}

fn redraw<'py>(py: Python<'py>, bar: &mut Option<Bound<'py, PyAny>>, session: &Session) -> PyResult<()> {
    if bar.is_none() {
        *bar = Some(py.import("swathe._progress")?.call_method0("Bar")?);
    }
    let progress = py.detach(|| session.progress());
    bar.iter().try_for_each(|bar| bar.call_method1("update", progress.clone()).map(drop))
}

/// Runs a step that builds a plan, on a thread whose stack holds the deepest expression.
pub fn plan<T: Send>(py: Python<'_>, step: impl FnOnce() -> swathe::Result<T> + Send) -> PyResult<T> {
    let thread = std::thread::Builder::new().stack_size(STACK_BYTES);
    let outcome = py.detach(|| std::thread::scope(|scope| thread.spawn_scoped(scope, step).map(|step| step.join())))?;
    outcome
        .map_err(|_| exception(ErrorKind::Internal, "the planner panicked; set SWATHE_LOG=warn to see where"))?
        .map_err(raised)
}
