//! Cuts a physical plan into the fragments that become a cluster's stages.
//!
//! Task `i` of a [`Fragment`] sees partition `i` of each of its inputs, and all partitions of those that are gathered.
//! A cut is made wherever an operator needs more than that.

mod joins;
mod scheduling;
mod window_order;

use std::sync::Arc;

use datafusion::catalog::memory::MemorySourceConfig;
use datafusion::common::not_impl_err;
use datafusion::datasource::source::DataSourceExec;
use datafusion::error::Result;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::empty::EmptyExec;
use datafusion::physical_plan::limit::LocalLimitExec;
use datafusion::physical_plan::memory::LazyMemoryExec;
use datafusion::physical_plan::projection::{ProjectionExec, ProjectionExpr};
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::scalar_subquery::ScalarSubqueryExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;
use datafusion::physical_plan::union::UnionExec;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties, Partitioning, replace_children_if_necessary};

pub use crate::stage_input::{InputExec, InputFacts};
pub(crate) use joins::{MergeUnsafeProbes, ShuffleUnsafeBroadcasts};

use swathe_core::{Plan, partitions};

/// Operators that run together in one task. Each [`InputExec`] among them stands for one of `inputs`.
#[derive(Debug)]
pub struct Fragment {
    /// The operators.
    pub plan: Plan,
    /// Where their rows come from.
    pub inputs: Vec<Input>,
}

/// A source of rows for a [`Fragment`].
#[derive(Debug)]
pub enum Input {
    /// Files, batches or generated rows, which the task reads itself.
    Scan(Plan),
    /// An earlier stage, partitioned by a hash.
    Shuffle(Fragment, Partitioning),
    /// An earlier stage, all of it for every task.
    Gather(Fragment),
    /// The partitions of each branch, one after the other.
    Union(Vec<Fragment>),
}

impl Input {
    /// The fragments that produce it.
    pub fn fragments(&self) -> &[Fragment] {
        match self {
            Self::Scan(_) => &[],
            Self::Shuffle(from, _) | Self::Gather(from) => std::slice::from_ref(from),
            Self::Union(branches) => branches,
        }
    }
}

impl Fragment {
    /// Cuts `plan`. Its scalar subqueries are left out: each is a job of its own, and runs first.
    pub fn cut(plan: &Plan) -> Result<Self> {
        let mut inputs = Vec::new();
        let plan = keep(plan, &mut inputs)?;
        Ok(Self { plan, inputs })
    }
}

/// The part of `plan` that stays in the current fragment.
fn keep(plan: &Plan, inputs: &mut Vec<Input>) -> Result<Plan> {
    if let Some(subqueries) = plan.downcast_ref::<ScalarSubqueryExec>() {
        return keep(subqueries.input(), inputs);
    }
    if let Some(repartition) = plan.downcast_ref::<RepartitionExec>() {
        let Partitioning::Hash(..) = repartition.partitioning() else {
            return not_impl_err!("a cluster cannot repartition by {}", repartition.partitioning());
        };
        let input = Input::Shuffle(Fragment::cut(repartition.input())?, repartition.partitioning().clone());
        // A shuffle promises no order, though the operator that it replaces may have.
        let shuffled = InputExec::placeholder(add(inputs, input), plan).unordered();
        return Ok(match plan.output_ordering() {
            Some(order) => Arc::new(SortExec::new(order.clone(), Arc::new(shuffled)).with_preserve_partitioning(true)),
            None => Arc::new(shuffled),
        });
    }
    if plan.is::<UnionExec>() {
        let branches = plan.children().into_iter().map(Fragment::cut).collect::<Result<_>>()?;
        return Ok(stand_in(plan, Input::Union(branches), inputs));
    }
    if plan.children().is_empty() {
        return leaf(plan, inputs);
    }

    let merges = plan.is::<CoalescePartitionsExec>() || plan.is::<SortPreservingMergeExec>();
    let children = match (plan.children().as_slice(), joins::shared_build(plan)) {
        ([build, probe], Some(sharing)) => {
            let probe = match sharing {
                joins::Sharing::OneTask => single(probe),
                joins::Sharing::Broadcast => Arc::clone(probe),
            };
            vec![gather_as_one(build, inputs)?, keep(&probe, inputs)?]
        }
        ([child], _) if merges && partitions(child) > 1 => vec![gather(child, inputs)?],
        ([child], _) => {
            let child = keep(child, inputs)?;
            vec![window_order::sorted_by_own_keys(plan, &child).unwrap_or(child)]
        }
        (children, _) => children.iter().map(|child| keep(child, inputs)).collect::<Result<_>>()?,
    };
    replace_children_if_necessary(Arc::clone(plan), children)
}

