//! JSON that is one array, or whose objects span lines, as JSON Lines. Bytes are only replaced, so offsets hold.

use std::io::{self, Read};

/// Whether a file that starts with `head` is such a document.
pub(super) fn is_document(head: &[u8]) -> bool {
    let head = head.trim_ascii_start();
    let mut lines = head.split(|byte| *byte == b'\n');
    let (first, second) = (lines.next().unwrap_or_default().trim_ascii(), lines.next().unwrap_or_default());
    // A line of JSON Lines that was cut off is followed by one that is not indented.
    let goes_on = matches!(first.last(), Some(b',' | b'{' | b'[')) && matches!(second.first(), Some(b' ' | b'\t'));
    // Nothing follows a whole array in a document, and no object starts where a key should.
    let is_bad_row = (first == b"{" || first.ends_with(b"]")) && second.starts_with(b"{");
    (head.starts_with(b"[") || first == b"{" || goes_on) && !is_bad_row
}

pub(super) struct RowsAsLines<R> {
    text: R,
    is_in_array: bool,
    /// How many brackets of the current row are open.
    depth: usize,
    is_in_string: bool,
    is_escaped: bool,
}

impl<R> RowsAsLines<R> {
    pub fn new(text: R) -> Self {
        Self { text, is_in_array: false, depth: 0, is_in_string: false, is_escaped: false }
    }

    fn replace(&mut self, byte: u8) -> u8 {
        if self.is_in_string {
            self.is_in_string = self.is_escaped || byte != b'"';
            self.is_escaped = !self.is_escaped && byte == b'\\';
            return byte;
        }
        match (byte, self.depth, self.is_in_array) {
            (b'"', ..) => self.is_in_string = true,
            (b'[', 0, false) | (b']', 0, true) => {
                self.is_in_array = !self.is_in_array;
                return b'\n';
            }
            (b',', 0, true) => return b'\n',
            (b'{' | b'[', ..) => self.depth += 1,
            (b'}' | b']', ..) => self.depth = self.depth.saturating_sub(1),
            (b'\n' | b'\r', 1.., _) => return b' ',
            _ => {}
        }
        byte
    }
}

impl<R: Read> Read for RowsAsLines<R> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let length = self.text.read(into)?;
        if length == 0 && !into.is_empty() && self.is_in_array {
            return Err(io::Error::new(io::ErrorKind::InvalidData, "its array is never closed; it may be cut off"));
        }
        into[..length].iter_mut().for_each(|byte| *byte = self.replace(*byte));
        Ok(length)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lines(document: &str) -> io::Result<Vec<String>> {
        let text = io::read_to_string(RowsAsLines::new(document.as_bytes()))?;
        assert_eq!(text.len(), document.len());
        Ok(text.lines().filter(|line| !line.trim().is_empty()).map(|line| line.trim().into()).collect())
    }

    #[test]
    fn brackets_and_commas_in_strings_end_no_row() {
        assert_eq!(lines("[{\"a\":\n[1,2]}, {\"b\": \"\\\"],\"}]").unwrap(), [r#"{"a": [1,2]}"#, r#"{"b": "\"],"}"#]);
        assert!(lines(r#"[{"a": 1},"#).is_err());
    }
}
