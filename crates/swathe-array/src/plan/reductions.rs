//! The passes of reductions. Those that read the same array into the same blocks share one.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::error::Result;
use itertools::Itertools;

use super::Planner;
use super::passes::{read_from, tasks_of};
use crate::graph::inputs_first;
use crate::grid::{Edges, Grid};
use crate::node::{Node, Op};
use crate::region::Region;
use crate::run::Work;

/// A reduction with fewer blocks than this is divided along the axes that it reduces, so that there is work for every
/// thread. The number does not depend on the threads, and so neither does the rounding of a sum.
const LEAST_TASKS: usize = 32;
/// So is one whose tasks would each read more than this.
const TASK_BYTES: usize = 256 << 20;
/// But each share's totals must be made of this many values, or they would cost more to store than to compute.
const LEAST_VALUES_IN_SHARE: usize = 32;
const MOST_IN_ONE_PASS: usize = 8;

/// The first axis that `node` reduces, if it shortens any.
fn reduced_axis(node: &Node) -> Option<usize> {
    node.shape.iter().zip(&node.inputs[0].shape).position(|(own, input)| own != input)
}

/// The blocks of the input of `node` along the axes that it reduces. Along the others there is one, as long as `totals`' are.
fn steps_of(node: &Node, totals: &Grid) -> Grid {
    let edges = node.inputs[0].grid.0.iter().zip(totals.longest()).zip(&node.shape);
    let grid = Grid(
        edges.map(|((edges, longest), len)| if *len == 1 { edges.clone() } else { Edges::one(longest) }).collect(),
    );
    tasks_of(node, &grid, &grid.0.iter().map(|edges| edges.bounds().into()).collect::<Region>())
}

fn shares_of(node: &Node, totals: &Grid, steps: &Grid) -> usize {
    let values = node.inputs[0].size() / node.size();
    // A product's parts were chosen for being a task's worth each.
    if matches!(node.inputs[0].op, Op::Matmul(..)) {
        return steps.count();
    }
    let long_shares = values.saturating_mul(totals.largest() * node.dtype.size()) / TASK_BYTES;
    LEAST_TASKS
        .div_ceil(totals.count())
        .max(long_shares)
        .min((values / LEAST_VALUES_IN_SHARE).max(2))
        .min(steps.count())
}

impl Planner<'_> {
    /// Stores the needed region of each of `reductions`, none of which depends on another.
    pub(super) async fn reduced(&self, reductions: Vec<(Arc<Node>, Region)>) -> Result<Vec<Arc<Node>>> {
        let key = |(node, needed): &(Arc<Node>, Region)| {
            let is_source =
                |node: &&Arc<Node>| node.inputs.is_empty() && !matches!(node.op, Op::Fill(_) | Op::Positions);
            let largest =
                inputs_first(&node.inputs, |_| true).into_iter().filter(is_source).max_by_key(|source| source.size());
            (largest.map(|source| source.id), reduced_axis(node), tasks_of(node, &node.grid, needed))
        };
        let (keys, mut stored): (Vec<_>, _) = (reductions.iter().map(key).collect(), HashMap::new());
        let groups: Vec<_> = (0..keys.len()).into_group_map_by(|at| &keys[*at]).into_values().sorted().collect();
        for group in groups.iter().flat_map(|group| group.chunks(MOST_IN_ONE_PASS)) {
            let nodes: Vec<_> = group.iter().map(|at| Arc::clone(&reductions[*at].0)).collect();
            let totals = &keys[group[0]].2;
            let shares = nodes.iter().map(|node| shares_of(node, totals, &steps_of(node, totals))).max().unwrap_or(1);
            let mut results = self.folded(&nodes, totals, shares).await?;
            if shares > 1 {
                let of_shares: Vec<_> =
                    nodes.iter().zip(results).map(|(node, shares)| node.reading(vec![shares], false)).collect();
                results = self.folded(&of_shares, totals, 1).await?;
            }
            stored.extend(group.iter().copied().zip(results));
        }
        Ok(stored.into_iter().sorted_by_key(|(at, _)| *at).map(|(_, node)| node).collect())
    }

    /// The totals of `nodes`, each with an index along its first reduced axis for each of `shares`.
    async fn folded(&self, nodes: &[Arc<Node>], totals: &Grid, shares: usize) -> Result<Vec<Arc<Node>>> {
        let axis = reduced_axis(&nodes[0]).unwrap_or(usize::MAX);
        let with_shares = |grid: &Grid| {
            let mut grid = grid.clone();
            grid.0.get_mut(axis).into_iter().for_each(|edges| *edges = (0..=shares).collect());
            grid
        };
        let (steps, lease) =
            (nodes.iter().map(|node| steps_of(node, totals)).collect(), self.lowering.new_lease().await?);
        let totals = with_shares(totals);
        let reports = self
            .pass(nodes, Work::Fold { totals: totals.clone(), axis, steps, lease: lease.clone() }, totals.count())
            .await?;
        let stored = |(at, node): (usize, &Arc<Node>)| {
            let pieces = reports.iter().map(|pieces| pieces[at].1.clone()).collect();
            read_from(
                &Node::new(node.dtype, with_shares(&node.grid), Op::Positions, Vec::new()),
                totals.clone(),
                pieces,
                lease.clone(),
            )
        };
        Ok(nodes.iter().enumerate().map(stored).collect())
    }
}
