//! Files that other tools wrote: Parquet, JSON Lines and Arrow, and the names of their columns.

use swathe::prelude::*;

use crate::folder::Folder;
use crate::modes::{CLUSTER, GPU, LOCAL};
use crate::rows::{rows, sorted};

#[tokio::test]
async fn parquet_from_spark_pandas_and_duckdb_reads_as_duckdb_reads_it() {
    let folder = Folder::new(LOCAL).await;
    folder.python(
        r#"
import datetime as dt, decimal, os, pandas as pd
for name in ["spark", "pandas", "mixed"]: os.mkdir(name)
times = [dt.datetime(9999, 12, 31, 23, 59, 59), dt.datetime(1500, 1, 2), dt.datetime(2024, 2, 29, 1, 2, 3, 456789), None]
spark = pa.table({"id": [1, 2, 3, 4], "at": times, "xs": [[1, None], [], None, [4]], "s": [{"a": 1, "t": times[0]}] * 4,
    "m": pa.array([[("k", 1)]] * 4, pa.map_(pa.string(), pa.int32())), "d": [decimal.Decimal("1.50")] * 4})
pq.write_table(spark, "spark/part-0.snappy.parquet", use_deprecated_int96_timestamps=True, store_schema=False)
for name in ["_SUCCESS", ".part-0.snappy.parquet.crc", "part-1.snappy.parquet"]: open(f"spark/{name}", "w").close()
frame = pd.DataFrame({"n": [1, 2], "c": pd.Categorical(["x", "y"]), "at": pd.to_datetime(["2024-01-01", None], utc=True), "o": [None, None]})
frame.to_parquet("pandas/0.parquet")
frame.assign(n=[3, None], o=["a", "b"]).to_parquet("pandas/1.parquet")
pd.DataFrame({"n": pd.Series([], dtype=str)}).to_parquet("pandas/2.parquet")
one = lambda value, kind: pa.array([value], kind)
pq.write_table(pa.table({"u": one(255, pa.uint8()), "d": one(decimal.Decimal("1.25"), pa.decimal128(3, 2)), "t": one(1000, pa.timestamp("ms")),
    "l": one([1], pa.list_(pa.int32())), "s": [{"a": 1}]}), "mixed/0.parquet")
pq.write_table(pa.table({"u": one(-1, pa.int8()), "d": one(decimal.Decimal("100.5"), pa.decimal128(4, 1)), "t": one(1, pa.timestamp("us")),
    "l": [[5_000_000_000]], "s": [{"b": "x", "a": 2}]}), "mixed/1.parquet")
"#,
    );
    let spark = "SELECT id, \"at\", xs[1], xs IS NULL, s.a, s.t, m['k'], d FROM '$DIR/spark/part-0.snappy.parquet'";
    let empty = tempfile::tempdir().unwrap();
    let right = crate::oracle::Oracle::start(empty.path()).query(&folder.expand(spark));
    assert!(right[0].starts_with("1 9999-12-31T23:59:59 1"), "{right:?}");
    for mode in [LOCAL, CLUSTER] {
        let session = mode.session(folder.path()).await;
        let query = async |sql: &str| crate::rows::query(&session, &folder.expand(sql)).await;
        assert_eq!(query(&spark.replace("part-0.snappy.parquet", "")).await, right);
        assert_eq!(
            query("SELECT id FROM spark WHERE \"at\" > '2100-01-01'::DATE OR \"at\" < TIMESTAMP '1700-01-01 00:00:00'")
                .await,
            ["1", "2"]
        );
        assert_eq!(query("SELECT sum(n), count(o), max(c), count(\"at\") FROM pandas").await, ["6 2 y 2"]);
        let mixed = ["-1 100.5 1970-01-01T00:00:00.000001 5000000000 2 x", "255 1.25 1970-01-01T00:00:01 1 1 NULL"];
        assert_eq!(query("SELECT u, d, t, l[1], s.a, s.b FROM mixed").await, mixed);
        assert_eq!(query("SELECT u FROM mixed WHERE d = 1.25 AND u > 0").await, ["255"]);
    }

    folder.query("COPY (SELECT 9007199254740993 AS n) TO '$DIR/pandas/3.parquet'").await;
    folder.fails_with("SELECT * FROM pandas", &["\"n\"", "pandas/1.parquet", "pandas/3.parquet"]).await;
}

