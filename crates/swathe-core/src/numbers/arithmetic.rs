//! Integer and decimal arithmetic that fails on overflow, and decimal division that rounds.

use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, Datum, Decimal128Array, Decimal256Array, Int64Array, downcast_integer_array,
};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::compute::kernels::{arity::try_binary, bitwise::bitwise_xor, cast::cast, numeric};
use datafusion::arrow::datatypes::{DataType, Decimal128Type, Decimal256Type, DecimalType, Int64Type, i256};
use datafusion::arrow::error::ArrowError;
use datafusion::common::{ScalarValue, internal_err};
use datafusion::error::{DataFusionError, Result};
use datafusion::logical_expr::{ColumnarValue, Operator};
use datafusion::logical_expr_common::type_coercion::binary::BinaryTypeCoercer;
use datafusion::physical_expr::expressions::BinaryExpr;
use datafusion::physical_expr::{PhysicalExpr, ScalarFunctionExpr};
use datafusion::physical_expr_common::datum::apply;

use crate::builtin::{Builtin, on_arrays};
use crate::failure;

/// The functions that stand in for operators.
pub const CHECKED: [Builtin; 4] = [
    Builtin {
        name: "checked_add",
        symbol: Some(Operator::Plus),
        result: |types| result_of(Operator::Plus, types),
        compute: |operands, _| checked(operands, i64::overflowing_add, numeric::add),
    },
    Builtin {
        name: "checked_subtract",
        symbol: Some(Operator::Minus),
        result: |types| result_of(Operator::Minus, types),
        compute: |operands, _| checked(operands, i64::overflowing_sub, numeric::sub),
    },
    Builtin {
        name: "checked_multiply",
        symbol: Some(Operator::Multiply),
        result: |types| result_of(Operator::Multiply, types),
        compute: |operands, _| checked(operands, i64::overflowing_mul, numeric::mul),
    },
    Builtin {
        name: "rounded_divide",
        symbol: Some(Operator::Divide),
        result: |types| result_of(Operator::Divide, types).filter(DataType::is_decimal),
        compute: |operands, result| on_arrays(operands, |arrays| divide(&arrays[0], &arrays[1], result)),
    },
];

/// `a ^ b` on integers, as a function that the optimiser knows nothing of.
pub const EXCLUSIVE_OR: Builtin = Builtin {
    name: "exclusive_or",
    symbol: Some(Operator::BitwiseXor),
    result: |types| matches!(types, [left, right] if left.is_integer() && left == right).then(|| types[0].clone()),
    compute: |operands, _| {
        on_arrays(operands, |arrays| {
            let (left, right) = (&arrays[0], &arrays[1]);
            downcast_integer_array!(
                (left, right) => Ok(Arc::new(bitwise_xor(left, right)?)),
                _ => internal_err!("exclusive_or takes two integers of one type"),
            )
        })
    },
};

/// The operator that the function called `name` stands in for.
pub fn operator_of(name: &str) -> Option<Operator> {
    CHECKED.iter().find(|function| function.name == name)?.symbol
}

/// The operator and operands of `expr`, if it is a binary operation, checked or not.
pub fn operation(expr: &dyn PhysicalExpr) -> Option<(Operator, [&Arc<dyn PhysicalExpr>; 2])> {
    if let Some(binary) = expr.downcast_ref::<BinaryExpr>() {
        return Some((*binary.op(), [binary.left(), binary.right()]));
    }
    let call = expr.downcast_ref::<ScalarFunctionExpr>()?;
    let [left, right] = call.args() else { return None };
    Some((operator_of(call.name())?, [left, right]))
}

fn result_of(operator: Operator, types: &[&DataType]) -> Option<DataType> {
    let [left, right] = types else { return None };
    let alike = left.is_integer() && left == right
        || left.is_decimal() && std::mem::discriminant(*left) == std::mem::discriminant(*right);
    BinaryTypeCoercer::new(left, &operator, right).get_result_type().ok().filter(|_| alike)
}

/// The error for `what`, such as "a sum", that does not fit in the type `result`.
pub fn overflow(what: &str, result: &DataType) -> DataFusionError {
    let (name, remedy) = match result {
        DataType::Decimal128(precision, scale) | DataType::Decimal256(precision, scale) => {
            (format!("DECIMAL({precision}, {scale})"), "fewer decimal places, or to DOUBLE")
        }
        DataType::Duration(_) => ("a duration".into(), "seconds with extract(epoch FROM ...)"),
        _ => ("64 bits".into(), "DECIMAL(38, 0)"),
    };
    failure!(Arithmetic, "overflow: {what} does not fit in {name}; cast the values to {remedy}")
}

