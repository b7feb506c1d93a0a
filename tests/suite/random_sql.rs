//! Random tables of every type that a GPU takes, and random queries over them.

use std::sync::Arc;

use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};
use swathe::arrow::array::{ArrayRef, RecordBatch, StringArray};
use swathe::arrow::compute::cast;
use swathe::arrow::datatypes::{DataType, TimeUnit};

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
const MOMENTS: &[&str] =
    &["2024-01-31 12:34:56.789012345", "1969-12-31 23:59:59.5", "2016-01-01 00:00:00", "1999-08-30 07:00:01"];
const TEXTS: &[&str] =
    &["a", "b", "", "žluť", "twelve bytes and more", "twelve bytes and mope", "příliš žluťoučký kůň"];
const PATTERNS: &[&str] =
    &["%", "_", "a%", "%e", "%žlu_%", "t%e%e", "%\\%", "a\\_%\\", "_%_", "%o_e", "x_y", "twelve bytes a%"];
const PARTS: &[&str] =
    &["year", "quarter", "month", "week", "day", "hour", "minute", "second", "millisecond", "microsecond"];
const NUMBERS: usize = 9;
static COLUMNS: [Column; 14] = [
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
    column(
        "day",
        "DATE",
        DataType::Date32,
        &["2024-02-29", "1970-01-01", "1969-12-31", "2021-01-03", "2000-03-31"],
        &["0001-01-01", "9999-12-31", "1900-02-28", "2024-12-30"],
    ),
    column(
        "ts",
        "TIMESTAMP",
        DataType::Timestamp(TimeUnit::Nanosecond, None),
        MOMENTS,
        &["1677-09-22 00:00:00", "2262-04-11 23:47:16.854775807"],
    ),
    column(
        "tag",
        "VARCHAR",
        DataType::Utf8,
        TEXTS,
        &["twelve bytes", "twelve bytez", "a ", "it''s", "%", "a_b\\", "x\ny"],
    ),
    column(
        "ms",
        "TIMESTAMP(3)",
        DataType::Timestamp(TimeUnit::Millisecond, None),
        MOMENTS,
        &["0001-01-01 00:00:00", "9999-12-31 23:59:59.999"],
    ),
];
const FLAG: usize = NUMBERS;

const DAY: usize = FLAG + 1;
const TAG: usize = FLAG + 3;
const MOMENT_COLUMNS: [usize; 3] = [DAY, DAY + 1, TAG + 1];

#[derive(Clone, Copy, PartialEq)]
pub enum Values {
    Mild,
    Extreme,
    /// Nineteen rows in twenty have a column's first value.
    Skewed,
    Null,
}

pub struct Random(TestRng);

impl Random {
    pub fn new(seed: u8) -> Self {
        Self(TestRng::from_seed(RngAlgorithm::ChaCha, &[seed; 32]))
    }

    pub fn below(&mut self, bound: usize) -> usize {
        self.0.next_u32() as usize % bound
    }

