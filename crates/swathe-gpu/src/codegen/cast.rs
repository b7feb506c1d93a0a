//! Casts, which round as Arrow's do. Where Arrow's might give an error, the kernel reports a fault.

use datafusion::arrow::datatypes::DataType;

use super::arithmetic::{low_word, scaled};
use super::value::{Generated, Value, power_of_ten};
use super::writer::Writer;
use crate::support::ValueKind::{self, Boolean, Date, Decimal, Float, Integer, Text, Ticks, Timestamp};

impl Writer {
    /// With `null_on_error`, as for `TRY_CAST`, a value that does not fit becomes NULL and is no fault.
    pub fn cast(&mut self, value: &Value, to: &DataType, null_on_error: bool) -> Generated {
        let kind = ValueKind::of(to)?;
        let cuda = kind.cuda();
        let from_scale = if let Decimal { scale, .. } = value.kind { scale } else { 0 };
        let to_scale = if let Decimal { scale, .. } = kind { scale } else { 0 };
        if let (Integer { .. } | Decimal { .. }, Integer { .. } | Decimal { .. }) = (value.kind, kind)
            && let Some(digits) = to_scale.checked_sub(from_scale)
            && let Some(range) = value.range.and_then(|range| range.scaled(digits)).filter(|range| range.fits(kind))
        {
            let code = format!("(i64){}", low_word(value, digits));
            return Ok(self.define(kind, code, &value.valid)?.within(Some(range)));
        }
        match (value.kind, kind) {
            (Text, Text) | (Boolean, Boolean) => Ok(value.clone()),
            (Timestamp { .. } | Ticks { bytes: 8 }, ValueKind::LONG) => self.define(kind, value, &value.valid),
            (Text, _) => self.parsed(value, kind, null_on_error, false),
            (_, Text) => self.printed(value),
            (Boolean, Integer { .. } | Float { .. }) | (Integer { .. } | Float { .. }, Float { .. }) => {
                Ok(self.define(kind, value, &value.valid)?.within(value.range))
            }
            (Date | Timestamp { .. }, Date | Timestamp { .. }) if !null_on_error => self.cast_time(value, kind),
            (Date, Integer { bytes: 4.., signed: true }) | (Integer { bytes: 4, signed: true }, Date) => {
                Ok(self.define(kind, value, &value.valid)?.within(value.range))
            }
            (Integer { .. } | Float { .. }, Boolean) => self.define(kind, format!("{value} != 0"), &value.valid),
            (Integer { .. } | Decimal { .. }, Integer { .. }) => {
                let unit = power_of_ten(from_scale)?;
                self.checked(value, kind, null_on_error, |bad| format!("narrow<{cuda}>((i128){value} / {unit}, {bad})"))
            }
            (Float { .. }, Integer { .. }) => self
                .checked(value, kind, null_on_error, |bad| format!("narrow<{cuda}>(truncated({value}, {bad}), {bad})")),
            (Decimal { .. }, Float { .. }) => {
                let unit = self.float_unit(from_scale);
                let convert = if value.range.is_some() { "(double)(i64)" } else { "to_double" };
                self.define(kind, format!("{convert}({value}) / {unit}"), &value.valid)
            }
            (Float { .. }, Decimal { precision, scale }) => {
                let (unit, bound) = (self.float_unit(scale), power_of_ten(precision)?);
                self.checked(value, kind, null_on_error, |bad| {
                    format!("below(truncated(round({unit} * {value}), {bad}), {bound}, {bad})")
                })
            }
            (Integer { .. } | Decimal { .. }, Decimal { precision, scale }) if scale >= from_scale => {
                let (wider, bound) = (scaled(value, scale - from_scale)?, power_of_ten(precision)?);
                self.checked(value, kind, null_on_error, |bad| format!("below({}, {bound}, {bad})", wider(bad)))
            }
            (Decimal { .. }, Decimal { precision, scale }) => {
                let (unit, bound) = (power_of_ten(from_scale - scale)?, power_of_ten(precision)?);
                self.checked(value, kind, null_on_error, |bad| {
                    format!("below(rounded_quotient({value}, {unit}), {bound}, {bad})")
                })
            }
            _ => Err(format!("this cast to {to} has no GPU kernel")),
        }
    }

    pub fn checked(
        &mut self,
        from: &Value,
        kind: ValueKind,
        null_on_error: bool,
        code: impl FnOnce(&str) -> String,
    ) -> Generated {
        if !null_on_error {
            return self.define_fallible(kind, code, &from.valid);
        }
        let (value, bad) = self.define_flagged(kind, code, &from.valid)?;
        self.define(kind, &value, format!("{} && !{bad}", value.valid))
    }

    /// Ten to the power of `scale`, computed on the host as Arrow computes it.
    fn float_unit(&mut self, scale: u8) -> String {
        self.constant(Float { bytes: 8 }, 10_f64.powi(scale.into()).to_bits().into())
    }
}
