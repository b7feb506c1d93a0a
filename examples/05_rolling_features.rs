//! Features that look back in time: built-in ones, and a rolling median of our own through `map_overlap`.
//!
//! Give it a number to run on so many workers.

use std::sync::Arc;
use std::time::Duration;

use swathe::Setup;
use swathe::arrow::array::{ArrayRef, AsArray, Float64Array, RecordBatch};
use swathe::arrow::datatypes::{DataType, Field, Float64Type, Schema, TimeUnit, TimestampSecondType};
use swathe::partitions::{Function, FunctionError, Layout, Overlap, Partition, Rolling};
use swathe::prelude::*;

const SPAN: Duration = Duration::from_secs(300);

fn schema() -> Schema {
    let at = Field::new("at", DataType::Timestamp(TimeUnit::Second, None), true);
    Schema::new(vec![at, Field::new("load", DataType::Float64, true), Field::new("median", DataType::Float64, true)])
}

/// It is written as if there were one partition. The rows that it is given start early enough for that to be right.
fn with_median(partition: &Partition) -> Result<RecordBatch, FunctionError> {
    let rows = partition.rows();
    let times = rows["at"].as_primitive::<TimestampSecondType>().values();
    let loads = rows["load"].as_primitive::<Float64Type>().values();
    let median = |row: usize| {
        let first = times.partition_point(|time| *time <= times[row] - SPAN.as_secs() as i64);
        let mut window = loads[first..=row].to_vec();
        window.sort_by(f64::total_cmp);
        window[window.len() / 2]
    };
    let medians: ArrayRef = Arc::new(Float64Array::from_iter_values((0..rows.num_rows()).map(median)));
    Ok(RecordBatch::try_new(schema().into(), [rows.columns(), &[medians]].concat())?)
}

#[tokio::main]
async fn main() -> Result<(), FunctionError> {
    let median = Function::partitions("with_median", schema(), with_median);
    swathe::init(Setup::default().function(&median));
    let workers = std::env::args().nth(1).map(|count| count.parse()).transpose()?;
    let session = workers.map_or(Session::builder(), |count| Session::builder().workers(count)).build().await?;

    // A reading a minute, in no order. The load is the minute's number, but for a spike every hour.
    let readings = "SELECT to_timestamp_seconds(60 * minute) AS at, CAST(CASE WHEN minute % 60 = 59 THEN 1e6 ELSE minute END \
                    AS DOUBLE) AS load FROM (SELECT value * 7 % 1440 AS minute FROM range(1440))";
    let by_time = session.sql(readings).await?.repartition(Layout::range([col("at").asc()], 8))?;
    let features = by_time
        .map_overlap(&median, Overlap::time("at", SPAN, Duration::ZERO))?
        .with_column("mean", col("load").rolling_mean(Rolling::time(col("at"), SPAN)))?
        .with_column("change", col("load").diff(1))?
        .with_column("peak", col("load").cum_max())?
        .persist()
        .await?;

    println!("{}", features.clone().partitioning().await?);
    features.clone().filter(col("load").between(lit(178.0), lit(182.0)))?.show().await?;
    let spiked = features.filter(col("median").gt(lit(1440.0)))?.count().await?;
    println!("spikes in the median: {spiked}");
    Ok(())
}
