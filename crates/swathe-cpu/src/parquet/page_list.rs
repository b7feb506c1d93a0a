//! Lists the pages of a column chunk for another device to decode. Only their headers are read here, except that codecs
//! other than Snappy and LZ4 are undone.

use std::ops::Range;

use bytes::Bytes;
use datafusion::arrow::array::ArrayRef;
use datafusion::parquet::basic::{Compression, Encoding};
use datafusion::parquet::column::page::{Page, PageReader};
use datafusion::parquet::file::metadata::ColumnChunkMetaData;

use super::pages::{ChunkSource, Pages, snappy_size};
use super::plain::Storage;

/// LZ4 makes at most this many bytes of one.
const MAX_LZ4_RATIO: usize = 255;
/// In Thrift's compact protocol, an `i32` whose field comes right after the one before.
const NEXT_I32_FIELD: u8 = 0x15;

/// What a page's values are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Content {
    /// The chunk's dictionary, which is plain.
    Dictionary,
    /// The values themselves.
    Plain,
    /// A byte with their width in bits, and then runs of positions in the dictionary.
    Codes,
    /// Runs of booleans, after their length.
    Runs,
}

/// Where the runs are that say which of a page's rows are NULL.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Levels {
    /// There are none.
    None,
    /// At the start of the body, after their length.
    InBody,
    /// Here, and never compressed.
    Apart(Range<usize>),
}

/// How a page's body is compressed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Codec {
    /// Not at all.
    None,
    /// Snappy's elements, without the length before them.
    Snappy,
    /// One block of LZ4.
    Lz4,
}

/// One page. Its ranges lie within [`PageList::bytes`], but nothing in them has been checked.
#[derive(Clone, Debug)]
pub struct EncodedPage {
    /// What its values are.
    pub content: Content,
    /// Its rows, or a dictionary's values.
    pub count: usize,
    /// Where its definition levels are.
    pub levels: Levels,
    /// Where the rest is.
    pub body: Range<usize>,
    /// How that is compressed.
    pub codec: Codec,
    /// The bytes that the body should have once it is decompressed.
    pub size: usize,
}

/// A column chunk that has not been decoded.
#[derive(Clone, Debug)]
pub struct PageList {
    /// All of its pages.
    pub bytes: Bytes,
    /// A dictionary can only be first. The rows of the others add up to the row group's.
    pub pages: Vec<EncodedPage>,
    /// How its values are stored.
    pub storage: Storage,
    /// False if the schema or the footer says that no row is NULL.
    pub may_have_nulls: bool,
    /// The dictionary's values and then a NULL, if they were asked for.
    pub dictionary: Option<ArrayRef>,
}

/// A variable-length integer, and the bytes after it.
fn varint(bytes: &[u8]) -> Option<(usize, &[u8])> {
    let (own, rest) = bytes.split_at(bytes.iter().take(5).position(|byte| byte & 0x80 == 0)? + 1);
    Some((own.iter().rev().fold(0, |number, byte| number << 7 | usize::from(byte & 0x7F)), rest))
}

/// The second field of a page's header, which the `parquet` crate keeps to itself. An LZ4 block does not have it.
fn uncompressed_size(header: &[u8]) -> Option<usize> {
    let (kind, rest) = varint(header.strip_prefix(&[NEXT_I32_FIELD])?)?;
    let (zigzag, _) = varint(rest.strip_prefix(&[NEXT_I32_FIELD])?)?;
    // The page reader passes over an index page, so that is not the header of the page that it gave.
    (kind != 2 && zigzag % 2 == 0).then_some(zigzag / 2)
}

/// Whether Snappy's `elements` are one literal of `size` bytes, as they are for most pages of codes.
fn is_one_literal(elements: &[u8], size: usize) -> bool {
    let Some(last) = size.checked_sub(1) else { return elements.is_empty() };
    match elements.get(..elements.len().wrapping_sub(size)) {
        Some(&[tag]) => last < 60 && usize::from(tag) == last << 2,
        Some(&[0xF0, low]) => last >= 60 && last == usize::from(low),
        Some(&[0xF4, low, high]) => last >= 60 && last == usize::from(u16::from_le_bytes([low, high])),
        _ => false,
    }
}

impl EncodedPage {
    /// As if it were not compressed. Its buffer starts at byte `at` of the list's.
    fn of(page: &Page, at: usize, storage: Storage, is_optional: bool) -> Option<Self> {
        let (end, content) = (at + page.buffer().len(), Self::content(page, storage)?);
        let (levels, start) = match *page {
            Page::DictionaryPage { .. } => (Levels::None, at),
            Page::DataPage { def_level_encoding: Encoding::RLE, .. } => (Levels::InBody, at),
            Page::DataPage { .. } => (!is_optional).then_some((Levels::None, at))?,
            Page::DataPageV2 { def_levels_byte_len, rep_levels_byte_len, .. } => {
                let first = at + rep_levels_byte_len as usize;
                let start = first + def_levels_byte_len as usize;
                (Levels::Apart(first..start), start)
            }
        };
        let (levels, count) = (if is_optional { levels } else { Levels::None }, page.num_values() as usize);
        Some(Self { content, count, levels, body: start..end, codec: Codec::None, size: end.checked_sub(start)? })
    }

