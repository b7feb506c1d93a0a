//! Trains on rows that have been stored for the ranks. A search over options trains on the same files for every trial, so
//! the user's query is run only once.

use std::collections::HashSet;

use datafusion::common::{exec_err, plan_err};
use datafusion::error::Result;

use super::orders::{Network, Outcome, Train, goodness};
use super::staging::is_in_fold;
use super::team::{StagedRows, Team};
use super::{ModelOptions, continuing};
use crate::description::{Feature, Model, Trial};
use crate::{Host, Stored};

pub(super) struct Trainer<'a> {
    pub host: &'a dyn Host,
    pub team: &'a Team,
    pub model: &'a Model,
    /// The model that is continued.
    pub earlier: Option<&'a Stored>,
    pub scratch: String,
}

impl Trainer<'_> {
    /// What XGBoost is given. A `base_score` is shifted with the label, as that of a stored model is already.
    pub fn settings(&self, options: &ModelOptions) -> Result<Vec<(String, String)>> {
        let (mut settings, offset) =
            (options.settings.clone(), self.model.label_offset.filter(|_| self.earlier.is_none()));
        if let Some((offset, (_, score))) = offset.zip(settings.iter_mut().find(|(name, _)| name == "base_score")) {
            let Ok(given) = score.trim_matches(['[', ']']).parse::<f64>() else {
                return plan_err!("the option base_score is '{score}', and must be one number");
            };
            *score = (given - offset).to_string();
        }
        Ok(settings)
    }

    /// Gives each rank's outcome, and the warnings.
    pub async fn train(&self, options: &ModelOptions, rows: &StagedRows) -> Result<(Vec<Outcome>, Vec<String>)> {
        // With groups, an area is a mean over groups, which XGBoost gets right.
        let area_metric =
            options.metric().filter(|metric| ["auc", "aucpr"].contains(metric) && options.group.is_none());
        let common = Train {
            rank: 0,
            ranks: 1,
            network: Network::None,
            tracker: None,
            training: Vec::new(),
            validation: Vec::new(),
            categorical: self.model.features.iter().map(|feature| feature.categorical).collect(),
            names: booster_names(self.model),
            settings: self.settings(options)?,
            max_bin: options.max_bin(),
            area_metric: area_metric.map(String::from),
            rounds: self.model.rounds + options.rounds,
            early_stopping_rounds: options.early_stopping_rounds,
            scratch: self.scratch.clone(),
            resumes: self.earlier.map(|stored| continuing::checkpoint(stored, &self.scratch)).transpose()?,
        };
        self.team.train(self.host, &common, rows).await
    }

    /// The trials that `options` ask for, with the best first, and the options to train with.
    pub async fn search(&self, options: ModelOptions, rows: &StagedRows) -> Result<(Vec<Trial>, ModelOptions)> {
        if options.folds.is_none() && options.searched.is_empty() {
            return Ok((Vec::new(), options));
        }
        let (splits, mut trials) = (splits(rows, options.folds)?, Vec::new());
        for (words, candidate) in options.candidates()? {
            let mut outcomes = Vec::new();
            for split in &splits {
                outcomes.push(self.train(&candidate, split).await?.0.swap_remove(0));
            }
            trials.push((trial(words, &outcomes, self.model.rounds)?, candidate));
        }
        // Of equal ones, the one that was listed first stays first.
        let score = |trial: &Trial| goodness(&trial.metric, trial.mean());
        trials.sort_by(|(a, _), (b, _)| score(b).total_cmp(&score(a)));
        let mut best = trials[0].1.clone();
        if rows.validation.is_empty() {
            (best.rounds, best.early_stopping_rounds) = (trials[0].0.rounds.max(1), None);
        }
        Ok((trials.into_iter().map(|(trial, _)| trial).collect(), best))
    }
}

/// Python's package takes no name with `[`, `]` or `<` in it, and none twice.
fn booster_names(model: &Model) -> Vec<String> {
    let mut taken = HashSet::new();
    let name = |feature: &Feature| {
        let mut name = feature.name.replace(['[', ']', '<', '\0'], "_");
        while !taken.insert(name.clone()) {
            name.push('_');
        }
        name
    };
    model.features.iter().map(name).collect()
}

/// The rows of each trial of one candidate: each fold in turn is held out, or else the validation rows judge.
fn splits(rows: &StagedRows, folds: Option<usize>) -> Result<Vec<StagedRows>> {
    let Some(folds) = folds else { return Ok(vec![rows.clone()]) };
    let split = |fold: usize| {
        let (validation, training): (Vec<_>, Vec<_>) =
            rows.training.iter().cloned().partition(|(file, _)| is_in_fold(file, fold));
        if validation.is_empty() || training.is_empty() {
            return plan_err!("there are too few rows for {folds} folds, and one is empty");
        }
        Ok(StagedRows { training, validation, whole_files: rows.whole_files })
    };
    (0..folds).map(split).collect()
}

/// How a candidate did, from its outcome on each split. `earlier` rounds were those of a model that it continues.
fn trial(options: String, outcomes: &[Outcome], earlier: usize) -> Result<Trial> {
    let Some(scores) = outcomes.iter().map(|outcome| outcome.score.clone()).collect::<Option<Vec<_>>>() else {
        return exec_err!(
            "a fold has no finite metric; an AUC needs rows of every class. Use fewer folds, or another eval_metric"
        );
    };
    let rounds = outcomes.iter().map(|outcome| outcome.rounds - earlier).sum::<usize>().div_ceil(outcomes.len());
    Ok(Trial {
        options,
        metric: scores[0].0.clone(),
        scores: scores.into_iter().map(|(_, score)| score).collect(),
        rounds,
    })
}
