use std::sync::{Arc, OnceLock};

use datafusion::common::plan_datafusion_err;
use datafusion::error::Result;
use swathe_plan::{Device, Placement, Plan, Resources, Usage, operators};

use crate::cuda::{self, Gpu};
use crate::island;
use crate::operator::GpuExec;

/// Starting the driver takes a good part of a second, so it waits until something needs the device.
#[derive(Debug)]
pub(crate) struct LazyGpu {
    memory_limit: Option<usize>,
    opened: OnceLock<Result<Gpu, String>>,
}

impl LazyGpu {
    pub fn get(&self) -> Result<&Gpu, String> {
        self.opened.get_or_init(|| Gpu::open(self.memory_limit)).as_ref().map_err(String::clone)
    }
}

/// Puts islands into plans, for this process's GPU.
#[derive(Debug)]
pub struct GpuPlacement {
    device: Device,
    gpu: Arc<LazyGpu>,
}

impl GpuPlacement {
    /// Fails if the resources demand a GPU and none can be used.
    pub fn new(resources: &Resources) -> Result<Self> {
        let gpu = LazyGpu { memory_limit: resources.gpu_memory_limit, opened: OnceLock::new() };
        if resources.device == Device::Gpu {
            let advice =
                |missing| plan_datafusion_err!("no GPU can be used: {missing}. To do without, use --device auto");
            gpu.get().map_err(advice)?;
        }
        Ok(Self { device: resources.device, gpu: Arc::new(gpu) })
    }
}

impl Placement for GpuPlacement {
    fn device_name(&self) -> Option<String> {
        let wanted = self.device != Device::Cpu && cuda::driver_installed();
        wanted.then(|| Some(self.gpu.get().ok()?.info.name.clone())).flatten()
    }

    fn applies_to(&self, plan: &Plan) -> bool {
        let reads_rows = |operator: &&Plan| operator.children().is_empty() && operator.name() != "PlaceholderRowExec";
        operators(plan).iter().any(reads_rows) && self.device_name().is_some()
    }

    fn place(&self, plan: Plan) -> Result<Plan> {
        island::replace(plan, &|island, input| Arc::new(GpuExec::new(island, input, Arc::clone(&self.gpu))))
    }

    fn note(&self, operator: &Plan) -> Option<String> {
        match operator.downcast_ref::<GpuExec>().map(GpuExec::fallbacks) {
            Some(fallbacks) if fallbacks.is_empty() => Some("GPU".into()),
            Some(fallbacks) => Some(format!("GPU, then CPU: {}", fallbacks.join("; "))),
            None => island::fallback(operator).map(|(_, reason)| format!("CPU: {reason}")),
        }
    }

    fn account(&self, plan: &Plan, usage: &mut Usage) {
        for operator in operators(plan) {
            if let Some(island) = operator.downcast_ref::<GpuExec>() {
                usage.gpu_operators += island.operators_run();
                usage.fallbacks.extend(island.fallbacks());
            } else if let Some((name, reason)) = island::fallback(operator) {
                usage.fallbacks.insert(format!("{name}: {reason}"));
            }
        }
    }
}
