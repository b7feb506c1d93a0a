//! `CACHE TABLE`: which of a session's tables are cached, and their scans. The rows are in `swathe_plan::cache`.

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::{AsArray, RecordBatch};
use datafusion::arrow::datatypes::{Int64Type, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNodeRecursion};
use datafusion::datasource::{provider_as_source, source_as_provider};
use datafusion::error::Result;
use datafusion::functions_aggregate::sum::sum;
use datafusion::logical_expr::{
    Expr, LogicalPlan, LogicalPlanBuilder, TableProviderFilterPushDown, TableScan, TableType, UNNAMED_TABLE, lit,
};
use futures::TryStreamExt;
use parking_lot::Mutex;
use swathe_cluster::CacheLease;
use swathe_partition::Root;
use swathe_plan::cache::{Cache, CachedExec};
use swathe_plan::{Demand, Plan};
use swathe_table::FileTable;

use crate::metrics::Tracker;
use crate::runner::{Runner, counted};

/// Of the files. A piece is one launch, and the unit in which a table is shared among threads, devices and workers.
const PIECE_BYTES: std::ops::RangeInclusive<u64> = 256 << 10..=128 << 20;

/// Decoded rows are taken to be at most this many times their size in Parquet.
const GROWTH_IN_MEMORY: u64 = 8;

/// A cached table. Dropping it frees the rows, here and on the workers.
struct Entry {
    id: String,
    piece_bytes: u64,
    cache: Arc<Cache>,
    _lease: Option<CacheLease>,
}

impl Drop for Entry {
    fn drop(&mut self) {
        self.cache.uncache(&self.id);
    }
}

/// By location, so that every name, view and dataframe that reads those files finds them.
#[derive(Default)]
pub(crate) struct CachedTables(Mutex<HashMap<String, Entry>>);

/// Where its files are, and the table, if it is one of files.
fn files_of(scan: &TableScan) -> Option<(String, Files)> {
    let table = source_as_provider(&scan.source).ok()?;
    let (location, bytes) = table.downcast_ref::<FileTable>().map(|table| (table.identity(), table.bytes()))?;
    Some((location, Files { table, bytes }))
}

struct Files {
    table: Arc<dyn TableProvider>,
    bytes: u64,
}

fn file_tables(plan: &LogicalPlan) -> Result<HashMap<String, Files>> {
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
    /// `plan`, reading the cache wherever it can.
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

impl Runner {
    pub async fn cache(&self, name: &str, rows: LogicalPlan, tracker: &Tracker) -> Result<()> {
        let (tables, mut total) = (file_tables(&rows)?, 0);
        for (location, Files { table, bytes }) in &tables {
            if !self.cached.0.lock().contains_key(location) {
                let entry = self.new_entry(*bytes).await?;
                self.cached.0.lock().insert(location.clone(), entry);
            }
            let loaded = self.load(Arc::clone(table), tracker).await;
            total += loaded.inspect_err(|_| drop(self.cached.0.lock().remove(location)))?;
        }
        let summary = match tables.len() {
            0 => format!("{name} reads no files, so there is nothing to cache"),
            _ => format!("cached {name}: {}", counted(total, "row")),
        };
        tracker.report(total, summary);
        Ok(())
    }

    async fn new_entry(&self, bytes: u64) -> Result<Entry> {
        let id = uuid::Uuid::new_v4().to_string();
        let lease = match &self.cluster {
            Some(client) => Some(client.lease_cache(&id).await?),
            None => None,
        };
        let partitions = self.context.copied_config().target_partitions() as u64;
        // Each partition holds a piece while it reads it, even if the cache then has no room.
        let most = (self.engine.cache.room() as u64 / partitions / GROWTH_IN_MEMORY)
            .clamp(*PIECE_BYTES.start(), *PIECE_BYTES.end());
        let pieces = bytes.div_ceil(most).max(1).next_multiple_of(2 * partitions);
        let piece_bytes = bytes.div_ceil(pieces).max(*PIECE_BYTES.start());
        Ok(Entry { id, piece_bytes, cache: Arc::clone(&self.engine.cache), _lease: lease })
    }

    /// Counts the rows, which reads each piece where queries will. `count` itself would be answered from statistics.
    async fn load(&self, table: Arc<dyn TableProvider>, tracker: &Tracker) -> Result<u64> {
        let scan = LogicalPlanBuilder::scan(UNNAMED_TABLE, provider_as_source(table), None)?;
        let count = self
            .physical_plan(
                &scan.aggregate(Vec::<Expr>::new(), [sum(lit(1_i64))])?.build()?,
                Root::InOrder,
                Some(tracker),
            )
            .await?;
        let route = self.route_for(count, Demand { device: swathe_plan::Device::Cpu, strict: false })?;
        let counts: Vec<RecordBatch> = self.start(&route, tracker).await?.try_collect().await?;
        Ok(counts.iter().flat_map(|count| count.column(0).as_primitive::<Int64Type>().iter().flatten()).sum::<i64>()
            as u64)
    }

    pub fn uncache(&self, name: &str, rows: Option<&LogicalPlan>, tracker: &Tracker) -> Result<()> {
        let tables = rows.map(file_tables).transpose()?.unwrap_or_default();
        let freed = tables.keys().filter_map(|location| self.cached.0.lock().remove(location)).count();
        tracker.report(0, if freed > 0 { format!("uncached {name}") } else { format!("{name} was not cached") });
        Ok(())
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
