//! Maps: partitioning by row position, as in the distributed arrays of HPC.

use std::fmt;
use std::ops::Range;

use datafusion::common::plan_err;
use datafusion::error::Result;
use serde::{Deserialize, Serialize};

use crate::partition_count::check_count;

/// Assigns rows to ranks by their positions. Rank `r` has partition `r`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[must_use]
pub struct Map {
    ranks: usize,
    /// The rows in a block, or `None` for one block on each rank.
    block: Option<u64>,
    pub(crate) before: u64,
    pub(crate) after: u64,
}

impl Map {
    /// One run of rows for each rank. Of `n` rows each gets `n / ranks`, and the first `n % ranks` one more.
    pub fn block(ranks: usize) -> Self {
        Self { ranks, block: None, before: 0, after: 0 }
    }

    /// Row `i` is on rank `i % ranks`.
    pub fn cyclic(ranks: usize) -> Self {
        Self::block_cyclic(ranks, 1)
    }

    /// Row `i` is on rank `(i / block) % ranks`.
    pub fn block_cyclic(ranks: usize, block: u64) -> Self {
        Self { block: Some(block), ..Self::block(ranks) }
    }

    /// Lets a function also see this many rows before and after each block. They are not duplicated in the frame.
    pub fn overlap(self, before: u64, after: u64) -> Self {
        Self { before, after, ..self }
    }

    /// Its ranks, the rows in a block unless each rank has one, and its overlap before and after.
    #[doc(hidden)]
    pub fn fields(&self) -> (usize, Option<u64>, u64, u64) {
        (self.ranks, self.block, self.before, self.after)
    }

    /// How many ranks there are.
    pub fn ranks(&self) -> usize {
        self.ranks
    }

    /// The rank that has the row at `position`, in a frame of `rows` rows. `None` if there is no such row.
    pub fn rank_of(&self, position: u64, rows: u64) -> Option<usize> {
        (position < rows && self.check().is_ok()).then(|| SizedMap { map: *self, rows }.rank_of(position))
    }

    /// Fails unless it can be used.
    #[doc(hidden)]
    pub fn check(&self) -> Result<()> {
        check_count(self.ranks)?;
        if self.block == Some(0) { plan_err!("a map's blocks must have at least one row") } else { Ok(()) }
    }
}

impl fmt::Display for Map {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.block {
            None => write!(f, "block map over {} ranks", self.ranks),
            Some(1) => write!(f, "cyclic map over {} ranks", self.ranks),
            Some(block) => write!(f, "block-cyclic map of {block} rows over {} ranks", self.ranks),
        }?;
        if (self.before, self.after) == (0, 0) {
            Ok(())
        } else {
            write!(f, ", overlap {} and {}", self.before, self.after)
        }
    }
}

/// A map with the frame's number of rows. Blocks are numbered in row order, and block `b` is on rank `b % ranks`.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[allow(missing_docs)]
pub struct SizedMap {
    pub map: Map,
    pub rows: u64,
}

#[allow(missing_docs)]
impl SizedMap {
    /// Whether reading the partitions one after the other gives the rows in order.
    pub fn is_in_order(&self) -> bool {
        self.map.ranks == 1 || self.map.block.is_none_or(|block| block.saturating_mul(self.ranks()) >= self.rows)
    }

    pub fn has_overlap(&self) -> bool {
        (self.map.before, self.map.after) != (0, 0)
    }

    pub fn is_one_block_each(&self) -> bool {
        self.map.block.is_none()
    }

    pub fn places_rows_like(&self, other: &Map) -> bool {
        (self.map.ranks, self.map.block) == (other.ranks, other.block)
    }

    fn ranks(&self) -> u64 {
        self.map.ranks as u64
    }

    fn start_of(&self, block: u64) -> u64 {
        match self.map.block {
            Some(size) => block.saturating_mul(size).min(self.rows),
            None if block >= self.ranks() => self.rows,
            None => block * (self.rows / self.ranks()) + block.min(self.rows % self.ranks()),
        }
    }

