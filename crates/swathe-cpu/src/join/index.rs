//! The join's hash table, which finds the build rows that have a key.
//!
//! Each row's key is turned into one number, its code. Each distinct key gets a slot, and a slot lists its rows in
//! order. Codes that are close together find their slots through a bitmap, and others by open addressing.

use std::ops::Range;

use datafusion::arrow::array::{Array, ArrayRef, DynComparator, UInt32Array, make_comparator};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::compute::{SortOptions, take_arrays};
use datafusion::error::Result;

use crate::keys::{bitmap_words, bounds, has_bit, hashes, integers, is_dense, is_integer, mix};
use crate::masks::{mask_of, positions_of};
use crate::repeats::{RepeatFinder, Repeats};
use crate::simd::{prefetch, with_simd};

/// `NO_CODE` marks a row that can match nothing, and `NO_SLOT` marks a free entry of the hash table.
const NO_CODE: u64 = u64::MAX;
const NO_SLOT: u32 = u32::MAX;
const PREFETCH_ROWS: usize = 16;
/// The most memory that an index takes for each row, including while it is being built.
pub(super) const BYTES_PER_ROW: usize = 40;

enum Coding {
    /// Integer keys are packed as the digits of one number, so equal codes mean equal keys. Each entry has a key's
    /// minimum and the size of its range.
    Digits(Vec<(i64, u64)>),
    Hash {
        nulls_match: bool,
    },
}

enum Slots {
    /// A bitmap of the codes. A code's slot is the count of set bits before it. `before` has that count for each word.
    Dense { words: Vec<u64>, before: Vec<u32> },
    /// Open addressing, by the high bits of the mixed code.
    Hashed { places: Vec<HashEntry>, shift: u32 },
}

#[derive(Clone, Copy)]
#[repr(C, packed(4))]
struct HashEntry {
    code: u64,
    slot: u32,
}

pub(super) struct Index {
    keys: Vec<ArrayRef>,
    coding: Coding,
    slots: Slots,
    /// Where each slot's rows start in `rows`. It is empty if every slot has exactly one row.
    starts: Vec<u32>,
    /// The build rows, ordered by slot. It is empty if they are already in that order.
    rows: Vec<u32>,
    /// Keys that are slow to hash and compare are looked up once for each probe batch.
    repeats: RepeatFinder,
}

/// The probe rows that have a match, and the slot of each.
pub(super) struct ProbeHits {
    pub rows: Vec<u32>,
    pub slots: Vec<u32>,
}

impl Coding {
    fn new(keys: &[ArrayRef], nulls_match: bool) -> Self {
        let digit = |key: &ArrayRef| {
            (is_integer(key.data_type()) && !(nulls_match && key.null_count() > 0)).then_some(())?;
            let (least, most) = bounds(&integers(key), key).unwrap_or((0, 0));
            Some((least, most.abs_diff(least).checked_add(1)?))
        };
        let digits = keys.iter().map(digit).collect::<Option<Vec<_>>>().map(Self::Digits);
        digits.filter(|digits| digits.span().is_some()).unwrap_or(Self::Hash { nulls_match })
    }

    /// How many codes there are, if they are digits.
    fn span(&self) -> Option<u64> {
        let Self::Digits(digits) = self else { return None };
        digits.iter().try_fold(1_u64, |span, (_, count)| span.checked_mul(*count))
    }

