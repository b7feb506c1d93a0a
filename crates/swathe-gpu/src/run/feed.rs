//! An input's rows on their way to the devices.
//!
//! Each partition has a task that gathers a chunk, copies it and decodes it on a stream of its own. So reading, copies
//! and kernels overlap. A chunk stays on the host until it is done, so that it can be split or left to the CPU.
//!
//! A cached table has no such tasks. Each device is given its pieces at once, and reads as many in one launch as fit.

use std::collections::VecDeque;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::runtime::SpawnedTask;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::TaskContext;
use datafusion::physical_plan::ExecutionPlanProperties;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use swathe_core::Plan;
use swathe_core::cache::{CachedExec, PieceReader};
use swathe_cpu::encoded::EncodedScan;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::cached_columns::{cached_source, is_on_device};
use super::chunk::{Chunk, Chunks};
use super::pages;
use super::pipeline::Pipeline;
use super::reader::{MIN_CHUNK_ROWS, Reader};
use super::sink::Sink;
use crate::codegen::Origin;
use crate::cuda::Stream;
use crate::error::{GpuError, GpuResult};

/// A piece of a cached table, less the rows at its start that have reached the sink.
pub(super) struct WaitingPiece {
    pub reader: PieceReader,
    partition: usize,
    taken: usize,
}

/// The pieces of `input` for each of the reader's devices, if it is cached. Those that are there already come first, so
/// that a table which does not fit evicts only what has been read.
pub(super) fn deal_pieces(input: &Plan, context: &Arc<TaskContext>, reader: &Reader) -> Result<Vec<Vec<WaitingPiece>>> {
    let mut shares: Vec<Vec<_>> = reader.gpus.iter().map(|_| Vec::new()).collect();
    let Some(cached) = input.downcast_ref::<CachedExec>() else { return Ok(shares) };
    for partition in 0..input.output_partitioning().partition_count() {
        let pieces: Vec<_> = reader.runtime.block_on(cached.pieces(partition, Arc::clone(context))?.try_collect())?;
        for piece in pieces {
            let device = piece.piece.serial as usize % shares.len();
            shares[device].push(WaitingPiece { reader: piece, partition, taken: 0 });
        }
    }
    for (share, gpu) in shares.iter_mut().zip(&reader.gpus) {
        share.sort_by_cached_key(|piece| !is_on_device(gpu, &piece.reader, &reader.columns));
    }
    Ok(shares)
}

/// One device's end of a feed.
pub(super) struct FeedQueue {
    reader: Arc<Reader>,
    receiver: mpsc::Receiver<Chunk>,
    waiting: VecDeque<Chunk>,
    pieces: VecDeque<WaitingPiece>,
    /// Set by a partition that fails, and by the statement's end.
    pub stopped: CancellationToken,
}

impl FeedQueue {
    /// Waits for a chunk.
    pub fn has_more(&mut self) -> GpuResult<bool> {
        if self.waiting.is_empty() && self.pieces.is_empty() {
            let next = futures::executor::block_on(self.stopped.run_until_cancelled(self.receiver.recv()));
            self.waiting.extend(next.flatten());
        }
        if self.stopped.is_cancelled() {
            Err(GpuError::Cancelled)
        } else {
            Ok(!self.waiting.is_empty() || !self.pieces.is_empty())
        }
    }

    pub fn drain(&mut self, stream: &Stream, through: (Origin, &Pipeline), sink: &mut impl Sink) -> GpuResult {
        let mut is_first = true;
        while self.has_more()? {
            match self.waiting.is_empty() {
                true => self.push_pieces(stream, through, sink, is_first)?,
                false => self.push_chunk(stream, through, sink)?,
            }
            is_first = false;
        }
        Ok(())
    }

