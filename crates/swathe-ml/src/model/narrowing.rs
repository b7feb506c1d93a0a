//! Chooses how a number becomes one of the 32-bit floats that XGBoost takes.
//!
//! Those have 24 bits of precision, so a plain cast makes one value of any 128 epoch seconds. Trees depend only on the
//! order of a feature's values, and so a feature is given in the first of these forms that keeps its quantiles apart:
//!
//! 1. as it is;
//! 2. as its difference from its median;
//! 3. as the number of its quantiles that it reaches.
//!
//! A label can only be shifted, and only under an objective whose predictions shift with it.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::plan_err;
use datafusion::error::Result;
use datafusion::logical_expr::LogicalPlan;

use super::{ModelOptions, edges};
use crate::Host;
use crate::features::order_statistics;
use crate::host::query;

/// From these magnitudes on, whole numbers are rounded in a 32-bit float and in a double.
const FLOAT_WHOLE: f64 = (1_u64 << 24) as f64;
const DOUBLE_WHOLE: f64 = (1_u64 << 53) as f64;
/// From this magnitude on, a 32-bit float rounds to eighths or worse.
const FLOAT_COARSE: f64 = (1 << 20) as f64;
/// A column whose range is a smaller share of its magnitude than this has at most 16,384 different floats.
const NARROW_RANGE: f64 = 1.0 / 1024.0;
/// And with this share, at most 256.
const COLLAPSED_RANGE: f64 = 1.0 / 65_536.0;
/// A label below this magnitude is rounded by at most 0.002, and is never shifted.
const SMALL_LABEL: f64 = 65_536.0;
/// Neighbouring quantiles are apart if they differ by this share of their magnitude, which is at least four floats.
const APART: f64 = 4.0 * f32::EPSILON as f64;
/// Doubles that differ by a smaller share than this are taken for one value, computed in two ways.
const ROUNDING_NOISE: f64 = 8.0 * f64::EPSILON;

/// The least and the greatest of a column's values.
#[derive(Clone, Copy, Default)]
pub(super) struct Bounds(pub f64, pub f64);

impl Bounds {
    pub fn magnitude(self) -> f64 {
        self.0.abs().max(self.1.abs())
    }

    fn range_is_under(self, share: f64) -> bool {
        self.1 - self.0 < self.magnitude() * share
    }
}

/// How one column becomes 32-bit floats. The default is a plain cast.
#[derive(Clone, Default, PartialEq)]
pub(super) struct Narrowing {
    /// What is subtracted first.
    pub offset: Option<f64>,
    /// Whether that is done in decimals, because a double would round the values too.
    is_exact: bool,
    /// If there are any, the result is the number of these that the difference reaches.
    pub edges: Vec<f64>,
}

impl Narrowing {
    pub fn by(offset: Option<f64>) -> Self {
        Self { offset, ..Self::default() }
    }

    /// The SQL that gives the float for `value`.
    pub fn sql(&self, value: &str) -> String {
        match self.offset {
            _ if !self.edges.is_empty() => edges::call(&self.shifted(value), &self.edges),
            Some(_) => format!("CAST({} AS FLOAT)", self.shifted(value)),
            None => format!("CAST({value} AS FLOAT)"),
        }
    }

    /// The offset with all its digits.
    pub fn offset_text(&self) -> Option<String> {
        self.offset.map(|offset| if self.is_exact { format!("{offset:.0}") } else { format!("{offset:?}") })
    }

    fn shifted(&self, value: &str) -> String {
        match self.offset_text() {
            Some(offset) if self.is_exact => {
                let digits = offset.trim_start_matches('-').len();
                format!("CAST(({value}) - CAST('{offset}' AS DECIMAL({digits}, 0)) AS DOUBLE)")
            }
            Some(offset) => format!("(CAST({value} AS DOUBLE) - CAST('{offset}' AS DOUBLE))"),
            None => format!("CAST({value} AS DOUBLE)"),
        }
    }

