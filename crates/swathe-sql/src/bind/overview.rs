//! DESCRIBE and SUMMARIZE, which give a row for each column of a table.

use datafusion::arrow::datatypes::DataType;
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, lit};
use swathe_core::casts::plain_type;
use swathe_core::type_names::sql_name;

use super::grouping::Groups;
use super::items::Item;
use super::scope::{Block, Clause, NamedColumn, Scope};
use super::{Binder, Relation};

type Applies = fn(&DataType) -> bool;

/// Each statistic's name, the types that have it, and its SQL over the column `a`.
const STATISTICS: [(&str, Applies, &str); 10] = [
    ("min", |kind| !kind.is_nested(), "CAST(min(a) AS VARCHAR)"),
    ("max", |kind| !kind.is_nested(), "CAST(max(a) AS VARCHAR)"),
    ("approx_unique", |_| true, "approx_count_distinct(a)"),
    ("avg", DataType::is_numeric, "CAST(avg(CAST(a AS DOUBLE)) AS VARCHAR)"),
    ("std", DataType::is_numeric, "CAST(stddev(CAST(a AS DOUBLE)) AS VARCHAR)"),
    ("q25", DataType::is_numeric, "CAST(approx_quantile(a, 0.25) AS VARCHAR)"),
    ("q50", DataType::is_numeric, "CAST(approx_quantile(a, 0.5) AS VARCHAR)"),
    ("q75", DataType::is_numeric, "CAST(approx_quantile(a, 0.75) AS VARCHAR)"),
    ("count", |_| true, "count(*)"),
    ("null_percentage", |_| true, "CAST(100.0 * (count(*) - count(a)) / nullif(count(*), 0) AS DECIMAL(9, 2))"),
];

/// The same for times. Their statistics are those of their microseconds.
fn for_times(name: &str, kind: &DataType) -> Option<String> {
    let microseconds = match name {
        "min" | "max" => format!("{name}(epoch_us(a))"),
        "avg" => "avg(CAST(epoch_us(a) AS DOUBLE))".into(),
        _ => format!("approx_quantile(epoch_us(a), 0.{})", name.strip_prefix('q')?),
    };
    let time = match kind {
        DataType::Timestamp(_, Some(_)) => {
            format!("CAST(timezone('UTC', timestamp_micros({microseconds})) AS TIMESTAMPTZ)")
        }
        DataType::Timestamp(..) => format!("timestamp_micros({microseconds})"),
        DataType::Date32 | DataType::Date64 => format!("date(timestamp_micros({microseconds}))"),
        _ => return None,
    };
    Some(format!("replace(CAST({time} AS VARCHAR), 'T', ' ')"))
}

impl Binder<'_> {
    pub(super) fn describe(&mut self, Relation { plan, scope }: &Relation) -> Result<Relation> {
        let row = |named: &NamedColumn| {
            let field = plan.schema().qualified_field_from_column(&named.column)?.1;
            Ok([named.name.as_str(), &sql_name(field.data_type()), if field.is_nullable() { "YES" } else { "NO" }]
                .map(lit)
                .to_vec())
        };
        let rows = scope.0.iter().map(row).collect::<Result<_>>()?;
        let column = |name| NamedColumn::new(None, name, self.columns.add_typed(name, DataType::Utf8));
        let scope = Scope(["column_name", "data_type", "is_nullable"].map(column).into());
        Ok(Relation { plan: self.columns.values(&scope.columns(), rows)?, scope })
    }

    /// One aggregation gives a list of each statistic, and those are unnested side by side.
    pub(super) fn summarize(&mut self, Relation { plan, scope }: Relation) -> Result<Relation> {
        self.within(Block::new(scope.clone(), Clause::Select), |binder| {
            let values = Vec::from_iter(scope.columns().into_iter().map(Expr::from));
            let types = values.iter().map(|value| binder.columns.type_of(value)).collect::<Result<Vec<_>>>()?;
            let mut lists = vec![
                ("column_name", scope.0.iter().map(|named| lit(&named.name)).collect()),
                ("column_type", types.iter().map(|kind| lit(sql_name(kind))).collect()),
            ];
            for (name, applies, template) in STATISTICS {
                let statistic = |(value, kind): (&Expr, &DataType)| match for_times(name, plain_type(kind)) {
                    Some(template) => binder.sql(&template, [value.clone()]),
                    None if kind.is_nested() && name == "approx_unique" => {
                        binder.sql("approx_count_distinct(to_json(a))", [value.clone()])
                    }
                    None => binder.sql(
                        if applies(plain_type(kind)) { template } else { "CAST(NULL AS VARCHAR)" },
                        [value.clone()],
                    ),
                };
                lists.push((name, values.iter().zip(&types).map(statistic).collect::<Result<Vec<_>>>()?));
            }
            let mut items = Vec::new();
            for (name, list) in lists {
                let list = binder.function("make_array", list)?;
                items.push(Item { table: None, name: name.into(), value: binder.unnest(list, false)? });
            }
            let plan =
                binder.aggregate(plan, Groups::default(), items.iter_mut().map(|item| &mut item.value).collect())?;
            binder.table_of(plan, items)
        })
    }
}
