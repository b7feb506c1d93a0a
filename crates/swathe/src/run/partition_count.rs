//! Chooses how many partitions a query has, from the size of its tables.

use std::collections::HashMap;

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::LogicalPlan;
use swathe_table::{FileTable, TargetScan};

use super::Runner;
use crate::limits::MAX_PARTITIONS;

/// A count that the user gives is kept up to this, and up to this many for each slot, however small the tables.
const ALWAYS_KEPT: usize = 64;
const KEPT_PER_SLOT: usize = 4;
/// Beyond that, each partition must have this much of the tables' files.
const LEAST_PARTITION_BYTES: u64 = 4 << 20;
/// A shuffle within one process has a queue for each pair of partitions.
const MOST_IN_ONE_PROCESS: usize = 256;
/// On a cluster, a slot gets another partition for each time that its files exceed this. Shorter tasks lose less with a
/// worker, and what they lose can be redone by all the others.
const LARGE_PARTITION_BYTES: u64 = 512 << 20;
const MOST_PER_SLOT: u64 = 16;

fn partition_count(given: Option<usize>, slots: usize, bytes: u64, on_cluster: bool) -> usize {
    match given {
        Some(given) => {
            let most = if on_cluster { MAX_PARTITIONS } else { MOST_IN_ONE_PROCESS };
            let filled = (bytes / LEAST_PARTITION_BYTES).min(most as u64) as usize;
            given.min(filled.max(ALWAYS_KEPT).max(KEPT_PER_SLOT * slots))
        }
        None if on_cluster => {
            let each = (bytes / slots as u64).div_ceil(LARGE_PARTITION_BYTES).clamp(1, MOST_PER_SLOT);
            (slots * each as usize).min(MAX_PARTITIONS)
        }
        None => slots,
    }
}

impl Runner {
    pub(super) fn partitions_for(&self, plan: &LogicalPlan) -> usize {
        let set = self.context.state_ref().read().config().target_partitions();
        // A partition step shows its partitions to the user.
        if swathe_partition::node::has_steps(plan) {
            return set;
        }
        // A table that is scanned twice counts once. More partitions would make each broadcast cost more.
        let mut tables = HashMap::new();
        let _ = plan.apply_with_subqueries(|node| {
            if let LogicalPlan::TableScan(scan) = node
                && let Ok(table) = source_as_provider(&scan.source)
            {
                tables.extend(table.downcast_ref::<FileTable>().map(|table| (table.identity(), table.bytes())));
                tables.extend(
                    table.downcast_ref::<TargetScan>().map(|files| (scan.table_name.to_string(), files.bytes())),
                );
            }
            Ok(TreeNodeRecursion::Continue)
        });
        let slots = match &self.cluster {
            _ if !self.has_given_partitions => set,
            Some(cluster) => cluster.slots(),
            None => self.engine.state.config().target_partitions(),
        };
        partition_count(self.has_given_partitions.then_some(set), slots, tables.values().sum(), self.cluster.is_some())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_given_count_is_lowered_only_if_it_is_large_for_the_tables() {
        assert_eq!(partition_count(Some(64), 2, 0, false), 64);
        assert_eq!(partition_count(Some(2000), 2, 1000, true), 64);
        assert_eq!(partition_count(Some(2000), 100, 1000, true), 400);
        assert_eq!(partition_count(Some(2000), 2, 4000 << 20, true), 1000);
        assert_eq!(partition_count(Some(2000), 2, 1 << 40, true), 2000);
        assert_eq!(partition_count(Some(2000), 2, 1 << 40, false), 256);
    }

    #[test]
    fn a_cluster_divides_large_tables_more_finely() {
        assert_eq!(partition_count(None, 4, 1 << 30, true), 4);
        assert_eq!(partition_count(None, 4, 6 << 30, true), 12);
        assert_eq!(partition_count(None, 4, 1 << 50, true), 64);
        assert_eq!(partition_count(None, 4, 1 << 50, false), 4);
    }
}
