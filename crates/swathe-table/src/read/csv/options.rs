use std::collections::BTreeMap;

use chrono::format::StrftimeItems;
use datafusion::arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::{plan_datafusion_err, plan_err};
use datafusion::error::Result;
use encoding_rs::Encoding;
use serde::{Deserialize, Serialize};

const NAMES: &str = "delimiter, quote, escape, header, skip_rows, skip_footer, encoding, null_values, decimal, date_format, types, \
                     all_text, sample_all, pad_rows, keep_blank_rows, parallel and rejects";

/// The options that the user gave for CSV files. The rest are inferred.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct CsvOptions {
    pub(super) delimiter: Option<u8>,
    /// Empty for none.
    pub(super) quote: Option<Vec<u8>>,
    pub(super) escape: Option<u8>,
    pub(super) header: Option<bool>,
    pub(super) skip_rows: Option<usize>,
    pub(super) skip_footer: Option<usize>,
    pub(super) encoding: Option<String>,
    pub(super) null_values: Option<Vec<String>>,
    pub(super) decimal: Option<u8>,
    pub(super) date_format: Option<String>,
    /// SQL's name for the type of each column that has one.
    pub(super) types: BTreeMap<String, String>,
    pub(super) all_text: bool,
    pub(super) sample_all: bool,
    pub(super) pad_rows: bool,
    pub(super) keep_blank_rows: Option<bool>,
    pub(super) in_one_piece: bool,
}

impl CsvOptions {
    /// Sets an option of `read_csv`. `null_values` adds one more, and `types.NAME` is the type of one column.
    pub fn set(&mut self, name: &str, value: &str) -> Result<()> {
        let invalid = |expected: &str| plan_datafusion_err!("read_csv: {name} is '{value}', and must be {expected}");
        let flag = || value.to_ascii_lowercase().parse::<bool>().map_err(|_| invalid("true or false"));
        let character = || match value.as_bytes() {
            br"\t" => Ok(b'\t'),
            &[byte] if !b"\r\n".contains(&byte) => Ok(byte),
            _ => Err(invalid("one ASCII character")),
        };
        if let Some(column) = name.strip_prefix("types.") {
            data_type(value).ok_or_else(|| {
                invalid(
                    "VARCHAR, BOOLEAN, an integer type, FLOAT, DOUBLE, DECIMAL(p, s), DATE, TIMESTAMP or TIMESTAMPTZ",
                )
            })?;
            self.types.insert(column.to_string(), value.to_string());
            return Ok(());
        }
        match name.to_ascii_lowercase().as_str() {
            "delimiter" | "delim" | "sep" => self.delimiter = Some(character()?),
            "quote" => self.quote = Some(if value.is_empty() { Vec::new() } else { vec![character()?] }),
            "escape" => self.escape = Some(character()?),
            "header" => self.header = Some(flag()?),
            "skip_rows" | "skip" => self.skip_rows = Some(value.parse().map_err(|_| invalid("a number of lines"))?),
            "skip_footer" => self.skip_footer = Some(value.parse().map_err(|_| invalid("a number of lines"))?),
            "encoding" => {
                let label = if value.eq_ignore_ascii_case("latin-1") { "latin1" } else { value };
                let encoding = Encoding::for_label_no_replacement(label.as_bytes());
                self.encoding =
                    Some(encoding.ok_or_else(|| invalid("a name such as 'utf-8' or 'windows-1252'"))?.name().into());
            }
            "null_values" => self.null_values.get_or_insert_default().push(value.to_string()),
            "decimal" => {
                self.decimal =
                    Some(character().ok().filter(|point| b".,".contains(point)).ok_or_else(|| invalid("'.' or ','"))?)
            }
            "date_format" if value.contains('%') && StrftimeItems::new(value).parse().is_ok() => {
                self.date_format = Some(value.into())
            }
            "date_format" => return Err(invalid("a pattern such as '%d/%m/%Y'")),
            "types" => return Err(invalid("a type for each of some columns, as in {'zip': 'VARCHAR'}")),
            "all_text" | "all_varchar" => self.all_text = flag()?,
            "sample_all" => self.sample_all = flag()?,
            "pad_rows" => self.pad_rows = flag()?,
            "keep_blank_rows" => self.keep_blank_rows = Some(flag()?),
            "parallel" => self.in_one_piece = !flag()?,
            _ => return plan_err!("read_csv has no option {name}; its options are {NAMES}"),
        }
        Ok(())
    }
}

/// The type that SQL calls `name`.
pub(super) fn data_type(name: &str) -> Option<DataType> {
    let name = name.to_ascii_uppercase().replace(' ', "");
    if let Some(digits) = name.strip_prefix("DECIMAL(").or(name.strip_prefix("NUMERIC(")) {
        let digits = digits.strip_suffix(')')?;
        let (all, after) = digits.split_once(',').unwrap_or((digits, "0"));
        let (all, after): (u8, u8) = (all.parse().ok()?, after.parse().ok()?);
        return ((1..=38).contains(&all) && after <= all).then_some(DataType::Decimal128(all, after as i8));
    }
    Some(match name.as_str() {
        "VARCHAR" | "TEXT" | "STRING" => DataType::Utf8View,
        "BOOLEAN" | "BOOL" => DataType::Boolean,
        "TINYINT" => DataType::Int8,
        "SMALLINT" => DataType::Int16,
        "INT" | "INTEGER" => DataType::Int32,
        "BIGINT" => DataType::Int64,
        "FLOAT" | "REAL" => DataType::Float32,
        "DOUBLE" => DataType::Float64,
        "DATE" => DataType::Date32,
        "TIMESTAMP" => DataType::Timestamp(TimeUnit::Microsecond, None),
        "TIMESTAMPTZ" => DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
        _ => return None,
    })
}
