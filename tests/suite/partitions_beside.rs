//! Partition-level steps beside the rest of Swathe: its readers, writers and other methods, and frames with no rows.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use swathe::ByteSize;
use swathe::arrow::datatypes::DataType;
use swathe::partitions::{AsOf, Function, Layout, Map, Overlap, Rolling};
use swathe::prelude::*;

use crate::binary::eventually;
use crate::folder::Folder;
use crate::frames::{batch, counting, fails_with, in_order, lines, numbers, schema_of};
use crate::modes::{CLUSTER, LOCAL};

fn same() -> Function {
    Function::partitions("same", schema_of(&["n"]), |partition| Ok(batch(numbers(partition.rows()))))
}

/// Each keeps the rows of a frame of `n`.
fn every_step(frame: &DataFrame) -> Vec<swathe::Result<DataFrame>> {
    let frame = || frame.clone();
    let ranks = Function::ranks("same", schema_of(&["n"]), |rank| Ok(batch(numbers(rank.partition().rows()))));
    let time = cast(col("n"), DataType::Timestamp(swathe::arrow::datatypes::TimeUnit::Second, None));
    let timed = || frame().sort([col("n").asc()])?.with_column("t", time.clone());
    let second = Duration::from_secs(1);
    vec![
        frame().repartition(Layout::count(3)),
        frame().repartition(Layout::size(ByteSize(16))),
        frame().repartition(Layout::hash(["n"], 3)),
        frame().repartition(Layout::range([col("n").desc()], 3)),
        frame().repartition(Map::cyclic(3).overlap(1, 1)).and_then(|dealt| dealt.map_partitions(&same())),
        frame().repartition(Map::block(3).overlap(1, 1)).and_then(|dealt| dealt.spmd(&ranks)),
        frame().sample(1.0, 0),
        frame().with_row_index("i"),
        frame().with_column("v", col("n").cum_sum() + col("n").fill_backward() + col("n").shift(1)),
        timed().and_then(|timed| timed.with_column("v", col("n").rolling_std(Rolling::time(col("t"), second)))),
        timed().and_then(|timed| timed.map_overlap(&same(), Overlap::time("t", second, second))),
        frame().map_groups(["n"], &same()),
        frame().reduce(&same(), &same()),
        frame().join_asof(frame(), AsOf::nearest("n")),
    ]
}

#[tokio::test]
async fn every_step_takes_no_rows_and_gives_no_columns() {
    for mode in [LOCAL, CLUSTER] {
        let folder = Folder::new(mode).await;
        folder.query("COPY (SELECT value AS n FROM range(0)) TO '$DIR/none/'").await;
        let (five, none) = (counting(&folder.session, &[2, 3]), folder.session.table("none").await.unwrap());
        for (frame, rows) in [(five.clone().filter(lit(false)).unwrap(), 0), (none, 0), (five, 5)] {
            for (step, position) in every_step(&frame).into_iter().zip(0..) {
                let step = step.unwrap();
                assert_eq!(step.clone().count().await.unwrap(), rows as u64, "{position}");
                assert!(step.clone().explain().await.unwrap().contains("PartitionsExec"), "{position}");
                let mut found = in_order(Ok(step)).await;
                found.sort_unstable();
                assert_eq!(found, (0..rows).collect::<Vec<_>>(), "{position}");
            }
        }
    }
}

#[tokio::test]
async fn files_of_any_format_are_read_in_order() {
    for mode in [LOCAL, CLUSTER] {
        let folder = Folder::new(mode).await;
        for (day, [a, b]) in [("1", [3, 1]), ("2", [4, 2])] {
            folder.write(&format!("csv/day={day}/part.csv"), format!("n,s\n{a},x\n{b},\n"));
            folder.write(&format!("json/day={day}/part.jsonl"), format!("{{\"n\":{a},\"s\":\"x\"}}\n{{\"n\":{b}}}\n"));
        }
        folder
            .query("COPY (SELECT * FROM csv) TO '$DIR/parquet/' PARTITIONED BY (day) OPTIONS ('sort_by' 'n DESC')")
            .await;
        folder.session.cache_table("parquet").await.unwrap();
        for name in ["csv", "json", "parquet"] {
            let frame = folder.session.table(name).await.unwrap();
            let chosen = frame.clone().select([col("n").cum_sum(), col("s").fill_forward(), col("day").shift(1)]);
            assert_eq!(lines(chosen).await, ["3 x NULL", "4 x 1", "8 x 1", "10 x 2"], "{name}");
            let late = frame.filter(col("day").eq(lit(2))).unwrap().with_row_index("i").unwrap();
            assert_eq!(lines(late.select([col("i"), col("n")])).await, ["0 4", "1 2"], "{name}");
        }
    }
}

