//! Random expressions and aggregations give the same rows, or both fail, on the simulated GPU and on the CPU.

use std::sync::Arc;

use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};
use swathe::Session;
use swathe::arrow::array::{ArrayRef, RecordBatch, StringArray};
use swathe::arrow::compute::cast;
use swathe::arrow::datatypes::DataType;
use swathe::arrow::util::display::array_value_to_string;

use crate::modes::{GPU, LOCAL};
use crate::rows::execute;

struct Column {
    name: &'static str,
    sql: &'static str,
    arrow: DataType,
    mild: &'static [&'static str],
    extreme: &'static [&'static str],
}

const fn column(
    name: &'static str,
    sql: &'static str,
    arrow: DataType,
    mild: &'static [&'static str],
    extreme: &'static [&'static str],
) -> Column {
    Column { name, sql, arrow, mild, extreme }
}

const WHOLE: &[&str] = &["1", "2", "3", "-1", "-7", "5", "11"];
const FRACTIONS: &[&str] = &["1", "2.5", "-0.25", "-3.5", "7.75", "0.5"];
const NUMBERS: usize = 9;
static COLUMNS: [Column; 12] = [
    column("i8", "TINYINT", DataType::Int8, WHOLE, &["0", "-1", "127", "-128"]),
    column("i32", "INT", DataType::Int32, WHOLE, &["0", "-1", "2147483647", "-2147483648", "16777217"]),
    column("i64", "BIGINT", DataType::Int64, WHOLE, &["0", "-1", "9223372036854775807", "-9223372036854775808"]),
    column("u16", "SMALLINT UNSIGNED", DataType::UInt16, &["1", "2", "9"], &["0", "65535"]),
    column("u64", "BIGINT UNSIGNED", DataType::UInt64, &["1", "4", "6"], &["0", "18446744073709551615"]),
    column(
        "f32",
        "FLOAT",
        DataType::Float32,
        FRACTIONS,
        &["0", "-0.0", "NaN", "-NaN", "inf", "-inf", "3e38", "1e-44", "0.1"],
    ),
    column(
        "f64",
        "DOUBLE",
        DataType::Float64,
        FRACTIONS,
        &["0", "-0.0", "NaN", "-NaN", "inf", "-inf", "1e308", "5e-324", "127.5", "-0.005", "1.7e19", "-3.3e24"],
    ),
    column(
        "d9",
        "DECIMAL(9, 2)",
        DataType::Decimal128(9, 2),
        FRACTIONS,
        &["0", "9999999.99", "-9999999.99", "0.05", "-0.95"],
    ),
    column(
        "d38",
        "DECIMAL(38, 6)",
        DataType::Decimal128(38, 6),
        FRACTIONS,
        &[
            "0",
            "99999999999999999999999999999999.999999",
            "-99999999999999999999999999999999.999999",
            "18446744073709.551617",
            "-13043817825332.782212",
            "0.005",
        ],
    ),
    column("flag", "BOOLEAN", DataType::Boolean, &["true", "false"], &["true"]),
    column("day", "DATE", DataType::Date32, &["2024-02-29", "1970-01-01", "1969-12-31"], &["0001-01-01", "9999-12-31"]),
    column("tag", "VARCHAR", DataType::Utf8, &["a", "b", "", "žluť"], &["twelve bytes", "twelve bytez", "a ", "it''s"]),
];
const FLAG: usize = NUMBERS;

struct Random(TestRng);

impl Random {
    fn below(&mut self, bound: usize) -> usize {
        self.0.next_u32() as usize % bound
    }

