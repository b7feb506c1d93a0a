//! Expressions for dataframes. They are DataFusion's own, and any that is not here can be written in SQL with
//! [`sql`] or [`DataFrame::expr`](crate::DataFrame::expr).
//!
//! [`col`] reads a name as SQL does, so `col("Fare")` means `fare`, and `col("t.x")` is a column of `t`. [`ident`]
//! takes a name exactly as it is.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::plan_datafusion_err;
pub use datafusion::functions::core::expr_fn::coalesce;
pub use datafusion::functions_aggregate::expr_fn::{avg, count, count_distinct, max, min, sum};
pub use datafusion::functions_window::expr_fn::{dense_rank, rank, row_number};
use datafusion::logical_expr::expr::WindowFunction;
pub use datafusion::logical_expr::{Expr, SortExpr, cast, col, ident, lit, when};
use datafusion::logical_expr::{WindowFrame, WindowUDF};
use swathe_core::windows::{Function, WindowCall};
use swathe_partition::{Ordered, Rolling, Statistic, mark};
use swathe_sql::Unbound;

use crate::Result;

/// Any expression that SQL has, with `values` for `$1`, `$2` and so on: `sql("year($1)", [col("day")])`. It means what
/// it does in a query, and is checked when a frame is given it.
pub fn sql(text: &str, values: impl IntoIterator<Item = Expr>) -> Expr {
    Unbound::Sql(text.into()).call(values.into_iter().collect())
}

/// The value of `expr` in the row that is `rows` before the current one in its window.
pub fn lag(expr: Expr, rows: u32) -> Expr {
    shifted(&datafusion::functions_window::lead_lag::lag_udwf(), expr, rows)
}

/// The value of `expr` in the row that is `rows` after the current one in its window.
pub fn lead(expr: Expr, rows: u32) -> Expr {
    shifted(&datafusion::functions_window::lead_lag::lead_udwf(), expr, rows)
}

fn shifted(function: &WindowUDF, expr: Expr, rows: u32) -> Expr {
    function.call(vec![expr, lit(i64::from(rows))])
}

/// Methods that Swathe adds to [`Expr`].
///
/// Those from [`cum_sum`](Self::cum_sum) on follow [the frame's order](crate::partitions), and can be used in `select`,
/// `with_column` and `filter`.
pub trait ExprExt: sealed::Sealed {
    /// Ascending, with NULLs last, as in SQL.
    fn asc(self) -> SortExpr;

    /// Descending, with NULLs first, as in SQL.
    fn desc(self) -> SortExpr;

    /// An aggregate or window function `OVER (PARTITION BY .. ORDER BY ..)`. As in SQL, an aggregate with an order
    /// is a running one.
    fn over(
        self,
        partition_by: impl IntoIterator<Item = Expr>,
        order_by: impl IntoIterator<Item = SortExpr>,
    ) -> Result<Expr>;

    /// The sum of the values up to this row. It is NULL where the row is, and goes on after it.
    fn cum_sum(self) -> Expr;

    /// The least value up to this row. NULLs are treated as in `cum_sum`.
    fn cum_min(self) -> Expr;

    /// The greatest value up to this row. NULLs are treated as in `cum_sum`.
    fn cum_max(self) -> Expr;

    /// The value, or for a NULL the nearest earlier value that is not NULL.
    fn fill_forward(self) -> Expr;

    /// The value, or for a NULL the nearest later value that is not NULL.
    fn fill_backward(self) -> Expr;

    /// The value `rows` rows earlier, or later if `rows` is negative. It is NULL where there is no such row.
    fn shift(self, rows: i64) -> Expr;

    /// The value minus the one that `shift(rows)` gives.
    fn diff(self, rows: i64) -> Expr;

    /// How many values in the window are not NULL.
    fn rolling_count(self, window: Rolling) -> Expr;

    /// The sum of the window's values, as a double.
    fn rolling_sum(self, window: Rolling) -> Expr;

    /// The mean of the window's values.
    fn rolling_mean(self, window: Rolling) -> Expr;

    /// The least value in the window, as a double.
    fn rolling_min(self, window: Rolling) -> Expr;

    /// The greatest value in the window, as a double.
    fn rolling_max(self, window: Rolling) -> Expr;

    /// The sample standard deviation of the window's values.
    fn rolling_std(self, window: Rolling) -> Expr;
}

mod sealed {
    pub trait Sealed {}
    impl Sealed for super::Expr {}
}

impl ExprExt for Expr {
    fn asc(self) -> SortExpr {
        self.sort(true, false)
    }

    fn desc(self) -> SortExpr {
        self.sort(false, true)
    }

    fn over(
        self,
        partition_by: impl IntoIterator<Item = Expr>,
        order_by: impl IntoIterator<Item = SortExpr>,
    ) -> Result<Expr> {
        let mut window = match self {
            Expr::WindowFunction(window) => *window,
            Expr::AggregateFunction(call) => {
                let mut window = WindowFunction::new(call.func, call.params.args);
                (window.params.distinct, window.params.filter) = (call.params.distinct, call.params.filter);
                window
            }
            other => {
                return Err(plan_datafusion_err!("`over` takes an aggregate or a window function, not {other}").into());
            }
        };
        window.params.partition_by = partition_by.into_iter().collect();
        window.params.order_by = order_by.into_iter().collect();
        // Rows that tie share a running value, so the order is not taken to be strict.
        window.params.window_frame = WindowFrame::new((!window.params.order_by.is_empty()).then_some(false));
        // Ranks are signed, so that they can be subtracted.
        let is_rank =
            matches!(WindowCall::logical(&window).function, Function::RowNumber | Function::Rank | Function::DenseRank);
        Ok(if is_rank { cast(window.into(), DataType::Int64) } else { window.into() })
    }

    fn cum_sum(self) -> Expr {
        mark(Ordered::CumSum, self)
    }

    fn cum_min(self) -> Expr {
        mark(Ordered::CumMin, self)
    }

    fn cum_max(self) -> Expr {
        mark(Ordered::CumMax, self)
    }

    fn fill_forward(self) -> Expr {
        mark(Ordered::FillForward, self)
    }

    fn fill_backward(self) -> Expr {
        mark(Ordered::FillBackward, self)
    }

    fn shift(self, rows: i64) -> Expr {
        mark(Ordered::Shift(rows), self)
    }

    fn diff(self, rows: i64) -> Expr {
        mark(Ordered::Diff(rows), self)
    }

    fn rolling_count(self, window: Rolling) -> Expr {
        mark(Ordered::Rolling(window, Statistic::Count), self)
    }

    fn rolling_sum(self, window: Rolling) -> Expr {
        mark(Ordered::Rolling(window, Statistic::Sum), self)
    }

    fn rolling_mean(self, window: Rolling) -> Expr {
        mark(Ordered::Rolling(window, Statistic::Mean), self)
    }

    fn rolling_min(self, window: Rolling) -> Expr {
        mark(Ordered::Rolling(window, Statistic::Min), self)
    }

    fn rolling_max(self, window: Rolling) -> Expr {
        mark(Ordered::Rolling(window, Statistic::Max), self)
    }

    fn rolling_std(self, window: Rolling) -> Expr {
        mark(Ordered::Rolling(window, Statistic::Std), self)
    }
}
