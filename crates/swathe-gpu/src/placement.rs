use std::sync::Arc;

use datafusion::arrow::datatypes::FieldRef;
use datafusion::common::plan_datafusion_err;
use datafusion::datasource::source::DataSourceExec;
use datafusion::error::Result;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::placeholder_row::PlaceholderRowExec;
use datafusion::physical_plan::projection::{ProjectionExec, ProjectionExpr};
use swathe_core::buckets::PARTITION_OF;
use swathe_core::{Demand, Detail, Device, Placed, Placement, Plan, Resources, Usage, operators};

use crate::cuda::{self, MemoryBudget};
use crate::devices::Devices;
use crate::operator::{GpuExec, strict_error};
use crate::plan::{self, CostModel, CpuReason, Rewritten};
use crate::{kernel_sources, tuning};

/// Puts islands into plans, for this process's GPUs.
#[derive(Debug)]
pub struct GpuPlacement {
    device: Device,
    threads: usize,
    devices: Arc<Devices>,
}

impl GpuPlacement {
    /// Fails if the resources demand a GPU and none can be used.
    pub fn new(resources: &Resources) -> Result<Self> {
        if resources.device != Device::Cpu {
            tuning::check().and(kernel_sources::check()).map_err(|problem| plan_datafusion_err!("{problem}"))?;
        }
        let budget = MemoryBudget { limit: resources.gpu_memory_limit, processes: resources.gpu_processes };
        let devices = Arc::new(Devices::new(budget));
        if resources.device == Device::Gpu {
            let advice =
                |missing| plan_datafusion_err!("no GPU can be used: {missing}. To do without, use --device auto");
            devices.all().map_err(advice)?;
        }
        Ok(Self { device: resources.device, threads: resources.threads, devices })
    }

    fn chooses_by_cost(&self, demand: Demand) -> bool {
        demand.device == Device::Auto && self.device != Device::Gpu && !demand.strict
    }

    fn rewrite(&self, plan: &Plan, demand: Demand, driver_started: bool) -> Result<Rewritten> {
        let cost_model =
            || CostModel { threads: self.threads, driver_started, device: self.devices.calibrator.costs() };
        plan::rewrite(plan, self.chooses_by_cost(demand).then(cost_model).as_ref(), &|island, top, inputs| {
            Arc::new(GpuExec::new(island, top, inputs, Arc::clone(&self.devices), demand.strict))
        })
    }
}

impl Placement for GpuPlacement {
    fn may_have_device(&self) -> bool {
        self.device != Device::Cpu && cuda::driver_installed()
    }

    fn device_name(&self) -> Option<String> {
        self.may_have_device().then(|| Some(self.devices.all().ok()?[0].info.name.clone())).flatten()
    }

    fn device_memory(&self) -> u64 {
        let devices = self.may_have_device().then(|| self.devices.all().ok()).flatten();
        devices.into_iter().flatten().map(|gpu| gpu.memory_limit() as u64).sum()
    }

    fn place(&self, plan: &Plan, demand: Demand) -> Result<Option<Arc<dyn Placed>>> {
        let reads_rows = |operator: &&Plan| operator.children().is_empty() && !operator.is::<PlaceholderRowExec>();
        if demand.device == Device::Cpu || !operators(plan).iter().any(reads_rows) {
            return Ok(None);
        }
        let rewrite = || self.may_have_device().then(|| self.rewrite(plan, demand, self.devices.started())).transpose();
        let mut placed = rewrite()?;
        let has_island = placed.as_ref().is_some_and(|placed| islands(placed).next().is_some());
        if has_island && self.chooses_by_cost(demand) && self.devices.calibrate() {
            placed = rewrite()?;
        }
        // A plan with no island is no reason to start the driver.
        let idle = placed.as_ref().is_some_and(|placed| islands(placed).next().is_none()) && !self.devices.started();
        let placed = placed.filter(|_| idle || self.devices.all().is_ok());
        if demand.strict {
            let placed = placed.as_ref().ok_or_else(|| strict_error("a task", &"the process that runs it has none"))?;
            if let Some((operator, reason)) = fallbacks(placed).next() {
                return Err(strict_error(operator, reason));
            }
        }
        Ok(placed.map(|placed| Arc::new(PlacedPlan { rewritten: placed, device_in_use: !idle }) as _))
    }

    fn dividing(&self, plan: &Plan, partition: Arc<dyn PhysicalExpr>, demand: Demand) -> Option<Plan> {
        if demand.device != Device::Gpu || self.device_name().is_none() {
            return None;
        }
        let column = |(position, field): (usize, &FieldRef)| {
            ProjectionExpr::new(Arc::new(Column::new(field.name(), position)), field.name())
        };
        let mut columns: Vec<_> = plan.schema().fields().iter().enumerate().map(column).collect();
        columns.push(ProjectionExpr::new(partition, PARTITION_OF));
        let numbered: Plan = Arc::new(ProjectionExec::try_new(columns, Arc::clone(plan)).ok()?);
        plan::is_supported(&numbered).then_some(numbered)
    }

    fn preview(&self, plan: &Plan, device: Device) -> Result<Arc<dyn Placed>> {
        let rewritten = self.rewrite(plan, Demand { device, strict: false }, true)?;
        Ok(Arc::new(PlacedPlan { rewritten, device_in_use: false }))
    }

    fn release(&self) {
        self.devices.release();
    }
}

fn islands(placed: &Rewritten) -> impl Iterator<Item = &GpuExec> {
    operators(&placed.plan).into_iter().filter_map(|operator| operator.downcast_ref())
}

fn fallbacks(placed: &Rewritten) -> impl Iterator<Item = (&str, &String)> {
    placed.cpu_reasons.iter().filter_map(|(operator, cpu_reason)| match cpu_reason {
        // A scan falls back only for the expressions that were pushed down into it.
        CpuReason::Fallback(reason) if operator.is::<DataSourceExec>() => Some(("ProjectionExec", reason)),
        CpuReason::Fallback(reason) => Some((operator.name(), reason)),
        CpuReason::ByChoice(_) => None,
    })
}

#[derive(Debug)]
struct PlacedPlan {
    rewritten: Rewritten,
    device_in_use: bool,
}

impl Placed for PlacedPlan {
    fn plan(&self) -> &Plan {
        &self.rewritten.plan
    }

    fn note(&self, operator: &Plan, detail: Detail) -> Option<String> {
        let Some(island) = operator.downcast_ref::<GpuExec>() else {
            let (_, cpu_reason) =
                self.rewritten.cpu_reasons.iter().find(|(on_cpu, _)| Arc::ptr_eq(on_cpu, operator))?;
            return Some(match cpu_reason {
                CpuReason::Fallback(reason) => format!("CPU: {reason}"),
                CpuReason::ByChoice(reason) => format!("CPU by choice: {reason}"),
            });
        };
        let mut note = island.fallback().map_or("GPU".into(), |reason| format!("GPU, then CPU: {reason}"));
        if detail == Detail::Measured {
            note += &format!("; {}", island.used());
        }
        Some(note)
    }

    fn planned(&self) -> (usize, Vec<String>) {
        let reasons = fallbacks(&self.rewritten).map(|(operator, reason)| format!("{operator}: {reason}"));
        (islands(&self.rewritten).map(GpuExec::operators).sum(), reasons.collect())
    }

    fn account(&self, usage: &mut Usage) {
        islands(&self.rewritten).for_each(|island| island.account(usage));
        if self.device_in_use {
            usage.fallbacks.extend(self.planned().1);
        }
    }
}
