//! `evaluate`, `feature_importance` and `cross_validation`.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Float64Array, Int64Array, ListArray, RecordBatch, StringArray};
use datafusion::arrow::datatypes::{DataType, Float64Type};
use datafusion::common::plan_err;
use datafusion::datasource::{MemTable, provider_as_source};
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder};

use crate::Stored;
use crate::description::Trial;
use crate::host::query;

/// The log loss of the probability `@`, which is clipped away from 0 and 1 as scikit-learn clips 32-bit floats.
const LOG_LOSS: &str = "-ln(greatest(least(@, 1 - 1.1920929e-7), 1.1920929e-7))";

fn table_of<const N: usize>(name: &str, columns: [(&str, ArrayRef); N]) -> Result<LogicalPlan> {
    let rows = RecordBatch::try_from_iter(columns)?;
    LogicalPlanBuilder::scan(
        name,
        provider_as_source(Arc::new(MemTable::try_new(rows.schema(), vec![vec![rows]])?)),
        None,
    )?
    .build()
}

/// The metrics of a model that has many classes. Precision and recall are means over the classes that occur or are predicted.
fn class_metrics(guess: &str, loss: Option<String>) -> String {
    let (summed, mean) = loss
        .map_or_else(Default::default, |loss| (format!(", sum({loss}) AS loss"), "sum(loss) / sum(n) AS log_loss,"));
    let classes = "cardinality(array_union(array_agg(DISTINCT y), array_agg(DISTINCT guess)))";
    format!(
        "WITH pairs AS (SELECT y, CAST({guess} AS DOUBLE) AS guess, count(*) AS n {summed} FROM input GROUP BY 1, 2),
              totals AS (SELECT *, CAST(CASE WHEN y = guess THEN n ELSE 0 END AS DOUBLE) AS hits,
                                sum(n) OVER (PARTITION BY guess) AS guessed, sum(n) OVER (PARTITION BY y) AS actual FROM pairs)
         SELECT coalesce(sum(n), 0) AS rows, {mean} sum(hits) / sum(n) AS accuracy,
                sum(hits / guessed) / {classes} AS precision, sum(hits / actual) / {classes} AS recall FROM totals"
    )
}

impl Stored {
    /// A row for each choice of options that was tried, the best first.
    pub fn cross_validation(&self) -> Result<LogicalPlan> {
        let trials = &self.model()?.trials;
        if trials.is_empty() {
            return plan_err!("'{}' was trained with no folds, and no list of values for an option", self.location);
        }
        let spread = |trial: &Trial| {
            let squares = trial.scores.iter().map(|score| (score - trial.mean()).powi(2));
            (squares.sum::<f64>() / trial.scores.len() as f64).sqrt()
        };
        let scores = trials.iter().map(|trial| Some(trial.scores.iter().copied().map(Some)));
        table_of(
            "trials",
            [
                ("options", Arc::new(StringArray::from_iter_values(trials.iter().map(|trial| &trial.options)))),
                ("metric", Arc::new(StringArray::from_iter_values(trials.iter().map(|trial| &trial.metric)))),
                ("mean", Arc::new(Float64Array::from_iter_values(trials.iter().map(Trial::mean)))),
                ("std", Arc::new(Float64Array::from_iter_values(trials.iter().map(spread)))),
                ("scores", Arc::new(ListArray::from_iter_primitive::<Float64Type, _, _>(scores))),
                ("rounds", Arc::new(Int64Array::from_iter_values(trials.iter().map(|trial| trial.rounds as i64)))),
            ],
        )
    }

