//! The hash functions of features and shuffles, over `kernels/hashes.cu`. They follow `swathe_core::buckets`.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use swathe_core::buckets::PARTITION_OF;

use super::value::{Generated, Value};
use super::writer::Writer;
use crate::ir::{Expr, ValueRange, literal};
use crate::kernel_sources::kernel_sources;
use crate::support::ValueKind;

const MICROSECONDS: i64 = 1_000_000;
const MAX_BUCKETS: i64 = i32::MAX as i64;

/// Code for the hash of a row of `values`.
fn row_hash(values: &[Value]) -> String {
    values.iter().fold("0U".into(), |hash, value| {
        let own = match value.kind {
            ValueKind::Text => format!("hash_text({value})"),
            ValueKind::Decimal { .. } => format!("hash_decimal({value})"),
            ValueKind::Float { .. } => format!("hash_long(bits_of(float_key((double){value})))"),
            ValueKind::Timestamp { per_second, .. } if per_second > MICROSECONDS => {
                format!("hash_long(floor_quotient({value}, {}))", per_second / MICROSECONDS)
            }
            ValueKind::Timestamp { per_second, .. } => {
                format!("hash_long((u64){value} * {})", MICROSECONDS / per_second)
            }
            _ => format!("hash_long((u64){value})"),
        };
        format!("({hash} * 31 + ({} ? {own} : 0))", value.valid)
    })
}

impl Writer {
    /// `values` are those of `arguments`. `None` where the CPU would refuse them.
    pub fn hash_function(
        &mut self,
        name: &str,
        arguments: &[Expr],
        values: &[Value],
        kind: ValueKind,
    ) -> Option<Generated> {
        self.uses(&kernel_sources().hashes);
        let number = |position: usize| match literal(arguments.get(position)?)?.cast_to(&DataType::Int64) {
            Ok(ScalarValue::Int64(number)) => number,
            _ => None,
        };
        let (last, others) = values.split_last()?;
        let below = |count: i64| Some(ValueRange::new(0, (count - 1).into()));
        let (code, valid, range) = match (name, values, number(others.len())) {
            (PARTITION_OF, [buckets, partitions, keys @ ..], _) => {
                (format!("({} & 0x7FFFFFFF) % {buckets} % {partitions}", row_hash(keys)), "true", below(number(1)?))
            }
            ("hash_bucket" | "hash_cross", _, Some(count @ 1..=MAX_BUCKETS)) => {
                (format!("({} & 0x7FFFFFFF) % (u32){last}", row_hash(others)), "true", below(count))
            }
            ("hash_draw", _, Some(0..=0xFFFF_FFFF)) => {
                (format!("hash_bytes({}, 4, (u32){last}) / 4294967296.0", row_hash(others)), "true", None)
            }
            ("float_bits", [value, _], Some(1..=64)) => (format!("float_bits({value}, {last})"), &*value.valid, None),
            _ => return None,
        };
        Some(self.define(kind, code, valid).map(|value| value.within(range)))
    }
}
