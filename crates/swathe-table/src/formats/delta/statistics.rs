//! A file's statistics, from and to the JSON of its `add` action.
//!
//! Writers cut text short, round timestamps to milliseconds and pass decimals through doubles. So those bounds are
//! widened, and only prune. Bounds of integers and dates are exact, unless rows have been deleted.

use std::collections::BTreeMap;

use chrono::DateTime;
use datafusion::arrow::datatypes::{DataType, FieldRef, Schema};
use datafusion::common::ScalarValue;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::manifest::FileEntry;
use crate::statistics::ColumnStats;

/// A double holds every decimal of this many digits.
const DOUBLE_DIGITS: u8 = 15;
/// For an estimate of the size of text in memory, from that of its file.
const COMPRESSION_RATIO: u64 = 3;
/// Text is not cut in the log, but left out if it is longer than this.
const MAX_TEXT_BYTES: usize = 64;

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(super) struct FileStatistics {
    pub num_records: Option<u64>,
    min_values: BTreeMap<String, Value>,
    max_values: BTreeMap<String, Value>,
    null_count: BTreeMap<String, Value>,
    tight_bounds: Option<bool>,
}

impl FileStatistics {
    /// For each of the `stored` columns, by their physical names. `size` is the file's, and `rows` those that it has left.
    pub fn columns(&self, stored: &Schema, size: u64, rows: u64) -> Vec<ColumnStats> {
        let is_whole = self.num_records == Some(rows) && self.tight_bounds != Some(false);
        let texts = stored.fields().iter().filter(|field| field.data_type().primitive_width().is_none()).count() as u64;
        let column = |field: &FieldRef| {
            let (name, kind) = (field.name(), field.data_type());
            let nulls = self
                .null_count
                .get(name)
                .and_then(Value::as_u64)
                .filter(|nulls| (is_whole || *nulls == 0) && !kind.is_nested());
            let bytes =
                kind.primitive_width().map_or(size * COMPRESSION_RATIO / texts.max(1), |width| width as u64 * rows);
            let bounds = [(&self.min_values, -1), (&self.max_values, 1)]
                .map(|(all, outwards)| bound(all.get(name)?, kind, outwards));
            ColumnStats::new(
                nulls,
                bytes.max(1),
                bounds,
                !is_whole || !(kind.is_integer() || *kind == DataType::Date32),
            )
        };
        stored.fields().iter().map(column).collect()
    }
}

/// `outwards` is -1 for a minimum, and 1 for a maximum.
fn bound(logged: &Value, kind: &DataType, outwards: i64) -> Option<ScalarValue> {
    let parsed = || ScalarValue::from(logged.as_str()?).cast_to(kind).ok();
    match kind {
        _ if kind.is_integer() => ScalarValue::from(logged.as_i64()?).cast_to(kind).ok(),
        DataType::Date32 => parsed(),
        DataType::Utf8View if outwards < 0 => parsed(),
        DataType::Utf8View => Some(format!("{}{}", logged.as_str()?, char::MAX).into()),
        DataType::Timestamp(..) => match parsed()? {
            ScalarValue::TimestampMicrosecond(time, zone) => {
                Some(ScalarValue::TimestampMicrosecond(time?.checked_add(1000 * outwards), zone))
            }
            _ => None,
        },
        DataType::Decimal128(digits @ ..=DOUBLE_DIGITS, scale) => {
            let unscaled = (logged.as_f64()? * 10_f64.powi((*scale).into())).round() as i128 + i128::from(outwards);
            let most = 10_i128.pow((*digits).into()) - 1;
            Some(ScalarValue::Decimal128(Some(unscaled.clamp(-most, most)), *digits, *scale))
        }
        _ => None,
    }
}

/// The statistics of a file that Swathe has written, whose columns are `stored`.
pub(super) fn to_log(entry: &FileEntry, stored: &Schema) -> String {
    let [mut least, mut greatest, mut nulls] = [(); 3].map(|()| Map::new());
    for (field, column) in stored.fields().iter().zip(&entry.columns) {
        let known = column.statistics(&crate::schema::as_read(field.data_type()));
        let named = |value: Value| (field.name().clone(), value);
        nulls.extend(known.null_count.get_value().map(|count| named(json!(count))));
        let [min, max] = [(&known.min_value, false), (&known.max_value, true)]
            .map(|(bound, is_max)| logged(bound.get_value()?, is_max));
        if let Some((min, max)) = min.zip(max) {
            least.extend([named(min)]);
            greatest.extend([named(max)]);
        }
    }
    json!({ "numRecords": entry.rows, "minValues": least, "maxValues": greatest, "nullCount": nulls }).to_string()
}

fn logged(bound: &ScalarValue, is_max: bool) -> Option<Value> {
    let has_four_digit_year =
        |text: &String| text.as_bytes().get(4) == Some(&b'-') && !text.starts_with(['-', '+', '0']);
    let text = || bound.cast_to(&DataType::Utf8).ok()?.try_as_str()?.map(String::from);
    match bound {
        ScalarValue::Utf8View(text) => text.as_deref().filter(|text| text.len() <= MAX_TEXT_BYTES).map(Value::from),
        ScalarValue::Date32(_) => text().filter(has_four_digit_year).map(Value::from),
        ScalarValue::TimestampMicrosecond(time, zone) => {
            let time = DateTime::from_timestamp_millis(
                time.as_ref()?.checked_add(if is_max { 999 } else { 0 })?.div_euclid(1000),
            )?;
            let text = format!("{}{}", time.format("%Y-%m-%dT%H:%M:%S%.3f"), if zone.is_some() { "Z" } else { "" });
            Some(text).filter(has_four_digit_year).map(Value::from)
        }
        _ if bound.data_type().is_integer() => text()?.parse().ok(),
        // A small double is printed with an exponent, which not every reader takes for a decimal.
        ScalarValue::Decimal128(_, ..=DOUBLE_DIGITS, ..=4) => text()?.parse().ok(),
        _ => None,
    }
}
