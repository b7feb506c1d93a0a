//! COPY, which writes a table of files.

use datafusion::common::{DFSchema, plan_err};
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::sql::parser::{CopyToSource, CopyToStatement};
use datafusion::sql::sqlparser::ast::{Expr, OrderByExpr, Value};
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::Token;
use swathe_table::{SortKey, WriteOptions};

use crate::calls::query_of_table;
use crate::syntax::parser;
use crate::tables::rows_of;
use crate::{BoundStatement, script};

pub(crate) async fn copy(state: &SessionState, copy: CopyToStatement) -> Result<BoundStatement> {
    let query = match copy.source {
        CopyToSource::Query(query) => *query,
        CopyToSource::Relation(table) => query_of_table(table)?,
    };
    let rows = rows_of(state, query).await?;

    // The parser hands these over as they were written.
    let column = |name: String| match name.strip_prefix('"').and_then(|name| name.strip_suffix('"')) {
        Some(quoted) => quoted.replace("\"\"", "\""),
        None => unquoted(name, rows.schema()),
    };
    let mut options =
        WriteOptions { partition_by: copy.partitioned_by.into_iter().map(column).collect(), ..WriteOptions::default() };
    copy.stored_as.map(|format| options.set("format", &format)).transpose()?;
    let mut given = Vec::new();
    for (name, value) in copy.options {
        let (name, value) = (
            name.to_ascii_lowercase(),
            if let Value::Number(number, _) = value { Some(number) } else { value.into_string() },
        );
        let value = value.unwrap_or_default();
        match name.as_str() {
            _ if given.contains(&name) && name != "mode" => {
                return plan_err!("the COPY option '{name}' is given twice");
            }
            "sort_by" => options.sort_by = keys(&name, &value, rows.schema())?,
            "bucket_by" => {
                options.bucket_by = keys(&name, &value, rows.schema())?.into_iter().map(|key| key.column).collect()
            }
            _ => options.set(&name, &value)?,
        }
        given.push(name);
    }
    Ok(BoundStatement::Copy { rows, target: copy.target, options })
}

fn unquoted(name: String, rows: &DFSchema) -> String {
    if rows.has_column_with_unqualified_name(&name) { name } else { name.to_ascii_lowercase() }
}

/// Parses a list of columns such as `day DESC, "Fare"`. A list that is exactly a column's name is taken as it is.
fn keys(option: &str, list: &str, rows: &DFSchema) -> Result<Vec<SortKey>> {
    if rows.has_column_with_unqualified_name(list) {
        return Ok(vec![SortKey { column: list.to_string(), descending: false }]);
    }
    let mut parser = parser(script::tokenize(list)?)?.parser;
    let parsed =
        parser.parse_comma_separated(Parser::parse_order_by_expr).ok().filter(|_| parser.peek_token() == Token::EOF);
    let key = |key: OrderByExpr| {
        let Expr::Identifier(name) = key.expr else { return None };
        let column = if name.quote_style.is_some() { name.value } else { unquoted(name.value, rows) };
        key.options.nulls_first.is_none().then_some(SortKey { column, descending: key.options.asc == Some(false) })
    };
    match parsed.and_then(|keys| keys.into_iter().map(key).collect()) {
        Some(keys) => Ok(keys),
        None => plan_err!("the COPY option '{option}' is '{list}', and must be names of columns, with commas between"),
    }
}
