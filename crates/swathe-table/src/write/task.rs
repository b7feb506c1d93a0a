//! One task of a write. It routes each row to its file, buffers row groups, encodes them and appends them.

use std::collections::VecDeque;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, RecordBatch, StringArray, UInt32Array};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::DataType::Timestamp;
use datafusion::arrow::datatypes::{DataType, Field, Fields, Schema, SchemaRef, TimeUnit};
use datafusion::arrow::util::display::array_value_to_string;
use datafusion::common::format::DEFAULT_CAST_OPTIONS;
use datafusion::common::nested_struct::cast_column;
use datafusion::common::runtime::SpawnedTask;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryLimit};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};

use datafusion::physical_plan::aggregates::group_values::{GroupValues, new_group_values};
use datafusion::physical_plan::aggregates::order::GroupOrdering;
use datafusion::physical_plan::metrics::Count;
use futures::TryStreamExt;
use swathe_core::ErrorKind::{BadData, Conversion, InvalidInput, LimitExceeded};
use swathe_core::buckets::buckets_of;

use super::buffer::{RowGroupBuffer, size_of};
use super::encoding::{Encoded, encode};
use super::files::{FileWriters, Slot};
use super::{Destination, StagedFile};
use crate::hive;

/// The memory for buffered rows, shared among a process's threads, and the least and most for each task.
const BUFFER_BYTES: usize = 1 << 30;
const TASK_BUFFER_BYTES: (usize, usize) = (128 << 20, 512 << 20);
/// The most pairs of a partition folder and a bucket that one task may write to.
const MAX_SLOTS: usize = 100_000;
const MAX_GROUP_ROWS: usize = 256 * 1024;
const MAX_TEXT_ROWS: usize = 32 * 1024;
const LEAST_GROUP_ROWS: usize = 128;
/// Linux's limit.
const MAX_NAME_BYTES: usize = 255;

type Encoding = SpawnedTask<Result<Encoded>>;

pub(super) struct WriteTask {
    destination: Arc<Destination>,
    /// The schema of buffered rows, with every column, and the schema of the files.
    held: SchemaRef,
    stored: SchemaRef,

    /// Numbers the slots. `None` if there is one.
    numbering: Option<Box<dyn GroupValues>>,
    slots: Vec<Option<Slot>>,
    buffer: RowGroupBuffer,
    files: FileWriters,
    /// Row groups that other threads are encoding, each with its slot and rows.
    encoding: VecDeque<(usize, usize, Encoding)>,
    encoder_threads: usize,
    /// The encoded size of a row, in the last row group.
    row_bytes: Option<f64>,
}

impl WriteTask {
    /// `tasks` is how many run at once in this process, and so share its memory.
    pub fn new(
        destination: Arc<Destination>,
        rows: &Schema,
        tasks: usize,
        context: &TaskContext,
        spilled: Count,
    ) -> Result<Self> {
        let shape = &destination.shape;
        let held = |(field, source): (&Arc<Field>, &usize)| {
            let is_view = field.data_type().is_string() && *rows.field(*source).data_type() == DataType::Utf8View;
            field.as_ref().clone().with_data_type(if is_view { DataType::Utf8View } else { field.data_type().clone() })
        };
        let held =
            Arc::new(Schema::new(shape.schema.fields().iter().zip(&shape.sources).map(held).collect::<Fields>()));
        let mut keys = held.project(&shape.partition_by)?.fields().to_vec();
        keys.extend((shape.layout.buckets > 0).then(|| Arc::new(Field::new("", DataType::UInt32, false))));
        let numbering = (!keys.is_empty()).then(|| new_group_values(Arc::new(Schema::new(keys)), &GroupOrdering::None));

        let threads = tokio::runtime::Handle::current().metrics().num_workers();
        let budget = (BUFFER_BYTES / threads).clamp(TASK_BUFFER_BYTES.0, TASK_BUFFER_BYTES.1);
        let budget = budget.min((BUFFER_BYTES / tasks).max(TASK_BUFFER_BYTES.0 * threads / tasks));
        let (budget, encoder_threads) = match context.memory_pool().memory_limit() {
            MemoryLimit::Finite(limit) if limit / 3 / tasks.max(threads) < budget => {
                (limit / 3 / tasks.max(threads), (threads / tasks).min(2))
            }
            _ => (budget, threads / tasks),
        };
        let memory = MemoryConsumer::new("WriteExec").with_can_spill(true).register(context.memory_pool());
        let scratch = context.runtime_env().disk_manager.temp_dir_paths().pop().unwrap_or_else(std::env::temp_dir);
        let stored = Arc::new(shape.file_schema()?);
        Ok(Self {
            slots: if numbering.is_none() { vec![Some(Slot::default())] } else { Vec::new() },
            numbering: numbering.transpose()?,
            files: FileWriters::new(Arc::clone(&destination), Arc::clone(&stored), &scratch)?,
            buffer: RowGroupBuffer::new(memory, budget, scratch, spilled),
            encoding: VecDeque::new(),
            encoder_threads: if encoder_threads > 1 { encoder_threads } else { 0 },
            row_bytes: None,
            destination,
            held,
            stored,
        })
    }

