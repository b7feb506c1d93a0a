//! Whether a plan gives the same rows each time, so that two places may each compute it for themselves.

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{Distinct, Expr, ExprSchemable, LogicalPlan};
use swathe_core::ComputeOnce;
use swathe_core::windows::{Function, WindowCall};

use crate::nodes::stands_alone;

/// Aggregates whose result does not depend on the order of their rows, for any type.
const EXACT: [&str; 10] =
    ["count", "min", "max", "bool_and", "bool_or", "bit_and", "bit_or", "bit_xor", "median", "percentile_cont"];

/// `plan`, marked to be computed once unless it is repeatable. Only one that stands alone can be.
pub(crate) fn repeatable(plan: LogicalPlan) -> LogicalPlan {
    if is_repeatable(&plan) || !stands_alone(&plan) { plan } else { ComputeOnce::mark(ComputeOnce::new_id(), plan) }
}

pub(crate) fn is_repeatable(plan: &LogicalPlan) -> bool {
    let walk = plan.apply_with_subqueries(|node| {
        Ok(match ComputeOnce::of(node) {
            Some(_) => TreeNodeRecursion::Jump,
            None if may_vary(node) => TreeNodeRecursion::Stop,
            None => TreeNodeRecursion::Continue,
        })
    });
    matches!(walk, Ok(TreeNodeRecursion::Continue | TreeNodeRecursion::Jump))
}

/// Rows arrive in any order, and that decides which a limit keeps, how ties are numbered, and a float sum's last bits.
fn may_vary(node: &LogicalPlan) -> bool {
    let is_exact = |name: &str, value: &Expr| {
        let is_float = || {
            node.inputs()
                .first()
                .is_none_or(|input| value.get_type(input.schema()).is_ok_and(|kind| kind.is_floating()))
        };
        EXACT.contains(&name) || ["sum", "avg"].contains(&name) && !is_float()
    };
    let varies = |value: &Expr| {
        Ok(match value {
            Expr::AggregateFunction(call) => !is_exact(call.func.name(), value),
            Expr::WindowFunction(call) => {
                let WindowCall { function, by_peers, .. } = WindowCall::logical(call);
                let frame = &call.params.window_frame;
                let takes_all_ties = by_peers || frame.start_bound.is_unbounded() && frame.end_bound.is_unbounded();
                let ranks_ties_alike = matches!(
                    function,
                    Function::Rank | Function::DenseRank | Function::PercentRank | Function::CumeDist
                );
                !(ranks_ties_alike || takes_all_ties && is_exact(call.fun.name(), value))
            }
            _ => value.is_volatile_node(),
        })
    };
    matches!(node, LogicalPlan::Limit(_) | LogicalPlan::Distinct(Distinct::On(_)))
        || node.expressions().iter().any(|value| value.exists(varies).unwrap_or(true))
}
