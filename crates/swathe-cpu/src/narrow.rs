//! Bounds in bytes the batches of DataFusion's sorts, merges and repartitions.
//!
//! Those fill each batch with a fixed number of rows, which they read from the settings when they start. So their input
//! is started first, and its first batch shows how many rows fit. It also shows whether a top-k's rows fit in memory.
//! If they do not, a sort that can spill takes its place.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::internal_err;
use datafusion::common::runtime::SpawnedTask;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::limit::LocalLimitExec;
use datafusion::physical_plan::metrics::MetricsSet;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties, replace_children_if_necessary,
};
use futures::future::{BoxFuture, Shared};
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use swathe_core::batch_size::may_be_wide;
use swathe_core::batches::used_bytes;
use swathe_core::buffer::share_of_memory;
use swathe_core::{OperatorKind, Plan, partitions};
use tokio::sync::mpsc;

use crate::Expr;
use crate::batches::{BatchSize, Batches, compact_batch, copied};

/// A top-k of at most this many rows is taken to fit in memory.
const SMALL_TOP_ROWS: usize = 500;
/// A top-k holds several times its rows' size, and each has an entry in a heap.
const TOP_COPIES: usize = 4;
const TOP_ENTRY_BYTES: usize = 64;
/// A sort merges many batches at once, so they take this many times fewer bytes than others.
const SORT_BATCHES: usize = 4;

/// `plan`, which can then be run only once.
pub(crate) fn with_batches_in_bytes(plan: Plan) -> Result<Plan> {
    use OperatorKind::{Repartition, Sort, SortedMerge, TopK};
    let kind = OperatorKind::of(&plan);
    let is_large_top = kind == TopK && plan.fetch() > Some(SMALL_TOP_ROWS);
    if !(is_large_top || matches!(kind, Sort | SortedMerge | Repartition) && may_be_wide(&plan.schema())) {
        return Ok(plan);
    }
    let input = Arc::new(StartedExec { input: Arc::clone(plan.children()[0]), started: Mutex::default() });
    let operator = replace_children_if_necessary(plan, vec![Arc::clone(&input) as Plan])?;
    let spilling = operator.fetch().filter(|_| is_large_top).and_then(|rows| Some((operator.with_fetch(None)?, rows)));
    let shared_width = matches!(kind, SortedMerge | Repartition).then(Mutex::default);
    Ok(Arc::new(NarrowExec { operator, spilling, input, shared_width }))
}

/// The bytes of a row, once the input has shown them.
type RowBytes = Shared<BoxFuture<'static, usize>>;

/// Stands for `operator`, and hides its [`StartedExec`].
#[derive(Debug)]
struct NarrowExec {
    operator: Plan,
    /// For a top-k, the same sort without a limit, and the limit. The two share their metrics.
    spilling: Option<(Plan, usize)>,
    input: Arc<StartedExec>,
    /// Set if each partition reads every partition of the input.
    shared_width: Option<Mutex<Option<RowBytes>>>,
}

impl NarrowExec {
    fn start_input(&self, partitions: std::ops::Range<usize>, context: &Arc<TaskContext>) -> RowBytes {
        let (input, context) = (Arc::clone(&self.input), Arc::clone(context));
        let width = async move {
            let (shown, mut first) = mpsc::unbounded_channel();
            let mut tasks = Vec::new();
            for partition in partitions {
                let (batches, shown) = (input.input.execute(partition, Arc::clone(&context)), shown.clone());
                let started = SpawnedTask::spawn(async move {
                    let mut batches = batches?.try_filter(|batch| std::future::ready(batch.num_rows() > 0)).fuse();
                    let first = batches.try_next().await;
                    // An error must not wait until another partition has rows.
                    let width = first
                        .as_ref()
                        .map_or(Some(0), |first| first.as_ref().map(|first| used_bytes(first) / first.num_rows()));
                    let _ = width.map(|width| shown.send(width));
                    Ok(stream::iter(first?.map(Ok)).chain(batches).boxed())
                });
                tasks.push((partition, started));
            }
            drop(shown);
            let width = first.recv().await.unwrap_or(0);
            input.started.lock().extend(tasks);
            width
        };
        width.boxed().shared()
    }
}

