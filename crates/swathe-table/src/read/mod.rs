//! Readers for each format. DataFusion decodes Parquet, and `parquet` only reads its footers. CSV, JSON and Arrow are
//! read in two steps:
//!
//! 1. When a table is opened, [`inspect`] infers its schema and makes a [`Decoder`], which travels with the plan.
//! 2. In a task, `file_source` gives the decoder a byte range of one file at a time.

mod bad_rows;
mod csv;
#[cfg(feature = "delta")]
pub(crate) mod deletions;
mod document;
mod file_source;
mod ipc;
mod json;
mod numbers;
pub(crate) mod parquet;
mod text;
mod text_cause;

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::error::Result;
use serde::{Deserialize, Serialize};

pub(crate) use bad_rows::Rejected;
pub use csv::CsvOptions;
pub(crate) use file_source::DecodedSource;
pub use file_source::ScanCodec;
use futures::StreamExt;
use futures::stream::BoxStream;

use crate::Format;
use crate::store::{ListedFile, Place};

/// The most columns that a CSV or JSON table may have.
const MAX_COLUMNS: usize = 20_000;

type Batches = Box<dyn Iterator<Item = Result<RecordBatch>> + Send>;

/// What was inferred about a table's files, which is all that a task needs to read them.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Decoder {
    root: Place,
    kind: FormatDecoder,
    #[serde(skip)]
    text_causes: Vec<text_cause::TextCause>,
    #[serde(skip)]
    rejected: Vec<Rejected>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
enum FormatDecoder {
    Csv(csv::CsvTable),
    /// With the rows that were set aside in each file, by its path.
    Json(HashMap<String, Vec<Range<u64>>>),
    Arrow,
    /// Parquet files, each with a deletion vector.
    #[cfg(feature = "delta")]
    Deletions(HashMap<String, deletions::DeletionVector>),
}

pub(crate) struct Inspected {
    pub schema: SchemaRef,
    /// Each file's number of rows, or an estimate. `None` for a file with neither rows nor columns.
    pub rows: Vec<Option<u64>>,
    pub decoder: Decoder,
}

/// The byte range of one file that a task reads. Ranges that cover a file give each of its rows once.
struct FilePiece {
    file: Place,
    size: u64,
    range: Range<u64>,
    /// The table's columns that are wanted, and their positions in the table.
    schema: SchemaRef,
    columns: Vec<usize>,
    batch_rows: usize,
}

/// With `rejects`, the bad rows of CSV and JSON are set aside.
pub(crate) fn inspect(
    format: Format,
    root: &Place,
    files: &[ListedFile],
    options: &CsvOptions,
    rejects: bool,
) -> Result<Inspected> {
    match format {
        Format::Csv => csv::inspect(root, files, options, rejects),
        Format::Json => json::inspect(root, files, rejects),
        _ => {
            let (schema, rows) = ipc::inspect(root, files)?;
            Ok(Inspected { schema: Arc::new(schema), rows, decoder: Decoder::new(root, FormatDecoder::Arrow) })
        }
    }
}

/// The entries of `files` for these `paths`.
fn only<T: Clone>(files: &HashMap<String, T>, paths: &HashSet<String>) -> HashMap<String, T> {
    paths.iter().filter_map(|path| Some((path.clone(), files.get(path)?.clone()))).collect()
}

impl Decoder {
    fn new(root: &Place, kind: FormatDecoder) -> Self {
        Self { root: root.clone(), kind, text_causes: Vec::new(), rejected: Vec::new() }
    }

    /// Whether the rows of each file were counted, and not estimated.
    pub fn counts_rows(&self) -> bool {
        !matches!(self.kind, FormatDecoder::Csv(_) | FormatDecoder::Arrow)
    }

    pub fn rejected(&self) -> &[Rejected] {
        &self.rejected
    }

    /// Whether the file at `path` has a deletion vector.
    pub fn deletes_from(&self, path: &str) -> bool {
        match (&self.kind, path) {
            #[cfg(feature = "delta")]
            (FormatDecoder::Deletions(vectors), path) => vectors.contains_key(path),
            _ => false,
        }
    }

    /// The error for reading these columns, if one is ambiguous until an option says how to parse it.
    pub fn ambiguity(&self, columns: &[usize]) -> Option<&str> {
        let FormatDecoder::Csv(table) = &self.kind else { return None };
        columns.iter().find_map(|column| table.ambiguities.get(column)).map(String::as_str)
    }

    /// For each column that `is_used`, and that may be text by mistake, why it is.
    pub fn text_causes(&self, is_used: &dyn Fn(&str) -> bool) -> impl Iterator<Item = String> {
        self.text_causes.iter().filter(|cause| is_used(&cause.column)).filter_map(text_cause::TextCause::describe)
    }

    fn name(&self) -> &'static str {
        match self.kind {
            FormatDecoder::Csv(_) => "csv",
            FormatDecoder::Json(_) => "json",
            FormatDecoder::Arrow => "arrow",
            #[cfg(feature = "delta")]
            FormatDecoder::Deletions(_) => "parquet with deletion vectors",
        }
    }

    /// Whether each file can be read in several pieces at once.
    fn can_split(&self, path: &str) -> bool {
        match &self.kind {
            FormatDecoder::Csv(table) => table.files.get(path).is_some_and(|file| file.can_split()),
            _ => crate::format::compression(&self.root.join(path).to_string()).1.is_none(),
        }
    }

    /// The decoder for these files alone, which is smaller to send.
    fn only(&self, paths: &HashSet<String>) -> Self {
        let kind = match &self.kind {
            FormatDecoder::Csv(table) => FormatDecoder::Csv(table.only(paths)),
            FormatDecoder::Json(rejected) => FormatDecoder::Json(only(rejected, paths)),
            FormatDecoder::Arrow => FormatDecoder::Arrow,
            #[cfg(feature = "delta")]
            FormatDecoder::Deletions(vectors) => FormatDecoder::Deletions(only(vectors, paths)),
        };
        Self::new(&self.root, kind)
    }

    async fn read(&self, path: &str, piece: FilePiece) -> Result<BoxStream<'static, Result<RecordBatch>>> {
        let batches = match &self.kind {
            FormatDecoder::Csv(table) => table.read(path, piece)?,
            FormatDecoder::Json(rejected) => json::read(piece, rejected.get(path).cloned().unwrap_or_default())?,
            FormatDecoder::Arrow => ipc::read(piece)?,
            #[cfg(feature = "delta")]
            FormatDecoder::Deletions(vectors) => return deletions::read(&self.root, vectors.get(path), piece).await,
        };
        Ok(futures::stream::iter(batches).boxed())
    }
}
