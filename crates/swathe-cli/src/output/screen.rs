//! A table for a person at a terminal: the first and last rows of a long result, in the columns that fit.

use std::collections::VecDeque;
use std::io::Write;

use anyhow::Result;
use swathe::arrow::array::RecordBatch;
use swathe::arrow::datatypes::Schema;
use unicode_width::UnicodeWidthStr;

use super::printable;
use super::table::{line, rows_as_text, rule};

/// So many rows are shown from each end.
const END_ROWS: usize = 20;
/// Long values are cut to this before any column is left out.
const NARROWEST_COLUMN: usize = 20;
const GAP: &str = "…";

pub struct Screen {
    width: usize,
    is_expanded: bool,
    first: Vec<Vec<String>>,
    last: VecDeque<Vec<String>>,
    rows: usize,
}

/// The width of a table with such columns.
fn total(widths: impl Iterator<Item = usize>) -> usize {
    widths.map(|width| width + 3).sum::<usize>() + 1
}

impl Screen {
    pub fn new(width: usize, is_expanded: bool) -> Self {
        Self { width, is_expanded, first: Vec::new(), last: VecDeque::new(), rows: 0 }
    }

    pub fn push(&mut self, batch: &RecordBatch) -> Result<()> {
        let head = batch.num_rows().min(END_ROWS - self.first.len());
        let tail = END_ROWS.min(batch.num_rows() - head);
        self.first.extend(rows_as_text(&batch.slice(0, head))?);
        self.last.extend(rows_as_text(&batch.slice(batch.num_rows() - tail, tail))?);
        self.last.drain(..self.last.len().saturating_sub(END_ROWS));
        self.rows += batch.num_rows();
        Ok(())
    }

    pub fn end(self, schema: &Schema) -> Result<Vec<u8>> {
        let names = Vec::from_iter(schema.fields().iter().map(|field| printable(field.name(), &[]).into_owned()));
        let (mut text, shown) = (Vec::new(), self.first.len() + self.last.len());
        let columns =
            if self.is_expanded { self.records(&names, &mut text)? } else { self.table(&names, schema, &mut text)? };
        write!(text, "{} row{}", self.rows, if self.rows == 1 { "" } else { "s" })?;
        if shown < self.rows {
            write!(text, " ({shown} shown)")?;
        }
        if columns < names.len() {
            write!(text, ", {} columns ({columns} shown; \\x shows all)", names.len())?;
        }
        writeln!(text)?;
        Ok(text)
    }

    /// Gives the number of columns that are shown, as [`Self::table`] does.
    fn records(&self, names: &[String], text: &mut Vec<u8>) -> Result<usize> {
        let widest = names.iter().map(|name| name.width()).max().unwrap_or(0);
        for (number, row) in (1..).zip(&self.first).chain((self.rows + 1 - self.last.len()..).zip(&self.last)) {
            writeln!(text, "-[ row {number} ]-")?;
            for (name, value) in names.iter().zip(row) {
                writeln!(text, "{name}{:padding$} | {value}", "", padding = widest - name.width())?;
            }
        }
        Ok(names.len())
    }

    fn table(&self, names: &[String], schema: &Schema, text: &mut Vec<u8>) -> Result<usize> {
        let gap = (self.first.len() + self.last.len() < self.rows).then(|| vec![GAP.to_string(); names.len()]);
        let rows = || self.first.iter().chain(&gap).chain(&self.last);
        let width = |column: usize| rows().map(|row| row[column].width()).fold(names[column].width(), usize::max);
        let is_number = |column: usize| schema.field(column).data_type().is_numeric();
        let (columns, widths): (Vec<_>, Vec<_>) =
            fit((0..names.len()).map(width).collect(), &is_number, self.width).into_iter().unzip();
        let cells = |row: &[String]| {
            let cell = |(column, width): (&Option<usize>, &usize)| {
                console::truncate_str(column.map_or(GAP, |at| &row[at]), *width, GAP).into_owned()
            };
            Vec::from_iter(columns.iter().zip(&widths).map(cell))
        };
        rule(&widths, text)?;
        line(&cells(names), &widths, |_| false, text)?;
        rule(&widths, text)?;
        rows().try_for_each(|row| line(&cells(row), &widths, |at| columns[at].is_some_and(is_number), text))?;
        rule(&widths, text).map(|()| columns.iter().flatten().count())
    }
}

/// The columns that are shown within `room`, each with its width. `None` stands for those in the middle that are left out.
/// A number is never cut, since it would look like another.
fn fit(widths: Vec<usize>, is_number: &dyn Fn(usize) -> bool, room: usize) -> Vec<(Option<usize>, usize)> {
    let cut_to = |most: usize| {
        Vec::from_iter(
            (0..).zip(&widths).map(|(at, width)| (Some(at), if is_number(at) { *width } else { most.min(*width) })),
        )
    };
    let fits = |columns: &Vec<(Option<usize>, usize)>| total(columns.iter().map(|(_, width)| *width)) <= room;
    let widest = widths.iter().copied().max().unwrap_or(0).min(room).max(NARROWEST_COLUMN);
    if let Some(all) = (NARROWEST_COLUMN..=widest).rev().map(cut_to).find(fits) {
        return all;
    }
    let all = cut_to(NARROWEST_COLUMN.min(room.saturating_sub(8)).max(1));
    let ends = |count: usize| [&all[..count.div_ceil(2)], &[(None, 1)], &all[all.len() - count / 2..]].concat();
    if all.len() == 1 { all } else { (2..all.len()).map(ends).take_while(fits).last().unwrap_or_else(|| ends(1)) }
}
