//! How every Parquet file is opened, whether by the planner, by Swathe's scan or by DataFusion's.
//!
//! `file` reads one version of a file. `footer` takes out of its footer whatever cannot be trusted, before anything
//! else sees it, once `private_fields` has made it fit to parse. `julian` converts the dates that Spark stored in its old calendar.

mod file;
mod footer;
mod julian;
mod page_headers;
mod private_fields;

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::parquet::ParquetFileMetrics;
use datafusion::datasource::physical_plan::{FileScanConfig, ParquetFileReaderFactory, ParquetSource};
use datafusion::datasource::source::DataSourceExec;
use datafusion::error::Result;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::parquet::arrow::async_reader::AsyncFileReader;
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;

pub use file::{ParquetFile, path_on_disk};
pub use julian::is_julian;
pub use page_headers::peeking;

use crate::Plan;

/// `plan`, with Parquet scans that open their files through this module. Decoding a plan gives its scans DataFusion's
/// own reader again, so this is needed after decoding as well as after planning.
pub fn with_own_readers(plan: Plan, runtime: &Arc<RuntimeEnv>) -> Result<Plan> {
    let replaced = |plan: &Plan| {
        let scan = plan.downcast_ref::<DataSourceExec>()?;
        let mut config = scan.data_source().downcast_ref::<FileScanConfig>()?.clone();
        let source = config.file_source.downcast_ref::<ParquetSource>()?.clone();
        let readers = Readers { store: config.object_store_url.clone(), runtime: Arc::clone(runtime) };
        config.file_source = Arc::new(source.with_parquet_file_reader_factory(Arc::new(readers)));
        config.expr_adapter_factory = Some(Arc::new(julian::Adapters));
        Some(Arc::new(scan.clone().with_data_source(Arc::new(config))) as Plan)
    };
    plan.transform_up(|plan| Ok(replaced(&plan).map_or_else(|| Transformed::no(plan), Transformed::yes))).data()
}

#[derive(Debug)]
struct Readers {
    store: ObjectStoreUrl,
    runtime: Arc<RuntimeEnv>,
}

impl ParquetFileReaderFactory for Readers {
    fn create_reader(
        &self,
        partition: usize,
        file: PartitionedFile,
        _: Option<usize>,
        metrics: &ExecutionPlanMetricsSet,
    ) -> Result<Box<dyn AsyncFileReader + Send>> {
        let bytes_read = ParquetFileMetrics::new(partition, file.path().as_ref(), metrics).bytes_scanned;
        Ok(Box::new(ParquetFile::open(&self.store, &file.object_meta, &self.runtime)?.counting_in(bytes_read)))
    }
}
