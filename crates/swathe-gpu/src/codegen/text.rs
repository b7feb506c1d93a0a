//! Text functions, over `kernels/text.cu` and `kernels/strings.cu`.

use datafusion::arrow::datatypes::ToByteSlice;
use datafusion::physical_expr::expressions::LikeExpr;

use super::case_tables::{CaseTable, FOLDED, LOWER, UPPER};
use super::value::{Generated, Value, all_valid};
use super::writer::Writer;
use crate::kernel_sources::kernel_sources;
use crate::support::ValueKind;

/// One space, as a kernel holds it.
const SPACE: &str = "((u128)' ' << 32 | 1)";

impl Writer {
    /// A function that makes no new text. Its first argument is text.
    pub fn of_text(&mut self, name: &str, arguments: &[Value], kind: ValueKind) -> Option<Generated> {
        let (valid, are_long) =
            (all_valid(arguments), |all: &[Value]| all.iter().all(|one| one.kind == ValueKind::LONG));
        if matches!(name, "btrim" | "ltrim" | "rtrim" | "left" | "right" | "split_part" | "strpos") {
            self.uses(&kernel_sources().strings);
        }
        let code = match (name, arguments) {
            ("substr", [text, range @ ..]) if are_long(range) => {
                let range: String = range.iter().map(|bound| format!("{bound}, ")).collect();
                return Some(self.define_fallible(kind, |bad| format!("substring({text}, {range}{bad})"), valid));
            }
            ("split_part", [text, separator, field]) if separator.kind.is_text() && are_long(&arguments[2..]) => {
                return Some(self.define_fallible(
                    kind,
                    |bad| format!("split_part({text}, {separator}, {field}, {bad})"),
                    valid,
                ));
            }
            ("character_length", [text]) => format!("characters({text})"),
            ("octet_length", [text]) => format!("text_bytes({text})"),
            ("left" | "right", [text, count]) if are_long(&arguments[1..]) => format!("{name}({text}, {count})"),
            ("btrim" | "ltrim" | "rtrim", [text, unwanted @ ..]) if unwanted.iter().all(|one| one.kind.is_text()) => {
                let unwanted = unwanted.first().map_or(SPACE, |unwanted| &unwanted.code);
                format!("trim<{}, {}>({text}, {unwanted})", name != "rtrim", name != "ltrim")
            }
            ("starts_with" | "ends_with" | "contains" | "strpos", [text, part]) if part.kind.is_text() => {
                format!("{name}({text}, {part})")
            }
            _ => return None,
        };
        Some(self.define(kind, code, valid))
    }

    /// A function of texts that makes one.
    pub fn new_text(&mut self, name: &str, arguments: &[Value]) -> Option<Generated> {
        let present = |texts: &[Value], before: &str| -> String {
            texts.iter().map(|text| format!("if ({}) {before}out.text({text}); ", text.valid)).collect()
        };
        Some(match (name, arguments) {
            ("concat", texts) => self.written(|_| present(texts, ""), "true"),
            ("concat_ws", [separator, texts @ ..]) => {
                let before = format!("out.text(between), between = {separator}, ");
                self.written(|_| format!("u128 between = 0; {}", present(texts, &before)), &separator.valid)
            }
            ("replace", [text, old, new]) => {
                self.written(|_| format!("write_replaced(out, {text}, {old}, {new});"), &all_valid(arguments))
            }
            ("upper" | "lower", [text]) => {
                let (to_upper, table) =
                    (name == "upper", self.case_table(if name == "upper" { &UPPER } else { &LOWER }));
                self.written(
                    |bad| format!("write_in_case(out, args, {table}, {text}, {to_upper}, {bad});"),
                    &text.valid,
                )
            }
            _ => return None,
        })
    }

    pub fn concatenated(&mut self, a: &Value, b: &Value) -> Generated {
        if !a.kind.is_text() || !b.kind.is_text() {
            return Err("only text is concatenated on the GPU".into());
        }
        self.written(|_| format!("out.text({a}), out.text({b});"), &all_valid([a, b]))
    }

    /// The text that the statements of `write` give to `out`. They may set the flag that it is given, for a fault.
    pub fn written(&mut self, write: impl FnOnce(&str) -> String, valid: &str) -> Generated {
        self.uses(&kernel_sources().strings);
        self.program.makes_text = true;
        let is_wanted = format!("{} && {valid}", self.guard);
        let code = |bad: &str| format!("new_text(args, {is_wanted}, {bad}, [&](TextWriter& out) {{ {} }})", write(bad));
        self.define_fallible(ValueKind::Text, code, valid)
    }

    /// Where the table's words are.
    fn case_table(&mut self, table: &'static CaseTable) -> usize {
        let known = self.case_tables.iter().find(|(known, _)| std::ptr::eq(*known, table));
        known.map(|(_, at)| *at).unwrap_or_else(|| {
            let start = self.add_literals(table.as_flattened().to_byte_slice());
            let at = self.reserve(&[start, table.len() as u64]);
            self.case_tables.push((table, at));
            at
        })
    }

    pub fn like(&mut self, like: &LikeExpr) -> Generated {
        let (text, pattern) = (self.expression(like.expr())?, self.expression(like.pattern())?);
        if !text.kind.is_text() || !pattern.kind.is_text() {
            return Err("only text is matched on the GPU".into());
        }
        let mut code = format!("like({text}, {pattern})");
        if like.case_insensitive() {
            self.uses(&kernel_sources().strings);
            code = format!("ilike(args, {}, {text}, {pattern})", self.case_table(&FOLDED));
        }
        self.define(ValueKind::Boolean, format!("{code} != {}", like.negated()), all_valid([&text, &pattern]))
    }
}