    pub async fn run(mut self, mut input: SendableRecordBatchStream) -> Result<Vec<StagedFile>> {
        while let Some(batch) = input.try_next().await? {
            if batch.num_rows() > 0 {
                let batch = self.conform(&batch)?;
                let slots = self.slots_of(&batch)?;
                self.buffer.push(batch.project(&self.destination.shape.stored)?, &slots, self.slots.len())?;
                self.write_ready().await?;
            }
        }
        drop(input);
        self.buffer.finish()?;
        self.write_ready().await?;
        self.await_encoded(0).await?;
        self.files.finish().await
    }

    fn conform(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        let column = |(field, source): (&Arc<Field>, &usize)| {
            let refused = |kind, why: &str| {
                self.destination.target.cannot_write(kind, format!("column \"{}\": {why}", field.name()))
            };
            let (given, to) = (batch.column(*source), field.data_type());
            if !field.is_nullable() && given.logical_null_count() > 0 {
                return Err(refused(InvalidInput, "it is NOT NULL, and a row has a NULL in it"));
            }
            if given.data_type() == to {
                return Ok(Arc::clone(given));
            }
            let converted = cast_column(given, to, &DEFAULT_CAST_OPTIONS)
                .map_err(|error| refused(Conversion, &error.find_root().message()))?;
            let drops_nanoseconds = matches!((given.data_type(), to), (Timestamp(TimeUnit::Nanosecond, _), Timestamp(unit, _)) if *unit != TimeUnit::Nanosecond);
            if drops_nanoseconds && cast(&converted, given.data_type())? != Arc::clone(given) {
                return Err(refused(
                    Conversion,
                    "a value has nanoseconds, which the table cannot hold; cast it to TIMESTAMP",
                ));
            }
            Ok(converted)
        };
        let columns =
            self.held.fields().iter().zip(&self.destination.shape.sources).map(column).collect::<Result<_>>()?;
        Ok(RecordBatch::try_new(Arc::clone(&self.held), columns)?)
    }

    /// The number of each row's slot.
    fn slots_of(&mut self, batch: &RecordBatch) -> Result<Vec<usize>> {
        let Some(numbering) = &mut self.numbering else { return Ok(vec![0; batch.num_rows()]) };
        let (shape, mut numbers) = (&self.destination.shape, Vec::new());
        let mut keys = batch.project(&shape.partition_by)?.columns().to_vec();
        let bucket_by: Vec<_> =
            shape.layout.bucket_by.iter().filter_map(|name| batch.column_by_name(name).cloned()).collect();
        let buckets = (!bucket_by.is_empty())
            .then(|| buckets_of(&bucket_by, shape.layout.buckets).map(UInt32Array::from))
            .transpose()?;
        keys.extend(buckets.clone().map(|buckets| Arc::new(buckets) as ArrayRef));
        numbering.intern(&keys, &mut numbers)?;

        let count = numbering.len();
        if count > MAX_SLOTS {
            let what = format!(
                "it would have more than the limit of {MAX_SLOTS} folders and buckets; partition by something coarser"
            );
            return Err(self.destination.target.cannot_write(LimitExceeded, what));
        }
        if count > self.slots.len() {
            self.slots.resize(count, None);
            for (row, number) in numbers.iter().enumerate() {
                if self.slots[*number].is_none() {
                    let bucket = buckets.as_ref().map_or(0, |buckets| buckets.value(row));
                    self.slots[*number] = Some(Slot { folder: self.folder_of(batch, row)?, bucket });
                }
            }
        }
        Ok(numbers)
    }

