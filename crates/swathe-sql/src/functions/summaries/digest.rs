//! A t-digest (Dunning and Ertl, "Computing Extremely Accurate Quantiles Using t-Digests", 2019), as a list of means and
//! weights in turn. Up to a few hundred values it keeps every one. DataFusion's is far off for so few.

use datafusion::arrow::array::ArrayRef;
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use datafusion::logical_expr::Accumulator;
use swathe_core::builtin::Builtin;

use super::{Summary, as_list, at_share, doubles, each_list, list_of_doubles, of_numbers, takes_list_and_share};
use crate::functions::rowwise::builtin;

/// A centroid in the middle holds at most the total weight divided by this, and those nearer the ends less.
const COMPRESSION: f64 = 250.0;
/// Centroids are merged once there are this many.
const BUFFER: usize = 1 << 14;

pub(super) const DIGEST: Summary = Summary {
    name: "t_digest",
    result: |kind| of_numbers(kind, list_of_doubles()),
    start: |_| Ok(Box::new(Digest::default())),
};

/// Interpolates between the centres of centroids.
pub(super) const QUANTILE: Builtin = builtin!("digest_quantile", takes_list_and_share, |arguments, _| {
    at_share(arguments, |digest, share| {
        let (centroids, wanted) = with_rank(digest, share);
        let (mut passed, mut previous) = (0.0, None);
        for &[mean, weight] in centroids {
            let centre = passed + weight / 2.0;
            match previous {
                _ if centre < wanted => (passed, previous) = (passed + weight, Some((mean, centre))),
                Some((low, from)) if low != mean => return low + (mean - low) * (wanted - from) / (centre - from),
                _ => return mean,
            }
        }
        previous.map_or(f64::NAN, |(greatest, _)| greatest)
    })
});

/// The mean of the centroid that has the wanted rank.
pub(super) const VALUE: Builtin = builtin!("digest_value", takes_list_and_share, |arguments, _| {
    at_share(arguments, |digest, share| {
        let (centroids, mut wanted) = with_rank(digest, share);
        let found = centroids.iter().find(|[_, weight]| {
            wanted -= weight;
            wanted <= 1e-9
        });
        found.or(centroids.last()).map_or(f64::NAN, |[mean, _]| *mean)
    })
});

fn with_rank(digest: &[f64], share: f64) -> (&[[f64; 2]], f64) {
    let centroids = digest.as_chunks().0;
    (centroids, share * centroids.iter().map(|[_, weight]| weight).sum::<f64>())
}

#[derive(Debug, Default)]
struct Digest(Vec<[f64; 2]>);

impl Digest {
    fn add(&mut self, centroids: impl Iterator<Item = [f64; 2]>) {
        self.0.extend(centroids);
        if self.0.len() >= BUFFER {
            self.compress();
        }
    }

    fn compress(&mut self) {
        self.0.sort_unstable_by(|a, b| a[0].total_cmp(&b[0]));
        let (total, mut passed) = (self.0.iter().map(|[_, weight]| weight).sum::<f64>(), 0.0);
        self.0.dedup_by(|[mean, weight], kept| {
            let both = kept[1] + *weight;
            let share = (passed + both / 2.0) / total;
            let fits = both <= 4.0 * total * share * (1.0 - share) / COMPRESSION;
            match fits {
                true => *kept = [kept[0] + (*mean - kept[0]) * (*weight / both), both],
                false => passed += kept[1],
            }
            fits
        });
    }
}

impl Accumulator for Digest {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.add(doubles(&values[0])?.iter().flatten().filter(|value| value.is_finite()).map(|value| [value, 1.0]));
        Ok(())
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        each_list(&states[0])?
            .iter()
            .flatten()
            .for_each(|digest| self.add(digest.values().as_chunks().0.iter().copied()));
        Ok(())
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        self.compress();
        Ok(as_list(self.0.concat()))
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok(vec![self.evaluate()?])
    }

    fn size(&self) -> usize {
        size_of::<Self>() + self.0.capacity() * size_of::<[f64; 2]>()
    }
}
