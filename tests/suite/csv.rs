//! CSV as people save it.

use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};

use crate::folder::Folder;
use crate::modes::{CLUSTER, LOCAL};
use crate::rows::{rows, sorted};

type Texts = &'static [&'static str];

const CLEAN: &str =
    "city,zip,day,fare,units\nZürich,02134,2024-03-01,1234.5,3\n\"Oslo, \"\"N\"\"\",10001,2024-03-14,-0.25,\n";
const TYPED: &str = "city, zip, day + INTERVAL '1 day', fare * 2, units + 1";
const RIGHT: [&str; 2] = ["Oslo, \"N\" 10001 2024-03-15 -0.5 NULL", "Zürich 02134 2024-03-02 2469 4"];

fn with(delimiter: &str) -> String {
    CLEAN.replace(',', delimiter).replace(&format!("Oslo{delimiter}"), "Oslo,")
}

fn dated(first: &str, second: &str) -> String {
    CLEAN.replace("2024-03-01", first).replace("2024-03-14", second)
}

#[tokio::test]
async fn each_way_of_saving_a_table_gives_the_same_rows() {
    let utf16 = |text: &str| text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>();
    let texts = [
        CLEAN.to_string(),
        format!("\u{feff}{}", CLEAN.replace('\n', "\r\n")),
        CLEAN.replace('\n', "\r"),
        CLEAN.trim_end().to_string(),
        with("\t"),
        with("|"),
        with(", "),
        with(";").replace("1234.5", "1234,5").replace("0.25", "0,25"),
        with(";").replace("1234.5", "1.234,50").replace("0.25", "0,25"),
        with(";").replace("1234.5", "1\u{a0}234,5").replace("0.25", "0,25"),
        CLEAN.replace("1234.5", "\"1,234.50\""),
        format!("sep=;\n{}", with(";")),
        format!("\n\n{},,,,\n", CLEAN.replace('\n', "\n\n,,,,\n")),
        format!("Fares by city\n\n{CLEAN}"),
        format!("Fares, by city\nMarch 2024\n{CLEAN}"),
        format!("Fares,,,,\n,,,,\n{CLEAN}"),
        format!("Account,17\nFrom,2024-03-01\n\n{CLEAN}"),
        format!("# exported\n# by hand, in March\n{CLEAN}"),
        CLEAN.replace("city,zip,day,fare", " City ,ZIP, day,Fare "),
        CLEAN.replace('\n', ",,\n"),
        CLEAN.replace(",3\n", ",3,\n").replace(",\n", ",,\n"),
        CLEAN.replace("25,\n", "25,NA\n"),
        CLEAN.replace("25,\n", "25, #N/A\n"),
        CLEAN.replace(",3\n", ",3\ncity,zip,day,fare,units\n"),
        dated("2024/3/1", "2024/03/14"),
        dated("01.03.2024", "14.03.2024"),
        dated("1/3/2024", "14/3/2024"),
        dated("03/01/2024", "03/14/2024"),
        dated("01-Mar-2024", "14-MAR-2024"),
        dated("\"March 1, 2024\"", "\"Mar 14, 2024\""),
    ];
    let files: Vec<_> =
        texts.iter().map(|text| text.clone().into_bytes()).chain([utf16(&format!("\u{feff}{}", with("\t")))]).collect();
    for mode in [LOCAL, CLUSTER] {
        let folder = Folder::new(mode).await;
        for (number, bytes) in files.iter().enumerate() {
            folder.write(&format!("all/{number:02}.csv"), bytes);
            if !mode.cluster {
                let (file, shown) = (format!("'$DIR/all/{number:02}.csv'"), String::from_utf8_lossy(bytes));
                assert_eq!(folder.query(&format!("SELECT {TYPED} FROM {file}")).await, RIGHT, "{shown}");
                assert_eq!(folder.query(&format!("DESCRIBE {file}")).await.len(), 5, "{shown}");
            }
        }
        folder.python("for kind, name in [('gzip', 'gz'), ('zstd', 'ZST')]:\n with pa.CompressedOutputStream(f'all/z.csv.{name}', kind) as out: out.write(open('all/01.csv', 'rb').read())");
        let each = RIGHT.map(|row| format!("{row} {}", files.len() + 2));
        assert_eq!(folder.query(&format!("SELECT {TYPED}, count(*) FROM \"all\" GROUP BY 1, 2, 3, 4, 5")).await, each);
    }
}

