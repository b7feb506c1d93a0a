//! `CACHE TABLE` and `UNCACHE TABLE`.

use std::sync::Arc;

use datafusion::arrow::array::{AsArray, RecordBatch};
use datafusion::arrow::datatypes::Int64Type;
use datafusion::catalog::TableProvider;
use datafusion::datasource::provider_as_source;
use datafusion::error::Result;
use datafusion::functions_aggregate::sum::sum;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, UNNAMED_TABLE, lit};
use futures::TryStreamExt;
use swathe_core::Demand;
use swathe_partition::Root;

use super::cached_tables::{CacheEntry, TableFiles, file_tables};
use super::metrics::Tracker;
use super::{Runner, counted};

/// The range of file bytes in one piece. A piece is the unit in which a table is read, and divided among
/// threads, devices and workers.
const PIECE_BYTES: std::ops::RangeInclusive<u64> = 256 << 10..=128 << 20;

/// Decoded rows are taken to be at most this many times their size in Parquet.
const GROWTH_IN_MEMORY: u64 = 8;

impl Runner {
    pub async fn cache(&self, name: &str, rows: LogicalPlan, tracker: &Tracker) -> Result<()> {
        let (tables, mut total) = (file_tables(&rows)?, 0);
        for (location, TableFiles { table, bytes }) in &tables {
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

    async fn new_entry(&self, bytes: u64) -> Result<CacheEntry> {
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
        Ok(CacheEntry { id, piece_bytes, cache: Arc::clone(&self.engine.cache), _lease: lease })
    }

    /// Fills the cache by summing a 1 for each row, and returns that count. `count` would be answered from statistics.
    async fn load(&self, table: Arc<dyn TableProvider>, tracker: &Tracker) -> Result<u64> {
        let scan = LogicalPlanBuilder::scan(UNNAMED_TABLE, provider_as_source(table), None)?;
        let count = self
            .physical_plan(
                &scan.aggregate(Vec::<Expr>::new(), [sum(lit(1_i64))])?.build()?,
                Root::InOrder,
                Some(tracker),
            )
            .await?;
        let route = self.route_for(count, Demand { device: swathe_core::Device::Cpu, strict: false })?;
        let counts: Vec<RecordBatch> = self.start(&route, tracker).await?.try_collect().await?;
        Ok(counts.iter().flat_map(|count| count.column(0).as_primitive::<Int64Type>().iter().flatten()).sum::<i64>()
            as u64)
    }

    pub fn uncache(&self, name: &str, rows: Option<&LogicalPlan>, tracker: &Tracker) -> Result<()> {
        let tables = rows.map(file_tables).transpose()?.unwrap_or_default();
        self.kept_plans.clear();
        let freed = tables.keys().filter_map(|location| self.cached.0.lock().remove(location)).count();
        tracker.report(0, if freed > 0 { format!("uncached {name}") } else { format!("{name} was not cached") });
        Ok(())
    }
}