    /// For the feature in `column` of `rows`. Only one whose type and bounds leave a doubt is read.
    pub async fn of_feature(
        host: &dyn Host,
        rows: &LogicalPlan,
        (column, data_type, bounds): (&str, &DataType, Bounds),
        max_bin: usize,
    ) -> Result<Self> {
        if !may_collapse(data_type, bounds) {
            return Ok(Self::default());
        }
        let steps = (2 * max_bin).clamp(512, 4096);
        let shares: Vec<_> = (0..=steps).map(|step| step as f64 / steps as f64).collect();
        let quantiles = async |narrowing: &Self, shares: &[f64]| {
            let sql =
                format!("SELECT v FROM (SELECT {} AS v FROM input) WHERE NOT isnan(v)", narrowing.shifted(column));
            order_statistics(host, query(&host.state(), &sql, rows.clone()).await?, shares).await
        };
        let mut narrowing = Self::default();
        // A difference must fit in a decimal of 38 digits, beside the column's own fraction.
        let scale = if let DataType::Decimal128(_, scale) = data_type { i32::from(*scale) } else { 0 };
        if !data_type.is_floating() && (DOUBLE_WHOLE..10_f64.powi(37 - scale)).contains(&bounds.magnitude()) {
            let median = quantiles(&narrowing, &[0.5]).await?.pop().map(f64::round);
            narrowing = Self { offset: median, is_exact: true, edges: Vec::new() };
        }
        let found = quantiles(&narrowing, &shares).await?;
        Ok(narrowing.keeping_apart(found, if data_type.is_floating() { ROUNDING_NOISE } else { 0.0 }))
    }

    /// `quantiles` are ascending, and any offset has been subtracted from them.
    fn keeping_apart(self, mut quantiles: Vec<f64>, noise: f64) -> Self {
        let median = quantiles.get(quantiles.len() / 2).copied().unwrap_or(0.0);
        quantiles.dedup_by(|next, kept| *next - *kept <= noise * next.abs());
        let are_apart = |offset: f64| {
            quantiles.iter().all(|value| ((value - offset) as f32).is_finite())
                && quantiles.windows(2).all(|pair| !Bounds(pair[0] - offset, pair[1] - offset).range_is_under(APART))
        };
        if are_apart(0.0) {
            self
        } else if self.offset.is_none() && are_apart(median) {
            Self { offset: Some(median), ..self }
        } else {
            Self { edges: quantiles, ..self }
        }
    }

    /// For a label with these bounds. It fails if the label would collapse, and cannot be shifted.
    pub fn of_label(bounds: Bounds, options: &ModelOptions) -> Result<Self> {
        if bounds.magnitude() < SMALL_LABEL || !bounds.range_is_under(NARROW_RANGE) {
            return Ok(Self::default());
        }
        let (objective, metric) = (options.objective(), options.metric().unwrap_or("rmse"));
        let obstacle = match (objective, metric) {
            (
                "reg:squarederror" | "reg:absoluteerror" | "reg:pseudohubererror" | "reg:quantileerror",
                "rmse" | "mae" | "mphe" | "quantile",
            ) => return Ok(Self { offset: Some(bounds.0.midpoint(bounds.1).round()), ..Self::default() }),
            _ if bounds.0 == bounds.1 || !bounds.range_is_under(COLLAPSED_RANGE) => return Ok(Self::default()),
            _ => options.metric().map_or(objective.to_string(), |metric| format!("{objective} with {metric}")),
        };
        plan_err!(
            "the label \"{}\" runs only from {} to {}, which XGBoost's 32-bit floats can hardly tell apart, and \
             {obstacle} depends on where its zero is; subtract a constant from it, or use reg:squarederror with rmse",
            options.label.as_deref().unwrap_or_default(),
            bounds.0,
            bounds.1
        )
    }
}

fn may_collapse(data_type: &DataType, bounds: Bounds) -> bool {
    match data_type {
        DataType::Float32 => false,
        whole if whole.is_integer() => bounds.magnitude() > FLOAT_WHOLE,
        _ => bounds.magnitude() >= FLOAT_COARSE || (bounds.0 < bounds.1 && bounds.range_is_under(NARROW_RANGE)),
    }
}
