//! Central moments, and products.

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use datafusion::logical_expr::Accumulator;

use super::{Summary, as_list, doubles, each_list, list_of_doubles, of_numbers};

/// A list of the count, the mean, and the sums of the second, third and fourth powers of the distances from it.
pub(super) const MOMENTS: Summary = Summary {
    name: "moments",
    result: |kind| of_numbers(kind, list_of_doubles()),
    start: |_| Ok(Box::new(Moments::default())),
};

pub(super) const PRODUCT: Summary = Summary {
    name: "product",
    result: |kind| of_numbers(kind, DataType::Float64),
    start: |_| Ok(Box::new(Product(None))),
};

#[derive(Debug, Default)]
struct Moments([f64; 5]);

impl Moments {
    /// By the formulas of Pébay, "Formulas for Robust, One-Pass Parallel Computation of Covariances and Arbitrary-Order
    /// Statistical Moments" (2008).
    fn merge(&mut self, [b, mean_b, b2, b3, b4]: [f64; 5]) {
        let [a, mean_a, a2, a3, a4] = self.0;
        let (n, d) = (a + b, (mean_b - mean_a) / (a + b));
        let cross = d * d * n * a * b;
        self.0 = [
            n,
            mean_a + d * b,
            a2 + b2 + cross,
            a3 + b3 + cross * d * (a - b) + 3.0 * d * (a * b2 - b * a2),
            a4 + b4
                + cross * d * d * (a * a - a * b + b * b)
                + 6.0 * d * d * (a * a * b2 + b * b * a2)
                + 4.0 * d * (a * b3 - b * a3),
        ];
    }
}

impl Accumulator for Moments {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        doubles(&values[0])?.iter().flatten().for_each(|value| self.merge([1.0, value, 0.0, 0.0, 0.0]));
        Ok(())
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        for moments in each_list(&states[0])?.iter().flatten().filter_map(|list| list.values().first_chunk()) {
            if self.0[0] == 0.0 { self.0 = *moments } else { self.merge(*moments) }
        }
        Ok(())
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        Ok(as_list(if self.0[0] > 0.0 { self.0.into() } else { Vec::new() }))
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok(vec![self.evaluate()?])
    }

    fn size(&self) -> usize {
        size_of::<Self>()
    }
}

#[derive(Debug)]
struct Product(Option<f64>);

impl Accumulator for Product {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.0 = self.0.into_iter().chain(doubles(&values[0])?.iter().flatten()).reduce(|a, b| a * b);
        Ok(())
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.update_batch(states)
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        Ok(self.0.into())
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok(vec![self.evaluate()?])
    }

    fn size(&self) -> usize {
        size_of::<Self>()
    }
}
