//! The catalog of the functions that users call. It gives the reference in the manual, and the macros: functions that are
//! defined in SQL over other functions, and so run on a GPU where those do.
//!
//! Each line of `catalog.txt` is `name|alias(parameter, parameter: guard, rest...) = body -- description`. One with no body
//! describes a function that is implemented elsewhere. The first macro whose guards pass is taken, and one with `OVER` after
//! its parameters only in a window. A name that starts with `_` is a helper.

use std::collections::HashMap;
use std::sync::LazyLock;

use datafusion::arrow::datatypes::FieldRef;
use datafusion::common::{ScalarValue, not_impl_err};
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, col, lit};
use datafusion::sql::sqlparser::ast::ShowStatementFilter;

pub(crate) struct Entry {
    section: &'static str,
    names: &'static str,
    parameters: &'static str,
    pub needs_window: bool,
    pub body: Option<&'static str>,
    description: Option<&'static str>,
}

static ENTRIES: LazyLock<Vec<Entry>> = LazyLock::new(|| {
    let split = |text: &'static str, at| text.split_once(at).map_or((text, None), |(first, rest)| (first, Some(rest)));
    let mut section = "";
    let entry = |line: &'static str| {
        section = line.strip_prefix("# ").unwrap_or(section);
        let (definition, description) = split(line, " -- ");
        let (signature, body) = split(definition, " = ");
        let (names, rest) = signature.split_once('(')?;
        let (parameters, after) = rest.rsplit_once(')')?;
        Some(Entry { section, names, parameters, needs_window: after == " OVER", body, description })
    };
    include_str!("catalog.txt").lines().filter_map(entry).collect()
});

static MACROS: LazyLock<HashMap<&str, Vec<&Entry>>> = LazyLock::new(|| {
    let mut macros = HashMap::<_, Vec<_>>::new();
    for entry in ENTRIES.iter().filter(|entry| entry.body.is_some()) {
        entry.names.split('|').for_each(|name| macros.entry(name).or_default().push(entry));
    }
    macros
});

impl Entry {
    pub fn is_aggregate(&self) -> bool {
        self.section == "Aggregates"
    }

    /// Each parameter's name, and its guard if it has one.
    pub fn parameters(&self) -> Vec<(&'static str, Option<&'static str>)> {
        let parameter =
            |one: &'static str| one.split_once(": ").map_or((one, None), |(name, guard)| (name, Some(guard)));
        self.parameters.split(", ").filter(|one| !one.is_empty()).map(parameter).collect()
    }

    fn shown_parameters(&self) -> String {
        match self.body {
            Some(_) => Vec::from_iter(self.parameters().into_iter().map(|(name, _)| name)).join(", "),
            None => self.parameters.into(),
        }
    }
}

/// The macros called `name`, in the order in which they are tried.
pub(crate) fn macros(name: &str) -> &'static [&'static Entry] {
    MACROS.get(name).map_or(&[], Vec::as_slice)
}

/// Whether `name` is that of a function which is implemented elsewhere.
pub(crate) fn is_native(name: &str) -> bool {
    ENTRIES.iter().any(|entry| entry.body.is_none() && entry.names.split('|').any(|own| own == name))
}

/// The names in the reference.
pub(crate) fn documented_names() -> impl Iterator<Item = &'static str> {
    ENTRIES.iter().flat_map(|entry| entry.names.split('|')).filter(|name| !name.starts_with('_'))
}

/// The ways to call `name`, for an error.
pub(crate) fn usage(name: &str) -> String {
    let mut forms = Vec::from_iter(macros(name).iter().map(|entry| format!("{name}({})", entry.parameters)));
    forms.dedup();
    forms.join(" or ")
}

/// The manual's page of functions, in Markdown.
pub fn function_reference() -> String {
    let (mut page, mut section) = (String::from(PREFACE), "");
    for (entry, description) in ENTRIES.iter().filter_map(|entry| Some((entry, entry.description?))) {
        if std::mem::replace(&mut section, entry.section) != section {
            page += &format!("\n## {section}\n\n| Function | Arguments | Gives |\n|---|---|---|\n");
        }
        let [names, description] = [entry.names.replace('|', "`, `"), description.replace('|', "\\|")];
        page += &format!("| `{names}` | {} | {description} |\n", entry.shown_parameters());
    }
    page
}

const PREFACE: &str = "# Functions

<!-- This page is generated from crates/swathe-sql/src/functions/catalog.txt. -->

These are DuckDB's, Spark's and PostgreSQL's common functions. Where those differ, the name means what it does in DuckDB,
unless [the SQL page](sql.md#differences-from-other-systems) says otherwise. Most names that start with `array_` work with
`list_` too. A NULL argument gives NULL, unless the function is about NULLs. `SHOW FUNCTIONS LIKE 'name'` shows one in the shell.
";

/// DataFusion's result for SHOW FUNCTIONS, with a row for each macro.
pub(crate) fn with_macros(native: LogicalPlan, filter: Option<&ShowStatementFilter>) -> Result<LogicalPlan> {
    let mut rows = Vec::new();
    for entry in ENTRIES.iter().filter(|entry| entry.body.is_some()) {
        let Some(description) = entry.description else { continue };
        let kind = if entry.is_aggregate() { "AGGREGATE" } else { "SCALAR" };
        let row = |name| [name, kind, description, &format!("{name}({})", entry.shown_parameters())].map(lit).to_vec();
        rows.extend(entry.names.split('|').map(row));
    }
    let is_wanted = match filter {
        None => lit(true),
        Some(ShowStatementFilter::Like(pattern)) => col("column1").like(lit(pattern)),
        Some(other) => return not_impl_err!("SHOW FUNCTIONS {other}"),
    };
    let value = |field: &FieldRef| {
        let position = ["function_name", "function_type", "description", "syntax_example"]
            .iter()
            .position(|name| name == field.name());
        let null = ScalarValue::try_new_null(field.data_type())?;
        Ok(position.map_or(lit(null), |at| col(format!("column{}", at + 1))).alias(field.name()))
    };
    let values = native.schema().fields().iter().map(value).collect::<Result<Vec<Expr>>>()?;
    let macros = LogicalPlanBuilder::values(rows)?.filter(is_wanted)?.project(values)?.build()?;
    LogicalPlanBuilder::new(native).union(macros)?.sort_by([col("function_name")])?.build()
}
