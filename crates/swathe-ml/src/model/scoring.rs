//! `predict`. A prediction is a function of a row, so it runs where the row is.

use std::sync::Arc;

use datafusion::arrow::array::{Float64Array, ListArray, new_empty_array};
use datafusion::arrow::buffer::OffsetBuffer;
use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::common::{exec_err, plan_err};
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::functions_nested::expr_fn::{array_element, array_max, array_position, make_array};
use datafusion::logical_expr::{
    ColumnarValue, Expr, LogicalPlan, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility, cast, ident,
    lit, when,
};

use super::boosters::booster_and_rows;
use super::contributions;
use crate::Stored;
use crate::description::{BOOSTER, Model};
use crate::features::{AppliedRecipe, kept_columns};
use crate::hashes::with_columns;

/// `xgboost_predict(file, version, feature, ...)`, where the version of XGBoost may be unknown. With `by_class`, it gives a list.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Predict {
    by_class: bool,
    signature: Signature,
}

fn function(by_class: bool) -> ScalarUDF {
    // Volatile only so that the planner neither copies it into a filter nor runs it on the client.
    Predict { by_class, signature: Signature::variadic_any(Volatility::Volatile) }.into()
}

pub(super) fn functions() -> [ScalarUDF; 2] {
    [false, true].map(function)
}

impl ScalarUDFImpl for Predict {
    fn name(&self) -> &str {
        if self.by_class { "xgboost_predict_classes" } else { "xgboost_predict" }
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        if types.len() < 3 || types[2..].iter().any(|data_type| *data_type != DataType::Float32) {
            return plan_err!("{} is for the planner's own use; use predict('model', table)", self.name());
        }
        Ok(if self.by_class { DataType::new_list(DataType::Float64, true) } else { DataType::Float64 })
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let rows = call.number_rows;
        if rows == 0 {
            return Ok(ColumnarValue::Array(new_empty_array(call.return_type())));
        }
        let (booster, features, width) = booster_and_rows(&call.args, rows)?;
        let found = booster.predict(&features, width)?;
        let (each, values) =
            (found.len() / rows, Arc::new(Float64Array::from_iter_values(found.into_iter().map(f64::from))));
        Ok(ColumnarValue::Array(match each {
            _ if self.by_class => Arc::new(ListArray::try_new(
                Arc::new(Field::new_list_field(DataType::Float64, true)),
                OffsetBuffer::from_repeated_length(each, rows),
                values,
                None,
            )?),
            1 => values,
            _ => return exec_err!("the model gives {each} values for each row, and one was expected"),
        }))
    }
}

impl Stored {
    /// Joins `rows` with the lookups that the features and `also` need. Also returns the arguments of a prediction.
    pub(super) async fn scored<'a>(
        &self,
        state: &'a SessionState,
        rows: LogicalPlan,
        also: &[&str],
    ) -> Result<(AppliedRecipe<'a>, Vec<Expr>)> {
        let model = self.model()?;
        let needs: Vec<_> =
            model.features.iter().map(|feature| feature.sql.as_str()).chain(also.iter().copied()).collect();
        let applied = AppliedRecipe::new(state, &self.description.features, &self.files, rows, false, &needs).await?;
        let features = model.features.iter().map(|feature| applied.expr(&feature.sql));
        let constants = [format!("{}/{BOOSTER}", self.files), model.xgboost.map(String::from).unwrap_or_default()];
        let arguments = constants.into_iter().map(|text| Ok(lit(text))).chain(features).collect::<Result<_>>()?;
        Ok((applied, arguments))
    }

    /// Returns `rows` with an added column `prediction`, and any others that go with it.
    pub async fn predict(&self, state: &SessionState, rows: LogicalPlan, how: &Scoring) -> Result<LogicalPlan> {
        let (model, kept) = (
            self.model()?,
            if how.keep.is_empty() { rows.schema().columns() } else { kept_columns(&rows, &how.keep)? },
        );
        let (applied, arguments) = self.scored(state, rows, &[]).await?;
        let class = |position: Expr| {
            array_element(make_array(model.classes.iter().map(lit).collect()), cast(position, DataType::Int64))
        };
        let (mut prediction, own) = (model.prediction(arguments.clone()), ident("prediction"));
        let position = match model.objective.as_str() {
            _ if model.classes.is_empty() => None,
            "multi:softprob" => Some(array_position(own.clone(), array_max(own), lit(1_i64))),
            "binary:logistic" => Some(when(own.gt(lit(0.5)), lit(2)).otherwise(lit(1))?),
            "binary:logitraw" => Some(when(own.gt(lit(0.0)), lit(2)).otherwise(lit(1))?),
            _ => {
                prediction = class(prediction + lit(1.0));
                None
            }
        };

        let contributions = how.contributions.then(|| contributions::call(model, arguments)).transpose()?;
        let added = Vec::from_iter(
            [("prediction", prediction)].into_iter().chain(contributions.map(|call| ("contributions", call))),
        );
        let plan = with_columns(kept, applied.plan, added)?;
        let Some(position) = position else { return Ok(plan) };
        with_columns(plan.schema().columns(), plan, [("predicted_label", class(position))])
    }
}

/// What `predict` gives beside the prediction.
#[derive(Clone, Debug, Default)]
pub struct Scoring {
    /// The input's columns that are kept. With none, all are.
    pub keep: Vec<String>,
    /// Whether each feature's share of the prediction is added.
    pub contributions: bool,
}

impl Model {
    /// What the booster predicts, with any offset of the label.
    pub(super) fn prediction(&self, arguments: Vec<Expr>) -> Expr {
        let prediction = function(self.objective == "multi:softprob").call(arguments);
        self.label_offset.into_iter().fold(prediction, |prediction, offset| prediction + lit(offset))
    }
}
