//! The physical operator that runs a [`PartitionPlan`].
//!
//! A frame may have thousands of partitions, too many for a task each. So the operator has a few output partitions,
//! called *lanes*, and each lane computes many of the frame's partitions, one after the other.

use std::any::Any;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use datafusion::arrow::array::{ArrayRef, AsArray, RecordBatch, UInt32Array};
use datafusion::arrow::datatypes::{SchemaRef, UInt32Type};
use datafusion::catalog::memory::MemorySourceConfig;
use datafusion::common::runtime::SpawnedTask;
use datafusion::common::stats::Precision;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{Statistics, internal_err};
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType, SchedulingType};
use datafusion::physical_plan::metrics::{BaselineMetrics, ExecutionPlanMetricsSet, MetricBuilder, MetricsSet};
use datafusion::physical_plan::statistics::StatisticsArgs;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties, coop};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use swathe_core::{Keyed, OperatorKind, Plan, Usage, partitions};
use tokio_stream::wrappers::ReceiverStream;

use super::pass::report_schema;
use super::{PartitionPlan, Pass, TaskEnv};
use crate::batches::{Batches, split_batch};
use crate::wire::Shared;

/// A partition that is computed before its turn buffers at most this many batches.
const BATCHES_AHEAD: usize = 16;

/// The part of a [`PartitionsExec`] that is sent to a worker.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct PartitionJob {
    /// The partitions to compute. If `None`, the pass reads the operator's child.
    pub source: Option<Shared<PartitionPlan>>,
    /// The pass that consumes each partition. If `None`, the operator outputs the rows.
    pub pass: Option<Pass>,
    /// For EXPLAIN: what has been done to the rows, the latest first.
    pub explain: Vec<String>,
}

/// How a frame's partitions are assigned to the operator's lanes.
#[derive(Clone, Debug)]
pub(crate) enum LaneAssignment {
    /// Each of this many lanes computes a contiguous range of partitions.
    Contiguous(usize),
    /// Lane `p % buckets % lanes` computes partition `p`.
    Buckets { buckets: usize, lanes: usize },
    /// Each of this many lanes takes the next partition from a shared counter, so the plan can run only once.
    Dynamic(usize, Arc<AtomicUsize>),
    /// One lane outputs all partitions in order, computing this many at once.
    InOrder(usize),
    /// The child lists each lane's partition numbers. If the job has no source, the child gives the rows instead.
    Child(Plan),
}

/// The physical operator that computes the result of partition steps, or runs a pass over it.
#[derive(Clone, Debug)]
pub struct PartitionsExec {
    pub(super) job: Shared<PartitionJob>,
    assignment: LaneAssignment,
    rows: Precision<usize>,
    keyed: Option<Arc<Keyed>>,
    /// The leases of the stored rows that it reads.
    leases: Vec<Arc<dyn Any + Send + Sync>>,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
    usage: Arc<Mutex<Usage>>,
}

fn properties(schema: SchemaRef, assignment: &LaneAssignment) -> Arc<PlanProperties> {
    let lanes = match assignment {
        LaneAssignment::Contiguous(lanes)
        | LaneAssignment::Buckets { lanes, .. }
        | LaneAssignment::Dynamic(lanes, _) => *lanes,
        LaneAssignment::InOrder(_) => 1,
        LaneAssignment::Child(child) => partitions(child),
    };
    let (known, lanes) = (EquivalenceProperties::new(schema), Partitioning::UnknownPartitioning(lanes));
    let properties = PlanProperties::new(known, lanes, EmissionType::Incremental, Boundedness::Bounded);
    Arc::new(properties.with_scheduling_type(SchedulingType::Cooperative))
}

impl PartitionsExec {
    pub(crate) fn new(job: PartitionJob, assignment: LaneAssignment, leases: Vec<Arc<dyn Any + Send + Sync>>) -> Self {
        let rows = job.source.as_ref().filter(|_| job.pass.is_none());
        let properties = properties(rows.map_or_else(report_schema, |rows| Arc::clone(rows.schema())), &assignment);
        let (job, metrics) = (job.into(), ExecutionPlanMetricsSet::new());
        Self {
            job,
            assignment,
            rows: Precision::Absent,
            keyed: None,
            leases,
            properties,
            metrics,
            usage: Arc::default(),
        }
    }

