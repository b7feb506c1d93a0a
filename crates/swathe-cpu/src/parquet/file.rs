//! Opens a Parquet file, checks that this reader supports it, and prunes its row groups.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::datatypes::{FieldRef, Schema};
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::FileScanConfig;
use datafusion::datasource::physical_plan::parquet::{ParquetAccessPlan, ParquetFileMetrics, RowGroupAccessPlanFilter};
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::parquet::arrow::parquet_to_arrow_schema;
use datafusion::parquet::basic::Encoding;
use datafusion::parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData, RowGroupMetaData};
use datafusion::parquet::file::statistics::Statistics;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::utils::{collect_columns, reassign_expr_columns};
use datafusion::physical_expr::{conjunction_opt, split_conjunction};
use datafusion::physical_optimizer::pruning::PruningPredicateBuilder;
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use swathe_core::name_file;
use swathe_core::parquet::{ParquetFile, is_julian};

use super::Scan;
use super::column::ColumnReader;
use super::pages::{ChunkSource, Pages};
use super::plain::Storage;
use super::row_group::{ColumnInput, RowGroupReader};
use crate::conditions::ConditionKind;

/// Row groups are limited to this many rows, because a decoded page's NULL flags take four bytes for each row.
const MAX_GROUP_ROWS: i64 = 1 << 27;
/// A Bloom filter this large means that the column has too many values for its dictionary to rule a row group out.
const USEFUL_BLOOM_BYTES: i32 = 32 << 10;

#[derive(Clone, Copy)]
pub(super) enum ColumnLocation {
    /// The column is stored in the file, at this leaf of its schema.
    Stored(usize, Storage),
    /// The column's value comes from the partition folder at this level.
    Folder(usize),
    /// Only DataFusion's reader can give it, because of its encoding or its type, or because the file lacks it.
    Other,
}

pub(super) struct OpenFile {
    pub file: PartitionedFile,
    pub bytes: ParquetFile,
    pub footer: Arc<ParquetMetaData>,
    schema: Schema,
    /// The location of each column that the scan reads.
    pub places: Vec<ColumnLocation>,
}

pub(super) fn is_local(config: &FileScanConfig) -> bool {
    config.object_store_url.as_str().starts_with("file:")
}

/// Returns `None` if the footer has an invalid offset or size.
pub(super) fn byte_range(chunk: &ColumnChunkMetaData) -> Option<Range<u64>> {
    let start = u64::try_from(chunk.dictionary_page_offset().unwrap_or(chunk.data_page_offset())).ok()?;
    Some(start..start.checked_add(u64::try_from(chunk.compressed_size()).ok()?)?)
}

#[expect(deprecated, reason = "files still list BIT_PACKED")]
fn is_plainly_encoded(chunk: &ColumnChunkMetaData) -> bool {
    use Encoding::{BIT_PACKED, PLAIN, PLAIN_DICTIONARY, RLE, RLE_DICTIONARY};
    chunk.encodings().all(|encoding| matches!(encoding, PLAIN | RLE | PLAIN_DICTIONARY | RLE_DICTIONARY | BIT_PACKED))
}

