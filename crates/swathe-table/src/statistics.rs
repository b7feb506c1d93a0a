//! Column statistics of one file, as the manifest stores them.

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::stats::Precision;
use datafusion::common::{ColumnStatistics, ScalarValue};
use datafusion::datasource::physical_plan::parquet::metadata::DFParquetMetadata;
use datafusion::error::Result;
use datafusion::parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use datafusion::parquet::file::metadata::{ParquetMetaData, RowGroupMetaData};
use serde::{Deserialize, Serialize};

use crate::schema;

/// The null count, size in memory, minimum and maximum. DataFusion answers queries from these, and replaces a column
/// whose bounds are equal by a constant, so all but the size are exact or absent. Only a Delta log gives
/// loose bounds, which no value need reach. Those are marked by the last field.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct ColumnStats(Option<u64>, Option<u64>, Option<Box<str>>, Option<Box<str>>, #[serde(skip)] bool);

impl ColumnStats {
    /// The statistics of each column of a file that has this `schema`.
    pub fn from_footer(footer: &ParquetMetaData, schema: &SchemaRef) -> Result<Vec<Self>> {
        let statistics = DFParquetMetadata::statistics_from_parquet_metadata(footer, schema)?;
        let stats = |(column, field): (ColumnStatistics, &std::sync::Arc<Field>)| {
            let nulls =
                exact(column.null_count).filter(|_| !field.data_type().is_nested() && !field.data_type().is_null());
            let bytes = column.byte_size.get_value().map(|bytes| *bytes as u64);
            let bound = |value, is_known: bool| exact(value).filter(|_| is_known).and_then(store_bound).map(Into::into);
            let [has_min, has_max] = match footer.num_row_groups() {
                1 => [true; 2],
                _ => has_bounds(footer, schema, field.name()).unwrap_or_default(),
            };
            Self(
                nulls.map(|nulls| nulls as u64),
                bytes,
                bound(column.min_value, has_min),
                bound(column.max_value, has_max),
                false,
            )
        };
        Ok(statistics.column_statistics.into_iter().zip(schema.fields()).map(stats).collect())
    }

    /// Reorders statistics from a file's `own` schema to its table's. A column that is missing or of another type has
    /// none.
    pub fn rearrange(mut stats: Vec<Self>, own: &Schema, table: &Schema) -> Vec<Self> {
        let column = |(position, field): (usize, &std::sync::Arc<Field>)| {
            let in_place = own.fields().get(position).filter(|own| own.name() == field.name());
            let (position, own) = in_place.map(|own| (position, own)).or_else(|| own.fields().find(field.name()))?;
            let same = schema::as_read(own.data_type()) == *field.data_type();
            stats.get_mut(position).filter(|_| same).map(std::mem::take)
        };
        table.fields().iter().enumerate().map(column).map(Option::unwrap_or_default).collect()
    }

    /// Whether each value is an integer that a double holds exactly.
    pub fn fits_a_double(&self, rows: u64) -> bool {
        let small = |bound: &Option<Box<str>>| {
            bound
                .as_ref()
                .and_then(|bound| bound.parse::<i64>().ok())
                .is_some_and(|bound| bound.unsigned_abs() <= 1 << 53)
        };
        self.0 == Some(rows) || (small(&self.2) && small(&self.3))
    }

    /// For a column that was added to the table after the file was written.
    pub fn absent(rows: u64) -> Self {
        Self(Some(rows), Some(0), None, None, false)
    }

    pub fn is_absent(&self) -> bool {
        self.1 == Some(0) && self.0 > Some(0)
    }

    #[cfg(feature = "delta")]
    pub fn new(nulls: Option<u64>, bytes: u64, bounds: [Option<ScalarValue>; 2], is_loose: bool) -> Self {
        let [min, max] = bounds.map(|bound| bound.and_then(store_bound).map(Into::into));
        Self(nulls, Some(bytes), min, max, is_loose)
    }

    pub fn has_no_nulls(&self) -> bool {
        self.0 == Some(0)
    }

    /// What a plan may rely on.
    pub fn statistics(&self, data_type: &DataType) -> ColumnStatistics {
        let known = self.for_pruning(data_type);
        match self.4 {
            true => ColumnStatistics { null_count: known.null_count, ..known.to_inexact() },
            false => known,
        }
    }

