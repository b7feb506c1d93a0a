//! One pass: the nodes that it computes, and what each task does with them.

use std::fmt::Debug;
use std::sync::Arc;

use datafusion::common::{internal_datafusion_err, internal_err};
use datafusion::error::Result;
use serde::{Deserialize, Serialize};
use swathe_partition::{Kernel, KernelFunction, KernelTask, Lease, Map, Slice};

use super::{Elimination, Evaluator, Pieces, Substitution, call, columns, shuffle};
use crate::Dense;
use crate::dtype::by_type;
use crate::files::zarr::ZarrTarget;
use crate::functions::{Place, to_message};
use crate::graph::Roots;
use crate::grid::Grid;
use crate::kernels::fold::Totals;
use crate::node::{Node, Op};
use crate::placement::{Placement, part_of};
use crate::region::{Span, shape_of};

/// Takes the blocks of a result in the client, from several threads and in any order.
pub(crate) trait Sink: Debug + Send + Sync {
    fn put(&self, region: &[Span], values: &Dense) -> Result<()>;
}

/// What a task does. Where there is a grid, it has the block of its own number.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Work {
    Keep(Grid, Lease),
    /// Stores a matrix as a frame's rows.
    Rows(Grid, Lease),
    WriteZarr(Grid, ZarrTarget),
    Scatter([Placement; 2], Lease),
    /// Computes several reductions at once, which are the pieces' numbers. `totals` has the blocks of their results, but
    /// along `axis` it has one for each share of the work. `steps` has each one's blocks along the axes that it reduces.
    Fold {
        totals: Grid,
        axis: usize,
        steps: Vec<Grid>,
        lease: Lease,
    },
    /// Stores a rank's part of each root, as the rows that its function is given.
    Parts(Vec<Map>, Lease),
    /// Checks and stores the rows that each rank's function has returned.
    Returned(KernelFunction, Vec<Map>, Vec<Vec<Slice>>, Lease),
    Eliminate(Elimination),
    Substitute(Substitution),
    /// It must come last, since serde numbers the others without it.
    #[serde(skip)]
    Deliver(Grid, Arc<dyn Sink>),
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Job {
    pub roots: Roots,
    pub work: Work,
}

/// Reads a pass over arrays that a client has sent.
pub fn decode_kernel(bytes: &[u8]) -> Result<Arc<dyn Kernel>> {
    Ok(Arc::new(
        postcard::from_bytes::<Job>(bytes)
            .map_err(|error| internal_datafusion_err!("an array did not arrive whole: {error}"))?,
    ))
}

impl Kernel for Job {
    fn encode(&self) -> Result<Vec<u8>> {
        postcard::to_allocvec(self).map_err(|error| internal_datafusion_err!("an array cannot be sent: {error}"))
    }

    fn run(&self, number: usize, task: &KernelTask) -> Result<Pieces> {
        let (evaluator, roots) = (&mut Evaluator::new(task), &self.roots.0);
        let root = &roots[0];
        let one = |slices| Ok(vec![(0, slices)]);
        match &self.work {
            Work::Keep(grid, lease) => {
                let values = evaluator.values_to_keep(root, &grid.block(number))?;
                one(evaluator.keep(lease, &values)?)
            }
            Work::Rows(grid, lease) => {
                one(task.keep(lease, &columns::to_rows(&whole(evaluator, root, grid, number)?)?)?)
            }
            Work::WriteZarr(grid, target) => {
                target.write(&grid.block(number), &whole(evaluator, root, grid, number)?).map(|()| Vec::new())
            }
            Work::Deliver(grid, sink) => {
                sink.put(&grid.block(number), &evaluator.values(root, &grid.block(number))?).map(|()| Vec::new())
            }
            Work::Scatter([from, to], lease) => {
                let values = whole(evaluator, root, &from.grid(), number)?;
                shuffle::scatter(evaluator, values, number, [from, to], lease)
            }
            Work::Fold { totals, axis, steps, lease } => {
                let totals = fold(
                    evaluator,
                    roots,
                    steps,
                    totals.block(number),
                    (*axis, totals.0.get(*axis).map_or(1, |edges| edges.count())),
                )?;
                totals
                    .into_iter()
                    .enumerate()
                    .map(|(at, totals)| Ok((at, evaluator.keep(lease, &totals.finish())?)))
                    .collect()
            }
            Work::Parts(maps, lease) => {
                let region = part_of(maps, &root.shape, number);
                evaluator.make_room(roots.iter().map(|root| root.bytes_of(&region)).sum())?;
                let parts = roots.iter().map(|root| evaluator.values(root, &region)).collect::<Result<Vec<_>>>()?;
                one(task.keep(
                    lease,
                    &to_message(&parts, &Place { whole: root.shape.clone(), start: Vec::new(), maps: maps.clone() })?,
                )?)
            }
            Work::Returned(function, maps, replies, lease) => {
                let Some(reply) = task.read(&replies[number], &[0, 1])?.pop() else {
                    return internal_err!("a rank has no result");
                };
                let (place, shape) = (format!(", on rank {number},"), shape_of(&part_of(maps, &root.shape, number)));
                one(evaluator.keep(lease, &call::returned(function, &place, &reply, root.dtype, &shape)?)?)
            }
            Work::Eliminate(step) => by_type!(root.dtype, T,
                integer => internal_err!("integers are not solved for"),
                float => step.run::<T>(evaluator, root, number),
                complex => step.run::<T>(evaluator, root, number),
            ),
            Work::Substitute(step) => by_type!(root.dtype, T,
                integer => internal_err!("integers are not solved for"),
                float => step.run::<T>(evaluator, number),
                complex => step.run::<T>(evaluator, number),
            ),
        }
    }
}

/// A block that is about to be copied, and so needs room even if it is only a view.
fn whole(evaluator: &mut Evaluator, node: &Arc<Node>, grid: &Grid, block: usize) -> Result<Dense> {
    evaluator.make_room(node.bytes_of(&grid.block(block)))?;
    evaluator.values(node, &grid.block(block))
}

/// One share of one block of each of `reductions`. They advance together, so that a chunk which several read is read once.
fn fold(
    evaluator: &mut Evaluator,
    reductions: &[Arc<Node>],
    steps: &[Grid],
    mut block: Vec<Span>,
    (axis, shares): (usize, usize),
) -> Result<Vec<Totals>> {
    let share = block.get_mut(axis).map_or(0, |span| std::mem::take(&mut span.start));
    evaluator.make_room(reductions.iter().map(|node| node.bytes_of(&block)).sum())?;
    let start = |node: &Arc<Node>| match node.op {
        Op::Reduce(fold) => Ok(Totals::new(fold, node.dtype, shape_of(&block))),
        _ => internal_err!("only a reduction can be folded"),
    };
    let mut totals = reductions.iter().map(start).collect::<Result<Vec<_>>>()?;
    let rounds = steps.iter().map(Grid::count).max().unwrap_or(0);
    for round in share * rounds / shares..(share + 1) * rounds / shares {
        for ((node, steps), totals) in reductions.iter().zip(steps).zip(&mut totals) {
            for step in round * steps.count() / rounds..(round + 1) * steps.count() / rounds {
                let spans = steps.block(step).into_iter().zip(&block).zip(&node.shape);
                let region: Vec<_> =
                    spans.map(|((reduced, kept), len)| if *len == 1 { reduced } else { *kept }).collect();
                evaluator.make_room(0)?;
                evaluator.stream(&node.inputs[0], &region, &mut totals.taking(&shape_of(&region)))?;
            }
        }
    }
    Ok(totals)
}
