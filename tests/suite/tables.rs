//! Reading and writing Parquet tables.

use std::fs::{self, File};

use datafusion::parquet::file::reader::{FileReader, SerializedFileReader};

use crate::binary::{entries, root};
use crate::folder::Folder;
use crate::modes::{CLUSTER, LOCAL};
use crate::oracle::Oracle;
use crate::rows::{explain, query};

#[tokio::test]
async fn partition_values_come_back_as_they_were_for_swathe_and_duckdb() {
    let texts = ["007", "7", "a/b", "..", "x=y", "50%", "%2F", "NULL", "__HIVE_DEFAULT_PARTITION__", "ž ť", "a#1", "*"];
    let values: Vec<_> = texts.iter().zip(2..).map(|(text, id)| format!("({id}, '{text}')")).collect();
    let rows = format!("SELECT * FROM (VALUES (0, NULL), (1, ''), {}) t(id, k)", values.join(", "));
    for mode in [LOCAL, CLUSTER] {
        let folder = Folder::new(mode).await;
        folder.query(&format!("COPY ({rows}) TO '$DIR/t/' STORED AS PARQUET PARTITIONED BY (k)")).await;
        let mut oracle = Oracle::start(folder.path());
        let right = oracle.query(&rows);
        assert_eq!(folder.query("SELECT id, k FROM t").await, right);
        assert_eq!(oracle.query("SELECT id, k FROM t"), right);
        assert_eq!(folder.query("SELECT id FROM t WHERE k IS NULL OR k = '7'").await, ["0", "3"]);
        assert_eq!(entries(folder.path()), ["t"]);
    }
}

/// Written by 0.1.0 from the one row below, with every column but `id` as a partition.
#[tokio::test]
async fn version_1_of_the_partition_types_still_opens() {
    let session = LOCAL.session(&root().join("tests/fixtures")).await;
    assert_eq!(query(&session, "SELECT * FROM partitions_v1").await, ["1 7 7 true 2024-02-29 1.5 2024-02-29T12:00:00"]);
    let types = "SELECT arrow_typeof(s), arrow_typeof(i), arrow_typeof(b), arrow_typeof(d), arrow_typeof(m), arrow_typeof(t) FROM partitions_v1";
    assert_eq!(query(&session, types).await, ["Utf8View Int16 Boolean Date32 Decimal128(5, 2) Timestamp(ns)"]);
}

#[tokio::test]
async fn foreign_hive_folders_are_typed_and_pruned() {
    let folder = Folder::new(LOCAL).await;
    let rows = "SELECT range AS id, range % 3 AS n, DATE '2024-01-01' + (range % 2)::INT AS day, '0' || range % 2 AS zip FROM range(12)";
    Oracle::start(folder.path())
        .query(&folder.expand(&format!("COPY ({rows}) TO '$DIR/t' (FORMAT parquet, PARTITION_BY (n, day, zip))")));
    for junk in ["_SUCCESS", ".hidden.parquet", "README.md"] {
        fs::write(folder.path().join("t").join(junk), "not data").unwrap();
    }
    assert_eq!(folder.query("SELECT n + 1, day, zip FROM t WHERE id = 5").await, ["3 2024-01-02 01"]);
    assert_eq!(folder.query("SELECT sum(id), max(n) FROM '$DIR/t/n=[01]/**/*.parquet'").await, ["40 1"]);
    assert_eq!(folder.query("SELECT sum(t.id) FROM read_parquet('$DIR/t/') WHERE n = 9").await, ["NULL"]);
    let plan = explain(&folder.session, "SELECT id FROM t WHERE n = 1 AND day > '2024-01-01'").await;
    assert_eq!(plan.matches(".parquet").count(), 1, "{plan}");
}

#[tokio::test]
async fn columns_are_matched_by_name_or_the_conflict_is_named() {
    let folder = Folder::new(LOCAL).await;
    let files = [
        ("t/0", "CAST(1 AS INT) AS id"),
        ("t/1", "'x' AS note, 5000000000 AS id"),
        ("clash/0", "1 AS id"),
        ("clash/1", "'1' AS id"),
        ("spelt/0", "1 AS id"),
        ("spelt/1", "1 AS \"ID\""),
        ("uneven/0", "1 AS id"),
        ("uneven/k=1/0", "1 AS id"),
    ];
    for (file, columns) in files {
        folder.query(&format!("COPY (SELECT {columns}) TO '$DIR/{file}.parquet'")).await;
    }
    assert_eq!(folder.query("SELECT id, note FROM t").await, ["1 NULL", "5000000000 x"]);
    assert_eq!(folder.query("SELECT min(id), max(id), count(note) FROM t").await, ["1 5000000000 1"]);
    for table in ["clash", "spelt", "uneven"] {
        folder.fails_with(&format!("SELECT * FROM {table}"), &[&format!("{table}/0.parquet")]).await;
    }

    folder.query("CREATE VIEW v AS SELECT id FROM t").await;
    folder.query("COPY (SELECT 3 AS id) TO '$DIR/t/2.parquet'").await;
    assert_eq!(folder.query("SELECT count(*) FROM v").await, ["3"], "a view reads the files that are there now");
}

