//! Partition columns as folder names: `day=2024-03-01/`.

use datafusion::arrow::compute::kernels::cast_utils::Parser;
use datafusion::arrow::datatypes::{DataType, Date32Type, Field, FieldRef};
use datafusion::common::{ScalarValue, plan_datafusion_err, plan_err};
use datafusion::error::Result;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde::{Deserialize, Serialize};

use crate::listing::DataFile;

const NULL: &str = "__HIVE_DEFAULT_PARTITION__";
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

/// The footer entry in which a written file records the types of its partition columns. Folder names alone cannot
/// tell the text `7` from the number.
pub(crate) const TYPES_KEY: &str = "swathe.partitions";
const TYPES_VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct StoredTypes {
    version: u32,
    /// Name and Arrow type.
    #[serde(default)]
    columns: Vec<(String, String)>,
}

/// Whether values of this type come back from a folder name unchanged.
pub(crate) fn can_partition_by(data_type: &DataType) -> bool {
    use DataType::{Boolean, Date32, Decimal128, Timestamp, Utf8};
    data_type.is_integer() || matches!(data_type, Boolean | Date32 | Decimal128(..) | Timestamp(..) | Utf8)
}

/// The folder for one value of one column.
pub(crate) fn folder_name(column: &str, value: Option<&str>) -> String {
    let value = match value {
        None => NULL.to_string(),
        // Some readers take these texts for NULL, unless a letter is escaped.
        Some(text) if text == NULL || text.eq_ignore_ascii_case("null") => {
            format!("%{:02X}{}", text.as_bytes()[0], &text[1..])
        }
        Some(text) => utf8_percent_encode(text, ESCAPED).to_string(),
    };
    let column = utf8_percent_encode(column, ESCAPED).to_string();
    // A leading dot would hide the folder.
    let column = column.strip_prefix('.').map_or(column.clone(), |rest| format!("%2E{rest}"));
    format!("{column}={value}")
}

/// The value of the footer entry [`TYPES_KEY`].
pub(crate) fn store_types(columns: &[FieldRef]) -> String {
    let columns = columns.iter().map(|field| (field.name().clone(), field.data_type().to_string())).collect();
    serde_json::json!(StoredTypes { version: TYPES_VERSION, columns }).to_string()
}

fn load_types(file: &DataFile, stored: &str) -> Result<Vec<(String, DataType)>> {
    let invalid = |cause: String| plan_datafusion_err!("cannot read '{}': {TYPES_KEY}: {cause}", file.path.display());
    let stored: StoredTypes = serde_json::from_str(stored).map_err(|error| invalid(error.to_string()))?;
    if stored.version > TYPES_VERSION {
        return Err(invalid(format!("it has format version {}; upgrade Swathe", stored.version)));
    }
    let parse =
        |(name, text): (String, String)| Ok((name, text.parse().map_err(|_| invalid(format!("no type {text}")))?));
    stored.columns.into_iter().map(parse).collect()
}

/// One partition column, with its value for each file of a table.
pub(crate) struct PartitionColumn {
    pub field: Field,
    pub values: Vec<ScalarValue>,
}

/// The partition columns of `files`. `stored` is the first file's footer entry [`TYPES_KEY`], if it has one.
pub(crate) fn partition_columns(files: &[DataFile], stored: Option<&str>) -> Result<Vec<PartitionColumn>> {
    let parsed: Vec<_> = files.iter().map(pairs).collect();
    let names = |file: usize| parsed[file].iter().map(|(name, _)| name.as_str()).collect::<Vec<_>>();
    if let Some(odd) = (1..files.len()).find(|&file| names(file) != names(0)) {
        let (first, odd) = (files[0].path.display(), files[odd].path.display());
        return plan_err!("'{first}' and '{odd}' are partitioned by different columns; read them as separate tables");
    }
    let stored = stored.map(|stored| load_types(&files[0], stored)).transpose()?.unwrap_or_default();

    let column = |(position, name): (usize, &str)| {
        let texts: Vec<Option<&str>> = parsed.iter().map(|pairs| pairs[position].1.as_deref()).collect();
        let data_type = match stored.iter().find(|(stored, _)| stored == name) {
            Some((_, DataType::Utf8)) => DataType::Utf8View,
            Some((_, data_type)) => data_type.clone(),
            None => infer_type(&texts),
        };
        let value = |(text, file): (&Option<&str>, &DataFile)| {
            ScalarValue::Utf8(text.map(str::to_string)).cast_to(&data_type).map_err(|_| {
                plan_datafusion_err!(
                    "'{}': the folder's value for {name} is not of type {data_type}",
                    file.path.display()
                )
            })
        };
        let values = texts.iter().zip(files).map(value).collect::<Result<_>>()?;
        Ok(PartitionColumn { field: Field::new(name, data_type, true), values })
    };
    names(0).into_iter().enumerate().map(column).collect()
}

fn pairs(file: &DataFile) -> Vec<(String, Option<String>)> {
    let decode = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let pairs = file.folders.iter().filter_map(|folder| folder.split_once('='));
    pairs.map(|(name, value)| (decode(name), (value != NULL).then(|| decode(value)))).collect()
}

/// A type is chosen only if it prints every value back as it was, so that `007` stays text.
fn infer_type(texts: &[Option<&str>]) -> DataType {
    let all =
        |fits: fn(&str) -> bool| texts.iter().any(Option::is_some) && texts.iter().flatten().all(|text| fits(text));
    if all(|text| text.parse::<i64>().is_ok_and(|number| number.to_string() == text)) {
        DataType::Int64
    } else if all(|text| text.len() == 10 && text.as_bytes()[4] == b'-' && Date32Type::parse(text).is_some()) {
        DataType::Date32
    } else {
        DataType::Utf8View
    }
}
