//! Modes, options, INSERT and the manifest.

use std::fs;

use swathe::prelude::*;
use swathe::{ByteSize, Compression};

use crate::binary::{entries, root};
use crate::folder::Folder;
use crate::modes::{CLUSTER, LOCAL};
use crate::rows::query;

const HUNDRED: &str = "(SELECT value AS id, value % 4 AS k FROM range(100))";
const TOTALS: &str = "SELECT count(*), sum(id), sum(k) FROM t";

#[tokio::test]
async fn each_mode_leaves_the_same_rows_for_swathe_duckdb_and_pyarrow() {
    let steps = [
        (format!("COPY {HUNDRED} TO '$DIR/t/' PARTITIONED BY (k) OPTIONS ('mode' 'append')"), "100 4950 150"),
        ("COPY (SELECT 7 AS k, CAST(1000 AS INT) AS id) TO '$DIR/t/' OPTIONS ('mode' 'append')".into(), "101 5950 157"),
        ("INSERT INTO t VALUES (NULL, 7), (1, NULL)".into(), "103 5951 164"),
        ("COPY (SELECT max(id) AS id, k FROM t WHERE k = 7 OR k IS NULL GROUP BY k) TO '$DIR/t' OPTIONS (mode overwrite_partitions)".into(), "102 5951 157"),
        ("COPY (SELECT * FROM t WHERE false) TO '$DIR/t' OPTIONS (mode overwrite_partitions)".into(), "102 5951 157"),
        ("COPY (SELECT * FROM t WHERE k = 1) TO '$DIR/t/' PARTITIONED BY (k) OPTIONS ('mode' 'overwrite')".into(), "25 1225 25"),
        ("INSERT OVERWRITE '$DIR/t/' SELECT * FROM t WHERE false".into(), "0 NULL NULL"),
        ("INSERT INTO '$DIR/t/' SELECT * FROM t".into(), "0 NULL NULL"),
        (format!("INSERT INTO t SELECT * FROM {HUNDRED}"), "100 4950 150"),
        ("INSERT INTO t SELECT * FROM t".into(), "200 9900 300"),
        ("COPY t TO '$DIR/t/' OPTIONS ('mode' 'overwrite', 'bucket_by' 'id', 'buckets' '3', 'sort_by' 'k')".into(), "200 9900 300"),
    ];
    for mode in [LOCAL, CLUSTER] {
        let folder = Folder::new(mode).await;
        let mut oracle = folder.oracle();
        for (number, (sql, right)) in steps.iter().enumerate() {
            folder.query(sql).await;
            assert_eq!(folder.query(TOTALS).await, [*right], "{sql}");
            let by_glob = folder.expand(&TOTALS.replace(" t", " '$DIR/t/**/*.parquet'"));
            assert_eq!(
                (oracle.query(&by_glob), folder.query(&by_glob).await),
                (vec![right.to_string()], vec![right.to_string()]),
                "{sql}"
            );
            assert_eq!(entries(&folder.path().join("t/_swathe")), [format!("manifest-{:010}.json", number + 1)]);
            assert_eq!(number == 8 || number == 9 || number < 5, folder.path().join("t/k=2").exists(), "{sql}");
            std::process::Command::new("cp")
                .args(["-r", "t", &format!("copy{number:02}")])
                .current_dir(folder.path())
                .status()
                .unwrap();
        }
        let by_pyarrow = folder.python(
            "import glob, pyarrow.dataset as ds, pyarrow.compute as pc\nfor path in sorted(glob.glob('copy*')):\n \
             t = ds.dataset(path, partitioning='hive').to_table()\n print(t.num_rows, pc.sum(t['id']).as_py() or 'NULL', pc.sum(t['k']).as_py() or 'NULL')",
        );
        assert!(by_pyarrow.lines().eq(steps.iter().map(|(_, right)| *right)), "{by_pyarrow}");
    }
}

