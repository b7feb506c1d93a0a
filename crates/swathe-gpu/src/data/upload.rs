//! From Arrow arrays to packed columns. The bus and the device's memory are the cost, so each is as narrow as its values
//! allow.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef};
use datafusion::arrow::datatypes::{ArrowNativeType, ToByteSlice};
use parking_lot::Mutex;

use super::dictionary::{Coded, LONG_CODES, SHORT_CODES, upload_codes};
use super::literals::{in_device_type, raw, view};
use crate::cuda::{Buffer, CachedColumn, Column, Encoding, SharedDictionary, Stream};
use crate::error::{GpuError, GpuResult};
use crate::ir::ValueRange;
use crate::support::ValueKind;

/// Copies `arrays` to the device as one column, to be read once. `None` if it `needs_dictionary`, and has too many values.
pub(crate) fn upload(stream: &Stream, arrays: &[&ArrayRef], needs_dictionary: bool) -> GpuResult<Option<Column>> {
    let packer = Packer::new(stream, arrays)?;
    // Looking for more values would take longer than it saves.
    let column = match packer.coded(if needs_dictionary { LONG_CODES } else { SHORT_CODES.min(packer.rows / 2) }) {
        Some(coded) => coded.upload(stream, arrays[0].data_type())?,
        None if needs_dictionary => return Ok(None),
        None => packer.values()?,
    };
    packer.with_nulls(column).map(Some)
}

/// The same for a piece of a cached table, whose text goes into `dictionary` if it has few values.
pub(crate) fn upload_for_cache(
    stream: &Stream,
    arrays: &[&ArrayRef],
    dictionary: Arc<Mutex<SharedDictionary>>,
) -> GpuResult<CachedColumn> {
    let packer = Packer::new(stream, arrays)?;
    let coded = packer.coded((packer.rows / 2).clamp(SHORT_CODES, LONG_CODES));
    let shared = coded.map(|coded| coded.share(stream, &mut dictionary.lock(), arrays[0].data_type())).transpose()?;
    let (column, dictionary) = match shared.flatten() {
        // The column does not keep this version of the dictionary, which the next piece may replace.
        Some((codes, uploaded)) => {
            let column = upload_codes(stream, &codes, uploaded)?;
            (Column { encoding: Encoding::Distances { base: 0 }, ..column }, Some(dictionary))
        }
        None => (packer.values()?, None),
    };
    Ok(CachedColumn { column: packer.with_nulls(column)?, rows: packer.rows, dictionary })
}

struct Packer<'a> {
    stream: &'a Stream,
    kind: ValueKind,
    rows: usize,
    arrays: Vec<ArrayRef>,
}

impl<'a> Packer<'a> {
    fn new(stream: &'a Stream, arrays: &[&ArrayRef]) -> GpuResult<Self> {
        let kind = ValueKind::of(arrays[0].data_type()).map_err(GpuError::Unsupported)?;
        let arrays = arrays.iter().map(|array| in_device_type(array, kind)).collect::<Result<Vec<_>, _>>()?;
        Ok(Self { stream, kind, rows: arrays.iter().map(Array::len).sum(), arrays })
    }

