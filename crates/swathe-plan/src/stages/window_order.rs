//! A worker checks again that a window's input is in order, and it does not know what held below a shuffle. There an order by
//! `x` may have been one by `CAST(x AS INT)` too. So the sort below a window is given the window's own keys first, which changes
//! no row's place.

use std::sync::Arc;

use datafusion::arrow::compute::SortOptions;
use datafusion::physical_expr::{LexOrdering, PhysicalSortExpr};
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::physical_plan::sorts::sort::SortExec;
use swathe_core::Plan;
use swathe_core::windows::windows_of;

/// A replacement for `input`, which stands for the input of `window` in its stage, if that is a window above a sort.
pub(super) fn sorted_by_own_keys(window: &Plan, input: &Plan) -> Option<Plan> {
    let sort = input.downcast_ref::<SortExec>().filter(|_| !windows_of(window).is_empty())?;
    let needed = window.required_input_ordering().pop()??.into_single();
    let known = window.children().first()?.equivalence_properties();
    let mut keys: Vec<PhysicalSortExpr> = Vec::new();
    for key in needed {
        // A key of PARTITION BY may be in any direction, so the one that holds is looked for.
        let any = [(false, false), (false, true), (true, false), (true, true)];
        let directions = any.into_iter().map(|(descending, nulls_first)| SortOptions { descending, nulls_first });
        let own = sort.expr().iter().filter(|own| own.expr.eq(&key.expr)).map(|own| own.options);
        let allowed = own.chain(directions).filter(|&options| key.options.is_none_or(|wanted| wanted == options));
        let holds =
            |next: &PhysicalSortExpr| known.ordering_satisfy(keys.iter().chain([next]).cloned()).unwrap_or(false);
        let next = allowed.map(|options| PhysicalSortExpr::new(Arc::clone(&key.expr), options)).find(holds)?;
        keys.push(next);
    }
    let keys =
        LexOrdering::new(keys.into_iter().chain(sort.expr().iter().cloned())).filter(|keys| keys != sort.expr())?;
    let sorted = SortExec::new(keys, Arc::clone(sort.input())).with_preserve_partitioning(sort.preserve_partitioning());
    Some(Arc::new(sorted.with_fetch(sort.fetch())))
}
