//! Whether a text column has so few values that the host can compute a function of each, and kernels look the result up.

use datafusion::arrow::array::{ArrayRef, AsArray};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::DataType;
use datafusion::catalog::memory::MemorySourceConfig;
use datafusion::common::{HashSet, JoinType};
use datafusion::datasource::physical_plan::FileScanConfig;
use datafusion::datasource::source::DataSourceExec;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::physical_plan::projection::ProjectionExec;
use swathe_core::cache::CachedExec;
use swathe_core::{OperatorKind, Plan, Sampler, kept_column};
use swathe_cpu::ParquetSampler;

use crate::ir::position;

/// A sample may have this many values, or else one for every two rows.
const VALUES_ANYWAY: usize = 256;

/// Only a column that a kernel reads straight from an input has its dictionary, so it must not pass through a sort, an
/// aggregation or a join's build side.
pub(super) fn has_few_values(plan: &Plan, column: usize) -> bool {
    use OperatorKind::{Coalesce, ElidedShuffle, PassThrough, Repartition, StageInput, Union};
    if let Some(filter) = plan.downcast_ref::<FilterExec>() {
        has_few_values(filter.input(), kept_column(filter, column))
    } else if let Some(projection) = plan.downcast_ref::<ProjectionExec>() {
        position(&projection.expr()[column].expr).is_some_and(|column| has_few_values(projection.input(), column))
    } else if let Some(join) = plan.downcast_ref::<HashJoinExec>() {
        let column = join.projection.as_ref().map_or(column, |kept| kept[column]);
        let probing = match join.join_type {
            JoinType::Inner | JoinType::Right => column.checked_sub(join.left().schema().fields().len()),
            JoinType::RightSemi | JoinType::RightAnti => Some(column),
            _ => None,
        };
        probing.is_some_and(|column| has_few_values(join.right(), column))
    } else if let Some(cached) = plan.downcast_ref::<CachedExec>() {
        cached.uncached().is_ok_and(|scan| has_few_values(&scan, column))
    } else if plan.children().is_empty() {
        matches!(plan.schema().field(column).data_type(), DataType::Dictionary(..)) || scan_has_few(plan, column)
    } else {
        matches!(OperatorKind::of(plan), Coalesce | ElidedShuffle | PassThrough | Repartition | StageInput | Union)
            && plan.children().into_iter().all(|child| has_few_values(child, column))
    }
}

fn scan_has_few(plan: &Plan, column: usize) -> bool {
    let Some(source) = plan.downcast_ref::<DataSourceExec>().map(DataSourceExec::data_source) else { return false };
    if let Some(memory) = source.downcast_ref::<MemorySourceConfig>() {
        let column = memory.projection().as_ref().map_or(column, |kept| kept[column]);
        let first = memory.partitions().iter().flatten().find(|batch| batch.num_rows() > 0);
        return first.is_none_or(|batch| are_few(batch.column(column)));
    }
    let is_folder = |files: &FileScanConfig| {
        let stored = files.file_source.table_schema().file_schema().fields().len();
        Some(position(&files.file_source.projection()?.as_ref()[column].expr)? >= stored)
    };
    source.downcast_ref().and_then(is_folder) == Some(true)
        || ParquetSampler::default().sample(plan, &[column]).is_some_and(|sample| are_few(sample.column(0)))
}

fn are_few(sample: &ArrayRef) -> bool {
    let values = |text: ArrayRef| text.as_string_view().iter().collect::<HashSet<_>>().len();
    cast(sample, &DataType::Utf8View).is_ok_and(|text| values(text) <= VALUES_ANYWAY.max(sample.len() / 2))
}
