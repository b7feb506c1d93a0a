//! Lazy dense arrays of up to four dimensions, which are computed block by block. `docs/arrays.md` is the guide.
//!
//! Names and results are NumPy's, as the Array API standard spells them. An axis or position that is negative counts from
//! the end.

mod elementwise;
mod results;
mod sources;

use std::fmt;

use datafusion::error::Result as EngineResult;
use swathe_array::Array as Graph;
pub use swathe_array::{
    Block, Complex32, Complex64, DType, Distribution, Element, Index, LocalPart, Reducer, block_function, ndarray,
    rank_function,
};

pub use elementwise::Operand;
pub use results::{NpyWrite, ZarrWrite};
pub use swathe_array::Boundary;

use crate::partitions::{Function, Map};
use crate::{Result, Session};

#[cfg(doctest)]
#[doc = include_str!("../../../../docs/arrays.md")]
struct Guide;

/// A lazy array. Each method that returns another only checks shapes and types. Clones are cheap.
#[derive(Clone)]
#[must_use = "an array does nothing until it is collected, persisted or written"]
pub struct Array {
    session: Session,
    graph: Graph,
}

/// The array that computes `graph` in `session`.
#[doc(hidden)]
pub fn array_in(session: &Session, graph: Graph) -> Array {
    Array { session: session.clone(), graph }
}

#[doc(hidden)]
pub fn graph_of(array: Array) -> Graph {
    array.graph
}

impl Array {
    fn then(&self, graph: EngineResult<Graph>) -> Result<Self> {
        Ok(array_in(&self.session, graph?))
    }

    fn with(&self, others: &[&Self]) -> Vec<Graph> {
        [self].iter().chain(others).map(|array| array.graph.clone()).collect()
    }

    /// The length of each axis.
    pub fn shape(&self) -> &[usize] {
        self.graph.shape()
    }

    /// The type of its elements.
    pub fn dtype(&self) -> DType {
        self.graph.dtype()
    }

    /// The lengths of its blocks along each axis.
    pub fn chunks(&self) -> Vec<Vec<usize>> {
        self.graph.chunks()
    }

    /// The same values in blocks with these lengths. The last block along an axis may be shorter.
    pub fn rechunk(&self, chunks: &[usize]) -> Result<Self> {
        self.then(self.graph.rechunk(Some(chunks)))
    }

    /// Converts its elements.
    pub fn astype(&self, dtype: DType) -> Result<Self> {
        self.then(self.graph.astype(dtype))
    }

    /// NumPy's basic indexing. A number or a range converts into an [`Index`], and the remaining axes are taken whole.
    pub fn slice(&self, indices: &[Index]) -> Result<Self> {
        self.then(self.graph.slice(indices))
    }

    /// Reverses the axes.
    pub fn transpose(&self) -> Result<Self> {
        self.then(self.graph.transpose(None))
    }

    /// Axis `i` of the result is `axes[i]`.
    pub fn permute_dims(&self, axes: &[isize]) -> Result<Self> {
        self.then(self.graph.transpose(Some(axes)))
    }

    /// The same elements, in C order, as an array of `shape`.
    pub fn reshape(&self, shape: &[usize]) -> Result<Self> {
        self.then(self.graph.reshape(shape))
    }

    /// Repeats it to fill `shape`.
    pub fn broadcast_to(&self, shape: &[usize]) -> Result<Self> {
        self.then(self.graph.broadcast_to(shape))
    }

    /// This array and then `others`, along an axis that they have.
    pub fn concat(&self, others: &[&Self], axis: isize) -> Result<Self> {
        self.then(Graph::concat(&self.with(others), axis))
    }

    /// This array and then `others`, along a new axis.
    pub fn stack(&self, others: &[&Self], axis: isize) -> Result<Self> {
        self.then(Graph::stack(&self.with(others), axis))
    }

    /// Reduces `axes`, which are dropped.
    pub fn reduce(&self, reducer: Reducer, axes: &[isize]) -> Result<Self> {
        self.then(self.graph.reduce(reducer, Some(axes), false))
    }

    /// The same, but the axes stay with length 1, so that the result can be broadcast against this array.
    pub fn reduce_keeping_axes(&self, reducer: Reducer, axes: &[isize]) -> Result<Self> {
        self.then(self.graph.reduce(reducer, Some(axes), true))
    }

    /// Reduces all elements to an array with no axes.
    pub fn reduce_all(&self, reducer: Reducer) -> Result<Self> {
        self.then(self.graph.reduce(reducer, None, false))
    }

    /// The matrix product.
    pub fn matmul(&self, other: &Self) -> Result<Self> {
        self.then(self.graph.matmul(&other.graph))
    }

    /// The `x` for which `self @ x` is `right`, by LU factorisation with partial pivoting.
    pub fn solve(&self, right: &Self) -> Result<Self> {
        self.then(self.graph.solve(&right.graph))
    }

    /// The discrete Fourier transform along `axis`.
    pub fn fft(&self, axis: isize) -> Result<Self> {
        self.then(self.graph.fft(axis, false))
    }

    /// Its inverse.
    pub fn ifft(&self, axis: isize) -> Result<Self> {
        self.then(self.graph.fft(axis, true))
    }

    /// Calls a [`block_function`] on each block, and the same elements of `others`. The result has `dtype`.
    pub fn map_blocks(&self, function: &Function, others: &[&Self], dtype: DType) -> Result<Self> {
        self.then(Graph::map_blocks(function, &self.with(others), dtype))
    }

    /// The same, with `overlap` more indices before and after each block along each axis.
    pub fn map_overlap(
        &self,
        function: &Function,
        others: &[&Self],
        dtype: DType,
        overlap: &[(usize, usize)],
        boundary: &Boundary,
    ) -> Result<Self> {
        self.then(Graph::map_overlap(function, &self.with(others), dtype, overlap, boundary))
    }

    /// Divides each axis among ranks by its map. The ranks form a grid, and are numbered in C order.
    pub fn distribute(&self, maps: &[Map]) -> Result<Self> {
        self.then(self.graph.distribute(maps))
    }

    /// The map of each axis, if it has been distributed. Elementwise operations, `spmd` and `persist` keep it.
    pub fn maps(&self) -> Option<&[Map]> {
        self.graph.maps()
    }

    /// Runs a [`rank_function`] on every rank of its map at once. `others` are moved to that map. The result has `dtype`.
    pub fn spmd(&self, function: &Function, others: &[&Self], dtype: DType) -> Result<Self> {
        self.then(Graph::spmd(function, &self.with(others), dtype))
    }
}

impl fmt::Debug for Array {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Array").field(&self.graph).finish()
    }
}
