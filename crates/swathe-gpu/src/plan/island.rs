//! Which operators form an island: a supported operator, and all below it down to the first that are not.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::Result;
use datafusion::physical_expr::expressions::{Column, Literal};
use datafusion::physical_expr::{AcrossPartitions, ScalarFunctionExpr};
use datafusion::physical_expr_common::physical_expr::is_volatile;
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode};
use datafusion::physical_plan::limit::GlobalLimitExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;
use swathe_core::buckets::PARTITION_OF;
use swathe_core::{OperatorKind, Plan, lift_scan_projection, operators, partitions};
use swathe_cpu::encoded::scan_below;

use super::aggregations::aggregation;
use super::cpu_operators::{with_children, without_runtime_filter};
use super::lower::{self, LoweredOperator};
use crate::ir::{Node, Sort};
use crate::support::{self, Support, Unsupported};

/// The operators that an island replaces. They run in its place if the GPU fails.
#[derive(Debug)]
pub(crate) enum CpuPlan {
    Input(usize),
    Operator(Plan, Vec<CpuPlan>),
}

impl CpuPlan {
    /// Rebuilds the operators over `inputs`. Each input, and the result, comes with whether its rows are scattered.
    fn over(&self, inputs: &[(Plan, bool)]) -> Result<(Plan, bool)> {
        match self {
            Self::Input(input) => Ok(inputs[*input].clone()),
            Self::Operator(plan, children) => {
                let children = children.iter().map(|child| child.over(inputs)).collect::<Result<_>>()?;
                with_children(&without_runtime_filter(Arc::clone(plan))?, children)
            }
        }
    }

    /// Parents first, each with its depth. Those that only move rows are left out.
    pub fn computing(&self) -> Vec<(usize, &Self)> {
        let (mut found, mut waiting) = (Vec::new(), vec![(0, self)]);
        while let Some((depth, cpu_plan)) = waiting.pop() {
            let moves = matches!(cpu_plan, Self::Operator(plan, _) if !matches!(support::operator(plan), Support::Gpu));
            found.extend((!moves).then_some((depth, cpu_plan)));
            if let Self::Operator(_, children) = cpu_plan {
                waiting.extend(children.iter().rev().map(|child| (depth + usize::from(!moves), child)));
            }
        }
        found
    }
}

#[derive(Debug)]
pub(crate) struct Island {
    pub node: Node,
    pub cpu_plan: CpuPlan,
    /// The input whose rows are processed independently, so that the CPU can take over at any of them. If there is
    /// none, the result is buffered until it is complete.
    pub streamed: Option<usize>,
    /// For each input, the Parquet scan that it is, if the device can decode that.
    pub scans: Vec<Option<Plan>>,
    /// Whether its last column is each row's partition in a shuffle, by which the rows are to be divided.
    pub divides: bool,
    /// The nanoseconds that it would take one core, if the cost model chose it.
    pub estimated_work: Option<f64>,
    /// For each input, whether an island below has scattered its rows.
    pub(super) scattered: Vec<bool>,
}

/// The part of an island at and below one operator.
struct Subtree {
    node: Node,
    cpu_plan: CpuPlan,
    /// Whether the node's rows, taken from all partitions, are in the order that the operator promises for each.
    ordered: bool,
    /// Whether it does more than select columns and move rows.
    computes: bool,
}

impl Island {
    /// The island with `plan` at its top, and its inputs. `None` where there is nothing for a GPU to do.
    pub(super) fn grow(plan: &Plan, needs_order: bool) -> Result<Option<(Self, Vec<Plan>)>, Unsupported> {
        let mut inputs = Vec::new();
        let Some(mut subtree) = absorb(plan, &mut inputs)?.filter(|subtree| subtree.computes) else { return Ok(None) };
        // An operator above may count on a column being constant in each partition. A final aggregation does not.
        if needs_order && varies_by_partition(plan) && !plan.is::<AggregateExec>() {
            let computes = matches!(support::operator(plan), Support::Gpu) && !only_selects_columns(plan);
            return if computes { Err("the operator above needs its partitions kept apart".into()) } else { Ok(None) };
        }
        if let Some(order) = plan.output_ordering().filter(|_| needs_order && !subtree.ordered) {
            subtree.node = Node::Sort(Box::new(subtree.node.in_any_order()), lower::sort_after(plan, order)?);
        }
        let repeatable = |streamed: &usize| {
            inputs.iter().enumerate().all(|(position, input)| position == *streamed || is_repeatable(input))
        };
        let streamed = streamed_input(&subtree.node).filter(repeatable);
        Ok(Some((
            Self {
                node: subtree.node,
                cpu_plan: subtree.cpu_plan,
                streamed,
                scans: inputs.iter().map(|input| scan_below(input).cloned()).collect(),
                divides: numbers_partitions(plan),
                estimated_work: None,
                scattered: Vec::new(),
            },
            inputs,
        )))
    }

    pub fn on_cpu(&self, inputs: &[Plan]) -> Result<Plan> {
        let inputs: Vec<_> = inputs.iter().cloned().zip(self.scattered.iter().copied()).collect();
        self.cpu_plan.over(&inputs).map(|(plan, _)| plan)
    }

