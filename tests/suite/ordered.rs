//! Ordered operations, SQL windows over ranges and the as-of join, against DuckDB, however the rows are partitioned.

use std::fs::File;
use std::sync::Arc;
use std::time::Duration;

use datafusion::parquet::arrow::ArrowWriter;
use proptest::prelude::*;
use swathe::ByteSize;
use swathe::arrow::array::{
    ArrayRef, Decimal128Array, Float64Array, Int32Array, Int64Array, RecordBatch, StringViewArray, TimestampSecondArray,
};
use swathe::arrow::compute::concat_batches;
use swathe::partitions::{AsOf, Layout, Map, Rolling};
use swathe::prelude::*;

use crate::folder::Folder;
use crate::frames::{cases, counting, fails_with, in_order, lines};
use crate::modes::{CLUSTER, GPU, LOCAL, Mode};
use crate::rows::{execute, rows, sorted};

/// For each row: its value, and the seconds since the row before.
type Part = Vec<(Option<i32>, i64)>;

fn parts() -> impl Strategy<Value = Vec<Part>> {
    let some = prop::collection::vec((prop::option::weighted(0.7, -20..20), 0..4_i64), 0..12);
    let part = prop_oneof![3 => some, 1 => Just(Vec::new()), 1 => prop::collection::vec((Just(None), 0..4_i64), 1..4)];
    prop::collection::vec(part, 1..7)
}

fn batches(parts: &[Part]) -> Vec<RecordBatch> {
    let (mut id, mut time) = (0, 0);
    let batch = |part: &Part| {
        let values = || part.iter().map(|(value, _)| *value);
        let times: Vec<_> = part.iter().map(|(_, gap)| (time += gap, time).1).collect();
        let decimals: Decimal128Array = values().map(|value| value.map(i128::from)).collect();
        id += part.len() as i64;
        let columns: [(_, ArrayRef, _); 6] = [
            ("id", Arc::new(Int64Array::from_iter_values(id - part.len() as i64..id)), false),
            ("t", Arc::new(TimestampSecondArray::from(times)), false),
            ("n", Arc::new(values().collect::<Int32Array>()), true),
            (
                "x",
                Arc::new(values().map(|value| value.map(|value| f64::from(value) / 4.0)).collect::<Float64Array>()),
                true,
            ),
            ("d", Arc::new(decimals.with_precision_and_scale(5, 1).unwrap()), true),
            (
                "s",
                Arc::new(
                    values()
                        .map(|value| value.map(|value| format!("a rather long text {value}")))
                        .collect::<StringViewArray>(),
                ),
                true,
            ),
        ];
        RecordBatch::try_from_iter_with_nullable(columns).unwrap()
    };
    parts.iter().map(batch).collect()
}

/// For DuckDB, which is given seconds as plain numbers by Parquet.
fn store(folder: &Folder, name: &str, batches: &[RecordBatch]) -> String {
    let path = folder.path().join(format!("{name}.parquet"));
    let mut writer = ArrowWriter::try_new(File::create(&path).unwrap(), batches[0].schema(), None).unwrap();
    batches.iter().for_each(|batch| writer.write(batch).unwrap());
    writer.close().unwrap();
    format!("'{}'", path.display())
}

