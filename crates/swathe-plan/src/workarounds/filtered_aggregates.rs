//! DataFusion 55 answers an aggregation with no keys from statistics where it can. If that one has a FILTER, it goes on
//! looking below it, and puts the answer of a subquery's aggregation in its place. So such a plan is left as it is.

use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::aggregate_statistics::AggregateStatistics;
use datafusion::physical_plan::aggregates::AggregateExec;
use swathe_core::{Plan, operators};

/// DataFusion's rule, for the plans where it is safe.
#[derive(Debug, Default)]
pub struct AnswerUnfilteredAggregates(AggregateStatistics);

impl PhysicalOptimizerRule for AnswerUnfilteredAggregates {
    fn optimize(&self, plan: Plan, options: &ConfigOptions) -> Result<Plan> {
        let is_filtered = |aggregate: &AggregateExec| {
            aggregate.group_expr().is_empty() && aggregate.filter_expr().iter().any(Option::is_some)
        };
        let has_filter = operators(&plan).into_iter().any(|operator| operator.downcast_ref().is_some_and(is_filtered));
        if has_filter { Ok(plan) } else { self.0.optimize(plan, options) }
    }

    fn name(&self) -> &str {
        self.0.name()
    }

    fn schema_check(&self) -> bool {
        self.0.schema_check()
    }
}
