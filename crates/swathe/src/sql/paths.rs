//! `FROM 'trips/'` and `FROM read_parquet('trips/')`. Both become a name in a schema whose tables are locations,
//! since DataFusion opens tables asynchronously but calls table functions synchronously.

use std::ops::ControlFlow;
use std::path::Path;

use datafusion::error::{DataFusionError, Result};
use datafusion::sql::sqlparser::ast::{
    Expr, FunctionArg, FunctionArgExpr, Ident, ObjectName, ObjectNamePart, Statement, TableAlias, TableFactor,
    VisitMut, VisitorMut,
};

pub(crate) const PATH_SCHEMA: &str = "__paths";

pub(super) fn resolve(statement: &mut Statement) -> Result<()> {
    statement.visit(&mut Paths).break_value().map_or(Ok(()), Err)
}

/// What a location's table is called where the query gives it no name: its last plain part, without the extension.
pub(crate) fn alias_for(location: &str) -> String {
    let parts = Path::new(location).ancestors().filter_map(|part| part.file_stem()?.to_str());
    parts.into_iter().find(|part| !part.contains(['*', '?', '['])).unwrap_or("files").to_ascii_lowercase()
}

struct Paths;

fn only_part(name: &ObjectName) -> Option<&Ident> {
    match &name.0[..] {
        [ObjectNamePart::Identifier(ident)] => Some(ident),
        _ => None,
    }
}

fn quoted_path(name: &ObjectName) -> Option<&str> {
    only_part(name).filter(|ident| ident.quote_style == Some('\'')).map(|ident| ident.value.as_str())
}

impl VisitorMut for Paths {
    type Break = DataFusionError;

    fn pre_visit_table_factor(&mut self, table: &mut TableFactor) -> ControlFlow<DataFusionError> {
        let TableFactor::Table { name, alias, args, .. } = table else { return ControlFlow::Continue(()) };
        if only_part(name).is_some_and(|function| function.value.eq_ignore_ascii_case("read_parquet"))
            && let Some(call) = args.take()
        {
            let location = match &call.args[..] {
                [FunctionArg::Unnamed(FunctionArgExpr::Expr(Expr::Value(value)))] => value.clone().into_string(),
                _ => None,
            };
            let Some(location) = location else {
                return ControlFlow::Break(DataFusionError::Plan(
                    "read_parquet takes one path, in single quotes".into(),
                ));
            };
            *name = Ident::with_quote('\'', location).into();
        }
        if let Some(location) = quoted_path(name) {
            let name = Ident::with_quote('"', alias_for(location));
            alias.get_or_insert(TableAlias { explicit: true, name, columns: Vec::new(), at: None });
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_relation(&mut self, name: &mut ObjectName) -> ControlFlow<DataFusionError> {
        if let Some(location) = quoted_path(name) {
            *name = vec![Ident::new(PATH_SCHEMA), Ident::with_quote('"', location)].into();
        }
        ControlFlow::Continue(())
    }
}
