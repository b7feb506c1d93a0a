//! A Parquet scan whose pages another device decodes. Whatever that device cannot take is decoded here, by the reader
//! that the CPU's scan would use, and so with its errors.

use std::sync::{Arc, OnceLock};

use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::parquet::ParquetAccessPlan;
use datafusion::datasource::physical_plan::{FileGroup, FileSource, ParquetSource};
use datafusion::datasource::source::DataSourceExec;
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::parquet::file::metadata::ColumnChunkMetaData;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::ExecutionPlan;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use swathe_core::{OperatorKind, Plan, name_file, plain_scan};

use super::column::ColumnReader;
use super::file::{ColumnLocation, OpenFile, byte_range};
use super::hybrid::RowSelection;
pub use super::page_list::{Codec, Content, EncodedPage, Levels, PageList};
use super::pages::{ChunkSource, Pages};
pub use super::plain::Storage;
use super::{Scan, damaged, read_one_file};
use crate::batches::batch_of;
use crate::keys::KeySet;

/// Files that are opened ahead of their turn.
const FILES_AHEAD: usize = 4;
const MAX_KEY_SET_BYTES: usize = 4 << 20;

/// Rows that the host decodes.
pub type Batches = BoxStream<'static, Result<RecordBatch>>;

/// The scan whose columns `plan` gives as they are, if there is one and it reads Parquet.
pub fn scan_below(mut plan: &Plan) -> Option<&Plan> {
    while let OperatorKind::StageInput | OperatorKind::PassThrough = OperatorKind::of(plan) {
        plan = plan.children().first()?;
    }
    let (config, source) = plan.downcast_ref::<DataSourceExec>()?.downcast_to_file_source::<ParquetSource>()?;
    let columns = source.projection()?;
    (config.limit.is_none() && columns.iter().all(|column| column.expr.is::<Column>())).then_some(plan)
}

/// One run of such a scan. Columns are named by their positions in its output.
pub struct EncodedScan {
    planned: DataSourceExec,
    scan: Scan,
    /// The position of each column among those that `scan` reads.
    read: Vec<usize>,
    context: Arc<TaskContext>,
}

/// Some of a partition's rows.
pub enum Part {
    /// A row group.
    Group(EncodedGroup),
    /// A file that only DataFusion's reader can open or prune.
    File(Batches),
}

impl EncodedScan {
    /// `plan` is from [`scan_below`]. A row group is left out if one of its columns can have none of that column's `keys`.
    pub fn new(plan: &Plan, keys: &[(usize, ArrayRef)], context: &Arc<TaskContext>) -> Result<Option<Arc<Self>>> {
        let Some(planned) = plan.downcast_ref::<DataSourceExec>() else { return Ok(None) };
        let filter = |(column, keys): &(usize, ArrayRef)| {
            Some((*column, Arc::new(OnceLock::from(KeySet::new(keys, MAX_KEY_SET_BYTES)?))))
        };
        let filters: Vec<_> = keys.iter().filter_map(filter).collect();
        let scan = Scan::new(planned, None, &filters, false, context.session_config().options())?;
        Ok(scan.and_then(|scan| {
            let read = scan.results.iter().map(|result| Some(scan.wanted[result.downcast_ref::<Column>()?.index()]));
            let read = read.collect::<Option<_>>()?;
            Some(Arc::new(Self { planned: planned.clone(), scan, read, context: Arc::clone(context) }))
        }))
    }

    /// The rows of one partition that pruning leaves, in their order.
    pub fn parts(self: Arc<Self>, partition: usize) -> BoxStream<'static, Part> {
        let files = self.scan.config.file_groups.get(partition).map_or(&[][..], FileGroup::files).to_vec();
        let open = move |file| Arc::clone(&self).open(file);
        stream::iter(files).map(open).buffered(FILES_AHEAD).flat_map(stream::iter).boxed()
    }

    async fn open(self: Arc<Self>, file: PartitionedFile) -> Vec<Part> {
        let Some((open, groups)) = OpenFile::open(&self.scan, &file, &self.context.runtime_env()).await else {
            let path = file.path().to_string();
            let batches = stream::once(async move { read_one_file(self.scan.config.clone(), file, &self.context) });
            return vec![Part::File(batches.try_flatten().map_err(move |error| name_file(&path, error)).boxed())];
        };
        let file = Arc::new(open);
        let group = |group| Part::Group(EncodedGroup { scan: Arc::clone(&self), file: Arc::clone(&file), group });
        groups.into_iter().filter(|&group| file.rows(group) > 0).map(group).collect()
    }
}

/// One column of a row group.
#[derive(Clone)]
pub enum ColumnChunk {
    /// For the device to decode.
    Pages(PageList),
    /// Decoded here, or taken from a partition folder's name.
    Decoded(Vec<ArrayRef>),
}

/// A row group that has not been read yet.
#[derive(Clone)]
pub struct EncodedGroup {
    scan: Arc<EncodedScan>,
    file: Arc<OpenFile>,
    group: usize,
}

impl EncodedGroup {
    /// It has at least one.
    pub fn rows(&self) -> usize {
        self.file.rows(self.group)
    }

    fn place(&self, column: usize) -> ColumnLocation {
        self.file.places[self.scan.read[column]]
    }

    /// Whether the column's values come from the file, and not from the name of its folder.
    pub fn is_in_file(&self, column: usize) -> bool {
        !matches!(self.place(column), ColumnLocation::Folder(_))
    }

