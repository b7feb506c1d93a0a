//! Elementwise operations: how their operands are converted, broadcast and brought to one map.

use std::sync::Arc;

use datafusion::common::plan_err;
use datafusion::error::Result;
use num_complex::Complex64;
use swathe_core::fail;

use super::views::{broadcast_shape, common_grid, no_larger_than};
use super::{Array, check_shape};
use crate::dtype::Kind;
use crate::kernels::{casts, elementwise::loop_of};
use crate::node::{Elementwise, Node, Op};
use crate::placement::Placement;
use crate::{DType, Dense, Operator};

/// An array, or a number. Like Python's numbers in NumPy, a number takes the array's type if that is of its kind.
#[derive(Clone, Debug)]
#[allow(missing_docs)]
pub enum Operand {
    Array(Array),
    Bool(bool),
    Integer(i128),
    Float(f64),
    Complex(Complex64),
}

macro_rules! operands {
    ($($variant:ident: $($t:ty),+;)*) => {$($(
        impl From<$t> for Operand {
            fn from(value: $t) -> Self {
                Self::$variant(value.into())
            }
        }
    )+)*};
}

operands! {
    Array: Array;
    Bool: bool;
    Integer: i32, i64, u64;
    Float: f64;
    Complex: Complex64;
}

impl From<&Array> for Operand {
    fn from(array: &Array) -> Self {
        Self::Array(array.clone())
    }
}

fn holds(dtype: DType, integer: i128) -> bool {
    let bits = 8 * dtype.size();
    match dtype.kind() {
        Kind::Unsigned => (0..1 << bits).contains(&integer),
        Kind::Signed => (-(1 << (bits - 1))..1 << (bits - 1)).contains(&integer),
        _ => true,
    }
}

impl Operand {
    /// Its type beside arrays of the type `others`.
    pub(super) fn dtype(&self, others: Option<DType>) -> DType {
        let (kind, alone) = match self {
            Self::Array(array) => return array.dtype(),
            Self::Bool(_) => (Kind::Bool, DType::Bool),
            Self::Integer(_) => (Kind::Unsigned, DType::Int64),
            Self::Float(_) => (Kind::Float, DType::Float64),
            Self::Complex(_) if others == Some(DType::Float32) => return DType::Complex64,
            Self::Complex(_) => (Kind::Complex, DType::Complex128),
        };
        others.filter(|others| others.kind() >= kind).unwrap_or(alone)
    }

    pub(super) fn to_array(&self, dtype: DType) -> Result<Array> {
        let value = match *self {
            Self::Array(ref array) => return array.astype(dtype),
            Self::Integer(integer) if !holds(dtype, integer) => {
                return fail!(Arithmetic, "{integer} is outside the range of {dtype}");
            }
            Self::Integer(integer) if dtype.is_inexact() || dtype == DType::Bool => Dense::scalar(integer as f64),
            Self::Integer(integer) => Dense::scalar(integer as u64),
            Self::Bool(value) => Dense::scalar(value),
            Self::Float(value) => Dense::scalar(value),
            Self::Complex(value) => Dense::scalar(value),
        };
        Array::full(&[], value, None)?.astype(dtype)
    }
}

/// The type of each of `operands`.
fn dtypes_of(operands: &[Operand]) -> Vec<DType> {
    let arrays = operands.iter().filter(|operand| matches!(operand, Operand::Array(_)));
    let others = arrays.map(|array| array.dtype(None)).reduce(DType::promote);
    operands.iter().map(|operand| operand.dtype(others)).collect()
}

impl Array {
    /// An elementwise node over `arrays`. The result has the first map among those that have its shape.
    fn combined(step: Elementwise, dtype: DType, arrays: &[Self]) -> Result<Self> {
        let shape = broadcast_shape(&arrays.iter().map(Self::shape).collect::<Vec<_>>())?;
        check_shape(&shape)?;
        let Some(maps) = arrays.iter().filter(|array| array.shape() == shape).find_map(Self::maps) else {
            let grid = no_larger_than(common_grid(arrays, &shape), arrays, &[])?;
            let inputs = arrays.iter().map(|array| array.broadcast_in(&grid).node).collect();
            return Ok(Node::new(dtype, grid, Op::Elementwise(step), inputs).into());
        };
        let grid = Placement::mapped(maps, &shape).grid();
        let packed = |array: &Self| match array.shape() {
            own if own == shape => Ok(array.packed_by(maps)),
            _ if array.node.size() == 1 => Ok(array.broadcast_in(&grid).node),
            _ => Ok(array.broadcast_to(&shape)?.packed_by(maps)),
        };
        let inputs = arrays.iter().map(packed).collect::<Result<_>>()?;
        Self::unpacked(maps.to_vec(), Node::new(dtype, grid, Op::Elementwise(step), inputs))
    }

