//! Expressions. Those whose syntax is only a way to call a function, such as `TRIM(… FROM …)`, are planned by DataFusion
//! once their operands are bound.

use std::collections::HashMap;
use std::ops::ControlFlow;
use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, RecordBatchOptions};
use datafusion::arrow::datatypes::{DataType, Schema};

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, ScalarValue, not_impl_err, plan_err};
use datafusion::error::{DataFusionError, Result};
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{Case, Cast, Expr, ExprSchemable, Operator, TryCast, lit};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use datafusion::sql::sqlparser::ast::{
    self, AccessExpr, CaseWhen, CastKind, Subscript, TypedString, VisitMut, VisitorMut,
};
use swathe_core::casts::Convert;

use super::scope::{Block, Clause, Scope};
use super::{Binder, refuse, stand_in};
use crate::columns::replace_columns;

pub(super) fn negated_if(is_negated: bool, value: Expr) -> Expr {
    match value {
        _ if !is_negated => value,
        Expr::Not(value) => *value,
        _ => Expr::Not(Box::new(value)),
    }
}

/// The values of a row such as `(a, b)` or `ROW(a, b)`, or else the one value.
pub(super) fn row_of(written: &ast::Expr) -> Vec<&ast::Expr> {
    match written {
        ast::Expr::Tuple(values) => values.iter().collect(),
        ast::Expr::Nested(inner) => row_of(inner),
        ast::Expr::Function(call) => super::calls::row_arguments(call).unwrap_or(vec![written]),
        _ => vec![written],
    }
}

