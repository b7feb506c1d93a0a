//! `CACHE TABLE`, in every mode.

use std::fs::File;
use std::path::Path;

use swathe::{ByteSize, Session};

use crate::binary::eventually;
use crate::modes::{CLUSTER, GPU, GPU_CLUSTER, LOCAL, Mode, logged, test_file};
use crate::oracle::Oracle;
use crate::rows::{error, execute, explain, query};

const TOTALS: &str = "SELECT day, count(*), CAST(sum(n) AS BIGINT), max(note) FROM t GROUP BY day";

/// Uncompressed, so that files of the same rows have the same size, and large enough to have several pieces.
fn write(oracle: &mut Oracle, folder: &Path, day: usize, first: usize) {
    std::fs::create_dir_all(folder.join(format!("t/day={day}"))).unwrap();
    let rows = format!(
        "SELECT range + {first} AS n, 'a note that is long: ' || range % 5 AS note, [range] AS list FROM range(30000)"
    );
    let path = folder.join(format!("t/day={day}/0.parquet"));
    oracle.query(&format!("COPY ({rows}) TO '{}' (COMPRESSION uncompressed, ROW_GROUP_SIZE 4096)", path.display()));
}

async fn agrees(session: &Session, oracle: &mut Oracle, folder: &Path, sql: &str) {
    let files = format!("FROM read_parquet('{}/t/*/*.parquet')", folder.display());
    assert_eq!(query(session, sql).await, oracle.query(&sql.replace("FROM t", &files)), "{sql}");
}

fn is_never_stale(mode: Mode) {
    mode.run(async |mode| {
        let folder = tempfile::tempdir().unwrap();
        let (folder, mut oracle) = (folder.path(), Oracle::start(folder.path()));
        (1..=3).for_each(|day| write(&mut oracle, folder, day, 0));
        let session = mode.session(folder).await;
        assert_eq!(execute(&session, "CACHE TABLE t").await.unwrap().1.rows, 90_000);
        assert!(explain(&session, TOTALS).await.contains("CachedExec"));
        for sql in [
            TOTALS,
            "SELECT count(*), min(list[1]) FROM t WHERE day = 2",
            "SELECT n FROM t WHERE day > 7",
            "SELECT count(*) FROM (SELECT * FROM t LIMIT 5)",
        ] {
            agrees(&session, &mut oracle, folder, sql).await;
        }

        // Other rows under the same name, size and time of modification.
        let file = folder.join("t/day=1/0.parquet");
        let before = file.metadata().unwrap();
        write(&mut oracle, folder, 1, 7);
        File::options().write(true).open(&file).unwrap().set_modified(before.modified().unwrap()).unwrap();
        assert_eq!(file.metadata().unwrap().len(), before.len());
        agrees(&session, &mut oracle, folder, TOTALS).await;

        write(&mut oracle, folder, 4, 100);
        std::fs::remove_dir_all(folder.join("t/day=2")).unwrap();
        agrees(&session, &mut oracle, folder, TOTALS).await;

        query(&session, "UNCACHE TABLE t").await;
        assert!(!explain(&session, TOTALS).await.contains("CachedExec"));
        agrees(&session, &mut oracle, folder, TOTALS).await;
    });
}

#[test]
fn locally() {
    is_never_stale(LOCAL);
}

#[test]
fn on_a_cluster() {
    is_never_stale(CLUSTER);
}

#[test]
fn on_the_gpu() {
    is_never_stale(GPU);
}

