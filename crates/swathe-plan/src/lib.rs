//! Planning that does not depend on where a query runs: float semantics, join order, avoiding shuffles, cutting a plan
//! into stages, cached tables, and the types through which the other crates meet. Depends on DataFusion alone.

pub mod batches;
pub mod cache;
pub mod encoding;
mod engine;
mod explain;
mod false_constants;
pub mod floats;
pub mod gang;
mod in_subqueries;
mod inspect;
mod joins;
mod layouts;
mod memory;
mod message;
mod peers;
pub mod python;
mod ranks;
mod repeated_projections;
mod resources;
mod reuse;
mod scan_projection;
mod secrets;
mod shuffles;
pub mod spill;
pub mod stages;
mod stored_order;
mod usage;

pub use engine::{Demand, Device, Engine, Placed, Placement, Specialised};
pub use explain::{Detail, render_plan};
pub use false_constants::{ForgetConstantsCodec, ForgetFalseConstants};
pub use in_subqueries::ThreeValuedIn;
pub use inspect::{columns_of, has_filter, kept_column};
pub use joins::{OrderJoins, RunsOn, Sampler};
pub use layouts::{Keyed, Layouts};
pub use message::{
    describe, describe_panic, lost_a_file, lost_its_input, lost_partitions, name_failed_file, name_file, names_a_disk,
    panic_message, spill_failure, unseen_file,
};
pub use peers::{Network, Peer};
pub use ranks::{Messages, Ranks};
pub use repeated_projections::KeepRepeatedProjections;
pub use resources::{Resources, STACK_BYTES, ThreadPool, available_cores, machine_memory, memory_limit};
pub use scan_projection::lift_scan_projection;
pub use secrets::hide_secrets;
pub use shuffles::{PartitionedCodec, avoid_shuffles};
pub use stored_order::UseStoredOrder;
pub use usage::{GpuUsage, SCANNED_ROWS, StageMetrics, Usage};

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

/// Whether `plan` reads rows that a process holds. Its child, if it has one, only says which.
pub fn reads_held_rows(plan: &Plan) -> bool {
    ["CachedExec", "PartitionsExec"].contains(&plan.name())
}
