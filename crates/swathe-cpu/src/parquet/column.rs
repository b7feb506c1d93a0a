//! Reads chosen rows of one column of a row group, front to back.

use bytes::Bytes;
use datafusion::arrow::array::{ArrayRef, new_null_array};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::compute::concat;
use datafusion::arrow::datatypes::DataType;
use datafusion::error::Result;
use datafusion::parquet::basic::Encoding;
use datafusion::parquet::column::page::{Page, PageReader};
use swathe_core::parquet::peeking;

use super::damaged;
use super::hybrid::{Hybrid, RowSelection};
use super::pages::Pages;
use super::plain::{Plain, Storage};
use super::validity::Validity;
use crate::simd::with_simd;

enum Values {
    Plain(Plain),
    Coded(Hybrid),
}

/// A data page that has been fetched and decompressed.
struct LoadedPage {
    values: Values,
    count: u32,
    /// Set if the page has NULLs.
    validity: Option<Validity>,
}

pub(super) struct ColumnReader {
    pages: Pages,
    reader: Box<dyn PageReader>,
    storage: Storage,
    data_type: DataType,
    is_optional: bool,
    dictionary: Option<Plain>,
    /// The current page holds the rows `first..end` of the row group.
    first: u32,
    end: u32,
    loaded: Option<LoadedPage>,
}

fn split(mut bytes: Bytes, at: usize) -> Result<(Bytes, Bytes)> {
    if at <= bytes.len() { Ok((bytes.split_to(at), bytes)) } else { Err(damaged("a page")) }
}

/// Splits off a section that is prefixed by its length in four bytes. Returns that section and the rest.
fn split_counted(bytes: Bytes) -> Result<(Bytes, Bytes)> {
    let length = u32::from_le_bytes(*bytes.first_chunk().ok_or_else(|| damaged("a page"))?);
    split(bytes.slice(4..), length as usize)
}

impl ColumnReader {
    pub fn new(pages: Pages, storage: Storage, data_type: DataType, is_optional: bool) -> Result<Self> {
        let dictionary = (storage == Storage::Bit).then(|| Plain::new(storage, Bytes::new(), 2)).transpose()?;
        let reader = Box::new(pages.reader()?);
        Ok(Self { pages, reader, storage, data_type, is_optional, dictionary, first: 0, end: 0, loaded: None })
    }

    /// Advances to the page that holds `row`, and returns where that page ends. The next read must lie within it.
    pub fn seek(&mut self, row: u32, group_rows: u32) -> Result<u32> {
        let mut is_passing = self.loaded.is_none() && self.end > 0;
        while self.end <= row {
            if is_passing {
                self.reader.skip_next_page()?;
            }
            let page = peeking(|| self.reader.peek_next_page())??.ok_or_else(|| damaged("a column's count of rows"))?;
            let rows = u32::try_from(page.num_levels.unwrap_or(0)).ok().filter(|rows| *rows <= group_rows - self.end);
            let rows = rows.ok_or_else(|| damaged("a page's count of rows"))?;
            (self.first, self.end, self.loaded, is_passing) = (self.end, self.end + rows, None, true);
        }
        Ok(self.end)
    }

    fn read_page(&mut self) -> Result<LoadedPage> {
        let rows = self.end - self.first;
        let (levels, bytes, encoding) = match self.reader.get_next_page()? {
            Some(Page::DataPage { buf, encoding, def_level_encoding, .. }) => {
                let bytes = self.pages.decompress(buf)?;
                if !self.is_optional {
                    (None, bytes, encoding)
                } else if def_level_encoding == Encoding::RLE {
                    let (levels, bytes) = split_counted(bytes)?;
                    (Some(Hybrid::new(levels, 1, rows)?), bytes, encoding)
                } else {
                    let (levels, bytes) = split(bytes, rows.div_ceil(8) as usize)?;
                    (Some(Hybrid::of_bits(levels, rows)?), bytes, encoding)
                }
            }
            Some(Page::DataPageV2 {
                buf, encoding, def_levels_byte_len, rep_levels_byte_len, is_compressed, ..
            }) => {
                let (levels, bytes) = split(split(buf, rep_levels_byte_len as usize)?.1, def_levels_byte_len as usize)?;
                let levels = self.is_optional.then(|| Hybrid::new(levels, 1, rows)).transpose()?;
                (levels, if is_compressed { self.pages.decompress(bytes)? } else { bytes }, encoding)
            }
            _ => return Err(damaged("a page")),
        };
        let validity = levels.map(Hybrid::bits).transpose()?.flatten().map(Validity::new);
        let count = validity.as_ref().map_or(rows, |validity| validity.values);
        let values = match (encoding, self.storage) {
            _ if count == 0 => Values::Plain(Plain::new(self.storage, bytes, 0)?),
            (Encoding::PLAIN, Storage::Bit) => Values::Coded(Hybrid::of_bits(bytes, count)?),
            (Encoding::RLE, Storage::Bit) => Values::Coded(Hybrid::new(split_counted(bytes)?.0, 1, count)?),
            (Encoding::PLAIN, storage) => Values::Plain(Plain::new(storage, bytes, count)?),
            (Encoding::PLAIN_DICTIONARY | Encoding::RLE_DICTIONARY, _) => {
                self.read_dictionary()?;
                let (width, codes) = split(bytes, 1)?;
                Values::Coded(Hybrid::new(codes, width[0].into(), count)?)
            }
            _ => return Err(damaged("a page's encoding")),
        };
        Ok(LoadedPage { values, count, validity: validity.filter(|_| count < rows) })
    }