#[tokio::test]
async fn a_partition_column_that_only_some_files_keep_comes_from_the_folders() {
    let folder = Folder::new(LOCAL).await;
    folder.query("COPY (SELECT 1 AS k, 10 AS v) TO '$DIR/t/k=1/0.parquet'").await;
    assert_eq!(folder.query("SELECT * FROM t").await, ["1 10"]);
    folder.query("INSERT INTO t VALUES (3, 30)").await;
    assert_eq!(folder.query("SELECT * FROM t WHERE k > 0").await, ["1 10", "3 30"]);
    folder.query("COPY (SELECT 20 AS v) TO '$DIR/t/k=2/0.parquet'").await;
    assert_eq!(folder.query("SELECT k, v FROM t").await, ["1 10", "2 20", "3 30"]);
}

#[tokio::test]
async fn json_lines_and_arrow_are_read_whole_in_pieces() {
    let folder = Folder::new(LOCAL).await;
    folder.python(
        r#"
import gzip, json, os, pyarrow.feather as feather
for name in ["j/day=1", "j/day=2", "a", "big"]: os.makedirs(name)
with open("big/0.jsonl", "w") as out:
    out.writelines(json.dumps({"id": n, "pad": "x" * 40, "v": 1}) + "\n" for n in range(40_000))
    out.write('\n{"late": true, "v": 0.5}')
open("j/day=1/0.ndjson", "wb").write(b'\xef\xbb\xbf{"id": 1, "Tags": ["a"], "n": {"x": 1}, "z": null}\r\n')
gzip.open("j/day=2/0.json.gz", "wt").write('{"n": {"y": "\\u00e9"}, "id": "b", "big": 18446744073709551615}\n')
numbers = pa.table({"n": pa.array(range(300_000), pa.int32()), "s": pa.array(["a", "b"] * 150_000).dictionary_encode()})
feather.write_feather(numbers, "a/0.feather", compression="uncompressed", chunksize=7000)
feather.write_feather(pa.table({"s": ["z"]}), "a/1.arrow", compression="zstd")
with pa.ipc.new_stream("a/2.arrows", pa.schema({"n": pa.int64()})) as out: out.write_table(pa.table({"n": [5_000_000_000]}))
"#,
    );
    for mode in [LOCAL, CLUSTER] {
        let session = mode.session(folder.path()).await;
        let query = async |sql: &str| crate::rows::query(&session, &folder.expand(sql)).await;
        assert_eq!(
            query("SELECT count(*), sum(id), sum(v), count(late) FROM big").await,
            ["40001 799980000 40000.5 1"]
        );
        let mixed = ["1 a 1 NULL NULL NULL 1", "b NULL NULL é NULL 18446744073709551615 2"];
        assert_eq!(query("SELECT id, tags[1], n.x, n.y, z, big, day FROM j").await, mixed);
        assert_eq!(query("SELECT day, sum(1) FROM read_json('$DIR/j/*/*') WHERE day = 2 GROUP BY 1").await, ["2 1"]);
        assert_eq!(query("SELECT count(*), sum(n), count(s), max(s) FROM a").await, ["300002 49999850000 300001 z"]);
        assert_eq!(query("SELECT count(*) FROM read_arrow('$DIR/a/')").await, ["300002"]);
        assert_eq!(session.read_json(folder.path().join("j")).await.unwrap().count().await.unwrap(), 2);
        assert_eq!(session.read_arrow(folder.path().join("a/1.arrow")).await.unwrap().count().await.unwrap(), 1);
    }
    assert!(folder.explain("SELECT sum(id) FROM big").await.contains("{3 groups"));
}

#[tokio::test]
async fn a_file_that_cannot_be_read_is_named() {
    let folder = Folder::new(LOCAL).await;
    let deep = format!("{{\"a\": {}1{}}}", "[".repeat(200), "]".repeat(200));
    let cases: [(&[(&str, &str)], &[_]); 9] = [
        (&[("0.jsonl", "{\"a\": 1}\n\n{\"a\": }\n")], &["0.jsonl", "line 3, column 7", "\"a\""]),
        (&[("0.jsonl", "{\"a\": 1}\n{\"a\": [1]}\n")], &["line 2", "\"a\": a list follows a plain value"]),
        (&[("0.jsonl", "{\"a\": 1}"), ("1.jsonl", "{\"a\": {}}")], &["0.jsonl", "1.jsonl", "\"a\""]),
        (&[("0.json", "[{\"a\": 1}")], &["0.json", "never closed"]),
        (&[("0.jsonl", &deep)], &["line 1", "recursion limit"]),
        (&[("0.arrow", "ARROW1\0\0 and no more")], &["0.arrow", "damaged"]),
        (&[("0.csv.gz", "a,b\n1,2\n")], &["0.csv.gz", "gzip"]),
        (&[("0.csv", "a\n1\n"), ("1.jsonl", "{\"a\": 1}")], &["0.csv", "1.jsonl", "read_csv"]),
        (&[("0.csv", ""), ("_SUCCESS", "")], &["holds no"]),
    ];
    for (number, (files, parts)) in cases.iter().enumerate() {
        files.iter().for_each(|(name, text)| folder.write(&format!("t{number}/{name}"), text));
        folder.fails_with(&format!("SELECT * FROM '$DIR/t{number}/'"), parts).await;
    }
}

