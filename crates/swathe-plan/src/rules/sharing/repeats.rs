//! Finds the groupings, windows and filtered joins that occur more than once in a plan.
//!
//! A subplan that is read twice has been cloned, and clones point to one schema. So only nodes with the same schema are
//! compared. The filters and projections above such a node are left to each reader.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use datafusion::common::DFSchema;
use datafusion::common::tree_node::{Transformed, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{Expr, LogicalPlan};
use swathe_core::ComputeOnce;

use super::table::tested_column;

struct Candidate {
    node: LogicalPlan,
    /// The id of its mark, once it has been seen twice.
    mark: Option<u64>,
}

/// A join with no filter may have far more rows than is good to store, and its readers' joins can prune its scans.
fn is_costly(node: &LogicalPlan) -> bool {
    match node {
        LogicalPlan::Filter(filter) if matches!(*filter.input, LogicalPlan::Join(_)) => {
            let compares = |part: &&Expr| !matches!(part, Expr::IsNotNull(_)) && tested_column(part).is_some();
            split_conjunction(&filter.predicate).iter().any(compares)
        }
        _ => matches!(node, LogicalPlan::Aggregate(_) | LogicalPlan::Window(_)),
    }
}

fn schema_address(node: &LogicalPlan) -> Option<*const DFSchema> {
    is_costly(node).then(|| Arc::as_ptr(node.schema()))
}

/// The tables that `plan` scans, which DataFusion's equality leaves out. `None` if `plan` may not be run on its own, or
/// has to draw new values for each reader.
fn tables(plan: &LogicalPlan) -> Option<Vec<*const ()>> {
    let mut tables = Vec::new();
    let walk = plan.apply_with_subqueries(|node| {
        if let LogicalPlan::TableScan(scan) = node {
            tables.push(Arc::as_ptr(&scan.source).cast());
        }
        let varies = node.contains_outer_reference() || node.expressions().iter().any(Expr::is_volatile);
        Ok(if varies { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue })
    });
    matches!(walk, Ok(TreeNodeRecursion::Continue)).then_some(tables)
}

impl Candidate {
    fn is_copied_by(&self, node: &LogicalPlan) -> bool {
        self.node == *node && tables(node).is_some_and(|own| Some(own) == tables(&self.node))
    }
}

/// Puts one mark on all copies of each such node, and gives the ids of those marks.
pub(super) fn mark_repeats(plan: LogicalPlan) -> Result<(LogicalPlan, HashSet<u64>)> {
    let mut candidates = HashMap::<_, Vec<Candidate>>::new();
    plan.apply_with_subqueries(|node| {
        // A recursive query reads rows that are not there until it runs.
        if matches!(node, LogicalPlan::RecursiveQuery(_)) {
            return Ok(TreeNodeRecursion::Jump);
        }
        let Some(alike) = schema_address(node).map(|address| candidates.entry(address).or_default()) else {
            return Ok(TreeNodeRecursion::Continue);
        };
        if let Some(first) = alike.iter_mut().find(|first| first.is_copied_by(node)) {
            first.mark.get_or_insert_with(ComputeOnce::new_id);
            return Ok(TreeNodeRecursion::Jump);
        }
        alike.push(Candidate { node: node.clone(), mark: None });
        Ok(TreeNodeRecursion::Continue)
    })?;
    let ids = HashSet::from_iter(candidates.values().flatten().filter_map(|candidate| candidate.mark));
    if ids.is_empty() {
        return Ok((plan, ids));
    }

    // A node is recognised on the way down, before its inputs have changed, and is marked on the way up.
    let marks = RefCell::new(Vec::new());
    let recognise = |node: LogicalPlan| {
        let mut alike = schema_address(&node).and_then(|address| candidates.get(&address)).into_iter().flatten();
        marks.borrow_mut().push(alike.find_map(|first| first.mark.filter(|_| first.is_copied_by(&node))));
        Ok(Transformed::no(node))
    };
    let mark = |node: LogicalPlan| {
        Ok(match marks.borrow_mut().pop().flatten() {
            Some(id) => Transformed::yes(ComputeOnce::mark(id, node)),
            None => Transformed::no(node),
        })
    };
    Ok((plan.transform_down_up_with_subqueries(recognise, mark)?.data, ids))
}
