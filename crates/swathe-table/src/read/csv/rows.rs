//! Splits a byte range of a file into rows, a block at a time, each with a cell for every column.

use std::io::Read;
use std::ops::Range;
use std::sync::Arc;

use datafusion::error::{DataFusionError, Result};

use super::CsvFile;
use super::syntax::{Cell, Quoting, RecordError, break_length};
use crate::read::bad_rows::{BadRow, check_count};
use crate::read::text::MAX_ROW_BYTES;

const BLOCK_BYTES: usize = 1 << 20;
/// A line is taken for the start of a row if this many bytes from there on read as whole rows.
const PROOF_BYTES: usize = 32 << 10;
const SEARCH_BYTES: usize = 128 << 10;

pub(super) struct RowReader {
    file: Arc<CsvFile>,
    reader: Box<dyn Read + Send>,
    buffer: Vec<u8>,
    /// How many bytes of the buffer earlier blocks have consumed, and the offset in the text at which those end.
    used: usize,
    offset: u64,
    ended: bool,
    /// Whether another task's range starts where this one ends.
    has_next_range: bool,
    cells: Vec<Cell>,
}

pub(super) struct Block<'a> {
    pub text: &'a str,
    pub offset: u64,
    /// Row by row.
    pub cells: &'a [Cell],
    pub width: usize,
}

impl Block<'_> {
    pub fn rows(&self) -> usize {
        self.cells.len() / self.width
    }

    pub fn column(&self, column: usize) -> impl Iterator<Item = Cell> {
        self.cells.chunks_exact(self.width).map(move |row| row[column])
    }
}

impl RowReader {
    /// Reads the rows that start within `range` of the file.
    ///
    /// Quotes can hold line breaks, so a row boundary cannot be known without reading everything before it. It is
    /// guessed, and the ranges on both sides make the same guess. A wrong guess is always detected: the first range
    /// starts correctly, and a range that starts correctly and ends inside quotes fails.
    pub fn open(file: &Arc<CsvFile>, range: Range<u64>) -> Result<Self> {
        let range = match file.can_split() {
            true => row_start(file, range.start)?.min(file.end)..row_start(file, range.end)?.min(file.end),
            false if range.start == 0 => file.rows..file.end,
            false => 0..0,
        };
        if range.start > range.end {
            return Err(file.text.error_at(range.start, format!(": {CANNOT_SPLIT}")));
        }
        let (offset, has_next_range) = (range.start, range.end < file.text.size.min(file.end));
        let reader = file.text.reader(range)?;
        Ok(Self {
            file: Arc::clone(file),
            reader,
            buffer: Vec::new(),
            used: 0,
            offset,
            ended: false,
            has_next_range,
            cells: Vec::new(),
        })
    }

