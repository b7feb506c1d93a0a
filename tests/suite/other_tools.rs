//! Folders that other tools have written are read right and left whole, or refused by name.

use crate::folder::Folder;
use crate::modes::{CLUSTER, LOCAL};

#[tokio::test]
async fn a_table_with_another_tool_s_log_is_neither_read_nor_changed() {
    let folder = Folder::new(LOCAL).await;
    let logs = [
        ("Delta", "_delta_log/00000000000000000000.json"),
        ("Iceberg", "metadata/00001-1c9f.metadata.json"),
        ("Iceberg", "metadata/v2.gz.metadata.json"),
        ("Hudi", ".hoodie/hoodie.properties"),
        ("Spark stream", "_spark_metadata/0"),
    ];
    for (number, (name, log)) in logs.into_iter().enumerate() {
        let lake = format!("$DIR/lake{number}");
        folder.query(&format!("COPY (SELECT 1 AS id) TO '{lake}/t/data/k=b/0.parquet'")).await;
        folder.query(&format!("COPY (SELECT 5 AS id) TO '{lake}/plain.parquet'")).await;
        folder.write(&format!("lake{number}/t/{log}"), "{\"version\": 7}");
        let files = folder.files("**/*");
        for path in ["", "t", "t/data/", "t/data/k=b", "t/**/*.parquet", "*/data/*/*.parquet", "t/data/*/0.*"] {
            folder.fails_with(&format!("SELECT * FROM '{lake}/{path}'"), &[name]).await;
        }
        for path in ["", "t/", "t/data/", "t/data/k=b/", "t/data/k=b/0.parquet", "t/new/"] {
            for mode in ["overwrite", "append"] {
                let copy = format!("COPY (SELECT 9 AS id) TO '{lake}/{path}' OPTIONS (mode {mode})");
                folder.fails_with(&copy, &[name]).await;
            }
        }
        let copy = format!("COPY (SELECT 9 AS id, 'b' AS k) TO '{lake}/t/' OPTIONS (mode overwrite_partitions)");
        folder.fails_with(&copy, &[name]).await;
        assert_eq!(folder.files("**/*"), files);

        // One file is what it is, and so is what lies beside the table.
        assert_eq!(folder.query(&format!("SELECT * FROM '{lake}/t/data/k=b/0.parquet'")).await, ["1"]);
        assert_eq!(folder.query(&format!("SELECT * FROM '{lake}/*.parquet'")).await, ["5"]);
    }
    assert_eq!(folder.query("SELECT version FROM '$DIR/lake0/t/_delta_log/*.json'").await, ["7"]);
}

#[tokio::test]
async fn a_partition_is_found_by_its_value_however_it_is_spelt() {
    for mode in [LOCAL, CLUSTER] {
        let folder = Folder::new(mode).await;
        let cases = [
            ("m=03", "3", "5", "m=05"),
            ("m=2024-03-01 10%3A00%3A00", "TIMESTAMP '2024-03-01 10:00'", "DATE '2024-03-02'", "m=2024-03-02"),
            (
                "m=2024-03-01 00%3A00%3A00",
                "DATE '2024-03-01'",
                "TIMESTAMP '2024-03-01 09:00'",
                "m=2024-03-01%2009%3A00%3A00",
            ),
            ("m=1.5", "CAST(1.5 AS DECIMAL(5, 2))", "2", "m=2"),
            ("m=True", "true", "false", "m=false"),
        ];
        for (number, (spelt, same, other, new_folder)) in cases.into_iter().enumerate() {
            let table = format!("t{number}");
            folder.query(&format!("COPY (SELECT 1 AS id) TO '$DIR/{table}/{spelt}/0.parquet'")).await;
            for (id, value, mode) in
                [(2, same, "overwrite_partitions"), (3, same, "append"), (4, other, "overwrite_partitions")]
            {
                let copy = format!("COPY (SELECT {id} AS id, {value} AS m) TO '$DIR/{table}/' OPTIONS (mode {mode})");
                folder.query(&copy).await;
            }
            assert_eq!(folder.query(&format!("SELECT sum(id) FROM {table} GROUP BY m")).await, ["4", "5"], "{spelt}");
            assert_eq!(folder.files(&format!("{table}/{new_folder}/*")).len(), 1, "{:?}", folder.files("**/*"));
        }
        folder.query("COPY (SELECT 7 AS id, '3' AS m) TO '$DIR/t0/' OPTIONS (mode append)").await;
        let copy = "COPY (SELECT 8 AS id, 3 AS m) TO '$DIR/t0/' OPTIONS (mode overwrite_partitions)";
        folder.fails_with(copy, &["m=03 or m=3"]).await;
    }
}