    fn content(page: &Page, storage: Storage) -> Option<Content> {
        Some(match (page.encoding(), storage == Storage::Bit) {
            (_, false) if page.is_dictionary_page() => Content::Dictionary,
            _ if page.is_dictionary_page() => return None,
            (Encoding::PLAIN, _) => Content::Plain,
            (Encoding::RLE, true) => Content::Runs,
            (Encoding::PLAIN_DICTIONARY | Encoding::RLE_DICTIONARY, false) => Content::Codes,
            _ => return None,
        })
    }

    fn in_snappy(self, bytes: &[u8]) -> Option<Self> {
        let (block, end) = (&bytes[self.body.clone()], self.body.end);
        let (size, (_, elements)) = (snappy_size(block)?, varint(block)?);
        Some(match is_one_literal(elements, size) {
            true => Self { body: end - size..end, size, ..self },
            false => Self { body: end - elements.len()..end, codec: Codec::Snappy, size, ..self },
        })
    }
}

impl PageList {
    /// `stored` is the chunk's bytes, from `offset` in its file. `None` if they are damaged, or unusual.
    pub(super) fn new(
        (stored, offset): (Bytes, u64),
        chunk: &ColumnChunkMetaData,
        storage: Storage,
        rows: usize,
    ) -> Option<Self> {
        let (compression, is_optional) = (chunk.compression(), chunk.column_descr().max_def_level() > 0);
        let is_left = matches!(compression, Compression::UNCOMPRESSED | Compression::SNAPPY | Compression::LZ4_RAW);
        let source = ChunkSource::Fetched(stored.clone(), offset);
        let mut reader = Pages::leaving_compressed(source, chunk, is_left).ok()?.reader().ok()?;
        let (mut pages, mut undone, mut header, mut left) = (Vec::<EncodedPage>::new(), Vec::new(), 0, rows);
        while left > 0 {
            let page = reader.get_next_page().ok()??;
            let at = match is_left {
                true => page.buffer().as_ptr().addr().wrapping_sub(stored.as_ptr().addr()),
                false => undone.len(),
            };
            if !is_left {
                undone.extend_from_slice(page.buffer());
            } else if at > stored.len() || page.buffer().len() > stored.len() - at {
                return None;
            }
            let plain = EncodedPage::of(&page, at, storage, is_optional)?;
            let is_compressed = plain.size > 0 && !matches!(page, Page::DataPageV2 { is_compressed: false, .. });
            let listed = match compression {
                Compression::SNAPPY if is_compressed => plain.in_snappy(&stored)?,
                Compression::LZ4_RAW if is_compressed => {
                    let size = uncompressed_size(&stored[header..])?.checked_sub(plain.body.start - at)?;
                    (size <= MAX_LZ4_RATIO * plain.size).then_some(EncodedPage { codec: Codec::Lz4, size, ..plain })?
                }
                Compression::LZ4_RAW if uncompressed_size(&stored[header..])? != page.buffer().len() => return None,
                _ => plain,
            };
            let has_dictionary = pages.first().is_some_and(|first| first.content == Content::Dictionary);
            match listed.content {
                Content::Dictionary => {
                    (pages.is_empty() && storage.bytes() * listed.count <= listed.size).then_some(())?
                }
                Content::Codes if !has_dictionary => return None,
                _ => left = left.checked_sub(listed.count).filter(|_| listed.count > 0)?,
            }
            header = Some(listed.body.end).filter(|_| listed.size < 1 << 31)?;
            pages.push(listed);
        }
        let may_have_nulls = is_optional && chunk.statistics().and_then(|known| known.null_count_opt()) != Some(0);
        Some(Self {
            bytes: if is_left { stored } else { undone.into() },
            pages,
            storage,
            may_have_nulls,
            dictionary: None,
        })
    }

    /// Whether every row that is not NULL is a position in the dictionary.
    pub fn is_all_codes(&self) -> bool {
        self.pages.iter().all(|page| matches!(page.content, Content::Dictionary | Content::Codes))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_one_whole_literal_is_taken_as_it_is() {
        assert!(is_one_literal(&[2 << 2, 7, 8, 9], 3));
        assert!(!is_one_literal(&[1 << 2, 7, 8, 9], 3) && !is_one_literal(&[2 << 2, 7, 8], 3));
        assert!(is_one_literal(&[&[0xF4, 0x2B, 1][..], &[5; 300]].concat(), 300));
        assert!(is_one_literal(&[], 0) && !is_one_literal(&[0], 0));
    }

    #[test]
    fn a_header_gives_its_size_unless_that_is_negative() {
        assert_eq!(uncompressed_size(&[0x15, 0, 0x15, 0xD8, 4]), Some(300));
        assert_eq!(uncompressed_size(&[0x15, 0, 0x15, 0xD9, 4]), None);
        assert_eq!(uncompressed_size(&[0x15, 0, 0x15, 0xD8]), None);
    }
}
