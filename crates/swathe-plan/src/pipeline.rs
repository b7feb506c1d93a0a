//! Every pass that a query goes through, in order.
//!
//! ```text
//! bound logical plan
//!   │ compute_once  subplans that are read twice are materialised, if they are costly or might differ
//!   │ optimize      types and checks, logical rules, the order of floats, windows that can be split
//!   │ plan          partition steps are lowered, if there are any
//!   │ physical      cached tables, DataFusion's operators, physical rules, fewer shuffles, limits on ranks
//!   ▼
//! physical plan ──► on a cluster: cut by `stages::Fragment::cut`, and each task goes on from here
//!   │ for_device    GPU islands, the CPU's own operators
//!   ▼
//! batches
//! ```
//!
//! DataFusion's rules are written out beside Swathe's, so none runs unless it is named here. The tests compare the
//! lists with DataFusion's own, and fail when an upgrade adds, drops or moves a rule.

use std::collections::BTreeSet;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::common::plan_err;
use datafusion::config::ConfigOptions;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::{LogicalPlan, UserDefinedLogicalNode};
use datafusion::optimizer::{AnalyzerRule, OptimizerRule};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_planner::{DefaultPhysicalPlanner, ExtensionPlanner, PhysicalPlanner};
use swathe_core::{
    ComputeOnce, Demand, Error, ErrorKind, Layouts, Placed, Plan, PlannedSubtree, Sampler, partitions, windows,
};

use crate::Engine;
use crate::analysis::{CheckNumbersAndCasts, CompareWithoutLoss, DistinctJoinNames};
use crate::rules::sharing::Sharing;
use crate::rules::{
    DropUnmatchedPadding, ExtractJoinKeys, GroupDistinctValues, LookUpWholeWindows, OrderJoins, RunsOn, UseStoredOrder,
    add_null_safe_keys, avoid_shuffles, limit_ranks, order_floats, sharing,
};
use crate::stages::{MergeUnsafeProbes, ShuffleUnsafeBroadcasts};
use crate::workarounds::{
    AnswerUnfilteredAggregates, CoerceTypes, DeclareGroupKeys, ForgetDependencies, ForgetFalseConstants,
    GuardAgainstSimplifier, KeepRepeatedProjections, MaskNullStructs, NarrowOuterJoins, PlaceSortsAboveOffsets,
    PruneColumns, PushDownSafeFilters, PushFiltersIntoScans, ShareEqualWindows, SortUnprovenInputs, UnlessWide,
    compute_keys_first, put_limits_on_sorts,
};

type LogicalRule = Arc<dyn OptimizerRule + Send + Sync>;
type PhysicalRule = Arc<dyn PhysicalOptimizerRule + Send + Sync>;

/// What the rules need from crates that this one does not depend on.
pub struct Extensions {
    /// Drops the ordered operations whose columns nothing reads.
    pub drop_unused_steps: LogicalRule,
    /// Samples tables, for the order of joins.
    pub sampler: Arc<dyn Sampler>,
    /// Knows how tables are bucketed and sorted.
    pub layouts: Arc<dyn Layouts>,
    /// Whether this process may have a GPU to use.
    pub may_use_gpu: bool,
}

/// The passes that need the session, or run queries of their own.
#[async_trait]
pub trait Statement: Send + Sync {
    /// The session's functions, rules and settings.
    fn state(&self) -> &SessionState;

    /// Knows how tables are bucketed and sorted.
    fn layouts(&self) -> &dyn Layouts;

    /// Runs `plan`, and returns a plan that reads its rows.
    async fn materialise(&self, plan: LogicalPlan) -> Result<LogicalPlan>;

    /// Makes a partition step of each window that has no PARTITION BY, so that it does not run as one task.
    fn split_windows(&self, plan: LogicalPlan) -> Result<LogicalPlan>;

    /// Whether `plan` has a partition step, or reads a persisted frame.
    fn has_partition_steps(&self, plan: &LogicalPlan) -> bool;

    /// Replaces those with [`PlannedSubtree`]s.
    async fn lower_partition_steps(&self, plan: LogicalPlan) -> Result<LogicalPlan>;

    /// Points the scans of cached tables at the cache.
    fn read_cached_tables(&self, plan: LogicalPlan) -> Result<LogicalPlan>;
}