impl Binder<'_> {
    pub(super) fn condition(&mut self, written: &ast::Expr) -> Result<Expr> {
        let condition = self.value(written)?;
        match self.columns.type_of(&condition)? {
            DataType::Boolean => Ok(condition),
            DataType::Null => self.cast(condition, &DataType::Boolean),
            other => plan_err!(
                "a condition must be a BOOLEAN, and {} is of type {other}",
                self.columns.default_name(&condition)?
            ),
        }
    }

    /// An expression that reads no column and has no subquery.
    pub(super) fn constant(&mut self, written: &ast::Expr, role: &str) -> Result<Expr> {
        let value =
            self.within(Block::new(Scope::default(), Clause::Plain("a constant")), |binder| binder.value(written))?;
        if value.any_column_refs() { not_impl_err!("a column or subquery as {role}") } else { Ok(value) }
    }

    /// A constant that is the value of a parameter.
    pub fn parameter(&mut self, written: &ast::Expr, kind: Option<&ast::DataType>) -> Result<Expr> {
        let value = self.constant(written, "a parameter")?;
        let Some(kind) = kind else { return Ok(value) };
        let kind = self.data_type(kind)?;
        let value = self.exact_for(written, value, &kind)?;
        self.cast(value, &kind)
    }

    pub(super) fn evaluate(&self, constant: Expr) -> Result<ScalarValue> {
        if let Expr::Literal(value, _) = constant {
            return Ok(value);
        }
        // Arrow's own cast takes fewer spellings of a time.
        let as_in_plans = |part| match part {
            Expr::Cast(Cast { expr, field }) if matches!(field.data_type(), DataType::Timestamp(..)) => {
                Ok(Transformed::yes(Convert::Strict.call(*expr, field.data_type())))
            }
            Expr::TryCast(TryCast { expr, field }) if matches!(field.data_type(), DataType::Timestamp(..)) => {
                Ok(Transformed::yes(Convert::Try.call(*expr, field.data_type())))
            }
            other => Ok(Transformed::no(other)),
        };
        let constant = constant.transform_up(as_in_plans)?.data;
        let context =
            SimplifyContext::builder().with_config_options(Arc::clone(self.state.config_options())).with_current_time();
        let simplifier = ExprSimplifier::new(context.build());
        let constant = simplifier.simplify(simplifier.coerce(constant, &DFSchema::empty())?)?;
        let options = RecordBatchOptions::new().with_row_count(Some(1));
        let row = RecordBatch::try_new_with_options(Arc::new(Schema::empty()), Vec::new(), &options)?;
        let value = self.state.create_physical_expr(constant, &DFSchema::empty())?.evaluate(&row)?;
        ScalarValue::try_from_array(&value.into_array(1)?, 0)
    }

    pub(super) fn value(&mut self, written: &ast::Expr) -> Result<Expr> {
        use ast::Expr as Written;
        let is_deferred = match written {
            Written::Function(call) => call.over.is_some(),
            _ => matches!(
                written,
                Written::Subquery(_)
                    | Written::Exists { .. }
                    | Written::InSubquery { .. }
                    | Written::AnyOp { .. }
                    | Written::AllOp { .. }
            ),
        };
        if !is_deferred {
            return self.value_of(written);
        }
        if let Some((_, value)) = self.block()?.bound.iter().find(|(earlier, _)| earlier == written) {
            return Ok(value.clone());
        }
        let (draws, value) = (self.volatile_calls, self.value_of(written)?);
        if draws == self.volatile_calls {
            self.block()?.bound.push((written.clone(), value.clone()));
        }
        Ok(value)
    }

    fn value_of(&mut self, written: &ast::Expr) -> Result<Expr> {
        use ast::Expr as Written;
        let mut test = |operand: &ast::Expr, test: fn(Expr) -> Expr| self.value(operand).map(test);
        match written {
            Written::IsNull(operand) => test(operand, Expr::is_null),
            Written::IsNotNull(operand) => test(operand, Expr::is_not_null),
            Written::IsTrue(operand) => test(operand, Expr::is_true),
            Written::IsNotTrue(operand) => test(operand, Expr::is_not_true),
            Written::IsFalse(operand) => test(operand, Expr::is_false),
            Written::IsNotFalse(operand) => test(operand, Expr::is_not_false),
            Written::IsUnknown(operand) => test(operand, Expr::is_unknown),
            Written::IsNotUnknown(operand) => test(operand, Expr::is_not_unknown),
            Written::Identifier(name) => {
                self.column(std::slice::from_ref(name)).or_else(|error| self.whole_row(name, error))
            }
            Written::CompoundIdentifier(path) => self.column(path),
            Written::CompoundFieldAccess { root, access_chain } => self.access(root, access_chain),
            Written::Nested(inner) => self.value(inner),
            Written::Value(value) => self.literal(&value.value),
            Written::Interval(interval) => self.interval(interval),
            Written::TypedString(TypedString { data_type, value, uses_odbc_syntax: _ }) => {
                self.written_cast(&Written::Value(value.clone()), data_type, false)
            }
            Written::Cast { kind, expr, data_type, array, format } => {
                refuse([
                    (*array, "CAST to an ARRAY; write the type as INT[]"),
                    (format.is_some(), "CAST with FORMAT; use to_char"),
                ])?;
                self.written_cast(expr, data_type, matches!(kind, CastKind::TryCast | CastKind::SafeCast))
            }
            Written::UnaryOp { op, expr } => self.unary(op, expr),
            Written::BinaryOp { left, op, right } => self.binary(left, op, right),
            Written::IsDistinctFrom(left, right) => self.comparison(left, Operator::IsDistinctFrom, right),
            Written::IsNotDistinctFrom(left, right) => self.comparison(left, Operator::IsNotDistinctFrom, right),
            Written::Between { expr, negated, low, high } => self.between([expr, low, high], *negated),
            Written::InList { expr, list, negated } => self.in_list(expr, list, *negated),
            Written::Like { negated, any, expr, pattern, escape_char }
            | Written::ILike { negated, any, expr, pattern, escape_char } => {
                let ignores_case = matches!(written, Written::ILike { .. });
                match any {
                    true => self.like_any([expr, pattern], escape_char.as_ref(), *negated, ignores_case),
                    false => self.like([expr, pattern], escape_char.as_ref(), *negated, ignores_case),
                }
            }
            Written::SimilarTo { negated, expr, pattern, escape_char } => {
                self.similar_to([expr, pattern], escape_char.as_ref(), *negated)
            }
            Written::Case { case_token: _, end_token: _, operand, conditions, else_result } => {
                self.case(operand.as_deref(), conditions, else_result.as_deref())
            }
            Written::Function(call) => self.call(call),
            Written::Extract { field, syntax: _, expr } => {
                let (field, time) = (field.to_string(), self.value(expr)?);
                self.function("date_part", vec![lit(field.trim_matches('\'')), time])
            }
            Written::AtTimeZone { timestamp, time_zone } => self.at_time_zone(timestamp, time_zone),
            Written::Subquery(query) => self.scalar_subquery(query),
            Written::Exists { subquery, negated } => Ok(negated_if(*negated, self.exists(subquery)?)),
            Written::InSubquery { expr, subquery, negated } => {
                Ok(negated_if(*negated, self.any(expr, Operator::Eq, subquery)?))
            }
            Written::AnyOp { left, compare_op, right, is_some: _ } => self.quantified(left, compare_op, right, false),
            Written::AllOp { left, compare_op, right } => self.quantified(left, compare_op, right, true),
            Written::Trim { trim_characters: Some(several), .. } if several.len() > 1 => {
                plan_err!("TRIM takes one text of characters")
            }
            Written::Tuple(values) => {
                let values = values.iter().map(|value| self.value(value)).collect::<Result<_>>()?;
                self.scalar_call("struct", values)
            }
            Written::Array(ast::Array { elem, named: _ }) => {
                let values = self.operands(&elem.iter().collect::<Vec<_>>())?;
                self.scalar_call("make_array", values)
            }
            Written::Substring { expr, substring_from: Some(pattern), substring_for: None, .. }
                if is_pattern(pattern) =>
            {
                let operands = vec![self.value(expr)?, self.value(pattern)?];
                self.function("_substring", operands)
            }
            Written::Ceil { .. }
            | Written::Floor { .. }
            | Written::Position { .. }
            | Written::Substring { .. }
            | Written::Trim { .. }
            | Written::Overlay { .. }
            | Written::Struct { .. }
            | Written::Dictionary(_)
            | Written::Map(_) => self.by_datafusion(written.clone()),
            Written::Collate { .. } => not_impl_err!("COLLATE; text is compared by its bytes"),
            Written::RLike { negated, expr, pattern, regexp: _ } => {
                let operands = vec![self.value(expr)?, self.value(pattern)?];
                Ok(negated_if(*negated, self.function("regexp_like", operands)?))
            }
            Written::GroupingSets(_) | Written::Cube(_) | Written::Rollup(_) => {
                plan_err!("{written} can only be in GROUP BY")
            }
            Written::Wildcard(_) | Written::QualifiedWildcard(..) => plan_err!("* is not a value"),
            Written::JsonAccess { .. }
            | Written::IsNormalized { .. }
            | Written::InUnnest { .. }
            | Written::Convert { .. }
            | Written::Prefixed { .. }
            | Written::Named { .. }
            | Written::MatchAgainst { .. }
            | Written::OuterJoin(_)
            | Written::Prior(_)
            | Written::Lambda(_)
            | Written::MemberOf(_) => not_impl_err!("the expression {written}"),
        }
    }

    fn case(
        &mut self,
        subject: Option<&ast::Expr>,
        branches: &[CaseWhen],
        otherwise: Option<&ast::Expr>,
    ) -> Result<Expr> {
        let (subject, tests) = match subject {
            Some(subject) => {
                let all: Vec<_> =
                    [subject].into_iter().chain(branches.iter().map(|branch| &branch.condition)).collect();
                let mut all = self.operands(&all)?;
                self.make_comparable(&mut all)?;
                (Some(Box::new(all.remove(0))), all)
            }
            None => (None, branches.iter().map(|branch| self.condition(&branch.condition)).collect::<Result<_>>()?),
        };
        let results = self.operands(
            &branches.iter().map(|CaseWhen { condition: _, result }| result).chain(otherwise).collect::<Vec<_>>(),
        )?;
        let mut results = self.unified(results, "CASE")?.0.into_iter().map(Box::new);
        let branches = tests.into_iter().map(Box::new).zip(results.by_ref()).collect();
        Ok(Expr::Case(Case::new(subject, branches, results.next())))
    }

    fn access(&mut self, root: &ast::Expr, mut chain: &[AccessExpr]) -> Result<Expr> {
        let mut value = if let ast::Expr::Identifier(first) = root {
            let mut path = vec![first.clone()];
            while let Some(next) = chain.first().and_then(field_name) {
                path.push(next.clone());
                chain = &chain[1..];
            }
            self.column(&path)?
        } else {
            self.value(root)?
        };
        for access in chain {
            if let (AccessExpr::Subscript(subscript), true) = (access, self.columns.type_of(&value)?.is_string()) {
                value = self.part_of_text(value, subscript)?;
                continue;
            }
            let mut operands = vec![value];
            let mut access = match (field_name(access), access) {
                (Some(field), _) => {
                    value = self.field(operands.remove(0), field)?;
                    continue;
                }
                (_, AccessExpr::Dot(ast::Expr::Function(call))) => {
                    value = self.method_call(operands.remove(0), call)?;
                    continue;
                }
                (_, other) => other.clone(),
            };
            let parts = match &mut access {
                AccessExpr::Subscript(Subscript::Index { index }) => vec![index],
                AccessExpr::Subscript(Subscript::Slice { lower_bound, upper_bound, stride }) => {
                    for (bound, end) in
                        [(&mut *lower_bound, 1_i64), (upper_bound, -1)].into_iter().filter(|_| stride.is_none())
                    {
                        bound.get_or_insert_with(|| self.placeholder_for(lit(end)));
                    }
                    [lower_bound, upper_bound, stride].into_iter().flatten().collect()
                }
                AccessExpr::Dot(_) => Vec::new(),
            };
            for part in parts.into_iter().filter(|part| !is_text(part)) {
                operands.push(self.value(part)?);
                *part = stand_in(operands.len() - 1);
            }
            value = self.plan_with(
                ast::Expr::CompoundFieldAccess { root: Box::new(stand_in(0)), access_chain: vec![access] },
                operands,
            )?;
        }
        Ok(value)
    }

    fn part_of_text(&mut self, text: Expr, subscript: &Subscript) -> Result<Expr> {
        let mut bound =
            |written: Option<&ast::Expr>, end: i64| written.map_or(Ok(lit(end)), |written| self.value(written));
        let (function, operands) = match subscript {
            Subscript::Index { index } => ("_text_item", vec![text, bound(Some(index), 1)?]),
            Subscript::Slice { lower_bound, upper_bound, stride: None } => {
                ("_text_slice", vec![text, bound(lower_bound.as_ref(), 1)?, bound(upper_bound.as_ref(), -1)?])
            }
            Subscript::Slice { .. } => return not_impl_err!("a step in a part of text"),
        };
        self.function(function, operands)
    }

    fn by_datafusion(&mut self, mut written: ast::Expr) -> Result<Expr> {
        let mut finder = OperandFinder { binder: self, operands: Vec::new(), is_inside: false };
        if let ControlFlow::Break(error) = written.visit(&mut finder) {
            return Err(error);
        }
        let operands = finder.operands;
        self.plan_with(written, operands)
    }

    /// Has DataFusion plan `written`, in which [`stand_in`]s take the place of `operands`.
    pub(super) fn plan_with(&self, written: ast::Expr, operands: Vec<Expr>) -> Result<Expr> {
        let field = |(position, operand): (usize, &Expr)| {
            Ok(operand.to_field(&self.columns)?.1.as_ref().clone().with_name(format!("{position}")))
        };
        let fields = operands.iter().enumerate().map(field).collect::<Result<Vec<_>>>()?;
        let schema = DFSchema::from_unqualified_fields(fields.into(), HashMap::new())?;
        let planned =
            self.state.create_logical_expr_from_sql_expr(ast::ExprWithAlias { expr: written, alias: None }, &schema)?;
        replace_columns(planned.unalias_nested().data, |column| {
            operands.get(column.name.parse::<usize>().ok()?).cloned()
        })
    }
}

