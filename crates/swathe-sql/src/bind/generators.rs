//! Functions that give rows for each row of the tables before them: `unnest` and its like, in FROM, a LATERAL VIEW or
//! a SELECT list.

use std::collections::HashSet;
use std::ops::ControlFlow;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::{ScalarValue, not_impl_err, plan_err};
use datafusion::error::Result;
use datafusion::functions::core::expr_ext::FieldAccessor;
use datafusion::logical_expr::{Expr, lit};
use datafusion::sql::sqlparser::ast::{
    self, FunctionArg, FunctionArgExpr, FunctionArguments, LateralView, TableAlias, TableAliasColumnDef, TableFactor,
};

use super::calls::Call;
use super::items::Item;
use super::scope::{Block, Clause, NamedColumn, Scope, idents};
use super::{Binder, Relation, normalised};
use crate::nodes::passed_on;

#[rustfmt::skip]
const GENERATORS: [&str; 18] = [
    "unnest", "explode", "explode_outer", "posexplode", "posexplode_outer", "json_each", "json_array_elements",
    "jsonb_array_elements", "json_array_elements_text", "jsonb_array_elements_text", "json_object_keys", "jsonb_object_keys",
    "regexp_split_to_table", "string_to_table", "json_tuple", "stack", "inline", "inline_outer",
];
/// These give several columns in a SELECT list too.
const OF_SEVERAL_COLUMNS: [&str; 6] =
    ["posexplode", "posexplode_outer", "json_tuple", "stack", "inline", "inline_outer"];
/// With constant arguments, these are tables of their own, which are never held as one list.
const SERIES: [&str; 2] = ["range", "generate_series"];

struct Generator<'a> {
    name: String,
    arguments: Vec<&'a ast::Expr>,
    is_numbered: bool,
    /// Whether a row for which it gives none is kept, with NULLs.
    is_outer: bool,
}

impl<'a> Generator<'a> {
    fn of(table: &'a TableFactor) -> Option<(Self, Option<&'a TableAlias>)> {
        let (name, arguments, is_numbered, alias) = match table {
            TableFactor::UNNEST { alias, array_exprs, with_offset: false, with_offset_alias: _, with_ordinality } => {
                ("unnest".into(), array_exprs.iter().collect(), with_ordinality, alias)
            }
            TableFactor::Function { lateral: _, name, args, with_ordinality, alias }
            | TableFactor::Table {
                name,
                args: Some(ast::TableFunctionArgs { args, settings: None }),
                with_ordinality,
                alias,
                sample: None,
                ..
            } => (name.to_string().to_ascii_lowercase(), plain_arguments(args, "").ok()?, with_ordinality, alias),
            _ => return None,
        };
        let is_column = |part: &ast::Expr| match part {
            ast::Expr::Identifier(_) | ast::Expr::CompoundIdentifier(_) | ast::Expr::Subquery(_) => {
                ControlFlow::Break(())
            }
            _ => ControlFlow::Continue(()),
        };
        let varies = || arguments.iter().any(|argument| ast::visit_expressions(*argument, is_column).is_break());
        let is_one =
            GENERATORS.contains(&name.as_str()) || SERIES.contains(&name.as_str()) && (*is_numbered || varies());
        is_one.then_some((Self { name, arguments, is_numbered: *is_numbered, is_outer: false }, alias.as_ref()))
    }
}

pub(super) fn is_generator(table: &TableFactor) -> bool {
    Generator::of(table).is_some()
}

pub(super) fn plain_arguments<'a>(arguments: &'a [FunctionArg], function: &str) -> Result<Vec<&'a ast::Expr>> {
    let plain = |argument: &'a FunctionArg| match argument {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(value)) => Ok(value),
        other => plan_err!("{function} takes plain values, and not {other}"),
    };
    arguments.iter().map(plain).collect()
}

