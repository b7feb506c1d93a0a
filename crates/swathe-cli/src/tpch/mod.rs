//! TPC-H: its data, its queries and their times.

mod data;

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use swathe::arrow::array::{ArrayRef, Float64Array, StringArray, UInt64Array};

pub use data::generate;

use crate::args::{Bench, Options};
use crate::output::Printer;
use crate::statements::Statements;

macro_rules! queries {
    ($($number:literal)*) => { [$(include_str!(concat!("../../../../sql/tpch/q", $number, ".sql"))),*] };
}

pub const QUERIES: [&str; 22] = queries!(
    "01" "02" "03" "04" "05" "06" "07" "08" "09" "10" "11" "12" "13" "14" "15" "16" "17" "18" "19" "20" "21" "22"
);

pub const TABLES: [&str; 8] = ["lineitem", "orders", "partsupp", "part", "customer", "supplier", "nation", "region"];

/// `swathe bench tpch`. Each time covers planning, running and reading the whole result.
pub async fn bench(options: &Options, bench: &Bench) -> Result<()> {
    ensure!(options.data.is_some(), "name the tables' folder with --data; `swathe gen tpch DIR` makes them");
    let mut statements = Statements::start(options).await?;
    for table in TABLES.iter().filter(|_| bench.cache) {
        statements.measure(&format!("CACHE TABLE {table}")).await?;
    }
    let (mut names, mut times, mut rows, mut on_gpu) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    for number in (1..=QUERIES.len()).filter(|number| bench.queries.is_empty() || bench.queries.contains(number)) {
        let mut runs = Vec::new();
        // With a GPU, the first run loads the cached columns.
        for _ in 0..bench.iterations + usize::from(bench.cache) {
            runs.push(statements.measure(QUERIES[number - 1]).await.with_context(|| format!("query {number}"))?);
        }
        let (metrics, seconds) =
            runs.into_iter().skip(bench.cache.into()).min_by(|a, b| a.1.total_cmp(&b.1)).context("there was no run")?;
        names.push(format!("q{number:02}"));
        times.push(seconds);
        rows.push(Some(metrics.rows));
        on_gpu.push(metrics.gpu_operators as u64);
    }
    names.push("total".into());
    times.push(times.iter().sum());
    rows.push(None);
    on_gpu.push(on_gpu.iter().sum());
    let columns: [(_, ArrayRef); 4] = [
        ("query", Arc::new(StringArray::from(names))),
        ("seconds", seconds_column(times)?),
        ("rows", Arc::new(UInt64Array::from(rows))),
        ("gpu_operators", Arc::new(UInt64Array::from(on_gpu))),
    ];
    Printer::print(options.format, columns)
}

/// Times with three decimals each, so that they line up.
pub fn seconds_column(times: impl IntoIterator<Item = f64>) -> Result<ArrayRef> {
    Ok(swathe::arrow::compute::cast(
        &Float64Array::from_iter_values(times),
        &swathe::arrow::datatypes::DataType::Decimal128(12, 3),
    )?)
}
