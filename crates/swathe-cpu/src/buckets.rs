//! Divides rows into buckets, by a hash of their keys, so that each bucket can be processed alone.

use datafusion::arrow::array::{RecordBatch, UInt32Array};
use datafusion::arrow::compute::{concat_batches, take};
use datafusion::error::Result;
use datafusion::physical_plan::metrics::Count;
use swathe_core::buffer::{BatchBuffer, Buffered};

use crate::Expr;
use crate::batches::{batch_of, bytes_of, compact, compact_batch, evaluate};
use crate::keys::{hashes, mix};
use crate::operator::OperatorTask;

pub(crate) const BUCKETS: usize = 32;

pub(crate) struct Buckets {
    keys: Vec<Expr>,
    /// How many times these rows have been bucketed before. Each level hashes with a different seed.
    level: usize,
    buffer: BatchBuffer,
    spilled: Count,
    waiting: Vec<RecordBatch>,
    waiting_bytes: usize,
    /// Rows are buffered up to this many bytes, so that each bucket's share is worth a write.
    most_bytes: usize,
    pieces: Vec<Vec<Buffered>>,
}

impl Buckets {
    /// It keeps up to `room` bytes in memory, and spills the rest.
    pub fn new(task: &OperatorTask, keys: &[Expr], level: usize, room: usize) -> Self {
        Self {
            keys: keys.to_vec(),
            level,
            buffer: BatchBuffer::new("buckets", room, task.context.runtime_env()),
            spilled: task.spilled_bytes.clone(),
            waiting: Vec::new(),
            waiting_bytes: 0,
            most_bytes: (task.batch_size().bytes / 4).max(1 << 20),
            pieces: vec![Vec::new(); BUCKETS],
        }
    }

    pub fn push(&mut self, batch: &RecordBatch) -> Result<()> {
        let batch = compact_batch(batch)?;
        self.waiting_bytes += bytes_of(&batch);
        self.waiting.push(batch);
        if self.waiting_bytes >= self.most_bytes { self.write() } else { Ok(()) }
    }

    /// Writes the buffered rows, and returns the batches of each bucket.
    pub fn finish(mut self) -> Result<Vec<Vec<Buffered>>> {
        self.write()?;
        Ok(self.pieces)
    }

    fn write(&mut self) -> Result<()> {
        let Some(schema) = self.waiting.first().map(RecordBatch::schema) else { return Ok(()) };
        let all = concat_batches(&schema, &std::mem::take(&mut self.waiting))?;
        let mut members = vec![Vec::new(); BUCKETS];
        let mut hashes = hashes(&evaluate(&self.keys, &all)?, 100 + self.level as u64)?;
        // With no keys, all rows go to one bucket.
        hashes.resize(all.num_rows(), 0);
        for (row, hash) in hashes.into_iter().enumerate() {
            members[(mix(hash) >> (64 - BUCKETS.ilog2())) as usize].push(row as u32);
        }
        for (rows, pieces) in members.into_iter().zip(&mut self.pieces).filter(|(rows, _)| !rows.is_empty()) {
            let rows = UInt32Array::from(rows);
            let columns = all.columns().iter().map(|column| Ok(compact(take(column, &rows, None)?)));
            let piece = self.buffer.keep(&batch_of(&schema, columns.collect::<Result<_>>()?, rows.len())?)?;
            self.spilled.add(piece.spilled_bytes());
            pieces.push(piece);
        }
        self.waiting_bytes = 0;
        Ok(())
    }
}