    pub fn next(&mut self, most_rows: usize) -> Result<Option<Block<'_>>> {
        let length = loop {
            match self.split(most_rows)? {
                0 if self.ended => return Ok(None),
                0 => self.fill()?,
                length => break length,
            }
        };
        let (bytes, offset, width) = (&self.buffer[self.used..self.used + length], self.offset, self.file.names.len());
        let at = |at: usize, what: &str| {
            let cell = self.cells.iter().position(|cell| cell.end as usize > at).unwrap_or(0);
            self.file.error_at(offset + at as u64, cell % width, what)
        };
        let text = self.file.decoded(bytes).map_err(|(offset, what)| at(offset, &what))?;
        self.used += length;
        self.offset += length as u64;
        Ok(Some(Block { text, offset, cells: &self.cells, width }))
    }

    fn fill(&mut self) -> Result<()> {
        self.buffer.drain(..std::mem::take(&mut self.used));
        if self.buffer.len() > MAX_ROW_BYTES {
            return Err(self.file.text.error_at(self.offset, describe_record_error(RecordError::More, 0, None)));
        }
        let wanted = BLOCK_BYTES.max(self.buffer.len());
        let read = self.reader.by_ref().take(wanted as u64).read_to_end(&mut self.buffer);
        self.ended = read.map_err(|error| self.file.text.unreadable(error))? < wanted;
        Ok(())
    }

    /// Finds the cells of the complete rows in the buffer, and returns how many bytes those take.
    fn split(&mut self, most_rows: usize) -> Result<usize> {
        let (file, bytes, cells) = (&*self.file, &self.buffer[self.used..], &mut self.cells);
        let (width, mut at) = (file.names.len(), 0);
        cells.clear();
        while at < bytes.len() && cells.len() < most_rows * width {
            let first = cells.len();
            match file.row(bytes, at, self.ended, cells) {
                Ok(None) => break,
                Ok(Some(end)) => {
                    if !file.text.rejected.is_empty() && file.text.is_rejected(self.offset + at as u64) {
                        cells.truncate(first);
                    }
                    at = end;
                }
                Err(fault) => {
                    let what =
                        if fault.is_unclosed && self.has_next_range { format!(": {CANNOT_SPLIT}") } else { fault.what };
                    return Err(file.text.error_at(self.offset + fault.at as u64, what));
                }
            }
        }
        Ok(at)
    }

    /// Reads to the end, and gives the rows that [`Self::next`] would fail on.
    pub fn malformed(mut self) -> Result<Vec<BadRow>> {
        let mut bad = Vec::new();
        while !self.ended || self.used < self.buffer.len() {
            self.cells.clear();
            let (file, bytes) = (&*self.file, &self.buffer[self.used..]);
            // A stray quote spoils its own line only.
            let first_line = || memchr::memchr2(b'\n', b'\r', bytes).map(|end| end + break_length(&bytes[end..]));
            let row = if bytes.is_empty() { Ok(None) } else { file.row(bytes, 0, self.ended, &mut self.cells) };
            let (length, fault) = match row {
                Ok(Some(end)) => (end, file.decoded(&bytes[..end]).err().map(|(_, what)| what)),
                Ok(None) => match first_line().filter(|_| bytes.len() > MAX_ROW_BYTES) {
                    Some(end) => (end, Some(describe_record_error(RecordError::More, 0, None))),
                    None => {
                        self.fill()?;
                        continue;
                    }
                },
                Err(fault) => match fault.end.or_else(first_line).or(self.ended.then_some(bytes.len())) {
                    Some(end) => (end, Some(fault.what)),
                    None => {
                        self.fill()?;
                        continue;
                    }
                },
            };
            bad.extend(fault.map(|fault| BadRow::new(self.offset..self.offset + length as u64, &fault)));
            check_count(&file.text.file, bad.len())?;
            self.used += length;
            self.offset += length as u64;
        }
        Ok(bad)
    }
}

/// Why some bytes are no row.
struct RowFault {
    at: usize,
    /// Where the row ends, unless its quotes leave that in doubt.
    end: Option<usize>,
    is_unclosed: bool,
    /// What follows the line's number in a message.
    what: String,
}

const CANNOT_SPLIT: &str = "a quote is still open where the next piece of the file seems to start; close it, or give read_csv parallel => false";
const LONE_QUOTE: &str = "the quote may be plain text, or may open a cell that takes in the cells after it; give read_csv quote => '' if it is text, or else quote => '\"'";
pub(super) const NOT_UTF8: &str =
    "the text is not UTF-8; give read_csv the encoding that the file was saved in, as encoding => 'NAME'";

