//! Casts that the optimiser must not see through.
//!
//! DataFusion takes a cast to keep its operand's values, order and bounds. It moves the cast to the other side of a
//! comparison, answers `min` from statistics, and skips sorts. That holds for some casts only, so a planner pass turns
//! every other into a call of [`Convert`], about which nothing is assumed.

use std::str::FromStr;
use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::{AsArray, StringArray};
use datafusion::arrow::compute::{CastOptions, cast};
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Int64Type, TimeUnit};
use datafusion::common::format::DEFAULT_FORMAT_OPTIONS;
use datafusion::common::{ScalarValue, internal_err, plan_err};
use datafusion::error::Result;
use datafusion::logical_expr::interval_arithmetic::Interval;
use datafusion::logical_expr::preimage::PreimageResult;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility, lit,
};

use crate::builtin::on_arrays;

/// A cast as a function of a value and the name of a type. The variants differ in a value that does not fit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Convert {
    /// It is an error, as with CAST.
    Strict,
    /// It becomes NULL, as with TRY_CAST.
    Try,
    /// A timestamp or duration becomes the least or greatest of a finer unit, and so still compares as it should.
    Saturating,
}

impl Convert {
    /// Every variant.
    pub const ALL: [Self; 3] = [Self::Strict, Self::Try, Self::Saturating];

    /// The variant whose function is called `name`.
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|convert| convert.name() == name)
    }

    /// `value` as type `to`.
    pub fn call(self, value: Expr, to: &DataType) -> Expr {
        ScalarUDF::from(self).call(vec![value, lit(to.to_string())])
    }
}

/// Whether timestamps with this zone show the same time as those with none.
pub fn is_utc(zone: Option<&str>) -> bool {
    matches!(zone, None | Some("UTC" | "+00:00"))
}

/// How many of `unit` are in a second.
pub fn per_second(unit: TimeUnit) -> i64 {
    match unit {
        TimeUnit::Second => 1,
        TimeUnit::Millisecond => 1_000,
        TimeUnit::Microsecond => 1_000_000,
        TimeUnit::Nanosecond => 1_000_000_000,
    }
}

/// The type of the values, if `kind` is a dictionary.
pub fn plain_type(kind: &DataType) -> &DataType {
    if let DataType::Dictionary(_, values) = kind { values } else { kind }
}

/// The precision and scale of a decimal of any width.
pub fn decimal_parts(kind: &DataType) -> Option<(u8, i8)> {
    use DataType::{Decimal32, Decimal64, Decimal128, Decimal256};
    match *kind {
        Decimal32(digits, scale) | Decimal64(digits, scale) | Decimal128(digits, scale) | Decimal256(digits, scale) => {
            Some((digits, scale))
        }
        _ => None,
    }
}

/// Whether these are signed integers or decimals of 128 bits, and `to` holds every value of `from` exactly.
pub fn widens(from: &DataType, to: &DataType) -> bool {
    let digits = |of: &DataType| match *of {
        DataType::Int8 => Some((3, 0)),
        DataType::Int16 => Some((5, 0)),
        DataType::Int32 => Some((10, 0)),
        DataType::Int64 => Some((19, 0)),
        DataType::Decimal128(precision, scale) => Some((i32::from(precision) - i32::from(scale), scale)),
        _ => None,
    };
    let (Some((whole, scale)), Some((to_whole, to_scale))) = (digits(from), digits(to)) else { return false };
    whole <= to_whole && scale <= to_scale && (from.is_integer() || to.is_decimal())
}

/// Whether all that DataFusion assumes of a CAST is true of this one.
pub fn is_transparent(from: &DataType, to: &DataType) -> bool {
    use DataType::{Boolean, Date32, Date64, Null, Timestamp};
    let (from, to) = (plain_type(from), plain_type(to));
    let scale = |kind: &DataType| decimal_parts(kind).map_or(0, |(_, scale)| scale);
    match (from, to) {
        _ if from == to || *from == Null || from.is_nested() || to.is_nested() => true,
        // No comparison is moved across a cast to or from a float, and rounding keeps the order.
        _ if from.is_numeric() && to.is_numeric() => from.is_floating() || to.is_floating() || scale(to) >= scale(from),
        (Boolean, _) => to.is_numeric(),
        (Date32, Date64) => true,
        (Date32, Timestamp(_, zone)) | (Timestamp(_, zone), Date32) => is_utc(zone.as_deref()),
        (Timestamp(unit, zone), Timestamp(to_unit, to_zone)) => {
            unit == to_unit && (zone.is_some() || is_utc(to_zone.as_deref()))
        }
        _ => from.is_string() && to.is_string() || from.is_binary() && to.is_binary(),
    }
}

