//! Reads one row group, in ranges of rows that lie within one page of each column. A column is decoded only for the
//! rows that have passed every condition so far.

use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::common::ScalarValue;
use datafusion::error::Result;

use super::Scan;
use super::column::ColumnReader;
use super::hybrid::RowSelection;
use crate::batches::batch_of;
use crate::conditions::{PassRate, in_order};
use crate::masks::mask_of;

pub(super) enum ColumnInput {
    Stored(Box<ColumnReader>),
    /// The value comes from the name of a partition folder.
    Constant(ScalarValue),
}

impl ColumnInput {
    /// The end of the rows from `first` on that one read may take.
    pub fn seek(&mut self, first: u32, group_rows: u32) -> Result<u32> {
        if let Self::Stored(column) = self { column.seek(first, group_rows) } else { Ok(group_rows) }
    }

    pub fn read(&mut self, rows: &RowSelection) -> Result<ArrayRef> {
        match self {
            Self::Stored(column) => column.read(rows),
            Self::Constant(value) => value.to_array_of_size(rows.len()),
        }
    }
}

/// Whether each entry of a column's dictionary passes a condition.
#[derive(Clone)]
enum DictionaryVerdicts {
    Unknown,
    Known(Vec<bool>),
    /// The condition raised an error on some entry. No selected row need have that entry, so the rows are evaluated.
    Failed,
}

pub(super) struct RowGroupReader<'a> {
    scan: &'a Scan,
    inputs: Vec<ColumnInput>,
    verdicts: Vec<DictionaryVerdicts>,
    rows: u32,
    next: u32,
}

impl<'a> RowGroupReader<'a> {
    pub fn new(scan: &'a Scan, inputs: Vec<ColumnInput>, rows: u32) -> Self {
        Self { scan, inputs, verdicts: vec![DictionaryVerdicts::Unknown; scan.conditions.len()], rows, next: 0 }
    }

    pub fn is_finished(&self) -> bool {
        self.next == self.rows
    }

    /// Scans up to `most` more rows. Returns the wanted columns of those that pass, or `None` if none does.
    pub fn read(&mut self, most: usize, pass_rates: &mut [PassRate]) -> Result<Option<RecordBatch>> {
        let mut end = self.next + most.min((self.rows - self.next) as usize) as u32;
        for input in &mut self.inputs {
            end = end.min(input.seek(self.next, self.rows)?);
        }
        let mut rows = RowSelection::All(std::mem::replace(&mut self.next, end)..end);
        for condition in in_order(&self.scan.conditions, pass_rates) {
            pass_rates[condition].tried += rows.len();
            pass_rates[condition].used_dictionary = self.filter_by_dictionary(condition, &mut rows)?;
            if !pass_rates[condition].used_dictionary {
                self.filter_by_values(condition, &mut rows)?;
            }
            pass_rates[condition].passed += rows.len();
            if rows.len() == 0 {
                return Ok(None);
            }
        }
        let columns = self.scan.wanted.iter().map(|&column| self.inputs[column].read(&rows));
        batch_of(&self.scan.wanted_schema, columns.collect::<Result<_>>()?, rows.len()).map(Some)
    }

    /// Filters `rows` by evaluating the condition once for each dictionary entry. Returns false if it could not.
    fn filter_by_dictionary(&mut self, condition: usize, rows: &mut RowSelection) -> Result<bool> {
        let (verdicts, condition) = (&mut self.verdicts[condition], &self.scan.conditions[condition]);
        let [column] = condition.columns[..] else { return Ok(false) };
        let ColumnInput::Stored(column) = &mut self.inputs[column] else { return Ok(false) };
        let Some(size) = column.dictionary_size()? else { return Ok(false) };
        if matches!(verdicts, DictionaryVerdicts::Unknown) && size as usize <= 2 * rows.len() {
            let passes = condition.evaluate(vec![column.dictionary()?], size as usize + 1);
            *verdicts =
                passes.map_or(DictionaryVerdicts::Failed, |passes| DictionaryVerdicts::Known(passes.iter().collect()));
        }
        let DictionaryVerdicts::Known(verdicts) = verdicts else { return Ok(false) };
        if !verdicts.contains(&true) {
            *rows = RowSelection::All(0..0);
        } else {
            let verdicts = &verdicts[..];
            rows.keep(&mask_of(&column.codes(rows)?, |code| verdicts[code as usize]));
        }
        Ok(true)
    }

    fn filter_by_values(&mut self, condition: usize, rows: &mut RowSelection) -> Result<()> {
        let condition = &self.scan.conditions[condition];
        let columns =
            condition.columns.iter().map(|&column| self.inputs[column].read(rows)).collect::<Result<Vec<_>>>()?;
        rows.keep(&condition.evaluate(columns, rows.len())?);
        Ok(())
    }
}