    fn chunk(&self, column: usize) -> Option<(&ColumnChunkMetaData, Storage)> {
        let ColumnLocation::Stored(leaf, storage) = self.place(column) else { return None };
        Some((self.file.footer.row_group(self.group).column(leaf), storage))
    }

    /// The bytes of `columns` in the file, and once they are decompressed, as the footer has them.
    pub fn sizes(&self, columns: &[usize]) -> [usize; 2] {
        let chunks = columns.iter().filter_map(|&column| self.chunk(column));
        let sizes = chunks.map(|(chunk, _)| [chunk.compressed_size(), chunk.uncompressed_size()]);
        sizes.fold([0_usize; 2], |sums, own| [0, 1].map(|at| sums[at].saturating_add(own[at].unsigned_abs() as usize)))
    }

    /// Reads `columns`. Those that are also among `coded` come with their dictionary's values, or else decoded.
    pub async fn fetch(&self, columns: &[usize], coded: &[usize]) -> Result<Vec<ColumnChunk>> {
        let ranges: Vec<_> = columns.iter().map(|&column| byte_range(self.chunk(column)?.0)).collect();
        let stored = self.file.bytes.read(ranges.iter().flatten().cloned().collect()).await;
        let mut stored = stored.map_err(|error| self.file.blame(error.into()))?.into_iter();
        let list = |(&column, range): (&usize, Option<std::ops::Range<u64>>)| {
            let (offset, bytes, (chunk, storage)) = (range?.start, stored.next()?, self.chunk(column)?);
            let mut list = PageList::new((bytes.clone(), offset), chunk, storage, self.rows())?;
            if coded.contains(&column) {
                let pages =
                    Pages::new(ChunkSource::Fetched(bytes, offset), chunk).ok().filter(|_| list.is_all_codes())?;
                let data_type = self.scan.planned.schema().field(column).data_type().clone();
                let mut reader = ColumnReader::new(pages, storage, data_type, false).ok()?;
                list.dictionary = Some(reader.read_dictionary().and_then(|()| reader.dictionary()).ok()?);
            }
            Some(list)
        };
        let lists: Vec<_> = columns.iter().zip(ranges).map(list).collect();

        let others: Vec<_> =
            columns.iter().zip(&lists).filter(|(_, list)| list.is_none()).map(|(&own, _)| own).collect();
        let mut batches = Vec::new();
        if !others.is_empty() {
            batches = self.decode(others.clone()).try_collect().await?;
            if batches.iter().map(RecordBatch::num_rows).sum::<usize>() != self.rows() {
                return Err(self.file.blame(damaged("a column's count of rows")));
            }
        }
        let mut decoded =
            (0..others.len()).map(|at| batches.iter().map(|batch| Arc::clone(batch.column(at))).collect());
        let mut next = || ColumnChunk::Decoded(decoded.next().unwrap_or_default());
        Ok(lists.into_iter().map(|list| list.map_or_else(&mut next, ColumnChunk::Pages)).collect())
    }

    /// Decodes all of the scan's columns on the host.
    pub fn batches(&self) -> Batches {
        self.decode((0..self.scan.read.len()).collect())
    }

    fn decode(&self, columns: Vec<usize>) -> Batches {
        let (group, file) = (self.clone(), Arc::clone(&self.file));
        let batches = async move {
            let is_plain = group.file.is_plain() || columns.iter().all(|&column| !group.is_in_file(column));
            if is_plain { group.with_own_reader(&columns).await } else { group.with_datafusion(&columns) }
        };
        stream::once(batches).try_flatten().map_err(move |error| file.blame(error)).boxed()
    }

    async fn with_own_reader(&self, columns: &[usize]) -> Result<Batches> {
        let EncodedScan { planned, scan, read, context } = &*self.scan;
        let (schema, read) = (Arc::new(planned.schema().project(columns)?), columns.iter().map(|&column| read[column]));
        let mut inputs = self.file.inputs(scan, self.group, &read.collect::<Vec<_>>()).await?;
        let (rows, most, mut next) = (self.rows() as u32, context.session_config().batch_size() as u32, 0);
        let batch = move || {
            (next < rows).then(|| {
                // After an error there is no more.
                let first = std::mem::replace(&mut next, rows);
                let end = inputs.iter_mut().try_fold(rows.min(first.saturating_add(most)), |end, input| {
                    input.seek(first, rows).map(|own| end.min(own))
                })?;
                let columns = inputs.iter_mut().map(|input| input.read(&RowSelection::All(first..end)));
                batch_of(&schema, columns.collect::<Result<_>>()?, (end - first) as usize).inspect(|_| next = end)
            })
        };
        Ok(stream::iter(std::iter::from_fn(batch)).boxed())
    }

    /// It is given no filter, so that it leaves out no row.
    fn with_datafusion(&self, columns: &[usize]) -> Result<Batches> {
        let EncodedScan { planned, scan, read, context } = &*self.scan;
        let source = planned.downcast_to_file_source::<ParquetSource>().ok_or_else(|| damaged("a scan"))?;
        let config = plain_scan(source, columns.iter().map(|&column| scan.read[read[column]]).collect(), None)?;
        let mut groups = ParquetAccessPlan::new_none(self.file.footer.num_row_groups());
        groups.scan(self.group);
        Ok(read_one_file(config.build(), self.file.file.clone().with_extension(groups), context)?.boxed())
    }
}
