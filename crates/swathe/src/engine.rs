//! The one place where the crates' functions, rules and codecs are put together.

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::path::Path;
use std::sync::Arc;

use datafusion::catalog::TableProviderFactory;
use datafusion::config::ConfigNonZeroUsize;
use datafusion::error::Result;
use datafusion::execution::{FunctionRegistry, SessionState, SessionStateBuilder};
use datafusion::optimizer::optimize_projections::OptimizeProjections;
use datafusion::optimizer::{Optimizer, OptimizerRule};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::ensure_requirements::EnsureRequirements;
use datafusion::physical_optimizer::optimizer::PhysicalOptimizer;
use datafusion::prelude::SessionConfig;
use datafusion_proto::physical_plan::ComposedPhysicalExtensionCodec;
use swathe_cpu::ParquetSampler;
use swathe_gpu::GpuPlacement;
use swathe_partition::{PartitionsCodec, Starter, Store};
use swathe_plan::cache::{Cache, CachedCodec};
use swathe_plan::stages::ShuffleUnsafeBroadcasts;
use swathe_plan::{
    Device, Engine, ForgetConstantsCodec, ForgetFalseConstants, KeepRepeatedProjections, OrderJoins, PartitionedCodec,
    Resources, RunsOn, ThreeValuedIn, UseStoredOrder, floats,
};
use swathe_table::{ExternalTables, ScanCodec, Stores, WriteCodec};

use crate::layouts::TableLayouts;

type Rule = Arc<dyn PhysicalOptimizerRule + Send + Sync>;

/// Where a session's tables are.
pub const CATALOG: &str = "swathe";
/// Within [`CATALOG`].
pub const SCHEMA: &str = "public";

/// A large batch spreads its fixed costs, but an operator that spills must still hold a few. So it has a row for every
/// so many bytes of a thread's memory, up to four times DataFusion's default.
const BATCH_ROWS: RangeInclusive<usize> = 256..=32 * 1024;
const MEMORY_PER_BATCH_ROW: usize = 12_000;
/// Each sort sets at most this part of a thread's memory aside for its merge.
const MERGES_IN_MEMORY: usize = 8;
/// A build side that all partitions share is estimated to take at most this part of the memory limit. On a cluster,
/// where each task has a copy, it also has a fixed bound.
const SHARED_BUILDS_IN_MEMORY: usize = 4;
const MOST_BROADCAST_BYTES: usize = 256 << 20;

/// The engine of a client, a scheduler or a worker.
pub fn make_engine(resources: &Resources, scratch: Option<&Path>) -> Result<Engine> {
    let mut config = SessionConfig::new()
        .with_default_catalog_and_schema(CATALOG, SCHEMA)
        .with_information_schema(true)
        .with_target_partitions(resources.threads);
    let (thread_memory, execution) =
        (resources.memory_limit / resources.threads.max(1), &mut config.options_mut().execution);
    execution.sort_spill_reservation_bytes =
        execution.sort_spill_reservation_bytes.min(thread_memory / MERGES_IN_MEMORY);
    // A repartition can wait for ever on one open spill file while its next batch is in another. This ends each file
    // with its first batch.
    execution.max_spill_file_size_bytes = ConfigNonZeroUsize::try_new(1)?;
    config =
        config.with_batch_size((thread_memory / MEMORY_PER_BATCH_ROW).clamp(*BATCH_ROWS.start(), *BATCH_ROWS.end()));
    let optimizer = &mut config.options_mut().optimizer;
    optimizer.hash_join_single_partition_threshold = resources.memory_limit / SHARED_BUILDS_IN_MEMORY;
    optimizer.hash_join_single_partition_threshold_rows = 1 << 30;
    // Swathe's join hands its keys to scans itself.
    optimizer.enable_join_dynamic_filter_pushdown = false;

    let runtime = resources.runtime_env(scratch).with_object_store_registry(Arc::new(Stores)).build_arc()?;
    let store = Arc::new(Store::new(resources, Arc::clone(&runtime), swathe_cpu::specialise));
    config.set_extension(Arc::clone(&store));

    let external: Arc<dyn TableProviderFactory> = Arc::new(ExternalTables);
    let formats = ["PARQUET", "CSV", "JSON", "NDJSON", "JSONL", "AVRO", "ARROW"]
        .map(|format| (format.into(), Arc::clone(&external)));
    let mut state = SessionStateBuilder::new()
        .with_config(config)
        .with_runtime_env(runtime)
        .with_default_features()
        .with_optimizer_rules(logical_rules())
        .with_physical_optimizer_rules(physical_rules())
        .with_table_factories(HashMap::from(formats))
        .build();
    state.register_udf(floats::key_function())?;
    state.register_udf(swathe_table::route_function())?;
    for function in swathe_ml::functions() {
        state.register_udf(function)?;
    }
    for aggregate in floats::aggregates() {
        state.register_udaf(aggregate)?;
    }
    for function in swathe_partition::installed() {
        swathe_partition::register(&function, &mut state)?;
    }
    let placement = Arc::new(GpuPlacement::new(resources)?);
    let cache = Arc::new(Cache::new(resources, placement.clone()));
    let codec = ComposedPhysicalExtensionCodec::new(vec![
        Arc::new(PartitionsCodec),
        Arc::new(WriteCodec),
        Arc::new(ForgetConstantsCodec),
        Arc::new(CachedCodec { cache: Arc::clone(&cache), scans: Arc::new(ScanCodec) }),
        Arc::new(ScanCodec),
        Arc::new(PartitionedCodec),
    ]);
    let ranks = Starter { context: state.task_ctx(), others: Arc::new(swathe_ml::Launcher(resources.threads)) };
    Ok(Engine {
        state,
        codec: Arc::new(codec),
        placement,
        specialise: swathe_cpu::specialise,
        cache,
        peer: store,
        ranks: Arc::new(ranks),
    })
}

