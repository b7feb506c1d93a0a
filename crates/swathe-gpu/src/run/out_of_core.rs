//! Divides rows that do not fit on the device into parts that do.
//!
//! An operator first tries to hold all its rows. If it cannot, what it has is dropped and its input is run again. This time
//! the device hashes or sorts each chunk, and the parts wait on the host. A part that is still too large is divided again.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use datafusion::arrow::array::{AsArray, BooleanArray, RecordBatch, UInt32Array, UInt64Array};
use datafusion::arrow::compute::filter_record_batch;
use datafusion::arrow::datatypes::{SchemaRef, UInt64Type};
use datafusion::error::Result;
use parking_lot::Mutex;
use swathe_core::STACK_BYTES;
use swathe_core::batches::{batch_of, bytes_of, compact_batch};
use swathe_core::buckets::partition_of;
use tokio::runtime::Handle;

use super::executor::{Executor, Rows, Setting, on_device};
use super::host_sink::HostSink;
use super::offloaded::{Offloaded, Partitions, schema_of};
use super::pipeline::Pipeline;
use super::sink::Sink;
use crate::codegen::Step;
use crate::cuda::Stream;
use crate::error::{GpuError, GpuResult};
use crate::ir::{Expr, Sort, column};
use crate::support::ValueKind;
use crate::tuning::sizes;

/// The parts that each level divides into. They are primes, so each level uses the hash in a new way.
const HASH_PARTS: [u32; 4] = [61, 59, 53, 47];
/// Rows of this level are not divided again.
pub(super) const LAST_LEVEL: usize = HASH_PARTS.len();
const MAX_SPLITTERS: usize = 255;

/// Build sides leave one part in this many of the memory for chunks and groups.
const RESERVE_SHARE: usize = 4;
/// A build side of one part in this many is always kept.
const SMALL_SHARE: usize = 32;
/// A row takes its bytes on the device this many times, since parts are concatenated, and this many more for its keys,
/// its index or its order.
const COPIES: usize = 2;
const BYTES_BESIDE_A_ROW: usize = 64;

/// Whether a build side of `bytes` leaves as much again, beside the reserve, for the joins below it.
pub(super) fn leaves_room(stream: &Stream, bytes: usize) -> GpuResult<bool> {
    let (gpu, limit) = (&stream.gpu, stream.gpu.memory_limit());
    let is_left = || gpu.available_memory() >= limit / RESERVE_SHARE + bytes;
    Ok(stream.is_rehearsal()
        || bytes <= limit / SMALL_SHARE
        || is_left()
        || stream.synchronize().map(|()| is_left())?)
}

/// The device memory that one part should take.
fn room(stream: &Stream) -> usize {
    let limit = stream.gpu.memory_limit();
    (stream.gpu.available_memory().saturating_sub(limit / RESERVE_SHARE) / 2).max(limit / SMALL_SHARE)
}

fn device_bytes(rows: &Offloaded) -> usize {
    COPIES * rows.bytes() + BYTES_BESIDE_A_ROW * rows.rows()
}

pub(super) fn rows_that_fit(stream: &Stream, rows: &Offloaded) -> usize {
    (room(stream) / (device_bytes(rows) / rows.rows().max(1)).max(1)).max(1)
}

/// The work that is done with each part.
type PartWork<'a, const N: usize, S> =
    dyn Fn(&mut Executor, &Stream, &[Offloaded; N], &Pipeline, &mut S) -> GpuResult + Sync + 'a;

impl Executor {
    /// Runs `hold`, which reads `rows`. If that runs out of memory and they `can_be_divided`, it gives `None`.
    pub(super) fn if_it_fits<T>(
        &mut self,
        stream: &Stream,
        rows: Rows,
        can_be_divided: bool,
        hold: impl FnOnce(&mut Self) -> GpuResult<T>,
    ) -> GpuResult<Option<T>> {
        let node = if let Rows::Of(node) = rows { Some(std::ptr::from_ref(node).addr()) } else { None };
        if node.is_some_and(|node| self.too_large.contains(&node)) {
            return Ok(None);
        }
        match hold(self) {
            Err(GpuError::OutOfMemory) if can_be_divided && !stream.is_rehearsal() => {
                self.interrupted = None;
                self.too_large.extend(node);
                self.setting.has_offloaded.store(true, Ordering::Relaxed);
                stream.synchronize().map(|()| None)
            }
            outcome => outcome.map(Some),
        }
    }

    fn partitions(&self, columns: &[ValueKind], count: usize, level: usize) -> Mutex<Partitions> {
        let Setting { context, spilled_bytes, .. } = &self.setting;
        Mutex::new(Partitions::new(schema_of(columns.iter().copied()), count, level, context, spilled_bytes))
    }

