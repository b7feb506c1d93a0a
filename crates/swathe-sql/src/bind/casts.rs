//! Casts, and bringing several values to one type.

use std::sync::Arc;

use datafusion::arrow::compute::can_cast_types;
use datafusion::arrow::datatypes::{DataType, Field, TimeUnit};
use datafusion::common::{ScalarValue, not_impl_err, plan_err};
use datafusion::error::Result;
use datafusion::functions::core::coalesce;
use datafusion::logical_expr::expr::Placeholder;
use datafusion::logical_expr::{Expr, cast, lit, try_cast, when};
use datafusion::logical_expr_common::type_coercion::binary::{comparison_coercion, type_union_coercion};
use datafusion::sql::sqlparser::ast;
use swathe_core::casts::{is_utc, plain_type};
use swathe_core::types::{make_comparable, meeting_type};

use super::Binder;
use crate::functions::list_text::{IS_LIST_TEXT, LIST_ITEMS};
use crate::functions::text::WHOLE_TEXT;
use crate::functions::zones::{INSTANT_OF, LOCAL_TIME};

/// Whether `value` is text in quotes that holds an integer.
fn is_whole_number(value: &Expr) -> bool {
    value.as_literal().and_then(|text| text.try_as_str()??.parse::<i64>().ok()).is_some()
}

