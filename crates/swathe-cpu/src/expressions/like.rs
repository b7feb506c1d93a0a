//! LIKE with words between `%` signs, for which Arrow would run a regular expression.

use std::sync::Arc;

use datafusion::arrow::array::{AsArray, BooleanArray, RecordBatch};
use datafusion::arrow::datatypes::{DataType, Schema};
use datafusion::error::Result;
use datafusion::logical_expr::ColumnarValue;
use datafusion::physical_expr::expressions::{LikeExpr, Literal};
use memchr::memmem::Finder;

use super::{Shortcut, with_shortcuts};
use crate::Expr;

#[derive(Debug)]
pub(super) struct Like {
    text: Expr,
    start: Vec<u8>,
    words: Vec<Finder<'static>>,
    end: Vec<u8>,
    negated: bool,
}

impl Like {
    pub fn of(expr: &Expr, schema: &Schema) -> Result<Option<Self>> {
        let Some(like) = expr.downcast_ref::<LikeExpr>().filter(|like| !like.case_insensitive()) else {
            return Ok(None);
        };
        let pattern = like.pattern().downcast_ref::<Literal>().and_then(|pattern| pattern.value().try_as_str()?);
        let parts: Vec<_> = pattern.filter(|text| !text.contains(['_', '\\'])).unwrap_or_default().split('%').collect();
        let ([start, words @ .., end], DataType::Utf8View) = (&parts[..], like.expr().data_type(schema)?) else {
            return Ok(None);
        };
        if words.is_empty() {
            return Ok(None);
        }
        Ok(Some(Self {
            text: with_shortcuts(like.expr(), schema, false)?,
            start: start.as_bytes().to_vec(),
            words: words.iter().map(|word| Finder::new(word).into_owned()).collect(),
            end: end.as_bytes().to_vec(),
            negated: like.negated(),
        }))
    }

    fn matches(&self, text: &[u8]) -> bool {
        let rest = if self.start.is_empty() { Some(text) } else { text.strip_prefix(&self.start[..]) };
        let rest = if self.end.is_empty() { rest } else { rest.and_then(|rest| rest.strip_suffix(&self.end[..])) };
        let after = |rest| {
            self.words.iter().try_fold(rest, |rest: &[u8], word| Some(&rest[word.find(rest)? + word.needle().len()..]))
        };
        rest.and_then(after).is_some()
    }
}

impl Shortcut for Like {
    fn evaluate(&self, batch: &RecordBatch) -> Result<Option<ColumnarValue>> {
        let text = self.text.evaluate(batch)?.into_array(batch.num_rows())?;
        let passes = |text: &str| self.matches(text.as_bytes()) != self.negated;
        Ok(Some(ColumnarValue::Array(Arc::new(BooleanArray::from_unary(text.as_string_view(), passes)))))
    }
}
