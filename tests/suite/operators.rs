//! Swathe's own scan, expressions, join, aggregation and window against stock DataFusion's, on random queries over Parquet
//! files of random layouts, in memory and spilled.

use std::fs::File;
use std::path::Path;
use std::time::Duration;

use datafusion::parquet::arrow::ArrowWriter;
use datafusion::parquet::basic::{Compression, Encoding, ZstdLevel};
use datafusion::parquet::file::properties::{WriterProperties, WriterVersion};
use datafusion::prelude::{ParquetReadOptions, SessionConfig, SessionContext};
use proptest::prelude::*;
use proptest::sample::{select, subsequence};
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;
use swathe::{ByteSize, Session};

use crate::modes::LOCAL;
use crate::rows::{execute, query, rows, sorted};

/// `h` is a scrambled number. NULLs are scattered in some columns, and fill whole pages of others.
const COLUMNS: &[(&str, &str)] = &[
    ("id", "value"),
    ("run", "value / 7 - 50"),
    ("tiny", "CAST(nullif(h % 200 - 100, 3) AS TINYINT)"),
    ("small", "CAST(CASE WHEN h % 3 > 0 THEN h % 1000 END AS SMALLINT UNSIGNED)"),
    ("few", "CAST(CASE WHEN value / 400 % 3 > 0 THEN h % 5 END AS INT)"),
    ("far", "nullif(h % 900 - 450, 0) * 20000000000000000"),
    ("big", "CAST(h % 700 AS BIGINT UNSIGNED) * CAST(26000000000000000 AS BIGINT UNSIGNED)"),
    ("day", "CAST(CAST(nullif(h % 800, 7) + 18000 AS INT) AS DATE)"),
    ("moment", "to_timestamp_millis(h % 600 * 1000)"),
    ("cents", "CAST(nullif(h % 50, 1) - 20 AS DECIMAL(7, 2))"),
    ("price", "CAST(h - 500000 AS DECIMAL(15, 3))"),
    (
        "huge",
        "CAST(nullif(h % 9, 2) - 4 AS DECIMAL(10, 0)) * CAST(CASE WHEN value % 900 = 0 THEN 9000000000000000000 ELSE 3 END AS DECIMAL(19, 0))",
    ),
    ("flag", "nullif(h % 7, 0) > 3"),
    ("half", "CAST(nullif(h % 40, 9) + 1 AS DOUBLE) / 2"),
    ("word", "nullif(substr('abcabxbcaxxa', CAST(h % 12 + 1 AS INT), CAST(h % 5 AS INT)), 'x')"),
    (
        "line",
        "CASE WHEN h % 11 > 0 THEN repeat(CASE WHEN value / 500 % 2 = 0 THEN 'ab ' ELSE 'é€ ' END, CAST(h % 60 AS INT)) || CAST(h % 97 AS VARCHAR) END",
    ),
    ("bytes", "CAST(CAST(h % 30 * 1000000000000 AS VARCHAR) AS BYTEA)"),
];
const CONDITIONS: &[&str] = &[
    "id % 50 = 7",
    "id BETWEEN 700 AND 1900",
    "run > 100",
    "tiny < -90",
    "small IS NULL",
    "few IN (1, 3)",
    "few IS DISTINCT FROM 2",
    "far > 0 OR flag",
    "big > 9300000000000000000",
    "day >= DATE '2020-01-01'",
    "cents * price > 1000",
    "huge + cents < 0",
    "NOT flag",
    "half < 3.5",
    "word = 'ab'",
    "word LIKE 'a%b%'",
    "word NOT LIKE '%b%%c%a'",
    "line LIKE '%€%é%1%'",
    "line LIKE 'ab%b %7'",
    "length(line) > 130",
    "tiny < few",
    "CASE WHEN few <> 0 THEN 10 / few END > 3",
];
const COMPUTED: &[&str] = &["cents * price", "1 - cents", "price + cents - huge", "huge * cents", "word LIKE '%a%x%'"];
const KEYS: &[&str] = &["id", "run", "tiny", "small", "far", "big", "day", "moment", "price", "line", "id + few"];
const AGGREGATES: &[&str] = &[
    "count(*)",
    "sum(price * (1 - cents))",
    // Its last digit differs, since DataFusion truncates and Swathe rounds. `numbers.slt` checks that one.
    "avg(cents) IS NULL",
    "min(line)",
    "max(day)",
    "sum(half)",
    "count(DISTINCT few)",
];
const JOINS: &[&str] = &[
    "SELECT l.id, r.id, l.line, r.cents FROM {l} l JOIN {r} r ON {on}",
    "SELECT count(*) FROM {l} l JOIN {r} r ON {on}",
    "SELECT l.id, r.word FROM {l} l LEFT JOIN {r} r ON {on}",
    "SELECT l.word, r.id FROM {l} l RIGHT JOIN {r} r ON {on}",
    "SELECT l.id, r.id, r.flag FROM {l} l FULL JOIN {r} r ON {on}",
    "SELECT id, line FROM {l} l WHERE EXISTS (SELECT 1 FROM {r} r WHERE {on})",
    "SELECT id, line FROM {l} l WHERE NOT EXISTS (SELECT 1 FROM {r} r WHERE {on})",
    "SELECT id FROM {l} l WHERE few = 1 OR EXISTS (SELECT 1 FROM {r} r WHERE {on})",
    "SELECT l.id, r.id, c.n FROM {l} l JOIN {r} r ON {on} JOIN (SELECT run, count(*) n FROM a GROUP BY run) c ON c.run = r.run",
    "SELECT l.id, r.id FROM {l} l LEFT JOIN {r} r ON {on} JOIN b c ON c.id = l.small AND c.tiny > 50",
    "SELECT l.id, c.id FROM b c, {l} l, {r} r WHERE {on} AND c.id = r.small AND c.id = l.small AND c.day <> l.day",
];

