//! Tells blocking code that its statement has been cancelled.
//!
//! A task is cancelled by dropping it at its next `await`, which code that waits for another process never reaches. So a
//! statement's tasks carry a token, and every task that DataFusion spawns from them inherits it.

use std::any::Any;

use datafusion::common::runtime::{JoinSetTracer, set_join_set_tracer};
use futures::FutureExt;
use futures::future::BoxFuture;
pub use tokio_util::sync::CancellationToken;

tokio::task_local! {
    static CURRENT: CancellationToken;
}

type Output = Box<dyn Any + Send>;

struct Inherit;

impl JoinSetTracer for Inherit {
    fn trace_future(&self, task: BoxFuture<'static, Output>) -> BoxFuture<'static, Output> {
        match CURRENT.try_get() {
            Ok(token) => CURRENT.scope(token, task).boxed(),
            Err(_) => task,
        }
    }

    fn trace_block(&self, work: Box<dyn FnOnce() -> Output + Send>) -> Box<dyn FnOnce() -> Output + Send> {
        Box::new(inherited(work))
    }
}

fn pass_tokens_on() {
    // It fails after the first call, or if the program has a tracer of its own.
    let _ = set_join_set_tracer(&Inherit);
}

/// Runs `work`, and the tasks that it spawns, under `token`.
pub fn scope<F: Future>(token: CancellationToken, work: F) -> impl Future<Output = F::Output> {
    pass_tokens_on();
    CURRENT.scope(token, work)
}

/// The same for a call.
pub fn within<T>(token: &CancellationToken, work: impl FnOnce() -> T) -> T {
    pass_tokens_on();
    CURRENT.sync_scope(token.clone(), work)
}

/// `work`, to be run on another thread under the caller's token.
pub fn inherited<T>(work: impl FnOnce() -> T) -> impl FnOnce() -> T {
    let token = CURRENT.try_get().unwrap_or_default();
    move || CURRENT.sync_scope(token, work)
}

/// Whether the caller's statement has been cancelled.
pub fn is_cancelled() -> bool {
    CURRENT.try_with(CancellationToken::is_cancelled).unwrap_or(false)
}
