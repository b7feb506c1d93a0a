//! Small frames and functions for the tests of partitions.

use std::sync::Arc;

use proptest::strategy::{Strategy, ValueTree};
use proptest::test_runner::TestRunner;
use swathe::arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch};
use swathe::arrow::datatypes::{DataType, Field, Int64Type, Schema};
use swathe::prelude::*;

use crate::rows::rows;

/// The same every time. `PROPTEST_CASES` asks for more.
pub fn cases<S: Strategy>(count: usize, strategy: S) -> Vec<S::Value> {
    let (mut random, count) =
        (TestRunner::deterministic(), std::env::var("PROPTEST_CASES").map_or(count, |cases| cases.parse().unwrap()));
    (0..count).map(|_| strategy.new_tree(&mut random).unwrap().current()).collect()
}

pub fn schema_of(names: &[&str]) -> Schema {
    Schema::new(names.iter().map(|name| Field::new(*name, DataType::Int64, true)).collect::<Vec<_>>())
}

/// One column, `n`.
pub fn batch(numbers: impl IntoIterator<Item = i64>) -> RecordBatch {
    let column: ArrayRef = Arc::new(Int64Array::from_iter_values(numbers));
    RecordBatch::try_new(schema_of(&["n"]).into(), vec![column]).unwrap()
}

/// Of the first column.
pub fn numbers(rows: &RecordBatch) -> Vec<i64> {
    rows.column(0).as_primitive::<Int64Type>().values().to_vec()
}

/// The numbers from 0, in partitions of these lengths.
pub fn counting(session: &Session, lengths: &[i64]) -> DataFrame {
    let part = |(at, length): (usize, &i64)| {
        let start: i64 = lengths[..at].iter().sum();
        batch(start..start + length)
    };
    session.read_partitions(lengths.iter().enumerate().map(part)).unwrap()
}

pub async fn in_order(frame: swathe::Result<DataFrame>) -> Vec<i64> {
    frame.unwrap().collect().await.unwrap().iter().flat_map(numbers).collect()
}

pub async fn by_partition(frame: swathe::Result<DataFrame>) -> Vec<Vec<i64>> {
    frame.unwrap().collect_partitions().await.unwrap().iter().map(numbers).collect()
}

pub async fn lines(frame: swathe::Result<DataFrame>) -> Vec<String> {
    rows(&frame.unwrap().collect().await.unwrap()).iter().map(|row| row.join(" ")).collect()
}

/// Whether it fails as it is built or as it runs.
pub async fn fails_with(frame: swathe::Result<DataFrame>, parts: &[&str]) {
    let message = async { frame?.collect().await }.await.expect_err(parts[0]).to_string();
    assert!(parts.iter().all(|part| message.contains(part)), "{parts:?} are not all in: {message}");
}