struct Bench {
    folder: tempfile::TempDir,
    stock: SessionContext,
    random: TestRunner,
    /// The memory of three sessions. It sets the size of their batches too.
    kilobytes: [u64; 3],
}

impl Bench {
    async fn new() -> Self {
        let stock = SessionContext::new_with_config(SessionConfig::new().with_target_partitions(1));
        let mut bench = Self {
            folder: tempfile::tempdir().unwrap(),
            stock,
            random: TestRunner::deterministic(),
            kilobytes: [60, 60, 200],
        };
        for (table, files) in [("a", 12), ("b", 3)] {
            let folder = bench.folder.path().join(table);
            std::fs::create_dir(&folder).unwrap();
            for file in 0..files {
                bench.write(&folder.join(format!("{file:02}.parquet")), file * 500, 500).await;
            }
            bench.stock.register_parquet(table, folder.to_str().unwrap(), ParquetReadOptions::default()).await.unwrap();
        }
        bench
    }

    fn pick<T: std::fmt::Debug>(&mut self, from: impl Strategy<Value = T>) -> T {
        from.new_tree(&mut self.random).unwrap().current()
    }

    async fn write(&mut self, path: &Path, first: usize, count: usize) {
        let codecs = [Compression::UNCOMPRESSED, Compression::SNAPPY, Compression::ZSTD(ZstdLevel::default())];
        let mut layout = WriterProperties::builder()
            .set_compression(codecs[first / 500 % 3])
            .set_writer_version(self.pick(select(&[WriterVersion::PARQUET_1_0, WriterVersion::PARQUET_2_0])))
            .set_dictionary_enabled(self.pick(prop::bool::weighted(0.8)))
            .set_dictionary_page_size_limit(self.pick(select(&[300, 1 << 20, 1 << 20])))
            .set_data_page_size_limit(self.pick(select(&[200, 1 << 20])))
            .set_write_batch_size(self.pick(select(&[13, 64, 1000])))
            .set_max_row_group_row_count(Some(self.pick(select(&[170, 1000]))));
        // The rest have the delta encodings where their version allows, which are left to DataFusion's reader.
        if self.pick(prop::bool::weighted(0.8)) {
            layout = layout.set_encoding(Encoding::PLAIN).set_column_encoding("flag".into(), Encoding::RLE);
        }
        let columns: Vec<_> = COLUMNS.iter().map(|(name, value)| format!("{value} AS {name}")).collect();
        let source = format!(
            "SELECT value, (value * value * 7919 + {}) % 1000003 AS h",
            path.parent().unwrap().ends_with("a") as u8
        );
        let sql = format!("SELECT {} FROM ({source} FROM range({first}, {}))", columns.join(", "), first + count);
        let batches = self.stock.sql(&sql).await.unwrap().collect().await.unwrap();
        let mut writer =
            ArrowWriter::try_new(File::create(path).unwrap(), batches[0].schema(), Some(layout.build())).unwrap();
        batches.iter().for_each(|batch| writer.write(batch).unwrap());
        writer.close().unwrap();
    }

