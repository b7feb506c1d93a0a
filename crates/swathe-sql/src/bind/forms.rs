//! Functions that the binder has to compute itself, since they depend on their arguments' types or names.

use datafusion::arrow::array::Array;
use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::common::{ScalarValue, plan_err};
use datafusion::error::Result;
use datafusion::functions::core::expr_ext::FieldAccessor;
use datafusion::logical_expr::{Case, Expr, Operator, lit};
use datafusion::sql::sqlparser::tokenizer::Token;
use serde_json::value::RawValue;
use swathe_core::type_names::sql_name;

use super::calls::Call;
use super::{Binder, normalised};
use crate::functions::json::children;
use crate::{script, syntax};

/// How deep the structure that `from_json` is given may be.
const MAX_DEPTH: usize = 64;

#[rustfmt::skip]
const FORMS: [&str; 17] = [
    "typeof", "_as_type_of", "struct_pack", "struct_insert", "from_json", "json_transform", "json_array", "json_build_array",
    "jsonb_build_array", "json_object", "json_build_object", "jsonb_build_object", "num_nulls", "num_nonnulls",
    "_regexp_groups", "current_timezone", "map_concat",
];

impl Binder<'_> {
    /// `None` if `call` is of no such function.
    pub(super) fn form(&mut self, call: &Call) -> Result<Option<Expr>> {
        let name = call.name.as_str();
        match (name, &call.arguments[..]) {
            ("decode", [_, _, _, ..]) => return self.decoded(call).map(Some),
            ("make_interval", [.., (Some(_), _)]) => return self.interval_of_named(call).map(Some),
            _ => {}
        }
        if !FORMS.contains(&name) || self.state.scalar_functions().contains_key(name) {
            return Ok(None);
        }
        call.check_no_modifiers()?;
        self.macros.count += 1;
        if name.starts_with("struct_") {
            return self.struct_of(call).map(Some);
        }
        Ok(Some(match (name, &self.arguments(call, None)?[..]) {
            ("typeof", [value]) => lit(sql_name(&self.columns.type_of(value)?)),
            ("current_timezone", []) => lit(self.zone()),
            ("num_nulls" | "num_nonnulls", values) => {
                let test = if name == "num_nulls" { "nullif(a IS NULL, false)" } else { "nullif(a IS NULL, true)" };
                let marks = self.list_of(test, values.iter())?;
                self.function("list_count", vec![marks])?
            }
            ("map_concat", maps @ [_, _, ..]) => {
                let merged = "_map_concat(a, b)";
                maps[1..].iter().try_fold(maps[0].clone(), |so_far, map| self.sql(merged, [so_far, map.clone()]))?
            }
            ("_regexp_groups", [text, pattern, names]) => {
                let ScalarValue::List(names) = self.evaluate(names.clone())? else {
                    return plan_err!("regexp_extract takes a list of names in quotes");
                };
                let mut fields = Vec::new();
                for at in 0..names.value(0).len() {
                    let group =
                        self.function("regexp_extract", vec![text.clone(), pattern.clone(), lit(at as i64 + 1)])?;
                    fields.extend([lit(ScalarValue::try_from_array(&names.value(0), at)?), group]);
                }
                self.function("named_struct", fields)?
            }
            ("_as_type_of", [number, like]) => {
                let kind = self.columns.type_of(like)?;
                let number =
                    if kind.is_integer() { self.function("rint", vec![number.clone()])? } else { number.clone() };
                if kind.is_null() { number } else { self.cast(number, &kind)? }
            }
            ("from_json" | "json_transform", [json, structure]) => {
                let Some(structure) = structure.as_literal().and_then(|text| text.try_as_str()?) else {
                    return plan_err!("{name} takes a structure in quotes, such as '{{\"a\": \"INT\"}}'");
                };
                let kind = match serde_json::from_str(structure) {
                    Ok(structure) => self.json_structure(structure, 0)?,
                    Err(_) => {
                        self.named_type(structure).or_else(|_| self.named_type(&format!("STRUCT<{structure}>")))?
                    }
                };
                self.function("json_as", vec![json.clone(), lit(ScalarValue::try_new_null(&kind)?)])?
            }
            (_, values) if name.ends_with("array") => {
                let items = self.list_of("to_json(a)", values.iter())?;
                self.function("json_array_of", vec![items])?
            }
            (_, pairs) if name.ends_with("object") && pairs.len() % 2 == 0 => {
                let keys = self.list_of("CAST(a AS VARCHAR)", pairs.iter().step_by(2))?;
                let values = self.list_of("to_json(a)", pairs.iter().skip(1).step_by(2))?;
                self.function("json_object_of", vec![keys, values])?
            }
            (_, others) => return plan_err!("{name} does not take {} arguments", others.len()),
        }))
    }

    /// `decode(value, search, result, …, default)`, in which NULL matches NULL.
    fn decoded(&mut self, call: &Call) -> Result<Expr> {
        call.check_no_modifiers()?;
        self.macros.count += 1;
        let mut values = self.arguments(call, None)?;
        let (subject, otherwise) = (self.computed_once(values.remove(0))?, values.chunks_exact(2).remainder().first());
        let results = values.iter().skip(1).step_by(2).chain(otherwise).cloned().collect();
        let mut results = self.unified(results, "decode")?.0.into_iter().map(Box::new);
        let test =
            |pair: &[Expr]| self.compare([subject.clone(), pair[0].clone()], Operator::IsNotDistinctFrom).map(Box::new);
        let branches = values.chunks_exact(2).map(test).collect::<Result<Vec<_>>>()?.into_iter().zip(results.by_ref());
        Ok(Expr::Case(Case::new(None, branches.collect(), results.next())))
    }

    /// `make_interval(days => 1)`. The parts that it does not name are zero.
    fn interval_of_named(&mut self, call: &Call) -> Result<Expr> {
        const PARTS: [&str; 7] = ["years", "months", "weeks", "days", "hours", "mins", "secs"];
        call.check_no_modifiers()?;
        self.macros.count += 1;
        let mut parts = vec![None; PARTS.len()];
        for (position, (name, written)) in call.arguments.iter().enumerate() {
            let at = name.map_or(Some(position), |name| PARTS.iter().position(|part| *part == normalised(name)));
            match (at.and_then(|at| parts.get_mut(at)), written) {
                (Some(part @ None), Some(written)) => *part = Some(self.value(written)?),
                _ => return plan_err!("make_interval takes each of {} at most once", PARTS.join(", ")),
            }
        }
        self.function("make_interval", parts.into_iter().map(|part| part.unwrap_or(lit(0))).collect())
    }

    fn list_of<'v>(&mut self, template: &str, values: impl Iterator<Item = &'v Expr>) -> Result<Expr> {
        let items = values.map(|value| self.sql(template, [value.clone()])).collect::<Result<_>>()?;
        self.function("make_array", items)
    }

    fn struct_of(&mut self, call: &Call) -> Result<Expr> {
        let mut fields = Vec::new();
        for (position, (name, written)) in call.arguments.iter().enumerate() {
            let Some(written) = written else { return plan_err!("{} does not take *", call.name) };
            let value = self.value(written)?;
            match (name, self.columns.type_of(&value)?) {
                (Some(name), _) => fields.extend([lit(&name.value), value]),
                (None, DataType::Struct(own)) if position == 0 && call.name == "struct_insert" => {
                    fields.extend(
                        own.iter().flat_map(|field| [lit(field.name()), value.clone().field(field.name().as_str())]),
                    );
                }
                (None, _) => {
                    let Some(column) = value.try_as_col() else {
                        return plan_err!("{} takes fields as name := value", call.name);
                    };
                    fields.extend([lit(self.columns.label(column).name), value]);
                }
            }
        }
        self.function("named_struct", fields)
    }

    /// The type that DuckDB's kind of structure describes, such as `{"a": ["INT"]}`.
    fn json_structure(&self, structure: &RawValue, depth: usize) -> Result<DataType> {
        let inner = |structure| self.json_structure(structure, depth + 1);
        match &children(structure)[..] {
            _ if depth > MAX_DEPTH => plan_err!("the structure is more than {MAX_DEPTH} deep, which is the limit"),
            [] => self.named_type(&serde_json::from_str::<String>(structure.get()).unwrap_or_default()),
            [(None, item)] => Ok(DataType::new_list(inner(item)?, true)),
            [(None, _), ..] => plan_err!("an array in a structure has one item, which is the type of all"),
            members => {
                let fields = members
                    .iter()
                    .map(|(key, kind)| Ok(Field::new(key.as_deref().unwrap_or_default(), inner(kind)?, true)));
                Ok(DataType::Struct(fields.collect::<Result<_>>()?))
            }
        }
    }

    fn named_type(&self, name: &str) -> Result<DataType> {
        let mut parser = syntax::parser(script::tokenize(name)?)?.parser;
        let kind = parser.parse_data_type()?;
        parser.expect_token(&Token::EOF)?;
        self.type_with_names(&kind, &|name| name.value.clone())
    }
}
