//! Stores the bad rows of the tables that a statement reads with the option `rejects`.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch, StringViewArray};
use datafusion::catalog::TableProvider;
use datafusion::common::plan_err;
use datafusion::datasource::{MemTable, provider_as_source};
use datafusion::error::Result;
use datafusion::logical_expr::LogicalPlanBuilder;
use swathe_core::{Error, ErrorKind};
use swathe_sql::{BoundStatement, Given};
use swathe_table::{FileTable, Rejects, Source, WriteMode, WriteOptions, at_one_moment};

use super::Runner;
use super::cached_tables::file_tables;
use super::metrics::Tracker;

/// Reading a file again replaces its rejects, and changes nothing if they are the same.
const REPLACE: &str = "
    MERGE INTO stored USING found USING (file, line, text, reason)
    WHEN NOT MATCHED THEN INSERT *
    WHEN NOT MATCHED BY SOURCE AND file IN (SELECT file FROM files) THEN DELETE";
/// Other statements may be storing their rejects at the same time.
const ATTEMPTS: usize = 10;

fn in_memory(rows: RecordBatch) -> Result<Arc<dyn TableProvider>> {
    Ok(Arc::new(MemTable::try_new(rows.schema(), vec![vec![rows]])?))
}

impl Runner {
    pub(super) async fn set_rejects_aside(&self, statement: &BoundStatement, tracker: &Tracker) -> Result<()> {
        let mut tables = HashMap::new();
        match statement {
            BoundStatement::Command(_) | BoundStatement::Explain { analyze: false, .. } => {}
            _ => statement.rows().into_iter().try_for_each(|rows| file_tables(rows).map(|found| tables = found))?,
        }
        for table in tables.values().filter_map(|files| files.table.downcast_ref::<FileTable>()) {
            let Some(rejects) = table.rejects(&self.context.runtime_env()).await? else { continue };
            for left in (0..ATTEMPTS).rev() {
                match at_one_moment(self.store_rejects(&rejects, &tracker.part())).await {
                    Err(error) if left > 0 && Error::of(&error).kind() == ErrorKind::Conflict => {}
                    outcome => {
                        outcome?;
                        break;
                    }
                }
            }
        }
        Ok(())
    }

    async fn store_rejects(&self, Rejects { target, files, rows }: &Rejects, tracker: &Tracker) -> Result<()> {
        let stored = match FileTable::open(Source::new(target, None), &self.context.runtime_env()).await {
            Err(error) if Error::of(&error).kind() == ErrorKind::NotFound => {
                let rows =
                    LogicalPlanBuilder::scan("rejects", provider_as_source(in_memory(rows.clone())?), None)?.build()?;
                let options = WriteOptions { mode: WriteMode::Append, ..WriteOptions::default() };
                let (write, plan) = self.plan_write(&rows, target, &options, Some(tracker)).await?;
                return self.write(write, target, &self.route(plan)?, tracker).await.map(drop);
            }
            opened => opened?,
        };
        if !stored.schema().fields().iter().map(|field| field.name()).eq(rows
            .schema()
            .fields()
            .iter()
            .map(|field| field.name()))
        {
            return plan_err!(
                "'{target}' has other columns than file, line, text and reason; put the rejects elsewhere"
            );
        }
        let files =
            RecordBatch::try_from_iter([("file", Arc::new(StringViewArray::from_iter_values(files)) as ArrayRef)])?;
        let tables = vec![
            ("stored".into(), Arc::new(stored) as _),
            ("found".into(), in_memory(rows.clone())?),
            ("files".into(), in_memory(files)?),
        ];
        match swathe_sql::plan_with(&self.context.state(), REPLACE, Given { tables, ..Given::default() }).await? {
            BoundStatement::ChangeTable(change) => self.change_table(*change, tracker).await,
            _ => Ok(()),
        }
    }
}
