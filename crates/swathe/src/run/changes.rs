//! Changes a table in place: MERGE, UPDATE, DELETE, ADD COLUMN, OPTIMIZE and VACUUM. Each is at most one commit.

use std::sync::Arc;

use datafusion::arrow::array::{AsArray, RecordBatch};
use datafusion::arrow::datatypes::{FieldRef, Int64Type};
use datafusion::catalog::TableProvider;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNodeRecursion};
use datafusion::common::{ScalarValue, TableReference, exec_err};
use datafusion::datasource::{provider_as_source, source_as_provider};
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, lit};
use futures::TryStreamExt;
use swathe_core::{ComputeOnce, any_node};
use swathe_partition::Root;
use swathe_sql::{ChangedTable, Maintenance, RowChange, TableChange};
use swathe_table::{
    FileLabels, FileRole, FileTable, MemoryTable, Operation, TableEdit, TargetScan, WriteMode, WriteOptions, Written,
};
use tokio::task::block_in_place;

use super::metrics::Tracker;
use super::{Planning, Runner, counted};

/// What a [`TableChange::search`] has found.
#[derive(Default)]
struct Found {
    matched: FileLabels,
    affected: FileLabels,
    updated: u64,
    deleted: u64,
}

impl Found {
    fn of(rows: &RecordBatch, matches_once: bool) -> Result<Self> {
        let mut found = Self::default();
        for row in 0..rows.num_rows() {
            let [file, matches, updated, deleted] =
                [0, 1, 2, 3].map(|at| rows.column(at).as_primitive::<Int64Type>().value(row));
            if matches > 1 && matches_once {
                return exec_err!(
                    "a row of the table is matched by {matches} rows of the source, so nothing was changed; keep one \
                     source row for each key, as with QUALIFY row_number() OVER (PARTITION BY key ORDER BY time DESC) = 1"
                );
            }
            found.matched.extend((matches > 0).then_some((file as usize, file)));
            found.affected.extend((updated + deleted > 0).then_some((file as usize, file)));
            (found.updated, found.deleted) = (found.updated + updated as u64, found.deleted + deleted as u64);
        }
        Ok(found)
    }

    /// Says what was done, given how many rows were replaced by how many.
    fn report(&self, change: &TableChange, (before, after): (u64, u64), files: &str, tracker: &Tracker) {
        let Self { updated, deleted, .. } = *self;
        let inserted = (after + deleted).saturating_sub(before);
        let (rows, summary) = match change.operation {
            Operation::Update => (updated, format!("update: {}", counted(updated, "row"))),
            Operation::Delete => {
                (before.saturating_sub(after), format!("delete: {}", counted(before.saturating_sub(after), "row")))
            }
            _ => (
                inserted + updated + deleted,
                format!("merge: {inserted} inserted, {updated} updated, {deleted} deleted"),
            ),
        };
        tracker.report(rows, summary + files);
    }
}

fn scan_of(table: impl TableProvider + 'static) -> Result<LogicalPlanBuilder> {
    LogicalPlanBuilder::scan("files", provider_as_source(Arc::new(table)), None)
}

fn reads_target(plan: &LogicalPlan) -> bool {
    any_node(
        plan,
        |node| matches!(node, LogicalPlan::TableScan(scan) if source_as_provider(&scan.source).is_ok_and(|table| table.is::<TargetScan>())),
    )
}

fn replaced_by(replaced: usize, written: &Written) -> String {
    format!("replaced {} with {}", counted(replaced as u64, "file"), written.files)
}

impl Runner {
    pub(super) async fn change_table(&self, change: TableChange, tracker: &Tracker) -> Result<()> {
        match change.table.clone() {
            ChangedTable::Files(table) => self.change_files(&table, change, tracker).await,
            ChangedTable::Memory(table) => {
                let _writer = table.lock_for_writing().await;
                self.merge_into_locked(&table, change, tracker).await
            }
        }
    }

    /// The caller has locked `table` for writing.
    pub(super) async fn merge_into_locked(
        &self,
        table: &MemoryTable,
        change: TableChange,
        tracker: &Tracker,
    ) -> Result<()> {
        let change = self.with_inputs_computed(change, tracker).await?;
        let found = Found::of(&self.collect(&change.search, tracker).await?, change.matches_once)?;
        let before = table.batches().iter().map(|batch| batch.rows() as u64).sum();
        let after = self.write_rows(table, RowChange::Overwrite, &change.rows, tracker).await?;
        found.report(&change, (before, after), "", tracker);
        Ok(())
    }

    async fn change_files(&self, table: &FileTable, change: TableChange, tracker: &Tracker) -> Result<()> {
        let edit = TableEdit::open(table, self.context.runtime_env()).await?;
        edit.note_reads(&change.search);
        edit.note_reads(&change.rows);
        let (change, all) = (self.with_inputs_computed(change, tracker).await?, edit.all_files());
        let search = edit.reading(change.search.clone(), |_| all.clone())?;
        let mut found = Found::of(&self.collect(&search, tracker).await?, change.matches_once)?;
        let adds_to_one_file = edit.is_one_file() && change.operation == Operation::Merge;
        if !change.is_repeatable || adds_to_one_file {
            (found.matched, found.affected) = (all.clone(), all);
        }
        if found.affected.is_empty() && change.operation != Operation::Merge {
            found.report(&change, (0, 0), "", tracker);
            return Ok(());
        }
        let files = |role| if role == FileRole::Matched { found.matched.clone() } else { found.affected.clone() };
        let (rows, before) = (edit.reading(change.rows.clone(), files)?, edit.rows_in(&found.affected));
        let written = self.rewrite(edit, change.operation.clone(), &found.affected, &rows, tracker).await?;
        let files = format!("; {}", replaced_by(found.affected.len(), &written));
        found.report(&change, (before, written.rows), &files, tracker);
        Ok(())
    }

