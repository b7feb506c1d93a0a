//! Prunes a table's files by partition values and statistics, and plans the scan of the rest.

use std::sync::Arc;

use datafusion::arrow::array::AsArray;
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::catalog::Session;
use datafusion::common::pruning::PrunableStatistics;
use datafusion::common::stats::Precision;
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{ColumnStatistics, DFSchema, ScalarValue, Statistics};
use datafusion::datasource::file_format::FileFormat;
use datafusion::datasource::file_format::parquet::ParquetFormat;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::{FileGroup, FileScanConfigBuilder, FileSource};
use datafusion::datasource::source::DataSourceExec;
use datafusion::datasource::table_schema::TableSchema;
use datafusion::error::Result;
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::utils::conjunction;
use datafusion::physical_optimizer::pruning::PruningPredicateBuilder;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::empty::EmptyExec;
use swathe_core::batch_size::BatchSize;
use swathe_core::fail;
use swathe_core::parquet::with_own_readers;

use crate::arranged::FileLayout;
use crate::manifest::FileEntry;
use crate::read::{DecodedSource, parquet};
use crate::snapshot::Snapshot;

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

/// `schema` is that of `table`, except perhaps in nullability.
pub(crate) async fn plan(
    state: &dyn Session,
    table: &Snapshot,
    schema: &SchemaRef,
    projection: Vec<usize>,
    filters: &[Expr],
    limit: Option<usize>,
) -> Result<Arc<dyn ExecutionPlan>> {
    if let Some(ambiguity) = table.decoder.as_ref().and_then(|decoder| decoder.ambiguity(&projection)) {
        return fail!(BadData, "{ambiguity}");
    }
    // No other operator applies a filter on partition columns, even if it has since been simplified to a constant.
    let (on_folders, on_rows): (Vec<_>, Vec<_>) =
        filters.iter().cloned().partition(|filter| !filter.any_column_refs() || is_on_partition_columns(filter, table));
    let kept = prune_by_statistics(state, table, on_rows, prune_by_partition(state, table, on_folders)?)?;
    if kept.is_empty() {
        return Ok(Arc::new(EmptyExec::new(Arc::new(schema.project(&projection)?))));
    }

    let (stored, folders) = schema.fields().split_at(table.stored.fields().len());
    let (levels, layout) = (table.partition_columns(), Arc::new(table.layout.clone()));
    let mut is_read = vec![false; schema.fields().len()];
    projection.iter().for_each(|&column| is_read[column] = true);
    let file = |position: usize| {
        let (listed, entry) = &table.files[position];
        let value = |level: &usize| ScalarValue::try_from_array(table.folders.column(*level), position);
        let mut statistics =
            statistics(table, entry, (0..stored.len()).map(|column| is_read[column].then_some(column)));
        if table.decoder.as_ref().is_some_and(|decoder| !decoder.counts_rows()) {
            statistics = statistics.to_inexact();
        }
        let file = PartitionedFile::new_from_meta(listed.object(&table.root)?)
            .with_partition_values(levels.iter().map(value).collect::<Result<_>>()?)
            .with_statistics(Arc::new(statistics));
        Ok(match entry.bucket {
            Some(bucket) => file.with_extension(FileLayout { layout: Arc::clone(&layout), bucket }),
            None => file,
        })
    };
    let files: Vec<PartitionedFile> = kept.into_iter().map(file).collect::<Result<_>>()?;
    let mut total = Statistics::try_merge_iter(files.iter().filter_map(|file| file.statistics.as_deref()), schema)?;
    if table.decoder.as_ref().is_some_and(|decoder| !decoder.counts_rows()) {
        total = total.to_inexact();
    }

    let columns =
        TableSchema::builder(Arc::new(Schema::new(stored))).with_table_partition_cols(folders.to_vec()).build();
    let mut options = state.default_table_options().parquet;
    options.global.coerce_int96 = Some(parquet::INT96_UNIT.0.to_string());
    let format = ParquetFormat::new().with_options(options);
    let source: Arc<dyn FileSource> = match &table.decoder {
        Some(decoder) => Arc::new(DecodedSource::new(Arc::clone(decoder), columns)),
        None => format.file_source(columns),
    };
    let size = BatchSize::of(state.config());
    let batch_rows = files.iter().map(|file| size.rows_of_width(row_bytes(file, table.decoder.is_some()))).min();
    let config = FileScanConfigBuilder::new(table.root.url()?, source)
        .with_batch_size(batch_rows.filter(|rows| *rows < size.rows))
        .with_file_groups(FileGroup::new(files).split_files(state.config().target_partitions()))
        .with_statistics(total)
        .with_projection_indices(Some(projection))?
        .with_limit(limit)
        .build();
    match table.decoder {
        Some(_) => Ok(DataSourceExec::from_data_source(config)),
        None => with_own_readers(format.create_physical_plan(state, config).await?, state.runtime_env()),
    }
}

/// The mean size of the columns that are read. A row of text is read whole.
fn row_bytes(file: &PartitionedFile, is_text: bool) -> usize {
    let Some(statistics) = &file.statistics else { return 0 };
    let columns = statistics.column_statistics.iter().filter_map(|column| column.byte_size.get_value());
    let bytes = if is_text { file.object_meta.size as usize } else { columns.sum() };
    statistics.num_rows.get_value().and_then(|&rows| bytes.checked_div(rows)).unwrap_or(0)
}

/// The statistics of one file. A column that is `None` is left unknown.
fn statistics(table: &Snapshot, entry: &FileEntry, columns: impl Iterator<Item = Option<usize>>) -> Statistics {
    let column = |column: Option<usize>| {
        let known = column
            .and_then(|column| Some(entry.columns.get(column)?.statistics(table.stored.field(column).data_type())));
        known.unwrap_or_else(ColumnStatistics::new_unknown)
    };
    let (num_rows, column_statistics) = (Precision::Exact(entry.rows as usize), columns.map(column).collect());
    Statistics { num_rows, total_byte_size: Precision::Absent, column_statistics }
}

/// The positions of the files whose folders pass `filters`.
fn prune_by_partition(state: &dyn Session, table: &Snapshot, filters: Vec<Expr>) -> Result<Vec<usize>> {
    let Some(filter) = conjunction(filters) else { return Ok((0..table.files.len()).collect()) };
    let filter = state.create_physical_expr(filter, &DFSchema::try_from(table.folders.schema())?)?;
    let passes = filter.evaluate(&table.folders)?.into_array(table.files.len())?;
    let passes = passes.as_boolean_opt().into_iter().flatten().enumerate();
    Ok(passes.filter(|(_, passes)| *passes == Some(true)).map(|(file, _)| file).collect())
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

    let bounds = |file: &usize| Arc::new(statistics(table, &table.files[*file].1, columns.iter().copied().map(Some)));
    // If pruning fails, as when a bound cannot be cast, every file is kept. The query may never meet that value.
    let Ok(may_pass) = pruner.prune(&PrunableStatistics::new(files.iter().map(bounds).collect(), schema)) else {
        return Ok(files);
    };
    Ok(files.into_iter().zip(may_pass).filter(|(_, may_pass)| *may_pass).map(|(file, _)| file).collect())
}
