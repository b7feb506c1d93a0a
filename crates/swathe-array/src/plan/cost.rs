//! What it takes to compute a block of a node from what is stored, and when storing the node is better.

use std::collections::HashMap;
use std::sync::Arc;

use super::usage::Usage;
use crate::graph::inputs_first;
use crate::node::{Node, Op};
use crate::region::{Span, size_of};
use crate::run::is_fused;

/// A node is stored once a block of it takes more steps than this, or calls nest deeper.
const MOST_STEPS: usize = 256;
/// Or more than this, if its views overlap. Otherwise each round of a stencil would multiply the work.
const MOST_STEPS_IN_STENCIL: usize = 3;
/// What a task may hold, and what is stored rather than computed for every block of a broadcast, in a thread's buffers.
const BUFFERS: usize = 4;

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Cost {
    steps: usize,
    depth: usize,
    /// How many blocks are in memory at once.
    blocks: usize,
}

impl Cost {
    /// `costs` has those of the nodes below, except for stored ones.
    pub fn of(node: &Arc<Node>, costs: &HashMap<u64, Self>) -> Self {
        let known = |input: &Arc<Node>| costs.get(&input.id).copied().unwrap_or(Self { blocks: 1, ..Self::default() });
        let most = |part: fn(Self) -> usize| node.inputs.iter().map(known).map(part).max().unwrap_or(0);
        let (steps, blocks) = match node.op {
            Op::Fill(_) | Op::Memory(_) => (0, 0),
            Op::Positions | Op::Stored(..) | Op::Shuffled(_) => (0, 1),
            Op::View(_) | Op::Concat(..) | Op::Rechunk => (most(|cost| cost.steps), most(|cost| cost.blocks)),
            Op::Elementwise(_) => {
                let (fused, operands): (Vec<_>, Vec<_>) =
                    inputs_first(std::slice::from_ref(node), is_fused).into_iter().partition(|node| is_fused(node));
                operands
                    .into_iter()
                    .map(known)
                    .fold((fused.len(), 0), |(steps, blocks), cost| (steps + cost.steps, blocks + cost.blocks))
            }
            _ => (1 + node.inputs.iter().map(|input| known(input).steps).sum::<usize>(), 1),
        };
        Self { steps, blocks, depth: 1 + most(|cost| cost.depth) }
    }

    pub fn calls_for_storing(self, node: &Node, usage: &Usage, needed: &[Span], buffer_bytes: usize) -> bool {
        let (room, block_bytes) =
            (buffer_bytes.saturating_mul(BUFFERS), node.grid.largest().saturating_mul(node.dtype.size()));
        self.steps.max(self.depth) > MOST_STEPS
            || (self.steps > MOST_STEPS_IN_STENCIL && usage.viewed > size_of(needed) / 2 * 3 + 1)
            || (self.steps > 0 && usage.is_repeated && node.bytes_of(needed) <= room)
            || (self.blocks > BUFFERS && block_bytes.saturating_mul(self.blocks) > room)
    }
}