fn leaf(plan: &Plan, inputs: &mut Vec<Input>) -> Result<Plan> {
    if let Some(scan) = plan.downcast_ref::<DataSourceExec>() {
        // Ballista forgets the limit of a memory scan when it hands a task its share.
        let scanned = stand_in(plan, Input::Scan(Arc::clone(plan)), inputs);
        return Ok(match scan.data_source().fetch() {
            Some(rows) => Arc::new(LocalLimitExec::new(scanned, rows)),
            None => scanned,
        });
    }
    if let Some(series) = plan.downcast_ref::<LazyMemoryExec>().filter(|_| plan.schema().fields().is_empty()) {
        let no_columns: [ProjectionExpr; 0] = [];
        return Ok(Arc::new(ProjectionExec::try_new(no_columns, leaf(&with_its_column(series)?, inputs)?)?));
    }
    match partitions(plan) {
        1 => Ok(stand_in(plan, Input::Scan(Arc::clone(plan)), inputs)),
        count if plan.is::<EmptyExec>() => {
            let empty: Plan = MemorySourceConfig::try_new_exec(&vec![Vec::new(); count], plan.schema(), None)?;
            leaf(&empty, inputs)
        }
        // Every task would read all of it (Ballista #2721).
        _ => not_impl_err!("{} cannot be divided among tasks", plan.name()),
    }
}

/// Restores the column of a generated series that reads none, as under `count(*)`, since DataFusion cannot serialise it
/// without. Only a generated batch shows what that column was.
fn with_its_column(series: &LazyMemoryExec) -> Result<Plan> {
    let sample = series.generators().first().map(|generator| generator.read().reset_state());
    Ok(match sample.map(|generator| generator.write().generate_next_batch()).transpose()?.flatten() {
        Some(batch) => Arc::new(LazyMemoryExec::try_new(batch.schema(), series.generators().clone())?),
        None => Arc::new(EmptyExec::new(series.schema())),
    })
}

/// A build side is its own stage even when it has one partition. Computed in each task, it could differ between
/// them, as a LIMIT or `random()` would.
fn gather_as_one(plan: &Plan, inputs: &mut Vec<Input>) -> Result<Plan> {
    match plan.downcast_ref::<CoalescePartitionsExec>() {
        Some(merge) if plan.fetch().is_none() => Ok(single(&gather(merge.input(), inputs)?)),
        _ => Ok(single(&gather(plan, inputs)?)),
    }
}

fn gather(plan: &Plan, inputs: &mut Vec<Input>) -> Result<Plan> {
    Ok(stand_in(plan, Input::Gather(Fragment::cut(plan)?), inputs))
}

fn single(plan: &Plan) -> Plan {
    match partitions(plan) {
        1 => Arc::clone(plan),
        _ => Arc::new(CoalescePartitionsExec::new(Arc::clone(plan))),
    }
}

fn stand_in(plan: &Plan, input: Input, inputs: &mut Vec<Input>) -> Plan {
    Arc::new(InputExec::placeholder(add(inputs, input), plan))
}

fn add(inputs: &mut Vec<Input>, input: Input) -> usize {
    inputs.push(input);
    inputs.len() - 1
}
