//! The cells of a block as Arrow arrays. A cell that does not fit its column's type is an error, never a NULL.

use std::sync::Arc;

use chrono::{NaiveTime, Timelike};
use datafusion::arrow::array::{ArrayRef, BooleanArray, NullBufferBuilder, PrimitiveArray, StringViewBuilder};
use datafusion::arrow::datatypes::{
    ArrowPrimitiveType, DataType, Date32Type, Decimal128Type, Float32Type, Float64Type, Int8Type, Int16Type, Int32Type,
    Int64Type, TimeUnit, TimestampMicrosecondType, TimestampNanosecondType,
};

use super::CsvFile;
use super::rows::Block;
use super::syntax::Cell;
use super::types::Spelling;
use super::values::{self, DATES, DateFormat};
use crate::read::numbers::{self, Fidelity, Numeral};
use crate::read::text_cause::shown;

/// Reads one column of one file.
pub(super) struct ColumnReader {
    file: Arc<CsvFile>,
    /// Its position in the file.
    position: usize,
    data_type: DataType,
    point: Option<u8>,
    dates: DateFormat,
    /// How far a double may be from what is written.
    as_double: Fidelity,
    /// The user gave the type, so `007` is a number if it says so.
    is_declared: bool,
}

/// A cell that is not of its column's type.
pub(super) struct BadCell {
    pub offset: u64,
    /// What follows the line's number in a message.
    pub what: String,
}

impl ColumnReader {
    pub fn new(
        file: &Arc<CsvFile>,
        position: usize,
        spelling: &Spelling,
        data_type: &DataType,
        is_declared: bool,
    ) -> Self {
        let dates = DateFormat::new(spelling.date.as_deref().unwrap_or(DATES[0]));
        Self {
            file: Arc::clone(file),
            position,
            data_type: data_type.clone(),
            point: spelling.point,
            dates,
            as_double: if is_declared { Fidelity::Lossy } else { spelling.as_double },
            is_declared,
        }
    }

    pub fn read(&self, block: &Block) -> Result<ArrayRef, BadCell> {
        let has_zone = matches!(self.data_type, DataType::Timestamp(_, Some(_)));
        let moment = |text: &str| {
            self.dates
                .parse(text)
                .filter(|moment| moment.has_zone == has_zone || self.is_declared)
                .map(|moment| moment.at)
        };
        let double = |text: &str| numbers::double(text.as_bytes(), self.as_double);
        match self.data_type {
            DataType::Int64 => self.numbers::<Int64Type>(block, values::integer),
            DataType::Int32 => self.numbers::<Int32Type>(block, |text| text.parse().ok()),
            DataType::Int16 => self.numbers::<Int16Type>(block, |text| text.parse().ok()),
            DataType::Int8 => self.numbers::<Int8Type>(block, |text| text.parse().ok()),
            DataType::Float64 => self.numbers::<Float64Type>(block, double),
            DataType::Float32 => self.numbers::<Float32Type>(block, |text| text.parse().ok()),
            DataType::Decimal128(precision, scale) => {
                self.numbers::<Decimal128Type>(block, |text| Numeral::parse(text.as_bytes())?.decimal(precision, scale))
            }
            DataType::Date32 => self.values::<Date32Type>(block, |text| {
                moment(text).filter(|at| at.time() == NaiveTime::MIN).map(|at| at.date().to_epoch_days())
            }),
            DataType::Timestamp(TimeUnit::Nanosecond, _) => {
                self.values::<TimestampNanosecondType>(block, |text| moment(text)?.and_utc().timestamp_nanos_opt())
            }
            DataType::Timestamp(..) => self.values::<TimestampMicrosecondType>(block, |text| {
                moment(text)
                    .filter(|at| self.is_declared || at.nanosecond() % 1000 == 0)
                    .map(|at| at.and_utc().timestamp_micros())
            }),
            DataType::Boolean => {
                let truth = |text: &str| {
                    values::boolean(text)
                        .or_else(|| ["0", "1"].contains(&text).then_some(text == "1").filter(|_| self.is_declared))
                };
                let values = block.column(self.position).map(|cell| self.value(block, cell, truth));
                Ok(Arc::new(values.collect::<Result<BooleanArray, _>>()?))
            }
            _ => Ok(self.texts(block)),
        }
    }

    fn texts(&self, block: &Block) -> ArrayRef {
        let long =
            block.column(self.position).map(|cell| cell.end - cell.start).filter(|length| *length > 12).sum::<u32>();
        let mut texts = StringViewBuilder::with_capacity(block.rows()).with_fixed_block_size(long.max(1));
        for cell in block.column(self.position) {
            let text = self.file.syntax.text(block.text, cell);
            if text.is_empty() || self.file.is_given_null(&text) {
                texts.append_null()
            } else {
                texts.append_value(text)
            }
        }
        Arc::new(texts.finish())
    }

    fn numbers<T: ArrowPrimitiveType>(
        &self,
        block: &Block,
        parse: impl Fn(&str) -> Option<T::Native>,
    ) -> Result<ArrayRef, BadCell> {
        let is_label = |text: &str| values::is_label(text) && !self.is_declared;
        let mut plain = String::new();
        match self.point {
            None => self.values::<T>(block, |text| if is_label(text) { None } else { parse(text) }),
            Some(point) => self.values::<T>(block, |text| {
                values::plain_number(text, point, &mut plain).filter(|text| !is_label(text)).and_then(&parse)
            }),
        }
    }

    fn values<T: ArrowPrimitiveType>(
        &self,
        block: &Block,
        mut parse: impl FnMut(&str) -> Option<T::Native>,
    ) -> Result<ArrayRef, BadCell> {
        let (mut values, mut nulls) = (Vec::with_capacity(block.rows()), NullBufferBuilder::new(block.rows()));
        let may_be_given_null = self.file.null_values.is_some();
        for cell in block.column(self.position) {
            let quick =
                if may_be_given_null { None } else { parse(&block.text[cell.start as usize..cell.end as usize]) };
            let value = if quick.is_some() { quick } else { self.value(block, cell, &mut parse)? };
            nulls.append(value.is_some());
            values.push(value.unwrap_or_default());
        }
        Ok(Arc::new(PrimitiveArray::<T>::new(values.into(), nulls.finish()).with_data_type(self.data_type.clone())))
    }

    fn value<T>(
        &self,
        block: &Block,
        cell: Cell,
        mut parse: impl FnMut(&str) -> Option<T>,
    ) -> Result<Option<T>, BadCell> {
        let text = block.text[cell.start as usize..cell.end as usize].trim();
        if self.file.is_null(text) {
            return Ok(None);
        }
        parse(text).map(Some).ok_or_else(|| self.type_mismatch(block.offset + u64::from(cell.start), text))
    }

    #[cold]
    fn type_mismatch(&self, offset: u64, text: &str) -> BadCell {
        let (shown, data_type) = (shown(text), &self.data_type);
        let what = match self.is_declared {
            true => format!(
                "'{shown}' is not of the type {data_type}; give read_csv other types, or decimal, date_format or null_values"
            ),
            false => format!(
                "'{shown}' is not of the type {data_type}, which a sample of the rows gave; give read_csv sample_all => true, or types => {{'{}': 'VARCHAR'}}",
                super::header::distinct_names(&self.file.names)[self.position]
            ),
        };
        BadCell { offset, what: self.file.in_column(self.position, &what) }
    }
}
