//! The methods that rearrange elements: slices, transpositions, broadcasts, reshapes and concatenations.

use std::sync::Arc;

use datafusion::common::plan_err;
use datafusion::error::Result;

use super::{Array, axes_of, axis_of, block_elements, check_shape};
use crate::grid::{Edges, Grid};
use crate::node::{Node, Op};
use crate::region::shown;
use crate::view::{Source, View};

/// What a slice takes along one axis. As in Python, a negative position counts from the end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Index {
    /// One position. The axis is dropped.
    At(isize),
    /// Python's `start:stop:step`.
    Slice(Option<isize>, Option<isize>, isize),
    /// A new axis of length 1.
    NewAxis,
}

impl From<isize> for Index {
    fn from(position: isize) -> Self {
        Self::At(position)
    }
}

macro_rules! slices {
    ($($range:ty: |$of:pat_param| $start:expr, $stop:expr;)*) => {$(
        impl From<$range> for Index {
            fn from($of: $range) -> Self {
                Self::Slice($start, $stop, 1)
            }
        }
    )*};
}

slices! {
    std::ops::RangeFull: |_| None, None;
    std::ops::Range<isize>: |range| Some(range.start), Some(range.end);
    std::ops::RangeFrom<isize>: |range| Some(range.start), None;
    std::ops::RangeTo<isize>: |range| None, Some(range.end);
}

/// The first position and the length of a slice along an axis of `len`.
fn resolved(start: Option<isize>, stop: Option<isize>, step: isize, len: isize) -> (usize, usize) {
    let (first, end) = if step > 0 { (0, len) } else { (len - 1, -1) };
    let clamp = |at: isize| if at < 0 { at + len } else { at }.clamp(first.min(end), first.max(end));
    let (start, stop) = (start.map_or(first, clamp), stop.map_or(end, clamp));
    (start.max(0) as usize, (((stop - start) * step.signum()).max(0) as usize).div_ceil(step.unsigned_abs()))
}

/// The shape that arrays of `shapes` are broadcast to.
pub(super) fn broadcast_shape(shapes: &[&[usize]]) -> Result<Vec<usize>> {
    let mut result = vec![1; shapes.iter().map(|shape| shape.len()).max().unwrap_or(0)];
    for shape in shapes {
        for (so_far, len) in result.iter_mut().rev().zip(shape.iter().rev()).filter(|(_, len)| **len != 1) {
            if *so_far != 1 && so_far != len {
                let shapes = itertools::join(shapes.iter().map(|shape| shown(shape)), " and ");
                return plan_err!("the shapes {shapes} cannot be broadcast together");
            }
            *so_far = *len;
        }
    }
    Ok(result)
}

/// Blocks for `shape` that suit `arrays`, which are broadcast to it: each axis is cut like the largest array that has it.
pub(super) fn common_grid(arrays: &[Array], shape: &[usize]) -> Grid {
    let edges = |(from_last, len): (usize, &usize)| {
        let own =
            arrays.iter().rev().filter_map(|array| Some((&array.node, array.node.grid.0.iter().nth_back(from_last)?)));
        let weight = |node: &Node| (!matches!(node.op, Op::Fill(_)), node.size());
        let largest = own.filter(|(_, edges)| edges.bounds().end == *len).max_by_key(|(node, _)| weight(node));
        largest.map_or_else(|| Edges::one(*len), |(_, edges)| edges.clone())
    };
    Grid(shape.iter().rev().enumerate().map(edges).rev().collect())
}

/// `grid`, cut further if its blocks are larger than Swathe would choose, and than any block of `arrays`.
pub(super) fn no_larger_than(grid: Grid, arrays: &[Array], kept: &[usize]) -> Result<Grid> {
    let most = arrays.iter().map(|array| array.node.grid.largest().max(2 * block_elements(array.dtype()))).max();
    match most.filter(|most| grid.largest() > *most) {
        Some(most) => grid.bounded(most, kept),
        None => Ok(grid),
    }
}

