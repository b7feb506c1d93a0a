//! Samples a few rows of a Parquet scan for the planner.

use std::collections::HashMap;
use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::arrow::compute::{cast, concat_batches};
use datafusion::arrow::datatypes::{Field, FieldRef, Schema};
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::{FileGroup, FileSource, ParquetSource};
use datafusion::datasource::source::DataSourceExec;
use datafusion::parquet::arrow::ProjectionMask;
use datafusion::parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use datafusion::physical_expr::expressions::Column;
use parking_lot::Mutex;
use swathe_core::cache::CachedExec;
use swathe_core::parquet::path_on_disk;
use swathe_core::{Plan, Sampler};

use crate::batches::{batch_of, bytes_of, compact};

/// Rows are taken from the starts of this many row groups, which are spread over the table.
const PLACES: usize = 3;
const ROWS_PER_PLACE: usize = 2048;
/// A table that is one small row group is read whole, since its first rows may be unlike the rest, as a calendar's are.
const SMALL_GROUP_ROWS: i64 = 100_000;
const SMALL_GROUP_BYTES: i64 = 4 << 20;
/// The samples are forgotten once they take more. No memory limit counts them.
const KEPT_BYTES: usize = 16 << 20;
/// Each counts as this much larger, which also bounds their number.
const ENTRY_BYTES: usize = 16 << 10;

/// Samples local Parquet files. A request to an object store would cost more time than a better plan usually saves.
#[derive(Debug, Default)]
pub struct ParquetSampler {
    kept: Mutex<HashMap<Request, Option<RecordBatch>>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Request {
    places: Vec<Place>,
    /// As the table has them.
    columns: Vec<FieldRef>,
    is_one_file: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Place {
    path: PathBuf,
    /// The file's size and time. A stale sample could only make a plan slower.
    version: (u64, i64),
    /// How far into the file's row groups it is, in parts of `2 * PLACES`.
    share: usize,
}

impl Request {
    fn read(&self) -> Option<RecordBatch> {
        let (mut seen, mut parts) = (Vec::new(), Vec::new());
        let fields = self.columns.iter().map(|field| Field::new(field.name(), field.data_type().clone(), true));
        let schema = Arc::new(Schema::new(Vec::from_iter(fields)));
        for Place { path, share, .. } in &self.places {
            let reader = ParquetRecordBatchReaderBuilder::try_new(File::open(path).ok()?).ok()?;
            let groups = reader.metadata().row_groups();
            let group = share * groups.len() / (2 * PLACES);
            if groups.is_empty() || seen.contains(&(path, group)) {
                continue;
            }
            seen.push((path, group));
            let roots = self.columns.iter().map(|field| reader.schema().index_of(field.name()).ok());
            let mask = ProjectionMask::roots(reader.parquet_schema(), roots.collect::<Option<Vec<_>>>()?);
            let chunks = groups[group].columns().iter().enumerate().filter(|(leaf, _)| mask.leaf_included(*leaf));
            let bytes = chunks.fold(0_i64, |bytes, (_, chunk)| bytes.saturating_add(chunk.uncompressed_size()));
            let is_small = self.is_one_file && groups.len() == 1 && bytes <= SMALL_GROUP_BYTES;
            let is_whole = is_small && groups[0].num_rows() <= SMALL_GROUP_ROWS;
            let count = if is_whole { SMALL_GROUP_ROWS as usize } else { ROWS_PER_PLACE };
            let reader = reader.with_projection(mask).with_row_groups(vec![group]).with_batch_size(count);
            let rows = reader.build().ok()?.next()?.ok()?;
            let column = |field: &FieldRef| -> Option<ArrayRef> {
                cast(rows.column_by_name(field.name())?, field.data_type()).ok().map(compact)
            };
            parts.push(
                batch_of(&schema, self.columns.iter().map(column).collect::<Option<_>>()?, rows.num_rows()).ok()?,
            );
        }
        concat_batches(&schema, &parts).ok().filter(|rows| rows.num_rows() > 0)
    }
}

impl Sampler for ParquetSampler {
    fn sample(&self, scan: &Plan, columns: &[usize]) -> Option<RecordBatch> {
        if let Some(cached) = scan.downcast_ref::<CachedExec>() {
            return self.sample(&cached.uncached().ok()?, columns);
        }
        let (config, source) = scan.downcast_ref::<DataSourceExec>()?.downcast_to_file_source::<ParquetSource>()?;
        let (projection, table) = (source.projection()?.as_ref(), source.table_schema().table_schema());
        let stored = |&column: &usize| {
            Some(Arc::clone(&table.fields()[projection[column].expr.downcast_ref::<Column>()?.index()]))
        };
        let files: Vec<&PartitionedFile> = config.file_groups.iter().flat_map(FileGroup::iter).collect();
        let place = |place: usize| {
            let position = (2 * place + 1) * files.len();
            let file = &files.get(position / (2 * PLACES))?.object_meta;
            let version = (file.size, file.last_modified.timestamp_micros());
            Some(Place { path: path_on_disk(&config.object_store_url, file)?, version, share: position % (2 * PLACES) })
        };
        let request = Request {
            places: (0..PLACES).map(place).collect::<Option<_>>()?,
            columns: columns.iter().map(stored).collect::<Option<_>>()?,
            is_one_file: files.iter().all(|file| file.path() == files[0].path()),
        };
        let known = self.kept.lock().get(&request).cloned();
        let rows = known.unwrap_or_else(|| {
            let (rows, mut kept) = (request.read(), self.kept.lock());
            kept.insert(request, rows.clone());
            if kept.values().map(|rows| rows.as_ref().map_or(0, bytes_of) + ENTRY_BYTES).sum::<usize>() > KEPT_BYTES {
                kept.clear();
            }
            rows
        })?;
        batch_of(&Arc::new(scan.schema().project(columns).ok()?), rows.columns().to_vec(), rows.num_rows()).ok()
    }
}
