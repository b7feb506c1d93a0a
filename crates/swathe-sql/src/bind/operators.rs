//! Operators, comparisons and pattern matching.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::{not_impl_err, plan_err};
use datafusion::error::Result;
use datafusion::logical_expr::{Between, Expr, Like, Operator, binary_expr, lit};
use datafusion::sql::sqlparser::ast::{self, BinaryOperator, UnaryOperator, ValueWithSpan};

use super::expression::{negated_if, row_of};
use super::literals::has_fraction;
use super::{Binder, stand_in};
use crate::functions::patterns::{LIKE_PATTERN, SIMILAR_REGEX};
use crate::rows::compare_rows;
use crate::syntax::POWER;

fn comparison_of(operator: &BinaryOperator) -> Option<Operator> {
    Some(match operator {
        BinaryOperator::Eq => Operator::Eq,
        BinaryOperator::NotEq => Operator::NotEq,
        BinaryOperator::Lt => Operator::Lt,
        BinaryOperator::LtEq => Operator::LtEq,
        BinaryOperator::Gt => Operator::Gt,
        BinaryOperator::GtEq => Operator::GtEq,
        BinaryOperator::Spaceship => Operator::IsNotDistinctFrom,
        _ => return None,
    })
}

/// What an operator means, in SQL over its operands `a` and `b`.
fn template_of(operator: &BinaryOperator) -> Option<&'static str> {
    Some(match operator {
        BinaryOperator::Custom(name) if name == POWER => "pow(CAST(a AS DOUBLE), CAST(b AS DOUBLE))",
        BinaryOperator::Arrow => "json_extract(a, b)",
        BinaryOperator::LongArrow => "json_extract_string(a, b)",
        BinaryOperator::HashArrow => "json_extract(a, json_path(string_split(btrim(b, '{}'), ',')))",
        BinaryOperator::HashLongArrow => "json_extract_string(a, json_path(string_split(btrim(b, '{}'), ',')))",
        BinaryOperator::PGStartsWith => "starts_with(a, b)",
        BinaryOperator::PGOverlap => "array_has_any(a, b)",
        _ => return None,
    })
}

/// A balanced tree of ORs, which keeps a long list shallow.
fn any_of(mut tests: Vec<Expr>) -> Expr {
    while tests.len() > 1 {
        tests = tests.chunks(2).filter_map(|pair| pair.iter().cloned().reduce(Expr::or)).collect();
    }
    tests.pop().unwrap_or(lit(false))
}

fn subquery_in(written: &ast::Expr) -> Option<&ast::Query> {
    match written {
        ast::Expr::Subquery(query) => Some(query),
        ast::Expr::Nested(inner) => subquery_in(inner),
        _ => None,
    }
}

