//! Reads a Parquet file of a Delta table without the rows that its deletion vector lists.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use datafusion::arrow::array::RecordBatch;
use datafusion::config::TableParquetOptions;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::parquet::ParquetRowSelection;
use datafusion::datasource::physical_plan::{FileScanConfigBuilder, ParquetSource};
use datafusion::datasource::source::DataSourceExec;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::TaskContext;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::parquet::arrow::arrow_reader::RowSelection;
use delta_kernel::Engine;
use delta_kernel::actions::deletion_vector::DeletionVectorDescriptor;
use futures::StreamExt;
use futures::stream::BoxStream;
use serde::{Deserialize, Serialize};
use swathe_core::ErrorKind::{BadData, Internal};
use swathe_core::parquet::with_own_readers;

use super::{Decoder, FilePiece, FormatDecoder, parquet};
use crate::store::kernel::Kernel;
use crate::store::{Place, Stores};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct DeletionVector {
    /// Where the vector is, as the log has it.
    pub descriptor: serde_json::Value,
    /// The file's rows, deleted or not.
    pub rows: u64,
}

impl Decoder {
    /// For the files at these paths.
    pub fn of_deletions(root: &Place, vectors: HashMap<String, DeletionVector>) -> Self {
        Self::new(root, FormatDecoder::Deletions(vectors))
    }
}

impl DeletionVector {
    /// The rows that are left. It blocks.
    fn selection(&self, root: &Place) -> Result<RowSelection> {
        let kernel = Kernel::new(root)?;
        let damaged =
            |why: &dyn std::fmt::Display| root.cannot_read(BadData, format!("a deletion vector is damaged: {why}"));
        let descriptor = DeletionVectorDescriptor::deserialize(&self.descriptor).map_err(|error| damaged(&error))?;
        let read = || {
            descriptor.absolute_path(&kernel.url)?.map(|url| kernel.path_of(&url)).transpose()?;
            descriptor.row_indexes(kernel.storage_handler(), &kernel.url)
        };
        let deleted = read().map_err(|error| kernel.unreadable(error))?;
        if deleted.len() as i64 != descriptor.cardinality || deleted.last().is_some_and(|last| *last >= self.rows) {
            return Err(damaged(&"it does not fit its file"));
        }
        let starts = [0].into_iter().chain(deleted.iter().map(|row| *row as usize + 1));
        let ends = deleted.iter().chain([&self.rows]).map(|row| *row as usize);
        Ok(RowSelection::from_consecutive_ranges(starts.zip(ends).map(|(start, end)| start..end), self.rows as usize))
    }
}

/// A file's opener is not told its task, so the scans below it have a context of their own.
fn context() -> Result<Arc<TaskContext>> {
    static CONTEXT: OnceLock<Arc<TaskContext>> = OnceLock::new();
    if let Some(context) = CONTEXT.get() {
        return Ok(Arc::clone(context));
    }
    let runtime = RuntimeEnvBuilder::new().with_object_store_registry(Arc::new(Stores)).build_arc()?;
    Ok(Arc::clone(CONTEXT.get_or_init(|| Arc::new(TaskContext::default().with_runtime(runtime)))))
}

pub(super) async fn read(
    root: &Place,
    vector: Option<&DeletionVector>,
    piece: FilePiece,
) -> Result<BoxStream<'static, Result<RecordBatch>>> {
    let Some((vector, version)) = vector.cloned().zip(piece.file.version) else {
        return Err(piece.file.cannot_read(Internal, "it is not in the plan"));
    };
    let table = root.clone();
    let selection = tokio::task::spawn_blocking(move || vector.selection(&table)).await;
    let selection = selection.map_err(|error| DataFusionError::ExecutionJoin(Box::new(error)))??;
    let file = PartitionedFile::new_from_meta(version.to_planned(piece.file.key()?))
        .with_range(piece.range.start as i64, piece.range.end as i64)
        .with_extension(ParquetRowSelection::new(selection));
    let options = parquet::scan_options(TableParquetOptions::default());
    let source = Arc::new(ParquetSource::new(piece.schema).with_table_parquet_options(options));
    let config =
        FileScanConfigBuilder::new(root.url()?, source).with_file(file).with_batch_size(Some(piece.batch_rows));
    let context = context()?;
    let scan = with_own_readers(DataSourceExec::from_data_source(config.build()), &context.runtime_env())?;
    Ok(scan.execute(0, context)?.boxed())
}
