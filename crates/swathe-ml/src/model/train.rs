//! `CREATE MODEL`, as the client carries it out.

use datafusion::common::plan_err;
use datafusion::error::Result;
use datafusion::logical_expr::LogicalPlan;
use datafusion::sql::sqlparser::ast::SelectItem;
use swathe_table::{read_file, write_file};
use tokio::task::block_in_place;

use super::ModelOptions;
use super::columns::Columns;
use super::continuing;
use super::narrowing::Narrowing;
use super::orders::Outcome;
use super::staging::Staging;
use super::team::{StagedRows, Team};
use super::trainer::Trainer;
use crate::description::{BOOSTER, Feature, Model};
use crate::features::{AppliedRecipe, Fitter, OutputRole};
use crate::{Fit, Host, Stored, description};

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
    let earlier = continuing::open(&fit, &mut options)?;
    set_defaults(&mut options, &fit, validation.is_some())?;
    check_options(&options, validation.is_some())?;
    let bundle = description::begin(&fit.target, fit.replaces, true)?;
    let team = gather(host, &mut options, wants_gpu).await?;

    let old = earlier.as_ref().map(Stored::model).transpose()?;
    let (fitter, columns) = match earlier.as_ref().zip(old) {
        Some((stored, model)) => {
            let fitter = Fitter::like(host, &bundle, stored, fit.rows.clone()).await?;
            let columns = Columns::like(model, &fitter, &options).await?;
            (fitter, columns)
        }
        None => {
            let special = Vec::from_iter(
                [&options.label, &options.weight, &options.group].into_iter().flatten().map(|name| name.to_lowercase()),
            );
            let role = |name: &str| {
                if special.contains(&name.to_lowercase()) { OutputRole::Plain } else { OutputRole::Feature }
            };
            let mut fitter = Fitter::run(host, &bundle, &fit, &role).await?;
            let columns = Columns::of(&mut fitter, &options).await?;
            (fitter, columns)
        }
    };

    let staging =
        Staging { host, options: &options, columns: &columns, scratch: bundle.scratch(), ranks: team.sites.len() };
    let training = staging.write(fitter.select(&columns.staged()).await?, "training").await?;
    let features = staging.narrowings(&training).await?;
    let label =
        old.map_or_else(|| Narrowing::of_label(training.label, &options), |old| Ok(Narrowing::by(old.label_offset)))?;
    let trained = staging.files(&training, &features, &label).await?;
    let (mut validated, mut greatest) = (Vec::new(), training.label.1);
    if let Some(rows) = validation {
        let (state, files, staged) = (host.state(), bundle.files(), columns.staged());
        let rows = AppliedRecipe::select(&state, &fitter.recipe, &files, rows, false, &staged).await?;
        let validation = staging.write(rows, "validation").await?;
        (validated, greatest) =
            (staging.files(&validation, &features, &label).await?, greatest.max(validation.label.1));
    }
    let rows = StagedRows { training: trained, validation: validated, whole_files: options.group.is_some() };
    if lacks_class_count(&options) {
        options.settings.push(("num_class".into(), (greatest.round().max(1.0) + 1.0).to_string()));
    }

    let mut model = old.cloned().unwrap_or_else(|| describe(&columns, features, &label, &options));
    let trainer = Trainer { host, team: &team, model: &model, earlier: earlier.as_ref(), scratch: bundle.scratch() };
    let (trials, options) = trainer.search(options, &rows).await?;
    let (settings, (outcomes, warnings)) = (trainer.settings(&options)?, trainer.train(&options, &rows).await?);
    let booster = format!("{}/{}", bundle.scratch(), outcomes[0].file);
    block_in_place(|| write_file(&format!("{}/{BOOSTER}", bundle.files()), read_file(&booster)?))?;

    (model.settings, model.trials, model.xgboost) = (settings, trials, Some(team.abilities[0].xgboost));
    (model.rounds, model.rank_rows) = (outcomes[0].rounds, outcomes.iter().map(|outcome| outcome.rows).collect());
    for ((feature, splits), gain) in model.features.iter_mut().zip(&outcomes[0].splits).zip(&outcomes[0].total_gain) {
        (feature.splits, feature.total_gain) = (*splits as u64, *gain);
    }
    let (rows, mut summary) = (model.rank_rows.iter().sum(), summary_of(&model, &fit.target, &outcomes[0]));
    summary.extend(warnings.iter().map(|warning| format!("\nwarning: {warning}")));
    description::commit(bundle, fitter.recipe, Some(model)).map(|()| (rows, summary))
}