#[tokio::test]
async fn a_data_file_is_never_left_out_in_silence() {
    let folder = Folder::new(LOCAL).await;
    folder.query("COPY (SELECT 1 AS id) TO '$DIR/one.parquet'").await;
    let parquet = std::fs::read(folder.path().join("one.parquet")).unwrap();
    for name in ["a.parquet", "b.parquet.snappy", "c.gz.parquet", "000000_0"] {
        folder.write(&format!("t/{name}"), &parquet);
    }
    folder.write("t/unfinished.parquet.tmp", &parquet[..20]);
    folder.write("c/a.csv", "id,n\n1,2\n");
    for table in ["t", "c"] {
        folder.write(&format!("{table}/README.md"), "Rows, one a file\nby day, and by hand\n");
        folder.write(&format!("{table}/schema.json"), "{\"id\": \"long\"}\n");
        folder.write(&format!("{table}/notes.txt"), "Ask first\n");
    }
    assert_eq!(folder.query("SELECT (SELECT count(*) FROM t), count(*) FROM c").await, ["4 1"]);

    let strays: [(&str, &[u8]); 11] = [
        ("t/d.c000", &parquet),
        ("t/a.parquet.bak", &parquet),
        ("t/late.csv", b"id\n2\n"),
        ("t/late.json", b"{\"id\": 2}\n{\"id\": 3}\n"),
        ("t/late.orc", b"ORC"),
        ("c/b.txt", b"id,n\n3,4\n"),
        ("c/000000_0", b"id,n\n3,4\n"),
        ("c/a.csv.1", b"id,n\n3,4\n"),
        ("c/b.csv.bz2", b"BZh"),
        ("c/late.json", b"{\"id\": 2}"),
        ("t/export.json", b"[\n  {\"id\": 2}\n]"),
    ];
    for (stray, bytes) in strays {
        folder.write(stray, bytes);
        folder.fails_with(&format!("SELECT count(*) FROM {}", &stray[..1]), &[stray, "glob"]).await;
        std::fs::remove_file(folder.path().join(stray)).unwrap();
    }
    [strays[0], strays[2], strays[5]].iter().for_each(|(stray, bytes)| folder.write(stray, bytes));
    assert_eq!(folder.query("SELECT count(*) FROM read_parquet('$DIR/t/')").await, ["5"]);
    assert_eq!(folder.query("SELECT sum(n) FROM read_csv('$DIR/c/')").await, ["6"]);
}

/// Spark refuses nanoseconds, and reads each escaped byte of a folder's name as a character.
#[tokio::test]
async fn timestamps_and_folder_names_are_written_as_spark_reads_them() {
    let folder = Folder::new(LOCAL).await;
    folder.write("in.csv", "at\n2024-03-01 10:00:00.5\n");
    let rows =
        "SELECT TIMESTAMP '2024-03-01 10:00:00' AS ts, now() AS n, \"at\", 'München 1/2' AS c FROM '$DIR/in.csv'";
    folder.query(&format!("COPY ({rows}) TO '$DIR/t/' PARTITIONED BY (c)")).await;
    let file = folder.files("t/c=München%201%2F2/*").remove(0);
    assert_eq!(
        folder.python(&format!("print(*(field.type.unit for field in pq.read_schema('{file}')))")),
        "us us us\n"
    );
    assert_eq!(folder.oracle().query("SELECT c FROM t"), ["München 1/2"]);
}