impl CsvFile {
    /// Adds a cell for each column from the row that starts at `at`, unless it is skipped, and gives the start of the next.
    /// `None` if it goes on after `bytes`.
    #[inline]
    fn row(&self, bytes: &[u8], at: usize, last: bool, cells: &mut Vec<Cell>) -> Result<Option<usize>, Box<RowFault>> {
        let (first, width) = (cells.len(), self.names.len());
        let fault = |at, end, is_unclosed, what| Err(Box::new(RowFault { at, end, is_unclosed, what }));
        let end = match self.syntax.record(bytes, at, last, cells) {
            Ok(end) => end,
            Err(RecordError::More) => {
                cells.truncate(first);
                return Ok(None);
            }
            Err(cut @ (RecordError::Unclosed(at) | RecordError::AfterQuote(at))) => {
                let what = describe_record_error(cut, cells.len() - first, Some(self));
                return fault(at, None, cut == RecordError::Unclosed(at), what);
            }
        };
        if self.doubts_quotes
            && let Some(column) = self.lone_quote(bytes, at..end, &cells[first..])
        {
            return fault(cells[first + column].start as usize, Some(end), false, self.in_column(column, LONE_QUOTE));
        }
        if self.is_skipped(bytes, &cells[first..]) {
            cells.truncate(first);
        } else if cells.len() - first != width {
            if !self.can_fit(bytes, &cells[first..]) {
                return fault(at, Some(end), false, self.wrong_width(cells.len() - first));
            }
            cells.resize(first + width, Cell { start: at as u32, end: at as u32, quoting: Quoting::None });
        }
        Ok(Some(end))
    }

    /// `bytes` as text, or else where they are not and why.
    fn decoded<'a>(&self, bytes: &'a [u8]) -> Result<&'a str, (usize, String)> {
        let text = simdutf8::compat::from_utf8(bytes).map_err(|error| (error.valid_up_to(), NOT_UTF8.to_string()))?;
        // The decoder puts this character for bytes that are none of its encoding's.
        match self.text.encoding.as_ref().and_then(|encoding| Some((text.find('\u{fffd}')?, encoding))) {
            Some((at, encoding)) => Err((at, format!("it is not {encoding}; give read_csv another encoding"))),
            None => Ok(text),
        }
    }

    /// The column of a quoted cell that joins what would be whole rows, or the cells of one, if quotes were plain text.
    fn lone_quote(&self, bytes: &[u8], record: Range<usize>, cells: &[Cell]) -> Option<usize> {
        let (delimiter, width) = (self.syntax.delimiter, self.names.len());
        let column = cells.iter().position(|cell| {
            cell.quoting != Quoting::None && memchr::memchr3(delimiter, b'\n', b'\r', cell.bytes(bytes)).is_some()
        })?;
        let lines = bytes[record].split(|byte| b"\r\n".contains(byte)).filter(|line| !line.is_empty());
        let mut widths = lines.map(|line| memchr::memchr_iter(delimiter, line).count() + 1);
        let is_row = |cells: usize| cells == width || (self.pad_rows && (2..width).contains(&cells));
        match (widths.next()?, widths.next_back()) {
            (only, None) => only == width,
            (first, Some(last)) => is_row(first) && is_row(last),
        }
        .then_some(column)
    }

    /// A blank row, or the header again where files were joined end to end.
    #[inline]
    fn is_skipped(&self, bytes: &[u8], cells: &[Cell]) -> bool {
        let is_blank = |cell: &Cell| {
            cell.bytes(bytes).trim_ascii_start().is_empty() && (cells.len() > 1 || cell.quoting == Quoting::None)
        };
        if cells.iter().all(is_blank) {
            return !self.keep_blank_rows || (cells.len() == 1 && self.names.len() > 1);
        }
        let is_name = |(cell, name): (&Cell, &String)| cell.bytes(bytes).trim_ascii() == name.as_bytes();
        cells.len() > 1 && cells.len() == self.names.len() && cells.iter().zip(&self.names).all(is_name)
    }

    /// Empty cells at the end do not count, in a row or in the header.
    fn can_fit(&self, bytes: &[u8], cells: &[Cell]) -> bool {
        match cells.get(self.names.len()..) {
            Some(extra) => extra.iter().all(|cell| cell.bytes(bytes).trim_ascii().is_empty()),
            None => {
                self.pad_rows
                    || (!self.names.iter().all(String::is_empty)
                        && self.names[cells.len()..].iter().all(String::is_empty))
            }
        }
    }

    fn wrong_width(&self, cells: usize) -> String {
        let (width, delimiter) = (self.names.len(), char::from(self.syntax.delimiter).escape_default());
        let found = format!("split at '{delimiter}', the header has {width} cells and this row has {cells}");
        match cells < width {
            true => self.in_column(cells, &format!("{found}; give read_csv pad_rows => true for NULLs, or the right delimiter, skip_rows or skip_footer")),
            false => self.in_column(width, &format!("{found}; quote the text that has '{delimiter}' in it, or give read_csv the right delimiter, quote or skip_rows")),
        }
    }

    pub fn error_at(&self, offset: u64, column: usize, what: &str) -> DataFusionError {
        self.text.error_at(offset, self.in_column(column, what))
    }

    /// What follows the line's number in a message about a cell.
    pub fn in_column(&self, column: usize, what: &str) -> String {
        format!("{}: {what}", column_label(column, Some(self)))
    }
}

