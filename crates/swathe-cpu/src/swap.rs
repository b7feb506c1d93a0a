//! Swaps this crate's operators into a plan, from the top down.
//!
//! On the way down, it pushes runtime filters from each join towards the scans on its probe side. A join fills those
//! filters with its build side's keys, and the scans then skip rows that cannot match.

use std::sync::Arc;

use datafusion::common::{JoinSide, JoinType, NullEquality};
use datafusion::config::ConfigOptions;
use datafusion::datasource::source::DataSourceExec;
use datafusion::error::Result;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateOutputMode};
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::joins::{HashJoinExec, NestedLoopJoinExec, PartitionMode};
use datafusion::physical_plan::limit::LocalLimitExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::{ExecutionPlan, replace_children_if_necessary};
use swathe_core::cache::CachedExec;
use swathe_core::{OperatorKind, Plan, RankLimitExec, Specialised, as_column, column_sources, kept_column, partitions};

use crate::aggregate::{Aggregate, with_faster_arguments};
use crate::filter::Filter;
use crate::join::{Join, needs_match};
use crate::keys::{KeyFilter, is_integer};
use crate::narrow::with_batches_in_bytes;
use crate::operator::CpuExec;
use crate::parquet::Scan;
use crate::projection::Projection;
use crate::sort::Sort;
use crate::window::{FirstRanks, RunningWindow, WholeWindow};

/// Runtime filters, each with the index of its column. A row that fails one cannot affect the query's result.
type KeyFilters = Vec<(usize, KeyFilter)>;

/// Returns `plan` with this crate's operators wherever they apply. The result can be run only once.
pub fn specialise(plan: &Plan, options: &ConfigOptions) -> Result<Specialised> {
    let mut swapper = Swapper { options, originals: Vec::new() };
    Ok(Specialised { plan: swapper.visit(plan, Vec::new(), true)?, originals: swapper.originals })
}

struct Swapper<'a> {
    options: &'a ConfigOptions,
    originals: Vec<(Plan, Plan)>,
}

fn remap_columns(keys: &KeyFilters, source: impl Fn(usize) -> Option<usize>) -> KeyFilters {
    keys.iter().filter_map(|(column, filter)| Some((source(*column)?, Arc::clone(filter)))).collect()
}

fn filtered_by_keys(plan: Plan, keys: &KeyFilters) -> Plan {
    let filter = Filter::by_keys(keys, &plan.schema());
    if keys.is_empty() { plan } else { CpuExec::above(plan, "KeyFilterExec", filter) }
}

