//! Chooses the order of joins, which side of each is built, and whether all partitions share that side.
//!
//! 1. `graph` takes a tree of inner, cross, semi and anti joins apart into its inputs and conditions.
//! 2. `estimator` guesses each input's rows, with `selectivity` for its filters.
//! 3. `search` finds the cheapest order, and `assemble` makes the operators for it.
//! 4. `early_aggregation` groups rows before they are joined, where that leaves far fewer.
//!
//! On a cluster, `reducers` runs before the search and `merged_marks` after it. Both reduce what is shuffled.

mod assemble;
mod early_aggregation;
mod estimate;
mod estimator;
mod graph;
mod merged_marks;
mod reducers;
mod search;
mod selectivity;

use std::sync::Arc;

use datafusion::common::JoinType;
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::joins::{CrossJoinExec, HashJoinExec, NestedLoopJoinExec, PartitionMode};
use datafusion::physical_plan::projection::{ProjectionExec, try_embed_projection};
use datafusion::physical_plan::replace_children_if_necessary;

use assemble::Assembler;
use estimate::row_width;
use estimator::Estimator;
use graph::{JoinGraph, reorderable};
pub(crate) use merged_marks::has_merged_marks;
use search::{JoinSearch, build_cost};
use swathe_core::wide::WIDE_COLUMNS;
use swathe_core::{Plan, Sampler};

type Expr = Arc<dyn PhysicalExpr>;

/// A build side of fewer bytes is broadcast, whatever the size of the probe side.
const ALWAYS_BROADCAST_BYTES: f64 = (4 << 20) as f64;
/// The hash table's bytes for each build row, beyond its columns.
const INDEX_BYTES: f64 = 24.0;
/// In one process a broadcast side is indexed by a single thread. That takes about as long as this many threads would
/// take to shuffle it.
const THREADS_PER_SHUFFLE: f64 = 4.0;

/// The rule that orders joins. It replaces DataFusion's `JoinSelection`, and obeys the same settings.
#[derive(Debug)]
pub struct OrderJoins {
    /// Samples the tables.
    pub sampler: Arc<dyn Sampler>,
    /// Where the plan will run.
    pub runs_on: RunsOn,
    /// Whether aggregations may be moved below joins.
    pub aggregates_early: bool,
}

/// Where a plan will run. On a cluster, each task gets its own copy of a shared build side.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RunsOn {
    /// In the client.
    OneProcess,
    /// On workers that may use their CPUs, where semi and anti joins are rewritten to spare a shuffle.
    Cluster,
    /// On workers that must use their GPUs, which cannot run that rewrite.
    GpuCluster,
}

impl PhysicalOptimizerRule for OrderJoins {
    fn optimize(&self, plan: Plan, options: &ConfigOptions) -> Result<Plan> {
        let on_cluster = self.runs_on != RunsOn::OneProcess;
        let planner = JoinPlanner { estimator: Estimator::new(self.sampler.as_ref()), options, on_cluster };
        let (mut plan, partitions) = (planner.visit(&plan)?, options.execution.target_partitions);
        if self.aggregates_early {
            plan = early_aggregation::aggregate_early(plan, &planner.estimator, partitions)?;
        }
        match self.runs_on {
            RunsOn::Cluster => merged_marks::merge_marks(plan, &planner.estimator, partitions),
            _ => Ok(plan),
        }
    }

    fn name(&self) -> &str {
        "join_selection"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

struct JoinPlanner<'a> {
    estimator: Estimator<'a>,
    options: &'a ConfigOptions,
    on_cluster: bool,
}

impl JoinPlanner<'_> {
    fn visit(&self, plan: &Plan) -> Result<Plan> {
        let may_reorder = self.options.optimizer.join_reordering;
        // Embeds the projection in the join, or the last join's keys would be carried to the top of any other order.
        if let Some(projection) =
            plan.downcast_ref::<ProjectionExec>().filter(|above| (1..=WIDE_COLUMNS).contains(&above.expr().len()))
            && let Some(join) =
                projection.input().downcast_ref::<HashJoinExec>().filter(|join| !join.contains_projection())
            && reorderable(projection.input()).is_some()
            && let Some(narrow) = try_embed_projection(projection, join)?
        {
            return self.visit(&narrow);
        }
        if let Some(mut graph) =
            reorderable(plan).filter(|_| may_reorder).as_ref().map(JoinGraph::of).transpose()?.flatten()
        {
            if self.on_cluster {
                reducers::add_reducers(&mut graph, &self.estimator)?;
            }
            for input in &mut graph.inputs {
                input.plan = self.visit(&input.plan)?;
            }
            let search = JoinSearch::new(&graph, &self.estimator);
            if let Some(tree) = search.best() {
                let assembler = Assembler { graph: &graph, needed_by: &search.needed_by, planner: self };
                return assembler.all(&tree, &plan.schema());
            }
        }
        let inputs = plan.children().into_iter().map(|input| self.visit(input)).collect::<Result<_>>()?;
        self.with_sides_chosen(replace_children_if_necessary(Arc::clone(plan), inputs)?)
    }

    fn with_sides_chosen(&self, plan: Plan) -> Result<Plan> {
        if let Some(join) = plan.downcast_ref::<HashJoinExec>() {
            return self.choose_sides(join);
        }
        match (plan.downcast_ref::<CrossJoinExec>(), plan.downcast_ref::<NestedLoopJoinExec>()) {
            (Some(join), _) if self.should_swap(join.left(), join.right(), JoinType::Inner) => join.swap_inputs(),
            (_, Some(join)) if self.should_swap(join.left(), join.right(), *join.join_type()) => join.swap_inputs(),
            _ => Ok(plan),
        }
    }

    fn should_swap(&self, left: &Plan, right: &Plan, kind: JoinType) -> bool {
        let rows = |side: &Plan| self.estimator.of(side).rows;
        let cost = |build: &Plan, probe: &Plan| build_cost(rows(build), row_width(build)) + rows(probe);
        self.options.optimizer.join_reordering && kind.supports_swap() && cost(right, left) < cost(left, right)
    }

    fn choose_sides(&self, join: &HashJoinExec) -> Result<Plan> {
        let swaps = self.should_swap(join.left(), join.right(), *join.join_type());
        let (build, probe) = if swaps { (join.right(), join.left()) } else { (join.left(), join.right()) };
        let mode =
            if self.should_broadcast(build, probe) { PartitionMode::CollectLeft } else { PartitionMode::Partitioned };
        if swaps { join.swap_inputs(mode) } else { join.builder().with_partition_mode(mode).build_exec() }
    }

    fn should_broadcast(&self, build: &Plan, probe: &Plan) -> bool {
        let (settings, partitions) = (&self.options.optimizer, self.options.execution.target_partitions);
        if partitions == 1 || !settings.repartition_joins {
            return true;
        }
        let (known, bytes) = (self.estimator.of(build), |side: &Plan| self.estimator.of(side).rows * row_width(side));
        let copies = partitions as f64 / if self.on_cluster { 1.0 } else { THREADS_PER_SHUFFLE };
        known.has_statistics
            && known.rows < settings.hash_join_single_partition_threshold_rows as f64
            && bytes(build) + known.rows * INDEX_BYTES < settings.hash_join_single_partition_threshold as f64
            && (bytes(build) < ALWAYS_BROADCAST_BYTES || bytes(build) * copies <= bytes(build) + bytes(probe))
    }
}
