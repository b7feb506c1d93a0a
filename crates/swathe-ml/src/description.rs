//! The stored description of features and models. `docs/models.md` describes the format.

use datafusion::common::plan_datafusion_err;
use datafusion::error::Result;
use serde::{Deserialize, Serialize};
use swathe_core::{fail, failure};
use swathe_table::Bundle;
use tokio::task::block_in_place;

use crate::recipe::Recipe;
use crate::xgboost::Version;

/// The latest format. A description has the earliest one whose readers would get it right.
const VERSION: u64 = 3;

#[derive(Serialize, Deserialize)]
pub(crate) struct Description {
    version: u64,
    pub features: Recipe,
    pub model: Option<Model>,
}

/// The name of the file that holds XGBoost's trees.
pub(crate) const BOOSTER: &str = "model.ubj";

/// What is stored of a model, beside its features and its booster.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Model {
    pub objective: String,
    /// The label, the group and the features are SQL over the recipe. The features are in the booster's order.
    pub label: String,
    /// What was subtracted from the labels, and so is added to the booster's predictions.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub label_offset: Option<f64>,
    /// The name that the option `label` gave.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub label_name: Option<String>,
    /// For a label of text, its values in order. The booster knows them by their positions.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub classes: Vec<String>,
    pub group: Option<String>,
    pub features: Vec<Feature>,
    /// All the settings that XGBoost was given.
    pub settings: Vec<(String, String)>,
    pub rounds: usize,
    /// How many rows each rank trained on.
    pub rank_rows: Vec<u64>,
    /// The version that trained it. Swathe 0.1.0 left this to the booster's own file.
    pub xgboost: Option<Version>,
    /// What was tried before it was trained, the best first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub trials: Vec<Trial>,
}

/// How one choice of options did on rows that it was not trained on.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Trial {
    pub options: String,
    pub metric: String,
    /// One for each fold.
    pub scores: Vec<f64>,
    /// The mean over the folds of the rounds that were kept.
    pub rounds: usize,
}

impl Trial {
    pub fn mean(&self) -> f64 {
        self.scores.iter().sum::<f64>() / self.scores.len() as f64
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Feature {
    pub name: String,
    pub sql: String,
    /// These repeat what `sql` does to a large value, for other programs that load the booster.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub offset: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub edges: Vec<f64>,
    pub categorical: bool,
    pub splits: u64,
    pub total_gain: f64,
}

/// Features or a model that were created earlier.
pub struct Stored {
    pub(crate) location: String,
    pub(crate) description: Description,
    /// The folder that holds its lookup tables and its booster.
    pub(crate) files: String,
}

pub(crate) fn commit(bundle: Bundle, features: Recipe, model: Option<Model>) -> Result<()> {
    let exported = model.as_ref().map(|_| BOOSTER);
    let version = match &model {
        Some(model) if !model.classes.is_empty() => 3,
        Some(model) if model.label_offset.is_some() || model.features.iter().any(|one| !one.edges.is_empty()) => 2,
        _ => 1,
    };
    block_in_place(|| bundle.commit(serde_json::json!(Description { version, features, model }), exported))
}

/// Starts a write to `location`. Features may not replace a model, and a model may not replace features.
pub(crate) fn begin(location: &str, replaces: bool, is_model: bool) -> Result<Bundle> {
    block_in_place(|| {
        if replaces
            && let Ok(Some((found, _))) = Bundle::open(location)
            && found["model"].is_null() == is_model
        {
            return fail!(
                AlreadyExists,
                "'{location}' holds {}; use another path",
                if is_model { "features" } else { "a model" }
            );
        }
        Bundle::begin(location, replaces)
    })
}

impl Stored {
    /// Reads the description of the features or model at `location`.
    pub fn open(location: &str) -> Result<Self> {
        let Some((description, files)) = block_in_place(|| Bundle::open(location))? else {
            return fail!(
                NotFound,
                "there are no features or model at '{location}'; CREATE FEATURES and CREATE MODEL make them"
            );
        };
        if let Some(version) = description["version"].as_u64().filter(|version| *version > VERSION) {
            return fail!(Unsupported, "'{location}' has format version {version}; upgrade Swathe");
        }
        let description = serde_json::from_value(description)
            .map_err(|error| failure!(BadData, "'{location}' is damaged: {error}"))?;
        Ok(Self { location: location.to_string(), description, files })
    }

    /// The model's booster, in XGBoost's UBJSON format.
    pub fn booster(&self) -> Result<Vec<u8>> {
        self.model()?;
        Ok(block_in_place(|| swathe_table::read_file(&format!("{}/{BOOSTER}", self.files)))?.to_vec())
    }

    pub(crate) fn model(&self) -> Result<&Model> {
        let location = &self.location;
        self.description
            .model
            .as_ref()
            .ok_or_else(|| plan_datafusion_err!("'{location}' holds features, and no model; use transform"))
    }
}
