//! The one place where the crates' functions, rules and codecs are put together.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use datafusion::catalog::TableProviderFactory;
use datafusion::error::Result;
use datafusion::execution::{FunctionRegistry, SessionState, SessionStateBuilder};
use datafusion::prelude::SessionConfig;
use swathe_gpu::GpuPlacement;
use swathe_plan::stages::ShuffleUnsafeBroadcasts;
use swathe_plan::{Engine, Resources, floats};
use swathe_table::{ExternalTables, WriteCodec};

pub(crate) const CATALOG: &str = "swathe";
pub(crate) const SCHEMA: &str = "public";

/// A build side estimated to be below this is sent to every task, and the other side is not shuffled.
const BROADCAST_BYTES: usize = 32 << 20;
const BROADCAST_ROWS: usize = 1 << 20;

/// The engine of a client, a scheduler or a worker.
pub fn make_engine(resources: &Resources, scratch: Option<&Path>) -> Result<Engine> {
    let config = SessionConfig::new()
        .with_default_catalog_and_schema(CATALOG, SCHEMA)
        .with_information_schema(true)
        .with_target_partitions(resources.threads);
    let external: Arc<dyn TableProviderFactory> = Arc::new(ExternalTables);
    let formats =
        ["PARQUET", "CSV", "JSON", "NDJSON", "AVRO", "ARROW"].map(|format| (format.into(), Arc::clone(&external)));
    let mut state = SessionStateBuilder::new()
        .with_config(config)
        .with_runtime_env(resources.runtime_env(scratch)?)
        .with_default_features()
        .with_table_factories(HashMap::from(formats))
        .build();
    state.register_udf(floats::key_function())?;
    for aggregate in floats::aggregates() {
        state.register_udaf(aggregate)?;
    }
    Ok(Engine { state, codec: Arc::new(WriteCodec), placement: Arc::new(GpuPlacement::new(resources)?) })
}

/// `state`, planning for a cluster. Its plans are still right when run in one process.
pub(crate) fn for_cluster(mut state: SessionState) -> SessionState {
    let optimizer = &mut state.config_mut().options_mut().optimizer;
    // These share memory between operators that a shuffle may put in different processes.
    optimizer.enable_dynamic_filter_pushdown = false;
    optimizer.enable_join_dynamic_filter_pushdown = false;
    optimizer.enable_topk_dynamic_filter_pushdown = false;
    optimizer.enable_aggregate_dynamic_filter_pushdown = false;
    // Ballista shuffles by hash alone (#2722), and a fragment's inputs do not say how they are partitioned.
    optimizer.enable_round_robin_repartition = false;
    optimizer.prefer_existing_union = true;
    optimizer.hash_join_single_partition_threshold = BROADCAST_BYTES;
    optimizer.hash_join_single_partition_threshold_rows = BROADCAST_ROWS;

    let mut rules = state.physical_optimizers().to_vec();
    let sides_chosen = rules.iter().position(|rule| rule.name() == "join_selection").map_or(0, |position| position + 1);
    rules.insert(sides_chosen, Arc::new(ShuffleUnsafeBroadcasts));
    SessionStateBuilder::new_from_existing(state).with_physical_optimizer_rules(rules).build()
}
