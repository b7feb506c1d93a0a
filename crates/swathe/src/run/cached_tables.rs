//! Which of a session's tables are cached, and their scans. The rows are in [`swathe_core::cache`].

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNodeRecursion};
use datafusion::datasource::{provider_as_source, source_as_provider};
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, LogicalPlan, TableProviderFilterPushDown, TableScan, TableType};
use parking_lot::Mutex;
use swathe_cluster::CacheLease;
use swathe_core::Plan;
use swathe_core::cache::{Cache, CachedExec};
use swathe_table::FileTable;

/// The registration of a cached table. Dropping it frees the rows, in this process and on the workers.
pub(super) struct CacheEntry {
    pub id: String,
    pub piece_bytes: u64,
    pub cache: Arc<Cache>,
    pub _lease: Option<CacheLease>,
}

impl Drop for CacheEntry {
    fn drop(&mut self) {
        self.cache.uncache(&self.id);
    }
}

/// A session's cached tables, keyed by location so that every name, view and dataframe over those files finds them.
#[derive(Default)]
pub(crate) struct CachedTables(pub(super) Mutex<HashMap<String, CacheEntry>>);

/// The location and the table, if `scan` reads a table of files.
fn files_of(scan: &TableScan) -> Option<(String, TableFiles)> {
    let table = source_as_provider(&scan.source).ok()?;
    let (location, bytes) = table.downcast_ref::<FileTable>().map(|table| (table.identity(), table.bytes()))?;
    Some((location, TableFiles { table, bytes }))
}

pub(super) struct TableFiles {
    pub table: Arc<dyn TableProvider>,
    pub bytes: u64,
}

/// The tables of files that `plan` reads, by location.
pub(super) fn file_tables(plan: &LogicalPlan) -> Result<HashMap<String, TableFiles>> {
    let mut tables = HashMap::new();
    plan.apply_with_subqueries(|plan| {
        if let LogicalPlan::TableScan(scan) = plan {
            tables.extend(files_of(scan));
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(tables)
}

impl CachedTables {
    pub fn is_empty(&self) -> bool {
        self.0.lock().is_empty()
    }

    /// Points the scans of cached tables in `plan` at the cache.
    pub fn swap_in(&self, plan: LogicalPlan) -> Result<LogicalPlan> {
        let entries = self.0.lock();
        if entries.is_empty() {
            return Ok(plan);
        }
        let swap = |plan| {
            let LogicalPlan::TableScan(mut scan) = plan else { return Ok(Transformed::no(plan)) };
            if let Some((files, entry)) = files_of(&scan).and_then(|(at, files)| Some((files.table, entries.get(&at)?)))
            {
                let (id, piece_bytes, cache) = (entry.id.clone(), entry.piece_bytes, Arc::clone(&entry.cache));
                scan.source = provider_as_source(Arc::new(CachedTable { files, id, piece_bytes, cache }));
            }
            Ok(Transformed::yes(LogicalPlan::TableScan(scan)))
        };
        plan.transform_up_with_subqueries(swap).data()
    }
}

/// Each scan lists the files as any other does, and takes from the cache those that have not changed.
#[derive(Debug)]
struct CachedTable {
    files: Arc<dyn TableProvider>,
    id: String,
    piece_bytes: u64,
    cache: Arc<Cache>,
}

#[async_trait]
impl TableProvider for CachedTable {
    fn schema(&self) -> SchemaRef {
        self.files.schema()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> Result<Vec<TableProviderFilterPushDown>> {
        self.files.supports_filters_pushdown(filters)
    }

    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        _limit: Option<usize>,
    ) -> Result<Plan> {
        let whole = self.files.scan(state, None, &[], None).await?;
        let wanted = self.files.scan(state, projection, filters, None).await?;
        let projection = projection.cloned().unwrap_or_else(|| (0..self.schema().fields().len()).collect());
        let sizes = (state.config().target_partitions(), self.piece_bytes);
        CachedExec::replacing(wanted, &whole, projection, (&self.cache, &self.id), sizes)
    }
}
