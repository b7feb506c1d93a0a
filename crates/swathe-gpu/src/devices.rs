//! A process's GPUs. Starting the driver takes a good part of a second, so it waits until something needs them.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use crate::calibration::Calibrator;
use crate::cuda::{Gpu, MemoryBudget};

#[derive(Debug)]
pub(crate) struct Devices {
    budget: MemoryBudget,
    opened: OnceLock<Result<Vec<Arc<Gpu>>, String>>,
    start_seconds: OnceLock<f64>,
    pub calibrator: Calibrator,
    islands: AtomicUsize,
    warned: AtomicBool,
}

impl Devices {
    pub fn new(budget: MemoryBudget) -> Self {
        Self {
            budget,
            opened: OnceLock::new(),
            start_seconds: OnceLock::new(),
            calibrator: Calibrator::default(),
            islands: 0.into(),
            warned: false.into(),
        }
    }

    pub fn started(&self) -> bool {
        self.opened.get().is_some()
    }

    /// Opens the devices the first time. Having none is an error.
    pub fn all(&self) -> Result<&[Arc<Gpu>], String> {
        let open = || {
            let (started, gpus) = (Instant::now(), Gpu::open_all(self.budget));
            self.start_seconds.get_or_init(|| started.elapsed().as_secs_f64());
            gpus
        };
        self.opened.get_or_init(open).as_deref().map_err(String::clone)
    }

    /// Opens the devices, and measures the first unless its costs are known. Says whether they changed.
    pub fn calibrate(&self) -> bool {
        let start_seconds = || self.start_seconds.get().copied().unwrap_or_default();
        self.all().is_ok_and(|gpus| self.calibrator.confirm(&gpus[0], start_seconds()))
    }

    /// The devices that still work. An island keeps its tables on the first, so the order rotates from one island to
    /// the next. It is fixed for `cached` tables, whose pieces are assigned to devices by position.
    pub fn working(&self, cached: bool) -> Result<Vec<Arc<Gpu>>, String> {
        let all = self.all()?;
        let mut working: Vec<_> = all.iter().filter(|gpu| gpu.lost.get().is_none()).cloned().collect();
        if working.is_empty() {
            return Err(all[0].lost.get().cloned().unwrap_or_default());
        }
        let turn = if cached { 0 } else { self.islands.fetch_add(1, Ordering::Relaxed) % working.len() };
        working.rotate_left(turn);
        Ok(working)
    }

    /// True the first time.
    pub fn should_warn(&self) -> bool {
        !self.warned.swap(true, Ordering::Relaxed)
    }

    /// Frees the columns of pieces that are no longer cached.
    pub fn release(&self) {
        let opened = self.opened.get().into_iter().flatten().flatten();
        opened.for_each(|gpu| gpu.free_uncached());
    }
}