    fn block_of(&self, position: u64) -> u64 {
        if let Some(size) = self.map.block {
            return position / size;
        }
        let (size, longer) = (self.rows / self.ranks(), self.rows % self.ranks());
        if position < longer * (size + 1) { position / (size + 1) } else { (position - longer) / size }
    }

    pub fn rank_of(&self, position: u64) -> usize {
        (self.block_of(position) % self.ranks()) as usize
    }

    /// How many rows `rank` has.
    pub fn rows_of(&self, rank: usize) -> u64 {
        let rank = rank as u64;
        let Some(size) = self.map.block else { return self.start_of(rank + 1) - self.start_of(rank) };
        let round = size.saturating_mul(self.ranks());
        self.rows / round * size + (self.rows % round).saturating_sub(rank.saturating_mul(size)).min(size)
    }

    /// The positions of each non-empty block of `rank`.
    pub fn blocks(self, rank: usize) -> impl Iterator<Item = Range<u64>> + Send {
        let blocks = (rank as u64..).step_by(self.map.ranks);
        blocks.map(move |block| self.start_of(block)..self.start_of(block + 1)).take_while(|block| !block.is_empty())
    }

    /// The positions that a function sees before and after `block`.
    pub fn around(&self, block: &Range<u64>) -> [Range<u64>; 2] {
        [
            block.start.saturating_sub(self.map.before)..block.start,
            block.end..block.end.saturating_add(self.map.after).min(self.rows),
        ]
    }

    /// The ranks whose overlap includes the row at `position`, each listed once.
    pub fn overlapping_ranks(&self, position: u64) -> impl Iterator<Item = usize> + use<> {
        let (own_block, ranks) = (self.block_of(position), self.ranks());
        let first = self.block_of(position.saturating_sub(self.map.after)).max(own_block.saturating_sub(ranks));
        let last = self.block_of(position.saturating_add(self.map.before).min(self.rows - 1)).min(own_block + ranks);
        let later = (own_block + 1..=last).filter(move |block| !(first + ranks..own_block + ranks).contains(block));
        let is_twice = move |block: &u64| *block == own_block + ranks && first + ranks == own_block;
        (first..own_block).chain(later.filter(move |block| !is_twice(block))).map(move |block| (block % ranks) as usize)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_block_map_gives_the_remainder_to_the_first_ranks() {
        let ranks: Vec<_> = (0..10).filter_map(|position| Map::block(4).rank_of(position, 10)).collect();
        assert_eq!(ranks, [0, 0, 0, 1, 1, 1, 2, 2, 3, 3]);
        assert_eq!(Map::block(4).rank_of(10, 10), None);
    }

    #[test]
    fn a_block_cyclic_map_takes_turns() {
        let mapped = SizedMap { map: Map::block_cyclic(2, 3), rows: 11 };
        assert_eq!(mapped.blocks(0).collect::<Vec<_>>(), [0..3, 6..9]);
        assert_eq!(mapped.blocks(1).collect::<Vec<_>>(), [3..6, 9..11]);
        assert!(!mapped.is_in_order());
        assert!(SizedMap { rows: 6, ..mapped }.is_in_order());
    }

    #[test]
    fn a_row_goes_to_each_rank_whose_overlap_has_it_once() {
        for map in [Map::block(3), Map::cyclic(2), Map::cyclic(4), Map::block_cyclic(3, 2)] {
            for (before, after) in [(0, 1), (2, 0), (3, 3), (20, 20)] {
                let mapped = SizedMap { map: map.overlap(before, after), rows: 13 };
                for position in 0..13 {
                    let sees = |rank: &usize| {
                        mapped
                            .blocks(*rank)
                            .flat_map(|block| mapped.around(&block))
                            .any(|rows| rows.contains(&position))
                    };
                    let mut found: Vec<_> = mapped.overlapping_ranks(position).collect();
                    found.sort_unstable();
                    assert_eq!(found, (0..map.ranks()).filter(sees).collect::<Vec<_>>(), "{mapped:?}, row {position}");
                }
            }
        }
    }
}