#[tokio::test]
async fn one_decimal_comma_in_each_row_is_no_delimiter_below_a_title_either() {
    let folder = Folder::new(LOCAL).await;
    for (number, title) in ["", "Sales\n", "Sales by postcode\n\n", "# Sales\n# 2024\n"].iter().enumerate() {
        folder.write(&format!("{number}.csv"), format!("{title}Units;Price\n3;1,50\n4;2,25\n").as_bytes());
        assert_eq!(folder.query(&format!("SELECT units * price FROM '$DIR/{number}.csv'")).await, ["4.5", "9"]);
    }
}

#[tokio::test]
async fn what_is_ambiguous_or_broken_names_its_place_and_the_option_that_settles_it() {
    let latin: Vec<u8> = CLEAN.chars().map(|c| c as u8).collect();
    let cases: [(&[u8], Texts, &str, Texts); 21] = [
        (
            &latin,
            &["line 2, column 1 (\"city\")", "encoding"],
            "encoding => 'latin1'",
            &["Oslo, \"N\" 10001 2024-03-14 -0.25 NULL", "Zürich 02134 2024-03-01 1234.5 3"],
        ),
        (b"a\0,\0b\0\n\x001\0,\x002\0", &["encoding"], "encoding => 'utf-16le'", &["1 2"]),
        (
            b"n,d\n1,01/02/2024\n",
            &["line 2, column 2 (\"d\")", "date_format"],
            "date_format => '%m/%d/%Y'",
            &["1 2024-01-02"],
        ),
        (
            b"d\n14/02/24 9:05 PM\n",
            &["two digits", "date_format"],
            "date_format => '%d/%m/%y'",
            &["2024-02-14T21:05:00"],
        ),
        (b"a;n\nx;1,234\n", &["line 2, column 2", "decimal"], "decimal => '.'", &["x 1234"]),
        (b"a;n\nx;1,234\n", &["decimal"], "decimal => ','", &["x 1.234"]),
        (b"a,ids\nx,\"1,10\"\n", &["types"], "types => {'ids': 'VARCHAR'}", &["x 1,10"]),
        (b"a;n\n1,5;1.234\n", &["column 2", "decimal"], "decimal => ','", &["1.5 1234"]),
        (b"full name\nSmith, J\nDoe, J\n", &["line 2", "delimiter"], "delimiter = ';'", &["Doe, J", "Smith, J"]),
        (b"note\nfine\nwell, ok\n", &["line 3", "delimiter"], "delimiter => ';'", &["fine", "well, ok"]),
        (b"name,\nann,x\nbob,y\n", &["skip_rows"], "skip_rows => 0", &["ann x", "bob y"]),
        (b"Our staff\n\nname\nann\n", &["line 1", "skip_rows"], "skip_rows => 2", &["ann"]),
        (b"1,ann\n2,bob\n", &["line 1", "header => false"], "header => false", &["1 ann", "2 bob"]),
        (b"price\n1,5\n2,5\n", &["line 2", "delimiter"], "delimiter => ';'", &["1.5", "2.5"]),
        (
            b"a,b\r\n1,2\r\n\r\n3\r\n5,6\r\n",
            &["line 4, column 2 (\"b\")", "pad_rows"],
            "pad_rows => true",
            &["1 2", "3 NULL", "5 6"],
        ),
        (b"a,b\nx,1\n\"y,2\nz,3\n", &["line 3, column 1", "quote"], "quote => ''", &["\"y 2", "x 1", "z 3"]),
        (b"a,b\n1,\"x \\\"y\\\"\"\n", &["line 2, column 2", "escape"], "escape => '\\'", &["1 x \"y\""]),
        (b"a,b\nx,1\ny,2\nTotal,3\n\n", &["line 4", "skip_footer"], "skip_footer => 1", &["x 1", "y 2"]),
        (b"a,b\nx,1\ny,2\nTotal,3\n", &["skip_footer"], "skip_footer => 0", &["Total 3", "x 1", "y 2"]),
        (b"In,,Out\na,b,c\nx,y,1\nx,z,2\n", &["line 2", "skip_rows"], "skip_rows => 1", &["x y 1", "x z 2"]),
        (
            b"a,b\nx,1,2\ny,3,4\n",
            &["line 2, column 3", "skip_rows"],
            "skip_rows => 1, header => false",
            &["x 1 2", "y 3 4"],
        ),
    ];
    let folder = Folder::new(LOCAL).await;
    for (bytes, parts, option, right) in cases {
        folder.write("t.csv", bytes);
        folder.fails_with("SELECT * FROM t", &[&["t.csv", "read_csv"], parts].concat()).await;
        assert_eq!(folder.query(&format!("SELECT * FROM read_csv('$DIR/t.csv', {option})")).await, right, "{option}");
    }
    folder.write("t.csv", "n,d\n1,01/02/2024\n");
    assert_eq!(folder.query("SELECT n FROM t").await, ["1"], "a column that is not read raises no doubt");
    for (option, part) in [
        ("separator => ';'", "delimiter"),
        ("delimiter => ';;'", "one ASCII"),
        ("types => {'x': 'INT'}", "n, d"),
        ("1", "=>"),
    ] {
        folder.fails_with(&format!("SELECT * FROM read_csv('$DIR/t.csv', {option})"), &[part]).await;
    }
}

