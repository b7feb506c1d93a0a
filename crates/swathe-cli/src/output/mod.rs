//! Formats results as a table, CSV or JSON, one batch at a time.

mod screen;
mod table;

use std::borrow::Cow;
use std::io::{ErrorKind, Write};

use anyhow::{Context, Result};
use swathe::arrow::array::{Array, ArrayRef, RecordBatch};
use swathe::arrow::datatypes::Schema;
use swathe::arrow::util::display::{ArrayFormatter, FormatOptions};

use screen::Screen;
use swathe::internal::{is_plan, json_lines};
use table::Table;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    /// Aligned columns
    Table,
    /// With a header; NULL is an empty field
    Csv,
    /// One array of objects for each statement
    Json,
    /// One object on each line
    Ndjson,
}

/// Writes `text`, and says whether anyone still reads it. A reader may close the pipe early, as `| head` does. That is no
/// failure, and no reason to leave other work undone.
pub fn write_stdout(text: &[u8]) -> Result<bool> {
    let mut stdout = std::io::stdout().lock();
    match stdout.write_all(text).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(false),
        written => written.map(|()| true).context("cannot write to standard output"),
    }
}

/// Prints a line on standard output.
pub fn say(line: impl std::fmt::Display) -> Result<()> {
    write_stdout(format!("{line}\n").as_bytes()).map(drop)
}

/// Turns the batches of one result into text.
pub struct Printer {
    format: Format,
    table: Table,
    /// Set for a table that a person reads.
    screen: Option<Screen>,
    started: bool,
}

impl Printer {
    pub fn new(format: Format) -> Self {
        Self { format, table: Table::default(), screen: None, started: false }
    }

    /// One for the shell. On a terminal, it shortens a table to fit. If `is_expanded`, each value has a line of its own.
    pub fn for_shell(format: Format, is_expanded: bool) -> Self {
        let terminal = console::Term::stdout();
        let width = terminal
            .size_checked()
            .map_or(if terminal.is_term() { 80 } else { usize::MAX }, |(_, columns)| columns.into());
        let is_fitted = format == Format::Table && (terminal.is_term() || is_expanded);
        Self { screen: is_fitted.then(|| Screen::new(width, is_expanded)), ..Self::new(format) }
    }

    /// Whether rows are printed as they come.
    pub fn is_streaming(&self) -> bool {
        self.screen.is_none()
    }

    /// Prints a small result that the command itself has built, such as a report.
    pub fn print<'a>(format: Format, columns: impl IntoIterator<Item = (&'a str, ArrayRef)>) -> Result<()> {
        let (batch, mut printer) = (RecordBatch::try_from_iter(columns)?, Self::new(format));
        write_stdout(&[printer.rows(&batch)?, printer.end(batch.schema_ref())?].concat()).map(drop)
    }

    /// Adds `batch`, and returns the text that is ready to print.
    pub fn rows(&mut self, batch: &RecordBatch) -> Result<Vec<u8>> {
        let mut text = Vec::new();
        if let Some(screen) = self.screen.as_mut().filter(|_| !is_plan(batch.schema_ref())) {
            return screen.push(batch).map(|()| text);
        }
        match self.format {
            Format::Table => self.table.push(batch, &mut text)?,
            Format::Csv => {
                self.csv_header(batch.schema_ref(), &mut text);
                let mut cells = Cells::new(batch)?;
                for row in 0..batch.num_rows() {
                    for column in 0..batch.num_columns() {
                        csv_field(column, cells.get(row, column)?, &mut text);
                    }
                    text.push(b'\n');
                }
            }
            Format::Ndjson => text = json_lines(batch)?,
            Format::Json => {
                for object in json_lines(batch)?.split(|&byte| byte == b'\n').filter(|line| !line.is_empty()) {
                    text.push(if std::mem::replace(&mut self.started, true) { b',' } else { b'[' });
                    text.extend(object);
                }
            }
        }
        Ok(text)
    }

    /// Ends the result, and returns the remaining text.
    pub fn end(&mut self, schema: &Schema) -> Result<Vec<u8>> {
        if let Some(screen) = self.screen.take().filter(|_| !is_plan(schema)) {
            return screen.end(schema);
        }
        let mut text = Vec::new();
        match self.format {
            Format::Table => self.table.end(schema, &mut text)?,
            Format::Csv => self.csv_header(schema, &mut text),
            Format::Json => text.extend(if self.started { "]\n" } else { "[]\n" }.bytes()),
            Format::Ndjson => {}
        }
        Ok(text)
    }

    fn csv_header(&mut self, schema: &Schema, text: &mut Vec<u8>) {
        if !std::mem::replace(&mut self.started, true) {
            schema.fields().iter().enumerate().for_each(|(column, field)| csv_field(column, Some(field.name()), text));
            text.push(b'\n');
        }
    }
}

/// NULL is an empty field.
fn csv_field(column: usize, value: Option<&str>, text: &mut Vec<u8>) {
    text.extend((column > 0).then_some(b','));
    if let Some(value) = value {
        swathe::internal::csv_field(value, b',', "", text);
    }
}

/// The values of a batch, as text.
struct Cells<'a> {
    columns: Vec<(ArrayFormatter<'a>, Option<swathe::arrow::buffer::NullBuffer>)>,
    text: String,
}

impl<'a> Cells<'a> {
    fn new(batch: &'a RecordBatch) -> Result<Self> {
        const OPTIONS: FormatOptions = FormatOptions::new().with_null("NULL").with_display_error(false);
        let column = |column: &'a ArrayRef| Ok((ArrayFormatter::try_new(column, &OPTIONS)?, column.logical_nulls()));
        Ok(Self { columns: batch.columns().iter().map(column).collect::<Result<_>>()?, text: String::new() })
    }

    fn get(&mut self, row: usize, column: usize) -> Result<Option<&str>> {
        let (formatter, nulls) = &self.columns[column];
        if nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
            return Ok(None);
        }
        self.text.clear();
        formatter.value(row).write(&mut self.text)?;
        Ok(Some(&self.text))
    }
}

/// Escapes the control characters of `text`, except those in `kept`, so that data cannot control the terminal.
pub fn printable<'a>(text: &'a str, kept: &[char]) -> Cow<'a, str> {
    let hidden = |character: char| character.is_control() && !kept.contains(&character);
    if !text.contains(hidden) {
        return text.into();
    }
    text.chars().map(|c| if hidden(c) { c.escape_default().to_string() } else { c.to_string() }).collect()
}
