//! Fits a TRANSFORM, one level of nesting at a time. All of a level's means and ranges come from one aggregation. Each
//! vocabulary and each set of quantiles has its own query, which reads only the columns that it needs.

use std::collections::HashSet;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::plan_err;
use datafusion::common::tree_node::TreeNode;
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan};
use futures::{StreamExt, TryStreamExt};
use swathe_table::{Bundle, FileTable, WriteOptions};

use super::apply::table_name;
use super::calls::{FittedCall, FittedCalls, FittedFunction};
use super::{AppliedRecipe, Fit};
use crate::hashes::hashed_columns;
use crate::host::{numbers, quoted, scan};
use crate::recipe::{DRAW, Output, Recipe, Step};
use crate::{Host, Stored};

/// About this many rows are enough to tell the share of duplicates to within 0.5%.
const SAMPLED_DRAWS: f64 = 250_000.0;

/// Queries overlap, so that threads are not idle while one of them runs its last, less parallel steps.
const FITS_AT_ONCE: usize = 2;
/// The most categories for a text column that is passed straight to a model. Rarer values count as unseen.
const MAX_IMPLIED_CODES: u64 = 1000;

/// How an output of the TRANSFORM is used.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum OutputRole {
    Plain,
    /// It is an input of a model, so text is encoded as categories.
    Feature,
}

pub(crate) struct Fitter<'a> {
    pub(super) host: &'a dyn Host,
    pub(super) state: SessionState,
    pub(super) files: String,
    pub recipe: Recipe,
    /// The training rows, or a copy of them that is cheap to read again.
    pub rows: LogicalPlan,
    /// If so, they get out-of-fold encodings.
    is_fitted_on_rows: bool,
}

/// What was learned for one call.
#[derive(Default)]
pub(super) struct Learned {
    pub steps: Vec<(String, Step)>,
    pub codes: Option<u64>,
    /// For `one_hot`, the suffix of each column's name, and the column's SQL.
    pub columns: Option<Vec<(String, String)>>,
}

/// Summary statistics of a call's numeric argument.
#[derive(Clone, Copy, Default)]
pub(super) struct Moments {
    pub mean: Option<f64>,
    pub deviation: Option<f64>,
    pub least: Option<f64>,
    pub greatest: Option<f64>,
}

/// Whether `rows` is cheap to read again, and gives the same rows each time.
fn is_plain_scan(rows: &LogicalPlan) -> Result<bool> {
    let is_costly = |step: &LogicalPlan| {
        Ok(match step {
            LogicalPlan::TableScan(scan) => datafusion::datasource::source_as_provider(&scan.source)?
                .downcast_ref::<FileTable>()
                .is_none_or(|table| !table.is_parquet()),
            LogicalPlan::Projection(_) | LogicalPlan::Filter(_) | LogicalPlan::SubqueryAlias(_) => {
                step.expressions().iter().any(|expr| {
                    expr.is_volatile()
                        || expr
                            .exists(|part| {
                                Ok(matches!(part, Expr::ScalarSubquery(_) | Expr::InSubquery(_) | Expr::Exists(_)))
                            })
                            .unwrap_or(true)
                })
            }
            _ => true,
        })
    };
    Ok(!rows.exists(is_costly)?)
}

impl<'a> Fitter<'a> {
    pub async fn run(
        host: &'a dyn Host,
        bundle: &Bundle,
        fit: &Fit,
        role: &(dyn Fn(&str) -> OutputRole + Sync),
    ) -> Result<Self> {
        let mut calls = FittedCalls::of(&fit.transform, fit.rows.schema())?;
        let mut fitter = Self {
            host,
            state: host.state(),
            files: bundle.files(),
            recipe: Recipe::default(),
            rows: fit.rows.clone(),
            is_fitted_on_rows: true,
        };
        fitter.check(&mut calls, role).await?;
        fitter.recipe = calls.recipe;
        let has_folds = calls.calls.iter().any(|call| matches!(call.function, FittedFunction::TargetEncode { .. }));
        if has_folds || (calls.calls.len() > 1 && !is_plain_scan(&fitter.rows)?) {
            fitter.copy_rows(&bundle.scratch(), has_folds).await?;
        }

        let mut done = 0;
        for level in 0..=calls.calls.iter().map(|call| call.level).max().unwrap_or(0) {
            let ready: Vec<_> = calls.calls.iter().filter(|call| call.level == level).collect();
            let moments = fitter.moments(&ready).await?;
            let learning: Vec<_> =
                ready.iter().zip(moments).map(|(call, moments)| fitter.learn(call, moments)).collect();
            let report = |_: &Learned| {
                done += 1;
                host.progress(
                    done as f64 / calls.calls.len() as f64,
                    format!("fitted {done} of {} features", calls.calls.len()),
                );
            };
            let learned: Vec<_> =
                futures::stream::iter(learning).buffered(FITS_AT_ONCE).inspect_ok(report).try_collect().await?;
            ready.into_iter().zip(learned).for_each(|(call, learned)| fitter.keep(call, learned));
        }

        let mut names = HashSet::new();
        if let Some(twice) = fitter.recipe.outputs.iter().find(|output| !names.insert(&output.name)) {
            return plan_err!("two features are called \"{}\"; rename one with AS", twice.name);
        }
        Ok(fitter)
    }

