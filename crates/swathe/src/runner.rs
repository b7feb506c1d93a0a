//! Takes a task from a logical plan to batches, in this process or on the cluster.

use std::sync::{Arc, OnceLock};

use datafusion::arrow::array::{AsArray, RecordBatch};
use datafusion::arrow::datatypes::UInt64Type;
use datafusion::datasource::{MemTable, provider_as_source};
use datafusion::error::Result;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::logical_expr::{DdlStatement, LogicalPlan, LogicalPlanBuilder, Statement as Command, UNNAMED_TABLE};
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::execute_stream;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::prelude::SessionContext;
use futures::TryStreamExt;
use swathe_cluster::{Board, Client, Job};
use swathe_partition::{PartitionsExec, Root};
use swathe_plan::{Demand, Engine, Placed, Plan, describe, name_failed_file};
use swathe_table::{Write, WriteOptions, Written, at_one_moment};
use tokio::task::block_in_place;

use crate::caching::CachedTables;
use crate::host::Statement;
use crate::limits;
use crate::metrics::Tracker;
use crate::sql::Task;

pub(crate) struct Runner {
    pub context: SessionContext,
    pub engine: Engine,
    pub cluster: Option<Client>,
    pub demand: Demand,
    pub cached: CachedTables,
    /// Set once a dashboard shows the statements of this process.
    pub board: OnceLock<Board>,
    /// Whether the number of partitions follows the cluster as workers join and leave.
    pub follows_slots: bool,
}

/// Where a plan will run.
pub(crate) enum Route<'a> {
    Local {
        plan: Plan,
        /// What the GPU made of it.
        placed: Option<Arc<dyn Placed>>,
        /// Why the session's cluster cannot run it.
        not_on_cluster: Option<String>,
    },
    Cluster(&'a Client, Job),
}

impl Runner {
    pub fn follow_slots(&self) {
        if let Some(cluster) = self.cluster.as_ref().filter(|_| self.follows_slots) {
            let slots = cluster.slots().min(limits::MOST_PARTITIONS);
            self.context.state_ref().write().config_mut().options_mut().execution.target_partitions = slots;
        }
    }

    /// The task's rows, or `None` if it is not a kind that has any.
    pub async fn run(&self, task: Task, tracker: &Tracker) -> Result<Option<SendableRecordBatchStream>> {
        self.follow_slots();
        match task {
            Task::Query(plan) => self.query(&plan, tracker).await.map(Some),
            Task::Copy { rows, target, options } => {
                let (write, plan) = self.plan_write(&rows, &target, &options, Some(tracker)).await?;
                self.write(write, &target, &self.route(plan)?, tracker).await.map(|_| None)
            }
            Task::Explain { task, analyze } => self.explain(*task, analyze, tracker).await.map(Some),
            Task::Cache { name, rows } => self.cache(&name, rows, tracker).await.map(|()| None),
            Task::Uncache { name, rows } => self.uncache(&name, rows.as_ref(), tracker).map(|()| None),
            Task::Features(fit) => self.create_features(fit, tracker).await.map(|()| None),
            Task::Model(training) => self.create_model(*training, tracker).await.map(|()| None),
            Task::Command(plan) => self.command(plan, tracker).await,
        }
    }

    /// With a `tracker`, the passes that partition-level steps need are run. Without, the plan is only to be shown.
    pub async fn physical_plan(&self, plan: &LogicalPlan, root: Root, tracker: Option<&Tracker>) -> Result<Plan> {
        let unused = Tracker::default();
        let host = Statement { runner: self, tracker: tracker.unwrap_or(&unused) };
        let lowering = host.lowering(plan).await?;
        if tracker.is_some() { lowering } else { lowering.previewing() }.plan(plan, root).await
    }

