//! Buckets, and shuffles that are left out. Random queries are compared with DuckDB's answers.

use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};
use swathe::ByteSize;

use crate::folder::Folder;
use crate::modes::{CLUSTER, GPU, GPU_CLUSTER, LOCAL, Mode};

/// Each has `k`, `j`, `s` and `v`.
async fn tables(mode: Mode) -> Folder {
    let folder = Folder::with(mode.builder().memory_limit(ByteSize::mb(200))).await;
    let layouts = [
        ("a", "BIGINT", "OPTIONS (bucket_by k, buckets 15)"),
        ("b", "INT", "PARTITIONED BY (j) OPTIONS (bucket_by k, buckets 30, sort_by v)"),
        ("c", "BIGINT", "OPTIONS (bucket_by k, buckets 4)"),
        ("d", "BIGINT", "OPTIONS (bucket_by 'k, s', buckets 6)"),
        ("e", "BIGINT", "OPTIONS (bucket_by s, buckets 2)"),
        ("p", "BIGINT", "OPTIONS (target_file_size '2KB')"),
    ];
    for (step, (name, key, layout)) in (3..).zip(layouts) {
        let rows = format!(
            "SELECT CAST(nullif(value * {step} % 211, 5) AS {key}) AS k, value % 2 AS j, nullif('s' || (value % 37), 's3') AS s, value AS v FROM range(400)"
        );
        folder.query(&format!("COPY ({rows}) TO '$DIR/{name}/' {layout}")).await;
    }
    folder
}