impl Binder<'_> {
    pub(super) fn written_cast(
        &mut self,
        written: &ast::Expr,
        kind: &ast::DataType,
        null_on_error: bool,
    ) -> Result<Expr> {
        let to = self.data_type(kind)?;
        let mut value = self.value_for(written, &to)?;
        match (kind, self.columns.type_of(&value)?.is_string()) {
            (ast::DataType::JSON | ast::DataType::JSONB, false) => return self.sql("to_json(a)", [value]),
            (ast::DataType::JSON | ast::DataType::JSONB, true) if !null_on_error => {
                return self.sql("json(a)", [value]);
            }
            (ast::DataType::JSON | ast::DataType::JSONB, true) => {
                return self.sql("json(CASE WHEN json_valid(a) THEN a END)", [value]);
            }
            (_, true) if to.is_nested() && self.columns.is_json(&value) => {
                let function = if null_on_error { "json_as" } else { "json_cast" };
                return self.function(function, vec![value, lit(ScalarValue::try_new_null(&to)?)]);
            }
            (_, true) if to.is_list() => return self.list_from_text(value, &to, null_on_error),
            (_, true) if to.is_integer() && !is_whole_number(&value) => value = WHOLE_TEXT.call([value]),
            _ => {}
        }
        if let (ast::DataType::Timestamp(None | Some(9), _), DataType::Timestamp(_, zone)) = (kind, &to) {
            match self.columns.type_of(&value)? {
                // A whole number counts seconds.
                from if from.is_integer() => {
                    value = cast(cast(value, DataType::Int64), DataType::Timestamp(TimeUnit::Second, zone.clone()))
                }
                from if from.is_numeric() => {
                    return not_impl_err!("a cast of a fraction to a TIMESTAMP; use to_timestamp");
                }
                _ => {}
            }
        }
        self.convert(value, &to, null_on_error)
    }

    /// Arrow's cast would make a list whose only item is the whole text.
    fn list_from_text(&mut self, text: Expr, to: &DataType, null_on_error: bool) -> Result<Expr> {
        let text = self.computed_once(text)?;
        let text = if null_on_error { when(IS_LIST_TEXT.call([text.clone()]), text).end()? } else { text };
        let mut items = LIST_ITEMS.call([text]);
        if let DataType::List(item) = to
            && item.data_type().is_list()
        {
            items =
                self.each_item(items, |binder, text| binder.list_from_text(text, item.data_type(), null_on_error))?;
        }
        self.convert(items, to, null_on_error)
    }

    /// Gives the items of `list` and `item` one type, in which they are compared as `=` would compare them.
    pub(super) fn make_item_comparable(&self, list: &mut Expr, item: &mut Expr) -> Result<()> {
        let DataType::List(own) = self.columns.type_of(list)? else { return Ok(()) };
        let types = [own.data_type().clone(), self.columns.type_of(item)?];
        if types[0] != types[1]
            && !types.iter().any(|kind| kind.is_nested() || kind.is_null())
            && let Some(common) = meeting_type(&types).or_else(|| comparison_coercion(&types[0], &types[1]))
        {
            *list = self.cast(std::mem::take(list), &DataType::new_list(common.clone(), true))?;
            *item = self.cast(std::mem::take(item), &common)?;
        }
        Ok(())
    }

    pub(super) fn cast(&self, value: Expr, to: &DataType) -> Result<Expr> {
        self.convert(value, to, false)
    }

    /// Between an instant and anything else, the time is that on the clock in the session's zone.
    pub(super) fn convert(&self, value: Expr, to: &DataType, null_on_error: bool) -> Result<Expr> {
        let from = self.columns.type_of(&value)?;
        if let Expr::Placeholder(Placeholder { id, field: None }) = value {
            return Ok(Expr::Placeholder(Placeholder::new_with_field(
                id,
                Some(Arc::new(Field::new("", to.clone(), true))),
            )));
        }
        if from == *to {
            return Ok(value);
        }
        if !(can_cast_types(&from, to) || from.is_nested() && to.is_nested()) {
            return plan_err!("{}, of type {from}, cannot be cast to {to}", self.columns.default_name(&value)?);
        }
        let plainly =
            |value, to: &DataType| if null_on_error { try_cast(value, to.clone()) } else { cast(value, to.clone()) };
        let is_local = |kind: &DataType| {
            kind.is_string()
                || matches!(
                    kind,
                    DataType::Timestamp(_, None)
                        | DataType::Date32
                        | DataType::Date64
                        | DataType::Time32(_)
                        | DataType::Time64(_)
                )
        };
        Ok(match (plain_type(&from), to) {
            (DataType::Timestamp(_, Some(_)), _) if to.is_string() || is_local(to) && is_utc(Some(self.zone())) => {
                plainly(self.in_session_zone(value)?, to)
            }
            (DataType::Timestamp(_, Some(_)), _) if is_local(to) => {
                plainly(LOCAL_TIME.call([value, lit(self.zone())]), to)
            }
            (from, DataType::Timestamp(unit, Some(zone)))
                if is_local(from) && !(is_utc(Some(zone)) && is_utc(Some(self.zone()))) =>
            {
                let instant =
                    INSTANT_OF.call([plainly(value.clone(), &DataType::Timestamp(*unit, None)), lit(self.zone())]);
                // Text may have an offset of its own. Arrow reads that, and any other time that is not ambiguous.
                let parsed = try_cast(value, DataType::Timestamp(*unit, Some(self.zone().into())));
                match from.is_string() {
                    true => coalesce().call(vec![cast(parsed, to.clone()), cast(instant, to.clone())]),
                    false => cast(instant, to.clone()),
                }
            }
            _ => plainly(value, to),
        })
    }

    /// `values` in the one type that holds them all, and that type.
    pub(super) fn unified(&self, values: Vec<Expr>, place: &str) -> Result<(Vec<Expr>, DataType)> {
        let mut types = values.iter().map(|value| self.columns.type_of(value)).collect::<Result<Vec<_>>>()?;
        // Text in quotes takes the type of the numbers beside it.
        if types.iter().any(DataType::is_numeric) {
            let is_quoted =
                |(value, kind): &(&Expr, &mut DataType)| kind.is_string() && matches!(value, Expr::Literal(..));
            values
                .iter()
                .zip(&mut types)
                .filter(is_quoted)
                .filter(|(value, _)| is_whole_number(value))
                .for_each(|(_, kind)| *kind = DataType::Int64);
        }
        types.dedup();
        let widen = |so_far: DataType, next: &DataType| match type_union_coercion(&so_far, next) {
            Some(both) => Ok(both),
            None => plan_err!("{place} has values of the types {so_far} and {next}; cast one of them"),
        };
        let common = match meeting_type(&types) {
            Some(common) => common,
            None => types.iter().try_fold(DataType::Null, widen)?,
        };
        let cast = |value| if common.is_null() { Ok(value) } else { self.cast(value, &common) };
        Ok((values.into_iter().map(cast).collect::<Result<_>>()?, common))
    }

    pub(super) fn make_comparable(&self, values: &mut [Expr]) -> Result<()> {
        self.as_instants(values)?;
        make_comparable(&mut values.iter_mut().collect::<Vec<_>>(), &self.columns)
    }

    /// If any of `values` is an instant, makes the times among them instants too.
    pub(super) fn as_instants(&self, values: &mut [Expr]) -> Result<()> {
        let types = values.iter().map(|value| self.columns.type_of(value)).collect::<Result<Vec<_>>>()?;
        let Some(DataType::Timestamp(finest, zone @ Some(_))) = meeting_type(&types) else { return Ok(()) };
        if is_utc(zone.as_deref()) && is_utc(Some(self.zone())) {
            return Ok(());
        }
        for (value, kind) in values.iter_mut().zip(types) {
            let unit = if let DataType::Timestamp(own, _) = kind { own } else { finest.min(TimeUnit::Microsecond) };
            *value = self.cast(std::mem::take(value), &DataType::Timestamp(unit, zone.clone()))?;
        }
        Ok(())
    }
}
