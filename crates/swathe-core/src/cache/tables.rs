//! Which pieces of which tables are cached.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Once};
use std::time::SystemTime;

use parking_lot::Mutex;

use super::piece::{HostColumns, Piece};
use crate::{Placement, Resources};

/// Identifies a piece by the version of its file, its byte range, and the hash of its columns.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct PieceId {
    pub location: String,
    pub modified: SystemTime,
    pub size: u64,
    pub e_tag: Option<String>,
    pub version: Option<String>,
    pub range: Option<(i64, i64)>,
    pub columns: u64,
}

type Pieces = HashMap<PieceId, Arc<Piece>>;

/// Every cached table of a process.
#[derive(Debug)]
pub struct Cache {
    /// `None` once a table is uncached, so that a task that is still running does not bring it back.
    tables: Mutex<HashMap<String, Option<Pieces>>>,
    room: Arc<AtomicUsize>,
    serials: AtomicU64,
    warned: Once,
    placement: Arc<dyn Placement>,
}

impl Cache {
    /// An empty cache, which may fill half of the memory limit.
    pub fn new(resources: &Resources, placement: Arc<dyn Placement>) -> Self {
        let room = Arc::new(AtomicUsize::new(resources.memory_limit / 2));
        Self { tables: Mutex::default(), room, serials: AtomicU64::new(0), warned: Once::new(), placement }
    }

    /// The bytes that it can still take.
    pub fn room(&self) -> usize {
        self.room.load(Ordering::Relaxed)
    }

    /// Frees the table's memory, on the host and on the device.
    pub fn uncache(&self, table: &str) {
        self.tables.lock().insert(table.to_string(), None);
        self.placement.release();
    }

    /// Frees every table that it holds now.
    pub fn uncache_all(&self) {
        self.tables.lock().values_mut().for_each(|pieces| *pieces = None);
        self.placement.release();
    }

    /// The pieces that `table` has now. Any other of its pieces is freed, since its file has changed or gone. `None` if
    /// the table has been uncached.
    pub(super) fn pieces(&self, table: &str, ids: impl Iterator<Item = PieceId>) -> Option<Vec<Arc<Piece>>> {
        let mut tables = self.tables.lock();
        let known = tables.entry(table.to_string()).or_insert_with(|| Some(Pieces::new())).as_mut()?;
        let mut old = std::mem::take(known);
        let piece = |id| {
            let piece = old.remove(&id).unwrap_or_else(|| self.new_piece());
            Arc::clone(known.entry(id).or_insert(piece))
        };
        let pieces = ids.map(piece).collect();
        drop(tables);
        if !old.is_empty() {
            drop(old);
            self.placement.release();
        }
        Some(pieces)
    }

    pub(super) fn new_piece(&self) -> Arc<Piece> {
        let serial = self.serials.fetch_add(1, Ordering::Relaxed);
        Arc::new(Piece { serial, is_empty: false.into(), on_host: HostColumns::new(&self.room).into() })
    }

    /// With no device, all columns of a piece are read at once. With one, the host holds only those that the CPU reads.
    pub(super) fn reads_every_column(&self) -> bool {
        self.placement.device_name().is_none()
    }

    pub(super) fn warn_that_it_is_full(&self) {
        const FULL: &str =
            "the cache is full, at half of the memory limit or of the machine; what does not fit is read each time";
        self.warned.call_once(|| tracing::warn!("{FULL}"));
    }
}
