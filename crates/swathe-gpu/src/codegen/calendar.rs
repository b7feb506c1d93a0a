//! Dates and timestamps, over `kernels/time.cu`. A value that the CPU's calendar might refuse is a fault.

use datafusion::arrow::datatypes::IntervalMonthDayNano;
use datafusion::logical_expr::Operator;

use super::value::{Generated, Value};
use super::writer::Writer;
use crate::ir::ValueRange;
use crate::support::{Unsupported, ValueKind};

const DAY_SECONDS: i64 = 86_400;
const SECOND_NANOS: i64 = 1_000_000_000;
const DAYS: ValueKind = ValueKind::Integer { bytes: 4, signed: true };

fn ticks_per_day(kind: ValueKind) -> Result<i64, Unsupported> {
    match kind {
        ValueKind::Date => Ok(1),
        ValueKind::Timestamp { per_second, zoned: false } => Ok(per_second * DAY_SECONDS),
        ValueKind::Timestamp { .. } => Err("the calendar of a time zone other than UTC has no GPU kernel".into()),
        _ => Err("only dates and timestamps have a calendar on the GPU".into()),
    }
}

/// Bounds on the year of `time`, which may be one too wide at each end. There are 146,097 days in 400 years.
fn years_of(time: &Value) -> Option<ValueRange> {
    let (range, ticks) = (time.range?, i128::from(ticks_per_day(time.kind).ok()?));
    let year = |time: i128| 1970 + (time.div_euclid(ticks) * 400).div_euclid(146_097);
    let years = ValueRange::new(year(range.least) - 1, year(range.most) + 1);
    // Far enough out, the kernel reports a fault and takes another day.
    (years.magnitude() < 200_000).then_some(years)
}

impl Writer {
    /// The day, and the nanoseconds since it began.
    fn split(&mut self, time: &Value) -> Result<(Value, Value), Unsupported> {
        let ticks = ticks_per_day(time.kind)?;
        let day = |bad: &str| format!("calendar_day(floor_quotient({time}, {ticks}LL), {bad})");
        let day = self.define_fallible(DAYS, day, &time.valid)?;
        let nanos = format!("floor_modulo({time}, {ticks}LL) * {}LL", DAY_SECONDS * SECOND_NANOS / ticks);
        Ok((day, self.define(ValueKind::LONG, nanos, &time.valid)?))
    }

    /// The date or timestamp of `kind` that is `nanos` into `day`.
    fn compose(&mut self, kind: ValueKind, day: &str, nanos: &str, valid: &str) -> Generated {
        let (ticks, cuda) = (ticks_per_day(kind)?, kind.cuda());
        let rest = format!("({nanos}) / {}LL", DAY_SECONDS * SECOND_NANOS / ticks);
        let code = |bad: &str| format!("narrow<{cuda}>((i128)calendar_day({day}, {bad}) * {ticks}LL + {rest}, {bad})");
        self.define_fallible(kind, code, valid)
    }

    pub fn date_part(&mut self, part: &str, time: &Value, kind: ValueKind) -> Generated {
        let (day, nanos) = self.split(time)?;
        let code = match (part.strip_suffix('s').unwrap_or(part), part) {
            ("year", _) => format!("date_of({day}).year"),
            ("month", _) => format!("date_of({day}).month"),
            ("day", _) => format!("date_of({day}).day"),
            ("week", _) => format!("(day_of_year(thursday_of({day})) + 6) / 7"),
            ("hour", _) => format!("{nanos} / 3600000000000LL"),
            ("minute", _) => format!("{nanos} / 60000000000LL % 60"),
            ("second", _) => format!("{nanos} / 1000000000LL % 60"),
            ("millisecond", _) => format!("{nanos} / 1000000 % 60000"),
            ("microsecond", _) => format!("{nanos} / 1000 % 60000000"),
            (_, "quarter" | "qtr") => format!("(date_of({day}).month + 2) / 3"),
            (_, "isoyear") => format!("date_of(thursday_of({day})).year"),
            (_, "doy") => format!("day_of_year({day})"),
            (_, "dow") => format!("(days_since_monday({day}) + 1) % 7"),
            (_, "isodow") => format!("days_since_monday({day}) + 1"),
            (_, "epoch") => match time.kind {
                ValueKind::Timestamp { per_second, .. } => format!("(double){time} / {per_second}.0"),
                _ => format!("(double){time} * {DAY_SECONDS}.0"),
            },
            _ => return Err("this part of a date has no GPU kernel".into()),
        };
        let range = match part {
            "year" | "years" => years_of(time),
            "month" | "months" => Some(ValueRange::new(1, 12)),
            "day" | "days" => Some(ValueRange::new(1, 31)),
            "week" | "weeks" => Some(ValueRange::new(1, 53)),
            "hour" | "hours" => Some(ValueRange::new(0, 23)),
            "minute" | "minutes" => Some(ValueRange::new(0, 59)),
            "quarter" | "qtr" => Some(ValueRange::new(1, 4)),
            "doy" => Some(ValueRange::new(1, 366)),
            "dow" | "isodow" => Some(ValueRange::new(0, 7)),
            _ => None,
        };
        Ok(self.define(kind, code, &time.valid)?.within(range))
    }