    /// A hash of its operators and their columns. Islands that differ only in literals have the same.
    pub fn shape(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        for (depth, cpu_plan) in self.cpu_plan.computing() {
            if let CpuPlan::Operator(plan, _) = cpu_plan {
                let inputs = plan.children().into_iter().map(|child| (child.name(), child.schema()));
                (depth, plan.name()).hash(&mut hasher);
                inputs.for_each(|(name, schema)| (name, schema.fields()).hash(&mut hasher));
            }
        }
        hasher.finish()
    }

    pub fn operators(&self) -> usize {
        self.cpu_plan.computing().iter().filter(|(_, cpu_plan)| matches!(cpu_plan, CpuPlan::Operator(..))).count()
    }
}

fn numbers_partitions(plan: &Plan) -> bool {
    let last = plan.downcast_ref::<ProjectionExec>().and_then(|projection| projection.expr().last());
    last.and_then(|last| last.expr.downcast_ref::<ScalarFunctionExpr>()).is_some_and(|call| call.name() == PARTITION_OF)
}

fn streamed_input(node: &Node) -> Option<usize> {
    match node {
        Node::Input(input) => Some(*input),
        Node::Filter(input, _) | Node::Project(input, _) => streamed_input(input),
        Node::Join { build, probe, join } if !join.marks() && !has_limit(build) => streamed_input(probe),
        _ => None,
    }
}

fn has_limit(node: &Node) -> bool {
    match node {
        Node::Input(_) => false,
        Node::Filter(input, _) | Node::Project(input, _) | Node::Aggregate(input, _) => has_limit(input),
        // It settles ties in its own way, as a limit does.
        Node::Window(..) => true,
        Node::Join { build, probe, .. } => has_limit(build) || has_limit(probe),
        Node::Sort(input, sort) => sort.has_limit() || has_limit(input),
        Node::Union(branches) => branches.iter().any(has_limit),
    }
}

/// Whether a second run is sure to give the same rows.
fn is_repeatable(plan: &Plan) -> bool {
    operators(plan).into_iter().all(|operator| {
        let mut volatile = false;
        let visited = operator.apply_expressions(&mut |expr| {
            volatile |= is_volatile(expr);
            Ok(TreeNodeRecursion::Continue)
        });
        let chooses = operator.fetch().is_some() || operator.is::<GlobalLimitExec>() || operator.is::<AggregateExec>();
        visited.is_ok() && !volatile && !chooses && !matches!(support::operator(operator), Support::Cpu(_))
    })
}

/// Makes `plan` a part of the island if it can be, and otherwise one of its inputs.
fn absorb_or_input(plan: &Plan, inputs: &mut Vec<Plan>) -> Subtree {
    let known = inputs.len();
    absorb(plan, inputs).ok().flatten().unwrap_or_else(|| {
        inputs.truncate(known);
        inputs.push(Arc::clone(plan));
        let ordered = partitions(plan) == 1 || !promises_order(plan);
        Subtree { node: Node::Input(known), cpu_plan: CpuPlan::Input(known), ordered, computes: false }
    })
}

fn absorb(plan: &Plan, inputs: &mut Vec<Plan>) -> Result<Option<Subtree>, Unsupported> {
    let lifted = lift_scan_projection(plan).ok().flatten();
    let plan = lifted.as_ref().unwrap_or(plan);
    let subtree = match support::operator(plan) {
        Support::Host => None,
        Support::Cpu(reason) => return Err(reason.into()),
        Support::MovesRows => absorb_mover(plan, inputs),
        Support::Gpu if only_selects_columns(plan) && lower::operator(plan).is_err() => None,
        Support::Gpu => Some(partial_and_final(plan, inputs).map_or_else(|| absorb_computing(plan, inputs), Ok)?),
    };
    Ok(subtree.map(|subtree| Subtree { ordered: subtree.ordered || !promises_order(plan), ..subtree }))
}

fn only_selects_columns(plan: &Plan) -> bool {
    let picks = |projection: &ProjectionExec| {
        projection.expr().iter().all(|one| one.expr.is::<Column>() || one.expr.is::<Literal>())
    };
    plan.downcast_ref().is_some_and(picks)
}

