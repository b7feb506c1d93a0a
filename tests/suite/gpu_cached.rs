//! The kernels that are fitted to a cached table, against DuckDB: pieces that are packed differently, dense and hashed
//! groups, each kind of join index, tests on dictionaries, and radix sorts.

use std::path::Path;

use swathe::{ByteSize, Session, SessionBuilder};

use crate::modes::{GPU, logged, test_file};
use crate::oracle::Oracle;
use crate::rows::{execute, query, rows, sorted};

/// Small tiles and several blocks, so that a few thousand rows cross every kind of boundary.
const SMALL: &str = "block_threads=64,tile_rows=256,rows_per_thread=2,sort_tile=64,radix_rows=500";

/// The files of `t` differ. Only the second has NULLs, negative numbers and more `kind`s than a byte can name, and only the
/// third has a `note` for each row, and amounts that need over 32 bits. A third of all rows have the `hot` key 7.
fn write_tables(folder: &Path) -> Oracle {
    let mut oracle = Oracle::start(folder);
    ["t", "d"].iter().for_each(|table| std::fs::create_dir(folder.join(table)).unwrap());
    for (file, first, end) in [(0, 0, 1501), (1, 1501, 4000), (2, 4000, 5003)] {
        let or_null = |value: &str| format!("CASE WHEN {file} <> 1 OR n % 11 <> 0 THEN {value} END");
        let columns = [
            "n AS id, CAST(n % 3 AS INT) AS few, n * 1000003 * 1000003 AS sparse, n / 8.0 AS share".into(),
            format!("{} AS k", or_null(&format!("n % 700 - {}", [0, 300, 0][file]))),
            format!("{} AS flag", or_null("['yes', 'no', 'perhaps, in the long run'][n % 3 + 1]")),
            format!("{} AS kind", or_null(&format!("'a kind of thing: ' || n % {}", [40, 300, 5][file]))),
            format!("'note number ' || n % {} AS note", [4, 9, 9999][file]),
            format!("CAST((n % 97 - 20) * {} AS DECIMAL(18, 2)) AS amount", ["0.25", "3", "900000000"][file]),
            "CASE WHEN n % 3 = 0 THEN 7 ELSE n END AS hot, DATE '1999-12-01' + CAST(n AS INT) AS day".into(),
        ];
        let select = format!("SELECT {} FROM range({first}, {end}) r(n)", columns.join(", "));
        oracle.query(&format!("COPY ({select}) TO '{}/t/{file}.parquet'", folder.display()));
    }
    let names = "SELECT n AS k, 'name ' || n % 6 AS name, n % 5 AS g, n * 1000003 * 1000003 AS sparse FROM range(-50, 400) r(n)";
    oracle.query(&format!("COPY ({names}) TO '{}/d/0.parquet'", folder.display()));
    Oracle::start(folder)
}

async fn cached(builder: SessionBuilder, folder: &Path) -> Session {
    let session = builder.data(folder).build().await.unwrap();
    for table in ["t", "d"] {
        session.cache_table(table).await.unwrap();
    }
    session
}

fn agree(setting: (&str, &str), queries: &[&str]) {
    let settings = [("SWATHE_GPU_TUNING", SMALL), ("CUDA_SIM_MULTIPROCESSORS", "2"), setting];
    GPU.run_with(&settings, async |mode| {
        let folder = tempfile::tempdir().unwrap();
        let mut oracle = write_tables(folder.path());
        let session = cached(mode.builder().gpu_strict(true), folder.path()).await;
        for sql in queries {
            assert_eq!(query(&session, sql).await, oracle.query(sql), "{sql}");
        }
    });
}