#[tokio::test]
async fn every_type_and_compression_is_read_by_duckdb_and_pyarrow() {
    let folder = Folder::new(LOCAL).await;
    let rows = "SELECT value AS id, to_timestamp_seconds(value) AS ts, CAST(value AS DECIMAL(30, 2)) AS d, value % 2 = 0 AS b, \
                md5(CAST(value AS VARCHAR)) AS s, [arrow_cast('x', 'Utf8View')] AS l, named_struct('a', value) AS n, NULL AS z, \
                arrow_cast('é', 'Dictionary(Int32, Utf8)') AS c, value % 3 AS k FROM range(9000)";
    let codecs = [
        ("none", "UNCOMPRESSED"),
        ("snappy", "SNAPPY"),
        ("zstd(7)", "ZSTD"),
        ("gzip", "GZIP"),
        ("lz4", "LZ4_RAW"),
        ("brotli", "BROTLI"),
    ];
    let mut oracle = folder.oracle();
    for (number, (name, stored)) in codecs.into_iter().enumerate() {
        folder
            .query(&format!("COPY ({rows}) TO '$DIR/t{number}/' PARTITIONED BY (k) OPTIONS (compression '{name}')"))
            .await;
        folder.query(&format!("INSERT INTO t{number} SELECT * FROM t{number} WHERE id = 0")).await;
        let files = folder.expand(&format!("'$DIR/t{number}/*/*.parquet'"));
        assert_eq!(oracle.query(&format!("SELECT DISTINCT compression FROM parquet_metadata({files})")), [stored]);
        let sql = format!(
            "SELECT count(*), max(ts), sum(d), count(*) FILTER (WHERE b), min(l[1]), sum(n.a), count(z), min(c), count(*) FILTER (WHERE s = md5(CAST(id AS VARCHAR))) FROM {files}"
        );
        let right = ["9001 1970-01-01T02:29:59 40495500 4501 x 40495500 0 é 9001"];
        assert_eq!(oracle.query(&sql), right);
        assert_eq!(folder.query(&sql.replace("/*/*.parquet", "")).await, right);
    }
    let by_pyarrow = folder
        .python("for n in range(6): print(pq.read_table(f't{n}').sort_by('id').slice(9000).drop(['s']).to_pylist())");
    let last = "[{'id': 8999, 'ts': datetime.datetime(1970, 1, 1, 2, 29, 59), 'd': Decimal('8999.00'), 'b': False, 'l': ['x'], 'n': {'a': 8999}, 'z': None, 'c': 'é', 'k': 2}]\n";
    assert_eq!(by_pyarrow, last.repeat(6));
}

#[tokio::test]
async fn files_have_the_size_and_order_that_were_asked_for() {
    for mode in [LOCAL, CLUSTER] {
        let folder = Folder::new(mode).await;
        let rows = "SELECT value * 7919 % 60000 AS id, md5(CAST(value AS VARCHAR)) AS s FROM range(60000)";
        let write = folder.session.sql(rows).await.unwrap().write_parquet(folder.path().join("t"));
        let written = write
            .sort_by([col("id").desc()])
            .compression(Compression::Zstd(1))
            .target_file_size(ByteSize::kb(100))
            .await
            .unwrap();
        let sizes: Vec<_> =
            folder.files("t/*.parquet").iter().map(|file| folder.path().join(file).metadata().unwrap().len()).collect();
        assert_eq!((written.rows, written.files, written.bytes), (60_000, sizes.len(), sizes.iter().sum()));
        assert!(sizes.iter().all(|size| *size < 130_000) && written.bytes / written.files as u64 > 70_000, "{sizes:?}");

        folder.query("INSERT INTO t VALUES (5, 'a'), (NULL, 'b'), (70000, 'c')").await;
        let disorder = "SELECT count(*) FROM (SELECT id, lag(id, 1, 1 << 20) OVER (PARTITION BY filename ORDER BY file_row_number) AS above, file_row_number AS n \
                        FROM read_parquet('$DIR/t/*.parquet', filename = true, file_row_number = true)) WHERE id > above OR (id IS NULL AND n > 0)";
        assert_eq!(folder.oracle().query(&folder.expand(disorder)), ["0"]);

        let in_order = "SELECT id FROM t WHERE s <> 'a' ORDER BY id DESC";
        assert!(!folder.explain(in_order).await.contains("SortExec"));
        let batches = folder.session.sql(in_order).await.unwrap().collect().await.unwrap();
        let right = ["NULL".to_string(), "70000".into()].into_iter().chain((0..60_000).rev().map(|id| id.to_string()));
        assert!(crate::rows::rows(&batches).concat().into_iter().eq(right));
        assert_eq!(folder.query(&format!("{in_order} LIMIT 2 OFFSET 1")).await, ["59999", "70000"]);
        assert_eq!(folder.query("SELECT id FROM t ORDER BY id LIMIT 2").await, ["0", "1"]);

        folder.query("COPY (SELECT * FROM (VALUES (1, 'x'), (80000, 'x')) v(id, s)) TO '$DIR/t/other.parquet'").await;
        assert_eq!(
            folder.query(&format!("{in_order} LIMIT 2")).await,
            ["80000", "NULL"],
            "another tool's file has no known order"
        );
    }
}