    pub fn read_dictionary(&mut self) -> Result<()> {
        if self.dictionary.is_none() {
            let Some(Page::DictionaryPage { buf, num_values, .. }) = self.pages.reader()?.get_next_page()? else {
                return Err(damaged("a dictionary"));
            };
            let values = Plain::new(self.storage, self.pages.decompress(buf)?, num_values)?;
            self.dictionary = Some(values.for_dictionary(&self.data_type)?);
        }
        Ok(())
    }

    fn page(&mut self) -> Result<CurrentPage<'_>> {
        let loaded = match self.loaded.take() {
            Some(loaded) => loaded,
            None => self.read_page()?,
        };
        Ok(CurrentPage { loaded: self.loaded.insert(loaded), dictionary: self.dictionary.as_ref(), first: self.first })
    }

    pub fn read(&mut self, rows: &RowSelection) -> Result<ArrayRef> {
        let data_type = self.data_type.clone();
        let page = self.page()?;
        if page.loaded.count == 0 {
            return Ok(new_null_array(&data_type, rows.len()));
        }
        let (positions, nulls) = page.positions(rows).unzip();
        let (rows, base) = positions.as_ref().map_or((rows, page.first), |positions| (positions, 0));
        match (&mut page.loaded.values, page.dictionary) {
            (Values::Coded(codes), Some(dictionary)) => dictionary.get(
                &RowSelection::Listed(checked(codes.get(rows, base)?, dictionary)?),
                0,
                &data_type,
                nulls,
            ),
            (Values::Plain(values), _) => values.get(rows, base, &data_type, nulls),
            _ => Err(damaged("a dictionary")),
        }
    }

    /// The size of the current page's dictionary, if it uses one.
    pub fn dictionary_size(&mut self) -> Result<Option<u32>> {
        let page = self.page()?;
        Ok(page.dictionary.filter(|_| matches!(page.loaded.values, Values::Coded(_))).map(|values| values.count))
    }

    /// Returns the dictionary's values, followed by one NULL.
    pub fn dictionary(&self) -> Result<ArrayRef> {
        let values = self.dictionary.as_ref().ok_or_else(|| damaged("a dictionary"))?;
        let values = values.get(&RowSelection::All(0..values.count), 0, &self.data_type, None)?;
        Ok(concat(&[&values, &new_null_array(&self.data_type, 1)])?)
    }

    /// Returns the index of each row's value in [`Self::dictionary`].
    pub fn codes(&mut self, rows: &RowSelection) -> Result<Vec<u32>> {
        let page = self.page()?;
        let positions = page.positions(rows);
        let (Values::Coded(codes), Some(dictionary)) = (&mut page.loaded.values, page.dictionary) else {
            return Err(damaged("a dictionary"));
        };
        let Some((positions, nulls)) = positions else {
            return checked(codes.get(rows, page.first)?, dictionary);
        };
        let mut codes = checked(codes.get(&positions, 0)?, dictionary)?;
        (!nulls.inner()).set_indices().for_each(|row| codes[row] = dictionary.count);
        Ok(codes)
    }
}

struct CurrentPage<'a> {
    loaded: &'a mut LoadedPage,
    dictionary: Option<&'a Plain>,
    first: u32,
}

impl CurrentPage<'_> {
    /// Returns `None` if the page has no NULLs.
    fn positions(&self, rows: &RowSelection) -> Option<(RowSelection, NullBuffer)> {
        Some(self.loaded.validity.as_ref()?.positions(rows, self.first))
    }
}

fn checked(codes: Vec<u32>, dictionary: &Plain) -> Result<Vec<u32>> {
    let most = with_simd(|| codes.iter().fold(0, |most, code| most.max(*code)));
    if most < dictionary.count { Ok(codes) } else { Err(damaged("a dictionary code")) }
}
