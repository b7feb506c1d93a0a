//! Runs a prepared statement for many rows of parameters, so that a table gets all of their changes or none.

use std::sync::Arc;

use datafusion::common::not_impl_err;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::datasource::source_as_provider;
use datafusion::error::Result;
use datafusion::logical_expr::{LogicalPlan, Union};
use datafusion::optimizer::analyzer::type_coercion::TypeCoercionRewriter;
use futures::TryStreamExt;
use swathe_core::buffer::{BatchBuffer, Buffered};
use swathe_core::failure;
use swathe_sql::{BoundStatement, ChangedTable};
use swathe_table::{FileTable, MemoryTable, Source, WriteMode};

use super::metrics::Tracker;
use super::{Runner, counted};

/// Gives a table its earlier rows again when it is dropped, as when a later run fails or is cancelled.
struct Undo<'a>(&'a MemoryTable, Option<Vec<Buffered>>, BatchBuffer);

impl Drop for Undo<'_> {
    fn drop(&mut self) {
        // They met its constraints before.
        let _ = self.1.take().map(|earlier| self.0.write(earlier, true, &mut self.2));
    }
}

fn memory_table_of(statement: &BoundStatement) -> Option<&MemoryTable> {
    match statement {
        BoundStatement::ChangeRows { table, .. } => Some(table),
        BoundStatement::ChangeTable(change) => {
            if let ChangedTable::Memory(table) = &change.table {
                Some(table)
            } else {
                None
            }
        }
        _ => None,
    }
}

impl Runner {
    /// `runs` are bound from the same SQL.
    pub async fn run_batch(&self, runs: Vec<BoundStatement>, tracker: &Tracker) -> Result<()> {
        self.follow_slots();
        let Some(first) = runs.first().cloned() else { return Ok(()) };
        let appends_to = |table: &str, run: &BoundStatement| matches!(run, BoundStatement::Copy { target, options, .. } if target == table && options.mode == WriteMode::Append);
        match first {
            BoundStatement::Copy { target, options, .. }
                if runs.len() > 1 && runs.iter().all(|run| appends_to(&target, run)) =>
            {
                let rows = self.rows_of_all(&runs, &target).await?;
                self.run(BoundStatement::Copy { rows, target, options }, tracker).await.map(drop)
            }
            first => {
                let Some(table) = memory_table_of(&first) else { return self.in_turn(runs, tracker).await };
                let _writer = table.lock_for_writing().await;
                let mut undo = Undo(table, Some(table.batches()), self.table_rows.as_ref().clone());
                self.in_turn(runs, tracker).await.map(|()| undo.1 = None)
            }
        }
    }

    /// The caller has locked any table in memory that `runs` change.
    async fn in_turn(&self, runs: Vec<BoundStatement>, tracker: &Tracker) -> Result<()> {
        let (times, mut total) = (runs.len() as u64, 0);
        for run in runs {
            let own = tracker.part();
            if let BoundStatement::ChangeRows { table, change, rows } = &run {
                self.change_locked_rows(table, *change, rows, &own).await?;
            } else if let (BoundStatement::ChangeTable(change), Some(table)) = (&run, memory_table_of(&run)) {
                self.merge_into_locked(table, change.as_ref().clone(), &own).await?;
            } else if let Some(mut batches) = swathe_table::at_one_moment(self.run(run, &own)).await? {
                while let Some(batch) = batches.try_next().await? {
                    total += batch.num_rows() as u64;
                }
            }
            total += own.state.lock().rows;
            // A statement that has counted rows is not started again, which would repeat the runs that are done.
            tracker.report(total, format!("{} in {}", counted(total, "row"), counted(times, "run")));
            tracker.absorb(own);
        }
        Ok(())
    }

    /// One query for the rows that `runs` append to `target`.
    async fn rows_of_all(&self, runs: &[BoundStatement], target: &str) -> Result<LogicalPlan> {
        let queries = runs.iter().filter_map(BoundStatement::rows).cloned().map(Arc::new);
        let all = LogicalPlan::Union(Union::try_new_with_loose_types(queries.collect())?);
        let too_many = |_| {
            failure!(
                LimitExceeded,
                "the batch is too large for one commit; send fewer rows at a time, or use INSERT … VALUES"
            )
        };
        swathe_sql::limits::check_plan(&all).map_err(too_many)?;
        let own = FileTable::open(Source::new(target, None), &self.context.runtime_env()).await;
        let own = own.ok().map(|table| table.identity());
        all.apply_with_subqueries(|node| {
            let LogicalPlan::TableScan(scan) = node else { return Ok(TreeNodeRecursion::Continue) };
            let read = source_as_provider(&scan.source)?.downcast_ref::<FileTable>().map(FileTable::identity);
            if read.is_some() && read == own {
                return not_impl_err!(
                    "a batch of appends that read '{target}' itself, since they are one commit; run them one at a time"
                );
            }
            Ok(TreeNodeRecursion::Continue)
        })?;
        // A parameter may be NULL in one run and a number in the next.
        let LogicalPlan::Union(union) = all else { return Ok(all) };
        TypeCoercionRewriter::coerce_union(union)
    }
}
