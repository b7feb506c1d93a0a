//! Turns keys into integers and hashes. Also has the runtime filters by which a join tells the scan on its probe side
//! which keys its build side holds.

use std::sync::{Arc, OnceLock};

use datafusion::arrow::array::{Array, ArrayRef};
use datafusion::arrow::buffer::{BooleanBuffer, ScalarBuffer};
use datafusion::arrow::datatypes::{ArrowNativeType, DataType};
use datafusion::common::hash_utils::{RandomState, create_hashes};
use datafusion::error::Result;
use swathe_core::arrays::native_values;

use crate::masks::mask_of;

/// Whether [`integers`] takes a column of this type.
pub(crate) fn is_integer(data_type: &DataType) -> bool {
    data_type.is_integer() || matches!(data_type, DataType::Date32 | DataType::Date64 | DataType::Timestamp(..))
}

/// Whether every day has 24 hours for a timestamp of this type.
pub(crate) fn has_even_days(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Timestamp(_, zone) if matches!(zone.as_deref(), None | Some("UTC" | "+00:00")))
}

/// Reads a column as `i64`. Two values get the same number only if they are equal. A NULL gets an arbitrary one.
pub(crate) fn integers(column: &dyn Array) -> ScalarBuffer<i64> {
    fn widened<T: ArrowNativeType + Into<i64>>(column: &dyn Array) -> ScalarBuffer<i64> {
        native_values::<T>(column).iter().map(|&value| value.into()).collect::<Vec<_>>().into()
    }
    match column.data_type() {
        DataType::Int8 => widened::<i8>(column),
        DataType::Int16 => widened::<i16>(column),
        DataType::Int32 | DataType::Date32 => widened::<i32>(column),
        DataType::UInt8 => widened::<u8>(column),
        DataType::UInt16 => widened::<u16>(column),
        DataType::UInt32 => widened::<u32>(column),
        _ => native_values(column),
    }
}

/// Returns the minimum and maximum of `numbers`, which are the values of `column`. NULLs are ignored.
pub(crate) fn bounds(numbers: &[i64], column: &dyn Array) -> Option<(i64, i64)> {
    let widen = |(least, most): (i64, i64), number: i64| (least.min(number), most.max(number));
    let (least, most) = match column.nulls() {
        Some(nulls) => nulls.valid_indices().map(|row| numbers[row]).fold((i64::MAX, i64::MIN), widen),
        None => crate::simd::with_simd(|| numbers.iter().copied().fold((i64::MAX, i64::MIN), widen)),
    };
    (least <= most).then_some((least, most))
}

/// Scrambles `number`, so that the high bits of the result depend on all of its bits.
#[inline(always)]
pub(crate) fn mix(number: u64) -> u64 {
    let product = u128::from(number ^ 0x2545_F491_4F6C_DD1D) * 0x9E37_79B9_7F4A_7C15;
    (product as u64 ^ (product >> 64) as u64).wrapping_mul(0xD6E8_FEB8_6659_FD93)
}

/// Hashes each row. Different seeds give unrelated hashes. DataFusion's shuffles use the seed 0.
pub(crate) fn hashes(columns: &[ArrayRef], seed: u64) -> Result<Vec<u64>> {
    let mut hashes = vec![0; columns.first().map_or(0, |column| column.len())];
    create_hashes(columns, &RandomState::with_seed(mix(seed)), &mut hashes)?;
    Ok(hashes)
}

/// Whether a bitmap over a range of `span` values is small enough to be worth it for `count` keys.
pub(crate) fn is_dense(span: u64, count: usize) -> bool {
    span / 64 <= 16 * count as u64 + (1 << 14)
}

/// The words of a bitmap of `span` bits. A last word of zeros stands for all that lies beyond them.
pub(crate) fn bitmap_words(span: u64) -> usize {
    span.div_ceil(64) as usize + 1
}

#[inline(always)]
pub(crate) fn has_bit(bitmap: &[u64], bit: u64) -> bool {
    bitmap[(bit / 64).min(bitmap.len() as u64 - 1) as usize] >> (bit % 64) & 1 == 1
}

#[inline(always)]
fn bloom_place(offset: u64, shift: u32) -> (usize, u64) {
    let hash = offset.wrapping_mul(0x9E37_79B9_7F4A_7C15);
    ((hash >> shift) as usize, 1 << (hash >> 26 & 63) | 1 << (hash >> 20 & 63))
}