impl Array {
    pub(super) fn view(&self, view: View, shape: &[usize]) -> Self {
        self.view_in(view.grid(&self.node.grid, shape), view)
    }

    fn view_in(&self, grid: Grid, view: View) -> Self {
        match &self.node.op {
            Op::Fill(_) => Node::new(self.dtype(), grid, self.node.op.clone(), Vec::new()),
            _ => Node::new(self.dtype(), grid, Op::View(view), vec![Arc::clone(&self.node)]),
        }
        .into()
    }

    /// NumPy's basic indexing. Axes that `indices` do not reach are taken whole.
    pub fn slice(&self, indices: &[Index]) -> Result<Self> {
        let given = indices.iter().filter(|index| **index != Index::NewAxis).count();
        let Some(left) = self.ndim().checked_sub(given) else {
            return plan_err!("there are {given} indices for the shape {}", shown(self.shape()));
        };
        let (mut sources, mut shape) = (Vec::new(), Vec::new());
        for index in indices.iter().copied().chain(std::iter::repeat_n(Index::from(..), left)) {
            let (axis, len) = (sources.len(), self.shape().get(sources.len()).copied().unwrap_or(0));
            match index {
                Index::NewAxis => shape.push(1),
                Index::At(at) => match axis_of(at, len) {
                    Ok(at) => sources.push(Source::Fixed(at)),
                    Err(_) => return plan_err!("the index {at} is outside axis {axis}, which has length {len}"),
                },
                Index::Slice(_, _, 0) => return plan_err!("a slice's step cannot be 0"),
                Index::Slice(start, stop, step) => {
                    let (start, len) = resolved(start, stop, step, len as isize);
                    sources.push(Source::Along { axis: shape.len(), start, step: if len > 1 { step } else { 1 } });
                    shape.push(len);
                }
            }
        }
        check_shape(&shape)?;
        Ok(self.view(View(sources), &shape))
    }

    /// The slice with `index` along one axis.
    pub(super) fn along(&self, axis: usize, index: impl Into<Index>) -> Result<Self> {
        self.slice(&[vec![Index::from(..); axis], vec![index.into()]].concat())
    }

    /// Axis `i` of the result is `axes[i]`. With none, the axes are reversed.
    pub fn transpose(&self, axes: Option<&[isize]>) -> Result<Self> {
        let axes = axes.map_or_else(|| Ok((0..self.ndim()).rev().collect()), |axes| axes_of(axes, self.ndim()))?;
        if axes.len() != self.ndim() {
            return plan_err!("the axes {} are not all those of the shape {}", shown(&axes), shown(self.shape()));
        }
        let mut sources = vec![Source::Fixed(0); axes.len()];
        axes.iter().enumerate().for_each(|(new, old)| sources[*old] = Source::axis(new));
        Ok(self.view(View(sources), &axes.iter().map(|axis| self.shape()[*axis]).collect::<Vec<_>>()))
    }

    /// Repeats it to fill `shape`.
    pub fn broadcast_to(&self, shape: &[usize]) -> Result<Self> {
        check_shape(shape)?;
        if broadcast_shape(&[self.shape(), shape]).ok().as_deref() != Some(shape) {
            return plan_err!("the shape {} cannot be broadcast to {}", shown(self.shape()), shown(shape));
        }
        let own = std::slice::from_ref(self);
        Ok(self.broadcast_in(&no_larger_than(common_grid(own, shape), own, &[])?))
    }

    /// Repeats it to fill `grid`, and takes its blocks.
    pub(super) fn broadcast_in(&self, grid: &Grid) -> Self {
        let new = grid.0.len() - self.ndim();
        let is_kept = |axis: &usize| self.shape()[*axis] == grid.0[new + axis].bounds().end;
        let edges =
            (0..self.ndim()).map(|axis| if is_kept(&axis) { grid.0[new + axis].clone() } else { Edges::one(1) });
        let cut = self.in_blocks(Grid(edges.collect()));
        if cut.node.grid == *grid {
            return cut;
        }
        let sources =
            (0..self.ndim()).map(|axis| if is_kept(&axis) { Source::axis(new + axis) } else { Source::Fixed(0) });
        cut.view_in(grid.clone(), View(sources.collect()))
    }