impl Binder<'_> {
    pub(super) fn unary(&mut self, operator: &UnaryOperator, written: &ast::Expr) -> Result<Expr> {
        if let (UnaryOperator::Minus, ast::Expr::Value(ValueWithSpan { value: ast::Value::Number(digits, _), .. })) =
            (operator, written)
        {
            return super::literals::number(&format!("-{digits}"));
        }
        // A sign binds more tightly than a power, as in PostgreSQL and DuckDB.
        if let (UnaryOperator::Minus, ast::Expr::BinaryOp { left, op: op @ BinaryOperator::Custom(name), right }) =
            (operator, written)
            && name == POWER
        {
            return self.binary(&ast::Expr::UnaryOp { op: *operator, expr: left.clone() }, op, right);
        }
        if *operator == UnaryOperator::Not {
            return Ok(negated_if(true, self.condition(written)?));
        }
        let operand = self.value(written)?;
        let kind = self.columns.type_of(&operand)?;
        let has_sign =
            kind.is_numeric() || kind.is_null() || matches!(kind, DataType::Interval(_) | DataType::Duration(_));
        match operator {
            UnaryOperator::Plus => Ok(operand),
            UnaryOperator::Minus if !has_sign => plan_err!("a value of type {kind} cannot be negated"),
            UnaryOperator::Minus if kind.is_null() => Ok(operand),
            UnaryOperator::Minus if kind.is_unsigned_integer() => Ok(lit(0_i64) - operand),
            UnaryOperator::Minus if matches!(kind, DataType::Duration(_)) => {
                self.arithmetic([operand, lit(-1_i64)], Operator::Multiply)
            }
            UnaryOperator::Minus => Ok(-operand),
            UnaryOperator::BitwiseNot if kind.is_signed_integer() => self.sql("a ^ -1", [operand]),
            other => not_impl_err!("the operator {other}"),
        }
    }

    pub(super) fn binary(&mut self, left: &ast::Expr, operator: &BinaryOperator, right: &ast::Expr) -> Result<Expr> {
        let arithmetic = match operator {
            BinaryOperator::And => return Ok(self.logical(left)?.and(self.logical(right)?)),
            BinaryOperator::Or => return Ok(self.logical(left)?.or(self.logical(right)?)),
            BinaryOperator::Plus => Operator::Plus,
            BinaryOperator::Minus => Operator::Minus,
            BinaryOperator::Multiply => Operator::Multiply,
            BinaryOperator::Modulo => Operator::Modulo,
            BinaryOperator::DuckIntegerDivide | BinaryOperator::MyIntegerDivide => {
                let quotient = self.value(left)? / self.value(right)?;
                return if self.columns.type_of(&quotient)?.is_integer() {
                    Ok(quotient)
                } else {
                    plan_err!("{operator} takes integers")
                };
            }
            BinaryOperator::Divide => {
                // A quotient of decimals has few places. Whoever writes `100.0 * a / b` wants those of a DOUBLE.
                let mut operands = [self.value(left)?, self.value(right)?];
                for operand in operands.iter_mut().filter(|_| has_fraction(left) || has_fraction(right)) {
                    if self.columns.type_of(operand)?.is_decimal() {
                        *operand = self.cast(std::mem::take(operand), &DataType::Float64)?;
                    }
                }
                return self.arithmetic(operands, Operator::Divide);
            }
            other => {
                if let Some(comparison) = comparison_of(other) {
                    return self.comparison(left, comparison, right);
                }
                let operands = [self.value(left)?, self.value(right)?];
                if let Some(template) = template_of(other) {
                    return self.sql(template, operands);
                }
                let written = ast::Expr::BinaryOp {
                    left: Box::new(stand_in(0)),
                    op: other.clone(),
                    right: Box::new(stand_in(1)),
                };
                return self.plan_with(written, operands.into());
            }
        };
        let [left, right] = self.pair(left, right)?;
        self.arithmetic([left, right], arithmetic)
    }

    /// An operand of AND or OR. One that is itself an AND or an OR needs no check, which would take quadratic time.
    fn logical(&mut self, written: &ast::Expr) -> Result<Expr> {
        match written {
            ast::Expr::BinaryOp { op: BinaryOperator::And | BinaryOperator::Or, .. } => self.value(written),
            _ => self.condition(written),
        }
    }

    fn pair(&mut self, left: &ast::Expr, right: &ast::Expr) -> Result<[Expr; 2]> {
        let mut both = self.operands(&[left, right])?.into_iter();
        Ok([both.next().unwrap_or_default(), both.next().unwrap_or_default()])
    }

    pub(super) fn compare(&self, mut pair: [Expr; 2], operator: Operator) -> Result<Expr> {
        self.make_comparable(&mut pair)?;
        let [left, right] = pair;
        self.with_parameter_types(binary_expr(left, operator, right))
    }

    pub(super) fn comparison(&mut self, left: &ast::Expr, operator: Operator, right: &ast::Expr) -> Result<Expr> {
        let (own, others) = (row_of(left), row_of(right));
        if own.len() == 1 || others.len() == 1 {
            let pair = self.pair(left, right)?;
            return self.compare(pair, operator);
        }
        if own.len() != others.len() {
            return plan_err!("a row of {} values is compared with a row of {}", own.len(), others.len());
        }
        let mut pairs = Vec::new();
        for (own, other) in own.iter().zip(others) {
            let mut pair = self.pair(own, other)?;
            self.make_comparable(&mut pair)?;
            let [own, other] = pair;
            pairs.push((self.computed_once(own)?, self.computed_once(other)?));
        }
        self.with_parameter_types(compare_rows(pairs, operator))
    }

    pub(super) fn between(&mut self, written: [&ast::Expr; 3], negated: bool) -> Result<Expr> {
        if row_of(written[0]).len() > 1 {
            let above = self.comparison(written[0], Operator::GtEq, written[1])?;
            return Ok(negated_if(negated, above.and(self.comparison(written[0], Operator::LtEq, written[2])?)));
        }
        let mut all = self.operands(&written)?;
        self.make_comparable(&mut all)?;
        let (high, low, subject) =
            (Box::new(all.remove(2)), Box::new(all.remove(1)), self.computed_once(all.remove(0))?);
        self.with_parameter_types(Expr::Between(Between::new(Box::new(subject), negated, low, high)))
    }

    pub(super) fn in_list(&mut self, subject: &ast::Expr, list: &[ast::Expr], negated: bool) -> Result<Expr> {
        if let [only] = list
            && let Some(query) = subquery_in(only)
        {
            return Ok(negated_if(negated, self.any(subject, Operator::Eq, query)?));
        }
        if row_of(subject).len() > 1 {
            let tests = list.iter().map(|row| self.comparison(subject, Operator::Eq, row)).collect::<Result<_>>()?;
            return Ok(negated_if(negated, any_of(tests)));
        }
        let mut all = self.operands(&[subject].into_iter().chain(list).collect::<Vec<_>>())?;
        self.make_comparable(&mut all)?;
        let subject = self.computed_once(all.remove(0))?;
        self.with_parameter_types(subject.in_list(all, negated))
    }

    /// ANY or ALL, of a subquery or of a list.
    pub(super) fn quantified(
        &mut self,
        left: &ast::Expr,
        operator: &BinaryOperator,
        right: &ast::Expr,
        is_all: bool,
    ) -> Result<Expr> {
        let Some(comparison) = comparison_of(operator) else {
            return plan_err!("ANY and ALL take a comparison, and not {operator}");
        };
        match subquery_in(right) {
            Some(query) if is_all => return self.all(left, comparison, query),
            Some(query) => return self.any(left, comparison, query),
            None => {}
        }
        // DataFusion's ALL of a list has the right NULLs, and its ANY does not.
        let compare_op = match (is_all, operator) {
            (true, same) => same.clone(),
            (_, BinaryOperator::Eq) => BinaryOperator::NotEq,
            (_, BinaryOperator::NotEq) => BinaryOperator::Eq,
            (_, BinaryOperator::Lt) => BinaryOperator::GtEq,
            (_, BinaryOperator::LtEq) => BinaryOperator::Gt,
            (_, BinaryOperator::Gt) => BinaryOperator::LtEq,
            (_, BinaryOperator::GtEq) => BinaryOperator::Lt,
            _ => return plan_err!("ANY does not take {operator}"),
        };
        let (subject, list) = (self.value(left)?, self.value(right)?);
        let operands = vec![self.computed_once(subject)?, self.computed_once(list)?];
        let all = ast::Expr::AllOp { left: Box::new(stand_in(0)), compare_op, right: Box::new(stand_in(1)) };
        Ok(negated_if(!is_all, self.plan_with(all, operands)?))
    }

    pub(super) fn like(
        &mut self,
        written: [&ast::Expr; 2],
        escape: Option<&ValueWithSpan>,
        negated: bool,
        ignores_case: bool,
    ) -> Result<Expr> {
        let (text, mut pattern) = (self.value(written[0])?, self.value(written[1])?);
        if let Some(escape) = escape {
            pattern = LIKE_PATTERN.call([pattern, self.literal(&escape.value)?]);
        }
        self.with_parameter_types(Expr::Like(Like::new(negated, Box::new(text), Box::new(pattern), None, ignores_case)))
    }

    /// `text LIKE ANY (a, b)`, or the same with a list.
    pub(super) fn like_any(
        &mut self,
        [text, patterns]: [&ast::Expr; 2],
        escape: Option<&ValueWithSpan>,
        negated: bool,
        ignores_case: bool,
    ) -> Result<Expr> {
        let patterns = match row_of(patterns)[..] {
            [ast::Expr::Array(list)] => list.elem.iter().collect(),
            [ast::Expr::Subquery(_)] => return not_impl_err!("LIKE ANY of a subquery; use EXISTS"),
            ref all => all.to_vec(),
        };
        let text = self.value(text).and_then(|text| self.computed_once(text))?;
        let text = self.placeholder_for(text);
        let tests = patterns.into_iter().map(|pattern| self.like([&text, pattern], escape, negated, ignores_case));
        tests.collect::<Result<_>>().map(any_of)
    }

    pub(super) fn similar_to(
        &mut self,
        written: [&ast::Expr; 2],
        escape: Option<&ValueWithSpan>,
        negated: bool,
    ) -> Result<Expr> {
        let escape = escape.map_or(Ok(lit("\\")), |escape| self.literal(&escape.value))?;
        let (text, regex) = (self.value(written[0])?, SIMILAR_REGEX.call([self.value(written[1])?, escape]));
        Ok(binary_expr(text, if negated { Operator::RegexNotMatch } else { Operator::RegexMatch }, regex))
    }
}
