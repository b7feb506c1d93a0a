//! Gets the columns of a cached table's pieces from a device's cache, and loads those that it lacks from their files.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use datafusion::arrow::array::RecordBatch;
use parking_lot::Mutex;
use swathe_core::STACK_BYTES;
use swathe_core::cache::PieceReader;
use tokio::runtime::Handle;

use crate::cuda::{CachedColumn, Encoding, Gpu, Stream};
use crate::data::{Residency, Source, Table, upload_for_cache};
use crate::error::{GpuError, GpuResult};

/// One launch reads at most one part in this many of the device's memory, since what it reads cannot be evicted.
const LAUNCH_SHARE: usize = 2;
/// Pieces are loaded side by side if the device has this much free for each.
const BYTES_FOR_A_LOADER: usize = 256 << 20;

/// A piece's rows, and the columns that were asked for.
type Loaded = (usize, Vec<CachedColumn>);

pub(super) fn is_on_device(gpu: &Gpu, piece: &PieceReader, columns: &[usize]) -> bool {
    piece.is_known_to_be_empty() || columns.iter().all(|&column| gpu.column_cache.contains(piece, column))
}

/// As many of the first `pieces` as one launch can read. There is none if the first does not fit.
pub(super) fn cached_source(
    stream: &Stream,
    runtime: &Handle,
    pieces: &[&PieceReader],
    columns: &[usize],
) -> GpuResult<Source> {
    let room = stream.gpu.memory_limit() / LAUNCH_SHARE;
    let loader = Loader { runtime, pieces, columns, room, next: 0.into(), bytes: 0.into(), loaded: Mutex::default() };
    let missing = pieces.iter().filter(|piece| !is_on_device(&stream.gpu, piece, columns)).count();
    let loaders = missing.min(runtime.metrics().num_workers()).min(stream.gpu.free_memory() / BYTES_FOR_A_LOADER);
    std::thread::scope(|threads| {
        let (gpu, meter, cancelled) = (&stream.gpu, &stream.meter, &stream.cancelled);
        for _ in 1..loaders {
            // If a helper cannot start, the others do its share.
            let _ = std::thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(threads, || {
                if let Ok(mut stream) = Stream::new(gpu, meter) {
                    stream.cancelled = cancelled.clone();
                    loader.work(&stream);
                }
            });
        }
        loader.work(stream);
    });

    let mut outcomes = loader.loaded.into_inner();
    outcomes.sort_by_key(|(position, _)| *position);
    let mut tables = Vec::new();
    for (_, outcome) in outcomes {
        match outcome {
            Ok(loaded) => tables.push(table(columns, loaded)),
            Err(GpuError::OutOfMemory) => break,
            Err(error) => return Err(error),
        }
    }
    Ok(Source::new(tables, Residency::Cached))
}

struct Loader<'a> {
    runtime: &'a Handle,
    pieces: &'a [&'a PieceReader],
    columns: &'a [usize],
    room: usize,
    /// The first piece that no thread has begun.
    next: AtomicUsize,
    bytes: AtomicUsize,
    loaded: Mutex<Vec<(usize, GpuResult<Loaded>)>>,
}

impl Loader<'_> {
    /// Takes pieces until there are none, or one fails or does not fit.
    fn work(&self, stream: &Stream) {
        loop {
            let position = self.next.fetch_add(1, Ordering::Relaxed);
            let Some(piece) = self.pieces.get(position) else { return };
            let outcome = self.load(stream, piece).and_then(|loaded| {
                let bytes = loaded.1.iter().map(|cached| cached.column.bytes()).sum();
                let fits = self.bytes.fetch_add(bytes, Ordering::Relaxed) + bytes <= self.room;
                if fits { Ok(loaded) } else { Err(GpuError::OutOfMemory) }
            });
            if outcome.is_err() {
                self.next.fetch_max(self.pieces.len(), Ordering::Relaxed);
            }
            self.loaded.lock().push((position, outcome));
        }
    }

    fn load(&self, stream: &Stream, piece: &PieceReader) -> GpuResult<Loaded> {
        let cache = &stream.gpu.column_cache;
        if piece.is_known_to_be_empty() {
            return Ok((0, Vec::new()));
        }
        let mut found: Vec<_> = self.columns.iter().map(|&column| cache.get(piece, column)).collect();
        let missing: Vec<_> = (0..found.len()).filter(|&position| found[position].is_none()).collect();
        if let Some(Some(first)) = found.first().filter(|_| missing.is_empty()) {
            return Ok((first.rows, found.into_iter().flatten().collect()));
        }
        let columns: Vec<_> = missing.iter().map(|&position| self.columns[position]).collect();
        let read = self.runtime.block_on(stream.cancelled.run_until_cancelled(piece.read_for_device(&columns)));
        let batches = read.ok_or(GpuError::Cancelled)?.map_err(GpuError::Input)?;
        let rows = batches.iter().map(RecordBatch::num_rows).sum();
        if rows == 0 {
            return Ok((0, Vec::new()));
        }
        if found.iter().flatten().any(|cached| cached.rows != rows) {
            return Err(GpuError::Kernel("two reads of a cached piece gave different numbers of rows".into()));
        }
        for (read, (&position, &column)) in missing.iter().zip(&columns).enumerate() {
            let arrays: Vec<_> = batches.iter().map(|batch| batch.column(read)).collect();
            found[position] = Some(upload_for_cache(stream, &arrays, cache.dictionary(piece, column))?);
        }
        stream.synchronize()?;
        for (&position, &column) in missing.iter().zip(&columns).filter(|_| piece.is_cached) {
            found[position].iter().for_each(|cached| cache.insert(piece, column, cached.clone()));
        }
        Ok((rows, found.into_iter().flatten().collect()))
    }
}

/// Codes are given the latest version of their dictionary, so that all pieces have the same.
fn table(columns: &[usize], (rows, loaded): Loaded) -> Table {
    let latest = |CachedColumn { mut column, dictionary, .. }| {
        if let Some(uploaded) = dictionary.and_then(|dictionary| dictionary.lock().uploaded.as_ref().map(Arc::clone)) {
            column.encoding = Encoding::Codes(uploaded);
        }
        column
    };
    Table { rows, columns: columns.iter().copied().zip(loaded.into_iter().map(latest)).collect(), ..Table::default() }
}