    fn folder_of(&self, batch: &RecordBatch, row: usize) -> Result<String> {
        let level = |column: &usize| {
            let (name, value) = (self.held.field(*column).name(), batch.column(*column).slice(row, 1));
            let text = value.is_valid(0).then(|| array_value_to_string(&value, 0)).transpose()?;
            let text = text.map(|text| self.spelt(name, text)).transpose()?;
            let folder = hive::folder_name(name, text.as_deref());
            let round_trips =
                value.data_type().is_string() || *cast(&StringArray::from(vec![text]), value.data_type())? == *value;
            if folder.len() > MAX_NAME_BYTES || !round_trips {
                let shown: String = folder.chars().take(60).collect();
                return Err(self.destination.target.cannot_write(
                    LimitExceeded,
                    format!("a value of \"{name}\" is too long or large for a folder's name: {shown}"),
                ));
            }
            Ok(folder + "/")
        };
        self.destination.shape.partition_by.iter().map(level).collect()
    }

    /// `text`, as the table's folders spell that value of `column`.
    fn spelt(&self, column: &str, text: String) -> Result<String> {
        let Some(spellings) = self.destination.shape.spellings.get(column) else { return Ok(text) };
        match spellings.spell(&text)?.as_slice() {
            [only] => Ok(only.clone()),
            several => {
                let folders: Vec<_> = several.iter().map(|text| hive::folder_name(column, Some(text))).collect();
                let why = format!("{text} could mean {}; give \"{column}\" as text", folders.join(" or "));
                Err(self.destination.target.cannot_write(BadData, why))
            }
        }
    }

    async fn write_ready(&mut self) -> Result<()> {
        while let Some((slot, batches)) = self.buffer.next_ready()? {
            let mut left: usize = batches.iter().map(RecordBatch::num_rows).sum();
            let mut batches = VecDeque::from(batches);
            while left > 0 {
                // Row groups of equal size, so that the last is not tiny.
                let rows = left.div_ceil(left.div_ceil(self.group_rows(&batches[0])));
                let (group, schema, destination) =
                    (take_rows(&mut batches, rows), Arc::clone(&self.stored), Arc::clone(&self.destination));
                left -= rows;
                if self.encoder_threads == 0 {
                    self.append(slot, rows, encode(&destination.shape, &schema, &group)?).await?;
                    tokio::task::yield_now().await;
                } else {
                    self.encoding.push_back((
                        slot,
                        rows,
                        SpawnedTask::spawn(async move { encode(&destination.shape, &schema, &group) }),
                    ));
                    self.await_encoded(if self.row_bytes.is_some() { self.encoder_threads } else { 0 }).await?;
                }
            }
        }
        Ok(())
    }

    /// A file can end only between row groups, so a small target file size needs small row groups.
    fn group_rows(&self, next: &RecordBatch) -> usize {
        let row_bytes = self.row_bytes.unwrap_or_else(|| size_of(next) as f64 / next.num_rows() as f64);
        let rows = self.destination.file_bytes.map_or(usize::MAX, |target| (target as f64 / 3.0 / row_bytes) as usize);
        rows.clamp(
            LEAST_GROUP_ROWS,
            if self.destination.shape.text.is_some() { MAX_TEXT_ROWS } else { MAX_GROUP_ROWS * 5 / 4 },
        )
    }

    async fn await_encoded(&mut self, most_left: usize) -> Result<()> {
        while self.encoding.len() > most_left
            && let Some((slot, rows, columns)) = self.encoding.pop_front()
        {
            let columns = columns.await.map_err(|error| DataFusionError::ExecutionJoin(Box::new(error)))??;
            self.append(slot, rows, columns).await?;
        }
        Ok(())
    }

    async fn append(&mut self, number: usize, rows: usize, encoded: Encoded) -> Result<()> {
        let slot = self.slots[number].clone().unwrap_or_default();
        self.row_bytes = Some(self.files.append(number, &slot, encoded, rows).await? as f64 / rows as f64);
        Ok(())
    }
}

fn take_rows(batches: &mut VecDeque<RecordBatch>, mut rows: usize) -> Vec<RecordBatch> {
    let mut taken = Vec::new();
    while rows > 0
        && let Some(batch) = batches.pop_front()
    {
        if batch.num_rows() > rows {
            batches.push_front(batch.slice(rows, batch.num_rows() - rows));
        }
        taken.push(batch.slice(0, rows.min(batch.num_rows())));
        rows = rows.saturating_sub(batch.num_rows());
    }
    taken
}
