//! Kernels that are loaded on a device.

use std::collections::HashMap;
use std::ffi::CString;
use std::sync::Arc;

use cudarc::driver::sys;
use parking_lot::Mutex;

use super::compiler::Compiler;
use super::driver::{Context, written};
use super::kernel_cache;
use super::meter::Meter;
use crate::error::{GpuError, GpuResult};

/// A long session unloads its modules when it has this many. They are still on disk.
pub(super) const MAX_MODULES: usize = 1024;

/// The kernels of one source.
#[derive(Debug)]
pub(crate) struct Module {
    handle: sys::CUmodule,
    context: Arc<Context>,
}

// SAFETY: the driver lets any thread use a module.
unsafe impl Send for Module {}
// SAFETY: as above.
unsafe impl Sync for Module {}

impl Module {
    pub(super) fn function(&self, name: &str) -> GpuResult<sys::CUfunction> {
        let name = CString::new(name).map_err(|error| GpuError::Kernel(error.to_string()))?;
        let driver = self.context.bind()?;
        // SAFETY: the module is loaded.
        Ok(unsafe { written(|function| driver.cuModuleGetFunction(function, self.handle, name.as_ptr())) }?)
    }
}

impl Drop for Module {
    fn drop(&mut self) {
        // SAFETY: a stream holds each module that it launches until it has been synchronised.
        let _ = self.context.bind().and_then(|driver| unsafe { driver.cuModuleUnload(self.handle) });
    }
}

#[derive(Debug, Default)]
enum Stage {
    #[default]
    Source,
    Compiled(Vec<u8>),
    Loaded(Arc<Module>),
}

/// Threads that ask for one source at the same time wait for one compilation.
type Entry = Arc<Mutex<Stage>>;

/// One device's modules, by their source.
#[derive(Debug)]
pub(super) struct Modules {
    loaded: Mutex<HashMap<String, Entry>>,
    compiler: Compiler,
    capability: (i32, i32),
    context: Arc<Context>,
}

impl Modules {
    pub fn new(context: &Arc<Context>, compiler: Compiler, capability: (i32, i32)) -> Self {
        Self { loaded: Mutex::default(), compiler, capability, context: Arc::clone(context) }
    }

    fn entry(&self, source: &str) -> Entry {
        let mut modules = self.loaded.lock();
        if modules.len() >= MAX_MODULES {
            modules.clear();
        }
        modules.get(source).cloned().unwrap_or_else(|| Arc::clone(modules.entry(source.to_string()).or_default()))
    }

    fn cubin(&self, source: &str, meter: &Meter) -> GpuResult<Vec<u8>> {
        kernel_cache::cubin(&self.compiler, source, self.capability, meter).map_err(GpuError::Kernel)
    }

    /// Compiles `source` ahead of its use, unless another thread is at it. An error is met again by [`Self::get`].
    pub fn compile(&self, source: &str, meter: &Meter) {
        if let Some(mut stage) = self.entry(source).try_lock().filter(|stage| matches!(**stage, Stage::Source)) {
            *stage = self.cubin(source, meter).map_or(Stage::Source, Stage::Compiled);
        }
    }

    pub fn get(&self, source: &str, meter: &Meter) -> GpuResult<Arc<Module>> {
        let entry = self.entry(source);
        let mut stage = entry.lock();
        let cubin = match &mut *stage {
            Stage::Loaded(module) => return Ok(Arc::clone(module)),
            Stage::Compiled(cubin) => cubin.clone(),
            Stage::Source => self.cubin(source, meter)?,
        };
        let driver = self.context.bind()?;
        // SAFETY: the image is whole, as NVRTC made it.
        let handle = unsafe { written(|handle| driver.cuModuleLoadData(handle, cubin.as_ptr().cast())) }?;
        let module = Arc::new(Module { handle, context: Arc::clone(&self.context) });
        *stage = Stage::Loaded(Arc::clone(&module));
        Ok(module)
    }
}
