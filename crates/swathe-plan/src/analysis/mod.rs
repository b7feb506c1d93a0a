//! The passes that fix what a plan means, before any optimisation. They run on SQL and on dataframes alike, and running
//! one twice changes nothing more.

mod checks;
mod comparisons;
mod join_names;

use datafusion::common::DFSchema;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::error::Result;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{Expr, LogicalPlan};

pub(crate) use checks::CheckNumbersAndCasts;
pub(crate) use comparisons::CompareWithoutLoss;
pub(crate) use join_names::DistinctJoinNames;

/// Rewrites every expression of `plan` from the bottom up, and keeps its name. `rewrite` must keep its type.
pub(crate) fn rewrite_expressions(
    plan: LogicalPlan,
    rewrite: fn(Expr, &DFSchema) -> Result<Transformed<Expr>>,
) -> Result<LogicalPlan> {
    let in_node = |node: LogicalPlan| {
        if matches!(
            node,
            LogicalPlan::TableScan(_) | LogicalPlan::Extension(_) | LogicalPlan::Union(_) | LogicalPlan::Unnest(_)
        ) {
            return Ok(Transformed::no(node));
        }
        let (schema, names) = (merge_schema(&node.inputs()), NamePreserver::new(&node));
        node.map_expressions(|expr| {
            if matches!(expr, Expr::Column(_) | Expr::Literal(..)) {
                return Ok(Transformed::no(expr));
            }
            let name = names.save(&expr);
            Ok(expr.transform_up(|part| rewrite(part, &schema))?.update_data(|expr| name.restore(expr)))
        })
    };
    plan.transform_up_with_subqueries(in_node).data()
}
