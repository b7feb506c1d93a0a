//! Turns an array's graph into passes.
//!
//! 1. `usage` finds, from the result down, the region that is needed of each node and how often it is read.
//! 2. The nodes are then visited from the sources up. Most only join the work of their readers' tasks. A pass is run for a
//!    reduction, a shuffle, `solve` and `spmd`, and for any node that `cost` finds too dear to compute again.
//! 3. A pass's blocks are stored under a lease, and freed as soon as the last pass that reads them has run.
//! 4. `results` runs the last pass, whose blocks go to the client, to files or to a frame.

mod cost;
mod frames;
mod passes;
mod persist;
mod reductions;
mod results;
mod solve;
mod usage;

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::error::Result;
use futures::FutureExt;
use futures::future::BoxFuture;
use itertools::Itertools;
use parking_lot::Mutex;
use swathe_partition::Lowering;
use tokio::task::block_in_place;

use cost::Cost;
pub use frames::frame_of;
use usage::{Usage, usage_of};

use crate::files::zarr::ZarrSource;
use crate::graph::inputs_first;
use crate::kernels::fold::Fold;
use crate::node::{Node, Op};
use crate::placement::Placement;
use crate::region::Span;

/// Computes arrays for one statement.
pub struct Planner<'a> {
    lowering: &'a Lowering<'a>,
    /// The Zarr arrays that have been read. A chunk that is missing reads as the fill value, so they are checked afterwards.
    sources: Mutex<Vec<Arc<ZarrSource>>>,
    /// Persisted arrays that had been dropped, and were made again for another's lineage.
    rebuilt: Mutex<HashMap<u64, Arc<Node>>>,
}

fn is_reduction(node: &Node) -> bool {
    matches!(node.op, Op::Reduce(_))
}

/// `nodes` in groups, with each input in an earlier group. Reductions that do not depend on each other share one.
fn in_rounds<'a>(nodes: &[&'a Arc<Node>]) -> Vec<Vec<&'a Arc<Node>>> {
    let mut rounds = HashMap::new();
    for node in nodes {
        let below = node.inputs.iter().map(|input| rounds[&input.id] + usize::from(is_reduction(input)));
        rounds.insert(node.id, below.max().unwrap_or(0));
    }
    let key = |node: &Arc<Node>| (rounds[&node.id], is_reduction(node));
    let sorted: Vec<_> = nodes.iter().copied().sorted_by_key(|node| key(node)).collect();
    sorted.chunk_by(|a, b| is_reduction(a) && key(a) == key(b)).map(<[_]>::to_vec).collect()
}

impl<'a> Planner<'a> {
    /// A planner whose passes run through `lowering`.
    pub fn new(lowering: &'a Lowering<'a>) -> Self {
        Self { lowering, sources: Mutex::default(), rebuilt: Mutex::default() }
    }

    /// Runs the passes that `root` needs, and gives a node from which any task can compute any of its regions.
    fn lower<'b>(&'b self, root: &'b Arc<Node>) -> BoxFuture<'b, Result<Arc<Node>>> {
        async move {
            let nodes = inputs_first(std::slice::from_ref(root), |_| true);
            self.check(&nodes).await?;
            let usages = usage_of(&nodes, self.lowering.has_workers());
            let mut unread = nodes.iter().flat_map(|node| &node.inputs).map(|input| input.id).counts();
            let (mut lowered, mut costs) = (HashMap::<u64, Arc<Node>>::new(), HashMap::new());
            for round in in_rounds(&nodes) {
                let (mut steps, mut ids) = (Vec::new(), Vec::new());
                for node in round {
                    let (usage, inputs) =
                        (&usages[&node.id], node.inputs.iter().map(|input| Arc::clone(&lowered[&input.id])).collect());
                    for input in &node.inputs {
                        if *unread.entry(input.id).and_modify(|left| *left -= 1).or_default() == 0 {
                            lowered.remove(&input.id);
                        }
                    }
                    match &usage.needed {
                        None => drop(
                            lowered.insert(node.id, node.like(Op::Fill(Fold::Sum.identity(node.dtype)), Vec::new())),
                        ),
                        Some(needed) if is_reduction(node) => {
                            steps.push((node.reading(inputs, false), needed.clone()));
                            ids.push(node.id);
                        }
                        Some(needed) => {
                            let input = node.inputs.first().map(|input| &usages[&input.id]);
                            let mut own =
                                self.step(node.reading(inputs, usage.is_reread), usage, input, needed).await?;
                            let cost = Cost::of(&own, &costs);
                            if cost.calls_for_storing(&own, usage, needed, self.lowering.buffer_bytes()) {
                                own = self.stored(&own, needed).await?;
                            } else {
                                costs.insert(own.id, cost);
                            }
                            lowered.insert(node.id, own);
                        }
                    }
                }
                lowered.extend(ids.into_iter().zip(self.reduced(steps).await?));
            }
            Ok(Arc::clone(&lowered[&root.id]))
        }
        .boxed()
    }

    /// Lowers a node whose inputs have been lowered.
    async fn step(&self, node: Arc<Node>, usage: &Usage, input: Option<&Usage>, needed: &[Span]) -> Result<Arc<Node>> {
        match &node.op {
            Op::Memory(values) if self.lowering.has_workers() => self.uploaded(&node, values, needed).await,
            Op::Frame(frame) => self.columns(&node, frame).await,
            Op::Persisted(persisted) => Ok(self.persisted(persisted).await?.reading(Vec::new(), node.is_shared)),
            Op::Redistribute(from, to) => self.shuffled(&node, &node.inputs[0], [from.clone(), to.clone()]).await,
            Op::Rechunk if usage.is_stored => self.rechunked(&node, &node.inputs[0], &node.grid, needed).await,
            Op::Solve => self.solved(&node, input.is_some_and(|input| input.has_blocks)).await,
            Op::Spmd(function, maps) => {
                self.on_ranks(&node, function, maps, Placement::mapped(maps, &node.shape).grid()).await
            }
            _ if usage.is_stored => self.stored(&node, needed).await,
            _ => Ok(node),
        }
    }

    /// Fails before anything runs if a file has changed, or if the workers cannot call a function.
    async fn check(&self, nodes: &[&Arc<Node>]) -> Result<()> {
        let mut functions = Vec::new();
        for node in nodes {
            match &node.op {
                Op::Zarr(source) => self.sources.lock().push(Arc::clone(source)),
                Op::Call(call) => functions.push(&call.function),
                Op::Spmd(function, _) => functions.push(function),
                _ => {}
            }
        }
        self.lowering.check_kernel_functions(&functions).await?;
        self.check_sources()
    }

    fn check_sources(&self) -> Result<()> {
        block_in_place(|| self.sources.lock().iter().try_for_each(|source| source.check()))
    }
}
