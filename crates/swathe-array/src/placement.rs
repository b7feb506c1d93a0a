//! Where each element is, by a map or in plain blocks, and what passes from one placement to another.
//!
//! An array with a map is held *packed*: along each axis its indices are sorted by rank, so that a rank's part is one block.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use swathe_partition::{Map, SizedMap};

use crate::grid::{Edges, Grid};
use crate::region::{Region, unravel};

/// Some positions along an axis, in order.
pub(crate) type Runs = Vec<Range<usize>>;

pub(crate) fn length_of(runs: &Runs) -> usize {
    runs.iter().map(Range::len).sum()
}

pub(crate) fn sized(map: Map, len: usize) -> SizedMap {
    SizedMap { map, rows: len as u64 }
}

/// The packed position at which each rank's part starts, and then the length of the axis.
fn rank_starts(map: Map, len: usize) -> Vec<usize> {
    let ends = (0..map.ranks()).scan(0, |end, rank| {
        *end += sized(map, len).rows_of(rank) as usize;
        Some(*end)
    });
    [0].into_iter().chain(ends).collect()
}

/// The number of ranks along each axis. Ranks are numbered in C order.
pub(crate) fn rank_grid(maps: &[Map]) -> Vec<usize> {
    maps.iter().map(Map::ranks).collect()
}

/// The region of a packed array that is the part of `rank`.
pub(crate) fn part_of(maps: &[Map], shape: &[usize], rank: usize) -> Region {
    let own = |((map, len), at): ((&Map, &usize), usize)| {
        let starts = rank_starts(*map, *len);
        (starts[at]..starts[at + 1]).into()
    };
    maps.iter().zip(shape).zip(unravel(rank, &rank_grid(maps))).map(own).collect()
}

/// How one axis is ordered and cut.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct AxisPlacement {
    edges: Edges,
    /// The length of the runs that the ranks take in turn, and the ranks' starts. `None` if packing keeps the order.
    turns: Option<(usize, Vec<usize>)>,
}

impl AxisPlacement {
    /// The index in the array of a packed position, and how many from there on stay neighbours.
    fn unpack(&self, position: usize) -> (usize, usize) {
        let Some((run, starts)) = &self.turns else { return (position, usize::MAX) };
        let rank = starts.partition_point(|start| *start <= position) - 1;
        let own = position - starts[rank];
        ((own / run * (starts.len() - 1) + rank) * run + own % run, run - own % run)
    }

    /// The reverse.
    fn pack(&self, index: usize) -> (usize, usize) {
        let Some((run, starts)) = &self.turns else { return (index, usize::MAX) };
        let (turn, ranks) = (index / run, starts.len() - 1);
        (starts[turn % ranks] + turn / ranks * run + index % run, run - index % run)
    }

    /// Each block of `other` that shares elements with this one's `block`, and their positions within `block`. Both sides
    /// list the shared elements in the same order, which is the array's.
    pub fn shared_with(&self, block: usize, other: &Self) -> Vec<(usize, Runs)> {
        let (own, mut shared) = (self.edges.block(block), vec![Runs::new(); other.edges.count()]);
        let mut at = 0;
        while at < own.len() {
            let (index, here) = self.unpack(own.start + at);
            let (position, there) = other.pack(index);
            let theirs = other.edges.block_of(position);
            let end = at + here.min(there).min(own.len() - at).min(other.edges.block(theirs).end - position);
            match shared[theirs].last_mut().filter(|run| run.end == at) {
                Some(run) => run.end = end,
                None => shared[theirs].push(at..end),
            }
            at = end;
        }
        shared.into_iter().enumerate().filter(|(_, runs)| !runs.is_empty()).collect()
    }
}

/// The placement of each axis.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Placement(pub Vec<AxisPlacement>);

impl Placement {
    pub fn plain(grid: &Grid) -> Self {
        Self(grid.0.iter().map(|edges| AxisPlacement { edges: edges.clone(), turns: None }).collect())
    }

    pub fn mapped(maps: &[Map], shape: &[usize]) -> Self {
        let axis = |(map, len): (&Map, &usize)| {
            let (starts, run) = (rank_starts(*map, *len), map.fields().1.filter(|_| !sized(*map, *len).is_in_order()));
            AxisPlacement { edges: starts.iter().copied().collect(), turns: run.map(|run| (run as usize, starts)) }
        };
        Self(maps.iter().zip(shape).map(axis).collect())
    }

    pub fn grid(&self) -> Grid {
        Grid(self.0.iter().map(|axis| axis.edges.clone()).collect())
    }

    /// Whether a packed array has its elements in the array's order.
    pub fn is_in_order(&self) -> bool {
        self.0.iter().all(|axis| axis.turns.is_none())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn packing_sorts_the_indices_by_rank() {
        for (ranks, run, len) in itertools::iproduct!(1..5, 1..4, 1..14) {
            let axis = &Placement::mapped(&[Map::block_cyclic(ranks, run as u64)], &[len]).0[0];
            let mut by_rank: Vec<_> = (0..len).collect();
            by_rank.sort_by_key(|index| index / run % ranks);
            assert_eq!((0..len).map(|position| axis.unpack(position).0).collect::<Vec<_>>(), by_rank);
            assert!(by_rank.iter().map(|index| axis.pack(*index).0).eq(0..len));
        }
    }
}
