//! Writes a partition's value as the table already spells it. Another tool's `m=03` is read as text, and a new `m=3`
//! beside it would be a second partition for the same month.

use std::collections::{BTreeMap, BTreeSet};

use datafusion::arrow::array::{Array, AsArray, StringArray};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DECIMAL128_MAX_PRECISION, DataType, TimeUnit};
use datafusion::error::Result;
use serde::{Deserialize, Serialize};

/// The length of `2024-03-01`.
const DATE_LENGTH: usize = 10;

/// How a partition column of text spells values of another type.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Spellings {
    kind: ValueKind,
    /// The texts that are in use, by the value that they stand for.
    existing: BTreeMap<String, BTreeSet<String>>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
enum ValueKind {
    Number,
    Time,
    Boolean,
}

impl ValueKind {
    /// For each text, one that is equal for equal values. It is NULL if the text is no such value.
    fn values(self, texts: &StringArray) -> Result<StringArray> {
        let widest = match self {
            Self::Number => DataType::Decimal128(DECIMAL128_MAX_PRECISION, 18),
            Self::Time => DataType::Timestamp(TimeUnit::Microsecond, None),
            Self::Boolean => DataType::Boolean,
        };
        Ok(cast(&cast(texts, &widest)?, &DataType::Utf8)?.as_string().clone())
    }
}

impl Spellings {
    /// For rows of the type `given`, and folders whose values are `existing`. `None` if the rows have text too.
    pub fn of(given: &DataType, existing: &dyn Array) -> Result<Option<Self>> {
        let kind = match given {
            DataType::Boolean => ValueKind::Boolean,
            DataType::Date32 | DataType::Timestamp(..) => ValueKind::Time,
            number if number.is_numeric() => ValueKind::Number,
            _ => return Ok(None),
        };
        let (texts, mut existing) = (cast(existing, &DataType::Utf8)?, BTreeMap::<_, BTreeSet<_>>::new());
        for (value, text) in kind.values(texts.as_string())?.iter().zip(texts.as_string::<i32>()) {
            if let Some((value, text)) = value.zip(text).filter(|(_, text)| text.contains(char::is_alphanumeric)) {
                existing.entry(value.to_string()).or_default().insert(text.to_string());
            }
        }
        Ok(Some(Self { kind, existing }))
    }

    /// The spellings of the value that Swathe would write as `text`: those in use, or else one in their style.
    pub fn spell(&self, text: &str) -> Result<Vec<String>> {
        let value = self.kind.values(&StringArray::from(vec![text]))?;
        if let Some(in_use) = value.iter().flatten().find_map(|value| self.existing.get(value)) {
            return Ok(in_use.iter().cloned().collect());
        }
        let all = || self.existing.values().flatten();
        let is_digits = |text: &str| text.bytes().all(|digit| digit.is_ascii_digit());
        let padded = all().find(|other| other.starts_with('0') && is_digits(other));
        Ok(vec![match (self.kind, padded) {
            (ValueKind::Number, Some(padded)) if is_digits(text) => format!("{text:0>width$}", width = padded.len()),
            (ValueKind::Time, _) if all().any(|other| other.as_bytes().get(DATE_LENGTH) == Some(&b' ')) => {
                text.replacen('T', " ", 1)
            }
            _ => text.to_string(),
        }])
    }
}
