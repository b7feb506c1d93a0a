//! DataFusion 55 knows a limit by the number of rows that it fetches. So it moves a sort below an OFFSET that has no
//! LIMIT, which then skips the wrong rows. While sorts are placed, such an OFFSET is given a LIMIT that no table
//! reaches.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::ensure_requirements::EnsureRequirements;
use datafusion::physical_plan::limit::GlobalLimitExec;
use swathe_core::Plan;

const ALL_ROWS: usize = usize::MAX / 4;

/// DataFusion's rule that places sorts and shuffles.
#[derive(Debug, Default)]
pub struct PlaceSortsAboveOffsets(EnsureRequirements);

fn with_fetch(limit: &GlobalLimitExec, fetch: Option<usize>) -> Plan {
    let mut changed = GlobalLimitExec::new(Arc::clone(limit.input()), limit.skip(), fetch);
    changed.set_required_ordering(limit.required_ordering().clone());
    Arc::new(changed)
}

impl PhysicalOptimizerRule for PlaceSortsAboveOffsets {
    fn optimize(&self, plan: Plan, options: &ConfigOptions) -> Result<Plan> {
        let limited = plan.transform_up(|plan| match plan.downcast_ref::<GlobalLimitExec>() {
            Some(limit) if limit.fetch().is_none() => Ok(Transformed::yes(with_fetch(limit, Some(ALL_ROWS)))),
            _ => Ok(Transformed::no(plan)),
        })?;
        let place = |plan| super::deep_plans::with_kept_statistics(plan, |plan| self.0.optimize(plan, options));
        let placed = super::leaked_limits::keeping_limits(limited.data, place)?;
        if !limited.transformed {
            return Ok(placed);
        }
        // The rule may have copied that LIMIT into sorts and merges.
        let unlimited = |plan: Plan| match plan.downcast_ref::<GlobalLimitExec>() {
            _ if plan.fetch() < Some(ALL_ROWS) => Ok(Transformed::no(plan)),
            Some(limit) => Ok(Transformed::yes(with_fetch(limit, None))),
            None => Ok(Transformed::yes(plan.with_fetch(None).unwrap_or(plan))),
        };
        placed.transform_up(unlimited).data()
    }

    fn name(&self) -> &str {
        self.0.name()
    }

    fn schema_check(&self) -> bool {
        true
    }
}
