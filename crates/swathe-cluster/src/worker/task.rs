//! Runs one task: decodes its fragments, plans them for this worker's device, and writes the output as shuffle files.

use std::fmt;
use std::sync::Arc;

use ballista_core::config::BallistaConfig;
use ballista_core::execution_plans::ShuffleReaderExec;
use ballista_core::serde::protobuf::{ShuffleWritePartition, SuccessfulTask, TaskDefinition};
use ballista_executor::execution_engine::{DefaultExecutionEngine, ExecutionEngine};
use datafusion::common::exec_datafusion_err;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::empty::EmptyExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, PlanProperties, replace_children_if_necessary,
};
use datafusion_proto::bytes::physical_plan_from_bytes_with_extension_codec;
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use prost::Message;
use swathe_core::batches::compact_batch;
use swathe_core::cancellation::within;
use swathe_core::parquet::with_own_readers;
use swathe_core::{Error, ErrorKind, Plan, Usage, fail, name_failed_file};
use swathe_plan::pipeline::{self, Output};

use super::WorkerState;
use super::jobs::TaskLease;
use crate::job::{ClusterCodec, FragmentExec, decode_fragment};
use crate::net::protocol::{Failure, Request, TaskReport};
use crate::shuffle::{Fetcher, ShuffleExec, direct};

impl WorkerState {
    /// Runs a task and reports how it ended. An error means that the report may not have arrived.
    pub(super) async fn run_and_report(
        self: Arc<Self>,
        worker: String,
        task: TaskDefinition,
        lease: TaskLease,
    ) -> Result<()> {
        let (id, fetcher) = (lease.id.clone(), self.fetcher());
        // On the compute pool, whose threads have enough stack for a deep plan.
        let (host, shared) = (Arc::clone(&self), fetcher.clone());
        let outcome = self.compute.spawn(async move { host.run(task, Arc::new(lease), &shared).await }).await;
        let (partitions, usage, failure) =
            match outcome.unwrap_or_else(|error| Err(DataFusionError::ExecutionJoin(Box::new(error)))) {
                Ok((partitions, usage)) => (partitions, usage, None),
                Err(error) => {
                    let failure = fetcher.lost().map_or_else(|| self.failure(&error), Failure::Unreadable);
                    (Vec::new(), Usage::default(), Some(failure))
                }
            };
        let files = SuccessfulTask { partitions, ..SuccessfulTask::default() };
        self.scheduler.tell(&Request::Done(TaskReport { worker, id, usage, failure }), files.encode_to_vec()).await
    }

    pub(super) fn fetcher(&self) -> Fetcher {
        Fetcher::new(self.dialer.clone(), self.scratch.parent().map(Into::into))
    }

    fn failure(&self, error: &DataFusionError) -> Failure {
        match Error::of(error) {
            error if error.is_transient() => Failure::Transient(error.on_worker(&self.info.address())),
            // What one worker cannot do, another with other libraries may.
            error if error.is_machine_specific() || error.kind() == ErrorKind::Unsupported => {
                Failure::Final(error.on_worker(&self.info.address()))
            }
            error => Failure::Final(error),
        }
    }

