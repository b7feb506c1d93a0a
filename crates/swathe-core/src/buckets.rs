//! The hash by which rows are put in buckets. It is stored, so it never changes: for one column it is the bucket
//! transform of Apache Iceberg's specification. `docs/tables.md` gives the rest.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::{Array, ArrayRef, AsArray, UInt32Array};
use datafusion::arrow::compute::{CastOptions, cast_with_options};
use datafusion::arrow::datatypes::{
    DataType, Decimal128Type, Field, Float64Type, Int64Type, Schema, TimeUnit, UInt64Type,
};
use datafusion::common::hash_utils::create_hashes;
use datafusion::common::{ScalarValue, exec_err};
use datafusion::error::Result;
use datafusion::logical_expr::{ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility};
use datafusion::physical_expr::expressions::lit;
use datafusion::physical_expr::{Partitioning, PhysicalExpr, ScalarFunctionExpr};
use datafusion::physical_plan::repartition::REPARTITION_RANDOM_STATE;
use parking_lot::Mutex;

/// The most buckets that a table may have.
pub const MAX_BUCKETS: u32 = 65_536;
/// The name of the function that [`partition_of`] calls.
pub const PARTITION_OF: &str = "bucket_partition";

/// Whether a table's buckets may be chosen by a column of this type.
pub fn can_bucket_by(data_type: &DataType) -> bool {
    use DataType::{Binary, BinaryView, Boolean, Date32, Decimal128, Timestamp};
    data_type.is_integer()
        || data_type.is_string()
        || matches!(data_type, Binary | BinaryView | Boolean | Date32 | Decimal128(..) | Timestamp(..))
}

/// Each row's bucket.
pub fn buckets_of(keys: &[ArrayRef], buckets: u32) -> Result<Vec<u32>> {
    Ok(hashes_of(keys)?.into_iter().map(|hash| (hash & i32::MAX as u32) % buckets).collect())
}

/// Whether [`hashes_of`] takes values of this type.
pub fn can_hash(data_type: &DataType) -> bool {
    can_bucket_by(data_type)
        || data_type.is_floating()
        || data_type.is_null()
        || matches!(data_type, DataType::Dictionary(_, values) if can_hash(values))
}

/// Each row's hash.
pub fn hashes_of(keys: &[ArrayRef]) -> Result<Vec<u32>> {
    let mut hashes = vec![0_u32; keys.first().map_or(0, |key| key.len())];
    for key in keys {
        add_column(key, &mut hashes)?;
    }
    Ok(hashes)
}

fn add_column(key: &ArrayRef, hashes: &mut [u32]) -> Result<()> {
    fn add<T: AsRef<[u8]>>(hashes: &mut [u32], values: impl Iterator<Item = Option<T>>) {
        for (hash, value) in hashes.iter_mut().zip(values) {
            let own = value.map_or(0, |bytes| mur3::murmurhash3_x86_32(bytes.as_ref(), 0));
            *hash = hash.wrapping_mul(31).wrapping_add(own);
        }
    }
    let as_type =
        |data_type| cast_with_options(key, &data_type, &CastOptions { safe: false, ..CastOptions::default() });
    match key.data_type() {
        DataType::Dictionary(_, values) => add_column(&as_type(values.as_ref().clone())?, hashes)?,
        DataType::UInt64 => add(hashes, key.as_primitive::<UInt64Type>().iter().map(|n| n.map(u64::to_le_bytes))),
        DataType::Decimal128(..) => add(hashes, key.as_primitive::<Decimal128Type>().iter().map(|n| n.map(shortest))),
        DataType::Utf8View => add(hashes, key.as_string_view().iter()),
        DataType::Utf8 | DataType::LargeUtf8 => add(hashes, as_type(DataType::Utf8View)?.as_string_view().iter()),
        DataType::Binary | DataType::BinaryView => add(hashes, as_type(DataType::BinaryView)?.as_binary_view().iter()),
        other if other.is_floating() || other.is_null() => {
            let bits = |value: f64| if value.is_nan() { 0x7FF8_u64 << 48 } else { (value + 0.0).to_bits() };
            add(
                hashes,
                as_type(DataType::Float64)?
                    .as_primitive::<Float64Type>()
                    .iter()
                    .map(|value| value.map(|value| bits(value).to_le_bytes())),
            );
        }
        other if can_bucket_by(other) => {
            let as_long = |n: i64| match other {
                DataType::Timestamp(TimeUnit::Second, _) => n.wrapping_mul(1_000_000),
                DataType::Timestamp(TimeUnit::Millisecond, _) => n.wrapping_mul(1000),
                DataType::Timestamp(TimeUnit::Nanosecond, _) => n.div_euclid(1000),
                _ => n,
            };
            let longs = as_type(DataType::Int64)?;
            add(hashes, longs.as_primitive::<Int64Type>().iter().map(|n| n.map(|n| as_long(n).to_le_bytes())));
        }
        other => return exec_err!("a value of type {other} has no bucket"),
    }
    Ok(())
}

/// Big-endian two's complement, in as few bytes as hold it.
fn shortest(number: i128) -> Vec<u8> {
    let sign_bits = if number < 0 { number.leading_ones() } else { number.leading_zeros() };
    number.to_be_bytes()[(sign_bits as usize - 1) / 8..].to_vec()
}