    fn codes(&self, keys: &[ArrayRef]) -> Result<Vec<u64>> {
        let mut codes = match self {
            Self::Hash { .. } => hashes(keys, 1)?.into_iter().map(|hash| hash >> 1).collect(),
            Self::Digits(digits) => {
                let (least, count) = digits[0];
                let digit = |number: &i64| Some(number.wrapping_sub(least) as u64).filter(|digit| *digit < count);
                let mut codes = Vec::from_iter(integers(&keys[0]).iter().map(|one| digit(one).unwrap_or(NO_CODE)));
                for (key, &(least, count)) in keys.iter().zip(digits).skip(1) {
                    let numbers = integers(key);
                    with_simd(|| {
                        for (code, number) in codes.iter_mut().zip(numbers.iter()) {
                            let digit = number.wrapping_sub(least) as u64;
                            let is_known = (digit < count) & (*code != NO_CODE);
                            *code = if is_known { code.wrapping_mul(count).wrapping_add(digit) } else { NO_CODE };
                        }
                    });
                }
                codes
            }
        };
        if !matches!(self, Self::Hash { nulls_match: true }) {
            let nulls =
                keys.iter().fold(None, |all, key| NullBuffer::union(all.as_ref(), key.logical_nulls().as_ref()));
            nulls.iter().for_each(|nulls| (!nulls.inner()).set_indices().for_each(|row| codes[row] = NO_CODE));
        }
        Ok(codes)
    }

    /// Returns a function that checks whether two rows with equal codes really have equal keys.
    fn check(&self, left: &[ArrayRef], right: &[ArrayRef]) -> Result<impl Fn(usize, usize) -> bool + use<>> {
        let unsure = left.iter().zip(right).filter(|_| matches!(self, Self::Hash { .. }));
        let orders = unsure.map(|(left, right)| make_comparator(left, right, SortOptions::default()));
        let orders: Vec<DynComparator> = orders.collect::<Result<_, _>>()?;
        Ok(move |left, right| orders.iter().all(|order| order(left, right).is_eq()))
    }
}

#[inline(always)]
fn dense_slot(words: &[u64], before: &[u32], code: u64) -> u32 {
    let word = (code / 64) as usize;
    before[word] + (words[word] & ((1 << (code % 64)) - 1)).count_ones()
}

/// Finds the entry that has `code` and whose slot passes `is_key`, or else the free entry where it belongs.
#[inline(always)]
fn seek(places: &[HashEntry], shift: u32, code: u64, is_key: impl Fn(u32) -> bool) -> usize {
    let mut at = (mix(code) >> shift) as usize;
    while places[at].slot != NO_SLOT && (places[at].code != code || !is_key(places[at].slot)) {
        at = (at + 1) & (places.len() - 1);
    }
    at
}

#[inline(always)]
fn look_ahead(places: &[HashEntry], shift: u32, codes: &[u64], row: usize) {
    if let Some(&code) = codes.get(row + PREFETCH_ROWS) {
        prefetch(&places[(mix(code) >> shift) as usize]);
    }
}

impl Index {
    pub fn new(keys: Vec<ArrayRef>, nulls_match: bool) -> Result<Self> {
        let coding = Coding::new(&keys, nulls_match);
        let codes = coding.codes(&keys)?;
        // Beyond a few million rows, the bitmap may take no more memory than a hash table would.
        let is_small = |span: &u64| span / 64 * 12 <= (24 * codes.len() as u64).max(32 << 20);
        let (slots, of_rows, count) = match coding.span().filter(|span| is_dense(*span, codes.len())).filter(is_small) {
            Some(span) => with_simd(|| dense(&codes, span)),
            None => hashed(&codes, coding.check(&keys, &keys)?),
        };
        drop(codes);
        let (starts, rows) = list_rows(&of_rows, count);
        Ok(Self { keys, coding, slots, starts, rows, repeats: RepeatFinder::default() })
    }

    pub fn bytes(&self) -> usize {
        let slots = match &self.slots {
            Slots::Dense { words, .. } => 12 * words.len(),
            Slots::Hashed { places, .. } => size_of_val(&places[..]),
        };
        slots + 4 * (self.starts.len() + self.rows.len())
    }

    pub fn keys(&self) -> &[ArrayRef] {
        &self.keys
    }

    pub fn is_unique(&self) -> bool {
        self.starts.is_empty()
    }

