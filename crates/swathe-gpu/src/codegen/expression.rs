//! Code for any expression, and in particular for logic, comparisons, `IN` and `CASE`.

use std::cmp::Ordering;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{DataType, Schema, ToByteSlice};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{ColumnarValue, Operator};
use datafusion::physical_expr::expressions::{
    BinaryExpr, CaseExpr, CastExpr, Column, InListExpr, IsNotNullExpr, IsNullExpr, LikeExpr, Literal, NegativeExpr,
    NotExpr, TryCastExpr,
};
use datafusion::physical_expr::scalar_subquery::ScalarSubqueryExpr;
use datafusion::physical_expr::{ScalarFunctionExpr, split_conjunction};

use super::value::{Generated, Value, all_valid};
use super::writer::{Binding, Writer};
use crate::data::literal_bits;
use crate::ir::{Expr, ValueRange, literal};
use crate::support::{Unsupported, ValueKind};

const MAX_UNROLLED_ITEMS: usize = 24;

impl Writer {
    /// Each term of an AND drops its rows before the next loads anything, unless that could hide a fault.
    pub fn filter(&mut self, test: &Expr) -> Result<(), Unsupported> {
        let before = std::mem::take(&mut self.function.code);
        let mut terms = Vec::new();
        for term in split_conjunction(test) {
            let value = self.expression(term)?;
            terms.push((std::mem::take(&mut self.function.code), value, self.faults));
        }
        self.function.code = before;
        let mut waiting = Vec::new();
        for (code, value, faults_so_far) in terms {
            self.function.code += &code;
            waiting.push(value.is_true());
            if faults_so_far == self.faults {
                self.require(std::mem::take(&mut waiting).join(" && "));
            }
        }
        Ok(())
    }

    pub fn expression(&mut self, expr: &Expr) -> Generated {
        let binding = self.binding(expr)?;
        self.value_of(binding)
    }

    pub fn binding(&mut self, expr: &Expr) -> Result<Binding, Unsupported> {
        if let Some(column) = expr.downcast_ref::<Column>() {
            Ok(self.function.scope[column.index()].clone())
        } else if let Some(literal) = expr.downcast_ref::<Literal>() {
            Ok(Binding::Literal(literal.value().clone()))
        } else {
            let guard = self.guard.clone();
            let value = self.tested_on_dictionary(expr).unwrap_or_else(|| self.computed(expr));
            self.guard = guard;
            value.or_else(|why| self.computed_on_dictionary(expr, why)).map(Binding::Computed)
        }
    }

    fn computed(&mut self, expr: &Expr) -> Generated {
        if let Some(binary) = expr.downcast_ref::<BinaryExpr>() {
            let (left, operator) = (self.expression(binary.left())?, *binary.op());
            if let (Some(ScalarValue::IntervalMonthDayNano(Some(interval))), Operator::Plus | Operator::Minus) =
                (literal(binary.right()), operator)
            {
                return self.add_interval(&left, operator, *interval);
            }
            let right = self.expression(binary.right())?;
            self.binary(operator, &left, &right)
        } else if let Some(not) = expr.downcast_ref::<NotExpr>() {
            let value = self.expression(not.arg())?;
            self.not(&value)
        } else if let Some(test) = expr.downcast_ref::<IsNullExpr>() {
            let value = self.expression(test.arg())?;
            self.define(ValueKind::Boolean, format!("!{}", value.valid), true)
        } else if let Some(test) = expr.downcast_ref::<IsNotNullExpr>() {
            let value = self.expression(test.arg())?;
            self.define(ValueKind::Boolean, value.valid, true)
        } else if let Some(negative) = expr.downcast_ref::<NegativeExpr>() {
            let value = self.expression(negative.arg())?;
            self.negate(&value)
        } else if let Some(cast) = expr.downcast_ref::<CastExpr>() {
            let value = self.expression(cast.expr())?;
            self.cast(&value, cast.cast_type(), cast.cast_options().safe)
        } else if let Some(cast) = expr.downcast_ref::<TryCastExpr>() {
            let value = self.expression(cast.expr())?;
            self.cast(&value, cast.cast_type(), true)
        } else if let Some(case) = expr.downcast_ref::<CaseExpr>() {
            self.case(case)
        } else if let Some(test) = expr.downcast_ref::<InListExpr>() {
            self.in_list(test)
        } else if let Some(call) = expr.downcast_ref::<ScalarFunctionExpr>() {
            self.call(call)
        } else if let Some(like) = expr.downcast_ref::<LikeExpr>() {
            self.like(like)
        } else if expr.is::<ScalarSubqueryExpr>() {
            self.subquery(expr)
        } else {
            Err(format!("the expression {expr} has no GPU kernel"))
        }
    }

