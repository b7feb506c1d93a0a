//! Aggregates whose result is also their state: a small summary of the values, from which macros compute what users ask
//! for. So `mode` and `entropy` share one `histogram`, and several quantiles one `t_digest`.

mod digest;
mod histogram;
mod moments;
mod sorted;

use std::fmt::Debug;
use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::{Array, ArrayRef, AsArray, Float64Array};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Float64Type};
use datafusion::common::{ScalarValue, plan_err};
use datafusion::error::Result;
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::utils::AggregateOrderSensitivity;
use datafusion::logical_expr::{Accumulator, AggregateUDF, AggregateUDFImpl, ColumnarValue, Signature, Volatility};
use swathe_core::builtin::{Builtin, on_arrays};

pub(super) const READERS: [Builtin; 5] =
    [digest::QUANTILE, digest::VALUE, sorted::QUANTILE, sorted::QUANTILES, sorted::DEVIATION];

/// Every aggregate that a bound plan may call and DataFusion lacks, for a session or a worker to register.
pub fn aggregates() -> Vec<Arc<AggregateUDF>> {
    let all = [histogram::HISTOGRAM, digest::DIGEST, moments::MOMENTS, moments::PRODUCT];
    all.map(|aggregate| Arc::new(aggregate.into())).into()
}

#[derive(Debug)]
struct Summary {
    name: &'static str,
    /// `None` if it does not take values of this type.
    result: fn(&DataType) -> Option<DataType>,
    start: fn(&DataType) -> Result<Box<dyn Accumulator>>,
}

impl PartialEq for Summary {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Eq for Summary {}

impl std::hash::Hash for Summary {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}

impl AggregateUDFImpl for Summary {
    fn name(&self) -> &str {
        self.name
    }

    fn signature(&self) -> &Signature {
        static ONE_ARGUMENT: LazyLock<Signature> = LazyLock::new(|| Signature::any(1, Volatility::Immutable));
        &ONE_ARGUMENT
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        (self.result)(&types[0]).map_or_else(|| plan_err!("this aggregate does not take {}", types[0]), Ok)
    }

    fn state_fields(&self, args: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        Ok(vec![Arc::new(Field::new(format!("{}[summary]", args.name), args.return_type().clone(), true))])
    }

    fn accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        (self.start)(args.return_type())
    }

    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        AggregateOrderSensitivity::Insensitive
    }
}

fn list_of_doubles() -> DataType {
    DataType::new_list(DataType::Float64, true)
}

fn of_numbers(kind: &DataType, result: DataType) -> Option<DataType> {
    (kind.is_numeric() || kind.is_null()).then_some(result)
}

fn doubles(values: &dyn Array) -> Result<Float64Array> {
    Ok(cast(values, &DataType::Float64)?.as_primitive::<Float64Type>().clone())
}

/// A list, or NULL if there are no values.
fn as_list(values: Vec<f64>) -> ScalarValue {
    let list = (!values.is_empty()).then(|| values.into_iter().map(Some));
    ScalarValue::List(Arc::new(datafusion::arrow::array::ListArray::from_iter_primitive::<Float64Type, _, _>([list])))
}

/// Each list of `lists` as doubles.
fn each_list(lists: &ArrayRef) -> Result<Vec<Option<Float64Array>>> {
    let lists = cast(lists, &list_of_doubles())?;
    Ok(lists.as_list::<i32>().iter().map(|list| list.map(|list| list.as_primitive::<Float64Type>().clone())).collect())
}

fn takes_list_and_share(types: &[&DataType]) -> Option<DataType> {
    if let [DataType::List(_), share] = types { of_numbers(share, DataType::Float64) } else { None }
}

fn checked_share(share: f64) -> Result<f64> {
    if (0.0..=1.0).contains(&share) { Ok(share) } else { plan_err!("a quantile is from 0 to 1, and not {share}") }
}

/// What `read` finds in each list that is not empty, at each share.
fn at_share(arguments: &[ColumnarValue], read: fn(&[f64], f64) -> f64) -> Result<ColumnarValue> {
    on_arrays(arguments, |arrays| {
        let shares = doubles(&arrays[1])?;
        let rows = each_list(&arrays[0])?.into_iter().zip(&shares).map(|(list, share)| {
            let row = list.filter(|list| !list.is_empty()).zip(share);
            row.map(|(list, share)| Ok(read(list.values(), checked_share(share)?))).transpose()
        });
        Ok(Arc::new(rows.collect::<Result<Float64Array>>()?))
    })
}
