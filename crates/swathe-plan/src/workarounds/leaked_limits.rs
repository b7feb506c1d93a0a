//! DataFusion 55 drops a sort whose order its input has already. It then hands that sort's LIMIT to the next sort below,
//! though a window, filter or join between the two needs every row.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::error::Result;
use datafusion::physical_optimizer::output_requirements::OutputRequirementExec;
use datafusion::physical_plan::limit::GlobalLimitExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use swathe_core::{OperatorKind as Kind, Plan};

/// Each limit in `plan`, with the number of operators above it that need all rows.
fn limits(plan: &Plan) -> HashSet<(usize, usize)> {
    let (mut found, mut waiting) = (HashSet::new(), vec![(plan, 0)]);
    while let Some((plan, depth)) = waiting.pop() {
        found.extend(plan.fetch().map(|rows| (rows, depth)));
        let passes_limits = plan.is::<OutputRequirementExec>()
            || matches!(
                Kind::of(plan),
                Kind::Projection
                    | Kind::PassThrough
                    | Kind::Union
                    | Kind::Repartition
                    | Kind::Coalesce
                    | Kind::Sort
                    | Kind::TopK
                    | Kind::SortedMerge
                    | Kind::LocalLimit
                    | Kind::GlobalLimit
            );
        waiting.extend(plan.children().into_iter().map(|input| (input, depth + usize::from(!passes_limits))));
    }
    found
}

/// A later rule puts such a limit back into the sort, if that is still there.
fn limit_above_sort(plan: Plan) -> Result<Transformed<Plan>> {
    let (Some(rows), [input]) = (plan.fetch(), &plan.children()[..]) else { return Ok(Transformed::no(plan)) };
    if let Some(sort) = plan.downcast_ref::<SortExec>() {
        return Ok(Transformed::yes(Arc::new(GlobalLimitExec::new(Arc::new(sort.with_fetch(None)), 0, Some(rows)))));
    }
    if !plan.is::<OutputRequirementExec>() {
        return Ok(Transformed::no(plan));
    }
    let order = plan.required_input_ordering().swap_remove(0);
    let distribution = plan.input_distribution_requirements().into_per_child().swap_remove(0);
    Ok(Transformed::yes(Arc::new(OutputRequirementExec::new(Arc::clone(input), order, distribution, None))))
}

/// Applies `place_sorts`. If a limit has passed an operator that needs all rows, applies it to sorts without limits instead.
pub(super) fn keeping_limits(plan: Plan, place_sorts: impl Fn(Plan) -> Result<Plan>) -> Result<Plan> {
    let placed = place_sorts(Arc::clone(&plan))?;
    if limits(&placed).is_subset(&limits(&plan)) {
        return Ok(placed);
    }
    place_sorts(plan.transform_up(limit_above_sort).data()?)
}
