//! The files of one task. A file is open only while a row group is added to it.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::internal_err;
use datafusion::common::runtime::SpawnedTask;
use datafusion::error::{DataFusionError, Result};
use datafusion::parquet::arrow::ArrowWriter;
use datafusion::parquet::file::metadata::KeyValue;
use datafusion::parquet::file::properties::WriterProperties;
use datafusion::parquet::file::writer::SerializedFileWriter;
use futures::TryStreamExt;
use futures::stream::FuturesUnordered;
use swathe_core::ErrorKind::Storage;
use tempfile::TempDir;

use super::encoding::Encoded;
use super::text::TextEncoding;
use super::{Destination, StagedFile};
use crate::hive;
use crate::manifest::{self, FileEntry};
use crate::read::parquet::entry_of;
use crate::store::{ListedFile, Place};

/// How many files may be being synced or uploaded at once.
const STORED_AT_ONCE: usize = 16;
/// The most column chunks in all unfinished files. Each takes about a kilobyte of memory until its footer is written.
const MAX_COLUMN_CHUNKS: usize = 100_000;

/// The partition folder and bucket of a file.
#[derive(Clone, Default)]
pub(super) struct Slot {
    /// Empty, or ends in a slash.
    pub folder: String,
    pub bucket: u32,
}

struct OpenFile {
    /// Where it is being written. That is on a disk even if the table is in a bucket.
    written: PathBuf,
    staged: StagedFile,
    /// `None` for text.
    writer: Option<SerializedFileWriter<Vec<u8>>>,
    chunks: usize,
}

pub(super) struct FileWriters {
    destination: Arc<Destination>,
    schema: SchemaRef,
    /// Differs between attempts at one task.
    task: String,
    /// Holds the files of a table in a bucket until they are whole.
    spool: Option<Arc<TempDir>>,
    /// By the number of their slots.
    unfinished: Vec<Option<Box<OpenFile>>>,
    created: usize,
    chunks: usize,
    storing: FuturesUnordered<SpawnedTask<Result<StagedFile>>>,
    stored: Vec<StagedFile>,
}

impl FileWriters {
    pub fn new(destination: Arc<Destination>, schema: SchemaRef, scratch: &Path) -> Result<Self> {
        let spool = destination.staging.local().is_none().then(|| TempDir::with_prefix_in("swathe-upload-", scratch));
        let spool = spool.transpose().map_err(|error| destination.target.unwritable(error))?.map(Arc::new);
        let task = uuid::Uuid::new_v4().simple().to_string()[..12].to_string();
        let (unfinished, storing, stored) = Default::default();
        Ok(Self { destination, schema, task, spool, unfinished, created: 0, chunks: 0, storing, stored })
    }

    /// Adds a row group to the file of slot `number`, and says how large it was.
    pub async fn append(&mut self, number: usize, slot: &Slot, encoded: Encoded, rows: usize) -> Result<u64> {
        self.unfinished.resize_with(self.unfinished.len().max(number + 1), || None);
        let mut file = self.unfinished[number].take().map_or_else(|| self.create(slot), Ok)?;
        let before = file.staged.entry.size;
        match (encoded, &mut file.writer, &self.destination.shape.text) {
            (Encoded::RowGroup(columns), Some(writer), _) => {
                (file.chunks, self.chunks) = (file.chunks + columns.len(), self.chunks + columns.len());
                let mut group = writer.next_row_group()?;
                columns.into_iter().try_for_each(|column| column.append_to_row_group(&mut group))?;
                group.close()?;
                writer.flush()?;
                let bytes = std::mem::take(writer.inner_mut());
                self.add(&mut file, &bytes)?;
            }
            (Encoded::Text(bytes), None, Some(text)) => {
                if file.staged.entry.rows > 0 {
                    self.add(&mut file, &text.separator()?)?;
                }
                self.add(&mut file, &bytes)?;
            }
            _ => return internal_err!("rows were encoded for another format"),
        }
        file.staged.entry.rows += rows as u64;

        let size = file.staged.entry.size;
        let is_full = |target: u64| size + (size - before) / 2 > target || self.chunks > MAX_COLUMN_CHUNKS;
        match self.destination.file_bytes.is_some_and(is_full) {
            true => self.close(*file).await?,
            false => self.unfinished[number] = Some(file),
        }
        Ok(size - before)
    }

    pub async fn finish(mut self) -> Result<Vec<StagedFile>> {
        for file in std::mem::take(&mut self.unfinished).into_iter().flatten() {
            self.close(*file).await?;
        }
        self.await_stored(0).await?;
        Ok(self.stored)
    }

