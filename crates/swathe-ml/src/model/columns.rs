//! Which columns a model is trained on, and the SQL that gives each as a number.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::plan_err;
use datafusion::error::Result;
use swathe_core::casts::plain_type;
use swathe_table::find_name;

use super::ModelOptions;
use super::labels::MAX_CLASSES;
use crate::description::{Feature, Model};
use crate::features::Fitter;
use crate::host::quoted;

/// XGBoost gives each category a bin in every histogram. A `categorify` with more codes than this is treated as a
/// number, which is the value's rank by frequency.
const MAX_CATEGORIES: u64 = 1024;

/// A feature, with all its digits.
pub(super) struct FeatureColumn {
    pub name: String,
    pub sql: String,
    pub categorical: bool,
}

/// Each is SQL over the recipe.
pub(super) struct Columns {
    pub features: Vec<FeatureColumn>,
    /// A double.
    pub label: String,
    /// The values of a label of text.
    pub classes: Vec<String>,
    pub weight: Option<String>,
    pub group: Option<String>,
}

impl Columns {
    pub async fn of(fitter: &mut Fitter<'_>, options: &ModelOptions) -> Result<Self> {
        let find =
            |option, name: &Option<String>| name.as_ref().map(|name| column_for(fitter, option, name)).transpose();
        let (label, weight, group) =
            (find("label", &options.label)?, find("weight", &options.weight)?, find("qid", &options.group)?);
        let is_taken = |name: &String| [&label, &weight, &group].into_iter().flatten().any(|(taken, _)| taken == name);
        let mut features = Vec::new();
        for output in fitter.recipe.outputs.iter().filter(|output| !is_taken(&output.name)) {
            features.push(FeatureColumn {
                name: output.name.clone(),
                sql: as_number(fitter, &output.name, &output.sql).await?,
                categorical: output.codes.is_some_and(|codes| codes <= MAX_CATEGORIES),
            });
        }
        if features.is_empty() {
            return plan_err!("a model needs a column beside its label");
        }
        let (name, sql) = label.unwrap_or_default();
        let (classes, label) = match plain_type(&fitter.type_of(&sql).await?).is_string() {
            true => text_label(fitter, &name, &sql, options.objective()).await?,
            false => (Vec::new(), format!("CAST({} AS DOUBLE)", as_number(fitter, &name, &sql).await?)),
        };
        Ok(Self {
            features,
            label,
            classes,
            weight: weight_of(fitter, options).await?,
            group: group.map(|(_, sql)| sql),
        })
    }

    /// Those of a model that is continued. Its features are 32-bit floats already.
    pub async fn like(model: &Model, fitter: &Fitter<'_>, options: &ModelOptions) -> Result<Self> {
        let feature = |own: &Feature| FeatureColumn {
            name: own.name.clone(),
            sql: own.sql.clone(),
            categorical: own.categorical,
        };
        let Model { label, classes, group, .. } = model.clone();
        Ok(Self {
            features: model.features.iter().map(feature).collect(),
            label,
            classes,
            weight: weight_of(fitter, options).await?,
            group,
        })
    }

    /// The name and SQL of each column that the ranks read. The features come first, as `f0`, `f1` and so on.
    pub fn staged(&self) -> Vec<(String, String)> {
        let features = self.features.iter().zip(0..).map(|(feature, at)| (format!("f{at}"), feature.sql.clone()));
        let others = [("label", Some(&self.label)), ("weight", self.weight.as_ref()), ("qid", self.group.as_ref())];
        features.chain(others.into_iter().filter_map(|(name, sql)| Some((name.to_string(), sql?.clone())))).collect()
    }
}

/// The name and SQL of the column that an option names: an output of TRANSFORM, or a column of the input that it leaves out.
fn column_for(fitter: &Fitter<'_>, option: &str, name: &str) -> Result<(String, String)> {
    let outputs = &fitter.recipe.outputs;
    let found = find_name(outputs.iter().map(|output| output.name.as_str()), name);
    if let Some(output) = outputs.iter().find(|output| Some(output.name.as_str()) == found) {
        return Ok((output.name.clone(), output.sql.clone()));
    }
    let names = || fitter.rows.schema().fields().iter().map(|field| field.name().as_str());
    match find_name(names(), name) {
        Some(found) => Ok((name.into(), quoted(found))),
        None => plan_err!("{option} is \"{name}\", and the columns are {}", names().collect::<Vec<_>>().join(", ")),
    }
}

async fn as_number(fitter: &Fitter<'_>, name: &str, sql: &str) -> Result<String> {
    match fitter.type_of(sql).await? {
        DataType::Date32 => Ok(format!("CAST({sql} AS INT)")),
        DataType::Boolean | DataType::Null | DataType::Float16 => Ok(format!("CAST({sql} AS FLOAT)")),
        other if other.is_numeric() => Ok(sql.to_string()),
        other => plan_err!(
            "\"{name}\" is {other}, and a model takes numbers; make one of it, as with extract or CASE, or leave it out"
        ),
    }
}

async fn weight_of(fitter: &Fitter<'_>, options: &ModelOptions) -> Result<Option<String>> {
    let Some((name, sql)) = options.weight.as_ref().map(|name| column_for(fitter, "weight", name)).transpose()? else {
        return Ok(None);
    };
    Ok(Some(format!("CAST({} AS FLOAT)", as_number(fitter, &name, &sql).await?)))
}

/// The classes, and the SQL for a row's. Among many classes an unseen one is -1, and so is never predicted. With two, it
/// would be neither positive nor negative, and is an error.
async fn text_label(fitter: &mut Fitter<'_>, name: &str, sql: &str, objective: &str) -> Result<(Vec<String>, String)> {
    let (most, unseen) = match objective.split(':').next() {
        Some("multi") => (MAX_CLASSES as usize, "-1"),
        Some("binary") => (2, "error('a label is neither of the two that the model was trained on')"),
        _ => {
            return plan_err!(
                "the label \"{name}\" is text, and {objective} takes numbers; use multi:softmax, or cast it"
            );
        }
    };
    let (classes, code) = fitter.number_classes(sql, most).await?;
    if let [only] = &classes[..] {
        return plan_err!("the label \"{name}\" is '{only}' in every row, so there is nothing to learn");
    }
    Ok((classes, format!("CASE WHEN {code} IS NOT NULL OR ({sql}) IS NULL THEN {code} ELSE {unseen} END")))
}
