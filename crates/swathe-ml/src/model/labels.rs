//! Checks that labels and weights suit the objective, before XGBoost sees them.

use datafusion::common::exec_err;
use datafusion::error::Result;
use datafusion::logical_expr::LogicalPlan;

use super::ModelOptions;
use super::narrowing::Bounds;
use crate::Host;
use crate::host::numbers;

/// Classes are limited because each one adds a tree in every round.
pub(super) const MAX_CLASSES: u32 = 10_000;

/// Returns the condition that a valid label meets, as SQL and as words for an error message.
fn rule(options: &ModelOptions) -> (String, String) {
    let whole_below = |end: u32| {
        (
            format!("label >= 0 AND label < {end} AND label = floor(label)"),
            format!("a whole number from 0 to {}", end - 1),
        )
    };
    let (sql, words) = match options.objective() {
        "binary:hinge" | "rank:map" => ("label IN (0, 1)", "0 or 1"),
        "reg:logistic" | "binary:logistic" | "binary:logitraw" => ("label >= 0 AND label <= 1", "from 0 to 1"),
        "multi:softmax" | "multi:softprob" => {
            return whole_below(
                options.setting("num_class").and_then(|count| count.parse().ok()).unwrap_or(MAX_CLASSES).max(1),
            );
        }
        "rank:ndcg" if options.setting("ndcg_exp_gain").is_none() => return whole_below(32),
        "count:poisson" | "reg:tweedie" | "rank:ndcg" => ("label >= 0", "0 or more"),
        "reg:gamma" => ("label > 0", "above 0"),
        "reg:squaredlogerror" => ("label > -1", "above -1"),
        _ => ("true", "finite"),
    };
    (sql.into(), words.into())
}

/// Checks the stored `rows`, and returns their labels' bounds. `purpose` is "training" or "validation".
pub(super) async fn check(
    host: &dyn Host,
    rows: LogicalPlan,
    options: &ModelOptions,
    is_text: bool,
    purpose: &str,
) -> Result<Bounds> {
    let (rule, words) = rule(options);
    let words = if is_text { "a value that the model was first trained on".into() } else { words };
    let (label, objective) = (options.label.as_deref().unwrap_or_default(), options.objective());
    let mut faults = vec![
        (
            "label IS NULL OR isnan(label)".to_string(),
            format!("the label \"{label}\" is NULL"),
            "filter them out".to_string(),
        ),
        (
            format!("NOT (({rule}) AND abs(label) < 3.4e38)").replace("label", "CAST(label AS FLOAT)"),
            format!("the label \"{label}\" is out of range"),
            format!("for {objective} it must be {words}"),
        ),
    ];
    faults.extend(options.weight.as_ref().map(|weight| {
        (
            "weight IS NULL OR NOT (weight >= 0 AND weight < 3.4e38)".into(),
            format!("the weight \"{weight}\" is NULL or out of range"),
            "it must be 0 or more".into(),
        )
    }));
    faults.extend(
        options
            .group
            .as_ref()
            .map(|group| ("qid IS NULL".into(), format!("the qid \"{group}\" is NULL"), "filter them out".into())),
    );
    let counts: String = faults
        .iter()
        .zip(0..)
        .map(|((fault, ..), number)| format!(", count(*) FILTER (WHERE {fault}) AS n{number}"))
        .collect();
    let found = numbers(host, &format!("SELECT min(label), max(label), count(*){counts} FROM input"), rows).await?;
    let total = found[2].unwrap_or(0.0);
    if let Some(((_, what, advice), Some(count))) =
        faults.iter().zip(&found[3..]).find(|(_, count)| **count > Some(0.0))
    {
        return exec_err!("{what} in {count} of the {total} {purpose} rows; {advice}");
    }
    match found[0].zip(found[1]) {
        Some((least, greatest)) => Ok(Bounds(least, greatest)),
        None => exec_err!("there are no {purpose} rows"),
    }
}
