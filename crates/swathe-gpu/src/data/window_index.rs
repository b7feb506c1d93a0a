//! What a window's functions read beside its sorted rows. `kernels/windows.cu` describes it.

use super::sort::Sorter;
use super::table::Table;
use crate::abi::TREE_FAN_OUT;
use crate::cuda::{Buffer, Stream};
use crate::error::GpuResult;
use crate::ir::Window;
use crate::tuning::sizes;

/// A block takes at least this many rows for each thread, since it then adds up the counts of all the blocks before it.
const ROWS_FOR_A_THREAD: usize = 8;

pub(crate) struct WindowIndex {
    numbers: Buffer,
    partition_starts: Buffer,
    group_starts: Buffer,
    /// It is not filled in here.
    pub tree: Buffer,
    rows: usize,
}

impl WindowIndex {
    /// `order` is that of all the rows of `table`.
    pub fn new(stream: &Stream, table: &Table, order: &Buffer, window: &Window) -> GpuResult<Self> {
        let (rows, mut sorter) = (table.rows, Sorter::new(stream, table, &window.sort)?);
        let state_words = if window.grouping.states.is_empty() { 0 } else { window.grouping.state_words() };
        let index = Self {
            numbers: stream.allocate(8 * rows)?,
            partition_starts: stream.allocate(4 * (rows + 1))?,
            group_starts: stream.allocate(4 * (rows + 1))?,
            tree: stream.allocate(8 * state_words * Self::levels(rows).sum::<usize>())?,
            rows,
        };
        let blocks = stream.blocks(rows, ROWS_FOR_A_THREAD * sizes().block_threads);
        let totals = stream.allocate(8 * blocks)?;
        sorter.keys.truncate(window.partition_keys + window.order_keys);
        let mut words = sorter.words(rows, None);
        (words[0], words[1], words[3]) = (order.address(), index.numbers.address(), window.partition_keys as u64);
        (words[4], words[7], words[8]) =
            (totals.address(), index.partition_starts.address(), index.group_starts.address());
        for kernel in ["flag_boundaries", "number_boundaries"] {
            sorter.launch(kernel, blocks, &words, &[&index.buffers()[..], &[order, &totals]].concat())?;
        }
        Ok(index)
    }

    /// The nodes in each level of a tree over `rows`, from the leaves up.
    pub fn levels(rows: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(rows), |nodes| Some(nodes / TREE_FAN_OUT)).take_while(|nodes| *nodes > 0)
    }

    pub fn buffers(&self) -> [&Buffer; 4] {
        [&self.numbers, &self.partition_starts, &self.group_starts, &self.tree]
    }

    pub fn words(&self) -> [u64; 5] {
        let [numbers, partitions, groups, tree] = self.buffers().map(Buffer::address);
        [numbers, partitions, groups, tree, self.rows as u64]
    }
}
