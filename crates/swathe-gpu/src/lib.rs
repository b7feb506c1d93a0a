//! Runs filters, projections and aggregations as generated CUDA kernels, and says why other work stays on the CPU.
//! Depends on `swathe-plan`. The driver and NVRTC are loaded at run time, so building needs neither.

mod codegen;
mod columns;
mod cuda;
mod island;
mod launch;
mod operator;
mod placement;
mod support;

pub use cuda::{DeviceInfo, Survey, survey};
pub use placement::GpuPlacement;
pub use support::support_markdown;
