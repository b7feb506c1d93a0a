//! The figures of the cost model that depend on the device.

use serde::{Deserialize, Serialize};
use swathe_core::GpuUsage;

/// One island moves a figure by this share of the way to what it showed, on a scale of logarithms.
const WEIGHT: f64 = 0.25;
/// An island that seems further off than this factor was probably misjudged in its rows, and counts as this far off.
const MOST_SURPRISE: f64 = 16.0;

/// Times are in nanoseconds.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct DeviceCosts {
    pub start_driver: f64,
    /// For one module.
    pub compile: f64,
    pub launch_and_wait: f64,
    pub byte_on_bus: f64,
    /// The device does the work of this many cores.
    pub cores: f64,
}

impl DeviceCosts {
    /// For a device that has not been measured, from the published bandwidths of a fast one.
    pub const ASSUMED: Self =
        Self { start_driver: 5e8, compile: 3e8, launch_and_wait: 2e4, byte_on_bus: 0.025, cores: 300.0 };

    fn figures(&self) -> [f64; 5] {
        [self.start_driver, self.compile, self.launch_and_wait, self.byte_on_bus, self.cores]
    }

    pub fn are_positive(&self) -> bool {
        self.figures().iter().all(|figure| figure.is_normal() && *figure > 0.0)
    }

    /// The largest factor between a figure and the other's.
    pub fn distance(&self, other: &Self) -> f64 {
        self.figures().into_iter().zip(other.figures()).map(|(a, b)| (a / b).max(b / a)).fold(1.0, f64::max)
    }

    /// After an island that `used` this, and was estimated to take one core `work`.
    pub fn corrected(mut self, work: f64, used: &GpuUsage) -> Self {
        let approach = |figure: &mut f64, seen: f64| {
            *figure *= (seen / *figure).clamp(1.0 / MOST_SURPRISE, MOST_SURPRISE).powf(WEIGHT);
        };
        if used.compilations > 0 {
            approach(&mut self.compile, used.compile_seconds * 1e9 / used.compilations as f64);
        }
        // Kernels that are hardly longer than their launches say nothing of the device's speed.
        let kernels = used.kernel_seconds * 1e9;
        if work > 0.0 && kernels > used.launches as f64 * self.launch_and_wait {
            approach(&mut self.cores, work / kernels);
        }
        self
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cores_after(work: f64, kernel_seconds: f64) -> f64 {
        let mut used = GpuUsage::default();
        (used.launches, used.kernel_seconds) = (10, kernel_seconds);
        DeviceCosts { cores: 256.0, ..DeviceCosts::ASSUMED }.corrected(work, &used).cores
    }

    /// A quarter of the way from 256 to 16 is 128.
    #[test]
    fn an_island_moves_the_speed_part_of_the_way_and_a_short_one_not_at_all() {
        assert_eq!([cores_after(16e9, 1.0), cores_after(1e3, 1.0), cores_after(4096e9, 1.0)], [128.0, 128.0, 512.0]);
        assert_eq!([cores_after(256e9, 1.0), cores_after(1e3, 1e-5)], [256.0, 256.0]);
    }
}