impl Swapper<'_> {
    /// If `runs_once` is false, the operators may be run again, so their partitions must not share state.
    fn visit(&mut self, plan: &Plan, keys: KeyFilters, runs_once: bool) -> Result<Plan> {
        // Filtering below a limit would change which rows the limit keeps.
        let keys = if plan.fetch().is_some() { Vec::new() } else { keys };
        let swapped = self.swap(plan, keys, runs_once)?;
        self.originals.push((Arc::clone(&swapped), Arc::clone(plan)));
        Ok(swapped)
    }

    fn swap(&mut self, plan: &Plan, keys: KeyFilters, runs_once: bool) -> Result<Plan> {
        if plan.is::<CachedExec>() {
            return Ok(filtered_by_keys(Arc::clone(plan), &keys));
        }
        if let Some(scan) = self.scan(plan, &keys, runs_once)? {
            return Ok(scan);
        }
        if let Some(join) = plan.downcast_ref::<HashJoinExec>().filter(|_| runs_once) {
            return self.join(plan, join, &keys);
        }
        if let Some(join) = plan.downcast_ref::<NestedLoopJoinExec>().filter(|_| runs_once)
            && let Some(own) = Join::on_ranges(join)?
        {
            let inputs = vec![self.visit(join.left(), Vec::new(), true)?, self.visit(join.right(), Vec::new(), true)?];
            return Ok(CpuExec::replacing(&[plan], own, inputs));
        }
        let aggregate = plan.downcast_ref::<AggregateExec>();
        let (kind, given) = (OperatorKind::of(plan), keys.clone());
        let keys = if let Some(filter) = plan.downcast_ref::<FilterExec>() {
            remap_columns(&keys, |kept| Some(kept_column(filter, kept)))
        } else if let Some(projection) = plan.downcast_ref::<ProjectionExec>() {
            remap_columns(&keys, |output| as_column(&projection.expr()[output].expr))
        } else if let Some(by) = aggregate.filter(|all| all.limit_options().is_none()).map(AggregateExec::group_expr) {
            remap_columns(&keys, |output| as_column(&by.expr().get(output).filter(|_| by.is_single())?.0))
        } else if kind.only_moves_rows() {
            keys
        } else {
            Vec::new()
        };
        if let Some(filter) = plan.downcast_ref::<FilterExec>() {
            let takes_keys = OperatorKind::of(filter.input()).reads_held_rows();
            let (here, below) = if takes_keys { (&keys[..], Vec::new()) } else { (&[][..], keys.clone()) };
            if let Some(own) = Filter::of(filter, here)? {
                return Ok(CpuExec::replacing(&[plan], own, vec![self.visit(filter.input(), below, runs_once)?]));
            }
        }
        let mut inputs = Vec::new();
        for (position, input) in plan.children().into_iter().enumerate() {
            inputs.push(self.visit(input, keys.clone(), runs_once && !kind.may_rerun_input(position))?);
        }
        let swapped = if let Some(own) = aggregate.map(Aggregate::of).transpose()?.flatten() {
            CpuExec::replacing(&[plan], own, inputs)
        } else if let Some(own) = Projection::of(plan)? {
            CpuExec::replacing(&[plan], own, inputs)
        } else if let Some(own) = Sort::of(plan)? {
            CpuExec::replacing(&[plan], own, inputs)
        } else if let Some(hint) = plan.downcast_ref::<RankLimitExec>() {
            CpuExec::replacing(&[plan], FirstRanks(hint.limit.clone()), inputs)
        } else if let Some(own) =
            RunningWindow::of(plan).filter(|own| !own.is_slow() || WholeWindow::of(plan).is_none())
        {
            CpuExec::replacing(&[plan], own, inputs)
        } else if let Some(own) = WholeWindow::of(plan) {
            CpuExec::replacing(&[plan], own, inputs)
        } else if runs_once {
            with_batches_in_bytes(with_faster_arguments(replace_children_if_necessary(Arc::clone(plan), inputs)?)?)?
        } else {
            replace_children_if_necessary(Arc::clone(plan), inputs)?
        };
        // A scan may drop only some rows of an unwanted group, which makes its aggregates wrong. Drop such groups here,
        // before anything is computed from them.
        Ok(match aggregate.filter(|last| last.mode().output_mode() == AggregateOutputMode::Final && !keys.is_empty()) {
            Some(last) => {
                let keys = remap_columns(&given, |output| (output < last.group_expr().expr().len()).then_some(output));
                filtered_by_keys(swapped, &keys)
            }
            None if kind.reads_held_rows() => filtered_by_keys(swapped, &given),
            None => swapped,
        })
    }

    fn scan(&self, plan: &Plan, keys: &KeyFilters, runs_once: bool) -> Result<Option<Plan>> {
        let filter = plan.downcast_ref::<FilterExec>().filter(|filter| filter.fetch().is_none());
        let passes_rows = |plan| matches!(OperatorKind::of(plan), OperatorKind::StageInput | OperatorKind::PassThrough);
        let mut below = filter.map_or(plan, FilterExec::input);
        while let ([input], true) = (&below.children()[..], filter.is_some() && passes_rows(below)) {
            below = input;
        }
        let Some(original) = below.downcast_ref::<DataSourceExec>() else { return Ok(None) };
        let replaced = if filter.is_some() { vec![plan, below] } else { vec![plan] };
        let scan = Scan::of(original, filter, keys, runs_once, self.options)?;
        Ok(scan.map(|scan| CpuExec::replacing(&replaced, scan, Vec::new())))
    }

    fn join(&mut self, plan: &Plan, join: &HashJoinExec, keys: &KeyFilters) -> Result<Plan> {
        let (kind, column_sources) = (*join.join_type(), column_sources(join));
        let from = |side| {
            remap_columns(keys, |output| (column_sources[output].side == side).then_some(column_sources[output].index))
        };
        // Filtering a side that an outer join pads would only replace the dropped rows with NULLs.
        let mut build =
            if matches!(kind, JoinType::Right | JoinType::Full) { Vec::new() } else { from(JoinSide::Left) };
        let mut probe =
            if matches!(kind, JoinType::Left | JoinType::Full) { Vec::new() } else { from(JoinSide::Right) };

        let pairs: Vec<_> = join.on().iter().map(|(left, right)| (as_column(left), as_column(right))).collect();
        // Matching rows have equal keys, so a filter on one side's key also applies to the other side's.
        let both_match = matches!(kind, JoinType::Inner | JoinType::LeftSemi | JoinType::RightSemi);
        let to_probe = remap_columns(&build, |key| pairs.iter().find(|pair| both_match && pair.0 == Some(key))?.1);
        build.extend(remap_columns(&probe, |key| pairs.iter().find(|pair| both_match && pair.1 == Some(key))?.0));
        let is_whole = *join.partition_mode() == PartitionMode::CollectLeft || partitions(plan) == 1;
        let gives_keys = is_whole && needs_match(kind) && join.null_equality() == NullEquality::NullEqualsNothing;
        if !gives_keys {
            probe.extend(to_probe);
        }

        let mut filters = Vec::new();
        for ((left, _), (_, key)) in join.on().iter().zip(&pairs) {
            let is_usable = gives_keys && is_integer(&left.data_type(&join.left().schema())?);
            let filter = key.filter(|_| is_usable).map(|key| (key, KeyFilter::default()));
            probe.extend(filter.clone());
            filters.push(filter.map(|(_, filter)| filter));
        }
        let inputs = vec![self.visit(join.left(), build, true)?, self.visit(join.right(), probe, true)?];
        let is_taken = |filter: &KeyFilter| Arc::strong_count(filter) > 1;
        let own = Join::new(join, filters.into_iter().map(|filter| filter.filter(is_taken)).collect())?;
        let own = CpuExec::replacing(&[plan], own, inputs);
        Ok(join.fetch().map_or(Arc::clone(&own), |rows| Arc::new(LocalLimitExec::new(own, rows))))
    }
}
