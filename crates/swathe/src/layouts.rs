use std::sync::Arc;

use datafusion::arrow::datatypes::Schema;
use datafusion::error::Result;
use datafusion::physical_expr::{Partitioning, PhysicalExpr};
use swathe_core::{Keyed, Layouts, Plan};
use swathe_partition::PartitionsExec;
use swathe_table::ArrangedScan;

/// Tells the planner how written tables and repartitioned frames are partitioned and sorted.
#[derive(Debug)]
pub(crate) struct TableLayouts;

impl Layouts for TableLayouts {
    fn buckets(&self, scan: &Plan) -> Option<(Vec<String>, u32)> {
        ArrangedScan::of(scan)?.buckets().map(|(columns, count)| (columns.to_vec(), count))
    }

    fn keyed(&self, scan: &Plan) -> Option<Keyed> {
        PartitionsExec::keyed(scan)
    }

    fn scan_by_bucket(&self, scan: &Plan, buckets: u32, partitions: usize) -> Option<Plan> {
        PartitionsExec::by_bucket(scan, buckets, partitions)
            .or_else(|| Some(ArrangedScan::of(scan)?.by_bucket(buckets, partitions)))
    }

    fn shuffle_by_bucket(
        &self,
        keys: &[Arc<dyn PhysicalExpr>],
        schema: &Schema,
        buckets: u32,
        partitions: usize,
    ) -> Result<Partitioning> {
        swathe_core::buckets::by_bucket(keys, schema, buckets, partitions)
    }

    fn scan_in_order(&self, scan: &Plan) -> Option<Plan> {
        ArrangedScan::of(scan)?.in_order()
    }
}
