//! Runs subtrees of a physical plan on NVIDIA GPUs, and says why other work stays on the CPU.
//!
//! A largest subtree of supported operators is an *island*. It becomes one operator, `GpuExec`, whose kernels are
//! generated and compiled at run time. The driver and NVRTC are loaded then too, so building needs neither.
//!
//! A query goes through the modules in this order. Each depends only on those after it in the list.
//!
//! | Module | Does |
//! |---|---|
//! | `placement` | The entry point: puts islands into a plan, for this process's devices |
//! | `operator` | Runs an island as a DataFusion operator, and falls back to the CPU if the GPU fails |
//! | `devices`, `calibration` | This process's devices, and what they have been measured to cost |
//! | `run` | Cuts an island into pipelines, and launches them |
//! | `plan` | Finds the islands, lowers their operators to `ir`, and estimates whether they pay |
//! | `codegen` | Writes the CUDA source of one pipeline |
//! | `data` | Tables in device memory, and copying or decoding them there and back |
//! | `cuda` | The driver and NVRTC |
//! | `ir`, `support` | What an island computes, and the tables of what the GPU supports |
//! | `abi`, `tuning`, `kernel_sources` | The constants, sizes and hand-written CUDA that every kernel is built from |

mod abi;
mod calibration;
mod codegen;
mod cuda;
mod data;
mod devices;
mod error;
mod ir;
mod kernel_sources;
mod operator;
mod placement;
mod plan;
mod run;
mod support;
mod tuning;

pub use cuda::{DeviceInfo, Survey, survey};
pub use placement::GpuPlacement;
pub use support::support_markdown;
