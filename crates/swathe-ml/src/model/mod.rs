//! Trains XGBoost models and predicts with them.
//!
//! On the client, `train` chooses the `columns`, and `staging` stores those of the training rows by an ordinary write.
//! `narrowing` decides how each becomes a 32-bit float. `gang` then starts one rank on each worker, and exchanges the
//! messages in `orders` with them. `launcher` gives each rank a process, in which `rank` streams its share of the files
//! into XGBoost, and measures the `auc` of all ranks' rows. No row passes through the client.
//!
//! `trainer` may train on the stored rows many times, to choose options. `continuing` starts from a stored model.
//!
//! `scoring` and `contributions` apply a stored model as functions in an ordinary plan, and `evaluation` measures it.

mod auc;
mod boosters;
mod columns;
mod continuing;
mod contributions;
mod edges;
mod evaluation;
mod gang;
mod labels;
mod launcher;
mod narrowing;
mod options;
mod orders;
mod rank;
mod scoring;
mod staging;
mod team;
mod train;
mod trainer;

pub use launcher::{Launcher, serve_if_rank};
pub use options::ModelOptions;
pub use scoring::Scoring;
pub use train::{Training, create_model};

pub(crate) fn functions() -> impl Iterator<Item = datafusion::logical_expr::ScalarUDF> {
    scoring::functions().into_iter().chain([edges::function(), contributions::function()])
}
