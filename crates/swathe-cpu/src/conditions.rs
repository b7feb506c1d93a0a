//! The conditions that the rows of a scan or a filter must pass, and the order in which they are applied.

use std::collections::BTreeSet;
use std::sync::Arc;

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::datatypes::{DataType, Fields, Schema, SchemaRef};
use datafusion::error::Result;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::projection::ProjectionExprs;
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_expr::{conjunction, split_conjunction};
use swathe_core::{columns_of, may_fail};

use crate::Expr;
use crate::batches::{batch_of, passing};
use crate::expressions::{among, faster};
use crate::keys::KeyFilter;

#[derive(Debug)]
pub(crate) enum ConditionKind {
    /// A part of the filter. It is evaluated over a batch of only this condition's columns.
    Predicate(Expr),
    /// A join's runtime filter. It is only an optimisation, so it may be skipped.
    Keys(KeyFilter),
    /// What a row must beat to enter the top-k above the scan. It tightens as rows arrive, and may be skipped too.
    Bound(Expr),
}

#[derive(Debug)]
pub(crate) struct Condition {
    /// The columns that it uses, as positions among those that are read.
    pub columns: Vec<usize>,
    schema: SchemaRef,
    pub kind: ConditionKind,
    /// Whether it could raise an error. If so, it sees only the rows that pass every condition written before it.
    pub may_fail: bool,
}

impl Condition {
    fn new(columns: Vec<usize>, read: &Schema, kind: ConditionKind, may_fail: bool) -> Self {
        let fields = columns.iter().map(|&column| read.field(column).clone().with_nullable(true));
        Self { schema: Arc::new(Schema::new(fields.collect::<Fields>())), columns, kind, may_fail }
    }

    pub fn of_keys(column: usize, read: &Schema, keys: KeyFilter) -> Self {
        Self::new(vec![column], read, ConditionKind::Keys(keys), false)
    }

    pub fn of_bound(bound: &Expr, read: &Schema) -> Result<Self> {
        let columns = columns_of(bound);
        let own = among(&columns, bound)?;
        Ok(Self::new(columns, read, ConditionKind::Bound(own), false))
    }

    /// Splits `predicate` at each AND. Parts that use the same columns and cannot fail become one condition.
    pub fn of_predicate(predicate: &Expr, read: &Schema) -> Result<Vec<Self>> {
        let mut parts: Vec<(BTreeSet<usize>, bool, Vec<Expr>)> = Vec::new();
        for part in split_conjunction(predicate) {
            let (columns, may_fail) = (collect_columns(part).iter().map(Column::index).collect(), may_fail(part, read));
            match parts.iter_mut().find(|(others, fails, _)| *others == columns && !fails && !may_fail) {
                Some((.., all)) => all.push(Arc::clone(part)),
                None => parts.push((columns, may_fail, vec![Arc::clone(part)])),
            }
        }
        let condition = |(columns, may_fail, all): (BTreeSet<usize>, bool, Vec<Expr>)| {
            let columns = Vec::from_iter(columns);
            let own = ProjectionExprs::from_indices(&columns, read).project_expr(&conjunction(all))?;
            let predicate = faster(&own, &read.project(&columns)?)?;
            Ok(Self::new(columns, read, ConditionKind::Predicate(predicate), may_fail))
        };
        parts.into_iter().map(condition).collect()
    }

    /// Returns a mask of the rows that pass.
    pub fn evaluate(&self, columns: Vec<ArrayRef>, rows: usize) -> Result<BooleanBuffer> {
        match &self.kind {
            ConditionKind::Predicate(predicate) => passing(predicate, &batch_of(&self.schema, columns, rows)?),
            ConditionKind::Bound(bound) => passing(bound, &batch_of(&self.schema, columns, rows)?),
            ConditionKind::Keys(keys) => {
                Ok(keys.get().map_or(BooleanBuffer::new_set(rows), |keys| keys.may_hold_rows(&columns[0])))
            }
        }
    }
}

/// How many recent rows a condition was applied to, and how many of them passed.
#[derive(Clone, Copy, Default)]
pub(crate) struct PassRate {
    pub tried: usize,
    pub passed: usize,
    /// Whether it was last evaluated on a dictionary, which is cheap.
    pub used_dictionary: bool,
}

impl PassRate {
    /// Scales the counts down, so that the next rows can outweigh them.
    pub fn decay(&mut self) {
        let divisor = self.tried / 1024 + 1;
        (self.tried, self.passed) = (self.tried / divisor, self.passed / divisor);
    }

    fn share_removed(&self) -> f64 {
        (self.tried - self.passed + 1) as f64 / (self.tried + 1) as f64
    }
}

/// Returns the conditions that are worth applying. Those that remove the most rows for their cost come first.
pub(crate) fn in_order(conditions: &[Condition], pass_rates: &[PassRate]) -> Vec<usize> {
    let is_selective = |rate: PassRate| rate.tried < 8192 || rate.share_removed() > 0.25;
    let is_useful = |&condition: &usize| match &conditions[condition].kind {
        ConditionKind::Keys(keys) => keys.get().is_some() && is_selective(pass_rates[condition]),
        ConditionKind::Bound(_) => is_selective(pass_rates[condition]),
        ConditionKind::Predicate(_) => true,
    };
    let worth = |condition: usize| {
        let is_text =
            conditions[condition].schema.fields().iter().any(|field| *field.data_type() == DataType::Utf8View);
        let cost = if pass_rates[condition].used_dictionary {
            1
        } else {
            conditions[condition].columns.len().max(1) * if is_text { 10 } else { 2 }
        };
        if conditions[condition].may_fail { -1.0 } else { pass_rates[condition].share_removed() / cost as f64 }
    };
    let mut order: Vec<_> = (0..conditions.len()).filter(is_useful).collect();
    order.sort_by(|a, b| worth(*b).total_cmp(&worth(*a)));
    order
}
