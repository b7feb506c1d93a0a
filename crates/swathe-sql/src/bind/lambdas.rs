//! Functions that compute something for each item of a list, or each entry of a map.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::common::{internal_err, not_impl_err, plan_err};
use datafusion::error::Result;
use datafusion::functions::core::expr_ext::FieldAccessor;
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::expr::{HigherOrderFunction, Lambda, LambdaVariable};
use datafusion::sql::sqlparser::ast::{self, LambdaFunction};
use swathe_core::fail;

use super::calls::Call;
use super::expression::negated_if;
use super::{Binder, normalised};
use crate::functions::list_fold;

/// A reduction's lambda is bound twice, so each one around it doubles the work.
const MAX_OUTER_PARAMETERS: usize = 16;

impl Binder<'_> {
    /// `None` if `call` has no lambda.
    pub(super) fn lambda_call(&mut self, call: &Call) -> Result<Option<Expr>> {
        use ast::Expr::Lambda as Written;
        let reduces = call.name.ends_with("reduce") || call.name == "aggregate";
        let (list, lambda, start) = match call.arguments[..] {
            [(None, Some(left)), (None, Some(right)), (None, Some(Written(lambda)))] if call.name == "zip_with" => {
                let lists = [self.value(left)?, self.value(right)?];
                let pairs = self.sql("CASE WHEN a IS NOT NULL AND b IS NOT NULL THEN arrays_zip(a, b) END", lists)?;
                return self.each_pair("array_transform", pairs, lambda).map(Some);
            }
            [(None, Some(map)), (None, Some(Written(lambda)))]
                if matches!(call.name.as_str(), "map_filter" | "transform_keys" | "transform_values") =>
            {
                return self.each_entry(&call.name, map, lambda).map(Some);
            }
            [(None, Some(list)), (None, Some(Written(lambda)))] => (list, lambda, None),
            [(None, Some(list)), (None, Some(Written(lambda))), (None, start @ Some(_))]
            | [(None, Some(list)), (None, start @ Some(_)), (None, Some(Written(lambda)))]
                if reduces =>
            {
                (list, lambda, start)
            }
            _ => return Ok(None),
        };
        let (params, list) = (&lambda.params, self.value(list)?);
        let item = match self.columns.type_of(&list)? {
            DataType::Null => return Ok(Some(list)),
            DataType::List(item) | DataType::LargeList(item) | DataType::FixedSizeList(item, _) => {
                item.data_type().clone()
            }
            other => return plan_err!("{} takes a list, and not a value of type {other}", call.name),
        };
        if params.len() > 2 || reduces && params.len() < 2 {
            return not_impl_err!("{} with {} parameters", call.name, params.len());
        }
        let mut list = self.cast(list, &DataType::new_list(item, true))?;
        self.macros.count += 1;
        if reduces {
            return self.reduction(list, start, lambda).map(Some);
        }
        let function = match call.name.as_str() {
            name if name.ends_with("filter") => "array_filter",
            name if name.ends_with("transform") || name.ends_with("apply") => "array_transform",
            _ => "array_any_match",
        };
        if params.len() == 2 {
            list = self.sql("arrays_zip(a, generate_series(1, len(a)))", [list])?;
        }
        let variable = self.item_of(&list)?;
        let body = self.body_for(function, lambda, &variable);
        let is_forall = call.name == "forall";
        let mut value = self.with_lambda(function, list, &variable, negated_if(is_forall, body?))?;
        if function == "array_filter" && params.len() == 2 {
            value = self.with_lambda("array_transform", value, &variable, parts_of(&variable, 2).swap_remove(0))?;
        }
        Ok(Some(negated_if(is_forall, value)))
    }

    /// The value or condition that `function` needs of `lambda`, whose parameters are `item` or its parts.
    fn body_for(&mut self, function: &str, lambda: &LambdaFunction, item: &LambdaVariable) -> Result<Expr> {
        let (LambdaFunction { params, body, syntax: _ }, known) = (lambda, self.lambda_variables.len());
        let names = params.iter().map(|parameter| normalised(&parameter.name));
        self.lambda_variables.extend(names.zip(parts_of(item, params.len())));
        let body = if function == "array_transform" { self.value(body) } else { self.condition(body) };
        self.lambda_variables.truncate(known);
        body
    }

    /// `function` of a list of structs, whose two fields are the parameters of `lambda`.
    fn each_pair(&mut self, function: &str, pairs: Expr, lambda: &LambdaFunction) -> Result<Expr> {
        if lambda.params.len() != 2 {
            return plan_err!("the lambda {lambda} needs two parameters");
        }
        let kind = self.columns.type_of(&Expr::LambdaVariable(self.item_of(&pairs)?))?;
        let pairs = self.cast(pairs, &DataType::new_list(kind, true))?;
        let pair = self.item_of(&pairs)?;
        let body = self.body_for(function, lambda, &pair)?;
        self.with_lambda(function, pairs, &pair, body)
    }

    fn each_entry(&mut self, name: &str, map: &ast::Expr, lambda: &LambdaFunction) -> Result<Expr> {
        let map = self.value(map)?;
        let map = self.computed_once(map)?;
        let entries = self.sql("map_entries(a)", [map.clone()])?;
        let (function, template) = match name {
            "map_filter" => ("array_filter", "map_from_entries(b)"),
            "transform_keys" => ("array_transform", "map_from_arrays(b, map_values(a))"),
            _ => ("array_transform", "map_from_arrays(map_keys(a), b)"),
        };
        let results = self.each_pair(function, entries, lambda)?;
        self.sql(template, [map, results])
    }

    /// Without a `start`, the list's first item is that. The value so far has a type that holds both it and the lambda's.
    fn reduction(&mut self, list: Expr, start: Option<&ast::Expr>, lambda: &LambdaFunction) -> Result<Expr> {
        let (list, known) = (self.computed_once(list)?, self.lambda_variables.len());
        if known > MAX_OUTER_PARAMETERS {
            return fail!(
                LimitExceeded,
                "a list is reduced inside lambdas with over {MAX_OUTER_PARAMETERS} parameters, which is the limit"
            );
        }
        let (mut start, list) = match start {
            Some(start) => (self.value(start)?, list),
            None => (self.sql("a[1]", [list.clone()])?, self.sql("array_pop_front(a)", [list])?),
        };
        let (item, name) = (self.item_of(&list)?, format!("#so_far{known}"));
        let bind = |binder: &mut Self, start: &Expr| {
            let so_far = Field::new(&name, binder.columns.type_of(start)?, true);
            let variables = [LambdaVariable::new(name.clone(), Some(Arc::new(so_far))), item.clone()];
            let names = lambda.params.iter().map(|parameter| normalised(&parameter.name));
            binder.lambda_variables.extend(names.zip(variables.map(Expr::LambdaVariable)));
            let body = binder.value(&lambda.body);
            binder.lambda_variables.truncate(known);
            body
        };
        let first_step = bind(self, &start)?;
        let kind = self.unified(vec![start.clone(), first_step], "a list's reduction")?.1;
        start = self.cast(start, &kind)?;
        let body = bind(self, &start)?;
        let lambda = Expr::Lambda(Lambda::new(vec![name.clone(), item.name.clone()], self.cast(body, &kind)?));
        Ok(Expr::HigherOrderFunction(HigherOrderFunction::new(list_fold(), vec![list, start, lambda])))
    }

    /// A list of what `value` makes of each item of `list`.
    pub(super) fn each_item(
        &mut self,
        list: Expr,
        value: impl FnOnce(&mut Self, Expr) -> Result<Expr>,
    ) -> Result<Expr> {
        let item = self.item_of(&list)?;
        self.lambda_variables.push((item.name.clone(), Expr::LambdaVariable(item.clone())));
        let body = value(self, Expr::LambdaVariable(item.clone()));
        self.lambda_variables.pop();
        self.with_lambda("array_transform", list, &item, body?)
    }

    /// It is named by its depth, so that two lambdas that are written alike are equal.
    fn item_of(&self, list: &Expr) -> Result<LambdaVariable> {
        let DataType::List(item) = self.columns.type_of(list)? else { return internal_err!("a lambda is for a list") };
        let name = format!("#item{}", self.lambda_variables.len());
        Ok(LambdaVariable::new(name.clone(), Some(Arc::new(Field::new(name, item.data_type().clone(), true)))))
    }

    fn with_lambda(&self, function: &str, list: Expr, item: &LambdaVariable, body: Expr) -> Result<Expr> {
        let Some(function) = self.state.higher_order_functions().get(function) else {
            return self.unknown_function(function);
        };
        let lambda = Expr::Lambda(Lambda::new(vec![item.name.clone()], body));
        Ok(Expr::HigherOrderFunction(HigherOrderFunction::new(Arc::clone(function), vec![list, lambda])))
    }
}

/// The values of a lambda's parameters. With two, the item is a struct of both.
fn parts_of(item: &LambdaVariable, parameters: usize) -> Vec<Expr> {
    let whole = Expr::LambdaVariable(item.clone());
    match item.field.as_ref().map(|field| field.data_type()) {
        Some(DataType::Struct(parts)) if parameters == 2 => {
            parts.iter().map(|part| whole.clone().field(part.name().as_str())).collect()
        }
        _ => vec![whole],
    }
}
