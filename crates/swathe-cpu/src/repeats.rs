//! Finds the rows of a batch whose keys are bit for bit those of an earlier row, so that work is done only for the others.
//!
//! Strings are compared by their Arrow views. Two views of the same long string may differ, which only means that a
//! repeat is missed.

use std::hint::select_unpredictable;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use datafusion::arrow::array::{Array, ArrayData, ArrayRef, UInt32Array};
use datafusion::arrow::compute::take_arrays;
use datafusion::arrow::datatypes::{ArrowNativeType, DataType};
use datafusion::error::Result;

/// After a batch with few repeats, this many batches are not searched.
const UNSEARCHED_BATCHES: usize = 31;
/// The size of the table in which earlier rows are sought. A row takes the place of any other that is there.
const MAX_PLACES: usize = 1 << 14;

pub(crate) struct Repeats {
    /// The rows that do not repeat an earlier row.
    pub firsts: Vec<u32>,
    /// For each row, the index in `firsts` of a row with the same keys.
    pub like: Vec<u32>,
}

trait Bits: ArrowNativeType + Eq {
    fn fold(self) -> u64;
}

macro_rules! narrow_bits {
    ($($native:ty),*) => {$(
        impl Bits for $native {
            fn fold(self) -> u64 {
                self.into()
            }
        }
    )*};
}
narrow_bits!(u8, u16, u32, u64);

impl Bits for u128 {
    fn fold(self) -> u64 {
        self as u64 ^ ((self >> 64) as u64).wrapping_mul(0xD6E8_FEB8_6659_FD93)
    }
}

/// Calls the generic `$work` with a column's values as unsigned numbers of their width.
macro_rules! with_bits {
    ($column:expr, $work:ident($($argument:expr),*)) => {
        match width($column.data_type()) {
            Some(1) => $work(&$column.buffer::<u8>(0)[..$column.len()], $($argument),*),
            Some(2) => $work(&$column.buffer::<u16>(0)[..$column.len()], $($argument),*),
            Some(4) => $work(&$column.buffer::<u32>(0)[..$column.len()], $($argument),*),
            Some(8) => $work(&$column.buffer::<u64>(0)[..$column.len()], $($argument),*),
            _ => $work(&$column.buffer::<u128>(0)[..$column.len()], $($argument),*),
        }
    };
}

fn width(data_type: &DataType) -> Option<usize> {
    match data_type {
        DataType::Utf8View | DataType::BinaryView => Some(16),
        // Intervals are not aligned like integers of the same width.
        DataType::Interval(_) => None,
        other => other.primitive_width().filter(|width| *width <= 16),
    }
}

fn add_to_hashes<T: Bits>(values: &[T], hashes: &mut [u64]) {
    for (hash, value) in hashes.iter_mut().zip(values) {
        *hash = (hash.rotate_left(26) ^ value.fold()).wrapping_mul(0x9E37_79B9_7F4A_7C15);
    }
}

fn all_alike<T: Bits>(values: &[T], repeats: &Repeats) -> bool {
    let firsts: Vec<T> = repeats.firsts.iter().map(|&row| values[row as usize]).collect();
    values.iter().zip(&repeats.like).fold(true, |all, (value, &like)| all & (*value == firsts[like as usize]))
}

/// With one column, the values themselves are compared, and one pass does. `is_null` may be empty.
fn among_values<T: Bits>(values: &[T], is_null: &[u8], size: usize) -> Repeats {
    let (mut places, mut firsts, mut known) = (vec![u32::MAX; size + 1], Vec::new(), Vec::<T>::new());
    let shift = 64 - size.ilog2();
    let like = values.iter().enumerate().map(|(row, &value)| {
        let home = (value.fold().wrapping_mul(0x9E37_79B9_7F4A_7C15) >> shift) as usize;
        // NULLs have the last place to themselves.
        let (home, value) = select_unpredictable(is_null.get(row) == Some(&1), (size, T::default()), (home, value));
        if known.get(places[home] as usize) != Some(&value) {
            places[home] = firsts.len() as u32;
            firsts.push(row as u32);
            known.push(value);
        }
        places[home]
    });
    Repeats { like: like.collect(), firsts }
}

/// Searches the batches of one source for repeats, less often if it finds few.
#[derive(Debug, Default)]
pub(crate) struct RepeatFinder {
    unsearched: AtomicUsize,
}

impl RepeatFinder {
    pub fn find(&self, columns: &[ArrayRef]) -> Option<Repeats> {
        if self.unsearched.fetch_update(Relaxed, Relaxed, |batches| batches.checked_sub(1)).is_ok() {
            return None;
        }
        let found = Repeats::find(columns);
        self.unsearched.store(if found.is_some() { 0 } else { UNSEARCHED_BATCHES }, Relaxed);
        found
    }

    /// Fills `numbers` as `look_up` would, but gives that only the rows that repeat no other.
    pub fn number(
        &self,
        keys: &[ArrayRef],
        numbers: &mut Vec<usize>,
        look_up: impl FnOnce(&[ArrayRef], &mut Vec<usize>) -> Result<()>,
    ) -> Result<()> {
        let Some(Repeats { firsts, like }) = self.find(keys) else { return look_up(keys, numbers) };
        let mut of_firsts = Vec::new();
        look_up(&take_arrays(keys, &UInt32Array::from(firsts), None)?, &mut of_firsts)?;
        numbers.clear();
        numbers.extend(like.iter().map(|&like| of_firsts[like as usize]));
        Ok(())
    }
}

impl Repeats {
    /// Returns `None` if fewer than half of the rows are repeats, or if a column's values have no fixed width.
    fn find(columns: &[ArrayRef]) -> Option<Self> {
        let data = |column: &ArrayRef| width(column.data_type()).map(|_| column.to_data());
        let columns: Vec<ArrayData> = columns.iter().map(data).collect::<Option<_>>()?;
        let rows = columns.first()?.len();
        let valid = |column: &ArrayData| {
            let nulls = column.nulls().filter(|nulls| nulls.null_count() > 0)?;
            let mut is_null = vec![0_u8; rows];
            (!nulls.inner()).set_indices().for_each(|row| is_null[row] = 1);
            Some(is_null)
        };
        let valid: Vec<_> = columns.iter().filter_map(valid).collect();
        let size = rows.next_power_of_two().clamp(2, MAX_PLACES);
        if let [column] = &columns[..] {
            let repeats = with_bits!(column, among_values(valid.first().map_or(&[][..], Vec::as_slice), size));
            return (repeats.firsts.len() <= rows / 2).then_some(repeats);
        }

        let mut hashes = vec![0; rows];
        columns.iter().for_each(|column| with_bits!(column, add_to_hashes(&mut hashes)));
        valid.iter().for_each(|valid| add_to_hashes(valid, &mut hashes));

        let (mut places, mut firsts) = (vec![(0, u32::MAX); size], Vec::new());
        let like = hashes.iter().enumerate().map(|(row, &hash)| {
            let place = &mut places[(hash >> (64 - size.ilog2())) as usize];
            if place.0 != hash || place.1 == u32::MAX {
                *place = (hash, firsts.len() as u32);
                firsts.push(row as u32);
            }
            place.1
        });
        let repeats = Self { like: like.collect(), firsts };
        let holds = repeats.firsts.len() <= rows / 2
            && columns.iter().all(|column| with_bits!(column, all_alike(&repeats)))
            && valid.iter().all(|valid| all_alike(valid, &repeats));
        holds.then_some(repeats)
    }
}
