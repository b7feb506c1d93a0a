//! Which operators form an island. The rule: each longest chain of supported filters and projections, with the
//! aggregation above it if that is supported too, becomes one kernel. Nothing here touches a device.

use std::sync::Arc;

use datafusion::error::Result;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode};
use datafusion::physical_plan::replace_children_if_necessary;
use swathe_plan::{Plan, lift_scan_projection};

use crate::codegen::{self, Program};
use crate::support::{self, Support, Unsupported};

/// Operators that run as one kernel.
#[derive(Debug)]
pub(crate) struct Island {
    /// From the input upwards. They are also the CPU twin.
    pub chain: Vec<Plan>,
    pub program: Program,
}

/// Whether `operator` can join an island. `Ok(false)` is work that belongs on the host.
fn fits(operator: &Plan) -> Result<bool, Unsupported> {
    match support::operator(operator.name()) {
        Support::Host => Ok(false),
        Support::Cpu(reason) => Err(reason.into()),
        Support::Gpu if operator.downcast_ref::<AggregateExec>().is_some_and(merges_states) => Ok(false),
        Support::Gpu => {
            codegen::generate(&operator.children()[0].schema(), std::slice::from_ref(operator)).map(|_| true)
        }
    }
}

fn merges_states(aggregation: &AggregateExec) -> bool {
    !matches!(aggregation.mode(), AggregateMode::Partial | AggregateMode::Single | AggregateMode::SinglePartitioned)
}

/// If `operator`, which is in no island, is a fallback: its name, or that of the projection inside it, and why.
pub(crate) fn fallback(operator: &Plan) -> Option<(String, Unsupported)> {
    let projection = lift_scan_projection(operator).ok().flatten();
    let operator = projection.as_ref().unwrap_or(operator);
    fits(operator).err().map(|reason| (operator.name().to_string(), reason))
}

/// `plan` with each island replaced by what `make` builds from it and its input.
pub(crate) fn replace(plan: Plan, make: &dyn Fn(Island, Plan) -> Plan) -> Result<Plan> {
    if let Some(aggregation) = plan.downcast_ref::<AggregateExec>()
        && *aggregation.mode() != AggregateMode::Partial
        && fits(&plan) == Ok(true)
    {
        return in_two_steps(aggregation, make);
    }

    // Each operator fits alone; together they can still be too large for one kernel.
    let mut chain = Vec::new();
    let mut below = lifted(&plan)?;
    let mut longest = None;
    while (chain.is_empty() || !below.is::<AggregateExec>()) && fits(&below) == Ok(true) {
        let input = Arc::clone(below.children()[0]);
        chain.insert(0, below);
        match codegen::generate(&input.schema(), &chain) {
            Ok(Some(program)) => longest = Some((Island { chain: chain.clone(), program }, Arc::clone(&input))),
            Ok(None) => {}
            Err(_) => break,
        }
        below = lifted(&input)?;
    }
    if let Some((island, input)) = longest {
        return Ok(make(island, replace(input, make)?));
    }
    let children = plan.children().into_iter().map(|child| replace(Arc::clone(child), make)).collect::<Result<_>>()?;
    replace_children_if_necessary(plan, children)
}

fn lifted(plan: &Plan) -> Result<Plan> {
    Ok(lift_scan_projection(plan)?.filter(|projection| fits(projection).is_ok()).unwrap_or_else(|| Arc::clone(plan)))
}

/// The GPU yields partial states, a batch at a time, so that any one batch can be left to the CPU. An aggregation
/// in one step therefore gets a merge above it.
fn in_two_steps(single: &AggregateExec, make: &dyn Fn(Island, Plan) -> Plan) -> Result<Plan> {
    let step = |mode, keys, filters, input| {
        AggregateExec::try_new(mode, keys, single.aggr_expr().to_vec(), filters, input, single.input_schema())
    };
    let (keys, filters) = (single.group_expr(), single.filter_expr());
    let partial = step(AggregateMode::Partial, keys.clone(), filters.to_vec(), Arc::clone(single.input()))?;
    let merge =
        if *single.mode() == AggregateMode::Single { AggregateMode::Final } else { AggregateMode::FinalPartitioned };
    Ok(Arc::new(step(merge, keys.as_final(), vec![None; filters.len()], replace(Arc::new(partial), make)?)?))
}
