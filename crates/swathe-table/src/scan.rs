//! Prunes a table's files by partition values and statistics, and plans the scan of the rest.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, FieldRef, Schema, SchemaRef};
use datafusion::catalog::Session;
use datafusion::common::TableReference;
use datafusion::common::pruning::PrunableStatistics;
use datafusion::common::stats::Precision;
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{ColumnStatistics, DFSchema, ScalarValue, Statistics, internal_datafusion_err};
use datafusion::datasource::file_format::FileFormat;
use datafusion::datasource::file_format::parquet::ParquetFormat;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::{FileGroup, FileScanConfigBuilder, FileSource};
use datafusion::datasource::source::DataSourceExec;
use datafusion::datasource::table_schema::TableSchema;
use datafusion::error::{DataFusionError, Result};
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::utils::conjunction;
use datafusion::physical_expr::expressions::{Column, lit};
use datafusion::physical_expr::{PhysicalExpr, ScalarFunctionExpr};
use datafusion::physical_optimizer::pruning::PruningPredicateBuilder;
use datafusion::physical_plan::empty::EmptyExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::union::UnionExec;
use swathe_core::batch_size::BatchSize;
use swathe_core::parquet::with_own_readers;
use swathe_core::relabel::RELABEL;
use swathe_core::{Plan, fail};

use crate::arranged::FileLayout;
use crate::manifest::FileEntry;
use crate::read::{DecodedSource, Decoder, parquet};
use crate::snapshot::Snapshot;
use crate::statistics::ColumnStats;

/// Whether `filter` uses only partition columns, so that it keeps all of a file's rows or none.
pub(crate) fn is_on_partition_columns(filter: &Expr, table: &Snapshot) -> bool {
    let columns = filter.column_refs();
    !columns.is_empty() && columns.iter().all(|column| table.stored.index_of(&column.name).is_err())
}

/// Whether `filter` is of a kind that a file's bounds could rule out.
pub(crate) fn may_prune(filter: &Expr) -> bool {
    let reaches_out = |expr: &Expr| {
        use Expr::{Exists, InSubquery, OuterReferenceColumn, ScalarSubquery, SetComparison};
        Ok(matches!(expr, Exists(_) | InSubquery(_) | OuterReferenceColumn(..) | ScalarSubquery(_) | SetComparison(_)))
    };
    filter.any_column_refs() && filter.exists(reaches_out).is_ok_and(|found| !found)
}

/// What a scan is to read of a table.
pub(crate) struct ScanRequest<'a> {
    pub table: &'a Snapshot,
    /// Some or all of the table's columns, perhaps with another nullability. With `labels`, one more follows.
    pub schema: &'a SchemaRef,
    pub projection: Vec<usize>,
    pub filters: &'a [Expr],
    pub limit: Option<usize>,
    /// The positions of the only files to read, each with the value that its rows have in the last column.
    pub labels: Option<&'a BTreeMap<usize, i64>>,
}

/// The part of `filters` that decides by partition values alone.
pub(crate) fn partition_filter(
    state: &dyn Session,
    table: &Snapshot,
    filters: &[Expr],
) -> Result<Option<Arc<dyn PhysicalExpr>>> {
    let filter = conjunction(filters.iter().filter(|filter| is_on_folders(filter, table)).cloned());
    filter.map(|filter| state.create_physical_expr(filter, &DFSchema::try_from(table.folders.schema())?)).transpose()
}

/// No other operator applies a filter on partition columns, even if it has since been simplified to a constant.
fn is_on_folders(filter: &Expr, table: &Snapshot) -> bool {
    !filter.any_column_refs() || is_on_partition_columns(filter, table)
}