fn absorb_computing(plan: &Plan, inputs: &mut Vec<Plan>) -> Result<Subtree, Unsupported> {
    let mut lowered = lower::operator(plan)?;
    let mut children: Vec<_> = plan.children().into_iter().map(|child| absorb_or_input(child, inputs)).collect();
    // The keys of an order may be dropped here, while an ORDER BY that was found needless still relies on it.
    let orders = plan.children().into_iter().zip(plan.maintains_input_order()).zip(&mut children);
    for ((planned, _), child) in orders.filter(|((_, keeps), child)| *keeps && !child.ordered && partitions(plan) == 1)
    {
        if let Some(order) = planned.output_ordering() {
            let node = std::mem::replace(&mut child.node, Node::Union(Vec::new()));
            (child.node, child.ordered) = (Node::Sort(Box::new(node), lower::sort_after(planned, order)?), true);
        }
    }
    let ordered = match &mut lowered {
        LoweredOperator::Filter(..) | LoweredOperator::Project(_) => children[0].ordered,
        LoweredOperator::Join(join, _) => {
            children[1].ordered && !join.marks() && plan.children()[0].output_ordering().is_none()
        }
        LoweredOperator::Aggregate(..) => false,
        LoweredOperator::Windows(windows) => {
            let known = plan.children()[0].output_ordering().map_or(&[][..], |order| &order[..]);
            !varies_by_partition(plan) && matches!(&windows[..], [window] if window.sort.keys.starts_with(known))
        }
        LoweredOperator::Sort(sort) => {
            // A key that is constant in each partition may have been left out. The limit is then applied above.
            let whole = !varies_by_partition(plan);
            sort.end = plan.fetch().filter(|_| whole).unwrap_or(usize::MAX);
            whole
        }
    };
    let computes = !only_selects_columns(plan) || children[0].computes;
    let (nodes, cpu_plans): (Vec<_>, _) = children.into_iter().map(|child| (child.node, child.cpu_plan)).unzip();
    let node = lowered.over(nodes);
    Ok(Subtree { node, cpu_plan: CpuPlan::Operator(Arc::clone(plan), cpu_plans), ordered, computes })
}

/// Whether a column is known to have one value in each partition, but not the same in all.
fn varies_by_partition(plan: &Plan) -> bool {
    let constants = plan.equivalence_properties().constants();
    partitions(plan) > 1
        && constants.iter().any(|constant| constant.across_partitions == AcrossPartitions::Heterogeneous)
}

fn promises_order(plan: &Plan) -> bool {
    plan.output_ordering().is_some() || varies_by_partition(plan)
}

/// A final aggregation and its partial one as one node, whatever moves or sorts the states between them.
fn partial_and_final(plan: &Plan, inputs: &mut Vec<Plan>) -> Option<Subtree> {
    let last = plan.downcast_ref::<AggregateExec>()?;
    let mut chain = vec![plan];
    let first = loop {
        let [next] = chain[chain.len() - 1].children()[..] else { return None };
        chain.push(next);
        let moves = matches!(support::operator(next), Support::MovesRows) || next.is::<SortExec>();
        if !moves || next.fetch().is_some() || next.is::<GlobalLimitExec>() {
            break next.downcast_ref::<AggregateExec>()?;
        }
    };
    let merges = matches!(last.mode(), AggregateMode::Final | AggregateMode::FinalPartitioned);
    if !merges || *first.mode() != AggregateMode::Partial {
        return None;
    }
    let (windows, grouping) = aggregation(first, last).ok()?;
    let input = absorb_or_input(first.input(), inputs);
    let node = LoweredOperator::Aggregate(windows, grouping).over(vec![input.node]);
    let cpu_plan =
        chain.into_iter().rfold(input.cpu_plan, |child, plan| CpuPlan::Operator(Arc::clone(plan), vec![child]));
    Some(Subtree { node, cpu_plan, ordered: false, computes: true })
}

/// An operator that only moves rows. `None` if the host has to run it.
fn absorb_mover(plan: &Plan, inputs: &mut Vec<Plan>) -> Option<Subtree> {
    let mut children: Vec<_> = plan.children().into_iter().map(|child| absorb_or_input(child, inputs)).collect();
    let computes = children.iter().any(|child| child.computes);
    if children.len() > 1 {
        let (nodes, cpu_plans) = children.into_iter().map(|child| (child.node.in_any_order(), child.cpu_plan)).unzip();
        let cpu_plan = CpuPlan::Operator(Arc::clone(plan), cpu_plans);
        return computes.then_some(Subtree { node: Node::Union(nodes), cpu_plan, ordered: false, computes });
    }
    let Subtree { mut node, cpu_plan, mut ordered, .. } = children.pop()?;
    if OperatorKind::of(plan) == OperatorKind::StageInput {
        // It knows of orders that its source does not.
        ordered = computes.then_some(!promises_order(plan))?;
    }
    if let Some(merge) = plan.downcast_ref::<SortPreservingMergeExec>().filter(|_| !ordered) {
        let sort = lower::sort_after(plan, merge.expr()).ok().filter(|_| computes)?;
        (node, ordered) = (Node::Sort(Box::new(node.in_any_order()), sort), true);
    }
    let skip = plan.downcast_ref::<GlobalLimitExec>().map_or(0, GlobalLimitExec::skip);
    if skip > 0 || plan.fetch().is_some() {
        let sort = top_sort(&mut node).filter(|_| ordered)?;
        sort.skip = sort.skip.saturating_add(skip);
        sort.end = sort.end.min(sort.skip.saturating_add(plan.fetch().unwrap_or(usize::MAX)));
    }
    Some(Subtree { node, cpu_plan: CpuPlan::Operator(Arc::clone(plan), vec![cpu_plan]), ordered, computes })
}

/// The sort whose rows are those of `node`, one for one.
fn top_sort(node: &mut Node) -> Option<&mut Sort> {
    match node {
        Node::Sort(_, sort) => Some(sort),
        Node::Project(input, _) => top_sort(input),
        _ => None,
    }
}
