//! The files of one task.

use std::collections::{BTreeMap, HashMap};
use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use datafusion::arrow::array::{Array, RecordBatch, UInt32Array};
use datafusion::arrow::compute::{cast, take_record_batch};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::arrow::row::{RowConverter, SortField};
use datafusion::arrow::util::display::array_value_to_string;
use datafusion::error::Result;
use datafusion::execution::memory_pool::MemoryReservation;
use datafusion::parquet::arrow::ArrowWriter;
use datafusion::parquet::basic::Compression;
use datafusion::parquet::file::metadata::KeyValue;
use datafusion::parquet::file::properties::WriterProperties;

use super::Destination;
use crate::hive;

/// Rows wait in memory until there is this much, so that many partitions do not mean tiny row groups.
const BUFFER_BYTES: usize = 128 << 20;
/// Well below the usual limit of 1,024 open files, with several tasks in a process.
const OPEN_FILES: usize = 32;
const ROW_GROUP_ROWS: usize = 256 * 1024;

/// `schema` in the layouts that other readers expect. A slice of a view would also hold on to all of its text.
pub(super) fn as_stored(schema: &Schema) -> SchemaRef {
    fn plain(data_type: &DataType) -> DataType {
        match data_type {
            DataType::Utf8View | DataType::LargeUtf8 => DataType::Utf8,
            DataType::BinaryView => DataType::Binary,
            DataType::Dictionary(_, values) => plain(values),
            other => other.clone(),
        }
    }
    let fields =
        schema.fields().iter().map(|field| Field::new(field.name(), plain(field.data_type()), field.is_nullable()));
    Arc::new(Schema::new(fields.collect::<Vec<_>>()))
}

/// A table with no rows is one file with every column, so that it can be read back.
pub(super) fn write_empty(destination: &Destination, schema: &SchemaRef) -> Result<PathBuf> {
    let path = destination.staging.join("part-0.parquet");
    ArrowWriter::try_new(File::create_new(&path)?, Arc::clone(schema), None)?.close()?;
    Ok(path)
}

struct OpenFile {
    name: PathBuf,
    writer: ArrowWriter<File>,
}

#[derive(Default)]
struct Partition {
    waiting: Vec<RecordBatch>,
    bytes: usize,
    file: Option<OpenFile>,
}

/// Sorts batches into one file for each partition folder, or several where there are very many folders.
pub(super) struct TaskFiles {
    destination: Destination,
    schema: SchemaRef,
    /// The positions of the columns that go into the files.
    stored: Vec<usize>,
    properties: WriterProperties,
    /// Begins each file's name, and differs between attempts at one task.
    prefix: String,
    partitions: BTreeMap<PathBuf, Partition>,
    open: Vec<PathBuf>,
    created: usize,
    finished: Vec<(String, u64)>,
    buffered: MemoryReservation,
}

impl TaskFiles {
    pub fn new(destination: Destination, schema: &Schema, buffered: MemoryReservation) -> Self {
        let schema = as_stored(schema);
        let keys: Vec<_> =
            destination.partition_by.iter().map(|&column| Arc::clone(&schema.fields()[column])).collect();
        let types = (!keys.is_empty()).then(|| vec![KeyValue::new(hive::TYPES_KEY.into(), hive::store_types(&keys))]);
        Self {
            stored: (0..schema.fields().len()).filter(|column| !destination.partition_by.contains(column)).collect(),
            properties: WriterProperties::builder()
                .set_compression(Compression::SNAPPY)
                .set_max_row_group_row_count(Some(ROW_GROUP_ROWS))
                .set_key_value_metadata(types)
                .build(),
            prefix: format!("part-{}", &uuid::Uuid::new_v4().simple().to_string()[..16]),
            partitions: BTreeMap::new(),
            open: Vec::new(),
            created: 0,
            finished: Vec::new(),
            destination,
            schema,
            buffered,
        }
    }

    pub fn push(&mut self, batch: &RecordBatch) -> Result<()> {
        let columns =
            batch.columns().iter().zip(self.schema.fields()).map(|(column, field)| cast(column, field.data_type()));
        let batch = RecordBatch::try_new(Arc::clone(&self.schema), columns.collect::<Result<_, _>>()?)?;
        let mut added = 0;
        for (folder, rows) in self.split(&batch)? {
            let partition = self.partitions.entry(folder).or_default();
            let bytes = rows.get_array_memory_size();
            partition.waiting.push(rows);
            partition.bytes += bytes;
            added += bytes;
        }
        let fits = self.buffered.try_grow(added).is_ok();
        if !fits || self.buffered.size() > BUFFER_BYTES {
            self.make_room()?;
        }
        Ok(())
    }

