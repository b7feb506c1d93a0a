//! Features that are learned from a whole table, and then applied to any rows one by one.

mod apply;
mod calls;
mod fit;
mod learn;
mod quantiles;

use std::collections::BTreeMap;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::{ScalarValue, plan_datafusion_err};
use datafusion::error::Result;
use datafusion::logical_expr::LogicalPlan;
use datafusion::sql::sqlparser::ast::SelectItem;
use serde::{Deserialize, Serialize};

pub(crate) use apply::Applied;
pub(crate) use fit::{Fitter, Role};

pub use quantiles::quantiles;

use crate::{Host, description};

/// Starts the name of every step.
const STEP: &str = "__f";
/// The step that gives each training row a number from 0 up to 1, from which its fold comes.
const DRAW: &str = "__f_draw";

/// How features are made. It is SQL over the input's columns and its own steps, each named in double quotes.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Recipe {
    pub outputs: Vec<Output>,
    pub steps: BTreeMap<String, Step>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Output {
    pub name: String,
    pub sql: String,
    /// How many codes it has, if it is a `categorify`.
    pub codes: Option<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Step {
    Value(String),
    /// An Arrow type, and a value as text. What is learned from rows never becomes SQL.
    Constant(String, Option<String>),
    /// A table named for the step, joined on its columns `k0`, `k1`… Its column `c` is `"step.c"`.
    Lookup(Vec<String>),
    /// For the rows that were fitted, and for any others.
    Either(String, String),
    /// From these columns. With `numbered`, rows that are alike in all of them are told apart.
    Draw {
        columns: Vec<String>,
        numbered: bool,
    },
}

impl Step {
    fn constant(value: &ScalarValue) -> Result<Self> {
        let text = value.cast_to(&DataType::Utf8)?;
        Ok(Self::Constant(value.data_type().to_string(), text.try_as_str().flatten().map(str::to_string)))
    }

    fn number(value: Option<f64>) -> Self {
        Self::Constant(DataType::Float64.to_string(), value.map(|value| format!("{value:?}")))
    }
}

fn constant_value(data_type: &str, text: &Option<String>) -> Result<ScalarValue> {
    let data_type = data_type.parse().map_err(|_| plan_datafusion_err!("there is no type {data_type}"))?;
    ScalarValue::Utf8(text.clone()).cast_to(&data_type)
}

/// The steps that `sql` names.
fn steps_in(sql: &str) -> impl Iterator<Item = &str> {
    sql.split('"').filter(|part| part.starts_with(STEP)).filter_map(|name| name.split('.').next())
}

/// What `CREATE FEATURES` and `CREATE MODEL` share.
#[derive(Clone, Debug)]
pub struct Fit {
    /// Where the result is stored.
    pub target: String,
    /// `OR REPLACE`.
    pub replaces: bool,
    /// The list of `TRANSFORM`. With none, every column is taken as it is.
    pub transform: Vec<SelectItem>,
    /// What is learned from.
    pub rows: LogicalPlan,
}

/// Gives how many features there are.
pub async fn create_features(host: &dyn Host, fit: Fit) -> Result<usize> {
    let bundle = description::begin(&fit.target, fit.replaces, false)?;
    let recipe = Fitter::run(host, &bundle, &fit, &|_| Role::Plain).await?.recipe;
    let count = recipe.outputs.len();
    description::commit(bundle, recipe, None).map(|()| count)
}
