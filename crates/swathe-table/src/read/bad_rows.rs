//! Rows that are set aside. They are all found when a table is opened, so that every query passes over the same rows,
//! whichever columns it reads.

use std::collections::VecDeque;
use std::io::{self, Read};
use std::ops::Range;

use datafusion::error::Result;
use swathe_core::ErrorKind::LimitExceeded;

use crate::store::Place;

const MAX_BAD_ROWS: usize = 1_000_000;

/// A row's bytes in its file's text, and what is wrong with them.
pub(super) struct BadRow {
    pub range: Range<u64>,
    pub reason: String,
}

/// A row that was set aside.
#[derive(Clone, Debug)]
pub(crate) struct Rejected {
    pub file: String,
    pub line: u64,
    pub text: String,
    pub reason: String,
}

impl BadRow {
    /// `fault` is what would follow the line's number in an error.
    pub fn new(range: Range<u64>, fault: &str) -> Self {
        Self { range, reason: fault.trim_start_matches([',', ':', ' ']).into() }
    }
}

/// Fails if `count` rows of `place` are too many to set aside.
pub(super) fn check_count(place: &Place, count: usize) -> Result<()> {
    if count > MAX_BAD_ROWS {
        let why = format!("it has more than the limit of {MAX_BAD_ROWS} bad rows; read it without rejects to see why");
        return Err(place.cannot_read(LimitExceeded, why));
    }
    Ok(())
}

/// A text with spaces in place of some rows. Its lines and offsets stay as they were.
pub(super) struct Blanked<R> {
    text: R,
    offset: u64,
    rows: VecDeque<Range<u64>>,
}

impl<R> Blanked<R> {
    pub fn new(text: R, offset: u64, rows: VecDeque<Range<u64>>) -> Self {
        Self { text, offset, rows }
    }
}

impl<R: Read> Read for Blanked<R> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let length = self.text.read(into)?;
        let (start, end) = (self.offset, self.offset + length as u64);
        while let Some(row) = self.rows.front().filter(|row| row.start < end) {
            let part = &mut into[(row.start.max(start) - start) as usize..(row.end.min(end) - start) as usize];
            part.iter_mut().filter(|byte| !b"\r\n".contains(byte)).for_each(|byte| *byte = b' ');
            if row.end > end {
                break;
            }
            self.rows.pop_front();
        }
        self.offset = end;
        Ok(length)
    }
}