/// How many ticks of `to` are in one of `from`, if that is all that the cast does.
fn refinement(from: &DataType, to: &DataType) -> Option<i64> {
    let (from, to) = match (from, to) {
        (DataType::Timestamp(from, zone), DataType::Timestamp(to, to_zone))
            if zone.is_some() || is_utc(to_zone.as_deref()) =>
        {
            (from, to)
        }
        (DataType::Duration(from), DataType::Duration(to)) => (from, to),
        _ => return None,
    };
    Some(per_second(*to) / per_second(*from)).filter(|factor| *factor > 0)
}

/// `value` with seconds added to each text such as `2025-03-29 12:00`, which Arrow does not read. `None` if it has none.
fn with_seconds(value: &ColumnarValue) -> Result<Option<ColumnarValue>> {
    const END_OF_MINUTES: usize = "2025-03-29 12:00".len();
    if !plain_type(&value.data_type()).is_string() {
        return Ok(None);
    }
    let lacks_seconds = |text: &str| {
        let bytes = text.as_bytes();
        bytes.get(END_OF_MINUTES - 3) == Some(&b':')
            && text.is_char_boundary(END_OF_MINUTES)
            && bytes.get(END_OF_MINUTES) != Some(&b':')
    };
    let texts = cast(&value.to_array(1)?, &DataType::Utf8View)?;
    if !texts.as_string_view().iter().flatten().any(lacks_seconds) {
        return Ok(None);
    }
    let pad = |text: &str| {
        if lacks_seconds(text) { [&text[..END_OF_MINUTES], &text[END_OF_MINUTES..]].join(":00") } else { text.into() }
    };
    let padded: StringArray = texts.as_string_view().iter().map(|text| text.map(pad)).collect();
    on_arrays(std::slice::from_ref(value), |_| Ok(Arc::new(padded))).map(Some)
}

impl ScalarUDFImpl for Convert {
    fn name(&self) -> &str {
        match self {
            Self::Strict => "convert_to",
            Self::Try => "try_convert_to",
            Self::Saturating => "saturate_to",
        }
    }

    fn signature(&self) -> &Signature {
        static TWO_ARGUMENTS: LazyLock<Signature> = LazyLock::new(|| Signature::any(2, Volatility::Immutable));
        &TWO_ARGUMENTS
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        internal_err!("the type of {} comes with its field", self.name())
    }

    fn return_field_from_args(&self, args: ReturnFieldArgs) -> Result<FieldRef> {
        let Some(to) = args.scalar_arguments.get(1).and_then(|name| (*name)?.try_as_str()?) else {
            return plan_err!("{} takes a value and the name of an Arrow type", self.name());
        };
        let is_nullable = *self == Self::Try || args.arg_fields[0].is_nullable();
        Ok(Arc::new(Field::new(self.name(), DataType::from_str(to)?, is_nullable)))
    }

    fn is_strict(&self) -> bool {
        true
    }

    fn invoke_with_args(&self, args: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let (value, to) = (&args.args[0], args.return_type());
        let padded = matches!(to, DataType::Timestamp(..)).then(|| with_seconds(value)).transpose()?.flatten();
        let value = padded.as_ref().unwrap_or(value);
        match refinement(&value.data_type(), to).filter(|_| *self == Self::Saturating) {
            Some(factor) => on_arrays(&args.args[..1], |values| {
                let ticks = cast(&values[0], &DataType::Int64)?;
                let ticks = ticks.as_primitive::<Int64Type>().unary::<_, Int64Type>(|tick| tick.saturating_mul(factor));
                Ok(cast(&ticks, to)?)
            }),
            None => value
                .cast_to(to, Some(&CastOptions { safe: *self == Self::Try, format_options: DEFAULT_FORMAT_OPTIONS })),
        }
    }

    /// Lets a filter on timestamps of a coarse unit prune files, where its constant is a whole number of that unit.
    fn preimage(&self, args: &[Expr], constant: &Expr, context: &SimplifyContext) -> Result<PreimageResult> {
        let (from, Some(constant)) = (context.get_data_type(&args[0])?, constant.as_literal()) else {
            return Ok(PreimageResult::None);
        };
        let Some(factor) = refinement(&from, &constant.data_type()).filter(|_| *self != Self::Try) else {
            return Ok(PreimageResult::None);
        };
        match constant.cast_to(&DataType::Int64)? {
            ScalarValue::Int64(Some(tick)) if tick % factor == 0 && tick < i64::MAX => {
                let [low, high] = [0, 1].map(|step| ScalarValue::from(tick / factor + step).cast_to(&from));
                Ok(PreimageResult::Range { expr: args[0].clone(), interval: Box::new(Interval::try_new(low?, high?)?) })
            }
            _ => Ok(PreimageResult::None),
        }
    }
}
