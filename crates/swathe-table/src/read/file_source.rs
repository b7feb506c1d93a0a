//! CSV, JSON, Arrow, and Parquet with deletion vectors, as a source for DataFusion's file scan, which
//! Ballista can divide among tasks.

use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, RecordBatchOptions};
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{internal_datafusion_err, not_impl_err};
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::{
    FileGroup, FileGroupPartitioner, FileOpenFuture, FileOpener, FileScanConfig, FileScanConfigBuilder, FileSource,
    ParquetSource,
};
use datafusion::datasource::source::DataSourceExec;
use datafusion::datasource::table_schema::TableSchema;
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::projection::ProjectionExprs;
use datafusion::physical_expr::{LexOrdering, PhysicalExpr};
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use datafusion_proto::bytes::{physical_plan_from_bytes, physical_plan_to_bytes};
use datafusion_proto::physical_plan::{PhysicalExtensionCodec, PhysicalProtoConverterExtension};
use futures::{FutureExt, StreamExt};
use object_store::ObjectStore;
use prost::Message;
use swathe_core::ErrorKind::Internal;
use swathe_core::Plan;
use swathe_core::pinned::FileVersion;

use super::{Decoder, FilePiece};

/// Bounds the batches of a wide table, since even a NULL takes memory.
const MAX_BATCH_CELLS: usize = 4 << 20;

#[derive(Clone)]
pub(crate) struct DecodedSource {
    decoder: Arc<Decoder>,
    schema: TableSchema,
    /// Plain columns only, so that computed expressions stay in an operator that a GPU can run.
    projection: ProjectionExprs,
    batch_rows: usize,
    metrics: ExecutionPlanMetricsSet,
}

impl DecodedSource {
    pub fn new(decoder: Arc<Decoder>, schema: TableSchema) -> Self {
        let all: Vec<_> = (0..schema.table_schema().fields().len()).collect();
        let projection = ProjectionExprs::from_indices(&all, schema.table_schema());
        Self { decoder, schema, projection, batch_rows: 1, metrics: ExecutionPlanMetricsSet::new() }
    }

    /// The path of `file`, relative to the table's root.
    fn path_of(&self, file: &PartitionedFile) -> Result<String> {
        let root = self.decoder.root.key()?;
        Ok(file.path().as_ref().strip_prefix(root.as_ref()).unwrap_or_default().trim_start_matches('/').to_string())
    }
}

impl FileSource for DecodedSource {
    fn create_file_opener(&self, _: Arc<dyn ObjectStore>, _: &FileScanConfig, _: usize) -> Result<Arc<dyn FileOpener>> {
        Ok(Arc::new(self.clone()))
    }

    fn table_schema(&self) -> &TableSchema {
        &self.schema
    }

    fn with_batch_size(&self, batch_rows: usize) -> Arc<dyn FileSource> {
        Arc::new(Self { batch_rows, ..self.clone() })
    }

    fn projection(&self) -> Option<&ProjectionExprs> {
        Some(&self.projection)
    }

    fn metrics(&self) -> &ExecutionPlanMetricsSet {
        &self.metrics
    }

    fn file_type(&self) -> &str {
        self.decoder.name()
    }

    fn repartitioned(
        &self,
        partitions: usize,
        least_bytes: usize,
        _: Option<LexOrdering>,
        config: &FileScanConfig,
    ) -> Result<Option<FileScanConfig>> {
        if !files(config).all(|file| self.path_of(file).is_ok_and(|path| self.decoder.can_split(&path))) {
            return Ok(None);
        }
        let splitter =
            FileGroupPartitioner::new().with_target_partitions(partitions).with_repartition_file_min_size(least_bytes);
        let groups = splitter.repartition_file_groups(&config.file_groups);
        Ok(groups.map(|groups| FileScanConfigBuilder::from(config.clone()).with_file_groups(groups).build()))
    }

    fn try_pushdown_projection(&self, projection: &ProjectionExprs) -> Result<Option<Arc<dyn FileSource>>> {
        if !projection.iter().all(|one| one.expr.is::<Column>()) {
            return Ok(None);
        }
        Ok(Some(Arc::new(Self { projection: self.projection.try_merge(projection)?, ..self.clone() })))
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }
}

