//! A file as UTF-8, whatever its compression and encoding. Offsets count bytes of that text.

use std::fmt::Display;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Write};
use std::ops::Range;

use datafusion::error::{DataFusionError, Result};
use encoding_rs::{Encoding, UTF_8};
use encoding_rs_io::DecodeReaderBytesBuilder;
use serde::{Deserialize, Serialize};
use swathe_core::failure;

use super::bad_rows::{BadRow, Blanked, Rejected};
use super::document::RowsAsLines;
use crate::format::{Compression, compression};
use crate::store::Place;

/// The longest row. A quote that is never closed would otherwise swallow the rest of the file.
pub(super) const MAX_ROW_BYTES: usize = 64 << 20;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct TextFile {
    pub file: Place,
    pub size: u64,
    /// The name of its encoding, unless that is UTF-8.
    pub encoding: Option<String>,
    /// The offset after any byte order mark.
    pub start: u64,
    /// Whether it is JSON that is laid out freely. It is then read as if it had one row on each line.
    pub is_document: bool,
    /// The rows that were set aside, in order. They are read as blank lines.
    pub rejected: Vec<Range<u64>>,
}

/// Counts the lines of a text, whichever way they end.
struct LineCounter {
    line: u64,
    last: u8,
}

impl Default for LineCounter {
    fn default() -> Self {
        Self { line: 1, last: 0 }
    }
}

