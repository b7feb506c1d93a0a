//! Arithmetic. The planner has left an operator in only where it cannot overflow, and has put a checked function in
//! the place of any other. Only floats may divide by zero. Where the ranges of the operands show that a result fits in
//! 64 bits, it is computed in those, with no check.

use datafusion::arrow::datatypes::DataType;
use datafusion::logical_expr::Operator;
use datafusion::logical_expr_common::type_coercion::binary::BinaryTypeCoercer;

use super::value::{Generated, Value, all_valid, power_of_ten};
use super::writer::Writer;
use crate::ir::ValueRange;
use crate::support::{Unsupported, ValueKind};

impl Writer {
    pub fn arithmetic(&mut self, operator: Operator, a: &Value, b: &Value) -> Generated {
        use Operator::{Divide, Minus, Modulo, Multiply, Plus};
        if !matches!(operator, Plus | Minus | Multiply | Divide | Modulo) {
            return Err(format!("the operator {operator} has no GPU kernel"));
        }
        let both = all_valid([a, b]);
        match (a.kind, operator) {
            (ValueKind::Decimal { .. }, _) => self.decimal(operator, a, b, both, false),
            (kind, _) if kind != b.kind => Err(format!("{operator} is given two types")),
            (ValueKind::Float { bytes: 4 }, Modulo) => self.define(a.kind, format!("fmodf({a}, {b})"), both),
            (ValueKind::Float { .. }, Modulo) => self.define(a.kind, format!("fmod({a}, {b})"), both),
            (ValueKind::Float { .. }, _) => self.define(a.kind, format!("{a} {operator} {b}"), both),
            (ValueKind::Integer { .. }, Divide | Modulo) => {
                let function = if operator == Divide { "quotient" } else { "modulo" };
                let result = self.define_fallible(a.kind, |bad| format!("{function}({a}, {b}, {bad})"), both)?;
                Ok(result.within(results(a.range, operator, b.range)))
            }
            (ValueKind::Integer { .. }, _) => {
                let result = self.define(a.kind, format!("(u64){a} {operator} (u64){b}"), both)?;
                Ok(result.within(results(a.range, operator, b.range)))
            }
            (ValueKind::Date, Minus) => self.define(ValueKind::LONG, format!("(i64){a} - {b}"), both),
            (ValueKind::Timestamp { .. }, Minus) => {
                let code = |bad: &str| format!("narrow<i64>((i128){a} - {b}, {bad})");
                self.define_fallible(ValueKind::Ticks { bytes: 8 }, code, both)
            }
            _ => Err(format!("{operator} on dates has no GPU kernel")),
        }
    }

    /// One of [`swathe_core::numbers::arithmetic::CHECKED`].
    pub fn checked_arithmetic(&mut self, operator: Operator, a: &Value, b: &Value) -> Generated {
        let (both, cuda) = (all_valid([a, b]), a.kind.cuda());
        match (a.kind, operator) {
            (ValueKind::Decimal { .. }, _) => self.decimal(operator, a, b, both, true),
            (ValueKind::Integer { .. }, Operator::Plus | Operator::Minus | Operator::Multiply)
                if a.kind == b.kind && results(a.range, operator, b.range).is_some_and(|range| range.fits(a.kind)) =>
            {
                self.arithmetic(operator, a, b)
            }
            (ValueKind::Integer { .. }, Operator::Multiply) => {
                self.define_fallible(a.kind, |bad| format!("narrow<{cuda}>(times({a}, {b}, {bad}), {bad})"), both)
            }
            _ => self.define_fallible(
                a.kind,
                |bad| format!("narrow<{cuda}>((i128){a} {operator} (i128){b}, {bad})"),
                both,
            ),
        }
    }

    fn decimal(&mut self, operator: Operator, a: &Value, b: &Value, valid: String, is_checked: bool) -> Generated {
        let arrow = |value: &Value| match value.kind {
            ValueKind::Decimal { precision, scale } => Ok((DataType::Decimal128(precision, scale as i8), scale)),
            _ => Err(format!("{operator} is given two types")),
        };
        let ((a_type, a_scale), (b_type, b_scale)) = (arrow(a)?, arrow(b)?);
        let result =
            BinaryTypeCoercer::new(&a_type, &operator, &b_type).get_result_type().map_err(|e| e.to_string())?;
        let kind @ ValueKind::Decimal { precision, scale } = ValueKind::of(&result)? else {
            return Err(format!("{operator} on decimals gives {result}"));
        };
        let (function, a_digits, b_digits) = match operator {
            Operator::Plus => ("plus", scale - a_scale, scale - b_scale),
            Operator::Minus => ("minus", scale - a_scale, scale - b_scale),
            Operator::Modulo => ("modulo", scale - a_scale, scale - b_scale),
            Operator::Divide if is_checked => ("nearest_quotient", scale + b_scale - a_scale, 0),
            Operator::Divide => ("quotient", scale + b_scale - a_scale, 0),
            _ => ("times", 0, 0),
        };
        let widened = |value: &Value, digits| value.range?.scaled(digits);
        let range = results(widened(a, a_digits), operator, widened(b, b_digits)).filter(|range| range.fits(kind));
        if range.is_some() && matches!(operator, Operator::Plus | Operator::Minus | Operator::Multiply) {
            let code = format!("(i64)({} {operator} {})", low_word(a, a_digits), low_word(b, b_digits));
            return Ok(self.define(kind, code, valid)?.within(range));
        }
        let (a, b) = (scaled(a, a_digits)?, scaled(b, b_digits)?);
        let bound = power_of_ten(precision)?;
        let code = |bad: &str| match format!("{function}({}, {}, {bad})", a(bad), b(bad)) {
            result if is_checked => format!("below({result}, {bound}, {bad})"),
            result => result,
        };
        self.define_fallible(kind, code, valid)
    }

    pub fn negate(&mut self, value: &Value) -> Generated {
        match value.kind {
            ValueKind::Integer { .. } => self.define(value.kind, format!("0 - (u64){value}"), &value.valid),
            ValueKind::Float { .. } => self.define(value.kind, format!("-{value}"), &value.valid),
            ValueKind::Decimal { .. } => {
                self.define_fallible(value.kind, |bad| format!("minus(0, {value}, {bad})"), &value.valid)
            }
            _ => Err("negating a date has no GPU kernel".into()),
        }
    }
}

fn results(a: Option<ValueRange>, operator: Operator, b: Option<ValueRange>) -> Option<ValueRange> {
    a?.apply(operator, b?)
}

/// The low 64 bits of `value` with `digits` more decimal places. A sum or product that fits in 64 bits needs no more.
pub(super) fn low_word(value: &Value, digits: u8) -> String {
    format!("((u64){value} * {}ULL)", 10_u64.wrapping_pow(digits.into()))
}

/// The code that gives `value` `digits` more decimal places, as a function of the flag that an overflow sets.
pub(super) fn scaled(value: &Value, digits: u8) -> Result<impl Fn(&str) -> String + use<>, Unsupported> {
    let (value, factor) = (format!("(i128){value}"), power_of_ten(digits)?);
    Ok(move |bad: &str| if digits == 0 { value.clone() } else { format!("times({value}, {factor}, {bad})") })
}
