//! What each kind of statement does.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::compute::concat_batches;
use datafusion::common::TableReference;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::{SendableRecordBatchStream, SessionState};
use datafusion::logical_expr::{DdlStatement, LogicalPlan};
use futures::{FutureExt, TryStreamExt};
use swathe_core::{Error, ErrorKind, Plan};
use swathe_partition::Root;
use swathe_sql::{BoundStatement, PreparedStatements, Previews, SessionChange};
use swathe_table::{Write, WriteOptions, Written, at_one_moment};
use tokio::task::block_in_place;

use super::metrics::Tracker;
use super::{Route, Runner, counted};
use crate::engine;

impl Runner {
    /// The statement's rows, or `None` if it is not a kind that has any.
    pub async fn run(&self, statement: BoundStatement, tracker: &Tracker) -> Result<Option<SendableRecordBatchStream>> {
        self.follow_slots();
        let done = |()| {
            tracker.report(0, "done".into());
            None
        };
        self.set_rejects_aside(&statement, tracker).boxed().await?;
        match statement {
            BoundStatement::Query(plan) => self.query(&plan, tracker).await.map(Some),
            BoundStatement::Copy { rows, target, options } => {
                let (write, plan) = self.plan_write(&rows, &target, &options, Some(tracker)).await?;
                self.write(write, &target, &self.route(plan)?, tracker).await.map(|_| None)
            }
            BoundStatement::Explain { statement, analyze } => {
                self.explain(*statement, analyze, tracker).await.map(Some)
            }
            BoundStatement::Cache { name, rows } => self.cache(&name, rows, tracker).await.map(|()| None),
            BoundStatement::Uncache { name, rows } => self.uncache(&name, rows.as_ref(), tracker).map(|()| None),
            BoundStatement::Features(fit) => self.create_features(fit, tracker).await.map(|()| None),
            BoundStatement::Model(training) => self.create_model(*training, tracker).await.map(|()| None),
            BoundStatement::CreateTable(table) => self.create_table(*table, tracker).await.map(|()| None),
            BoundStatement::ChangeRows { table, change, rows } => {
                self.change_rows(&table, change, &rows, tracker).await.map(|()| None)
            }
            BoundStatement::ChangeTable(change) => self.change_table(*change, tracker).boxed().await.map(|()| None),
            BoundStatement::Maintain(table, work) => self.maintain(&table, work, tracker).boxed().await.map(|()| None),
            BoundStatement::AlterTable { old, new, sources } => {
                self.alter_table(&old, *new, &sources, tracker).await.map(done)
            }
            BoundStatement::RenameTable { old, new } => self.rename_table(old, new).await.map(done),
            BoundStatement::CreateIndex { table, key } => key.map_or(Ok(()), |key| table.add_key(key)).map(done),
            BoundStatement::ChangeSession(change) => self.change_session(change).map(done),
            BoundStatement::Command(plan) => self.command(plan, tracker).await.map(|()| None),
        }
    }

    pub async fn query(&self, plan: &LogicalPlan, tracker: &Tracker) -> Result<SendableRecordBatchStream> {
        self.start(&self.route(self.query_plan(plan, tracker).await?)?, tracker).await
    }

    /// Runs one query of a statement, and returns all its rows.
    pub async fn collect(&self, plan: &LogicalPlan, tracker: &Tracker) -> Result<RecordBatch> {
        let own = tracker.part();
        let batches = self.query(plan, &own).await?;
        let (schema, batches) = (batches.schema(), batches.try_collect::<Vec<_>>().await?);
        tracker.absorb(own);
        Ok(concat_batches(&batches.first().map_or(schema, RecordBatch::schema), &batches)?)
    }

    /// The state in which to bind a statement. It lets the binder run queries.
    pub fn binding_state(self: &Arc<Self>) -> SessionState {
        let mut state = self.context.state();
        state.config_mut().set_extension(Arc::new(Arc::clone(self) as Arc<dyn Previews>));
        state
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
        let plan = write.plan(input, self.partitions_for(rows))?;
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

    fn change_session(&self, change: SessionChange) -> Result<()> {
        self.kept_plans.clear();
        let state = self.context.state_ref();
        let mut state = state.write();
        let prepared = state.config().get_extension::<PreparedStatements>().unwrap_or_default();
        match change {
            SessionChange::TimeZone(zone) => state.config_mut().options_mut().execution.time_zone = zone,
            SessionChange::DisabledRules(names) => {
                *state = engine::without_rules(
                    &self.engine,
                    state.clone(),
                    self.cluster.as_ref().map(|_| self.demand.device),
                    &names,
                )?;
            }
            SessionChange::Prepare(name, statement) => prepared.prepare(name, *statement)?,
            SessionChange::Deallocate(name) => prepared.deallocate(&name)?,
        }
        Ok(())
    }

    async fn command(&self, plan: LogicalPlan, tracker: &Tracker) -> Result<()> {
        let summary = match &plan {
            LogicalPlan::Ddl(DdlStatement::CreateExternalTable(table)) => format!("created table {}", table.name),
            LogicalPlan::Ddl(DdlStatement::CreateView(view)) => format!("created view {}", view.name),
            _ => "done".into(),
        };
        // A command that DataFusion cannot carry out comes back as it was, and fails when it is run.
        let subject = subject_of(&plan);
        let outcome = self.context.execute_logical_plan(plan).await;
        outcome.map_err(|error| self.with_catalog_kind(error, subject))?.collect().await?;
        tracker.report(0, summary);
        Ok(())
    }

    /// DataFusion gives a plain execution error for a name that is taken or unknown, so the catalog is asked.
    fn with_catalog_kind(&self, error: DataFusionError, subject: Option<(TableReference, bool)>) -> DataFusionError {
        let cause = Error::of(&error);
        let Some((name, is_created)) = subject.filter(|_| cause.kind() == ErrorKind::Execution) else { return error };
        match (is_created, self.context.table_exist(name)) {
            (true, Ok(true)) => cause.with_kind(ErrorKind::AlreadyExists).into(),
            (false, Ok(false)) => cause.with_kind(ErrorKind::NotFound).into(),
            _ => error,
        }
    }
}

#[async_trait]
impl Previews for Runner {
    async fn rows(&self, plan: LogicalPlan) -> Result<RecordBatch> {
        self.collect(&plan, &Tracker::new("The values of a PIVOT".into())).await
    }
}

/// The table or view that `plan` creates or drops, and whether it creates it.
fn subject_of(plan: &LogicalPlan) -> Option<(TableReference, bool)> {
    let LogicalPlan::Ddl(statement) = plan else { return None };
    match statement {
        DdlStatement::CreateExternalTable(table) => Some((table.name.clone(), true)),
        DdlStatement::CreateView(view) => Some((view.name.clone(), true)),
        DdlStatement::DropTable(table) => Some((table.name.clone(), false)),
        DdlStatement::DropView(view) => Some((view.name.clone(), false)),
        _ => None,
    }
}