impl OpenFile {
    /// Returns the file and the row groups to read. `None` leaves the file to DataFusion's reader, which also reports
    /// any error.
    pub async fn open(scan: &Scan, file: &PartitionedFile, runtime: &RuntimeEnv) -> Option<(Self, Vec<usize>)> {
        let bytes = ParquetFile::open(&scan.config.object_store_url, &file.object_meta, runtime).ok()?;
        let footer = bytes.footer().await.ok()?;
        let leaves = footer.file_metadata().schema_descr();
        let own = parquet_to_arrow_schema(leaves, footer.file_metadata().key_value_metadata()).ok()?;

        let table = scan.config.file_source.table_schema();
        let place = |&column: &usize| {
            if let Some(level) = column.checked_sub(table.file_schema().fields().len()) {
                return Some(ColumnLocation::Folder(level));
            }
            let wanted = table.file_schema().field(column);
            let in_place = own.fields().get(column).filter(|own| own.name() == wanted.name()).map(|own| (column, own));
            let (root, field) =
                in_place.or_else(|| own.fields().find(wanted.name())).filter(|_| !is_julian(&own, wanted.name()))?;
            let leaf = (root..leaves.num_columns()).find(|leaf| leaves.get_column_root_idx(*leaf) == root)?;
            let is_usual = |group: &RowGroupMetaData| {
                let chunk = group.column(leaf);
                is_plainly_encoded(chunk) && byte_range(chunk).is_some_and(|range| range.end <= file.object_meta.size)
            };
            footer.row_groups().iter().all(is_usual).then_some(())?;
            Some(ColumnLocation::Stored(
                leaf,
                Storage::of(&leaves.column(leaf), field.data_type(), wanted.data_type())?,
            ))
        };
        let places = scan.read.iter().map(|column| place(column).unwrap_or(ColumnLocation::Other)).collect();
        footer.row_groups().iter().all(|group| (0..=MAX_GROUP_ROWS).contains(&group.num_rows())).then_some(())?;
        let open = Self { file: file.clone(), bytes, footer: Arc::clone(&footer), schema: own, places };
        let groups = open
            .prune(scan, &Vec::from_iter(0..footer.num_row_groups()))?
            .into_iter()
            .filter(|&group| open.may_have_keys(scan, group))
            .collect();
        Some((open, groups))
    }

    /// Whether this reader can decode every column that the scan reads.
    pub fn is_plain(&self) -> bool {
        !self.places.iter().any(|place| matches!(place, ColumnLocation::Other))
    }

    /// Those of the `wanted` row groups that may have rows for the scan. `None` if a Bloom filter would say more.
    pub fn prune(&self, scan: &Scan, wanted: &[usize]) -> Option<Vec<usize>> {
        let (groups, table, own) = (self.footer.row_groups(), scan.config.file_source.table_schema(), &self.schema);
        let mut plan = ParquetAccessPlan::new_none(groups.len());
        wanted.iter().for_each(|&group| plan.scan(group));
        let mut kept = RowGroupAccessPlanFilter::new(plan);
        if let Some(range) = &self.file.range {
            kept.prune_by_range(groups, range);
        }
        // Statistics say nothing of a partition column, or of one that this file lacks.
        let is_stored = |column: &Column| {
            column.index() < table.file_schema().fields().len() && own.index_of(column.name()).is_ok()
        };
        let pruner = scan.config.file_source.filter().filter(|_| scan.prunes).and_then(|predicate| {
            let parts =
                split_conjunction(&predicate).into_iter().filter(|part| collect_columns(part).iter().all(is_stored));
            let by_name: HashMap<_, _> =
                table.file_schema().fields().iter().map(|field| (field.name(), field)).collect();
            let planned = |field: &FieldRef| Arc::clone(by_name.get(field.name()).copied().unwrap_or(field));
            let schema = Schema::new(own.fields().iter().map(planned).collect::<Vec<_>>());
            let predicate = reassign_expr_columns(conjunction_opt(parts.cloned())?, &schema).ok()?;
            PruningPredicateBuilder::new().with_file_schema(Arc::new(schema)).build(predicate)
        });
        if let Some(pruner) = pruner {
            let unused = ParquetFileMetrics::new(0, "", &ExecutionPlanMetricsSet::new());
            kept.prune_by_statistics(own, self.footer.file_metadata().schema_descr(), groups, &pruner, &unused);
            let sought = pruner.literal_columns();
            let has_bloom = |chunk: &ColumnChunkMetaData| {
                chunk.bloom_filter_offset().is_some()
                    && chunk.bloom_filter_length().is_none_or(|bytes| bytes >= USEFUL_BLOOM_BYTES)
                    && sought.iter().any(|name| name == chunk.column_descr().name())
            };
            if kept.row_group_indexes().any(|group| groups[group].columns().iter().any(has_bloom)) {
                return None;
            }
        }
        Some(kept.row_group_indexes().collect())
    }

