//! Makes and changes the tables in the client's memory. Their rows come from ordinary queries, wherever those run.

use std::sync::Arc;

use datafusion::arrow::array::AsArray;
use datafusion::arrow::compute::{filter_record_batch, not};
use datafusion::common::TableReference;
use datafusion::error::Result;
use datafusion::logical_expr::LogicalPlan;
use futures::TryStreamExt;
use swathe_core::buffer::Buffered;
use swathe_core::fail;
use swathe_sql::{NewTable, RowChange};
use swathe_table::MemoryTable;

use super::metrics::Tracker;
use super::{Runner, counted};

impl Runner {
    pub(super) async fn create_table(&self, new: NewTable, tracker: &Tracker) -> Result<()> {
        let NewTable { name, replaces, if_not_exists, table, rows } = new;
        let exists = self.context.table_exist(name.clone())?;
        if exists && if_not_exists {
            tracker.report(0, format!("table {name} exists"));
            return Ok(());
        }
        if exists && !replaces {
            return fail!(AlreadyExists, "the table {name} already exists; use CREATE OR REPLACE TABLE");
        }
        let rows = match rows {
            Some(rows) => self.write_rows(&table, RowChange::Overwrite, &rows, tracker).await?,
            None => 0,
        };
        if exists {
            self.context.deregister_table(name.clone())?;
        }
        self.context.register_table(name.clone(), Arc::new(table))?;
        tracker.report(rows, format!("created table {name} with {}", counted(rows, "row")));
        Ok(())
    }

    pub(super) async fn alter_table(
        &self,
        old: &MemoryTable,
        new: NewTable,
        sources: &[Option<usize>],
        tracker: &Tracker,
    ) -> Result<()> {
        let _writer = old.lock_for_writing().await;
        if let Some(rows) = &new.rows {
            self.write_rows(&new.table, RowChange::Overwrite, rows, tracker).await?;
        }
        let table = Arc::new(old.alter(new.table, sources)?);
        self.context.deregister_table(new.name.clone())?;
        self.context.register_table(new.name, table).map(drop)
    }

    pub(super) async fn rename_table(&self, old: TableReference, new: TableReference) -> Result<()> {
        if self.context.table_exist(new.clone())? {
            return fail!(AlreadyExists, "the table {new} already exists");
        }
        self.context.register_table(new, self.context.table_provider(old.clone()).await?)?;
        self.context.deregister_table(old).map(drop)
    }

    pub(super) async fn change_rows(
        &self,
        table: &MemoryTable,
        change: RowChange,
        rows: &LogicalPlan,
        tracker: &Tracker,
    ) -> Result<()> {
        let _writer = table.lock_for_writing().await;
        self.change_locked_rows(table, change, rows, tracker).await
    }

    /// The caller has locked `table` for writing.
    pub(super) async fn change_locked_rows(
        &self,
        table: &MemoryTable,
        change: RowChange,
        rows: &LogicalPlan,
        tracker: &Tracker,
    ) -> Result<()> {
        let count = self.write_rows(table, change, rows, tracker).await?;
        let verb = match change {
            RowChange::Insert => "insert into",
            RowChange::Overwrite => "insert overwrite",
            RowChange::Update => "update",
            RowChange::Delete => "delete",
        };
        tracker.report(count, format!("{verb}: {}", counted(count, "row")));
        Ok(())
    }

    /// Gives the number of rows that were added or changed. For an UPDATE or DELETE, a last column flags those.
    pub(super) async fn write_rows(
        &self,
        table: &MemoryTable,
        change: RowChange,
        rows: &LogicalPlan,
        tracker: &Tracker,
    ) -> Result<u64> {
        let (mut rows, mut buffer) = (self.query(rows, tracker).await?, self.table_rows.as_ref().clone());
        let (mut kept, mut count) = (Vec::new(), 0);
        while let Some(mut batch) = rows.try_next().await? {
            let flags = batch.columns().last().filter(|_| matches!(change, RowChange::Update | RowChange::Delete));
            let flags = flags.map(|flags| flags.as_boolean().clone());
            count += flags.as_ref().map_or(batch.num_rows(), |flags| flags.true_count()) as u64;
            if let Some(flags) = flags.filter(|_| change == RowChange::Delete) {
                batch = filter_record_batch(&batch, &not(&flags)?)?;
            }
            kept.push(table.prepare(&batch, kept.is_empty(), &mut buffer)?);
        }
        tracker.add_spilled(kept.iter().map(Buffered::spilled_bytes).sum());
        table.write(kept, change != RowChange::Insert, &mut buffer).map(|()| count)
    }
}