#[tokio::test]
async fn two_thousand_partitions_are_one_file_each_in_little_memory() {
    let folder = Folder::new(LOCAL).await;
    let script = "ulimit -n 64; exec \"$0\" --memory-limit 3MB --threads 1 --metrics m.json -c \"COPY (SELECT value AS v, value % 2000 AS k FROM range(200000)) TO 't/' PARTITIONED BY (k)\"";
    let mut limited = std::process::Command::new("bash");
    crate::binary::Run::succeeds(
        limited.args(["-c", script]).arg(crate::binary::built("swathe")).current_dir(folder.path()),
    );
    let metrics: serde_json::Value = serde_json::from_slice(&fs::read(folder.path().join("m.json")).unwrap()).unwrap();
    assert!(metrics["files"] == 2000 && metrics["spill_bytes"].as_u64() > Some(0), "{metrics}");
    let totals = "SELECT count(*), count(DISTINCT k), sum(v), count(*) FILTER (v % 2000 <> k) FROM t";
    assert_eq!(folder.oracle().query(totals), ["200000 2000 19999900000 0"]);
}

#[tokio::test]
async fn a_write_that_would_harm_what_is_there_is_refused() {
    let folder = Folder::new(LOCAL).await;
    folder.query(&format!("COPY {HUNDRED} TO '$DIR/t/' PARTITIONED BY (k) OPTIONS (bucket_by id, buckets 2)")).await;
    folder.query("COPY (SELECT CAST(1 AS INT) AS id) TO '$DIR/one.parquet'").await;
    folder.query("COPY one TO '$DIR/narrow/'").await;
    folder.write("text/a.csv", "id\n1\n");
    let append = |rows: &str, more: &str| format!("COPY (SELECT {rows}) TO '$DIR/t/' OPTIONS ('mode' 'append'{more})");
    let cases: [(String, &[&str]); 17] = [
        ("COPY (SELECT [INTERVAL '1 day'] AS i) TO '$DIR/new/'".into(), &["\"i\"", "cannot hold"]),
        (append("1 AS id", ""), &["\"k\"", "NULL"]),
        (append("1 AS id, 1 AS k, 1 AS extra", ""), &["\"extra\"", "id, k"]),
        (append("0.5 AS id, 1 AS k", ""), &["\"id\"", "Int64", "Float64"]),
        (append("1 AS id, '01' AS k", ""), &["\"k\"", "Utf8"]),
        (append("1 AS id, 1 AS k", ", 'bucket_by' 'id', 'buckets' '3'"), &["buckets=2"]),
        (append("1 AS id, 1 AS k", ", 'buckets' '3'"), &["go together"]),
        (append("1 AS id, 1 AS k", ", 'compression' 'zip'"), &["zip", "zstd"]),
        (append("1 AS id, 1 AS k", ", 'row_group_size' '5'"), &["row_group_size", "target_file_size"]),
        ("COPY t TO '$DIR/t/' PARTITIONED BY (id) OPTIONS ('mode' 'append')".into(), &["partitioned by (k)"]),
        ("COPY one TO '$DIR/narrow/' OPTIONS ('mode' 'overwrite_partitions')".into(), &["no partitions"]),
        (
            "COPY (SELECT 5000000000 AS id) TO '$DIR/narrow/' OPTIONS ('mode' 'append')".into(),
            &["\"id\"", "5000000000"],
        ),
        (
            "COPY (SELECT 1 AS id, repeat('x', 300) AS k) TO '$DIR/t/' PARTITIONED BY (k) OPTIONS ('mode' 'overwrite')"
                .into(),
            &["too long"],
        ),
        ("INSERT INTO one VALUES (2)".into(), &["one file"]),
        ("INSERT INTO text VALUES (2)".into(), &["not a folder of Parquet"]),
        ("DELETE FROM text".into(), &["not a folder of Parquet"]),
        ("COPY one TO '$DIR' OPTIONS ('mode' 'overwrite')".into(), &["cannot overwrite"]),
    ];
    let before = folder.files("**/*");
    for (sql, parts) in cases {
        folder.fails_with(&sql, parts).await;
    }
    let overwrite = "COPY one TO '$DIR/t/' OPTIONS ('mode' 'overwrite')";
    for stranger in ["notes.txt", "k=1/LICENSE", ".git/config", "_delta_log/0.json", "other/0.parquet"] {
        folder.write(&format!("t/{stranger}"), "precious");
        let named = if stranger.starts_with(['.', '_']) { stranger.split('/').next().unwrap() } else { stranger };
        folder.fails_with(overwrite, &["cannot", &named.replace("_delta_log", "Delta log is damaged")]).await;
        fs::remove_file(folder.path().join("t").join(stranger)).unwrap();
        let _ = fs::remove_dir(folder.path().join("t").join(stranger).parent().unwrap());
    }
    std::os::unix::fs::symlink(folder.path().join("narrow"), folder.path().join("t/k=9")).unwrap();
    folder.fails_with(overwrite, &["cannot overwrite", "k=9"]).await;
    fs::remove_file(folder.path().join("t/k=9")).unwrap();
    assert_eq!(folder.files("**/*"), before);

    for marker in ["_SUCCESS", "_metadata", "k=1/.x.parquet.crc", "k=2/broken.parquet"] {
        folder.write(&format!("t/{marker}"), "x");
    }
    folder.query(overwrite).await;
    assert_eq!(entries(&folder.path().join("t")).len(), 2);
    folder.query("COPY (SELECT id + 1 AS id FROM one) TO '$DIR/one.parquet' OPTIONS ('mode' 'overwrite')").await;
    assert_eq!(folder.query("SELECT * FROM one").await, ["2"]);
}