/// Each with DuckDB's SQL for it, over `rows`.
fn operations(width: u64, shift: i64) -> Vec<(Expr, String)> {
    let (last, centred) = (
        format!("(ORDER BY id ROWS {} PRECEDING)", width - 1),
        format!("(ORDER BY id ROWS BETWEEN {} PRECEDING AND {} FOLLOWING)", width / 2, (width - 1) / 2),
    );
    let (window, lately) = (|| Rolling::rows(width), || Rolling::time(col("t"), Duration::from_secs(width)));
    let running = |call: &str, of: &str| format!("CASE WHEN {of} NOTNULL THEN {call}({of}) OVER (ORDER BY id) END");
    let recent =
        |call: &str| format!("(SELECT {call}(o.x) FROM rows o WHERE o.id <= rows.id AND o.t > rows.t - {width})");
    // Windows are folded in another way where no value is NULL.
    let (full, theirs) = (|| col("id") * col("id") % lit(11), "id * id % 11");
    vec![
        (col("n").cum_sum(), running("sum", "n")),
        (col("x").cum_sum(), running("sum", "x")),
        (col("d").cum_sum(), running("sum", "d")),
        (col("x").cum_min(), running("min", "x")),
        (col("n").cum_max(), running("max", "n")),
        (col("s").cum_min(), running("min", "s")),
        (col("s").cum_max(), running("max", "s")),
        (col("s").fill_forward(), "last_value(s IGNORE NULLS) OVER (ORDER BY id)".into()),
        (col("x").fill_backward(), "last_value(x IGNORE NULLS) OVER (ORDER BY id DESC)".into()),
        (col("s").shift(shift), format!("lag(s, {shift}) OVER (ORDER BY id)")),
        (col("n").diff(-shift), format!("n - lead(n, {shift}) OVER (ORDER BY id)")),
        ((col("n") * lit(2)).fill_forward().diff(1), "2 * (last_value(n IGNORE NULLS) OVER (ORDER BY id) - last_value(n IGNORE NULLS) OVER (ORDER BY id ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING))".into()),
        (col("x").rolling_mean(window()), format!("CASE count(x) OVER {last} WHEN {width} THEN avg(x) OVER {last} END")),
        (col("n").rolling_sum(window().min_values(1).centered()), format!("sum(n) OVER {centred}")),
        (col("x").rolling_min(window().min_values(1)), format!("min(x) OVER {last}")),
        (col("d").rolling_max(window().min_values(0).centered()), format!("max(d) OVER {centred}")),
        (col("x").rolling_std(window().min_values(1)), format!("stddev(x) OVER {last}")),
        (col("s").rolling_count(window()), format!("count(s) OVER {last}")),
        (full().rolling_mean(window()), format!("CASE WHEN id >= {width} - 1 THEN avg({theirs}) OVER {last} END")),
        (full().rolling_sum(window().min_values(3).centered()), format!("CASE WHEN count(*) OVER {centred} >= 3 THEN sum({theirs}) OVER {centred} END")),
        (full().rolling_min(window().min_values(1).centered()), format!("min({theirs}) OVER {centred}")),
        (full().rolling_max(window().min_values(1)), format!("max({theirs}) OVER {last}")),
        (full().rolling_std(window().min_values(1)), format!("stddev({theirs}) OVER {last}")),
        (col("x").rolling_mean(lately()), recent("avg")),
        (col("x").rolling_max(lately()), recent("max")),
    ]
}

fn all_of(frame: DataFrame, operations: &[(Expr, String)]) -> swathe::Result<DataFrame> {
    let columns = operations.iter().zip(0..).map(|((operation, _), at)| operation.clone().alias(format!("c{at}")));
    frame.with_row_index("i")?.select([col("i")].into_iter().chain(columns))
}

async fn equal_one_partition(mode: Mode, count: usize) {
    let folder = Folder::new(mode).await;
    let mut oracle = folder.oracle();
    for (parts, width, shift, is_cyclic) in cases(count, (parts(), 1..15_u64, -14..14_i64, any::<bool>())) {
        let (batches, operations) = (batches(&parts), operations(width, shift));
        let columns: Vec<_> = operations.iter().map(|(_, sql)| sql.as_str()).collect();
        let sql = format!(
            "WITH rows AS (FROM {}) SELECT id, {} FROM rows ORDER BY id",
            store(&folder, "rows", &batches),
            columns.join(", ")
        );
        let right: Vec<_> = oracle.run(&sql).unwrap().iter().map(|row| row.join(" ")).collect();
        let whole = folder.session.read_partitions([concat_batches(&batches[0].schema(), &batches).unwrap()]).unwrap();
        let frame = folder.session.read_partitions(batches).unwrap();
        let frame = if is_cyclic { frame.repartition(Map::cyclic(3)).unwrap() } else { frame };
        for frame in [frame, whole] {
            assert_eq!(lines(all_of(frame, &operations)).await, right, "{parts:?} {width} {shift}");
        }
    }
}

#[tokio::test]
async fn ordered_operations_ignore_partitioning() {
    equal_one_partition(LOCAL, 60).await;
}

#[test]
fn ordered_operations_ignore_partitioning_on_a_gpu() {
    GPU.run(async |mode| {
        equal_one_partition(mode, 4).await;
        let session = mode.builder().gpu_strict(true).build().await.unwrap();
        let sums = counting(&session, &[30, 40, 30]).with_column("sum", col("n").cum_sum()).unwrap();
        session.register("sums", &sums).unwrap();
        let (batches, metrics) = execute(&session, "SELECT * FROM sums").await.unwrap();
        assert!(metrics.gpu.launches > 0 && rows(&batches).last().unwrap().last().unwrap() == "4950", "{metrics:?}");
    });
}

#[tokio::test]
async fn ordered_operations_ignore_partitioning_on_a_cluster() {
    equal_one_partition(CLUSTER, 6).await;
}