    /// Returns the positions of `slot`'s rows. [`Self::row`] turns a position into a row.
    #[inline(always)]
    pub fn positions(&self, slot: u32) -> Range<u32> {
        if self.is_unique() { slot..slot + 1 } else { self.starts[slot as usize]..self.starts[slot as usize + 1] }
    }

    #[inline(always)]
    pub fn row(&self, position: u32) -> u32 {
        if self.rows.is_empty() { position } else { self.rows[position as usize] }
    }

    /// The positions of each key's rows. There are none if every key has one row.
    pub fn keyed_positions(&self) -> impl Iterator<Item = Range<u32>> {
        self.starts.windows(2).map(|edges| edges[0]..edges[1])
    }

    /// Puts the rows of each key in the order of their `values`, and returns the row at each position.
    pub fn sort_rows_by(&mut self, values: &[u64]) -> &[u32] {
        if self.rows.is_empty() {
            self.rows = (0..self.starts.last().copied().unwrap_or(0)).collect();
        }
        for edges in self.starts.windows(2) {
            self.rows[edges[0] as usize..edges[1] as usize].sort_unstable_by_key(|&row| values[row as usize]);
        }
        &self.rows
    }

    pub fn find(&self, keys: &[ArrayRef]) -> Result<ProbeHits> {
        let repeats = if matches!(self.coding, Coding::Hash { .. }) { self.repeats.find(keys) } else { None };
        let Some(Repeats { firsts, like }) = repeats else { return self.find_each(keys) };
        let mut of_firsts = vec![NO_SLOT; firsts.len()];
        let hits = self.find_each(&take_arrays(keys, &UInt32Array::from(firsts), None)?)?;
        hits.rows.iter().zip(hits.slots).for_each(|(&first, slot)| of_firsts[first as usize] = slot);
        Ok(ProbeHits::among(&Vec::from_iter(like.iter().map(|&like| of_firsts[like as usize]))))
    }

    fn find_each(&self, keys: &[ArrayRef]) -> Result<ProbeHits> {
        let codes = self.coding.codes(keys)?;
        Ok(match &self.slots {
            Slots::Dense { words, before } => {
                let (words, before, codes) = (&words[..], &before[..], &codes[..]);
                let rows = positions_of(&mask_of(codes, move |code| has_bit(words, code)), 0);
                let mut slots = rows.clone();
                with_simd(
                    #[inline(always)]
                    || {
                        for slot in &mut slots {
                            *slot = dense_slot(words, before, codes[*slot as usize]);
                        }
                    },
                );
                ProbeHits { rows, slots }
            }
            Slots::Hashed { places, shift } => {
                let is_same = self.coding.check(&self.keys, keys)?;
                let is_exact = matches!(self.coding, Coding::Digits(_));
                let find = |(row, &code): (usize, &u64)| {
                    look_ahead(places, *shift, &codes, row);
                    let is_key = |slot| is_exact || is_same(self.row(self.positions(slot).start) as usize, row);
                    if code == NO_CODE { NO_SLOT } else { places[seek(places, *shift, code, is_key)].slot }
                };
                ProbeHits::among(&Vec::from_iter(codes.iter().enumerate().map(find)))
            }
        })
    }
}

impl ProbeHits {
    /// `slots` has an entry for each probe row.
    fn among(slots: &[u32]) -> Self {
        let rows = positions_of(&mask_of(slots, |slot| slot != NO_SLOT), 0);
        Self { slots: rows.iter().map(|&row| slots[row as usize]).collect(), rows }
    }
}