    fn coded(&self, most: usize) -> Option<Coded<'_>> {
        (self.kind == ValueKind::Text).then(|| Coded::new(&self.arrays, most)).flatten()
    }

    fn values(&self) -> GpuResult<Column> {
        let signed = !matches!(self.kind, ValueKind::Boolean | ValueKind::Integer { signed: false, .. });
        match (self.kind, self.kind.bytes(), signed) {
            (ValueKind::Text, ..) => self.text(),
            (ValueKind::Float { .. }, ..) => self.unpacked(),
            (_, 1, true) => self.narrowed::<i8>(),
            (_, 2, true) => self.narrowed::<i16>(),
            (_, 4, true) => self.narrowed::<i32>(),
            (_, 8, true) => self.narrowed::<i64>(),
            (_, 1, false) => self.narrowed::<u8>(),
            (_, 2, false) => self.narrowed::<u16>(),
            (_, 4, false) => self.narrowed::<u32>(),
            (_, 8, false) => self.narrowed::<u64>(),
            _ => self.narrowed::<i128>(),
        }
    }

    fn with_nulls(&self, column: Column) -> GpuResult<Column> {
        let flags = |array: &ArrayRef| match array.nulls() {
            Some(nulls) => nulls.iter().map(u8::from).collect(),
            None => vec![1; array.len()],
        };
        let has_nulls = self.arrays.iter().any(|array| array.null_count() > 0);
        Ok(Column { valid: has_nulls.then(|| self.send(flags)).transpose()?, ..column })
    }

    /// One array crosses the bus while the next is packed.
    fn send<T: ArrowNativeType>(&self, mut pack: impl FnMut(&ArrayRef) -> Vec<T>) -> GpuResult<Buffer> {
        let (values, mut at) = (self.stream.allocate_padded(self.rows * size_of::<T>())?, 0);
        for array in &self.arrays {
            self.stream.write(&values, at * size_of::<T>(), pack(array).to_byte_slice())?;
            at += array.len();
        }
        Ok(values)
    }

    fn unpacked(&self) -> GpuResult<Column> {
        let (width, mut at) = (self.kind.bytes(), 0);
        let values = self.stream.allocate_padded(self.rows * width)?;
        for array in &self.arrays {
            self.stream.write(&values, at * width, &raw(array, self.kind))?;
            at += array.len();
        }
        Ok(Column::new(values, width, Encoding::Distances { base: 0 }))
    }

    fn range<T: ArrowNativeType + Ord + Into<i128>>(&self) -> ValueRange {
        let of_array = |array: &ArrayRef| {
            let values = raw(array, self.kind);
            let (values, widen) = (values.typed_data::<T>(), |(low, high): (T, T), x: T| (low.min(x), high.max(x)));
            let (low, high) = match array.nulls() {
                None => values.iter().copied().fold((*values.first()?, values[0]), widen),
                Some(nulls) => {
                    let first = values[nulls.valid_indices().next()?];
                    nulls.valid_indices().map(|row| values[row]).fold((first, first), widen)
                }
            };
            Some(ValueRange::new(low.into(), high.into()))
        };
        let ranges = self.arrays.iter().filter_map(of_array).map(Some);
        ranges.reduce(ValueRange::union).flatten().unwrap_or(ValueRange::new(0, 0))
    }

    /// Frame-of-reference encoding: each value as its distance from the minimum, in as few bytes as that needs.
    fn narrowed<T: ArrowNativeType + Ord + Into<i128>>(&self) -> GpuResult<Column> {
        let range = self.range::<T>();
        if size_of::<T>() == 16 && !ValueRange::LONG.contains(range) {
            return self.unpacked();
        }
        let width = ValueRange::bytes_for(range.span());
        // A kernel is quicker with no base to add.
        let base =
            if range.least >= 0 && ValueRange::bytes_for(range.magnitude()) == width { 0 } else { range.least as u64 };
        macro_rules! distances {
            ($narrow:ty) => {
                self.send(|array| {
                    let values = raw(array, self.kind);
                    values.typed_data::<T>().iter().map(|&x| (x.into() as u64).wrapping_sub(base) as $narrow).collect()
                })
            };
        }
        let values = match width {
            1 => distances!(u8),
            2 => distances!(u16),
            4 => distances!(u32),
            _ => distances!(u64),
        };
        Ok(Column { range: Some(range), ..Column::new(values?, width, Encoding::Distances { base }) })
    }

    fn text(&self) -> GpuResult<Column> {
        let mut heap = Vec::new();
        let views = self.send(|array| (0..array.len()).map(|row| view(array, row, &mut heap)).collect())?;
        let heap = (!heap.is_empty()).then(|| self.stream.upload(&heap)).transpose()?;
        Ok(Column::new(views, self.kind.bytes(), Encoding::Offsets { heap, entries: None }))
    }
}
