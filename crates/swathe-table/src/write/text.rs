//! Rows as CSV or JSON. Each piece of a file is compressed on its own, so that any thread can do it. Readers take gzip
//! members, or zstd frames, that follow each other as one text.

use std::io::Write;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, RecordBatch};
use datafusion::arrow::datatypes::Schema;
use datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};
use datafusion::error::Result;
use serde::{Deserialize, Serialize};
use swathe_core::json::{json_lines, json_texts};

use crate::format::Compression;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct TextEncoding {
    pub kind: TextKind,
    pub compression: Option<Compression>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum TextKind {
    Csv { delimiter: u8, null: String, has_header: bool, escapes_formulas: bool },
    JsonLines,
    JsonArray,
}

/// Adds one cell of CSV that is not NULL. It is in quotes if it could be taken for `null`, or for more than one cell.
/// Arrow's writer is not used: it prints NULL and empty text alike, and refuses nested types.
pub fn csv_field(value: &str, delimiter: u8, null: &str, text: &mut Vec<u8>) {
    let is_special = |byte: u8| byte == delimiter || matches!(byte, b'"' | b'\n' | b'\r');
    if value.is_empty() || value == null || value.bytes().any(is_special) {
        text.extend(format!("\"{}\"", value.replace('"', "\"\"")).bytes());
    } else {
        text.extend(value.bytes());
    }
}

/// Adds a cell of text. With `escapes_formulas`, an apostrophe keeps a spreadsheet from running it.
fn text_field(value: &str, delimiter: u8, null: &str, escapes_formulas: bool, text: &mut Vec<u8>) {
    if escapes_formulas && value.starts_with(['=', '+', '-', '@', '\t', '\r']) {
        return csv_field(&format!("'{value}"), delimiter, null, text);
    }
    // Readers that detect a file's syntax take bare spaces for layout, and `#` for a comment.
    let needs_quotes = value.starts_with([' ', '#']) || value.ends_with(' ');
    csv_field(value, delimiter, if needs_quotes { value } else { null }, text);
}

impl TextEncoding {
    /// What the names of the files end in.
    pub fn extension(&self) -> String {
        let own = match self.kind {
            TextKind::Csv { delimiter: b'\t', .. } => "tsv",
            TextKind::Csv { .. } => "csv",
            TextKind::JsonLines => "jsonl",
            TextKind::JsonArray => "json",
        };
        match self.compression {
            None => own.into(),
            Some(Compression::Gzip) => format!("{own}.gz"),
            Some(Compression::Zstd) => format!("{own}.zst"),
        }
    }

    /// What comes before a file's rows.
    pub fn head(&self, columns: &Schema) -> Result<Vec<u8>> {
        let mut text = Vec::new();
        match &self.kind {
            TextKind::Csv { delimiter, has_header: true, escapes_formulas, .. } => {
                for (column, field) in columns.fields().iter().enumerate() {
                    text.extend((column > 0).then_some(*delimiter));
                    text_field(field.name(), *delimiter, "", *escapes_formulas, &mut text);
                }
                text.push(b'\n');
            }
            TextKind::JsonArray => text.push(b'['),
            _ => {}
        }
        self.compressed(text)
    }

    /// What comes between two results of [`Self::rows`].
    pub fn separator(&self) -> Result<Vec<u8>> {
        if let TextKind::JsonArray = self.kind { self.compressed(b",".into()) } else { Ok(Vec::new()) }
    }

    /// What comes after a file's rows.
    pub fn tail(&self) -> Result<Vec<u8>> {
        if let TextKind::JsonArray = self.kind { self.compressed(b"\n]\n".into()) } else { Ok(Vec::new()) }
    }

    pub fn rows(&self, batches: &[RecordBatch]) -> Result<Vec<u8>> {
        let mut text = Vec::new();
        for batch in batches {
            match &self.kind {
                TextKind::Csv { delimiter, null, escapes_formulas, .. } => {
                    csv_rows(batch, *delimiter, null, *escapes_formulas, &mut text)?
                }
                TextKind::JsonLines => text.extend(json_lines(batch)?),
                TextKind::JsonArray => {
                    for object in json_lines(batch)?.split(|byte| *byte == b'\n').filter(|line| !line.is_empty()) {
                        text.extend(if text.is_empty() { "\n" } else { ",\n" }.bytes());
                        text.extend(object);
                    }
                }
            }
        }
        self.compressed(text)
    }

    fn compressed(&self, text: Vec<u8>) -> Result<Vec<u8>> {
        Ok(match self.compression {
            None => text,
            Some(Compression::Zstd) => zstd::bulk::compress(&text, zstd::DEFAULT_COMPRESSION_LEVEL)?,
            Some(Compression::Gzip) => {
                let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
                encoder.write_all(&text)?;
                encoder.finish()?
            }
        })
    }
}

fn csv_rows(batch: &RecordBatch, delimiter: u8, null: &str, escapes_formulas: bool, text: &mut Vec<u8>) -> Result<()> {
    const OPTIONS: FormatOptions = FormatOptions::new().with_display_error(false);
    let flat = |column: &ArrayRef| match column.data_type().is_nested() {
        true => json_texts(column).map(|texts| Arc::new(texts) as ArrayRef),
        false => Ok(Arc::clone(column)),
    };
    let columns = batch.columns().iter().map(flat).collect::<Result<Vec<_>, _>>()?;
    let formatters = columns.iter().map(|column| ArrayFormatter::try_new(column, &OPTIONS));
    let formatters = formatters.collect::<Result<Vec<_>, _>>()?;
    let about: Vec<_> = columns.iter().map(|column| (column.logical_nulls(), column.data_type().is_string())).collect();
    let mut cell = String::new();
    for row in 0..batch.num_rows() {
        for (column, (formatter, (nulls, is_text))) in formatters.iter().zip(&about).enumerate() {
            text.extend((column > 0).then_some(delimiter));
            if nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
                text.extend(null.bytes());
                continue;
            }
            cell.clear();
            formatter.value(row).write(&mut cell)?;
            text_field(&cell, delimiter, null, escapes_formulas && *is_text, text);
        }
        text.push(b'\n');
    }
    Ok(())
}