    /// One with the recipe of `stored`, for new `rows`. Its lookup tables are copied.
    pub async fn like(host: &'a dyn Host, bundle: &Bundle, stored: &Stored, rows: LogicalPlan) -> Result<Self> {
        let (state, recipe) = (host.state(), stored.description.features.clone());
        for (name, _) in recipe.steps.iter().filter(|(_, step)| matches!(step, Step::Lookup(_))) {
            let table = scan(&state, &format!("{}/{}", stored.files, table_name(name)), name).await?;
            host.write(table, &format!("{}/{}/", bundle.files(), table_name(name)), WriteOptions::default()).await?;
        }
        Ok(Self { host, state, files: bundle.files(), recipe, rows, is_fitted_on_rows: false })
    }

    /// Finds unknown columns and wrong types before any row is read, with a stand-in for each call's result.
    async fn check(&mut self, calls: &mut FittedCalls, role: &(dyn Fn(&str) -> OutputRole + Sync)) -> Result<()> {
        self.recipe = calls.recipe.clone();
        for call in &mut calls.calls {
            for position in 0..call.values.len() {
                let (value, data_type) = (call.values[position].clone(), self.type_of(&call.values[position]).await?);
                let is_number = match call.function {
                    FittedFunction::Mode
                    | FittedFunction::Categorify { .. }
                    | FittedFunction::OneHot { .. }
                    | FittedFunction::CountEncode
                    | FittedFunction::Group("count") => false,
                    FittedFunction::TargetEncode { .. } => position == 1,
                    _ => position == 0,
                };
                if data_type.is_nested()
                    || (is_number
                        && !(data_type.is_numeric() || matches!(data_type, DataType::Boolean | DataType::Null)))
                {
                    return plan_err!(
                        "{}: {value} is {data_type}, and must be {}",
                        call.text,
                        if is_number { "a number" } else { "a plain value" }
                    );
                }
                let value = if is_number { format!("CAST({value} AS DOUBLE)") } else { value };
                let drops_nan = data_type.is_floating()
                    && (is_number
                        || (position == 0 && matches!(call.function, FittedFunction::Mode | FittedFunction::Group(_))));
                call.values[position] =
                    if drops_nan { format!("(CASE WHEN NOT isnan({value}) THEN {value} END)") } else { value };
            }
            let stand_in = match call.function {
                FittedFunction::Mode => call.values[0].clone(),
                FittedFunction::Bucketize { .. }
                | FittedFunction::Categorify { .. }
                | FittedFunction::OneHot { .. } => "CAST(0 AS INT)".into(),
                FittedFunction::CountEncode | FittedFunction::Group("count") => "0".into(),
                _ => "CAST(0 AS DOUBLE)".into(),
            };
            self.recipe.steps.insert(call.name.clone(), Step::Value(stand_in));
        }
        for position in 0..calls.recipe.outputs.len() {
            let Output { name, sql, .. } = calls.recipe.outputs[position].clone();
            let data_type = self.type_of(&sql).await?;
            if role(&name) == OutputRole::Feature && data_type.is_string() {
                let function = FittedFunction::Categorify { min_frequency: 1, max_size: Some(MAX_IMPLIED_CODES) };
                calls.recipe.outputs[position].sql = quoted(&calls.call(function, vec![format!("({sql})")], name)?);
            }
        }
        Ok(())
    }

    pub async fn type_of(&self, sql: &str) -> Result<DataType> {
        let applied =
            AppliedRecipe::new(&self.state, &self.recipe, &self.files, self.rows.clone(), false, &[sql]).await?;
        let expr = applied.expr(sql)?;
        if expr.is_volatile() {
            return plan_err!("a feature must be the same each time, and {sql} is not; put it in the query");
        }
        expr.get_type(applied.plan.schema())
    }