    /// Rows with equal `keys` get the same position in the result. With no keys there is one part.
    pub(super) fn divide_by_hash(
        &mut self,
        stream: &Stream,
        rows: Rows,
        columns: &[ValueKind],
        keys: &[Expr],
    ) -> GpuResult<Vec<Offloaded>> {
        let (level, before) =
            if let Rows::Offloaded(rows) = rows { (rows.level, Some(rows.rows())) } else { (0, None) };
        let count = if keys.is_empty() { 1 } else { *HASH_PARTS.get(level).ok_or(GpuError::OutOfMemory)? };
        let (parts, meter) = (self.partitions(columns, count as usize, level + 1), Arc::clone(&self.setting.meter));
        let deliver = |batch: RecordBatch| {
            meter.lock().bytes_offloaded += bytes_of(&batch) as u64;
            parts.lock().push(&batch).map_err(GpuError::Input)
        };
        let numbered: Vec<_> = (0..columns.len()).map(column).chain([partition_of(keys, count)]).collect();
        let sink = HostSink::new(&schema_of(columns.iter().copied().chain([ValueKind::CODE])), &deliver);
        let mut sink = if count > 1 { sink.dividing()? } else { sink };
        self.push(stream, rows, &Pipeline::default().after(Step::Project(&numbered), None), &mut sink)?;
        // A part that has all the rows of an earlier one has one key, and so another hash would not divide it either.
        let settled =
            |part: Offloaded| if count == 1 || before == Some(part.rows()) { part.at_level(LAST_LEVEL) } else { part };
        Ok(parts.into_inner().parts.into_iter().map(settled).collect())
    }

    /// Joins neighbouring parts for as long as their first sides fit on the device together.
    pub(super) fn joined_to_fit<const N: usize>(
        &self,
        stream: &Stream,
        parts: Vec<[Offloaded; N]>,
    ) -> Vec<[Offloaded; N]> {
        let (room, mut joined, mut used) = (room(stream), Vec::<[Offloaded; N]>::new(), 0);
        for part in parts.into_iter().filter(|sides| sides.iter().any(|side| side.rows() > 0)) {
            let bytes = device_bytes(&part[0]);
            match joined.last_mut().filter(|_| used + bytes <= room) {
                Some(last) => last.iter_mut().zip(part).for_each(|(last, side)| last.append(side)),
                None => {
                    joined.push(part);
                    used = 0;
                }
            }
            used += bytes;
        }
        joined
    }

    /// Runs `work` for each of `parts`, which the devices take in turn. Each has its own copy of `above`, and of the sink.
    pub(super) fn each_part<const N: usize, S: Sink>(
        &mut self,
        stream: &Stream,
        parts: Vec<[Offloaded; N]>,
        above: &Pipeline,
        sink: &mut S,
        work: &PartWork<N, S>,
    ) -> GpuResult {
        let (above, waiting, runtime) = (&above.sharing_sink(), Mutex::new(parts), Handle::current());
        let (setting, next) = (self.setting.clone(), || waiting.lock().pop());
        let take_parts = |stream: &Stream, above: &Pipeline, sink: &mut S| {
            let mut own = Self::new(Setting { gpus: vec![Arc::clone(&stream.gpu)], ..setting.clone() });
            let outcome = std::iter::from_fn(next).try_for_each(|part| work(&mut own, stream, &part, above, sink));
            waiting.lock().clear();
            // Only the input that failed knows why.
            match (outcome, own.interrupted) {
                (Err(GpuError::Cancelled), Some((_, feed))) => {
                    Err(runtime.block_on(feed.error()).map_or(GpuError::Cancelled, GpuError::Input))
                }
                (outcome, _) => outcome,
            }
        };
        stream.synchronize()?;
        std::thread::scope(|threads| {
            let mut helpers = Vec::new();
            for gpu in setting.gpus.iter().skip(1).filter(|_| above.can_be_shared()) {
                let (mut sink, take_parts, setting, runtime) = (sink.fork(), &take_parts, &setting, &runtime);
                let help = move || {
                    let _inside = runtime.enter();
                    on_device(gpu, &setting.meter, &setting.cancelled, |stream| {
                        take_parts(stream, &above.copy_to(stream)?, &mut sink)?;
                        sink.close_fork(stream)?;
                        stream.check().map(|()| sink)
                    })
                };
                // If a helper cannot start, the others do its share.
                helpers.extend(std::thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(threads, help));
            }
            helpers.into_iter().fold(take_parts(stream, above, sink), |outcome, helper| {
                let share = helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
                outcome.and_then(|()| sink.merge_fork(stream, share?))
            })
        })
    }

