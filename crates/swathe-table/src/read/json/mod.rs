//! JSON. Every line is read to find the columns, since Arrow's decoder would pass over a key that first
//! appears late, and cut a late fraction down to an integer.
//!
//! When a table is opened, `line` parses each line into its `types`. In a task, Arrow decodes the lines, after `tokens`
//! has respelt what it would refuse or misread.

mod line;
mod tokens;
mod types;

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read};
use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Schema};
use datafusion::arrow::json::ReaderBuilder;
use datafusion::error::Result;
use rayon::prelude::*;
use swathe_core::ErrorKind::BadData;

use super::bad_rows::{BadRow, check_count};
use super::document::is_document;
use super::text::{MAX_ROW_BYTES, TextFile};
use super::text_cause::{TextCause, TextReason};
use super::{Batches, Decoder, FilePiece, FormatDecoder, Inspected};
use crate::store::{ListedFile, Place};
use line::LineParser;
use tokens::MendedLines;
use types::{JsonObject, JsonType, LinePlace};

const PIECE_BYTES: u64 = 16 << 20;
const HEAD_BYTES: u64 = 4 << 10;
const BUFFER_BYTES: usize = 1 << 20;

/// The lines that start within `range` of the file.
fn lines_in(text: &TextFile, range: Range<u64>) -> Result<Range<u64>> {
    Ok(match text.is_plain() {
        true => text.line_start(range.start)?..text.line_start(range.end.min(text.size))?,
        false if range.start == 0 => text.start..u64::MAX,
        false => 0..0,
    })
}

/// `rejected` are the rows that were set aside when its table was opened.
fn open(file: Place, size: u64, rejected: Vec<Range<u64>>) -> Result<TextFile> {
    let text = TextFile::open(file, size, None)?;
    let is_document = is_document(&text.bytes(text.start..HEAD_BYTES)?);
    Ok(TextFile { is_document, rejected, ..text })
}

/// What was found in some lines.
#[derive(Default)]
struct Found {
    json_type: JsonType,
    rows: u64,
    bad: Vec<BadRow>,
}

/// One file of a table that is being opened.
struct Inspection<'a> {
    number: usize,
    text: &'a TextFile,
    rejects: bool,
}

impl Inspection<'_> {
    /// Reads the lines that start in `range`, on top of what is `found` already.
    fn add_lines(&self, found: &mut Found, range: Range<u64>) -> Result<()> {
        let (text, range) = (self.text, lines_in(self.text, range)?);
        let (mut offset, mut line, mut parser) = (range.start, Vec::new(), LineParser::default());
        let mut reader = BufReader::with_capacity(BUFFER_BYTES, text.reader(range)?);
        loop {
            offset += line.len() as u64;
            line.clear();
            let read = reader.by_ref().take(MAX_ROW_BYTES as u64).read_until(b'\n', &mut line);
            let (length, indent) =
                (read.map_err(|error| text.unreadable(error))?, line.len() - line.trim_ascii_start().len());
            let place = LinePlace { file: self.number, offset };
            let added = match line.get(indent) {
                _ if length == 0 => return Ok(()),
                None => continue,
                Some(b'{') if length >= MAX_ROW_BYTES => {
                    let limit = MAX_ROW_BYTES >> 20;
                    return Err(text.error_at(offset, format!(": it is longer than the limit of {limit} MiB")));
                }
                // A row that is set aside must leave no trace in the types.
                Some(b'{') if self.rejects => {
                    let mut own = JsonType::Null;
                    let parsed = parser.add(&mut own, &line, place).map_err(|error| self.fault(&error, &line));
                    parsed
                        .and_then(|()| found.json_type.add_whole(&own).map_err(|clash| (indent, format!(": {clash}"))))
                }
                Some(b'{') => parser.add(&mut found.json_type, &line, place).map_err(|error| self.fault(&error, &line)),
                Some(_) => Err((indent, ": it is not an object; each row of JSON is one {...}".into())),
            };
            match added {
                Ok(()) => found.rows += 1,
                Err((_, fault)) if self.rejects => {
                    found.bad.push(BadRow::new(offset..offset + length as u64, &fault));
                    check_count(&text.file, found.bad.len())?;
                }
                Err((at, fault)) => return Err(text.error_at(offset + at as u64, fault)),
            }
        }
    }

    /// Where in `line` the parser failed, and what follows the line's number in a message.
    fn fault(&self, error: &serde_json::Error, line: &[u8]) -> (usize, String) {
        let (cause, last) = (error.to_string(), line.trim_ascii_end().len());
        let cause = cause.rsplit_once(" at line ").map_or(cause.as_str(), |(cause, _)| cause);
        let is_misplaced = (error.is_eof() || cause == "trailing characters") && !self.text.is_document;
        let advice =
            if is_misplaced { "; JSON Lines has one whole object on each line, and a line ends in LF" } else { "" };
        let (column, what) = match std::str::from_utf8(line) {
            Err(error) => (error.valid_up_to() + 1, "the text is not UTF-8; save the file in that encoding".into()),
            Ok(_) => (if error.is_eof() { last } else { error.column() }, format!("{cause}{advice}")),
        };
        match self.text.is_document {
            true => (column.min(last).saturating_sub(1), format!(": {what}")),
            false => (0, format!(", column {column}: {what}")),
        }
    }

    /// Adds `own`, which was found in `range` alone. If the two clash, the lines are read again to find those at fault.
    fn merge(&self, found: &mut Found, own: Found, range: Range<u64>) -> Result<()> {
        if found.json_type.add_whole(&own.json_type).is_err() {
            return self.add_lines(found, range);
        }
        found.rows += own.rows;
        found.bad.extend(own.bad);
        check_count(&self.text.file, found.bad.len())
    }

    fn run(&self) -> Result<Found> {
        let range = |piece: u64| piece * PIECE_BYTES..(piece + 1) * PIECE_BYTES;
        let piece = |piece: u64| {
            let mut found = Found::default();
            self.add_lines(&mut found, range(piece)).map(|()| found)
        };
        let pieces: Vec<_> = (0..self.text.size.div_ceil(PIECE_BYTES)).into_par_iter().map(piece).collect();
        let mut whole = Found::default();
        (0..).zip(pieces).try_for_each(|(piece, own)| self.merge(&mut whole, own?, range(piece)))?;
        Ok(whole)
    }
}

