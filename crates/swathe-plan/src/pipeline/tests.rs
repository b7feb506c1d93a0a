use std::sync::atomic::{AtomicUsize, Ordering};

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::Schema;
use datafusion::common::internal_err;
use datafusion::optimizer::{Analyzer, Optimizer};
use datafusion::physical_expr::{Partitioning, PhysicalExpr};
use datafusion::physical_optimizer::optimizer::PhysicalOptimizer;
use swathe_core::Keyed;

use super::*;

/// Tables of which nothing is known, and a rule that does nothing.
#[derive(Debug)]
struct Plain;

impl Sampler for Plain {
    fn sample(&self, _: &Plan, _: &[usize]) -> Option<RecordBatch> {
        None
    }
}

impl Layouts for Plain {
    fn buckets(&self, _: &Plan) -> Option<(Vec<String>, u32)> {
        None
    }

    fn keyed(&self, _: &Plan) -> Option<Keyed> {
        None
    }

    fn scan_by_bucket(&self, _: &Plan, _: u32, _: usize) -> Option<Plan> {
        None
    }

    fn shuffle_by_bucket(&self, _: &[Arc<dyn PhysicalExpr>], _: &Schema, _: u32, _: usize) -> Result<Partitioning> {
        internal_err!("no table has buckets")
    }

    fn scan_in_order(&self, _: &Plan) -> Option<Plan> {
        None
    }
}

impl OptimizerRule for Plain {
    fn name(&self) -> &str {
        "drop_unused_steps"
    }

    fn rewrite(
        &self,
        plan: LogicalPlan,
        _: &dyn datafusion::optimizer::OptimizerConfig,
    ) -> Result<datafusion::common::tree_node::Transformed<LogicalPlan>> {
        Ok(datafusion::common::tree_node::Transformed::no(plan))
    }
}

fn extensions() -> Extensions {
    Extensions {
        drop_unused_steps: Arc::new(Plain),
        sampler: Arc::new(Plain),
        layouts: Arc::new(Plain),
        may_use_gpu: false,
    }
}

/// The names of `rules`, less those in `ours`.
macro_rules! names {
    ($rules:expr, $ours:expr) => {
        $rules
            .iter()
            .map(|rule| rule.name().to_string())
            .filter(|name| !$ours.contains(&name.as_str()))
            .collect::<Vec<_>>()
    };
}

const NONE: [&str; 0] = [];
const CHANGED: &str = "DataFusion's list has changed; decide on each difference, and bring pipeline.rs up to date";

#[test]
fn analyzer_rules_follow_datafusion() {
    let ours = [
        DistinctJoinNames.name(),
        GroupDistinctValues.name(),
        CompareWithoutLoss.name(),
        CheckNumbersAndCasts.name(),
        GuardAgainstSimplifier.name(),
        MaskNullStructs.name(),
    ];
    assert_eq!(names!(analyzer_rules(), ours), names!(Analyzer::new().rules, NONE), "{CHANGED}");
}

#[test]
fn logical_rules_follow_datafusion() {
    let ours = [
        ForgetDependencies.name(),
        DeclareGroupKeys.name(),
        KeepRepeatedProjections.name(),
        ShareEqualWindows.name(),
        LookUpWholeWindows.name(),
        DropUnmatchedPadding.name(),
        "drop_unused_steps",
    ];
    let left_out = [
        // The binder leaves no such subquery.
        "rewrite_set_comparison",
        "decorrelate_predicate_subquery",
        "scalar_subquery_to_join",
        "decorrelate_lateral_join",
        // `GroupDistinctValues` does more.
        "single_distinct_aggregation_to_group_by",
        // These are off unless a setting turns them on.
        "unions_to_filter",
        "filter_null_join_keys",
        // These take a recomputed column for the one that it replaced.
        "extract_leaf_expressions",
        "push_down_leaf_projections",
    ];
    assert_eq!(names!(logical_rules(&extensions()), ours), names!(Optimizer::new().rules, left_out), "{CHANGED}");
}

#[test]
fn physical_rules_follow_datafusion() {
    let ours = [
        "forget_false_constants",
        "shuffle_unsafe_broadcasts",
        "use_stored_order",
        "sort_unproven_inputs",
        "merge_unsafe_probes",
    ];
    let listed = physical_rules(&extensions(), RunsOn::Cluster, true);
    assert_eq!(names!(listed, ours), names!(PhysicalOptimizer::new().rules, NONE), "{CHANGED}");
}

struct Counting {
    state: SessionState,
    has_steps: bool,
    lowered: AtomicUsize,
}

#[async_trait]
impl Statement for Counting {
    fn state(&self) -> &SessionState {
        &self.state
    }

    fn layouts(&self) -> &dyn Layouts {
        &Plain
    }

    async fn materialise(&self, plan: LogicalPlan) -> Result<LogicalPlan> {
        Ok(plan)
    }

    fn split_windows(&self, plan: LogicalPlan) -> Result<LogicalPlan> {
        Ok(plan)
    }

    fn has_partition_steps(&self, _: &LogicalPlan) -> bool {
        self.has_steps
    }

    async fn lower_partition_steps(&self, plan: LogicalPlan) -> Result<LogicalPlan> {
        self.lowered.fetch_add(1, Ordering::Relaxed);
        Ok(plan)
    }

    fn read_cached_tables(&self, plan: LogicalPlan) -> Result<LogicalPlan> {
        Ok(plan)
    }
}

#[tokio::test]
async fn only_a_query_with_partition_steps_is_lowered() -> Result<()> {
    let state = with_rules(SessionStateBuilder::new_with_default_features(), &extensions(), RunsOn::OneProcess).build();
    let query = state.create_logical_plan("SELECT sum(value) FROM range(10)").await?;
    for has_steps in [false, true] {
        let statement = Counting { state: state.clone(), has_steps, lowered: AtomicUsize::new(0) };
        plan(&statement, &query).await?;
        assert_eq!(statement.lowered.into_inner(), usize::from(has_steps));
    }
    Ok(())
}