    fn binary(&mut self, operator: Operator, a: &Value, b: &Value) -> Generated {
        let both = all_valid([a, b]);
        match operator {
            Operator::And if both == "true" => self.define(ValueKind::Boolean, format!("{a} && {b}"), true),
            Operator::Or if both == "true" => self.define(ValueKind::Boolean, format!("{a} || {b}"), true),
            Operator::And => self.define(
                ValueKind::Boolean,
                format!("{} && {}", a.is_true(), b.is_true()),
                format!("({both}) || {} || {}", a.is_false(), b.is_false()),
            ),
            Operator::Or => {
                let either = format!("{} || {}", a.is_true(), b.is_true());
                self.define(ValueKind::Boolean, &either, format!("({both}) || {either}"))
            }
            Operator::Eq => self.compare("==", a, b),
            Operator::NotEq => self.compare("==", a, b).and_then(|equal| self.not(&equal)),
            Operator::Lt => self.compare("<", a, b),
            Operator::LtEq => self.compare("<=", a, b),
            Operator::Gt => self.compare(">", a, b),
            Operator::GtEq => self.compare(">=", a, b),
            Operator::IsNotDistinctFrom => self.not_distinct(a, b),
            Operator::IsDistinctFrom => self.not_distinct(a, b).and_then(|same| self.not(&same)),
            Operator::StringConcat => self.concatenated(a, b),
            other => self.arithmetic(other, a, b),
        }
    }

    fn not(&mut self, value: &Value) -> Generated {
        self.define(ValueKind::Boolean, format!("!{value}"), &value.valid)
    }

    pub fn not_distinct(&mut self, a: &Value, b: &Value) -> Generated {
        let equal = self.compare("==", a, b)?;
        self.define(ValueKind::Boolean, format!("{} || (!{} && !{})", equal.is_true(), a.valid, b.valid), true)
    }

    pub fn compare(&mut self, symbol: &str, a: &Value, b: &Value) -> Generated {
        let both = all_valid([a, b]);
        match a.kind {
            _ if a.kind != b.kind => Err("values of two types are compared".into()),
            ValueKind::Text if symbol == "==" => self.define(ValueKind::Boolean, format!("same_text({a}, {b})"), both),
            ValueKind::Text => self.define(ValueKind::Boolean, format!("compare_text({a}, {b}) {symbol} 0"), both),
            ValueKind::Float { .. } => {
                self.define(ValueKind::Boolean, format!("float_order_key({a}) {symbol} float_order_key({b})"), both)
            }
            _ => self.define(ValueKind::Boolean, format!("{a} {symbol} {b}"), both),
        }
    }

    fn in_list(&mut self, test: &InListExpr) -> Generated {
        let subject = self.expression(test.expr())?;
        let items: Option<Vec<_>> = test.list().iter().map(literal).collect();
        let found = match items.filter(|items| items.len() > MAX_UNROLLED_ITEMS) {
            Some(items) => self.in_sorted_list(&subject, items)?,
            None => {
                let mut found = self.define(ValueKind::Boolean, false, true)?;
                for item in test.list() {
                    let item = self.expression(item)?;
                    let equal = self.compare("==", &subject, &item)?;
                    found = self.binary(Operator::Or, &found, &equal)?;
                }
                found
            }
        };
        if test.negated() { self.not(&found) } else { Ok(found) }
    }