#[tokio::test]
async fn an_unquoted_name_finds_its_column_in_any_case() {
    let folder = Folder::new(LOCAL).await;
    folder.write("a.csv", "Id,City,Fare,Größe\n1,Lyon,12,1\n2,Oslo,30,2\n3,Oslo,5,3\n");
    folder.write("b.csv", "ID,FARE,tip\n1,100,1\n2,200,2\n");
    folder.write("both.csv", "fare,Fare\n1,2\n");
    let mut oracle = folder.oracle();
    oracle.query(&folder.expand("CREATE VIEW a AS FROM '$DIR/a.csv'"));
    oracle.query(&folder.expand("CREATE VIEW b AS FROM '$DIR/b.csv'"));
    for sql in [
        "SELECT city, FARE + 1, größe FROM a WHERE id > 1",
        "SELECT a.fare, b.fare AS other FROM a JOIN b ON a.id = b.id",
        "SELECT id, tip, x.fare FROM a JOIN b x USING (id)",
        "SELECT city, sum(fare) AS fare FROM a GROUP BY city HAVING sum(fare) > 0 ORDER BY fare DESC LIMIT 1",
        "SELECT city FROM a ORDER BY fare LIMIT 1",
        "WITH c AS (SELECT * EXCLUDE (city) FROM a) SELECT fare FROM (SELECT c.fare, id FROM c) WHERE id = 2",
        "SELECT city FROM a WHERE id IN (SELECT id FROM b WHERE fare > 150) AND EXISTS (SELECT 1 FROM b WHERE b.id = a.id)",
        "SELECT fare FROM a UNION ALL SELECT fare FROM b ORDER BY fare DESC LIMIT 2",
        "SELECT id, rank() OVER (PARTITION BY city ORDER BY fare) AS r FROM a",
        "WITH RECURSIVE r AS (SELECT id FROM b UNION ALL SELECT id + 1 FROM r WHERE id < 3) SELECT sum(id) FROM r",
    ] {
        assert_eq!(folder.query(sql).await, oracle.query(sql), "{sql}");
    }
    assert_eq!(folder.query("SELECT fare, \"Fare\" FROM both").await, ["1 2"]);
    folder.fails_with("SELECT \"fare\" FROM a", &["Fare"]).await;

    folder.query("COPY a TO '$DIR/p/' PARTITIONED BY (city) OPTIONS ('sort_by' 'fare DESC')").await;
    folder.query("INSERT INTO p (city, fare) VALUES ('Rome', 1)").await;
    assert_eq!(folder.query("SELECT id, fare FROM p WHERE city = 'Rome'").await, ["NULL 1"]);

    let (a, b) = (folder.session.table("a").await.unwrap(), folder.session.table("b").await.unwrap());
    let cheap = a.expr("fare < 20").unwrap();
    let joined = a.filter(cheap).unwrap().join_on(b, JoinType::Inner, [col("a.id").eq(col("b.id"))]).unwrap();
    let totals = joined.group_by([col("City")]).agg([sum(col("b.fare"))]).unwrap().sort([col("city").asc()]).unwrap();
    assert_eq!(totals.schema().field(0).name(), "City");
    assert_eq!(sorted(rows(&totals.collect().await.unwrap())), ["Lyon 100"]);
}

#[test]
fn csv_is_cached_and_feeds_a_gpu() {
    GPU.run(async |mode| {
        for mode in [mode, CLUSTER] {
            let folder = Folder::new(mode).await;
            folder.write("t/0.csv", format!("k,v\n{}", "a,1\nb,2\n".repeat(100_000)));
            let sql = "SELECT k, sum(v * 2) FROM t GROUP BY k";
            assert!(folder.metrics(sql).await.fallbacks.is_empty());
            folder.query("CACHE TABLE t").await;
            assert!(folder.explain(sql).await.contains("CachedExec"));
            assert_eq!(folder.query(sql).await, ["a 200000", "b 400000"]);
            folder.write("t/1.csv", "v,k\n0.25,a\n");
            assert_eq!(folder.query(sql).await, ["a 200000.5", "b 400000"], "a new file widens the cached ones");
        }
    });
}
