//! Divides a pipeline's steps among the sieves, the spread and the row function of `kernels/tiles.cu`.

use datafusion::common::JoinType;

use super::pipeline::{Origin, Step, Target};
use crate::data::BuildSide;
use crate::ir::Join;

/// Each is another function to compile.
const MAX_SIEVES: usize = 3;

/// What a step does to a row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Effect {
    Keeps,
    Filters,
    /// A probe that gives the row once or not at all. It `is_selective` if it is likely to drop many.
    Probes {
        drops: bool,
        is_selective: bool,
    },
    /// A probe whose matches can be dealt out to other threads.
    Spreads,
    /// A probe whose matches one thread has to walk.
    Walks,
}

impl Effect {
    pub fn of_origin(origin: Origin) -> Self {
        match origin {
            Origin::Groups(_, layout) if layout.dense_groups().is_some() => Self::Filters,
            Origin::Marked(join) if join.kind != JoinType::LeftMark => Self::Filters,
            _ => Self::Keeps,
        }
    }

    pub fn of_step(step: Step, build: &BuildSide) -> Self {
        match step {
            Step::Filter(_) => Self::Filters,
            Step::Project(_) => Self::Keeps,
            Step::Probe(join) => Self::of_probe(join, build),
        }
    }

    fn of_probe(join: &Join, build: &BuildSide) -> Self {
        if join.only_marks() || build.index.repeats && join.pads() {
            Self::Walks
        } else if build.index.repeats && !join.only_tests() {
            Self::Spreads
        } else {
            let drops = !join.pads() && join.kind != JoinType::RightMark;
            Self::Probes {
                drops,
                is_selective: drops && (build.is_reduced || join.only_tests() || join.filter.is_some()),
            }
        }
    }
}

/// Steps are counted from the origin, which is step 0.
#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Phases {
    /// For each sieve, the step after its last.
    pub sieves: Vec<usize>,
    pub spread: Option<usize>,
}

impl Phases {
    pub fn new(effects: &[Effect], target: Target) -> Self {
        let many = effects.iter().position(|effect| matches!(effect, Effect::Spreads | Effect::Walks));
        let mut sieves = Vec::new();
        // Since the last sieve: the step after the last that drops rows, and whether one has thinned them out.
        let (mut dropped, mut thinned) = (None, None);
        for (step, &effect) in effects.iter().enumerate().take(many.map_or(usize::MAX, |many| many + 1)) {
            if !matches!(effect, Effect::Keeps | Effect::Filters) && thinned.take().is_some() {
                sieves.extend(dropped.take());
            }
            if let Effect::Filters | Effect::Probes { drops: true, .. } = effect {
                dropped = Some(step + 1);
            }
            if let Effect::Filters | Effect::Probes { is_selective: true, .. } = effect {
                thinned = Some(step);
            }
        }
        // Rows are stored side by side only after a sieve. An aggregation gains by one only if it then has loads to do.
        let has_probed = |step: usize| effects[..=step].iter().any(|effect| matches!(effect, Effect::Probes { .. }));
        if many.is_none() && (matches!(target, Target::Rows(..)) || thinned.is_some_and(has_probed)) {
            sieves.extend(dropped);
        }
        if sieves.len() > MAX_SIEVES {
            sieves.drain(MAX_SIEVES - 1..sieves.len() - 1);
        }
        Self { sieves, spread: many.filter(|&step| effects[step] == Effect::Spreads) }
    }
}

#[cfg(test)]
mod tests {
    use super::Effect::{Filters, Keeps, Spreads, Walks};
    use super::*;
    use crate::codegen::{ExtraColumns, Storage};

    const SELECTIVE: Effect = Effect::Probes { drops: true, is_selective: true };
    const MATCHING: Effect = Effect::Probes { drops: true, is_selective: false };
    const ROWS: Target = Target::Rows(ExtraColumns::None, Storage::Plain);

    #[test]
    fn rows_are_compacted_before_the_probe_that_follows_a_selective_step() {
        for (effects, target, sieves, spread) in [
            (&[Keeps, Filters, Keeps][..], Target::Nothing, &[][..], None),
            (&[Keeps, Filters, Keeps], ROWS, &[2], None),
            (&[Keeps, Filters, Keeps, SELECTIVE, MATCHING, MATCHING], Target::Nothing, &[2, 4], None),
            (&[Keeps, MATCHING, MATCHING, Keeps], ROWS, &[3], None),
            (&[Keeps, SELECTIVE, Spreads, Filters, Spreads], ROWS, &[2], Some(2)),
            (&[Filters, Walks, Filters], ROWS, &[1], None),
            (&[Filters, SELECTIVE, SELECTIVE, SELECTIVE, SELECTIVE], ROWS, &[1, 2, 5], None),
        ] {
            assert_eq!(Phases::new(effects, target), Phases { sieves: sieves.to_vec(), spread }, "{effects:?}");
        }
    }
}