    /// A list of any length is one array among the literals, with a binary search.
    fn in_sorted_list(&mut self, subject: &Value, mut items: Vec<&ScalarValue>) -> Generated {
        if matches!(subject.kind, ValueKind::Float { .. })
            || items.iter().any(|item| ValueKind::of(&item.data_type()) != Ok(subject.kind))
        {
            return Err(format!("an IN list of more than {MAX_UNROLLED_ITEMS} floats has no GPU kernel"));
        }
        let listed = items.len();
        items.retain(|item| !item.is_null());
        items.sort_by(|a, b| a.partial_cmp(b).unwrap_or(Ordering::Equal));
        let heap = &mut self.program.heap;
        let bits = items.iter().map(|item| literal_bits(item, subject.kind, heap)).collect::<Result<Vec<_>, _>>()?;
        let start = self.add_literals(bits.to_byte_slice());

        let at = self.reserve(&[start, items.len() as u64, u64::from(items.len() == listed)]);
        let search = format!("is_listed<{}>(args, {at}, {subject})", subject.kind.cuda());
        let found = self.define(ValueKind::Boolean, search, true)?;
        self.define(ValueKind::Boolean, &found, format!("{} && ({found} || args[{}])", subject.valid, at + 2))
    }

    fn case(&mut self, case: &CaseExpr) -> Generated {
        let subject = case.expr().map(|subject| self.expression(subject)).transpose()?;
        let outer = self.guard.clone();
        let mut branches = Vec::new();
        for (when, then) in case.when_then_expr() {
            let undecided = self.guard.clone();
            let mut test = self.expression(when)?;
            if let Some(subject) = &subject {
                test = self.compare("==", subject, &test)?;
            }
            let taken = self.define(ValueKind::Boolean, format!("{undecided} && {}", test.is_true()), true)?;
            self.guard = taken.to_string();
            let result = self.expression(then)?;
            self.guard = self.define(ValueKind::Boolean, format!("{undecided} && !{taken}"), true)?.to_string();
            branches.push((taken, result));
        }
        let kind = branches.first().map(|(_, result)| result.kind).ok_or("a CASE has no branch")?;
        let mut chosen = match case.else_expr() {
            Some(otherwise) => self.expression(otherwise)?,
            None => self.null(kind)?,
        };
        self.guard = outer;
        for (taken, result) in branches.into_iter().rev() {
            chosen = self.choose(&taken.code, &result, &chosen)?;
        }
        Ok(chosen)
    }

    /// `a` where `condition` holds, and otherwise `b`.
    pub fn choose(&mut self, condition: &str, a: &Value, b: &Value) -> Generated {
        if a.kind != b.kind {
            return Err("a choice is between values of two types".into());
        }
        let valid =
            if a.valid == b.valid { a.valid.clone() } else { format!("{condition} ? {} : {}", a.valid, b.valid) };
        Ok(self.define(a.kind, format!("{condition} ? {a} : {b}"), valid)?.within(ValueRange::union(a.range, b.range)))
    }

    /// A scalar subquery's result is an argument of the kernel. While the planner is only testing for support, the
    /// subquery has not run, and NULL stands in.
    fn subquery(&mut self, expr: &Expr) -> Generated {
        let no_rows = RecordBatch::new_empty(Schema::empty().into());
        let value = match expr.evaluate(&no_rows) {
            Ok(ColumnarValue::Scalar(value)) => Ok(value),
            _ => ScalarValue::try_new_null(&expr.data_type(no_rows.schema_ref()).unwrap_or(DataType::Null)),
        };
        let value = value.map_err(|error| error.to_string())?;
        let valid = self.reserve(&[u64::from(!value.is_null())]);
        self.argument(&value, format!("args[{valid}]"))
    }
}
