use std::fmt::{self, Debug, Display};
use std::str::FromStr;
use std::sync::Arc;

use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion_proto::physical_plan::PhysicalExtensionCodec;
use serde::{Deserialize, Serialize};

use crate::{Plan, Usage};

/// Where operators run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Device {
    /// On a GPU if there is one, and silently on the CPU if not.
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

/// Swaps a device's operators into a plan, in the process that is about to run it.
pub trait Placement: Debug + Send + Sync {
    /// The name of this process's device, if it has one that works.
    fn device_name(&self) -> Option<String>;

    /// Whether this process should place `plan`: it has a device, and the plan reads rows.
    fn applies_to(&self, plan: &Plan) -> bool;

    /// `plan` with the device's operators in it. Touches no device, so it also serves EXPLAIN.
    fn place(&self, plan: Plan) -> Result<Plan>;

    /// What EXPLAIN says about one operator of a placed plan.
    fn note(&self, operator: &Plan) -> Option<String>;

    /// Adds what ran on the device, and what did not, once a placed plan has finished.
    fn account(&self, plan: &Plan, usage: &mut Usage);
}

/// All that a process needs to decode and run plans. Client, scheduler and worker each get theirs from the same
/// function, so they cannot disagree about functions or operators.
#[derive(Clone, Debug)]
pub struct Engine {
    /// Functions, rules, settings and memory.
    pub state: SessionState,
    /// Serialises the operators that DataFusion does not know.
    pub codec: Arc<dyn PhysicalExtensionCodec>,
    /// This process's GPU.
    pub placement: Arc<dyn Placement>,
}