const WINDOWS: &[&str] = &[
    "row_number() OVER (ORDER BY n, id), ntile(4) OVER (ORDER BY n, id), ntile(100) OVER (ORDER BY n, id)",
    "rank() OVER w, dense_rank() OVER w, percent_rank() OVER w, cume_dist() OVER w",
    "sum(n) OVER w, sum(d) OVER w, count(*) OVER w, count(s) OVER w, avg(x) OVER w, min(s) OVER w, max(x) OVER w",
    "sum(x) OVER near, avg(n) OVER near, min(x) OVER near, max(-x) OVER near, count(s) OVER near, count(*) OVER near, sum(n) OVER near, lag(s, 4) OVER near",
    "sum(n) FILTER (WHERE x > 0) OVER w, count(*) FILTER (WHERE n % 2 = 0) OVER w, first_value(s) OVER (ORDER BY id DESC)",
    "last_value(s IGNORE NULLS) OVER (ORDER BY id), first_value(n IGNORE NULLS) OVER (ORDER BY id ROWS 2 PRECEDING)",
    "sum(x) OVER (ORDER BY id ROWS UNBOUNDED PRECEDING), min(n) OVER (ORDER BY id), lag(s, 9, 'none') OVER (ORDER BY id), lead(n) OVER (ORDER BY id)",
    "avg(x) OVER (ORDER BY id DESC ROWS BETWEEN 7 PRECEDING AND 2 FOLLOWING), first_value(s) OVER (ORDER BY id DESC ROWS BETWEEN 3 FOLLOWING AND 5 FOLLOWING)",
    "sum(id) OVER (ORDER BY n RANGE BETWEEN 6 PRECEDING AND 2 FOLLOWING), count(*) OVER (ORDER BY n DESC RANGE 3 PRECEDING)",
    "sum(n) OVER (ORDER BY DATE '2024-01-25' + CAST(id AS INT) ROWS 2 PRECEDING), max(id) OVER (ORDER BY day RANGE BETWEEN INTERVAL '1' MONTH PRECEDING AND INTERVAL '3' DAY PRECEDING)",
];

async fn windows_agree(mode: Mode, count: usize) {
    let folder = Folder::new(mode).await;
    let mut oracle = folder.oracle();
    let keys = prop::sample::select(vec!["n", "x DESC", "s NULLS FIRST", "n % 3, d DESC"]);
    for (parts, key) in cases(count, (parts(), keys)) {
        let table = store(&folder, "rows", &batches(&parts));
        let table = format!("(SELECT *, CAST(CAST(19000 + n * 3 AS INT) AS DATE) AS day FROM {table})");
        for windows in WINDOWS {
            let sql = format!(
                "SELECT id, {windows} FROM {table} WINDOW w AS (ORDER BY {key}), near AS (ORDER BY id ROWS BETWEEN 5 PRECEDING AND 1 FOLLOWING)"
            );
            let theirs = sql
                .replace("CAST(CAST(19000 + n * 3 AS INT) AS DATE)", "DATE '1970-01-01' + (19000 + n * 3)")
                .replace(" DESC", " DESC NULLS FIRST");
            assert_eq!(folder.query(&sql).await, oracle.query(&theirs), "{sql}: {parts:?}");
            let plan = folder.explain(&sql).await;
            assert!(
                plan.contains("window over ranges") && !plan.contains("WindowAggExec") && !plan.contains("Not on the"),
                "{sql}: {plan}"
            );
        }
    }
}

#[tokio::test]
async fn sql_windows_run_over_ranges() {
    windows_agree(LOCAL, 20).await;
}

#[tokio::test]
async fn sql_windows_run_over_ranges_on_a_cluster() {
    windows_agree(CLUSTER, 3).await;
}

#[tokio::test]
async fn a_running_mean_of_decimals_is_rounded() {
    let folder = Folder::new(CLUSTER).await;
    let sql = "SELECT avg(CAST(d AS DECIMAL(5, 1))) OVER (ORDER BY id) FROM (VALUES (0, NULL), (1, 1), (2, 1), (3, 0), (4, -7), (5, 0), (6, 1)) t(id, d)";
    assert_eq!(folder.query(sql).await, ["-0.66667", "-1", "-1.25", "0.66667", "1", "1", "NULL"]);
    assert!(folder.explain(sql).await.contains("window over ranges"));
}

