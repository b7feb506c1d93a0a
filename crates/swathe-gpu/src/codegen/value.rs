//! A value of a row function, and code that takes one apart.

use std::fmt::{self, Display};
use std::sync::Arc;

use crate::cuda::Dictionary;
use crate::ir::ValueRange;
use crate::support::{Unsupported, ValueKind};

pub(super) type Generated = Result<Value, Unsupported>;

/// It displays as its code, which is mostly the name of a variable.
#[derive(Clone)]
pub(super) struct Value {
    pub kind: ValueKind,
    pub code: String,
    /// The condition that the value is not NULL. It is `true` or a name.
    pub valid: String,
    /// It holds even for a row that has reported a fault. A decimal has one only if it fits in 64 bits.
    pub range: Option<ValueRange>,
    /// For text from a dictionary: that, and the name of its position there.
    pub coded: Option<(Arc<Dictionary>, String)>,
}

impl Value {
    /// Narrows its range to `range`, if that is known and fits its type.
    pub fn within(self, range: Option<ValueRange>) -> Self {
        Self { range: range.filter(|range| range.fits(self.kind)).or(self.range), ..self }
    }

    pub fn is_nullable(&self) -> bool {
        self.valid != "true"
    }

    pub fn is_true(&self) -> String {
        format!("({} && {self})", self.valid)
    }

    pub fn is_false(&self) -> String {
        format!("({} && !{self})", self.valid)
    }

    pub fn or_zero(&self) -> String {
        format!("({} ? {self} : ({})0)", self.valid, self.kind.cuda())
    }

    /// Code for a 64-bit unsigned integer that sorts as the value does. The value must fit in 64 bits.
    pub fn order_key(&self) -> String {
        match self.kind {
            ValueKind::Boolean | ValueKind::Integer { signed: false, .. } => format!("(u64){self}"),
            ValueKind::Float { .. } => format!("float_order_key({self})"),
            _ => format!("signed_order_key((i64){self})"),
        }
    }

    /// Code for 128 bits that are the same for equal values, except for long text. They are zero for NULL.
    pub fn bits(&self) -> String {
        match self.kind {
            ValueKind::Float { bytes: 4 } => format!("(i128)__float_as_uint(float_key({}))", self.or_zero()),
            ValueKind::Float { .. } => format!("(i128)bits_of(float_key({}))", self.or_zero()),
            _ => format!("(i128){}", self.or_zero()),
        }
    }
}

impl Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.code)
    }
}

/// The condition that none of `values` is NULL.
pub(super) fn all_valid<'a>(values: impl IntoIterator<Item = &'a Value>) -> String {
    let nullable: Vec<_> = values.into_iter().map(|value| &*value.valid).filter(|&valid| valid != "true").collect();
    if nullable.is_empty() { "true".into() } else { nullable.join(" && ") }
}

/// The hash of `keys`, as code.
pub(super) fn hash(keys: &[Value]) -> String {
    keys.iter().fold("1".into(), |hash, key| match key.kind {
        ValueKind::Text => format!("mix_text({hash}, {})", key.or_zero()),
        ValueKind::Decimal { .. } => format!("mix(mix({hash}, (u64){0}), (u64)({0} >> 64))", key.bits()),
        _ => format!("mix({hash}, (u64){})", key.bits()),
    })
}

/// The value of `kind` that [`Value::bits`] put into these words.
pub(super) fn from_words(kind: ValueKind, low: &str, high: &str) -> String {
    match kind {
        ValueKind::Float { bytes: 4 } => format!("__uint_as_float((u32){low})"),
        ValueKind::Float { .. } => format!("as_double({low})"),
        ValueKind::Decimal { .. } | ValueKind::Text => format!("({})wide({low}, {high})", kind.cuda()),
        _ => format!("({}){low}", kind.cuda()),
    }
}

/// Ten to the power of `digits`, which comes from a type and so may stand in the source.
pub(super) fn power_of_ten(digits: u8) -> Result<String, Unsupported> {
    let power = 10_i128.checked_pow(digits.into()).ok_or("a decimal needs more than 38 digits")?;
    Ok(format!("(i128)wide({}ULL, {}ULL)", power as u64, power >> 64))
}
