//! Makes an [`Operator`] a node of a DataFusion plan.
//!
//! An operator is one async function that reads its inputs and pushes batches to an [`Output`]. [`CpuExec`] turns that
//! function into a stream, and adds the metrics and the EXPLAIN text.

use std::fmt::{self, Debug};
use std::sync::Arc;
use std::task::Poll;
use std::time::{Duration, Instant};

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::Statistics;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::execution::{SendableRecordBatchStream, TaskContext, TryEmitter, async_try_stream};
use datafusion::physical_plan::metrics::{Count, ExecutionPlanMetricsSet, MetricBuilder, MetricsSet, Time};
use datafusion::physical_plan::statistics::StatisticsArgs;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use futures::future::BoxFuture;
use futures::{Stream, StreamExt, TryStreamExt, stream};
use swathe_core::Plan;
use swathe_core::buffer::{BatchBuffer, Buffered, share_of_memory};

use crate::Expr;
use crate::batches::{BatchSize, Coalescer, copied};

const TIME_SLICE: Duration = Duration::from_millis(2);

pub(crate) trait Operator: Debug + Send + Sync + 'static {
    /// Computes one partition, and pushes its rows to `output`.
    fn run<'a>(&'a self, task: &'a OperatorTask, output: &'a mut Output) -> BoxFuture<'a, Result<()>>;

    /// Text that EXPLAIN appends to the lines of the replaced operators.
    fn explain_suffix(&self) -> String {
        String::new()
    }
}

/// What an operator needs in order to compute one partition.
#[derive(Clone)]
pub(crate) struct OperatorTask {
    pub partition: usize,
    pub context: Arc<TaskContext>,
    pub inputs: Vec<Plan>,
    pub metrics: ExecutionPlanMetricsSet,
    pub spilled_bytes: Count,
    /// The time spent polling the inputs, which does not count as this operator's compute time.
    waited: Time,
}

impl OperatorTask {
    pub fn batch_rows(&self) -> usize {
        self.context.session_config().batch_size()
    }

    pub fn batch_size(&self) -> BatchSize {
        BatchSize::of(self.context.session_config())
    }

    /// A place for rows that have to wait. They may take a twelfth of the memory limit.
    pub fn buffer(&self, name: &str) -> WaitingRows {
        let runtime = self.context.runtime_env();
        let buffer = BatchBuffer::new(name, share_of_memory(&runtime, 12), runtime);
        WaitingRows { buffer, spilled_bytes: self.spilled_bytes.clone(), batches: Vec::new() }
    }

    pub fn memory(&self, name: &str) -> MemoryReservation {
        MemoryConsumer::new(name).with_can_spill(true).register(self.context.memory_pool())
    }

    /// Starts one partition of an input.
    pub fn read(&self, input: usize, partition: usize) -> Result<impl Stream<Item = Result<RecordBatch>> + use<>> {
        Ok(timed(self.inputs[input].execute(partition, Arc::clone(&self.context))?, self.waited.clone()))
    }
}

/// Batches in order, of which the later ones may have been spilled.
pub(crate) struct WaitingRows {
    buffer: BatchBuffer,
    spilled_bytes: Count,
    batches: Vec<Buffered>,
}

impl WaitingRows {
    pub fn push(&mut self, batch: &RecordBatch) -> Result<()> {
        if batch.num_rows() > 0 {
            let kept = self.buffer.keep(batch)?;
            self.spilled_bytes.add(kept.spilled_bytes());
            self.batches.push(kept);
        }
        Ok(())
    }

    /// The spill file is removed once the result is dropped.
    pub fn take(&mut self) -> Vec<Buffered> {
        self.buffer = self.buffer.clone();
        std::mem::take(&mut self.batches)
    }
}

/// Adds the time spent polling `batches` to `time`, and yields the thread after each [`TIME_SLICE`]. Tokio would yield
/// only after 128 batches, each of which may take milliseconds. A short statement would then wait that long at every
/// step.
fn timed<S: Stream + Unpin>(mut batches: S, time: Time) -> impl Stream<Item = S::Item> + Unpin {
    let mut running_since = None;
    stream::poll_fn(move |context| {
        let started = Instant::now();
        let next = if started - *running_since.get_or_insert(started) < TIME_SLICE {
            batches.poll_next_unpin(context)
        } else {
            // The first poll of `yield_now` is always pending. It wakes this task after the others have run.
            let _ = std::pin::pin!(tokio::task::yield_now()).poll(context);
            Poll::Pending
        };
        running_since = running_since.filter(|_| next.is_ready());
        time.add_elapsed(started);
        next
    })
}

/// Where an operator sends its batches. Small ones are coalesced, and the order of the rows is kept.
pub(crate) struct Output {
    pub schema: SchemaRef,
    emitter: TryEmitter<RecordBatch, DataFusionError>,
    size: BatchSize,
    small: Coalescer,
}

