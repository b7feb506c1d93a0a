//! A stable radix sort, from the most significant digit down.
//!
//! Each row is one word: as many bits of the current digit as fit, and below them the row's number.

use std::ops::Range;

use datafusion::arrow::array::{Array, ArrayRef, BinaryViewArray};
use datafusion::arrow::compute::SortOptions;
use datafusion::error::Result;

use super::digits::{Digit, digits, text_word};

/// Fewer rows than this are sorted by comparison.
const RADIX_ROWS: usize = 256;
const MAX_RADIX_BITS: u32 = 12;

/// Rows that are equal in all digits before `digit`, and in the first `depth` bytes of that one if it is text.
struct Ties {
    rows: Range<usize>,
    digit: usize,
    depth: usize,
}

fn bits(number: u64) -> u32 {
    u64::BITS - number.leading_zeros()
}

fn text_of(text: &BinaryViewArray, row: usize) -> &[u8] {
    if text.is_null(row) { &[] } else { text.value(row) }
}

/// The length of the prefix that all `texts` share, or `None` if they are equal.
fn shared_prefix<'a>(mut texts: impl Iterator<Item = &'a [u8]>) -> Option<usize> {
    let (mut shared, mut differ) = (texts.next()?, false);
    for text in texts {
        differ |= text.len() != shared.len();
        if !text.starts_with(shared) {
            (shared, differ) = (&shared[..shared.iter().zip(text).take_while(|(a, b)| a == b).count()], true);
        }
        if differ && shared.is_empty() {
            break;
        }
    }
    differ.then_some(shared.len())
}

/// Sorts `entries`, which differ only in their lowest `top` bits. They are already in the order of the lowest `bottom`.
fn sort_entries(entries: &mut [u64], scratch: &mut [u64], top: u32, bottom: u32) {
    if entries.len() < RADIX_ROWS {
        return entries.sort_unstable();
    } else if entries.is_sorted() {
        return;
    }
    let width = (top - bottom).min(entries.len().ilog2() - 2).min(MAX_RADIX_BITS);
    let (shift, mut ends) = (top - width, vec![0_u32; 1 << width]);
    let bucket = |entry: u64| (entry >> shift) as usize & ((1 << width) - 1);
    entries.iter().for_each(|&entry| ends[bucket(entry)] += 1);
    ends.iter_mut().fold(0, |start, count| start + std::mem::replace(count, start));
    for &entry in entries.iter() {
        let end = &mut ends[bucket(entry)];
        scratch[*end as usize] = entry;
        *end += 1;
    }
    entries.copy_from_slice(&scratch[..entries.len()]);
    let mut start = 0;
    for end in ends.into_iter().filter(|_| shift > bottom) {
        if end - start > 1 {
            sort_entries(&mut entries[start as usize..end as usize], scratch, shift, bottom);
        }
        start = end;
    }
}

