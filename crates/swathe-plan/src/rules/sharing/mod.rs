//! Computes a subplan once if it is read in several places.
//!
//! The binder marks the subplans that must be shared, since they might differ between readings. `repeats` marks those that
//! may be worth it: the groupings, windows and filtered joins that occur twice, from a CTE, a view or a dataframe.
//!
//! 1. Each marked subplan is replaced by a scan of a [`SharedTable`].
//! 2. Its readers are optimised, which shows the columns and rows that they need. If each needs a small part of a repeat,
//!    that is left to them, and the steps start again.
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
use swathe_core::{ComputeOnce, node_count};

pub(crate) use table::{SharedTable, read_materialised};

type Tables = HashMap<u64, Arc<SharedTable>>;

/// A plan that reads shared tables, and the subplans that have to fill those, in order.
pub(crate) struct Sharing {
    pub plan: LogicalPlan,
    pub subplans: Vec<(Arc<SharedTable>, LogicalPlan)>,
    /// Whether any of them is shared only to save time.
    pub has_repeats: bool,
}

/// Shares only the subplans that must be.
pub(crate) fn share_marked(plan: LogicalPlan, state: &SessionState) -> Result<Sharing> {
    share_unless_narrow(plan, HashSet::new(), state)
}

pub(crate) fn share_with_repeats(plan: LogicalPlan, state: &SessionState) -> Result<Sharing> {
    let (plan, repeats) = repeats::mark_repeats(plan)?;
    share_unless_narrow(plan, repeats, state)
}

/// `repeats` has the ids of the marks that may be ignored.
fn share_unless_narrow(plan: LogicalPlan, repeats: HashSet<u64>, state: &SessionState) -> Result<Sharing> {
    let mut ignored = HashSet::new();
    'attempts: loop {
        let mut marks = read_twice(&plan, &ignored)?;
        if marks.is_empty() {
            return Ok(Sharing { plan, subplans: Vec::new(), has_repeats: false });
        }
        // A subplan has fewer nodes than any that reads it, so this puts readers first.
        marks.sort_by_cached_key(|(_, subplan)| std::cmp::Reverse(node_count(subplan)));
        let table = |(number, (id, subplan)): (usize, &(u64, Arc<LogicalPlan>))| {
            (*id, Arc::new(SharedTable::new(number + 1, subplan.schema())))
        };
        let tables: Tables = marks.iter().enumerate().map(table).collect();
        let has_repeats = tables.keys().any(|id| repeats.contains(id));
        let (reader, mut subplans) = (reading(plan.clone(), &tables, state)?, Vec::new());
        for (id, subplan) in marks {
            if repeats.contains(&id) && tables[&id].has_only_narrow_readers() {
                ignored.insert(id);
                continue 'attempts;
            }
            if let Some(needed) = tables[&id].needed_part(subplan)? {
                subplans.push((Arc::clone(&tables[&id]), reading(needed, &tables, state)?));
            }
        }
        subplans.reverse();
        return Ok(Sharing { plan: reader, subplans, has_repeats });
    }
}

/// The id and the subplan of each mark that has several readers, if each marked subplan is computed once.
fn read_twice(plan: &LogicalPlan, ignored: &HashSet<u64>) -> Result<Vec<(u64, Arc<LogicalPlan>)>> {
    let (mut seen, mut marks) = (HashSet::new(), Vec::<(u64, _)>::new());
    plan.apply_with_subqueries(|node| match ComputeOnce::of(node) {
        Some(mark) if !ignored.contains(&mark.id) && !seen.insert(mark.id) => {
            marks.extend(marks.iter().all(|(id, _)| *id != mark.id).then(|| (mark.id, Arc::clone(&mark.input))));
            Ok(TreeNodeRecursion::Jump)
        }
        _ => Ok(TreeNodeRecursion::Continue),
    })?;
    Ok(marks)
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
