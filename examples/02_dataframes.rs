//! Joins, windows and the plan of a dataframe.

use swathe::prelude::*;

#[tokio::main]
async fn main() -> swathe::Result<()> {
    let session = Session::builder().build().await?;
    let sales =
        session.sql("SELECT value % 3 AS shop, value / 3 AS week, value * 7 % 10 AS units FROM range(12)").await?;
    let shops = session.sql("SELECT * FROM (VALUES (0, 'Lyon'), (1, 'Oslo'), (2, 'Kyiv')) AS t(shop, city)").await?;

    let so_far = sum(col("units")).over([col("city")], [col("week").asc()])?;
    let report = sales
        .join(shops, JoinType::Inner, ["shop"])?
        .with_column("units_so_far", so_far)?
        .drop_columns(["shop"])?
        .rename("units", "units_this_week")?
        .sort([col("units_so_far").desc(), col("city").asc()])?
        .limit(5)?;

    println!("{}", report.clone().explain().await?);
    report.show().await
}
