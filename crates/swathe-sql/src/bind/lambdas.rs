//! Functions that compute something for each item of a list.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::common::{not_impl_err, plan_err};
use datafusion::error::Result;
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
        let [parameter] = &params[..] else {
            return not_impl_err!("a lambda with an index; unnest the list WITH ORDINALITY, or transform a range");
        };
        let function = match call.name.as_str() {
            name if name.ends_with("filter") => "array_filter",
            name if name.ends_with("transform") || name.ends_with("apply") => "array_transform",
            _ => "array_any_match",
        };
        // It is named by its depth, so that two lambdas that are written alike are equal.
        let name = format!("#item{}", self.lambda_variables.len());
        let list = self.cast(list, &DataType::new_list(item.clone(), true))?;
        let variable = LambdaVariable::new(name.clone(), Some(Arc::new(Field::new(&name, item, true))));
        self.lambda_variables.push((normalised(&parameter.name), Expr::LambdaVariable(variable)));
        let body = if function == "array_transform" { self.value(body) } else { self.condition(body) };
        self.lambda_variables.pop();
        let is_forall = call.name == "forall";
        let lambda = Expr::Lambda(Lambda::new(vec![name], negated_if(is_forall, body?)));
        let Some(function) = self.state.higher_order_functions().get(function) else {
            return self.unknown_function(function);
        };
        self.macros.count += 1;
        let value = Expr::HigherOrderFunction(HigherOrderFunction::new(Arc::clone(function), vec![list, lambda]));
        Ok(Some(negated_if(is_forall, value)))
    }
}