fn with_batch_rows(context: Arc<TaskContext>, rows: usize) -> Arc<TaskContext> {
    if rows == context.session_config().batch_size() {
        return context;
    }
    Arc::new(TaskContext::new(
        context.task_id(),
        context.session_id(),
        context.session_config().clone().with_batch_size(rows),
        context.scalar_functions().clone(),
        context.higher_order_functions().clone(),
        context.aggregate_functions().clone(),
        context.window_functions().clone(),
        context.runtime_env(),
    ))
}

impl DisplayAs for NarrowExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        self.operator.fmt_as(format, f)
    }
}

impl ExecutionPlan for NarrowExec {
    fn name(&self) -> &str {
        self.operator.name()
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.operator.properties()
    }

    fn children(&self) -> Vec<&Plan> {
        vec![&self.input.input]
    }

    fn apply_expressions(&self, _: &mut dyn FnMut(&Expr) -> Result<TreeNodeRecursion>) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, inputs: Vec<Plan>) -> Result<Plan> {
        with_batches_in_bytes(replace_children_if_necessary(Arc::clone(&self.operator), inputs)?)
    }

    fn metrics(&self) -> Option<MetricsSet> {
        self.operator.metrics()
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let width = match &self.shared_width {
            Some(shared) => {
                let all = 0..partitions(&self.input.input);
                shared.lock().get_or_insert_with(|| self.start_input(all, &context)).clone()
            }
            None => self.start_input(partition..partition + 1, &context),
        };
        let (operator, spilling, is_sort) =
            (Arc::clone(&self.operator), self.spilling.clone(), self.shared_width.is_none());
        let batches = stream::once(async move {
            let (width, room) = (width.await, share_of_memory(&context.runtime_env(), 2 * partitions(&operator)));
            let rows = BatchSize::of(context.session_config()).rows_of_width(if is_sort {
                SORT_BATCHES * width
            } else {
                width
            });
            let operator =
                match spilling.filter(|(_, kept)| kept.saturating_mul(TOP_COPIES * width + TOP_ENTRY_BYTES) > room) {
                    Some((sort, kept)) => Arc::new(LocalLimitExec::new(sort, kept)),
                    None => operator,
                };
            operator.execute(partition, with_batch_rows(context, rows))
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches.try_flatten())))
    }
}

/// Gives the partitions of `input` that have been started.
struct StartedExec {
    input: Plan,
    started: Mutex<HashMap<usize, SpawnedTask<Result<Batches>>>>,
}

impl fmt::Debug for StartedExec {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.input.fmt(f)
    }
}

impl DisplayAs for StartedExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for StartedExec {
    fn name(&self) -> &str {
        "StartedExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.input.properties()
    }

    fn children(&self) -> Vec<&Plan> {
        Vec::new()
    }

    fn apply_expressions(&self, _: &mut dyn FnMut(&Expr) -> Result<TreeNodeRecursion>) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, _: Vec<Plan>) -> Result<Plan> {
        Ok(self)
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let Some(started) = self.started.lock().remove(&partition) else {
            return internal_err!("partition {partition} was read twice");
        };
        let batches = async move { started.await.map_err(|error| DataFusionError::ExecutionJoin(Box::new(error)))? };
        // A sort counts all of a batch's buffers against each batch that it cuts from it.
        let size = BatchSize::of(context.session_config());
        let divide = move |batch: RecordBatch| match batch.num_rows() > 2 * size.rows {
            true => {
                stream::iter(BatchSize { bytes: usize::MAX, ..size }.slices(batch)).map(|rows| copied(&rows)).boxed()
            }
            false => stream::iter([compact_batch(&batch)]).boxed(),
        };
        let batches = stream::once(batches).try_flatten().map_ok(divide).try_flatten();
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches)))
    }
}
