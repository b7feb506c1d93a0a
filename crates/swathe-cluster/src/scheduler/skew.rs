//! Splits a join's skewed partition, such as one that holds a very frequent key.
//!
//! On one side of the join, its rows are spread over the partitions that are below the mean size. On the other sides,
//! each of those partitions gets a copy of all its rows. Hash partitions share no key, so the moved rows match only the
//! copies.

use std::collections::BTreeSet;
use std::sync::Arc;

use ballista_core::execution_plans::ShuffleReaderExec;
use ballista_core::serde::scheduler::PartitionLocation;
use datafusion::physical_plan::replace_children_if_necessary;
use swathe_core::Plan;

use super::stage::divided_readers;
use crate::shuffle::{BatchShare, size};

/// A partition is split if it has this many rows, and this many times the mean of the others.
const MIN_SKEWED_ROWS: u64 = 10_000;
const SKEW_FACTOR: u64 = 3;

fn rows_in(reader: &ShuffleReaderExec) -> Vec<u64> {
    reader.partition.iter().map(|locations| locations.iter().map(|location| size(location).0).sum()).collect()
}

fn skewed_partitions(rows: &[u64]) -> Vec<usize> {
    let (all, others) = (rows.iter().sum::<u64>(), rows.len() as u64 - 1);
    let is_large = |own: u64| others > 0 && own >= MIN_SKEWED_ROWS && own * others > SKEW_FACTOR * (all - own);
    (0..rows.len()).filter(|&partition| is_large(rows[partition])).collect()
}

/// The stage's plan with its large partitions split, and how many they are.
pub(super) fn split(writer: &Plan) -> Option<(Plan, usize)> {
    let top = *writer.children().first()?;
    let (fragment, readers) = divided_readers(writer)?;
    let sides = readers.iter().filter(|(position, _)| fragment.sealed.divisible[*position]);
    let skewed = sides.map(|&(position, reader)| (position, reader, rows_in(reader)));
    let (side, reader, rows) = skewed
        .filter(|(.., rows)| !rows.is_empty() && !skewed_partitions(rows).is_empty())
        .max_by_key(|(.., rows)| rows.iter().copied().max())?;

    let (spread, moves) = spread_rows(&reader.partition, &rows);
    let mut inputs = fragment.inputs.clone();
    for &(position, reader) in &readers {
        let mut reader = reader.clone();
        if position == side {
            reader.partition.clone_from(&spread);
        }
        for &(large, host) in moves.iter().filter(|_| position != side) {
            let all = reader.partition[large].clone();
            reader.partition[host].extend(all);
        }
        inputs[position] = Arc::new(reader);
    }
    let top = replace_children_if_necessary(Arc::clone(top), inputs).ok()?;
    Some((replace_children_if_necessary(Arc::clone(writer), vec![top]).ok()?, skewed_partitions(&rows).len()))
}

/// Moves rows from the skewed partitions to the others, up to the mean size. Gives the new partitions, and each pair of
/// a skewed partition and one that received its rows.
fn spread_rows(
    before: &[Vec<PartitionLocation>],
    rows: &[u64],
) -> (Vec<Vec<PartitionLocation>>, BTreeSet<(usize, usize)>) {
    let mean = rows.iter().sum::<u64>().div_ceil(rows.len() as u64);
    let (mut after, mut moves) = (before.to_vec(), BTreeSet::new());
    let mut room: Vec<u64> = rows.iter().map(|&own| mean.saturating_sub(own)).collect();
    for large in skewed_partitions(rows) {
        after[large].clear();
        room[large] = mean;
        for location in &before[large] {
            let (own, whole, mut from) = (size(location).0.max(1), BatchShare::WHOLE as u64, 0);
            while from < BatchShare::WHOLE {
                let host = [large].into_iter().chain(0..room.len()).find(|&host| room[host] > 0);
                let parts = host.map_or(whole, |host| (room[host] * whole).div_ceil(own).min(whole));
                let (host, to) = (host.unwrap_or(large), (from + parts as usize).min(BatchShare::WHOLE));
                room[host] = room[host].saturating_sub((own * (to - from) as u64).div_ceil(whole));
                after[host].push(BatchShare { from, to }.at(location));
                moves.extend((host != large).then_some((large, host)));
                from = to;
            }
        }
        room[large] = 0;
    }
    (after, moves)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_partition_is_skewed_if_it_is_large_and_far_above_the_rest() {
        assert_eq!(skewed_partitions(&[1_000, 40_000, 2_000]), [1]);
        assert!(skewed_partitions(&[10, 9_000, 20]).is_empty());
        assert!(skewed_partitions(&[20_000, 60_000, 20_000]).is_empty());
        assert!(skewed_partitions(&[1_000_000]).is_empty());
    }
}
