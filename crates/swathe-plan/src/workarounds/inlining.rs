//! Two of DataFusion's rules copy a projection's expressions into the filter above it, once for each use. Down a chain
//! of projections, the filter grows exponentially.

use std::collections::HashMap;

use datafusion::common::Column;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::optimizer::eliminate_outer_join::EliminateOuterJoin;
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};

/// The most nodes that a condition may gain by repeating expressions.
const MAX_GROWTH: usize = 200;

/// Whether `condition` would grow by too much below the first `depth` projections of `input`.
pub(super) fn grows_too_much(condition: &Expr, mut input: &LogicalPlan, depth: usize) -> bool {
    let (mut uses, mut growth): (HashMap<&Column, usize>, _) =
        (condition.column_refs_counts().into_iter().collect(), 0);
    for _ in 0..depth {
        let LogicalPlan::Projection(projection) = input else { break };
        for (column, times) in std::mem::take(&mut uses) {
            let Some(position) = projection.schema.maybe_index_of_column(column) else { continue };
            let _ = projection.expr[position].exists(|part| {
                growth += if matches!(part, Expr::Alias(_) | Expr::Column(_)) { 0 } else { times - 1 };
                Ok(false)
            });
            for (read, count) in projection.expr[position].column_refs_counts() {
                *uses.entry(read).or_default() += times * count;
            }
        }
        if growth > MAX_GROWTH {
            return true;
        }
        input = &projection.input;
    }
    false
}

/// DataFusion's `EliminateOuterJoin`, for filters that stay small on their way to the join.
#[derive(Debug, Default)]
pub struct NarrowOuterJoins(EliminateOuterJoin);

impl OptimizerRule for NarrowOuterJoins {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        self.0.apply_order()
    }

    fn rewrite(&self, plan: LogicalPlan, config: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        match &plan {
            LogicalPlan::Filter(filter) if grows_too_much(&filter.predicate, &filter.input, usize::MAX) => {
                Ok(Transformed::no(plan))
            }
            _ => self.0.rewrite(plan, config),
        }
    }
}