impl ScanRequest<'_> {
    pub async fn plan(&self, state: &dyn Session) -> Result<Plan> {
        let (table, wanted) = (self.table, Arc::new(self.schema.project(&self.projection)?));
        let (columns, projection) = self.file_columns()?;
        if let Some(ambiguity) = table.decoder.as_ref().and_then(|decoder| decoder.ambiguity(&projection)) {
            return fail!(BadData, "{ambiguity}");
        }
        let kept = self.kept_files(state)?;
        if let Some(error) = kept.iter().find_map(|file| table.broken.get(file)) {
            return Err(DataFusionError::Shared(Arc::clone(error)));
        }
        let deletions = table.logged.as_ref().map(|logged| &logged.deletions);
        let (thinned, whole): (Vec<_>, Vec<_>) = kept
            .into_iter()
            .partition(|file| deletions.is_some_and(|all| all.deletes_from(&table.files[*file].0.path)));
        let mut scans = Vec::new();
        for (files, decoder) in [(whole, table.decoder.as_ref()), (thinned, deletions)] {
            if !files.is_empty() {
                scans.push(renamed(self.scan(state, &columns, &projection, files, decoder).await?, &wanted)?);
            }
        }
        if scans.is_empty() { Ok(Arc::new(EmptyExec::new(wanted))) } else { UnionExec::try_new(scans) }
    }

    fn kept_files(&self, state: &dyn Session) -> Result<Vec<usize>> {
        let table = self.table;
        let passing =
            partition_filter(state, table, self.filters)?.map(|filter| table.passing(&*filter)).transpose()?;
        let is_kept = |file: &usize| {
            passing.as_ref().is_none_or(|passing| passing.get(*file) == Some(&true))
                && self.labels.is_none_or(|labels| labels.contains_key(file))
        };
        let on_rows = self.filters.iter().filter(|filter| !is_on_folders(filter, table)).cloned().collect();
        prune_by_statistics(state, table, on_rows, (0..table.files.len()).filter(is_kept).collect())
    }

    /// The columns as the files have them, which are the stored ones and then those that a whole file has in common.
    /// Also the positions among those of the columns that are wanted.
    fn file_columns(&self) -> Result<(Schema, Vec<usize>)> {
        let table = self.table;
        let folders = table.partition_columns().into_iter().map(|level| &table.folders.schema_ref().fields()[level]);
        let all: Vec<_> =
            table.stored.fields().iter().chain(folders).chain(self.labels.and(self.schema.fields().last())).collect();
        let positions: HashMap<_, _> = all.iter().zip(0..).map(|(field, position)| (field.name(), position)).collect();
        let position = |field: &FieldRef| {
            positions.get(field.name()).copied().ok_or_else(|| internal_datafusion_err!("no column {}", field.name()))
        };
        let mut fields: Vec<FieldRef> = all.into_iter().cloned().collect();
        for field in self.schema.fields() {
            fields[position(field)?] = Arc::clone(field);
        }
        if let Some((logical, physical)) =
            table.logged.as_ref().and_then(|all| Some((&all.schema, all.physical.as_ref()?)))
        {
            for (field, stored) in logical.fields().iter().zip(physical.fields()) {
                fields[position(field)?] = Arc::clone(stored);
            }
        }
        let projection = self.projection.iter().map(|column| position(&self.schema.fields()[*column]));
        Ok((Schema::new(fields), projection.collect::<Result<_>>()?))
    }

    /// With no `decoder`, the files are plain Parquet.
    async fn scan(
        &self,
        state: &dyn Session,
        columns: &Schema,
        projection: &[usize],
        files: Vec<usize>,
        decoder: Option<&Arc<Decoder>>,
    ) -> Result<Plan> {
        let (table, is_estimated) = (self.table, decoder.is_some_and(|decoder| !decoder.counts_rows()));
        let (stored, constants) = columns.fields().split_at(table.stored.fields().len());
        let (levels, layout) = (table.partition_columns(), Arc::new(table.layout.clone()));
        let name = TableReference::bare(
            table.root.absolute().trim_end_matches('/').rsplit('/').next().map_or("", crate::stem),
        );
        let mut is_read = vec![false; columns.fields().len()];
        projection.iter().for_each(|&column| is_read[column] = true);
        let file = |position: usize| {
            let (listed, entry) = &table.files[position];
            let values = levels.iter().map(|level| ScalarValue::try_from_array(table.folders.column(*level), position));
            let label = self.labels.map(|labels| Ok(labels[&position].into()));
            let read = (0..stored.len()).map(|column| is_read[column].then_some(column));
            let statistics = statistics(table, entry, read, ColumnStats::statistics);
            let file = PartitionedFile::new_from_meta(listed.object(&table.root)?)
                .with_table_reference(Some(name.clone()))
                .with_partition_values(values.chain(label).collect::<Result<_>>()?)
                .with_statistics(Arc::new(if is_estimated { statistics.to_inexact() } else { statistics }));
            Ok(match entry.bucket.filter(|_| decoder.is_none()) {
                Some(bucket) => file.with_extension(FileLayout { layout: Arc::clone(&layout), bucket }),
                None => file,
            })
        };
        let files: Vec<PartitionedFile> = files.into_iter().map(file).collect::<Result<_>>()?;
        let total = Statistics::try_merge_iter(files.iter().filter_map(|file| file.statistics.as_deref()), columns)?;

        let columns =
            TableSchema::builder(Arc::new(Schema::new(stored))).with_table_partition_cols(constants.to_vec()).build();
        let format = ParquetFormat::new().with_options(parquet::scan_options(state.default_table_options().parquet));
        let source: Arc<dyn FileSource> = match decoder {
            Some(decoder) => Arc::new(DecodedSource::new(Arc::clone(decoder), columns)),
            None => format.file_source(columns),
        };
        let size = BatchSize::of(state.config());
        let batch_rows = files.iter().map(|file| size.rows_of_width(row_bytes(file, table.decoder.is_some()))).min();
        let config = FileScanConfigBuilder::new(table.root.url()?, source)
            .with_batch_size(batch_rows.filter(|rows| *rows < size.rows))
            .with_file_groups(FileGroup::new(files).split_files(state.config().target_partitions()))
            .with_statistics(if is_estimated { total.to_inexact() } else { total })
            .with_projection_indices(Some(projection.to_vec()))?
            .with_limit(self.limit)
            .build();
        match decoder {
            Some(_) => Ok(DataSourceExec::from_data_source(config)),
            None => with_own_readers(format.create_physical_plan(state, config).await?, state.runtime_env()),
        }
    }
}