#[tokio::test]
async fn values_keep_what_they_say() {
    let folder = Folder::new(LOCAL).await;
    let cases: [(&str, &str, &[&str]); 12] = [
        ("NA\nFR", "Utf8View", &["FR", "NA"]),
        ("+4912345678\n+3312345678", "Utf8View", &["+3312345678", "+4912345678"]),
        ("192.168.100.200", "Utf8View", &["192.168.100.200"]),
        ("1.10.2\n2.1.12", "Utf8View", &["1.10.2", "2.1.12"]),
        ("2024-02-30", "Utf8View", &["2024-02-30"]),
        ("\"two\r\nlines\"\n 5\" disk", "Utf8View", &[" 5\" disk", "two\r\nlines"]),
        ("99999999999999999999\n-1", "Decimal128(38, 0)", &["-1", "99999999999999999999"]),
        ("1e3\n-inf\nNaN\n.5", "Float64", &["-inf", "0.5", "1000", "NaN"]),
        ("TRUE\nfalse\nNULL", "Boolean", &["NULL", "false", "true"]),
        (
            "2024-03-01\n2024-03-01T10:30\n2024-03-01 10:30:01.25",
            "Timestamp(µs)",
            &["2024-03-01T00:00:00", "2024-03-01T10:30:00", "2024-03-01T10:30:01.250"],
        ),
        (
            "2024-03-01T10:30:00Z\n2024-03-01 10:30:00+02",
            "Timestamp(µs, \"UTC\")",
            &["2024-03-01T08:30:00Z", "2024-03-01T10:30:00Z"],
        ),
        ("2024-03-01 00:00:00.000000001", "Timestamp(ns)", &["2024-03-01T00:00:00.000000001"]),
    ];
    for (values, data_type, right) in cases {
        folder.write("t.csv", format!("x\n{values}\n"));
        assert_eq!(folder.query("SELECT DISTINCT arrow_typeof(x) FROM t").await, [data_type], "{values}");
        assert_eq!(folder.query("SELECT x FROM t").await, right);
    }

    folder.write("t.csv", ",a,a,2023,2024\n0,x,y,1.5,2\n,,,,\n");
    let frame = folder.session.read_csv(folder.path().join("t.csv")).keep_blank_rows(true).null_values(["y"]);
    let frame = frame.header(true).types([("2023", "DECIMAL(4, 2)")]).await.unwrap();
    let names: Vec<_> =
        frame.schema().fields().iter().map(|field| format!("{} {}", field.name(), field.data_type())).collect();
    assert_eq!(names, ["column0 Int64", "a Utf8View", "a_1 Utf8View", "2023 Decimal128(4, 2)", "2024 Int64"]);
    assert_eq!(sorted(rows(&frame.collect().await.unwrap())), ["0 x NULL 1.5 2", "NULL NULL NULL NULL NULL"]);
    folder
        .query("CREATE EXTERNAL TABLE e STORED AS CSV LOCATION '$DIR/t.csv' OPTIONS (header true, all_text true)")
        .await;
    assert_eq!(folder.query("SELECT \"2024\" || '!' FROM e").await, ["2!"]);
}

