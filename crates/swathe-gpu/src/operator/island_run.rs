//! One run of an island: on the GPUs, and then on the CPU if they fail.
//!
//! A fallback must not repeat rows. An island that streams one input gives rows as it goes, and the CPU continues with
//! the rest of that input. Any other island buffers its result until it is complete, and the CPU starts from scratch.

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::execution_plan::reset_plan_states;
use datafusion::physical_plan::metrics::MetricBuilder;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use datafusion::physical_plan::{ExecutionPlanProperties, execute_stream};
use futures::stream::{self, BoxStream};
use futures::{Stream, StreamExt, TryStreamExt};
use parking_lot::Mutex;
use swathe_core::cache::CachedExec;
use swathe_core::{Plan, STACK_BYTES, describe_panic};
use tokio::runtime::Handle;
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use super::result_buffer::ResultBuffer;
use super::state::{IslandState, strict_error};
use crate::error::GpuError;
use crate::run::{Executor, Feed, Setting, slices};

pub(super) struct IslandRun {
    pub state: Arc<IslandState>,
    pub inputs: Vec<Plan>,
    pub context: Arc<TaskContext>,
    pub output: async_channel::Sender<Result<RecordBatch>>,
}

impl IslandRun {
    pub async fn run(&self) -> Result<()> {
        let Some((error, feed)) = self.on_gpus().await? else { return Ok(()) };
        let feed = match (error, feed) {
            (GpuError::Input(error), _) => return Err(error),
            (GpuError::Cancelled, feed) => {
                let error = futures::future::OptionFuture::from(feed.map(|(_, feed)| feed.error())).await.flatten();
                return Err(error.unwrap_or_else(|| DataFusionError::Execution(GpuError::Cancelled.to_string())));
            }
            (error, _) if self.state.strict => return Err(strict_error(&self.state.name(), &error)),
            (error, feed) => {
                if matches!(error, GpuError::Kernel(_)) && self.state.devices.should_warn() {
                    tracing::warn!("{error}; the CPU takes over");
                }
                *self.state.fallback.lock() = Some(error.to_string());
                feed.filter(|(input, _)| self.state.island.streamed == Some(*input))
            }
        };
        self.on_cpu(feed).await
    }

    async fn send(&self, batches: impl Stream<Item = Result<RecordBatch>>) -> Result<()> {
        let mut batches = std::pin::pin!(batches);
        while let Some(batch) = batches.try_next().await? {
            // The operator keeps a receiver for as long as this runs.
            let _ = self.output.send(Ok(batch)).await;
        }
        Ok(())
    }

    /// `None` on success. Otherwise why the GPUs did not finish, and the input that they were reading.
    async fn on_gpus(&self) -> Result<Option<(GpuError, Option<(usize, Feed)>)>> {
        let IslandState { island, schema, meter, metrics, ran, devices, .. } = &*self.state;
        let gpus = match devices.working(self.inputs.iter().any(|input| input.is::<CachedExec>())) {
            Ok(gpus) => gpus,
            Err(reason) => return Ok(Some((GpuError::Kernel(reason), None))),
        };
        let cancelled = CancellationToken::new();
        let _when_dropped = cancelled.clone().drop_guard();
        let has_offloaded = Arc::new(AtomicBool::new(false));
        let mut run = Executor::new(Setting {
            island: Arc::clone(island),
            inputs: self.inputs.clone(),
            context: Arc::clone(&self.context),
            gpus,
            meter: Arc::clone(meter),
            cancelled,
            spilled_bytes: MetricBuilder::new(metrics).spilled_bytes(0),
            has_offloaded: Arc::clone(&has_offloaded),
        });
        let ((sender, mut parts), (ended, end)) = (mpsc::channel(1), oneshot::channel());
        let (own_schema, runtime) = (Arc::clone(schema), Handle::current());
        // It gets a thread of its own. On one of the runtime's blocking threads, it could deadlock waiting for another.
        std::thread::Builder::new().name("swathe-gpu".into()).stack_size(STACK_BYTES).spawn(
            swathe_core::cancellation::inherited(move || {
                let _inside = runtime.enter();
                let outcome = catch_unwind(AssertUnwindSafe(|| run.finish(&own_schema, sender)));
                let outcome = outcome.unwrap_or_else(|panic| Err(GpuError::Input(describe_panic(&*panic))));
                let _ = ended.send(outcome.err().map(|error| (error, run.interrupted)));
            }),
        )?;

        let clock = MetricBuilder::new(metrics).elapsed_compute(0);
        let timer = clock.timer();
        let mut buffer = ResultBuffer::new(Arc::clone(schema), &self.context, metrics);
        while let Some(part) = parts.recv().await {
            let batches = slices(part.clone(), self.context.session_config().batch_size());
            if island.streamed.is_some() && !has_offloaded.load(Ordering::Relaxed) {
                ran.store(true, Ordering::Relaxed);
                self.send(stream::iter(batches).map(Ok)).await?;
            } else {
                buffer.push(&part, batches)?;
            }
        }
        let failed = end.await.unwrap_or(Some((GpuError::Cancelled, None)));
        timer.done();
        if failed.is_none() {
            island.estimated_work.into_iter().for_each(|work| devices.calibrator.correct(work, &meter.lock()));
            ran.store(true, Ordering::Relaxed);
            self.send(buffer.release()).await?;
        }
        // The rows that were buffered are lost, so no input can be taken up where it stopped.
        let is_of_use =
            |error: &GpuError| matches!(error, GpuError::Cancelled) || !has_offloaded.load(Ordering::Relaxed);
        Ok(failed.map(|(error, feed)| {
            let feed = feed.filter(|_| is_of_use(&error));
            (error, feed)
        }))
    }

    async fn on_cpu(&self, interrupted: Option<(usize, Feed)>) -> Result<()> {
        let mut inputs = self.inputs.clone();
        for (position, input) in inputs.iter_mut().enumerate() {
            if interrupted.as_ref().is_none_or(|(still_running, _)| *still_running != position) {
                *input = reset_plan_states(Arc::clone(input))?;
            }
        }
        if let Some((position, feed)) = interrupted {
            let (schema, order) = (inputs[position].schema(), inputs[position].output_ordering().cloned());
            let rest = |batches| Arc::new(RemainingRows(Arc::clone(&schema), Mutex::new(Some(batches)))) as _;
            let partitions = feed.rest().await?.into_iter().map(rest).collect();
            inputs[position] = Arc::new(StreamingTableExec::try_new(schema, partitions, None, order, false, None)?);
        }
        let mut cpu_plan = self.state.island.on_cpu(&inputs)?;
        if let Some(order) = cpu_plan.output_ordering().cloned() {
            cpu_plan = Arc::new(SortPreservingMergeExec::new(order, cpu_plan));
        }
        *self.state.cpu_plan.lock() = Some(Arc::clone(&cpu_plan));
        self.send(execute_stream(cpu_plan, Arc::clone(&self.context))?).await
    }
}

/// The rows of one partition that the GPUs did not process.
struct RemainingRows(SchemaRef, Mutex<Option<BoxStream<'static, Result<RecordBatch>>>>);

impl fmt::Debug for RemainingRows {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("RemainingRows")
    }
}

impl PartitionStream for RemainingRows {
    fn schema(&self) -> &SchemaRef {
        &self.0
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        Box::pin(RecordBatchStreamAdapter::new(Arc::clone(&self.0), stream::iter(self.1.lock().take()).flatten()))
    }
}
