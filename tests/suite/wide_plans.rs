//! Plans with many columns, steps or partitions. `benches/limits.py` measures how their time grows.

use crate::folder::Folder;
use crate::modes::{CLUSTER, LOCAL};

const COLUMNS: usize = 300;

fn each(count: usize, separator: &str, item: impl Fn(usize) -> String) -> String {
    (0..count).map(item).collect::<Vec<_>>().join(separator)
}

#[tokio::test]
async fn wide_tables_give_duckdbs_rows() {
    let folder = Folder::new(LOCAL).await;
    let column =
        |n: usize| format!("CAST(nullif(value * {n} % 11, 3) AS {}) AS c{n}", ["INT", "BIGINT", "DOUBLE"][n % 3]);
    folder
        .query(&format!("COPY (SELECT value AS id, {} FROM range(20)) TO '$DIR/t/'", each(COLUMNS, ", ", column)))
        .await;
    let all = |item: fn(usize) -> String| each(COLUMNS, ", ", item);
    let (sums, scaled) = (all(|n| format!("sum(c{n}) AS s{n}")), all(|n| format!("c{n} * 2 + c1 AS c{n}")));
    let mut oracle = folder.oracle();
    for sql in [
        format!("SELECT {sums} FROM t"),
        format!("SELECT s7, k FROM (SELECT c4 AS k, {sums} FROM t WHERE c2 > 1 GROUP BY 1) WHERE s9 > 2"),
        format!("SELECT count(*) FROM (SELECT {sums} FROM t)"),
        format!("SELECT {scaled} FROM (SELECT {scaled} FROM (SELECT {scaled} FROM t)) WHERE c5 > 20"),
        format!("SELECT c3 + c3, c8 FROM (SELECT id, {scaled} FROM t ORDER BY id DESC LIMIT 4 OFFSET 1)"),
        "SELECT * FROM t a JOIN t b USING (id) WHERE a.c1 = 5".into(),
        "SELECT * FROM t a, t b WHERE a.id = b.c1 AND b.c2 > 3".into(),
        "SELECT a.c7, b.* FROM t a FULL JOIN t b ON a.id = b.c4 + 12".into(),
        "SELECT * FROM t WHERE id IN (SELECT c1 FROM t) AND NOT EXISTS (SELECT 1 FROM t u WHERE u.c5 = t.id + 7)"
            .into(),
        "SELECT *, sum(c1) OVER (PARTITION BY c3 ORDER BY id) FROM t ORDER BY c2, id LIMIT 3".into(),
        "SELECT DISTINCT * FROM (SELECT * FROM t UNION ALL SELECT * FROM t)".into(),
    ] {
        assert_eq!(folder.query(&sql).await, oracle.query(&sql), "{}", &sql[..sql.len().min(80)]);
    }
    let plan = folder.explain(&format!("SELECT s7 FROM (SELECT c4, {sums} FROM t GROUP BY 1)")).await;
    assert!(plan.contains("projection=[c4, c7]"), "{plan}");
}

#[tokio::test]
async fn a_long_chain_of_cases_and_of_joins_comes_to_an_end() {
    // Each step takes 0 to 1, 1 to 3 and 2 to 1, modulo 3. So two steps add 3 to any value that is not 2 modulo 3.
    let case = "CASE WHEN x % 3 = 0 THEN x + 1 WHEN x % 3 = 1 THEN x + 2 ELSE x - 1 END";
    let chain = each(30, ", ", |n| format!("t{} AS (SELECT {case} AS x FROM t{n})", n + 1));
    for mode in [LOCAL, CLUSTER] {
        let folder = Folder::new(mode).await;
        folder.query("COPY (SELECT value * 3 AS x FROM range(10)) TO '$DIR/t0/'").await;
        assert_eq!(
            folder.query(&format!("WITH {chain} SELECT min(x), count(*) FROM t30 WHERE x > 50")).await,
            ["51 8"]
        );
    }
    let folder = Folder::new(LOCAL).await;
    folder.query("CREATE TABLE t AS SELECT value AS k FROM range(10)").await;
    let joins = each(135, " ", |n| format!("LEFT JOIN t j{n} ON j{n}.k = t.k + {}", n % 3));
    assert_eq!(folder.query(&format!("SELECT count(j0.k), count(j134.k) FROM t {joins}")).await, ["10 8"]);
}

#[tokio::test]
async fn small_partitions_are_merged() {
    let folder = Folder::with(CLUSTER.builder().partitions(2000)).await;
    let sql = "SELECT count(*), sum(n) FROM (SELECT a.value % 1000, count(*) AS n FROM range(5000) a JOIN range(5000) b USING (value) GROUP BY 1)";
    assert_eq!(folder.query(sql).await, ["1000 5000"]);
    let tasks: Vec<_> = folder.metrics(sql).await.stages.iter().map(|stage| stage.tasks).collect();
    assert!(tasks.iter().all(|tasks| *tasks <= 16), "{tasks:?}");
}
