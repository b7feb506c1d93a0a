//! Calls of scalar functions and aggregates.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DECIMAL128_MAX_PRECISION, DataType, TimeUnit};

use datafusion::common::{ScalarValue, internal_err, not_impl_err, plan_err};
use datafusion::error::{DataFusionError, Result};
use datafusion::functions::math::expr_fn::round;
use datafusion::functions_aggregate::first_last::first_value_udaf;
use datafusion::logical_expr::arguments::{ArgumentName, resolve_function_arguments};
use datafusion::logical_expr::expr::{AggregateFunction, NullTreatment};
use datafusion::logical_expr::type_coercion::functions::{UDFCoercionExt, fields_with_udf};
use datafusion::logical_expr::{AggregateUDF, Expr, ExprSchemable, Signature, Volatility, cast, lit, when};
use datafusion::sql::sqlparser::ast::{
    self, DuplicateTreatment, Function, FunctionArg, FunctionArgExpr, FunctionArgumentClause, FunctionArgumentList,
    FunctionArguments, Ident, OrderByExpr,
};
use swathe_core::fail;
use swathe_core::types::{INTERVAL, INTERVAL_LENGTH, meeting_type};

use super::deferred::Deferred;
use super::scope::{Clause, idents};
use super::time::TIMESTAMP;
use super::{Binder, normalised, refuse, stand_in};
use crate::functions::bins::BIN_TIMESTAMP;
use crate::functions::catalog;
use crate::functions::formats::PARSE_TIMESTAMP;

/// Functions whose arguments meet each other, as the results of a CASE do.
const CHOOSERS: [&str; 5] = ["coalesce", "nvl", "greatest", "least", "nullif"];
/// The aggregates that honour DISTINCT, or to which it makes no difference. DataFusion's others would pass over it.
#[rustfmt::skip]
const TAKE_DISTINCT: [&str; 19] = [
    "count", "sum", "avg", "min", "max", "array_agg", "string_agg", "bit_and", "bit_or", "bit_xor", "bool_and", "bool_or",
    "median", "percentile_cont", "var", "var_pop", "stddev", "stddev_pop", "approx_distinct",
];

/// A call, taken apart.
#[derive(Clone)]
pub(super) struct Call<'a> {
    pub name: String,
    /// `None` stands for `*`.
    pub arguments: Vec<(Option<&'a Ident>, Option<&'a ast::Expr>)>,
    pub is_distinct: bool,
    pub order_by: &'a [OrderByExpr],
    pub within_group: &'a [OrderByExpr],
    pub filter: Option<&'a ast::Expr>,
    pub nulls: Option<ast::NullTreatment>,
}

impl<'a> Call<'a> {
    pub fn of(function: &'a Function) -> Result<Self> {
        let Function { name, uses_odbc_syntax: _, parameters, args, filter, null_treatment, over: _, within_group } =
            function;
        refuse([(*parameters != FunctionArguments::None, "a call with two lists of arguments")])?;
        let mut call = Self {
            name: idents(name)?.iter().map(normalised).collect::<Vec<_>>().join("."),
            arguments: Vec::new(),
            is_distinct: false,
            order_by: &[],
            within_group,
            filter: filter.as_deref(),
            nulls: *null_treatment,
        };
        let FunctionArgumentList { duplicate_treatment, args, clauses } = match args {
            FunctionArguments::None => return Ok(call),
            FunctionArguments::Subquery(_) => {
                return not_impl_err!("{name}(SELECT ...); put the subquery in brackets of its own");
            }
            FunctionArguments::List(list) => list,
        };
        call.is_distinct = *duplicate_treatment == Some(DuplicateTreatment::Distinct);
        for clause in clauses {
            match clause {
                FunctionArgumentClause::IgnoreOrRespectNulls(nulls) if call.nulls.is_none() => {
                    call.nulls = Some(*nulls)
                }
                FunctionArgumentClause::OrderBy(keys) if call.order_by.is_empty() => call.order_by = keys,
                other => return not_impl_err!("{other} in a call of {name}"),
            }
        }
        for argument in args {
            call.arguments.push(match argument {
                FunctionArg::Unnamed(FunctionArgExpr::Expr(value)) => (None, Some(value)),
                FunctionArg::Unnamed(FunctionArgExpr::Wildcard) => (None, None),
                FunctionArg::Named { name, arg: FunctionArgExpr::Expr(value), operator: _ }
                | FunctionArg::ExprNamed {
                    name: ast::Expr::Identifier(name),
                    arg: FunctionArgExpr::Expr(value),
                    operator: _,
                } => (Some(name), Some(value)),
                other => return not_impl_err!("{other} as an argument of {name}"),
            });
        }
        Ok(call)
    }