    pub fn date_trunc(&mut self, part: &str, time: &Value, kind: ValueKind) -> Generated {
        let (day, nanos) = self.split(time)?;
        let down_to = |unit: i64| (day.to_string(), format!("{nanos} - {nanos} % {unit}LL"));
        let (day, nanos) = match part {
            "year" => (format!("period_start({day}, 12)"), "0".into()),
            "quarter" => (format!("period_start({day}, 3)"), "0".into()),
            "month" => (format!("period_start({day}, 1)"), "0".into()),
            "week" => (format!("{day} - days_since_monday({day})"), "0".into()),
            "day" => (day.to_string(), "0".into()),
            "hour" => down_to(3600 * SECOND_NANOS),
            "minute" => down_to(60 * SECOND_NANOS),
            "second" => down_to(SECOND_NANOS),
            "millisecond" => down_to(1_000_000),
            "microsecond" => down_to(1_000),
            _ => return Err("this part of a date has no GPU kernel".into()),
        };
        // DataFusion goes by way of nanoseconds, which end in 1677 and 2262.
        let in_nanos = ValueKind::Timestamp { per_second: SECOND_NANOS, zoned: false };
        self.cast_time(time, in_nanos)?;
        self.compose(in_nanos, &day, &nanos, &time.valid)?;
        self.compose(kind, &day, &nanos, &time.valid)
    }

    pub fn cast_time(&mut self, time: &Value, kind: ValueKind) -> Generated {
        let (from, to) = (ticks_per_day(time.kind)?, ticks_per_day(kind)?);
        match kind {
            ValueKind::Date => self.split(time).and_then(|(day, _)| self.define(kind, day, &time.valid)),
            // Arrow truncates towards zero here, and so rounds up before 1970.
            _ if from >= to => self.define(kind, format!("{time} / {}LL", from / to), &time.valid),
            _ => self.define_fallible(
                kind,
                |bad| format!("narrow<i64>((i128){time} * {}LL, {bad})", to / from),
                &time.valid,
            ),
        }
    }

    /// Months are added first, then days, then the time.
    pub fn add_interval(&mut self, time: &Value, operator: Operator, interval: IntervalMonthDayNano) -> Generated {
        let tick = DAY_SECONDS * SECOND_NANOS / ticks_per_day(time.kind)?;
        if interval.nanoseconds % tick != 0 {
            return Err("an interval is finer than what it is added to".into());
        }
        let (day, nanos) = self.split(time)?;
        let sign = if operator == Operator::Minus { -1 } else { 1 };
        let (whole_days, rest) =
            (interval.nanoseconds / (DAY_SECONDS * SECOND_NANOS), interval.nanoseconds % (DAY_SECONDS * SECOND_NANOS));
        let [months, days, whole_days, rest] = [interval.months.into(), interval.days.into(), whole_days, rest]
            .map(|amount: i64| self.constant(ValueKind::LONG, (sign * amount) as u128));
        let moved =
            |bad: &str| format!("calendar_day(calendar_day(add_months({day}, {months}), {bad}) + {days}, {bad})");
        let day = self.define_fallible(DAYS, moved, &time.valid)?;
        self.compose(time.kind, &format!("{day} + {whole_days}"), &format!("{nanos} + {rest}"), &time.valid)
    }
}
