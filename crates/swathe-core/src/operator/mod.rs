//! Physical operators: walking a plan of them, and asking what each one is.

mod columns;
mod fallible;
mod kind;
mod rank_limit;
mod scan_projection;
mod tables;

pub use columns::{as_column, column_sources, columns_of, joined_columns, kept_column};
pub use fallible::may_fail;
pub use kind::{Operator, OperatorKind, Registration};
pub use rank_limit::{RankLimit, RankLimitCodec, RankLimitExec};
pub use scan_projection::{lift_scan_projection, plain_scan};
pub use tables::scanned_tables;

/// A physical operator and everything below it.
pub type Plan = std::sync::Arc<dyn datafusion::physical_plan::ExecutionPlan>;

/// How many partitions `plan` gives.
pub fn partitions(plan: &Plan) -> usize {
    plan.properties().partitioning.partition_count()
}

/// Every operator of `plan`, parents first.
pub fn operators(plan: &Plan) -> Vec<&Plan> {
    let (mut found, mut waiting) = (Vec::new(), vec![plan]);
    while let Some(operator) = waiting.pop() {
        found.push(operator);
        waiting.extend(operator.children().into_iter().rev());
    }
    found
}
