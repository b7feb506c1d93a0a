//! Each feature's share of a prediction: its SHAP value, from XGBoost.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Float64Array, ListArray, StructArray, new_empty_array};
use datafusion::arrow::buffer::OffsetBuffer;
use datafusion::arrow::datatypes::{DataType, Field, Fields};
use datafusion::common::{ScalarValue, exec_err, plan_err};
use datafusion::error::Result;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility, lit,
};

use super::boosters::booster_and_rows;
use crate::description::Model;
use crate::xgboost::{Matrix, Output};

/// `xgboost_contributions(like, offset, file, version, feature, ...)`. It gives the type of `like`: a struct with a field for
/// each feature and one for the bias, or a list with such a struct for each class.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Contributions(Signature);

pub(super) fn function() -> ScalarUDF {
    Contributions(Signature::variadic_any(Volatility::Volatile)).into()
}

/// `arguments` are those of a prediction.
pub(super) fn call(model: &Model, arguments: Vec<Expr>) -> Result<Expr> {
    let mut bias = "bias".to_string();
    while model.features.iter().any(|feature| feature.name == bias) {
        bias.push('_');
    }
    let names = model.features.iter().map(|feature| &feature.name).chain([&bias]);
    let one = DataType::Struct(names.map(|name| Field::new(name, DataType::Float64, true)).collect());
    let like = if model.objective == "multi:softprob" { DataType::new_list(one, true) } else { one };
    Ok(function().call(
        [vec![lit(ScalarValue::try_new_null(&like)?), lit(model.label_offset.unwrap_or(0.0))], arguments].concat(),
    ))
}

impl ScalarUDFImpl for Contributions {
    fn name(&self) -> &str {
        "xgboost_contributions"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        match types {
            [like, _, _, _, features @ ..]
                if !features.is_empty() && features.iter().all(|kind| *kind == DataType::Float32) =>
            {
                Ok(like.clone())
            }
            _ => plan_err!(
                "{} is for the planner's own use; use predict('model', table, contributions => true)",
                self.name()
            ),
        }
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let (rows, ColumnarValue::Scalar(ScalarValue::Float64(Some(offset)))) = (call.number_rows, &call.args[1])
        else {
            return exec_err!("a label's offset is a constant");
        };
        if rows == 0 {
            return Ok(ColumnarValue::Array(new_empty_array(call.return_type())));
        }
        let (booster, features, width) = booster_and_rows(&call.args[2..], rows)?;
        let found = booster.predict_matrix(&Matrix::of_rows(&features, width)?, Output::Contributions)?;
        let mut shares = Vec::from_iter(found.chunks_exact(width + 1));
        let classes = shares.len() / rows;
        let structs = |fields: &Fields, shares: &[&[f32]]| {
            let column = |at: usize| {
                let values = shares.iter().map(|row| f64::from(row[at]) + if at == width { *offset } else { 0.0 });
                Arc::new(Float64Array::from_iter_values(values)) as ArrayRef
            };
            StructArray::try_new(fields.clone(), (0..=width).map(column).collect(), None).map(Arc::new)
        };
        Ok(ColumnarValue::Array(match call.return_type() {
            DataType::Struct(fields) => {
                if classes > 1 {
                    let predicted = booster.predict(&features, width)?;
                    shares = shares
                        .chunks(classes)
                        .zip(predicted)
                        .filter_map(|(all, class)| all.get(class as usize).copied())
                        .collect();
                }
                structs(fields, &shares)?
            }
            DataType::List(item) => {
                let DataType::Struct(fields) = item.data_type() else { return exec_err!("contributions are structs") };
                let offsets = OffsetBuffer::from_repeated_length(classes, rows);
                Arc::new(ListArray::try_new(Arc::clone(item), offsets, structs(fields, &shares)?, None)?)
            }
            _ => return exec_err!("contributions are structs"),
        }))
    }
}