    /// Each file's path below the table, and its rows.
    pub fn finish(mut self) -> Result<Vec<(String, u64)>> {
        for folder in self.partitions.keys().cloned().collect::<Vec<_>>() {
            self.flush(&folder)?;
            self.close(&folder)?;
        }
        Ok(self.finished)
    }

    fn split(&self, batch: &RecordBatch) -> Result<Vec<(PathBuf, RecordBatch)>> {
        let (keys, stored) = (batch.project(&self.destination.partition_by)?, batch.project(&self.stored)?);
        if keys.num_columns() == 0 {
            return Ok(Vec::from_iter((stored.num_rows() > 0).then(|| (PathBuf::new(), stored))));
        }
        let fields = keys.columns().iter().map(|key| SortField::new(key.data_type().clone()));
        let encoded = RowConverter::new(fields.collect())?.convert_columns(keys.columns())?;
        let mut groups: HashMap<_, Vec<u32>> = HashMap::new();
        for (key, row) in encoded.iter().zip(0..) {
            groups.entry(key).or_default().push(row);
        }
        let group = |rows: Vec<u32>| {
            let (row, mut folder) = (rows[0] as usize, PathBuf::new());
            for (key, field) in keys.columns().iter().zip(keys.schema_ref().fields()) {
                let text = key.is_valid(row).then(|| array_value_to_string(key, row)).transpose()?;
                folder.push(hive::folder_name(field.name(), text.as_deref()));
            }
            Ok((folder, take_record_batch(&stored, &UInt32Array::from(rows))?))
        };
        groups.into_values().map(group).collect()
    }

    /// Writes out the largest partitions, until half of what waited is gone.
    fn make_room(&mut self) -> Result<()> {
        let mut sizes: Vec<_> =
            self.partitions.iter().map(|(folder, partition)| (partition.bytes, folder.clone())).collect();
        sizes.sort_unstable();
        let mut left: usize = sizes.iter().map(|(bytes, _)| bytes).sum();
        let goal = left.min(self.buffered.size()) / 2;
        while let Some((bytes, folder)) = sizes.pop().filter(|_| left > goal) {
            self.flush(&folder)?;
            left -= bytes;
        }
        self.buffered.resize(left);
        Ok(())
    }

    fn flush(&mut self, folder: &Path) -> Result<()> {
        let Some(mut partition) = self.partitions.remove(folder) else { return Ok(()) };
        if let Some(first) = partition.waiting.first() {
            let mut file = match partition.file.take() {
                Some(file) => file,
                None => self.create(folder, first.schema())?,
            };
            let written = partition.waiting.iter().try_for_each(|batch| file.writer.write(batch));
            written.and_then(|()| file.writer.flush()).map_err(|error| self.destination.failed(error))?;
            partition = Partition { file: Some(file), ..Partition::default() };
        }
        self.partitions.insert(folder.to_path_buf(), partition);
        Ok(())
    }

    fn create(&mut self, folder: &Path, schema: SchemaRef) -> Result<OpenFile> {
        if self.open.len() >= OPEN_FILES {
            self.close(&self.open[0].clone())?;
        }
        // The staging folder itself is never made here. If it is missing, the statement has been given up or this
        // worker sees another disk.
        let mut path = self.destination.staging.clone();
        for part in folder {
            path.push(part);
            match fs::create_dir(&path) {
                Err(error) if error.kind() != ErrorKind::AlreadyExists => {
                    return Err(self.destination.failed(format!("folder '{}': {error}", part.display())));
                }
                _ => {}
            }
        }
        let name = folder.join(format!("{}-{:04}.parquet", self.prefix, self.created));
        let file =
            File::create_new(self.destination.staging.join(&name)).map_err(|error| self.destination.failed(error))?;
        self.created += 1;
        self.open.push(folder.to_path_buf());
        Ok(OpenFile { name, writer: ArrowWriter::try_new(file, schema, Some(self.properties.clone()))? })
    }

    fn close(&mut self, folder: &Path) -> Result<()> {
        self.open.retain(|open| open != folder);
        if let Some(file) = self.partitions.get_mut(folder).and_then(|partition| partition.file.take()) {
            let footer = file.writer.close().map_err(|error| self.destination.failed(error))?;
            self.finished.push((file.name.to_string_lossy().into_owned(), footer.file_metadata().num_rows() as u64));
        }
        Ok(())
    }
}
