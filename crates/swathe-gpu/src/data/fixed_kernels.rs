//! The modules of the kernels that are the same for every query, and calls of those in `kernels/tables.cu`.

use std::ops::Range;
use std::sync::LazyLock;

use super::counts::Counts;
use super::table::Table;
use crate::abi;
use crate::cuda::{Arguments, Buffer, Kernels, Stream};
use crate::error::GpuResult;
use crate::kernel_sources::{KernelSources, kernel_sources};
use crate::support::MAX_KEYS;
use crate::tuning::sizes;

/// As many as a sort by the most keys takes.
const WORDS: usize = 9 + 3 * MAX_KEYS;
const TEXT_COLUMNS_AT_ONCE: usize = (WORDS - 4) / 2;

/// There are three modules, which compile side by side, and a query need not use all.
static TABLES: LazyLock<String> = LazyLock::new(|| module(true, |from| vec![&from.tables, &from.indexes]));
static SORTS: LazyLock<String> = LazyLock::new(|| module(true, |from| vec![&from.sort, &from.radix, &from.boundaries]));
static PAGES: LazyLock<String> = LazyLock::new(|| module(false, |from| vec![&from.decompress, &from.pages]));

fn module(is_lean: bool, files: fn(&KernelSources) -> Vec<&str>) -> String {
    abi::prelude(WORDS, sizes().block_threads, is_lean) + &files(kernel_sources()).join("\n")
}

pub(crate) struct FixedKernels<'a> {
    pub(super) stream: &'a Stream,
    kernels: Kernels,
}

impl<'a> FixedKernels<'a> {
    pub fn new(stream: &'a Stream) -> GpuResult<Self> {
        Ok(Self { stream, kernels: stream.kernels(&TABLES, sizes().block_threads)? })
    }

    pub(super) fn of_sorts(stream: &'a Stream) -> GpuResult<Self> {
        Ok(Self { stream, kernels: stream.kernels(&SORTS, sizes().block_threads)? })
    }

    pub fn of_pages(stream: &'a Stream) -> GpuResult<Self> {
        Ok(Self { stream, kernels: stream.kernels(&PAGES, sizes().block_threads)? })
    }

    /// `held` is what the addresses in `words` point into, and is kept alive for the launch.
    pub(super) fn launch<'b>(
        &self,
        kernel: &str,
        blocks: usize,
        words: &[u64],
        held: impl IntoIterator<Item = &'b Buffer>,
    ) -> GpuResult {
        let mut arguments = Arguments { words: words.to_vec(), held: held.into_iter().cloned().collect() };
        arguments.words.resize(WORDS, 0);
        self.stream.launch(&self.kernels, kernel, blocks, &arguments)
    }

    pub(super) fn blocks(&self, items: usize) -> usize {
        self.stream.blocks(items, self.kernels.threads)
    }

    /// Builds an aggregation's slots, for a table whose one column is groups, and that has room for `capacity` of them.
    pub fn enter_groups(&self, table: &Table, slots: &Buffer, capacity: usize) -> GpuResult {
        let (groups, mask) = (&table.columns[&0], 2 * capacity as u64 - 1);
        let words = [groups.values.address(), table.rows as u64, groups.width as u64 / 8, slots.address(), mask];
        self.launch("enter_groups", self.blocks(table.rows), &words, [slots, &groups.values])
    }

    /// Hashes each of `words`, and looks that up among the first `looked_up` of them, which is a power of two.
    pub fn look_up_words(&self, words: &Buffer, looked_up: usize, total: &Counts) -> GpuResult {
        let count = words.bytes() / 8;
        let arguments = [total.0.address(), words.address(), count as u64, looked_up as u64 - 1];
        self.launch("look_up_words", self.blocks(count), &arguments, [&total.0, words])
    }

    /// Runs one of the kernels that visit the long text in `rows`. They take `counts` and `heap`, a word, first.
    pub(super) fn each_text(
        &self,
        kernel: &str,
        (table, rows): (&Table, &Range<usize>),
        counts: &Counts,
        heap: u64,
    ) -> GpuResult {
        let mut places = Vec::new();
        for column in table.columns.values() {
            let start = column.values.address() + (rows.start * column.width) as u64;
            places.extend(column.text_words().iter().map(|&word| [start + 8 * word as u64, column.width as u64 / 8]));
        }
        places.chunks(TEXT_COLUMNS_AT_ONCE).try_for_each(|places| {
            let first = [counts.0.address(), heap, rows.len() as u64, places.len() as u64];
            let words = [&first[..], places.as_flattened()].concat();
            self.launch(kernel, self.blocks(rows.len()), &words, table.buffers().chain([&counts.0]))
        })
    }
}
