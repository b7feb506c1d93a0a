//! Puts a table's rows in order, with `kernels/sort.cu` and `kernels/radix.cu`.
//!
//! | The rows are | They get |
//! |---|---|
//! | Many, and few are wanted | A radix select on the first key, and a merge sort of those that it leaves |
//! | Many, with keys of fixed width | A radix sort |
//! | Any others | A merge sort |

use super::counts::Counts;
use super::fixed_kernels::FixedKernels;
use super::table::Table;
use crate::abi::{KEY_DECIMAL, KEY_DESCENDING, KEY_IS_NULL, KEY_NULLS_FIRST, KEY_TEXT, SELECT_BINS};
use crate::cuda::{Buffer, Column, Stream};
use crate::error::GpuResult;
use crate::ir::{Sort, ValueRange};
use crate::support::ValueKind;
use crate::tuning::sizes;

const ITEM_BYTES: usize = 16;
const MAX_RADIX_KEYS: usize = 8;
/// A select has to leave at most one row in this many.
const SELECT_GAIN: usize = 8;
/// Each block of a radix pass reads the counts of all the others, so they are few.
const RADIX_BLOCKS_FOR_A_MULTIPROCESSOR: usize = 4;

/// The order of the rows of `table` that `by` wants. The keys are its last columns, and it has at least one row.
pub(crate) fn sort(stream: &Stream, table: &Table, by: &Sort) -> GpuResult<Buffer> {
    let sorter = Sorter::new(stream, table, by)?;
    if table.rows >= sizes().radix_rows {
        if sorter.keep * SELECT_GAIN <= table.rows {
            let (chosen, rows) = sorter.select()?;
            return sorter.merge_sort(Some(&chosen), rows);
        }
        if let Some(fields) = sorter.fields() {
            return sorter.radix_sort(&fields);
        }
    }
    sorter.merge_sort(None, table.rows)
}

pub(super) struct Sorter<'a> {
    kernels: FixedKernels<'a>,
    table: &'a Table,
    pub keys: Vec<(&'a Column, usize)>,
    keep: usize,
}

/// Some bits of a radix sort's word, as `pack_fields` takes them.
struct Field {
    words: [u64; 5],
    bits: u32,
}

impl<'a> Sorter<'a> {
    pub fn new(stream: &'a Stream, table: &'a Table, by: &Sort) -> GpuResult<Self> {
        let flags = by.keys.iter().zip(&by.key_kinds).map(|(key, kind)| {
            let flag = |set: bool, flag: usize| if set { flag } else { 0 };
            flag(key.options.descending, KEY_DESCENDING)
                | flag(key.options.nulls_first, KEY_NULLS_FIRST)
                | flag(kind.is_text(), KEY_TEXT)
                | flag(matches!(kind, ValueKind::Decimal { .. }), KEY_DECIMAL)
        });
        let keys = table.columns.values().skip(table.columns.len() - by.keys.len()).zip(flags).collect();
        Ok(Self { kernels: FixedKernels::of_sorts(stream)?, table, keys, keep: by.end.min(table.rows) })
    }

    pub fn launch(&self, kernel: &str, blocks: usize, words: &[u64], buffers: &[&Buffer]) -> GpuResult {
        self.kernels.launch(kernel, blocks, words, self.table.buffers().chain(buffers.iter().copied()))
    }

    /// The arguments for `rows`, with zeros where a kernel has its own.
    pub fn words(&self, rows: usize, chosen: Option<&Buffer>) -> Vec<u64> {
        let (keep, keys) = (self.keep as u64, self.keys.len() as u64);
        let mut words = vec![0, 0, rows as u64, 0, keep, keys, chosen.map_or(0, Buffer::address), 0, 0];
        words.extend(self.keys.iter().flat_map(|(key, flags)| [key.words()[0], key.words()[1], *flags as u64]));
        words
    }

