//! A device's measured costs, in the user's cache folder. The file may be deleted at any time.

use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use crate::cuda::{cache_folder, driver_version, write_whole};
use crate::plan::DeviceCosts;

const VERSION: u32 = 1;
/// Figures by which the device is never chosen are never corrected either, so after this long it is measured again.
const LIFETIME: Duration = Duration::from_secs(7 * 24 * 3600);

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Calibration {
    version: u32,
    pub device: String,
    measured_at: SystemTime,
    #[serde(flatten)]
    pub costs: DeviceCosts,
}

/// It is named by what can be known without starting the driver. Machines may share a home folder.
fn path() -> Option<PathBuf> {
    let machine = (sysinfo::System::host_name(), driver_version().ok(), std::env::var_os("CUDA_VISIBLE_DEVICES"));
    let name = blake3::hash(format!("{machine:?}").as_bytes()).to_hex();
    Some(cache_folder()?.join(format!("calibration/{}.json", &name[..16])))
}

impl Calibration {
    pub fn new(device: &str, costs: DeviceCosts) -> Self {
        Self { version: VERSION, device: device.into(), measured_at: SystemTime::now(), costs }
    }

    /// `None` if there is none, or it is damaged or old.
    pub fn read() -> Option<Self> {
        let stored: Self = serde_json::from_slice(&std::fs::read(path()?).ok()?).ok()?;
        let is_fresh = stored.measured_at.elapsed().is_ok_and(|age| age < LIFETIME);
        (stored.version == VERSION && is_fresh && stored.costs.are_positive()).then_some(stored)
    }

    pub fn write(&self) {
        let written = path().map(|path| write_whole(&path, &serde_json::to_vec_pretty(self)?));
        if let Some(Err(error)) = written {
            tracing::debug!("the GPU's measurements were not stored: {error}");
        }
    }
}
