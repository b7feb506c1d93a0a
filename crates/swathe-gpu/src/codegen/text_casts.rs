//! Casts from text, over `kernels/parsing.cu`, and casts to it.

use super::value::{Generated, Value, power_of_ten};
use super::writer::Writer;
use crate::kernel_sources::kernel_sources;
use crate::support::ValueKind;

impl Writer {
    /// If `may_lack_seconds`, a timestamp may end with its minutes.
    pub fn parsed(&mut self, text: &Value, kind: ValueKind, null_on_error: bool, may_lack_seconds: bool) -> Generated {
        let call = match kind {
            ValueKind::Boolean => format!("parse_boolean({text}"),
            ValueKind::Integer { .. } => format!("parse_integer<{}>({text}", kind.cuda()),
            ValueKind::Float { .. } => format!("parse_{}({text}", kind.cuda()),
            ValueKind::Decimal { precision, scale } => {
                format!("parse_decimal({text}, {scale}, {}", power_of_ten(precision)?)
            }
            ValueKind::Date => format!("parse_date({text}"),
            ValueKind::Timestamp { per_second, zoned: false } => {
                format!("parse_timestamp({text}, {}, {may_lack_seconds}", 1_000_000_000 / per_second)
            }
            _ => return Err("this cast from text has no GPU kernel".into()),
        };
        self.uses(&kernel_sources().strings);
        self.uses(&kernel_sources().parsing);
        let unsure = self.define(ValueKind::Boolean, false, true)?;
        let value = self.checked(text, kind, null_on_error, |bad| format!("{call}, {bad}, {unsure})"))?;
        self.fail_if(format!("{} && {unsure}", text.valid));
        Ok(value)
    }

    pub fn printed(&mut self, value: &Value) -> Generated {
        let write = match value.kind {
            ValueKind::Boolean => format!("write_boolean(out, {value});"),
            ValueKind::Integer { .. } => format!("out.number({value}, 1, 0);"),
            ValueKind::Decimal { scale, .. } => format!("out.number({value}, {}, {scale});", scale + 1),
            ValueKind::Date => return self.written(|bad| format!("write_date(out, {value}, {bad});"), &value.valid),
            _ => return Err("this cast to text has no GPU kernel".into()),
        };
        self.written(|_| write, &value.valid)
    }
}
