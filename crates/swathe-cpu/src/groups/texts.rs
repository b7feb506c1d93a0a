//! Numbers the distinct values of one column of text or bytes.

use std::borrow::Cow;

use datafusion::arrow::array::{Array, ArrayRef, BinaryViewArray, ByteView, MAX_INLINE_VIEW_LEN};
use datafusion::arrow::buffer::{Buffer, NullBuffer};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::DataType;
use datafusion::error::Result;
use swathe_core::arrays::{as_views, is_text_or_bytes};

use super::slots::{Keys, Slots};
use crate::keys::{hashes, mix};
use crate::simd::prefetch;

/// Each block of text is twice the size of the last, within these bounds.
const BLOCK_BYTES: [usize; 2] = [1 << 10, 2 << 20];
/// No text has this view, since the unused bytes of a view are zero.
const NULL: u128 = 1 << 127;

pub(super) struct TextGroups {
    data_type: DataType,
    pub slots: Slots,
    stored: Stored,
}

/// The key of each group, as in an Arrow array of views.
#[derive(Default)]
struct Stored {
    views: Vec<u128>,
    blocks: Vec<Vec<u8>>,
    block_bytes: usize,
}

struct Lookup<'a> {
    rows: &'a BinaryViewArray,
    /// Those of `rows`, with [`NULL`] for a NULL.
    views: &'a [u128],
    stored: &'a mut Stored,
}

impl Stored {
    #[inline(always)]
    fn long_text(&self, view: u128) -> &[u8] {
        let ByteView { length, buffer_index, offset, .. } = view.into();
        &self.blocks[buffer_index as usize][offset as usize..][..length as usize]
    }
}

impl Keys for Lookup<'_> {
    const IS_INDIRECT: bool = true;

    #[inline(always)]
    fn are_equal(&self, row: usize, group: usize) -> bool {
        let (own, stored) = (self.views[row], self.stored.views[group]);
        match own as u32 <= MAX_INLINE_VIEW_LEN {
            true => own == stored,
            false => own as u64 == stored as u64 && self.rows.value(row) == self.stored.long_text(stored),
        }
    }

    #[inline(always)]
    fn add(&mut self, row: usize) {
        let (mut view, Stored { views, blocks, block_bytes }) = (self.views[row], &mut *self.stored);
        if view as u32 > MAX_INLINE_VIEW_LEN {
            let text = self.rows.value(row);
            if blocks.last().is_none_or(|block| block.len() + text.len() > block.capacity()) {
                blocks.push(Vec::with_capacity((*block_bytes).clamp(BLOCK_BYTES[0], BLOCK_BYTES[1]).max(text.len())));
                *block_bytes += blocks[blocks.len() - 1].capacity();
            }
            let last = blocks.len() - 1;
            view = ByteView::from(view).with_buffer_index(last as u32).with_offset(blocks[last].len() as u32).into();
            blocks[last].extend_from_slice(text);
        }
        views.push(view);
    }

    #[inline(always)]
    fn prefetch(&self, group: usize) {
        prefetch(&self.stored.views[group]);
    }

    #[inline(always)]
    fn prefetch_indirect(&self, group: usize) {
        let view = self.stored.views[group];
        if view as u32 > MAX_INLINE_VIEW_LEN {
            let text = self.stored.long_text(view);
            prefetch(&text[0]);
            prefetch(&text[text.len() - 1]);
        }
    }
}

impl TextGroups {
    /// Returns `None` for any other type than text or bytes.
    pub fn new(data_type: &DataType) -> Option<Self> {
        let empty = || Self { data_type: data_type.clone(), slots: Slots::default(), stored: Stored::default() };
        is_text_or_bytes(data_type).then(empty)
    }

    pub fn number(&mut self, column: &ArrayRef, groups: &mut Vec<usize>) -> Result<()> {
        let rows = as_views(column)?;
        let mut views = Cow::Borrowed(&rows.views()[..]);
        if let Some(nulls) = rows.nulls() {
            (!nulls.inner()).set_indices().for_each(|row| views.to_mut()[row] = NULL);
        }
        let mut hashes = hashes(std::slice::from_ref(column), 2)?;
        hashes.iter_mut().for_each(|hash| *hash = mix(*hash));
        self.slots.number(&hashes, &mut Lookup { rows: &rows, views: &views, stored: &mut self.stored }, groups);
        Ok(())
    }

    pub fn len(&self) -> usize {
        self.slots.groups()
    }

    pub fn bytes(&self) -> usize {
        self.slots.bytes() + size_of::<u128>() * self.stored.views.capacity() + self.stored.block_bytes
    }

    #[allow(unsafe_code)]
    pub fn into_keys(self) -> Result<ArrayRef> {
        let Stored { mut views, blocks, .. } = self.stored;
        let nulls = views.iter().position(|view| *view == NULL).map(|null| {
            views[null] = 0;
            (0..views.len()).map(|group| group != null).collect::<NullBuffer>()
        });
        let blocks = Vec::from_iter(blocks.into_iter().map(Buffer::from_vec));
        // SAFETY: each view is a valid array's, and a long one points to the copy of its bytes in `blocks`.
        let keys = unsafe { BinaryViewArray::new_unchecked(views.into(), blocks, nulls) };
        Ok(match self.data_type.is_string() {
            // SAFETY: the bytes are whole values of arrays of text.
            true => cast(&unsafe { keys.to_string_view_unchecked() }, &self.data_type)?,
            false => cast(&keys, &self.data_type)?,
        })
    }
}