    /// Whether it is `count(*)` or `count()`.
    pub fn counts_rows(&self) -> bool {
        self.name == "count" && matches!(self.arguments[..], [] | [(None, None)]) && !self.is_distinct
    }

    /// Fails if it has anything that only an aggregate takes.
    pub fn check_no_modifiers(&self) -> Result<()> {
        let has_order = !self.order_by.is_empty() || !self.within_group.is_empty();
        match [(self.is_distinct, "DISTINCT"), (has_order, "ORDER BY"), (self.filter.is_some(), "FILTER")]
            .iter()
            .find(|(has, _)| *has)
        {
            Some((_, modifier)) => plan_err!("{} is not an aggregate, so it does not take {modifier}", self.name),
            None => Ok(()),
        }
    }

    /// Fails if it has IGNORE NULLS or RESPECT NULLS, unless the function `takes_it`.
    pub fn check_nulls(&self, takes_it: bool) -> Result<()> {
        match self.nulls {
            Some(nulls) if !takes_it => plan_err!("{} does not take {nulls}", self.name),
            _ => Ok(()),
        }
    }
}

/// The values of `ROW(a, b)`.
pub(super) fn row_arguments(function: &Function) -> Option<Vec<&ast::Expr>> {
    let call = Call::of(function).ok().filter(|call| call.name == "row" && function.over.is_none())?;
    call.check_no_modifiers().and(call.check_nulls(false)).ok()?;
    call.arguments.iter().map(|(name, value)| value.filter(|_| name.is_none())).collect()
}

