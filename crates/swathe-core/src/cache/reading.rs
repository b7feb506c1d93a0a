//! Reading the pieces of a cached table, from the host's memory or from their files.

use std::sync::atomic::Ordering;
use std::sync::{Arc, OnceLock, Weak};

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::{Statistics, internal_datafusion_err};
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::{FileGroup, FileScanConfig, FileScanConfigBuilder};
use datafusion::datasource::source::DataSourceExec;
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::physical_plan::collect;
use datafusion::physical_plan::metrics::Count;

use super::piece::Piece;
use super::tables::{Cache, PieceId};
use crate::{Plan, name_failed_file};

/// A cached table, as one scan of one statement sees it.
#[derive(Debug)]
pub(super) struct CachedTable {
    pub cache: Arc<Cache>,
    pub id: String,
    /// A scan of every column, whose one group of files has an entry for each piece.
    pub files: FileScanConfig,
    pub schema: SchemaRef,
    /// A hash of the columns' names and types.
    pub columns: u64,
    pub projection: Vec<usize>,
    pub statistics: Arc<Statistics>,
    /// Weak, so that a plan that is kept does not keep the table's memory.
    pub pieces: OnceLock<Vec<Weak<Piece>>>,
}

pub(super) fn files(scan: &FileScanConfig) -> impl Iterator<Item = &PartitionedFile> {
    scan.file_groups.iter().flat_map(FileGroup::iter)
}

pub(super) fn with_files(scan: &FileScanConfig, files: Vec<PartitionedFile>) -> FileScanConfigBuilder {
    FileScanConfigBuilder::from(scan.clone()).with_file_groups(vec![FileGroup::new(files)])
}

impl CachedTable {
    /// The columns are part of the id, since a new file can change the schema with which the others are read.
    fn piece_id(&self, piece: &PartitionedFile) -> PieceId {
        let file = &piece.object_meta;
        PieceId {
            location: file.location.to_string(),
            modified: file.last_modified.into(),
            size: file.size,
            e_tag: file.e_tag.clone(),
            version: file.version.clone(),
            range: piece.range.as_ref().map(|range| (range.start, range.end)),
            columns: self.columns,
        }
    }

    pub fn reader(self: &Arc<Self>, position: usize, context: &Arc<TaskContext>, rows: &Count) -> PieceReader {
        let pieces = self.pieces.get_or_init(|| {
            let pieces = self.cache.pieces(&self.id, files(&self.files).map(|file| self.piece_id(file)));
            pieces.iter().flatten().map(Arc::downgrade).collect()
        });
        let cached = pieces.get(position).and_then(Weak::upgrade);
        PieceReader {
            is_cached: cached.is_some(),
            piece: cached.unwrap_or_else(|| self.cache.new_piece()),
            table: Arc::clone(self),
            position,
            context: Arc::clone(context),
            rows: rows.clone(),
        }
    }
}

/// One piece of a scan. Nothing is read until it is asked for. Columns are named by their positions in the scan.
#[derive(Clone)]
pub struct PieceReader {
    /// A device may keep columns for as long as this lives.
    pub piece: Arc<Piece>,
    /// False if the table has been uncached since the scan was planned.
    pub is_cached: bool,
    table: Arc<CachedTable>,
    position: usize,
    context: Arc<TaskContext>,
    rows: Count,
}

impl PieceReader {
    /// The table's id, and the hash of its schema.
    pub fn table(&self) -> (&str, u64) {
        (&self.table.id, self.table.columns)
    }

    /// The position of `column` in the table.
    pub fn table_column(&self, column: usize) -> usize {
        self.table.projection[column]
    }

    /// Whether it has been read before, and had no rows.
    pub fn is_known_to_be_empty(&self) -> bool {
        self.piece.is_empty.load(Ordering::Relaxed)
    }

    /// Adds to the rows that the scan has given, for a device that had them already.
    pub fn count_rows(&self, rows: usize) {
        self.rows.add(rows);
    }

    /// Gives `columns` for a device to hold. The host keeps none that it did not have.
    pub async fn read_for_device(&self, columns: &[usize]) -> Result<Vec<RecordBatch>> {
        let columns: Vec<_> = columns.iter().map(|&column| self.table_column(column)).collect();
        self.columns(&columns, columns.is_empty()).await
    }

    /// Gives all of the scan's columns, and keeps them on the host if there is room.
    pub async fn read_for_host(&self) -> Result<Vec<RecordBatch>> {
        let batches = self.columns(&self.table.projection, true).await?;
        self.count_rows(batches.iter().map(RecordBatch::num_rows).sum());
        Ok(batches)
    }

    async fn columns(&self, columns: &[usize], keeps: bool) -> Result<Vec<RecordBatch>> {
        let CachedTable { cache, schema, .. } = &*self.table;
        let wanted = Arc::new(schema.project(columns)?);
        let mut on_host = self.piece.on_host.lock().await;
        let Some(mut missing) = on_host.missing(columns) else { return on_host.batches(columns, &wanted) };
        if cache.reads_every_column() {
            missing = (0..schema.fields().len()).collect();
        }
        let read = self.read_file(missing.clone()).await?;
        self.piece.is_empty.store(read.iter().all(|batch| batch.num_rows() == 0), Ordering::Relaxed);
        if keeps && on_host.reserve(&read) {
            on_host.add(&missing, &read)?;
            return on_host.batches(columns, &wanted);
        }
        if keeps {
            cache.warn_that_it_is_full();
        }
        let mut unkept = on_host.share();
        unkept.add(&missing, &read)?;
        unkept.batches(columns, &wanted)
    }

    async fn read_file(&self, columns: Vec<usize>) -> Result<Vec<RecordBatch>> {
        let file = self.table.files.file_groups.first().and_then(|group| group.files().get(self.position));
        let file = file.ok_or_else(|| internal_datafusion_err!("a cached table has no piece {}", self.position))?;
        let config = with_files(&self.table.files, vec![file.clone()]).with_projection_indices(Some(columns))?;
        let scan: Plan = DataSourceExec::from_data_source(config.build());
        collect(Arc::clone(&scan), Arc::clone(&self.context)).await.map_err(|error| name_failed_file(&scan, error))
    }
}
