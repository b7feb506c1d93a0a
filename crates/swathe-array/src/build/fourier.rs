//! Fourier transforms. A task transforms whole lines, so a long axis is first made into two shorter ones, which is Bailey's
//! four-step method.

use datafusion::common::plan_err;
use datafusion::error::Result;

use super::{Array, axis_of, block_elements};
use crate::grid::Edges;
use crate::kernels::fft::Transform;
use crate::node::{Node, Op};
use crate::{DType, Operator};

/// An axis is made into two if it is longer than this, and has a factor of at least the second.
const LONGEST_LINE: usize = 1 << 17;
const LEAST_FACTOR: usize = 4;

impl Array {
    /// The discrete Fourier transform along `axis`. The inverse is divided by the axis' length, as in NumPy.
    pub fn fft(&self, axis: isize, is_inverse: bool) -> Result<Self> {
        let axis = axis_of(axis, self.ndim())?;
        let len = self.shape()[axis];
        if len == 0 {
            return plan_err!("a Fourier transform needs at least one value along its axis");
        }
        let values = self.astype(if self.dtype().is_inexact() {
            self.dtype().promote(DType::Complex64)
        } else {
            DType::Complex128
        })?;
        let transform = Transform { axis, is_inverse, twiddles: None };
        let result = match (LEAST_FACTOR..=len.isqrt())
            .rev()
            .find(|factor| len > LONGEST_LINE && len.is_multiple_of(*factor))
        {
            None => values.transformed(transform)?,
            Some(factor) => {
                let (mut shape, mut order) = (self.shape().to_vec(), (0..=self.ndim() as isize).collect::<Vec<_>>());
                shape.splice(axis..=axis, [factor, len / factor]);
                order.swap(axis, axis + 1);
                let columns = values.reshaped(&shape)?.transformed(Transform { twiddles: Some(len), ..transform })?;
                columns
                    .transformed(Transform { axis: axis + 1, ..transform })?
                    .transpose(Some(&order))?
                    .reshaped(self.shape())?
            }
        };
        if is_inverse { result.with(Operator::Multiply, Some((1.0 / len as f64).into())) } else { Ok(result) }
    }

    fn transformed(&self, transform: Transform) -> Result<Self> {
        let mut grid = self.node.grid.clone();
        grid.0[transform.axis] = Edges::one(self.shape()[transform.axis]);
        let grid = grid.bounded(block_elements(self.dtype()).max(self.node.grid.largest()), &[transform.axis])?;
        Ok(Node::new(self.dtype(), grid.clone(), Op::Fft(transform), vec![self.in_blocks(grid).node]).into())
    }
}