fn checked(
    operands: &[ColumnarValue],
    on_longs: impl Fn(i64, i64) -> (i64, bool),
    kernel: fn(&dyn Datum, &dyn Datum) -> Result<ArrayRef, ArrowError>,
) -> Result<ColumnarValue> {
    let [left, right] = operands else { return internal_err!("an operator takes two operands") };
    if let Some(result) = longs(left, right, on_longs) {
        return Ok(ColumnarValue::Array(Arc::new(result)));
    }
    match apply(left, right, kernel)? {
        ColumnarValue::Array(result) => within_precision(result).map(ColumnarValue::Array),
        ColumnarValue::Scalar(result) => within_precision(result.to_array()?).map(|_| ColumnarValue::Scalar(result)),
    }
}

/// `values`, unless they are decimals and one has more digits than their type. Arrow fails only past 128 bits.
pub fn within_precision(values: ArrayRef) -> Result<ArrayRef> {
    let Some(decimals) = values.as_primitive_opt::<Decimal128Type>() else { return Ok(values) };
    let precision = decimals.precision();
    if decimals.iter().flatten().all(|value| Decimal128Type::is_valid_decimal_precision(value, precision)) {
        Ok(values)
    } else {
        Err(overflow("a result", values.data_type()))
    }
}

/// A loop with no branch, for BIGINTs. `None` if any row overflows, since that row may be NULL.
fn longs(left: &ColumnarValue, right: &ColumnarValue, step: impl Fn(i64, i64) -> (i64, bool)) -> Option<Int64Array> {
    use ColumnarValue::{Array as Many, Scalar as One};
    let mut overflowed = false;
    let mut step = |a: &i64, b: &i64| {
        let (value, overflows) = step(*a, *b);
        overflowed |= overflows;
        value
    };
    let (values, nulls): (Vec<i64>, _) = match (left, right) {
        (Many(a), Many(b)) => {
            let (a, b) = (a.as_primitive_opt::<Int64Type>()?, b.as_primitive_opt::<Int64Type>()?);
            let values = a.values().iter().zip(b.values().iter()).map(|(a, b)| step(a, b)).collect();
            (values, NullBuffer::union(a.nulls(), b.nulls()))
        }
        (Many(a), One(ScalarValue::Int64(Some(b)))) => {
            (a.as_primitive_opt::<Int64Type>()?.values().iter().map(|a| step(a, b)).collect(), a.nulls().cloned())
        }
        (One(ScalarValue::Int64(Some(a))), Many(b)) => {
            (b.as_primitive_opt::<Int64Type>()?.values().iter().map(|b| step(a, b)).collect(), b.nulls().cloned())
        }
        _ => return None,
    };
    (!overflowed).then(|| Int64Array::new(values.into(), nulls))
}

/// `dividend * 10^digits / divisor`, with halves rounded away from zero. `None` on overflow or division by zero.
pub(super) fn rounded_quotient(dividend: i256, digits: u32, divisor: i256) -> Option<i256> {
    let narrow = || Some((dividend.to_i128()?.checked_mul(10_i128.checked_pow(digits)?)?, divisor.to_i128()?));
    if let Some((dividend, divisor)) = narrow() {
        let quotient = dividend.checked_div(divisor)?;
        let rest = (dividend - quotient * divisor).unsigned_abs();
        let away = if rest >= divisor.unsigned_abs() - rest { dividend.signum() * divisor.signum() } else { 0 };
        return Some(i256::from_i128(quotient + away));
    }
    let dividend = dividend.checked_mul(i256::from_i128(10).checked_pow(digits)?)?;
    let (quotient, rest) = (dividend.checked_div(divisor)?, dividend.checked_rem(divisor)?.checked_abs()?);
    if rest >= divisor.checked_abs()? - rest {
        return quotient.checked_add(dividend.signum() * divisor.signum());
    }
    Some(quotient)
}