impl Write for LineCounter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let follows_return =
            |at: &usize| bytes[*at] == b'\n' && at.checked_sub(1).map_or(self.last, |at| bytes[at]) == b'\r';
        self.line += memchr::memchr2_iter(b'\n', b'\r', bytes).filter(|at| !follows_return(at)).count() as u64;
        self.last = bytes.last().copied().unwrap_or(self.last);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl TextFile {
    /// A byte order mark overrides `encoding`.
    pub fn open(file: Place, size: u64, encoding: Option<&str>) -> Result<Self> {
        let raw = Self { file, size, encoding: None, start: 0, is_document: false, rejected: Vec::new() };
        let marked = Encoding::for_bom(&raw.bytes(0..3)?).map(|(encoding, _)| encoding);
        let encoding = marked.or(encoding.and_then(|label| Encoding::for_label(label.as_bytes()))).unwrap_or(UTF_8);
        let start = if marked == Some(UTF_8) { 3 } else { 0 };
        Ok(Self { encoding: (encoding != UTF_8).then(|| encoding.name().to_string()), start, ..raw })
    }

    /// Whether its offsets are those of the file, so that it can be read from anywhere.
    pub fn is_plain(&self) -> bool {
        self.encoding.is_none() && self.compression().is_none() && !self.is_document
    }

    /// Whether its name says that tabs divide its cells.
    pub fn is_named_tsv(&self) -> bool {
        let name = self.file.to_string().to_ascii_lowercase();
        [".tsv", ".tab"].iter().any(|extension| compression(&name).0.ends_with(extension))
    }

    fn compression(&self) -> Option<Compression> {
        compression(&self.file.to_string()).1
    }

    pub fn unreadable(&self, error: impl std::error::Error + 'static) -> DataFusionError {
        match self.compression() {
            Some(Compression::Gzip) => {
                self.file.undecodable(&error, format!("it is not gzip, or is cut off or unreadable ({error})"))
            }
            Some(Compression::Zstd) => {
                self.file.undecodable(&error, format!("it is not zstd, or is cut off or unreadable ({error})"))
            }
            None => self.file.undecodable(&error, &error),
        }
    }

    pub fn is_rejected(&self, offset: u64) -> bool {
        self.rejected.get(self.rejected.partition_point(|row| row.end <= offset)).is_some_and(|row| row.start <= offset)
    }

    pub fn reader(&self, range: Range<u64>) -> Result<Box<dyn Read + Send>> {
        let first = self.rejected.partition_point(|row| row.end <= range.start);
        let rejected = self.rejected[first..].iter().take_while(|row| row.start < range.end).cloned().collect();
        Ok(Box::new(Blanked::new(self.open_range(range.clone(), self.is_document)?, range.start, rejected)))
    }

    fn open_range(&self, range: Range<u64>, joins_lines: bool) -> Result<Box<dyn Read + Send>> {
        let open = || -> io::Result<Box<dyn Read + Send>> {
            let (mut file, length) = (self.file.open(self.size)?, range.end.saturating_sub(range.start));
            if self.is_plain() {
                file.seek(SeekFrom::Start(range.start))?;
                return Ok(Box::new(file.take(length.min(self.size.saturating_sub(range.start)))));
            }
            let mut text: Box<dyn Read + Send> = match self.compression() {
                Some(Compression::Gzip) => Box::new(flate2::read::MultiGzDecoder::new(file)),
                Some(Compression::Zstd) => Box::new(zstd::Decoder::new(file)?),
                None => file,
            };
            if let Some(name) = &self.encoding {
                let encoding = Encoding::for_label(name.as_bytes());
                text = Box::new(DecodeReaderBytesBuilder::new().encoding(encoding).strip_bom(true).build(text));
            }
            if joins_lines {
                text = Box::new(RowsAsLines::new(text));
            }
            io::copy(&mut text.by_ref().take(range.start), &mut io::sink())?;
            Ok(Box::new(text.take(length)))
        };
        open().map_err(|error| self.unreadable(error))
    }

    /// The bytes in `range`, or fewer at the end of the text.
    pub fn bytes(&self, range: Range<u64>) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.reader(range)?.read_to_end(&mut bytes).map_err(|error| self.unreadable(error))?;
        Ok(bytes)
    }

    /// The offset of the first line that starts at or after `offset`.
    pub fn line_start(&self, offset: u64) -> Result<u64> {
        if offset <= self.start {
            return Ok(self.start);
        }
        let skipped = BufReader::new(self.reader(offset - 1..u64::MAX)?).skip_until(b'\n');
        Ok(offset - 1 + skipped.map_err(|error| self.unreadable(error))? as u64)
    }

    /// The number of the line that has `offset`. A task does not know those for its range, so they are counted now.
    pub fn line_at(&self, offset: u64) -> Result<u64> {
        let mut lines = LineCounter::default();
        io::copy(&mut self.open_range(0..offset, false)?, &mut lines).map_err(|error| self.unreadable(error))?;
        Ok(lines.line)
    }

    /// Has later readers pass over `rows`, and gives each with its line and text.
    pub fn reject(&mut self, mut rows: Vec<BadRow>) -> Result<Vec<Rejected>> {
        rows.sort_by_key(|row| row.range.start);
        let (mut text, mut lines, mut offset) =
            (BufReader::new(self.open_range(0..u64::MAX, false)?), LineCounter::default(), 0);
        let mut describe = |BadRow { range, reason }: &BadRow| {
            let mut own = Vec::new();
            io::copy(&mut text.by_ref().take(range.start - offset), &mut lines)?;
            text.by_ref().take(range.end - range.start).read_to_end(&mut own)?;
            let indent = own.len() - own.trim_ascii_start().len();
            lines.write_all(&own[..indent])?;
            let line = lines.line;
            lines.write_all(&own[indent..])?;
            offset = range.end;
            let text = String::from_utf8_lossy(&own);
            let text = if self.is_document {
                text.trim().trim_end_matches([',', ']']).trim_end()
            } else {
                text.trim_end_matches(['\r', '\n'])
            };
            io::Result::Ok(Rejected { file: self.file.to_string(), line, text: text.into(), reason: reason.clone() })
        };
        let described =
            rows.iter().map(&mut describe).collect::<io::Result<_>>().map_err(|error| self.unreadable(error))?;
        self.rejected.extend(rows.into_iter().map(|row| row.range));
        self.rejected.sort_by_key(|row| row.start);
        Ok(described)
    }

    /// An error at `offset`, with its line number.
    pub fn error_at(&self, offset: u64, what: impl Display) -> DataFusionError {
        match self.line_at(offset) {
            Ok(line) => failure!(BadData, "'{}', line {line}{what}", self.file),
            Err(error) => error,
        }
    }
}
