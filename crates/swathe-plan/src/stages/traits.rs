//! What a scheduler has to know of a fragment that it cannot open.

use datafusion::common::JoinType;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::physical_expr_common::physical_expr::is_volatile;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode};
use datafusion::physical_plan::joins::HashJoinExec;

use super::joins::{Sharing, shared_build};
use super::{Fragment, Input, InputExec};
use crate::{Plan, operators};

/// These give the same rows in all, however their input is divided.
const INDIFFERENT: [&str; 9] = [
    "InputExec",
    "ProjectionExec",
    "FilterExec",
    "SortExec",
    "LocalLimitExec",
    "CooperativeExec",
    "ForgetConstantsExec",
    "PartitionedExec",
    "WriteExec",
];

fn is_partial(plan: &Plan) -> bool {
    plan.downcast_ref::<AggregateExec>().is_some_and(|aggregate| *aggregate.mode() == AggregateMode::Partial)
}

/// Whether `plan` keeps the rows of its input at `position`.
fn holds(plan: &Plan, position: usize) -> bool {
    match plan.name() {
        "SortExec" => plan.fetch().is_none(),
        "AggregateExec" => !is_partial(plan),
        name => name == "WindowAggExec" || (name.ends_with("JoinExec") && position == 0),
    }
}

/// Whether each row of the input at `position` gives its results whatever rows it comes with, given all rows of the
/// other input that it could meet.
fn takes_any_share(plan: &Plan, position: usize) -> bool {
    use JoinType::{Inner, Left, LeftAnti, LeftMark, LeftSemi, Right, RightAnti, RightMark, RightSemi};
    match (shared_build(plan), plan.downcast_ref::<HashJoinExec>().map(HashJoinExec::join_type)) {
        (Some(sharing), _) => sharing == Sharing::Broadcast && position == 1,
        (None, Some(Inner)) => true,
        (None, Some(Left | LeftSemi | LeftAnti | LeftMark)) => position == 0,
        (None, Some(Right | RightSemi | RightAnti | RightMark)) => position == 1,
        (None, Some(_)) => false,
        (None, None) => INDIFFERENT.contains(&plan.name()) || is_partial(plan),
    }
}

/// Whether two tasks that run `plan` on the same rows get the same from it.
fn is_repeatable(plan: &Plan) -> bool {
    operators(plan).into_iter().all(|plan| {
        let mut is_random = false;
        let _ = plan.apply_expressions(&mut |expr| {
            is_random |= is_volatile(expr);
            Ok(TreeNodeRecursion::Continue)
        });
        let is_known =
            INDIFFERENT.contains(&plan.name()) || ["HashJoinExec", "CoalescePartitionsExec"].contains(&plan.name());
        is_known && !is_random && plan.fetch().is_none()
    })
}

impl Fragment {
    /// For each input, whether any step from it up to the root is `found`.
    fn on_the_way(&self, found: impl Fn(&Plan, usize) -> bool) -> Vec<bool> {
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
        self.on_the_way(holds)
    }

    /// For each input, whether it is a side of a shuffled join whose rows may go to any task, so long as that task
    /// also gets their partition of the other shuffled inputs.
    pub fn divisible_inputs(&self) -> Vec<bool> {
        let shuffles = self.inputs.iter().filter(|input| matches!(input, Input::Shuffle(..))).count();
        let objects = |plan: &Plan, position: usize| {
            let mut others = plan.children().into_iter().zip(0..).filter(|(_, at)| *at != position);
            shuffles < 2 || !takes_any_share(plan, position) || others.any(|(other, _)| !is_repeatable(other))
        };
        self.on_the_way(objects).into_iter().map(|is_refused| !is_refused).collect()
    }

    /// Its main operators, from the first to the last.
    pub fn title(&self) -> String {
        let word = |plan: &Plan| match plan.downcast_ref::<InputExec>() {
            Some(input) => matches!(self.inputs[input.index()], Input::Scan(_)).then_some("scan"),
            None if plan.name() == "PartitionsExec" => Some("partitions"),
            None => ["Hold", "Filter", "Join", "Window", "Aggregate", "Sort", "Limit", "Write"]
                .into_iter()
                .find(|word| plan.name().contains(word)),
        };
        let mut words: Vec<_> = operators(&self.plan).into_iter().rev().filter_map(word).collect();
        words.dedup();
        if words.is_empty() { "project".into() } else { words.join(", ").to_lowercase() }
    }
}
