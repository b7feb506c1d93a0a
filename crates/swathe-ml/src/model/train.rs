//! `CREATE MODEL`, as the client carries it out.

use datafusion::common::plan_err;
use datafusion::error::Result;
use datafusion::logical_expr::LogicalPlan;
use swathe_table::{read_file, write_file};
use tokio::task::block_in_place;

use super::ModelOptions;
use super::columns::Columns;
use super::narrowing::Narrowing;
use super::orders::{Network, Train};
use super::staging::Staging;
use super::team::{StagedRows, Team};
use crate::description::{BOOSTER, Feature, Model};
use crate::features::{AppliedRecipe, Fitter, OutputRole};
use crate::{Fit, Host, description};

/// A `CREATE MODEL`.
#[derive(Clone, Debug)]
pub struct Training {
    /// Its features and rows.
    pub fit: Fit,
    /// Its options.
    pub options: ModelOptions,
    /// Rows like those of `fit`, on which the metric is measured.
    pub validation: Option<LogicalPlan>,
    /// Whether the session demands a GPU.
    pub wants_gpu: bool,
}

/// Trains and stores a model. Returns the number of training rows, and a summary for the user.
pub async fn create_model(host: &dyn Host, training: Training) -> Result<(u64, String)> {
    let Training { fit, mut options, validation, wants_gpu } = training;
    check_options(&options, validation.is_some())?;
    let bundle = description::begin(&fit.target, fit.replaces, true)?;
    let counts_classes = options.objective().starts_with("multi:") && options.setting("num_class").is_none();
    let trial =
        options.settings.iter().cloned().chain(counts_classes.then(|| ("num_class".into(), "2".into()))).collect();
    let team = Team::gather(host, trial, options.needs_one_rank()).await?;
    if options.cuda.unwrap_or(wants_gpu) {
        match team.why_no_cuda() {
            Some(reason) => host.fall_back(format!("XGBoost: {reason}"))?,
            None => options.settings.push(("device".into(), "cuda".into())),
        }
    }

    let special: Vec<_> = [&options.label, &options.weight, &options.group].into_iter().flatten().collect();
    let role = |name: &str| {
        if special.iter().any(|special| special.to_lowercase() == name.to_lowercase()) {
            OutputRole::Plain
        } else {
            OutputRole::Feature
        }
    };
    let fitter = Fitter::run(host, &bundle, &fit, &role).await?;
    let columns = Columns::of(&fitter, &options).await?;

    let staging =
        Staging { host, options: &options, columns: &columns, scratch: bundle.scratch(), ranks: team.sites.len() };
    let training = staging.write(fitter.select(&columns.staged()).await?, "training").await?;
    let (features, label) = (staging.narrowings(&training).await?, Narrowing::of_label(training.label, &options)?);
    let trained = staging.files(&training, &features, &label).await?;
    let (mut validated, mut greatest) = (Vec::new(), training.label.1);
    if let Some(rows) = validation {
        let (state, files, staged) = (host.state(), bundle.files(), columns.staged());
        let rows = AppliedRecipe::select(&state, &fitter.recipe, &files, rows, false, &staged).await?;
        let validation = staging.write(rows, "validation").await?;
        (validated, greatest) =
            (staging.files(&validation, &features, &label).await?, greatest.max(validation.label.1));
    }
    let mut model = describe(&columns, features, &label, &options)?;
    model.xgboost = Some(team.abilities[0].xgboost);
    model.settings.extend(counts_classes.then(|| ("num_class".into(), (greatest.round().max(1.0) + 1.0).to_string())));

    // With groups, an area is a mean over groups, which XGBoost gets right.
    let area_metric = options.metric().filter(|metric| ["auc", "aucpr"].contains(metric) && options.group.is_none());
    let common = Train {
        rank: 0,
        ranks: 1,
        network: Network::None,
        tracker: None,
        training: Vec::new(),
        validation: Vec::new(),
        categorical: model.features.iter().map(|feature| feature.categorical).collect(),
        settings: model.settings.clone(),
        max_bin: options.max_bin(),
        area_metric: area_metric.map(String::from),
        rounds: options.rounds,
        early_stopping_rounds: options.early_stopping_rounds,
        scratch: bundle.scratch(),
        resumes: None,
    };
    let rows = StagedRows { training: trained, validation: validated, whole_files: options.group.is_some() };
    let (outcomes, warnings) = team.train(host, &common, &rows).await?;
    let (booster, ranks) = (format!("{}/{}", common.scratch, outcomes[0].file), outcomes.len());
    block_in_place(|| write_file(&format!("{}/{BOOSTER}", bundle.files()), read_file(&booster)?))?;

    (model.rounds, model.rank_rows) = (outcomes[0].rounds, outcomes.iter().map(|outcome| outcome.rows).collect());
    for ((feature, splits), gain) in model.features.iter_mut().zip(&outcomes[0].splits).zip(&outcomes[0].total_gain) {
        (feature.splits, feature.total_gain) = (*splits as u64, *gain);
    }
    let rows = model.rank_rows.iter().sum();
    let mut summary = format!(
        "created model '{}' from {rows} rows: ranks={ranks}, features={}, rounds={}",
        fit.target,
        model.features.len(),
        model.rounds
    );
    summary.extend(outcomes[0].metric.iter().map(|metric| format!(", {metric}")));
    summary.extend(warnings.iter().map(|warning| format!("\nwarning: {warning}")));
    let recipe = fitter.recipe;
    description::commit(bundle, recipe, Some(model)).map(|()| (rows, summary))
}

fn check_options(options: &ModelOptions, has_validation: bool) -> Result<()> {
    match options.objective() {
        _ if options.label.is_none() => plan_err!("a model needs the column to predict; give OPTIONS (label = 'name')"),
        _ if options.early_stopping_rounds.is_some() && !has_validation => {
            plan_err!("early_stopping_rounds needs rows to judge by; give validation = (SELECT ...)")
        }
        objective if objective.starts_with("rank:") != options.group.is_some() => {
            plan_err!("a rank: objective and qid = 'column', which says what each row is ranked among, go together")
        }
        "survival:aft" => plan_err!("survival:aft needs two labels, and a model has one"),
        _ if options.setting("quantile_alpha").is_some_and(|alpha| alpha.contains(',')) => {
            plan_err!("a model predicts one quantile; train one for each")
        }
        _ => Ok(()),
    }
}

/// The model's description, before it is trained.
fn describe(columns: &Columns, features: Vec<Narrowing>, label: &Narrowing, options: &ModelOptions) -> Result<Model> {
    let features = columns.features.iter().zip(features).map(|(column, narrowing)| Feature {
        name: column.name.clone(),
        sql: narrowing.sql(&column.sql),
        offset: narrowing.offset_text(),
        edges: narrowing.edges,
        categorical: column.categorical,
        splits: 0,
        total_gain: 0.0,
    });
    let mut settings = options.settings.clone();
    if let Some((offset, (_, score))) = label.offset.zip(settings.iter_mut().find(|(name, _)| name == "base_score")) {
        let Ok(given) = score.trim_matches(['[', ']']).parse::<f64>() else {
            return plan_err!("the option base_score is '{score}', and must be one number");
        };
        *score = (given - offset).to_string();
    }
    Ok(Model {
        objective: options.objective().to_string(),
        label: columns.label.clone(),
        label_offset: label.offset,
        group: columns.group.clone(),
        features: features.collect(),
        settings,
        rounds: 0,
        rank_rows: Vec::new(),
        xgboost: None,
    })
}
