//! Expands the macros of the [`catalog`]. Their arguments are bound first, so a body sees values and never the user's names.

use std::convert::Infallible;
use std::ops::ControlFlow;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{not_impl_err, plan_err};
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, lit};
use datafusion::sql::sqlparser::ast::{
    self, BinaryOperator, DuplicateTreatment, Function, FunctionArgumentClause, FunctionArguments, OrderByExpr,
};
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};
use swathe_core::casts::plain_type;
use swathe_core::fail;
use swathe_core::type_names::sql_name;

use super::Binder;
use super::calls::Call;
use crate::functions::catalog::{self, Entry};
use crate::{script, syntax};

/// A macro that reads an argument twice doubles it, so a few nested calls could make any number of nodes.
const MAX_NODES: usize = 20_000;
/// The first character of a placeholder for a bound value. The tokenizer makes no such placeholder.
const BOUND: char = '#';
/// Their first argument may be a bare word, as in `timestampdiff(HOUR, a, b)`.
const TAKE_BARE_UNITS: [&str; 4] = ["timestampdiff", "timestampadd", "dateadd", "date_add"];

#[derive(Default)]
pub(super) struct Expansions {
    values: Vec<Expr>,
    /// The macros whose bodies are being bound. Within its own body, a macro's name means the next one, or the function.
    open: Vec<&'static Entry>,
    pub count: usize,
}

impl Expansions {
    pub fn value(&self, placeholder: &str) -> Option<Expr> {
        self.values.get(placeholder.strip_prefix(BOUND)?.parse::<usize>().ok()?).cloned()
    }
}

pub(super) fn node_count(value: &Expr) -> usize {
    let mut count = 0;
    let _ = value.apply(|_| {
        count += 1;
        Ok(TreeNodeRecursion::Continue)
    });
    count
}