/// A set of integer keys. It is an exact bitmap if the keys are close together, and otherwise a Bloom filter, which has
/// false positives.
#[derive(Debug)]
pub(crate) struct KeySet {
    least: i64,
    span: u64,
    words: Vec<u64>,
    /// For a Bloom filter, the shift that turns a hash into an index in `words`. It is `None` for a bitmap.
    shift: Option<u32>,
}

impl KeySet {
    /// Returns `None` if the set would take more than `most_bytes`.
    pub fn new(column: &dyn Array, most_bytes: usize) -> Option<Self> {
        let numbers = integers(column);
        let (least, most) = bounds(&numbers, column).unwrap_or((0, 0));
        let span = most.abs_diff(least);
        let hashed_words = (numbers.len() / 4).next_power_of_two().max(1 << 10);
        let (words, shift) = match is_dense(span, numbers.len()) && span / 8 < most_bytes as u64 {
            true => (bitmap_words(span + 1), None),
            false => (hashed_words, Some(64 - hashed_words.ilog2())),
        };
        if words * 8 > most_bytes {
            return None;
        }
        let mut set = Self { least, span, words: vec![0; words], shift };
        let nulls = column.nulls();
        for (_, &key) in numbers.iter().enumerate().filter(|(row, _)| nulls.is_none_or(|nulls| nulls.is_valid(*row))) {
            let (word, bits) = set.place(key);
            set.words[word] |= bits;
        }
        Some(set)
    }

    #[inline(always)]
    fn place(&self, key: i64) -> (usize, u64) {
        let offset = key.wrapping_sub(self.least) as u64;
        self.shift.map_or(((offset / 64) as usize, 1 << (offset % 64)), |shift| bloom_place(offset, shift))
    }

    /// Returns a mask of the rows whose key may be in the set. A NULL is never in it.
    pub fn may_hold_rows(&self, column: &dyn Array) -> BooleanBuffer {
        let held = match column.data_type() {
            DataType::Int32 | DataType::Date32 => self.may_hold(&native_values::<i32>(column)),
            _ => self.may_hold(&integers(column)),
        };
        column.nulls().map_or(held.clone(), |nulls| &held & nulls.inner())
    }

    fn may_hold<T: Copy + Into<i64>>(&self, keys: &[T]) -> BooleanBuffer {
        let (words, least, span) = (&self.words[..], self.least, self.span);
        let offset = move |key: T| key.into().wrapping_sub(least) as u64;
        match self.shift {
            None => mask_of(keys, move |key| has_bit(words, offset(key))),
            Some(shift) => mask_of(keys, move |key| {
                let (word, bits) = bloom_place(offset(key), shift);
                (words[word] & bits == bits) & (offset(key) <= span)
            }),
        }
    }

    /// Whether the set may hold any key from `least` to `most`, inclusive.
    pub fn may_hold_any(&self, least: i64, most: i64) -> bool {
        let offset = |key: i64| i128::from(key) - i128::from(self.least);
        let (from, to) = (offset(least).max(0), offset(most).min(self.span.into()));
        from <= to
            && (self.shift.is_some() || self.words[from as usize / 64..=to as usize / 64].iter().any(|&w| w != 0))
    }

    pub fn bytes(&self) -> usize {
        self.words.len() * 8
    }
}

/// A runtime filter. A join fills it with the values of one build-side key before it starts its probe side.
pub(crate) type KeyFilter = Arc<OnceLock<KeySet>>;

#[cfg(test)]
mod tests {
    use datafusion::arrow::array::Int64Array;

    use super::*;

    #[test]
    fn close_keys_make_an_exact_set() {
        let set = KeySet::new(&Int64Array::from(vec![Some(-3), None, Some(5), Some(1000)]), 1 << 20).unwrap();
        let held = set.may_hold_rows(&Int64Array::from_iter_values(-100..2000));
        assert_eq!(Vec::from_iter(held.set_indices().map(|row| row as i64 - 100)), [-3, 5, 1000]);
        assert!(set.may_hold_any(900, 1100));
        assert!(!set.may_hold_any(200, 800));
    }

    #[test]
    fn a_bloom_filter_loses_no_key() {
        let keys = Int64Array::from_iter_values((-500..500).map(|key: i64| key * 1_000_000_007));
        assert_eq!(KeySet::new(&keys, 1 << 20).unwrap().may_hold_rows(&keys).count_set_bits(), 1000);
        assert!(KeySet::new(&keys, 8).is_none());
    }
}