    /// Converts its elements, as NumPy's `astype` does.
    pub fn astype(&self, dtype: DType) -> Result<Self> {
        let converted = |node: &Arc<Node>| -> Result<_> {
            let Op::Fill(value) = &node.op else {
                return Ok(Node::new(
                    dtype,
                    node.grid.clone(),
                    Op::Elementwise(Elementwise::Cast),
                    vec![Arc::clone(node)],
                ));
            };
            Ok(Node::new(dtype, node.grid.clone(), Op::Fill(casts::converted(value, dtype)?), Vec::new()))
        };
        match &self.mapped {
            _ if dtype == self.dtype() => Ok(self.clone()),
            Some((maps, packed)) => Self::unpacked(maps.clone(), converted(packed)?),
            None => Ok(converted(&self.node)?.into()),
        }
    }

    /// Applies `operator` to `operands`, which are broadcast together.
    pub fn apply(operator: Operator, operands: &[Operand]) -> Result<Self> {
        let ((name, arity), mut dtypes) = (operator.signature(), dtypes_of(operands));
        if operands.len() != arity {
            return plan_err!("{name} takes {arity} operands, and not {}", operands.len());
        }
        if operator.is_comparison() {
            for (operand, dtype) in operands.iter().zip(&mut dtypes) {
                if let Operand::Integer(integer) = *operand {
                    *dtype = [*dtype, DType::Int64, DType::UInt64]
                        .into_iter()
                        .find(|of| holds(*of, integer))
                        .unwrap_or(DType::Float64);
                }
            }
        }
        let common = dtypes.iter().map(|dtype| operator.takes(*dtype)).fold(DType::Bool, DType::promote);
        let dtype = operator.computes_in(common);
        if loop_of(operator, dtype).is_none() {
            return plan_err!("{name} does not take {}", itertools::join(dtypes, " and "));
        }
        match operands {
            [a, b]
                if operator.is_comparison() && dtype.is_inexact() && !dtypes.iter().any(|dtype| dtype.is_inexact()) =>
            {
                Self::compare_across_signs(operator, [a.to_array(dtypes[0])?, b.to_array(dtypes[1])?])
            }
            [base, Operand::Integer(2) | Operand::Float(2.0)] if operator == Operator::Pow => {
                base.to_array(dtype)?.with(Operator::Square, None)
            }
            [base, Operand::Float(0.5)] if operator == Operator::Pow => {
                base.to_array(dtype)?.with(Operator::Sqrt, None)
            }
            _ => {
                let arrays = operands.iter().map(|operand| operand.to_array(dtype)).collect::<Result<Vec<_>>>()?;
                Self::combined(Elementwise::Apply(operator), operator.gives(dtype), &arrays)
            }
        }
    }

    /// Applies `operator` to this array and any `other` operand.
    pub(super) fn with(&self, operator: Operator, other: Option<Operand>) -> Result<Self> {
        Self::apply(operator, &[self.into()].into_iter().chain(other).collect::<Vec<_>>())
    }

    /// Compares a signed integer with a `u64` exactly. Floats tell them apart unless they round to the same one.
    fn compare_across_signs(operator: Operator, both: [Self; 2]) -> Result<Self> {
        let compared = |operator, dtype| both[0].astype(dtype)?.with(operator, Some(both[1].astype(dtype)?.into()));
        let (exactly, roughly) = (compared(operator, DType::UInt64)?, compared(operator, DType::Float64)?);
        Self::choose(compared(Operator::Equal, DType::Float64)?.into(), exactly.into(), roughly.into())
    }

    /// NumPy's `where`: `yes` where `condition` holds, and `no` elsewhere.
    pub fn choose(condition: Operand, yes: Operand, no: Operand) -> Result<Self> {
        let values = [yes, no];
        let dtype = dtypes_of(&values).into_iter().fold(DType::Bool, DType::promote);
        Self::combined(
            Elementwise::Where,
            dtype,
            &[condition.to_array(DType::Bool)?, values[0].to_array(dtype)?, values[1].to_array(dtype)?],
        )
    }
}