async fn as_of_agrees(mode: Mode, count: usize) {
    let folder = Folder::new(mode).await;
    let mut oracle = folder.oracle();
    for (left, right) in cases(count, (parts(), parts())) {
        let sides = [("l", batches(&left)), ("r", batches(&right))];
        let [l, r] = sides
            .each_ref()
            .map(|(name, batches)| format!("(SELECT *, n % 2 AS k FROM {})", store(&folder, name, batches)));
        let [ours, theirs] = sides.map(|(_, batches)| {
            let frame = folder.session.read_partitions(batches).unwrap();
            frame.select([col("id"), col("t"), col("x"), (col("n") % lit(2)).alias("k")]).unwrap()
        });
        let joins = [
            (AsOf::backward("t"), "r.t <= l.t ORDER BY r.t DESC, r.id DESC"),
            (AsOf::forward("x").by(["k"]), "r.k = l.k AND r.x >= l.x ORDER BY r.x, r.id"),
            (
                AsOf::backward("t").by(["k"]).within(Duration::from_secs(2)),
                "r.k = l.k AND l.t - r.t BETWEEN 0 AND 2 ORDER BY r.t DESC, r.id DESC",
            ),
            (
                AsOf::nearest("x").within_distance(1.0),
                "abs(r.x - l.x) <= 1 ORDER BY abs(r.x - l.x), r.x, CASE WHEN r.x <= l.x THEN -r.id ELSE r.id END",
            ),
        ];
        for (how, choice) in joins {
            let joined =
                ours.clone().join_asof(theirs.clone(), how).unwrap().select([col("id"), col("id_right")]).unwrap();
            let sql = format!("SELECT l.id, (SELECT r.id FROM {r} r WHERE {choice} LIMIT 1) FROM {l} l");
            assert_eq!(
                sorted(rows(&joined.collect().await.unwrap())),
                oracle.query(&sql),
                "{choice}: {left:?} {right:?}"
            );
        }
    }
}

#[tokio::test]
async fn an_as_of_join_takes_the_right_row() {
    as_of_agrees(LOCAL, 20).await;
    as_of_agrees(CLUSTER, 2).await;
}

/// The files are cut into several stretches each, and neither they nor one range of them fit in memory.
#[tokio::test]
async fn ordered_operations_spill() {
    let folder = Folder::with(LOCAL.builder().threads(2).memory_limit(ByteSize::mb(12))).await;
    std::fs::create_dir(folder.path().join("t")).unwrap();
    let table = "SELECT range AS id, range * 7919 % 1000 AS k, TIMESTAMP '2024-01-01' + to_seconds(range) AS t, \
                 CASE WHEN range % 90000 < 20000 THEN range % 17 END AS n FROM range(400000)";
    for part in 0..2 {
        folder.oracle().query(
            &folder.expand(&format!("COPY (FROM ({table}) WHERE id // 200000 = {part}) TO '$DIR/t/{part}.parquet'")),
        );
    }
    let (mut oracle, frame) = (folder.oracle(), folder.session.table("t").await.unwrap());
    let lately = Rolling::time(col("t"), Duration::from_secs(70_000));
    let by_key = |count| frame.clone().repartition(Layout::range([col("k").desc()], count)).unwrap();
    let cases = [
        (frame.clone(), col("n").cum_sum(), "CASE WHEN n NOTNULL THEN sum(n) OVER (ORDER BY id) END"),
        (frame.clone(), col("n").fill_backward(), "last_value(n IGNORE NULLS) OVER (ORDER BY id DESC)"),
        (frame.clone(), col("n").shift(-150_000), "lead(n, 150000) OVER (ORDER BY id)"),
        (frame.clone(), col("n").rolling_sum(lately), "sum(n) OVER (ORDER BY id ROWS 69999 PRECEDING)"),
        (by_key(1), col("id").shift(1), "lag(id) OVER (ORDER BY k DESC, id)"),
        (by_key(40), col("id").shift(1), "lag(id) OVER (ORDER BY k DESC, id)"),
    ];
    for (frame, operation, theirs) in cases {
        let weighed = cast(col("v"), swathe::arrow::datatypes::DataType::Int64) * (col("id") % lit(1009))
            + col("k") * lit(0)
            + col("id");
        let total =
            frame.with_column("v", operation).unwrap().group_by([]).agg([sum(weighed), count(col("t")), max(col("n"))]);
        let mut execution = total.unwrap().stream();
        let found = sorted(rows(&[execution.next_batch().await.unwrap().unwrap()]));
        let sql =
            format!("SELECT sum(v * (id % 1009) + id)::BIGINT, count(t), max(n) FROM (SELECT *, {theirs} AS v FROM t)");
        assert_eq!(found, oracle.query(&sql), "{theirs}");
        assert!(execution.next_batch().await.unwrap().is_none() && execution.metrics().spill_bytes > 0, "{theirs}");
    }
}