/// The physical plan for a bound logical one.
pub async fn plan(statement: &dyn Statement, plan: &LogicalPlan) -> Result<Plan> {
    let mut plan = optimize(statement, &compute_once(statement, plan.clone()).await?)?;
    if statement.has_partition_steps(&plan) {
        plan = statement.lower_partition_steps(plan).await?;
    }
    physical(statement, plan).await
}

/// Materialises the subplans that are to be shared by several readers.
pub async fn compute_once(statement: &dyn Statement, plan: LogicalPlan) -> Result<LogicalPlan> {
    let is_of_a_value = |error: &DataFusionError| {
        matches!(Error::of(error).kind(), ErrorKind::Arithmetic | ErrorKind::Conversion | ErrorKind::Execution)
    };
    let shared = sharing::share_with_repeats(plan.clone(), statement.state())?;
    let has_repeats = shared.has_repeats;
    match fill(statement, shared).await {
        // The value may be in a row or column that no reader would have computed for itself.
        Err(error) if has_repeats && is_of_a_value(&error) => {
            fill(statement, sharing::share_marked(plan, statement.state())?).await
        }
        outcome => outcome,
    }
}

async fn fill(statement: &dyn Statement, Sharing { plan, subplans, .. }: Sharing) -> Result<LogicalPlan> {
    for (table, subplan) in subplans {
        let rows = statement.materialise(subplan).await?;
        table.rows.get_or_init(|| rows);
    }
    Ok(plan)
}

/// The logical passes.
pub fn optimize(statement: &dyn Statement, plan: &LogicalPlan) -> Result<LogicalPlan> {
    let plan = ComputeOnce::remove_marks(plan.clone())?;
    let plan = statement.state().optimize(&plan)?; // `analyzer_rules`, then `logical_rules`
    let plan = sharing::read_materialised(plan)?;
    let plan = add_null_safe_keys(plan)?;
    let plan = order_floats(plan)?;
    let plan = compute_keys_first(plan)?;
    let plan = put_limits_on_sorts(plan)?;
    statement.split_windows(plan)
}

/// The physical passes, for an optimised plan with no partition step left in it.
pub async fn physical(statement: &dyn Statement, plan: LogicalPlan) -> Result<Plan> {
    let plan = statement.read_cached_tables(plan)?;
    let plan = windows::record_options(plan)?;
    let planner = DefaultPhysicalPlanner::with_extension_planners(vec![Arc::new(TakePlannedSubtrees)]);
    let plan = planner.create_physical_plan(&plan, statement.state()).await?; // ends with `physical_rules`
    limit_ranks(avoid_shuffles(&plan, statement.layouts())?)
}

/// How the rows of a plan are read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Output {
    /// All partitions are merged, so an island need not keep them apart.
    OneStream,
    /// Each partition on its own.
    Partitions,
}

/// The last passes, in the process that is about to run `plan`. Gives the plan to run, and what its GPU made of it.
pub fn for_device(
    engine: &Engine,
    plan: &Plan,
    output: Output,
    demand: Demand,
    options: &ConfigOptions,
) -> Result<(Plan, Option<Arc<dyn Placed>>)> {
    let whole = if output == Output::OneStream { as_one_stream(plan) } else { Arc::clone(plan) };
    let on_gpu = engine.placement.place(&whole, demand)?;
    let on_cpu = (engine.specialise)(on_gpu.as_ref().map_or(plan, |placed| placed.plan()), options)?;
    Ok((Arc::clone(&on_cpu.plan), on_gpu.map(|placed| on_cpu.after(placed))))
}

/// `plan` with the merge that reading it as one stream would add.
pub fn as_one_stream(plan: &Plan) -> Plan {
    if partitions(plan) > 1 { Arc::new(CoalescePartitionsExec::new(Arc::clone(plan))) } else { Arc::clone(plan) }
}

/// `session`, with the three lists of rules below.
pub fn with_rules(session: SessionStateBuilder, extensions: &Extensions, runs_on: RunsOn) -> SessionStateBuilder {
    session
        .with_analyzer_rules(analyzer_rules())
        .with_optimizer_rules(logical_rules(extensions))
        .with_physical_optimizer_rules(physical_rules(extensions, runs_on, true))
}

