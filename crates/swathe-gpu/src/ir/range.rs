//! Bounds on integers, dates and scaled decimals. They choose narrow arithmetic, dense arrays and short sort keys.

use datafusion::logical_expr::Operator;

use crate::support::ValueKind;

/// Every value that is not NULL lies in it. Both ends are included.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ValueRange {
    pub least: i128,
    pub most: i128,
}

impl ValueRange {
    pub const LONG: Self = Self::new(i64::MIN as i128, i64::MAX as i128);

    pub const fn new(least: i128, most: i128) -> Self {
        Self { least, most }
    }

    /// All that a kernel's variable can hold. `None` for floats, text and decimals.
    pub fn of_kind(kind: ValueKind) -> Option<Self> {
        let bits = 8 * kind.bytes();
        match kind {
            ValueKind::Float { .. } | ValueKind::Text | ValueKind::Decimal { .. } => None,
            ValueKind::Boolean => Some(Self::new(0, 1)),
            ValueKind::Integer { signed: false, .. } => Some(Self::new(0, (1 << bits) - 1)),
            _ => Some(Self::new(-1 << (bits - 1), (1 << (bits - 1)) - 1)),
        }
    }

    /// Whether its values are all values of `kind`. A decimal's must also fit in 64 bits.
    pub fn fits(self, kind: ValueKind) -> bool {
        match kind {
            ValueKind::Decimal { precision, .. } => {
                Self::LONG.contains(self) && self.magnitude() < 10_u128.pow(precision.into())
            }
            _ => Self::of_kind(kind).is_some_and(|all| all.contains(self)),
        }
    }

    pub fn contains(self, other: Self) -> bool {
        self.least <= other.least && other.most <= self.most
    }

    pub fn union(a: Option<Self>, b: Option<Self>) -> Option<Self> {
        Some(Self::new(a?.least.min(b?.least), a?.most.max(b?.most)))
    }

    /// The distance between its ends.
    pub fn span(self) -> u128 {
        self.most.abs_diff(self.least)
    }

    pub fn magnitude(self) -> u128 {
        self.least.unsigned_abs().max(self.most.unsigned_abs())
    }

    /// The bytes of the narrowest unsigned integer that holds `value`, or 8 if none does.
    pub fn bytes_for(value: u128) -> usize {
        [1, 2, 4].into_iter().find(|bytes| value >> (8 * bytes) == 0).unwrap_or(8)
    }

    /// With `digits` more decimal places.
    pub fn scaled(self, digits: u8) -> Option<Self> {
        let factor = 10_i128.checked_pow(digits.into())?;
        self.apply(Operator::Multiply, Self::new(factor, factor))
    }

    /// The exact results of `operator`, where they are defined. `None` if they may not fit in 128 bits.
    pub fn apply(self, operator: Operator, other: Self) -> Option<Self> {
        let exact = match operator {
            Operator::Plus => i128::checked_add,
            Operator::Minus => i128::checked_sub,
            Operator::Multiply => i128::checked_mul,
            Operator::Divide if other.least > 0 || other.most < 0 => i128::checked_div,
            Operator::Modulo => {
                let most = i128::try_from(other.magnitude().checked_sub(1)?).ok()?;
                return Some(Self::new(self.least.clamp(-most, 0), self.most.clamp(0, most)));
            }
            _ => return None,
        };
        let corner = |a, b| exact(a, b).map(|result| Self::new(result, result));
        let edge = |a| Self::union(corner(a, other.least), corner(a, other.most));
        Self::union(edge(self.least), edge(self.most))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_result_lies_in_the_range() {
        let ranges: Vec<_> =
            (-4..=4).flat_map(|least| (least..=4).map(move |most| ValueRange::new(least, most))).collect();
        let operators = [
            (Operator::Plus, i128::checked_add as fn(i128, i128) -> _),
            (Operator::Minus, i128::checked_sub),
            (Operator::Multiply, i128::checked_mul),
            (Operator::Divide, i128::checked_div),
            (Operator::Modulo, i128::checked_rem),
        ];
        for (a, b) in ranges.iter().flat_map(|a| ranges.iter().map(move |b| (*a, *b))) {
            for (operator, exact) in operators {
                let Some(range) = a.apply(operator, b) else { continue };
                let mut results = (a.least..=a.most).flat_map(|x| (b.least..=b.most).filter_map(move |y| exact(x, y)));
                assert!(results.all(|result| (range.least..=range.most).contains(&result)), "{a:?} {operator} {b:?}");
            }
        }
        assert_eq!(ValueRange::new(0, 99).apply(Operator::Modulo, ValueRange::new(7, 7)), Some(ValueRange::new(0, 6)));
        assert_eq!(ValueRange::LONG.scaled(20), None);
    }

    #[test]
    fn a_decimal_fits_its_digits_and_64_bits() {
        let fits = |most, precision| ValueRange::new(0, most).fits(ValueKind::Decimal { precision, scale: 2 });
        assert_eq!([fits(999, 3), fits(1000, 3), fits(1 << 62, 38), fits(1 << 63, 38)], [true, false, true, false]);
    }
}