/// The keys span all 64 bits, and many differ only in the last few. With little memory, runs are merged twice.
#[tokio::test]
async fn a_sort_is_stable_in_memory_and_on_disk() {
    let key = |n: i64| [i64::MIN, -1, i64::MAX - 7][n as usize % 3] + n * n % 7;
    let mut right: Vec<i64> = (0..60_000).collect();
    right.sort_by_key(|n| key(*n));
    for limit in [ByteSize::gb(1), ByteSize::kb(100)] {
        let session = LOCAL.builder().threads(1).memory_limit(limit).build().await.unwrap();
        let part = |start: i64| {
            let columns: [ArrayRef; 2] = [|n| n, key]
                .map(|of: fn(i64) -> i64| Arc::new((start..start + 500).map(of).collect::<Int64Array>()) as _);
            RecordBatch::try_from_iter(["n", "k"].into_iter().zip(columns)).unwrap()
        };
        let frame = session.read_partitions((0..60_000).step_by(500).map(part)).unwrap();
        assert!(in_order(frame.repartition(Layout::range([col("k").asc()], 1))).await == right, "{limit}");
    }
}

#[tokio::test]
async fn a_window_forgets_what_has_left_it() {
    let session = LOCAL.builder().build().await.unwrap();
    let values =
        "SELECT * FROM (VALUES (1e300), (1), (CAST('NaN' AS DOUBLE)), (2), (CAST('inf' AS DOUBLE)), (3), (4)) t(x)";
    let (frame, pair) =
        (session.sql(values).await.unwrap().repartition(Layout::count(3)).unwrap(), || Rolling::rows(2));
    let found =
        lines(frame.select([col("x").rolling_sum(pair()), col("x").rolling_min(pair()), col("x").rolling_max(pair())]))
            .await;
    assert_eq!(found[2..], ["NaN 1 NaN", "NaN 2 NaN", "inf 2 inf", "inf 3 inf", "7 3 4"]);
}

#[tokio::test]
async fn ordered_operations_name_their_columns_and_their_faults() {
    let session = LOCAL.builder().build().await.unwrap();
    let frame = || counting(&session, &[2, 3]);
    let named = frame().select([col("n").cum_sum(), col("n").shift(-1)]).unwrap().schema();
    assert!(named.field(0).name().starts_with("cum_sum(") && named.field(1).name().starts_with("shift_-1("), "{named}");
    assert_eq!(lines(frame().filter(col("n").cum_sum().gt(lit(2)))).await, ["2", "3", "4"]);
    assert_eq!(lines(frame().with_column("n", col("n").shift(i64::MIN))).await, ["NULL"; 5]);
    assert_eq!(lines(frame().select([col("n").rolling_count(Rolling::rows(u64::MAX).centered())])).await, ["5"; 5]);

    // A column that is replaced is read as it then is, and those that read no other's result are made together.
    let chain = frame().with_column("a", col("n").shift(1) + lit(1)).unwrap().with_row_index("i").unwrap();
    let chain = chain.with_column("n", col("n").cum_sum()).unwrap().with_column("b", col("n").diff(1)).unwrap();
    assert!(chain.clone().explain().await.unwrap().contains("in order: shift_1, row_index, cum_sum\n"));
    assert_eq!(lines(Ok(chain)).await, ["0 NULL 0 NULL", "1 1 1 1", "3 2 2 2", "6 3 3 3", "10 4 4 4"]);

    let second = Duration::from_secs(1);
    let by = |time: &str| Rolling::time(frame().expr(time).unwrap(), second);
    let cases = [
        (lit("text").cum_sum(), "takes numbers"),
        (lit("text").diff(1), "takes numbers or times"),
        (col("n").rolling_mean(Rolling::rows(0)), "at least one row"),
        (col("n").rolling_mean(by("n")), "needs timestamps or dates"),
        (col("n").rolling_mean(by("to_timestamp(n % 2)")), "sort by it first"),
        (col("n").rolling_mean(by("to_timestamp(nullif(n, 3))")), "has NULL"),
    ];
    for (operation, part) in cases {
        fails_with(frame().with_column("v", operation), &[part]).await;
    }
    assert_eq!(lines(frame().group_by([]).agg([max(col("n").cum_sum())])).await, ["10"]);
    fails_with(frame().group_by([col("n")]).agg([max(col("n").cum_sum())]), &["make a column of it first"]).await;
    fails_with(frame().join_asof(frame(), AsOf::backward("n").within(second)), &["`within` is for times"]).await;
    fails_with(frame().join_asof(frame(), AsOf::backward("m")), &["No field named m"]).await;
}