#[tokio::test]
async fn files_of_one_table_are_matched_by_name_and_settle_one_anothers_dates() {
    for mode in [LOCAL, CLUSTER] {
        let folder = Folder::new(mode).await;
        folder.write("t/y=1/a.csv", "qty,price,day,zip\n1,100,01/02/2024,10001\n");
        folder.write("t/y=2/b.csv", "Price;QTY;zip;day;note\n0,5;2;02134;13/02/2024;x\n");
        folder.write("t/y=2/header.csv", "qty,price\n");
        for nothing in ["t/y=2/empty.csv", "t/_SUCCESS", "t/README.txt"] {
            folder.write(nothing, if nothing.contains("README") { "notes" } else { "" });
        }
        assert_eq!(
            folder.query("SELECT * FROM t").await,
            ["1 100 2024-02-01 10001 NULL 1", "2 0.5 2024-02-13 02134 x 2"]
        );
        assert_eq!(folder.query("SELECT sum(qty), sum(price) FROM '$DIR/t/*/*.csv' WHERE y = 2").await, ["2 0.5"]);
    }
}

#[tokio::test]
async fn a_type_that_changes_late_is_found_or_named() {
    for mode in [LOCAL, CLUSTER] {
        let folder = Folder::new(mode).await;
        folder.write("t.csv", format!("id,x\n{}1,0.5\n", "1,1\n".repeat(200_000)));
        assert_eq!(folder.query("SELECT sum(x) * 2 - 400000 FROM t").await, ["1"]);
    }
    // Too large to be read whole for its types, with the changes between two windows of the sample.
    let folder = Folder::new(LOCAL).await;
    let wide = |rows: usize| format!("1,1,\"{}\"\n", "y".repeat(10_000)).repeat(rows);
    folder.write("big.csv", format!("x,zip,pad\n{}0.5,007,y\n{}", wide(120), wide(7000)));
    folder
        .fails_with("SELECT sum(x) FROM big", &["big.csv", "line 122, column 1 (\"x\")", "'0.5'", "sample_all"])
        .await;
    folder.fails_with("SELECT sum(zip) FROM big", &["line 122, column 2", "'007'", "types"]).await;
    let whole = "SELECT sum(x), min(zip) FROM read_csv('$DIR/big.csv', sample_all => true)";
    assert_eq!(folder.query(whole).await, ["7120.5 007"]);
}

#[tokio::test]
async fn a_large_file_with_quoted_line_breaks_is_read_in_parallel() {
    let mut random = TestRng::deterministic_rng(RngAlgorithm::ChaCha);
    let pieces = ["\n", "\r\n", ",", "\"\"", "word", "é", "\n7,x,8\n", " "];
    let mut text = String::from("id,note,n\n");
    for id in 0..40_000 {
        let note: String =
            (0..random.next_u32() % 40).map(|_| pieces[random.next_u32() as usize % pieces.len()]).collect();
        text += &format!("{id},\"<{note}>\",{}\n", random.next_u32() % 1000);
    }
    let sql =
        "SELECT count(*), sum(id), sum(n * length(note)), max(md5(note)) FROM read_csv('$DIR/t.csv', delimiter => ',')";
    for mode in [LOCAL, CLUSTER] {
        let folder = Folder::new(mode).await;
        folder.write("t.csv", &text);
        let right = folder
            .oracle()
            .query(&folder.expand(&sql.replace("delimiter => ','", "delim = ',', quote = '\"', strict_mode = false")));
        for partitions in [2, 7, 31] {
            let session = mode.builder().partitions(partitions).build().await.unwrap();
            assert_eq!(crate::rows::query(&session, &folder.expand(sql)).await, right);
            assert!(
                crate::rows::explain(&session, &folder.expand(sql)).await.contains(&format!("{{{partitions} groups"))
            );
        }
    }

    // A cell that holds megabytes of rows like the file's own is past all guessing.
    let folder = Folder::new(LOCAL).await;
    folder.write("t.csv", format!("a,b\n{}2,\"{}\"\n", "1,x\n".repeat(10), "1,x\n".repeat(1_500_000)));
    folder.fails_with("SELECT count(*) FROM t", &["line 12", "parallel => false"]).await;
    assert_eq!(folder.query("SELECT sum(a) FROM read_csv('$DIR/t.csv', parallel => false)").await, ["12"]);
}

#[tokio::test]
async fn two_calls_on_one_file_keep_their_own_options() {
    let folder = Folder::new(LOCAL).await;
    folder.write("t.csv", "a\n1\n2\n3\n");
    let rows = |skipped| format!("(SELECT sum(a) FROM read_csv('$DIR/t.csv', skip_footer => {skipped}))");
    assert_eq!(folder.query(&format!("SELECT {} * 10 + {}", rows(0), rows(1))).await, ["63"]);
}