/// The numbers of the rows, in the order of `keys`. Rows that tie keep their order. Each key's type must pass
/// [`has_digits`](super::has_digits), and there may be at most `u32::MAX` rows.
pub fn sorted_rows(keys: &[(ArrayRef, SortOptions)]) -> Result<Vec<u32>> {
    let count = keys.first().map_or(0, |(column, _)| column.len());
    let (mut known, mut unread) = (Vec::new(), keys.iter());
    let (mut entries, mut scratch) = (Vec::from_iter(0..count as u64), vec![0; count]);
    let row_bits = bits(count as u64);
    let row_of = |entry: &u64| (entry & ((1 << row_bits) - 1)) as usize;

    let mut waiting = vec![Ties { rows: 0..count, digit: 0, depth: 0 }];
    while let Some(Ties { rows, digit, mut depth }) = waiting.pop() {
        if digit == known.len() {
            let Some((column, options)) = unread.next() else { continue };
            known.extend(digits(column, *options)?);
        }
        let (part, words) = (&mut entries[rows.clone()], &mut scratch[..rows.len()]);
        match &known[digit] {
            Digit::Words(all) => words.iter_mut().zip(&*part).for_each(|(word, entry)| *word = all[row_of(entry)]),
            Digit::Text(text, direction) => {
                let rest = |entry: &u64, depth: usize| &text_of(text, row_of(entry))[depth..];
                let Some(shared) = shared_prefix(part.iter().map(|entry| rest(entry, depth))) else {
                    waiting.push(Ties { rows, digit: digit + 1, depth: 0 });
                    continue;
                };
                depth += shared;
                words
                    .iter_mut()
                    .zip(&*part)
                    .for_each(|(word, entry)| *word = text_word(rest(entry, depth)) ^ direction);
            }
        }
        let (least, most) = words.iter().fold((u64::MAX, 0), |(least, most), &word| (word.min(least), word.max(most)));
        if least >= most {
            waiting.push(Ties { rows, digit: digit + 1, depth: 0 });
            continue;
        }
        let dropped = (bits(most - least) + row_bits).saturating_sub(u64::BITS);
        for (entry, word) in part.iter_mut().zip(&*words) {
            *entry = (word - least) >> dropped << row_bits | row_of(entry) as u64;
        }
        sort_entries(part, words, bits(most - least) - dropped + row_bits, row_bits);

        let is_used_up = dropped == 0 && matches!(known[digit], Digit::Words(_));
        let (digit, mut start) = (digit + usize::from(is_used_up), rows.start);
        if digit == known.len() && unread.len() == 0 {
            continue;
        }
        for run in part.chunk_by(|a, b| a >> row_bits == b >> row_bits) {
            waiting.extend((run.len() > 1).then(|| Ties { rows: start..start + run.len(), digit, depth }));
            start += run.len();
        }
    }
    Ok(entries.iter().map(|entry| row_of(entry) as u32).collect())
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use datafusion::arrow::array::{
        BooleanArray, Decimal128Array, Float32Array, Float64Array, Int8Array, Int64Array, StringArray, StringViewArray,
        UInt64Array, make_comparator,
    };

    use super::super::prefixes;
    use super::*;

    fn columns(rows: u64) -> Vec<ArrayRef> {
        let draws = |salt: u64, kinds: u64| {
            let draw = move |row: u64| (row + salt).pow(2).wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 20;
            (0..rows).map(draw).map(move |draw| (draw % 11 > 0).then_some(draw % kinds))
        };
        let floats = [f64::NEG_INFINITY, -1.5, -0.0, 0.0, 1e-30, 2.0, f64::INFINITY, f64::NAN];
        let text =
            |draw: u64| ["", "a", "\0", "é", "a longer shared start/"][draw as usize % 5].repeat(draw as usize / 5);
        vec![
            Arc::new(BooleanArray::from_iter(draws(1, 2).map(|draw| draw.map(|draw| draw == 1)))),
            Arc::new(Int8Array::from_iter(draws(2, 256).map(|draw| draw.map(|draw| draw as i8)))),
            Arc::new(Int64Array::from_iter(draws(3, 64).map(|draw| draw.map(|draw| draw.rotate_right(3) as i64)))),
            Arc::new(UInt64Array::from_iter(draws(4, 999).map(|draw| draw.map(|draw| draw.wrapping_sub(3))))),
            Arc::new(Float64Array::from_iter(draws(5, 8).map(|draw| draw.map(|draw| floats[draw as usize])))),
            Arc::new(Float32Array::from_iter(draws(6, 8).map(|draw| draw.map(|draw| floats[draw as usize] as f32)))),
            Arc::new(Decimal128Array::from_iter(draws(7, 99).map(|draw| draw.map(|draw| (draw as i128 - 50) << 61)))),
            Arc::new(StringViewArray::from_iter(draws(8, 90).map(|draw| draw.map(text)))),
            Arc::new(StringArray::from_iter(draws(9, 4).map(|draw| draw.map(|draw| text(draw + 5))))),
        ]
    }

    #[test]
    fn agrees_with_a_stable_sort_by_arrows_comparators() {
        for (rows, case) in [0, 1, 70, 2000].into_iter().flat_map(|rows| (0..36).map(move |case| (rows, case))) {
            let (columns, options) = (columns(rows), |at: usize| SortOptions::new(at % 2 == 1, at % 4 > 1));
            let keys = [0, 1, 2].map(|key| (columns[(case + key * case / 7) % 9].clone(), options(case / 9 + key)));
            let orders = keys.each_ref().map(|(column, options)| make_comparator(column, column, *options).unwrap());
            let mut right = Vec::from_iter(0..rows as u32);
            right.sort_by(|&a, &b| orders.iter().fold(0.cmp(&0), |all, one| all.then(one(a as usize, b as usize))));
            assert_eq!(sorted_rows(&keys).unwrap(), right, "{rows} rows, case {case}");
            let words = prefixes(&keys[0].0, keys[0].1).unwrap();
            assert!(right.iter().map(|&row| words[row as usize]).is_sorted(), "{rows} rows, case {case}");
        }
    }
}
