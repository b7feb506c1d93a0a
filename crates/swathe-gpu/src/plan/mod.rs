//! From DataFusion's operators to islands. Nothing here touches a device.
//!
//! 1. `rewrite` walks the plan from the top, and tries to start an island at each operator.
//! 2. `island` grows it downwards, until it meets operators that the GPU cannot run. Those are its inputs.
//! 3. `lower`, `aggregations` and `windows` turn each operator into `ir`. A `trial` of its code says if that is supported.
//! 4. Under `--device auto`, `cost` may decide that the CPU would be quicker.
//! 5. `cpu_operators` adjusts the operators that remain above and below an island.

mod aggregations;
mod cost;
mod cpu_operators;
mod device_costs;
mod few_values;
mod island;
mod lower;
mod rewrite;
mod trial;
mod windows;

pub(crate) use cost::CostModel;
pub(crate) use device_costs::DeviceCosts;
pub(crate) use island::{CpuPlan, Island};
pub(crate) use lower::is_supported;
pub(crate) use rewrite::{CpuReason, Rewritten, rewrite};
