//! Scalar functions. Where DataFusion's gives an error, the kernel faults.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::ScalarFunctionExpr;
use swathe_core::casts::Convert;
use swathe_core::numbers::arithmetic::operator_of;
use swathe_core::{SINGLE_ROW, floats};

use super::value::{Generated, Value, all_valid, power_of_ten};
use super::writer::Writer;
use crate::ir::literal;
use crate::support::{self, Function, ValueKind};

impl Writer {
    pub fn call(&mut self, call: &ScalarFunctionExpr) -> Generated {
        let (name, kind) = (call.name(), ValueKind::of(call.return_type())?);
        if let Some(generated) = self.planners_call(call) {
            return generated;
        }
        let function = support::function(name)?;
        if let (Function::DatePart | Function::DateTrunc, [part, time]) = (function, call.args()) {
            let part =
                literal(part).and_then(|part| part.try_as_str().flatten()).ok_or("a date's part is no literal")?;
            let (part, time) = (part.to_lowercase(), self.expression(time)?);
            return match function {
                Function::DatePart => self.date_part(&part, &time, kind),
                _ => self.date_trunc(&part, &time, kind),
            };
        }
        let arguments = call.args().iter().map(|argument| self.expression(argument)).collect::<Result<Vec<_>, _>>()?;
        let generated = match (function, &arguments[..]) {
            (Function::Float, _) => self.of_floats(name, &arguments, kind),
            (Function::Text, [text, ..]) if text.kind == ValueKind::Text => self.of_text(name, &arguments, kind),
            (Function::NewText, _) if arguments.iter().all(|text| text.kind.is_text()) => {
                self.new_text(name, &arguments)
            }
            (Function::Hash, _) => self.hash_function(name, call.args(), &arguments, kind),
            (Function::Extreme, [first, others @ ..]) => {
                Some(self.extreme(if name == "least" { "<" } else { ">" }, first, others))
            }
            (Function::Number, [number, ..]) => {
                let places =
                    call.args().get(1).map_or(Some(0), |places| match literal(places)?.cast_to(&DataType::Int32) {
                        Ok(ScalarValue::Int32(places)) => places,
                        _ => None,
                    });
                places.and_then(|places| self.of_number(name, number, places, kind))
            }
            (Function::NullIf, [value, other]) => Some(
                self.compare("==", value, other)
                    .and_then(|same| self.define(value.kind, value, format!("{} && !{}", value.valid, same.is_true()))),
            ),
            _ => None,
        };
        generated.unwrap_or_else(|| Err(format!("{name} of these arguments has no GPU kernel")))
    }

    /// The functions that the planner puts in for operators, casts, zones and subqueries. `None` for any other.
    fn planners_call(&mut self, call: &ScalarFunctionExpr) -> Option<Generated> {
        let [first, second] = call.args() else { return None };
        if let Some(convert) = Convert::named(call.name()) {
            // Where the CPU would saturate, the kernel faults and leaves the rows to it.
            let null_on_error = convert == Convert::Try;
            return Some(self.expression(first).and_then(|value| match ValueKind::of(call.return_type())? {
                kind @ ValueKind::Timestamp { .. } if value.kind.is_text() => {
                    self.parsed(&value, kind, null_on_error, true)
                }
                _ => self.cast(&value, call.return_type(), null_on_error),
            }));
        }
        match (call.name(), literal(second)) {
            ("local_time" | "instant_of", _) => {
                return Some(self.expression(first).and_then(|time| self.in_zone(call, &time)));
            }
            ("add_interval", Some(&ScalarValue::IntervalMonthDayNano(Some(interval)))) => {
                return Some(
                    self.expression(first).and_then(|time| self.add_interval(&time, Operator::Plus, interval)),
                );
            }
            _ => {}
        }
        let operator = operator_of(call.name());
        (operator.is_some() || call.name() == SINGLE_ROW.name).then(|| {
            let (first, second) = (self.expression(first)?, self.expression(second)?);
            let Some(operator) = operator else {
                self.fail_if(format!("{} && {second} > 1", second.valid));
                return Ok(first);
            };
            self.checked_arithmetic(operator, &first, &second)
        })
    }