    fn merge_sort(&self, chosen: Option<&Buffer>, rows: usize) -> GpuResult<Buffer> {
        let (stream, tile, mut words) = (self.kernels.stream, sizes().sort_tile, self.words(rows, chosen));
        let mut items = stream.allocate(rows * ITEM_BYTES)?;
        let mut merged = stream.allocate(if rows > tile { items.bytes() } else { 0 })?;
        words[0] = items.address();
        self.launch("sort_tiles", stream.blocks(rows, tile), &words, &[&items, chosen.unwrap_or(&items)])?;
        let mut run = tile;
        while run < rows {
            (words[0], words[1], words[3]) = (items.address(), merged.address(), run as u64);
            let shares = rows.div_ceil(2 * run) * self.keep.min(2 * run).div_ceil(sizes().merge_rows);
            self.launch("merge_runs", self.kernels.blocks(shares), &words, &[&items, &merged])?;
            (items, merged, run) = (merged, items, 2 * run);
        }
        Ok(items)
    }

    /// The rows that may be among those that are wanted, and their number.
    fn select(&self) -> GpuResult<(Buffer, usize)> {
        let (stream, rows, (key, flags)) = (self.kernels.stream, self.table.rows, self.keys[0]);
        let (histograms, counts) = (stream.zeroed(2 * 4 * SELECT_BINS)?, Counts::new(stream)?);
        let chosen = stream.allocate(4 * rows)?;
        let sign = if flags & KEY_DECIMAL == 0 { 0 } else { 1 << 63 };
        let [least, most] =
            key.range.map_or([0, u64::MAX], |range| [range.least, range.most].map(|end| end as u64 ^ sign));
        let mut words = self.words(rows, Some(&chosen));
        (words[0], words[1]) = (histograms.address(), counts.0.address());
        (words[7], words[8]) = if flags & KEY_DESCENDING == 0 { (least, most) } else { (!most, !least) };
        for (kernel, digit) in [("count_leading_digit", 0), ("count_leading_digit", 1), ("choose_rows", 0)] {
            words[3] = digit;
            self.launch(kernel, stream.blocks(rows, 4 * SELECT_BINS), &words, &[&histograms, &counts.0, &chosen])?;
        }
        Ok((chosen, counts.read(stream, self.keep)?.rows))
    }

    /// `None` if a key is text, or too wide.
    fn fields(&self) -> Option<Vec<Field>> {
        let mut fields = Vec::new();
        for &(key, flags) in &self.keys {
            let whole_word = (flags & (KEY_TEXT | KEY_DECIMAL) == 0).then_some(ValueRange::new(0, u64::MAX.into()));
            let (range, [values, valid, ..]) = (key.range.or(whole_word)?, key.words());
            let field = |flags: usize, bits: u32| Field {
                words: [values, valid, flags as u64, range.least as u64, bits.into()],
                bits,
            };
            fields.extend(key.valid.is_some().then(|| field(flags | KEY_IS_NULL, 1)));
            fields.push(field(flags, range.span().max(1).ilog2() + 1));
        }
        (self.keys.len() <= MAX_RADIX_KEYS).then_some(fields)
    }

    fn radix_sort(&self, mut fields: &[Field]) -> GpuResult<Buffer> {
        let (stream, rows, threads) = (self.kernels.stream, self.table.rows, sizes().block_threads);
        let blocks =
            stream.blocks(rows, 16 * threads).min(RADIX_BLOCKS_FOR_A_MULTIPROCESSOR * stream.gpu.multiprocessors);
        let digit_counts = stream.allocate(blocks * (threads / 32 + 1) * 256 * 4)?;
        let (mut items, mut moved) = (stream.allocate(rows * ITEM_BYTES)?, stream.allocate(rows * ITEM_BYTES)?);
        let bits = |fields: &[Field]| fields.iter().map(|field| field.bits).sum::<u32>();
        let mut has_rows = false;
        while let Some(first) = (0..fields.len()).find(|&first| bits(&fields[first..]) <= u64::BITS) {
            let word;
            (fields, word) = fields.split_at(first);
            let mut words = vec![items.address(), 0, rows as u64, has_rows.into(), 0, word.len() as u64, 0, 0, 0];
            words.extend(word.iter().flat_map(|field| field.words));
            self.launch("pack_fields", self.kernels.blocks(rows), &words, &[&items])?;
            has_rows = true;
            for byte in 0..bits(word).div_ceil(8) {
                let words = [items.address(), moved.address(), rows as u64, byte.into(), 0, 0, digit_counts.address()];
                for kernel in ["count_digits", "move_by_digit"] {
                    self.launch(kernel, blocks, &words, &[&items, &moved, &digit_counts])?;
                }
                (items, moved) = (moved, items);
            }
        }
        Ok(items)
    }
}
