//! Where each element is, by a map or in plain blocks, and what passes from one placement to another.
//!
//! An array with a map is held *packed*: along each axis its indices are sorted by rank, so that a rank's part is one block.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use swathe_partition::{Map, SizedMap};

use crate::grid::{Edges, Grid};
use crate::region::{Region, unravel};
use crate::selection::{Runs, Selection};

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

    /// How many positions of a block have an index below `index`.
    fn count_below(&self, block: &Range<usize>, index: usize) -> usize {
        let Some((run, starts)) = &self.turns else { return index.clamp(block.start, block.end) - block.start };
        let (round, first) = (run * (starts.len() - 1), self.unpack(block.start).0);
        (index / round * run + (index % round).saturating_sub(first).min(*run)).min(block.len())
    }

    /// Each block of `other` that shares elements with this one's `block`, and their positions within `block`. Both sides
    /// list the shared elements in the same order, which is the array's.
    pub fn shared_with(&self, block: usize, other: &Self) -> Vec<(usize, Selection)> {
        let own = self.edges.block(block);
        let Some((run, starts)) = &other.turns else {
            // The other's blocks are ranges of indices, so each has one run of positions here.
            let (first, last) = (self.unpack(own.start).0, self.unpack(own.end - 1).0);
            let [start, end] = [other.edges.bounds().start.max(first), other.edges.bounds().end.min(last + 1)];
            let shared = (start < end).then(|| other.edges.touched(start..end)).into_iter().flatten().map(|theirs| {
                let indices = other.edges.block(theirs);
                (theirs, self.count_below(&own, indices.start)..self.count_below(&own, indices.end))
            });
            return shared.filter(|(_, run)| !run.is_empty()).map(|(theirs, run)| (theirs, vec![run].into())).collect();
        };
        // After a whole number of rounds of both maps, the same ranks follow again.
        let (own_run, own_ranks) = self.turns.as_ref().map_or((1, 1), |(run, starts)| (*run, starts.len() - 1));
        let rounds = num_integer::lcm((own_run * own_ranks) as u128, (run * (starts.len() - 1)) as u128);
        let period = (rounds / own_ranks as u128).min(own.len() as u128) as usize;
        let (mut shared, mut at) = (vec![Runs::new(); other.edges.count()], 0);
        while at < period {
            let (index, here) = self.unpack(own.start + at);
            let (position, there) = other.pack(index);
            let theirs = other.edges.block_of(position);
            let end = at + here.min(there).min(period - at);
            match shared[theirs].last_mut().filter(|run| run.end == at) {
                Some(run) => run.end = end,
                None => shared[theirs].push(at..end),
            }
            at = end;
        }
        let shared = shared.into_iter().enumerate().filter(|(_, runs)| !runs.is_empty());
        shared.map(|(theirs, runs)| (theirs, Selection::repeating(runs, period, own.len()))).collect()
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
    fn two_blocks_share_the_indices_that_both_have() {
        let maps = [Map::block(3), Map::cyclic(2), Map::cyclic(4), Map::block_cyclic(3, 2), Map::block_cyclic(2, 5)];
        for (from, to, len) in itertools::iproduct!(maps, maps, [1, 7, 30, 97]) {
            let [own, other] = [from, to].map(|map| Placement::mapped(&[map], &[len]).0.remove(0));
            for (block, positions) in own.edges.blocks().enumerate() {
                let mut found = vec![None; positions.len()];
                for (theirs, selection) in own.shared_with(block, &other) {
                    assert_eq!(selection.count(), selection.runs().flatten().count());
                    selection.runs().flatten().for_each(|at| assert_eq!(found[at].replace(theirs), None));
                }
                let owner = |position| to.rank_of(own.unpack(position).0 as u64, len as u64);
                assert_eq!(found, positions.map(owner).collect::<Vec<_>>(), "{from} to {to}");
            }
        }
    }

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
