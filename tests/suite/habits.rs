//! The dataframe's summaries, cleaning and reshaping, against DuckDB's SQL for each.

use swathe::prelude::*;

use crate::folder::Folder;
use crate::modes::{CLUSTER, LOCAL, Mode};
use crate::rows::{rows, sorted};

const TRIPS: &str = "SELECT range AS id, nullif('c' || range % 4, 'c3') AS city, range % 5 AS day, \
    CASE WHEN range % 7 = 0 THEN NULL WHEN range % 50 = 1 THEN 'NaN'::DOUBLE ELSE (range * range % 101) / 8 END AS fare, \
    CAST(nullif(range % 9, 2) AS INT) AS tip, CAST(NULL AS INT) AS toll, \
    CASE range % 4 WHEN 0 THEN NULL WHEN 1 THEN [] ELSE [range, NULL, 3] END AS stops FROM range(3000)";

async fn found(frame: swathe::Result<DataFrame>) -> Vec<String> {
    sorted(rows(&frame.unwrap().collect().await.unwrap()))
}

async fn agree_with_duckdb(mode: Mode) {
    let folder = Folder::new(mode).await;
    std::fs::create_dir(folder.path().join("trips")).unwrap();
    for part in 0..3 {
        let copy = format!("COPY (FROM ({TRIPS}) WHERE id // 1000 = {part}) TO '$DIR/trips/{part}.parquet'");
        folder.oracle().query(&folder.expand(&copy));
    }
    let (mut oracle, all) = (folder.oracle(), folder.session.table("trips").await.unwrap());
    let of = |names: &[&str]| all.clone().select(names.iter().map(|name| col(*name))).unwrap();
    let flat = || of(&["id", "city", "day", "tip"]);

    let cases = [
        (flat().fill_null("tip", -col("day")), "SELECT id, city, day, coalesce(tip, -day) FROM trips"),
        (flat().drop_null(["city", "tip"]), "SELECT id, city, day, tip FROM trips WHERE city NOTNULL AND tip NOTNULL"),
        (flat().value_counts(["city", "tip"]), "SELECT city, tip, count(*) FROM trips GROUP BY ALL"),
        (
            flat().unpivot(["day", "tip"]),
            "SELECT id, city, 'day', day FROM trips UNION ALL SELECT id, city, 'tip', tip FROM trips",
        ),
        (
            of(&["id", "stops"]).explode("stops"),
            "SELECT id, unnest(stops) FROM trips UNION ALL SELECT id, NULL FROM trips WHERE coalesce(len(stops), 0) = 0",
        ),
        (
            flat().pivot(["day"], "city", sum(col("tip"))).await,
            "SELECT day, sum(tip) FILTER (city = 'c0'), sum(tip) FILTER (city = 'c1'), sum(tip) FILTER (city = 'c2'), \
             sum(tip) FILTER (city IS NULL) FROM trips GROUP BY day",
        ),
    ];
    for (frame, sql) in cases {
        assert_eq!(found(frame).await, oracle.query(sql), "{sql}");
    }
    let wide = flat().pivot(["day"], "city", max(col("id"))).await.unwrap().schema();
    assert_eq!(wide.fields().iter().map(|field| field.name()).collect::<Vec<_>>(), ["day", "c0", "c1", "c2", "NULL"]);
    // Of 0 to 2,999, the remainders by 9 below 3 come 334 times, and the others 333.
    let counts = rows(&flat().value_counts(["tip"]).unwrap().collect().await.unwrap());
    assert_eq!(counts[..4], [["0", "334"], ["1", "334"], ["NULL", "334"], ["3", "333"]]);

    let (kept, whole) = (flat().drop_duplicates(["city", "day"]), oracle.query("SELECT id, city, day, tip FROM trips"));
    let kept = kept.unwrap();
    assert!(found(Ok(kept.clone())).await.iter().all(|row| whole.contains(row)));
    assert_eq!(
        found(kept.select([col("city"), col("day")])).await,
        oracle.query("SELECT DISTINCT city, day FROM trips")
    );

    let figures = "count(x), count(*) - count(x), avg(x), stddev(x), min(x), quantile_cont(x, 0.25), median(x), \
                   quantile_cont(x, 0.75), max(x)";
    let described = rows(&of(&["city", "fare", "tip", "toll"]).describe().await.unwrap().collect().await.unwrap());
    for (column, position) in ["fare", "tip", "toll"].into_iter().zip(1..) {
        let own: Vec<_> = described.iter().map(|row| row[position].as_str()).collect();
        let sql = format!("SELECT {figures} FROM (SELECT nullif({column}::DOUBLE, 'NaN') AS x FROM trips)");
        assert_eq!([own.join(" ")], oracle.query(&sql)[..], "{column}");
    }
    assert_eq!(flat().quantiles("id", [0.0, 0.5, 1.0]).await.unwrap(), [Some(0.0), Some(1499.5), Some(2999.0)]);
}

#[tokio::test(flavor = "multi_thread")]
async fn in_one_process() {
    agree_with_duckdb(LOCAL).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn on_a_cluster() {
    agree_with_duckdb(CLUSTER).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_misuse_is_named() {
    let session = LOCAL.builder().build().await.unwrap();
    let frame = session.sql("SELECT value, 'x' AS text FROM range(2000)").await.unwrap();
    let own = || frame.clone();
    for (error, words) in [
        (own().pivot(["text"], "value", count(lit(1))).await.err(), "over 1000 values"),
        (own().pivot(["value"], "text", col("value")).await.err(), "an aggregate"),
        (own().unpivot(["text"]).err(), "called variable or value"),
        (own().explode("text").err(), "column of lists"),
        (own().drop_duplicates([""; 0]).err(), "use distinct"),
        (own().drop_null(["other"]).err(), "other"),
        (own().quantiles("text", [0.5]).await.err(), "column of numbers"),
        (own().quantiles("value", [f64::NAN]).await.err(), "from 0 to 1"),
    ] {
        assert!(error.as_ref().is_some_and(|error| error.to_string().contains(words)), "{words}: {error:?}");
    }
}

#[tokio::test]
async fn an_aggregate_with_no_alias_is_named_for_its_table_and_can_be_selected() {
    let session = LOCAL.builder().build().await.unwrap();
    let frame = session.sql("SELECT * FROM (VALUES (1, 5), (1, 6), (2, 3)) t(k, x)").await.unwrap();
    let totals = frame.group_by([col("k")]).agg([sum(col("x"))]).unwrap();
    assert_eq!(totals.schema().field(1).name(), "sum(t.x)");
    let lines = crate::frames::lines;
    assert_eq!(
        lines(totals.select([sum(col("t.x"))]).and_then(|all| all.sort([ident("sum(t.x)").asc()]))).await,
        ["3", "11"]
    );
}
