use std::path::Path;

use futures::future::BoxFuture;
use swathe_table::{Format, Source};

use crate::{DataFrame, Result, Session};

/// A CSV table that has not been opened yet, from [`Session::read_csv`]. Await it. Each method sets the option of that
/// name in SQL's `read_csv`. Options that are not set are detected from the files.
#[derive(Debug)]
#[must_use = "nothing is read until this is awaited"]
pub struct CsvRead {
    session: Session,
    source: Result<Source>,
}

impl CsvRead {
    pub(crate) fn new(session: &Session, location: &Path) -> Self {
        Self { session: session.clone(), source: Ok(Source::new(&location.to_string_lossy(), Some(Format::Csv))) }
    }

    /// Sets an option by its name and text in SQL.
    pub fn option(self, name: &str, value: impl ToString) -> Self {
        let set = |mut source: Source| Ok(source.set(name, &value.to_string()).map(|()| source)?);
        Self { source: self.source.and_then(set), ..self }
    }

    /// The character between cells.
    pub fn delimiter(self, delimiter: char) -> Self {
        self.option("delimiter", delimiter)
    }

    /// The character around cells, or `None` if quotes are plain text.
    pub fn quote(self, quote: Option<char>) -> Self {
        self.option("quote", String::from_iter(quote))
    }

    /// The character that makes a quote within quotes plain.
    pub fn escape(self, escape: char) -> Self {
        self.option("escape", escape)
    }

    /// Whether the first row has the columns' names.
    pub fn header(self, header: bool) -> Self {
        self.option("header", header)
    }

    /// How many lines to skip before the header.
    pub fn skip_rows(self, lines: usize) -> Self {
        self.option("skip_rows", lines)
    }

    /// How many lines to skip at the end, such as a line of totals.
    pub fn skip_footer(self, lines: usize) -> Self {
        self.option("skip_footer", lines)
    }

    /// The text encoding, such as `windows-1252` or `shift_jis`.
    pub fn encoding(self, name: &str) -> Self {
        self.option("encoding", name)
    }

    /// The texts that are NULL in any column, beside the empty one.
    pub fn null_values(self, texts: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        texts.into_iter().fold(self.option("null_values", ""), |read, text| read.option("null_values", text.as_ref()))
    }

    /// The decimal point: `.` or `,`. The other may separate thousands.
    pub fn decimal(self, point: char) -> Self {
        self.option("decimal", point)
    }

    /// The format of dates, such as `%d/%m/%Y`.
    pub fn date_format(self, pattern: &str) -> Self {
        self.option("date_format", pattern)
    }

    /// Columns, each with SQL's name for its type, as in `[("zip", "VARCHAR")]`.
    pub fn types<'a>(self, types: impl IntoIterator<Item = (&'a str, &'a str)>) -> Self {
        types.into_iter().fold(self, |read, (column, name)| read.option(&format!("types.{column}"), name))
    }

    /// Reads each column that is not among [`Self::types`] as text.
    pub fn all_text(self, all_text: bool) -> Self {
        self.option("all_text", all_text)
    }

    /// Finds the types from every row, however large the files are.
    pub fn sample_all(self, sample_all: bool) -> Self {
        self.option("sample_all", sample_all)
    }

    /// Fills a short row with NULLs.
    pub fn pad_rows(self, pad_rows: bool) -> Self {
        self.option("pad_rows", pad_rows)
    }

    /// Reads a row of empty cells as one of NULLs. That is the default only for a file of one column.
    pub fn keep_blank_rows(self, keep: bool) -> Self {
        self.option("keep_blank_rows", keep)
    }

    /// Passes over bad rows, and stores them in the table at `location` whenever the frame is run.
    pub fn rejects(self, location: impl AsRef<Path>) -> Self {
        self.option("rejects", location.as_ref().display())
    }

    /// Whether one file may be read by several tasks.
    pub fn parallel(self, parallel: bool) -> Self {
        self.option("parallel", parallel)
    }
}

impl IntoFuture for CsvRead {
    type Output = Result<DataFrame>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move { self.session.read(self.source?).await })
    }
}
