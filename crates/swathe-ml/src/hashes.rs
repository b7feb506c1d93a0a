//! Hash functions for SQL, and the train/validation/test split that is built on them.
//!
//! They use the same hash as bucketed tables. A result depends only on the row's values, and is the same in every
//! release.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Float64Array, Int32Array, Int64Array};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Column, ScalarValue, exec_err, plan_datafusion_err, plan_err};
use datafusion::error::Result;
use datafusion::logical_expr::{
    ColumnarValue, Expr, LogicalPlan, LogicalPlanBuilder, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
    Volatility, lit, when,
};
use swathe_core::buckets::{can_hash, hashes_of};
use swathe_table::find_name;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum HashKind {
    /// `hash_bucket(value, buckets)`
    Bucket,
    /// `hash_cross(value, value, ..., buckets)`
    Cross,
    /// `hash_draw(value, ..., seed)`, from 0 up to 1.
    Draw,
    /// `float_bits(value, bits)`: the first bits of a double, as an integer in the same order.
    Bits,
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct HashFunction(HashKind, Signature);

pub(crate) fn function(kind: HashKind) -> ScalarUDF {
    HashFunction(kind, Signature::variadic_any(Volatility::Immutable)).into()
}

pub(crate) fn functions() -> [ScalarUDF; 4] {
    [HashKind::Bucket, HashKind::Cross, HashKind::Draw, HashKind::Bits].map(function)
}

impl ScalarUDFImpl for HashFunction {
    fn name(&self) -> &str {
        match self.0 {
            HashKind::Bucket => "hash_bucket",
            HashKind::Cross => "hash_cross",
            HashKind::Draw => "hash_draw",
            HashKind::Bits => "float_bits",
        }
    }

    fn signature(&self) -> &Signature {
        &self.1
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        let (fits, usage, result) = match (self.0, types) {
            (HashKind::Bucket, _) => (types.len() == 2, "a value and the number of buckets", DataType::Int32),
            (HashKind::Cross, _) => (types.len() > 2, "two or more values, and the number of buckets", DataType::Int32),
            (HashKind::Draw, _) => (types.len() > 1, "values, and a seed", DataType::Float64),
            (HashKind::Bits, _) => {
                (matches!(types, [DataType::Float64, _]), "a double and a number of bits", DataType::Int64)
            }
        };
        match types.iter().find(|data_type| !can_hash(data_type)) {
            Some(other) => plan_err!("{} cannot take {other}; cast it to text", self.name()),
            None if fits && types.last().is_some_and(DataType::is_integer) => Ok(result),
            None => plan_err!("{} takes {usage}", self.name()),
        }
    }

    fn invoke_with_args(&self, mut call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let number = match call.args.pop() {
            Some(ColumnarValue::Scalar(number)) => number.cast_to(&DataType::Int64)?,
            _ => ScalarValue::Null,
        };
        let values = call.args.iter().map(|value| value.to_array(call.number_rows)).collect::<Result<Vec<_>>>()?;
        let result: ArrayRef = match (self.0, number) {
            (HashKind::Bucket | HashKind::Cross, ScalarValue::Int64(Some(buckets @ 1..=0x7FFF_FFFF))) => {
                Arc::new(Int32Array::from_iter_values(
                    hashes_of(&values)?.into_iter().map(|hash| (hash as i32 & i32::MAX) % buckets as i32),
                ))
            }
            (HashKind::Draw, ScalarValue::Int64(Some(seed @ 0..=0xFFFF_FFFF))) => {
                let draw =
                    |hash: u32| f64::from(mur3::murmurhash3_x86_32(&hash.to_le_bytes(), seed as u32)) / 2_f64.powi(32);
                Arc::new(Float64Array::from_iter_values(hashes_of(&values)?.into_iter().map(draw)))
            }
            (HashKind::Bits, ScalarValue::Int64(Some(bits @ 1..=64))) => {
                let ordered = |value: f64| {
                    Some((value + 0.0).to_bits() as i64).map(|raw| (raw ^ ((raw >> 63) & i64::MAX)) >> (64 - bits))
                };
                Arc::new(
                    crate::host::doubles(&values[0])?.into_iter().map(|value| ordered(value?)).collect::<Int64Array>(),
                )
            }
            _ => {
                return exec_err!(
                    "the last argument of {} must be a constant whole number, above 0 and below 2^31",
                    self.name()
                );
            }
        };
        Ok(ColumnarValue::Array(result))
    }
}

/// How rows are divided into `train`, `validation` and the rest, `test`.
#[derive(Clone, Debug)]
pub struct Split {
    /// The fraction of the rows that goes to `train`.
    pub train: f64,
    /// The fraction of the rows that goes to `validation`.
    pub validation: f64,
    /// A different seed gives a different split.
    pub seed: u32,
    /// Rows with equal values in these columns stay together. If it is empty, all hashable columns are used.
    pub by: Vec<String>,
}

impl Default for Split {
    fn default() -> Self {
        Self { train: 0.8, validation: 0.1, seed: 0, by: Vec::new() }
    }
}

/// The columns of `rows` that can be hashed, in the order of their names.
pub(crate) fn hashed_columns(rows: &LogicalPlan) -> Vec<Column> {
    let mut columns: Vec<_> =
        rows.schema().iter().filter(|(_, field)| can_hash(field.data_type())).map(Column::from).collect();
    columns.sort_by(|a, b| a.name.cmp(&b.name));
    columns
}

/// Returns `rows` with an added column `split`, which is `train`, `validation` or `test`.
pub fn split(rows: LogicalPlan, how: &Split) -> Result<LogicalPlan> {
    if !(how.train >= 0.0 && how.validation >= 0.0 && how.train + how.validation <= 1.0 + 1e-9) {
        return plan_err!("split: train and validation are shares, which add up to at most 1");
    }
    let column = |name: &String| {
        let found = find_name(rows.schema().fields().iter().map(|field| field.name().as_str()), name);
        Ok(rows
            .schema()
            .qualified_field_with_unqualified_name(
                found.ok_or_else(|| plan_datafusion_err!("split: there is no column \"{name}\""))?,
            )?
            .into())
    };
    let keys: Vec<Column> =
        if how.by.is_empty() { hashed_columns(&rows) } else { how.by.iter().map(column).collect::<Result<_>>()? };
    let draw =
        function(HashKind::Draw).call(keys.into_iter().map(Expr::from).chain([lit(i64::from(how.seed))]).collect());
    let part = when(draw.clone().lt(lit(how.train)), lit("train"))
        .when(draw.lt(lit(how.train + how.validation)), lit("validation"))
        .otherwise(lit("test"))?;
    with_columns(rows.schema().columns(), rows, [("split", part)])
}

/// Returns the `kept` columns of `rows`, followed by the `added` ones.
pub(crate) fn with_columns<'a>(
    kept: Vec<Column>,
    rows: LogicalPlan,
    added: impl IntoIterator<Item = (&'a str, Expr)>,
) -> Result<LogicalPlan> {
    let named = |(name, value): (&str, Expr)| match kept.iter().any(|column| column.name == name) {
        true => plan_err!("the rows have a column \"{name}\" already; rename it with AS"),
        false => Ok(value.alias(name)),
    };
    let added = added.into_iter().map(named).collect::<Result<Vec<_>>>()?;
    LogicalPlanBuilder::new(rows).project(kept.into_iter().map(Expr::from).chain(added))?.build()
}
