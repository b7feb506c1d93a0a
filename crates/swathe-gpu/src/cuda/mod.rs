//! The driver and NVRTC. All of the crate's unsafe code is below this module.
#![allow(unsafe_code)]

mod compiler;
mod device;
mod kernel_cache;
mod stream;

use cudarc::driver::DriverError;
use cudarc::driver::sys::CUresult;

pub use device::{DeviceInfo, Survey, survey};
pub(crate) use device::{Gpu, driver_installed};
pub(crate) use stream::{Argument, DeviceBuffer, Stream};

use crate::codegen::Fault;

/// Why the GPU did not finish a batch.
#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum Failure {
    #[error("out of GPU memory")]
    OutOfMemory,
    #[error(transparent)]
    Fault(#[from] Fault),
    #[error("the GPU failed: {0}")]
    Device(String),
}

impl From<DriverError> for Failure {
    fn from(error: DriverError) -> Self {
        match error.0 {
            CUresult::CUDA_ERROR_OUT_OF_MEMORY => Self::OutOfMemory,
            other => Self::Device(format!("{other:?}")),
        }
    }
}

impl From<datafusion::error::DataFusionError> for Failure {
    fn from(error: datafusion::error::DataFusionError) -> Self {
        Self::Device(error.to_string())
    }
}
