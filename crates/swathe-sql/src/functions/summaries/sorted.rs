//! Exact statistics of a list of numbers in ascending order, with no NULL.

use std::sync::Arc;

use datafusion::arrow::array::{Float64Array, ListArray};
use datafusion::arrow::datatypes::{DataType, Float64Type};
use datafusion::error::Result;
use swathe_core::builtin::{Builtin, on_arrays};

use super::{at_share, checked_share, each_list, list_of_doubles, takes_list_and_share};
use crate::functions::rowwise::builtin;

pub(super) const QUANTILE: Builtin =
    builtin!("sorted_quantile", takes_list_and_share, |arguments, _| at_share(arguments, quantile));

pub(super) const QUANTILES: Builtin = builtin!(
    "sorted_quantiles",
    |types| matches!(types, [DataType::List(_), DataType::List(_)]).then(list_of_doubles),
    |arguments, _| on_arrays(arguments, |arrays| {
        let rows = each_list(&arrays[0])?.into_iter().zip(each_list(&arrays[1])?).map(|(values, shares)| {
            let Some((values, shares)) = values.filter(|values| !values.is_empty()).zip(shares) else {
                return Ok(None);
            };
            let at = |share: Option<f64>| {
                Ok(share.map(checked_share).transpose()?.map(|share| quantile(values.values(), share)))
            };
            shares.iter().map(at).collect::<Result<Vec<_>>>().map(Some)
        });
        Ok(Arc::new(ListArray::from_iter_primitive::<Float64Type, _, _>(rows.collect::<Result<Vec<_>>>()?)))
    })
);

/// The median distance from the median.
pub(super) const DEVIATION: Builtin = builtin!(
    "sorted_deviation",
    |types| matches!(types, [DataType::List(_)]).then_some(DataType::Float64),
    |arguments, _| on_arrays(arguments, |arrays| {
        let deviation = |values: Float64Array| {
            let median = quantile(values.values(), 0.5);
            let mut distances = Vec::from_iter(values.values().iter().map(|value| (value - median).abs()));
            distances.sort_unstable_by(f64::total_cmp);
            quantile(&distances, 0.5)
        };
        let lists = each_list(&arrays[0])?.into_iter();
        Ok(Arc::new(Float64Array::from_iter(lists.map(|list| list.filter(|list| !list.is_empty()).map(deviation)))))
    })
);

fn quantile(values: &[f64], share: f64) -> f64 {
    let position = share * (values.len() - 1) as f64;
    let (below, above) = (values[position.floor() as usize], values[position.ceil() as usize]);
    if below == above { below } else { below + (above - below) * position.fract() }
}
