//! A row that an outer join has padded cannot match a later inner join on a key from the padded side. The outer join then
//! need not pad it, and may be reordered with the others. DataFusion sees this only for a filter above the join.

use std::sync::Arc;

use datafusion::common::tree_node::Transformed;
use datafusion::common::{Column, JoinType, NullEquality};
use datafusion::error::Result;
use datafusion::logical_expr::{Join, LogicalPlan};
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};

#[derive(Debug)]
pub(crate) struct DropUnmatchedPadding;

/// `plan` without the padded rows in which one of `keys` is NULL. `None` if it has none.
fn without_padding(plan: &LogicalPlan, keys: &[&Column]) -> Option<LogicalPlan> {
    let LogicalPlan::Join(join) = plan else { return None };
    let [left, right] = [&join.left, &join.right].map(|side| keys.iter().any(|key| side.schema().has_column(key)));
    let join_type = match (join.join_type, left, right) {
        (JoinType::Left, _, true) | (JoinType::Right, true, _) | (JoinType::Full, true, true) => JoinType::Inner,
        (JoinType::Full, true, false) => JoinType::Left,
        (JoinType::Full, false, true) => JoinType::Right,
        _ => return None,
    };
    Some(LogicalPlan::Join(Join { join_type, ..join.clone() }))
}

impl OptimizerRule for DropUnmatchedPadding {
    fn name(&self) -> &str {
        "drop_unmatched_padding"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::TopDown)
    }

    fn rewrite(&self, plan: LogicalPlan, _: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        let LogicalPlan::Join(mut join) = plan else { return Ok(Transformed::no(plan)) };
        let mut has_changed = false;
        if join.join_type == JoinType::Inner && join.null_equality == NullEquality::NullEqualsNothing {
            let left_keys = Vec::from_iter(join.on.iter().filter_map(|(left, _)| left.try_as_col()));
            let right_keys = Vec::from_iter(join.on.iter().filter_map(|(_, right)| right.try_as_col()));
            for (side, keys) in [(&mut join.left, left_keys), (&mut join.right, right_keys)] {
                if let Some(narrower) = without_padding(side, &keys) {
                    (*side, has_changed) = (Arc::new(narrower), true);
                }
            }
        }
        Ok(Transformed::new_transformed(LogicalPlan::Join(join), has_changed))
    }
}
