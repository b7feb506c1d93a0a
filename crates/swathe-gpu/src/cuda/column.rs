//! A column in device memory. `kernels/columns.cu` reads this layout.

use std::sync::Arc;

use datafusion::arrow::array::ArrayRef;

use super::memory::Buffer;
use crate::abi::SHAPE_NULLS;
use crate::ir::ValueRange;

#[derive(Clone, Debug)]
pub(crate) struct Column {
    pub values: Buffer,
    /// Bytes for each row.
    pub width: usize,
    /// A byte for each row, which is 0 for NULL. There is none if no row is NULL.
    pub valid: Option<Buffer>,
    pub encoding: Encoding,
    pub range: Option<ValueRange>,
}

#[derive(Clone, Debug)]
pub(crate) enum Encoding {
    /// Values as a kernel holds them. Text starts at these words of a row, and points into its table's heaps.
    Plain {
        text_words: Vec<usize>,
    },
    /// Each value as its distance from `base`.
    Distances {
        base: u64,
    },
    /// Text with offsets into `heap` for its addresses. If there are `entries`, those are the text, and each value is a
    /// position among them.
    Offsets {
        heap: Option<Buffer>,
        entries: Option<Buffer>,
    },
    Codes(Arc<Dictionary>),
}

/// The distinct values of a text column.
#[derive(Debug)]
pub(crate) struct Dictionary {
    /// The host's copy, in the column's type, with a NULL after the last.
    pub values: ArrayRef,
    /// Text with offsets into `heap` for its addresses.
    pub entries: Buffer,
    pub heap: Option<Buffer>,
}

impl Dictionary {
    pub fn codes(&self) -> usize {
        self.values.len() - 1
    }

    /// The first two arguments of `dictionary_text`.
    pub fn words(&self) -> [u64; 2] {
        [self.entries.address(), self.heap.as_ref().map_or(0, Buffer::address)]
    }
}

impl Column {
    pub fn new(values: Buffer, width: usize, encoding: Encoding) -> Self {
        Self { values, width, valid: None, encoding, range: None }
    }

    /// Its width and whether it has NULLs, as one number for a kernel.
    pub fn shape(&self) -> usize {
        self.width | if self.valid.is_some() { SHAPE_NULLS } else { 0 }
    }

    /// Its values, validity, base or heap, shape and dictionary, as a kernel is given them.
    pub fn words(&self) -> [u64; 5] {
        let [dictionary, base] = match &self.encoding {
            Encoding::Plain { .. } => [0, 0],
            Encoding::Distances { base } => [0, *base],
            Encoding::Offsets { heap, entries } => [entries, heap].map(|one| one.as_ref().map_or(0, Buffer::address)),
            Encoding::Codes(dictionary) => dictionary.words(),
        };
        [self.values.address(), self.valid.as_ref().map_or(0, Buffer::address), base, self.shape() as u64, dictionary]
    }

    pub fn text_words(&self) -> &[usize] {
        if let Encoding::Plain { text_words } = &self.encoding { text_words } else { &[] }
    }

    pub fn dictionary(&self) -> Option<&Arc<Dictionary>> {
        if let Encoding::Codes(dictionary) = &self.encoding { Some(dictionary) } else { None }
    }

    /// The bytes of its long text, if it is packed.
    pub fn heap(&self) -> Option<&Buffer> {
        match &self.encoding {
            Encoding::Offsets { heap, .. } => heap.as_ref(),
            Encoding::Codes(dictionary) => dictionary.heap.as_ref(),
            _ => None,
        }
    }

    /// All that a kernel reads of it.
    pub fn buffers(&self) -> impl Iterator<Item = &Buffer> {
        let entries = match &self.encoding {
            Encoding::Offsets { entries, .. } => entries.as_ref(),
            _ => self.dictionary().map(|dictionary| &dictionary.entries),
        };
        [Some(&self.values), self.valid.as_ref(), self.heap(), entries].into_iter().flatten()
    }

    /// Without a dictionary, which other columns may share.
    pub fn bytes(&self) -> usize {
        let heap = self.heap().filter(|_| matches!(self.encoding, Encoding::Offsets { .. }));
        [Some(&self.values), self.valid.as_ref(), heap].into_iter().flatten().map(Buffer::bytes).sum()
    }
}
