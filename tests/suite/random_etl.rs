//! More random queries over the tables of `random_sql`: windows, summaries, text, and those that need much memory.

use crate::random_sql::Random;

impl Random {
    fn sort_key(&mut self) -> String {
        format!("{} {} NULLS {}", self.any_column(), self.pick(&["ASC", "DESC"]), self.pick(&["FIRST", "LAST"]))
    }

    fn frame(&mut self, units: &str, distances: [&str; 2]) -> String {
        let [near, far] = distances;
        let bounds = [
            "UNBOUNDED PRECEDING".into(),
            format!("{far} PRECEDING"),
            format!("{near} PRECEDING"),
            "CURRENT ROW".into(),
            format!("{near} FOLLOWING"),
            format!("{far} FOLLOWING"),
            "UNBOUNDED FOLLOWING".to_string(),
        ];
        let start = self.below(6);
        let end = (start + self.below(7 - start)).max(1);
        format!("{units} BETWEEN {} AND {}", bounds[start], bounds[end])
    }

    /// Sums of these are exact in any order, so the comparison can be too.
    fn exact_aggregate(&mut self) -> String {
        let filter = if self.below(5) == 0 { format!(" FILTER (WHERE {})", self.any_test()) } else { String::new() };
        match self.pick(&["sum", "avg", "count", "min", "max", "bool_or"]) {
            function @ ("sum" | "avg") => {
                format!("{function}({}){filter}", self.pick(&["i8", "i32 / 4.0", "u16", "d9", "f32 * 0"]))
            }
            "bool_or" => format!("{}(flag){filter}", self.pick(&["bool_or", "bool_and"])),
            function => format!("{function}({}){filter}", self.any_column()),
        }
    }

    fn window_call(&mut self, partition: &str, key: &str) -> String {
        let (value, nulls) = (self.any_column(), self.pick(&["", "", " IGNORE NULLS"]));
        let (total, rows) = (format!("{partition} ORDER BY {key}, id"), self.frame("ROWS", ["1", "20"]));
        match self.below(9) {
            0 => format!(
                "{}() OVER ({partition} ORDER BY {key})",
                self.pick(&["rank", "dense_rank", "percent_rank", "cume_dist"])
            ),
            1 => format!("{} OVER ({total})", self.pick(&["row_number()", "ntile(3)", "ntile(1000)"])),
            2 => format!(
                "{}({value}{}){nulls} OVER ({total})",
                self.pick(&["lag", "lead"]),
                self.pick(&["", ", 3", ", 0", ", -2"])
            ),
            3 => format!(
                "lag({}) OVER ({total} DESC)",
                self.pick(&["i32, 2, 7", "tag, 1, 'longer than twelve bytes'", "upper(viewed)"])
            ),
            4 => {
                let call = self.pick(&["first_value(@)", "last_value(@)", "nth_value(@, 3)"]).replace('@', value);
                format!("{call}{nulls} OVER ({total} {rows})")
            }
            5 => format!("{} OVER ({total} {rows})", self.exact_aggregate()),
            6 => format!(
                "{} OVER ({partition} ORDER BY {key} {})",
                self.exact_aggregate(),
                self.frame("GROUPS", ["1", "2"])
            ),
            7 => {
                let numbers = ["i8", "i32", "i64", "u16", "u64", "f64", "d9"].map(|key| (key, ["1", "3"]));
                let times = ["day", "ms"].map(|key| (key, ["INTERVAL '1 day'", "INTERVAL '9000 days'"]));
                let (key, distances) = [&numbers[..], &times].concat()[self.below(9)];
                let order = format!("{key} {} NULLS {}", self.pick(&["ASC", "DESC"]), self.pick(&["FIRST", "LAST"]));
                format!(
                    "{} OVER ({partition} ORDER BY {order} {})",
                    self.exact_aggregate(),
                    self.frame("RANGE", distances)
                )
            }
            _ => format!(
                "{} OVER ({partition}{})",
                self.exact_aggregate(),
                [String::new(), format!(" ORDER BY {key}")][self.below(2)]
            ),
        }
    }

    pub fn window(&mut self) -> String {
        let keys: Vec<_> = (0..self.below(3)).map(|_| self.any_column()).collect();
        let partition = if keys.is_empty() { String::new() } else { format!("PARTITION BY {}", keys.join(", ")) };
        let key = self.sort_key();
        let calls: Vec<_> =
            (0..3).map(|position| format!("{} AS w{position}", self.window_call(&partition, &key))).collect();
        format!("SELECT id, {} FROM t ORDER BY id", calls.join(", "))
    }