/// The name after a dot. The parser takes a few words, such as `user`, for calls with no brackets.
fn field_name(access: &AccessExpr) -> Option<&ast::Ident> {
    match access {
        AccessExpr::Dot(ast::Expr::Identifier(name)) => Some(name),
        AccessExpr::Dot(ast::Expr::Function(call)) if call.args == ast::FunctionArguments::None => {
            call.name.0.last()?.as_ident()
        }
        _ => None,
    }
}

fn is_text(written: &ast::Expr) -> bool {
    matches!(written, ast::Expr::Value(value) if matches!(value.value, ast::Value::SingleQuotedString(_)))
}

fn is_pattern(written: &ast::Expr) -> bool {
    is_text(written) && written.to_string().trim_matches('\'').parse::<i64>().is_err()
}

/// Binds the operands of one expression, and leaves stand-ins for them.
struct OperandFinder<'a, 'b> {
    binder: &'a mut Binder<'b>,
    operands: Vec<Expr>,
    is_inside: bool,
}

impl VisitorMut for OperandFinder<'_, '_> {
    type Break = DataFusionError;

    fn pre_visit_expr(&mut self, written: &mut ast::Expr) -> ControlFlow<DataFusionError> {
        if std::mem::replace(&mut self.is_inside, true) && !matches!(written, ast::Expr::Named { .. }) {
            match self.binder.value(written) {
                Ok(operand) => self.operands.push(operand),
                Err(error) => return ControlFlow::Break(error),
            }
            *written = stand_in(self.operands.len() - 1);
        }
        ControlFlow::Continue(())
    }
}