    async fn run(
        &self,
        mut task: TaskDefinition,
        lease: Arc<TaskLease>,
        fetcher: &Fetcher,
    ) -> Result<(Vec<ShuffleWritePartition>, Usage)> {
        // The sizes of batches follow from this worker's own memory. The scheduler says how shuffles are written.
        let mut settings = self.engine.state.config().clone().with_option_extension(BallistaConfig::default());
        for setting in task.props.iter().filter(|setting| setting.key.starts_with("ballista.")) {
            setting.value.iter().try_for_each(|value| settings.options_mut().set(&setting.key, value))?;
        }
        let context = Arc::new(TaskContext::from(&self.engine.state).with_session_config(settings.clone()));
        let writer =
            physical_plan_from_bytes_with_extension_codec(&task.plan, &context, &ClusterCodec::new(&self.engine))?;
        task.plan = Vec::new();

        let sealed = with_own_readers(Arc::clone(writer.children()[0]), &context.runtime_env())?;
        let plan = self.open(&sealed, fetcher)?;
        let demand = sealed.downcast_ref::<FragmentExec>().map(|fragment| fragment.sealed.demand()).unwrap_or_default();
        let (plan, division) = direct::division(&writer, plan, self.engine.placement.as_ref(), demand);
        let (plan, placed) = pipeline::for_device(&self.engine, &plan, Output::Partitions, demand, settings.options())?;
        let root = Arc::new(TaskExec { plan, lease, failure: Arc::default() });
        let written = match division {
            Some(by) => direct::write(Arc::clone(&root) as Plan, by, &task, &self.scratch, context).await,
            None => {
                let writer = DefaultExecutionEngine::new().create_query_stage_exec(
                    task.job_id.into(),
                    task.stage_id as usize,
                    task.task_id as usize,
                    task.global_output_partition_ids.iter().map(|&partition| partition as usize).collect(),
                    replace_children_if_necessary(writer, vec![Arc::clone(&root) as Plan])?,
                    &self.scratch.to_string_lossy(),
                    &settings,
                )?;
                writer.execute_query_stage(task.task_id as usize, context).await
            }
        };
        let written = written.map_err(|error| root.failure.lock().take().unwrap_or(error))?;
        Ok((written, Usage::of(&root.plan, placed.as_deref())))
    }

    fn open(&self, plan: &Plan, fetcher: &Fetcher) -> Result<Plan> {
        if let Some(reader) = plan.downcast_ref::<ShuffleReaderExec>() {
            return Ok(Arc::new(ShuffleExec { planned: reader.clone(), fetcher: fetcher.clone() }));
        }
        // Ballista adds a merge above a gathered input. It is dropped, since the fragment has its own where it needs
        // one.
        if let Some(merge) = plan.downcast_ref::<CoalescePartitionsExec>() {
            return self.open(merge.input(), fetcher);
        }
        // A branch of a union that other tasks run.
        if plan.output_partitioning().partition_count() == 0 {
            return Ok(Arc::new(EmptyExec::new(plan.schema()).with_partitions(0)));
        }
        let inputs = plan.children().into_iter().map(|input| self.open(input, fetcher)).collect::<Result<_>>()?;
        match plan.downcast_ref::<FragmentExec>() {
            Some(fragment) => decode_fragment(&fragment.sealed.operators, inputs, &self.engine),
            None => replace_children_if_necessary(Arc::clone(plan), inputs),
        }
    }
}

/// The root of a task's operators, which stops them when the task is cancelled. It hides them from Ballista, which
/// would otherwise rebuild them and so lose their metrics.
#[derive(Debug)]
struct TaskExec {
    plan: Plan,
    lease: Arc<TaskLease>,
    /// The first error. It is kept here, since Ballista's shuffle writer turns errors into text.
    failure: Arc<Mutex<Option<DataFusionError>>>,
}

impl DisplayAs for TaskExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for TaskExec {
    fn name(&self) -> &str {
        "TaskExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.plan.properties()
    }

    fn children(&self) -> Vec<&Plan> {
        Vec::new()
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, _: Vec<Plan>) -> Result<Plan> {
        Ok(self)
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let lease = Arc::clone(&self.lease);
        let token = lease.stopped.clone();
        let mut batches = within(&token, || self.plan.execute(partition, context))?;
        let batches = stream::poll_fn(move |context| within(&token, || batches.poll_next_unpin(context)));
        let batches = batches.take_until(lease.stopped.clone().cancelled_owned());
        let end =
            stream::once(
                async move { lease.stopped.is_cancelled().then(|| fail!(Cancelled, "the job was cancelled")) },
            );
        let (plan, failure) = (Arc::clone(&self.plan), Arc::clone(&self.failure));
        let keep = move |error| {
            failure.lock().get_or_insert_with(|| name_failed_file(&plan, error));
            exec_datafusion_err!("the task failed")
        };
        let batches =
            batches.map(|batch| compact_batch(&batch?)).chain(end.filter_map(std::future::ready)).map_err(keep);
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches)))
    }
}
