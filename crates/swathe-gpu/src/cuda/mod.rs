//! The driver and NVRTC, behind safe types. All of the crate's unsafe code is in this module.
//!
//! A [`Gpu`] is a device as one session has it: a memory pool, the cached columns in that, and loaded kernels. Work is
//! queued on a [`Stream`], which keeps each [`Buffer`] and module alive until the device has finished with it.
#![allow(unsafe_code)]

mod column;
mod column_cache;
mod compiler;
mod driver;
mod gpu;
mod kernel_cache;
mod memory;
mod memory_budget;
mod meter;
mod module;
mod pinned;
mod stream;
mod survey;

pub(crate) use column::{Column, Dictionary, Encoding};
pub(crate) use column_cache::{CachedColumn, SharedDictionary};
pub(crate) use gpu::Gpu;
pub(crate) use kernel_cache::{cache_folder, write_whole};
pub(crate) use memory::Buffer;
pub(crate) use memory_budget::MemoryBudget;
pub(crate) use meter::Meter;
pub(crate) use stream::{Arguments, Kernels, Stream};
pub use survey::{DeviceInfo, Survey, survey};
pub(crate) use survey::{driver_installed, driver_version};
