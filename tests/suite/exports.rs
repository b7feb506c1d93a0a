//! COPY to CSV and JSON. Python's own readers and DuckDB check the values.

use crate::binary::{Run, entries};
use crate::commits::faulty;
use crate::folder::Folder;
use crate::modes::{CLUSTER, LOCAL};

const ROWS: &str = "CREATE TABLE t AS SELECT * FROM (VALUES
    (1, 'a,b', 0.1 + 0.2, CAST('12345678901234567890.12' AS DECIMAL(22, 2)), DATE '2024-02-29', TIMESTAMP '2024-02-29 01:02:03.000004', true),
    (9007199254740993, 'say \"hi\"' || chr(10) || 'é', 1e-300, -0.5, NULL, NULL, false),
    (3, '', NULL, NULL, NULL, NULL, NULL), (4, NULL, NULL, NULL, NULL, NULL, NULL), (NULL, ' =1+1 ', NULL, NULL, NULL, NULL, NULL)
) v(n, s, f, d, day, ts, ok)";

#[tokio::test]
async fn values_are_exact_in_every_format() {
    for mode in [LOCAL, CLUSTER] {
        let folder = Folder::new(mode).await;
        folder.query(ROWS).await;
        let (mut oracle, right) =
            (folder.oracle(), folder.query("SELECT n, s, f = 0.1 + 0.2, f = 1e-300, day, ts, ok FROM t").await);
        for file in ["r.csv", "r.tsv", "r.jsonl", "r.json", "r.csv.gz", "r.tsv.zst", "r.jsonl.zst", "r.json.gz"] {
            folder.query(&format!("COPY (FROM t ORDER BY n) TO '$DIR/{file}'")).await;
            let read = "SELECT n, s, f = 0.1::DOUBLE + 0.2, f = 1e-300, day, ts::TIMESTAMP, ok FROM";
            // Swathe reads any empty cell of CSV as NULL, in quotes or not.
            let back = right
                .iter()
                .map(|row| if file.contains("json") { row.clone() } else { row.replace("(empty)", "NULL") });
            assert_eq!(folder.query(&format!("{read} '$DIR/{file}'")).await, Vec::from_iter(back), "{file}");
            let source = if file.contains("json") {
                format!("'$DIR/{file}'")
            } else {
                format!("read_csv('$DIR/{file}', allow_quoted_nulls = false)")
            };
            assert_eq!(oracle.query(&folder.expand(&format!("{read} {source}"))), right, "{file}");
        }
        let check = "import csv, json
print([row['d'] for row in csv.DictReader(open('r.csv'))], [row['d'] for row in json.load(open('r.json'), parse_float=str)][0])";
        assert_eq!(folder.python(check), "['12345678901234567890.12', '', '', '-0.50', ''] 12345678901234567890.12\n");
    }
}

#[tokio::test]
async fn options_are_taken_as_duckdb_writes_them() {
    let folder = Folder::new(CLUSTER).await;
    let read = |file: &str| std::fs::read_to_string(folder.path().join(file)).unwrap();
    let rows = "(SELECT value AS id, nullif(value, 1) AS \"K\", '=x' AS s FROM range(2) ORDER BY 1)";
    folder.query(&format!("COPY {rows} TO '$DIR/a.txt' (FORMAT csv, HEADER false, DELIMITER '|', NULL 'NA')")).await;
    assert_eq!(read("a.txt"), "0|0|=x\n1|NA|=x\n");
    folder.fails_with(&format!("COPY {rows} TO '$DIR/a.txt' (FORMAT csv)"), &["exists"]).await;
    folder.query(&format!("COPY {rows} TO '$DIR/a.txt' WITH (FORMAT CSV, HEADER, OVERWRITE, ESCAPE_FORMULAS)")).await;
    assert_eq!(read("a.txt"), "id,K,s\n0,0,'=x\n1,,'=x\n");
    folder.query(&format!("COPY (FROM {rows} WHERE false) TO '$DIR/none.json'")).await;
    assert_eq!(read("none.json").split_whitespace().collect::<String>(), "[]");
    for format in ["parquet", "csv", "json", "delta"] {
        folder.query(&format!("COPY {rows} TO '$DIR/{format}' (FORMAT {format}, PARTITION_BY (id, \"K\"))")).await;
        let again = format!(
            "COPY (SELECT 0 AS id, 0 AS \"K\", 'new' AS s) TO '$DIR/{format}' (FORMAT {format}, PARTITION_BY (id, \"K\"), OVERWRITE_OR_IGNORE)"
        );
        folder.query(&again).await;
        assert_eq!(
            folder.query(&format!("SELECT id, k, s FROM '$DIR/{format}'")).await,
            ["0 0 new", "1 NULL =x"],
            "{format}"
        );
    }
    folder.fails_with(&format!("COPY {rows} TO '$DIR/b.csv' (QUOTING all_cells)"), &["no option 'quoting'"]).await;
}

#[tokio::test]
async fn a_report_that_is_killed_or_fails_leaves_the_old_one() {
    let folder = Folder::new(LOCAL).await;
    folder.write("r.csv", "n\n1\n");
    let copy = "COPY (SELECT 10 / (50000 - value) AS n FROM range(ROWS)) TO '$DIR/r.csv' OPTIONS (mode overwrite)";
    folder.fails_with(&copy.replace("ROWS", "60000"), &["zero"]).await;
    for step in 1.. {
        let ran = faulty("kill", step).args(["-c", &folder.expand(&copy.replace("ROWS", "3"))]).ran();
        let found = std::fs::read_to_string(folder.path().join("r.csv")).unwrap();
        assert!(found == "n\n0\n0\n0\n" || found == "n\n1\n" && ran.status != Some(0), "{found} at {step}");
        if !ran.err.contains("struck") {
            break;
        }
    }
    assert_eq!(entries(folder.path()), ["r.csv"]);
}
