//! MERGE, UPDATE, DELETE, ADD COLUMN and OPTIMIZE, on folders of Parquet and on Delta tables.

use std::process::Stdio;

use swathe::arrow::datatypes::DataType;
use swathe::prelude::*;
use swathe::{ErrorKind, Version};

use crate::binary::{Run, eventually, signal};
use crate::commits::faulty;
use crate::folder::Folder;
use crate::modes::{CLUSTER, GPU, LOCAL, Mode};
use crate::rows::{execute, rows, sorted};

pub const FORMATS: [&str; 2] = ["PARQUET", "DELTA"];

/// Ids 0 to 5, with `v` ten times the id, in partitions 0 to 2.
async fn create(folder: &Folder, format: &str) {
    let _ = std::fs::remove_dir_all(folder.path().join("t"));
    let rows = "SELECT value AS id, value * 10 AS v, value % 3 AS p FROM range(6)";
    folder.query(&format!("COPY ({rows}) TO '$DIR/t/' STORED AS {format} PARTITIONED BY (p)")).await;
}

async fn corrections(mode: Mode) {
    let folder = Folder::new(mode).await;
    for format in FORMATS {
        create(&folder, format).await;
        let untouched = folder.files("t/p=2/*");
        let merge = "MERGE INTO '$DIR/t/' AS t USING (VALUES (1, 11, 2), (9, 90, 0)) AS s(id, v, p) ON t.id = s.id
                     WHEN MATCHED THEN UPDATE SET v = s.v, p = s.p WHEN NOT MATCHED THEN INSERT VALUES (s.id, s.v, s.p)";
        let metrics = folder.metrics(merge).await;
        assert_eq!((metrics.rows, metrics.stages.is_empty()), (2, !mode.cluster));
        assert_eq!(folder.metrics("DELETE FROM t WHERE id IN (SELECT 4)").await.rows, 1);
        assert_eq!(folder.metrics("UPDATE t SET v = v + 1 WHERE id = 0").await.rows, 1);
        let right = ["0 1 0", "1 11 2", "2 20 2", "3 30 0", "5 50 2", "9 90 0"];
        assert_eq!(folder.query("SELECT id, v, p FROM t").await, right);
        assert!(untouched.iter().all(|file| folder.path().join(file).exists()));

        // A statement that changes no row makes no commit.
        let before = folder.files("t/**/*");
        folder.query("DELETE FROM t WHERE v < 0").await;
        folder
            .query("MERGE INTO t USING (SELECT 1 AS id, 0 AS v, 0 AS p) s USING (id) WHEN NOT MATCHED THEN INSERT *")
            .await;
        let twice = "MERGE INTO t USING (VALUES (1), (1), (77)) s(id) ON t.id = s.id
                     WHEN MATCHED THEN DELETE WHEN NOT MATCHED THEN INSERT (id) VALUES (s.id)";
        folder.fails_with(twice, &["matched by 2 rows", "nothing was changed"]).await;
        assert_eq!(folder.files("t/**/*"), before);

        folder.query("ALTER TABLE '$DIR/t/' ADD COLUMN note VARCHAR").await;
        folder.fails_with("ALTER TABLE t ADD COLUMN NOTE INT", &["has a column note already"]).await;
        folder
            .query("COPY (SELECT 6 AS id, 60 AS v, 'new' AS note, 0 AS p) TO '$DIR/t/' OPTIONS ('mode' 'append')")
            .await;
        folder.query("OPTIMIZE '$DIR/t/'").await;
        folder.query("VACUUM t RETAIN 0 HOURS").await;
        assert_eq!(folder.query("SELECT count(*), count(note) FROM t").await, ["7 1"]);
        assert_eq!((folder.files("t/p=*/*").len(), folder.files("t/p=1/*").len()), (2, 0));
        assert_eq!(
            folder.oracle().query(&folder.expand("SELECT id, v, p FROM '$DIR/t/p=*/*.parquet' WHERE note IS NULL")),
            right
        );
    }
}

#[test]
fn corrections_rewrite_only_the_files_that_they_touch() {
    LOCAL.run(corrections);
}

#[test]
fn corrections_run_on_workers() {
    CLUSTER.run(corrections);
}

#[test]
fn corrections_run_on_a_gpu() {
    GPU.run(corrections);
}

#[tokio::test]
async fn a_change_keeps_buckets_and_order() {
    let folder = Folder::new(CLUSTER).await;
    for format in FORMATS {
        let rows = "SELECT value AS id, value * 7 % 100 AS v FROM range(1000)";
        let layout = "OPTIONS (bucket_by id, buckets 4, sort_by v)";
        folder.query(&format!("COPY ({rows}) TO '$DIR/{format}/' STORED AS {format} {layout}")).await;
        let merge = "USING (SELECT value * 2 AS id, value % 13 AS v FROM range(600)) s USING (id)
                     WHEN MATCHED THEN UPDATE SET id = s.id + 5000, v = s.v WHEN NOT MATCHED THEN INSERT *";
        for statement in [
            format!("MERGE INTO {format} {merge}"),
            format!("INSERT INTO {format} VALUES (-1, 3)"),
            format!("OPTIMIZE {format}"),
            format!("VACUUM {format} RETAIN 0 HOURS"),
        ] {
            folder.query(&statement).await;
        }
        let join = format!("SELECT count(*) FROM {format} a JOIN {format} b USING (id)");
        assert_eq!(folder.query(&join).await, ["1101"]);
        assert!(folder.explain(&join).await.contains("bucket"), "{}", folder.explain(&join).await);
        let check = format!(
            "import glob\nv = [pq.read_table(f)['v'].to_pylist() for f in glob.glob('{format}/*.parquet')]\nprint(len(v), all(one == sorted(one) for one in v))"
        );
        assert_eq!(folder.python(&check), "4 True\n");
    }
}

