//! Computes a subplan once if it is read in several places.
//!
//! The binder marks the subplans that must be shared, since they might differ between readings. `repeats` marks those that
//! are worth it: the groupings and windows that occur twice, from a CTE, a view or a dataframe.
//!
//! 1. Each marked subplan is replaced by a scan of a [`SharedTable`].
//! 2. Its readers are optimised, which shows the columns and rows that they need.
//! 3. Those are materialised, the innermost subplan first.
//! 4. Once a reader has been optimised for good, [`read_materialised`] points its scans at the rows.

mod repeats;
mod table;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use swathe_core::ComputeOnce;

pub(crate) use table::{SharedTable, read_materialised};

type Tables = HashMap<u64, Arc<SharedTable>>;

/// A plan that reads shared tables, and the subplans that have to fill those, in order.
pub(crate) struct Sharing {
    pub plan: LogicalPlan,
    pub subplans: Vec<(Arc<SharedTable>, LogicalPlan)>,
}

pub(crate) fn share(plan: LogicalPlan, state: &SessionState) -> Result<Sharing> {
    let plan = repeats::mark_repeats(plan)?;
    let mut marks = read_twice(&plan)?;
    if marks.is_empty() {
        return Ok(Sharing { plan, subplans: Vec::new() });
    }
    // A subplan has fewer nodes than any that reads it, so this puts readers first.
    marks.sort_by_cached_key(|(_, subplan)| std::cmp::Reverse(node_count(subplan)));
    let table = |(number, (id, subplan)): (usize, &(u64, Arc<LogicalPlan>))| {
        (*id, Arc::new(SharedTable::new(number + 1, subplan.schema())))
    };
    let tables: Tables = marks.iter().enumerate().map(table).collect();
    let (plan, mut subplans) = (reading(plan, &tables, state)?, Vec::new());
    for (id, subplan) in marks {
        if let Some(needed) = tables[&id].needed_part(subplan)? {
            subplans.push((Arc::clone(&tables[&id]), reading(needed, &tables, state)?));
        }
    }
    subplans.reverse();
    Ok(Sharing { plan, subplans })
}

/// The id and the subplan of each mark that has several readers, if each marked subplan is computed once.
fn read_twice(plan: &LogicalPlan) -> Result<Vec<(u64, Arc<LogicalPlan>)>> {
    let (mut seen, mut marks) = (HashSet::new(), Vec::<(u64, _)>::new());
    plan.apply_with_subqueries(|node| match ComputeOnce::of(node) {
        Some(mark) if !seen.insert(mark.id) => {
            marks.extend(marks.iter().all(|(id, _)| *id != mark.id).then(|| (mark.id, Arc::clone(&mark.input))));
            Ok(TreeNodeRecursion::Jump)
        }
        _ => Ok(TreeNodeRecursion::Continue),
    })?;
    Ok(marks)
}

fn node_count(plan: &LogicalPlan) -> usize {
    let mut count = 0;
    let _ = plan.apply_with_subqueries(|_| {
        count += 1;
        Ok(TreeNodeRecursion::Continue)
    });
    count
}

/// `plan` with scans of `tables` in place of their marks. Each table is told what `plan` needs of it.
fn reading(plan: LogicalPlan, tables: &Tables, state: &SessionState) -> Result<LogicalPlan> {
    let replace = |node: LogicalPlan| match ComputeOnce::of(&node).and_then(|mark| tables.get(&mark.id)) {
        Some(table) => Ok(Transformed::new(table.reader(node.schema())?, true, TreeNodeRecursion::Jump)),
        None => Ok(Transformed::no(node)),
    };
    let Transformed { data: plan, transformed, .. } = plan.transform_down_with_subqueries(replace)?;
    if transformed {
        table::record_needs(&state.optimize(&ComputeOnce::remove_marks(plan.clone())?)?)?;
    }
    Ok(plan)
}
