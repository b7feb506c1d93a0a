//! Rows in device memory.

use std::collections::BTreeMap;

use crate::cuda::{Buffer, Column};

/// Rows are numbered in 32 bits, and the highest numbers have other meanings.
pub(crate) const MAX_ROWS: usize = 1 << 31;

#[derive(Clone, Debug, Default)]
pub(crate) struct Table {
    pub rows: usize,
    /// By position. A table from the host has only the columns that the pipeline reads.
    pub columns: BTreeMap<usize, Column>,
    /// The buffers that hold the bytes of its plain long text, by address.
    pub heaps: BTreeMap<u64, Buffer>,
}

impl Table {
    pub fn bytes(&self) -> usize {
        self.columns.values().map(Column::bytes).chain(self.heaps.values().map(Buffer::bytes)).sum()
    }

    /// All that a kernel reads of it.
    pub fn buffers(&self) -> impl Iterator<Item = &Buffer> {
        self.columns.values().flat_map(Column::buffers).chain(self.heaps.values())
    }

    /// The buffers that text which is read from it may point into.
    pub fn text_buffers(&self) -> impl Iterator<Item = &Buffer> {
        self.columns.values().filter_map(Column::heap).chain(self.heaps.values())
    }

    /// Whether it has plain text, which may point into heaps.
    pub fn has_text(&self) -> bool {
        self.columns.values().any(|column| !column.text_words().is_empty())
    }

    pub fn keep_heaps<'a>(&mut self, heaps: impl IntoIterator<Item = &'a Buffer>) {
        if self.has_text() {
            self.heaps.extend(heaps.into_iter().map(|heap| (heap.address(), heap.clone())));
        }
    }
}
