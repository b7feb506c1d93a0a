//! A join's build side, and its index. `kernels/probes.cu` describes the layout.

use super::counts::Counts;
use super::fixed_kernels::FixedKernels;
use super::table::{MAX_ROWS, Table};
use crate::abi::{INDEX_LIST, INDEX_MARKS, INDEX_MASK, INDEX_ROWS, INDEX_SPANS, INDEX_TABLE, INDEX_WORDS};
use crate::cuda::{Buffer, Column, Stream};
use crate::error::GpuResult;
use crate::ir::Join;

/// More keys than this are hashed into one, whatever their types.
pub(crate) const MAX_INTEGER_KEYS: usize = 8;

const SLOT_BYTES: usize = 16;
/// A dense index may span this many key words for each row that was read for it, and this many more.
const DENSE_WORDS_FOR_A_ROW: u128 = 32;
const DENSE_WORDS_ANYWAY: u128 = 1 << 16;

/// How a row that probes finds its candidates.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Lookup {
    /// Every row is one.
    #[default]
    Scan,
    /// By keys that are packed into a word, and need not be compared again.
    Packed,
    Hashed,
}

#[derive(Clone, Default)]
pub(crate) struct JoinIndex {
    pub lookup: Lookup,
    /// Whether a row that probes may have several candidates.
    pub repeats: bool,
    /// For each packed key, the least of its values and how many it spans.
    domains: Vec<[u64; 2]>,
    mask: u64,
    /// By their positions among the index's words.
    buffers: [Option<Buffer>; INDEX_WORDS],
}

/// The rows to make an index of.
pub(crate) struct IndexRequest<'a> {
    pub join: &'a Join,
    /// 64-bit columns: each key if they are all integers, and otherwise their hash.
    pub keys: Vec<&'a Column>,
    pub rows: usize,
    /// Set if a kernel is still counting the rows here. `rows` is then the most that there is room for.
    pub counting: Option<&'a Counts>,
    /// The rows that were read to find these.
    pub offered: usize,
}

