//! DataFusion's settings, as Swathe's planner and operators need them.

use std::ops::RangeInclusive;

use datafusion::config::ConfigNonZeroUsize;
use datafusion::error::Result;
use datafusion::prelude::SessionConfig;
use swathe_core::Resources;

/// The range of batch sizes. Large batches amortise fixed costs, but a spilling operator must hold a few. So a batch
/// has one row for every [`MEMORY_PER_BATCH_ROW`] bytes of a thread's memory.
const BATCH_ROWS: RangeInclusive<usize> = 256..=32 * 1024;
const MEMORY_PER_BATCH_ROW: usize = 12_000;
/// A sort reserves at most a thread's memory divided by this for its merge.
const MERGES_IN_MEMORY: usize = 8;
/// A build side is shared by all partitions only if its estimate is below the memory limit divided by this. On a
/// cluster, where each task has a copy, it also has a fixed bound.
const SHARED_BUILDS_IN_MEMORY: usize = 4;
const MAX_BROADCAST_BYTES: usize = 256 << 20;

/// The settings of a process that has these `resources`.
pub fn for_process(resources: &Resources) -> Result<SessionConfig> {
    let thread_memory = resources.memory_limit / resources.threads.max(1);
    let mut config = SessionConfig::new()
        .with_target_partitions(resources.threads)
        .with_batch_size((thread_memory / MEMORY_PER_BATCH_ROW).clamp(*BATCH_ROWS.start(), *BATCH_ROWS.end()));

    let execution = &mut config.options_mut().execution;
    execution.sort_spill_reservation_bytes =
        execution.sort_spill_reservation_bytes.min(thread_memory / MERGES_IN_MEMORY);
    // A sort joins less than this into one batch, and then counts all of its text against each batch that it cuts from
    // that.
    execution.sort_in_place_threshold_bytes = execution.sort_in_place_threshold_bytes.min(thread_memory / 400);
    // A repartition can wait for ever on one open spill file while its next batch is in another. This ends each file
    // with its first batch.
    execution.max_spill_file_size_bytes = ConfigNonZeroUsize::try_new(1)?;
    // The logical and the physical plan work out apart whether a CASE can be NULL, and either answer is safe.
    execution.skip_physical_aggregate_schema_check = true;

    let optimizer = &mut config.options_mut().optimizer;
    // The least value so far of one aggregate would prune rows that another needs.
    optimizer.enable_aggregate_dynamic_filter_pushdown = false;
    optimizer.hash_join_single_partition_threshold = resources.memory_limit / SHARED_BUILDS_IN_MEMORY;
    optimizer.hash_join_single_partition_threshold_rows = 1 << 30;
    // Swathe's join hands its keys to scans itself.
    optimizer.enable_join_dynamic_filter_pushdown = false;
    Ok(config)
}

/// Changes `config` to plan for a cluster. Its plans are still right when they run in one process.
pub fn adapt_to_cluster(config: &mut SessionConfig) {
    let optimizer = &mut config.options_mut().optimizer;
    // These share memory between operators that a shuffle may put in different processes.
    optimizer.enable_dynamic_filter_pushdown = false;
    optimizer.enable_topk_dynamic_filter_pushdown = false;
    // Ballista shuffles by hash alone (#2722), and a fragment's inputs do not say how they are partitioned.
    optimizer.enable_round_robin_repartition = false;
    optimizer.prefer_existing_union = true;
    optimizer.hash_join_single_partition_threshold =
        optimizer.hash_join_single_partition_threshold.min(MAX_BROADCAST_BYTES);
}

#[cfg(test)]
mod tests {
    use swathe_core::Device;

    use super::*;

    fn settings(threads: usize, memory_limit: usize) -> Result<SessionConfig> {
        for_process(&Resources { threads, device: Device::Cpu, memory_limit, gpu_memory_limit: None, gpu_processes: 1 })
    }

    #[test]
    fn the_batch_size_follows_a_threads_memory_within_bounds() -> Result<()> {
        assert_eq!(settings(4, 48_000_000)?.batch_size(), 1000);
        assert_eq!(settings(4, 1_000_000)?.batch_size(), 256);
        assert_eq!(settings(4, 64 << 30)?.batch_size(), 32 * 1024);
        Ok(())
    }

    #[test]
    fn a_cluster_caps_the_size_of_a_broadcast() -> Result<()> {
        let mut config = settings(4, 8 << 30)?;
        assert_eq!(config.options().optimizer.hash_join_single_partition_threshold, 2 << 30);
        adapt_to_cluster(&mut config);
        assert_eq!(config.options().optimizer.hash_join_single_partition_threshold, 256 << 20);
        Ok(())
    }
}
