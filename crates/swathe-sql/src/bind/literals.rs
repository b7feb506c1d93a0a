//! Literals and parameters.
//!
//! A number with a point is a DOUBLE, unless it meets a decimal or is cast to one. Then it keeps every digit.

use datafusion::arrow::compute::kernels::cast_utils::parse_decimal;
use datafusion::arrow::datatypes::{DECIMAL128_MAX_PRECISION, DataType, Decimal128Type};
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{ScalarValue, plan_err};
use datafusion::error::Result;
use datafusion::logical_expr::expr::Placeholder;
use datafusion::logical_expr::{Expr, lit};
use datafusion::sql::sqlparser::ast::{self, BinaryOperator, UnaryOperator, Value};
use swathe_core::casts::decimal_parts;

use super::Binder;

/// A DOUBLE holds any number of this many digits.
const DOUBLE_DIGITS: u8 = 15;

pub(super) fn number(digits: &str) -> Result<Expr> {
    let is_whole = !digits.contains(['.', 'e', 'E']);
    let whole = || digits.parse::<i64>().map(lit).or(digits.parse::<u64>().map(lit)).ok().or_else(|| decimal(digits));
    match is_whole.then(whole).flatten().or(digits.parse::<f64>().ok().filter(|value| value.is_finite()).map(lit)) {
        Some(number) => Ok(number),
        None => plan_err!("the number {digits} is out of range"),
    }
}

/// `None` for a number with an exponent, which is always a DOUBLE, or with too many digits.
fn decimal(digits: &str) -> Option<Expr> {
    let (whole, fraction) =
        digits.trim_start_matches(['-', '0']).split_once('.').unwrap_or((digits.trim_start_matches(['-', '0']), ""));
    let precision = u8::try_from(whole.len() + fraction.len()).ok()?.max(1);
    (precision <= DECIMAL128_MAX_PRECISION && !digits.contains(['e', 'E'])).then_some(())?;
    let scale = i8::try_from(fraction.len()).ok()?;
    Some(lit(ScalarValue::Decimal128(
        Some(parse_decimal::<Decimal128Type>(digits, precision, scale).ok()?),
        precision,
        scale,
    )))
}

/// `written` in decimals, if it only adds, subtracts and multiplies numbers.
fn exact(written: &ast::Expr) -> Option<Expr> {
    match written {
        ast::Expr::Value(value) => {
            if let Value::Number(digits, _) = &value.value {
                decimal(digits)
            } else {
                None
            }
        }
        ast::Expr::Nested(inner) | ast::Expr::UnaryOp { op: UnaryOperator::Plus, expr: inner } => exact(inner),
        ast::Expr::UnaryOp { op: UnaryOperator::Minus, expr } => Some(-exact(expr)?),
        ast::Expr::BinaryOp { left, op: BinaryOperator::Plus, right } => {
            Some(exact(right).and_then(|right| Some(exact(left)? + right))?)
        }
        ast::Expr::BinaryOp { left, op: BinaryOperator::Minus, right } => {
            Some(exact(right).and_then(|right| Some(exact(left)? - right))?)
        }
        ast::Expr::BinaryOp { left, op: BinaryOperator::Multiply, right } => {
            Some(exact(right).and_then(|right| Some(exact(left)? * right))?)
        }
        _ => None,
    }
}

/// Whether a number with a point is among the factors or terms of `written`.
pub(super) fn has_fraction(written: &ast::Expr) -> bool {
    match written {
        ast::Expr::Value(value) => matches!(&value.value, Value::Number(digits, _) if digits.contains('.')),
        ast::Expr::Nested(inner) | ast::Expr::UnaryOp { expr: inner, .. } => has_fraction(inner),
        ast::Expr::BinaryOp { left, right, .. } => has_fraction(right) || has_fraction(left),
        _ => false,
    }
}

impl Binder<'_> {
    pub(super) fn literal(&mut self, value: &Value) -> Result<Expr> {
        match value {
            Value::Number(digits, _) => number(digits),
            Value::SingleQuotedString(text)
            | Value::NationalStringLiteral(text)
            | Value::UnicodeStringLiteral(text) => Ok(lit(text)),
            Value::Placeholder(name) => {
                if let Some(value) = self.macros.value(name) {
                    return Ok(value);
                }
                match name[1..].parse::<usize>().ok().and_then(|number| self.parameters.get(number.checked_sub(1)?)) {
                    Some(value) => self.given(value.clone()),
                    None => Ok(Expr::Placeholder(Placeholder::new_with_field(name.clone(), None))),
                }
            }
            other => self.plan_with(ast::Expr::value(other.clone()), Vec::new()),
        }
    }

    /// Gives each parameter that has no value yet the type of what it is compared or computed with.
    pub(super) fn with_parameter_types(&self, value: Expr) -> Result<Expr> {
        let mut has_parameter = false;
        value.apply_children(|operand| {
            has_parameter |= matches!(operand, Expr::Placeholder(_));
            Ok(datafusion::common::tree_node::TreeNodeRecursion::Continue)
        })?;
        if !has_parameter {
            return Ok(value);
        }
        let schema = self.columns.schema_for(&value)?;
        Ok(value.infer_placeholder_types(&schema)?.0)
    }

    /// `value`, which is bound from `written`, or that in decimals if a DOUBLE would lose digits where it meets `other`.
    pub(super) fn exact_for(&self, written: &ast::Expr, value: Expr, other: &DataType) -> Result<Expr> {
        let Some(exact) = exact(written).filter(|_| has_fraction(written)) else { return Ok(value) };
        let Some((digits, scale)) = self.columns.type_of(&exact).ok().as_ref().and_then(decimal_parts) else {
            return Ok(value);
        };
        let is_needed = match decimal_parts(other) {
            // A product has the places of both factors.
            Some((_, own)) => i16::from(own) + i16::from(scale) <= DECIMAL128_MAX_PRECISION.into() || scale <= own,
            None => other.is_integer() && digits > DOUBLE_DIGITS,
        };
        Ok(if is_needed { exact } else { value })
    }

    /// A value that meets one of type `other`.
    pub(super) fn value_for(&mut self, written: &ast::Expr, other: &DataType) -> Result<Expr> {
        let value = self.value(written)?;
        self.exact_for(written, value, other)
    }

    /// Values that meet each other.
    pub(super) fn operands(&mut self, written: &[&ast::Expr]) -> Result<Vec<Expr>> {
        let mut values = written.iter().map(|written| self.value(written)).collect::<Result<Vec<_>>>()?;
        let is_literal: Vec<_> =
            written.iter().map(|written| exact(written).is_some() && has_fraction(written)).collect();
        if !is_literal.contains(&true) {
            return Ok(values);
        }
        let others = values.iter().zip(&is_literal).filter(|(_, is_literal)| !**is_literal);
        let types = others.map(|(value, _)| self.columns.type_of(value)).collect::<Result<Vec<_>>>()?;
        let other = types
            .iter()
            .find(|kind| kind.is_floating())
            .or(types.iter().find(|kind| kind.is_decimal()))
            .or(types.first());
        for (value, written) in values.iter_mut().zip(written) {
            *value = self.exact_for(written, std::mem::take(value), other.unwrap_or(&DataType::Null))?;
        }
        Ok(values)
    }
}