    /// Returns one row with the metrics that suit the objective. Rows without a label are ignored.
    pub async fn evaluate(&self, state: &SessionState, rows: LogicalPlan) -> Result<LogicalPlan> {
        let model = self.model()?;
        let (label, group) = (model.label.as_str(), model.group.as_deref().unwrap_or("0"));
        let (applied, arguments) = self.scored(state, rows, &[label, group]).await?;
        let prediction = model.prediction(arguments);
        let label = datafusion::logical_expr::cast(applied.expr(label)?, DataType::Float64);
        let columns = [prediction.alias("p"), label.clone().alias("y"), applied.expr(group)?.alias("q")];
        let scored = LogicalPlanBuilder::new(applied.plan)
            .filter(datafusion::functions::expr_fn::isnan(label).is_false())?
            .project(columns)?
            .build()?;
        let loss = |probability: &str| LOG_LOSS.replace('@', probability);
        let sql = match model.objective.as_str() {
            objective @ ("binary:logistic" | "binary:logitraw" | "binary:hinge") => {
                let p = if objective == "binary:logitraw" { "1 / (1 + exp(-p))" } else { "p" };
                format!(
                    "WITH scores AS (SELECT {p} AS p, count(*) AS n, sum(y) AS yes, sum(1 - y) AS no FROM input GROUP BY 1),
                     ranked AS (SELECT *, sum(no) OVER (ORDER BY p) - no / 2 AS beaten,
                                            sum(yes) OVER (ORDER BY p DESC) / sum(n) OVER (ORDER BY p DESC) AS purity FROM scores),
                          cut AS (SELECT *, CAST(p > 0.5 AS INT) AS guess FROM ranked)
                     SELECT coalesce(sum(n), 0) AS rows, sum(yes * beaten) / nullif(sum(yes) * sum(no), 0) AS auc,
                       sum(yes * {} + no * {}) / sum(n) AS log_loss, sum(CASE WHEN p > 0.5 THEN yes ELSE no END) / sum(n) AS accuracy,
                            sum(guess * yes) / nullif(sum(guess * n), 0) AS precision, sum(guess * yes) / nullif(sum(yes), 0) AS recall,
                            sum(yes * purity) / nullif(sum(yes), 0) AS pr_auc FROM cut",
                    loss("p"),
                    loss("1 - p")
                )
            }
            "multi:softprob" => class_metrics(
                "CAST(array_position(p, array_max(p)) AS BIGINT) - 1",
                Some(loss("coalesce(CASE WHEN y >= 0 THEN p[CAST(y AS BIGINT) + 1] END, 0)")),
            ),
            "multi:softmax" => class_metrics("p", None),
            // Among equal predictions the worst rows come first, so that no order of the rows matters.
            _ if model.group.is_some() => "
                WITH places AS (SELECT q, power(2, y) - 1 AS gain, row_number() OVER (PARTITION BY q ORDER BY p DESC, y) AS given,
                  row_number() OVER (PARTITION BY q ORDER BY y DESC) AS ideal FROM input),
                queries AS (SELECT count(*) AS n, sum(gain / log2(CAST(given AS DOUBLE) + 1)) AS given, sum(gain / log2(CAST(ideal AS DOUBLE) + 1)) AS ideal FROM places GROUP BY q)
                SELECT coalesce(sum(n), 0) AS rows, avg(coalesce(given / nullif(ideal, 0), 1)) AS ndcg FROM queries"
                .into(),
            _ => "SELECT count(*) AS rows, sqrt(avg((p - y) * (p - y))) AS rmse, avg(abs(p - y)) AS mae FROM input".into(),
        };
        query(state, &sql, scored).await
    }

    /// A row for each feature, the most important first.
    pub fn feature_importance(&self) -> Result<LogicalPlan> {
        let mut features = self.model()?.features.clone();
        features.sort_by(|a, b| b.total_gain.total_cmp(&a.total_gain));
        let total = features.iter().map(|feature| feature.total_gain).sum::<f64>().max(f64::MIN_POSITIVE);
        let columns: [(_, ArrayRef); 4] = [
            ("feature", Arc::new(StringArray::from_iter_values(features.iter().map(|feature| &feature.name)))),
            (
                "importance",
                Arc::new(Float64Array::from_iter_values(features.iter().map(|feature| feature.total_gain / total))),
            ),
            ("total_gain", Arc::new(Float64Array::from_iter_values(features.iter().map(|feature| feature.total_gain)))),
            ("splits", Arc::new(Int64Array::from_iter_values(features.iter().map(|feature| feature.splits as i64)))),
        ];
        table_of("importance", columns)
    }
}
