//! `matmul` and `solve`.

use datafusion::common::plan_err;
use datafusion::error::Result;

use super::views::{broadcast_shape, common_grid, no_larger_than};
use super::{Array, Index, check_shape};
use crate::DType;
use crate::grid::{Edges, Grid};
use crate::kernels::fold::Fold;
use crate::node::{Node, Op};
use crate::region::shown;

/// Smaller blocks are merged up to this side, at which a product runs near the processor's full rate.
const TILE: usize = 1024;
/// A product with fewer blocks than this is also divided along its inner axis, so that there is work for every thread.
const LEAST_TASKS: usize = 16;
/// And so is one whose blocks would each take more multiplications than this.
const TASK_MULTIPLICATIONS: usize = 1 << 38;

impl Array {
    /// The matrix product, as NumPy's `@`.
    pub fn matmul(&self, other: &Self) -> Result<Self> {
        let mismatch = || {
            plan_err!(
                "the shapes {} and {} cannot be multiplied as matrices",
                shown(self.shape()),
                shown(other.shape())
            )
        };
        if self.ndim() == 0 || other.ndim() == 0 {
            return mismatch();
        }
        let dtype = self.dtype().promote(other.dtype());
        let left = if self.ndim() == 1 { self.along(0, Index::NewAxis)? } else { self.clone() }.astype(dtype)?;
        let right = if other.ndim() == 1 { other.along(1, Index::NewAxis)? } else { other.clone() }.astype(dtype)?;
        let [(left_batch, of_left), (right_batch, of_right)] =
            [&left, &right].map(|all| all.shape().split_at(all.ndim() - 2));
        let Some(mut shape) = broadcast_shape(&[left_batch, right_batch]).ok().filter(|_| of_left[1] == of_right[0])
        else {
            return mismatch();
        };
        let matrices = [shape.clone(), vec![of_left[0], of_right[1]]].concat();
        check_shape(&matrices)?;
        shape.extend(
            (self.ndim() > 1).then_some(of_left[0]).into_iter().chain((other.ndim() > 1).then_some(of_right[1])),
        );
        if of_left[1] == 0 || shape.contains(&0) {
            return Self::full(&shape, Fold::Sum.identity(dtype), None);
        }
        Self::product([left, right], &matrices)?.reshaped(&shape)
    }

    /// The product of stacks of matrices that are not empty. It has a first axis of length 1, and then `shape`.
    fn product(both: [Self; 2], shape: &[usize]) -> Result<Self> {
        let ([left, right], rows) = (&both, shape.len() - 2);
        let edges = |of: &Self, from_last: usize| of.node.grid.0[of.ndim() - 1 - from_last].merged(TILE);
        let inner = if left.node.size() >= right.node.size() { edges(left, 0) } else { edges(right, 1) };
        // All three blocks of a task's step are parts of one box, which has the inner axis as its last.
        let mut all = common_grid(&both, shape);
        all.0.splice(rows.., [edges(left, 1), edges(right, 0), inner]);
        for left_out in rows..rows + 3 {
            let own = std::mem::replace(&mut all.0[left_out], Edges::one(1));
            if all.largest() > TILE * TILE {
                all = no_larger_than(all, &both, &[])?;
            }
            all.0[left_out] = own;
        }
        let grid_with =
            |last: [usize; 2]| Grid([&all.0[..rows], &last.map(|axis| all.0[rows + axis].clone())].concat());
        let inputs = vec![left.broadcast_in(&grid_with([0, 2])).node, right.broadcast_in(&grid_with([2, 1])).node];

        let (mut grid, inner) = (grid_with([0, 1]), all.0[rows + 2].clone());
        let long_parts = grid.largest().saturating_mul(inner.bounds().end) / TASK_MULTIPLICATIONS;
        let parts = (LEAST_TASKS / grid.count()).max(long_parts).clamp(1, inner.count());
        let ranges: Edges = (0..=parts).map(|part| inner.all()[part * inner.count() / parts]).collect();
        grid.0.insert(0, (0..=parts).collect());
        let partial = Self::from(Node::new(left.dtype(), grid, Op::Matmul(ranges, inner), inputs));
        Ok(if parts == 1 {
            partial
        } else {
            partial.folded(if left.dtype() == DType::Bool { Fold::Max } else { Fold::Sum }, &[0])
        })
    }

    /// The `x` for which `self @ x` is `right`, by LU factorisation with partial pivoting.
    pub fn solve(&self, right: &Self) -> Result<Self> {
        let size = self.shape().first().copied().unwrap_or(0);
        if self.shape() != [size, size] || right.shape().first() != Some(&size) || right.ndim() > 2 {
            let (own, other) = (shown(self.shape()), shown(right.shape()));
            return plan_err!(
                "solve takes a square matrix and a vector or matrix with as many rows, and not the shapes {own} and {other}"
            );
        }
        let [own, other] =
            [self, right].map(|array| if array.dtype().is_inexact() { array.dtype() } else { DType::Float64 });
        let (dtype, columns) =
            (own.promote(other), if right.ndim() == 1 { right.along(1, Index::NewAxis)? } else { right.clone() });
        let both = Self::concat(&[self.astype(dtype)?, columns.astype(dtype)?], 1)?;
        Self::from(Node::new(dtype, columns.node.grid.clone(), Op::Solve, vec![both.node])).reshaped(right.shape())
    }
}
