//! Sums, means and variances of floats over a sliding frame.
//!
//! Subtracting the row that leaves would keep its rounding error, or its NaN, for ever. So nothing is subtracted: the
//! frame is a queue made of two stacks, and each entry of the older one summarises itself and the entries after it.

use std::ops::Range;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, Float64Array};
use datafusion::arrow::datatypes::Float64Type;
use datafusion::common::{ScalarValue, internal_err};
use datafusion::error::Result;
use datafusion::logical_expr::Accumulator;

/// A function of a frame of floats.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Statistic {
    Sum,
    Mean,
    Variance { sample: bool, root: bool },
}

#[derive(Clone, Copy, Debug, Default)]
struct Moments {
    count: f64,
    sum: f64,
    mean: f64,
    /// The sum of squared distances from the mean.
    squares: f64,
}

impl Moments {
    fn of(value: f64) -> Self {
        Self { count: 1.0, sum: value, mean: value, squares: if value.is_finite() { 0.0 } else { f64::NAN } }
    }

    /// Only a variance needs the mean and the squares, which take a division.
    #[inline(always)]
    fn and(self, other: Self, statistic: Statistic) -> Self {
        if !matches!(statistic, Statistic::Variance { .. }) {
            return Self { count: self.count + other.count, sum: self.sum + other.sum, ..self };
        } else if self.count == 0.0 || other.count == 0.0 {
            return if self.count == 0.0 { other } else { self };
        }
        let (count, step) = (self.count + other.count, other.mean - self.mean);
        let share = other.count / count;
        let squares = self.squares + other.squares + step * (step * share) * self.count;
        Self { count, sum: self.sum + other.sum, mean: self.mean + step * share, squares }
    }
}

#[derive(Debug)]
pub(super) struct SlidingFloats {
    statistic: Statistic,
    /// The oldest row is last.
    older: Vec<Moments>,
    newer: Vec<f64>,
    all_newer: Moments,
}

impl SlidingFloats {
    pub fn new(statistic: Statistic) -> Self {
        Self { statistic, older: Vec::new(), newer: Vec::new(), all_newer: Moments::default() }
    }

    #[inline(always)]
    fn push(&mut self, value: f64) {
        self.newer.push(value);
        self.all_newer = self.all_newer.and(Moments::of(value), self.statistic);
    }

    #[inline(always)]
    fn pop(&mut self) {
        if self.older.is_empty() {
            let mut after = Moments::default();
            for value in self.newer.drain(..).rev() {
                after = Moments::of(value).and(after, self.statistic);
                self.older.push(after);
            }
            self.all_newer = Moments::default();
        }
        self.older.pop();
    }

    fn clear(&mut self) {
        self.older.clear();
        self.newer.clear();
        self.all_newer = Moments::default();
    }

    #[inline(always)]
    fn value(&self) -> Option<f64> {
        let older = self.older.last().copied().unwrap_or_default();
        let Moments { count, sum, squares, .. } = older.and(self.all_newer, self.statistic);
        match self.statistic {
            Statistic::Sum => (count > 0.0).then_some(sum),
            Statistic::Mean => (count > 0.0).then(|| sum / count),
            Statistic::Variance { sample, root } => {
                let degrees = count - f64::from(u8::from(sample));
                (degrees > 0.0).then(|| if root { (squares / degrees).sqrt() } else { squares / degrees })
            }
        }
    }
}

impl Statistic {
    /// The statistic of each frame of `values`. Neither end of a frame may come before that of the last one.
    pub fn of_frames(self, values: &Float64Array, frames: &[Range<u32>]) -> Float64Array {
        let (mut queue, mut held) = (SlidingFloats::new(self), 0..0);
        let known = |rows: Range<u32>| rows.map(|row| row as usize).filter(|&row| values.is_valid(row));
        let slide = |frame: &Range<u32>| {
            if frame.start >= held.end {
                queue.clear();
                held = frame.start..frame.start;
            }
            known(held.end..frame.end).for_each(|row| queue.push(values.value(row)));
            known(held.start..frame.start).for_each(|_| queue.pop());
            held = frame.clone();
            queue.value()
        };
        frames.iter().map(slide).collect()
    }
}

impl Accumulator for SlidingFloats {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        values[0].as_primitive::<Float64Type>().iter().flatten().for_each(|value| self.push(value));
        Ok(())
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        (0..values[0].len() - values[0].null_count()).for_each(|_| self.pop());
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        Ok(ScalarValue::Float64(self.value()))
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        internal_err!("a sliding frame has no partial state")
    }

    fn merge_batch(&mut self, _: &[ArrayRef]) -> Result<()> {
        internal_err!("a sliding frame has no partial state")
    }

    fn size(&self) -> usize {
        size_of::<Self>() + self.older.capacity() * size_of::<Moments>() + self.newer.capacity() * size_of::<f64>()
    }
}
