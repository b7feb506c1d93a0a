//! How a result uses each node of its graph, and so which nodes must be stored. It runs nothing.

use std::collections::HashMap;
use std::sync::Arc;

use itertools::Itertools;

use crate::node::{Node, Op};
use crate::region::{Region, hull, size_of, whole};

/// Blocks are shuffled if taking new ones from them as they are would read them more often than this.
const MOST_READS: f64 = 4.0;

#[derive(Clone, Debug, Default)]
pub(super) struct Usage {
    /// A region that has all that is needed of it. `None` if nothing is.
    pub needed: Option<Region>,
    /// Whether some of its values cost as much to get as the blocks that they are in.
    pub has_blocks: bool,
    /// Whether any of its blocks may be asked for more than once.
    pub is_reread: bool,
    /// Whether that is once for each block of a broadcast or a product.
    pub is_repeated: bool,
    /// How many elements all its views need together. In a stencil that is several times its own.
    pub viewed: usize,
    /// Whether a pass of its own computes it.
    pub is_stored: bool,
    readers: usize,
}

fn repeats(node: &Node, input: usize) -> bool {
    let counts = node.grid.counts();
    match &node.op {
        Op::View(view) => (0..counts.len()).any(|axis| counts[axis] > 1 && !view.shown_axes().contains(&axis)),
        Op::Matmul(..) => counts[counts.len() - 1 - input] > 1,
        _ => false,
    }
}

/// Whether a node reads across the blocks of its first input.
fn cuts_blocks(node: &Node) -> bool {
    match &node.op {
        Op::Rechunk => node.inputs[0].grid.reads_for(&node.grid) > 1.0,
        Op::Call(call) => call.overlap.iter().any(|overlap| *overlap != (0, 0)),
        Op::Reshape => true,
        _ => false,
    }
}

/// The usage of each of `nodes`, which come after their inputs, if all of the last is wanted.
pub(super) fn usage_of(nodes: &[&Arc<Node>], has_workers: bool) -> HashMap<u64, Usage> {
    let mut usages = HashMap::<u64, Usage>::new();
    for node in nodes {
        let has_blocks = match node.op {
            Op::Fill(_) | Op::Positions | Op::Random(..) => false,
            Op::Memory(_) => has_workers,
            Op::View(_) | Op::Elementwise(_) | Op::Concat(..) | Op::Rechunk => {
                node.inputs.iter().any(|input| usages[&input.id].has_blocks)
            }
            _ => true,
        };
        let is_wanted = nodes.last().is_some_and(|root| root.id == node.id) && node.size() > 0;
        usages.insert(node.id, Usage { has_blocks, needed: is_wanted.then(|| whole(&node.shape)), ..Usage::default() });
    }
    for node in nodes.iter().rev() {
        let mut own = usages[&node.id].clone();
        let Some(needed) = &own.needed else { continue };
        own.is_stored = match node.op {
            Op::Reduce(_) | Op::Redistribute(..) | Op::Solve | Op::Spmd(..) => true,
            Op::Rechunk => {
                own.has_blocks && node.inputs[0].grid.clipped(needed).reads_for(&node.grid.clipped(needed)) > MOST_READS
            }
            Op::Matmul(..) | Op::Fft(_) | Op::Call(_) => own.is_reread,
            _ => false,
        };
        let is_shuffle = own.is_stored && matches!(node.op, Op::Rechunk);
        let rereads = (own.is_reread && !own.is_stored) || (cuts_blocks(node) && !is_shuffle);
        // An elementwise node reads an input once, however often it names it.
        let inputs = node
            .inputs
            .iter()
            .enumerate()
            .unique_by(|(at, input)| (input.id, *at * usize::from(!matches!(node.op, Op::Elementwise(_)))));
        for (at, input) in inputs {
            let (read, usage) = (node.reads(at, needed), usages.entry(input.id).or_default());
            if size_of(&read) > 0 {
                usage.readers += 1;
                usage.is_repeated |= repeats(node, at);
                usage.is_reread |= rereads || usage.is_repeated || usage.readers > 1;
                usage.viewed =
                    usage.viewed.saturating_add(if matches!(node.op, Op::View(_)) { size_of(&read) } else { 0 });
                usage.needed = Some(hull(&read, usage.needed.as_ref().unwrap_or(&read)));
            }
        }
        usages.insert(node.id, own);
    }
    usages
}

#[cfg(test)]
mod tests {
    use datafusion::error::Result;

    use super::*;
    use crate::graph::inputs_first;
    use crate::{Array, Index, Reducer};

    fn usage(of: &Array, within: &Array) -> Usage {
        usage_of(&inputs_first(std::slice::from_ref(&within.node), |_| true), false)[&of.node.id].clone()
    }

    #[test]
    fn a_slice_of_a_reduction_needs_only_its_rows() -> Result<()> {
        let values = Array::positions(&[100, 8], Some(&[10, 4]))?;
        let some = values.reduce(Reducer::Sum, Some(&[1]), false)?.slice(&[Index::from(25..32)])?;
        assert_eq!(usage(&values, &some).needed, Some(vec![(25..32).into(), (0..8).into()]));
        Ok(())
    }

    #[test]
    fn a_transform_is_stored_only_if_it_is_read_twice() -> Result<()> {
        let spectrum = Array::positions(&[8, 8], Some(&[2, 8]))?.fft(1, false)?;
        assert!(!usage(&spectrum, &spectrum.reduce(Reducer::Sum, None, false)?).is_stored);
        assert!(usage(&spectrum, &spectrum.reduce(Reducer::Var(0.0), None, false)?).is_stored);
        Ok(())
    }
}
