//! Copying a table's text, copying it to another device, and concatenating tables.

use std::collections::BTreeMap;
use std::ops::Range;

use super::counts::Counts;
use super::fixed_kernels::FixedKernels;
use super::table::{MAX_ROWS, Table};
use crate::cuda::{Buffer, Column, Stream};
use crate::error::{GpuError, GpuResult};
use crate::ir::ValueRange;

impl Table {
    /// Copies the long text of `rows` into a new heap and returns that, so that the old heaps can be freed.
    pub fn gather_text(&self, stream: &Stream, rows: Range<usize>) -> GpuResult<Option<Buffer>> {
        self.copy_text(stream, "gather_text", rows)
    }

    /// The same for all rows, which are left with offsets into the heap. So no kernel can read them any more.
    pub fn export_text(&self, stream: &Stream) -> GpuResult<Option<Buffer>> {
        if self.heaps.is_empty() { Ok(None) } else { self.copy_text(stream, "export_text", 0..self.rows) }
    }

    fn copy_text(&self, stream: &Stream, kernel: &str, rows: Range<usize>) -> GpuResult<Option<Buffer>> {
        let (kernels, counts) = (FixedKernels::new(stream)?, Counts::new(stream)?);
        kernels.each_text("measure_text", (self, &rows), &counts, 0)?;
        let bytes = counts.read(stream, 0)?.rows;
        if bytes == 0 {
            return Ok(None);
        }
        let (counts, heap) = (Counts::new(stream)?, stream.allocate_padded(bytes)?);
        stream.keep(&heap);
        kernels.each_text(kernel, (self, &rows), &counts, heap.address()).map(|()| Some(heap))
    }

    /// Copies its rows into buffers of just their size.
    pub fn shrink(&mut self, stream: &Stream) -> GpuResult {
        let cut = |buffer: &Buffer, bytes| {
            let copy = stream.allocate(bytes)?;
            stream.copy(&copy, 0, buffer, bytes).map(|()| copy)
        };
        for column in self.columns.values_mut() {
            column.values = cut(&column.values, self.rows * column.width)?;
            column.valid = column.valid.as_ref().map(|valid| cut(valid, self.rows)).transpose()?;
        }
        Ok(())
    }

    /// Leaves it with one heap at most, that holds its text and no other.
    pub fn compact_text(&mut self, stream: &Stream) -> GpuResult {
        if !self.heaps.is_empty() {
            let heap = self.gather_text(stream, 0..self.rows)?;
            self.heaps.clear();
            self.keep_heaps(&heap);
        }
        Ok(())
    }

    /// A copy on the device of `stream`, of a table of plain columns whose text has been compacted.
    pub fn copy_to(&self, stream: &Stream) -> GpuResult<Self> {
        let mut copy = Self { heaps: BTreeMap::new(), ..self.clone() };
        for column in copy.columns.values_mut() {
            column.values = stream.duplicate(&column.values)?;
            column.valid = column.valid.as_ref().map(|valid| stream.duplicate(valid)).transpose()?;
        }
        if let Some(heap) = self.heaps.values().next() {
            let moved = stream.duplicate(heap)?;
            copy.keep_heaps([&moved]);
            let (distance, unused) = (moved.address().wrapping_sub(heap.address()), Counts::new(stream)?);
            FixedKernels::new(stream)?.each_text("shift_text", (&copy, &(0..copy.rows)), &unused, distance)?;
        }
        Ok(copy)
    }

    /// Concatenates tables that kernels wrote in one encoding. Each column's parts are freed before the next is joined.
    pub fn concat(stream: &Stream, mut parts: Vec<Self>) -> GpuResult<Self> {
        if parts.len() <= 1 {
            return Ok(parts.pop().unwrap_or_default());
        }
        let mut whole = Self { rows: parts.iter().map(|part| part.rows).sum(), ..Self::default() };
        if whole.rows > MAX_ROWS {
            return Err(GpuError::OutOfMemory);
        }
        for position in 0..parts[0].columns.len() {
            let pieces: Vec<_> =
                parts.iter_mut().filter_map(|part| Some((part.columns.remove(&position)?, part.rows))).collect();
            let (width, encoding) = (pieces[0].0.width, pieces[0].0.encoding.clone());
            let range = pieces.iter().map(|(piece, _)| piece.range).reduce(ValueRange::union).flatten();
            let nullable = pieces.iter().any(|(piece, _)| piece.valid.is_some());
            let valid = nullable.then(|| stream.allocate(whole.rows)).transpose()?;
            let (values, mut at) = (stream.allocate(whole.rows * width)?, 0);
            for (piece, rows) in pieces {
                stream.copy(&values, at * width, &piece.values, rows * width)?;
                match (&valid, &piece.valid) {
                    (Some(valid), Some(own)) => stream.copy(valid, at, own, rows)?,
                    (Some(valid), None) => stream.fill(valid, at, rows, 1)?,
                    (None, _) => {}
                }
                at += rows;
            }
            whole.columns.insert(position, Column { values, width, valid, encoding, range });
        }
        whole.keep_heaps(parts.iter().flat_map(|part| part.heaps.values()));
        Ok(whole)
    }
}
