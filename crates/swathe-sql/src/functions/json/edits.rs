//! Functions that take whole documents apart, to compare them or to make others. Numbers keep their digits.

use std::collections::HashMap;

use datafusion::arrow::array::{BooleanArray, StringViewArray};
use datafusion::arrow::datatypes::DataType;
use datafusion::error::Result;
use serde_json::value::RawValue;
use swathe_core::builtin::Builtin;
use swathe_core::fail;

use super::paths::{children, parse, plain_text};
use crate::functions::rowwise::{TEXT, builtin, map_rows, takes};

/// Each level reads its part of the text again.
const MAX_DEPTH: usize = 128;

pub(super) const FUNCTIONS: [Builtin; 4] = [
    builtin!("json_patched", |types| takes(types, 2, TEXT), |arguments, _| {
        map_rows::<2, _, StringViewArray>(arguments, |[json, patch]| {
            Ok(Some(Document::of(json)?.patched(Document::of(patch)?).text(None)))
        })
    }),
    builtin!("json_strip_nulls", |types| takes(types, 1, TEXT), |arguments, _| {
        map_rows::<1, _, StringViewArray>(arguments, |[json]| Ok(Some(Document::of(json)?.without_nulls().text(None))))
    }),
    builtin!("json_pretty", |types| takes(types, 1, TEXT), |arguments, _| {
        map_rows::<1, _, StringViewArray>(arguments, |[json]| Ok(Some(Document::of(json)?.text(Some(0)))))
    }),
    builtin!("json_contains", |types| takes(types, 2, DataType::Boolean), |arguments, _| {
        map_rows::<2, _, BooleanArray>(arguments, |[json, part]| {
            Ok(Some(Document::of(json)?.has_anywhere(&Document::of(part)?)))
        })
    }),
];

enum Document<'a> {
    Scalar(&'a RawValue),
    Array(Vec<Self>),
    Object(Vec<(String, Self)>),
}

impl<'a> Document<'a> {
    fn of(text: &'a str) -> Result<Self> {
        Self::at_depth(parse(text)?, 0)
    }

    fn at_depth(json: &'a RawValue, depth: usize) -> Result<Self> {
        if depth > MAX_DEPTH {
            return fail!(LimitExceeded, "JSON is nested more than {MAX_DEPTH} deep, which is the limit");
        }
        let members = children(json)
            .into_iter()
            .map(|(key, child)| Ok((key.unwrap_or_default().into_owned(), Self::at_depth(child, depth + 1)?)))
            .collect::<Result<Vec<_>>>()?;
        Ok(match json.get().as_bytes()[0] {
            b'{' => Self::Object(members),
            b'[' => Self::Array(members.into_iter().map(|(_, item)| item).collect()),
            _ => Self::Scalar(json),
        })
    }

    fn is_null(&self) -> bool {
        matches!(self, Self::Scalar(json) if json.get() == "null")
    }

    /// With no spaces, or on lines that are indented from `level` on.
    fn text(&self, level: Option<usize>) -> String {
        let inner = level.map(|level| level + 1);
        let colon = if level.is_some() { ": " } else { ":" };
        let member = |(key, value): &(String, Self)| format!("{}{colon}{}", serde_json::json!(key), value.text(inner));
        let (open, parts, close): (_, Vec<_>, _) = match self {
            Self::Scalar(json) => return json.get().into(),
            Self::Array(items) => ('[', items.iter().map(|item| item.text(inner)).collect(), ']'),
            Self::Object(members) => ('{', members.iter().map(member).collect(), '}'),
        };
        let [first, last] = [inner, level].map(|level| {
            level.filter(|_| !parts.is_empty()).map_or(String::new(), |level| format!("\n{}", "    ".repeat(level)))
        });
        format!("{open}{first}{}{last}{close}", parts.join(&format!(",{first}")))
    }

    fn without_nulls(self) -> Self {
        match self {
            Self::Scalar(_) => self,
            Self::Array(items) => Self::Array(items.into_iter().map(Self::without_nulls).collect()),
            Self::Object(members) => {
                let kept = members.into_iter().filter(|(_, value)| !value.is_null());
                Self::Object(kept.map(|(key, value)| (key, value.without_nulls())).collect())
            }
        }
    }

    /// RFC 7386. The members that `patch` names come after the others.
    fn patched(self, patch: Self) -> Self {
        let Self::Object(changes) = patch else { return patch };
        let mut replaced: HashMap<_, _> = changes.iter().map(|(key, _)| (key.clone(), None)).collect();
        let mut members = Vec::new();
        for (key, value) in if let Self::Object(own) = self { own } else { Vec::new() } {
            match replaced.get_mut(&key) {
                Some(old) => *old = Some(value),
                None => members.push((key, value)),
            }
        }
        for (key, change) in changes.into_iter().filter(|(_, change)| !change.is_null()) {
            let old = replaced.remove(&key).flatten().unwrap_or(Self::Object(Vec::new()));
            members.push((key, old.patched(change)));
        }
        Self::Object(members)
    }

    /// Whether it equals `part`, apart from having more members or items at any depth.
    fn has(&self, part: &Self) -> bool {
        match (self, part) {
            (Self::Scalar(own), Self::Scalar(other)) => {
                own.get().starts_with('"') == other.get().starts_with('"') && plain_text(own) == plain_text(other)
            }
            (Self::Array(own), Self::Array(others)) => {
                others.iter().all(|other| own.iter().any(|item| item.has(other)))
            }
            (Self::Object(own), Self::Object(others)) => {
                others.iter().all(|(name, other)| own.iter().any(|(key, value)| key == name && value.has(other)))
            }
            _ => false,
        }
    }

    fn has_anywhere(&self, part: &Self) -> bool {
        self.has(part)
            || match self {
                Self::Scalar(_) => false,
                Self::Array(items) => items.iter().any(|item| item.has_anywhere(part)),
                Self::Object(members) => members.iter().any(|(_, value)| value.has_anywhere(part)),
            }
    }
}
