//! Reads CSV as people and spreadsheets save it. Each file may have its own delimiter, title lines, column order and
//! formats of numbers and dates. Anything ambiguous is refused, with the option that settles it.
//!
//! When a table is opened, `inspect` finds each file's `header` and `footer`, and samples its rows to infer `types`. In
//! a task, `rows` splits a byte range into cells by the file's `syntax`, and `columns` parses those into arrays.

mod columns;
mod footer;
mod header;
mod inspect;
mod options;
mod rows;
mod syntax;
mod types;
mod values;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, RecordBatchOptions, new_null_array};
use datafusion::arrow::datatypes::{FieldRef, Schema};
use datafusion::error::Result;
use serde::{Deserialize, Serialize};
use swathe_core::ErrorKind::Internal;

pub(super) use inspect::inspect;
pub use options::CsvOptions;

use super::bad_rows::{BadRow, check_count};
use super::text::TextFile;
use super::{Batches, FilePiece};
use columns::ColumnReader;
use rows::{Block, RowReader};
use syntax::Syntax;
use types::Spelling;

/// If one of so many rows has a bad cell, each of them is read again alone.
const CHECKED_ROWS: usize = 1024;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct CsvTable {
    /// By their paths in the table.
    pub files: HashMap<String, CsvFile>,
    /// The columns whose types the user gave.
    declared: BTreeSet<usize>,
    /// For a column that is ambiguous, the error of a query that reads it.
    #[serde(skip)]
    pub ambiguities: BTreeMap<usize, String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct CsvFile {
    text: TextFile,
    syntax: Syntax,
    /// The column names, as in its header.
    names: Vec<String>,
    /// The offsets at which its rows start and end. The end is `u64::MAX` if there is no footer.
    rows: u64,
    end: u64,
    /// For each table column that the file has: its position in the file, and how its values are written.
    columns: BTreeMap<usize, (usize, Spelling)>,
    null_values: Option<Vec<String>>,
    pad_rows: bool,
    keep_blank_rows: bool,
    /// Whether a quote at the start of a cell may be plain text. Many writers of tabs and bars never quote.
    doubts_quotes: bool,
    in_one_piece: bool,
}

impl CsvFile {
    pub fn can_split(&self) -> bool {
        self.text.is_plain() && !self.in_one_piece
    }

    fn is_given_null(&self, text: &str) -> bool {
        self.null_values.as_ref().is_some_and(|values| values.iter().any(|value| value == text))
    }

    /// Whether `text` means NULL in a column that is not text.
    fn is_null(&self, text: &str) -> bool {
        text.is_empty()
            || if self.null_values.is_some() { self.is_given_null(text) } else { values::is_null_marker(text) }
    }
}

impl CsvTable {
    pub fn only(&self, paths: &HashSet<String>) -> Self {
        Self { files: super::only(&self.files, paths), declared: self.declared.clone(), ambiguities: BTreeMap::new() }
    }

    /// `None` if `file` lacks that column of the table.
    fn reader(&self, file: &Arc<CsvFile>, column: usize, field: &FieldRef) -> Option<ColumnReader> {
        let (position, spelling) = file.columns.get(&column)?;
        Some(ColumnReader::new(file, *position, spelling, field.data_type(), self.declared.contains(&column)))
    }

    /// The rows of `file` that have a cell which is not of its type in `schema`.
    fn mistyped(&self, file: &CsvFile, schema: &Schema) -> Result<Vec<BadRow>> {
        let file = Arc::new(file.clone());
        let typed = schema.fields().iter().enumerate().filter(|(_, field)| !field.data_type().is_string());
        // An ambiguous column is no fault of its rows.
        let readers = typed.filter(|(column, _)| !self.ambiguities.contains_key(column));
        let readers: Vec<_> = readers.filter_map(|(column, field)| self.reader(&file, column, field)).collect();
        let (mut rows, mut bad) = (RowReader::open(&file, 0..file.text.size)?, Vec::new());
        while let Some(block) = rows.next(CHECKED_ROWS)? {
            let failing: Vec<_> = readers.iter().filter(|reader| reader.read(&block).is_err()).collect();
            for cells in block.cells.chunks_exact(block.width).filter(|_| !failing.is_empty()) {
                let Some(cell) = failing.iter().find_map(|reader| reader.read(&Block { cells, ..block }).err()) else {
                    continue;
                };
                let bytes = block.text.as_bytes();
                let start = memchr::memrchr2(b'\n', b'\r', &bytes[..cells[0].start as usize]).map_or(0, |end| end + 1);
                let end = file.syntax.record(bytes, start, true, &mut Vec::new()).unwrap_or(bytes.len());
                bad.push(BadRow::new(block.offset + start as u64..block.offset + end as u64, &cell.what));
            }
            check_count(&file.text.file, bad.len())?;
        }
        Ok(bad)
    }

    pub fn read(&self, path: &str, piece: FilePiece) -> Result<Batches> {
        let file = Arc::new(
            self.files.get(path).ok_or_else(|| piece.file.cannot_read(Internal, "it is not in the plan"))?.clone(),
        );
        let columns = piece.columns.iter().zip(piece.schema.fields());
        let readers: Vec<_> = columns.map(|(column, field)| self.reader(&file, *column, field)).collect();
        // A column with no name was left out because the sample had nothing in it.
        let kept: HashSet<_> = file.columns.values().map(|(position, _)| *position).collect();
        let left_out: Vec<_> = (0..file.names.len()).filter(|position| !kept.contains(position)).collect();
        let mut rows = RowReader::open(&file, piece.range)?;
        let mut next = move || {
            let Some(block) = rows.next(piece.batch_rows)? else { return Ok(None) };
            for &position in &left_out {
                if let Some(cell) =
                    block.column(position).find(|cell| !cell.bytes(block.text.as_bytes()).trim_ascii().is_empty())
                {
                    let what =
                        "it has a value but no name, and was empty in a sample; give read_csv sample_all => true";
                    return Err(file.error_at(block.offset + u64::from(cell.start), position, what));
                }
            }
            let column = |(reader, field): (&Option<ColumnReader>, &FieldRef)| {
                reader
                    .as_ref()
                    .map_or_else(|| Ok(new_null_array(field.data_type(), block.rows())), |reader| reader.read(&block))
                    .map_err(|cell| file.text.error_at(cell.offset, cell.what))
            };
            let columns = readers.iter().zip(piece.schema.fields()).map(column).collect::<Result<_>>()?;
            let count = RecordBatchOptions::new().with_row_count(Some(block.rows()));
            Ok(Some(RecordBatch::try_new_with_options(Arc::clone(&piece.schema), columns, &count)?))
        };
        Ok(Box::new(std::iter::from_fn(move || next().transpose())))
    }
}