    /// If the first piece does not fit on the device, or lacks a dictionary that is needed, it becomes a chunk instead.
    fn push_pieces(
        &mut self,
        stream: &Stream,
        (origin, pipeline): (Origin, &Pipeline),
        sink: &mut impl Sink,
        is_first: bool,
    ) -> GpuResult {
        let Reader { runtime, columns, coded, .. } = &*self.reader;
        let pieces: Vec<_> = self.pieces.iter().map(|piece| &piece.reader).collect();
        let mut source = cached_source(stream, runtime, &pieces, columns)?;
        if source.pieces.is_empty() || coded.iter().any(|&column| source.input_column(column).dictionary.is_none()) {
            let batches = runtime.block_on(pieces[0].read_for_host()).map_err(GpuError::Input)?;
            let chunk = self.pieces.pop_front().map(|piece| Chunk::new(piece.partition, batches));
            self.waiting.extend(chunk.filter(|chunk| chunk.rows() > 0));
            return Ok(());
        }
        source.is_whole = is_first && source.pieces.len() == pieces.len();
        let mut left = source.rows.clone();
        let outcome = pipeline.push_rows(stream, (origin, &source), &mut left, sink);
        let mut taken = left.start;
        for table in &source.pieces {
            if taken < table.rows {
                self.pieces[0].taken = taken;
                break;
            }
            self.pieces.pop_front().inspect(|piece| piece.reader.count_rows(table.rows));
            taken -= table.rows;
        }
        outcome?;
        stream.meter.lock().bytes_scanned += source.bytes() as u64;
        // Until then, the columns cannot be evicted for the pieces that follow.
        if self.pieces.is_empty() { Ok(()) } else { stream.check() }
    }

    /// If the device cannot take the chunk as it is, it is simplified instead.
    fn push_chunk(
        &mut self,
        stream: &Stream,
        (origin, pipeline): (Origin, &Pipeline),
        sink: &mut impl Sink,
    ) -> GpuResult {
        let chunk = &mut self.waiting[0];
        let is_simplest = chunk.groups.is_empty() && chunk.rows() < 2 * MIN_CHUNK_ROWS;
        let source =
            match chunk.source.take().map_or_else(|| self.reader.upload(stream, chunk), |source| Ok(Some(source))) {
                Ok(Some(source)) if is_simplest || source.bytes() <= stream.gpu.memory_limit() / 2 => source,
                Err(error) if is_simplest || !matches!(error, GpuError::OutOfMemory) => return Err(error),
                _ => return self.simplify_chunk(),
            };
        let mut left = source.rows.clone();
        pipeline.push_rows(stream, (origin, &source), &mut left, sink).inspect_err(|_| chunk.taken = left.start)?;
        stream.meter.lock().bytes_scanned += source.bytes() as u64;
        self.waiting.pop_front();
        // This frees the chunk's memory.
        stream.check()
    }

    /// Splits the first chunk. A single row group is decoded on the host, which gives the error if it is damaged.
    fn simplify_chunk(&mut self) -> GpuResult {
        let (chunk, reader) = (&mut self.waiting[0], &self.reader);
        let first = match &chunk.groups[..] {
            [] => {
                let size = reader.chunk_rows.min(chunk.rows() / 2);
                let first = chunk.slice(0, size);
                *chunk = chunk.slice(size, usize::MAX);
                first
            }
            [only] => {
                chunk.batches = reader.runtime.block_on(only.group.batches().try_collect()).map_err(GpuError::Input)?;
                chunk.groups.clear();
                reader.meter.lock().chunks_decoded_on_host += reader.columns.len() as u64;
                if chunk.rows() == 0 {
                    self.waiting.pop_front();
                }
                return Ok(());
            }
            all => {
                let half = all.len() / 2;
                Chunk { partition: chunk.partition, groups: chunk.groups.drain(..half).collect(), ..Chunk::default() }
            }
        };
        self.waiting.push_front(first);
        Ok(())
    }

    pub fn close(&mut self) {
        self.receiver.close();
    }
}

pub(crate) struct Feed {
    pub(super) queues: Vec<FeedQueue>,
    /// Each task returns the chunks that it has not sent.
    partitions: Vec<SpawnedTask<Result<Chunks>>>,
    partition_count: usize,
    stopped: CancellationToken,
}