    pub fn route(&self, plan: Plan) -> Result<Route<'_>> {
        self.route_for(plan, self.demand)
    }

    pub fn route_for(&self, plan: Plan, demand: Demand) -> Result<Route<'_>> {
        let not_on_cluster = match &self.cluster {
            Some(client) => match Job::new(&PartitionsExec::for_cluster(&plan)?, &self.engine, demand) {
                Ok(job) => return Ok(Route::Cluster(client, job)),
                Err(reason) => Some(describe(&reason)),
            },
            None => None,
        };
        let placed = self.engine.placement.place(&as_one_stream(&plan), demand)?;
        let (plan, placed) = self.engine.finish(&plan, placed, self.context.copied_config().options())?;
        Ok(Route::Local { plan, placed, not_on_cluster })
    }

    pub async fn start(&self, route: &Route<'_>, tracker: &Tracker) -> Result<SendableRecordBatchStream> {
        match route {
            Route::Local { plan, placed, .. } => {
                tracker.follow(Arc::clone(plan), placed.clone());
                let (batches, plan) = (execute_stream(Arc::clone(plan), self.context.task_ctx())?, Arc::clone(plan));
                let schema = plan.schema();
                Ok(Box::pin(RecordBatchStreamAdapter::new(
                    schema,
                    batches.map_err(move |error| name_failed_file(&plan, error)),
                )))
            }
            Route::Cluster(client, job) => client.run(job, &self.engine, &tracker.job).await,
        }
    }

    pub async fn query(&self, plan: &LogicalPlan, tracker: &Tracker) -> Result<SendableRecordBatchStream> {
        self.start(&self.route(self.physical_plan(plan, Root::InOrder, Some(tracker)).await?)?, tracker).await
    }

    pub async fn plan_write(
        &self,
        rows: &LogicalPlan,
        target: &str,
        options: &WriteOptions,
        tracker: Option<&Tracker>,
    ) -> Result<(Write, Plan)> {
        let write =
            Write::new(target, Arc::clone(rows.schema().inner()), options.clone(), self.context.runtime_env()).await?;
        // The tables are listed again after the target, so that no commit to it is both unread and replaced.
        let root = if write.is_one_file() { Root::InOrder } else { Root::Scattered };
        let input = at_one_moment(self.physical_plan(rows, root, tracker)).await?;
        let plan = write.plan(input, self.context.copied_config().target_partitions())?;
        Ok((write, plan))
    }

    pub async fn write(&self, mut write: Write, target: &str, route: &Route<'_>, tracker: &Tracker) -> Result<Written> {
        block_in_place(|| write.begin())?;
        let reports: Vec<_> = self.start(route, tracker).await?.try_collect().await?;
        let Written { rows, files, bytes } = block_in_place(|| write.commit(&reports))?;
        let (in_words, size) =
            (format!("{} in {}", counted(rows, "row"), counted(files as u64, "file")), counted(bytes, "byte"));
        tracker.report(rows, format!("wrote {in_words} to '{target}' ({size})"));
        tracker.state.lock().written = (files, bytes);
        Ok(Written { rows, files, bytes })
    }

    async fn command(&self, mut plan: LogicalPlan, tracker: &Tracker) -> Result<Option<SendableRecordBatchStream>> {
        let (mut rows, mut summary) = (0, String::new());
        match &mut plan {
            LogicalPlan::Statement(Command::Execute(_)) => {
                let prepared = self.context.execute_logical_plan(plan).await?.into_unoptimized_plan();
                return self.query(&prepared, tracker).await.map(Some);
            }
            LogicalPlan::Dml(change) => {
                let operation = change.op.name().to_string();
                let counts: Vec<RecordBatch> = self.query(&plan, tracker).await?.try_collect().await?;
                rows = counts.iter().flat_map(|count| count.column(0).as_primitive::<UInt64Type>().values()).sum();
                tracker.report(rows, format!("{}: {}", operation.to_lowercase(), counted(rows, "row")));
                return Ok(None);
            }
            // DataFusion would run the query itself, in this process and on the CPU.
            LogicalPlan::Ddl(DdlStatement::CreateMemoryTable(table))
                if table.or_replace || !self.context.table_exist(table.name.clone())? =>
            {
                let stream = self.query(&table.input, tracker).await?;
                let (schema, batches) = (stream.schema(), stream.try_collect::<Vec<_>>().await?);
                rows = batches.iter().map(|batch| batch.num_rows() as u64).sum();
                summary = format!("created table {} with {}", table.name, counted(rows, "row"));
                let stored = MemTable::try_new(schema, vec![batches])?;
                table.input = Arc::new(
                    LogicalPlanBuilder::scan(UNNAMED_TABLE, provider_as_source(Arc::new(stored)), None)?.build()?,
                );
            }
            LogicalPlan::Ddl(DdlStatement::CreateMemoryTable(table)) => {
                summary = format!("table {} exists", table.name)
            }
            LogicalPlan::Ddl(DdlStatement::CreateExternalTable(table)) => {
                summary = format!("created table {}", table.name)
            }
            LogicalPlan::Ddl(DdlStatement::CreateView(view)) => summary = format!("created view {}", view.name),
            _ => summary += "done",
        }
        // A command that DataFusion cannot carry out comes back as it was, and fails when it is run.
        self.context.execute_logical_plan(plan).await?.collect().await?;
        tracker.report(rows, summary);
        Ok(None)
    }
}

/// The merge that running `plan` would add. With it in the plan, an island sees that no order is needed.
pub(crate) fn as_one_stream(plan: &Plan) -> Plan {
    match plan.properties().partitioning.partition_count() {
        0 | 1 => Arc::clone(plan),
        _ => Arc::new(CoalescePartitionsExec::new(Arc::clone(plan))),
    }
}

pub(crate) fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
