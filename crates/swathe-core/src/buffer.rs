//! Batches that are kept for later: in memory while there is room, and else in a spill file.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::error::Result;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryLimit, MemoryReservation};
use datafusion::execution::runtime_env::RuntimeEnv;

use crate::batches::{bytes_of, compact_batch};
use crate::spill::{SpillFile, Spilled};

/// The memory limit of the process, divided by `parts`.
pub fn share_of_memory(runtime: &RuntimeEnv, parts: usize) -> usize {
    match runtime.memory_pool.memory_limit() {
        MemoryLimit::Finite(limit) => limit / parts,
        _ => usize::MAX,
    }
}

/// Decides where each batch is kept. Clones share one allowance of memory, and each has its own spill file.
#[derive(Debug)]
pub struct BatchBuffer {
    runtime: Arc<RuntimeEnv>,
    memory: Arc<MemoryReservation>,
    room: usize,
    file: Option<SpillFile>,
}

impl Clone for BatchBuffer {
    fn clone(&self) -> Self {
        Self { runtime: Arc::clone(&self.runtime), memory: Arc::clone(&self.memory), room: self.room, file: None }
    }
}

impl BatchBuffer {
    /// It holds at most `room` bytes in memory, and fewer if the memory limit says so. Errors call it `name`.
    pub fn new(name: &str, room: usize, runtime: Arc<RuntimeEnv>) -> Self {
        let memory = Arc::new(MemoryConsumer::new(name).register(&runtime.memory_pool));
        Self { runtime, memory, room, file: None }
    }

    /// Keeps `batch` until the result and its clones are dropped.
    pub fn keep(&mut self, batch: &RecordBatch) -> Result<Buffered> {
        let batch = compact_batch(batch)?;
        let bytes = bytes_of(&batch);
        if self.memory.size() + bytes <= self.room && self.memory.try_grow(bytes).is_ok() {
            return Ok(Buffered::InMemory(batch, Arc::new(Charge { memory: Arc::clone(&self.memory), bytes })));
        }
        let file = match &mut self.file {
            Some(file) => file,
            None => self.file.insert(SpillFile::new(&self.runtime)?),
        };
        file.write(&batch).map(Buffered::OnDisk)
    }

    /// Keeps a small batch in memory, whatever the limit.
    pub fn keep_in_memory(&self, batch: RecordBatch) -> Buffered {
        let bytes = bytes_of(&batch);
        self.memory.grow(bytes);
        Buffered::InMemory(batch, Arc::new(Charge { memory: Arc::clone(&self.memory), bytes }))
    }
}

/// Gives a batch's bytes back when it is dropped.
#[derive(Debug)]
pub struct Charge {
    memory: Arc<MemoryReservation>,
    bytes: usize,
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.memory.shrink(self.bytes);
    }
}

/// One batch of a [`BatchBuffer`].
#[derive(Clone, Debug)]
#[allow(missing_docs)]
pub enum Buffered {
    InMemory(RecordBatch, Arc<Charge>),
    OnDisk(Spilled),
}

impl Buffered {
    /// The batch.
    pub fn read(&self) -> Result<RecordBatch> {
        match self {
            Self::InMemory(batch, _) => Ok(batch.clone()),
            Self::OnDisk(spilled) => spilled.read(),
        }
    }

    /// Its number of rows.
    pub fn rows(&self) -> usize {
        match self {
            Self::InMemory(batch, _) => batch.num_rows(),
            Self::OnDisk(spilled) => spilled.rows,
        }
    }

    /// Its size, wherever it is.
    pub fn bytes(&self) -> usize {
        match self {
            Self::InMemory(_, charge) => charge.bytes,
            Self::OnDisk(spilled) => spilled.bytes,
        }
    }

    /// Its size if it is on disk, and else 0.
    pub fn spilled_bytes(&self) -> usize {
        if matches!(self, Self::OnDisk(_)) { self.bytes() } else { 0 }
    }
}
