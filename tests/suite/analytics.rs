//! Sorts, windows, range joins, rollups and shared subplans against DuckDB, on random queries over a table that fills
//! many batches. Each runs with ample memory, in short batches, spilled, or on workers.

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use swathe::{ByteSize, Session};

use crate::folder::Folder;
use crate::modes::{CLUSTER, LOCAL};
use crate::rows::{cases, execute, explain, rows};

/// `h` is a scrambled number. Sums of `x` are exact, and `skewed` has one value in about half of the rows.
const TABLE: &str = "
    SELECT id, nullif(h % 7, 3) AS few, CASE WHEN h % 2 = 0 THEN 0 ELSE h % 301 * 30000000000000000 END AS skewed,
        CAST(nullif(h % 500, 9) - 100 AS INT) AS n, CAST(nullif(h % 64, 1) AS DOUBLE) / 4 - 3 AS x,
        CAST(nullif(h % 999, 2) AS DECIMAL(9, 2)) AS price, nullif(h % 5, 0) > 2 AS flag,
        nullif(substr('abcabxbcaxxa', CAST(h % 12 + 1 AS INT), CAST(h % 4 AS INT)), 'x') AS word,
        CASE WHEN h % 13 > 0 THEN 'https://site.example/' || repeat('é/', CAST(h % 4 AS INT)) || (h % 40) END AS url,
        TIMESTAMP '1969-12-20' + to_seconds(nullif(id * 600 + h % 4000, 0)) AS t,
        DATE '2024-01-01' + CAST(nullif(h % 90, 5) AS INT) AS day
    FROM (SELECT id, (id * id * 7919 + 17) % 1000003 AS h FROM range($ROWS) ids (id))";
const KEYS: &[&str] = &["few", "skewed", "n", "x", "price", "flag", "word", "url", "t", "day", "n % 3"];
const PARTITIONS: &[&str] = &["few", "skewed", "word, flag", "url", "id % 900", "x"];

struct Draws(StdRng);

