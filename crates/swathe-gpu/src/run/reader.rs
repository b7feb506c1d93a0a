//! Gathers an input's batches into chunks that are worth a launch, and copies them to a device.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use datafusion::arrow::array::{ArrayRef, AsArray, RecordBatch, StringViewArray};
use datafusion::arrow::datatypes::Schema;
use datafusion::common::runtime::SpawnedTask;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::MemoryConsumer;
use futures::{StreamExt, TryStreamExt, stream};
use swathe_cpu::encoded::Batches;
use tokio::runtime::Handle;
use tokio::sync::Semaphore;

use super::chunk::{Chunk, Chunks};
use super::pipeline::InputColumns;
use crate::cuda::{Gpu, Meter, Stream};
use crate::data::{Residency, Source, Table, decode, upload};
use crate::error::GpuResult;
use crate::support::ValueKind;
use crate::tuning::sizes;

/// A chunk that does not fit is not split below this.
pub(super) const MIN_CHUNK_ROWS: usize = 64;
/// A chunk takes at most one part in this many of the device's memory.
const CHUNKS_IN_MEMORY: usize = 16;

/// How the chunks of one input get to the devices.
pub(super) struct Reader {
    /// Those that the pipeline reads, and their kinds.
    pub columns: Vec<usize>,
    kinds: Vec<ValueKind>,
    /// Those of them that must come with a dictionary.
    pub coded: Vec<usize>,
    pub runtime: Handle,
    pub chunk_rows: usize,
    /// The device memory that a chunk should take.
    pub room: usize,
    pub gpus: Vec<Arc<Gpu>>,
    pub meter: Meter,
    assigned: AtomicUsize,
    /// Bounds how many partitions hold a chunk at once.
    pub chunk_slots: Semaphore,
}

impl Reader {
    pub fn new(InputColumns { read, coded }: InputColumns, schema: &Schema, gpus: &[Arc<Gpu>], meter: &Meter) -> Self {
        let mut reader = Self {
            kinds: read.iter().filter_map(|&column| ValueKind::of(schema.field(column).data_type()).ok()).collect(),
            columns: read.into_iter().collect(),
            coded: coded.into_iter().collect(),
            runtime: Handle::current(),
            chunk_rows: 0,
            room: gpus.iter().map(|gpu| gpu.memory_limit() / CHUNKS_IN_MEMORY).min().unwrap_or(0),
            gpus: gpus.to_vec(),
            meter: Arc::clone(meter),
            assigned: AtomicUsize::new(0),
            chunk_slots: Semaphore::new(Handle::current().metrics().num_workers() + 1),
        };
        reader.chunk_rows = (reader.room / reader.row_bytes()).clamp(MIN_CHUNK_ROWS, sizes().chunk_rows);
        reader
    }

    /// Without long text.
    pub fn row_bytes(&self) -> usize {
        self.kinds.iter().map(|kind| kind.bytes()).sum::<usize>().max(8)
    }

    pub fn gather(&self, batches: Batches, partition: usize, context: &TaskContext) -> Chunks {
        let most = self.chunk_rows;
        let memory = MemoryConsumer::new("GpuExec").with_can_spill(true).register(context.memory_pool());
        let slices = batches
            .map_ok(move |batch| stream::iter(slices(batch, most)).map(Ok::<_, DataFusionError>))
            .try_flatten()
            .boxed()
            .fuse();
        let next = stream::try_unfold((slices, memory), move |(mut slices, memory)| async move {
            let (mut batches, mut rows, held) = (Vec::new(), 0, memory.new_empty());
            while let Some::<RecordBatch>(batch) = slices.try_next().await? {
                let fits = held.try_grow(batch.columns().iter().map(own_bytes).sum()).is_ok();
                rows += batch.num_rows();
                batches.push(batch);
                if !fits || rows >= most || held.size() >= sizes().chunk_bytes {
                    break;
                }
            }
            let chunk = Chunk { partition, batches, memory: vec![held], ..Chunk::default() };
            Ok::<_, DataFusionError>((rows > 0).then_some((chunk, (slices, memory))))
        });
        next.boxed()
    }

    /// `None` if the chunk has a damaged page, or too many values for a dictionary.
    pub fn upload(&self, stream: &Stream, chunk: &Chunk) -> GpuResult<Option<Source>> {
        let source = |pieces| Source { coded: self.coded.clone(), ..Source::new(pieces, Residency::Chunk) };
        if !chunk.groups.is_empty() {
            let columns: Vec<_> = self.columns.iter().copied().zip(self.kinds.iter().copied()).collect();
            return Ok(decode(stream, &chunk.groups, &columns, &self.coded)?.map(source));
        }
        let mut table = Table { rows: chunk.rows(), ..Table::default() };
        for &position in &self.columns {
            let arrays: Vec<_> = chunk.batches.iter().map(|batch| batch.column(position)).collect();
            let Some(column) = upload(stream, &arrays, self.coded.contains(&position))? else { return Ok(None) };
            table.columns.insert(position, column);
        }
        Ok(Some(source(vec![table])))
    }

    /// Picks the chunk's device, and copies it there now if memory is plentiful. Whatever fails here is met again by
    /// the thread that runs the kernels.
    pub async fn assign_device(self: Arc<Self>, mut chunk: Chunk) -> Result<(usize, Chunk)> {
        let device = self.assigned.fetch_add(1, Ordering::Relaxed) % self.gpus.len();
        let ahead = SpawnedTask::spawn_blocking(move || {
            let gpu = &self.gpus[device];
            if gpu.free_memory() > gpu.memory_limit() / 4 * 3
                || gpu.free_memory() > CHUNKS_IN_MEMORY * sizes().chunk_bytes.max(chunk.rows() * self.row_bytes())
            {
                let copy = |stream: Stream| {
                    self.upload(&stream, &chunk).and_then(|source| stream.synchronize().map(|()| source))
                };
                chunk.source = Stream::new(gpu, &self.meter).and_then(copy).ok().flatten();
            }
            (device, chunk)
        });
        ahead.await.map_err(|error| DataFusionError::ExecutionJoin(Box::new(error)))
    }
}

/// `batch` in parts of at most `most` rows.
pub(crate) fn slices(batch: RecordBatch, most: usize) -> impl Iterator<Item = RecordBatch> {
    (0..batch.num_rows()).step_by(most).map(move |start| batch.slice(start, most.min(batch.num_rows() - start)))
}

/// The column's size, without the rest of the buffers that it is a slice of.
fn own_bytes(column: &ArrayRef) -> usize {
    let long_text = column.as_string_view_opt().map_or(0, StringViewArray::total_buffer_bytes_used);
    column.to_data().get_slice_memory_size().unwrap_or(0) + long_text
}
