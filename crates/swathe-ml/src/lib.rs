//! Feature engineering and XGBoost models: `CREATE FEATURES`, `CREATE MODEL`, and the functions that apply them.
//!
//! `features` fits a TRANSFORM by running ordinary queries through the [`Host`]. The result is a `recipe` of SQL
//! expressions and lookup tables, which is applied as an ordinary plan. `model` trains on such features and predicts,
//! calling the library through `xgboost`. `description` stores both in a folder and opens them again.
//!
//! This crate depends on `swathe-core` and `swathe-table`.

mod description;
mod features;
mod hashes;
mod host;
mod model;
mod recipe;
mod xgboost;

pub use description::Stored;
pub use features::{Fit, create_features, quantiles};
pub use hashes::{Split, split};
pub use host::{ExpressionBinder, Host};
pub use model::{Launcher, ModelOptions, Scoring, Training, create_model, serve_if_rank};
pub use xgboost::{OpenTunnel, found as find_xgboost};

/// Returns the SQL functions that the client and every worker must register.
pub fn functions() -> Vec<std::sync::Arc<datafusion::logical_expr::ScalarUDF>> {
    hashes::functions().into_iter().chain(model::functions()).map(std::sync::Arc::new).collect()
}