fn summary_of(model: &Model, target: &str, outcome: &Outcome) -> String {
    let (rows, ranks) = (model.rank_rows.iter().sum::<u64>(), model.rank_rows.len());
    let (features, rounds) = (model.features.len(), model.rounds);
    let mut summary =
        format!("created model '{target}' from {rows} rows: ranks={ranks}, features={features}, rounds={rounds}");
    summary.extend(outcome.metric.iter().map(|metric| format!(", {metric}")));
    if let Some(best) = model.trials.first() {
        summary += &format!("\nheld-out {} {:.5}", best.metric, best.mean());
        summary.extend(
            (model.trials.len() > 1).then(|| format!(" with {}, the best of {}", best.options, model.trials.len())),
        );
    }
    summary
}

fn lacks_class_count(options: &ModelOptions) -> bool {
    options.objective().starts_with("multi:") && options.setting("num_class").is_none()
}

/// Finds the workers that train, and has XGBoost check every value of the options before any row is read.
async fn gather(host: &dyn Host, options: &mut ModelOptions, wants_gpu: bool) -> Result<Team> {
    let longest = options.searched.iter().map(|(_, values)| values.len()).max().unwrap_or(1);
    let check = async |position: usize| {
        let mut trial = options.clone();
        options.searched.iter().try_for_each(|(name, values)| trial.set(name, &values[position % values.len()]))?;
        trial.settings.extend(lacks_class_count(options).then(|| ("num_class".into(), "2".into())));
        Team::gather(host, trial.settings, options.needs_one_rank()).await
    };
    let team = check(0).await?;
    for position in 1..longest {
        check(position).await?;
    }
    if options.cuda.unwrap_or(wants_gpu) {
        match team.why_no_cuda() {
            Some(reason) => host.fall_back(format!("XGBoost: {reason}"))?,
            None => options.settings.push(("device".into(), "cuda".into())),
        }
    }
    Ok(team)
}

/// A label of text is a class, and a search with no validation rows needs folds.
fn set_defaults(options: &mut ModelOptions, fit: &Fit, has_validation: bool) -> Result<()> {
    let is_label = |name: &str| options.label.as_ref().is_some_and(|label| label.to_lowercase() == name.to_lowercase());
    let is_text =
        fit.rows.schema().fields().iter().any(|field| is_label(field.name()) && field.data_type().is_string());
    let is_renamed = fit
        .transform
        .iter()
        .any(|item| matches!(item, SelectItem::ExprWithAlias { alias, .. } if is_label(&alias.value)));
    if is_text && !is_renamed && options.continues.is_none() && options.setting("objective").is_none() {
        options.set("objective", "multi:softmax")?;
    }
    options.folds = options.folds.or((!options.searched.is_empty() && !has_validation).then_some(5));
    Ok(())
}

fn check_options(options: &ModelOptions, has_validation: bool) -> Result<()> {
    match options.objective() {
        _ if options.label.is_none() => plan_err!("a model needs the column to predict; give OPTIONS (label = 'name')"),
        _ if options.early_stopping_rounds.is_some() && !has_validation && options.folds.is_none() => {
            plan_err!("early_stopping_rounds needs rows to judge by; give validation = (SELECT ...), or folds = 5")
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
fn describe(columns: &Columns, features: Vec<Narrowing>, label: &Narrowing, options: &ModelOptions) -> Model {
    let features = columns.features.iter().zip(features).map(|(column, narrowing)| Feature {
        name: column.name.clone(),
        sql: narrowing.sql(&column.sql),
        offset: narrowing.offset_text(),
        edges: narrowing.edges,
        categorical: column.categorical,
        splits: 0,
        total_gain: 0.0,
    });
    Model {
        objective: options.objective().to_string(),
        label: columns.label.clone(),
        label_offset: label.offset,
        label_name: options.label.clone(),
        classes: columns.classes.clone(),
        group: columns.group.clone(),
        features: features.collect(),
        settings: Vec::new(),
        rounds: 0,
        rank_rows: Vec::new(),
        xgboost: None,
        trials: Vec::new(),
    }
}