    fn may_have_keys(&self, scan: &Scan, group: usize) -> bool {
        scan.conditions.iter().all(|condition| {
            let ConditionKind::Keys(keys) = &condition.kind else { return true };
            let (Some(keys), column) = (keys.get(), condition.columns[0]) else { return true };
            let leaf = match self.places[column] {
                ColumnLocation::Stored(leaf, _) => leaf,
                ColumnLocation::Other => return true,
                ColumnLocation::Folder(level) => {
                    let passes =
                        self.file.partition_values[level].to_array().and_then(|key| condition.evaluate(vec![key], 1));
                    return passes.map_or(true, |passes| passes.value(0));
                }
            };
            let bounds = match self.footer.row_group(group).column(leaf).statistics() {
                _ if scan.read_schema.field(column).data_type().is_unsigned_integer() => None,
                Some(Statistics::Int32(known)) => {
                    known.min_opt().zip(known.max_opt()).map(|(a, b)| ((*a).into(), (*b).into()))
                }
                Some(Statistics::Int64(known)) => known.min_opt().copied().zip(known.max_opt().copied()),
                _ => None,
            };
            bounds.is_none_or(|(least, most)| keys.may_hold_any(least, most))
        })
    }

    /// Names the file in `error`. If it has been overwritten, which a decoder may take for damage, that is the error.
    pub fn blame(&self, error: DataFusionError) -> DataFusionError {
        let overwritten = self.bytes.on_disk().and_then(|file| file.check().err());
        overwritten.map_or_else(|| name_file(self.file.path().as_ref(), error), Into::into)
    }

    pub fn rows(&self, group: usize) -> usize {
        self.footer.row_group(group).num_rows() as usize
    }

    pub async fn group<'a>(&self, scan: &'a Scan, group: usize) -> Result<RowGroupReader<'a>> {
        let inputs = self.inputs(scan, group, &Vec::from_iter(0..self.places.len())).await?;
        Ok(RowGroupReader::new(scan, inputs, self.rows(group) as u32))
    }

    /// `columns` are positions among those that the scan reads.
    pub async fn inputs(&self, scan: &Scan, group: usize, columns: &[usize]) -> Result<Vec<ColumnInput>> {
        let chunks = self.footer.row_group(group);
        let range = |place: &ColumnLocation| {
            if let ColumnLocation::Stored(leaf, _) = place { byte_range(chunks.column(*leaf)) } else { None }
        };
        let ranges: Vec<_> = columns.iter().filter_map(|&column| range(&self.places[column])).collect();
        let mut sources = match self.bytes.on_disk() {
            Some(file) => vec![ChunkSource::Local(Arc::clone(file)); ranges.len()],
            None => {
                let fetched = self.bytes.read(ranges.clone()).await?;
                fetched
                    .into_iter()
                    .zip(&ranges)
                    .map(|(bytes, range)| ChunkSource::Fetched(bytes, range.start))
                    .collect()
            }
        }
        .into_iter();
        let mut inputs = Vec::new();
        for &column in columns {
            let field = scan.read_schema.field(column);
            inputs.push(match self.places[column] {
                ColumnLocation::Other => return Err(super::damaged("a column")),
                ColumnLocation::Folder(level) => ColumnInput::Constant(self.file.partition_values[level].clone()),
                ColumnLocation::Stored(leaf, storage) => {
                    let (chunk, source) =
                        (chunks.column(leaf), sources.next().ok_or_else(|| super::damaged("a column"))?);
                    let is_optional = chunk.column_descr().max_def_level() > 0;
                    let column =
                        ColumnReader::new(Pages::new(source, chunk)?, storage, field.data_type().clone(), is_optional);
                    ColumnInput::Stored(Box::new(column?))
                }
            });
        }
        Ok(inputs)
    }
}