    fn create(&mut self, slot: &Slot) -> Result<Box<OpenFile>> {
        let Destination { id, staging, shape, file_bytes, target } = &*self.destination;
        let name = format!("{}-{:04}", self.task, self.created);
        self.created += 1;
        let bucket = if shape.layout.buckets > 0 { format!("-b{:05}", slot.bucket) } else { String::new() };
        let extension = shape.text.as_ref().map_or("parquet".into(), TextEncoding::extension);
        let path = format!("{}part-{id}-{name}{bucket}.{extension}", slot.folder);
        // Not `.parquet`, which another reader's glob would match.
        let place: Place = staging.join(&format!("{name}.tmp"));
        let written = self
            .spool
            .as_ref()
            .map_or_else(|| place.local().map(Path::to_path_buf).unwrap_or_default(), |spool| spool.path().join(name));
        // The staging folder is never made here. If it is missing, the statement has been given up or this worker
        // sees another disk.
        File::create_new(&written).map_err(|error| match error.kind() {
            std::io::ErrorKind::NotFound => {
                target.cannot_write(Storage, "its hidden folder is missing; every worker must see the same disk")
            }
            _ => target.unwritable(error),
        })?;

        let own_path = file_bytes.map(|_| KeyValue::new(manifest::PATH_KEY.into(), path.clone()));
        let entry = FileEntry { path, bucket: Some(slot.bucket), ..FileEntry::default() };
        let mut file = Box::new(OpenFile { written, staged: StagedFile { place, entry }, writer: None, chunks: 0 });
        if let Some(text) = &shape.text {
            return self.add(&mut file, &text.head(&self.schema)?).map(|()| file);
        }
        let types = (!slot.folder.is_empty())
            .then(|| KeyValue::new(hive::TYPES_KEY.into(), hive::store_types(&shape.partition_fields())));
        let properties =
            WriterProperties::builder().set_key_value_metadata(Some(types.into_iter().chain(own_path).collect()));
        let writer = ArrowWriter::try_new(Vec::new(), Arc::clone(&self.schema), Some(properties.build()))?;
        file.writer = Some(writer.into_serialized_writer()?.0);
        Ok(file)
    }

    fn add(&self, file: &mut OpenFile, bytes: &[u8]) -> Result<()> {
        file.staged.entry.size += bytes.len() as u64;
        let added = File::options().append(true).open(&file.written).and_then(|mut open| open.write_all(bytes));
        added.map_err(|error| self.destination.target.unwritable(error))
    }

    /// Ends the file, and gives what makes it durable, which blocks.
    fn seal(&mut self, mut file: OpenFile) -> Result<impl FnOnce() -> Result<StagedFile> + use<>> {
        if let Some(mut writer) = file.writer.take() {
            let footer = writer.finish()?;
            self.add(&mut file, writer.inner())?;
            file.staged.entry.columns = entry_of(&ListedFile::default(), &footer)?.0.columns;
        } else if let Some(text) = &self.destination.shape.text {
            self.add(&mut file, &text.tail()?)?;
        }
        self.chunks -= file.chunks;
        let OpenFile { written, staged, .. } = file;
        let (destination, spool) = (Arc::clone(&self.destination), self.spool.clone());
        Ok(move || {
            let stored = match spool {
                Some(_kept) => staged.place.upload(&written).and_then(|()| fs::remove_file(&written)),
                None => File::options().append(true).open(&written).and_then(|file| file.sync_all()),
            };
            stored.map(|()| staged).map_err(|error| destination.target.unwritable(error))
        })
    }

    async fn close(&mut self, file: OpenFile) -> Result<()> {
        let store = self.seal(file)?;
        self.storing.push(SpawnedTask::spawn_blocking(store));
        self.await_stored(if self.spool.is_some() { STORED_AT_ONCE / 4 } else { STORED_AT_ONCE }).await
    }

    async fn await_stored(&mut self, most_left: usize) -> Result<()> {
        while self.storing.len() > most_left {
            let stored =
                self.storing.try_next().await.map_err(|error| DataFusionError::ExecutionJoin(Box::new(error)))?;
            self.stored.extend(stored.transpose()?);
        }
        Ok(())
    }
}

/// A table with no rows is one file with every column, so that other readers can open it.
pub(crate) fn write_empty(destination: &Destination) -> Result<StagedFile> {
    let schema = Arc::new(destination.shape.schema.clone());
    let mut files = FileWriters::new(Arc::new(destination.clone()), schema, &std::env::temp_dir())?;
    let file = files.create(&Slot::default())?;
    let mut staged = files.seal(*file)?()?;
    staged.entry.columns.clear();
    Ok(staged)
}
