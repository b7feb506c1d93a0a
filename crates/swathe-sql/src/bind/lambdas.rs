//! Functions that compute something for each item of a list.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::common::{internal_err, not_impl_err, plan_err};
use datafusion::error::Result;
use datafusion::functions::core::expr_ext::FieldAccessor;
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::expr::{HigherOrderFunction, Lambda, LambdaVariable};
use datafusion::sql::sqlparser::ast::{self, LambdaFunction};

use super::calls::Call;
use super::expression::negated_if;
use super::{Binder, normalised};

impl Binder<'_> {
    /// `None` if `call` has no lambda.
    pub(super) fn lambda_call(&mut self, call: &Call) -> Result<Option<Expr>> {
        let [(None, Some(list)), (None, Some(ast::Expr::Lambda(lambda)))] = call.arguments[..] else { return Ok(None) };
        let (LambdaFunction { params, body, syntax: _ }, list) = (lambda, self.value(list)?);
        let item = match self.columns.type_of(&list)? {
            DataType::Null => return Ok(Some(list)),
            DataType::List(item) | DataType::LargeList(item) | DataType::FixedSizeList(item, _) => {
                item.data_type().clone()
            }
            other => return plan_err!("{} takes a list, and not a value of type {other}", call.name),
        };
        let function = match call.name.as_str() {
            name if name.ends_with("filter") => "array_filter",
            name if name.ends_with("transform") || name.ends_with("apply") => "array_transform",
            name if name.ends_with("reduce") || params.len() > 2 => {
                return not_impl_err!("{name} with {} parameters", params.len());
            }
            _ => "array_any_match",
        };
        let mut list = self.cast(list, &DataType::new_list(item, true))?;
        if params.len() == 2 {
            list = self.sql("arrays_zip(a, generate_series(1, len(a)))", [list])?;
        }
        let (variable, known) = (self.item_of(&list)?, self.lambda_variables.len());
        let names = params.iter().map(|parameter| normalised(&parameter.name));
        self.lambda_variables.extend(names.zip(parts_of(&variable, params.len())));
        let body = if function == "array_transform" { self.value(body) } else { self.condition(body) };
        self.lambda_variables.truncate(known);
        let is_forall = call.name == "forall";
        let mut value = self.with_lambda(function, list, &variable, negated_if(is_forall, body?))?;
        if function == "array_filter" && params.len() == 2 {
            value = self.with_lambda("array_transform", value, &variable, parts_of(&variable, 2).swap_remove(0))?;
        }
        self.macros.count += 1;
        Ok(Some(negated_if(is_forall, value)))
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

/// The values of a lambda's parameters. With two, the item is a struct of the list's own item and its position.
fn parts_of(item: &LambdaVariable, parameters: usize) -> Vec<Expr> {
    let whole = Expr::LambdaVariable(item.clone());
    match item.field.as_ref().map(|field| field.data_type()) {
        Some(DataType::Struct(parts)) if parameters == 2 => {
            parts.iter().map(|part| whole.clone().field(part.name().as_str())).collect()
        }
        _ => vec![whole],
    }
}