    fn of_floats(&mut self, name: &str, arguments: &[Value], kind: ValueKind) -> Option<Generated> {
        let float @ ValueKind::Float { bytes } = arguments.first()?.kind else { return None };
        if arguments.iter().any(|argument| argument.kind != float) || (kind != float && kind != ValueKind::Boolean) {
            return None;
        }
        let (valid, cuda, f) = (all_valid(arguments), float.cuda(), if bytes == 4 { "f" } else { "" });
        let code = match (name, arguments) {
            (floats::KEY, [x]) => format!("float_key({x})"),
            ("isnan", [x]) => format!("{x} != {x}"),
            ("iszero", [x]) => format!("{x} == 0"),
            ("signum", [x]) => format!("sign_of({x})"),
            ("trunc", [x]) => format!("{x} == 0 ? ({cuda})0 : trunc{f}({x})"),
            ("nanvl", [x, y]) => {
                let valid = format!("{} && ({x} == {x} || {})", x.valid, y.valid);
                return Some(self.define(kind, format!("{x} != {x} ? {y} : {x}"), valid));
            }
            ("sqrt", [x]) => {
                self.fail_if(format!("{valid} && {x} < 0"));
                format!("sqrt{f}({x})")
            }
            ("power", [x, y]) => {
                self.fail_if(format!("{valid} && {x} == 0 && {y} < 0"));
                format!("pow{f}({x}, {y})")
            }
            ("ln", [x]) => format!("log{f}({x})"),
            ("log", [x]) => format!("log{f}({x}) / ({cuda}){:?}", 10_f64.ln()),
            ("log", [base, x]) => format!("log{f}({x}) / log{f}({base})"),
            ("degrees", [x]) => format!("{x} * ({cuda}){:?}", 1_f64.to_degrees()),
            ("radians", [x]) => format!("{x} * ({cuda}){:?}", 1_f64.to_radians()),
            ("atan2", [y, x]) => format!("atan2{f}({y}, {x})"),
            (_, [x]) => format!("{name}{f}({x})"),
            _ => return None,
        };
        Some(self.define(kind, code, valid))
    }

    fn of_number(&mut self, name: &str, x: &Value, places: i32, kind: ValueKind) -> Option<Generated> {
        let valid = &x.valid;
        Some(match (x.kind, kind) {
            (ValueKind::Float { bytes }, _) if kind == x.kind => {
                let f = if bytes == 4 { "f" } else { "" };
                let code = match name {
                    "abs" => format!("fabs{f}({x})"),
                    "round" if places.abs() <= 38 => {
                        let factor = self.constant(ValueKind::DOUBLE, 10_f64.powi(places).to_bits().into());
                        format!("round{f}({x} * ({0}){factor}) / ({0}){factor}", kind.cuda())
                    }
                    "round" => return None,
                    _ => format!("{name}{f}({x})"),
                };
                self.define(kind, code, valid)
            }
            (ValueKind::Integer { .. } | ValueKind::Decimal { .. }, _) if name == "abs" && kind == x.kind => {
                let code =
                    |bad: &str| format!("narrow<{}>({x} < 0 ? minus(0, {x}, {bad}) : (i128){x}, {bad})", kind.cuda());
                self.define_fallible(kind, code, valid)
            }
            (ValueKind::Integer { .. }, _) if kind == x.kind && places >= 0 => Ok(x.clone()),
            (ValueKind::Decimal { scale: from, .. }, ValueKind::Decimal { precision, scale }) if places >= 0 => {
                let dropped = from.saturating_sub(places.min(38) as u8);
                let (unit, bound) = (power_of_ten(dropped).ok()?, power_of_ten(precision).ok()?);
                let regained = power_of_ten((scale + dropped).checked_sub(from)?).ok()?;
                let whole = match name {
                    _ if dropped == 0 => x.to_string(),
                    "round" => format!("rounded_quotient({x}, {unit})"),
                    "floor" => format!("{x} / {unit} - ({x} % {unit} < 0)"),
                    _ => format!("{x} / {unit} + ({x} % {unit} > 0)"),
                };
                self.define_fallible(
                    kind,
                    |bad| format!("below(times({whole}, {regained}, {bad}), {bound}, {bad})"),
                    valid,
                )
            }
            _ => return None,
        })
    }

    /// NULLs are passed over.
    fn extreme(&mut self, symbol: &str, first: &Value, others: &[Value]) -> Generated {
        others.iter().try_fold(first.clone(), |best, next| {
            let is_better = self.compare(symbol, next, &best)?;
            self.choose(&format!("(!{} || {})", best.valid, is_better.is_true()), next, &best)
        })
    }
}
