//! Device placement: the last rewrites of a plan, which put in the operators of the device that will run it.

use std::fmt::Debug;
use std::sync::Arc;

use datafusion::error::Result;
use datafusion::physical_expr::PhysicalExpr;

use crate::{Demand, Device, Plan, Registration, Usage, operators};

/// How much EXPLAIN says about each operator.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Detail {
    /// What it does.
    Plan,
    /// Also the rows that it produced and the time that it took.
    Measured,
}

/// Swaps a device's operators into a plan, in the process that is about to run it.
pub trait Placement: Debug + Send + Sync {
    /// Whether this process may have a device. Unlike the others, this does not start the device's driver.
    fn may_have_device(&self) -> bool;

    /// The name of this process's device, if it has one that works.
    fn device_name(&self) -> Option<String>;

    /// The bytes that operators may hold on all of its devices.
    fn device_memory(&self) -> u64;

    /// Moves the supported parts of `plan` to the device. `None` if there is no device, or the plan reads no rows.
    fn place(&self, plan: &Plan, demand: Demand) -> Result<Option<Arc<dyn Placed>>>;

    /// `plan` with each row's `partition` as one more column, if a device can compute that. An island at the top of the
    /// result gives the rows of each partition side by side.
    fn dividing(&self, plan: &Plan, partition: Arc<dyn PhysicalExpr>, demand: Demand) -> Option<Plan>;

    /// The placement that a process with a device would choose for `plan`. It can be shown, but not run.
    fn preview(&self, plan: &Plan, device: Device) -> Result<Arc<dyn Placed>>;

    /// Frees the device's columns of pieces that have left the cache.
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

/// A plan in which Swathe's own CPU operators have replaced DataFusion's.
#[derive(Debug)]
pub struct Specialised {
    /// The plan to run.
    pub plan: Plan,
    /// Each operator of `plan`, paired with the one that it replaced.
    pub originals: Vec<(Plan, Plan)>,
}

impl Usage {
    /// The usage of a plan that has run, with the placement that it was given, if any.
    pub fn of(plan: &Plan, placed: Option<&dyn Placed>) -> Self {
        let spills = operators(plan).into_iter().filter_map(|operator| operator.metrics()?.spilled_bytes());
        let mut usage = Self { spill_bytes: spills.sum::<usize>() as u64, ..Self::default() };
        operators(plan).into_iter().filter_map(Registration::find).for_each(|own| usage.add_task(own.inner_usage()));
        if let Some(placed) = placed {
            placed.account(&mut usage);
        }
        usage
    }
}

impl Specialised {
    /// Combines this with the placement that it was made from, so that EXPLAIN keeps that placement's notes.
    pub fn after(self, placed: Arc<dyn Placed>) -> Arc<dyn Placed> {
        Arc::new(PlacedThenSpecialised(placed, self))
    }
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
