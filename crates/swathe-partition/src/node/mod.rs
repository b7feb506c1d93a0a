//! Partition steps in a logical plan.
//!
//! Each is an extension node, a `StepNode`, above its input. The optimiser may drop columns that neither the step nor
//! anything above it reads. It moves no filter or limit below a step, since that would change which row follows which.
//!
//! A dataframe's methods make steps with the functions here, and [`split_windows`] makes them of SQL's windows. A
//! persisted frame has no input, and is scanned as a table.

mod build;
mod expressions;
mod marks;
mod operation;
mod ordered;
mod persisted;
mod step;
mod unused;
pub(crate) mod window;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::logical_expr::LogicalPlan;
use swathe_core::any_node;

pub(crate) use build::source;
pub use build::{CallOn, call, in_file_order, keep_partitions, repartition, row_index, sample};
pub(crate) use expressions::{column_of, has_subquery, without_float_key};
pub use marks::{has_mark, mark, take_marked};
pub(crate) use operation::{CallMode, Operation, RepartitionTarget};
pub(crate) use persisted::Persisted;
pub(crate) use step::StepNode;
pub use step::coerced;
pub use unused::DropUnusedSteps;

use window::RangeWindow;

/// Whether the top of `plan` is a partition step, or the scan of a persisted frame.
pub(crate) fn is_step(plan: &LogicalPlan) -> bool {
    StepNode::of(plan).is_some() || Persisted::of(plan).is_some()
}

/// Whether `plan` has a partition step in it, or reads a persisted frame.
pub fn has_steps(plan: &LogicalPlan) -> bool {
    any_node(plan, is_step)
}

/// Makes a step of each window of an optimised plan that can be computed on ranges of its order.
pub fn split_windows(plan: LogicalPlan) -> Result<LogicalPlan> {
    if !any_node(&plan, |node| matches!(node, LogicalPlan::Window(_))) {
        return Ok(plan);
    }
    let mut is_below_limit = false;
    let split = |node: LogicalPlan| {
        // Below a limit, or a filter on ranks, only the rows that are needed get sorted.
        let passes_limit_on = is_below_limit && !std::ptr::eq(window::without_projection(&node), &node);
        let limits = matches!(node, LogicalPlan::Limit(_)) || window::keeps_first_ranks(&node) || passes_limit_on;
        let is_limited = std::mem::replace(&mut is_below_limit, limits);
        Ok(match &node {
            // Its windows read rows that are not there until it runs.
            LogicalPlan::RecursiveQuery(_) => Transformed::new(node, false, TreeNodeRecursion::Jump),
            LogicalPlan::Window(window) if !is_limited => match RangeWindow::of(window) {
                Some(split) => {
                    Transformed::yes(StepNode::plan((*window.input).clone(), Operation::Window(split), &window.schema)?)
                }
                None => Transformed::no(node),
            },
            _ => Transformed::no(node),
        })
    };
    plan.transform_down_with_subqueries(split).data()
}
