//! EXCLUDE in a window's frame. The rows before and after those that are left out are two frames, whose results are combined.

use datafusion::common::not_impl_err;
use datafusion::error::Result;
use datafusion::logical_expr::Expr;
use datafusion::sql::sqlparser::ast::WindowFrameBound::{CurrentRow, Following, Preceding};
use datafusion::sql::sqlparser::ast::WindowFrameUnits::{Groups, Range, Rows};
use datafusion::sql::sqlparser::ast::{self, WindowFrame, WindowFrameBound, WindowSpec};

use super::Binder;
use super::calls::Call;
use crate::syntax::Exclusion;

fn has_offset(bound: &WindowFrameBound) -> bool {
    matches!(bound, Preceding(Some(_)) | Following(Some(_)))
}

/// `bound`, with an offset of 0 as the current row.
fn plainly(bound: WindowFrameBound) -> WindowFrameBound {
    match &bound {
        Preceding(Some(offset)) | Following(Some(offset)) if offset.to_string() == "0" => CurrentRow,
        _ => bound,
    }
}

/// The frames that together have the rows of `frame`, less those that are left out.
fn parts(frame: &WindowFrame, exclusion: Exclusion) -> Result<Vec<WindowFrame>> {
    let (start, end) = (plainly(frame.start_bound.clone()), plainly(frame.end_bound.clone().unwrap_or(CurrentRow)));
    let is_whole = (&start, &end) == (&Preceding(None), &Following(None));
    let units = match (frame.units, exclusion) {
        (Rows, Exclusion::CurrentRow) => Rows,
        (_, Exclusion::CurrentRow) if is_whole => Rows,
        (Groups, Exclusion::Group | Exclusion::Ties) => Groups,
        (units, Exclusion::Group | Exclusion::Ties)
            if is_whole || units == Range && !has_offset(&start) && !has_offset(&end) =>
        {
            Groups
        }
        _ => return not_impl_err!("this EXCLUDE; CURRENT ROW goes with ROWS, and GROUP and TIES with GROUPS"),
    };
    if matches!(start, Following(_)) || matches!(end, Preceding(_)) {
        return Ok(vec![frame.clone()]);
    }
    let one = || Some(Box::new(ast::Expr::value(ast::Value::Number("1".into(), false))));
    let between = |units, start_bound, end| WindowFrame { units, start_bound, end_bound: Some(end) };
    let before = (start != CurrentRow).then(|| between(units, start, Preceding(one())));
    let after = (end != CurrentRow).then(|| between(units, Following(one()), end));
    let own = (exclusion == Exclusion::Ties).then(|| between(Rows, CurrentRow, CurrentRow));
    Ok(before.into_iter().chain(after).chain(own).collect())
}

impl Binder<'_> {
    pub(super) fn with_exclusion(&mut self, call: &Call, window: WindowSpec, exclusion: Exclusion) -> Result<Expr> {
        let frames = window.window_frame.as_ref().map(|frame| parts(frame, exclusion)).transpose()?.unwrap_or_default();
        let mut combined = |name: &str, template: &str| {
            let (call, mut result) = (Call { name: name.into(), ..call.clone() }, None);
            for frame in &frames {
                let part = self.over(&call, WindowSpec { window_frame: Some(frame.clone()), ..window.clone() })?;
                result = Some(match result {
                    Some(earlier) => self.sql(template, [earlier, part])?,
                    None => part,
                });
            }
            result.map_or_else(|| not_impl_err!("an EXCLUDE that leaves no row"), Ok)
        };
        const SUM: &str = "coalesce(a + b, a, b)";
        match call.name.as_str() {
            _ if call.is_distinct => not_impl_err!("EXCLUDE with DISTINCT"),
            name @ ("sum" | "count") => combined(name, SUM),
            name @ ("min" | "bool_and") => combined(name, "least(a, b)"),
            name @ ("max" | "bool_or") => combined(name, "greatest(a, b)"),
            "avg" | "mean" => {
                let both = [combined("sum", SUM)?, combined("count", SUM)?];
                self.sql("CAST(a AS DOUBLE) / nullif(b, 0)", both)
            }
            other => not_impl_err!("EXCLUDE with {other}; it works with count, sum, avg, min and max"),
        }
    }
}
