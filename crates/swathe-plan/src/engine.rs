use std::fmt::{self, Debug, Display};
use std::str::FromStr;
use std::sync::Arc;

use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion_proto::physical_plan::PhysicalExtensionCodec;
use serde::{Deserialize, Serialize};

use crate::cache::{Cache, Piece};
use crate::reuse::reuse_subqueries;
use crate::{Detail, Peer, Plan, Ranks, Usage};

/// Where operators run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Device {
    /// On a GPU if there is one and the work repays it, and silently on the CPU if not.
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

/// What a statement asks of the device.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Demand {
    /// Where its operators run.
    pub device: Device,
    /// A fallback is an error.
    pub strict: bool,
}

/// Swaps a device's operators into a plan, in the process that is about to run it.
pub trait Placement: Debug + Send + Sync {
    /// The name of this process's device, if it has one that works.
    fn device_name(&self) -> Option<String>;

    /// The bytes that operators may hold on all of its devices.
    fn device_memory(&self) -> u64;

    /// `None` if the plan runs as it is, since there is no device or it reads no rows.
    fn place(&self, plan: &Plan, demand: Demand) -> Result<Option<Arc<dyn Placed>>>;

    /// What a process that has a device would make of `plan`. It is not to be run.
    fn preview(&self, plan: &Plan, device: Device) -> Result<Arc<dyn Placed>>;

    /// Copies a piece of a cached table to the device, if there is room. It blocks.
    fn keep(&self, piece: &Arc<Piece>);

    /// Frees the copies of pieces that have left the cache.
    fn release(&self);
}

/// A plan with a device's operators in it.
pub trait Placed: Debug + Send + Sync {
    /// The plan to run.
    fn plan(&self) -> &Plan;

    /// What EXPLAIN says about one of its operators.
    fn note(&self, operator: &Plan, detail: Detail) -> Option<String>;

    /// How many operators are on the device, and why each one that falls back does.
    fn planned(&self) -> (usize, Vec<String>);

    /// Adds what ran on the device, and what did not, once the plan has finished.
    fn account(&self, usage: &mut Usage);
}

/// A plan with the CPU's own operators in it.
#[derive(Debug)]
pub struct Specialised {
    /// The plan to run.
    pub plan: Plan,
    /// Its operators, each with the one that it came from.
    pub originals: Vec<(Plan, Plan)>,
}

#[derive(Debug)]
struct PlacedThenSpecialised(Arc<dyn Placed>, Specialised);

impl Placed for PlacedThenSpecialised {
    fn plan(&self) -> &Plan {
        &self.1.plan
    }

    fn note(&self, operator: &Plan, detail: Detail) -> Option<String> {
        self.0.note(&self.1.originals.iter().find(|(own, _)| Arc::ptr_eq(own, operator))?.1, detail)
    }

    fn planned(&self) -> (usize, Vec<String>) {
        self.0.planned()
    }

    fn account(&self, usage: &mut Usage) {
        self.0.account(usage);
    }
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
    /// Swaps in the CPU's own operators.
    pub specialise: fn(&Plan, &ConfigOptions) -> Result<Specialised>,
    /// Its share of the cached tables.
    pub cache: Arc<Cache>,
    /// The partitions that it holds.
    pub peer: Arc<dyn Peer>,
    /// Starts its part in training, or in a program for all ranks.
    pub ranks: Arc<dyn Ranks>,
}

impl Engine {
    /// What this process runs for `plan`, or for what its device has made of that: the same with the CPU's own
    /// operators in it.
    pub fn finish(
        &self,
        plan: &Plan,
        placed: Option<Arc<dyn Placed>>,
        options: &ConfigOptions,
    ) -> Result<(Plan, Option<Arc<dyn Placed>>)> {
        let own = match &placed {
            Some(placed) => (self.specialise)(placed.plan(), options)?,
            None => (self.specialise)(&reuse_subqueries(plan, self.codec.as_ref())?, options)?,
        };
        Ok((Arc::clone(&own.plan), placed.map(|placed| Arc::new(PlacedThenSpecialised(placed, own)) as _)))
    }
}