/// A query with the columns of the tables, and about as many rows.
fn relation(random: &mut TestRng, depth: usize) -> String {
    let mut pick = |choices: &[&'static str]| choices[random.next_u32() as usize % choices.len()];
    if depth == 0 {
        return format!(
            "(SELECT k, j, s, v FROM {}{})",
            pick(&["a", "a", "b", "b", "c", "d", "e", "p"]),
            pick(&["", "", " WHERE v % 3 > 0", " WHERE j = 1"])
        );
    }
    let on = pick(&[
        "x.k = y.k",
        "x.k = y.k",
        "x.k = y.k AND x.s = y.s",
        "x.j = y.j AND x.k = y.k",
        "x.s = y.s AND x.v = y.v",
        "x.k = y.v",
        "x.k IS NOT DISTINCT FROM y.k",
    ]);
    let (kind, side, keys) =
        (pick(&["", "", "LEFT", "RIGHT", "FULL"]), pick(&["x", "y"]), pick(&["k", "k, s", "s, j, k", "s"]));
    let template = pick(&[
        "SELECT @side.k, x.j, @side.s, (x.v + y.v) % 500 AS v FROM @x x @kind JOIN @y y ON @on",
        "SELECT @side.k, y.j, x.s, @side.v FROM @x x @kind JOIN @y y ON @on",
        "SELECT * FROM @x x WHERE EXISTS (SELECT 1 FROM @y y WHERE @on)",
        "SELECT * FROM @x x WHERE NOT EXISTS (SELECT 1 FROM @y y WHERE @on AND y.v > 200)",
        "SELECT k, max(j) AS j, min(s) AS s, count(DISTINCT v) AS v FROM @x x GROUP BY k",
        "SELECT k, j, s, count(*) AS v FROM @x x GROUP BY s, j, k",
        "SELECT k, 0 AS j, s, count(*) AS v FROM @x x GROUP BY GROUPING SETS ((k), (k, s), ())",
        "SELECT k, j, s, count(*) OVER (PARTITION BY @keys) AS v FROM @x x",
        "SELECT k, j, s, CAST(rank() OVER (PARTITION BY @keys ORDER BY v) AS BIGINT) AS v FROM @x x",
        "SELECT v AS k, j, s, k AS v FROM @x x",
        "SELECT CAST(k AS BIGINT) AS k, 0 AS j, min(s) AS s, count(*) AS v FROM @x x GROUP BY k UNION ALL SELECT k, 1, max(s), count(*) FROM @y y GROUP BY k",
    ]);
    let sql = template.replace("@side", side).replace("@kind", kind).replace("@on", on).replace("@keys", keys);
    let lower = random.next_u32() as usize % depth;
    format!("({})", sql.replace("@x", &relation(random, depth - 1)).replace("@y", &relation(random, lower)))
}

async fn random_queries(mode: Mode, count: usize) {
    let (folder, mut random) = (tables(mode).await, TestRng::deterministic_rng(RngAlgorithm::ChaCha));
    let (mut oracle, mut avoided, mut moved) = (folder.oracle(), 0, 0);
    let count = std::env::var("PROPTEST_CASES").map_or(count, |cases| cases.parse().unwrap());
    for case in 0..count {
        let sql = format!(
            "SELECT k, count(*), sum(v), sum(j), max(s) FROM {} z GROUP BY k",
            relation(&mut random, 1 + case % 3)
        );
        let plan = folder.explain(&sql).await;
        assert_eq!(folder.query(&sql).await, oracle.query(&sql), "{sql}\n{plan}");
        assert!(!plan.contains("Not on the cluster"), "{sql}\n{plan}");
        avoided += usize::from(plan.contains("shuffle avoided"));
        moved += usize::from(plan.contains("to meet the rows"));
    }
    assert!(mode.gpu || (avoided > count / 3 && (moved > 0 || !mode.cluster)), "{avoided} and {moved} of {count}");
}

#[tokio::test]
async fn random_queries_over_buckets_agree_with_duckdb() {
    random_queries(LOCAL, 90).await;
}

#[tokio::test]
async fn and_on_a_cluster() {
    random_queries(CLUSTER, 60).await;
}

#[test]
fn and_on_a_cluster_with_gpus() {
    GPU_CLUSTER.run(async |mode| random_queries(mode, 4).await);
}

/// The first aggregation of a `count(DISTINCT)` has one key more than the second.
#[tokio::test]
async fn a_shuffle_by_more_keys_than_were_planned_is_not_taken_for_the_planned_one() {
    for mode in [LOCAL, CLUSTER] {
        let folder = tables(mode).await;
        for table in ["a", "c", "d"] {
            let sql = format!(
                "SELECT x.k, x.s, count(DISTINCT y.v) FROM (SELECT * FROM c WHERE v < 9) y JOIN (SELECT DISTINCT k, s FROM {table}) x ON x.k < y.k GROUP BY 1, 2"
            );
            assert_eq!(folder.query(&sql).await, folder.oracle().query(&sql), "{}", folder.explain(&sql).await);
        }
    }
}

#[test]
fn a_bucketed_join_and_a_sorted_write_fall_back_nowhere_on_a_gpu() {
    GPU.run(async |mode| {
        let folder = tables(mode).await;
        let sql = "SELECT a.k, sum(b.v) FROM a JOIN b ON a.k = b.k GROUP BY 1";
        assert_eq!(folder.query(sql).await, folder.oracle().query(sql));
        assert!(folder.metrics(sql).await.fallbacks.is_empty());
        assert!(
            folder
                .metrics("COPY a TO '$DIR/t/' OPTIONS (bucket_by k, buckets 2, sort_by 'v DESC')")
                .await
                .fallbacks
                .is_empty()
        );
        let on_cpu = LOCAL.session(folder.path()).await;
        assert_eq!(crate::rows::query(&on_cpu, "SELECT v FROM t ORDER BY v DESC LIMIT 3").await, ["397", "398", "399"]);
    });
}

#[tokio::test]
async fn work_on_the_bucket_key_moves_no_rows() {
    let queries = [
        "SELECT a.k, b.v FROM a JOIN b ON a.k = b.k",
        "SELECT a.k, count(b.v) FROM a LEFT JOIN b ON a.k = b.k AND a.s = b.s GROUP BY a.k",
        "SELECT x.id, y.v FROM (SELECT k AS id, count(*) FROM a GROUP BY k) x FULL JOIN b y ON x.id = y.k",
        "SELECT k, s, count(DISTINCT v) FROM c GROUP BY s, k",
        "SELECT v, sum(v) OVER (PARTITION BY s, k) FROM d",
    ];
    for mode in [LOCAL, CLUSTER] {
        let folder = tables(mode).await;
        folder.query("INSERT INTO a SELECT * FROM p").await;
        let mut oracle = folder.oracle();
        for sql in queries {
            let plan = folder.explain(sql).await;
            assert!(
                plan.contains("shuffle avoided: stored in")
                    && !plan.contains("Hash([")
                    && !plan.contains("CollectLeft"),
                "{plan}"
            );
            assert_eq!(folder.metrics(sql).await.shuffle_bytes, 0);
            assert_eq!(folder.query(sql).await, oracle.query(sql), "{sql}");
        }

        // Another tool's file has rows of every bucket, under whatever name.
        let name = folder.files("a/*b00001.parquet").remove(0).replace("-0", "-9");
        folder.query(&format!("COPY (SELECT * FROM p) TO '$DIR/{name}'")).await;
        assert!(!folder.explain(queries[1]).await.contains("stored in 15"));
        assert_eq!(folder.query(queries[1]).await, oracle.query(queries[1]));
    }
}

#[tokio::test]
async fn only_the_side_without_buckets_moves_and_no_key_is_shuffled_twice() {
    // Too many rows for a broadcast under the memory limit.
    let many = |name: &str| format!("(SELECT value AS {name}, 'x' AS s FROM range(1100000))");
    for mode in [LOCAL, CLUSTER] {
        let folder = tables(mode).await;
        folder.query(&format!("COPY {} TO '$DIR/large/' OPTIONS (bucket_by k, buckets 7)", many("k"))).await;
        folder.query(&format!("COPY {} TO '$DIR/plain/' OPTIONS (target_file_size '2MB')", many("n"))).await;
        let sql =
            "SELECT count(large.s || t), sum(k) FROM large JOIN (SELECT n + 1099990 AS n, s AS t FROM plain) ON k = n";
        let plan = folder.explain(sql).await;
        assert!(plan.contains("shuffle avoided: stored in 7 buckets") && plan.contains("to meet the rows"), "{plan}");
        assert_eq!(plan.matches("Hash([").count(), 1, "{plan}");
        assert_eq!(folder.query(sql).await, ["10 10999945"]);

        let sql = "SELECT id, n, count(*) OVER (PARTITION BY n, id) FROM (SELECT id, n, count(*) FROM (SELECT k AS id, count(*) AS n FROM p GROUP BY k) GROUP BY n, id)";
        let plan = folder.explain(sql).await;
        assert!(
            plan.matches("Hash([").count() == 1 && plan.contains("shuffle avoided: already shuffled by (k)"),
            "{plan}"
        );
        assert_eq!(folder.query(sql).await, folder.oracle().query(sql));
    }
}

/// The hashes are the examples in Appendix B of the Apache Iceberg specification.
#[tokio::test]
async fn buckets_are_those_of_icebergs_transform() {
    let cases: [(&str, i32); 8] = [
        ("CAST(34 AS INT)", 2017239379),
        ("CAST(34 AS BIGINT)", 2017239379),
        ("CAST(14.20 AS DECIMAL(9, 2))", -500754589),
        ("DATE '2017-11-16'", -653330422),
        ("TIMESTAMP '2017-11-16T22:31:08'", -2047944441),
        ("'iceberg'", 1210000089),
        ("X'00010203'", -188683207),
        ("CAST(NULL AS INT)", 0),
    ];
    let folder = Folder::new(LOCAL).await;
    let pair = ("34 AS j, 'iceberg'", 2017239379_i32.wrapping_mul(31).wrapping_add(1210000089));
    for (value, hash) in cases.into_iter().chain([pair]) {
        let keys = if value == pair.0 { "j, k" } else { "k" };
        folder
            .query(&format!(
                "COPY (SELECT {value} AS k) TO '$DIR/t/' OPTIONS (mode overwrite, bucket_by '{keys}', buckets 65521)"
            ))
            .await;
        assert_eq!(folder.files(&format!("t/*-b{:05}.parquet", (hash & i32::MAX) % 65521)).len(), 1, "{value}");
    }
}

/// Which thread would take which file is down to chance, so it is tried many times.
#[tokio::test(flavor = "multi_thread")]
async fn a_limit_over_sorted_files_keeps_each_file_in_its_own_partition() {
    let folder = Folder::new(LOCAL).await;
    let options = "OPTIONS ('bucket_by' 'id', 'buckets' '4', 'sort_by' 'id')";
    folder.query(&format!("COPY (SELECT CAST(value AS INT) AS id FROM range(12)) TO '$DIR/t/' {options}")).await;
    let sql = "SELECT sum(id) FROM (SELECT 0 AS id UNION (SELECT CAST(id AS BIGINT) FROM t ORDER BY 1 LIMIT 5))";
    for _ in 0..30 {
        assert_eq!(folder.query(sql).await, ["10"]);
    }
}
