//! Finding and opening a device.

use std::collections::HashMap;
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, OnceLock};

use cudarc::driver::sys::{self, CUdevice_attribute};
use cudarc::driver::{CudaContext, CudaModule, DriverError};
use cudarc::nvrtc::Ptx;
use parking_lot::{Mutex, RwLock};

use super::{Failure, compiler, kernel_cache};

/// A long session forgets its loaded kernels at this many. They are still on disk.
const MOST_MODULES: usize = 1024;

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
}

/// What this machine has of the things that the GPU path needs. Each error says how to get what is missing.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Survey {
    /// The CUDA version that the driver supports, as major and minor.
    pub driver: Result<(i32, i32), String>,
    /// NVRTC's version.
    pub nvrtc: Result<(i32, i32), String>,
    /// The devices that the driver shows. Swathe uses the first.
    pub devices: Result<Vec<DeviceInfo>, String>,
}

/// Looks for the driver, NVRTC and devices.
pub fn survey() -> Survey {
    let devices = device_count().and_then(|count| {
        (0..count).map(|ordinal| describe(&*CudaContext::new(ordinal)?)).collect::<Result<_, _>>().map_err(unusable)
    });
    Survey { driver: driver_version(), nvrtc: compiler::version(), devices }
}

/// Cheap, unlike starting the driver. cudarc panics on any call without it.
pub(crate) fn driver_installed() -> bool {
    static INSTALLED: OnceLock<bool> = OnceLock::new();
    // SAFETY: this loads NVIDIA's library, whose initialisers have no preconditions.
    *INSTALLED.get_or_init(|| unsafe { sys::is_culib_present() })
}

fn driver_version() -> Result<(i32, i32), String> {
    if !driver_installed() {
        return Err("the NVIDIA driver (libcuda.so) was not found; install it on a machine with an NVIDIA GPU, and \
                    start a container with `--gpus all`"
            .into());
    }
    let mut version = 0;
    // SAFETY: the library is there, and the pointer is valid.
    unsafe { sys::cuDriverGetVersion(&mut version) }.result().map_err(unusable)?;
    Ok((version / 1000, version % 1000 / 10))
}

fn device_count() -> Result<usize, String> {
    driver_version()?;
    match CudaContext::device_count().map_err(unusable)? {
        0 => Err(unusable(DriverError(sys::CUresult::CUDA_ERROR_NO_DEVICE))),
        count => Ok(count as usize),
    }
}

fn unusable(error: DriverError) -> String {
    format!("the NVIDIA driver shows no usable GPU ({:?}); check `nvidia-smi` and CUDA_VISIBLE_DEVICES", error.0)
}

fn describe(context: &CudaContext) -> Result<DeviceInfo, DriverError> {
    Ok(DeviceInfo { name: context.name()?, capability: context.compute_capability()?, memory: context.total_mem()? })
}

type Module = Result<Arc<CudaModule>, Failure>;

/// An open device, with its kernels and its memory budget.
#[derive(Debug)]
pub(crate) struct Gpu {
    pub info: DeviceInfo,
    pub(super) context: Arc<CudaContext>,
    pub(super) multiprocessors: u32,
    /// The bytes that may still be allocated.
    pub(super) budget: AtomicUsize,
    /// Held shared by each chunk on the device, or alone by one that needs all the memory.
    pub turn: RwLock<()>,
    modules: Mutex<HashMap<String, Arc<OnceLock<Module>>>>,
}

impl Gpu {
    /// Opens the first device. The error names everything that is missing.
    pub fn open(memory_limit: Option<usize>) -> Result<Self, String> {
        let missing: Vec<_> = [device_count().err(), compiler::version().err()].into_iter().flatten().collect();
        if !missing.is_empty() {
            return Err(missing.join(". Also, "));
        }
        let context = CudaContext::new(0).map_err(unusable)?;
        // SAFETY: each buffer is used only on the stream that allocated it, so no event need order its uses.
        unsafe { context.disable_event_tracking() };
        let multiprocessors = context.attribute(CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
        Ok(Self {
            info: describe(&context).map_err(unusable)?,
            multiprocessors: multiprocessors.map_err(unusable)?.unsigned_abs(),
            budget: AtomicUsize::new(memory_limit.unwrap_or(usize::MAX)),
            turn: RwLock::default(),
            modules: Mutex::default(),
            context,
        })
    }

    /// Partitions that ask for one kernel at the same time wait for one compilation.
    pub(super) fn module(&self, source: &str) -> Module {
        let entry = {
            let mut modules = self.modules.lock();
            if modules.len() >= MOST_MODULES {
                modules.clear();
            }
            Arc::clone(modules.entry(source.to_string()).or_default())
        };
        let module = entry.get_or_init(|| {
            let cubin = kernel_cache::cubin(source, self.info.capability).map_err(Failure::Device)?;
            Ok(self.context.load_module(Ptx::from_binary(cubin))?)
        });
        if matches!(module, Err(Failure::OutOfMemory)) {
            self.modules.lock().remove(source);
        }
        module.clone()
    }
}