impl FileOpener for DecodedSource {
    fn open(&self, file: PartitionedFile) -> Result<FileOpenFuture> {
        let (stored, path) = (self.schema.file_schema(), self.path_of(&file)?);
        let in_files = stored.fields().len();
        let columns: Vec<_> =
            self.projection.column_indices().into_iter().filter(|column| *column < in_files).collect();
        let piece = FilePiece {
            file: self.decoder.root.join(&path).at(FileVersion::of_planned(&file.object_meta)),
            size: file.object_meta.size,
            range: file.range().0..file.range().1,
            schema: Arc::new(stored.project(&columns)?),
            columns: columns.clone(),
            batch_rows: self.batch_rows.min(MAX_BATCH_CELLS / in_files.max(1)).max(1),
        };
        let schema = Arc::new(self.projection.project_schema(self.schema.table_schema())?);
        let picks: Vec<_> =
            self.projection.iter().filter_map(|one| one.expr.downcast_ref().map(Column::index)).collect();
        let finish = move |batch: RecordBatch| {
            let column = |pick: &usize| match columns.binary_search(pick) {
                Ok(read) => Ok(Arc::clone(batch.column(read))),
                Err(_) => file.partition_values[pick - in_files].to_array_of_size(batch.num_rows()),
            };
            let rows = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
            Ok(RecordBatch::try_new_with_options(
                Arc::clone(&schema),
                picks.iter().map(column).collect::<Result<_>>()?,
                &rows,
            )?)
        };
        let decoder = Arc::clone(&self.decoder);
        let open = async move { Ok(decoder.read(&path, piece).await?.map(move |batch| finish(batch?)).boxed()) };
        Ok(open.boxed())
    }
}

fn files(config: &FileScanConfig) -> impl Iterator<Item = &PartitionedFile> {
    config.file_groups.iter().flat_map(FileGroup::iter)
}

/// `config`, reading the same columns from `source`.
fn with_source(config: &FileScanConfig, source: Arc<dyn FileSource>) -> Result<Plan> {
    let projected = config.file_source().projection().map(|projection| source.try_pushdown_projection(projection));
    let source = projected.transpose()?.flatten().unwrap_or(source);
    Ok(DataSourceExec::from_data_source(FileScanConfigBuilder::from(config.clone()).with_source(source).build()))
}

fn config_of(plan: &Plan) -> Option<&FileScanConfig> {
    plan.downcast_ref::<DataSourceExec>()?.data_source().downcast_ref()
}

#[derive(Clone, PartialEq, Message)]
struct Encoded {
    /// The same files and columns as a scan of Parquet, for which DataFusion has an encoding.
    #[prost(bytes = "vec", tag = "1")]
    scan: Vec<u8>,
    #[prost(string, tag = "2")]
    decoder: String,
}

/// Carries a scan of CSV, JSON or Arrow files to workers.
#[derive(Debug)]
pub struct ScanCodec;

impl PhysicalExtensionCodec for ScanCodec {
    fn try_decode(
        &self,
        bytes: &[u8],
        _: &[Plan],
        context: &TaskContext,
        _: &dyn PhysicalProtoConverterExtension,
    ) -> Result<Plan> {
        let bad = || internal_datafusion_err!("a scan did not arrive whole");
        let encoded = Encoded::decode(bytes).map_err(|_| bad())?;
        let decoder = Arc::new(serde_json::from_str(&encoded.decoder).map_err(|_| bad())?);
        let scan = physical_plan_from_bytes(&encoded.scan, context)?;
        let config = config_of(&scan).ok_or_else(bad)?;
        with_source(config, Arc::new(DecodedSource::new(decoder, config.file_source().table_schema().clone())))
    }

    fn try_encode(&self, plan: Plan, bytes: &mut Vec<u8>, _: &dyn PhysicalProtoConverterExtension) -> Result<()> {
        let scan =
            config_of(&plan).and_then(|config| Some((config, config.file_source().downcast_ref::<DecodedSource>()?)));
        let Some((config, source)) = scan else { return not_impl_err!("{} cannot be sent to a worker", plan.name()) };
        let decoder = source.decoder.only(&files(config).map(|file| source.path_of(file)).collect::<Result<_>>()?);
        let decoder = serde_json::to_string(&decoder).map_err(|error| decoder.root.cannot_read(Internal, error))?;
        let scan = physical_plan_to_bytes(with_source(config, Arc::new(ParquetSource::new(source.schema.clone())))?)?;
        bytes.extend(Encoded { scan: scan.into(), decoder }.encode_to_vec());
        Ok(())
    }
}