const AGGREGATIONS: [&str; 10] = [
    "SELECT count(*), count(k), sum(amount), min(kind), max(day), sum(share) FROM t WHERE k < 500",
    "SELECT few, flag, count(*), count(k), sum(k - 400)::BIGINT, min(k), sum(share) FROM t GROUP BY 1, 2",
    "SELECT flag, sum(amount::DECIMAL(19, 2) * amount), sum(amount) FILTER (WHERE few = 1), max(note) FROM t GROUP BY 1",
    "SELECT k, count(*), sum(amount), min(day) FROM t GROUP BY 1 HAVING count(*) > 6",
    "SELECT kind, extract(year FROM day), count(*), sum(id)::BIGINT FROM t GROUP BY 1, 2",
    "SELECT note, count(*), min(sparse) FROM t GROUP BY 1",
    "SELECT count(*), sum(n)::BIGINT FROM (SELECT sparse, count(*) AS n FROM t GROUP BY 1)",
    "SELECT flag, count(DISTINCT k), count(DISTINCT kind), sum(k)::BIGINT FROM t GROUP BY 1",
    "SELECT x, count(*), sum(y)::BIGINT FROM (SELECT flag AS x, k AS y FROM t UNION ALL SELECT name, k FROM d) GROUP BY 1",
    "SELECT kind, count(*) FROM t WHERE (kind LIKE '%: 2_' OR kind IS NULL) AND NOT flag IN ('no') OR note LIKE '%r 450%' GROUP BY 1",
];

const JOINS: [&str; 12] = [
    "SELECT name, flag, count(*), sum(amount) FROM t JOIN d USING (k) WHERE g < 2 AND few > 0 GROUP BY 1, 2",
    "SELECT id, name FROM t JOIN d USING (sparse)",
    "SELECT id, name, kind FROM t JOIN d ON t.k = d.k AND few = g",
    "SELECT count(*), sum(a.id + b.id)::BIGINT FROM t a JOIN t b USING (hot) WHERE a.id < 30 OR a.id > 4990",
    "SELECT a.id, b.id FROM t a JOIN t b ON a.hot = b.hot AND a.few + 20 > b.id WHERE a.id % 100 < 2",
    "SELECT a.name, count(*), count(b.name) FROM d a JOIN t ON a.g = t.k LEFT JOIN d b ON b.g = t.few + 3 GROUP BY 1",
    "SELECT name, count(*), count(id) FROM d LEFT JOIN t ON t.k = d.k + 350 GROUP BY 1",
    "SELECT name, flag, count(*) FROM t FULL JOIN d ON t.k = d.k - 300 GROUP BY 1, 2",
    "SELECT id, k IN (SELECT k FROM d WHERE g = 1) FROM t WHERE NOT EXISTS (SELECT 1 FROM d WHERE d.k = t.id)",
    "SELECT k FROM d WHERE EXISTS (SELECT 1 FROM t WHERE t.hot = d.k AND t.few <> d.g)",
    "SELECT a.id, b.id FROM t a JOIN t b ON a.kind = b.kind AND a.amount = b.amount WHERE a.id < 100",
    "SELECT count(*), sum(a.k * b.k)::BIGINT FROM d a, d b WHERE a.k < b.g",
];

#[test]
fn aggregations() {
    agree(("CUDA_SIM_DEVICES", "1"), &AGGREGATIONS);
}

#[test]
fn joins() {
    agree(("CUDA_SIM_DEVICES", "1"), &JOINS);
}

/// Each device has dictionaries of its own.
#[test]
fn on_two_devices() {
    agree(
        ("CUDA_SIM_DEVICES", "2"),
        &[AGGREGATIONS[1], AGGREGATIONS[2], AGGREGATIONS[7], JOINS[0], JOINS[3], JOINS[10]],
    );
}

/// One query for each hand-written kernel in which blocks share memory.
#[test]
fn blocks_that_run_at_once_do_not_race() {
    let sorted = "SELECT id FROM (SELECT id FROM t ORDER BY k, id OFFSET 9) ORDER BY id DESC LIMIT 5";
    let queries = [AGGREGATIONS[1], AGGREGATIONS[2], AGGREGATIONS[5], JOINS[1], JOINS[4], JOINS[9], sorted];
    agree(("CUDA_SIM_TSAN", "1"), &queries);
}

