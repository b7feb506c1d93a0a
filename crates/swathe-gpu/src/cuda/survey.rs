//! What this machine has: the driver, its devices and NVRTC. Nothing here takes device memory.

use cudarc::driver::sys::{CUdevice_attribute as Attribute, CUresult};

use super::compiler::{Compiler, Platform};
use super::driver::{DeviceHandle, Driver, DriverError, DriverResult};

/// One GPU.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct DeviceInfo {
    /// As the driver gives it.
    pub name: String,
    /// Compute capability, as major and minor.
    pub capability: (i32, i32),
    /// Bytes of device memory.
    pub memory: usize,
    /// The memory's peak bandwidth in bytes a second, or 0 if the driver does not say.
    pub bandwidth: f64,
}

/// What this machine has of the things that the GPU path needs. Each error says how to get what is missing.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Survey {
    /// The CUDA version that the driver supports, as major and minor.
    pub driver: Result<(i32, i32), String>,
    /// The version of the NVRTC that suits the driver and the first device.
    pub nvrtc: Result<(i32, i32), String>,
    /// The devices that the driver shows.
    pub devices: Result<Vec<DeviceInfo>, String>,
}

/// Looks for the driver, NVRTC and devices.
pub fn survey() -> Survey {
    let devices: Result<Vec<_>, _> = devices().map(|devices| devices.into_iter().map(|(_, info)| info).collect());
    let nvrtc = find_compiler(devices.iter().flatten().next()).map(|compiler| compiler.version);
    Survey { driver: driver_version(), nvrtc, devices }
}

/// Cheap, because it does not start the driver.
pub(crate) fn driver_installed() -> bool {
    Driver::load().is_ok()
}

pub(crate) fn driver_version() -> Result<(i32, i32), String> {
    Driver::load()?.version().map_err(unusable)
}

pub(super) fn find_compiler(device: Option<&DeviceInfo>) -> Result<Compiler, String> {
    Compiler::find(Platform { driver: driver_version().ok(), capability: device.map(|device| device.capability) })
}

/// Starts the driver, and lists its devices. Having none is an error.
pub(super) fn devices() -> Result<Vec<(DeviceHandle, DeviceInfo)>, String> {
    let driver = Driver::load()?;
    let described = |ordinal| driver.device(ordinal).and_then(|device| Ok((device, describe(device)?)));
    match driver.device_count().map_err(unusable)? {
        0 => Err(unusable(DriverError(CUresult::CUDA_ERROR_NO_DEVICE))),
        count => (0..count).map(described).collect::<DriverResult<_>>().map_err(unusable),
    }
}

pub(super) fn unusable(DriverError(error): DriverError) -> String {
    match error {
        CUresult::CUDA_ERROR_STUB_LIBRARY => "the libcuda that was found is a toolkit's stub, and no NVIDIA driver; \
                                              install the driver, or take the folder `stubs` off LD_LIBRARY_PATH"
            .into(),
        _ => format!("the NVIDIA driver shows no usable GPU ({error:?}); check `nvidia-smi` and CUDA_VISIBLE_DEVICES"),
    }
}

fn describe(device: DeviceHandle) -> DriverResult<DeviceInfo> {
    let kilohertz = device.attribute(Attribute::CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE).unwrap_or(0);
    let bits = device.attribute(Attribute::CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH).unwrap_or(0);
    Ok(DeviceInfo {
        name: device.name()?,
        capability: (
            device.attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?,
            device.attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?,
        ),
        memory: device.total_memory()?,
        // There are two transfers in each cycle.
        bandwidth: 2e3 * f64::from(kilohertz) * f64::from(bits) / 8.0,
    })
}
