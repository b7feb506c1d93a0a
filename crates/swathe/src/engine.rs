//! The one place where the crates' functions, rules and codecs are put together.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use datafusion::catalog::TableProviderFactory;
use datafusion::error::Result;
use datafusion::execution::{FunctionRegistry, SessionState, SessionStateBuilder};
use datafusion_proto::physical_plan::ComposedPhysicalExtensionCodec;
use swathe_core::cache::{Cache, CachedCodec};
use swathe_core::{Device, Placement, RankLimitCodec, Resources, floats, lists, numbers};
use swathe_cpu::ParquetSampler;
use swathe_gpu::GpuPlacement;
use swathe_partition::node::DropUnusedSteps;
use swathe_partition::{PartitionsCodec, Starter, Store};
use swathe_plan::pipeline::{self, Extensions};
use swathe_plan::{Engine, ForgetConstantsCodec, PartitionedCodec, RunsOn, settings};
use swathe_sql::{CATALOG, SCHEMA};
use swathe_table::{ExternalTables, ScanCodec, Stores, WriteCodec};

use crate::layouts::TableLayouts;

/// The engine of a client, a scheduler or a worker.
pub fn make_engine(resources: &Resources, scratch: Option<&Path>) -> Result<Engine> {
    let mut config = settings::for_process(resources)?
        .with_default_catalog_and_schema(CATALOG, SCHEMA)
        .with_information_schema(true);
    let runtime = resources.runtime_env(scratch).with_object_store_registry(Arc::new(Stores)).build_arc()?;
    let placement = Arc::new(GpuPlacement::new(resources)?);
    let store = Arc::new(Store::new(resources, Arc::clone(&runtime), swathe_cpu::specialise, placement.clone()));
    config.set_extension(Arc::clone(&store));
    #[cfg(feature = "arrays")]
    config.set_extension(Arc::new(swathe_partition::KernelDecoder(swathe_array::decode_kernel)));
    config.set_extension(Arc::new(swathe_ml::ExpressionBinder(swathe_sql::expression)));

    let external: Arc<dyn TableProviderFactory> = Arc::new(ExternalTables);
    let formats = ["PARQUET", "DELTA", "CSV", "JSON", "NDJSON", "JSONL", "AVRO", "ARROW"]
        .map(|format| (format.into(), Arc::clone(&external)));
    let mut state =
        pipeline::with_rules(SessionStateBuilder::new(), &extensions(placement.as_ref()), RunsOn::OneProcess)
            .with_config(config)
            .with_runtime_env(runtime)
            .with_default_features()
            .with_table_factories(HashMap::from(formats))
            .build();
    state.register_udf(floats::key_function())?;
    state.register_udf(swathe_core::buckets::route_function())?;
    for function in swathe_sql::functions().into_iter().chain(swathe_ml::functions()) {
        state.register_udf(function)?;
    }
    state.register_higher_order_function(swathe_sql::list_fold())?;
    for aggregate in floats::aggregates()
        .into_iter()
        .chain([numbers::aggregates(), lists::aggregates()].concat())
        .chain(swathe_sql::aggregates())
    {
        state.register_udaf(aggregate)?;
    }
    for function in swathe_partition::installed() {
        swathe_partition::register(&function, &mut state)?;
    }
    let cache = Arc::new(Cache::new(resources, placement.clone()));
    let codec = ComposedPhysicalExtensionCodec::new(vec![
        Arc::new(PartitionsCodec),
        Arc::new(WriteCodec),
        Arc::new(ForgetConstantsCodec),
        Arc::new(CachedCodec { cache: Arc::clone(&cache), scans: Arc::new(ScanCodec) }),
        Arc::new(ScanCodec),
        Arc::new(PartitionedCodec),
        Arc::new(RankLimitCodec),
    ]);
    let launcher = swathe_ml::Launcher { threads: resources.threads, scratch: scratch.map(Path::to_path_buf) };
    let ranks = Starter { context: state.task_ctx(), others: Arc::new(launcher) };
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

fn extensions(placement: &dyn Placement) -> Extensions {
    Extensions {
        drop_unused_steps: Arc::new(DropUnusedSteps),
        sampler: Arc::new(ParquetSampler::default()),
        layouts: Arc::new(TableLayouts),
        may_use_gpu: placement.may_have_device(),
    }
}

/// `state`, planning for a cluster. Its plans are still right when run in one process.
pub(crate) fn for_cluster(engine: &Engine, mut state: SessionState, device: Device) -> SessionState {
    settings::adapt_to_cluster(state.config_mut());
    let (session, extensions) = (SessionStateBuilder::new_from_existing(state), extensions(engine.placement.as_ref()));
    pipeline::with_rules(session, &extensions, runs_on(Some(device))).build()
}

/// `state`, without the rules that `disabled` names. `workers` is the device that its cluster is asked to use.
pub(crate) fn without_rules(
    engine: &Engine,
    state: SessionState,
    workers: Option<Device>,
    disabled: &[String],
) -> Result<SessionState> {
    let (session, extensions) = (SessionStateBuilder::new_from_existing(state), extensions(engine.placement.as_ref()));
    Ok(pipeline::without_rules(session, &extensions, runs_on(workers), disabled)?.build())
}

fn runs_on(workers: Option<Device>) -> RunsOn {
    match workers {
        Some(Device::Gpu) => RunsOn::GpuCluster,
        Some(_) => RunsOn::Cluster,
        None => RunsOn::OneProcess,
    }
}
