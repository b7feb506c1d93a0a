//! Results as text that two engines can agree on.

use swathe::arrow::array::{Array, ArrayRef, RecordBatch};
use swathe::arrow::util::display::array_value_to_string;
use swathe::{Metrics, Session};

pub type Rows = Vec<Vec<String>>;

/// Numbers have at most six places and no trailing zeros, whether they are floats or decimals.
pub fn rows(batches: &[RecordBatch]) -> Rows {
    let cell = |column: &dyn Array, row: usize| {
        let text = array_value_to_string(column, row).unwrap();
        match text.as_str() {
            _ if column.logical_nulls().is_some_and(|nulls| nulls.is_null(row)) => "NULL".into(),
            "" => "(empty)".into(),
            _ if column.data_type().is_floating() => trim(format!("{:.6}", text.parse::<f64>().unwrap() + 0.0)),
            _ if column.data_type().is_decimal() => trim(text),
            _ => text,
        }
    };
    let of_batch = |batch: &RecordBatch| -> Rows {
        (0..batch.num_rows()).map(|row| batch.columns().iter().map(|column| cell(column, row)).collect()).collect()
    };
    batches.iter().flat_map(of_batch).collect()
}

/// A line for each row, with every digit of every value.
pub fn exact(batches: &[RecordBatch]) -> Vec<String> {
    let line = |batch: &RecordBatch, row| {
        let cell = |column: &ArrayRef| column.is_valid(row).then(|| array_value_to_string(column, row).unwrap());
        format!("{:?}", batch.columns().iter().map(cell).collect::<Vec<_>>())
    };
    batches.iter().flat_map(|batch| (0..batch.num_rows()).map(|row| line(batch, row))).collect()
}

/// How many cases a property test runs, unless `PROPTEST_CASES` says otherwise.
pub fn cases(default: usize) -> usize {
    std::env::var("PROPTEST_CASES").map_or(default, |cases| cases.parse().unwrap())
}

fn trim(number: String) -> String {
    if number.contains('.') { number.trim_end_matches('0').trim_end_matches('.').into() } else { number }
}

/// One line for each row, in order of their text.
pub fn sorted(rows: Rows) -> Vec<String> {
    let mut lines: Vec<_> = rows.iter().map(|row| row.join(" ")).collect();
    lines.sort();
    lines
}

pub async fn execute(session: &Session, sql: &str) -> swathe::Result<(Vec<RecordBatch>, Metrics)> {
    let (mut execution, mut batches) = (session.execute(sql), Vec::new());
    while let Some(batch) = execution.next_batch().await? {
        batches.push(batch);
    }
    Ok((batches, execution.metrics()))
}

pub async fn query(session: &Session, sql: &str) -> Vec<String> {
    sorted(rows(&execute(session, sql).await.unwrap_or_else(|error| panic!("{sql}: {error}")).0))
}

pub async fn explain(session: &Session, sql: &str) -> String {
    rows(&execute(session, &format!("EXPLAIN {sql}")).await.unwrap().0).concat().join("\n")
}

pub async fn error(session: &Session, sql: &str) -> String {
    execute(session, sql).await.expect_err(sql).to_string()
}
