//! Clauses for which the syntax tree has no field. `clauses` writes each as a mark, in a field that has no other use, and
//! the binder reads it back. A mark's name has a space in it and no quotes, so no user can write one.

use datafusion::sql::sqlparser::ast::{Expr, Function, FunctionArg, FunctionArgExpr, FunctionArguments};

/// The one column of an INSERT that matches columns by their names.
pub(crate) const BY_NAME: &str = "BY NAME";
pub(super) const SAMPLE_ROWS: &str = "SAMPLE ROWS";
pub(super) const SAMPLE_PERCENT: &str = "SAMPLE PERCENT";
pub(super) const PIVOT: &str = "PIVOT ON";
pub(super) const UNPIVOT: &str = "UNPIVOT INTO";
pub(super) const SUMMARIZE: &str = "SUMMARIZE ALL";
pub(super) const DESCRIBE: &str = "DESCRIBE ALL";

/// What is in a SELECT's PREWHERE.
pub(crate) enum Mark<'a> {
    /// `USING SAMPLE`.
    Sample {
        size: &'a Expr,
        is_percent: bool,
        seed: Option<&'a Expr>,
    },
    /// The statement PIVOT, with what follows its ON. The SELECT has its aggregates and its GROUP BY.
    Pivot(Vec<&'a Expr>),
    /// The statement UNPIVOT, with the names of its new columns. The SELECT has the columns that are folded.
    Unpivot {
        name: &'a Expr,
        value: &'a Expr,
    },
    Summarize,
    Describe,
}

impl<'a> Mark<'a> {
    pub fn of(written: &'a Expr) -> Option<Self> {
        let Expr::Function(Function { name, args: FunctionArguments::List(list), .. }) = written else { return None };
        let plain = |argument: &'a FunctionArg| match argument {
            FunctionArg::Unnamed(FunctionArgExpr::Expr(value)) => Some(value),
            _ => None,
        };
        let values = list.args.iter().map(plain).collect::<Option<Vec<_>>>()?;
        Some(match (name.to_string().as_str(), &values[..]) {
            (unit @ (SAMPLE_ROWS | SAMPLE_PERCENT), [size, seed @ ..]) => {
                Self::Sample { size, is_percent: unit == SAMPLE_PERCENT, seed: seed.first().copied() }
            }
            (PIVOT, _) => Self::Pivot(values),
            (UNPIVOT, [name, value]) => Self::Unpivot { name, value },
            (SUMMARIZE, []) => Self::Summarize,
            (DESCRIBE, []) => Self::Describe,
            _ => return None,
        })
    }
}

/// The EXCLUDE of a window's frame. Its mark is the first key of the PARTITION BY.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Exclusion {
    CurrentRow,
    Group,
    Ties,
}

impl Exclusion {
    pub(super) const ALL: [(Self, &str); 3] =
        [(Self::CurrentRow, "EXCLUDE CURRENT ROW"), (Self::Group, "EXCLUDE GROUP"), (Self::Ties, "EXCLUDE TIES")];

    pub fn of(key: &Expr) -> Option<Self> {
        let Expr::Identifier(mark) = key else { return None };
        Self::ALL.into_iter().find(|(_, name)| mark.quote_style.is_none() && mark.value == *name).map(|(kind, _)| kind)
    }
}