/// The same in 64 bits. `None` unless all operands fit, and all divisors are positive.
fn narrow_quotients(dividends: &ArrayRef, digits: u32, divisors: &ArrayRef, result: &DataType) -> Option<ArrayRef> {
    let DataType::Decimal128(precision, _) = *result else { return None };
    let nulls = NullBuffer::union(dividends.nulls(), divisors.nulls());
    let [dividends, divisors] = [dividends, divisors].map(|values| values.as_primitive_opt::<Decimal128Type>());
    let (factor, limit) = (10_u64.checked_pow(digits)?, 10_u64.checked_pow(precision.into()).unwrap_or(u64::MAX));
    let quotient = |dividend: i128, divisor: i128| {
        let (size, divisor) = (u64::try_from(dividend.unsigned_abs()).ok()?, u64::try_from(divisor).ok()?);
        let size = size.checked_mul(factor)?.checked_add(divisor / 2)?.checked_div(divisor)?;
        (size < limit).then(|| if dividend < 0 { -i128::from(size) } else { i128::from(size) })
    };
    let mut all_fit = true;
    let pairs = dividends?.values().iter().zip(divisors?.values()).enumerate();
    let quotients = pairs.map(|(row, (&dividend, &divisor))| {
        quotient(dividend, divisor).unwrap_or_else(|| {
            all_fit &= nulls.as_ref().is_some_and(|nulls| nulls.is_null(row));
            0
        })
    });
    let quotients = Decimal128Array::new(Vec::from_iter(quotients).into(), nulls.clone());
    all_fit.then(|| Arc::new(quotients.with_data_type(result.clone())) as ArrayRef)
}

fn divide(dividends: &ArrayRef, divisors: &ArrayRef, result: &DataType) -> Result<ArrayRef> {
    let parts = |kind: &DataType| match *kind {
        DataType::Decimal128(precision, scale) | DataType::Decimal256(precision, scale) => Ok((precision, scale)),
        _ => internal_err!("{kind} is not a decimal of 128 or 256 bits"),
    };
    let widened = |values: &ArrayRef| -> Decimal256Array {
        match values.as_primitive_opt::<Decimal128Type>() {
            Some(narrow) => narrow.unary(i256::from_i128),
            None => values.as_primitive::<Decimal256Type>().clone(),
        }
    };
    let (precision, scale) = parts(result)?;
    let digits =
        i32::from(scale) + i32::from(parts(divisors.data_type())?.1) - i32::from(parts(dividends.data_type())?.1);
    let digits = u32::try_from(digits).map_err(|_| overflow("a quotient", result))?;
    if let Some(quotients) = narrow_quotients(dividends, digits, divisors, result) {
        return Ok(quotients);
    }
    let quotients: Decimal256Array = try_binary(&widened(dividends), &widened(divisors), |dividend, divisor| {
        if divisor == i256::ZERO {
            return Err(ArrowError::DivideByZero);
        }
        rounded_quotient(dividend, digits, divisor)
            .filter(|quotient| Decimal256Type::is_valid_decimal_precision(*quotient, precision))
            .ok_or_else(|| ArrowError::ArithmeticOverflow(format!("a quotient needs more than {precision} digits")))
    })?;
    Ok(cast(&quotients.with_data_type(DataType::Decimal256(precision, scale)), result)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn halves_round_away_from_zero() {
        let quotient = |a: i128, digits, b: i128| rounded_quotient(a.into(), digits, b.into())?.to_i128();
        assert_eq!([(2, 3), (1, 3), (-2, 3), (2, -3)].map(|(a, b)| quotient(a, 2, b)), [67, 33, -67, -67].map(Some));
        assert_eq!([(1, 2), (-1, 2), (0, 5)].map(|(a, b)| quotient(a, 0, b)), [1, -1, 0].map(Some));
        // The scaled dividend needs more than 128 bits.
        assert_eq!(quotient(2 * 10_i128.pow(37), 4, 3 * 10_i128.pow(37)), Some(6667));
        assert_eq!(quotient(1, 0, 0), None);
    }

    #[test]
    fn division_in_64_bits_rounds_alike() {
        let pairs = Vec::from_iter((-30..30).flat_map(|a| (1..9).map(move |b| (a, b))));
        let column = |values: Vec<i128>| Arc::new(Decimal128Array::from(values)) as ArrayRef;
        let (dividends, divisors) = pairs.iter().copied().unzip();
        let found = narrow_quotients(&column(dividends), 1, &column(divisors), &DataType::Decimal128(9, 1)).unwrap();
        let right = pairs.iter().map(|&(a, b)| (10.0 * a as f64 / b as f64).round() as i128);
        assert_eq!(found.as_primitive::<Decimal128Type>().values().to_vec(), Vec::from_iter(right));
        assert!(narrow_quotients(&column(vec![1]), 0, &column(vec![0]), &DataType::Decimal128(9, 0)).is_none());
    }
}
