//! Expressions that a program has built. Their names, casts and [`Unbound`] parts mean what they do in SQL.

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Column, ScalarValue, plan_err};
use datafusion::error::Result;
use datafusion::logical_expr::Expr;
use datafusion::sql::sqlparser::ast::Ident;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

use super::deferred::Deferred;
use super::macros::node_count;
use super::{Binder, refuse};
use crate::{Unbound, positional, script, syntax};

/// A value of more nodes stands as a column until all is bound, or each operator above it would find its type anew.
const LARGE: usize = 16;

/// The value, if SQL writes it as a plain literal. As one it adapts to what it meets, as `0.1` does to a decimal.
fn plain_literal(value: &Expr) -> Option<&ScalarValue> {
    value.as_literal().filter(|value| {
        matches!(value, ScalarValue::Int64(Some(_)) | ScalarValue::Float64(Some(_)) | ScalarValue::Utf8(Some(_)))
    })
}

impl Binder<'_> {
    /// Binds `value` among the columns that are in scope.
    pub(super) fn given(&mut self, value: Expr) -> Result<Expr> {
        match Unbound::of(&value) {
            Some((Unbound::Sql(sql), values)) => return self.given_sql(sql, values),
            Some((Unbound::Column(name), _)) => {
                let exact = self.column(&[Ident::with_quote('"', name)]);
                return exact.or_else(|error| self.given_column(&Column::from_qualified_name(name)).or(Err(error)));
            }
            None => {}
        }
        match value.map_children(|part| self.given(part).map(Transformed::yes)).data()? {
            Expr::Column(column) => self.given_column(&column),
            Expr::Cast(cast) => self.convert(*cast.expr, cast.field.data_type(), false),
            Expr::TryCast(cast) => self.convert(*cast.expr, cast.field.data_type(), true),
            other => Ok(other),
        }
    }

    fn given_column(&mut self, column: &Column) -> Result<Expr> {
        // `col` has put an unquoted name in lower case.
        let ident = |name: &str| {
            if name.contains(char::is_uppercase) { Ident::with_quote('"', name) } else { Ident::new(name) }
        };
        let table = column.relation.iter().map(|table| ident(table.table()));
        self.column(&Vec::from_iter(table.chain([ident(&column.name)])))
    }

    fn given_sql(&mut self, sql: &str, values: &[Expr]) -> Result<Expr> {
        let mut tokens = script::tokenize(sql)?;
        let wanted = positional::number(&mut tokens)?;
        if wanted != values.len() {
            return plan_err!("{sql} has {wanted} parameters, and was given {} values", values.len());
        }
        // The other values join the statement's parameters, and are bound where the SQL reads them.
        let renumber = |token: TokenWithSpan| match positional::number_of(&token.token) {
            Some(number) => TokenWithSpan::wrap(Token::Placeholder(format!("${}", self.parameters.len() + number))),
            None => token,
        };
        let tokens = positional::bind_some(&tokens, |position| plain_literal(values.get(position)?))?;
        let mut parsed = syntax::parser(tokens.into_iter().map(renumber).collect())?.parse_into_expr()?;
        syntax::prepare(&mut parsed)?;
        refuse([(parsed.alias.is_some(), "AS in an expression; name it with alias")])?;
        let first = self.parameters.len();
        self.parameters.extend_from_slice(values);
        let value = self.value(&parsed.expr);
        // Their numbers stay taken, since the binder knows an expression again by its syntax.
        self.parameters[first..first + values.len()].fill(Expr::default());
        match value? {
            value if self.is_for_frame && node_count(&value) > LARGE && value.any_column_refs() => {
                Ok(self.defer("value", self.columns.type_of(&value)?, Deferred::Stored(value)))
            }
            value => Ok(value),
        }
    }
}
