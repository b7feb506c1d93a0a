//! Rows that wait on the host, because they do not fit on the device. Past the memory limit, they wait on disk.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::error::Result;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryLimit, MemoryReservation};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::metrics::Count;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use futures::stream;
use swathe_core::Plan;
use swathe_core::batches::{bytes_of, compact_batch, divide};
use swathe_core::spill::{SpillFile, Spilled};

use crate::support::ValueKind;

/// Offloaded rows take at most one part in this many of the memory limit, which they share with the other operators.
const MEMORY_SHARE: usize = 2;

pub(super) fn schema_of(kinds: impl IntoIterator<Item = ValueKind>) -> SchemaRef {
    Arc::new(Schema::new(kinds.into_iter().map(|kind| Field::new("", kind.data_type(), true)).collect::<Vec<_>>()))
}

#[derive(Clone)]
enum Stored {
    Memory { batch: RecordBatch, _memory: Option<Arc<MemoryReservation>> },
    Disk(Spilled),
}

/// Some rows of one batch.
#[derive(Clone)]
struct Piece {
    stored: Stored,
    rows: Range<usize>,
    row_bytes: usize,
}

impl Piece {
    fn read(&self) -> Result<RecordBatch> {
        let slice = |batch: &RecordBatch| batch.slice(self.rows.start, self.rows.len());
        match &self.stored {
            Stored::Memory { batch, .. } => Ok(slice(batch)),
            Stored::Disk(spilled) => spilled.read().map(|batch| slice(&batch)),
        }
    }
}

/// It can be read any number of times.
#[derive(Clone)]
pub(super) struct Offloaded {
    pub schema: SchemaRef,
    pieces: Vec<Piece>,
    /// How many times its rows have been divided.
    pub level: usize,
}

impl Offloaded {
    pub fn in_memory(schema: SchemaRef, batches: Vec<RecordBatch>, level: usize) -> Self {
        let piece = |batch: RecordBatch| Piece {
            rows: 0..batch.num_rows(),
            row_bytes: bytes_of(&batch) / batch.num_rows().max(1),
            stored: Stored::Memory { batch, _memory: None },
        };
        Self { schema, pieces: batches.into_iter().map(piece).collect(), level }
    }

    pub fn at_level(self, level: usize) -> Self {
        Self { level, ..self }
    }

    pub fn rows(&self) -> usize {
        self.pieces.iter().map(|piece| piece.rows.len()).sum()
    }

    pub fn bytes(&self) -> usize {
        self.pieces.iter().map(|piece| piece.rows.len() * piece.row_bytes).sum()
    }

    pub fn append(&mut self, other: Self) {
        self.pieces.extend(other.pieces);
    }

    pub fn slice(&self, rows: Range<usize>) -> Self {
        let (mut pieces, mut start) = (Vec::new(), 0);
        for piece in &self.pieces {
            let [first, end] =
                [rows.start, rows.end].map(|row| piece.rows.start + row.saturating_sub(start).min(piece.rows.len()));
            pieces.extend((first < end).then(|| Piece { rows: first..end, ..piece.clone() }));
            start += piece.rows.len();
        }
        Self { schema: Arc::clone(&self.schema), pieces, level: self.level }
    }

    pub fn batches(&self) -> impl Iterator<Item = Result<RecordBatch>> + use<> {
        self.pieces.clone().into_iter().map(|piece| piece.read())
    }

    pub fn scan(&self) -> Result<Plan> {
        let partitions = vec![Arc::new(self.clone()) as _];
        Ok(Arc::new(StreamingTableExec::try_new(Arc::clone(&self.schema), partitions, None, [], false, None)?))
    }
}

impl fmt::Debug for Offloaded {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} offloaded rows", self.rows())
    }
}

impl PartitionStream for Offloaded {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        Box::pin(RecordBatchStreamAdapter::new(Arc::clone(&self.schema), stream::iter(self.batches())))
    }
}

/// Collects the partitions of some rows.
pub(super) struct Partitions {
    pub parts: Vec<Offloaded>,
    memory: MemoryReservation,
    file: Option<SpillFile>,
    spilled_bytes: Count,
    context: Arc<TaskContext>,
}

impl Partitions {
    pub fn new(
        schema: SchemaRef,
        count: usize,
        level: usize,
        context: &Arc<TaskContext>,
        spilled_bytes: &Count,
    ) -> Self {
        Self {
            parts: vec![Offloaded::in_memory(schema, Vec::new(), level); count],
            memory: MemoryConsumer::new("GpuExec").register(context.memory_pool()),
            file: None,
            spilled_bytes: spilled_bytes.clone(),
            context: Arc::clone(context),
        }
    }

    /// The last column of `batch` is each row's partition.
    pub fn push(&mut self, batch: &RecordBatch) -> Result<()> {
        let (bytes, pool, memory) = (bytes_of(batch), self.context.memory_pool(), self.memory.new_empty());
        let is_modest = match pool.memory_limit() {
            MemoryLimit::Finite(limit) => pool.reserved() + bytes <= limit / MEMORY_SHARE,
            _ => true,
        };
        let memory = (is_modest && memory.try_grow(bytes).is_ok()).then(|| Arc::new(memory));
        for (partition, part) in divide(batch)? {
            let rows = 0..part.num_rows();
            let stored = match &mut self.file {
                _ if memory.is_some() => Stored::Memory { batch: part, _memory: memory.clone() },
                file => {
                    let file = match file {
                        Some(file) => file,
                        None => file.insert(SpillFile::new(&self.context.runtime_env())?),
                    };
                    Stored::Disk(
                        file.write(&compact_batch(&part)?).inspect(|spilled| self.spilled_bytes.add(spilled.bytes))?,
                    )
                }
            };
            self.parts[partition].pieces.push(Piece { stored, rows, row_bytes: bytes / batch.num_rows() });
        }
        Ok(())
    }
}
