//! Aligned columns. Their widths come from the first rows, so that a long result can be printed as it comes.

use std::io::Write;

use anyhow::Result;
use swathe::arrow::array::RecordBatch;
use swathe::arrow::datatypes::Schema;
use unicode_width::UnicodeWidthStr;

use super::{Cells, printable};

const ROWS_TO_MEASURE: usize = 1000;
/// One very long value does not widen its whole column.
const WIDEST_COLUMN: usize = 200;

#[derive(Default)]
pub struct Table {
    waiting: Vec<Vec<String>>,
    /// Set when the header is printed.
    widths: Option<Vec<usize>>,
}

impl Table {
    pub fn push(&mut self, batch: &RecordBatch, text: &mut Vec<u8>) -> Result<()> {
        self.waiting.extend(rows_as_text(batch)?);
        if self.widths.is_some() || self.waiting.len() >= ROWS_TO_MEASURE {
            self.flush(batch.schema_ref(), text)?;
        }
        Ok(())
    }

    pub fn end(&mut self, schema: &Schema, text: &mut Vec<u8>) -> Result<()> {
        self.flush(schema, text)?;
        self.widths.iter().try_for_each(|widths| rule(widths, text))
    }

    fn flush(&mut self, schema: &Schema, text: &mut Vec<u8>) -> Result<()> {
        if swathe::internal::is_plan(schema) {
            return self.waiting.drain(..).try_for_each(|row| Ok(writeln!(text, "{}", row.concat())?));
        }
        let widths = match &mut self.widths {
            Some(widths) => widths,
            None => {
                let names: Vec<_> =
                    schema.fields().iter().map(|field| printable(field.name(), &[]).into_owned()).collect();
                let width = |column: usize| self.waiting.iter().chain([&names]).map(|row| row[column].width()).max();
                let widths: Vec<_> = (0..names.len()).filter_map(width).map(|width| width.min(WIDEST_COLUMN)).collect();
                rule(&widths, text)?;
                line(&names, &widths, |_| false, text)?;
                rule(&widths, text)?;
                self.widths.insert(widths)
            }
        };
        let is_number = |column: usize| schema.field(column).data_type().is_numeric();
        self.waiting.drain(..).try_for_each(|row| line(&row, widths, is_number, text))
    }
}

pub(super) fn rows_as_text(batch: &RecordBatch) -> Result<Vec<Vec<String>>> {
    let mut cells = Cells::new(batch)?;
    let mut cell = |row, column| Ok(printable(cells.get(row, column)?.unwrap_or("NULL"), &[]).into_owned());
    (0..batch.num_rows()).map(|row| (0..batch.num_columns()).map(|column| cell(row, column)).collect()).collect()
}

pub(super) fn rule(widths: &[usize], text: &mut Vec<u8>) -> Result<()> {
    Ok(writeln!(text, "+{}", widths.iter().map(|width| "-".repeat(width + 2) + "+").collect::<String>())?)
}

pub(super) fn line(
    cells: &[String],
    widths: &[usize],
    on_the_right: impl Fn(usize) -> bool,
    text: &mut Vec<u8>,
) -> Result<()> {
    for (column, (cell, width)) in cells.iter().zip(widths).enumerate() {
        let padding = width.saturating_sub(cell.width());
        let (before, after) = if on_the_right(column) { (padding, 0) } else { (0, padding) };
        write!(text, "| {:before$}{cell}{:after$} ", "", "")?;
    }
    Ok(writeln!(text, "|")?)
}