    pub fn pick<'a>(&mut self, choices: &[&'a str]) -> &'a str {
        choices[self.below(choices.len())]
    }

    /// Batches that are slices of larger arrays, with an empty one among them.
    pub fn table(&mut self, rows: usize, kind: Values) -> Vec<RecordBatch> {
        let mut array = |column: &Column| {
            let mut value = |_| {
                let values = match kind {
                    Values::Extreme if self.below(2) == 0 => column.extreme,
                    Values::Skewed if self.below(20) > 0 => return Some(column.mild[0]),
                    _ => column.mild,
                };
                (self.below(6) > 0 && kind != Values::Null).then(|| self.pick(values))
            };
            let text: StringArray = (0..rows + 3).map(&mut value).collect();
            (column.name, cast(&text, &column.arrow).unwrap(), true)
        };
        let mut columns: Vec<(&str, ArrayRef, bool)> = COLUMNS.iter().map(&mut array).collect();
        let coded = DataType::Dictionary(DataType::Int32.into(), DataType::Utf8.into());
        columns.push(("coded", cast(&columns[TAG].1, &coded).unwrap(), true));
        columns.push(("viewed", cast(&columns[TAG].1, &DataType::Utf8View).unwrap(), true));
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
                _ if kind == TAG => self.pick(&["tag", "coded", "viewed"]).into(),
                _ => column.name.into(),
            };
        }
        let (a, b) = (self.expression(kind, depth - 1), self.expression(kind, 0));
        match self.below(10) {
            0 => format!("CASE WHEN {} THEN {a} ELSE {b} END", self.expression(FLAG, depth - 1)),
            1 => [format!("coalesce({a}, {b})"), format!("CASE {b} WHEN {} THEN {a} END", column.name)][self.below(2)]
                .clone(),
            _ if kind == FLAG => self.condition(&a, depth),
            2 if kind > FLAG => format!("nullif({a}, {b})"),
            _ if kind == TAG => {
                let (start, length) = (
                    self.pick(&["1", "3", "-2", "9", "CAST(i8 AS BIGINT)", "i64"]),
                    self.pick(&["", ", 2", ", 14", ", CAST(u16 AS BIGINT)", ", i64"]),
                );
                format!("substr({a}, {start}{length})")
            }
            _ if kind > FLAG => self.moment(kind, &a, depth),
            8 | 9 => format!("CAST({} AS {})", self.function(depth), column.sql),
            2 | 3 => {
                let from = self.below(NUMBERS);
                format!(
                    "{}({} AS {})",
                    self.pick(&["CAST", "CAST", "TRY_CAST"]),
                    self.expression(from, depth - 1),
                    column.sql
                )
            }
            4 if !column.arrow.is_unsigned_integer() => format!("(-({a}))"),
            _ => format!("({a} {} {b})", self.pick(&["+", "-", "*", "/", "%"])),
        }
    }

    fn any_moment(&mut self, depth: usize) -> String {
        let kind = MOMENT_COLUMNS[self.below(3)];
        self.expression(kind, depth)
    }

    fn moment(&mut self, kind: usize, own: &str, depth: usize) -> String {
        let intervals = ["1 month", "13 months 3 days", "90 days", "-1 year", "36 hours", "1 day 0.25 seconds"];
        match self.below(3) {
            0 => format!(
                "({own} {} INTERVAL '{}')",
                self.pick(&["+", "-"]),
                self.pick(&intervals[..if kind == DAY { 4 } else { 6 }])
            ),
            1 => format!("CAST({} AS {})", self.any_moment(depth - 1), COLUMNS[kind].sql),
            _ => format!(
                "CAST(date_trunc('{}', {}) AS {})",
                self.pick(PARTS),
                self.any_moment(depth - 1),
                COLUMNS[kind].sql
            ),
        }
    }

    /// A number from a function.
    fn function(&mut self, depth: usize) -> String {
        let (number, float) = (self.below(NUMBERS), 5 + self.below(2));
        let (x, f) = (self.expression(number, depth - 1), self.expression(float, 0));
        match self.below(9) {
            0 | 1 => format!(
                "date_part('{}', {})",
                self.pick(&[PARTS, &["dow", "isodow", "doy", "isoyear", "epoch"]].concat()),
                self.any_moment(depth - 1)
            ),
            2 => format!("{}({})", self.pick(&["length", "octet_length"]), self.expression(TAG, depth - 1)),
            3 => format!("round({x}, {})", self.below(4)),
            4 | 5 => format!("{}({x})", self.pick(&["abs", "round", "floor", "ceil"])),
            6 => format!("({} - day)", self.expression(DAY, depth - 1)),
            7 => format!("{}({f}, {})", self.pick(&["nanvl", "power", "atan2"]), self.expression(float, 0)),
            _ => format!(
                "{}({f})",
                self.pick(&[
                    "sqrt", "trunc", "signum", "isnan", "iszero", "exp", "ln", "log2", "sin", "atan", "radians"
                ])
            ),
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
        let list: Vec<_> = (0..30).map(|_| literal()).collect();
        let list = list[..[4, 4, 30][self.below(3)]].join(", ");
        let test = match self.below(6) {
            0 => format!("({a} IS {})", self.pick(&["NULL", "NOT NULL"])),
            1 => format!("({a} {} ({list}{}))", self.pick(&["IN", "NOT IN"]), self.pick(&["", "", ", NULL"])),
            2 => {
                let (text, other) = (self.expression(TAG, depth - 1), self.expression(TAG, 0));
                match self.below(4) {
                    0 => format!("{}({text}, {other})", self.pick(&["starts_with", "ends_with", "contains"])),
                    1 => format!("({text} LIKE {other})"),
                    _ => format!("({text} {} '{}')", self.pick(&["LIKE", "NOT LIKE"]), self.pick(PATTERNS)),
                }
            }
            _ => format!(
                "({a} {} {b})",
                self.pick(&["=", "<>", "<", "<=", ">", ">=", "IS DISTINCT FROM", "IS NOT DISTINCT FROM"])
            ),
        };
        format!("({}{test} {} {other})", self.pick(&["", "NOT "]), self.pick(&["AND", "OR"]))
    }

    pub fn any_expression(&mut self, depth: usize) -> String {
        let kind = self.below(COLUMNS.len());
        self.expression(kind, depth)
    }

    pub fn any_column(&mut self) -> &'static str {
        COLUMNS[self.below(COLUMNS.len())].name
    }

    pub fn any_text(&mut self, depth: usize) -> String {
        self.expression(TAG, depth)
    }

    pub fn any_test(&mut self) -> String {
        self.expression(FLAG, 1)
    }

    pub fn projection(&mut self) -> String {
        let columns: Vec<_> = (0..3).map(|position| format!("{} AS c{position}", self.any_expression(2))).collect();
        format!("SELECT id, {} FROM t WHERE {} OR id % 2 = 0", columns.join(", "), self.expression(FLAG, 1))
    }

    pub fn aggregation(&mut self) -> String {
        let mut columns: Vec<_> = (0..self.below(4))
            .map(|position| format!("{} AS k{position}", self.any_expression(position % 2)))
            .collect();
        let keys: Vec<_> = (1..=columns.len()).map(|position| position.to_string()).collect();
        for position in 0..4 {
            let (function, number, ordered) =
                (self.pick(&["sum", "avg", "count", "min", "max"]), self.below(NUMBERS), self.below(COLUMNS.len()));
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
            let distinct = self.pick(&["", "", "", "DISTINCT "]);
            columns.push(format!("{function}({distinct}{argument}){filter} AS a{position}"));
        }
        // Sums of squares would lose every digit here. The addend keeps exact results away from a tie in the rounding.
        let spread = self.pick(&["var_samp", "var_pop", "stddev", "stddev_pop"]);
        columns.push(format!(
            "CAST({spread}(1e6 + {}) + 0.0000317 AS DECIMAL(20, 3)) AS spread",
            self.pick(&["i8", "u16"])
        ));
        let group_by = if keys.is_empty() { String::new() } else { format!(" GROUP BY {}", keys.join(", ")) };
        format!("SELECT {} FROM t{group_by}", columns.join(", "))
    }

    pub fn sort(&mut self) -> String {
        let keys = (0..=self.below(3)).map(|position| {
            format!(
                "{} {} NULLS {}",
                self.any_expression(position % 2),
                self.pick(&["ASC", "DESC"]),
                self.pick(&["FIRST", "LAST"])
            )
        });
        let keys = keys.collect::<Vec<_>>().join(", ");
        format!(
            "SELECT id, viewed, d38 FROM t ORDER BY {keys}, id DESC {}",
            self.pick(&["", "", "LIMIT 1", "LIMIT 30 OFFSET 5", "LIMIT 1100"])
        )
    }

    /// Of `t` with a sample of itself, which may be either side.
    pub fn join(&mut self) -> String {
        let mut tests = Vec::new();
        for _ in 0..=self.below(3) {
            let (name, equal) =
                (COLUMNS[self.below(COLUMNS.len())].name, self.pick(&["=", "=", "IS NOT DISTINCT FROM"]));
            tests.push(format!(
                "l.{name} {equal} r.{}",
                if name == "tag" { self.pick(&["tag", "coded", "viewed"]) } else { name }
            ));
        }
        tests.extend([self.pick(&["true", "true", "l.id <> r.id", "l.tag < r.viewed", "l.i8 + r.d9 > 0"]).to_string()]);
        let (on, mut sides) = (tests.join(" AND "), ["t", "(SELECT * FROM t WHERE id % 50 = 3)"]);
        sides.rotate_left(self.below(2));
        let ([l, r], key) = (sides, COLUMNS[self.below(COLUMNS.len())].name);
        match self.pick(&["INNER", "LEFT", "RIGHT", "FULL", "", "NOT", "l.flag OR", "NOT IN"]) {
            "NOT IN" => {
                format!("SELECT l.id FROM {l} l WHERE l.{key} NOT IN (SELECT {key} FROM {r} r WHERE r.id % 4 = 3)")
            }
            how @ ("" | "NOT" | "l.flag OR") => {
                format!("SELECT l.id, l.{key} FROM {l} l WHERE {how} EXISTS (SELECT 1 FROM {r} r WHERE {on})")
            }
            how => format!("SELECT l.id, r.id AS other, l.{key}, r.viewed FROM {l} l {how} JOIN {r} r ON {on}"),
        }
    }
}
