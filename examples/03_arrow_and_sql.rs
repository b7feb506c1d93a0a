//! Arrow batches go in, SQL and the API work on each other's tables, and batches stream out.

use std::sync::Arc;

use swathe::arrow::array::{ArrayRef, AsArray, Float64Array, RecordBatch, StringArray};
use swathe::arrow::datatypes::Float64Type;
use swathe::prelude::*;

#[tokio::main]
async fn main() -> swathe::Result<()> {
    let sensors: ArrayRef = Arc::new(StringArray::from(vec!["roof", "cellar", "roof", "cellar"]));
    let readings: ArrayRef = Arc::new(Float64Array::from(vec![Some(21.5), Some(9.0), Some(24.5), None]));
    let batch = RecordBatch::try_from_iter([("sensor", sensors), ("celsius", readings)])?;

    let session = Session::builder().build().await?;
    let frame = session.read_batches([batch])?;
    let fahrenheit = frame.expr("celsius * 1.8 + 32")?;
    session.register("readings", &frame.with_column("fahrenheit", fahrenheit)?)?;

    let means = session.sql("SELECT sensor, avg(fahrenheit) AS mean FROM readings GROUP BY sensor").await?;
    let mut stream = means.filter(col("mean").gt(lit(50.0)))?.stream();
    while let Some(batch) = stream.next_batch().await? {
        for mean in batch.column(1).as_primitive::<Float64Type>().iter().flatten() {
            println!("a sensor averages {mean:.1} °F");
        }
    }
    println!("{} row", stream.metrics().rows);
    Ok(())
}
