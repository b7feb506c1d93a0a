//! The lazy array. Its methods check shapes and types, choose the result's blocks, and add nodes to its graph.

mod elementwise;
mod fourier;
mod functions;
mod linear_algebra;
mod reductions;
mod sources;
mod views;

use std::fmt;
use std::sync::Arc;

use datafusion::common::plan_err;
use datafusion::error::Result;
use itertools::Itertools;
use swathe_core::fail;
use swathe_partition::Map;

pub use elementwise::Operand;
pub use functions::Boundary;
pub use reductions::Reducer;
pub use views::Index;

use crate::DType;
use crate::grid::{BLOCK_BYTES, Grid};
use crate::node::{Node, Op};
use crate::placement::Placement;
use crate::region::shown;

const MAX_DIMENSIONS: usize = 4;
const MAX_ELEMENTS: usize = 1 << 56;

/// An array that has not been computed. It belongs to no session.
#[derive(Clone)]
pub struct Array {
    pub(crate) node: Arc<Node>,
    /// Its map, and its values packed by rank.
    pub(crate) mapped: Option<(Vec<Map>, Arc<Node>)>,
}

impl From<Arc<Node>> for Array {
    fn from(node: Arc<Node>) -> Self {
        Self { node, mapped: None }
    }
}

fn check_shape(shape: &[usize]) -> Result<()> {
    if shape.len() > MAX_DIMENSIONS {
        return fail!(
            LimitExceeded,
            "an array has at most {MAX_DIMENSIONS} dimensions, and the shape {} has more",
            shown(shape)
        );
    }
    if shape.iter().try_fold(1_usize, |size, len| size.checked_mul(*len.max(&1))).is_none_or(|size| size > MAX_ELEMENTS)
    {
        return fail!(LimitExceeded, "an array has at most 2^56 elements, and the shape {} has more", shown(shape));
    }
    Ok(())
}

/// The axis that `axis` names among `ndim`. A negative one counts from the last.
fn axis_of(axis: isize, ndim: usize) -> Result<usize> {
    match if axis < 0 { ndim.checked_add_signed(axis) } else { Some(axis as usize) }.filter(|axis| *axis < ndim) {
        Some(axis) => Ok(axis),
        None => plan_err!("there is no axis {axis} in an array of {ndim} dimensions"),
    }
}

fn axes_of(axes: &[isize], ndim: usize) -> Result<Vec<usize>> {
    let found = axes.iter().map(|axis| axis_of(*axis, ndim)).collect::<Result<Vec<_>>>()?;
    if found.iter().all_unique() { Ok(found) } else { plan_err!("the axes {} name one twice", shown(axes)) }
}

/// The elements in a block of the size that Swathe chooses.
fn block_elements(dtype: DType) -> usize {
    BLOCK_BYTES / dtype.size()
}

/// Blocks with the given lengths, or else of about [`BLOCK_BYTES`].
fn grid_of(shape: &[usize], dtype: DType, chunks: Option<&[usize]>) -> Result<Grid> {
    check_shape(shape)?;
    match chunks {
        None => Grid::one(shape).bounded(block_elements(dtype), &[]),
        Some(chunks) if chunks.len() == shape.len() && !chunks.contains(&0) => Grid::regular(shape, chunks),
        Some(chunks) => plan_err!(
            "the chunks {} must have a positive length for each axis of the shape {}",
            shown(chunks),
            shown(shape)
        ),
    }
}

impl Array {
    /// The length of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.node.shape
    }

    /// The type of its elements.
    pub fn dtype(&self) -> DType {
        self.node.dtype
    }

    /// The lengths of its blocks along each axis.
    pub fn chunks(&self) -> Vec<Vec<usize>> {
        self.node.grid.0.iter().map(|edges| edges.blocks().map(|block| block.len()).collect()).collect()
    }

    /// The map of each axis, if it has been distributed.
    pub fn maps(&self) -> Option<&[Map]> {
        self.mapped.as_ref().map(|(maps, _)| &maps[..])
    }

    fn ndim(&self) -> usize {
        self.shape().len()
    }

    /// The same values, in blocks with these lengths or of a size that Swathe chooses.
    pub fn rechunk(&self, chunks: Option<&[usize]>) -> Result<Self> {
        Ok(self.in_blocks(grid_of(self.shape(), self.dtype(), chunks)?))
    }

    pub(crate) fn in_blocks(&self, grid: Grid) -> Self {
        match &self.node.op {
            _ if self.node.grid == grid => Arc::clone(&self.node),
            Op::Fill(_) | Op::Positions | Op::Random(..) => {
                Node::new(self.dtype(), grid, self.node.op.clone(), Vec::new())
            }
            _ => Node::new(self.dtype(), grid, Op::Rechunk, vec![Arc::clone(&self.node)]),
        }
        .into()
    }

    /// The array whose values are `packed` by `maps`.
    pub(crate) fn unpacked(maps: Vec<Map>, packed: Arc<Node>) -> Result<Self> {
        let placement = Placement::mapped(&maps, &packed.shape);
        let node = if placement.is_in_order() {
            Arc::clone(&packed)
        } else {
            let grid = grid_of(&packed.shape, packed.dtype, None)?;
            Node::new(
                packed.dtype,
                grid.clone(),
                Op::Redistribute(placement, Placement::plain(&grid)),
                vec![Arc::clone(&packed)],
            )
        };
        Ok(Self { node, mapped: Some((maps, packed)) })
    }

    /// Its values packed by `maps`, which takes at most one shuffle.
    fn packed_by(&self, maps: &[Map]) -> Arc<Node> {
        let (from, node) = match &self.mapped {
            Some((own, packed)) => (Placement::mapped(own, self.shape()), packed),
            None => (Placement::plain(&self.node.grid), &self.node),
        };
        let to = Placement::mapped(maps, self.shape());
        if from == to || (from.is_in_order() && to.is_in_order()) || matches!(node.op, Op::Fill(_)) {
            return Self::from(Arc::clone(node)).in_blocks(to.grid()).node;
        }
        Node::new(self.dtype(), to.grid(), Op::Redistribute(from, to), vec![Arc::clone(node)])
    }

    /// The same values, with each axis divided among ranks by its map.
    pub fn distribute(&self, maps: &[Map]) -> Result<Self> {
        if maps.len() != self.ndim() || maps.is_empty() {
            return plan_err!(
                "distribute takes a map for each axis, and has {} for the shape {}",
                maps.len(),
                shown(self.shape())
            );
        }
        maps.iter().try_for_each(Map::check)?;
        Map::block(maps.iter().fold(1, |ranks, map| map.ranks().saturating_mul(ranks))).check()?;
        Self::unpacked(maps.to_vec(), self.packed_by(maps))
    }
}

impl fmt::Debug for Array {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}, in blocks of {}", self.dtype(), shown(self.shape()), shown(&self.node.grid.longest()))?;
        self.maps().map_or(Ok(()), |maps| write!(f, ", by {}", maps.iter().join(" × ")))
    }
}
