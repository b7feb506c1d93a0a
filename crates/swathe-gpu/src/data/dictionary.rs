//! Text as codes in a dictionary.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, StringViewArray};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, ToByteSlice};
use datafusion::common::HashMap;

use super::literals::view;
use crate::cuda::{Column, Dictionary, Encoding, SharedDictionary, Stream};
use crate::error::GpuResult;

/// The most values that codes of one byte, and of two, can name.
pub(super) const SHORT_CODES: usize = 1 << 8;
pub(super) const LONG_CODES: usize = 1 << 16;
/// The host holds a shared dictionary too.
const MAX_SHARED_BYTES: usize = 4 << 20;

/// Rows of text, as positions among their distinct values. A NULL has the code of the empty text, or any other.
pub(super) struct Coded<'a> {
    values: Vec<&'a str>,
    codes: Vec<u16>,
}

impl<'a> Coded<'a> {
    /// `None` if the string views in `arrays` have more than `most` values.
    pub fn new(arrays: &'a [ArrayRef], most: usize) -> Option<Self> {
        let (mut known, mut values, mut codes) = (HashMap::new(), Vec::new(), Vec::new());
        for text in arrays.iter().map(AsArray::as_string_view) {
            // Parquet's own dictionary leaves equal values with equal views, which are quicker to look up than text.
            let mut recent = [(u128::MAX, 0); 256];
            for (row, &seen) in text.views().iter().enumerate() {
                let seen = if text.is_valid(row) { seen } else { 0 };
                let line = &mut recent
                    [((seen as u64 ^ (seen >> 64) as u64).wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 56) as usize];
                if line.0 != seen {
                    let value = if seen == 0 { "" } else { text.value(row) };
                    let code = *known.entry(value).or_insert_with(|| {
                        values.push(value);
                        values.len() - 1
                    });
                    if code >= most {
                        return None;
                    }
                    *line = (seen, code as u16);
                }
                codes.push(line.1);
            }
        }
        Some(Self { values, codes })
    }

    /// As a column with a dictionary of its own.
    pub fn upload(self, stream: &Stream, data_type: &DataType) -> GpuResult<Column> {
        let dictionary = upload_dictionary(stream, &self.values, data_type)?;
        upload_codes(stream, &self.codes, dictionary)
    }

    /// Adds its values to `shared`, and changes its codes to that one's. `None` if that would grow too large.
    pub fn share(
        mut self,
        stream: &Stream,
        shared: &mut SharedDictionary,
        data_type: &DataType,
    ) -> GpuResult<Option<(Vec<u16>, Arc<Dictionary>)>> {
        let new: Vec<_> = self.values.iter().copied().filter(|value| !shared.codes.contains_key(*value)).collect();
        let text_bytes = shared.text_bytes + new.iter().map(|value| value.len()).sum::<usize>();
        if shared.codes.len() + new.len() > LONG_CODES || text_bytes > MAX_SHARED_BYTES {
            return Ok(None);
        }
        let dictionary = match shared.uploaded.clone().filter(|_| new.is_empty()) {
            Some(dictionary) => dictionary,
            None => {
                let mut values = vec![""; shared.codes.len()];
                shared.codes.iter().for_each(|(value, &code)| values[usize::from(code)] = value);
                let dictionary = upload_dictionary(stream, &[&values[..], &new].concat(), data_type)?;
                // Other streams may read it from now on.
                stream.synchronize()?;
                let codes = (shared.codes.len()..).map(|code| code as u16);
                shared.codes.extend(new.into_iter().map(String::from).zip(codes));
                (shared.text_bytes, shared.uploaded) = (text_bytes, Some(Arc::clone(&dictionary)));
                dictionary
            }
        };
        let shared_codes: Vec<_> = self.values.iter().map(|value| shared.codes[*value]).collect();
        self.codes.iter_mut().for_each(|code| *code = shared_codes[usize::from(*code)]);
        Ok(Some((self.codes, dictionary)))
    }
}

fn upload_dictionary(stream: &Stream, values: &[&str], data_type: &DataType) -> GpuResult<Arc<Dictionary>> {
    let text: ArrayRef = Arc::new(values.iter().map(Some).chain([None]).collect::<StringViewArray>());
    let mut heap = Vec::new();
    let entries: Vec<_> = (0..values.len()).map(|code| view(&text, code, &mut heap)).collect();
    Ok(Arc::new(Dictionary {
        values: cast(&text, data_type).unwrap_or(text),
        entries: stream.upload(entries.to_byte_slice())?,
        heap: (!heap.is_empty()).then(|| stream.upload(&heap)).transpose()?,
    }))
}

pub(super) fn upload_codes(stream: &Stream, codes: &[u16], dictionary: Arc<Dictionary>) -> GpuResult<Column> {
    let (width, values) = match dictionary.codes() {
        ..=SHORT_CODES => (1, stream.upload(&codes.iter().map(|&code| code as u8).collect::<Vec<_>>())?),
        _ => (2, stream.upload(codes.to_byte_slice())?),
    };
    Ok(Column::new(values, width, Encoding::Codes(dictionary)))
}
