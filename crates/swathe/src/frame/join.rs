use datafusion::common::{Column, DFSchema, JoinType as Kind, plan_datafusion_err};

use crate::expr::{Expr, coalesce, lit};
use crate::{DataFrame, Result};

/// Which rows a join keeps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum JoinType {
    /// The pairs that match.
    Inner,
    /// The pairs that match, and the left rows that match nothing.
    Left,
    /// The pairs that match, and the right rows that match nothing.
    Right,
    /// The pairs that match, and the rows of both sides that match nothing.
    Full,
    /// The left rows that match something, with the left columns alone.
    Semi,
    /// The left rows that match nothing, with the left columns alone.
    Anti,
}

impl DataFrame {
    /// Joins on columns that have exactly these names on both sides. Each key comes out once, in its place among
    /// the left columns. Any other right column whose name is taken gets `_right` after it.
    pub fn join(self, right: Self, how: JoinType, on: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Self> {
        let keys: Vec<String> = on.into_iter().map(|key| key.as_ref().to_string()).collect();
        if keys.is_empty() {
            return Err(
                plan_datafusion_err!("a join needs a key; for every pair of rows, use join_on with lit(true)").into()
            );
        }
        self.join_pairs(right, how, keys.iter().map(|key| (key.as_str(), key.as_str())), "_right")
    }

    /// The same for keys that have one name on the left and another on the right, and with a `suffix` of your own. A key
    /// keeps its left name. With no keys, every pair of rows matches.
    pub fn join_pairs<'a>(
        self,
        right: Self,
        how: JoinType,
        keys: impl IntoIterator<Item = (&'a str, &'a str)>,
        suffix: &str,
    ) -> Result<Self> {
        let (keys, left, right) = (Vec::from_iter(keys), self.alias("left")?, right.alias("right")?);
        let equal = |(ours, theirs): &(&str, &str)| Ok(Expr::from(left.column(ours)?).eq(right.column(theirs)?.into()));
        let conditions = keys.iter().map(equal).collect::<Result<Vec<_>>>()?;

        let mut columns = Vec::new();
        for column in left.inner.schema().columns() {
            let name = column.name.clone();
            let value = match (how, keys.iter().find(|(ours, _)| *ours == name)) {
                (JoinType::Right, Some((_, theirs))) => right.column(theirs)?.into(),
                (JoinType::Full, Some((_, theirs))) => coalesce(vec![column.into(), right.column(theirs)?.into()]),
                _ => Expr::from(column),
            };
            columns.push(value.alias(name));
        }
        let has_right = |column: &Column| {
            !matches!(how, JoinType::Semi | JoinType::Anti) && !keys.iter().any(|(_, theirs)| *theirs == column.name)
        };
        for column in right.inner.schema().columns().into_iter().filter(has_right) {
            let name = format!("{}{}", column.name, if left.column(&column.name).is_ok() { suffix } else { "" });
            columns.push(Expr::from(column).alias(name));
        }
        left.join_on(right, how, conditions.into_iter().chain(keys.is_empty().then(|| lit(true))))?.select(columns)
    }

    /// Joins where all of `conditions` hold, and keeps every column. Use [`alias`](Self::alias) on frames whose
    /// columns have the same names.
    pub fn join_on(self, right: Self, how: JoinType, conditions: impl IntoIterator<Item = Expr>) -> Result<Self> {
        let kind = match how {
            JoinType::Inner => Kind::Inner,
            JoinType::Left => Kind::Left,
            JoinType::Right => Kind::Right,
            JoinType::Full => Kind::Full,
            JoinType::Semi => Kind::LeftSemi,
            JoinType::Anti => Kind::LeftAnti,
        };
        // Frames that share a column's name have no joint schema, and the join will say so if that matters.
        let both = self.inner.schema().join(right.inner.schema()).unwrap_or_else(|_| DFSchema::empty());
        let conditions = self.session.resolved(conditions, &both)?;
        self.then(|inner| inner.join_on(right.inner, kind, conditions))
    }
}