    pub(crate) fn known(self, rows: Precision<usize>, keyed: Option<Keyed>) -> Self {
        Self { rows, keyed: keyed.map(Arc::new), ..self }
    }

    fn reassigned(&self, assignment: LaneAssignment) -> Plan {
        Arc::new(Self { properties: properties(self.schema(), &assignment), assignment, ..self.clone() })
    }

    /// The hash or range partitioning of `plan`, if it is a `PartitionsExec` that has one.
    pub fn keyed(plan: &Plan) -> Option<Keyed> {
        plan.downcast_ref::<Self>()?.keyed.as_deref().cloned()
    }

    /// `plan` with bucket `b` of `buckets` in lane `b % lanes`.
    pub fn by_bucket(plan: &Plan, buckets: u32, lanes: usize) -> Option<Plan> {
        Some(plan.downcast_ref::<Self>()?.reassigned(LaneAssignment::Buckets { buckets: buckets as usize, lanes }))
    }

    /// Gives each `PartitionsExec` in `plan` an in-memory scan that lists its lanes' partitions, since a cluster knows
    /// how to divide such a scan among tasks.
    pub fn for_cluster(plan: &Plan) -> Result<Plan> {
        // A cluster returns its last stage's results in lane order, so contiguous lanes keep the rows in order.
        let plan = match plan.downcast_ref::<Self>().map(|exec| (exec, &exec.assignment)) {
            Some((exec, LaneAssignment::InOrder(lanes))) => {
                exec.reassigned(LaneAssignment::Contiguous(exec.count().min(*lanes)))
            }
            _ => Arc::clone(plan),
        };
        let list = |plan: Plan| {
            let exec = plan.downcast_ref::<Self>().filter(|exec| !matches!(exec.assignment, LaneAssignment::Child(_)));
            let Some(exec) = exec else { return Ok(Transformed::no(plan)) };
            let lane = |lane| {
                let numbers = UInt32Array::from_iter_values(exec.share(lane).into_iter().map(|number| number as u32));
                Ok(vec![RecordBatch::try_from_iter([("partition", Arc::new(numbers) as ArrayRef)])?])
            };
            let lanes = (0..partitions(&plan)).map(lane).collect::<Result<Vec<_>>>()?;
            let listed = MemorySourceConfig::try_new_exec(&lanes, lanes[0][0].schema(), None)?;
            Ok(Transformed::yes(exec.reassigned(LaneAssignment::Child(listed))))
        };
        plan.transform_up(list).data()
    }

    fn count(&self) -> usize {
        self.job.source.as_ref().map_or(self.properties.partitioning.partition_count(), |source| source.count)
    }

    fn share(&self, lane: usize) -> Vec<usize> {
        let (count, lanes) = (self.count(), self.properties.partitioning.partition_count());
        match self.assignment {
            LaneAssignment::Buckets { buckets, .. } => {
                (0..count).filter(|number| number % buckets % lanes == lane).collect()
            }
            _ => (lane * count / lanes..(lane + 1) * count / lanes).collect(),
        }
    }

    fn numbers(&self, lane: usize, task: &TaskEnv) -> Result<BoxStream<'static, Result<usize>>> {
        Ok(match &self.assignment {
            LaneAssignment::Child(listed) => {
                let numbers = |batch: RecordBatch| batch.column(0).as_primitive::<UInt32Type>().values().to_vec();
                let batches = listed.execute(lane, Arc::clone(&task.context))?;
                batches
                    .map_ok(move |batch| stream::iter(numbers(batch)).map(|at| Ok(at as usize)))
                    .try_flatten()
                    .boxed()
            }
            LaneAssignment::Dynamic(_, next) => {
                let (next, count) = (Arc::clone(next), self.count());
                let numbers = std::iter::repeat_with(move || next.fetch_add(1, Ordering::Relaxed));
                stream::iter(numbers.take_while(move |number| *number < count).map(Ok)).boxed()
            }
            _ => stream::iter(self.share(lane)).map(Ok).boxed(),
        })
    }

    fn lane(&self, lane: usize, task: TaskEnv) -> Result<Batches> {
        let job = self.job.clone();
        let Some(source) = job.source.clone() else {
            let LaneAssignment::Child(child) = &self.assignment else { return internal_err!("a pass has no rows") };
            // A worker numbers the lanes of each task from 0.
            let index = task.store.site().is_none().then_some(lane);
            return Ok(finished(job, child.execute(lane, Arc::clone(&task.context))?.boxed(), index, task));
        };
        let numbers = self.numbers(lane, &task)?;
        let make = move |index| {
            let rows = PartitionPlan::partition(&source, index, &task);
            let rows = coop::cooperative(RecordBatchStreamAdapter::new(Arc::clone(source.schema()), rows));
            finished(job.clone(), rows.boxed(), Some(index), task.clone())
        };
        Ok(match self.assignment {
            LaneAssignment::InOrder(at_once) if at_once > 1 && self.count() > 1 => {
                let started = numbers.map_ok(move |index| std::future::ready(Ok(ahead(make(index)))));
                started.try_buffered(at_once).try_flatten().boxed()
            }
            _ => numbers.map_ok(make).try_flatten().boxed(),
        })
    }
}

