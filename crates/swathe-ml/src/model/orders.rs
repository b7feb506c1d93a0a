//! What the client tells a rank, and what a rank tells the client.

use std::ops::Range;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use swathe_core::Error;

use crate::xgboost::{Peer, Version};

/// The Parquet files that one rank reads, each with a range of rows. Their columns are the features, the label, and any
/// weight and group.
pub(super) type RankInput = Vec<(String, Range<u64>)>;

#[derive(Serialize, Deserialize)]
pub(super) enum Orders {
    /// Answered by `Ready`, if the library is there and takes these settings.
    Check(Vec<(String, String)>),
    Train(Box<Train>),
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Train {
    pub rank: usize,
    pub ranks: usize,
    pub network: Network,
    /// The connection details that rank 0 reported.
    pub tracker: Option<Value>,
    pub training: RankInput,
    pub validation: RankInput,
    pub categorical: Vec<bool>,
    /// The features' names, for the booster's file.
    pub names: Vec<String>,
    pub settings: Vec<(String, String)>,
    pub max_bin: usize,
    /// The metric, if it is one that XGBoost would compute wrongly over several ranks: `auc` or `aucpr`.
    pub area_metric: Option<String>,
    pub rounds: usize,
    pub early_stopping_rounds: Option<usize>,
    /// The folder in which the first rank writes checkpoints and the booster.
    pub scratch: String,
    /// Where to go on from: a stored model, or after a loss a checkpoint.
    pub resumes: Option<Checkpoint>,
}

/// A booster that is part way through its training.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Checkpoint {
    /// Its name in the scratch folder.
    pub file: String,
    /// The rounds that have finished.
    pub made: usize,
    /// The best of them, and its score, if any was finite.
    pub best: Outcome,
    pub best_score: Option<f64>,
}

/// How ranks reach one another.
#[derive(Clone, Serialize, Deserialize)]
pub(super) enum Network {
    /// There is one rank.
    None,
    /// By Unix sockets, and through their workers. This lists every rank.
    Private(Vec<Peer>),
    /// By XGBoost's own TCP ports, which admit anyone. This is the host of rank 0.
    Open(String),
}

/// What a rank at some site can do.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Abilities {
    pub xgboost: Version,
    pub has_cuda: bool,
    pub has_nccl: bool,
    /// Its parent's scratch folder, if it runs in a process of its own, as it must to have peers.
    pub scratch: Option<PathBuf>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) enum Report {
    Ready(Abilities),
    Tracker(Value),
    /// How many rounds have finished, and the latest metric.
    Round(usize, Option<String>),
    Checkpoint(Checkpoint),
    Warning(String),
    Done(Outcome),
    Failed(Error),
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Outcome {
    pub rows: u64,
    /// How many rounds the model keeps. `metric` was measured after the last of them.
    pub rounds: usize,
    pub metric: Option<String>,
    /// The name and value of that metric, if it is finite.
    pub score: Option<(String, f64)>,
    pub splits: Vec<f64>,
    pub total_gain: Vec<f64>,
    /// The booster's name in the scratch folder.
    pub file: String,
}

/// The prefixes of the metrics for which a higher value is better.
const MAXIMISED_METRICS: [&str; 5] = ["auc", "map", "ndcg", "pre", "ams"];

/// The value of a metric, negated if a lower one is better.
pub(super) fn goodness(metric: &str, value: f64) -> f64 {
    if metric != "mape" && MAXIMISED_METRICS.iter().any(|start| metric.starts_with(start)) { value } else { -value }
}