    fn pick<'a>(&mut self, choices: &[&'a str]) -> &'a str {
        choices[self.below(choices.len())]
    }

    /// Batches that are slices of larger arrays, with an empty one among them.
    fn table(&mut self, rows: usize, extreme: bool) -> Vec<RecordBatch> {
        let mut array = |column: &Column| {
            let mut value = |_| {
                let values = if extreme && self.below(2) == 0 { column.extreme } else { column.mild };
                (self.below(6) > 0).then(|| self.pick(values))
            };
            let text: StringArray = (0..rows + 3).map(&mut value).collect();
            (column.name, cast(&text, &column.arrow).unwrap(), true)
        };
        let mut columns: Vec<(&str, ArrayRef, bool)> = COLUMNS.iter().map(&mut array).collect();
        columns.push(("id", Arc::new(swathe::arrow::array::Int64Array::from_iter_values(0..rows as i64 + 3)), false));
        let whole = RecordBatch::try_from_iter_with_nullable(columns).unwrap();
        vec![whole.slice(3, rows / 3), whole.slice(1, 0), whole.slice(3 + rows / 3, rows - rows / 3)]
    }

    /// An expression of about the type of column `kind`.
    fn expression(&mut self, kind: usize, depth: usize) -> String {
        let column = &COLUMNS[kind];
        if depth == 0 {
            return match self.below(8) {
                0 => format!("CAST('{}' AS {})", self.pick(column.mild), column.sql),
                _ => column.name.into(),
            };
        }
        let (a, b) = (self.expression(kind, depth - 1), self.expression(kind, 0));
        match self.below(8) {
            0 => format!("CASE WHEN {} THEN {a} ELSE {b} END", self.expression(FLAG, depth - 1)),
            1 => [format!("coalesce({a}, {b})"), format!("CASE {b} WHEN {} THEN {a} END", column.name)][self.below(2)]
                .clone(),
            _ if kind == FLAG => self.condition(&a, depth),
            _ if kind > FLAG => a,
            2 | 3 => {
                let from = self.below(NUMBERS);
                format!("CAST({} AS {})", self.expression(from, depth - 1), column.sql)
            }
            4 if !column.arrow.is_unsigned_integer() => format!("(-({a}))"),
            _ => format!("({a} {} {b})", self.pick(&["+", "-", "*", "/", "%"])),
        }
    }

    fn condition(&mut self, other: &str, depth: usize) -> String {
        let kind = self.below(COLUMNS.len());
        let (a, b) = (self.expression(kind, depth - 1), self.expression(kind, 0));
        let mut literal = || {
            format!(
                "CAST('{}' AS {})",
                self.pick(&[COLUMNS[kind].mild, COLUMNS[kind].extreme].concat()),
                COLUMNS[kind].sql
            )
        };
        let list = [literal(), literal(), literal(), literal()].join(", ");
        let test = match self.below(6) {
            0 => format!("({a} IS {})", self.pick(&["NULL", "NOT NULL"])),
            1 => format!("({a} {} ({list}{}))", self.pick(&["IN", "NOT IN"]), self.pick(&["", "", ", NULL"])),
            _ if COLUMNS[kind].name == "tag" => format!("({a} {} {b})", self.pick(&["=", "<>"])),
            _ => format!(
                "({a} {} {b})",
                self.pick(&["=", "<>", "<", "<=", ">", ">=", "IS DISTINCT FROM", "IS NOT DISTINCT FROM"])
            ),
        };
        format!("({}{test} {} {other})", self.pick(&["", "NOT "]), self.pick(&["AND", "OR"]))
    }

    fn any_expression(&mut self, depth: usize) -> String {
        let kind = self.below(COLUMNS.len());
        self.expression(kind, depth)
    }

    fn projection(&mut self) -> String {
        let columns: Vec<_> = (0..3).map(|position| format!("{} AS c{position}", self.any_expression(2))).collect();
        format!("SELECT id, {} FROM t WHERE {} OR id % 2 = 0", columns.join(", "), self.expression(FLAG, 1))
    }

    fn aggregation(&mut self) -> String {
        let mut columns: Vec<_> = (0..self.below(4))
            .map(|position| format!("{} AS k{position}", self.any_expression(position % 2)))
            .collect();
        let keys: Vec<_> = (1..=columns.len()).map(|position| position.to_string()).collect();
        for position in 0..4 {
            let (function, number, ordered) =
                (self.pick(&["sum", "avg", "count", "min", "max"]), self.below(NUMBERS), self.below(NUMBERS + 2));
            let argument = match function {
                // Sums of these are exact in any order, so the comparison can be too.
                "sum" | "avg" if function == "avg" && number < 7 || COLUMNS[number].arrow.is_floating() => self
                    .pick(&[
                        "i8",
                        "i32 / 4.0",
                        "u16",
                        "f32 * 0",
                        "CASE WHEN f64 > 1e300 AND f64 < 1.1e308 THEN 1 ELSE i8 END",
                    ])
                    .into(),
                "sum" | "avg" => self.expression(number, 1),
                _ => self.expression(ordered, 1),
            };
            let filter = if self.below(4) == 0 {
                format!(" FILTER (WHERE {})", self.expression(FLAG, 1))
            } else {
                String::new()
            };
            columns.push(format!("{function}({argument}){filter} AS a{position}"));
        }
        let group_by = if keys.is_empty() { String::new() } else { format!(" GROUP BY {}", keys.join(", ")) };
        format!("SELECT {} FROM t{group_by}", columns.join(", "))
    }
}