impl Binder<'_> {
    pub(super) fn call(&mut self, function: &Function) -> Result<Expr> {
        if let FunctionArguments::Subquery(query) = &function.args
            && function.name.to_string().eq_ignore_ascii_case("array")
        {
            return self.list_subquery(query);
        }
        let path = idents(&function.name)?;
        if let ([receiver @ .., _], FunctionArguments::List(_)) = (&path[..], &function.args)
            && let Some(Ok(receiver)) = (!receiver.is_empty()).then(|| self.column(receiver))
        {
            return self.method_call(receiver, function);
        }
        let (call, state) = (Call::of(function)?, self.state);
        if function.over.is_none()
            && let Some(value) = self.lambda_call(&call)?.map_or_else(|| self.form(&call), |value| Ok(Some(value)))?
        {
            return Ok(value);
        }
        if let Some(value) = self.macro_call(&call, function)? {
            return Ok(value);
        }
        if let Some(window) = &function.over {
            return self.window_call(&call, window);
        }
        let scalar = state.scalar_functions().get(&call.name);
        if let Some(aggregate) = state.aggregate_functions().get(&call.name).filter(|_| scalar.is_none()) {
            return self.aggregate_call(&call, aggregate);
        }
        if scalar.is_some() || call.name.starts_with("unnest") || call.name.ends_with("map") {
            call.check_no_modifiers()?;
            call.check_nulls(false)?;
        }
        let mut arguments = self.arguments(&call, scalar.map(|scalar| scalar.signature()))?;
        match call.name.as_str() {
            "unnest" | "unnest_outer" if arguments.len() == 1 => {
                self.unnest(arguments.remove(0), call.name == "unnest_outer")
            }
            "map" | "make_map" => {
                let mut written = function.clone();
                if let FunctionArguments::List(list) = &mut written.args {
                    list.args = (0..arguments.len())
                        .map(|at| FunctionArg::Unnamed(FunctionArgExpr::Expr(stand_in(at))))
                        .collect();
                }
                self.plan_with(ast::Expr::Function(written), arguments)
            }
            // The parser takes a few words, such as `user`, for calls with no brackets.
            _ if scalar.is_none() && function.args == FunctionArguments::None => self.column(&path),
            name if state.window_functions().contains_key(name) => plan_err!("{name} needs OVER (...)"),
            name => self.scalar_call(name, arguments),
        }
    }

    /// `value.f(x)`, which is `f(value, x)`.
    pub(super) fn method_call(&mut self, receiver: Expr, written: &Function) -> Result<Expr> {
        let (mut call, receiver) = (written.clone(), self.placeholder_for(receiver));
        call.name.0.drain(..call.name.0.len().saturating_sub(1));
        if let FunctionArguments::List(list) = &mut call.args {
            list.args.insert(0, FunctionArg::Unnamed(FunctionArgExpr::Expr(receiver)));
        }
        self.call(&call)
    }

    pub(super) fn arguments(&mut self, call: &Call, signature: Option<&Signature>) -> Result<Vec<Expr>> {
        if call.counts_rows() {
            return Ok(vec![lit(1_i64)]);
        }
        let Some(written) = call.arguments.iter().map(|(_, value)| *value).collect::<Option<Vec<_>>>() else {
            return plan_err!("{} does not take *", call.name);
        };
        let meet = CHOOSERS.contains(&call.name.as_str())
            || ["ifnull", "lag", "lead", "if", "iff", "iif"].contains(&call.name.as_str());
        let values = if meet {
            self.operands(&written)?
        } else {
            written.into_iter().map(|value| self.value(value)).collect::<Result<_>>()?
        };
        if call.arguments.iter().all(|(name, _)| name.is_none()) {
            return Ok(values);
        }
        let name = |name: &Ident| ArgumentName { value: name.value.clone(), is_quoted: name.quote_style.is_some() };
        match signature.and_then(|signature| signature.parameter_names.as_ref()) {
            Some(known) => {
                resolve_function_arguments(known, values, call.arguments.iter().map(|(own, _)| own.map(name)).collect())
            }
            None => plan_err!("{} does not take named arguments", call.name),
        }
    }

    pub(super) fn unknown_function<T>(&self, name: &str) -> Result<T> {
        // One slip in a short name, and two in a longer one.
        let known = catalog::documented_names().map(|known| (strsim::damerau_levenshtein(known, name), known));
        let nearest = (name.len() < 100)
            .then(|| known.min())
            .flatten()
            .filter(|(slips, _)| (1..=(name.len() / 4).min(2)).contains(slips));
        match nearest {
            Some((_, nearest)) => fail!(NotFound, "there is no function {name}; the nearest name is {nearest}"),
            None => fail!(NotFound, "there is no function {name}; SHOW FUNCTIONS lists them"),
        }
    }

    pub(super) fn scalar_call(&mut self, written_name: &str, mut arguments: Vec<Expr>) -> Result<Expr> {
        let is_text = arguments
            .first()
            .map(|first| self.columns.type_of(first))
            .transpose()?
            .is_some_and(|kind| !kind.is_numeric());
        let name = if written_name == "to_timestamp" && is_text { "to_timestamp_micros" } else { written_name };
        let Some(function) = self.state.scalar_functions().get(name) else { return self.unknown_function(name) };
        self.volatile_calls += usize::from(function.signature().volatility == Volatility::Volatile);
        if CHOOSERS.contains(&function.name()) {
            let types = arguments.iter().map(|argument| self.columns.type_of(argument)).collect::<Result<Vec<_>>>()?;
            if meeting_type(&types).is_some()
                || types.iter().all(|kind| kind.is_numeric() || kind.is_null())
                    && types.iter().any(DataType::is_numeric)
            {
                arguments = self.unified(arguments, name)?.0;
            }
            // DataFusion makes a CASE of it, which reads all but the last argument twice.
            if let (Some((_, tested)), "coalesce" | "nvl") = (arguments.split_last_mut(), function.name()) {
                for argument in tested {
                    *argument = self.computed_once(std::mem::take(argument))?;
                }
            }
        }
        if !arguments.is_empty() {
            self.time_arguments(function.name(), written_name, &mut arguments)?;
        }
        if let ("array_has" | "array_position" | "array_positions", [list, item, ..]) =
            (function.name(), &mut arguments[..])
        {
            self.make_item_comparable(list, item)?;
        }
        match (function.name(), &mut arguments[..]) {
            // DataFusion's gives a NULL struct whose fields still have their values.
            ("nullif", [value, other]) if self.columns.type_of(value)?.is_nested() => {
                let value = self.computed_once(std::mem::take(value))?;
                return when(value.clone().eq(other.clone()), self.columns.null_like(&value)?).otherwise(value);
            }
            ("to_timestamp_micros", [text]) if is_text => return self.cast(std::mem::take(text), &TIMESTAMP),
            ("to_timestamp_micros", [text, format]) if is_text => {
                return Ok(PARSE_TIMESTAMP.call([text.clone(), format.clone()]));
            }
            // DataFusion's goes by way of nanoseconds.
            ("to_timestamp", [seconds]) => {
                let DataType::Timestamp(_, zone) = self.columns.type_of(&function.call(vec![seconds.clone()]))? else {
                    return internal_err!("to_timestamp gives no timestamp");
                };
                let micros = match self.columns.type_of(seconds)? {
                    whole if whole.is_integer() => cast(seconds.clone(), DataType::Int64) * lit(1_000_000_i64),
                    _ => round(vec![cast(seconds.clone(), DataType::Float64) * lit(1e6)]),
                };
                return Ok(cast(cast(micros, DataType::Int64), DataType::Timestamp(TimeUnit::Microsecond, zone)));
            }
            ("date_bin", [stride, time, origin @ ..]) if origin.len() < 2 => {
                if let kind @ DataType::Timestamp(..) = self.columns.type_of(time)? {
                    let origin = match origin.first() {
                        Some(origin) => self.cast(origin.clone(), &kind)?,
                        None => lit(ScalarValue::TimestampSecond(Some(0), None)),
                    };
                    return Ok(BIN_TIMESTAMP.call([self.cast(stride.clone(), &INTERVAL)?, time.clone(), origin]));
                }
            }
            ("to_date", [text, format]) if is_text => {
                return Ok(cast(PARSE_TIMESTAMP.call([text.clone(), format.clone()]), DataType::Date32));
            }
            // DataFusion would make an IN of it, which is NULL where an item is.
            ("array_has", [list, item])
                if matches!(list, Expr::ScalarFunction(_) | Expr::Literal(..) | Expr::Cast(_)) =>
            {
                let (list, item) =
                    (self.computed_once(std::mem::take(list))?, self.computed_once(std::mem::take(item))?);
                let has = function.call(vec![list.clone(), item.clone()]);
                return when(list.is_not_null().and(item.is_not_null()), has.is_true()).end();
            }
            // DataFusion's gives one row if all of its arguments have no type.
            ("make_array", all)
                if all.iter().any(Expr::any_column_refs)
                    && self.unified(all.to_vec(), name).is_ok_and(|(_, kind)| kind.is_null()) =>
            {
                all.iter_mut().for_each(|item| *item = cast(std::mem::take(item), DataType::Int32));
            }
            _ => {}
        }
        self.check_arguments(written_name, &arguments, function.as_ref())?;
        let call = function.call(arguments);
        Ok(match (function.name(), self.columns.type_of(&call)?) {
            ("now", _) => cast(call, DataType::Timestamp(TimeUnit::Microsecond, Some(self.zone().into()))),
            _ => call,
        })
    }

    /// DataFusion's own error for this lists every signature, and at times calls itself an internal error.
    pub(super) fn check_arguments(&self, name: &str, arguments: &[Expr], function: &impl UDFCoercionExt) -> Result<()> {
        let fields =
            arguments.iter().map(|argument| Ok(argument.to_field(&self.columns)?.1)).collect::<Result<Vec<_>>>()?;
        if arguments.iter().any(|argument| matches!(argument, Expr::Placeholder(_)))
            || fields_with_udf(&fields, function).is_ok()
        {
            return Ok(());
        }
        let types: Vec<_> = fields.iter().map(|field| field.data_type().clone()).collect();
        // A function that checks its own arguments has no signatures to list.
        let advice = match function.coerce_types(&types) {
            Err(DataFusionError::Plan(cause)) => cause,
            _ => format!("SHOW FUNCTIONS LIKE '{name}' lists what it takes"),
        };
        let types: Vec<_> = types.iter().map(DataType::to_string).collect();
        plan_err!("{name} does not take arguments of the types ({}); {advice}", types.join(", "))
    }

    pub(super) fn unnest(&mut self, list: Expr, keeps_empty: bool) -> Result<Expr> {
        use DataType::{FixedSizeList, LargeList, LargeListView, List, ListView, Struct};
        let kind = match self.columns.type_of(&list)? {
            List(item) | LargeList(item) | FixedSizeList(item, _) | ListView(item) | LargeListView(item) => {
                item.data_type().clone()
            }
            whole @ Struct(_) => whole,
            other => return plan_err!("unnest takes a list or a struct, and not a value of type {other}"),
        };
        let name = format!("UNNEST({})", self.columns.default_name(&list)?);
        Ok(self.defer(&name, kind, Deferred::Unnest { list, keeps_empty }))
    }

    /// The arguments of an aggregate, with or without OVER. Those of WITHIN GROUP come first.
    pub(super) fn aggregate_arguments(&mut self, call: &Call, function: &AggregateUDF) -> Result<Vec<Expr>> {
        if call.is_distinct && !TAKE_DISTINCT.contains(&function.name()) {
            return not_impl_err!("DISTINCT in {}", call.name);
        }
        call.check_nulls(function.supports_null_handling_clause())?;
        let mut arguments = self.arguments(call, Some(function.signature()))?;
        if function.name() == "string_agg" && arguments.len() == 1 {
            arguments.push(lit(","));
        }
        if function.name() == "count" && call.is_distinct && arguments.len() > 1 {
            let values = arguments.into_iter().map(|value| self.computed_once(value)).collect::<Result<Vec<_>>>()?;
            let are_known = values.iter().cloned().map(Expr::is_not_null).reduce(Expr::and).unwrap_or_default();
            arguments = vec![when(are_known, self.scalar_call("struct", values)?).end()?];
        }
        let Some(first) = arguments.first_mut() else { return Ok(arguments) };
        let value = std::mem::take(first);
        *first = match (function.name(), self.columns.type_of(&value)?) {
            ("count" | "sum" | "avg" | "min" | "max" | "median", DataType::Null) => cast(value, DataType::Int64),
            ("sum", DataType::Boolean) => cast(value, DataType::Int64),
            ("string_agg", other) if !(other.is_string() || other.is_null()) => {
                self.cast(value, &DataType::Utf8View)?
            }
            ("min" | "max" | "avg", DataType::Interval(_)) => INTERVAL_LENGTH.call([value]),
            // The mean of the middle two may need one more place.
            ("median", DataType::Decimal128(digits, scale)) if digits < DECIMAL128_MAX_PRECISION => {
                cast(value, DataType::Decimal128(digits + 1, scale + 1))
            }
            _ => value,
        };
        Ok(arguments)
    }

    fn aggregate_call(&mut self, call: &Call, function: &Arc<AggregateUDF>) -> Result<Expr> {
        if function.name() == "grouping" {
            call.check_no_modifiers()?;
            let keys = self.arguments(call, None)?;
            let name = self.columns.default_name(&function.call(keys.clone()))?;
            let column = self.columns.add_typed(&name, DataType::Int32);
            let owner = self.owner_of(&keys);
            self.blocks[owner].groupings.push((column.clone(), keys));
            return Ok(column.into());
        }
        let was_inside = std::mem::replace(&mut self.block()?.is_in_aggregate, true);
        let bound = self.aggregate_of(call, function);
        self.block()?.is_in_aggregate = was_inside;
        let (value, is_negated) = bound?;
        let name = match self.columns.default_name(&value)? {
            name if call.counts_rows() => name.replacen("Int64(1)", "*", 1),
            name => name.replacen(function.name(), &call.name, 1),
        };

        // An aggregate of an enclosing query's columns alone belongs to that query.
        let owner = self.owner_of(std::slice::from_ref(&value));
        if let Clause::Plain(place) = self.blocks[owner].clause {
            return plan_err!("{name} is an aggregate, and cannot be used in {place}");
        }
        let inner = self.blocks.split_off(owner + 1);
        let checked = self.check_plain(&value, "another aggregate");
        self.blocks.extend(inner);
        checked?;
        let may_be_known = self.columns.is_taken(&value.schema_name().to_string()) && !value.is_volatile();
        let known =
            may_be_known.then(|| self.blocks[owner].aggregates.iter().find(|(_, known)| *known == value)).flatten();
        let column = match known {
            Some((column, _)) => column.clone(),
            None => {
                let column = self.columns.add_for(&value.schema_name().to_string(), &value)?;
                self.columns.relabel(&column, datafusion::common::Column::new_unqualified(name));
                self.blocks[owner].aggregates.push((column.clone(), value));
                column
            }
        };
        Ok(if is_negated { lit(0.0) - Expr::from(column) } else { column.into() })
    }

    /// The innermost query whose columns `values` read, or else the current one.
    fn owner_of(&self, values: &[Expr]) -> usize {
        if self.blocks.len() == 1 {
            return 0;
        }
        let read = self.columns_behind(values);
        let owner =
            self.blocks.iter().rposition(|block| block.scope.0.iter().any(|named| read.contains(&named.column)));
        owner.unwrap_or(self.blocks.len() - 1)
    }

    /// The aggregate, and whether its result is to be negated.
    fn aggregate_of(&mut self, call: &Call, function: &Arc<AggregateUDF>) -> Result<(Expr, bool)> {
        let mut arguments = self.aggregate_arguments(call, function)?;
        let filter = call.filter.map(|filter| self.condition(filter)).transpose()?;
        if !call.within_group.is_empty() && (!function.supports_within_group_clause() || !call.order_by.is_empty()) {
            return plan_err!("{} does not take WITHIN GROUP; put ORDER BY after its arguments", call.name);
        }
        let mut order =
            self.sort_keys(if call.order_by.is_empty() { call.within_group } else { call.order_by }, Self::value)?;
        let mut is_negated = false;
        if function.supports_within_group_clause() && !order.is_empty() {
            let [key] = &order[..] else { return plan_err!("{} takes one key to order by", call.name) };
            if call.within_group.is_empty() && arguments.len() > 1 && arguments.remove(0) != key.expr {
                return plan_err!("{} can be ordered only by its own argument", call.name);
            }
            arguments.insert(0, key.expr.clone());
            // It finds its values without a sort. Counting from the top is counting from the bottom of their negatives.
            if function.name() == "percentile_cont" {
                is_negated = !order.remove(0).asc;
                if is_negated {
                    arguments[0] = -self.cast(arguments[0].clone(), &DataType::Float64)?;
                }
            }
        }
        self.check_arguments(&call.name, &arguments, function.as_ref())?;
        // DataFusion's aggregates fail on keys that they have no use for, or that repeat.
        let mut seen = Vec::new();
        order.retain(|key| {
            !seen.contains(&key.expr) && {
                seen.push(key.expr.clone());
                true
            }
        });
        let is_summary = TAKE_DISTINCT.contains(&function.name()) && !function.name().ends_with("_agg");
        if is_summary
            || ["corr", "covar", "regr", "approx_median", "histogram", "t_digest", "moments", "product"]
                .iter()
                .any(|family| function.name().starts_with(family))
        {
            order.clear();
        }
        let (function, nulls) = match function.name() {
            "any_value" if !order.is_empty() => (&first_value_udaf(), Some(NullTreatment::IgnoreNulls)),
            _ => (function, call.nulls.map(Into::into)),
        };
        let filter = filter.map(Box::new);
        let call = AggregateFunction::new_udf(Arc::clone(function), arguments, call.is_distinct, filter, order, nulls);
        Ok((Expr::AggregateFunction(call), is_negated))
    }
}
