//! The columns of cached tables that are on one device. One that is evicted is read from its file again.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use datafusion::common::HashMap as FastMap;
use parking_lot::Mutex;
use swathe_core::cache::{Piece, PieceReader};

use super::column::{Column, Dictionary};

/// The dictionary that all pieces of a table's column share. It only grows, so their codes stay right.
#[derive(Debug, Default)]
pub(crate) struct SharedDictionary {
    pub codes: FastMap<String, u16>,
    pub text_bytes: usize,
    /// What is on the device, which is replaced whenever a piece adds a value.
    pub uploaded: Option<Arc<Dictionary>>,
}

/// A column of one piece.
#[derive(Clone, Debug)]
pub(crate) struct CachedColumn {
    pub column: Column,
    pub rows: usize,
    /// If set, the column is codes in this. It gets the latest version as its encoding when it is read.
    pub dictionary: Option<Arc<Mutex<SharedDictionary>>>,
}

#[derive(Debug)]
struct Entry {
    cached: CachedColumn,
    piece: Weak<Piece>,
    last_used: u64,
}

#[derive(Debug, Default)]
struct Contents {
    /// By the piece's serial number, and the column's position in the table.
    columns: FastMap<(u64, usize), Entry>,
    /// By the table's id, its schema's hash and the column's position.
    dictionaries: HashMap<(String, u64, usize), Weak<Mutex<SharedDictionary>>>,
    clock: u64,
}

/// Columns are named by their positions in the scan that reads the piece.
#[derive(Debug, Default)]
pub(crate) struct ColumnCache(Mutex<Contents>);

fn key(piece: &PieceReader, column: usize) -> (u64, usize) {
    (piece.piece.serial, piece.table_column(column))
}

impl ColumnCache {
    /// It is not evicted while the result lives.
    pub fn get(&self, piece: &PieceReader, column: usize) -> Option<CachedColumn> {
        let Contents { columns, clock, .. } = &mut *self.0.lock();
        let entry = columns.get_mut(&key(piece, column))?;
        *clock += 1;
        entry.last_used = *clock;
        Some(entry.cached.clone())
    }

    pub fn contains(&self, piece: &PieceReader, column: usize) -> bool {
        self.0.lock().columns.contains_key(&key(piece, column))
    }

    /// The stream that wrote the column must have been synchronised.
    pub fn insert(&self, piece: &PieceReader, column: usize, cached: CachedColumn) {
        let Contents { columns, clock, .. } = &mut *self.0.lock();
        columns.insert(key(piece, column), Entry { cached, piece: Arc::downgrade(&piece.piece), last_used: *clock });
    }

    /// It lives for as long as a piece has codes in it.
    pub fn dictionary(&self, piece: &PieceReader, column: usize) -> Arc<Mutex<SharedDictionary>> {
        let ((table, schema), dictionaries) = (piece.table(), &mut self.0.lock().dictionaries);
        dictionaries.retain(|_, dictionary| dictionary.strong_count() > 0);
        let known = dictionaries.entry((table.into(), schema, piece.table_column(column))).or_default();
        let dictionary = known.upgrade().unwrap_or_default();
        *known = Arc::downgrade(&dictionary);
        dictionary
    }

    /// The bytes of the columns that no query is reading.
    pub fn idle_bytes(&self) -> usize {
        let contents = self.0.lock();
        let columns = contents.columns.values().map(|entry| &entry.cached.column);
        columns.filter(|column| !column.values.is_shared()).map(Column::bytes).sum()
    }

    /// Drops the least recently used column that no query is reading, and says whether there was one.
    pub fn evict_one(&self) -> bool {
        let columns = &mut self.0.lock().columns;
        let idle = columns.iter().filter(|(_, entry)| !entry.cached.column.values.is_shared());
        let oldest = idle.min_by_key(|(_, entry)| entry.last_used).map(|(key, _)| *key);
        oldest.and_then(|key| columns.remove(&key)).is_some()
    }

    /// Drops the columns of pieces that are no longer cached, and says whether there were any.
    pub fn drop_uncached(&self) -> bool {
        self.0.lock().columns.extract_if(|_, entry| entry.piece.strong_count() == 0).count() > 0
    }
}