#[test]
fn sorts() {
    let log = test_file();
    GPU.run_with(&[("SWATHE_GPU_TUNING", SMALL), ("CUDA_SIM_LOG", &log)], async |mode| {
        let folder = tempfile::tempdir().unwrap();
        let mut oracle = write_tables(folder.path());
        let session = cached(mode.builder().gpu_strict(true), folder.path()).await;
        for (order, kernel) in [
            ("k DESC NULLS LAST, amount, id", "move_by_digit"),
            ("few, k NULLS FIRST, -share, sparse DESC", "move_by_digit"),
            ("amount DESC, day LIMIT 40 OFFSET 3", "choose_rows"),
            ("k NULLS FIRST, id LIMIT 300", "choose_rows"),
            ("kind DESC NULLS LAST, id LIMIT 5", "choose_rows"),
            ("share DESC LIMIT 1", "choose_rows"),
            ("note, id", "merge_runs"),
        ] {
            std::fs::write(&log, "").unwrap();
            let sql = format!("SELECT id FROM t ORDER BY {order}");
            assert_eq!(rows(&execute(&session, &sql).await.unwrap().0), oracle.run(&sql).unwrap(), "{sql}");
            assert!(std::fs::read_to_string(&log).unwrap().contains(kernel), "{sql}");
        }
    });
}

/// `id` takes two bytes for each of 5,003 rows and `few` one, and each piece's column is padded to 16 bytes.
#[test]
fn only_the_columns_that_are_read_take_room_and_they_come_back_when_evicted() {
    let log = test_file();
    GPU.run_with(&[("CUDA_SIM_LOG", &log)], async |mode| {
        let folder = tempfile::tempdir().unwrap();
        let mut oracle = write_tables(folder.path());
        let session = cached(mode.builder(), folder.path()).await;
        let on_device = || logged(&log, "memory", 0).last().copied().unwrap_or(0);
        assert_eq!(on_device(), 0);
        for (column, total) in [("id", 10_006), ("few", 15_009), ("id", 15_009)] {
            query(&session, &format!("SELECT sum({column}) FROM t")).await;
            assert!((total..total + 6 * 16).contains(&on_device()), "{column}: {}", on_device());
        }

        let session = cached(mode.builder().gpu_strict(true).gpu_memory_limit(ByteSize::kb(90)), folder.path()).await;
        let sums = ["sparse", "share", "amount", "hot", "sparse"]
            .map(|column| format!("SELECT sum({column} * 0 + 1)::BIGINT, max({column}) FROM t"));
        for sql in &sums {
            assert!(execute(&session, sql).await.unwrap().1.gpu.bytes_in > 0, "{sql}");
            assert_eq!(query(&session, sql).await, oracle.query(sql), "{sql}");
        }
    });
}

/// Memory is short, so the rows come out in parts, and the device fails after some of them.
#[test]
fn the_cpu_goes_on_in_the_middle_of_a_piece() {
    GPU.run_with(&[("CUDA_SIM_FAIL_LAUNCH", "14")], async |mode| {
        let folder = tempfile::tempdir().unwrap();
        let mut oracle = write_tables(folder.path());
        let session = cached(mode.builder().gpu_memory_limit(ByteSize::kb(100)), folder.path()).await;
        let sql = "SELECT id, d.k FROM t JOIN d ON few = g AND d.k BETWEEN 0 AND 29";
        let (batches, metrics) = execute(&session, sql).await.unwrap();
        assert!(metrics.gpu_operators > 0 && metrics.fallbacks[0].contains("LAUNCH_FAILED"), "{metrics:?}");
        assert_eq!(sorted(rows(&batches)), oracle.query(sql));
    });
}
