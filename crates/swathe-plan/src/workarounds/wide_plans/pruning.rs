//! Drops the columns that nothing reads, and merges projections.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::common::Column;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::{Expr, LogicalPlan, Projection, TableScanBuilder};
use datafusion::optimizer::optimize_projections::{OptimizeProjections, is_projection_unnecessary};
use datafusion::optimizer::{OptimizerConfig, OptimizerRule};
use swathe_core::wide::{IndexedSchema, with_new_schema};

use super::is_wide_and_plain;

/// DataFusion's `OptimizeProjections`, or for a wide plan a simpler rule that goes by names.
#[derive(Debug, Default)]
pub struct PruneColumns(OptimizeProjections);

impl OptimizerRule for PruneColumns {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn rewrite(&self, plan: LogicalPlan, config: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        if !is_wide_and_plain(&plan) {
            return self.0.rewrite(plan, config);
        }
        let all = plan.schema().fields().iter().map(|field| field.name().clone()).collect();
        prune(plan, all)
    }
}

/// `node`, with at least the columns that have one of these names. Keeping a namesake from another table does no harm.
fn prune(mut node: LogicalPlan, mut needed: HashSet<String>) -> Result<Transformed<LogicalPlan>> {
    let kept: Vec<_> = node.schema().fields().iter().map(|field| needed.contains(field.name())).collect();
    let mut has_changed = false;
    match &mut node {
        LogicalPlan::TableScan(scan) if kept.contains(&false) || scan.projection.is_none() => {
            let columns = (0..kept.len()).filter(|&column| kept[column]);
            let columns = columns.map(|column| scan.projection.as_ref().map_or(column, |read| read[column])).collect();
            let scan = TableScanBuilder::from(scan.clone()).with_projection(Some(columns)).build()?;
            return Ok(Transformed::yes(LogicalPlan::TableScan(scan)));
        }
        LogicalPlan::Projection(projection) => {
            has_changed = keep(&mut projection.expr, &kept);
            while merge_with_input(projection)? {
                has_changed = true;
            }
            needed.clear();
        }
        LogicalPlan::Aggregate(aggregate) => {
            let mut calls = kept[kept.len() - aggregate.aggr_expr.len()..].to_vec();
            // An aggregation must have a key or a call.
            if aggregate.group_expr.is_empty() && !calls.contains(&true) {
                calls[0] = true;
            }
            has_changed = keep(&mut aggregate.aggr_expr, &calls);
            needed.clear();
        }
        _ => {}
    }
    node.apply_expressions(|value| {
        needed.extend(value.column_refs().into_iter().map(|column| column.name.clone()));
        Ok(TreeNodeRecursion::Continue)
    })?;
    let pruned = node.map_children(|input| prune(input, needed.clone()))?;
    match pruned.data {
        LogicalPlan::Projection(own) if is_projection_unnecessary(&own.input, &own.expr)? => {
            Ok(Transformed::yes(Arc::unwrap_or_clone(own.input)))
        }
        node if has_changed || pruned.transformed => with_new_schema(node).map(Transformed::yes),
        node => Ok(Transformed::no(node)),
    }
}

/// Says whether it has dropped any.
fn keep(values: &mut Vec<Expr>, kept: &[bool]) -> bool {
    let mut flags = kept.iter();
    values.retain(|_| flags.next() == Some(&true));
    values.len() < kept.len()
}

/// Takes in the projection below, unless that would compute one of its values twice. Says whether it has.
fn merge_with_input(upper: &mut Projection) -> Result<bool> {
    let LogicalPlan::Projection(lower) = upper.input.as_ref() else { return Ok(false) };
    let (columns, mut uses) = (IndexedSchema::new(&lower.schema), Default::default());
    let source = |column: &Column| Some(lower.expr[columns.position(column)?].clone().unalias());
    upper.expr.iter().for_each(|value| value.add_column_ref_counts(&mut uses));
    let is_free = |column: &Column| matches!(source(column), Some(Expr::Column(_) | Expr::Literal(..)));
    if uses.into_iter().any(|(column, uses)| uses > 1 && !is_free(column)) {
        return Ok(false);
    }
    let inline = |part: Expr| Ok(part.try_as_col().and_then(source).map_or(Transformed::no(part), Transformed::yes));
    let names = NamePreserver::new_for_projection();
    let merged =
        upper.expr.iter().map(|value| Ok(names.save(value).restore(value.clone().transform_up(inline).data()?)));
    (upper.expr, upper.input) = (merged.collect::<Result<_>>()?, Arc::clone(&lower.input));
    Ok(true)
}
