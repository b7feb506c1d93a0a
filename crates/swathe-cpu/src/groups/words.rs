//! Numbers the groups of flat keys. A group's keys are packed side by side into 64-bit words, so a lookup misses the cache
//! twice however many keys there are. A text is packed as its number among the texts of its column.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayData, ArrayRef, AsArray, BooleanArray, UInt32Array, make_array};
use datafusion::arrow::buffer::{Buffer, NullBuffer};
use datafusion::arrow::compute::take;
use datafusion::arrow::datatypes::{ArrowNativeType, DataType, Schema};
use datafusion::error::Result;

use super::slots::{Keys, Slots};
use super::texts::TextGroups;
use crate::keys::mix;
use crate::repeats::RepeatFinder;
use crate::simd::prefetch;

struct PackedKey {
    data_type: DataType,
    texts: Option<(TextGroups, RepeatFinder)>,
    /// Where its bits start in a row. Only a key of 128 bits crosses into a second word.
    word: usize,
    shift: usize,
    bits: usize,
}

pub(super) struct WordGroups {
    keys: Vec<PackedKey>,
    /// The words that hold a row's values, in which a NULL is 0.
    value_words: usize,
    /// The words of a row. From the first NULL on, they end with a bit for each key that says whether it is NULL.
    width: usize,
    stored: Vec<u64>,
    pub slots: Slots,
}

/// `WIDTH` is the words of a row, or 0 if that is known only from `width`.
struct Lookup<'a, const WIDTH: usize> {
    width: usize,
    rows: &'a [u64],
    stored: &'a mut Vec<u64>,
}

impl<const WIDTH: usize> Lookup<'_, WIDTH> {
    #[inline(always)]
    fn row<'w>(&self, words: &'w [u64], row: usize) -> &'w [u64] {
        let width = if WIDTH == 0 { self.width } else { WIDTH };
        &words[row * width..][..width]
    }
}

impl<const WIDTH: usize> Keys for Lookup<'_, WIDTH> {
    #[inline(always)]
    fn are_equal(&self, row: usize, group: usize) -> bool {
        self.row(self.rows, row).iter().zip(self.row(self.stored, group)).fold(0, |bits, (a, b)| bits | (a ^ b)) == 0
    }

    #[inline(always)]
    fn add(&mut self, row: usize) {
        let words = self.row(self.rows, row);
        self.stored.extend_from_slice(words);
    }

    #[inline(always)]
    fn prefetch(&self, group: usize) {
        prefetch(&self.row(self.stored, group)[0]);
    }
}

impl PackedKey {
    /// ORs the values of `column` into `rows`, which have `width` words each.
    fn pack(&mut self, column: &ArrayRef, rows: &mut [u64], width: usize, numbers: &mut Vec<usize>) -> Result<()> {
        fn put(rows: &mut [u64], (width, word, shift): (usize, usize, usize), values: impl Iterator<Item = u64>) {
            rows.chunks_exact_mut(width).zip(values).for_each(|(row, value)| row[word] |= value << shift);
        }
        fn each<T: ArrowNativeType + Into<u64>>(data: &ArrayData) -> impl Iterator<Item = u64> {
            data.buffer::<T>(0).iter().map(|&value| value.into())
        }
        let place = (width, self.word, self.shift);
        if let Some((texts, repeats)) = &mut self.texts {
            repeats.number(std::slice::from_ref(column), numbers, |keys, numbers| texts.number(&keys[0], numbers))?;
            put(rows, place, numbers.iter().map(|&number| number as u64));
            return Ok(());
        }
        let data = column.to_data();
        match self.bits {
            1 => put(rows, place, column.as_boolean().values().iter().map(u64::from)),
            8 => put(rows, place, each::<u8>(&data)),
            16 => put(rows, place, each::<u16>(&data)),
            32 => put(rows, place, each::<u32>(&data)),
            64 => put(rows, place, each::<u64>(&data)),
            _ => {
                let wide = data.buffer::<i128>(0);
                put(rows, place, wide.iter().map(|&value| value as u64));
                put(rows, (width, self.word + 1, 0), wide.iter().map(|&value| (value >> 64) as u64));
            }
        }
        Ok(())
    }

    fn clear(&self, row: &mut [u64]) {
        match self.bits {
            64.. => row[self.word..][..self.bits / 64].fill(0),
            bits => row[self.word] &= !(((1 << bits) - 1) << self.shift),
        }
    }

    fn unpack(self, stored: &[u64], width: usize, nulls: Option<NullBuffer>) -> Result<ArrayRef> {
        let rows = stored.chunks_exact(width);
        let (values, count) = (rows.clone().map(|row| row[self.word] >> self.shift), rows.len());
        if let Some((texts, _)) = self.texts {
            return Ok(take(
                &texts.into_keys()?,
                &UInt32Array::from_iter_values(values.map(|value| value as u32)),
                None,
            )?);
        }
        let values = match self.bits {
            1 => return Ok(Arc::new(BooleanArray::new(values.map(|value| value & 1 == 1).collect(), nulls))),
            8 => Buffer::from_vec(Vec::from_iter(values.map(|value| value as u8))),
            16 => Buffer::from_vec(Vec::from_iter(values.map(|value| value as u16))),
            32 => Buffer::from_vec(Vec::from_iter(values.map(|value| value as u32))),
            64 => Buffer::from_vec(Vec::from_iter(values)),
            _ => {
                let wide = |row: &[u64]| i128::from(row[self.word]) | i128::from(row[self.word + 1]) << 64;
                Buffer::from_vec(Vec::from_iter(rows.map(wide)))
            }
        };
        Ok(make_array(ArrayData::builder(self.data_type).len(count).add_buffer(values).nulls(nulls).build()?))
    }
}