pub(super) fn inspect(root: &Place, files: &[ListedFile], rejects: bool) -> Result<Inspected> {
    let one = |(number, file): (usize, &ListedFile)| {
        let text = open(file.place(root), file.size, Vec::new())?;
        Ok((Inspection { number, text: &text, rejects }.run()?, text))
    };
    let (mut found, mut texts): (Vec<Found>, Vec<TextFile>) =
        files.par_iter().enumerate().map(one).collect::<Result<Vec<_>>>()?.into_iter().unzip();
    let (mut table, mut rejected, mut skipped) = (JsonType::Null, Vec::new(), HashMap::new());
    for (number, (file, text)) in files.iter().zip(&mut texts).enumerate() {
        match table.add_whole(&found[number].json_type) {
            Ok(()) => {}
            Err(_) if rejects => {
                found[number] = Found { json_type: table, ..Found::default() };
                Inspection { number, text, rejects }.add_lines(&mut found[number], 0..text.size)?;
                table = found[number].json_type.clone();
            }
            Err(clash) => {
                let clashes = |earlier: &Found| earlier.json_type.clash(&found[number].json_type).is_some();
                let earlier = root.join(&files[found.iter().position(clashes).unwrap_or(0)].path);
                return Err(root
                    .join(&file.path)
                    .cannot_read(BadData, format!("{clash} in '{earlier}'; read them apart")));
            }
        }
        if !found[number].bad.is_empty() {
            rejected.extend(text.reject(std::mem::take(&mut found[number].bad))?);
            skipped.insert(file.path.clone(), text.rejected.clone());
            check_count(root, rejected.len())?;
        }
    }
    let columns = if let JsonType::Object(object) = table { object } else { JsonObject::default() };
    let mut causes = Vec::new();
    for (column, json_type) in &columns.keys {
        for (field, reason) in text_reasons(json_type, root, &texts) {
            causes.push(TextCause { column: column.clone(), field, reason, advice: "cast it, or use TRY_CAST" });
        }
    }
    let rows = found.iter().map(|found| Some(found.rows).filter(|rows| *rows > 0)).collect();
    let decoder = Decoder { text_causes: causes, rejected, ..Decoder::new(root, FormatDecoder::Json(skipped)) };
    Ok(Inspected { schema: Arc::new(Schema::new(columns.fields(&DataType::Utf8View))), rows, decoder })
}

/// Each part of `json_type` that may be text by mistake, with its path and the reason.
fn text_reasons(json_type: &JsonType, root: &Place, texts: &[TextFile]) -> Vec<(String, TextReason)> {
    match json_type {
        JsonType::Null => vec![(String::new(), TextReason::NoValues(root.clone()))],
        JsonType::Scalar(scalars) => Vec::from_iter(
            scalars
                .culprit()
                .map(|(file, value)| (String::new(), TextReason::Value(texts[*file].clone(), value.clone()))),
        ),
        JsonType::List(item) => text_reasons(item, root, texts),
        JsonType::Object(object) => {
            let of_key = |(key, json_type): &(String, JsonType)| {
                let reasons = text_reasons(json_type, root, texts).into_iter();
                reasons.map(|(path, reason)| (format!(".\"{key}\"{path}"), reason)).collect::<Vec<_>>()
            };
            object.keys.iter().flat_map(of_key).collect()
        }
    }
}

pub(super) fn read(piece: FilePiece, rejected: Vec<Range<u64>>) -> Result<Batches> {
    let text = open(piece.file, piece.size, rejected)?;
    let has_decimals = piece.schema.flattened_fields().iter().any(|field| field.data_type().is_decimal());
    let lines = MendedLines::new(BufReader::new(text.reader(lines_in(&text, piece.range)?)?), has_decimals);
    let batches =
        ReaderBuilder::new(piece.schema).with_batch_size(piece.batch_rows).with_coerce_primitive(true).build(lines)?;
    Ok(Box::new(batches.map(move |batch| batch.map_err(|error| text.unreadable(error)))))
}