impl Feed {
    pub(super) fn start(
        (input, scan): (&Plan, Option<Arc<EncodedScan>>),
        context: &Arc<TaskContext>,
        reader: Reader,
        cancelled: &CancellationToken,
    ) -> Result<Self> {
        let shares = deal_pieces(input, context, &reader)?;
        let (reader, stopped) = (Arc::new(reader), cancelled.child_token());
        let (senders, receivers): (Vec<_>, Vec<_>) = reader.gpus.iter().map(|_| mpsc::channel(1)).unzip();
        let start = |partition| {
            let chunks = match &scan {
                Some(scan) => pages::gather(&reader, scan, partition, context),
                None => reader.gather(input.execute(partition, Arc::clone(context))?.boxed(), partition, context),
            };
            let (reader, senders, stop) = (Arc::clone(&reader), senders.clone(), stopped.clone());
            Ok(SpawnedTask::spawn(async move {
                // An error or a panic must not look like the end of the input, so this is dropped before the senders.
                let stop_on_failure = stop.drop_guard();
                let rest = send_chunks(chunks, &reader, &senders).await?;
                stop_on_failure.disarm();
                Ok(rest)
            }))
        };
        let partition_count = input.output_partitioning().partition_count();
        let read_by_tasks = if input.is::<CachedExec>() { 0 } else { partition_count };
        let partitions = (0..read_by_tasks).map(start).collect::<Result<_>>()?;
        let queue = |(receiver, pieces): (_, Vec<_>)| FeedQueue {
            pieces: pieces.into(),
            reader: Arc::clone(&reader),
            receiver,
            waiting: VecDeque::new(),
            stopped: stopped.clone(),
        };
        Ok(Self {
            queues: receivers.into_iter().zip(shares).map(queue).collect(),
            partitions,
            partition_count,
            stopped,
        })
    }

    /// The error of the partition that stopped the feed, if one did.
    pub async fn error(self) -> Option<DataFusionError> {
        let mut ends: stream::FuturesUnordered<_> =
            self.partitions.into_iter().filter(|_| self.stopped.is_cancelled()).collect();
        while let Some(end) = ends.next().await {
            if let Err(error) = joined(end) {
                return Some(error);
            }
        }
        None
    }

    /// The rows of each partition that have not reached a sink, in their order.
    pub async fn rest(self) -> Result<Vec<BoxStream<'static, Result<RecordBatch>>>> {
        let mut rest: Vec<_> = (0..self.partition_count).map(|_| Vec::new()).collect();
        for mut queue in self.queues {
            queue.close();
            while let Some(chunk) = queue.receiver.recv().await {
                queue.waiting.push_back(chunk);
            }
            queue.waiting.into_iter().for_each(|chunk| rest[chunk.partition].push(stream::iter([Ok(chunk)]).boxed()));
            for WaitingPiece { reader, partition, taken } in queue.pieces {
                let read = async move { Ok(Chunk { taken, ..Chunk::new(partition, reader.read_for_host().await?) }) };
                rest[partition].push(stream::once(read).boxed());
            }
        }
        for (rest, partition) in rest.iter_mut().zip(self.partitions) {
            rest.push(joined(partition.await)?);
        }
        let batches = |parts: Vec<Chunks>| stream::iter(parts).flatten().map_ok(Chunk::into_batches);
        Ok(rest.into_iter().map(|parts| batches(parts).try_flatten().boxed()).collect())
    }
}

fn joined<T>(end: Result<Result<T>, tokio::task::JoinError>) -> Result<T> {
    end.map_err(|error| DataFusionError::ExecutionJoin(Box::new(error)))?
}

async fn send_chunks(mut chunks: Chunks, reader: &Arc<Reader>, senders: &[mpsc::Sender<Chunk>]) -> Result<Chunks> {
    while let (_slot, Some(chunk)) = (reader.chunk_slots.acquire().await, chunks.try_next().await?) {
        if chunk.rows() == 0 {
            continue;
        }
        let (device, chunk) = Arc::clone(reader).assign_device(chunk).await?;
        if let Err(mpsc::error::SendError(mut chunk)) = senders[device].send(chunk).await {
            chunk.source = None;
            return Ok(stream::iter([Ok(chunk)]).chain(chunks).boxed());
        }
    }
    Ok(stream::empty().boxed())
}