/// The rules without which some plans cannot run at all, or run wrongly. Any other can be turned off.
#[rustfmt::skip]
const NEEDED: [&str; 15] = [
    "simplify_expressions", "replace_distinct_aggregate", "forget_dependencies", "eliminate_limit",
    "keep_repeated_projections", "OutputRequirements", "join_selection", "forget_false_constants",
    "shuffle_unsafe_broadcasts", "EnsureRequirements", "sort_unproven_inputs", "merge_unsafe_probes",
    "EnsureCooperative", "SanityCheckPlan", "share_equal_windows",
];

/// A step of the rule that orders joins, which can be turned off like a rule.
const AGGREGATE_EARLY: &str = "aggregate_below_joins";

/// As [`with_rules`], less the rules that `disabled` names.
pub fn without_rules(
    session: SessionStateBuilder,
    extensions: &Extensions,
    runs_on: RunsOn,
    disabled: &[String],
) -> Result<SessionStateBuilder> {
    let aggregates_early = !disabled.iter().any(|name| name == AGGREGATE_EARLY);
    let (mut logical, mut physical) =
        (logical_rules(extensions), physical_rules(extensions, runs_on, aggregates_early));
    let names = logical.iter().map(|rule| rule.name()).chain(physical.iter().map(|rule| rule.name()));
    let optional: BTreeSet<_> = names.filter(|name| !NEEDED.contains(name)).chain([AGGREGATE_EARLY]).collect();
    if let Some(unknown) = disabled.iter().find(|name| !optional.contains(name.as_str())) {
        return plan_err!(
            "no rule {unknown} can be turned off; the rules are: {}",
            Vec::from_iter(optional).join(", ")
        );
    }
    logical.retain(|rule| !disabled.iter().any(|name| name == rule.name()));
    physical.retain(|rule| !disabled.iter().any(|name| name == rule.name()));
    Ok(session.with_optimizer_rules(logical).with_physical_optimizer_rules(physical))
}

fn analyzer_rules() -> Vec<Arc<dyn AnalyzerRule + Send + Sync>> {
    use datafusion::optimizer::analyzer::*;
    vec![
        Arc::new(resolve_grouping_function::ResolveGroupingFunction::new()),
        // Ours, all seven: around DataFusion's `TypeCoercion`.
        Arc::new(DistinctJoinNames),
        Arc::new(GroupDistinctValues),
        Arc::new(CompareWithoutLoss),
        Arc::new(CoerceTypes::default()),
        Arc::new(CheckNumbersAndCasts),
        Arc::new(GuardAgainstSimplifier),
        Arc::new(MaskNullStructs),
    ]
}

/// The whole list runs again, up to three times, while it changes the plan. The tests say which of DataFusion's rules
/// are left out, and why.
fn logical_rules(extensions: &Extensions) -> Vec<LogicalRule> {
    use datafusion::optimizer::*;
    vec![
        Arc::new(optimize_unions::OptimizeUnions::new()),
        Arc::new(simplify_expressions::SimplifyExpressions::new()),
        // Ours: before each run of rules that drop keys or joins.
        Arc::new(ForgetDependencies),
        Arc::new(replace_distinct_aggregate::ReplaceDistinctWithAggregate::new()),
        Arc::new(DeclareGroupKeys),
        Arc::new(UnlessWide(eliminate_join::EliminateJoin::new())),
        // Ours, in place of DataFusion's `ExtractEquijoinPredicate`.
        Arc::new(ExtractJoinKeys),
        Arc::new(ForgetDependencies),
        Arc::new(UnlessWide(eliminate_duplicated_expr::EliminateDuplicatedExpr::new())),
        Arc::new(eliminate_filter::EliminateFilter::new()),
        Arc::new(UnlessWide(eliminate_cross_join::EliminateCrossJoin::new())),
        Arc::new(eliminate_limit::EliminateLimit::new()),
        Arc::new(propagate_empty_relation::PropagateEmptyRelation::new()),
        // Ours, both: beside and around DataFusion's `EliminateOuterJoin`.
        Arc::new(DropUnmatchedPadding),
        Arc::new(NarrowOuterJoins::default()),
        Arc::new(push_down_limit::PushDownLimit::new()),
        // Ours, around DataFusion's `PushDownFilter`.
        Arc::new(PushDownSafeFilters::default()),
        // Ours: once a filter on the PARTITION BY is below the window.
        Arc::new(LookUpWholeWindows),
        Arc::new(eliminate_group_by_constant::EliminateGroupByConstant::new()),
        // Ours: just before common subexpressions are looked for.
        Arc::new(ShareEqualWindows),
        Arc::new(common_subexpr_eliminate::CommonSubexprEliminate::new()),
        // Ours: just before projections are merged.
        Arc::new(KeepRepeatedProjections),
        Arc::new(ForgetDependencies),
        // Ours, around DataFusion's `OptimizeProjections`.
        Arc::new(PruneColumns::default()),
        // Ours: once each projection has only the columns that are read.
        Arc::clone(&extensions.drop_unused_steps),
    ]
}

