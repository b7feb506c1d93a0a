//! The kinds of errors, in one process and on workers, and which of them start a statement again.

use std::fs;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use swathe::arrow::array::AsArray;
use swathe::arrow::datatypes::{DataType, Int64Type};
use swathe::partitions::Function;
use swathe::prelude::*;
use swathe::{ByteSize, ErrorKind};

use crate::folder::Folder;
use crate::frames::{counting, schema_of};
use crate::modes::{CLUSTER, LOCAL};
use crate::rows::execute;

/// What a store, a worker or Swathe says of a failure that is retried, or that names its worker.
const LOOK_ALIKES: [&str; 4] = [
    "Object at location x not found",
    "which has been removed since the statement began, or is on a disk that a worker does not see",
    "partitions that a worker held are gone",
    "cannot read, cannot spill, out of memory",
];

async fn fails_as(folder: &Folder, sql: &str, kind: ErrorKind) -> String {
    let error = execute(&folder.session, &folder.expand(sql)).await.expect_err(sql);
    assert_eq!(error.kind(), kind, "{sql}: {error}");
    error.to_string()
}

#[tokio::test]
async fn common_failures_have_their_kinds() {
    for mode in [LOCAL, CLUSTER] {
        let folder = Folder::new(mode).await;
        folder
            .query("COPY (SELECT value, md5(CAST(value AS VARCHAR)) AS s FROM range(5000)) TO '$DIR/t.parquet'")
            .await;
        folder.query("CREATE VIEW v AS SELECT 1 AS a").await;
        let mut bytes = fs::read(folder.path().join("t.parquet")).unwrap();
        folder.write("cut.parquet", &bytes[..bytes.len() / 2]);
        bytes[4..2000].fill(0xFF);
        folder.write("damaged.parquet", bytes);
        folder.write("ragged.csv", "a,b\n1,2\n3,4\n5,6\n7,8,9\n");
        folder.write("letters.csv", "a,b\nx,2\ny,4\n");
        let deep = format!("SELECT {}1{}", "(".repeat(200), ")".repeat(200));
        for (sql, kind) in [
            ("SELEC 1", ErrorKind::Syntax),
            ("SELECT s, count(*) FROM t", ErrorKind::InvalidInput),
            ("SELECT * FROM nowhere", ErrorKind::NotFound),
            ("SELECT missing FROM t", ErrorKind::NotFound),
            ("SELECT * FROM '$DIR/nowhere.parquet'", ErrorKind::NotFound),
            ("DROP VIEW nowhere", ErrorKind::NotFound),
            ("COPY (SELECT 1 AS a) TO '$DIR/t.parquet'", ErrorKind::AlreadyExists),
            ("CREATE VIEW v AS SELECT 2 AS a", ErrorKind::AlreadyExists),
            ("SELECT * FROM 'ftp://127.0.0.1/t.parquet'", ErrorKind::Unsupported),
            (deep.as_str(), ErrorKind::LimitExceeded),
            ("SELECT CAST(s AS INT) FROM t", ErrorKind::Conversion),
            ("SELECT 1 / value FROM t", ErrorKind::Arithmetic),
            ("SELECT (SELECT value FROM t) AS one", ErrorKind::Execution),
            ("SELECT * FROM ragged", ErrorKind::BadData),
            ("SELECT * FROM read_csv('$DIR/letters.csv', types => {'a': 'INT'})", ErrorKind::BadData),
            ("SELECT sum(value) FROM cut", ErrorKind::BadData),
            ("SELECT sum(value) FROM damaged", ErrorKind::BadData),
        ] {
            fails_as(&folder, sql, kind).await;
        }
    }
}

#[tokio::test]
async fn running_out_of_memory_names_the_worker() {
    for mode in [LOCAL, CLUSTER] {
        let folder = Folder::with(mode.builder().memory_limit(ByteSize::mb(16))).await;
        let sql = "SELECT array_length(array_agg(value)) FROM range(6000000)";
        let message = fails_as(&folder, sql, ErrorKind::OutOfMemory).await;
        assert_eq!(message.starts_with("on the worker at"), mode.cluster, "{message}");
    }
}

#[tokio::test]
async fn a_value_that_reads_like_another_error_is_only_a_value() {
    for mode in [LOCAL, CLUSTER] {
        let folder = Folder::new(mode).await;
        for (number, text) in LOOK_ALIKES.iter().enumerate() {
            folder.query(&format!("COPY (VALUES ('{text}'), ('1')) TO '$DIR/t{number}.parquet'")).await;
            for sql in [format!("SELECT CAST('{text}' AS INT)"), format!("SELECT CAST(column1 AS INT) FROM t{number}")]
            {
                let message = fails_as(&folder, &sql, ErrorKind::Conversion).await;
                assert!(message.starts_with("Cannot cast") && message.contains(text), "{message}");
            }
        }
    }
}

#[tokio::test]
async fn a_function_that_fails_is_called_once_whatever_it_says() {
    for mode in [LOCAL, CLUSTER] {
        let session = mode.builder().build().await.unwrap();
        for text in LOOK_ALIKES {
            let calls = Arc::new(AtomicUsize::new(0));
            let (of_partition, of_rank) = (Arc::clone(&calls), Arc::clone(&calls));
            let on_partitions = Function::partitions("refuse", schema_of(&["n"]), move |_| {
                of_partition.fetch_add(1, Ordering::Relaxed);
                Err(text.into())
            });
            let on_ranks = Function::ranks("refuse_together", schema_of(&["n"]), move |_| {
                of_rank.fetch_add(1, Ordering::Relaxed);
                Err(text.into())
            });
            let frame = || counting(&session, &[3]);
            for frame in [frame().map_partitions(&on_partitions), frame().spmd(&on_ranks)] {
                let error = frame.unwrap().collect().await.unwrap_err();
                assert_eq!((error.kind(), calls.swap(0, Ordering::Relaxed)), (ErrorKind::UserFunction, 1), "{error}");
                assert!(error.to_string().ends_with(text), "{error}");
            }
        }
    }
}

#[tokio::test]
async fn a_statement_whose_file_is_removed_starts_again() {
    for mode in [LOCAL, CLUSTER] {
        // One partition reads the files in turn, and the rows of either one remove the other.
        let folder = Folder::with(mode.builder().threads(1).partitions(1)).await;
        folder.query("COPY (SELECT value AS n FROM range(1000000)) TO '$DIR/t/a.parquet'").await;
        folder.query("COPY (SELECT -1 - value AS n FROM range(1000000)) TO '$DIR/t/b.parquet'").await;
        let table = folder.path().join("t");
        let remove = Function::scalar("remove", [DataType::Int64], DataType::Int64, move |columns| {
            if let Some(first) = columns[0].as_primitive::<Int64Type>().values().first() {
                let _ = fs::remove_file(table.join(if *first < 0 { "a.parquet" } else { "b.parquet" }));
            }
            Ok(Arc::clone(&columns[0]))
        });
        let frame = folder.session.read_parquet(folder.path().join("t")).await.unwrap();
        let rows = frame.filter(remove.call([col("n")]).lt(lit(2_000_000))).unwrap().count().await.unwrap();
        assert_eq!(rows, 1_000_000);
    }
}