impl WordGroups {
    /// Each type of `schema` must pass [`has_digits`](swathe_core::order::has_digits).
    pub fn new(schema: &Schema) -> Self {
        let key = |data_type: &DataType| {
            let texts = TextGroups::new(data_type).map(|texts| (texts, RepeatFinder::default()));
            let bits = if texts.is_some() { 32 } else { data_type.primitive_width().map_or(1, |bytes| 8 * bytes) };
            PackedKey { data_type: data_type.clone(), texts, word: 0, shift: 0, bits }
        };
        let (mut keys, mut bits) =
            (Vec::from_iter(schema.fields().iter().map(|field| key(field.data_type()))), 0_usize);
        // The widest come first, so that none straddles two words.
        let mut by_width = Vec::from_iter(&mut keys);
        by_width.sort_by_key(|key| std::cmp::Reverse(key.bits));
        for key in by_width {
            (key.word, key.shift, bits) = (bits / 64, bits % 64, bits + key.bits);
        }
        let width = bits.div_ceil(64);
        Self { keys, value_words: width, width, stored: Vec::new(), slots: Slots::default() }
    }

    fn add_null_bits(&mut self) {
        let width = self.value_words + self.keys.len().div_ceil(64);
        let mut wider = vec![0; self.len() * width];
        for (wide, narrow) in wider.chunks_exact_mut(width).zip(self.stored.chunks_exact(self.width)) {
            wide[..narrow.len()].copy_from_slice(narrow);
        }
        (self.stored, self.width) = (wider, width);
    }

    pub fn number(&mut self, columns: &[ArrayRef], groups: &mut Vec<usize>) -> Result<()> {
        // A NULL among texts has a number of its own.
        let has_nulls = |key: &PackedKey, column: &ArrayRef| key.texts.is_none() && column.null_count() > 0;
        if self.width == self.value_words && self.keys.iter().zip(columns).any(|(key, column)| has_nulls(key, column)) {
            self.add_null_bits();
        }
        let (width, value_words) = (self.width, self.value_words);
        let mut rows = vec![0; columns[0].len() * width];
        for (position, (key, column)) in self.keys.iter_mut().zip(columns).enumerate() {
            key.pack(column, &mut rows, width, groups)?;
            if let Some(nulls) = column.nulls().filter(|_| has_nulls(key, column)) {
                for row in (!nulls.inner()).set_indices() {
                    key.clear(&mut rows[row * width..]);
                    rows[row * width + value_words + position / 64] |= 1 << (position % 64);
                }
            }
        }
        match width {
            1 => self.look_up::<1>(&rows, groups),
            2 => self.look_up::<2>(&rows, groups),
            3 => self.look_up::<3>(&rows, groups),
            _ => self.look_up::<0>(&rows, groups),
        }
        Ok(())
    }

    fn look_up<const WIDTH: usize>(&mut self, rows: &[u64], groups: &mut Vec<usize>) {
        let (width, value_words) = (if WIDTH == 0 { self.width } else { WIDTH }, self.value_words);
        // A row with no NULL keeps its hash when the bits for NULLs are added.
        let hash = |row: &[u64]| {
            let add = |hash: u64, (at, &word): (usize, &u64)| match at >= value_words && word == 0 {
                true => hash,
                false => mix(hash.rotate_left(29) ^ word),
            };
            row.iter().enumerate().fold(0, add)
        };
        let hashes = Vec::from_iter(rows.chunks_exact(width).map(hash));
        self.slots.number(&hashes, &mut Lookup::<WIDTH> { width, rows, stored: &mut self.stored }, groups);
    }

    pub fn len(&self) -> usize {
        self.slots.groups()
    }

    pub fn bytes(&self) -> usize {
        let texts: usize = self.keys.iter().filter_map(|key| Some(key.texts.as_ref()?.0.bytes())).sum();
        self.slots.bytes() + size_of::<u64>() * self.stored.capacity() + texts
    }

    pub fn into_keys(self) -> Result<Vec<ArrayRef>> {
        let Self { keys, value_words, width, stored, .. } = self;
        let unpack = |(position, key): (usize, PackedKey)| {
            let is_valid = |row: &[u64]| row[value_words + position / 64] >> (position % 64) & 1 == 0;
            let nulls = (width > value_words).then(|| stored.chunks_exact(width).map(is_valid).collect::<NullBuffer>());
            key.unpack(&stored, width, nulls.filter(|nulls| nulls.null_count() > 0))
        };
        keys.into_iter().enumerate().map(unpack).collect()
    }
}