impl Draws {
    fn of(&mut self, choices: &[&'static str]) -> &'static str {
        choices.choose(&mut self.0).unwrap()
    }

    fn some(&mut self, choices: &[&'static str], most: usize) -> Vec<&'static str> {
        let count = self.0.random_range(1..=most);
        choices.choose_multiple(&mut self.0, count).copied().collect()
    }

    fn directed(&mut self, key: &str) -> String {
        format!("{key} {} NULLS {}", self.of(&["ASC", "DESC"]), self.of(&["FIRST", "LAST"]))
    }

    fn order(&mut self, most: usize) -> String {
        self.some(KEYS, most).into_iter().map(|key| self.directed(key)).collect::<Vec<_>>().join(", ")
    }

    fn frame(&mut self, near: &str, far: &str) -> String {
        let bounds = [
            "UNBOUNDED PRECEDING".into(),
            format!("{far} PRECEDING"),
            format!("{near} PRECEDING"),
            "CURRENT ROW".into(),
            format!("{near} FOLLOWING"),
            format!("{far} FOLLOWING"),
            "UNBOUNDED FOLLOWING".into(),
        ];
        let start = self.0.random_range(0..6);
        format!("BETWEEN {} AND {}", bounds[start], bounds[self.0.random_range(start.max(1)..7)])
    }
}

/// Each query must order its rows fully. The plan of at least one must have each of `expected` in it.
async fn compare(table_rows: usize, queries: usize, expected: &[&str], mut make: impl FnMut(&mut Draws) -> String) {
    let folder = Folder::new(LOCAL).await;
    let (data, mut oracle) = (folder.path(), folder.oracle());
    std::fs::create_dir(data.join("e")).unwrap();
    let table = TABLE.replace("$ROWS", &table_rows.to_string());
    oracle.query(&format!("COPY ({table}) TO '{}/e/0.parquet' (ROW_GROUP_SIZE 2048)", data.display()));
    let limited = |megabytes| LOCAL.builder().threads(2).partitions(2).memory_limit(ByteSize::mb(megabytes));
    let mut sessions = Vec::<Session>::new();
    for builder in [LOCAL.builder(), limited(14), limited(2), CLUSTER.builder()] {
        sessions.push(builder.data(data).build().await.unwrap());
    }
    let (mut draws, mut plans) = (Draws(StdRng::seed_from_u64(19)), String::new());
    for case in 0..cases(queries) {
        let (sql, session) = (make(&mut draws), &sessions[case % sessions.len()]);
        let (found, right) = (rows(&execute(session, &sql).await.expect(&sql).0), oracle.run(&sql).expect(&sql));
        let first = found.iter().zip(&right).find(|(found, right)| found != right);
        assert!(found == right, "case {case}, {} rows for {}, {first:?}: {sql}", found.len(), right.len());
        if !expected.iter().all(|text| plans.contains(text)) {
            plans += &explain(session, &sql).await;
        }
    }
    expected.iter().for_each(|text| assert!(plans.contains(text), "no plan has {text}"));
}

#[tokio::test(flavor = "multi_thread")]
async fn sorts() {
    compare(12_000, 20, &[], |draws| {
        let limit = draws.of(&["", "", "LIMIT 7", "LIMIT 900 OFFSET 40"]);
        format!("SELECT id, url FROM e ORDER BY {}, {} {limit}", draws.order(3), draws.directed("id"))
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn large_offsets() {
    compare(150_000, 4, &[], |draws| format!("SELECT id FROM e ORDER BY {}, id LIMIT 5 OFFSET 20000", draws.order(2)))
        .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn windows_by_position() {
    const FUNCTIONS: &[&str] = &[
        "lag(url)",
        "lead(n, 3, -1)",
        "lag(price, -2)",
        "ntile(7)",
        "row_number()",
        "first_value(word)",
        "last_value(n IGNORE NULLS)",
        "nth_value(day, 3)",
        "count(x)",
        "sum(n)",
        "sum(price)",
        "sum(x)",
        "avg(x)",
        "min(url)",
        "max(x)",
    ];
    compare(3000, 32, &[], |draws| {
        let (order, frame) = (draws.order(1), draws.frame("1", "9"));
        let window = format!("(PARTITION BY {} ORDER BY {order}, id ROWS {frame})", draws.of(PARTITIONS));
        let columns: String = draws.some(FUNCTIONS, 3).iter().map(|one| format!(", {one} OVER {window}")).collect();
        // The opposite order shares the sort, with its function reversed.
        let (key, function) = (draws.of(PARTITIONS), draws.of(&FUNCTIONS[..3]));
        let opposed = ["ASC NULLS LAST", "DESC NULLS FIRST"]
            .map(|way| format!("{function} OVER (PARTITION BY {key} ORDER BY id {way})"));
        format!("SELECT id{columns}, {} FROM e ORDER BY id", opposed.join(", "))
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn windows_by_value() {
    const FUNCTIONS: &[&str] =
        &["count(*)", "sum(price)", "avg(x)", "max(n)", "min(word)", "rank()", "dense_rank()", "cume_dist()"];
    const FRAMES: &[[&str; 4]] = &[
        ["n", "RANGE", "2", "40"],
        ["price", "RANGE", "1", "90"],
        ["t", "RANGE", "INTERVAL '90 minutes'", "INTERVAL '1 day'"],
        ["day", "RANGE", "INTERVAL '1 day'", "INTERVAL '7 days'"],
        ["word", "GROUPS", "1", "2"],
    ];
    compare(3000, 32, &[], |draws| {
        let [key, units, near, far] = FRAMES.choose(&mut draws.0).unwrap();
        let (order, frame) = (draws.directed(key), draws.frame(near, far));
        let window = format!("(PARTITION BY {} ORDER BY {order} {units} {frame})", draws.of(PARTITIONS));
        let columns: String = draws.some(FUNCTIONS, 3).iter().map(|one| format!(", {one} OVER {window}")).collect();
        format!("SELECT id{columns} FROM e ORDER BY id")
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn first_ranks() {
    compare(12_000, 24, &["RankLimitExec"], |draws| {
        let (function, tie) = [("row_number", ", id"), ("rank", ""), ("dense_rank", "")][draws.0.random_range(0..3)];
        let by =
            if draws.0.random_bool(0.8) { format!("PARTITION BY {}", draws.of(PARTITIONS)) } else { String::new() };
        let ranked = format!("SELECT id, url, {function}() OVER ({by} ORDER BY {}{tie}) AS r FROM e", draws.order(2));
        format!("SELECT * FROM ({ranked}) WHERE r {} ORDER BY id", draws.of(&["= 1", "<= 3", "< 20", "= 2"]))
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn aggregates_of_whole_windows() {
    const FUNCTIONS: &[&str] = &["count(*)", "sum(price)", "avg(x)", "max(url)", "sum(n) FILTER (WHERE flag)"];
    compare(3000, 12, &["__window"], |draws| {
        let mut column = || format!("{} OVER (PARTITION BY {})", draws.of(FUNCTIONS), draws.of(PARTITIONS));
        format!("SELECT id, {}, {}, min(n) OVER () FROM e WHERE n <> 7 ORDER BY id", column(), column())
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn range_joins() {
    const CONDITIONS: &[&str] = &[
        "a.t BETWEEN b.t AND b.t + INTERVAL '2 hours'",
        "a.n < b.n AND a.n + 2 >= b.n",
        "a.n <= b.n + b.few AND b.n <= a.n + a.few",
        "a.id BETWEEN b.id AND CASE WHEN b.id = 40 THEN 9999 ELSE b.id + 3 END",
        "a.few = b.few AND a.day > b.day AND a.day < b.day + 3",
        "a.word IS NOT DISTINCT FROM b.word AND a.x > b.x + 12",
        "a.url < b.url AND a.price > b.price + 900",
    ];
    compare(2000, 28, &["searches_ranges"], |draws| {
        let (on, other) = (draws.of(CONDITIONS), "(SELECT * FROM e WHERE id % 5 = 0) b");
        match draws.of(&["INNER", "LEFT", "RIGHT", "FULL", "EXISTS", "NOT EXISTS"]) {
            test if test.ends_with("EXISTS") => {
                format!("SELECT id FROM e a WHERE {test} (SELECT 1 FROM {other} WHERE {on}) ORDER BY id")
            }
            kind => {
                format!("SELECT a.id, count(*), sum(b.id) FROM e a {kind} JOIN {other} ON {on} GROUP BY 1 ORDER BY 1")
            }
        }
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn groupings() {
    const BY: &[&str] = &[
        "few",
        "skewed",
        "x",
        "flag",
        "word",
        "url",
        "price",
        "upper(replace(url, 'é', '')) || '!'",
        "CAST(t AS DATE)",
        "CAST(extract(hour FROM t) AS INT)",
        "CAST(date_trunc('week', t) AS DATE)",
        "CAST(extract(month FROM day) AS INT)",
    ];
    const CALLS: &[&str] = &[
        "count(*)",
        "sum(price)",
        "avg(n)",
        "round(CAST(avg(price) AS DOUBLE) / 7.01)",
        "max(url)",
        "min(word) FILTER (WHERE flag)",
        "count(DISTINCT skewed)",
        "count(DISTINCT url) FILTER (WHERE n > 0)",
        "sum(DISTINCT x)",
        "sum(n * 2) FILTER (WHERE x > 0)",
    ];
    compare(5000, 40, &["__distinct", "partial"], |draws| {
        let (keys, calls) = (draws.some(BY, 3), draws.some(CALLS, 4));
        let order: Vec<_> = (1..=keys.len() + calls.len()).map(|at| format!("{at} NULLS LAST")).collect();
        let (keys, calls, order) = (keys.join(", "), calls.join(", "), order.join(", "));
        let by = draws.of(&["$", "$", "ROLLUP ($)", "CUBE ($)"]).replace('$', &keys);
        format!("SELECT {keys}, {calls} FROM e GROUP BY {by} ORDER BY {order}")
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn long_rollups() {
    const BY: &[&str] = &["few", "flag", "word", "n % 3", "x", "url"];
    const CALLS: &[&str] = &["count(*)", "sum(price)", "avg(x)", "max(url)", "count(n) FILTER (WHERE flag)"];
    compare(1000, 12, &["computed once"], |draws| {
        let count = draws.0.random_range(4..=6);
        let keys = Vec::from_iter(BY.choose_multiple(&mut draws.0, count).copied());
        let (first, rest, calls) = (keys[0], keys[1..].join(", "), draws.some(CALLS, 3).join(", "));
        let by =
            if draws.0.random() { format!("{first}, ROLLUP ({rest})") } else { format!("ROLLUP ({first}, {rest})") };
        let (only, numbers) = (draws.of(&["true", "true", "id < 0"]), format!("grouping({first}, {rest})"));
        format!("SELECT {first}, {rest}, {numbers}, {calls} FROM e WHERE {only} GROUP BY {by} ORDER BY ALL NULLS LAST")
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_long_rollup_of_a_large_plan_is_within_the_limit_of_steps() {
    let branches = Vec::from_iter((0..130).map(|n| format!("SELECT value + {n} AS k FROM range(1) WHERE value >= 0")));
    let keys = Vec::from_iter((0..14).map(|n| format!("k + {n}"))).join(", ");
    let sql =
        format!("SELECT count(*) FROM (SELECT 1 FROM ({}) GROUP BY ROLLUP ({keys}))", branches.join(" UNION ALL "));
    assert_eq!(Folder::new(LOCAL).await.query(&sql).await, [(130 * 14 + 1).to_string()]);
}

#[tokio::test(flavor = "multi_thread")]
async fn repeated_subplans() {
    const SHARED: &[&str] = &[
        "SELECT few, word, count(*) AS a, max(n) AS b FROM e GROUP BY few, word",
        "SELECT few, word, rank() OVER (PARTITION BY url ORDER BY t) AS a, n AS b FROM e WHERE id < 400",
        "SELECT e.few, o.word, e.id AS a, o.n AS b FROM e JOIN e o ON e.id = o.n WHERE e.x > 9",
    ];
    const FILTERS: &[&str] = &["true", "few = 1", "few IN (2, 5) AND a > 3", "word IS NULL", "b > few", "few < 0"];
    compare(3000, 20, &["computed once"], |draws| {
        let mut reader =
            |of: &str| format!("SELECT few, {} AS v FROM {of} WHERE {}", draws.of(&["a", "b", "1"]), draws.of(FILTERS));
        let (first, second, third) = (reader("s"), reader("s"), reader("s"));
        format!(
            "WITH s AS ({}), u AS (SELECT few, sum(v) AS v FROM ({first} UNION ALL {second}) GROUP BY few)
            SELECT u.few, u.v, (SELECT max(v) FROM u), count(r.v) FROM u LEFT JOIN ({third}) r USING (few)
            GROUP BY 1, 2 ORDER BY 1 NULLS LAST",
            draws.of(SHARED)
        )
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_shared_grouping_does_not_fail_on_rows_that_no_reader_keeps() {
    let groups = "WITH g AS (SELECT k, sum(10 / k) AS s FROM range(9) t (k) GROUP BY k)";
    for mode in [LOCAL, CLUSTER] {
        let folder = Folder::new(mode).await;
        let sql =
            format!("{groups} SELECT (SELECT max(s) FROM g WHERE k % 5 = 2), (SELECT min(s) FROM g WHERE k % 5 = 2)");
        assert_eq!(folder.query(&sql).await, ["5 1"]);
        let sql = format!("{groups} SELECT (SELECT max(s) FROM g WHERE k <> 0), (SELECT count(*) FROM g)");
        assert_eq!(folder.query(&sql).await, ["10 9"]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn aggregates_below_joins() {
    const JOINS: &[&str] = &[
        "JOIN $ d ON f.few = d.id",
        "JOIN $ d ON f.few = d.few",
        "LEFT JOIN $ d ON f.few = d.id AND d.n > 0",
        "RIGHT JOIN $ d ON f.few = d.id",
        "JOIN $ d ON f.few + 1 = d.id AND (f.flag OR d.flag)",
        "JOIN $ d ON f.few IS NOT DISTINCT FROM d.few JOIN $ o ON d.word = o.word",
        "JOIN $ d ON f.word = d.word WHERE f.few NOT IN (SELECT id FROM $ WHERE id > 4)",
    ];
    const BY: &[&str] = &["d.url", "d.word", "upper(d.url)", "f.flag", "d.x", "d.url || f.few"];
    const CALLS: &[&str] = &[
        "count(*)",
        "count(f.x)",
        "sum(f.price * 2 - f.n)",
        "avg(f.x)",
        "max(f.url)",
        "min(f.n) FILTER (WHERE f.x > 0)",
        "sum(CASE WHEN f.n > 0 THEN f.n END)",
        "bool_or(f.flag)",
    ];
    compare(6000, 48, &["PartialReduce"], |draws| {
        let join = draws.of(JOINS).replace('$', "(SELECT * FROM e WHERE id < 12)");
        let (keys, calls) = (draws.some(BY, 2).join(", "), draws.some(CALLS, 3).join(", "));
        match draws.0.random_range(0..6) {
            0 => format!("SELECT DISTINCT d.url, d.word FROM e f {join} ORDER BY 1 NULLS LAST, 2 NULLS LAST"),
            1 => format!("SELECT max(f.id) AS m FROM e f {join} GROUP BY d.url ORDER BY m DESC NULLS LAST LIMIT 2"),
            _ => format!("SELECT {keys}, {calls} FROM e f {join} GROUP BY {keys} ORDER BY ALL NULLS LAST"),
        }
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn an_argument_that_can_fail_is_not_computed_below_a_join() {
    let folder = Folder::new(LOCAL).await;
    folder.query("CREATE TABLE facts AS SELECT n % 3 AS k FROM range(9000) t (n)").await;
    folder.query("CREATE TABLE names AS VALUES (1, 'one'), (2, 'two')").await;
    let sql = "SELECT column2, sum(6 / k) FROM facts JOIN names ON k = column1 GROUP BY 1 ORDER BY 1";
    assert_eq!(folder.query(sql).await, ["one 18000", "two 9000"]);
}

/// Keys of 300 bytes make the table outgrow the cache with few rows. Each key comes twice, far apart.
#[tokio::test(flavor = "multi_thread")]
async fn many_groups_are_aggregated_in_buckets() {
    let keyed = "SELECT repeat('k', 300) || (value % 160000) AS k, value AS v FROM range(320000)";
    let sql =
        format!("SELECT count(*), min(n), max(n), sum(s) FROM (SELECT count(*) n, sum(v) s FROM ({keyed}) GROUP BY k)");
    for partitions in [1, 2] {
        let folder = Folder::with(LOCAL.builder().partitions(partitions)).await;
        assert_eq!(folder.query(&sql).await, [format!("160000 2 2 {}", 320_000_u64 * 319_999 / 2)]);
    }
}