impl Binder<'_> {
    /// A call of a macro. `None` if the name has none that fits, and an aggregate or a function with named arguments may.
    pub(super) fn macro_call(&mut self, call: &Call, written: &Function) -> Result<Option<Expr>> {
        let (name, Some(first)) = (call.name.as_str(), catalog::macros(&call.name).first()) else { return Ok(None) };
        let is_native =
            self.state.aggregate_functions().contains_key(name) || self.state.scalar_functions().contains_key(name);
        let is_plain = call.arguments.iter().all(|(name, value)| name.is_none() && value.is_some());
        let is_reordered =
            call.within_group.iter().any(|key| key.options.asc == Some(false)) || !call.order_by.is_empty();
        let is_column = written.args == FunctionArguments::None && name != "localtimestamp";
        let count = call.arguments.len() + call.within_group.len();
        let is_short = catalog::macros(name).iter().all(|entry| entry.parameters().len() > count);
        if is_native && (!is_plain || is_reordered || is_short) || self.is_users_function(name) || is_column {
            return Ok(None);
        }
        if !first.is_aggregate() {
            call.check_no_modifiers().and(call.check_nulls(false))?;
            if written.over.is_some() {
                return plan_err!("{name} is not an aggregate or a window function, so it does not take OVER");
            }
            let mut call = call.clone();
            let unit = match call.arguments[..] {
                [(None, Some(ast::Expr::Identifier(unit))), _, _] if TAKE_BARE_UNITS.contains(&name) => {
                    Some(lit(&unit.value))
                }
                _ => None,
            };
            call.arguments.drain(..usize::from(unit.is_some()));
            let arguments = unit.into_iter().chain(self.arguments(&call, None)?).collect();
            return self.function(name, arguments).map(Some);
        }
        let was_inside = self.block()?.is_in_aggregate;
        self.block()?.is_in_aggregate |= written.over.is_none();
        let arguments = self.aggregated_arguments(call);
        self.block()?.is_in_aggregate = was_inside;
        let (arguments, order) = arguments?;
        match self.fitting_macro(name, &arguments, written.over.is_some())? {
            Some(entry) => self
                .expand(entry, arguments, |binder, body| binder.with_modifiers(body, call, order, written))
                .map(Some),
            None if is_native => Ok(None),
            None => self.misuse(name, &arguments),
        }
    }

    /// Whether a program has registered a function of this name, which then hides a macro.
    fn is_users_function(&self, name: &str) -> bool {
        let is_registered =
            self.state.aggregate_functions().contains_key(name) || self.state.scalar_functions().contains_key(name);
        is_registered && !catalog::is_native(name)
    }

    /// The key of a WITHIN GROUP is the value of a quantile or a mode, and for any other aggregate is its order.
    fn aggregated_arguments<'c>(&mut self, call: &Call<'c>) -> Result<(Vec<Expr>, &'c [OrderByExpr])> {
        let mut arguments = self.arguments(call, None)?;
        match call.within_group {
            [] => return Ok((arguments, call.order_by)),
            keys if ["listagg", "group_concat"].contains(&call.name.as_str()) => return Ok((arguments, keys)),
            [key] if key.options.asc != Some(false) => arguments.insert(0, self.value(&key.expr)?),
            _ => return not_impl_err!("DESC or several keys in the WITHIN GROUP of {}", call.name),
        }
        Ok((arguments, &[]))
    }

    /// A call of a scalar macro or function.
    pub(super) fn function(&mut self, name: &str, arguments: Vec<Expr>) -> Result<Expr> {
        match self.fitting_macro(name, &arguments, false)? {
            Some(entry) => self.expand(entry, arguments, |_, _| ()),
            None if catalog::macros(name).is_empty() || self.state.scalar_functions().contains_key(name) => {
                self.scalar_call(name, arguments)
            }
            None => self.misuse(name, &arguments),
        }
    }

    fn misuse<T>(&self, name: &str, arguments: &[Expr]) -> Result<T> {
        let types =
            arguments.iter().map(|value| Ok(sql_name(&self.columns.type_of(value)?))).collect::<Result<Vec<_>>>()?;
        plan_err!("{name} does not take ({}); it is called as {}", types.join(", "), catalog::usage(name))
    }

    fn fitting_macro(&self, name: &str, arguments: &[Expr], is_window: bool) -> Result<Option<&'static Entry>> {
        let types = arguments.iter().map(|value| self.columns.type_of(value)).collect::<Result<Vec<_>>>()?;
        let fits = |entry: &&'static Entry| {
            let parameters = entry.parameters();
            let takes_more = parameters.last().is_some_and(|(name, _)| name.ends_with("..."));
            let mut guarded = parameters.iter().zip(arguments).zip(&types);
            (arguments.len() == parameters.len() || takes_more && arguments.len() > parameters.len())
                && (is_window || !entry.needs_window)
                && !self.macros.open.iter().any(|open| std::ptr::eq(*open, *entry))
                && guarded.all(|(((_, guard), value), kind)| {
                    guard.is_none_or(|guard| self.passes(guard, value, plain_type(kind)))
                })
        };
        Ok(catalog::macros(name).iter().copied().find(fits))
    }

    fn passes(&self, guard: &str, value: &Expr, kind: &DataType) -> bool {
        let text = value.as_literal().and_then(|literal| literal.try_as_str()?);
        match guard {
            "text" => kind.is_string(),
            "whole" => kind.is_integer() || kind.is_null(),
            "number" => kind.is_numeric(),
            "fraction" => kind.is_numeric() && !kind.is_integer(),
            "flag" => *kind == DataType::Boolean,
            "list" => kind.is_list(),
            "map" => matches!(kind, DataType::Map(..)),
            "date" => matches!(kind, DataType::Date32 | DataType::Date64),
            "instant" => matches!(kind, DataType::Timestamp(_, Some(_))),
            "moment" => matches!(kind, DataType::Date32 | DataType::Date64 | DataType::Timestamp(..)),
            "interval" => matches!(kind, DataType::Interval(_) | DataType::Duration(_)),
            "json" => self.columns.is_json(value),
            "wildcard" => {
                text.is_some_and(|path| path.starts_with('$') && (path.contains("[*]") || path.contains(".*")))
            }
            // Words, which may be in the plural.
            words => text.map(str::to_ascii_lowercase).is_some_and(|text| {
                words.trim_matches('\'').split('|').any(|word| word == text || Some(word) == text.strip_suffix('s'))
            }),
        }
    }

    fn expand(
        &mut self,
        entry: &'static Entry,
        arguments: Vec<Expr>,
        modify: impl FnOnce(&Self, &mut ast::Expr),
    ) -> Result<Expr> {
        let (names, given) =
            (entry.parameters().into_iter().map(|(name, _)| name), arguments.iter().map(node_count).sum::<usize>());
        let mut body = self.with_values(entry.body.unwrap_or_default(), &Vec::from_iter(names), arguments)?;
        modify(self, &mut body);
        self.macros.open.push(entry);
        let value = self.value(&body);
        self.macros.open.pop();
        self.macros.count += 1;
        match value? {
            value if node_count(&value) <= given + MAX_NODES => Ok(value),
            _ => fail!(
                LimitExceeded,
                "nested functions make more than {MAX_NODES} steps, which is the limit; compute some in a subquery"
            ),
        }
    }

    /// Syntax that stands for a value which is bound already.
    pub(super) fn placeholder_for(&mut self, value: Expr) -> ast::Expr {
        self.macros.values.push(value);
        ast::Expr::value(ast::Value::Placeholder(format!("{BOUND}{}", self.macros.values.len() - 1)))
    }

    /// The value of `template`, in which `a`, `b` and `c` are `values`.
    pub(super) fn sql<const N: usize>(&mut self, template: &str, values: [Expr; N]) -> Result<Expr> {
        let written = self.with_values(template, &["a", "b", "c"][..N], values.into())?;
        self.macros.count += 1;
        self.value(&written)
    }

    /// Parses `body`, with a placeholder for each of `values` in place of its name. The last name may stand for several.
    fn with_values(&mut self, body: &str, names: &[&str], values: Vec<Expr>) -> Result<ast::Expr> {
        let (first, count, tokens) = (self.macros.values.len(), values.len(), script::tokenize(body)?);
        for value in values {
            let value = self.computed_once(value)?;
            self.macros.values.push(value);
        }
        let mut replaced = Vec::new();
        for (at, token) in tokens.iter().enumerate() {
            let is_call = tokens.get(at + 1).is_some_and(|next| next.token == Token::LParen);
            let is_named =
                |name: &&str| matches!(&token.token, Token::Word(word) if word.value == name.trim_end_matches('.'));
            let Some(position) = names.iter().position(is_named).filter(|_| !is_call) else {
                replaced.push(token.clone());
                continue;
            };
            let end = if position + 1 == names.len() { count } else { position + 1 };
            let placeholders =
                (position..end).flat_map(|at| [Token::Comma, Token::Placeholder(format!("{BOUND}{}", first + at))]);
            replaced.extend(placeholders.skip(1).map(TokenWithSpan::wrap));
        }
        Ok(syntax::parser(replaced)?.parser.parse_expr()?)
    }

    /// Gives each aggregate in `body` the FILTER, OVER and so on of `call`.
    fn with_modifiers(&self, body: &mut ast::Expr, call: &Call, order: &[OrderByExpr], written: &Function) {
        let ControlFlow::Continue(()) = ast::visit_expressions_mut(body, |part| {
            let ast::Expr::Function(inner) = part else { return ControlFlow::<Infallible>::Continue(()) };
            let name = inner.name.to_string();
            let is_macro = catalog::macros(&name).first().is_some_and(|entry| entry.is_aggregate());
            if let (true, FunctionArguments::List(list)) =
                (is_macro || self.state.aggregate_functions().contains_key(&name), &mut inner.args)
            {
                let both = |left, right| Box::new(ast::Expr::BinaryOp { left, op: BinaryOperator::And, right });
                inner.filter = written.filter.clone().into_iter().chain(inner.filter.take()).reduce(both);
                inner.over = written.over.clone();
                inner.null_treatment = call.nulls;
                list.duplicate_treatment =
                    list.duplicate_treatment.or(call.is_distinct.then_some(DuplicateTreatment::Distinct));
                match &mut list.clauses[..] {
                    [FunctionArgumentClause::OrderBy(own)] => own.extend_from_slice(order),
                    _ if order.is_empty() => {}
                    _ => list.clauses.push(FunctionArgumentClause::OrderBy(order.to_vec())),
                }
            }
            ControlFlow::Continue(())
        });
    }
}
