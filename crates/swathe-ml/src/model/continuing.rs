//! `continue_from`: more trees for a stored model, from new rows. Its features, label and objective stay as they are.

use datafusion::common::plan_err;
use datafusion::error::Result;
use swathe_table::{read_file, write_file};
use tokio::task::block_in_place;

use super::ModelOptions;
use super::boosters::check_version;
use super::orders::{Checkpoint, Outcome};
use crate::description::BOOSTER;
use crate::{Fit, Stored};

/// The options that a booster cannot change once it has trees.
const KEPT_OPTIONS: [&str; 5] = ["objective", "num_class", "base_score", "booster", "num_parallel_tree"];

/// Opens the model that `options` continue, if any, and gives them its settings as defaults.
pub(super) fn open(fit: &Fit, options: &mut ModelOptions) -> Result<Option<Stored>> {
    let Some(stored) = options.continues.as_deref().map(Stored::open).transpose()? else { return Ok(None) };
    let (model, location) = (stored.model()?, &stored.location);
    check_version(&format!("{}/{BOOSTER}", stored.files), model.xgboost)?;
    if !fit.transform.is_empty() {
        return plan_err!("a model that is continued keeps the features of '{location}'; leave out TRANSFORM");
    }
    if let Some((given, own)) =
        options.label.as_ref().zip(model.label_name.as_ref()).filter(|(a, b)| a.to_lowercase() != b.to_lowercase())
    {
        return plan_err!("'{location}' predicts \"{own}\", and cannot go on with the label \"{given}\"");
    }
    options.label = model.label_name.clone().or(options.label.take()).or(Some(model.label.clone()));
    options.group = options.group.take().or(model.group.clone());
    let own = |name: &str| model.settings.iter().find(|(own, _)| own == name).map(|(_, value)| value.as_str());
    let is_changed =
        |name: &&str| options.setting(name).is_some_and(|given| given != own(name).unwrap_or(&model.objective));
    if let Some(name) = KEPT_OPTIONS.into_iter().find(is_changed) {
        return plan_err!("a model that is continued keeps its {name}; leave that option out");
    }
    let is_given =
        |name: &String| options.setting(name).is_some() || options.searched.iter().any(|(own, _)| own == name);
    let inherited =
        Vec::from_iter(model.settings.iter().filter(|(name, _)| name != "device" && !is_given(name)).cloned());
    options.settings.extend(inherited);
    Ok(Some(stored))
}

/// The stored booster as a checkpoint in `scratch`. Training removes a checkpoint once it has a later one.
pub(super) fn checkpoint(stored: &Stored, scratch: &str) -> Result<Checkpoint> {
    let (file, made) = (format!("{}.ubj", uuid::Uuid::new_v4().simple()), stored.model()?.rounds);
    block_in_place(|| write_file(&format!("{scratch}/{file}"), read_file(&format!("{}/{BOOSTER}", stored.files))?))?;
    Ok(Checkpoint { file, made, best: Outcome { rounds: made, ..Outcome::default() }, best_score: None })
}
