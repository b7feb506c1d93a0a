//! Samples a few rows of a Parquet scan for the planner.

use std::fs::File;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::compute::{cast, concat_batches};
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::{FileGroup, FileSource, ParquetSource};
use datafusion::datasource::source::DataSourceExec;
use datafusion::parquet::arrow::ProjectionMask;
use datafusion::parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use datafusion::physical_expr::expressions::Column;
use swathe_core::parquet::path_on_disk;
use swathe_core::{Plan, Sampler};

use crate::batches::batch_of;

/// Rows are taken from the starts of this many row groups, which are spread over the table.
const PLACES: usize = 3;
const ROWS_PER_PLACE: usize = 2048;

/// Samples local Parquet files. A request to an object store would cost more time than a better plan usually saves.
#[derive(Debug)]
pub struct ParquetSampler;

impl Sampler for ParquetSampler {
    fn sample(&self, scan: &Plan, columns: &[usize]) -> Option<RecordBatch> {
        let (config, source) = scan.downcast_ref::<DataSourceExec>()?.downcast_to_file_source::<ParquetSource>()?;
        let (projection, table) = (source.projection()?.as_ref(), source.table_schema().table_schema());
        let name =
            |&column: &usize| Some(table.field(projection[column].expr.downcast_ref::<Column>()?.index()).name());
        let names: Vec<_> = columns.iter().map(name).collect::<Option<_>>()?;
        let schema = Arc::new(scan.schema().project(columns).ok()?);
        let files: Vec<&PartitionedFile> = config.file_groups.iter().flat_map(FileGroup::iter).collect();

        let (mut seen, mut parts) = (Vec::new(), Vec::new());
        for place in 0..PLACES {
            let position = (place as f64 + 0.5) / PLACES as f64 * files.len() as f64;
            let path = path_on_disk(&config.object_store_url, &files.get(position as usize)?.object_meta)?;
            let reader = ParquetRecordBatchReaderBuilder::try_new(File::open(&path).ok()?).ok()?;
            let groups = reader.metadata().num_row_groups();
            let group = (position.fract() * groups as f64) as usize;
            if groups == 0 || seen.contains(&(path.clone(), group)) {
                continue;
            }
            seen.push((path, group));
            let roots: Vec<_> = names.iter().map(|name| reader.schema().index_of(name).ok()).collect::<Option<_>>()?;
            let mask = ProjectionMask::roots(reader.parquet_schema(), roots);
            let reader = reader.with_projection(mask).with_row_groups(vec![group]).with_batch_size(ROWS_PER_PLACE);
            let rows = reader.build().ok()?.next()?.ok()?;
            let columns = names.iter().zip(schema.fields());
            let columns = columns.map(|(name, field)| cast(rows.column_by_name(name)?, field.data_type()).ok());
            parts.push(batch_of(&schema, columns.collect::<Option<_>>()?, rows.num_rows()).ok()?);
        }
        concat_batches(&schema, &parts).ok().filter(|rows| rows.num_rows() > 0)
    }
}