    /// All but the first have little memory.
    async fn sessions(&self) -> Vec<Session> {
        let builder = || LOCAL.builder().data(self.folder.path());
        let mut sessions = vec![builder().partitions(3).build().await.unwrap()];
        for (partitions, kilobytes) in [1, 2, 2].into_iter().zip(self.kilobytes) {
            sessions
                .push(builder().partitions(partitions).memory_limit(ByteSize::kb(kilobytes)).build().await.unwrap());
        }
        sessions
    }

    fn table(&mut self) -> String {
        let conditions = self.pick(subsequence(CONDITIONS, 0..=3));
        let filter: String = conditions.iter().map(|condition| format!(" AND ({condition})")).collect();
        format!("(SELECT * FROM {} WHERE true{filter})", self.pick(select(&["a", "b"])))
    }

    /// Runs each query in the first session and one other, and says how many spilled.
    async fn compare(&mut self, cases: usize, mut make: impl FnMut(&mut Self) -> String) -> usize {
        let (sessions, mut spilled, mut with_rows) = (self.sessions().await, 0, 0);
        let cases = std::env::var("PROPTEST_CASES").map_or(cases, |cases| cases.parse().unwrap());
        for case in 0..cases {
            let sql = make(self);
            let right = sorted(rows(&self.stock.sql(&sql).await.expect(&sql).collect().await.expect(&sql)));
            with_rows += usize::from(!right.is_empty());
            for session in [0, 1 + case % 3] {
                let ended = tokio::time::timeout(Duration::from_secs(300), execute(&sessions[session], &sql)).await;
                let (batches, metrics) =
                    ended.unwrap_or_else(|_| panic!("session {session} hangs: {sql}")).expect(&sql);
                let found = sorted(rows(&batches));
                let first = found.iter().zip(&right).find(|(a, b)| a != b);
                assert!(
                    found == right,
                    "in session {session}, {} rows for {}, {first:?}: {sql}",
                    found.len(),
                    right.len()
                );
                spilled += usize::from(metrics.spill_bytes > 0);
            }
        }
        assert!(with_rows > cases / 2, "only {with_rows} queries had rows");
        spilled
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn scans_and_expressions() {
    let names: Vec<_> = COLUMNS.iter().map(|(name, _)| *name).chain(COMPUTED.iter().copied()).collect();
    let make = |bench: &mut Bench| {
        format!("SELECT {} FROM {} t", bench.pick(subsequence(names.clone(), 1..6)).join(", "), bench.table())
    };
    Bench::new().await.compare(80, make).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn aggregations() {
    let names: Vec<_> = COLUMNS.iter().map(|(name, _)| *name).collect();
    let make = |bench: &mut Bench| {
        let keys = bench.pick(prop_oneof![subsequence(names.clone(), 1), subsequence(names.clone(), 2..4)]).join(", ");
        let results: String = bench.pick(subsequence(AGGREGATES, 0..4)).iter().map(|one| format!(", {one}")).collect();
        format!("SELECT {keys}{results} FROM {} t GROUP BY {keys}", bench.table())
    };
    assert!(Bench::new().await.compare(80, make).await > 3);
}

#[tokio::test(flavor = "multi_thread")]
async fn aggregations_by_many_keys_of_few_values() {
    const KEYS: &[&str] =
        &["few", "flag", "word", "huge", "bytes", "id % 11", "run / 40", "half > 9", "length(line) / 9"];
    let make = |bench: &mut Bench| {
        let keys = bench.pick(subsequence(KEYS, 3..7)).join(", ");
        format!("SELECT {keys}, count(*), min(line), sum(price) FROM {} t GROUP BY {keys}", bench.table())
    };
    Bench::new().await.compare(24, make).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn windows() {
    const FUNCTIONS: &[&str] = &[
        "rank()",
        "dense_rank()",
        "count(*)",
        "count(word)",
        "sum(cents)",
        "sum(few)",
        "sum(small)",
        "sum(half)",
        "avg(half)",
        "sum(few) FILTER (WHERE flag)",
    ];
    let make = |bench: &mut Bench| {
        let keys = bench.pick(subsequence(vec!["run", "few", "word", "flag"], 0..3)).join(", ");
        let partition = if keys.is_empty() { keys } else { format!("PARTITION BY {keys}") };
        // Only an order without ties fixes a frame of rows.
        let (order, numbered) = bench.pick(select(&[
            ("tiny DESC, id ROWS UNBOUNDED PRECEDING", ", row_number() OVER w"),
            ("id DESC", ", row_number() OVER w"),
            ("id ROWS BETWEEN 3 PRECEDING AND 1 FOLLOWING", ", lag(line, 2) OVER w, max(word) OVER w"),
            ("tiny", ""),
            ("flag NULLS FIRST, few DESC", ""),
            ("day GROUPS UNBOUNDED PRECEDING", ""),
        ]));
        let columns: String =
            bench.pick(subsequence(FUNCTIONS, 1..4)).iter().map(|one| format!(", {one} OVER w")).collect();
        format!("SELECT id{numbered}{columns} FROM {} t WINDOW w AS ({partition} ORDER BY {order})", bench.table())
    };
    let mut bench = Bench::new().await;
    bench.kilobytes = [3_000, 3_000, 20_000];
    bench.compare(40, make).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn joins() {
    let make = |bench: &mut Bench| {
        let equals = bench.pick(select(&["=", "=", "=", "IS NOT DISTINCT FROM"]));
        let mut keys = bench.pick(prop_oneof![subsequence(KEYS, 1), subsequence(KEYS, 2)]);
        keys.retain(|key| equals == "=" || !["small", "line", "id + few"].contains(key));
        let side = |side: &str, key: &str| format!("{side}.{}", key.replace("+ ", &format!("+ {side}.")));
        let mut on: Vec<_> =
            keys.iter().map(|key| format!("({} {equals} {})", side("l", key), side("r", key))).collect();
        on.extend(on.is_empty().then(|| "l.run = r.tiny".to_string()));
        on.extend(bench.pick(prop::option::of(select(&["l.price < r.price", "l.few <> r.few"]))).map(String::from));
        let join = bench.pick(select(JOINS)).replace("{on}", &on.join(" AND "));
        join.replace("{l}", &bench.table()).replace("{r}", &bench.table())
    };
    assert!(Bench::new().await.compare(100, make).await > 10);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_damaged_page_gives_rows_or_names_its_file() {
    let mut bench = Bench::new().await;
    let (session, mut refused) = (LOCAL.session(bench.folder.path()).await, 0);
    for case in 0..60 {
        let mut bytes = std::fs::read(bench.folder.path().join(format!("a/{:02}.parquet", case % 12))).unwrap();
        let footer = u32::from_le_bytes(bytes[bytes.len() - 8..][..4].try_into().unwrap()) as usize;
        let damaged = bench.folder.path().join(format!("damaged{case}.parquet"));
        for _ in 0..4 {
            let at = bench.pick(4..(bytes.len() - footer) / 3);
            bytes[at] = bench.pick(any::<u8>());
        }
        std::fs::write(&damaged, bytes).unwrap();
        if let Err(error) = execute(&session, &format!("SELECT * FROM '{}' WHERE tiny > 0", damaged.display())).await {
            assert!(error.to_string().contains(&format!("damaged{case}.parquet")), "{error}");
            refused += 1;
        }
    }
    assert!(refused > 10);
}

/// DuckDB refuses these, so the frames are worked out by hand.
#[test]
fn a_range_frame_may_reach_past_the_ends_of_its_keys_type() {
    LOCAL.run(async |mode| {
        let session = mode.builder().build().await.unwrap();
        for (kind, least, most) in [
            ("TINYINT UNSIGNED", "0", "255"),
            ("INT", "-2147483648", "2147483647"),
            ("BIGINT", "-9223372036854775808", "9223372036854775807"),
        ] {
            let rows =
                format!("(SELECT CAST(column1 AS {kind}) AS k FROM (VALUES ('{least}'), ('{most}'), (NULL), (NULL)))");
            for (window, counts) in [
                ("k NULLS LAST RANGE BETWEEN CURRENT ROW AND 1 FOLLOWING", ["1", "1", "2", "2"]),
                ("k NULLS FIRST RANGE BETWEEN 1 PRECEDING AND CURRENT ROW", ["1", "1", "2", "2"]),
                ("k NULLS LAST RANGE BETWEEN 2 PRECEDING AND 1 PRECEDING", ["0", "0", "2", "2"]),
            ] {
                let sql = format!("SELECT count(*) OVER (ORDER BY {window}) FROM {rows}");
                assert_eq!(query(&session, &sql).await, counts, "{sql}");
            }
        }
    });
}