    /// Ranges of the order of `sort`, in that order. Rows stay together if they tie in the first `together` keys.
    ///
    /// Some rows are chosen as *splitters*. Each run of rows that fits is sorted along with copies of them, and cut where
    /// those come out. One more key, the *tie*, is even for a splitter. If ties may be cut, it is made from the row's number.
    pub(super) fn divide_by_range(
        &mut self,
        stream: &Stream,
        rows: Rows,
        sort: &Sort,
        together: Option<usize>,
    ) -> GpuResult<Vec<Offloaded>> {
        let all = match rows {
            Rows::Offloaded(rows) if rows.level >= LAST_LEVEL => return Err(GpuError::OutOfMemory),
            Rows::Offloaded(rows) => rows.clone(),
            Rows::Of(_) => self.divide_by_hash(stream, rows, &sort.columns, &[])?.remove(0).at_level(0),
        };
        let (count, keys) = (all.rows(), together.unwrap_or(sort.keys.len()));
        let run_rows =
            rows_that_fit(stream, &all).min(sizes().chunk_bytes / (all.bytes() / count.max(1)).max(1)).max(2);
        let mut by = Sort::by_last([&sort.columns[..], &[ValueKind::WORD]].concat());
        by.keys.splice(0..0, sort.keys[..keys].iter().cloned());
        by.key_kinds.splice(0..0, sort.key_kinds[..keys].iter().copied());
        let schema = schema_of(by.columns.iter().copied());
        let tied = |first: usize, rows: usize, odd: u64| {
            let ties = (first as u64..).map(move |row| if together.is_some() { odd } else { 2 * row + odd });
            with_ties(&all.slice(first..first + rows), &schema, ties).map_err(GpuError::Input)
        };
        let splitter_count = MAX_SPLITTERS.min(run_rows / 2).min(count);
        let mut splitters = Vec::new();
        for splitter in 1..=splitter_count {
            splitters.extend(tied(splitter * count / (splitter_count + 1), 1, 0)?);
        }

        let parts = self.partitions(&sort.columns, splitter_count + 1, all.level + 1);
        let cut_schema = schema_of(sort.columns.iter().copied().chain([ValueKind::CODE]));
        for first in (0..count).step_by(run_rows) {
            let run = Offloaded::in_memory(
                Arc::clone(&schema),
                [splitters.clone(), tied(first, run_rows, 1)?].concat(),
                LAST_LEVEL,
            );
            let passed = Mutex::new(0);
            let deliver = |batch: RecordBatch| {
                cut(&batch, &cut_schema, &mut passed.lock())
                    .and_then(|batch| parts.lock().push(&batch))
                    .map_err(GpuError::Input)
            };
            self.sort(stream, Rows::Offloaded(&run), &by, &Pipeline::default(), &mut HostSink::new(&schema, &deliver))?;
        }
        let ranges = self.joined_to_fit(stream, parts.into_inner().parts.into_iter().map(|part| [part]).collect());
        Ok(ranges.into_iter().flatten().collect())
    }
}

/// The batches of `rows`, with `ties` as one more column.
fn with_ties(rows: &Offloaded, schema: &SchemaRef, mut ties: impl Iterator<Item = u64>) -> Result<Vec<RecordBatch>> {
    let add = |batch: Result<RecordBatch>| {
        let batch = compact_batch(&batch?)?;
        let own = Arc::new(UInt64Array::from_iter_values(ties.by_ref().take(batch.num_rows()).collect::<Vec<_>>()));
        batch_of(schema, [batch.columns(), &[own]].concat(), batch.num_rows())
    };
    rows.batches().map(add).collect()
}

/// Drops the splitters from a sorted batch, and replaces each tie with the number of splitters that have been `passed`.
fn cut(batch: &RecordBatch, schema: &SchemaRef, passed: &mut u32) -> Result<RecordBatch> {
    let mut columns = batch.columns().to_vec();
    let ties = columns
        .pop()
        .map(|ties| ties.as_primitive::<UInt64Type>().values().clone())
        .unwrap_or_else(|| Vec::new().into());
    let range = |tie: &u64| {
        *passed += u32::from(tie.is_multiple_of(2));
        *passed
    };
    columns.push(Arc::new(UInt32Array::from_iter_values(ties.iter().map(range))));
    let is_row: BooleanArray = ties.iter().map(|tie| tie % 2 == 1).collect();
    Ok(filter_record_batch(&batch_of(schema, columns, batch.num_rows())?, &is_row)?)
}
