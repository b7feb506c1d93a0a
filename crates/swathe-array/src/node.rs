//! One step of an array's graph, and which regions of its inputs it reads.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use datafusion::logical_expr::LogicalPlan;
use serde::{Deserialize, Serialize};
use swathe_partition::{KernelFunction, Lease, Map, Slice};

use crate::files::{npy::NpySource, zarr::ZarrSource};
use crate::grid::{Edges, Grid};
use crate::kernels::fft::Transform;
use crate::kernels::fold::Fold;
use crate::placement::Placement;
use crate::region::{Region, Span, flat_bounds, size_of, whole};
use crate::view::View;
use crate::{DType, Dense, Distribution, Operator};

/// What an elementwise node does with its inputs, which all have its shape.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) enum Elementwise {
    Apply(Operator),
    Cast,
    Where,
}

/// How a node's values come about. Those that are skipped cannot be sent to a worker, and the planner replaces them.
/// They must come last, since serde numbers the others without them.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Op {
    /// One value everywhere.
    Fill(Dense),
    /// Each element's position in C order.
    Positions,
    Random(Distribution, u64),
    Memory(Dense),
    Zarr(Arc<ZarrSource>),
    Npy(NpySource),
    View(View),
    Elementwise(Elementwise),
    /// The inputs, one after the other along this axis, starting at these edges.
    Concat(usize, Edges),
    /// The input's values in this node's blocks.
    Rechunk,
    Reshape,
    /// Reduces the axes along which this node has length 1 and its input does not.
    Reduce(Fold),
    /// The ranges of the inner axis, and its blocks. Index `i` of the first axis has the product over range `i`.
    Matmul(Edges, Edges),
    Fft(Transform),
    Call(Call),
    /// The result of a pass: the pieces of each block of a grid, which may cover only part of the array.
    Stored(Grid, Arc<Vec<Vec<Slice>>>, Lease),
    Shuffled(Arc<Shuffled>),
    Columns(Arc<Columns>),
    /// Moves the input's elements from one placement to another.
    #[serde(skip)]
    Redistribute(Placement, Placement),
    /// Solves for the last columns of a matrix that is otherwise square.
    #[serde(skip)]
    Solve,
    #[serde(skip)]
    Spmd(KernelFunction, Vec<Map>),
    /// The columns of a persisted frame.
    #[serde(skip)]
    Frame(Arc<LogicalPlan>),
    #[serde(skip)]
    Persisted(Persisted),
}

/// A user's function of each block.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Call {
    pub function: KernelFunction,
    /// How many more indices it is given before and after a block, along each axis.
    pub overlap: Vec<(usize, usize)>,
    /// How far the inputs have been padded before the start of each axis, and the shape that they had without.
    pub shift: Vec<usize>,
    pub shape: Vec<usize>,
}

/// The stored rows of a frame, in order.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Columns {
    pub slices: Vec<Slice>,
    /// Each column's name, and its place in the stored rows.
    pub columns: Vec<(String, usize)>,
    pub lease: Lease,
}

/// What a shuffle has stored.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Shuffled {
    pub from: Placement,
    pub to: Placement,
    /// By the numbers of the two blocks that share the piece.
    pub pieces: HashMap<(usize, usize), Vec<Slice>>,
    pub lease: Lease,
}

/// The node that reads a persisted array's blocks. It is replaced if a worker is lost with some of them.
pub(crate) type Held = tokio::sync::Mutex<Arc<Node>>;

/// An array whose blocks have been stored.
#[derive(Clone, Debug)]
pub(crate) struct Persisted {
    pub id: u64,
    /// Keeps the blocks. The copy of this array in another's lineage has none, and may have to make them again.
    pub _kept: Option<Arc<Held>>,
    pub held: Weak<Held>,
    /// The graph that makes the blocks again.
    pub lineage: Option<Arc<Node>>,
    /// The length of the longest chain of persisted arrays in `lineage`.
    pub depth: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Node {
    #[serde(skip, default = "next_id")]
    pub id: u64,
    pub dtype: DType,
    pub shape: Vec<usize>,
    pub grid: Grid,
    pub op: Op,
    #[serde(skip)]
    pub inputs: Vec<Arc<Node>>,
    /// Whether a task may ask for the same region twice, and so should keep it for a while.
    pub is_shared: bool,
}

fn next_id() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

/// A long chain would overflow the stack if each node dropped the next.
impl Drop for Node {
    fn drop(&mut self) {
        let mut left = std::mem::take(&mut self.inputs);
        while let Some(node) = left.pop() {
            left.extend(Arc::into_inner(node).into_iter().flat_map(|mut node| std::mem::take(&mut node.inputs)));
        }
    }
}

impl Node {
    pub fn new(dtype: DType, grid: Grid, op: Op, inputs: Vec<Arc<Self>>) -> Arc<Self> {
        let shape = grid.0.iter().map(|edges| edges.bounds().end).collect();
        Arc::new(Self { id: next_id(), dtype, shape, grid, op, inputs, is_shared: false })
    }

    /// A node with the same type and blocks.
    pub fn like(&self, op: Op, inputs: Vec<Arc<Self>>) -> Arc<Self> {
        Self::new(self.dtype, self.grid.clone(), op, inputs)
    }

    /// The same step on other inputs.
    pub fn reading(&self, inputs: Vec<Arc<Self>>, is_shared: bool) -> Arc<Self> {
        let (shape, grid, op) = (self.shape.clone(), self.grid.clone(), self.op.clone());
        Arc::new(Self { id: next_id(), dtype: self.dtype, shape, grid, op, inputs, is_shared })
    }

    pub fn size(&self) -> usize {
        self.shape.iter().product()
    }

    pub fn bytes_of(&self, region: &[Span]) -> usize {
        size_of(region).saturating_mul(self.dtype.size())
    }

    /// A region of input number `input` that has all that a non-empty `region` of this node needs. It may be empty.
    pub fn reads(&self, input: usize, region: &[Span]) -> Region {
        let (shape, mut read) = (&self.inputs[input].shape, region.to_vec());
        let all = |axis: usize| Span::from(0..shape[axis]);
        match &self.op {
            Op::View(view) => read = view.reads(region),
            Op::Concat(axis, edges) => {
                let (_, own) = region[*axis].within(edges.block(input));
                read[*axis] = Span { start: own.start.saturating_sub(edges.block(input).start), ..own };
            }
            Op::Reshape => {
                let (flat, row) = (flat_bounds(region, &self.shape), self.size() / shape[0]);
                read = whole(shape);
                read[0] = (flat.start / row..flat.end.div_ceil(row)).into();
            }
            Op::Reduce(_) => {
                (0..shape.len()).filter(|axis| self.shape[*axis] == 1).for_each(|axis| read[axis] = all(axis))
            }
            Op::Matmul(..) => {
                read.remove(0);
                read[shape.len() - 1 - input] = all(shape.len() - 1 - input);
            }
            Op::Fft(transform) => read[transform.axis] = all(transform.axis),
            Op::Call(Call { overlap, .. }) => {
                let around = |((span, len), (before, after)): ((Span, &usize), &(usize, usize))| {
                    (span.start.saturating_sub(*before)..span.bounds().end.saturating_add(*after).min(*len)).into()
                };
                read = self.grid.covering(region).into_iter().zip(shape).zip(overlap).map(around).collect();
            }
            Op::Redistribute(..) | Op::Solve | Op::Spmd(..) => read = whole(shape),
            _ => {}
        }
        read
    }
}