    pub fn summary(&mut self) -> String {
        let (a, b, first, second) =
            (self.any_column(), self.any_column(), self.exact_aggregate(), self.exact_aggregate());
        let keys = format!("{a} AS a, CASE WHEN id >= 0 THEN {b} END AS b");
        let rows = format!("(SELECT {keys}, * FROM t)");
        match self.pick(&["ROLLUP (a, b)", "CUBE (a, b)", "GROUPING SETS ((a), (b), (a), ())", "a, ROLLUP (b)", "", ""])
        {
            "" => {
                let (x, y) = (self.pick(&["f64", "f32", "d9", "i32"]), self.pick(&["f64", "i8", "u64"]));
                let order = format!("WITHIN GROUP (ORDER BY {y} {})", self.pick(&["ASC", "DESC"]));
                let quantiles = format!(
                    "median({x}) AS m, percentile_cont({}) {order} AS p, median({x}) FILTER (WHERE flag) AS f",
                    self.pick(&["0", "0.3", "0.75", "1"])
                );
                format!(
                    "SELECT {quantiles}, {first} AS x FROM {rows} {}",
                    self.pick(&["", "GROUP BY a", "GROUP BY a, b"])
                )
            }
            sets => format!(
                "SELECT a, b, grouping(a, b) AS g, {first} AS x, {second} AS y, count(DISTINCT {}) AS z FROM {rows} GROUP BY {sets}",
                self.any_column()
            ),
        }
    }

    fn made_text(&mut self, depth: usize) -> String {
        let (a, b) = (if depth > 0 { self.made_text(depth - 1) } else { self.any_text(0) }, self.any_text(0));
        let (part, count) = (
            self.pick(&["' '", "'e'", "''", "'ť'", "'tw'", "tag"]),
            self.pick(&["1", "2", "-1", "-3", "CAST(i8 AS BIGINT)"]),
        );
        match self.below(9) {
            0 => format!("({a} || {b})"),
            1 => {
                [format!("concat({a}, '  ', {b})"), format!("concat_ws({part}, {a}, {b}, tag)")][self.below(2)].clone()
            }
            2 => format!("{}({a} || 'ßİǅ')", self.pick(&["upper", "lower"])),
            3 => format!(
                "{}(' ' || {a}{})",
                self.pick(&["btrim", "ltrim", "rtrim"]),
                self.pick(&["", ", ' ňžte'", ", tag"])
            ),
            4 => format!("replace({a}, {part}, {b})"),
            5 => format!("split_part({a}, {part}, {count})"),
            6 => format!("{}({a}, {count})", self.pick(&["left", "right"])),
            7 => format!("CAST({} AS VARCHAR)", self.pick(&["i8", "i64", "u64", "d9", "d38", "flag", "day"])),
            _ => format!("{}({})", self.pick(&["reverse", "md5", "initcap"]), self.pick(&["tag", "coded", "viewed"])),
        }
    }

    pub fn text(&mut self) -> String {
        let (a, b, c) = (self.made_text(1), self.made_text(1), self.made_text(0));
        let test = format!(
            "{c} {} {}",
            self.pick(&["ILIKE", "NOT ILIKE"]),
            self.pick(&["'%ŽLU_%'", "'T%E'", "'_'", "upper(tag)"])
        );
        let (x, y, z) = (self.any_column(), self.any_column(), self.any_column());
        let hashes =
            format!("hash_cross({x}, {y}, viewed, 1000) AS h, hash_draw({z}, 7) AS d, float_bits(f64, 30) AS f");
        match self.below(3) {
            0 => format!("SELECT {a} AS a, max({b}) AS b, count(*) FILTER (WHERE {test}) AS n FROM t GROUP BY 1"),
            1 => format!("SELECT id, {a} AS a, {hashes} FROM t WHERE {test} OR id % 2 = 0 ORDER BY 2, id"),
            _ => format!(
                "SELECT id, {a} AS a, strpos({b}, 'e') AS p, {test} AS m, greatest({x}, NULL, {x}) AS g, {hashes} FROM t"
            ),
        }
    }

    /// A sort, a window, an aggregation or a join, by `kind`, that holds about as many rows as the table has.
    pub fn large(&mut self, kind: usize) -> String {
        let (key, column) = (self.sort_key(), self.any_column());
        match kind {
            0 => format!("SELECT * FROM t ORDER BY {key}, id DESC {}", self.pick(&["", "LIMIT 2000 OFFSET 300"])),
            1 => format!("SELECT *, sum(i8) OVER (PARTITION BY id % 40 ORDER BY {key}, id) AS s FROM t ORDER BY id"),
            2 => format!(
                "SELECT id / 2 AS k, {column} AS c, max(viewed) AS m, sum(d9) AS s, count(DISTINCT i8) AS n FROM t GROUP BY 1, 2"
            ),
            _ => {
                // The second has one key for nearly all rows, and the third has no key.
                let on = self.pick(&[
                    "l.id = r.id + 1",
                    "l.id / 2400 = r.id / 2400 AND l.id + r.id = 77 + 0 * l.i8",
                    "l.id * 3 + r.id = 4000",
                ]);
                let sides = "(SELECT id, i8, viewed, d38, tag FROM t)";
                match self.pick(&["INNER", "LEFT", "RIGHT", "FULL", "", "NOT", "l.i8 = 1 OR"]) {
                    how @ ("" | "NOT" | "l.i8 = 1 OR") => {
                        format!(
                            "SELECT * FROM {sides} l WHERE {how} EXISTS (SELECT 1 FROM {sides} r WHERE {on} AND (l.viewed <> r.viewed OR l.d38 > r.d38))"
                        )
                    }
                    how => format!("SELECT * FROM {sides} l {how} JOIN {sides} r ON {on}"),
                }
            }
        }
    }
}