impl IndexRequest<'_> {
    /// How many key words there can be, if the keys can be packed.
    fn packed_words(&self) -> Option<u128> {
        let words = self.keys.iter().try_fold(1_u128, |words, key| words.checked_mul(key.range?.span() + 1));
        words.filter(|&words| words < 1 << 63)
    }

    /// Whether all that a probe asks is if its key is there.
    fn only_tests(&self) -> bool {
        self.packed_words().is_some() && self.join.filter.is_none() && self.join.only_tests()
    }

    /// Enters the rows, and does not wait. `None` if that needs their number, and they are still being counted.
    pub fn start(&self, stream: &Stream, counts: &Counts) -> GpuResult<Option<JoinIndex>> {
        let bytes = |words: u128| words / 8 + if self.only_tests() { 0 } else { 4 * words };
        let is_dense = |&words: &u128| {
            words <= (DENSE_WORDS_FOR_A_ROW * self.offered as u128 + DENSE_WORDS_ANYWAY).min(MAX_ROWS as u128)
                && bytes(words) <= stream.gpu.free_memory() as u128 / 4
        };
        let mut index = JoinIndex { lookup: Lookup::Hashed, ..JoinIndex::default() };
        if self.packed_words().is_some() {
            let ranges = self.keys.iter().filter_map(|key| key.range);
            index.domains = ranges.map(|range| [range.least as u64, range.span() as u64 + 1]).collect();
            index.lookup = Lookup::Packed;
        }
        match self.packed_words().filter(is_dense).map(|words| words as usize) {
            Some(words) => {
                index.buffers[INDEX_TABLE] = Some(stream.zeroed(4 * words.div_ceil(32))?);
                index.buffers[INDEX_ROWS] = (!self.only_tests()).then(|| stream.allocate(4 * words)).transpose()?;
            }
            None if self.counting.is_some() => return Ok(None),
            None => {
                let slots = (2 * self.rows).next_power_of_two();
                (index.buffers[INDEX_TABLE], index.mask) = (Some(stream.zeroed(SLOT_BYTES * slots)?), slots as u64 - 1);
            }
        }
        self.launch(stream, "index_rows", &index, counts, None).map(|()| Some(index))
    }

    /// Gives the whole index. `started` is what [`Self::start`] gave, if it has run, and whether it found repeats.
    pub fn finish(&self, stream: &Stream, started: Option<(JoinIndex, bool)>) -> GpuResult<JoinIndex> {
        let scan = JoinIndex { repeats: self.rows > 1, ..JoinIndex::default() };
        let (mut index, repeats) = match started {
            _ if self.rows == 0 || self.keys.is_empty() => return Ok(scan),
            Some(started) => started,
            None => {
                let counts = Counts::new(stream)?;
                let index = self.start(stream, &counts)?.unwrap_or(scan);
                (index, !self.only_tests() && counts.read(stream, 0)?.repeats)
            }
        };
        let must_repeat = || self.packed_words().is_some_and(|words| words < self.offered as u128);
        index.repeats = !self.only_tests() && (repeats || stream.is_rehearsal() && must_repeat());
        if index.repeats {
            index.buffers[INDEX_SPANS] = Some(stream.zeroed(8 * self.rows)?);
            index.buffers[INDEX_LIST] = Some(stream.allocate(4 * self.rows)?);
            let (counts, ranks) = (Counts::new(stream)?, stream.allocate(4 * self.rows)?);
            for kernel in ["count_spans", "place_spans", "list_spans"] {
                self.launch(stream, kernel, &index, &counts, Some(&ranks))?;
            }
        }
        Ok(index)
    }

    fn launch(
        &self,
        stream: &Stream,
        kernel: &str,
        index: &JoinIndex,
        counts: &Counts,
        ranks: Option<&Buffer>,
    ) -> GpuResult {
        let mut words = vec![counts.0.address(), self.rows as u64, self.counting.is_some().into()];
        words.extend([
            ranks.map_or(0, Buffer::address),
            (index.lookup == Lookup::Packed).into(),
            self.keys.len() as u64,
        ]);
        words.extend(index.words());
        for (position, key) in self.keys.iter().enumerate() {
            words.extend(&key.words()[..2]);
            words.extend(index.domains.get(position).unwrap_or(&[0, 0]));
        }
        let keys = self.keys.iter().flat_map(|key| key.buffers());
        let held = index.buffers.iter().flatten().chain(keys).chain(ranks).chain([&counts.0]);
        let kernels = FixedKernels::new(stream)?;
        kernels.launch(kernel, kernels.blocks(self.rows), &words, held)
    }
}

impl JoinIndex {
    fn words(&self) -> [u64; INDEX_WORDS] {
        let mut words = self.buffers.each_ref().map(|buffer| buffer.as_ref().map_or(0, Buffer::address));
        words[INDEX_MASK] = self.mask;
        words
    }
}

/// What a probe reads.
#[derive(Clone, Default)]
pub(crate) struct BuildSide {
    pub table: Table,
    pub index: JoinIndex,
    /// Whether a filter or a join has dropped rows of it, so that many probes are likely to find none.
    pub is_reduced: bool,
}

impl BuildSide {
    /// Gives each row a byte that says whether it found a match.
    pub fn add_marks(&mut self, stream: &Stream) -> GpuResult {
        self.index.buffers[INDEX_MARKS] = Some(stream.zeroed(self.table.rows.max(1))?);
        Ok(())
    }

    pub fn marks(&self) -> Option<&Buffer> {
        self.index.buffers[INDEX_MARKS].as_ref()
    }

    /// The index's words, and then the domain of each packed key. A scan has the number of rows at `INDEX_ROWS`.
    pub fn words(&self) -> Vec<u64> {
        let mut words = [&self.index.words()[..], self.index.domains.as_flattened()].concat();
        if self.index.lookup == Lookup::Scan {
            words[INDEX_ROWS] = self.table.rows as u64;
        }
        words
    }

    pub fn buffers(&self) -> impl Iterator<Item = &Buffer> {
        self.table.buffers().chain(self.index.buffers.iter().flatten())
    }

    /// A copy on the device of `stream`.
    pub fn copy_to(&self, stream: &Stream) -> GpuResult<Self> {
        let mut copy = Self { table: self.table.copy_to(stream)?, ..self.clone() };
        for buffer in copy.index.buffers.iter_mut().flatten() {
            *buffer = stream.duplicate(buffer)?;
        }
        Ok(copy)
    }
}
