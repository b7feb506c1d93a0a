//! Groups, window partitions, rows and tables that are far larger than the memory limit, against DuckDB.

use swathe::ByteSize;

use crate::folder::Folder;
use crate::modes::{CLUSTER, LOCAL, Mode};
use crate::rows::{execute, rows, sorted};

/// `big` makes one large group and many small ones. `tie` has long runs of peers.
const TABLE: &str = "COPY (
    SELECT value AS id, CASE WHEN value % 10 > 0 THEN 0 ELSE value % 700 END AS big, value % 3 AS tie,
           nullif(value * 7919 % 30011, 5) AS n, CAST(value * 31 % 9973 AS DOUBLE) / 4 AS x,
           CASE WHEN value BETWEEN 900 AND 39000 THEN 'a text of some length ' || CAST(value % 25000 AS VARCHAR) END AS text
    FROM range(40000)) TO '$DIR/t/'";

async fn small_memory(mode: Mode) -> Folder {
    let folder = Folder::with(mode.builder().threads(1).memory_limit(ByteSize::mb(2))).await;
    folder.query(TABLE).await;
    folder
}

async fn spill_and_agree(mode: Mode, queries: impl IntoIterator<Item = String>) {
    let folder = small_memory(mode).await;
    let mut oracle = folder.oracle();
    for sql in queries {
        let (batches, metrics) = execute(&folder.session, &sql).await.unwrap_or_else(|error| panic!("{sql}: {error}"));
        assert_eq!(sorted(rows(&batches)), oracle.query(&sql.replace("percentile_cont", "quantile_cont")), "{sql}");
        assert!(metrics.spill_bytes > 0, "{sql}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn distinct_aggregates_and_percentiles_of_a_large_group() {
    let calls = [
        "count(DISTINCT text), count(DISTINCT n), sum(DISTINCT n), avg(DISTINCT x), max(id), median(n * 2)",
        "median(x), median(DISTINCT x), percentile_cont(x, 0.3), count(DISTINCT text) FILTER (WHERE tie > 0), count(*)",
    ];
    let queries = calls
        .iter()
        .flat_map(|calls| [format!("SELECT {calls} FROM t"), format!("SELECT big, {calls} FROM t GROUP BY 1")]);
    for mode in [LOCAL, CLUSTER] {
        spill_and_agree(mode, queries.clone()).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn lists_and_joined_texts_of_many_groups() {
    let calls = [
        "string_agg(text, '|' ORDER BY x DESC, id), array_to_string(array_agg(n ORDER BY id DESC), ' ')",
        "string_agg(DISTINCT text, '' ORDER BY text) FILTER (WHERE tie <> 1), array_length(array_agg(text))",
    ];
    for mode in [LOCAL, CLUSTER] {
        spill_and_agree(mode, calls.map(|calls| format!("SELECT id % 5000, {calls} FROM t GROUP BY 1"))).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn windows_over_a_large_partition() {
    let whole = "ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING";
    let calls = [
        "sum(n) OVER (PARTITION BY big), median(x) OVER (PARTITION BY big), count(DISTINCT text) OVER (PARTITION BY big)".into(),
        "cume_dist() OVER (PARTITION BY big ORDER BY tie), percent_rank() OVER (PARTITION BY big ORDER BY tie)".into(),
        "ntile(7) OVER w, lag(n, 2) OVER w, sum(n) OVER (w ROWS BETWEEN 2 PRECEDING AND UNBOUNDED FOLLOWING)".into(),
        format!("first_value(text IGNORE NULLS) OVER (w {whole}), last_value(n) OVER (w {whole}), nth_value(x, 700) OVER (w {whole})"),
        "sum(n) OVER (PARTITION BY big ORDER BY tie), max(text) OVER (PARTITION BY big ORDER BY tie)".into(),
    ];
    let query = |calls: String| format!("SELECT id, {calls} FROM t WINDOW w AS (PARTITION BY big ORDER BY id)");
    spill_and_agree(LOCAL, calls.map(query)).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_top_k_that_does_not_fit_spills() {
    let top = "SELECT count(text), sum(id), max(x) FROM (SELECT * FROM t ORDER BY x, id LIMIT 35000)";
    spill_and_agree(LOCAL, [top.to_string()]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_table_in_memory_spills_and_can_still_be_changed() {
    for mode in [LOCAL, CLUSTER] {
        let folder = small_memory(mode).await;
        let mut oracle = folder.oracle();
        for change in [
            "CREATE TABLE m AS SELECT * FROM t",
            "INSERT INTO m SELECT * FROM t WHERE tie = 0",
            "UPDATE m SET n = n + 1 WHERE tie = 1",
            "DELETE FROM m WHERE id % 7 = 0",
        ] {
            assert!(folder.metrics(change).await.spill_bytes > 0, "{change}");
            oracle.query(change);
        }
        let totals = "SELECT tie, count(*), sum(n), max(text) FROM m GROUP BY 1";
        assert_eq!(folder.query(totals).await, oracle.query(totals));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn long_texts_come_in_short_batches() {
    for mode in [LOCAL, CLUSTER] {
        let folder = Folder::with(mode.builder().threads(1).memory_limit(ByteSize::mb(24))).await;
        let texts = "SELECT value AS id, repeat(md5(CAST(value % 500 AS VARCHAR)), 2048) AS text FROM range(600)";
        folder.query(&format!("COPY ({texts}) TO '$DIR/t/'")).await;
        for (sql, count) in [
            (texts, 600),
            ("SELECT * FROM t WHERE id % 2 = 0", 300),
            ("SELECT DISTINCT text FROM t", 500),
            ("SELECT * FROM t ORDER BY text", 600),
            ("SELECT b.text FROM t a JOIN t b ON a.id = b.id + 1", 599),
        ] {
            let batches = execute(&folder.session, sql).await.unwrap_or_else(|error| panic!("{sql}: {error}")).0;
            let lengths: Vec<_> = batches.iter().map(|batch| batch.num_rows()).collect();
            // A batch may take 1 MB, which is 15 of these rows. The first that is computed has 64.
            assert!(
                lengths.iter().sum::<usize>() == count && lengths.iter().all(|rows| *rows <= 64),
                "{sql}: {lengths:?}"
            );
        }
    }
}
