//! Familiar SQL that DuckDB cannot judge. What it can is in `sql/tests`.

use std::collections::HashSet;

use crate::binary::root;
use crate::folder::Folder;
use crate::modes::{CLUSTER, LOCAL};

#[test]
fn the_reference_is_up_to_date() {
    let (page, reference) = (root().join("docs/functions.md"), swathe::internal::function_reference());
    if std::env::var_os("SLT_COMPLETE").is_some() {
        std::fs::write(&page, &reference).unwrap();
    }
    assert!(
        std::fs::read_to_string(page).unwrap() == reference,
        "run `SLT_COMPLETE=1 tests/run familiar::the_reference`"
    );
}

/// The functions that only the binder and the planner call.
const INTERNAL: &str = "add_interval as_interval bin_timestamp bucket_route checked_add checked_multiply checked_subtract convert_to
    digest_quantile digest_value edges_reached exclusive_or float_bits float_key float_max float_min instant_of interval_length
    is_list_text json_cast json_patched list_fold list_items mask_fields
    json_array_of json_as json_at json_at_each json_labels json_minified json_object_of json_of json_path json_text_at json_values
    like_pattern local_time moments number_text parse_timestamp relabel rounded_divide saturate_to scale_interval similar_regex
    single_row sorted_deviation sorted_quantile sorted_quantiles split_text strftime_format t_digest try_convert_to
    try_parse_timestamp whole_text xgboost_contributions xgboost_predict xgboost_predict_classes";

#[tokio::test]
async fn the_reference_has_every_function() {
    let (folder, reference) = (Folder::new(LOCAL).await, swathe::internal::function_reference());
    let known: HashSet<_> = reference.split('`').chain(INTERNAL.split_whitespace()).collect();
    let mut names = folder.query("SELECT DISTINCT routine_name FROM information_schema.routines").await;
    names.retain(|name| !known.contains(name.as_str()) && !known.contains(name.replace("list_", "array_").as_str()));
    assert_eq!(names, [""; 0]);
    assert_eq!(folder.query("SHOW FUNCTIONS LIKE 'last_day'").await.len(), 1);
}

#[tokio::test]
async fn a_suggestion_is_offered_only_when_it_is_close() {
    let folder = Folder::new(LOCAL).await;
    folder.fails_with("SELECT lenght('a')", &["the nearest name is length"]).await;
    folder.fails_with("SELECT frobnicate(1)", &["there is no function frobnicate; SHOW FUNCTIONS lists them"]).await;
    folder.fails_with("SELECT date_diff('fortnight', now(), now())", &["date_diff(part: 'year', first, last)"]).await;
    let nested = format!("SELECT {}value{} FROM range(3)", "pmod(".repeat(40), ", 7)".repeat(40));
    folder.fails_with(&nested, &["which is the limit"]).await;
    folder.fails_with("PIVOT (SELECT value AS k FROM range(2000)) ON k", &["more than 1000 columns"]).await;
}

#[tokio::test]
async fn the_words_of_new_clauses_are_still_names() {
    let folder = Folder::new(LOCAL).await;
    folder.query("CREATE TABLE pivot AS SELECT 1 AS summarize, 2 AS sample, 3 AS describe, 4 AS name, 5 AS transform, 6 AS lambda").await;
    let query = "SELECT (summarize), sum(sample) AS unpivot, (describe + 1), transform, lambda FROM pivot
                 WHERE (summarize IN (1)) GROUP BY ALL ORDER BY (describe + 1) DESC";
    assert_eq!(folder.query(query).await, ["1 2 4 5 6"]);
    folder.query("INSERT INTO pivot SELECT * FROM pivot ORDER BY name").await;
    assert_eq!(folder.query("SELECT year(DATE '2024-01-01') AS name FROM pivot").await, ["2024"; 2]);
    let frame = folder.session.sql("SELECT year(DATE '2024-01-01'), count_if(name > 1) FROM pivot").await.unwrap();
    assert!(
        frame.schema().fields().iter().map(|field| field.name()).eq(["year(DATE '2024-01-01')", "count_if(name > 1)"])
    );
}

#[tokio::test]
async fn a_seed_gives_the_same_sample_everywhere() {
    let mut samples = Vec::new();
    for mode in [LOCAL, CLUSTER] {
        let folder = Folder::new(mode).await;
        folder.query("COPY (SELECT value % 10 AS k FROM range(10000)) TO '$DIR/t/'").await;
        for seed in [1, 2] {
            samples.push(
                folder
                    .query(&format!("SELECT k, count(*) FROM t GROUP BY k USING SAMPLE 10% (bernoulli, {seed})"))
                    .await,
            );
        }
    }
    assert!(samples[0] == samples[2] && samples[1] == samples[3] && samples[0] != samples[1], "{samples:?}");
    // Each count is binomial, with a mean of 100 and a standard deviation of 9.5.
    assert!(
        samples[0].len() == 10 && samples[0].iter().all(|row| (60..140).contains(&row[2..].parse::<i32>().unwrap())),
        "{samples:?}"
    );
}

