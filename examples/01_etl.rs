//! Writes a partitioned table on two worker processes, and reads it back.

use swathe::prelude::*;

#[tokio::main]
async fn main() -> swathe::Result<()> {
    swathe::init(Default::default()); // lets this program be its own workers
    let session = Session::builder().workers(2).build().await?;
    let daily = std::env::temp_dir().join(format!("daily-{}", std::process::id()));

    let trips = session.sql("SELECT value % 7 AS day, value % 50 - 5 AS fare FROM range(100000)").await?;
    let totals = trips.filter(col("fare").gt(lit(0)))?.group_by([col("day")]).agg([sum(col("fare")).alias("total")])?;
    totals.write_parquet(&daily).partition_by(["day"]).await?;

    session.read_parquet(&daily).await?.sort([col("day").asc()])?.show().await?;
    Ok(std::fs::remove_dir_all(daily)?)
}
