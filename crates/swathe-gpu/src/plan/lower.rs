//! Lowers one DataFusion operator to `ir`.

use datafusion::common::{JoinType, NullEquality};
use datafusion::physical_expr::LexOrdering;
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::joins::{HashJoinExec, NestedLoopJoinExec};
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use swathe_core::Plan;
use swathe_core::windows::windows_of;

use super::aggregations::aggregation;
use super::trial::{ROWS, Rows};
use super::windows::windows;
use crate::codegen::{Step, Target};
use crate::ir::{Expr, Grouping, Join, Node, Sort, Window, column};
use crate::support::{Unsupported, ValueKind};

/// An operator without its children.
pub(super) enum LoweredOperator {
    Filter(Expr, Option<Vec<Expr>>),
    Project(Vec<Expr>),
    Join(Join, Option<Vec<Expr>>),
    Aggregate(Vec<Window>, Grouping),
    Sort(Sort),
    Windows(Vec<Window>),
}

impl LoweredOperator {
    pub fn over(self, children: Vec<Node>) -> Node {
        let mut children = children.into_iter();
        let mut child = || children.next().unwrap_or(Node::Union(Vec::new()));
        let selecting = |node, columns| match columns {
            Some(columns) => Node::Project(Box::new(node), columns),
            None => node,
        };
        let unordered = |node: Node| Box::new(node.in_any_order());
        let below =
            |windows: Vec<Window>, node| windows.into_iter().fold(node, |node, own| Node::Window(unordered(node), own));
        match self {
            Self::Filter(test, columns) => selecting(Node::Filter(Box::new(child()), test), columns),
            Self::Project(columns) => Node::Project(Box::new(child()), columns),
            Self::Join(join, columns) => {
                selecting(Node::Join { build: unordered(child()), probe: Box::new(child()), join }, columns)
            }
            Self::Aggregate(windows, grouping) => Node::Aggregate(unordered(below(windows, child())), grouping),
            Self::Sort(sort) => Node::Sort(unordered(child()), sort),
            // `row_number() OVER ()` follows the order of a subquery, even where its keys are gone.
            Self::Windows(windows) => {
                windows.into_iter().fold(child(), |node, own| match own.partition_keys + own.order_keys {
                    0 => Node::Window(Box::new(node), own),
                    _ => Node::Window(unordered(node), own),
                })
            }
        }
    }
}

fn columns(positions: Option<&[usize]>) -> Option<Vec<Expr>> {
    positions.map(|positions| positions.iter().copied().map(column).collect())
}

/// Whether the GPU can run `plan`, which is an operator that computes.
pub(crate) fn is_supported(plan: &Plan) -> bool {
    operator(plan).is_ok()
}

pub(super) fn operator(plan: &Plan) -> Result<LoweredOperator, Unsupported> {
    let child = plan.children()[0];
    let rows = Rows { schema: &child.schema(), from: Some(child) };
    if let Some(exec) = plan.downcast_ref::<SortExec>() {
        return rows.sort(exec.expr()).map(LoweredOperator::Sort);
    }
    if plan.fetch().is_some() {
        return Err("an operator that stops at a LIMIT is quicker in small batches".into());
    }
    let kinds = ValueKind::of_each(&plan.schema())?;
    if let Some(filter) = plan.downcast_ref::<FilterExec>() {
        rows.trial(&[Step::Filter(filter.predicate())], Target::Nothing)?;
        Ok(LoweredOperator::Filter(filter.predicate().clone(), columns(filter.projection().as_deref())))
    } else if let Some(projection) = plan.downcast_ref::<ProjectionExec>() {
        let exprs: Vec<_> = projection.expr().iter().map(|one| one.expr.clone()).collect();
        match rows.trial(&[Step::Project(&exprs)], ROWS)?.outputs.iter().map(|output| output.kind).eq(kinds) {
            true => Ok(LoweredOperator::Project(exprs)),
            false => Err("a result would have another type on the GPU".into()),
        }
    } else if let Some(exec) = plan.downcast_ref::<AggregateExec>() {
        aggregation(exec, exec).map(|(windows, grouping)| LoweredOperator::Aggregate(windows, grouping))
    } else if !windows_of(plan).is_empty() {
        windows(plan).map(LoweredOperator::Windows)
    } else {
        join(plan)
    }
}

/// A sort of the rows that `plan` gives.
pub(super) fn sort_after(plan: &Plan, order: &LexOrdering) -> Result<Sort, Unsupported> {
    Rows { schema: &plan.schema(), from: None }.sort(order)
}

fn join(plan: &Plan) -> Result<LoweredOperator, Unsupported> {
    let (build, probe) = (plan.children()[0], plan.children()[1]);
    let mut join = Join {
        kind: JoinType::Inner,
        keys: Vec::new(),
        filter: None,
        nulls_match: false,
        build: ValueKind::of_each(&build.schema())?,
        probe: ValueKind::of_each(&probe.schema())?,
        keeps_order: plan.maintains_input_order()[1] && probe.output_ordering().is_some(),
    };
    let mut kept = None;
    if let Some(hash) = plan.downcast_ref::<HashJoinExec>() {
        (join.kind, join.filter, kept) = (hash.join_type, hash.filter.clone(), columns(hash.projection.as_deref()));
        join.keys = hash.on.clone();
        join.nulls_match = hash.null_equality == NullEquality::NullEqualsNull;
    } else if let Some(loops) = plan.downcast_ref::<NestedLoopJoinExec>() {
        (join.kind, join.filter) = (*loops.join_type(), loops.filter().cloned());
        kept = columns(loops.projection().as_deref());
    }
    Rows { schema: &probe.schema(), from: Some(probe) }.trial(&[Step::Probe(&join)], Target::Nothing)?;
    Ok(LoweredOperator::Join(join, kept))
}
