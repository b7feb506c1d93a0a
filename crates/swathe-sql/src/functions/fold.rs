//! `list_fold(list, start, lambda so_far, item: value)`, through which the binder reduces a list to one value.

use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::{Array, ArrayRef, AsArray, BooleanArray, UInt32Array, new_null_array};
use datafusion::arrow::compute::{cast, filter, interleave, take, take_arrays};
use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::internal_err;
use datafusion::error::Result;
use datafusion::logical_expr::ValueOrLambda::{self, Lambda, Value};
use datafusion::logical_expr::{
    ColumnarValue, HigherOrderFunctionArgs, HigherOrderReturnFieldArgs, HigherOrderSignature, HigherOrderUDF,
    HigherOrderUDFImpl, LambdaParametersProgress, Volatility,
};

/// The function, for a session or a worker to register. Its lambda gives values of the type of `start`.
pub fn list_fold() -> Arc<HigherOrderUDF> {
    Arc::new(HigherOrderUDF::new_from_impl(ListFold))
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct ListFold;

fn field_of(kind: &DataType) -> FieldRef {
    Arc::new(Field::new("", kind.clone(), true))
}

impl HigherOrderUDFImpl for ListFold {
    fn name(&self) -> &str {
        "list_fold"
    }

    fn signature(&self) -> &HigherOrderSignature {
        static SIGNATURE: LazyLock<HigherOrderSignature> =
            LazyLock::new(|| HigherOrderSignature::any(3, Volatility::Immutable));
        &SIGNATURE
    }

    fn lambda_parameters(
        &self,
        _step: usize,
        fields: &[ValueOrLambda<FieldRef, Option<FieldRef>>],
    ) -> Result<LambdaParametersProgress> {
        if let [Value(list), Value(start), _] = fields
            && let DataType::List(item) = list.data_type()
        {
            return Ok(LambdaParametersProgress::Complete(vec![
                [start, item].map(|own| field_of(own.data_type())).into(),
            ]));
        }
        internal_err!("list_fold takes a list, a value and a lambda")
    }

    fn return_field_from_args(&self, args: HigherOrderReturnFieldArgs) -> Result<FieldRef> {
        let [_, Value(start), _] = args.arg_fields else { return internal_err!("list_fold has no start") };
        Ok(field_of(start.data_type()))
    }

    /// Each step takes one more item of all the lists that have one.
    fn invoke_with_args(&self, args: HigherOrderFunctionArgs) -> Result<ColumnarValue> {
        let [Value(lists), Value(start), Lambda(lambda)] = &args.args[..] else {
            return internal_err!("list_fold takes a list, a value and a lambda");
        };
        let (lists, mut so_far) = (lists.to_array(args.number_rows)?, start.to_array(args.number_rows)?);
        let lists = lists.as_list::<i32>();
        // Each row's result is noted by its array among `results`, and its position there.
        let (mut results, mut places) = (vec![new_null_array(args.return_type(), 1)], vec![(0, 0); lists.len()]);
        let mut rows = Vec::from_iter(0..lists.len());
        for step in 0.. {
            let goes_on =
                Vec::from_iter(rows.iter().map(|row| lists.is_valid(*row) && lists.value_length(*row) > step));
            if goes_on.contains(&false) {
                let ended = rows.iter().zip(&goes_on).filter(|(_, goes_on)| !**goes_on).map(|(row, _)| *row);
                ended
                    .zip(0..)
                    .filter(|(row, _)| lists.is_valid(*row))
                    .for_each(|(row, at)| places[row] = (results.len(), at));
                results.push(filter(&so_far, &BooleanArray::from_iter(goes_on.iter().map(|goes_on| Some(!goes_on))))?);
                rows = rows.into_iter().zip(&goes_on).filter_map(|(row, goes_on)| goes_on.then_some(row)).collect();
                so_far = filter(&so_far, &BooleanArray::from(goes_on))?;
            }
            if rows.is_empty() {
                break;
            }
            let positions = UInt32Array::from_iter_values(rows.iter().map(|row| (lists.offsets()[*row] + step) as u32));
            let (earlier, items) = (|| Ok(Arc::clone(&so_far)), || Ok(take(lists.values(), &positions, None)?));
            let columns = |columns: &[ArrayRef]| {
                Ok(take_arrays(columns, &UInt32Array::from_iter_values(rows.iter().map(|row| *row as u32)), None)?)
            };
            so_far = cast(&lambda.evaluate(&[&earlier, &items], columns)?.into_array(rows.len())?, args.return_type())?;
        }
        Ok(ColumnarValue::Array(interleave(&Vec::from_iter(results.iter().map(AsRef::as_ref)), &places)?))
    }
}
