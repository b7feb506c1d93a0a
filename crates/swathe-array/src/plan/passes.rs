//! The passes that store a node's blocks: as they are, uploaded, shuffled, or from the ranks of `spmd`.

use std::sync::Arc;

use datafusion::error::Result;
use swathe_core::fail;
use swathe_partition::{KernelFunction, Lease, Map, Slice, TaskOrder};

use super::Planner;
use crate::Dense;
use crate::functions::message_schema;
use crate::graph::Roots;
use crate::grid::Grid;
use crate::node::{Node, Op, Shuffled};
use crate::placement::{Placement, part_of, rank_grid};
use crate::region::{Span, size_of};
use crate::run::{Job, Pieces, Work};

/// If there are more blocks than this, small ones are merged, up to the second.
const MANY_TASKS: usize = 1024;
const SMALL_BLOCK_BYTES: usize = 1 << 20;
const MAX_TASKS: usize = 1 << 22;
/// A shuffle has a piece for up to every pair of blocks. So it reads merged ones, if there are more than this.
const MANY_SHUFFLED_BLOCKS: usize = 64;

/// The blocks in which tasks compute `region` of a node that has `grid`.
pub(super) fn tasks_of(node: &Node, grid: &Grid, region: &[Span]) -> Grid {
    grid.clipped(region).coarsened(MANY_TASKS, SMALL_BLOCK_BYTES / node.dtype.size())
}

/// The one piece of each task.
pub(super) fn only_pieces(reports: Vec<Pieces>) -> Vec<Vec<Slice>> {
    reports.into_iter().flatten().map(|(_, slices)| slices).collect()
}

pub(super) fn read_from(node: &Node, grid: Grid, pieces: Vec<Vec<Slice>>, lease: Lease) -> Arc<Node> {
    node.like(Op::Stored(grid, Arc::new(pieces), lease), Vec::new())
}

impl Planner<'_> {
    pub(super) async fn pass(&self, roots: &[Arc<Node>], work: Work, tasks: usize) -> Result<Vec<Pieces>> {
        if tasks > MAX_TASKS {
            return fail!(
                LimitExceeded,
                "a step computes at most {MAX_TASKS} blocks, and this one has {tasks}; use larger chunks"
            );
        }
        let order = match work {
            Work::Deliver(..) => TaskOrder::InClient,
            Work::Eliminate(_) => TaskOrder::Cyclic,
            _ => TaskOrder::Contiguous,
        };
        self.lowering.run_kernel(Arc::new(Job { roots: Roots(roots.to_vec()), work }), tasks, order).await
    }

    pub(super) async fn stored(&self, node: &Arc<Node>, needed: &[Span]) -> Result<Arc<Node>> {
        let (grid, lease) = (tasks_of(node, &node.grid, needed), self.lowering.new_lease().await?);
        let reports =
            self.pass(std::slice::from_ref(node), Work::Keep(grid.clone(), lease.clone()), grid.count()).await?;
        Ok(read_from(node, grid, only_pieces(reports), lease))
    }

    pub(super) async fn uploaded(&self, node: &Node, values: &Dense, needed: &[Span]) -> Result<Arc<Node>> {
        let (grid, lease) = (tasks_of(node, &node.grid, needed), self.lowering.new_lease().await?);
        let (blocks, values) = (grid.clone(), values.clone());
        let pieces = self
            .lowering
            .upload(&lease, grid.count(), move |block| values.clone().slice(&blocks.block(block)).to_words())
            .await?;
        Ok(read_from(node, grid, pieces, lease))
    }

    /// Shuffles the `needed` part of `input` into the blocks of `grid`, as the values of `node`.
    pub(super) async fn rechunked(
        &self,
        node: &Node,
        input: &Arc<Node>,
        grid: &Grid,
        needed: &[Span],
    ) -> Result<Arc<Node>> {
        let from = input
            .grid
            .clipped(needed)
            .coarsened(MANY_SHUFFLED_BLOCKS, self.lowering.buffer_bytes() / node.dtype.size());
        self.shuffled(node, input, [from, tasks_of(node, grid, needed)].each_ref().map(Placement::plain)).await
    }

    pub(super) async fn shuffled(
        &self,
        node: &Node,
        input: &Arc<Node>,
        placements: [Placement; 2],
    ) -> Result<Arc<Node>> {
        let (lease, [from, to]) = (self.lowering.new_lease().await?, placements.clone());
        let reports = self
            .pass(std::slice::from_ref(input), Work::Scatter(placements, lease.clone()), from.grid().count())
            .await?;
        let pieces = (0..)
            .zip(reports)
            .flat_map(|(source, pieces)| pieces.into_iter().map(move |(target, slices)| ((source, target), slices)));
        Ok(node.like(Op::Shuffled(Arc::new(Shuffled { from, to, pieces: pieces.collect(), lease })), Vec::new()))
    }

    pub(super) async fn on_ranks(
        &self,
        node: &Node,
        function: &KernelFunction,
        maps: &[Map],
        grid: Grid,
    ) -> Result<Arc<Node>> {
        let (ranks, given) = (rank_grid(maps).iter().product(), self.lowering.new_lease().await?);
        let parts = only_pieces(self.pass(&node.inputs, Work::Parts(maps.to_vec(), given.clone()), ranks).await?);
        let (replies, _replied) = self.lowering.run_ranks(function, &message_schema(), parts).await?;
        drop(given);
        let (lease, result) = (self.lowering.new_lease().await?, node.like(Op::Positions, Vec::new()));
        let pieces = only_pieces(
            self.pass(&[result], Work::Returned(function.clone(), maps.to_vec(), replies, lease.clone()), ranks)
                .await?,
        );
        let has_elements = |(rank, _): &(usize, Vec<Slice>)| size_of(&part_of(maps, &node.shape, *rank)) > 0;
        Ok(read_from(
            node,
            grid,
            pieces.into_iter().enumerate().filter(has_elements).map(|(_, slices)| slices).collect(),
            lease,
        ))
    }
}
