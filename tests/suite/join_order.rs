//! The order of joins, and the keys that they hand to scans.

use std::path::Path;

use crate::binary::tpch_data;
use crate::modes::{CLUSTER, LOCAL};
use crate::oracle::Oracle;
use crate::rows::{execute, explain, query};

/// The tables that a plan scans, from its first build side to its last probe side.
fn scanned(plan: &str) -> Vec<&str> {
    let scans = plan.lines().filter(|line| line.contains("DataSourceExec"));
    scans.filter_map(|line| line.split("projection=[").nth(1)?.split('_').next()).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn the_order_of_a_from_list_makes_no_difference() {
    let (session, mut oracle) = (LOCAL.session(tpch_data()).await, Oracle::start(tpch_data()));
    let mut tables = ["lineitem", "orders", "customer", "nation", "part"];
    let mut orders = Vec::new();
    for turn in 0..10 {
        tables.rotate_left(1);
        tables.swap(0, turn % 5);
        let sql = format!(
            "SELECT count(*), sum(l_quantity) FROM {} WHERE l_orderkey = o_orderkey AND o_custkey = c_custkey
             AND c_nationkey = n_nationkey AND l_partkey = p_partkey AND n_name = 'PERU' AND p_size < 45",
            tables.join(", ")
        );
        assert_eq!(query(&session, &sql).await, oracle.query(&sql));
        orders.push(scanned(&explain(&session, &sql).await).join(" "));
    }
    orders.dedup();
    assert!(orders.len() == 1 && orders[0].contains("n c o l"), "{orders:?}");
}

#[tokio::test(flavor = "multi_thread")]
async fn neighbours_that_share_no_key_are_not_multiplied() {
    let (session, mut oracle) = (LOCAL.session(tpch_data()).await, Oracle::start(tpch_data()));
    let keys = "p_partkey = ps_partkey AND s_suppkey = ps_suppkey AND p_size < 9";
    let cheapest = "ps_supplycost = (SELECT min(ps_supplycost) FROM partsupp i WHERE i.ps_partkey = p_partkey)";
    let exists = "EXISTS (SELECT 1 FROM lineitem WHERE l_partkey = p_partkey AND l_suppkey <> s_suppkey)";
    for (tables, condition, products) in [
        ("part, supplier, partsupp", cheapest, 0),
        ("supplier, part, partsupp", exists, 0),
        ("part, supplier, partsupp", &format!("p_size > s_nationkey AND {exists}"), 0),
        ("region, part, supplier, partsupp", exists, 1),
        ("part, region, supplier, partsupp", &format!("r_regionkey > p_size AND {cheapest}"), 1),
    ] {
        let sql = format!("SELECT count(*), sum(s_acctbal), max(p_name) FROM {tables} WHERE {keys} AND {condition}");
        assert_eq!(query(&session, &sql).await, oracle.query(&sql), "{sql}");
        let plan = explain(&session, &sql).await;
        assert_eq!(plan.matches("CrossJoinExec").count() + plan.matches("NestedLoop").count(), products, "{plan}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn more_tables_than_can_be_weighed_are_joined_rightly() {
    let (session, mut oracle) = (LOCAL.session(tpch_data()).await, Oracle::start(tpch_data()));
    for count in [14, 70] {
        let joins: String = (1..count)
            .map(|n| format!(" JOIN nation n{n} ON n{n}.n_nationkey = n{}.n_nationkey % 24 + 1", n / 2))
            .collect();
        let sql = format!("SELECT n0.n_name, n{}.n_name FROM nation n0{joins} WHERE n5.n_regionkey < 3", count - 1);
        assert_eq!(query(&session, &sql).await, oracle.query(&sql));
    }
    for count in 63..=65 {
        let joins: String =
            (1..count).map(|n| format!(" JOIN region r{n} ON r{n}.r_regionkey = r{}.r_regionkey", n - 1)).collect();
        let sql = format!("SELECT sum(r0.r_regionkey + r{}.r_regionkey) FROM region r0{joins}", count - 1);
        assert_eq!(query(&session, &sql).await, ["20"]);
    }
}

/// The rows that the scan of `fact` gave.
async fn rows_read(session: &swathe::Session, sql: &str) -> usize {
    let plan = explain(session, &format!("ANALYZE {sql}")).await;
    let scan = plan.lines().find(|line| line.contains("/fact/")).expect(&plan);
    scan.rsplit("(rows=").next().unwrap().split(',').next().unwrap().parse().expect(&plan)
}

fn star(folder: &Path) -> Oracle {
    let mut oracle = Oracle::start(folder);
    let tables = [
        ("fact", "SELECT range // 10 AS item, range % 7 AS n FROM range(200000)"),
        ("item", "SELECT range AS item, range % 100 AS kind FROM range(20000)"),
        ("kind", "SELECT range AS kind, 'kind ' || range AS name FROM range(100)"),
    ];
    for (table, rows) in tables {
        for half in 0..2 {
            let file = folder.join(format!("{table}/{half}.parquet"));
            let rows = format!("SELECT * FROM ({rows}) t WHERE hash(t) % 2 = {half}");
            oracle.query(&format!("COPY ({rows}) TO '{}'", file.display()));
        }
    }
    Oracle::start(folder)
}

#[tokio::test(flavor = "multi_thread")]
async fn keys_reach_a_scan_through_joins_and_groups() {
    let folder = tempfile::tempdir().unwrap();
    let (mut oracle, session) = (star(folder.path()), LOCAL.session(folder.path()).await);
    let chosen = "JOIN item USING (item) JOIN kind USING (kind) WHERE name = 'kind 7'";
    for fact in ["fact", "(SELECT item, CAST(sum(n) AS BIGINT) AS n FROM fact GROUP BY item) f"] {
        let sql = format!("SELECT count(*), max(n) FROM {fact} {chosen}");
        assert_eq!(query(&session, &sql).await, oracle.query(&sql));
        assert_eq!(rows_read(&session, &sql).await, 2000);
    }
    let sql = format!("SELECT count(*) FROM (SELECT * FROM fact ORDER BY item DESC LIMIT 50000) f {chosen}");
    assert_eq!(query(&session, &sql).await, ["500"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn keys_thin_out_what_a_cluster_shuffles() {
    let folder = tempfile::tempdir().unwrap();
    let (mut oracle, session) = (star(folder.path()), CLUSTER.session(folder.path()).await);
    let sums = "(SELECT item, CAST(sum(n) AS BIGINT) AS n FROM fact GROUP BY item) f";
    for rest in [
        format!("JOIN {sums} USING (item) WHERE"),
        "i WHERE item % 20 < (SELECT avg(n) FROM fact WHERE fact.item = i.item) AND".into(),
        format!("i WHERE NOT EXISTS (SELECT 1 FROM {sums} WHERE f.item = i.item AND f.n > i.item % 90) AND"),
    ] {
        let sql = format!("SELECT count(*), max(item) FROM item {rest} kind = 7");
        assert_eq!(query(&session, &sql).await, oracle.query(&sql), "{sql}");
        let stages = execute(&session, &sql).await.unwrap().1.stages;
        assert!(stages.iter().all(|stage| stage.rows <= 1000), "{sql}: {stages:?}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_small_side_is_broadcast_even_if_its_own_rows_are_the_result() {
    let folder = tempfile::tempdir().unwrap();
    let (mut oracle, session) = (star(folder.path()), CLUSTER.session(folder.path()).await);
    // Its rows repeat, some keys are NULL or beyond the fact table's, and the matches of a key are in both files.
    let small = "(SELECT nullif(kind % 40 * 700, 1400) AS item, kind % 20 AS n, name LIKE '%1' AS odd FROM kind) k";
    for (not, also) in [("", ""), ("NOT", ""), ("", "AND f.n > k.n"), ("NOT", "AND f.n = k.n + 1")] {
        for columns in ["*", "odd, n", "count(*)"] {
            let test = format!("{not} EXISTS (SELECT 1 FROM fact f WHERE f.item = k.item {also})");
            let sql = format!("SELECT {columns} FROM {small} WHERE {test}");
            assert_eq!(query(&session, &sql).await, oracle.query(&sql), "{sql}");
            let stages = execute(&session, &sql).await.unwrap().1.stages;
            assert!(stages.iter().all(|stage| stage.rows <= 1000), "{sql}: {stages:?}");
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn groups_that_a_subquery_has_made_are_not_made_again() {
    let folder = tempfile::tempdir().unwrap();
    let mut oracle = star(folder.path());
    let sums = |of: &str| format!("(SELECT item, CAST(sum({of}) AS BIGINT) AS n FROM fact GROUP BY item) f");
    let best = |own, others| format!("SELECT * FROM {} WHERE n >= (SELECT max(n) FROM {})", sums(own), sums(others));
    for memory in [swathe::ByteSize::gb(1), swathe::ByteSize::kb(200)] {
        let session = LOCAL.builder().data(folder.path()).memory_limit(memory).build().await.unwrap();
        for (sql, is_shared) in [(best("n", "n"), true), (best("n + 1", "n"), false)] {
            assert_eq!(query(&session, &sql).await, oracle.query(&sql));
            let plan = explain(&session, &sql).await;
            assert_eq!(plan.contains("computed once for all readers"), is_shared, "{plan}");
        }
    }
}
