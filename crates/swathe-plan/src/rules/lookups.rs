//! Joins rows to an aggregation that reads their table again. With Parquet, that reads only its own columns.

use std::sync::Arc;

use datafusion::common::alias::AliasGenerator;
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{Column, JoinConstraint, JoinType, NullEquality};
use datafusion::datasource::cte_worktable::CteWorkTable;
use datafusion::datasource::source_as_provider;
use datafusion::error::Result;
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{Expr, Join, LogicalPlan, Operator, binary_expr};

/// Whether `value` is the same each time that it is computed, and costs nothing more.
pub(super) fn is_repeatable(value: &Expr) -> bool {
    let varies = |part: &Expr| {
        Ok(part.is_volatile_node() || matches!(part, Expr::ScalarSubquery(_) | Expr::Exists(_) | Expr::InSubquery(_)))
    };
    !value.contains_outer() && !value.exists(varies).unwrap_or(true)
}

/// Whether `plan` only filters and projects a table, so that computing it twice is cheap and gives the same rows.
pub(super) fn is_plain_scan(plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::Projection(projection) => {
            projection.expr.iter().all(is_repeatable) && is_plain_scan(&projection.input)
        }
        LogicalPlan::Filter(filter) => is_repeatable(&filter.predicate) && is_plain_scan(&filter.input),
        LogicalPlan::SubqueryAlias(alias) => is_plain_scan(&alias.input),
        LogicalPlan::TableScan(scan) => {
            scan.fetch.is_none()
                && scan.filters.iter().all(is_repeatable)
                && source_as_provider(&scan.source).is_ok_and(|table| !table.is::<CteWorkTable>())
        }
        _ => false,
    }
}

/// Makes names for the columns that one rule adds: a prefix, and a number.
#[derive(Clone, Copy)]
pub(super) struct Names<'a>(pub &'static str, pub &'a AliasGenerator);

/// Adds `value` to `values` under a new name, and returns the column that it becomes.
pub(super) fn name(value: Expr, values: &mut Vec<Expr>, Names(prefix, numbers): Names) -> Expr {
    let name = numbers.next(prefix);
    values.push(value.unalias().alias(&name));
    Column::new_unqualified(name).into()
}

/// Joins each of `rows` to the one of `groups` that has its keys. NULL is a key like any other.
pub(super) fn look_up(
    rows: Arc<LogicalPlan>,
    groups: LogicalPlan,
    keys: impl Iterator<Item = (Expr, Expr)>,
) -> Result<LogicalPlan> {
    let condition = conjunction(keys.map(|(own, other)| binary_expr(own, Operator::IsNotDistinctFrom, other)));
    let (kind, nulls) = (JoinType::Inner, NullEquality::NullEqualsNothing);
    Join::try_new(rows, Arc::new(groups), Vec::new(), condition, kind, JoinConstraint::On, nulls, false)
        .map(LogicalPlan::Join)
}