fn physical_rules(extensions: &Extensions, runs_on: RunsOn, aggregates_early: bool) -> Vec<PhysicalRule> {
    use datafusion::physical_optimizer::*;
    // A GPU joins and aggregates each row in one kernel, and would gain nothing.
    let aggregates_early = aggregates_early && !extensions.may_use_gpu && runs_on != RunsOn::GpuCluster;
    vec![
        Arc::new(output_requirements::OutputRequirements::new_add_mode()),
        // Ours, around DataFusion's `AggregateStatistics`.
        Arc::new(AnswerUnfilteredAggregates::default()),
        // Ours, in place of DataFusion's `JoinSelection`.
        Arc::new(OrderJoins { sampler: Arc::clone(&extensions.sampler), runs_on, aggregates_early }),
        Arc::new(limited_distinct_aggregation::LimitedDistinctAggregation::new()),
        // Ours, around DataFusion's `FilterPushdown`.
        Arc::new(PushFiltersIntoScans::default()),
        Arc::new(window_topn::WindowTopN::new()),
        // Ours, both: joins have their sides, and sorts and shuffles are still to be placed.
        Arc::new(ForgetFalseConstants),
        Arc::new(ShuffleUnsafeBroadcasts(runs_on)),
        // Ours, around DataFusion's `EnsureRequirements`.
        Arc::new(PlaceSortsAboveOffsets::default()),
        // Ours: sorts are placed, and no scan has been told yet to read in another order.
        Arc::new(UseStoredOrder(Arc::clone(&extensions.layouts))),
        Arc::new(combine_partial_final_agg::CombinePartialFinalAggregate::new()),
        Arc::new(update_aggr_exprs::OptimizeAggregateOrder::new()),
        Arc::new(projection_pushdown::ProjectionPushdown::new()),
        Arc::new(output_requirements::OutputRequirements::new_remove_mode()),
        Arc::new(topk_aggregation::TopKAggregation::new()),
        Arc::new(limit_pushdown_past_window::LimitPushPastWindows::new()),
        Arc::new(hash_join_buffering::HashJoinBuffering::new()),
        Arc::new(limit_pushdown::LimitPushdown::new()),
        Arc::new(topk_repartition::TopKRepartition::new()),
        Arc::new(projection_pushdown::ProjectionPushdown::new()),
        Arc::new(pushdown_sort::PushdownSort::new()),
        // Ours, both: once nothing will move a sort, or remove a merge of partitions.
        Arc::new(SortUnprovenInputs),
        Arc::new(MergeUnsafeProbes(runs_on)),
        Arc::new(ensure_coop::EnsureCooperative::new()),
        Arc::new(filter_pushdown::FilterPushdown::new_post_optimization()),
        Arc::new(sanity_checker::SanityCheckPlan::new()),
    ]
}

struct TakePlannedSubtrees;

#[async_trait]
impl ExtensionPlanner for TakePlannedSubtrees {
    async fn plan_extension(
        &self,
        _: &dyn PhysicalPlanner,
        node: &dyn UserDefinedLogicalNode,
        _: &[&LogicalPlan],
        _: &[Plan],
        _: &dyn Session,
        _: &PhysicalPlanningContext,
    ) -> Result<Option<Plan>> {
        Ok(node.as_any().downcast_ref::<PlannedSubtree>().and_then(|planned| planned.content.get().cloned()))
    }
}

#[cfg(test)]
mod tests;
