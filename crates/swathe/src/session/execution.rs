use std::panic::AssertUnwindSafe;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use futures::{FutureExt, Stream, TryStreamExt};
use swathe_core::{describe_panic, lost_its_input};
use swathe_table::at_one_moment;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;

use crate::run::Runner;
use crate::run::metrics::Tracker;
use crate::{Metrics, Result, Session};
use swathe_core::cancellation::{self, CancellationToken};
use swathe_sql::{BoundStatement, text_causes};

/// A statement runs at most this many batches ahead of its reader.
const BATCHES_AHEAD: usize = 2;
/// The most attempts at a statement whose table is overwritten, or whose partitions are lost, before its first row.
pub(crate) const ATTEMPTS: usize = 5;

/// What an execution runs.
#[derive(Clone)]
pub(crate) enum StatementSource {
    Sql(String),
    /// A bound statement, with the SQL that it came from, if any.
    Bound(Box<BoundStatement>, Option<String>),
    /// The runs of a prepared statement, with its SQL.
    Batch(Vec<BoundStatement>, String),
}

/// A running statement, as a stream of its batches. Dropping it cancels the statement.
#[must_use = "a statement is cancelled when its execution is dropped"]
pub struct Execution {
    batches: mpsc::Receiver<Result<RecordBatch>>,
    task: JoinHandle<()>,
    cancelled: CancellationToken,
    pub(crate) tracker: Arc<Tracker>,
    _session: Session,
}

/// Finishes a tracker when dropped.
struct Finishes(Arc<Tracker>);

impl Drop for Finishes {
    fn drop(&mut self) {
        self.0.finish();
    }
}

impl Session {
    /// Starts one statement of any kind, with progress and metrics. Errors come from the stream.
    pub fn execute(&self, sql: &str) -> Execution {
        Execution::start(self, StatementSource::Sql(sql.to_string()))
    }
}

impl Execution {
    pub(crate) fn start(session: &Session, work: StatementSource) -> Self {
        let (sender, batches) = mpsc::channel(BATCHES_AHEAD);
        let statement = match &work {
            StatementSource::Sql(sql) | StatementSource::Bound(_, Some(sql)) | StatementSource::Batch(_, sql) => {
                sql.clone()
            }
            StatementSource::Bound(bound, None) => bound.outline(),
        };
        let (runner, tracker) = (Arc::clone(&session.runner), session.runner.track(statement));
        let (shared, cancelled) = (Arc::clone(&tracker), runner.closed.child_token());
        let stops_calls = cancelled.clone().drop_guard();
        let task = session.threads().handle().spawn(cancellation::scope(cancelled.clone(), async move {
            // The tracker outlives the statement, and must not keep its plan.
            let finishes = Finishes(shared);
            let work = AssertUnwindSafe(produce(&runner, work, &finishes.0, &sender)).catch_unwind();
            let work = work.map(|outcome| outcome.unwrap_or_else(|panic| Err(describe_panic(&*panic))));
            let work =
                runner.closed.run_until_cancelled(work).map(|outcome| outcome.unwrap_or_else(|| runner.check_open()));
            let outcome = runner.watch(&finishes.0, work.boxed()).await;
            drop((finishes, stops_calls));
            if let Err(error) = outcome {
                let _ = sender.send(Err(error.into())).await;
            }
        }));
        Self { batches, task, cancelled, tracker, _session: session.clone() }
    }

    /// The next batch, or `None` at the end. It saves importing the `Stream` trait.
    pub async fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        self.try_next().await
    }

    /// The columns of the result. They are known by the first batch or the end, whichever comes first. A statement
    /// that has no result, such as COPY, never has any.
    pub fn schema(&self) -> Option<SchemaRef> {
        self.tracker.state.lock().schema.clone()
    }

    /// A rough share of the work that is done, from 0 to 1.
    pub fn progress(&self) -> f64 {
        self.tracker.progress()
    }

    /// What a statement that fits features or trains a model is doing, such as the round and its metric.
    pub fn status(&self) -> Option<String> {
        self.tracker.status()
    }

    /// What a statement with no result has done, in words, once it has ended.
    pub fn summary(&self) -> Option<String> {
        self.tracker.state.lock().summary.clone()
    }

    /// What the statement did.
    pub fn metrics(&self) -> Metrics {
        self.tracker.metrics()
    }

    /// Cancels the statement, and waits until a write that it had begun is removed.
    pub async fn cancel(mut self) {
        self.task.abort();
        self.cancelled.cancel();
        let _ = (&mut self.task).await;
    }
}

async fn produce(
    runner: &Arc<Runner>,
    work: StatementSource,
    tracker: &Tracker,
    sender: &mpsc::Sender<Result<RecordBatch>>,
) -> datafusion::error::Result<()> {
    for _ in 1..ATTEMPTS {
        match at_one_moment(attempt(runner, work.clone(), tracker, sender)).await {
            Err(error) if lost_its_input(&error) && tracker.state.lock().rows == 0 => {}
            outcome => return outcome,
        }
    }
    at_one_moment(attempt(runner, work, tracker, sender)).await
}

async fn attempt(
    runner: &Arc<Runner>,
    work: StatementSource,
    tracker: &Tracker,
    sender: &mpsc::Sender<Result<RecordBatch>>,
) -> datafusion::error::Result<()> {
    let bound = match work {
        StatementSource::Sql(sql) => swathe_sql::plan(&runner.binding_state(), &sql).await?,
        StatementSource::Bound(bound, _) => *bound,
        StatementSource::Batch(runs, _) => return runner.run_batch(runs, tracker).boxed().await,
    };
    let rows = bound.rows().cloned();
    send_rows(runner, bound, tracker, sender).await.map_err(|error| text_causes::in_plan(error, rows.as_ref()))
}

async fn send_rows(
    runner: &Runner,
    bound: BoundStatement,
    tracker: &Tracker,
    sender: &mpsc::Sender<Result<RecordBatch>>,
) -> datafusion::error::Result<()> {
    let Some(mut batches) = runner.run(bound, tracker).await? else { return Ok(()) };
    tracker.state.lock().schema = Some(batches.schema());
    while let Some(batch) = batches.try_next().await? {
        tracker.state.lock().rows += batch.num_rows() as u64;
        if batch.num_rows() > 0 && sender.send(Ok(batch)).await.is_err() {
            break;
        }
    }
    Ok(())
}

impl Stream for Execution {
    type Item = Result<RecordBatch>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.batches.poll_recv(context)
    }
}

impl Drop for Execution {
    fn drop(&mut self) {
        self.task.abort();
        self.cancelled.cancel();
    }
}