    /// Computes the subplans that are marked to be computed once, so that both queries of `change` read the same rows.
    async fn with_inputs_computed(&self, mut change: TableChange, tracker: &Tracker) -> Result<TableChange> {
        loop {
            let mut next = None;
            let mut find = |node: &LogicalPlan| {
                next = ComputeOnce::of(node)
                    .filter(|mark| !reads_target(&mark.input))
                    .map(|mark| (mark.id, Arc::clone(&mark.input)));
                Ok(if next.is_some() { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue })
            };
            change.search.apply_with_subqueries(&mut find)?;
            let Some((id, input)) = next else { return Ok(change) };
            let planning = Planning::new(self, tracker, &input).await?;
            let rows = planning.lowering()?.share(input.as_ref().clone()).await?;
            let replace = |node: LogicalPlan| match ComputeOnce::of(&node) {
                Some(mark) if mark.id == id => Ok(Transformed::new(rows.clone(), true, TreeNodeRecursion::Jump)),
                _ => Ok(Transformed::no(node)),
            };
            for plan in [&mut change.search, &mut change.rows] {
                *plan = std::mem::take(plan).transform_down_with_subqueries(replace).data()?;
            }
        }
    }

    /// Puts `rows`, whose first columns are the table's, in the place of the files that are `replaced`.
    async fn rewrite(
        &self,
        edit: TableEdit,
        operation: Operation,
        replaced: &FileLabels,
        rows: &LogicalPlan,
        tracker: &Tracker,
    ) -> Result<Written> {
        let changes_columns = matches!(operation, Operation::AddColumn(_));

        let mut write = edit.write(operation, replaced, rows.schema().as_arrow()).await?;
        let root = if write.is_one_file() { Root::InOrder } else { Root::Scattered };
        let plan = write.plan(self.physical_plan(rows, root, Some(tracker)).await?, self.partitions_for(rows))?;
        block_in_place(|| write.begin())?;
        let reports: Vec<_> = self.start(&self.route(plan)?, tracker).await?.try_collect().await?;
        if replaced.is_empty() && !changes_columns && reports.iter().all(|report| report.num_rows() == 0) {
            block_in_place(|| drop(write));
            return Ok(Written::default());
        }
        let written = block_in_place(|| write.commit(&reports))?;
        tracker.state.lock().written = (written.files, written.bytes);
        Ok(written)
    }

    pub(super) async fn maintain(&self, table: &FileTable, work: Maintenance, tracker: &Tracker) -> Result<()> {
        let edit = TableEdit::open(table, self.context.runtime_env()).await?;
        let summary = match work {
            Maintenance::Optimize => {
                let files = edit.files_to_compact()?;
                let rows =
                    edit.reading(scan_of(TargetScan::new(table, FileRole::Rewritten))?.build()?, |_| files.clone())?;
                let written = match files.is_empty() {
                    true => Written::default(),
                    false => self.rewrite(edit, Operation::Optimize, &files, &rows, tracker).await?,
                };
                format!("optimize: {}", replaced_by(files.len(), &written))
            }
            Maintenance::Vacuum(retention) => {
                let Written { files, bytes, .. } = edit.vacuum(retention).await?;
                format!("vacuum: removed {} ({})", counted(files as u64, "file"), counted(bytes, "byte"))
            }
            Maintenance::AddColumn(None, _) => "the column exists".into(),
            Maintenance::AddColumn(Some(field), name) => {
                self.add_column(table, edit, Arc::clone(&field), tracker).await?;
                self.open_again(table, name).await?;
                format!("added the column {}", field.name())
            }
        };
        tracker.report(0, summary);
        Ok(())
    }

    /// A table records the column, and rewrites no file. A lone file has nowhere to record it.
    async fn add_column(&self, table: &FileTable, edit: TableEdit, field: FieldRef, tracker: &Tracker) -> Result<()> {
        let rows = scan_of(table.clone())?;
        if !edit.is_one_file() {
            let none = rows.limit(0, Some(0))?.build()?;
            return self.rewrite(edit, Operation::AddColumn(field), &FileLabels::new(), &none, tracker).await.map(drop);
        }
        let nulls = lit(ScalarValue::try_new_null(field.data_type())?).alias(field.name());
        let columns: Vec<_> = rows.schema().columns().into_iter().map(Expr::from).chain([nulls]).collect();
        let (rows, options) =
            (rows.project(columns)?.build()?, WriteOptions { mode: WriteMode::Overwrite, ..WriteOptions::default() });
        let (write, plan) = self.plan_write(&rows, edit.location(), &options, Some(tracker)).await?;
        self.write(write, edit.location(), &self.route(plan)?, tracker).await.map(drop)
    }

    /// An external table keeps the columns that it was created with. A path, or a table of the data folder, is opened for
    /// each statement, and cannot be deregistered.
    async fn open_again(&self, table: &FileTable, name: TableReference) -> Result<()> {
        let reopened = Arc::new(table.reopened(&self.context.runtime_env()).await?);
        if let Ok(Some(_)) = self.context.deregister_table(name.clone()) {
            self.context.register_table(name, reopened)?;
        }
        Ok(())
    }
}
