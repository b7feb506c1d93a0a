//! Puts islands into a plan.

use std::sync::Arc;

use datafusion::error::Result;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::execution_plan::reset_plan_states;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::physical_plan::limit::LocalLimitExec;
use datafusion::physical_plan::recursive_query::RecursiveQueryExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use swathe_core::cache::CachedExec;
use swathe_core::{Plan, partitions};

use super::cost::CostModel;
use super::cpu_operators::{with_children, without_runtime_filter};
use super::island::Island;
use super::lower::is_supported;
use crate::support::Unsupported;

/// Why an operator is on the CPU.
#[derive(Debug)]
pub(crate) enum CpuReason {
    Fallback(Unsupported),
    /// It and the supported operators below it would be slower on the GPU.
    ByChoice(String),
}

#[derive(Debug)]
pub(crate) struct Rewritten {
    pub plan: Plan,
    pub cpu_reasons: Vec<(Plan, CpuReason)>,
}

/// `make` builds an operator from an island, the top operator that it replaces, and its inputs. With a `cost_model`,
/// islands that would be slower than the CPU are not made.
pub(crate) fn rewrite(
    plan: &Plan,
    cost_model: Option<&CostModel>,
    make: &dyn Fn(Island, &Plan, Vec<Plan>) -> Plan,
) -> Result<Rewritten> {
    let mut rewriter = Rewriter { cost_model, make, cpu_reasons: Vec::new() };
    let (plan, _) = rewriter.visit(plan, Above { needs_order: true, ..Above::default() })?;
    Ok(Rewritten { plan, cpu_reasons: rewriter.cpu_reasons })
}

/// What the operators above one require of it.
#[derive(Clone, Copy, Default)]
struct Above<'a> {
    needs_order: bool,
    /// It is below an island, and runs a second time if that fails.
    may_repeat: bool,
    /// The inputs of the island that it would be part of, if that would not pay.
    declined: Option<&'a [Plan]>,
}

struct Rewriter<'a> {
    cost_model: Option<&'a CostModel>,
    make: &'a dyn Fn(Island, &Plan, Vec<Plan>) -> Plan,
    cpu_reasons: Vec<(Plan, CpuReason)>,
}

impl Rewriter<'_> {
    /// Also says whether the result's rows are scattered.
    fn visit(&mut self, plan: &Plan, above: Above) -> Result<(Plan, bool)> {
        // The limit becomes an operator of its own. An island that streams stops soon after that has its rows.
        if let Some(rows) =
            plan.fetch().filter(|_| self.cost_model.is_none() && (plan.is::<FilterExec>() || plan.is::<HashJoinExec>()))
            && let Some(unlimited) = plan.with_fetch(None).filter(is_supported)
        {
            return self.visit(&(Arc::new(LocalLimitExec::new(unlimited, rows)) as Plan), above);
        }
        let mut declined = above.declined.filter(|inputs| !inputs.iter().any(|input| Arc::ptr_eq(input, plan)));
        // At the top of an island, a repartition would have to be done again.
        let may_start = declined.is_none() && !plan.is::<RepartitionExec>();
        let (cpu_reason, inputs_of_declined);
        match if may_start { Island::grow(plan, above.needs_order) } else { Ok(None) } {
            Err(reason) => cpu_reason = Some(CpuReason::Fallback(reason)),
            Ok(None) => cpu_reason = None,
            Ok(Some((mut island, inputs))) => {
                let estimate = self.cost_model.map(|cost_model| cost_model.accept(&island, &inputs)).transpose();
                island.estimated_work = estimate.clone().ok().flatten();
                cpu_reason = estimate.err().map(CpuReason::ByChoice);
                if cpu_reason.is_none() {
                    let below = Above { needs_order: true, may_repeat: true, declined: None };
                    let (inputs, scattered) =
                        inputs.iter().map(|input| self.visit(input, below)).collect::<Result<_>>()?;
                    island.scattered = scattered;
                    return Ok(((self.make)(island, plan, inputs), partitions(plan) > 1));
                }
                inputs_of_declined = inputs;
                declined = Some(&inputs_of_declined);
            }
        }

        let (placed, scattered) = match plan.is::<RecursiveQueryExec>() || plan.is::<CachedExec>() {
            true if above.may_repeat => (reset_plan_states(Arc::clone(plan))?, false),
            true => (Arc::clone(plan), false),
            false => self.on_cpu(plan, Above { declined, ..above })?,
        };
        self.cpu_reasons.extend(cpu_reason.map(|cpu_reason| (Arc::clone(&placed), cpu_reason)));
        Ok((placed, scattered))
    }

    fn on_cpu(&mut self, plan: &Plan, above: Above) -> Result<(Plan, bool)> {
        let (required, kept) = (plan.required_input_ordering(), plan.maintains_input_order());
        let mut children = Vec::new();
        for (position, child) in plan.children().into_iter().enumerate() {
            let passes_on = kept.get(position) == Some(&true) && above.needs_order;
            // An aggregation may rely on an order that it does not ask for.
            let needs_order =
                passes_on || required[position].is_some() || plan.is::<AggregateExec>() || plan.fetch().is_some();
            children.push(self.visit(child, Above { needs_order, ..above })?);
        }
        let (placed, scattered) = with_children(plan, children)?;
        Ok((if above.may_repeat { without_runtime_filter(placed)? } else { placed }, scattered))
    }
}