#[tokio::test]
async fn both_queries_of_a_change_see_the_same_random_rows() {
    let folder = Folder::new(LOCAL).await;
    for format in FORMATS {
        let rows = "SELECT value AS id, 0 AS v, value AS p FROM range(40)";
        folder.query(&format!("COPY ({rows}) TO '$DIR/{format}/' STORED AS {format} PARTITIONED BY (p)")).await;
        let some = format!("(SELECT id FROM {format} ORDER BY random() LIMIT 7)");
        folder.query(&format!("MERGE INTO {format} USING {some} s USING (id) WHEN MATCHED THEN UPDATE SET v = 1 WHEN NOT MATCHED THEN INSERT (id) VALUES (-1)")).await;
        assert_eq!(folder.query(&format!("SELECT count(*), sum(v) FROM {format}")).await, ["40 7"]);
        folder.query(&format!("DELETE FROM {format} WHERE id IN {some}")).await;
        let deleted = folder.metrics(&format!("DELETE FROM {format} WHERE random() < 0.5")).await.rows;
        assert_eq!(folder.query(&format!("SELECT count(*) FROM {format}")).await, [(33 - deleted).to_string()]);
    }
}

#[tokio::test]
async fn a_lone_file_a_foreign_folder_and_an_external_table_can_be_changed() {
    let folder = Folder::new(LOCAL).await;
    let mut oracle = folder.oracle();
    oracle.query(&folder.expand("COPY (SELECT range AS id FROM range(4)) TO '$DIR/one.parquet'"));
    oracle.query(&folder.expand(
        "COPY (SELECT range AS id, range % 2 AS p FROM range(4)) TO '$DIR/many' (FORMAT parquet, PARTITION_BY p)",
    ));
    folder.query("CREATE EXTERNAL TABLE named STORED AS PARQUET LOCATION '$DIR/many/'").await;
    for table in ["'$DIR/one.parquet'", "named"] {
        folder.query(&format!("ALTER TABLE {table} ADD COLUMN note VARCHAR")).await;
        folder.query(&format!("DELETE FROM {table} WHERE id = 1")).await;
        let upsert = "BY NAME SELECT 'x' AS note, value AS id FROM range(3, 5) ON CONFLICT (id) DO UPDATE SET note = excluded.note";
        folder.query(&format!("INSERT INTO {table} {upsert}")).await;
        assert_eq!(folder.query(&format!("SELECT id, note FROM {table}")).await, ["0 NULL", "2 NULL", "3 x", "4 x"]);
        folder.query(&format!("TRUNCATE {table}")).await;
        assert_eq!(folder.query(&format!("SELECT count(note) FROM {table}")).await, ["0"]);
    }
    folder.write("c.csv", "id\n1\n");
    folder.fails_with("DELETE FROM c", &["not a folder of Parquet"]).await;
}

const CHANGES: [(&str, &str); 4] = [
    (
        "MERGE INTO '$DIR/t/' USING (VALUES (1, 0, 2), (9, 1, 5)) s(id, v, p) USING (id) WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *",
        "8 641 3",
    ),
    ("DELETE FROM '$DIR/t/' WHERE id IN (1, 4, 5)", "4 550 3"),
    ("OPTIMIZE '$DIR/t/'", "7 650 3"),
    ("ALTER TABLE '$DIR/t/' ADD COLUMN note INT", "7 650 4"),
];

/// The rows, the sum of `v`, and the number of columns.
async fn state(folder: &Folder) -> String {
    folder.query("SELECT count(*), sum(v), (SELECT count(*) FROM (DESCRIBE t)) FROM t").await.remove(0)
}

async fn kill_at_each_step(format: &str) {
    let folder = Folder::new(LOCAL).await;
    for (change, after) in CHANGES {
        let mut was_undone = false;
        for step in 1.. {
            create(&folder, format).await;
            folder.query("INSERT INTO t VALUES (50, 500, 0)").await;
            let ran = faulty("kill", step).args(["-c", &folder.expand(change)]).ran();
            let found = state(&folder).await;
            assert!(
                found == after || found == "7 650 3" && ran.status != Some(0),
                "{found} after {change} at {step}: {ran:?}"
            );
            was_undone |= found == "7 650 3";
            // The next change takes nothing that this one left for rows.
            folder.query("UPDATE t SET v = v").await;
            folder.query("VACUUM t RETAIN 0 HOURS").await;
            assert_eq!(state(&folder).await, found, "{change} at {step}");
            let files = folder.files("t/p=*/*.parquet").into_iter().map(|file| format!("SELECT v FROM '$DIR/{file}'"));
            let on_disk = folder
                .query(&format!("SELECT count(*), sum(v) FROM ({})", Vec::from_iter(files).join(" UNION ALL ")))
                .await;
            assert!(found.starts_with(&on_disk[0]), "{on_disk:?} after {change} at {step}");
            if !ran.err.contains("struck") {
                break;
            }
        }
        assert!(was_undone, "{change}");
    }
}

