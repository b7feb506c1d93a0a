//! Each dataframe method gives what DuckDB gives for the same thing in SQL.

use std::sync::Arc;

use futures::TryStreamExt;
use swathe::arrow::array::{ArrayRef, DictionaryArray, Int32Array, RecordBatch};
use swathe::arrow::datatypes::Int8Type;
use swathe::prelude::*;

use crate::binary::tpch_data;
use crate::modes::{CLUSTER, GPU, LOCAL, Mode};
use crate::oracle::Oracle;
use crate::rows::{query, rows, sorted};

async fn frames(session: &Session) -> swathe::Result<Vec<(DataFrame, String)>> {
    let orders = session.read_parquet(tpch_data().join("orders")).await?;
    let nation = session.table("nation").await?.select([col("n_nationkey"), col("n_regionkey"), col("n_name")])?;
    let by_region = || ([col("n_regionkey")], [col("n_name").asc()]);
    let windows = nation.clone().with_column("place", row_number().over(by_region().0, by_region().1)?)?.select([
        col("place"),
        sum(col("n_nationkey")).over([], [col("n_regionkey").asc()])?.alias("running"),
        lag(col("n_name"), 1).over(by_region().0, by_region().1)?.alias("before"),
        nation.expr("max(n_nationkey) OVER (ORDER BY n_name ROWS 2 PRECEDING)")?.alias("recent"),
    ])?;
    let mut frames = vec![
        (
            orders.clone().filter(col("o_totalprice").gt(lit(400_000)))?.group_by([col("o_orderstatus")]).agg([
                count(lit(1)).alias("n"),
                sum(col("o_totalprice")),
                count_distinct(col("o_clerk")),
            ])?,
            "SELECT o_orderstatus, count(*), sum(o_totalprice), count(DISTINCT o_clerk) FROM orders WHERE o_totalprice > 400000 GROUP BY 1",
        ),
        (
            orders.sort([col("o_totalprice").desc()])?.limit(3)?.select([col("o_orderkey")])?,
            "SELECT o_orderkey FROM orders ORDER BY o_totalprice DESC LIMIT 3",
        ),
        (
            nation.clone().with_column("n_nationkey", col("n_nationkey") * lit(2))?.rename("n_name", "Name")?.drop_columns(["n_regionkey"])?.select([ident("Name"), col("n_nationkey")])?,
            "SELECT n_name, n_nationkey * 2 FROM nation",
        ),
        (
            (0..4).try_fold(nation.clone(), |frame, _| frame.with_column("n_regionkey", col("n_regionkey") * lit(2)))?,
            "SELECT n_nationkey, n_regionkey * 16, n_name FROM nation",
        ),
        (
            windows,
            "SELECT row_number() OVER w, sum(n_nationkey) OVER (ORDER BY n_regionkey), lag(n_name) OVER w, \
             max(n_nationkey) OVER (ORDER BY n_name ROWS 2 PRECEDING) FROM nation WINDOW w AS (PARTITION BY n_regionkey ORDER BY n_name)",
        ),
        (
            nation.clone().drop_columns(["n_name"])?.union(nation.clone().select([col("n_regionkey"), lit(0_i64).alias("n_nationkey")])?)?.distinct()?,
            "SELECT n_nationkey, n_regionkey FROM nation UNION SELECT 0, n_regionkey FROM nation",
        ),
        (
            nation.clone().alias("a")?.join_on(nation.alias("b")?, JoinType::Inner, [col("a.n_nationkey").lt(col("b.n_regionkey"))])?.select([col("a.n_name"), col("b.n_name")])?,
            "SELECT a.n_name, b.n_name FROM nation a JOIN nation b ON a.n_nationkey < b.n_regionkey",
        ),
    ]
    .into_iter()
    .map(|(frame, sql)| (frame, sql.to_string()))
    .collect::<Vec<_>>();

    let (left, right) = (
        "SELECT n_nationkey + 3 AS k, n_name AS name FROM nation",
        "SELECT r_regionkey AS k, r_name AS name FROM region",
    );
    for how in [JoinType::Inner, JoinType::Left, JoinType::Right, JoinType::Full, JoinType::Semi, JoinType::Anti] {
        let joined = session.sql(left).await?.join(session.sql(right).await?, how, ["k"])?;
        frames.push((joined, format!("SELECT * FROM ({left}) {how:?} JOIN ({right}) USING (k)")));
    }
    Ok(frames)
}

fn check(mode: Mode) {
    let data = tpch_data();
    mode.run(async |mode| {
        let (session, mut oracle) = (mode.session(data).await, Oracle::start(data));
        for (frame, sql) in frames(&session).await.unwrap() {
            let (right, schema) = (oracle.query(&sql), frame.schema());
            assert_eq!(frame.clone().count().await.unwrap(), right.len() as u64, "{sql}");
            let batches: Vec<_> = frame.stream().try_collect().await.unwrap();
            assert_eq!(sorted(rows(&batches)), right, "{sql}");
            let types = |schema: &swathe::arrow::datatypes::Schema| {
                schema.fields().iter().map(|f| (f.name().clone(), f.data_type().clone())).collect::<Vec<_>>()
            };
            assert_eq!(types(&batches[0].schema()), types(&schema), "{sql}");
        }

        let cities: ArrayRef =
            Arc::new(DictionaryArray::<Int8Type>::from_iter([Some("Lyon"), None, Some("Oslo"), Some("Lyon")]));
        let fares: ArrayRef = Arc::new(Int32Array::from(vec![1, 20, 300, 4000]));
        let batch = RecordBatch::try_from_iter([("city", cities), ("fare", fares)]).unwrap();
        let trips = session.read_batches([batch.slice(0, 0), batch.slice(0, 1), batch.slice(1, 3)]).unwrap();
        session.register("nation", &trips.filter(col("fare").not_eq(lit(300))).unwrap()).unwrap();
        assert_eq!(query(&session, "SELECT city, sum(fare) FROM nation GROUP BY city").await, ["Lyon 4001", "NULL 20"]);
    });
}

#[test]
fn locally() {
    check(LOCAL);
}

#[test]
fn on_a_cluster() {
    check(CLUSTER);
}

#[test]
fn on_the_gpu() {
    check(GPU);
}

#[tokio::test]
async fn a_frame_is_lazy_and_a_mistake_is_named() {
    let session = LOCAL.builder().build().await.unwrap();
    let frame = session.sql("SELECT value AS a, 1 / value AS b FROM range(3)").await.unwrap();
    assert!(frame.clone().explain().await.unwrap().contains("ProjectionExec"));
    let errors = [
        (frame.clone().collect().await.unwrap_err(), "division by zero"),
        (frame.clone().rename("c", "d").unwrap_err(), "No field named c"),
        (frame.clone().rename("a", "b").unwrap_err(), "a column already"),
        (frame.clone().drop_columns(["c"]).unwrap_err(), "No field named c"),
        (frame.clone().join(frame.clone(), JoinType::Inner, ["c"]).unwrap_err(), "No field named c"),
        (frame.clone().drop_columns(["b"]).unwrap().union(frame.clone()).unwrap_err(), "column b"),
        (col("a").over([], []).unwrap_err(), "window function"),
        (session.table("trips").await.unwrap_err(), "no table trips"),
        (session.sql("SELECT 1; SELECT 2").await.unwrap_err(), "one statement"),
        (session.read_batches([]).unwrap_err(), "no batch"),
        (Session::builder().workers(0).build().await.unwrap_err(), "workers is 0"),
    ];
    for (error, part) in errors {
        assert!(error.to_string().contains(part), "{error}");
    }
}
