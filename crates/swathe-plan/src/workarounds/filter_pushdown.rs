//! Keeps filters from being pushed where they would change the rows.
//!
//! DataFusion 55 pushes a filter that reads no column through any node, be it an aggregation with no keys or a
//! partition step. It moves `random() < 0.5` to one side of a join, where it is drawn once for many rows. Its physical
//! pushdown finds columns by name, and repeats the first fault. And it merges comparisons of one column rightly only if
//! they are written alike: it takes `k = 3 AND 3 = k` for false.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::logical_expr::utils::{conjunction, split_conjunction, split_conjunction_owned};
use datafusion::logical_expr::{BinaryExpr, Distinct, Expr, Filter, LogicalPlan, binary_expr, lit};
use datafusion::optimizer::push_down_filter::PushDownFilter;
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::filter_pushdown::FilterPushdown;
use swathe_core::{OperatorKind, Plan};

use super::inlining::grows_too_much;
use crate::rules::is_comparison;

/// DataFusion's logical pushdown, given only what it may move.
#[derive(Debug, Default)]
pub struct PushDownSafeFilters(PushDownFilter);

impl OptimizerRule for PushDownSafeFilters {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        self.0.apply_order()
    }

    fn rewrite(&self, plan: LogicalPlan, config: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        let plan = with_literals_last(plan)?;
        let (mut below, mut conditions) = (&plan, Vec::new());
        while let LogicalPlan::Filter(filter) = below {
            conditions.push(&filter.predicate);
            below = &filter.input;
        }
        let is_barrier = match below {
            LogicalPlan::Extension(_) | LogicalPlan::Distinct(Distinct::On(_)) => true,
            LogicalPlan::Aggregate(aggregate) => {
                aggregate.group_expr.is_empty() || aggregate.group_expr.iter().any(Expr::is_volatile)
            }
            LogicalPlan::Join(join) => join.filter.as_ref().is_some_and(Expr::is_volatile),
            _ => false,
        };
        if is_barrier {
            return Ok(Transformed::no(plan));
        }
        let is_held = |condition: &Expr| condition.is_volatile() || grows_too_much(condition, below, 1);
        if !conditions.iter().flat_map(|condition| split_conjunction(condition)).any(is_held) {
            return self.0.rewrite(plan, config);
        }
        let parts = conditions.into_iter().rev().cloned().flat_map(split_conjunction_owned);
        let (held, movable): (Vec<_>, Vec<_>) = parts.partition(is_held);
        let filtered = |input: LogicalPlan, conditions: Vec<Expr>| match conjunction(conditions) {
            Some(condition) => Filter::try_new(condition, Arc::new(input)).map(LogicalPlan::Filter),
            None => Ok(input),
        };
        // The optimiser goes on to the node below, and pushes that filter.
        filtered(filtered(below.clone(), movable)?, held).map(Transformed::yes)
    }
}

/// Rewrites each comparison of a literal with a column, in the filters at the top of `plan`, as one of the column with
/// a bare literal.
fn with_literals_last(plan: LogicalPlan) -> Result<LogicalPlan> {
    let LogicalPlan::Filter(mut filter) = plan else { return Ok(plan) };
    let rewrite = |expr: Expr| {
        let Expr::BinaryExpr(BinaryExpr { left, op, right }) = &expr else { return Ok(Transformed::no(expr)) };
        let (column, op, value) = match (&**left, op.swap().filter(|_| is_comparison(*op)), &**right) {
            (column @ Expr::Column(_), Some(_), Expr::Literal(value, Some(_))) => (column, *op, value),
            (Expr::Literal(value, _), Some(swapped), column @ Expr::Column(_)) => (column, swapped, value),
            _ => return Ok(Transformed::no(expr)),
        };
        Ok(Transformed::yes(binary_expr(column.clone(), op, lit(value.clone()))))
    };
    filter.predicate = filter.predicate.transform_up(rewrite).data()?;
    if let LogicalPlan::Filter(_) = *filter.input {
        filter.input = Arc::new(with_literals_last(Arc::unwrap_or_clone(filter.input))?);
    }
    Ok(LogicalPlan::Filter(filter))
}

/// DataFusion's physical pushdown, only from a filter into the scan just below it. The logical pushdown has done the
/// rest.
#[derive(Debug, Default)]
pub struct PushFiltersIntoScans(FilterPushdown);

impl PhysicalOptimizerRule for PushFiltersIntoScans {
    fn optimize(&self, plan: Plan, options: &ConfigOptions) -> Result<Plan> {
        let is_scan = |plan: &Plan| matches!(OperatorKind::of(plan), OperatorKind::Scan | OperatorKind::CachedScan);
        let push = |plan: Plan| match (OperatorKind::of(&plan), &plan.children()[..]) {
            (OperatorKind::Filter, [input]) if is_scan(input) => {
                Ok(Transformed::new(self.0.optimize(Arc::clone(&plan), options)?, true, TreeNodeRecursion::Jump))
            }
            _ => Ok(Transformed::no(Arc::clone(&plan))),
        };
        plan.transform_down(push).data()
    }

    fn name(&self) -> &str {
        self.0.name()
    }

    fn schema_check(&self) -> bool {
        true
    }
}
