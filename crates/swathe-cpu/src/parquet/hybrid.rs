//! Parquet's hybrid of run-length encoding and bit-packing, which stores dictionary codes, booleans and NULL flags.

use std::ops::Range;

use bytes::Bytes;
use datafusion::arrow::array::BooleanBufferBuilder;
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::error::Result;

use super::damaged;
use crate::masks::{positions_of, selected};
use crate::simd::{unpack, unpack_one};

/// The positions of the selected rows.
#[derive(Clone, Debug)]
pub(super) enum RowSelection {
    All(Range<u32>),
    Listed(Vec<u32>),
}

impl RowSelection {
    pub fn len(&self) -> usize {
        match self {
            Self::All(range) => range.len(),
            Self::Listed(rows) => rows.len(),
        }
    }

    #[inline(always)]
    pub fn map<T>(&self, one: impl FnMut(u32) -> T) -> Vec<T> {
        match self {
            Self::All(range) => range.clone().map(one).collect(),
            Self::Listed(rows) => rows.iter().copied().map(one).collect(),
        }
    }

    /// Keeps the rows whose bits are set.
    pub fn keep(&mut self, passes: &BooleanBuffer) {
        if passes.has_false() {
            *self = Self::Listed(match self {
                Self::All(range) => positions_of(passes, range.start),
                Self::Listed(rows) => selected(rows, passes),
            });
        }
    }
}

#[derive(Clone, Copy)]
enum Content {
    Repeated(u32),
    /// The numbers are bit-packed, starting at this byte offset.
    Packed(usize),
}

#[derive(Clone, Copy)]
struct Run {
    start: u32,
    end: u32,
    content: Content,
    /// The byte offset of the run after it.
    next: usize,
}

const BEFORE_FIRST: Run = Run { start: 0, end: 0, content: Content::Repeated(0), next: 0 };
/// A repeated number is written this many times in one step, and the excess is dropped.
const SHORT_RUN: usize = 16;

/// Runs are parsed as they are read.
pub(super) struct Hybrid {
    bytes: Bytes,
    width: usize,
    count: u32,
    /// The runs in which the latest read started and ended. The next starts at or after one of them.
    latest: [Run; 2],
}

impl Hybrid {
    pub fn new(bytes: Bytes, width: usize, count: u32) -> Result<Self> {
        (width <= 32).then_some(Self { bytes, width, count, latest: [BEFORE_FIRST; 2] }).ok_or_else(|| damaged("a run"))
    }

    /// Wraps `count` packed bits that have no run headers.
    pub fn of_bits(bytes: Bytes, count: u32) -> Result<Self> {
        let latest = [Run { start: 0, end: count, content: Content::Packed(0), next: bytes.len() }; 2];
        (bytes.len() * 8 >= count as usize)
            .then_some(Self { bytes, width: 1, count, latest })
            .ok_or_else(|| damaged("a page"))
    }

    #[inline(always)]
    fn after(&self, run: &Run) -> Option<Run> {
        let (bytes, mut at) = (&self.bytes[..], run.next + 1);
        let mut header = u64::from(*bytes.get(run.next)?);
        if header >= 0x80 {
            let length = bytes[run.next..].iter().take(5).position(|byte| byte & 0x80 == 0)? + 1;
            at = run.next + length;
            header = bytes[run.next..at].iter().rev().fold(0, |header, byte| header << 7 | u64::from(byte & 0x7F));
        }
        let is_packed = header & 1 == 1;
        let numbers = (if is_packed { header / 2 * 8 } else { header / 2 }).min((self.count - run.end).into()) as usize;
        let next = at + if is_packed { numbers * self.width } else { self.width }.div_ceil(8);
        let content = match (is_packed, bytes.get(at..next)?) {
            (true, _) => Content::Packed(at),
            (false, body) => Content::Repeated(unpack_one(&bytes[at..], 8 * body.len(), 0)),
        };
        Some(Run { start: run.end, end: run.end + numbers as u32, content, next })
    }

    /// Moves `run` on until it has the number at `index`.
    #[inline(always)]
    fn seek(&self, run: &mut Run, index: u32) -> Result<()> {
        while run.end <= index {
            *run = self.after(run).ok_or_else(|| damaged("a run"))?;
        }
        Ok(())
    }

