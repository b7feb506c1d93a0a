//! sqlparser 0.62 reads `a IS DISTINCT FROM b AND c` as `a IS DISTINCT FROM (b AND c)`. Real brackets are nodes of the
//! tree, so an operand that binds more loosely than its parent can only be that mistake, and is rotated back.

use std::convert::Infallible;
use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{BinaryOperator, Expr, UnaryOperator, Value, VisitMut, visit_expressions_mut};

pub(crate) fn repair(tree: &mut impl VisitMut) {
    let ControlFlow::Continue(()) = visit_expressions_mut(tree, |expr| {
        rotate(expr);
        ControlFlow::<Infallible>::Continue(())
    });
}

/// How tightly a logical operator binds, and its last operand.
fn last_operand(expr: &mut Expr) -> Option<(u8, &mut Expr)> {
    match expr {
        Expr::BinaryOp { op: BinaryOperator::Or, right, .. } => Some((0, right)),
        Expr::BinaryOp { op: BinaryOperator::And, right, .. } => Some((1, right)),
        Expr::UnaryOp { op: UnaryOperator::Not, expr } => Some((2, expr)),
        Expr::IsDistinctFrom(_, right) | Expr::IsNotDistinctFrom(_, right) => Some((3, right)),
        _ => None,
    }
}

/// `parent(.., left op right)` becomes `parent(.., left) op right`.
fn rotate(parent: &mut Expr) {
    let Some((strength, operand)) = last_operand(parent) else { return };
    let looser = last_operand(operand).is_some_and(|(inner, _)| inner < strength);
    let (true, Expr::BinaryOp { left, op, right }) = (looser, &mut *operand) else { return };
    let take = |expr: &mut Expr| std::mem::replace(expr, Expr::value(Value::Null));
    let (op, right) = (op.clone(), Box::new(take(right)));
    *operand = take(left);
    rotate(parent);
    *parent = Expr::BinaryOp { left: Box::new(take(parent)), op, right };
}
