//! Operators compute an aggregate's arguments for all rows, and apply its FILTER afterwards.

use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::{Case, Expr};

/// `call`, with its arguments computed only for the rows that its FILTER keeps, so that no other row can make them fail.
pub(crate) fn guarded_by_filter(mut call: AggregateFunction) -> AggregateFunction {
    let Some(filter) = call.params.filter.clone().filter(|filter| !filter.is_volatile()) else { return call };
    let needs_guard = |value: &Expr| match value {
        Expr::Column(_) => false,
        Expr::Case(Case { expr: None, when_then_expr, else_expr: None }) if when_then_expr.len() == 1 => {
            when_then_expr[0].0 != filter
        }
        other => other.any_column_refs(),
    };
    for value in call.params.args.iter_mut().filter(|value| needs_guard(value)) {
        *value = Expr::Case(Case::new(None, vec![(filter.clone(), Box::new(std::mem::take(value)))], None));
    }
    call
}