impl Binder<'_> {
    /// `left` with the columns of `table`, which is a generator.
    pub(super) fn with_generated(&mut self, left: Relation, table: &TableFactor) -> Result<Relation> {
        let Some((generator, alias)) = Generator::of(table) else { return not_impl_err!("this kind of table") };
        self.generate(left, &generator, alias)
    }

    pub(super) fn lateral_view(&mut self, left: Relation, view: &LateralView) -> Result<Relation> {
        let LateralView { lateral_view, lateral_view_name, lateral_col_alias, outer } = view;
        let (ast::Expr::Function(ast::Function { name, args: FunctionArguments::List(list), .. }), [alias]) =
            (lateral_view, &idents(lateral_view_name)?[..])
        else {
            return plan_err!("LATERAL VIEW takes a call such as explode(list), and a name");
        };
        let name = name.to_string().to_ascii_lowercase();
        let generator =
            Generator { arguments: plain_arguments(&list.args, &name)?, name, is_numbered: false, is_outer: *outer };
        let columns =
            lateral_col_alias.iter().map(|name| TableAliasColumnDef { name: name.clone(), data_type: None }).collect();
        self.generate(left, &generator, Some(&TableAlias { explicit: true, name: alias.clone(), columns, at: None }))
    }

    /// The columns of an item of a SELECT list. `None` unless it calls a generator that gives several, or `has_aliases`.
    pub(super) fn generated_items(&mut self, written: &ast::Expr, has_aliases: bool) -> Result<Option<Vec<Item>>> {
        let ast::Expr::Function(function @ ast::Function { over: None, .. }) = written else { return Ok(None) };
        let name = function.name.to_string().to_ascii_lowercase();
        if !GENERATORS.contains(&name.as_str()) || self.state.scalar_functions().contains_key(&name) {
            return Ok(None);
        }
        let call = Call::of(function)?;
        call.check_no_modifiers().and(call.check_nulls(false))?;
        if let ("unnest", [(None, Some(nested)), (Some(option), Some(value))]) = (name.as_str(), &call.arguments[..])
            && normalised(option) == "recursive"
            && value.to_string() == "true"
        {
            let value = self.value(nested)?;
            return self.fully_unnested(Item { table: None, name: "unnest".into(), value }, true).map(Some);
        }
        let arguments = call.arguments.iter().map(|(name, value)| value.filter(|_| name.is_none())).collect();
        match arguments {
            Some(arguments) if has_aliases || OF_SEVERAL_COLUMNS.contains(&name.as_str()) => {
                self.generated(&Generator { name, arguments, is_numbered: false, is_outer: false }).map(Some)
            }
            _ => Ok(None),
        }
    }

    /// The columns of `item` with every struct opened. If it `gives_rows`, so are the lists that are not within a struct.
    fn fully_unnested(&mut self, item: Item, gives_rows: bool) -> Result<Vec<Item>> {
        let value = match self.columns.type_of(&item.value)? {
            DataType::List(inner) if gives_rows && inner.data_type().is_list() => {
                self.function("flatten", vec![item.value])?
            }
            DataType::List(_) if gives_rows => self.unnest(item.value, false)?,
            DataType::Struct(fields) => {
                let mut items = Vec::new();
                for name in fields.iter().map(|field| field.name()) {
                    let value = item.value.clone().field(name.as_str());
                    items.extend(self.fully_unnested(Item { table: None, name: name.clone(), value }, false)?);
                }
                return Ok(items);
            }
            _ => return Ok(vec![item]),
        };
        self.fully_unnested(Item { value, ..item }, gives_rows)
    }

    /// `stack(rows, values…)`: the values, row by row.
    fn stacked(&mut self, count: &Expr, values: &[Expr]) -> Result<Vec<Item>> {
        let Some(&ScalarValue::Int64(Some(rows @ 1..))) = count.as_literal() else {
            return plan_err!("stack takes a number of rows, and then their values");
        };
        let (rows, mut items) = (rows as usize, Vec::new());
        if rows > values.len() {
            return plan_err!("stack has {} values, which is too few for its rows", values.len());
        }
        let width = values.len().div_ceil(rows);
        for column in 0..width {
            let cell = |row| values.get(row * width + column).cloned().unwrap_or(lit(ScalarValue::Null));
            let list = self.function("make_array", (0..rows).map(cell).collect())?;
            items.push(Item { table: None, name: format!("col{column}"), value: self.unnest(list, false)? });
        }
        Ok(items)
    }

    fn generate(
        &mut self,
        Relation { plan, mut scope }: Relation,
        generator: &Generator,
        alias: Option<&TableAlias>,
    ) -> Result<Relation> {
        let (plan, own) = self.within(Block::new(scope.clone(), Clause::Plain("FROM")), |binder| {
            let mut items = binder.generated(generator)?;
            // As in PostgreSQL, the alias names a lone column too.
            if let (Some(alias), true) =
                (alias, items.len() == 1 + usize::from(generator.is_numbered) && !generator.name.contains("explode"))
            {
                items[0].name = normalised(&alias.name);
            }
            let plan = binder.compute(plan, items.iter_mut().map(|item| &mut item.value).collect())?;
            let (mut seen, mut own) = (HashSet::new(), Scope::default());
            let mut outputs =
                Vec::from_iter(scope.columns().into_iter().filter(|column| seen.insert(column.clone())).map(passed_on));
            for Item { name, value, .. } in items {
                let column = binder.columns.add_for(&name, &value)?;
                own.0.push(NamedColumn::new(None, name, column.clone()));
                outputs.push((column, value));
            }
            Ok((binder.columns.project(plan, outputs)?, own))
        })?;
        let Relation { plan, scope: own } = self.aliased(Relation { plan, scope: own }, alias)?;
        scope.0.extend(own.0);
        Ok(Relation { plan, scope })
    }

    fn generated(&mut self, Generator { name, arguments, is_numbered, is_outer }: &Generator) -> Result<Vec<Item>> {
        let (is_outer, name) = (*is_outer || name.ends_with("_outer"), name.trim_end_matches("_outer"));
        let values = arguments.iter().map(|argument| self.value(argument)).collect::<Result<Vec<_>>>()?;
        match (name, &values[..]) {
            ("stack", [count, cells @ ..]) => return self.stacked(count, cells),
            ("inline", [list]) => {
                let value = self.unnest(list.clone(), is_outer)?;
                let Some(fields) = self.fields_of(&value)? else { return plan_err!("inline takes a list of structs") };
                return Ok(fields.0.into_iter().map(Item::from).collect());
            }
            ("json_tuple", [json, keys @ ..]) if !keys.is_empty() => {
                let member = |(key, at): (&Expr, usize)| {
                    let value = self.sql("get_json_object(a, json_path([b]))", [json.clone(), key.clone()])?;
                    Ok(Item { table: None, name: format!("c{at}"), value })
                };
                return keys.iter().zip(0..).map(member).collect();
            }
            _ => {}
        }
        let is_map = values
            .first()
            .map(|first| self.columns.type_of(first))
            .transpose()?
            .is_some_and(|kind| matches!(kind, DataType::Map(..)));
        let templates: &[(&str, &str)] = match name {
            "explode" | "posexplode" if is_map => &[("key", "map_keys(a)"), ("value", "map_values(a)")],
            "explode" | "posexplode" => &[("col", "a")],
            "json_each" => &[("key", "json_labels(_json(a))"), ("value", "json_values(_json(a))")],
            "json_array_elements" | "jsonb_array_elements" => &[("value", "json_extract(a, '$[*]')")],
            "json_array_elements_text" | "jsonb_array_elements_text" => &[("value", "json_extract_string(a, '$[*]')")],
            "json_object_keys" | "jsonb_object_keys" => &[("key", "json_keys(a)")],
            _ => &[],
        };
        let mut lists: Vec<(Option<&str>, Expr)> = match (name, &values[..]) {
            ("unnest", [_, ..]) => values.into_iter().map(|list| (None, list)).collect(),
            ("range" | "generate_series", _) => vec![(Some("value"), self.function(name, values)?)],
            ("regexp_split_to_table" | "string_to_table", _) => {
                vec![(Some(name), self.function(&name.replace("table", "array"), values)?)]
            }
            (_, [value]) if !templates.is_empty() => templates
                .iter()
                .map(|(column, list)| Ok((Some(*column), self.sql(list, [value.clone()])?)))
                .collect::<Result<_>>()?,
            _ => return plan_err!("{name} with {} arguments is no function that gives rows", values.len()),
        };
        if *is_numbered || name == "posexplode" {
            let lengths =
                lists.iter().map(|(_, list)| self.sql("len(a)", [list.clone()])).collect::<Result<Vec<_>>>()?;
            let longest = self.function("greatest", lengths)?;
            match is_numbered {
                true => lists.push((Some("ordinality"), self.sql("generate_series(1, a)", [longest])?)),
                false => lists.insert(0, (Some("pos"), self.sql("range(a)", [longest])?)),
            }
        }
        let mut items = Vec::new();
        for (name, list) in lists {
            let value = self.unnest(list, is_outer)?;
            let name = name.map_or_else(|| self.columns.default_name(&value), |name| Ok(name.into()))?;
            items.extend(self.unnested_fields(&value)?.unwrap_or(vec![Item { table: None, name, value }]));
        }
        Ok(items)
    }
}
