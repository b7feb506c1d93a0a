//! Each process's store of materialised rows, like Spark's block manager.
//!
//! Batches stay in memory while there is room, and are spilled after that. A [`Slice`] addresses rows in any process's
//! store, and `peer` fetches those that are elsewhere. Everything is stored under a lease, and freed with it.

mod mailbox;
mod peer;

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use datafusion::arrow::array::RecordBatch;
use datafusion::common::exec_err;
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::physical_plan::metrics::Count;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use swathe_core::batches::{bytes_of, compact_batch};
use swathe_core::spill::{SpillFile, Spilled};
use swathe_core::{Network, Placement, Plan, Resources, Specialised, lost_partitions};
use tokio::sync::Semaphore;

pub(crate) use mailbox::Mailbox;
pub(crate) use peer::StoreRequest;

use crate::batches::{split_batch, take_rows};

/// Stored rows take at most this share of the memory limit.
const SHARE_OF_MEMORY: f64 = 0.4;
/// A smaller slice of a large batch is copied before it is stored, or it would keep the whole batch in memory.
const SLIVER_BYTES: usize = 128 << 10;
/// The rows in one spilled batch. It is kept small, since reading any row reads the whole batch.
const SPILLED_ROWS: usize = 32 * 1024;
/// A thread buffers at most its memory divided by this, since a shuffle copies the buffer twice.
const BUFFERS_IN_MEMORY: usize = 16;

/// The address of a range of rows in a stored batch.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Slice {
    /// The worker's address, or `None` for the client.
    pub(crate) site: Option<String>,
    pub(crate) lease: u64,
    piece: u64,
    offset: usize,
    /// Its number of rows.
    pub rows: usize,
    /// About their size.
    pub bytes: usize,
}

impl Slice {
    /// This many of its rows, from `offset`.
    pub fn part(&self, offset: usize, rows: usize) -> Self {
        let bytes = (self.bytes as u128 * rows as u128 / self.rows.max(1) as u128) as usize;
        Self { offset: self.offset + offset, rows, bytes, ..self.clone() }
    }
}

#[derive(Clone, Debug)]
enum StoredBatch {
    InMemory(RecordBatch),
    OnDisk(Spilled),
}

/// Everything that is stored under one lease.
#[derive(Debug)]
struct LeasedRows {
    pieces: Mutex<HashMap<u64, StoredBatch>>,
    memory: MemoryReservation,
    /// The spill files that no thread is writing to.
    files: Mutex<Vec<SpillFile>>,
    mailboxes: Mutex<HashMap<usize, Arc<Mailbox>>>,
}

/// One process's share of all materialised partitions.
#[derive(Debug)]
pub struct Store {
    /// By lease. A released lease stays as `None`, so that a task that is still running cannot recreate it.
    by_lease: Mutex<HashMap<u64, Option<Arc<LeasedRows>>>>,
    /// The next batch id. It starts at random, so that a restarted worker does not reuse the ids of its predecessor.
    next_piece: AtomicU64,
    in_memory: Mutex<usize>,
    room: usize,
    /// How many bytes of rows a thread may buffer.
    pub(crate) buffer_bytes: usize,
    /// A permit for each kernel that may run at once.
    pub(crate) threads: Arc<Semaphore>,
    runtime: Arc<RuntimeEnv>,
    cluster: OnceLock<(Option<String>, Arc<dyn Network>)>,
    pub(crate) specialise: fn(&Plan, &ConfigOptions) -> Result<Specialised>,
    pub(crate) placement: Arc<dyn Placement>,
}

impl Store {
    /// An empty store. Add it to the session's settings as an extension, where tasks find it.
    pub fn new(
        resources: &Resources,
        runtime: Arc<RuntimeEnv>,
        specialise: fn(&Plan, &ConfigOptions) -> Result<Specialised>,
        placement: Arc<dyn Placement>,
    ) -> Self {
        Self {
            by_lease: Mutex::default(),
            next_piece: AtomicU64::new(crate::new_id() >> 24),
            in_memory: Mutex::new(0),
            room: (resources.memory_limit as f64 * SHARE_OF_MEMORY) as usize,
            buffer_bytes: resources.memory_limit / resources.threads.max(1) / BUFFERS_IN_MEMORY,
            threads: Arc::new(Semaphore::new(resources.threads.max(1))),
            runtime,
            cluster: OnceLock::new(),
            specialise,
            placement,
        }
    }

