//! Runs statements for a person or a script: results on stdout, and progress, summaries and timing on stderr.

use std::fs::File;
use std::io::{IsTerminal, Write};
use std::net::Ipv4Addr;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use futures::FutureExt;
use futures::future::BoxFuture;
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use serde_json::json;
use swathe::internal::Dashboard;
use swathe::{Execution, Metrics, Session};

use crate::args::Options;
use crate::interrupt::{self, Interrupted, on_a_thread};
use crate::output::{Format, Printer, write_stdout};
use crate::{note, servers};

/// A statement that ends sooner shows no progress bar.
const QUIET_TIME: Duration = Duration::from_millis(500);
const REDRAW_INTERVAL: Duration = Duration::from_millis(100);
/// How long to wait for a cancelled statement to stop. Planning cannot be interrupted.
const TIME_TO_CANCEL: Duration = Duration::from_secs(2);

pub struct Statements {
    pub session: Session,
    pub format: Format,
    pub timing: bool,
    /// Set in the shell: whether each value is shown on a line of its own.
    pub is_expanded: Option<bool>,
    log: Option<File>,
    /// Listening since before the session began, for the first statement.
    early_signal: Option<BoxFuture<'static, Interrupted>>,
    _dashboard: Option<Dashboard>,
}

impl Statements {
    pub async fn start(options: &Options) -> Result<Self> {
        let create = |path| {
            File::create(path).with_context(|| format!("cannot write --metrics '{}'", std::path::Path::display(path)))
        };
        let log = options.metrics.as_deref().map(create).transpose()?;
        let session = options.session()?.build().await?;
        let dashboard = servers::session_dashboard(options, &session, Ipv4Addr::LOCALHOST.into()).await?;
        dashboard.iter().for_each(servers::announce);
        Ok(Self {
            session,
            format: options.format,
            timing: options.timing,
            is_expanded: None,
            log,
            early_signal: None,
            _dashboard: dashboard,
        })
    }

    /// A session makes its folder for spills as it starts, so a signal must not kill the process even then.
    pub async fn start_unless_signalled(options: &Options) -> Result<Self> {
        let mut signal = interrupt::next_signal()?.boxed();
        tokio::select! {
            biased;
            started = Self::start(options) => Ok(Self { early_signal: Some(signal), ..started? }),
            signal = &mut signal => Err(signal.into()),
        }
    }

    /// Runs one statement to its end, and prints its result for as long as anyone reads it.
    pub async fn run(&mut self, sql: &str) -> Result<Metrics> {
        let printer =
            self.is_expanded.map_or(Printer::new(self.format), |expanded| Printer::for_shell(self.format, expanded));
        self.run_to(sql, Some(printer), false).await.map(|(metrics, _)| metrics)
    }

    /// Runs a statement that no other follows. If it is a query, it stops once no one reads its result.
    pub async fn run_last(&mut self, sql: &str) -> Result<()> {
        self.run_to(sql, Some(Printer::new(self.format)), true).await.map(drop)
    }

    /// Runs one statement without printing its result, and returns its metrics and seconds.
    pub async fn measure(&mut self, sql: &str) -> Result<(Metrics, f64)> {
        self.run_to(sql, None, false).await
    }

    async fn run_to(&mut self, sql: &str, printer: Option<Printer>, may_stop: bool) -> Result<(Metrics, f64)> {
        let started = Instant::now();
        let signal = self.early_signal.take().map_or_else(|| interrupt::next_signal().map(FutureExt::boxed), Ok)?;
        let mut execution = self.session.execute(sql);
        let bar = ProgressBar::with_draw_target(Some(100), ProgressDrawTarget::hidden());
        let outcome = interrupt::unless(signal, drain(&mut execution, printer, may_stop, &bar)).await;
        bar.finish_and_clear();
        let (metrics, seconds) = (execution.metrics(), started.elapsed().as_secs_f64());
        if !matches!(outcome, Ok(true)) {
            let _ = tokio::time::timeout(TIME_TO_CANCEL, execution.cancel()).await;
            return outcome.map(|_| (metrics, seconds));
        }

        execution.summary().into_iter().for_each(note);
        if self.timing {
            note(format_args!("time: {seconds:.3} s"));
        }
        if let Some(log) = &mut self.log {
            let Metrics { rows, shuffle_bytes, spill_bytes, retries, gpu_operators, fallbacks, gpu, .. } = &metrics;
            let line = json!({
                "seconds": seconds, "rows": rows, "shuffle_bytes": shuffle_bytes, "spill_bytes": spill_bytes,
                "retries": retries, "gpu_operators": gpu_operators, "fallbacks": fallbacks, "stages": metrics.stages.len(),
                "tasks_redone": metrics.tasks_redone, "gpu": gpu, "files": metrics.files, "written_bytes": metrics.written_bytes,
            });
            log.write_all(format!("{line}\n").as_bytes()).context("cannot write to --metrics")?;
        }
        Ok((metrics, seconds))
    }
}

/// Whether the statement has reached its end. With `may_stop`, it is left once no one reads its rows.
async fn drain(
    execution: &mut Execution,
    mut printer: Option<Printer>,
    may_stop: bool,
    bar: &ProgressBar,
) -> Result<bool> {
    bar.set_style(ProgressStyle::with_template("{spinner} {bar:40} {pos:>3}% {elapsed} {msg}")?);
    let mut redraw = tokio::time::interval_at((Instant::now() + QUIET_TIME).into(), REDRAW_INTERVAL);
    loop {
        let batch = tokio::select! {
            batch = execution.next_batch() => batch?,
            _ = redraw.tick(), if !bar.is_finished() => {
                if bar.is_hidden() {
                    bar.set_draw_target(ProgressDrawTarget::stderr());
                }
                bar.set_position(((execution.progress() * 100.0) as u64).min(99));
                bar.set_message(execution.status().unwrap_or_default());
                continue;
            }
        };
        let ended = batch.is_none();
        if let (Some(schema), Some(mut current)) = (execution.schema(), printer.take()) {
            if std::io::stdout().is_terminal() && (ended || current.is_streaming()) {
                bar.finish_and_clear();
            }
            let text = match batch {
                Some(batch) => current.rows(&batch)?,
                None => current.end(&schema)?,
            };
            printer = print(text).await?.then_some(current);
            if printer.is_none() && may_stop {
                return Ok(ended);
            }
        }
        if ended {
            return Ok(true);
        }
    }
}

/// Writes on another thread, so that a blocked reader such as a pager does not delay signals.
async fn print(text: Vec<u8>) -> Result<bool> {
    if text.is_empty() {
        return Ok(true);
    }
    on_a_thread(move || write_stdout(&text)).await?
}
