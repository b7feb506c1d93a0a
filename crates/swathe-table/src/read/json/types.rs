//! The type of each key's values, from all that have been seen.

use std::collections::HashMap;

use datafusion::arrow::datatypes::{DataType, Field, Fields};

use super::tokens::NON_FINITE;
use crate::read::MAX_COLUMNS;
use crate::read::numbers::{Fidelity, NumberRange};
use crate::read::text_cause::{Example, looks_typed, shown};

/// The inferred type of one key's values.
#[derive(Clone, Default)]
pub(super) enum JsonType {
    #[default]
    Null,
    Scalar(Box<Scalars>),
    List(Box<JsonType>),
    Object(JsonObject),
}

/// Where a line is.
#[derive(Clone, Copy)]
pub(super) struct LinePlace {
    /// The position of its file in the table.
    pub file: usize,
    pub offset: u64,
}

/// A value, with the position of its file.
type Found = Option<(usize, Example)>;

/// The plain values of one key, with the first of each sort that can make it text.
#[derive(Clone, Default)]
pub(super) struct Scalars {
    numbers: Option<NumberRange>,
    /// A number that a double would change.
    long_number: Found,
    boolean: Found,
    string: Found,
    /// Whether any string is `"NaN"` or `"Infinity"`. Among numbers it is one, as Spark and PostgreSQL write it.
    has_quoted_non_finite: bool,
}

impl Scalars {
    pub fn saw_number(&mut self, range: &NumberRange, text: &[u8], line: LinePlace) {
        self.numbers.get_or_insert_default().merge(range);
        if range.as_double == Fidelity::Lossy && self.long_number.is_none() {
            self.long_number = Some((line.file, Example::new(&String::from_utf8_lossy(text), line.offset)));
        }
    }

    pub fn saw_boolean(&mut self, value: bool, line: LinePlace) {
        self.boolean.get_or_insert_with(|| (line.file, Example::new(&value.to_string(), line.offset)));
    }

    pub fn saw_string(&mut self, text: &str, line: LinePlace) {
        match self.string {
            Some(_) => {}
            None if NON_FINITE.contains(&text) => self.has_quoted_non_finite = true,
            None => {
                self.string = Some((line.file, Example { offset: line.offset, text: format!("\"{}\"", shown(text)) }))
            }
        }
    }

    fn merge(&mut self, other: &Self) {
        other.numbers.iter().for_each(|range| self.numbers.get_or_insert_default().merge(range));
        let firsts = [&mut self.long_number, &mut self.boolean, &mut self.string];
        for (own, other) in firsts.into_iter().zip([&other.long_number, &other.boolean, &other.string]) {
            *own = own.take().or_else(|| other.clone());
        }
        self.has_quoted_non_finite |= other.has_quoted_non_finite;
    }

    fn data_type(&self, text: &DataType) -> DataType {
        match (self.numbers, &self.boolean, &self.string) {
            (Some(mut numbers), None, None) => {
                if self.has_quoted_non_finite {
                    numbers.merge(&NumberRange::NON_FINITE);
                }
                numbers.data_type(text)
            }
            (None, Some(_), None) if !self.has_quoted_non_finite => DataType::Boolean,
            _ => text.clone(),
        }
    }

    /// The value that makes these text, unless they are not, or are plainly meant to be.
    pub fn culprit(&self) -> Option<&(usize, Example)> {
        let is_mixed = self.numbers.is_some() || self.boolean.is_some();
        let first = self.string.as_ref().or(self.boolean.as_ref()).or(self.long_number.as_ref())?;
        let is_text = self.data_type(&DataType::Utf8).is_string();
        (is_text && (is_mixed || looks_typed(first.1.text.trim_matches('"')))).then_some(first)
    }
}

#[derive(Clone, Default)]
pub(super) struct JsonObject {
    /// In the order in which they were first seen.
    pub keys: Vec<(String, JsonType)>,
    positions: HashMap<String, usize>,
}

impl JsonObject {
    pub fn position(&mut self, key: &str) -> Result<usize, String> {
        if let Some(position) = self.positions.get(key) {
            return Ok(*position);
        }
        if self.keys.len() == MAX_COLUMNS {
            return Err(format!("an object has more than the limit of {MAX_COLUMNS} different keys"));
        }
        self.positions.insert(key.to_string(), self.keys.len());
        self.keys.push((key.to_string(), JsonType::Null));
        Ok(self.keys.len() - 1)
    }

    pub fn fields(&self, text: &DataType) -> Fields {
        self.keys.iter().map(|(key, json_type)| Field::new(key, json_type.data_type(text), true)).collect()
    }
}

impl JsonType {
    pub fn add(&mut self, other: &Self) -> Result<(), String> {
        match (&mut *self, other) {
            (_, Self::Null) => {}
            (Self::Null, _) => *self = other.clone(),
            (Self::Scalar(known), Self::Scalar(found)) => known.merge(found),
            (Self::List(known), Self::List(found)) => known.add(found)?,
            (Self::Object(known), Self::Object(found)) => {
                for (key, json_type) in &found.keys {
                    let position = known.position(key)?;
                    known.keys[position].1.add(json_type).map_err(|clash| format!("\"{key}\": {clash}"))?;
                }
            }
            (known, found) => return Err(format!("{} follows {}", found.name(), known.name())),
        }
        Ok(())
    }

    /// Why [`Self::add`] would refuse `other`.
    pub fn clash(&self, other: &Self) -> Option<String> {
        match (self, other) {
            (_, Self::Null) | (Self::Null, _) | (Self::Scalar(_), Self::Scalar(_)) => None,
            (Self::List(known), Self::List(found)) => known.clash(found),
            (Self::Object(known), Self::Object(found)) => found.keys.iter().find_map(|(key, json_type)| {
                let clash = known.keys[*known.positions.get(key)?].1.clash(json_type)?;
                Some(format!("\"{key}\": {clash}"))
            }),
            (known, found) => Some(format!("{} follows {}", found.name(), known.name())),
        }
    }

    /// Adds all of `other`, or if they clash none of it.
    pub fn add_whole(&mut self, other: &Self) -> Result<(), String> {
        self.clash(other).map_or_else(|| self.add(other), Err)
    }

    /// Notes a plain value.
    pub fn saw(&mut self, note: impl FnOnce(&mut Scalars)) -> Result<(), String> {
        if !matches!(self, Self::Scalar(_)) {
            self.add(&Self::Scalar(Box::default()))?;
        }
        if let Self::Scalar(scalars) = self {
            note(scalars);
        }
        Ok(())
    }

    fn name(&self) -> &'static str {
        match self {
            Self::List(_) => "a list",
            Self::Object(_) => "an object",
            _ => "a plain value",
        }
    }

    fn data_type(&self, text: &DataType) -> DataType {
        match self {
            Self::Null => text.clone(),
            Self::Scalar(scalars) => scalars.data_type(text),
            Self::List(item) => DataType::new_list(item.data_type(&DataType::Utf8), true),
            Self::Object(object) => DataType::Struct(object.fields(&DataType::Utf8)),
        }
    }
}
