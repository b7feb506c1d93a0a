//! The scan of a cached table.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashSet};
use std::fmt;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::{Arc, OnceLock};

use datafusion::arrow::array::{ArrayRef, AsArray, RecordBatch, UInt32Array};
use datafusion::arrow::datatypes::UInt32Type;
use datafusion::catalog::memory::MemorySourceConfig;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Statistics, internal_datafusion_err, not_impl_err};
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::{FileScanConfig, FileScanConfigBuilder};
use datafusion::datasource::source::DataSourceExec;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, MetricBuilder, MetricsSet};
use datafusion::physical_plan::statistics::{StatisticsArgs, StatisticsContext};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, Partitioning, PlanProperties, coop,
};
use datafusion_proto::bytes::{
    physical_plan_from_bytes_with_extension_codec, physical_plan_to_bytes_with_extension_codec,
};
use datafusion_proto::physical_plan::{PhysicalExtensionCodec, PhysicalProtoConverterExtension};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use prost::Message;

use super::reading::{CachedTable, PieceReader, files, with_files};
use super::tables::Cache;
use crate::parquet::with_own_readers;
use crate::{Operator, OperatorKind, Plan};

/// Reads a cached table. Its child is an in-memory scan that lists the pieces to read, so a cluster divides it among
/// tasks as it does any such scan.
#[derive(Debug)]
pub struct CachedExec {
    table: Arc<CachedTable>,
    positions: Plan,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

fn config_of(scan: &Plan) -> Option<&FileScanConfig> {
    scan.downcast_ref::<DataSourceExec>()?.data_source().downcast_ref()
}

impl CachedExec {
    /// A scan of the same columns from the table's files.
    pub fn uncached(&self) -> Result<Plan> {
        let columns = Some(self.table.projection.clone());
        let config = FileScanConfigBuilder::from(self.table.files.clone()).with_projection_indices(columns)?;
        Ok(DataSourceExec::from_data_source(config.build()))
    }

    /// Replaces the file scan `wanted`, which reads the columns in `projection` from some of the table's files. `whole`
    /// scans the entire table. Each piece is read by the same partition in every query.
    pub fn replacing(
        wanted: Plan,
        whole: &Plan,
        projection: Vec<usize>,
        (cache, id): (&Arc<Cache>, &str),
        (partitions, piece_bytes): (usize, u64),
    ) -> Result<Plan> {
        let (Some(selected), Some(whole)) = (config_of(&wanted), config_of(whole)) else { return Ok(wanted) };
        let ranges = |file: &PartitionedFile| {
            let (file, size) = (file.clone(), file.object_meta.size);
            let step = size.div_ceil(((size + piece_bytes / 2) / piece_bytes).max(1)).max(1);
            (0..size).step_by(step as usize).map(move |at| file.clone().with_range(at as i64, (at + step) as i64))
        };
        let pieces: Vec<_> = files(whole).flat_map(ranges).collect();

        // Each piece goes to the partition with the fewest bytes so far, whether or not this query reads it.
        let mut shares = vec![Vec::new(); partitions.min(pieces.len())];
        let mut loads: BinaryHeap<_> = (0..shares.len()).map(|partition| Reverse((0, partition))).collect();
        let paths: HashSet<_> = files(selected).map(PartitionedFile::path).collect();
        for (piece, position) in pieces.iter().zip(0_u32..) {
            let Some(Reverse((load, partition))) = loads.pop() else { break };
            loads.push(Reverse((load + piece.effective_size(), partition)));
            shares[partition].extend(paths.contains(piece.path()).then_some(position));
        }
        let batch =
            |share| Ok(vec![RecordBatch::try_from_iter([("piece", Arc::new(UInt32Array::from(share)) as ArrayRef)])?]);
        let shares = shares.into_iter().map(batch).collect::<Result<Vec<_>>>()?;
        let positions = MemorySourceConfig::try_new_exec(&shares, shares[0][0].schema(), None)?;
        let statistics = StatisticsContext::new().compute(wanted.as_ref(), &StatisticsArgs::new())?;
        Self::build(cache, id.to_string(), with_files(whole, pieces).build(), projection, statistics, positions)
    }

    fn build(
        cache: &Arc<Cache>,
        id: String,
        files: FileScanConfig,
        projection: Vec<usize>,
        statistics: Arc<Statistics>,
        positions: Plan,
    ) -> Result<Plan> {
        let schema = files.projected_schema()?;
        let columns = BuildHasherDefault::<DefaultHasher>::default().hash_one(&schema);
        let (cache, pieces) = (Arc::clone(cache), OnceLock::new());
        let table = CachedTable { cache, id, files, schema, columns, projection, statistics, pieces };
        Self::over(Arc::new(table), positions)
    }