/// Every digit of every value, and whether a kernel made them with no help from the CPU.
async fn outcome(session: &Session, table: &[RecordBatch], sql: &str) -> (Result<Vec<String>, String>, bool) {
    session.register("t", &session.read_batches(table.to_vec()).unwrap()).unwrap();
    let (batches, metrics) = match execute(session, sql).await {
        Ok(result) => result,
        Err(error) => return (Err(error.to_string()), false),
    };
    let line = |batch: &RecordBatch, row| {
        let cell = |column: &ArrayRef| column.is_valid(row).then(|| array_value_to_string(column, row).unwrap());
        format!("{:?}", batch.columns().iter().map(cell).collect::<Vec<_>>())
    };
    let mut lines: Vec<_> =
        batches.iter().flat_map(|batch| (0..batch.num_rows()).map(|row| line(batch, row))).collect();
    lines.sort();
    (Ok(lines), metrics.gpu_operators > 0 && metrics.fallbacks.is_empty())
}

/// One bad row sends its whole table to the CPU, which would hide another that the GPU let through. So most tables
/// have a single row.
fn compare(seed: u8, query: fn(&mut Random) -> String) {
    GPU.run(async |mode| {
        let (gpu, cpu) = (mode.builder().partitions(1), LOCAL.builder().partitions(1));
        let (gpu, cpu) = (gpu.build().await.unwrap(), cpu.build().await.unwrap());
        let mut random = Random(TestRng::from_seed(RngAlgorithm::ChaCha, &[seed; 32]));
        let (mut runs, mut by_kernels, mut failures) = (0, 0, String::new());
        for _ in 0..std::env::var("PROPTEST_CASES").map_or(30, |cases| cases.parse().unwrap()) {
            let sql = query(&mut random);
            for (rows, extreme) in [(0, false), (1500, false), (300, true)].into_iter().chain([(1, true); 8]) {
                let table = random.table(rows, extreme);
                let ((found, on_gpu), (right, _)) =
                    (outcome(&gpu, &table, &sql).await, outcome(&cpu, &table, &sql).await);
                (runs, by_kernels) = (runs + 1, by_kernels + usize::from(on_gpu));
                if found != right {
                    let only_in = |a: &Result<Vec<String>, String>, b: &Result<Vec<String>, String>| {
                        a.clone().map(|rows| rows.into_iter().find(|row| !b.iter().flatten().any(|other| other == row)))
                    };
                    failures += &format!(
                        "{sql}\n  {rows} rows\n  GPU {:?}\n  CPU {:?}\n",
                        only_in(&found, &right),
                        only_in(&right, &found)
                    );
                    break;
                }
            }
        }
        assert!(failures.is_empty(), "{failures}");
        assert!(2 * by_kernels > runs, "only {by_kernels} of {runs} results came from kernels alone");
    });
}

#[test]
fn filters_and_projections() {
    compare(1, Random::projection);
}

#[test]
fn aggregations() {
    compare(2, Random::aggregation);
}