impl Output {
    pub fn new(schema: SchemaRef, size: BatchSize, emitter: TryEmitter<RecordBatch, DataFusionError>) -> Self {
        Self { small: Coalescer::new(Arc::clone(&schema), size), schema, emitter, size }
    }

    pub async fn push(&mut self, batch: RecordBatch) -> Result<()> {
        for ready in self.small.push(batch)? {
            self.emitter.emit(ready).await;
        }
        Ok(())
    }

    /// Pushes `all` in batches. They are copies, because an operator that is given a slice counts the whole underlying
    /// buffer against the memory limit.
    pub async fn push_large(&mut self, all: RecordBatch) -> Result<()> {
        if all.num_rows() <= self.size.rows_like(&all) {
            return self.push(all).await;
        }
        for rows in self.size.slices(all) {
            self.push(copied(&rows)?).await?;
        }
        Ok(())
    }

    pub async fn flush(&mut self) -> Result<()> {
        if let Some(rest) = self.small.take()? {
            self.emitter.emit(rest).await;
        }
        Ok(())
    }
}

/// A plan node that runs an [`Operator`] in place of one or more of DataFusion's operators.
#[derive(Clone, Debug)]
pub(crate) struct CpuExec {
    operator: Arc<dyn Operator>,
    /// The operators that this node replaces, from the top down. The first one supplies its properties.
    replaced: Vec<Plan>,
    /// Set if the node was added to the plan and replaces nothing. `replaced` then holds its input.
    own_name: Option<&'static str>,
    inputs: Vec<Plan>,
    metrics: ExecutionPlanMetricsSet,
}

impl CpuExec {
    pub fn replacing(replaced: &[&Plan], operator: impl Operator, inputs: Vec<Plan>) -> Plan {
        let replaced = replaced.iter().copied().cloned().collect();
        Arc::new(Self { operator: Arc::new(operator), replaced, own_name: None, inputs, metrics: Default::default() })
    }

    /// Adds a node above `input` that only filters its rows.
    pub fn above(input: Plan, name: &'static str, operator: impl Operator) -> Plan {
        let (operator, replaced) = (Arc::new(operator), vec![Arc::clone(&input)]);
        Arc::new(Self { operator, replaced, own_name: Some(name), inputs: vec![input], metrics: Default::default() })
    }
}

impl DisplayAs for CpuExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        if let Some(name) = self.own_name {
            return f.write_str(name);
        }
        for (depth, original) in self.replaced.iter().enumerate() {
            write!(f, "{}{}", if depth > 0 { "\n" } else { "" }, "  ".repeat(depth))?;
            original.fmt_as(format, f)?;
        }
        f.write_str(&self.operator.explain_suffix())
    }
}

impl ExecutionPlan for CpuExec {
    fn name(&self) -> &str {
        self.own_name.unwrap_or(self.replaced[0].name())
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.replaced[0].properties()
    }

    fn children(&self) -> Vec<&Plan> {
        self.inputs.iter().collect()
    }

    fn apply_expressions(&self, _: &mut dyn FnMut(&Expr) -> Result<TreeNodeRecursion>) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, inputs: Vec<Plan>) -> Result<Plan> {
        Ok(Arc::new(Self { inputs, ..Self::clone(&self) }))
    }

    /// A scan reports the statistics of its rows before filtering, because progress is measured in scanned rows.
    fn statistics_from_inputs(&self, inputs: &[Arc<Statistics>], args: &StatisticsArgs) -> Result<Arc<Statistics>> {
        match self.replaced.last().filter(|_| self.inputs.is_empty()) {
            Some(scan) => scan.statistics_from_inputs(inputs, args),
            None => Ok(Arc::new(Statistics::new_unknown(&self.schema()))),
        }
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let metric = || MetricBuilder::new(&self.metrics);
        let (rows, computed) = (metric().output_rows(partition), metric().elapsed_compute(partition));
        let (polled, waited) = (Time::new(), Time::new());
        let task = OperatorTask {
            partition,
            context,
            inputs: self.inputs.clone(),
            metrics: self.metrics.clone(),
            spilled_bytes: metric().spilled_bytes(partition),
            waited: waited.clone(),
        };
        let (operator, schema, so_far) = (Arc::clone(&self.operator), self.schema(), polled.clone());
        let batches = async_try_stream(move |emitter| async move {
            let mut output = Output::new(schema, task.batch_size(), emitter);
            operator.run(&task, &mut output).await?;
            output.flush().await
        });
        let batches = timed(Box::pin(batches), polled).inspect_ok(move |batch| {
            rows.add(batch.num_rows());
            let unrecorded = so_far.value().saturating_sub(waited.value() + computed.value());
            computed.add_duration(Duration::from_nanos(unrecorded as u64));
        });
        // DataFusion's `make_cooperative` takes from Tokio's budget before it polls, so 128 of them in a chain never
        // run.
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches)))
    }
}

/// Lets other tasks run, and lets a cancellation take effect. Call it in any loop that may emit no rows for a long
/// time.
pub(crate) async fn yield_if_due() {
    tokio::task::coop::consume_budget().await;
}