/// Puts the rows of bucket `b` of `buckets` in partition `b % partitions`.
pub fn by_bucket(
    keys: &[Arc<dyn PhysicalExpr>],
    schema: &Schema,
    buckets: u32,
    partitions: usize,
) -> Result<Partitioning> {
    let arguments = [lit(buckets), lit(partitions as u32)].into_iter().chain(keys.iter().cloned()).collect();
    let route = ScalarFunctionExpr::try_new(route_function(), arguments, schema, Arc::default())?;
    Ok(Partitioning::Hash(vec![Arc::new(route)], partitions))
}

/// Each row's partition, of `partitions`, by the bucket of its `keys`.
pub fn partition_of(keys: &[Arc<dyn PhysicalExpr>], partitions: u32) -> Arc<dyn PhysicalExpr> {
    partition_call([lit(partitions), lit(partitions)].into_iter().chain(keys.iter().cloned()).collect())
}

/// Each row's partition under `by`, if that came from [`by_bucket`].
pub fn partition_under(by: &Partitioning) -> Option<Arc<dyn PhysicalExpr>> {
    let Partitioning::Hash(keys, _) = by else { return None };
    let [route] = &keys[..] else { return None };
    let route = route.downcast_ref::<ScalarFunctionExpr>().filter(|call| *call.fun() == *route_function())?;
    Some(partition_call(route.args().to_vec()))
}

fn partition_call(arguments: Vec<Arc<dyn PhysicalExpr>>) -> Arc<dyn PhysicalExpr> {
    let (function, result) = (Route::function(false), Arc::new(Field::new(PARTITION_OF, DataType::UInt32, false)));
    Arc::new(ScalarFunctionExpr::new(PARTITION_OF, function, arguments, result, Arc::default()))
}

/// Only DataFusion's own hash can be a shuffle (Ballista #2722). So `bucket_route(buckets, partitions, key, ...)`
/// gives a number which that hash sends to the bucket's partition.
pub fn route_function() -> Arc<ScalarUDF> {
    static FUNCTION: LazyLock<Arc<ScalarUDF>> = LazyLock::new(|| Route::function(true));
    Arc::clone(&FUNCTION)
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Route {
    signature: Signature,
    /// Otherwise it gives the partition itself.
    is_for_hashing: bool,
}

impl Route {
    fn function(is_for_hashing: bool) -> Arc<ScalarUDF> {
        Arc::new(Self { signature: Signature::variadic_any(Volatility::Immutable), is_for_hashing }.into())
    }
}

impl ScalarUDFImpl for Route {
    fn name(&self) -> &str {
        if self.is_for_hashing { "bucket_route" } else { PARTITION_OF }
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::UInt32)
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let count = |position: usize| match call.args.get(position) {
            Some(ColumnarValue::Scalar(ScalarValue::UInt32(Some(count @ 1..=MAX_BUCKETS)))) if call.args.len() > 2 => {
                Ok(*count)
            }
            _ => exec_err!("bucket_route is for the planner's own use"),
        };
        let (buckets, partitions) = (count(0)?, count(1)?);
        let routes = if self.is_for_hashing { routes(partitions as usize)? } else { (0..partitions).collect() };
        let keys = call.args[2..].iter().map(|key| key.to_array(call.number_rows)).collect::<Result<Vec<_>>>()?;
        let routed = buckets_of(&keys, buckets)?.into_iter().map(|bucket| routes[bucket as usize % routes.len()]);
        Ok(ColumnarValue::Array(Arc::new(UInt32Array::from_iter_values(routed))))
    }
}

/// For each partition, a number that DataFusion hashes to it.
fn routes(partitions: usize) -> Result<Arc<[u32]>> {
    static FOUND: LazyLock<Mutex<HashMap<usize, Arc<[u32]>>>> = LazyLock::new(Mutex::default);
    const STEP: u32 = 4096;
    if let Some(routes) = FOUND.lock().get(&partitions) {
        return Ok(Arc::clone(routes));
    }
    let (mut routes, mut next) = (vec![None; partitions], 0);
    while routes.contains(&None) {
        let (numbers, mut hashes) = (next..next + STEP, vec![0; STEP as usize]);
        let column: ArrayRef = Arc::new(UInt32Array::from_iter_values(numbers.clone()));
        create_hashes([&column], REPARTITION_RANDOM_STATE.random_state(), &mut hashes)?;
        for (number, hash) in numbers.zip(hashes) {
            routes[(hash % partitions as u64) as usize].get_or_insert(number);
        }
        next += STEP;
    }
    Ok(Arc::clone(FOUND.lock().entry(partitions).or_insert(routes.into_iter().flatten().collect())))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_decimal_is_hashed_in_its_fewest_bytes() {
        let cases: [(i128, &[u8]); 6] =
            [(0, &[0]), (127, &[127]), (128, &[0, 128]), (-1, &[255]), (-128, &[128]), (-129, &[255, 127])];
        for (number, bytes) in cases {
            assert_eq!(shortest(number), bytes, "{number}");
        }
    }
}
