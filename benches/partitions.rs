//! Swathe's side of `partitions.py`, which runs it as `partitions JOB SOURCE FOLDER [MEMORY_LIMIT]`. It prints the best
//! time of a job, and its answer.

use std::hint::black_box;
use std::sync::Arc;
use std::time::Instant;

use swathe::arrow::array::{ArrayRef, AsArray, Float64Array, RecordBatch};
use swathe::arrow::datatypes::{DataType, Field, Float64Type, Int64Type, Schema};
use swathe::partitions::{Function, FunctionError, Layout, Partition, Rolling};
use swathe::prelude::*;

/// As the `swathe` binary has.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const RUNS: usize = 3;
/// As many as the table has files.
const PARTITIONS: usize = 50;
const TINY_PARTITIONS: usize = 10_000;

type Outcome<T> = Result<T, FunctionError>;

fn only_v(values: Vec<f64>) -> Outcome<RecordBatch> {
    Ok(RecordBatch::try_from_iter([("v", Arc::new(Float64Array::from(values)) as ArrayRef)])?)
}

fn function(code: fn(&Partition) -> Outcome<RecordBatch>) -> Function {
    Function::partitions("own", Schema::new(vec![Field::new("v", DataType::Float64, false)]), code)
}

fn score(partition: &Partition) -> Outcome<RecordBatch> {
    let x = partition.rows()["x"].as_primitive::<Float64Type>().values();
    let k = partition.rows()["k"].as_primitive::<Int64Type>().values();
    only_v(x.iter().zip(k).map(|(x, k)| (x * x + *k as f64).sqrt()).collect())
}

/// A column `v`, whose sum is the answer.
fn job(name: &str, rows: DataFrame) -> Outcome<DataFrame> {
    Ok(match name {
        // The differences add up to the spread of the keys only if those are in order.
        "range_sort" => {
            let sorted = rows.repartition(Layout::range([col("k").asc()], PARTITIONS))?;
            let step = datafusion::functions::math::expr_fn::abs(col("k").diff(1));
            sorted.select([(cast(step, DataType::Float64) + col("x")).alias("v")])?
        }
        "rolling_mean" => rows.select([col("x").rolling_mean(Rolling::rows(100)).alias("v")])?,
        "cumulative_sum" => rows.select([col("x").cum_sum().alias("v")])?,
        "map_partitions" => rows.map_partitions(&function(score))?,
        "tiny_map" => rows.map_partitions(&function(|partition| Ok(partition.rows().clone())))?,
        "tiny_cumulative_sum" => rows.select([col("v").cum_sum().alias("v")])?,
        other => return Err(format!("there is no job {other}").into()),
    })
}

#[tokio::main]
async fn main() -> Outcome<()> {
    let arguments: Vec<_> = std::env::args().skip(1).filter(|argument| argument != "--bench").collect();
    let [name, source, folder, limit @ ..] = &arguments[..] else {
        println!("benches/partitions.py runs this");
        return Ok(());
    };
    let mut builder = Session::builder().device(Device::Cpu);
    if let [limit] = limit {
        builder = builder.memory_limit(limit.parse::<swathe::ByteSize>()?);
    }
    let session = builder.build().await?;
    let rows = match source.as_str() {
        "parquet" => session.read_parquet(folder).await?,
        "memory" => session.read_parquet(folder).await?.persist().await?,
        _ => session
            .read_partitions((0..TINY_PARTITIONS).map(|_| only_v(vec![1.0; 10])).collect::<Outcome<Vec<_>>>()?)?,
    };
    let (mut best, mut answer) = (f64::INFINITY, 0.0);
    for _ in 0..RUNS {
        let started = Instant::now();
        let total = black_box(job(name, rows.clone())?.group_by([]).agg([sum(col("v"))])?.collect().await?);
        (best, answer) =
            (best.min(started.elapsed().as_secs_f64()), total[0].column(0).as_primitive::<Float64Type>().value(0));
    }
    println!("{best} {answer}");
    Ok(())
}
