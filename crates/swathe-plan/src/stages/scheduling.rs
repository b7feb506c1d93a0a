//! What a scheduler has to know about a fragment, which reaches it as sealed bytes.

use datafusion::common::JoinType;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use datafusion::physical_expr_common::physical_expr::is_volatile;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::joins::HashJoinExec;

use super::joins::{Sharing, shared_build};
use super::{Fragment, Input, InputExec};
use swathe_core::{OperatorKind, Plan, operators, scanned_tables};

/// Whether the rows of the input at `position` can be split among tasks in any way, provided that each task has all
/// rows of the other input that they could match.
fn input_can_be_split(plan: &Plan, position: usize) -> bool {
    use JoinType::{Inner, Left, LeftAnti, LeftMark, LeftSemi, Right, RightAnti, RightMark, RightSemi};
    let kind = OperatorKind::of(plan);
    match (shared_build(plan), plan.downcast_ref::<HashJoinExec>().map(HashJoinExec::join_type)) {
        (Some(sharing), _) => sharing == Sharing::Broadcast && position == 1,
        (None, Some(Inner)) => true,
        (None, Some(Left | LeftSemi | LeftAnti | LeftMark)) => position == 0,
        (None, Some(Right | RightSemi | RightAnti | RightMark)) => position == 1,
        (None, Some(_)) => false,
        (None, None) => kind.takes_any_partitioning() || kind == OperatorKind::PartialAggregate,
    }
}

/// Whether the operator at the top of `plan` draws random values, or keeps whichever rows come first.
fn is_arbitrary(plan: &Plan) -> bool {
    let mut is_random = false;
    let _ = plan.apply_expressions(&mut |expr| {
        is_random |= is_volatile(expr);
        Ok(TreeNodeRecursion::Continue)
    });
    is_random || plan.fetch().is_some()
}

/// Whether two tasks that run `plan` on the same rows get the same from it.
fn is_repeatable(plan: &Plan) -> bool {
    operators(plan).into_iter().all(|plan| {
        let kind = OperatorKind::of(plan);
        let is_known = kind.takes_any_partitioning() || matches!(kind, OperatorKind::HashJoin | OperatorKind::Coalesce);
        is_known && !is_arbitrary(plan)
    })
}

/// Whether the order in which rows arrive can change a result, if only in the last bits of a float.
fn depends_on_order(function: &AggregateFunctionExpr) -> bool {
    match function.fun().name() {
        "count" | "min" | "max" | "bool_and" | "bool_or" | "bit_and" | "bit_or" | "bit_xor" | "median" => false,
        "sum" | "avg" => function.field().data_type().is_floating(),
        _ => true,
    }
}

/// Whether the operator at the top of `plan` may give other rows when it runs again on the same ones. A partial
/// aggregation does, but they come to the same for each key.
fn may_vary(plan: &Plan) -> bool {
    use OperatorKind::*;
    let aggregate = plan.downcast_ref::<AggregateExec>();
    is_arbitrary(plan)
        || aggregate.is_some_and(|aggregate| aggregate.limit_options().is_some())
        || match OperatorKind::of(plan) {
            Aggregate => aggregate.is_none_or(|all| all.aggr_expr().iter().any(|function| depends_on_order(function))),
            Scan | CachedScan | StageInput | PassThrough | ElidedShuffle | Filter | Projection | Sort => false,
            PartialAggregate | HashJoin | NestedLoopJoin | OtherJoin | Coalesce | SortedMerge | Union | Unnest => false,
            _ => true,
        }
}

impl Fragment {
    /// Whether a task that runs again may give other rows, so that its two results must not be mixed.
    pub fn may_vary(&self) -> bool {
        let is_random_scan = |input: &Input| matches!(input, Input::Scan(scan) if is_arbitrary(scan));
        operators(&self.plan).into_iter().any(may_vary) || self.inputs.iter().any(is_random_scan)
    }

    /// Whether one partition may be given the rows of several. A partition step shows the user each one.
    pub fn can_merge_partitions(&self) -> bool {
        use OperatorKind::{Materialise, Other, PartitionScan};
        !operators(&self.plan)
            .into_iter()
            .any(|plan| matches!(OperatorKind::of(plan), Materialise | PartitionScan | Other))
    }

    /// For each input, whether `found` holds for any operator and child position on its path to the root.
    fn any_on_path_to_root(&self, found: impl Fn(&Plan, usize) -> bool) -> Vec<bool> {
        let (mut inputs, mut waiting) = (vec![false; self.inputs.len()], vec![(&self.plan, false)]);
        while let Some((plan, above)) = waiting.pop() {
            if let Some(input) = plan.downcast_ref::<InputExec>() {
                inputs[input.index()] = above;
            }
            waiting.extend(plan.children().into_iter().zip(0..).map(|(child, at)| (child, above || found(plan, at))));
        }
        inputs
    }

    /// For each input, whether an operator keeps its rows in memory.
    pub fn held_inputs(&self) -> Vec<bool> {
        self.any_on_path_to_root(|plan, position| OperatorKind::of(plan).buffers_input(position))
    }

    /// For each input, whether it is a side of a shuffled join whose rows may go to any task, so long as that task
    /// also gets their partition of the other shuffled inputs.
    pub fn divisible_inputs(&self) -> Vec<bool> {
        let shuffles = self.inputs.iter().filter(|input| matches!(input, Input::Shuffle(..))).count();
        let objects = |plan: &Plan, position: usize| {
            let mut others = plan.children().into_iter().zip(0..).filter(|(_, at)| *at != position);
            shuffles < 2 || !input_can_be_split(plan, position) || others.any(|(other, _)| !is_repeatable(other))
        };
        self.any_on_path_to_root(objects).into_iter().map(|is_refused| !is_refused).collect()
    }

    /// A short name for dashboards: its main operators, in the order in which they run.
    pub fn title(&self) -> String {
        let word = |plan: &Plan| match plan.downcast_ref::<InputExec>() {
            Some(input) => match &self.inputs[input.index()] {
                Input::Scan(scan) => {
                    Some(["scan".to_string()].into_iter().chain(scanned_tables(scan)).collect::<Vec<_>>().join(" "))
                }
                _ => None,
            },
            None => title_word(OperatorKind::of(plan)).map(String::from),
        };
        let mut words: Vec<_> = operators(&self.plan).into_iter().rev().filter_map(word).collect();
        words.dedup();
        if words.is_empty() { "project".into() } else { words.join(", ") }
    }
}

fn title_word(kind: OperatorKind) -> Option<&'static str> {
    use OperatorKind::*;
    Some(match kind {
        PartitionScan => "partitions",
        Materialise => "hold",
        Filter => "filter",
        HashJoin | NestedLoopJoin | OtherJoin => "join",
        Window | StreamingWindow => "window",
        PartialAggregate | Aggregate => "aggregate",
        Sort | TopK | SortedMerge => "sort",
        LocalLimit | GlobalLimit => "limit",
        Write => "write",
        _ => return None,
    })
}
