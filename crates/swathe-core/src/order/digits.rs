//! Normalised keys: unsigned words that compare as a column's values do, with its direction and its place for NULLs.

use datafusion::arrow::array::{Array, ArrayRef, AsArray, BinaryViewArray, MAX_INLINE_VIEW_LEN};
use datafusion::arrow::compute::SortOptions;
use datafusion::arrow::datatypes::{ArrowNativeType, DataType};
use datafusion::error::Result;

use crate::arrays::{as_views, is_text_or_bytes, native_values};

const SIGN: u64 = 1 << 63;

/// One part of a key. Rows that tie in it are ordered by the next.
pub(super) enum Digit {
    Words(Vec<u64>),
    /// Each word of a text is XORed with the second field, which gives the direction.
    Text(BinaryViewArray, u64),
}

/// Whether keys of this type can be normalised.
pub fn has_digits(data_type: &DataType) -> bool {
    use DataType::*;
    let is_time = matches!(data_type, Date32 | Date64 | Time32(_) | Time64(_) | Timestamp(..) | Duration(_));
    data_type.is_integer()
        || is_time
        || is_text_or_bytes(data_type)
        || matches!(data_type, Boolean | Float32 | Float64 | Decimal128(..))
}

fn each<T: ArrowNativeType>(column: &ArrayRef, word: impl Fn(T) -> u64) -> Vec<u64> {
    native_values::<T>(column).iter().map(|&value| word(value)).collect()
}

fn signed(value: impl Into<i64>) -> u64 {
    value.into() as u64 ^ SIGN
}

/// The first seven bytes of `text`, and then its length, or 8 if it goes on.
#[inline(always)]
pub(super) fn text_word(text: &[u8]) -> u64 {
    match text.first_chunk() {
        Some(bytes) => u64::from_be_bytes(*bytes) & !0xFF | 8,
        None => {
            text.iter().zip(0..).fold(text.len() as u64, |word, (&byte, at)| word | u64::from(byte) << (56 - 8 * at))
        }
    }
}

/// In ascending order. Text and wide decimals are cut short.
fn first_words(column: &ArrayRef) -> Result<Vec<u64>> {
    use DataType::*;
    Ok(match (column.data_type(), column.data_type().primitive_width()) {
        (Boolean, _) => column.as_boolean().values().iter().map(u64::from).collect(),
        (UInt8, _) => each::<u8>(column, u64::from),
        (UInt16, _) => each::<u16>(column, u64::from),
        (UInt32, _) => each::<u32>(column, u64::from),
        (UInt64, _) => each::<u64>(column, u64::from),
        (Float32, _) => each(column, |bits: i32| signed(bits ^ ((bits >> 31) as u32 >> 1) as i32)),
        (Float64, _) => each(column, |bits: i64| signed(bits ^ ((bits >> 63) as u64 >> 1) as i64)),
        (_, Some(1)) => each::<i8>(column, signed),
        (_, Some(2)) => each::<i16>(column, signed),
        (_, Some(4)) => each::<i32>(column, signed),
        (_, Some(8)) => each::<i64>(column, signed),
        (_, Some(_)) => each(column, |wide: i128| signed(wide.clamp(i64::MIN.into(), i64::MAX.into()) as i64)),
        (_, None) => as_views(column)?.bytes_iter().map(text_word).collect(),
    })
}

fn direction(options: SortOptions) -> u64 {
    if options.descending { u64::MAX } else { 0 }
}

fn directed(mut words: Vec<u64>, column: &ArrayRef, options: SortOptions) -> Vec<u64> {
    if options.descending {
        words.iter_mut().for_each(|word| *word = !*word);
    }
    if let Some(nulls) = column.nulls() {
        (!nulls.inner()).set_indices().for_each(|row| words[row] = if options.nulls_first { 0 } else { u64::MAX });
    }
    words
}

/// A word for each value of a column that [`has_digits`]. Of two values, the one with the smaller word sorts first. Those
/// with equal words may come in any order.
pub fn prefixes(column: &ArrayRef, options: SortOptions) -> Result<Vec<u64>> {
    Ok(directed(first_words(column)?, column, options))
}

/// All the digits of a column, the most significant first.
pub(super) fn digits(column: &ArrayRef, options: SortOptions) -> Result<Vec<Digit>> {
    let mut digits = Vec::new();
    if let Some(nulls) = column.nulls().filter(|nulls| nulls.null_count() > 0) {
        digits.push(Digit::Words(nulls.iter().map(|is_valid| u64::from(is_valid == options.nulls_first)).collect()));
    }
    let words = |words: Vec<u64>| Digit::Words(directed(words, column, options));
    let is_wide = |value: &i128| i64::try_from(*value).is_err();
    if is_text_or_bytes(column.data_type()) {
        let text = as_views(column)?;
        if text.views().iter().all(|&view| view as u32 <= MAX_INLINE_VIEW_LEN) {
            let keys = || text.views().iter().map(|&view| BinaryViewArray::inline_key_fast(view));
            digits.extend([64, 0].map(|shift| words(keys().map(|key| (key >> shift) as u64).collect())));
        } else {
            digits.push(Digit::Text(text, direction(options)));
        }
    } else if column.data_type().is_decimal() && native_values(column).iter().any(is_wide) {
        digits.push(words(each(column, |wide: i128| signed((wide >> 64) as i64))));
        digits.push(words(each(column, |wide: i128| wide as u64)));
    } else {
        digits.push(words(first_words(column)?));
    }
    Ok(digits)
}
