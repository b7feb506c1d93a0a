//! What `--device auto` knows of this machine's device.
//!
//! 1. With nothing stored, it assumes a fast device. So the driver is started only for work that might gain by it.
//! 2. The first time that such work comes, it measures the device, stores the result, and decides again.
//! 3. Each island that it then runs corrects the figures.

mod measure;
mod store;

use std::sync::Arc;

use parking_lot::Mutex;
use swathe_core::GpuUsage;

use crate::cuda::Gpu;
use crate::plan::DeviceCosts;
use store::Calibration;

/// A correction is stored once it has moved a figure by this factor.
const WORTH_STORING: f64 = 1.1;

#[derive(Debug)]
struct State {
    stored: Option<Calibration>,
    current: DeviceCosts,
    /// Whether the figures are known to be of the device that is open.
    is_confirmed: bool,
}

/// The file is read when it is first needed.
#[derive(Debug, Default)]
pub(crate) struct Calibrator(Mutex<Option<State>>);

impl Calibrator {
    fn with_state<T>(&self, work: impl FnOnce(&mut State) -> T) -> T {
        work(self.0.lock().get_or_insert_with(|| {
            let stored = Calibration::read();
            let current = stored.as_ref().map_or(DeviceCosts::ASSUMED, |stored| stored.costs);
            State { stored, current, is_confirmed: false }
        }))
    }

    pub fn costs(&self) -> DeviceCosts {
        self.with_state(|state| state.current)
    }

    /// Measures `gpu`, which took `start_seconds` to open, unless that has been done. Says whether the costs changed.
    pub fn confirm(&self, gpu: &Arc<Gpu>, start_seconds: f64) -> bool {
        self.with_state(|state| {
            let is_stored = state.stored.as_ref().is_some_and(|stored| stored.device == gpu.info.name);
            if std::mem::replace(&mut state.is_confirmed, true) || is_stored {
                return false;
            }
            let measured = measure::costs(gpu, start_seconds);
            let Ok(costs) = measured.inspect_err(|error| tracing::debug!("the GPU was not measured: {error}")) else {
                return false;
            };
            state.current = costs;
            state.stored.insert(Calibration::new(&gpu.info.name, costs)).write();
            true
        })
    }

    /// Learns from an island that was estimated to take one core `work` nanoseconds.
    pub fn correct(&self, work: f64, used: &GpuUsage) {
        self.with_state(|State { stored, current, .. }| {
            *current = current.corrected(work, used);
            if let Some(stored) = stored.as_mut().filter(|stored| stored.costs.distance(current) > WORTH_STORING) {
                stored.costs = *current;
                stored.write();
            }
        });
    }
}