#[tokio::test]
async fn nanoseconds_unsigned_numbers_and_floats_take_times_ranks_and_decimals() {
    let folder = Folder::new(LOCAL).await;
    let first =
        "CAST('2024-01-01 00:00:00.000000001' AS TIMESTAMP(9)) AS ts, CAST(7 AS BIGINT UNSIGNED) AS n, 0.25 AS x";
    folder.query(&format!("COPY (SELECT {first}) TO '$DIR/t/'")).await;
    for time in ["TIMESTAMP '2024-01-01 00:00:01'", "TIMESTAMPTZ '2024-01-01 02:00:02+02'"] {
        let row = format!("{time} AS ts, row_number() OVER () AS n, CAST(3 AS DECIMAL(5, 2)) * 0.5 AS x");
        folder.query(&format!("COPY (SELECT {row}) TO '$DIR/t/' OPTIONS ('mode' 'append')")).await;
    }
    let totals = "SELECT sum(epoch_ns(ts) % 10000000000), sum(n), sum(x) FROM '$DIR/t/*.parquet'";
    assert_eq!(folder.oracle().query(&folder.expand(totals)), ["3000000001 9 3.25"]);
}

#[tokio::test]
async fn a_table_that_another_tool_wrote_is_added_to_and_its_partitions_replaced() {
    let folder = Folder::new(LOCAL).await;
    folder.query("COPY (SELECT 1 AS id) TO '$DIR/t/k=a b/0.parquet'").await;
    folder.query("COPY (SELECT 2 AS id) TO '$DIR/t/k=c/0.parquet'").await;
    folder.query("CREATE EXTERNAL TABLE e STORED AS PARQUET LOCATION '$DIR/t'").await;
    folder.query("CREATE VIEW v AS SELECT * FROM t").await;
    let rows = folder.session.sql("SELECT nullif(3, 0) AS id, 'a b' AS k").await.unwrap();
    rows.write_parquet(folder.path().join("t")).overwrite_partitions().await.unwrap();
    assert_eq!(folder.query("SELECT * FROM v").await, ["2 c", "3 a b"]);
    folder.query("INSERT INTO e VALUES (NULL, 'c')").await;
    assert_eq!(folder.query("SELECT * FROM e").await, ["2 c", "3 a b", "NULL c"]);
    assert_eq!(folder.oracle().query("SELECT * FROM t"), ["2 c", "3 a b", "NULL c"]);
}

/// Spoils a file, and leaves its size and time as they were.
fn spoil(path: &std::path::Path) {
    let about = path.metadata().unwrap();
    fs::write(path, vec![0; about.len() as usize]).unwrap();
    fs::File::options().write(true).open(path).unwrap().set_modified(about.modified().unwrap()).unwrap();
}