#[tokio::test]
async fn estimates_of_many_values_are_near_the_exact_ones() {
    let folder = Folder::new(CLUSTER).await;
    folder.query("COPY (SELECT value * 7919 % 200000 AS n FROM range(200000)) TO '$DIR/t/'").await;
    let errors = "SELECT abs(approx_quantile(n, 0.5) - 100000) < 200, abs(approx_quantile(n, 0.999) - 199800) < 10,
                         abs(percentile_approx(n, 0.25) - 50000) < 600, abs(approx_count_distinct(n) - 200000) < 6000,
                         round(skewness(n + 1e9), 6), round(kurtosis(n + 1e9), 4) FROM t";
    assert_eq!(folder.query(errors).await, ["true true true true 0 -1.2"]);
}

/// The expected values are those of Spark 4.0.
#[tokio::test]
async fn functions_that_only_spark_has_give_its_values() {
    let cases = [
        (
            r#"SELECT datediff(DATE '2024-03-01', '2023-12-25'), date_add(DATE '2024-01-31', 30), date_sub('2024-03-01', 1),
               add_months(DATE '2024-01-31', 1), next_day(DATE '2024-03-10', 'Mon')"#,
            "67 2024-03-01 2024-02-29 2024-02-29 2024-03-11",
        ),
        (
            r#"SELECT months_between('2024-03-15 12:00:00', '2024-01-31'), months_between(DATE '2024-02-29', DATE '2023-11-30'),
               trunc(DATE '2024-05-17', 'MM'), trunc(DATE '2024-05-17', 'quarter')"#,
            "1.5 3 2024-05-01 2024-04-01",
        ),
        (
            r#"SELECT unix_timestamp(TIMESTAMP '2024-03-10 10:20:00'), unix_timestamp('10/03/2024', 'dd/MM/yyyy'),
               unix_date(DATE '1970-02-01'), date_from_unix_date(31), unix_millis(TIMESTAMP '1969-12-31 23:59:59.9995')"#,
            "1710066000 1710028800 31 1970-02-01 -1",
        ),
        (
            r#"SELECT locate('a', 'banana', 3), format_number(1234567.891, 2), concat_ws('-', array('a', 'b')),
               soundex('Robert'), 'abc' RLIKE '^b', 'abc' NOT RLIKE '^b', regexp_substr('ab', '[0-9]'),
               parse_url('https://example.org/p?q=1', 'QUERY', 'q'), sha2('a', 256)"#,
            "4 1,234,567.89 a-b R163 false true NULL 1 ca978112ca1bbdcafac231b39a23dc4da786eff8147c4e72b9807785afee48bb",
        ),
        (
            r#"SELECT pmod(-7, 3), bround(2.5), try_divide(1, 0), shiftleft(1, 4), isnull(NULL),
               nullifzero(0), width_bucket(5.0, 0.0, 10.0, 4), int('7'), log1p(0.0), 7 div 2"#,
            "2 2 NULL 16 true NULL 3 7 0 3",
        ),
        (
            r#"SELECT size(array(1, 2)), element_at(array(7, 8), -1), get(array(7, 8), 0), slice(array(1, 2, 3), -2, 1),
               sort_array(array(2, 1, 3), false), sequence(1, 3), map_contains_key(str_to_map('a:1,b:2'), 'b')"#,
            "2 8 7 [2] [3, 2, 1] [1, 2, 3] true",
        ),
        (
            r#"SELECT transform(array(1, 2), x -> x * 2), filter(array(1, 2, 3), x -> x > 1),
               exists(array(1, 2), x -> x > 1), forall(array(1, 2), x -> x > 1)"#,
            "[2, 4] [2, 3] true false",
        ),
        (
            r#"SELECT get_json_object('{"a":[{"b":1},{"b":2}]}', '$.a[1].b'), get_json_object('{"a":[{"b":1},{"b":2}]}', '$.a[*].b'),
               get_json_object('{', '$.a'),
               from_json('{"userId":1,"tags":["x"]}', 'userId INT, tags ARRAY<STRING>').userId"#,
            "2 [1,2] NULL 1",
        ),
        (
            r#"SELECT id, pos, item FROM (VALUES (1, array('a', 'b')), (2, NULL)) t(id, items) LATERAL VIEW OUTER posexplode(items) e AS pos, item ORDER BY 1, 2"#,
            "1 0 a; 1 1 b; 2 NULL NULL",
        ),
        (
            r#"SELECT sort_array(collect_list(x)), sort_array(collect_set(x)), percentile_approx(x, 0.5),
               percentile(x, 0.25), every(x > 0), max_by(-x, x), count_if(x > 100) FROM (VALUES (1), (4), (4), (NULL), (9)) t(x)"#,
            "[1, 4, 4, 9] [1, 4, 9] 4 3.25 true -9 0",
        ),
        (r#"SELECT size(collect_list(x)) FROM (VALUES (1)) t(x) WHERE x > 1"#, "0"),
    ];
    for mode in [LOCAL, CLUSTER] {
        let folder = Folder::new(mode).await;
        for (query, right) in &cases {
            assert_eq!(&folder.query(query).await.join("; "), right, "{query}");
        }
    }
}
