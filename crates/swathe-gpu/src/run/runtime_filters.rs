//! The keys of a join's build side, by which the Parquet scan that probes it leaves out row groups.

use datafusion::arrow::array::ArrayRef;
use datafusion::common::JoinType;
use datafusion::physical_plan::statistics::{StatisticsArgs, StatisticsContext};
use swathe_core::Plan;

use super::pipeline::Pipeline;
use crate::codegen::Step;
use crate::cuda::Stream;
use crate::data::download_integers;
use crate::error::GpuResult;
use crate::ir::position;
use crate::support::ValueKind;

/// The keys cross the bus, so the scan must have this many rows for each, and they are at most this many.
const ROWS_FOR_A_KEY: usize = 16;
const MAX_KEYS: usize = 1 << 20;

/// Columns of `scan`, each with numbers of which it must have one for the row to have any effect in `pipeline`.
pub(super) fn keys_for(stream: &Stream, scan: &Plan, pipeline: &Pipeline) -> GpuResult<Vec<(usize, ArrayRef)>> {
    let statistics = StatisticsContext::new().compute(scan.as_ref(), &StatisticsArgs::new()).ok();
    let rows = statistics.and_then(|statistics| statistics.num_rows.get_value().copied());
    let most = rows.map_or(MAX_KEYS, |rows| MAX_KEYS.min(rows / ROWS_FOR_A_KEY));
    // For each column in scope, the scan's column that it is.
    let mut scope: Vec<_> = (0..scan.schema().fields().len()).map(Some).collect();
    let (mut builds, mut filters) = (pipeline.builds.iter(), Vec::new());
    for step in pipeline.steps() {
        let (join, build) = match step {
            Step::Filter(_) => continue,
            Step::Project(columns) => {
                scope = columns.iter().map(|column| scope[position(column)?]).collect();
                continue;
            }
            Step::Probe(join) => (join, builds.next()),
        };
        let table = build
            .map(|build| &build.table)
            .filter(|table| join.needs_match() && !join.nulls_match && table.rows <= most);
        for ((built, probing), table) in join.keys.iter().zip(table.into_iter().cycle()) {
            if let (Some(built), Some(column)) = (position(built), position(probing).and_then(|own| scope[own]))
                && let kind @ (ValueKind::Integer { .. } | ValueKind::Date | ValueKind::Timestamp { .. }) =
                    join.build[built]
                && let Some(keys) = table.columns.get(&built)
            {
                filters.push((column, download_integers(stream, keys, kind, table.rows)?));
            }
        }
        // A row that sets a mark has had an effect, whatever happens to it later.
        match (join.marks(), join.only_tests()) {
            (true, _) => break,
            (_, true) => scope.extend((join.kind == JoinType::RightMark).then_some(None)),
            _ => drop(scope.splice(0..0, join.build.iter().map(|_| None))),
        }
    }
    Ok(filters)
}
