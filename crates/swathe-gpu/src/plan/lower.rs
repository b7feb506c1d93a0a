//! Lowers one DataFusion operator to `ir`. To test for support, its code is generated here and thrown away. So the
//! planner accepts exactly what `codegen` can write.

use datafusion::arrow::datatypes::Schema;
use datafusion::common::{JoinType, NullEquality};
use datafusion::physical_expr::LexOrdering;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::joins::{HashJoinExec, NestedLoopJoinExec};
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use swathe_core::Plan;

use crate::codegen::{ExtraColumns, GroupInput, GroupLayout, Origin, Step, Storage, Target, generate_trial};
use crate::ir::{Expr, Grouping, Join, Node, Sort, column, kind_of};
use crate::support::{MAX_KEYS, Unsupported, ValueKind};

/// An operator without its children.
pub(super) enum LoweredOperator {
    Filter(Expr, Option<Vec<Expr>>),
    Project(Vec<Expr>),
    Join(Join, Option<Vec<Expr>>),
    Aggregate(Grouping),
    Sort(Sort),
}

impl LoweredOperator {
    pub fn over(self, mut child: impl FnMut() -> Box<Node>) -> Node {
        let selecting = |node, columns| match columns {
            Some(columns) => Node::Project(Box::new(node), columns),
            None => node,
        };
        match self {
            Self::Filter(test, columns) => selecting(Node::Filter(child(), test), columns),
            Self::Project(columns) => Node::Project(child(), columns),
            Self::Join(join, columns) => selecting(Node::Join { build: child(), probe: child(), join }, columns),
            Self::Aggregate(grouping) => Node::Aggregate(child(), grouping),
            Self::Sort(sort) => Node::Sort(child(), sort),
        }
    }
}

fn columns(positions: Option<&[usize]>) -> Option<Vec<Expr>> {
    positions.map(|positions| positions.iter().copied().map(column).collect())
}

pub(super) fn operator(plan: &Plan) -> Result<LoweredOperator, Unsupported> {
    let input = plan.children()[0].schema();
    if let Some(exec) = plan.downcast_ref::<SortExec>() {
        return sort(exec.expr(), &input).map(LoweredOperator::Sort);
    }
    if plan.fetch().is_some() {
        return Err("an operator that stops at a LIMIT is quicker in small batches".into());
    }
    let kinds = ValueKind::of_each(&plan.schema())?;
    if let Some(filter) = plan.downcast_ref::<FilterExec>() {
        generate_trial(Origin::Input(&input), &[Step::Filter(filter.predicate())], Target::Nothing)?;
        Ok(LoweredOperator::Filter(filter.predicate().clone(), columns(filter.projection().as_deref())))
    } else if let Some(projection) = plan.downcast_ref::<ProjectionExec>() {
        let exprs: Vec<_> = projection.expr().iter().map(|one| one.expr.clone()).collect();
        let trial = generate_trial(
            Origin::Input(&input),
            &[Step::Project(&exprs)],
            Target::Rows(ExtraColumns::None, Storage::Plain),
        )?;
        match trial.outputs.iter().map(|output| output.kind).eq(kinds) {
            true => Ok(LoweredOperator::Project(exprs)),
            false => Err("a result would have another type on the GPU".into()),
        }
    } else if let Some(exec) = plan.downcast_ref::<AggregateExec>() {
        aggregation(exec, exec)
    } else {
        join(plan)
    }
}

pub(super) fn aggregation(first: &AggregateExec, last: &AggregateExec) -> Result<LoweredOperator, Unsupported> {
    let (grouping, input) = (Grouping::new(first, last)?, first.input().schema());
    for each in grouping.distinct.iter().chain([&grouping]) {
        generate_trial(Origin::Input(&input), &[], Target::Groups(each, GroupInput::Rows, 0))?;
    }
    let layout = GroupLayout::stored(&grouping, grouping.keys.iter().map(|_| None));
    generate_trial(Origin::Groups(&grouping, &layout), &[], Target::Rows(ExtraColumns::None, Storage::Plain))?;
    Ok(LoweredOperator::Aggregate(grouping))
}

pub(super) fn sort(order: &LexOrdering, input: &Schema) -> Result<Sort, Unsupported> {
    if order.len() > MAX_KEYS {
        return Err(format!("there are more than {MAX_KEYS} keys"));
    }
    let key_kinds = order.iter().map(|key| kind_of(&key.expr, input)).collect::<Result<_, _>>()?;
    let sort = Sort { keys: order.to_vec(), key_kinds, columns: ValueKind::of_each(input)?, skip: 0, end: usize::MAX };
    generate_trial(Origin::Input(input), &[], Target::Rows(ExtraColumns::SortKeys(&sort), Storage::Plain))?;
    Ok(sort)
}

fn join(plan: &Plan) -> Result<LoweredOperator, Unsupported> {
    let (build, probe) = (plan.children()[0].schema(), plan.children()[1].schema());
    let mut join = Join {
        kind: JoinType::Inner,
        keys: Vec::new(),
        filter: None,
        nulls_match: false,
        build: ValueKind::of_each(&build)?,
        probe: ValueKind::of_each(&probe)?,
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
    generate_trial(Origin::Input(&probe), &[Step::Probe(&join)], Target::Nothing)?;
    Ok(LoweredOperator::Join(join, kept))
}
