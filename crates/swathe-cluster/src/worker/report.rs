//! What a task tells the scheduler, through the two channels that Ballista has: metrics and an error.

use std::sync::Arc;

use datafusion::error::DataFusionError;
use datafusion::physical_plan::metrics::{Count, Metric, MetricValue, MetricsSet};
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use swathe_plan::{Usage, describe};

/// Ballista matches tasks' metrics by position, and drops the status of a task whose plan has another shape, as a
/// GPU's has (#2828). So every task reports one metric, whose name is its usage as JSON.
pub(super) fn as_metrics(usage: &Usage) -> Vec<MetricsSet> {
    let value = MetricValue::Count { name: serde_json::json!(usage).to_string().into(), count: Count::new() };
    let mut set = MetricsSet::new();
    set.push(Arc::new(Metric::new(value, None)));
    vec![set]
}

/// The usage of all the tasks that reported `metrics`.
pub(crate) fn usage(metrics: &[MetricsSet]) -> Usage {
    let mut total = Usage::default();
    let names = metrics.iter().flat_map(MetricsSet::iter).map(|metric| metric.value().name());
    names.filter_map(|name| serde_json::from_str(name).ok()).for_each(|task| total.add_task(task));
    total
}

/// Ballista wraps an error in several debug forms, so the message is bracketed in characters that survive them.
/// It also retries an I/O error alone, and takes a failed fetch for a lost worker, which this hides from it.
pub(super) fn as_error(error: DataFusionError) -> DataFusionError {
    let marked = format!("<<{}>>", utf8_percent_encode(&describe(&error), NON_ALPHANUMERIC));
    match error.find_root() {
        DataFusionError::IoError(_) => DataFusionError::IoError(std::io::Error::other(marked)),
        _ => DataFusionError::Execution(marked),
    }
}

/// The message in a job's failure.
pub(crate) fn message(failure: &str) -> String {
    let marked = failure.split_once("<<").and_then(|(_, rest)| rest.split_once(">>"));
    marked.map_or_else(
        || failure.to_string(),
        |(message, _)| percent_decode_str(message).decode_utf8_lossy().into_owned(),
    )
}
