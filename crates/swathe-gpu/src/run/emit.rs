//! Runs `kernels/emit.cu`, which stores a pipeline's rows in a table.

use std::ops::Range;

use super::bound_kernel::{BoundKernel, Launch};
use super::reader::MIN_CHUNK_ROWS;
use super::sink::SinkProgress;
use crate::abi::{ARG_COUNTS, ARG_SINK};
use crate::codegen::Placement;
use crate::cuda::{Column, Stream};
use crate::data::{Counted, Counts, MAX_ROWS, Table};
use crate::error::{GpuError, GpuResult};

/// Rows that are not counted yet may take one part in this many of the free memory.
const UNCOUNTED_SHARE: usize = 8;
/// A join is first given room for this many matches of each row.
const EXPECTED_MATCHES: usize = 4;
/// Fewer rows than this are given as much room as this many.
const FEW_ROWS: usize = 1024;
/// A table is copied into less memory if that frees one part in this many of the limit.
const SHRINK_SHARE: usize = 256;

/// What is done with stored rows.
pub(super) trait Receiver {
    /// A kernel is appending to `table`, which has room for its `rows`, and counts them in `counts`. Work that is queued
    /// now shares the wait for that count.
    fn while_counting(&mut self, _: &Stream, _table: &Table, _: &Counts) -> GpuResult {
        Ok(())
    }

    /// `table` has at least one row.
    fn receive(&mut self, stream: &Stream, table: Table, counted: Counted) -> GpuResult;
}

impl<F: FnMut(Table) -> GpuResult> Receiver for F {
    fn receive(&mut self, _: &Stream, table: Table, _: Counted) -> GpuResult {
        self(table)
    }
}

/// The bytes that each stored row takes.
pub(super) fn row_bytes(call: &BoundKernel) -> usize {
    call.program.outputs.iter().map(|output| output.width + usize::from(output.nullable)).sum::<usize>().max(1)
}

/// Runs the pipeline over `rows`. If its output would have more than `most` rows, or does not fit in memory, it asks
/// for smaller parts.
pub(super) fn emit(
    stream: &Stream,
    call: &BoundKernel,
    (rows, most): (&Range<usize>, usize),
    receiver: &mut impl Receiver,
) -> GpuResult<SinkProgress> {
    let most = if rows.len() > 1 { most } else { usize::MAX };
    let mut emitter = Emitter { stream, call, rows, most, total: rows.len() };
    match emitter.run(receiver) {
        Err(GpuError::OutOfMemory) if rows.len() > 1 && emitter.total.max(rows.len()) >= MIN_CHUNK_ROWS => {
            Ok(SinkProgress::RetryInParts(2))
        }
        outcome => outcome,
    }
}

struct Emitter<'a> {
    stream: &'a Stream,
    call: &'a BoundKernel<'a>,
    rows: &'a Range<usize>,
    most: usize,
    /// The rows that come out, as far as is known.
    total: usize,
}

impl Emitter<'_> {
    fn run(&mut self, receiver: &mut impl Receiver) -> GpuResult<SinkProgress> {
        let (stream, placement) = (self.stream, self.call.program.placement);
        let mut launch = self.call.prepare(stream, self.rows, 1)?;
        if placement == Placement::KeepsOrder {
            let counts = Counts::new(stream)?;
            launch.arguments.set(ARG_COUNTS, &counts.0);
            launch.arguments.set(ARG_SINK + 1, &stream.allocate(8 * launch.blocks)?);
            self.call.launch(stream, "count", &launch)?;
            self.total = counts.read(stream, self.total.min(self.most))?.rows;
        }
        if placement == Placement::Appends {
            let expected = self.call.most_rows(self.rows).min(EXPECTED_MATCHES * self.rows.len().max(FEW_ROWS));
            let affordable = stream.gpu.free_memory() / UNCOUNTED_SHARE / row_bytes(self.call);
            self.total = expected.min(affordable).clamp(1, self.most.min(MAX_ROWS - 1));
        }
        // Rows that overflow their room have been counted, so a second launch is the last.
        loop {
            match self.total {
                0 => return Ok(SinkProgress::All),
                total if total > self.most => return Ok(SinkProgress::RetryInParts(total / self.most + 1)),
                MAX_ROWS.. => return Err(GpuError::OutOfMemory),
                _ => {}
            }
            if let Some((table, counted)) = self.store(&launch, receiver)? {
                return receiver.receive(stream, table, counted).map(|()| SinkProgress::All);
            }
        }
    }

    /// Gives the kernel room for `total` rows. `None` if it had none to store, or more.
    fn store(&mut self, launch: &Launch, receiver: &mut impl Receiver) -> GpuResult<Option<(Table, Counted)>> {
        let (stream, call, room) = (self.stream, self.call, self.total);
        let mut launch = launch.clone();
        let mut table = Table { rows: room, ..Table::default() };
        for (position, output) in call.program.outputs.iter().enumerate() {
            let values = stream.allocate(room * output.width)?;
            let valid = output.nullable.then(|| stream.allocate(room)).transpose()?;
            launch.arguments.set(output.at, &values);
            valid.iter().for_each(|valid| launch.arguments.set(output.at + 1, valid));
            let column = Column::new(values, output.width, output.encoding.clone());
            table.columns.insert(position, Column { valid, range: output.range, ..column });
        }
        launch.arguments.words[ARG_SINK] = room as u64;
        let counts = (call.program.placement == Placement::Appends).then(|| Counts::new(stream)).transpose()?;
        counts.iter().for_each(|counts| launch.arguments.set(ARG_COUNTS, &counts.0));
        call.launch(stream, "emit", &launch)?;
        drop(launch);
        table.keep_heaps(&call.heaps());
        let Some(counts) = counts else { return Ok(Some((table, Counted::default()))) };
        receiver.while_counting(stream, &table, &counts)?;
        let counted = counts.read(stream, room.min(self.rows.len()))?;
        (self.total, table.rows) = (counted.rows, counted.rows);
        if !(1..=room).contains(&counted.rows) {
            return Ok(None);
        }
        let spare = room - counted.rows;
        if spare > counted.rows && spare * row_bytes(call) > stream.gpu.memory_limit() / SHRINK_SHARE {
            table.shrink(stream)?;
        }
        Ok(Some((table, counted)))
    }
}
