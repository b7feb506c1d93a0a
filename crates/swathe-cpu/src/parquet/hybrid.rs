//! Parquet's hybrid of run-length encoding and bit-packing, which stores dictionary codes, booleans and NULL flags.

use std::ops::Range;

use bytes::Bytes;
use datafusion::arrow::array::BooleanBufferBuilder;
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::error::Result;

use super::damaged;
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

    /// Keeps the rows whose entry in `facts` passes. The loop does not branch on that.
    #[inline(always)]
    pub fn keep<T: Copy>(&mut self, facts: &[T], passes: impl Fn(T) -> bool) {
        let (mut kept, mut count) = (vec![0; self.len()], 0);
        let mut consider = |(row, fact): (u32, &T)| {
            kept[count] = row;
            count += usize::from(passes(*fact));
        };
        match self {
            Self::All(range) => range.clone().zip(facts).for_each(&mut consider),
            Self::Listed(rows) => rows.iter().copied().zip(facts).for_each(&mut consider),
        }
        if count < kept.len() {
            kept.truncate(count);
            *self = Self::Listed(kept);
        }
    }
}

#[derive(Clone, Copy)]
enum Content {
    Repeated(u32),
    /// The numbers are bit-packed, starting at this byte offset.
    Packed(u32),
}

struct Run {
    start: u32,
    end: u32,
    content: Content,
}

pub(super) struct Hybrid {
    bytes: Bytes,
    width: usize,
    runs: Vec<Run>,
}

impl Hybrid {
    /// Finds the runs of the first `count` numbers.
    pub fn new(bytes: Bytes, width: usize, count: u32) -> Result<Self> {
        let (mut runs, mut at, mut start) = (Vec::new(), 0, 0);
        while start < count {
            let rest = bytes.get(at..).filter(|_| width <= 32).unwrap_or_default();
            let length = rest.iter().take(5).position(|byte| byte & 0x80 == 0).ok_or_else(|| damaged("a run"))? + 1;
            let header = rest[..length].iter().rev().fold(0, |header, byte| header << 7 | u64::from(byte & 0x7F));
            at += length;
            let is_packed = header & 1 == 1;
            let numbers = (if is_packed { header / 2 * 8 } else { header / 2 }).min((count - start).into()) as usize;
            let size = if is_packed { numbers * width } else { width }.div_ceil(8);
            let body = bytes.get(at..at + size).ok_or_else(|| damaged("a run"))?;
            let content = match is_packed {
                true => Content::Packed(at as u32),
                false => Content::Repeated(body.iter().rev().fold(0, |number, byte| number << 8 | u32::from(*byte))),
            };
            runs.push(Run { start, end: start + numbers as u32, content });
            (at, start) = (at + size, start + numbers as u32);
        }
        Ok(Self { bytes, width, runs })
    }

    /// Wraps `count` packed bits that have no run headers.
    pub fn of_bits(bytes: Bytes, count: u32) -> Result<Self> {
        let runs = vec![Run { start: 0, end: count, content: Content::Packed(0) }];
        (bytes.len() * 8 >= count as usize).then_some(Self { bytes, width: 1, runs }).ok_or_else(|| damaged("a page"))
    }

    pub fn is_all(&self, number: u32) -> bool {
        self.runs.iter().all(|run| matches!(run.content, Content::Repeated(repeated) if repeated == number))
    }

    /// All the numbers, if they have one bit each.
    pub fn bits(&self) -> BooleanBuffer {
        let mut bits = BooleanBufferBuilder::new(self.runs.last().map_or(0, |run| run.end as usize));
        for run in &self.runs {
            let count = (run.end - run.start) as usize;
            match run.content {
                Content::Repeated(number) => bits.append_n(count, number != 0),
                Content::Packed(at) => bits.append_packed_range(0..count, &self.bytes[at as usize..]),
            }
        }
        bits.finish()
    }

    /// Returns the numbers at `rows`, which are in ascending order. `base` is the row of the first stored number.
    pub fn get(&self, rows: &RowSelection, base: u32) -> Vec<u32> {
        let listed = match rows {
            RowSelection::All(range) => return self.range(range.start - base..range.end - base),
            RowSelection::Listed(listed) => listed,
        };
        let (Some(&first), Some(&last)) = (listed.first(), listed.last()) else { return Vec::new() };
        if listed.len() * 24 > (last - first) as usize {
            let all = self.range(first - base..last - base + 1);
            return listed.iter().map(|row| all[(row - first) as usize]).collect();
        }
        let mut run = self.runs.partition_point(|run| run.end <= first - base);
        let one = |row: &u32| {
            while self.runs[run].end <= row - base {
                run += 1;
            }
            match self.runs[run] {
                Run { content: Content::Repeated(number), .. } => number,
                Run { content: Content::Packed(at), start, .. } => {
                    unpack_one(&self.bytes[at as usize..], self.width, (row - base - start) as usize)
                }
            }
        };
        listed.iter().map(one).collect()
    }

    fn range(&self, range: Range<u32>) -> Vec<u32> {
        let mut numbers = vec![0; range.len()];
        let runs = self.runs[self.runs.partition_point(|run| run.end <= range.start)..].iter();
        for run in runs.take_while(|run| run.start < range.end) {
            let (from, to) = (run.start.max(range.start), run.end.min(range.end));
            let part = &mut numbers[(from - range.start) as usize..(to - range.start) as usize];
            match run.content {
                Content::Repeated(number) => part.fill(number),
                Content::Packed(at) => {
                    unpack(&self.bytes[at as usize..], self.width, (from - run.start) as usize, part)
                }
            }
        }
        numbers
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Four fives, and then 0 to 7 packed in three bits each.
    const RUNS: &[u8] = &[8, 5, 3, 0b1000_1000, 0b1100_0110, 0b1111_1010];

    #[test]
    fn reads_repeated_and_packed_runs() {
        let numbers = Hybrid::new(Bytes::from_static(RUNS), 3, 12).unwrap();
        assert_eq!(numbers.get(&RowSelection::All(0..12), 0), [5, 5, 5, 5, 0, 1, 2, 3, 4, 5, 6, 7]);
        assert_eq!(numbers.get(&RowSelection::Listed(vec![103, 104, 111]), 100), [5, 0, 7]);
    }

    #[test]
    fn refuses_a_truncated_run() {
        assert!(Hybrid::new(Bytes::from_static(&RUNS[..5]), 3, 12).is_err());
    }
}