#[test]
fn each_worker_holds_its_share_gets_those_tasks_and_frees_it() {
    let log = test_file();
    GPU_CLUSTER.run_with(&[("CUDA_SIM_LOG", &log)], async |mode| {
        let folder = tempfile::tempdir().unwrap();
        let (folder, mut oracle) = (folder.path(), Oracle::start(folder.path()));
        (1..=3).for_each(|day| write(&mut oracle, folder, day, 0));
        let session = mode.builder().partitions(4).data(folder).build().await.unwrap();
        session.cache_table("t").await.unwrap();
        agrees(&session, &mut oracle, folder, TOTALS).await;
        let on_device = || *logged(&log, "memory", 0).last().unwrap();
        // Two bytes for n, and one each for the day and the note's code. A second copy would be twice that.
        eventually("the workers hold one copy", || (360_000..361_000).contains(&on_device()));
        let held = on_device();
        for _ in 0..4 {
            agrees(&session, &mut oracle, folder, TOTALS).await;
            eventually("a query leaves the cache as it was", || on_device() == held);
        }
        session.uncache_table("t").await.unwrap();
        eventually("the workers free the table", || on_device() == 0);
    });
}

/// The second run of a query may take the plan of the first.
#[tokio::test]
async fn a_repeated_query_follows_the_files_the_settings_and_the_clock() {
    let folder = tempfile::tempdir().unwrap();
    let (folder, mut oracle) = (folder.path(), Oracle::start(folder.path()));
    write(&mut oracle, folder, 1, 0);
    let session = LOCAL.session(folder).await;
    session.cache_table("t").await.unwrap();
    let best = "SELECT a.n FROM t a JOIN (SELECT n FROM t ORDER BY n DESC LIMIT 3) b USING (n) ORDER BY 1 LIMIT 2";
    for first in [0, 50_000, 7] {
        write(&mut oracle, folder, 2, first);
        let right = oracle.query(&best.replace("FROM t", &format!("FROM '{}/t/*/*.parquet'", folder.display())));
        for _ in 0..2 {
            assert_eq!(tokio::join!(query(&session, best), query(&session, best)), (right.clone(), right.clone()));
        }
    }
    let hour = "SELECT max(extract(hour FROM TIMESTAMPTZ '2024-01-01 00:00:00Z' + n * 0 * INTERVAL '1 second')) FROM t";
    assert_eq!(query(&session, hour).await, ["0"]);
    query(&session, "SET TimeZone = 'Asia/Tokyo'").await;
    assert_eq!(query(&session, hour).await, ["9"]);
    let now = "SELECT max(now() + n * INTERVAL '1 second') FROM t";
    assert!(query(&session, now).await < query(&session, now).await);
}

#[tokio::test]
async fn views_paths_and_frames_share_it_and_mistakes_are_named() {
    let folder = tempfile::tempdir().unwrap();
    let (folder, mut oracle) = (folder.path(), Oracle::start(folder.path()));
    write(&mut oracle, folder, 1, 0);
    let session = LOCAL.session(folder).await;
    let (frame, by_path) =
        (session.read_parquet(folder.join("t")).await.unwrap(), format!("'{}/t/'", folder.display()));
    query(&session, "CREATE VIEW v AS SELECT n FROM t WHERE n < 5").await;
    for name in ["v", "T", &by_path] {
        query(&session, &format!("CACHE TABLE {name}")).await;
        assert!(frame.clone().explain().await.unwrap().contains("CachedExec"), "{name}");
        frame.uncache().await.unwrap();
        assert!(!explain(&session, TOTALS).await.contains("CachedExec"), "{name}");
    }
    query(&session, "UNCACHE TABLE IF EXISTS nothing").await;
    for sql in ["CACHE TABLE nothing", "UNCACHE TABLE nothing"] {
        assert!(error(&session, sql).await.contains("there is no table nothing"));
    }
    assert!(error(&session, "CACHE TABLE u AS SELECT 1").await.contains("the name of a table or view alone"));

    // What does not fit under the limit is read each time.
    let cramped = LOCAL.builder().data(folder).memory_limit(ByteSize::mb(2)).build().await.unwrap();
    cramped.cache_table("t").await.unwrap();
    agrees(&cramped, &mut oracle, folder, "SELECT CAST(sum(n) AS BIGINT) FROM t").await;
}