fn finished(job: Shared<PartitionJob>, rows: Batches, index: Option<usize>, task: TaskEnv) -> Batches {
    if job.pass.is_none() {
        return rows;
    }
    let report = async move {
        match &job.pass {
            Some(pass) => pass.report(rows, index, &task).await,
            None => internal_err!("a pass has gone"),
        }
    };
    stream::once(report).boxed()
}

/// Starts computing `rows` on a background task, and returns a stream of its output.
fn ahead(mut rows: Batches) -> Batches {
    let (sender, receiver) = tokio::sync::mpsc::channel(BATCHES_AHEAD);
    let task = SpawnedTask::spawn(async move {
        while let Some(batch) = rows.next().await {
            let has_failed = batch.is_err();
            if sender.send(batch).await.is_err() || has_failed {
                break;
            }
        }
    });
    let end = async { task.await.err().map(|error| Err(DataFusionError::ExecutionJoin(Box::new(error)))) };
    ReceiverStream::new(receiver).chain(stream::once(end).filter_map(std::future::ready)).boxed()
}

impl DisplayAs for PartitionsExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        let Some(source) = &self.job.source else { return f.write_str(self.name()) };
        write!(f, "PartitionsExec: partitions={}", source.count)?;
        self.job.explain.iter().try_for_each(|line| write!(f, "\n  {line}"))
    }
}

impl swathe_core::Operator for PartitionsExec {
    fn inner_usage(&self) -> Usage {
        self.usage.lock().clone()
    }

    fn kind(&self) -> OperatorKind {
        if self.job.source.is_some() { OperatorKind::PartitionScan } else { OperatorKind::Materialise }
    }
}

swathe_core::register_operator!(PartitionsExec);

impl ExecutionPlan for PartitionsExec {
    fn name(&self) -> &str {
        if self.job.source.is_some() { "PartitionsExec" } else { "HoldExec" }
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        if let LaneAssignment::Child(child) = &self.assignment { vec![child] } else { Vec::new() }
    }

    fn maintains_input_order(&self) -> Vec<bool> {
        vec![self.job.source.is_none(); self.children().len()]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Plan>) -> Result<Plan> {
        Ok(children.pop().map_or(Arc::clone(&self) as Plan, |child| self.reassigned(LaneAssignment::Child(child))))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }

    fn statistics_from_inputs(&self, _: &[Arc<Statistics>], args: &StatisticsArgs) -> Result<Arc<Statistics>> {
        let mut statistics = Statistics::new_unknown(&self.schema());
        if args.partition().is_none() {
            statistics.num_rows = self.rows;
            statistics.calculate_total_byte_size(&self.schema());
        }
        Ok(Arc::new(statistics))
    }

    fn execute(&self, lane: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let (batch_rows, metrics) = (context.session_config().batch_size(), BaselineMetrics::new(&self.metrics, lane));
        let task = TaskEnv::new(context, MetricBuilder::new(&self.metrics).spilled_bytes(lane))?;
        let task = TaskEnv { usage: Arc::clone(&self.usage), ..task };
        let leases = self.leases.clone();
        let small = move |batch: RecordBatch| {
            let _held_while_they_are_read = &leases;
            metrics.record_output(batch.num_rows());
            stream::iter(split_batch(batch, batch_rows)).map(Ok)
        };
        let batches = self.lane(lane, task)?.map_ok(small).try_flatten();
        Ok(coop::make_cooperative(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches))))
    }
}
