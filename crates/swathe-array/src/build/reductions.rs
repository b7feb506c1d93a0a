//! Reductions along axes. Each is made of sums, products, minima and maxima.

use std::sync::Arc;

use datafusion::common::plan_err;
use datafusion::error::Result;

use super::{Array, axes_of};
use crate::dtype::Kind;
use crate::grid::Edges;
use crate::kernels::fold::Fold;
use crate::node::{Node, Op};
use crate::region::shown;
use crate::{DType, Operator};

/// What a reduction computes.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Reducer {
    /// The sum. That of integers has 64 bits.
    Sum,
    /// The product.
    Prod,
    /// The least, or NaN if there is one.
    Min,
    /// The greatest, or NaN if there is one.
    Max,
    /// The mean.
    Mean,
    /// The variance, whose divisor is the number of values less this.
    Var(f64),
    /// The square root of that.
    Std(f64),
    /// Whether any value is other than zero.
    Any,
    /// Whether all are.
    All,
    /// The position, in C order, of the first that is least.
    ArgMin,
    /// The position of the first that is greatest.
    ArgMax,
}

/// The type in which sums and products of `dtype` are kept. Long sums of 32-bit floats would lose most of their digits.
fn widest(dtype: DType) -> DType {
    match dtype.kind() {
        Kind::Bool | Kind::Signed => DType::Int64,
        Kind::Unsigned => DType::UInt64,
        Kind::Float => DType::Float64,
        Kind::Complex => DType::Complex128,
    }
}

impl Array {
    /// Reduces `axes`, or all of them. They are dropped, unless it `keeps_axes` with length 1.
    pub fn reduce(&self, reducer: Reducer, axes: Option<&[isize]>, keeps_axes: bool) -> Result<Self> {
        let axes = axes.map_or_else(|| Ok((0..self.ndim()).collect()), |axes| axes_of(axes, self.ndim()))?;
        // A reduction of all values does not depend on their order, so they can stay where a map has put them.
        let is_total = axes.len() == self.ndim() && !matches!(reducer, Reducer::ArgMin | Reducer::ArgMax);
        let values = self.mapped.as_ref().filter(|_| is_total).map_or(&self.node, |(_, packed)| packed);
        let reduced = Self::from(Arc::clone(values)).reduced(reducer, &axes)?;
        let kept = (0..self.ndim()).filter(|axis| !axes.contains(axis)).map(|axis| self.shape()[axis]);
        if keeps_axes { Ok(reduced) } else { reduced.reshaped(&kept.collect::<Vec<_>>()) }
    }

    fn reduced(&self, reducer: Reducer, axes: &[usize]) -> Result<Self> {
        let (dtype, count) = (self.dtype(), axes.iter().map(|axis| self.shape()[*axis]).product::<usize>());
        let fraction = if dtype.is_inexact() { dtype } else { DType::Float64 };
        let divided_sum = |values: &Self, by: f64| {
            values
                .astype(widest(values.dtype().promote(DType::Float32)))?
                .folded(Fold::Sum, axes)
                .with(Operator::Divide, Some(by.into()))
        };
        match reducer {
            Reducer::Sum | Reducer::Prod => {
                let total = self
                    .astype(widest(dtype))?
                    .folded(if reducer == Reducer::Sum { Fold::Sum } else { Fold::Product }, axes);
                if dtype.is_inexact() { total.astype(dtype) } else { Ok(total) }
            }
            Reducer::Mean => divided_sum(self, count as f64)?.astype(fraction),
            Reducer::Var(correction) => {
                let distances = self.with(Operator::Subtract, Some(divided_sum(self, count as f64)?.into()))?;
                let squares = distances.with(Operator::Abs, None)?.with(Operator::Square, None)?;
                divided_sum(&squares, (count as f64 - correction).max(0.0))?.astype(fraction.part())
            }
            Reducer::Std(correction) => self.reduced(Reducer::Var(correction), axes)?.with(Operator::Sqrt, None),
            Reducer::Any => Ok(self.astype(DType::Bool)?.folded(Fold::Max, axes)),
            Reducer::All => Ok(self.astype(DType::Bool)?.folded(Fold::Min, axes)),
            _ if dtype.kind() == Kind::Complex => plan_err!("complex numbers have no least or greatest"),
            _ if count == 0 => {
                plan_err!("there is no least or greatest of no values, and the shape is {}", shown(self.shape()))
            }
            Reducer::Min => Ok(self.folded(Fold::Min, axes)),
            Reducer::Max => Ok(self.folded(Fold::Max, axes)),
            Reducer::ArgMin => self.first_equal_to(self.folded(Fold::Min, axes), axes),
            Reducer::ArgMax => self.first_equal_to(self.folded(Fold::Max, axes), axes),
        }
    }

    /// The first position along `axes` that has the value `extreme`, or a NaN.
    fn first_equal_to(&self, extreme: Self, axes: &[usize]) -> Result<Self> {
        let is_found = self
            .with(Operator::Equal, Some(extreme.into()))?
            .with(Operator::LogicalOr, Some(self.with(Operator::IsNan, None)?.into()))?;
        let mut grid = self.node.grid.clone();
        (0..self.ndim()).filter(|axis| !axes.contains(axis)).for_each(|axis| grid.0[axis] = Edges::one(1));
        let positions = Self::from(Node::new(DType::Int64, grid, Op::Positions, Vec::new()));
        Ok(Self::choose(is_found.into(), positions.into(), i64::MAX.into())?.folded(Fold::Min, axes))
    }

    pub(super) fn folded(&self, fold: Fold, axes: &[usize]) -> Self {
        let mut grid = self.node.grid.clone();
        axes.iter().for_each(|axis| grid.0[*axis] = Edges::one(1));
        match self.node.size() {
            0 => Node::new(self.dtype(), grid, Op::Fill(fold.identity(self.dtype())), Vec::new()),
            _ => Node::new(self.dtype(), grid, Op::Reduce(fold), vec![Arc::clone(&self.node)]),
        }
        .into()
    }
}
