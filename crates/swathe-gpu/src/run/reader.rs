//! Gathers an input's batches into chunks that are worth a launch, and copies them to a device.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use datafusion::arrow::array::{ArrayRef, AsArray, RecordBatch, StringViewArray};
use datafusion::arrow::datatypes::Schema;
use datafusion::common::runtime::SpawnedTask;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use tokio::runtime::Handle;
use tokio::sync::Semaphore;

use crate::cuda::{Gpu, Meter, Stream};
use crate::data::{Residency, Source, Table, upload};
use crate::error::GpuResult;
use crate::support::ValueKind;
use crate::tuning::sizes;

/// Below this, the CPU is quicker than another launch.
pub(super) const MIN_CHUNK_ROWS: usize = 1024;
/// A chunk takes at most one part in this many of the device's memory.
const CHUNKS_IN_MEMORY: usize = 16;

#[derive(Default)]
pub(super) struct Chunk {
    pub partition: usize,
    pub batches: Vec<RecordBatch>,
    pub source: Option<Source>,
    _memory: Option<MemoryReservation>,
}

impl Chunk {
    pub fn new(partition: usize, batches: Vec<RecordBatch>) -> Self {
        Self { partition, batches, ..Self::default() }
    }

    pub fn rows(&self) -> usize {
        self.batches.iter().map(RecordBatch::num_rows).sum()
    }

    pub fn slice(&self, from: usize, to: usize) -> Self {
        let (mut batches, mut start) = (Vec::new(), 0);
        for batch in &self.batches {
            let end = start + batch.num_rows();
            let (first, last) = (from.clamp(start, end), to.clamp(start, end));
            batches.extend((first < last).then(|| batch.slice(first - start, last - first)));
            start = end;
        }
        Self::new(self.partition, batches)
    }
}

pub(super) type Chunks = BoxStream<'static, Result<Chunk>>;

/// How the chunks of one input get to the devices.
pub(super) struct Reader {
    /// Those that the pipeline reads.
    pub columns: Vec<usize>,
    pub runtime: Handle,
    pub chunk_rows: usize,
    pub gpus: Vec<Arc<Gpu>>,
    meter: Meter,
    assigned: AtomicUsize,
    /// Bounds how many partitions hold a chunk at once.
    pub chunk_slots: Semaphore,
}

impl Reader {
    pub fn new(columns: Vec<usize>, schema: &Schema, gpus: &[Arc<Gpu>], meter: &Meter) -> Self {
        let bytes = |&column: &usize| ValueKind::of(schema.field(column).data_type()).map_or(0, ValueKind::bytes);
        let room = gpus.iter().map(|gpu| gpu.memory_limit() / CHUNKS_IN_MEMORY).min().unwrap_or(0);
        let chunk_rows =
            (room / columns.iter().map(bytes).sum::<usize>().max(8)).clamp(MIN_CHUNK_ROWS, sizes().chunk_rows);
        let chunk_slots = Semaphore::new(Handle::current().metrics().num_workers() + 1);
        Self {
            chunk_slots,
            runtime: Handle::current(),
            columns,
            chunk_rows,
            gpus: gpus.to_vec(),
            meter: Arc::clone(meter),
            assigned: AtomicUsize::new(0),
        }
    }

    pub fn gather(&self, batches: SendableRecordBatchStream, partition: usize, context: &TaskContext) -> Chunks {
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
            let chunk = Chunk { partition, batches, _memory: Some(held), ..Chunk::default() };
            Ok::<_, DataFusionError>((rows > 0).then_some((chunk, (slices, memory))))
        });
        next.boxed()
    }

    pub fn upload(&self, stream: &Stream, chunk: &Chunk) -> GpuResult<Source> {
        let mut table = Table { rows: chunk.rows(), ..Table::default() };
        for &position in &self.columns {
            let arrays: Vec<_> = chunk.batches.iter().map(|batch| batch.column(position)).collect();
            table.columns.insert(position, upload(stream, &arrays)?);
        }
        Ok(Source::new(vec![table], Residency::Chunk))
    }

    /// Picks the chunk's device, and copies it there now if memory is plentiful. Whatever fails here is met again by
    /// the thread that runs the kernels.
    pub async fn assign_device(self: Arc<Self>, mut chunk: Chunk) -> Result<(usize, Chunk)> {
        let device = self.assigned.fetch_add(1, Ordering::Relaxed) % self.gpus.len();
        let ahead = SpawnedTask::spawn_blocking(move || {
            let gpu = &self.gpus[device];
            if gpu.free_memory() > gpu.memory_limit() / 4 * 3
                || gpu.free_memory() > CHUNKS_IN_MEMORY * sizes().chunk_bytes
            {
                let copy = |stream: Stream| {
                    self.upload(&stream, &chunk).and_then(|source| stream.synchronize().map(|()| source))
                };
                chunk.source = Stream::new(gpu, &self.meter).and_then(copy).ok();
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