#[tokio::test]
async fn a_change_to_parquet_that_is_killed_at_any_step_leaves_a_whole_table() {
    kill_at_each_step("PARQUET").await;
}

#[tokio::test]
async fn a_change_to_delta_that_is_killed_at_any_step_leaves_a_whole_table() {
    kill_at_each_step("DELTA").await;
}

#[tokio::test]
async fn of_two_changes_to_the_same_rows_the_later_fails() {
    let folder = Folder::new(LOCAL).await;
    let mut first_step = 1;
    let others = [
        ("UPDATE t SET v = 7 WHERE id = 3", false, "6 127 3"),
        ("INSERT INTO t VALUES (30, 1, 0)", false, "7 151 3"),
        ("ALTER TABLE t ADD COLUMN note INT", false, "6 150 4"),
        ("DELETE FROM t WHERE p = 1", true, "4 2100 3"),
    ];
    for (format, (other, succeeds, after)) in FORMATS.into_iter().flat_map(|format| others.map(|other| (format, other)))
    {
        create(&folder, format).await;

        let update = folder.expand("UPDATE '$DIR/t/' SET v = v + 1000 WHERE p = 0");
        // It is stopped at the first step at which it has read the rows, as a staged file shows.
        let stopped_after_reading = |step| {
            let mut slow = faulty("stop", step).args(["-c", &update]).stderr(Stdio::piped()).spawn().unwrap();
            let status = || std::fs::read_to_string(format!("/proc/{}/status", slow.id())).unwrap();
            eventually("the writer stops", || status().contains("(stopped)"));
            if folder.files("t/_swathe/write-*/**/*").is_empty() {
                slow.kill().and_then(|()| slow.wait()).unwrap();
                return None;
            }
            Some(slow)
        };
        let slow = (first_step..).find_map(|step| stopped_after_reading(step).inspect(|_| first_step = step)).unwrap();
        folder.query(other).await;
        signal(slow.id(), "CONT");
        let ended = slow.wait_with_output().unwrap();
        assert_eq!(
            (ended.status.success(), state(&folder).await),
            (succeeds, after.into()),
            "{format}, {other}: {ended:?}"
        );
    }
}

#[tokio::test]
async fn a_program_makes_the_same_changes() -> swathe::Result<()> {
    let folder = Folder::new(CLUSTER).await;
    let (session, path) = (&folder.session, folder.path().join("it's"));
    let first = session.sql("SELECT value AS id, value * 10 AS \"Va\"\"l\" FROM range(4)").await?;
    first.write_delta(&path).await?;
    let (table, source) =
        (session.stored_table(&path), session.sql("FROM (VALUES (1, 1), (2, -1), (8, 8)) s(id, n)").await?);
    let merge = table
        .merge(source, col("target.id").eq(col("source.id")))
        .when_matched_delete(col("n").lt(lit(0)))
        .when_matched_update(lit(true), [("Va\"l", ident("Va\"l") + col("n"))])
        .when_not_matched_insert(lit(true), [("id", col("id")), ("Va\"l", col("n"))])
        .when_not_matched_by_source_delete(col("id").eq(lit(0)));
    assert_eq!(merge.await?, 4);
    table.add_column("note", DataType::Utf8).await?;
    assert_eq!(table.add_column("NOTE", DataType::Utf8).await.unwrap_err().kind(), ErrorKind::AlreadyExists);
    assert_eq!(table.update([("note", lit("'; --"))], col("id").gt(lit(1))).await?, 2);
    assert_eq!(table.delete(col("id").eq(lit(8))).await?, 1);
    table.optimize().await?;
    let latest = session.read_delta(&path, Version::Latest).await?;
    assert_eq!(sorted(rows(&latest.clone().collect().await?)), ["1 11 NULL", "3 30 '; --"]);
    assert_eq!(session.read_delta(&path, Version::Number(0)).await?.count().await?, 4);
    table.vacuum(Some(std::time::Duration::ZERO)).await?;
    assert_eq!(folder.files("it's/*.parquet").len(), 1);

    let report = folder.path().join("report.csv");
    latest.sort([col("id").asc()])?.write_csv(&report).option("delimiter", ";").await?;
    assert_eq!(std::fs::read_to_string(report)?, "id;\"Va\"\"l\";note\n1;11;\n3;30;\"'; --\"\n");
    assert!(execute(session, "SELECT * FROM report").await.is_ok());
    Ok(())
}
