use std::fmt::{self, Display};
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// Where operators run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Device {
    /// On a GPU if there is one and it is likely to be faster, and otherwise on the CPU.
    #[default]
    Auto,
    /// On the CPU alone.
    Cpu,
    /// On the GPU wherever that is supported. Having no GPU is an error.
    Gpu,
}

impl FromStr for Device {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        [Self::Auto, Self::Cpu, Self::Gpu]
            .into_iter()
            .find(|device| name.eq_ignore_ascii_case(&device.to_string()))
            .ok_or_else(|| "the devices are auto, cpu and gpu".to_string())
    }
}

impl Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Auto => "auto",
            Self::Cpu => "cpu",
            Self::Gpu => "gpu",
        })
    }
}

/// The device that a statement asks for, and how strictly.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Demand {
    /// Where its operators run.
    pub device: Device,
    /// Whether a fallback to the CPU is an error.
    pub strict: bool,
}
