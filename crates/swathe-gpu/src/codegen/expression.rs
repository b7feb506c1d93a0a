//! Logic, comparison and choice.

use std::sync::Arc;

use datafusion::logical_expr::Operator;
use datafusion::physical_expr::expressions::{
    BinaryExpr, CaseExpr, CastExpr, Column, InListExpr, IsNotNullExpr, IsNullExpr, LikeExpr, Literal, NegativeExpr,
    NotExpr, TryCastExpr,
};
use datafusion::physical_expr::scalar_subquery::ScalarSubqueryExpr;
use datafusion::physical_expr::{PhysicalExpr, ScalarFunctionExpr};

use super::Fault;
use super::writer::{Binding, Value, Writer};
use crate::support::{self, Kind, Unsupported};

type Expr = Arc<dyn PhysicalExpr>;
pub(super) type Lowered = Result<Value, Unsupported>;

impl Writer<'_> {
    pub fn expression(&mut self, expr: &Expr) -> Lowered {
        let binding = self.binding(expr)?;
        self.value_of(binding)
    }

    pub fn binding(&mut self, expr: &Expr) -> Result<Binding, Unsupported> {
        if let Some(column) = expr.downcast_ref::<Column>() {
            Ok(self.scope[column.index()].clone())
        } else if let Some(literal) = expr.downcast_ref::<Literal>() {
            Ok(Binding::Literal(literal.value().clone()))
        } else {
            self.computed(expr).map(Binding::Computed)
        }
    }

    fn computed(&mut self, expr: &Expr) -> Lowered {
        if let Some(binary) = expr.downcast_ref::<BinaryExpr>() {
            let (left, right) = (self.expression(binary.left())?, self.expression(binary.right())?);
            self.binary(*binary.op(), &left, &right)
        } else if let Some(not) = expr.downcast_ref::<NotExpr>() {
            let value = self.expression(not.arg())?;
            self.not(&value)
        } else if let Some(test) = expr.downcast_ref::<IsNullExpr>() {
            let value = self.expression(test.arg())?;
            self.define(Kind::Boolean, format!("!{}", value.valid), true)
        } else if let Some(test) = expr.downcast_ref::<IsNotNullExpr>() {
            let value = self.expression(test.arg())?;
            self.define(Kind::Boolean, value.valid, true)
        } else if let Some(negative) = expr.downcast_ref::<NegativeExpr>() {
            let value = self.expression(negative.arg())?;
            self.negate(&value)
        } else if let Some(cast) = expr.downcast_ref::<CastExpr>().filter(|cast| !cast.cast_options().safe) {
            let value = self.expression(cast.expr())?;
            self.cast(&value, cast.cast_type())
        } else if let Some(case) = expr.downcast_ref::<CaseExpr>() {
            self.case(case)
        } else if let Some(test) = expr.downcast_ref::<InListExpr>() {
            self.in_list(test)
        } else if let Some(call) = expr.downcast_ref::<ScalarFunctionExpr>() {
            self.call(call)
        } else if expr.is::<LikeExpr>() {
            Err("LIKE has no GPU kernel".into())
        } else if expr.is::<TryCastExpr>() {
            Err("TRY_CAST has no GPU kernel".into())
        } else if expr.is::<ScalarSubqueryExpr>() {
            Err("a scalar subquery's value is not known when the kernel is planned".into())
        } else {
            Err(format!("the expression {expr} has no GPU kernel"))
        }
    }

    fn binary(&mut self, operator: Operator, a: &Value, b: &Value) -> Lowered {
        let both = format!("{} && {}", a.valid, b.valid);
        match operator {
            Operator::And => self.define(
                Kind::Boolean,
                format!("{} && {}", a.is_true(), b.is_true()),
                format!("({both}) || {} || {}", a.is_false(), b.is_false()),
            ),
            Operator::Or => {
                let either = format!("{} || {}", a.is_true(), b.is_true());
                self.define(Kind::Boolean, &either, format!("({both}) || {either}"))
            }
            Operator::Eq => self.compare("==", a, b),
            Operator::NotEq => self.compare("==", a, b).and_then(|equal| self.not(&equal)),
            Operator::Lt => self.compare("<", a, b),
            Operator::LtEq => self.compare("<=", a, b),
            Operator::Gt => self.compare(">", a, b),
            Operator::GtEq => self.compare(">=", a, b),
            Operator::IsNotDistinctFrom => {
                let equal = self.compare("==", a, b)?;
                self.define(Kind::Boolean, format!("{} || (!{} && !{})", equal.is_true(), a.valid, b.valid), true)
            }
            Operator::IsDistinctFrom => self.binary(Operator::IsNotDistinctFrom, a, b).and_then(|same| self.not(&same)),
            other => self.arithmetic(other, a, b),
        }
    }

    fn not(&mut self, value: &Value) -> Lowered {
        self.define(Kind::Boolean, format!("!{value}"), &value.valid)
    }

    fn compare(&mut self, symbol: &str, a: &Value, b: &Value) -> Lowered {
        let both = format!("{} && {}", a.valid, b.valid);
        match a.kind {
            _ if a.kind != b.kind => Err("values of two types are compared".into()),
            Kind::Text if symbol == "==" => {
                self.define_fallible(Kind::Boolean, Fault::LongText, |bad| format!("same_text({a}, {b}, {bad})"), both)
            }
            Kind::Text => Err("text is ordered only on the CPU".into()),
            Kind::Float { .. } => self.define(Kind::Boolean, format!("float_rank({a}) {symbol} float_rank({b})"), both),
            _ => self.define(Kind::Boolean, format!("{a} {symbol} {b}"), both),
        }
    }

    fn in_list(&mut self, test: &InListExpr) -> Lowered {
        let subject = self.expression(test.expr())?;
        let mut found = self.define(Kind::Boolean, false, true)?;
        for item in test.list() {
            let item = self.expression(item)?;
            let equal = self.compare("==", &subject, &item)?;
            found = self.binary(Operator::Or, &found, &equal)?;
        }
        if test.negated() { self.not(&found) } else { Ok(found) }
    }

    fn case(&mut self, case: &CaseExpr) -> Lowered {
        let subject = case.expr().map(|subject| self.expression(subject)).transpose()?;
        let outer = self.guard.clone();
        let mut branches = Vec::new();
        for (when, then) in case.when_then_expr() {
            let undecided = self.guard.clone();
            let mut test = self.expression(when)?;
            if let Some(subject) = &subject {
                test = self.compare("==", subject, &test)?;
            }
            let taken = self.define(Kind::Boolean, format!("{undecided} && {}", test.is_true()), true)?;
            self.guard = taken.to_string();
            let result = self.expression(then)?;
            self.guard = self.define(Kind::Boolean, format!("{undecided} && !{taken}"), true)?.to_string();
            branches.push((taken, result));
        }
        let kind = branches.first().map(|(_, result)| result.kind).ok_or("a CASE has no branch")?;
        let mut chosen = match case.else_expr() {
            Some(otherwise) => self.expression(otherwise)?,
            None => self.define(kind, 0, false)?,
        };
        self.guard = outer;
        for (taken, result) in branches.into_iter().rev() {
            if result.kind != chosen.kind {
                return Err("the branches of a CASE have two types".into());
            }
            let valid = format!("{taken} ? {} : {}", result.valid, chosen.valid);
            chosen = self.define(kind, format!("{taken} ? {result} : {chosen}"), valid)?;
        }
        Ok(chosen)
    }

    fn call(&mut self, call: &ScalarFunctionExpr) -> Lowered {
        let function = support::function(call.name())?;
        let arguments = call.args().iter().map(|argument| self.expression(argument)).collect::<Result<Vec<_>, _>>()?;
        let names: Vec<_> = arguments.iter().map(Value::to_string).collect();
        let valid: Vec<_> = arguments.iter().map(|argument| argument.valid.as_str()).collect();
        self.define(Kind::of(call.return_type())?, format!("{function}({})", names.join(", ")), valid.join(" && "))
    }
}
