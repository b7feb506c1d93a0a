//! Ctrl-C and SIGTERM. A signal drops the running future, which stops workers and removes unfinished writes.

use anyhow::Result;
use tokio::signal::unix::{SignalKind, signal};

/// The error of work that a signal ended.
#[derive(Debug, PartialEq, Eq)]
pub struct Interrupted(SignalKind);

impl Interrupted {
    pub fn is_ctrl_c(&self) -> bool {
        self.0 == SignalKind::interrupt()
    }

    /// The exit status that a shell gives a command killed by this signal.
    pub fn exit_status(&self) -> u8 {
        128 + self.0.as_raw_value() as u8
    }
}

impl std::fmt::Display for Interrupted {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("cancelled")
    }
}

impl std::error::Error for Interrupted {}

/// Completes at the first Ctrl-C or SIGTERM after this call.
pub fn next_signal() -> Result<impl Future<Output = Interrupted>> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => Interrupted(SignalKind::interrupt()),
            _ = terminate.recv() => Interrupted(SignalKind::terminate()),
        }
    })
}

pub async fn unless_signalled<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    unless(next_signal()?, work).await
}

pub async fn unless<T>(signal: impl Future<Output = Interrupted>, work: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::select! {
        signal = signal => Err(signal.into()),
        outcome = work => outcome,
    }
}

/// Runs blocking `work` on a thread that does not keep the process from ending.
pub async fn on_a_thread<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T> {
    let (sender, result) = tokio::sync::oneshot::channel();
    std::thread::spawn(move || sender.send(work()));
    Ok(result.await?)
}