    fn start_at(&mut self, index: u32) -> Result<Run> {
        let mut run = self.latest.into_iter().rfind(|run| run.start <= index).unwrap_or(BEFORE_FIRST);
        self.seek(&mut run, index)?;
        self.latest[0] = run;
        Ok(run)
    }

    /// All the numbers, if they have one bit each. `None` if they are one run of ones.
    pub fn bits(self) -> Result<Option<BooleanBuffer>> {
        let (mut run, mut bits) = (self.latest[0], BooleanBufferBuilder::new(0));
        while bits.len() < self.count as usize {
            self.seek(&mut run, bits.len() as u32)?;
            let count = (run.end - run.start) as usize;
            match run.content {
                Content::Repeated(1) if count == self.count as usize => return Ok(None),
                Content::Repeated(number) => bits.append_n(count, number != 0),
                Content::Packed(at) => bits.append_packed_range(0..count, &self.bytes[at..]),
            }
        }
        Ok(Some(bits.finish()))
    }

    /// Returns the numbers at `rows`, which are in ascending order. `base` is the row of the first stored number.
    pub fn get(&mut self, rows: &RowSelection, base: u32) -> Result<Vec<u32>> {
        let listed = match rows {
            RowSelection::All(range) => return self.range(range.start - base..range.end - base),
            RowSelection::Listed(listed) => listed,
        };
        let (Some(&first), Some(&last)) = (listed.first(), listed.last()) else { return Ok(Vec::new()) };
        if listed.len() * 24 > (last - first) as usize {
            let all = self.range(first - base..last - base + 1)?;
            return Ok(listed.iter().map(|row| all[(row - first) as usize]).collect());
        }
        let (mut run, mut numbers) = (self.start_at(first - base)?, Vec::with_capacity(listed.len()));
        for row in listed {
            self.seek(&mut run, row - base)?;
            numbers.push(match run.content {
                Content::Repeated(number) => number,
                Content::Packed(at) => unpack_one(&self.bytes[at..], self.width, (row - base - run.start) as usize),
            });
        }
        self.latest[1] = run;
        Ok(numbers)
    }

    fn range(&mut self, range: Range<u32>) -> Result<Vec<u32>> {
        if range.is_empty() {
            return Ok(Vec::new());
        }
        let (mut run, mut numbers) = (self.start_at(range.start)?, Vec::with_capacity(range.len() + SHORT_RUN));
        let mut next = range.start;
        while next < range.end {
            self.seek(&mut run, next)?;
            let count = (run.end.min(range.end) - next) as usize;
            let length = numbers.len() + count;
            match run.content {
                Content::Repeated(number) if count <= SHORT_RUN => numbers.extend_from_slice(&[number; SHORT_RUN]),
                Content::Repeated(number) => numbers.resize(length, number),
                Content::Packed(at) => {
                    let first = (next - run.start) as usize;
                    unpack(&self.bytes[at..], self.width, first..first + count, &mut numbers);
                }
            }
            numbers.truncate(length);
            next += count as u32;
        }
        self.latest[1] = run;
        Ok(numbers)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Four fives, and then 0 to 7 packed in three bits each.
    const RUNS: &[u8] = &[8, 5, 3, 0b1000_1000, 0b1100_0110, 0b1111_1010];

    #[test]
    fn reads_repeated_and_packed_runs() {
        let mut numbers = Hybrid::new(Bytes::from_static(RUNS), 3, 12).unwrap();
        assert_eq!(numbers.get(&RowSelection::All(0..12), 0).unwrap(), [5, 5, 5, 5, 0, 1, 2, 3, 4, 5, 6, 7]);
        assert_eq!(numbers.get(&RowSelection::All(6..9), 0).unwrap(), [2, 3, 4]);
        assert_eq!(numbers.get(&RowSelection::Listed(vec![103, 104, 111]), 100).unwrap(), [5, 0, 7]);
    }

    #[test]
    fn refuses_a_truncated_run() {
        let mut numbers = Hybrid::new(Bytes::from_static(&RUNS[..5]), 3, 12).unwrap();
        assert!(numbers.get(&RowSelection::All(0..12), 0).is_err());
    }
}