/// Builds the bitmap. Also returns the slot of each row, and the number of slots.
#[inline(always)]
fn dense(codes: &[u64], span: u64) -> (Slots, Vec<u32>, usize) {
    let mut words = vec![0_u64; bitmap_words(span)];
    for code in codes.iter().filter(|code| **code != NO_CODE) {
        words[(code / 64) as usize] |= 1 << (code % 64);
    }
    let (mut before, mut count) = (vec![0; words.len()], 0);
    for (before, word) in before.iter_mut().zip(&words) {
        *before = count;
        count += word.count_ones();
    }
    let mut of_rows = vec![NO_SLOT; codes.len()];
    for (slot, &code) in of_rows.iter_mut().zip(codes).filter(|(_, code)| **code != NO_CODE) {
        *slot = dense_slot(&words, &before, code);
    }
    (Slots::Dense { words, before }, of_rows, count as usize)
}

fn hashed(codes: &[u64], is_same: impl Fn(usize, usize) -> bool) -> (Slots, Vec<u32>, usize) {
    // A small table is kept emptier, because probing it is dominated by mispredicting whether an entry is free.
    let size = (codes.len() * 3 / 2).max((codes.len() * 8).min(1 << 15)).next_power_of_two().max(2);
    let (mut places, shift) = (vec![HashEntry { code: 0, slot: NO_SLOT }; size], 64 - size.ilog2());
    let (mut of_rows, mut firsts) = (vec![NO_SLOT; codes.len()], Vec::<u32>::new());
    for (row, &code) in codes.iter().enumerate().filter(|(_, code)| **code != NO_CODE) {
        look_ahead(&places, shift, codes, row);
        let at = seek(&places, shift, code, |slot| is_same(firsts[slot as usize] as usize, row));
        if places[at].slot == NO_SLOT {
            places[at] = HashEntry { code, slot: firsts.len() as u32 };
            firsts.push(row as u32);
        }
        of_rows[row] = places[at].slot;
    }
    (Slots::Hashed { places, shift }, of_rows, firsts.len())
}

/// Groups the rows by slot, and returns [`Index::starts`] and [`Index::rows`].
fn list_rows(of_rows: &[u32], slots: usize) -> (Vec<u32>, Vec<u32>) {
    let keyed = || of_rows.iter().zip(0_u32..of_rows.len() as u32).filter(|(slot, _)| **slot != NO_SLOT);
    let count = keyed().count();
    let mut rows = if count == of_rows.len() && of_rows.is_sorted() { Vec::new() } else { vec![0; count] };
    if count == slots {
        if !rows.is_empty() {
            keyed().for_each(|(&slot, row)| rows[slot as usize] = row);
        }
        return (Vec::new(), rows);
    }
    let mut starts = vec![0; slots + 1];
    keyed().for_each(|(&slot, _)| starts[slot as usize] += 1);
    let mut end = 0;
    for start in &mut starts {
        end += *start;
        *start = end;
    }
    // Each count is now its slot's end, and becomes its start as the slot fills from the back.
    for (&slot, row) in keyed().rev() {
        starts[slot as usize] -= 1;
        if let Some(place) = rows.get_mut(starts[slot as usize] as usize) {
            *place = row;
        }
    }
    (starts, rows)
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use datafusion::arrow::array::Int64Array;

    use super::*;

    #[test]
    fn finds_every_build_row_of_a_key() {
        // Close keys get a bitmap, and distant keys get a hash table.
        for scale in [1_i64, 1 << 40] {
            let column = |keys: [Option<i64>; 4]| -> Vec<ArrayRef> {
                vec![Arc::new(Int64Array::from(keys.map(|key| key.map(|key| key * scale)).to_vec()))]
            };
            let index = Index::new(column([Some(7), Some(3), None, Some(7)]), false).unwrap();
            let hits = index.find(&column([Some(3), None, Some(5), Some(7)])).unwrap();
            let build_rows =
                |&slot: &u32| index.positions(slot).map(|position| index.row(position)).collect::<Vec<_>>();
            assert_eq!(hits.rows, [0, 3]);
            assert_eq!(hits.slots.iter().map(build_rows).collect::<Vec<_>>(), [vec![1], vec![0, 3]]);
        }
    }
}
