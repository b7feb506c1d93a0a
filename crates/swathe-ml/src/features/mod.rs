//! Features that are fitted on a whole table, and can then be applied to any row.
//!
//! `calls` finds the functions in a TRANSFORM that need fitting, such as `standardize`. `fit` schedules them, innermost
//! first, and `learn` runs the queries for each. The result is a recipe, which `apply` turns into a plan.

mod apply;
mod calls;
mod classes;
mod fit;
mod learn;
mod quantiles;

use datafusion::error::Result;
use datafusion::logical_expr::LogicalPlan;
use datafusion::sql::sqlparser::ast::SelectItem;

pub(crate) use apply::{AppliedRecipe, kept_columns};
pub(crate) use fit::{Fitter, OutputRole};

pub(crate) use quantiles::order_statistics;
pub use quantiles::quantiles;

use crate::{Host, description};

/// What `CREATE FEATURES` and `CREATE MODEL` share.
#[derive(Clone, Debug)]
pub struct Fit {
    /// Where the result is stored.
    pub target: String,
    /// Whether the statement says `OR REPLACE`.
    pub replaces: bool,
    /// The items of `TRANSFORM`. If there are none, every column is taken as it is.
    pub transform: Vec<SelectItem>,
    /// The training rows.
    pub rows: LogicalPlan,
}

/// Fits and stores the features, and returns how many there are.
pub async fn create_features(host: &dyn Host, fit: Fit) -> Result<usize> {
    let bundle = description::begin(&fit.target, fit.replaces, false)?;
    let recipe = Fitter::run(host, &bundle, &fit, &|_| OutputRole::Plain).await?.recipe;
    let count = recipe.outputs.len();
    description::commit(bundle, recipe, None).map(|()| count)
}