fn logical_rules() -> Vec<Arc<dyn OptimizerRule + Send + Sync>> {
    let (mut rules, merges) = (Optimizer::new().rules, OptimizeProjections::new());
    rules.insert(
        rules.iter().take_while(|rule| rule.name() != merges.name()).count(),
        Arc::new(KeepRepeatedProjections),
    );
    rules.insert(0, Arc::new(ThreeValuedIn));
    rules
}

fn physical_rules() -> Vec<Rule> {
    let mut rules = before_shuffles(PhysicalOptimizer::new().rules, Arc::new(ForgetFalseConstants));
    rules.insert(shuffling(&rules) + 1, Arc::new(UseStoredOrder(Arc::new(TableLayouts))));
    with_join_order(rules, RunsOn::OneProcess)
}

fn with_join_order(rules: Vec<Rule>, runs_on: RunsOn) -> Vec<Rule> {
    let own: Rule = Arc::new(OrderJoins { sampler: Arc::new(ParquetSampler), runs_on });
    rules.into_iter().map(|rule| if rule.name() == own.name() { Arc::clone(&own) } else { rule }).collect()
}

/// The position of the rule that places sorts and shuffles.
fn shuffling(rules: &[Rule]) -> usize {
    rules.iter().take_while(|rule| rule.name() != EnsureRequirements::new().name()).count()
}

/// `rules` with `rule` added where joins have their sides, and sorts and shuffles are still to be placed.
fn before_shuffles(mut rules: Vec<Rule>, rule: Rule) -> Vec<Rule> {
    rules.insert(shuffling(&rules), rule);
    rules
}

/// `state`, planning for a cluster. Its plans are still right when run in one process.
pub(crate) fn for_cluster(mut state: SessionState, device: Device) -> SessionState {
    let optimizer = &mut state.config_mut().options_mut().optimizer;
    // These share memory between operators that a shuffle may put in different processes.
    optimizer.enable_dynamic_filter_pushdown = false;
    optimizer.enable_topk_dynamic_filter_pushdown = false;
    optimizer.enable_aggregate_dynamic_filter_pushdown = false;
    // Ballista shuffles by hash alone (#2722), and a fragment's inputs do not say how they are partitioned.
    optimizer.enable_round_robin_repartition = false;
    optimizer.prefer_existing_union = true;

    optimizer.hash_join_single_partition_threshold =
        optimizer.hash_join_single_partition_threshold.min(MOST_BROADCAST_BYTES);

    let runs_on = if device == Device::Gpu { RunsOn::GpuCluster } else { RunsOn::Cluster };
    let rules = with_join_order(state.physical_optimizers().to_vec(), runs_on);
    let rules = before_shuffles(rules, Arc::new(ShuffleUnsafeBroadcasts));
    SessionStateBuilder::new_from_existing(state).with_physical_optimizer_rules(rules).build()
}