    /// The same elements, in C order, as an array of `shape`.
    pub fn reshape(&self, shape: &[usize]) -> Result<Self> {
        check_shape(shape)?;
        if shape.iter().product::<usize>() != self.node.size() {
            return plan_err!("the shape {} cannot be reshaped to {}", shown(self.shape()), shown(shape));
        }
        self.reshaped(shape)
    }

    pub(super) fn reshaped(&self, shape: &[usize]) -> Result<Self> {
        let long = |shape: &[usize]| shape.iter().copied().filter(|len| *len != 1).collect::<Vec<_>>();
        if long(shape) == long(self.shape()) {
            let mut axes = (0..shape.len()).filter(|axis| shape[*axis] != 1).map(Source::axis);
            let sources =
                self.shape().iter().map(|len| (*len != 1).then(|| axes.next()).flatten().unwrap_or(Source::Fixed(0)));
            return Ok(self.view(View(sources.collect()), shape));
        }
        let most = self.node.grid.largest().min(2 * block_elements(self.dtype()));
        let slabs = self.in_blocks(Grid::slabs(self.shape(), most)?);
        Ok(Node::new(self.dtype(), Grid::slabs(shape, most)?, Op::Reshape, vec![slabs.node]).into())
    }

    /// Joins `arrays` along an axis that they have.
    pub fn concat(arrays: &[Self], axis: isize) -> Result<Self> {
        let Some(first) = arrays.first() else { return plan_err!("there are no arrays to join") };
        let (axis, mut shape) = (axis_of(axis, first.ndim())?, first.shape().to_vec());
        let fits = |other: &&Self| {
            other.ndim() == shape.len() && (0..shape.len()).all(|at| at == axis || other.shape()[at] == shape[at])
        };
        if let Some(other) = arrays.iter().find(|other| !fits(other)) {
            return plan_err!(
                "the shapes {} and {} cannot be joined along axis {axis}",
                shown(&shape),
                shown(other.shape())
            );
        }
        shape[axis] = arrays.iter().fold(0, |len, array| array.shape()[axis].saturating_add(len));
        check_shape(&shape)?;
        let dtype = arrays.iter().fold(first.dtype(), |dtype, array| dtype.promote(array.dtype()));
        let (mut grid, mut inputs) = (common_grid(arrays, &shape), Vec::new());
        let (mut edges, mut starts) = (vec![0], vec![0]);
        for array in arrays.iter().filter(|array| array.shape()[axis] > 0) {
            let start = starts[inputs.len()];
            grid.0[axis] = array.node.grid.0[axis].clone();
            edges.extend(grid.0[axis].all().iter().map(|edge| start + edge));
            starts.push(start + array.shape()[axis]);
            inputs.push(array.astype(dtype)?.in_blocks(grid.clone()).node);
        }
        grid.0[axis] = edges.into_iter().collect();
        Ok(Node::new(dtype, grid, Op::Concat(axis, starts.into_iter().collect()), inputs).into())
    }

    /// Joins `arrays`, which have one shape, along a new axis.
    pub fn stack(arrays: &[Self], axis: isize) -> Result<Self> {
        if let Some(other) = arrays.iter().find(|other| other.shape() != arrays[0].shape()) {
            return plan_err!("the shapes {} and {} cannot be stacked", shown(arrays[0].shape()), shown(other.shape()));
        }
        let widened = arrays.iter().map(|array| array.along(axis_of(axis, array.ndim() + 1)?, Index::NewAxis));
        Self::concat(&widened.collect::<Result<Vec<_>>>()?, axis)
    }
}
