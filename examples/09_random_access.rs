//! HPC Challenge's RandomAccess: updates at random places of a table that a block map spreads over the ranks. Each
//! rank draws its share of them, 1,024 at a time as the rules allow, and sends each to the rank that has its place.
//!
//! Usage: `09_random_access [WORKERS [BITS]]`, for a table of 2 to the power of BITS words. 0 workers means this process.

use std::sync::Arc;
use std::time::Instant;

use swathe::Setup;
use swathe::arrow::array::{ArrayRef, AsArray, RecordBatch, UInt64Array};
use swathe::arrow::datatypes::{DataType, Field, Schema, UInt64Type};
use swathe::partitions::{Function, FunctionError, Map, Rank};
use swathe::prelude::*;

const RANKS: usize = 4;
const UPDATES_PER_WORD: u64 = 4;
const LOOK_AHEAD: u64 = 1024;

/// The benchmark's numbers are the powers of x, modulo x⁶⁴ + x² + x + 1 over GF(2).
fn times_x(number: u64) -> u64 {
    (number << 1) ^ if number >> 63 == 1 { 7 } else { 0 }
}

/// The `n`th of them, by squaring.
fn nth(n: u64) -> u64 {
    let times =
        |a: u64, b: u64| (0..64).rev().fold(0, |product, bit| times_x(product) ^ if b >> bit & 1 == 1 { a } else { 0 });
    (0..64).rev().fold(1, |power, bit| times(times(power, power), if n >> bit & 1 == 1 { 2 } else { 1 }))
}

fn words(rows: &RecordBatch) -> &[u64] {
    rows["word"].as_primitive::<UInt64Type>().values()
}

fn batch(words: Vec<u64>) -> Result<RecordBatch, FunctionError> {
    Ok(RecordBatch::try_from_iter([("word", Arc::new(UInt64Array::from(words)) as ArrayRef)])?)
}

fn update(rank: &Rank) -> Result<RecordBatch, FunctionError> {
    let (map, size) = rank.partition().map().ok_or("the table needs a map")?;
    let block = rank.partition().blocks().next().ok_or("there are more ranks than words")?;
    let (mut table, share) = (words(&block.rows).to_vec(), UPDATES_PER_WORD * size / rank.size() as u64);
    let mut number = nth(share * rank.rank() as u64);
    for done in (0..share).step_by(LOOK_AHEAD as usize) {
        let mut outgoing = vec![Vec::new(); rank.size()];
        for _ in 0..LOOK_AHEAD.min(share - done) {
            number = times_x(number);
            outgoing[map.rank_of(number % size, size).ok_or("a place is outside the table")?].push(number);
        }
        for (to, numbers) in outgoing.into_iter().enumerate() {
            rank.send(to, &batch(numbers)?)?;
        }
        for from in 0..rank.size() {
            words(&rank.recv(from)?).iter().for_each(|number| table[(number % size - block.start) as usize] ^= number);
        }
    }
    batch(table)
}

#[tokio::main]
async fn main() -> Result<(), FunctionError> {
    let schema = Schema::new(vec![Field::new("word", DataType::UInt64, false)]);
    let update = Function::ranks("update", schema, update).keeping_rows();
    swathe::init(Setup::default().function(&update));
    let number = |position, otherwise| std::env::args().nth(position).map_or(Ok(otherwise), |text| text.parse());
    let (workers, size): (usize, u64) = (number(1, 0)?, 1 << number(2, 15)?.clamp(2, 40));
    let session = if workers > 0 { Session::builder().workers(workers) } else { Session::builder() }.build().await?;

    let table = session.sql(&format!("SELECT CAST(value AS BIGINT UNSIGNED) AS word FROM range({size})")).await?;
    let (table, started) = (table.repartition(Map::block(RANKS))?.persist().await?, Instant::now());
    let updated = table.spmd(&update)?.persist().await?;
    println!(
        "{:.4} billion updates a second",
        (UPDATES_PER_WORD * size) as f64 / 1e9 / started.elapsed().as_secs_f64()
    );

    // The same updates again, in one loop, must put back each word.
    let (mut table, mut number) = (updated.collect().await?.iter().flat_map(words).copied().collect::<Vec<_>>(), 1);
    for _ in 0..UPDATES_PER_WORD * size {
        number = times_x(number);
        table[(number % size) as usize] ^= number;
    }
    if !table.into_iter().eq(0..size) {
        return Err("some updates were lost".into());
    }
    println!("verified: {size} words");
    Ok(())
}
