//! `FROM 'trips/'`, and calls such as `FROM read_csv('trips/', delimiter => ';')`. DataFusion opens tables
//! asynchronously but calls table functions synchronously, so both become the name of a table in [`PATH_SCHEMA`].

use std::ops::ControlFlow;
use std::path::Path;
use std::sync::Arc;

use datafusion::common::plan_err;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::SessionState;
use datafusion::sql::sqlparser::ast::{
    BinaryOperator, Expr, FunctionArg, FunctionArgExpr, Ident, ObjectName, ObjectNamePart, Statement, TableAlias,
    TableFactor, Value, VisitMut, VisitorMut,
};
use swathe_table::{DeclaredSources, Format, Source, stem};

/// The schema in which a table's name is its location, or that of a declared source.
pub const PATH_SCHEMA: &str = "__paths";

/// Rewrites the paths and `read_*` calls of `statement`. Keep the returned sources alive until it is planned.
pub(crate) fn resolve(state: &SessionState, statement: &mut Statement) -> Result<Vec<Arc<Source>>> {
    let mut paths = PathRewriter { sources: state.config().get_extension().unwrap_or_default(), declared: Vec::new() };
    statement.visit(&mut paths).break_value().map_or(Ok(paths.declared), Err)
}

/// The default alias of the table at `location`: the last part of the path that has no glob, without its extension.
pub fn alias_for(location: &str) -> String {
    let parts = Path::new(location).ancestors().filter_map(|part| part.file_name()?.to_str()).map(stem);
    parts
        .into_iter()
        .find(|part| !part.is_empty() && !part.contains(['*', '?', '[']))
        .unwrap_or("files")
        .to_ascii_lowercase()
}

struct PathRewriter {
    sources: Arc<DeclaredSources>,
    declared: Vec<Arc<Source>>,
}

fn only_part(name: &ObjectName) -> Option<&Ident> {
    match &name.0[..] {
        [ObjectNamePart::Identifier(ident)] => Some(ident),
        _ => None,
    }
}

fn quoted_path(name: &ObjectName) -> Option<&str> {
    only_part(name).filter(|ident| ident.quote_style == Some('\'')).map(|ident| ident.value.as_str())
}

/// The text of a literal, or of a bare word.
pub(crate) fn literal(value: &Expr) -> Option<String> {
    match value {
        Expr::Value(value) => match &value.value {
            Value::Number(..) | Value::Boolean(_) => Some(value.to_string()),
            text => text.clone().into_string(),
        },
        Expr::Identifier(word) => Some(word.value.clone()),
        Expr::TypedString(typed) => typed.value.clone().into_string(),
        _ => None,
    }
}

/// How the function `name` reads its path, if it is one that reads files.
fn reader(name: &str) -> Option<Source> {
    match name {
        "read_delta" | "delta_scan" => Some(Source::delta("")),
        "parquet_scan" => reader("read_parquet"),
        _ => Some(Source::new("", Some(Format::named(name.strip_prefix("read_")?.trim_end_matches("_auto"))?))),
    }
}

fn source(function: &str, reader: Source, arguments: &[FunctionArg]) -> Result<Source> {
    let (location, options) = match arguments {
        [FunctionArg::Unnamed(FunctionArgExpr::Expr(path @ Expr::Value(_))), options @ ..] => (literal(path), options),
        _ => (None, arguments),
    };
    let Some(location) = location else {
        return plan_err!("{function} takes one path, in single quotes");
    };
    let mut source = Source { location, ..reader };
    for option in options {
        let named = match option {
            FunctionArg::Named { name, arg: FunctionArgExpr::Expr(value), .. } => Some((name.value.clone(), value)),
            FunctionArg::Unnamed(FunctionArgExpr::Expr(Expr::BinaryOp { left, op: BinaryOperator::Eq, right })) => {
                literal(left).zip(Some(&**right))
            }
            _ => None,
        };
        let Some((name, value)) = named.map(|(name, value)| (name.to_ascii_lowercase(), value)) else {
            return plan_err!("{function} takes a path, and then options, each as name => value");
        };
        let settings = match value {
            Expr::Array(list) if name == "null_values" => [&Expr::value(Value::SingleQuotedString(String::new()))]
                .into_iter()
                .chain(&list.elem)
                .map(|one| (name.clone(), literal(one)))
                .collect(),
            Expr::Dictionary(fields) => {
                fields.iter().map(|field| (format!("{name}.{}", field.key.value), literal(&field.value))).collect()
            }
            value => vec![(name.clone(), literal(value))],
        };
        for (setting, value) in settings {
            let Some(value) = value else { return plan_err!("{function}: {name} takes a plain value") };
            source.set(&setting, &value)?;
        }
    }
    Ok(source)
}

impl VisitorMut for PathRewriter {
    type Break = DataFusionError;

    fn pre_visit_table_factor(&mut self, table: &mut TableFactor) -> ControlFlow<DataFusionError> {
        let TableFactor::Table { name, alias, args, .. } = table else { return ControlFlow::Continue(()) };
        let function = only_part(name).map(|function| function.value.to_ascii_lowercase()).unwrap_or_default();
        if let Some(reader) = reader(&function)
            && let Some(call) = args.take()
        {
            match source(&function, reader, &call.args) {
                Ok(source) => {
                    let (declared, source) = self.sources.declare(source);
                    self.declared.push(source);
                    *name = Ident::with_quote('\'', declared).into();
                }
                Err(error) => return ControlFlow::Break(error),
            }
        }
        if let Some(source) = quoted_path(name).map(|name| self.sources.resolve(name)) {
            let name = Ident::with_quote('"', alias_for(&source.location));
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
