//! Submits one part of a job, and submits it again if the scheduler is lost before any row has been returned.

use std::sync::Arc;
use std::time::{Duration, Instant};

use datafusion::arrow::array::RecordBatch;
use datafusion::error::Result;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::StreamExt;
use parking_lot::Mutex;
use swathe_core::batches::batch_of;
use swathe_core::{describe, fail};
use swathe_plan::Engine;

use super::result::{JobError, ResultReader};
use super::{Client, JobLog, RETRY_INTERVAL};
use crate::dashboard::for_display;
use crate::job::Part;
use crate::net::protocol::{Request, Submission};

/// Bounded, since the job may be what crashes the scheduler.
const MAX_ATTEMPTS: usize = 10;
const WAIT_FOR_SCHEDULER: Duration = Duration::from_secs(15);

impl Client {
    pub(super) async fn run_part(
        &self,
        part: &Part,
        (position, parts): (usize, usize),
        engine: &Engine,
        log: &Mutex<JobLog>,
    ) -> Result<SendableRecordBatchStream> {
        let mut submission = Submission { statement: for_display(&log.lock().statement), attempt: 1 };
        let progress = |done: f64| log.lock().progress = (position as f64 + done) / parts as f64;
        let result = loop {
            let plan = part.encode(engine)?;
            let attempt = async {
                let replies =
                    self.link.call(&Request::Run(submission.clone()), plan).await.map_err(JobError::Scheduler)?;
                ResultReader::open(self, replies, engine, &progress).await
            };
            let cause = match attempt.await {
                Ok(result) => break result,
                Err(JobError::Failed(error)) => return Err(error),
                Err(JobError::Scheduler(error)) => self.await_scheduler().await.map(|()| describe(&error))?,
            };
            if submission.attempt == MAX_ATTEMPTS {
                return fail!(
                    Cluster,
                    "the statement was started {MAX_ATTEMPTS} times and never finished; the last time, {cause}"
                );
            }
            tracing::warn!("{cause}; the statement starts again");
            submission.attempt += 1;
            log.lock().restarts += 1;
        };
        log.lock().stages.extend(result.stages.iter().cloned());

        let (schema, planned) = (part.root.plan.schema(), part.root.plan.schema());
        // A worker infers nullability for itself, so its schema can differ from the planned one.
        let as_planned = move |batch: Result<RecordBatch>| {
            let (_, columns, rows) = batch?.into_parts();
            batch_of(&planned, columns, rows)
        };
        let batches = result.into_batches(Arc::clone(&log.lock().redone_later));
        Ok(Box::pin(RecordBatchStreamAdapter::new(schema, batches.map(as_planned))))
    }

    async fn await_scheduler(&self) -> Result<()> {
        let started = Instant::now();
        loop {
            tokio::time::sleep(RETRY_INTERVAL).await;
            match self.link.greet(&Request::Workers).await {
                Ok(_) => return Ok(()),
                Err(error) if started.elapsed() > WAIT_FOR_SCHEDULER => {
                    let seconds = WAIT_FOR_SCHEDULER.as_secs();
                    return fail!(
                        Cluster,
                        "the scheduler was lost, and is not back after {seconds} s: {}",
                        describe(&error)
                    );
                }
                Err(_) => {}
            }
        }
    }
}