#[tokio::test]
async fn other_methods_and_statements_take_such_frames() {
    for mode in [LOCAL, CLUSTER] {
        let folder = Folder::new(mode).await;
        let session = &folder.session;
        let sums = counting(session, &[3, 0, 3]).with_column("sum", col("n").cum_sum()).unwrap();
        session.register("sums", &sums).unwrap();
        folder.query("CREATE TABLE copied AS SELECT * FROM sums").await;
        folder.query("COPY (SELECT *, n % 2 AS k FROM sums) TO '$DIR/out/' PARTITIONED BY (k) OPTIONS ('bucket_by' 'n', 'buckets' '2')").await;
        for table in ["sums", "copied", "out"] {
            assert_eq!(
                folder.query(&format!("SELECT sum(sum) FROM {table} WHERE n IN (SELECT sum FROM sums)")).await,
                ["7"]
            );
        }
        assert!(folder.query("EXPLAIN ANALYZE SELECT * FROM sums").await.concat().contains("in order: cum_sum"));
        assert_eq!(sums.clone().quantiles("sum", [1.0]).await.unwrap(), [Some(15.0)]);
        assert_eq!(sums.clone().checkpoint(folder.path().join("kept")).await.unwrap().count().await.unwrap(), 6);

        let twice =
            sums.clone().with_column("n", sums.expr("make_array(n, -n)").unwrap()).unwrap().explode("n").unwrap();
        assert_eq!(in_order(twice.filter(col("sum").gt(lit(6))).unwrap().limit(3)).await, [4, -4, 5]);
        let both =
            sums.clone().sort([col("sum").desc()]).unwrap().limit(2).unwrap().union(sums.clone().limit(1).unwrap());
        assert_eq!(in_order(both.unwrap().select([col("n").cum_sum()])).await, [5, 9, 9]);

        let words = DataType::Dictionary(DataType::Int32.into(), DataType::Utf8.into());
        let coded = sums.select([cast(cast(col("n") % lit(2), DataType::Utf8), words).alias("k"), col("n")]).unwrap();
        let coded = coded.repartition(Layout::hash(["k"], 2)).unwrap().sort([col("k").desc(), col("n").asc()]).unwrap();
        assert_eq!(
            lines(coded.select([col("k").shift(1), col("k").cum_min()])).await,
            ["NULL 1", "1 1", "1 1", "1 0", "0 0", "0 0"]
        );

        let quotes = "SELECT * FROM (VALUES (TIMESTAMPTZ '2024-01-01T10:00:00Z', 'a', 1.5), (TIMESTAMPTZ '2024-01-01T11:00:00Z', 'b', 2.5)) t(at, symbol, bid)";
        let trades = "SELECT arrow_cast('2024-01-01T12:00:00', 'Timestamp(Second, Some(\"+00:00\"))') AS at, arrow_cast('a', 'Utf8View') AS symbol";
        let (quotes, trades) = (session.sql(quotes).await.unwrap(), session.sql(trades).await.unwrap());
        assert_eq!(
            lines(trades.join_asof(quotes, AsOf::backward("at").by(["symbol"])).unwrap().select([col("bid")])).await,
            ["1.5"]
        );
    }
}

#[tokio::test]
async fn many_partitions_and_many_steps_are_taken_up_to_a_limit() {
    let session = LOCAL.builder().build().await.unwrap();
    let many = counting(&session, &[1; 5000]).repartition(Layout::hash(["n"], 5000)).unwrap();
    let many = many.repartition(Layout::range([col("n").asc()], 5000)).unwrap().repartition(Map::cyclic(3000));
    assert_eq!(in_order(many.unwrap().select([col("n").cum_max()])).await, (0..5000).collect::<Vec<_>>());

    let chain = |steps| (0..steps).try_fold(counting(&session, &[1, 1]), |frame, _| frame.map_partitions(&same()));
    assert_eq!(in_order(chain(300)).await, [0, 1]);
    fails_with(chain(100_000), &["more than 5000 steps"]).await;
    let doubled = (0..40).try_fold(counting(&session, &[1]), |frame, _| frame.clone().union(frame)?.sample(1.0, 0));
    fails_with(doubled, &["more than 5000 steps"]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn dropping_a_statement_stops_its_ranks() {
    let session = CLUSTER.builder().build().await.unwrap();
    let running = Arc::new(AtomicUsize::new(0));
    let count = Arc::clone(&running);
    let endless = Function::ranks("endless", schema_of(&["n"]), move |rank| {
        count.fetch_add(1, Ordering::Relaxed);
        while rank.barrier().is_ok() {}
        count.fetch_sub(1, Ordering::Relaxed);
        Ok(batch([]))
    });
    let execution = counting(&session, &[1; 3]).spmd(&endless).unwrap().stream();
    eventually("the ranks start", || running.load(Ordering::Relaxed) == 3);
    drop(execution);
    eventually("the ranks stop", || running.load(Ordering::Relaxed) == 0);
}
