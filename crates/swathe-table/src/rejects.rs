//! The bad rows of a table of CSV or JSON, as rows for the table that its `rejects` option names.

use std::path::Path;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Int64Array, RecordBatch, StringViewArray};
use datafusion::common::plan_err;
use datafusion::error::Result;

use crate::Format;
use crate::listing::LocationKind;
use crate::read::Rejected;
use crate::snapshot::Snapshot;
use crate::store::Place;

/// What one reading of a table has set aside.
#[derive(Debug)]
pub struct Rejects {
    /// The table that they belong in.
    pub target: String,
    /// Every file that was read. Earlier rejects of these are out of date.
    pub files: Vec<String>,
    /// The columns `file`, `line`, `text` and `reason`.
    pub rows: RecordBatch,
}

impl Rejects {
    pub(crate) fn of(table: &Snapshot, target: &str) -> Result<Self> {
        if Format::of_file(target).is_some_and(|format| format != Format::Parquet) {
            return plan_err!("rejects go to a table of Parquet, such as 'bad/', and not to '{target}'");
        }
        let is_inside = Path::new(&Place::parse(target)?.absolute()).starts_with(table.root.absolute());
        if is_inside && table.kind == LocationKind::Folder {
            return plan_err!("the rejects '{target}' would become a part of '{}'; put them elsewhere", table.root);
        }
        let rejected = table.decoder.as_ref().map_or(&[][..], |decoder| decoder.rejected());
        let texts =
            |part: fn(&Rejected) -> &str| Arc::new(StringViewArray::from_iter_values(rejected.iter().map(part)));
        let columns: [(_, ArrayRef); 4] = [
            ("file", texts(|row| &row.file)),
            ("line", Arc::new(Int64Array::from_iter_values(rejected.iter().map(|row| row.line as i64)))),
            ("text", texts(|row| &row.text)),
            ("reason", texts(|row| &row.reason)),
        ];
        let files = table.listed.0.iter().map(|file| table.root.join(&file.path).to_string()).collect();
        Ok(Self { target: target.into(), files, rows: RecordBatch::try_from_iter(columns)? })
    }
}