#[tokio::test]
async fn a_broken_file_is_named_and_spoils_no_other_table() {
    for mode in [LOCAL, CLUSTER] {
        let folder = Folder::new(mode).await;
        folder
            .query("COPY (SELECT value, md5(CAST(value AS VARCHAR)) AS s FROM range(5000)) TO '$DIR/Whole.PARQUET'")
            .await;
        let whole = fs::read(folder.path().join("Whole.PARQUET")).unwrap();
        let mut damaged = whole.clone();
        damaged[4..2000].fill(0xFF);
        let files =
            [("cut", &whole[..whole.len() / 2]), ("empty", &[]), ("text", b"a,b\n1,2\n"), ("damaged", &damaged)];
        for (name, bytes) in files {
            fs::write(folder.path().join(format!("{name}.parquet")), bytes).unwrap();
            folder.fails_with(&format!("SELECT sum(value) FROM {name}"), &[&format!("{name}.parquet")]).await;
        }
        assert_eq!(folder.query("SELECT count(*) FROM whole").await, ["5000"]);
    }
}

/// Keeps `floats.slt` honest: its file has the misleading statistics that pyarrow's would have.
#[tokio::test]
async fn written_statistics_leave_nan_out() {
    let folder = Folder::new(LOCAL).await;
    folder.query("COPY (SELECT * FROM (VALUES (5.0), (CAST('NaN' AS DOUBLE))) t(x)) TO '$DIR/f.parquet'").await;
    let reader = SerializedFileReader::new(File::open(folder.path().join("f.parquet")).unwrap()).unwrap();
    assert_eq!(
        reader.metadata().row_group(0).column(0).statistics().unwrap().max_bytes_opt(),
        Some(&5_f64.to_le_bytes()[..])
    );
}

#[tokio::test]
async fn a_write_that_is_refused_or_fails_changes_nothing() {
    for mode in [LOCAL, CLUSTER] {
        let folder = Folder::new(mode).await;
        folder.query("COPY (SELECT 1 AS a, 2.5 AS f) TO '$DIR/t/'").await;
        folder.query("COPY t TO '$DIR/one.parquet'").await;
        let cases: [(&str, &[&str]); 8] = [
            ("COPY (SELECT 2 AS a) TO '$DIR/t/'", &["already exists"]),
            ("COPY (SELECT 2 AS a) TO '$DIR/one.parquet'", &["already exists"]),
            ("COPY (SELECT 1 / (value - 90000) AS a FROM range(100000)) TO '$DIR/new/'", &["division by zero"]),
            ("COPY t TO '$DIR/new/' PARTITIONED BY (nope)", &["nope", "a, f"]),
            ("COPY t TO '$DIR/new/' PARTITIONED BY (f)", &["Float64"]),
            ("COPY (SELECT a FROM t) TO '$DIR/new/' PARTITIONED BY (a)", &["no column"]),
            ("COPY (SELECT x.a, y.a FROM t x, t y) TO '$DIR/new/'", &["two columns"]),
            ("COPY t TO '$DIR/t/' OPTIONS ('mode' 'replace')", &["replace", "overwrite_partitions"]),
        ];
        for (sql, parts) in cases {
            folder.fails_with(sql, parts).await;
        }
        assert_eq!(entries(folder.path()), ["one.parquet", "t"]);
        assert_eq!(folder.query("SELECT * FROM t UNION ALL SELECT * FROM one").await, ["1 2.5", "1 2.5"]);
    }
}

#[tokio::test]
async fn no_rows_make_a_table_and_an_order_is_kept() {
    for mode in [LOCAL, CLUSTER] {
        let folder = Folder::new(mode).await;
        folder.query("COPY (SELECT 1 AS a, 'x' AS k WHERE false) TO '$DIR/none/' PARTITIONED BY (k)").await;
        assert_eq!(folder.query("SELECT count(a), count(k) FROM none").await, ["0 0"]);

        folder
            .query("COPY (SELECT DISTINCT value AS v FROM range(20000) ORDER BY v DESC) TO '$DIR/sorted.parquet'")
            .await;
        let misplaced = "SELECT count(*), count(*) FILTER (v + file_row_number <> 19999) FROM read_parquet('$DIR/sorted.parquet', file_row_number = true)";
        assert_eq!(Oracle::start(folder.path()).query(&folder.expand(misplaced)), ["20000 0"]);
    }
}
