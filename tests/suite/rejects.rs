//! JSON as programs write it, bad rows that are set aside, and bad files that a filter prunes.

use crate::folder::Folder;
use crate::modes::{CLUSTER, LOCAL};

#[tokio::test]
async fn a_json_file_may_be_one_array_or_objects_on_several_lines() {
    for mode in [LOCAL, CLUSTER] {
        let folder = Folder::new(mode).await;
        let object = r#"{"user": {"id": 7}, "items": [1, 2], "raw": "{\"b\": {\"c\": \"z],\"}}"}"#;
        let pretty = object.replace(", ", ",\r\n  ");
        for text in [format!("[\n {object}\n]\n"), format!("[{object}]"), format!("\u{feff}[\r\n{pretty}\r\n]"), pretty]
        {
            folder.write("a.json", &text);
            let query = "SELECT a.user.id, i, raw ->> '$.b.c' FROM '$DIR/a.json' a, unnest(a.items) AS u(i)";
            assert_eq!(folder.query(query).await, ["7 1 z],", "7 2 z],"], "{text}");
            assert_eq!(folder.query("SELECT a.user.* FROM a").await, ["7"]);
        }
        folder.write("a.json", format!("[{object}, {object}"));
        folder.fails_with("SELECT * FROM a", &["a.json"]).await;
    }
}

#[tokio::test]
async fn a_bad_first_line_does_not_make_json_lines_a_document() {
    let folder = Folder::new(LOCAL).await;
    for (number, first) in ["[1, 2]", "{"].into_iter().enumerate() {
        folder.write("in.jsonl", format!("{first}\n{{\"n\": 1}}\n{{\"n\": 3}}\n"));
        let read = format!("SELECT n FROM read_json('$DIR/in.jsonl', rejects => '$DIR/bad{number}/')");
        assert_eq!(folder.query(&read).await, ["1", "3"]);
        assert_eq!(folder.query(&format!("SELECT line FROM bad{number}")).await, ["1"]);
    }
}

#[tokio::test]
async fn json_with_no_good_row_says_why() {
    let folder = Folder::new(LOCAL).await;
    folder.write("in.jsonl", "7\n{\"n\": \n");
    let read = "FROM read_json('$DIR/in.jsonl', rejects => '$DIR/bad/')";
    folder.fails_with(read, &["every row", "line 1: it is not an object"]).await;
}

#[tokio::test]
async fn bad_rows_are_set_aside_once_however_often_they_are_read() {
    for mode in [LOCAL, CLUSTER] {
        let folder = Folder::new(mode).await;
        folder.write("in/b.jsonl", "{\"n\": 1}\n{\"n\": \n{\"n\": 3}\n");
        folder.write("in/c.csv", "id,n\n1,10\n2,20,extra\n\n3,x\n4,\"4\n0\"\n5\n6,60\n");
        folder.fails_with("SELECT n FROM '$DIR/in/b.jsonl'", &["line 2"]).await;
        let json = "SELECT n FROM read_json('$DIR/in/b.jsonl', rejects => '$DIR/bad/')";
        let csv = "SELECT id FROM read_csv('$DIR/in/c.csv', types => {'n': 'INT'}, rejects => '$DIR/bad/')";
        let mut versions = Vec::new();
        for _ in 0..2 {
            assert_eq!(folder.query(json).await, ["1", "3"]);
            assert_eq!(folder.query(csv).await, ["1", "6"]);
            let found = folder.query("SELECT right(file, 3), line, text, reason <> '' FROM bad").await;
            assert_eq!(
                found,
                [
                    "csv 3 2,20,extra true",
                    "csv 5 3,x true",
                    "csv 6 4,\"4\n0\" true",
                    "csv 8 5 true",
                    "onl 2 {\"n\":  true"
                ]
            );
            versions.push(folder.files("bad/**/*"));
        }
        assert_eq!(versions[0], versions[1]);
        folder.write("in/b.jsonl", "{\"n\": 1}\n{\"n\": 2}\n");
        folder.query(&format!("COPY ({json}) TO '$DIR/good/'")).await;
        assert_eq!(folder.query("SELECT count(*) FROM bad").await, ["4"]);
        folder.fails_with(&json.replace("bad/", "good/"), &["other columns"]).await;
    }
}

#[tokio::test]
async fn a_file_that_a_filter_prunes_cannot_fail_the_query() {
    for mode in [LOCAL, CLUSTER] {
        let folder = Folder::new(mode).await;
        for (table, good, bad) in [
            ("broken/day=N/e.jsonl", "{\"n\": 5}\n", "{\"n\": "),
            ("nested/day=N/e.jsonl", "{\"n\": 5}\n", "{\"n\": [1]}\n"),
            ("texts/day=N/e.csv", "n,m\n5,1\n", "n,m\nfive,1\n"),
            ("ragged/day=N/e.csv", "n,m\n5,1\n", "n,m\n1,2\n1,2,3,\"4\n"),
        ] {
            folder.write(&table.replace('N', "1"), bad);
            folder.write(&table.replace('N', "2"), good);
        }
        folder.query("COPY (SELECT 5 AS n) TO '$DIR/stored/day=2/e.parquet'").await;
        folder.write("stored/day=1/e.parquet", "PAR1 and then nothing");
        for table in ["broken", "nested", "texts", "ragged", "stored"] {
            assert_eq!(
                folder.query(&format!("SELECT sum(n) FROM {table} WHERE day = 2 AND n > 0")).await,
                ["5"],
                "{table}"
            );
            folder.fails_with(&format!("SELECT sum(n) FROM {table}"), &["day=1"]).await;
        }
    }
}