#[tokio::test]
async fn planning_and_counting_open_no_data_file() {
    for mode in [LOCAL, CLUSTER] {
        let folder = Folder::new(mode).await;
        folder.query("COPY (SELECT value AS id, 'n' || value AS s, value / 10 AS k FROM range(50)) TO '$DIR/t/' PARTITIONED BY (k)").await;
        folder.files("t/k=[0-3]/*").iter().for_each(|file| spoil(&folder.path().join(file)));
        assert_eq!(folder.query("SELECT count(*), min(id), max(s), count(s) FROM t").await, ["50 0 n9 50"]);
        assert_eq!(folder.query("SELECT count(*) FROM t WHERE k IN (1, 2)").await, ["20"]);
        assert_eq!(folder.query("SELECT s FROM t WHERE id > 47 OR id = 41").await, ["n41", "n48", "n49"]);
        assert_eq!(folder.explain("SELECT s FROM t WHERE id = 12").await.matches(".parquet").count(), 1);
        folder.fails_with("SELECT s FROM t WHERE id = 12", &["k=1/part-"]).await;
    }
}

#[tokio::test]
async fn what_another_tool_does_to_a_table_is_noticed() {
    let folder = Folder::new(LOCAL).await;
    folder.query(&format!("COPY {HUNDRED} TO '$DIR/t/' PARTITIONED BY (k)")).await;
    let file = |k: usize| folder.path().join(&folder.files(&format!("t/k={k}/*"))[0]);
    fs::copy(file(0), file(0).with_file_name("copy.parquet")).unwrap();
    assert_eq!(folder.query("SELECT count(*) FROM t").await, ["125"]);
    fs::remove_dir_all(folder.path().join("t/k=0")).unwrap();
    assert_eq!(folder.query("SELECT count(*), min(id) FROM t").await, ["75 1"]);
    assert_eq!(file(1).metadata().unwrap().len(), file(2).metadata().unwrap().len());
    fs::copy(file(2), file(1)).unwrap();
    assert_eq!(
        folder.query("SELECT count(*), min(id) FROM t").await,
        ["75 2"],
        "a file was replaced by one of its size"
    );
    folder.query("COPY (SELECT 500 AS id, 'x' AS note) TO '$DIR/t/k=3/more.parquet'").await;
    folder.query("INSERT INTO t VALUES (501, 'y', 3)").await;
    assert_eq!(folder.query("SELECT count(*), max(id), count(note) FROM t").await, ["77 501 2"]);

    fs::write(file(2), "").unwrap();
    folder.fails_with("SELECT count(*) FROM t", &["k=2/part-", "cut off"]).await;
    let manifest = folder.files("t/_swathe/*").remove(0);
    folder.write(&manifest, "{\"version\": 3, \"files\": \"elsewhere\"}");
    folder.fails_with("SELECT count(*) FROM t", &["version 3", "upgrade"]).await;
    folder.fails_with("COPY (SELECT 1 AS id) TO '$DIR/t' OPTIONS (mode overwrite)", &["version 3"]).await;
    folder.write(&manifest, "{\"version\": 1, \"fi");
    folder.fails_with("SELECT count(*) FROM t", &["damaged", "t/_swathe"]).await;
}

/// Version 2 has `id` 0 to 3, with `k` 'a' where that is even, and else 'ü'.
///
/// Version 1 was written by 0.1.0, with `k` as a partition, from `id` 0 to 7, `k` = '0' || id % 2, in 2 buckets by `id`, sorted by
/// it. Then an overwrite with `id` 100 was killed once it had moved its file in.
#[tokio::test]
async fn each_version_of_the_manifest_still_opens() {
    let session = LOCAL.session(&root().join("tests/fixtures")).await;
    assert_eq!(query(&session, "SELECT k, sum(id) FROM manifest_v2 WHERE id > 0 GROUP BY k").await, ["a 2", "ü 4"]);
    let sql = "SELECT id, max(k) FROM manifest_v1 WHERE id > 5 GROUP BY id";
    assert_eq!(query(&session, sql).await, ["6 00", "7 01"]);
    assert_eq!(query(&session, "SELECT count(*), sum(id) FROM manifest_v1").await, ["8 28"]);
    assert!(crate::rows::explain(&session, sql).await.contains("stored in 2 buckets by (id)"));
    assert!(!crate::rows::explain(&session, "SELECT id FROM manifest_v1 ORDER BY id").await.contains("SortExec"));
}