    fn over(table: Arc<CachedTable>, positions: Plan) -> Result<Plan> {
        let properties = PlanProperties::new(
            EquivalenceProperties::new(Arc::new(table.schema.project(&table.projection)?)),
            Partitioning::UnknownPartitioning(positions.output_partitioning().partition_count()),
            EmissionType::Incremental,
            Boundedness::Bounded,
        );
        Ok(Arc::new(Self { table, positions, properties: Arc::new(properties), metrics: Default::default() }))
    }

    /// Lists the pieces of `partition`.
    pub fn pieces(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<BoxStream<'static, Result<PieceReader>>> {
        let listed = |batch: RecordBatch| batch.column(0).as_primitive::<UInt32Type>().values().to_vec();
        let positions = self.positions.execute(partition, Arc::clone(&context))?;
        let positions = positions.map_ok(move |batch| stream::iter(listed(batch)).map(Ok)).try_flatten();
        let (table, rows) = (Arc::clone(&self.table), MetricBuilder::new(&self.metrics).output_rows(partition));
        Ok(positions.map_ok(move |position| table.reader(position as usize, &context, &rows)).boxed())
    }
}

impl DisplayAs for CachedExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        let schema = self.schema();
        let columns: Vec<_> = schema.fields().iter().map(|field| field.name().as_str()).collect();
        write!(f, "CachedExec: pieces={}, projection=[{}]", files(&self.table.files).count(), columns.join(", "))
    }
}

impl Operator for CachedExec {
    fn kind(&self) -> OperatorKind {
        OperatorKind::CachedScan
    }
}

crate::register_operator!(CachedExec);

impl ExecutionPlan for CachedExec {
    fn name(&self) -> &str {
        "CachedExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        vec![&self.positions]
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Plan>) -> Result<Plan> {
        Self::over(Arc::clone(&self.table), children.swap_remove(0))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }

    fn statistics_from_inputs(&self, _: &[Arc<Statistics>], args: &StatisticsArgs) -> Result<Arc<Statistics>> {
        Ok(match args.partition() {
            None => Arc::clone(&self.table.statistics),
            Some(_) => Arc::new(Statistics::new_unknown(&self.schema())),
        })
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let read = async |piece: PieceReader| piece.read_for_host().await;
        let pieces = self.pieces(partition, context)?.and_then(read);
        let batches = pieces.map_ok(|batches| stream::iter(batches).map(Ok)).try_flatten();
        Ok(coop::make_cooperative(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches))))
    }
}

#[derive(Clone, PartialEq, Message)]
struct Encoded {
    #[prost(string, tag = "1")]
    id: String,
    #[prost(bytes = "vec", tag = "2")]
    pieces: Vec<u8>,
    #[prost(uint64, repeated, tag = "3")]
    projection: Vec<u64>,
}

/// Carries a [`CachedExec`] to a worker, where it reads that process's cache.
#[derive(Debug)]
pub struct CachedCodec {
    /// This process's cache.
    pub cache: Arc<Cache>,
    /// The codec of the file scan that fills the cache.
    pub scans: Arc<dyn PhysicalExtensionCodec>,
}

impl PhysicalExtensionCodec for CachedCodec {
    fn try_decode(
        &self,
        bytes: &[u8],
        inputs: &[Plan],
        context: &TaskContext,
        _: &dyn PhysicalProtoConverterExtension,
    ) -> Result<Plan> {
        let bad = || internal_datafusion_err!("a cached scan did not arrive whole");
        let encoded = Encoded::decode(bytes).map_err(|_| bad())?;
        let scan = physical_plan_from_bytes_with_extension_codec(&encoded.pieces, context, self.scans.as_ref())?;
        let scan = with_own_readers(scan, &context.runtime_env())?;
        let (pieces, positions) = config_of(&scan).zip(inputs.first()).ok_or_else(bad)?;
        let projection: Vec<_> = encoded.projection.iter().map(|&column| column as usize).collect();
        // These statistics are for the whole table, and a task reads only a part.
        let statistics = Arc::new(pieces.statistics().project(Some(&projection)).to_inexact());
        CachedExec::build(&self.cache, encoded.id, pieces.clone(), projection, statistics, Arc::clone(positions))
    }

    fn try_encode(&self, plan: Plan, bytes: &mut Vec<u8>, _: &dyn PhysicalProtoConverterExtension) -> Result<()> {
        let Some(CachedExec { table, .. }) = plan.downcast_ref() else {
            return not_impl_err!("{} cannot be sent to a worker", plan.name());
        };
        let pieces = physical_plan_to_bytes_with_extension_codec(
            DataSourceExec::from_data_source(table.files.clone()),
            self.scans.as_ref(),
        )?
        .into();
        let projection = table.projection.iter().map(|&column| column as u64).collect();
        bytes.extend(Encoded { id: table.id.clone(), pieces, projection }.encode_to_vec());
        Ok(())
    }
}