    pub(crate) fn site(&self) -> Option<&String> {
        self.cluster.get()?.0.as_ref()
    }

    fn leased(&self, lease: u64) -> Result<Arc<LeasedRows>> {
        let new = || {
            let memory = MemoryConsumer::new("held partitions").register(&self.runtime.memory_pool);
            Some(Arc::new(LeasedRows {
                pieces: Mutex::default(),
                memory,
                files: Mutex::default(),
                mailboxes: Mutex::default(),
            }))
        };
        match self.by_lease.lock().entry(lease).or_insert_with(new) {
            Some(leased) => Ok(Arc::clone(leased)),
            None => Err(lost_partitions("they have been released")),
        }
    }

    pub(crate) fn keep(&self, lease: u64, batch: &RecordBatch, spilled: &Count) -> Result<Vec<Slice>> {
        if batch.num_rows() == 0 {
            return Ok(Vec::new());
        }
        if u32::try_from(batch.num_rows()).is_err() {
            return exec_err!("a batch of {} rows is too long to hold; use more partitions", batch.num_rows());
        }
        let (leased, batch) = (self.leased(lease)?, compact_batch(batch)?);
        let add = |piece, rows, bytes| {
            let number = self.next_piece.fetch_add(1, Ordering::Relaxed);
            leased.pieces.lock().insert(number, piece);
            Slice { site: self.site().cloned(), lease, piece: number, offset: 0, rows, bytes }
        };
        let (rows, bytes) = (batch.num_rows(), bytes_of(&batch));
        if self.make_room(lease, &leased, bytes) {
            let is_sliver = bytes < SLIVER_BYTES && batch.get_array_memory_size() > 2 * SLIVER_BYTES;
            let stored = if is_sliver { take_rows(&batch, (0..rows as u32).collect())? } else { batch };
            return Ok(vec![add(StoredBatch::InMemory(stored), rows, bytes)]);
        }
        let idle = leased.files.lock().pop();
        let (mut file, mut slices) = (idle.map_or_else(|| SpillFile::new(&self.runtime), Ok)?, Vec::new());
        for part in split_batch(batch, SPILLED_ROWS) {
            let part = compact_batch(&part)?;
            let written = file.write(&part)?;
            spilled.add(written.bytes);
            slices.push(add(StoredBatch::OnDisk(written), part.num_rows(), bytes_of(&part)));
        }
        leased.files.lock().push(file);
        Ok(slices)
    }

    fn make_room(&self, lease: u64, leased: &LeasedRows, bytes: usize) -> bool {
        // The leases stay locked, so that a concurrent release sees either all of this reservation or none.
        let (by_lease, mut taken) = (self.by_lease.lock(), self.in_memory.lock());
        let is_held = matches!(by_lease.get(&lease), Some(Some(_)));
        let fits = is_held && *taken + bytes <= self.room && leased.memory.try_grow(bytes).is_ok();
        *taken += if fits { bytes } else { 0 };
        fits
    }

    fn get(&self, slice: &Slice, columns: &[usize]) -> Result<RecordBatch> {
        let piece = self.leased(slice.lease)?.pieces.lock().get(&slice.piece).cloned();
        let batch = match piece.ok_or_else(|| lost_partitions("it has been restarted"))? {
            StoredBatch::InMemory(batch) => batch,
            StoredBatch::OnDisk(spilled) => spilled.read()?,
        };
        Ok(batch.project(columns)?.slice(slice.offset, slice.rows))
    }

    pub(crate) fn mailbox(&self, lease: u64, rank: usize) -> Result<Arc<Mailbox>> {
        Ok(Arc::clone(self.leased(lease)?.mailboxes.lock().entry(rank).or_default()))
    }

    pub(crate) fn free(&self, lease: u64) {
        let mut by_lease = self.by_lease.lock();
        let Some(Some(leased)) = by_lease.insert(lease, None) else { return };
        *self.in_memory.lock() -= leased.memory.free();
        drop(by_lease);
        leased.mailboxes.lock().values().for_each(|mailbox| mailbox.close());
    }
}