    /// Returns a plan that computes `columns` from the training rows. Each is given as its name and its SQL.
    pub async fn select(&self, columns: &[(String, String)]) -> Result<LogicalPlan> {
        AppliedRecipe::select(
            &self.state,
            &self.recipe,
            &self.files,
            self.rows.clone(),
            self.is_fitted_on_rows,
            columns,
        )
        .await
    }

    async fn copy_rows(&mut self, scratch: &str, with_folds: bool) -> Result<()> {
        let mut columns: Vec<_> =
            self.rows.schema().fields().iter().map(|field| (field.name().clone(), quoted(field.name()))).collect();
        if !is_plain_scan(&self.rows)? {
            self.rows = self.copy(self.select(&columns).await?, &format!("{scratch}/rows")).await?;
        }
        if with_folds {
            let draw = |numbered| Step::Draw {
                columns: hashed_columns(&self.rows).into_iter().map(|column| column.name).collect(),
                numbered,
            };
            let (by_value, numbered) = (draw(false), draw(true));
            self.recipe.steps.insert(DRAW.into(), by_value);
            // Identical rows share a fold. If more than 5% of rows are duplicates, they are spread over the folds.
            // Otherwise all of a category's rows with one label could fall in the same fold.
            let draws = self.select(&[("d".into(), format!("CAST({} * 4294967296 AS BIGINT)", quoted(DRAW)))]).await?;
            // Identical rows draw the same number, so those with low numbers are a sample of the distinct rows.
            let rows = numbers(self.host, "SELECT count(*) FROM input", self.rows.clone()).await?[0].unwrap_or(0.0);
            let share = (SAMPLED_DRAWS / rows).min(1.0);
            let sql =
                format!("SELECT count(*) FROM (SELECT DISTINCT d FROM input WHERE d < {:.0})", share * 2_f64.powi(32));
            if numbers(self.host, &sql, draws).await?[0].is_some_and(|distinct| distinct < 0.95 * share * rows) {
                self.recipe.steps.insert(DRAW.into(), numbered);
            }
            columns.push((DRAW.into(), quoted(DRAW)));
            self.rows = self.copy(self.select(&columns).await?, &format!("{scratch}/folds")).await?;
        }
        Ok(())
    }

    async fn copy(&self, rows: LogicalPlan, target: &str) -> Result<LogicalPlan> {
        self.host.progress(0.0, "reading the rows".into());
        self.host.write(rows, &format!("{target}/"), WriteOptions::default()).await?;
        scan(&self.state, target, "rows").await
    }

    async fn moments(&self, calls: &[&FittedCall]) -> Result<Vec<Moments>> {
        let (mut columns, mut aggregates, mut places) = (Vec::new(), Vec::new(), Vec::new());
        for (position, call) in calls.iter().enumerate() {
            let wanted: &[_] = match call.function {
                FittedFunction::Mean | FittedFunction::TargetEncode { .. } => &["avg"],
                FittedFunction::Standardize => &["avg", "stddev_pop", "min", "max"],
                FittedFunction::MinMax => &["min", "max"],
                _ => continue,
            };
            columns.extend(call.values.last().map(|value| (format!("v{position}"), value.clone())));
            aggregates.extend(wanted.iter().map(|aggregate| format!("{aggregate}(v{position})")));
            places.extend(wanted.iter().map(|aggregate| (position, *aggregate)));
        }
        let mut moments = vec![Moments::default(); calls.len()];
        if !columns.is_empty() {
            let found = numbers(
                self.host,
                &format!("SELECT {} FROM input", aggregates.join(", ")),
                self.select(&columns).await?,
            )
            .await?;
            for ((position, aggregate), value) in places.into_iter().zip(found) {
                if value.is_some_and(|value| !value.is_finite()) {
                    return plan_err!(
                        "{}: some values are infinite or too large; clip them first",
                        calls[position].text
                    );
                }
                let Moments { mean, deviation, least, greatest } = &mut moments[position];
                *match aggregate {
                    "avg" => mean,
                    "stddev_pop" => deviation,
                    "min" => least,
                    _ => greatest,
                } = value;
            }
        }
        Ok(moments)
    }

    fn keep(&mut self, call: &FittedCall, learned: Learned) {
        self.recipe.steps.extend(learned.steps);
        let spread = |output: Output| match &learned.columns {
            _ if output.sql != quoted(&call.name) => vec![output],
            Some(columns) => columns
                .iter()
                .map(|(end, sql)| Output { name: format!("{}_{end}", output.name), sql: sql.clone(), codes: None })
                .collect(),
            None => vec![Output { codes: learned.codes, ..output }],
        };
        self.recipe.outputs = std::mem::take(&mut self.recipe.outputs).into_iter().flat_map(spread).collect();
    }
}
