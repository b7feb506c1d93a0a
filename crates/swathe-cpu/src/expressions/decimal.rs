//! Operations on decimals whose results need no check: casts that only add digits, and sums, differences and products of
//! values that fit in 64 bits.

use std::sync::Arc;

use datafusion::arrow::array::{Array, AsArray, Decimal128Array, RecordBatch};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::datatypes::{DataType, Decimal128Type, Schema};
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use datafusion::logical_expr::{ColumnarValue, Operator};
use datafusion::physical_expr::expressions::CastExpr;
use swathe_core::casts::{decimal_parts, widens};
use swathe_core::numbers::arithmetic::operation;

use super::{Shortcut, faster};
use crate::Expr;
use crate::keys::integers;

#[derive(Debug)]
pub(super) struct Arithmetic {
    operands: [Expr; 2],
    /// For a sum or difference, what each operand is multiplied by first. `None` for a product.
    factors: Option<[i64; 2]>,
    result: DataType,
}

impl Arithmetic {
    pub fn of(expr: &Expr, schema: &Schema) -> Result<Option<Self>> {
        let is_covered = |op: &Operator| matches!(op, Operator::Plus | Operator::Minus | Operator::Multiply);
        let Some((operator, [a, b])) = operation(expr.as_ref()).filter(|(operator, _)| is_covered(operator)) else {
            return Ok(None);
        };
        let (DataType::Decimal128(_, left), DataType::Decimal128(_, right), result @ DataType::Decimal128(_, scale)) =
            (a.data_type(schema)?, b.data_type(schema)?, expr.data_type(schema)?)
        else {
            return Ok(None);
        };
        let factor = |own: i8| 10_i64.checked_pow(u32::try_from(i32::from(scale) - i32::from(own)).ok()?);
        let factors = match (operator, factor(left), factor(right)) {
            (Operator::Multiply, ..) if left.checked_add(right) == Some(scale) => None,
            (Operator::Plus, Some(left), Some(right)) => Some([left, right]),
            (Operator::Minus, Some(left), Some(right)) => Some([left, -right]),
            _ => return Ok(None),
        };
        Ok(Some(Self { operands: [faster(a, schema)?, faster(b, schema)?], factors, result }))
    }

    /// `None` if an operand is wider than 64 bits.
    fn apply(&self, pairs: impl Iterator<Item = (i128, i128)>) -> Option<Vec<i128>> {
        let mut spare_bits = 0;
        let mut narrow = |wide: i128| {
            spare_bits |= (wide >> 64) as i64 ^ (wide as i64 >> 63);
            i128::from(wide as i64)
        };
        let values = match self.factors.map(|factors| factors.map(i128::from)) {
            Some([x, y]) => pairs.map(|(a, b)| narrow(a) * x + narrow(b) * y).collect(),
            None => pairs.map(|(a, b)| narrow(a) * narrow(b)).collect(),
        };
        (spare_bits == 0).then_some(values)
    }
}

impl Shortcut for Arithmetic {
    fn evaluate(&self, batch: &RecordBatch) -> Result<Option<ColumnarValue>> {
        use ColumnarValue::{Array as Many, Scalar as One};
        fn each(column: &dyn Array) -> impl Iterator<Item = i128> {
            column.as_primitive::<Decimal128Type>().values().iter().copied()
        }
        let (values, nulls) = match (self.operands[0].evaluate(batch)?, self.operands[1].evaluate(batch)?) {
            (Many(a), Many(b)) => (self.apply(each(&a).zip(each(&b))), NullBuffer::union(a.nulls(), b.nulls())),
            (Many(a), One(ScalarValue::Decimal128(Some(b), ..))) => {
                (self.apply(each(&a).map(|a| (a, b))), a.nulls().cloned())
            }
            (One(ScalarValue::Decimal128(Some(a), ..)), Many(b)) => {
                (self.apply(each(&b).map(|b| (a, b))), b.nulls().cloned())
            }
            _ => return Ok(None),
        };
        let column = |values: Vec<i128>| Decimal128Array::new(values.into(), nulls).with_data_type(self.result.clone());
        Ok(values.map(|values| Many(Arc::new(column(values)))))
    }
}

#[derive(Debug)]
pub(super) struct Widening {
    operand: Expr,
    factor: i128,
    result: DataType,
}

impl Widening {
    pub fn of(expr: &Expr, schema: &Schema) -> Result<Option<Self>> {
        let Some(cast) = expr.downcast_ref::<CastExpr>() else { return Ok(None) };
        let (from, result) = (cast.expr().data_type(schema)?, cast.cast_type().clone());
        let (DataType::Decimal128(_, scale), true) = (&result, widens(&from, &result)) else { return Ok(None) };
        let added = scale.abs_diff(decimal_parts(&from).map_or(0, |(_, own)| own));
        let operand = faster(cast.expr(), schema)?;
        Ok(10_i128.checked_pow(added.into()).map(|factor| Self { operand, factor, result }))
    }
}

impl Shortcut for Widening {
    fn evaluate(&self, batch: &RecordBatch) -> Result<Option<ColumnarValue>> {
        let ColumnarValue::Array(column) = self.operand.evaluate(batch)? else { return Ok(None) };
        // The value under a NULL is arbitrary, and may wrap.
        let values: Vec<_> = match column.as_primitive_opt::<Decimal128Type>() {
            Some(decimals) => decimals.values().iter().map(|value| value.wrapping_mul(self.factor)).collect(),
            None => integers(&column).iter().map(|&value| i128::from(value).wrapping_mul(self.factor)).collect(),
        };
        let widened = Decimal128Array::new(values.into(), column.nulls().cloned());
        Ok(Some(ColumnarValue::Array(Arc::new(widened.with_data_type(self.result.clone())))))
    }
}