fn column_label(column: usize, file: Option<&CsvFile>) -> String {
    let name = file.and_then(|file| file.names.get(column)).filter(|name| !name.is_empty());
    format!(", column {}{}", column + 1, name.map_or(String::new(), |name| format!(" (\"{name}\")")))
}

/// What follows the line's number in a message. `cells` were found before the cut.
pub(super) fn describe_record_error(cut: RecordError, cells: usize, file: Option<&CsvFile>) -> String {
    match cut {
        RecordError::More => format!(
            ": the row is longer than the limit of {} MiB; if a quote is left open, give read_csv quote => ''",
            MAX_ROW_BYTES >> 20
        ),
        RecordError::Unclosed(_) => format!(
            "{}: the quote is never closed; if quotes are plain text, give read_csv quote => ''",
            column_label(cells, file)
        ),
        RecordError::AfterQuote(_) => format!(
            "{}: text follows a closing quote; give read_csv escape => '\\' if quotes are written \\\", or quote => '' if they are plain text",
            column_label(cells.saturating_sub(1), file)
        ),
    }
}

/// The guess at where the first row at or after `offset` starts.
fn row_start(file: &CsvFile, offset: u64) -> Result<u64> {
    if offset <= file.rows || offset >= file.text.size {
        return Ok(offset.clamp(file.rows, file.text.size.max(file.rows)));
    }
    let mut length = SEARCH_BYTES;
    loop {
        let bytes = file.text.bytes(offset..file.end.min(offset + (length + PROOF_BYTES) as u64))?;
        let last = offset + bytes.len() as u64 >= file.text.size || bytes.len() < length + PROOF_BYTES;
        let searched = if last { &bytes[..] } else { &bytes[..length] };
        let breaks = memchr::memchr2_iter(b'\n', b'\r', searched).filter(|at| break_length(&bytes[*at..]) == 1);
        let lines = breaks.map(|at| at + 1);
        // In a file whose plain text has quotes, no line passes the strict test.
        let passing = |strict| {
            lines.clone().take(SEARCH_BYTES / 64).find(|line| reads_as_rows(file, &bytes[*line..], last, strict))
        };
        match passing(true).or_else(|| passing(false)) {
            Some(line) => return Ok(offset + line as u64),
            None if last => return Ok(file.text.size),
            None if length > MAX_ROW_BYTES => return Err(file.text.error_at(offset, format!(": {CANNOT_SPLIT}"))),
            None => length *= 8,
        }
    }
}

/// With `strict`, a quote within a plain cell is taken for the end of a quoted one that began earlier.
fn reads_as_rows(file: &CsvFile, bytes: &[u8], last: bool, strict: bool) -> bool {
    let (mut at, mut cells) = (0, Vec::new());
    while at < bytes.len().min(if strict { PROOF_BYTES } else { 1 }) {
        cells.clear();
        at = match file.syntax.record(bytes, at, last, &mut cells) {
            Ok(end) => end,
            Err(cut) => return cut == RecordError::More && at > 0,
        };
        let is_stray = |cell: &Cell| {
            cell.quoting == Quoting::None && file.syntax.quote.is_some_and(|quote| cell.bytes(bytes).contains(&quote))
        };
        let fits = cells.len() == file.names.len() || file.is_skipped(bytes, &cells) || file.can_fit(bytes, &cells);
        if !fits || (strict && cells.iter().any(is_stray)) {
            return false;
        }
    }
    true
}