    /// Calls even loose bounds exact, since DataFusion prunes by no others.
    pub fn for_pruning(&self, data_type: &DataType) -> ColumnStatistics {
        let Self(nulls, bytes, min, max, _) = self;
        let bound = |text: &Option<Box<str>>| {
            text.as_ref().and_then(|text| load_bound(text, data_type)).map_or(Precision::Absent, Precision::Exact)
        };
        ColumnStatistics {
            null_count: nulls.map_or(Precision::Absent, |nulls| Precision::Exact(nulls as usize)),
            byte_size: bytes.map_or(Precision::Absent, |bytes| Precision::Inexact(bytes as usize)),
            min_value: bound(min),
            max_value: bound(max),
            ..ColumnStatistics::new_unknown()
        }
    }
}

/// Whether each row group that has a value in `column` has a minimum, and a maximum. DataFusion calls a file's bound
/// exact though some of them have none.
fn has_bounds(footer: &ParquetMetaData, schema: &Schema, column: &str) -> Option<[bool; 2]> {
    let (groups, leaves) = (footer.row_groups(), footer.file_metadata().schema_descr());
    let converter = StatisticsConverter::try_new(column, schema, leaves).ok()?;
    let leaf = converter.parquet_column_index()?;
    let has_no_value = |group: &RowGroupMetaData| {
        let nulls = group.column(leaf).statistics().and_then(|known| known.null_count_opt());
        nulls.unwrap_or(0) == group.num_rows().unsigned_abs()
    };
    let is_whole =
        |bounds: ArrayRef| groups.iter().enumerate().all(|(n, group)| bounds.is_valid(n) || has_no_value(group));
    Some([converter.row_group_mins(groups).ok()?, converter.row_group_maxes(groups).ok()?].map(is_whole))
}

fn exact<T: std::fmt::Debug + Clone + Eq + PartialOrd>(value: Precision<T>) -> Option<T> {
    if let Precision::Exact(value) = value { Some(value) } else { None }
}

/// A bound as the manifest stores it: text as it is, and anything else as the integer that Arrow holds. Floats have no
/// bounds, since Parquet's leave NaN out.
fn store_bound(value: ScalarValue) -> Option<String> {
    use ScalarValue::{Boolean, Date32, Decimal128, TimestampMicrosecond, TimestampMillisecond, TimestampNanosecond};
    match value {
        Boolean(value) => value.map(|value| u8::from(value).to_string()),
        Date32(days) => days.map(|days| days.to_string()),
        Decimal128(digits, ..) => digits.map(|digits| digits.to_string()),
        TimestampMillisecond(time, _) | TimestampMicrosecond(time, _) | TimestampNanosecond(time, _) => {
            time.map(|time| time.to_string())
        }
        value if value.data_type().is_integer() && !value.is_null() => Some(value.to_string()),
        value => value.try_as_str().flatten().map(str::to_string),
    }
}

fn load_bound(text: &str, data_type: &DataType) -> Option<ScalarValue> {
    use datafusion::arrow::datatypes::TimeUnit::{Microsecond, Millisecond, Nanosecond};
    fn number<T: std::str::FromStr>(text: &str, make: impl FnOnce(Option<T>) -> ScalarValue) -> Option<ScalarValue> {
        Some(make(Some(text.parse().ok()?)))
    }
    match data_type {
        DataType::Utf8View => Some(ScalarValue::Utf8View(Some(text.to_string()))),
        DataType::Boolean => Some((text == "1").into()),
        DataType::Int8 => number(text, ScalarValue::Int8),
        DataType::Int16 => number(text, ScalarValue::Int16),
        DataType::Int32 => number(text, ScalarValue::Int32),
        DataType::Int64 => number(text, ScalarValue::Int64),
        DataType::UInt8 => number(text, ScalarValue::UInt8),
        DataType::UInt16 => number(text, ScalarValue::UInt16),
        DataType::UInt32 => number(text, ScalarValue::UInt32),
        DataType::UInt64 => number(text, ScalarValue::UInt64),
        DataType::Date32 => number(text, ScalarValue::Date32),
        DataType::Decimal128(precision, scale) => number(text, |n| ScalarValue::Decimal128(n, *precision, *scale)),
        DataType::Timestamp(Millisecond, zone) => number(text, |n| ScalarValue::TimestampMillisecond(n, zone.clone())),
        DataType::Timestamp(Microsecond, zone) => number(text, |n| ScalarValue::TimestampMicrosecond(n, zone.clone())),
        DataType::Timestamp(Nanosecond, zone) => number(text, |n| ScalarValue::TimestampNanosecond(n, zone.clone())),
        _ => None,
    }
}
