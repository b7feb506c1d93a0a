//! A device as one session has it.

use std::collections::HashSet;
use std::sync::{Arc, OnceLock};

use cudarc::driver::sys::CUdevice_attribute as Attribute;
use parking_lot::Mutex;

use super::column_cache::ColumnCache;
use super::driver::{Context, DeviceHandle};
use super::memory::Memory;
use super::memory_budget::MemoryBudget;
use super::meter::Meter;
use super::module::{MAX_MODULES, Modules};
use super::pinned::SlabPool;
use super::survey::{self, DeviceInfo, unusable};

/// An open device, with its loaded kernels, its memory pool and the cached columns in that.
#[derive(Debug)]
pub(crate) struct Gpu {
    pub info: DeviceInfo,
    pub column_cache: ColumnCache,
    /// What the driver said when the device stopped working.
    pub lost: OnceLock<String>,
    pub multiprocessors: usize,
    pub(super) memory: Arc<Memory>,
    pub(super) slabs: SlabPool,
    pub(super) modules: Modules,
    islands: Mutex<HashSet<u64>>,
    pub(super) context: Arc<Context>,
}

impl Gpu {
    /// Opens every device that can be used. If none can, the error names all that is missing.
    pub fn open_all(budget: MemoryBudget) -> Result<Vec<Arc<Self>>, String> {
        let devices = survey::devices().map_err(|no_device| match survey::find_compiler(None) {
            Ok(_) => no_device,
            Err(no_compiler) => format!("{no_device}. Also, {no_compiler}"),
        })?;
        let opened: Vec<_> = devices.into_iter().map(|(device, info)| Self::open(device, info, budget)).collect();
        match opened.iter().any(Result::is_ok) {
            true => Ok(opened.into_iter().flatten().collect()),
            false => opened.into_iter().collect(),
        }
    }

    fn open(device: DeviceHandle, info: DeviceInfo, budget: MemoryBudget) -> Result<Arc<Self>, String> {
        let attribute = |attribute| device.attribute(attribute).map_err(unusable);
        // Before Volta, a thread that waits for another of its warp waits for ever.
        if info.capability < (7, 0) || attribute(Attribute::CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED)? == 0 {
            return Err(format!("{} needs compute capability 7.0 or later, and memory pools", info.name));
        }
        let compiler = survey::find_compiler(Some(&info))?;
        let context = Context::retain(device).map_err(unusable)?;
        Ok(Arc::new(Self {
            column_cache: ColumnCache::default(),
            lost: OnceLock::new(),
            multiprocessors: attribute(Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?.unsigned_abs() as usize,
            memory: Memory::new(&context, budget.ceiling(info.memory)).map_err(unusable)?,
            slabs: SlabPool::default(),
            modules: Modules::new(&context, compiler, info.capability),
            islands: Mutex::default(),
            context,
            info,
        }))
    }

    /// The bytes that the session may hold now. It falls when other programs fill the device.
    pub fn memory_limit(&self) -> usize {
        self.memory.limit()
    }

    /// The bytes that it may allocate before it reaches the limit.
    pub fn free_memory(&self) -> usize {
        self.memory.free()
    }

    /// The same, if it evicts cached columns.
    pub fn available_memory(&self) -> usize {
        self.free_memory() + self.column_cache.idle_bytes()
    }

    /// Whether no island of this shape has run here lately.
    pub fn is_new_island(&self, shape: u64) -> bool {
        let mut known = self.islands.lock();
        if known.len() >= MAX_MODULES {
            known.clear();
        }
        known.insert(shape)
    }

    /// Compiles a module that will soon be needed.
    pub fn compile(&self, source: &str, meter: &Meter) {
        self.modules.compile(source, meter);
    }

    /// Frees the columns of pieces that are no longer cached, and lets other processes have their memory.
    pub fn free_uncached(&self) {
        if self.column_cache.drop_uncached() {
            let _ = self.memory.trim();
        }
    }
}