/// `scan`, whose columns and fields may have the names that the files give them, with those of `wanted`.
fn renamed(scan: Plan, wanted: &SchemaRef) -> Result<Plan> {
    let own = scan.schema();
    let pairs = || own.fields().iter().zip(wanted.fields());
    if pairs().all(|(own, wanted)| (own.name(), own.data_type()) == (wanted.name(), wanted.data_type())) {
        return Ok(scan);
    }
    let column = |((own, wanted), position): ((&FieldRef, &FieldRef), usize)| {
        let mut value: Arc<dyn PhysicalExpr> = Arc::new(Column::new(own.name(), position));
        if own.data_type() != wanted.data_type() {
            let arguments = vec![value, lit(ScalarValue::try_new_null(wanted.data_type())?)];
            let (function, field) = (RELABEL.function(), Arc::clone(wanted));
            value = Arc::new(ScalarFunctionExpr::new(RELABEL.name, function, arguments, field, Arc::default()));
        }
        Ok((value, wanted.name().clone()))
    };
    Ok(Arc::new(ProjectionExec::try_new(pairs().zip(0..).map(column).collect::<Result<Vec<_>>>()?, scan)?))
}

/// The mean size of the columns that are read. A row of text is read whole.
fn row_bytes(file: &PartitionedFile, is_text: bool) -> usize {
    let Some(statistics) = &file.statistics else { return 0 };
    let columns = statistics.column_statistics.iter().filter_map(|column| column.byte_size.get_value());
    let bytes = if is_text { file.object_meta.size as usize } else { columns.sum() };
    statistics.num_rows.get_value().and_then(|&rows| bytes.checked_div(rows)).unwrap_or(0)
}

/// The statistics of one file. A column that is `None` is left unknown.
fn statistics(
    table: &Snapshot,
    entry: &FileEntry,
    columns: impl Iterator<Item = Option<usize>>,
    of: fn(&ColumnStats, &DataType) -> ColumnStatistics,
) -> Statistics {
    let column = |column: Option<usize>| {
        let known =
            column.and_then(|column| Some(of(entry.columns.get(column)?, table.stored.field(column).data_type())));
        known.unwrap_or_else(ColumnStatistics::new_unknown)
    };
    let (num_rows, column_statistics) = (Precision::Exact(entry.rows as usize), columns.map(column).collect());
    Statistics { num_rows, total_byte_size: Precision::Absent, column_statistics }
}

/// Those of `files` whose bounds do not rule `filters` out.
fn prune_by_statistics(
    state: &dyn Session,
    table: &Snapshot,
    mut filters: Vec<Expr>,
    files: Vec<usize>,
) -> Result<Vec<usize>> {
    filters.retain(|filter| filter.column_refs().iter().all(|column| table.stored.index_of(&column.name).is_ok()));
    let Some(filter) = conjunction(filters).filter(|_| files.len() > 1) else { return Ok(files) };
    let columns: Vec<_> =
        filter.column_refs().iter().filter_map(|column| table.stored.index_of(&column.name).ok()).collect();
    let schema = Arc::new(table.stored.project(&columns)?);
    let filter = state.create_physical_expr(filter, &DFSchema::try_from(Arc::clone(&schema))?).ok();
    let pruner =
        filter.and_then(|filter| PruningPredicateBuilder::new().with_file_schema(Arc::clone(&schema)).build(filter));
    let Some(pruner) = pruner else { return Ok(files) };

    let bounds = |file: &usize| {
        Arc::new(statistics(table, &table.files[*file].1, columns.iter().copied().map(Some), ColumnStats::for_pruning))
    };
    // If pruning fails, as when a bound cannot be cast, every file is kept. The query may never meet that value.
    let Ok(may_pass) = pruner.prune(&PrunableStatistics::new(files.iter().map(bounds).collect(), schema)) else {
        return Ok(files);
    };
    Ok(files.into_iter().zip(may_pass).filter(|(_, may_pass)| *may_pass).map(|(file, _)| file).collect())
}
