//! The steps from some node to the sink above it.

use std::collections::BTreeSet;
use std::ops::Range;

use super::bound_kernel::{BoundKernel, Offer};
use super::sink::{Sink, SinkProgress};
use crate::codegen::{Origin, Step, generate_trial};
use crate::cuda::Stream;
use crate::data::{BuildSide, Source};
use crate::error::{GpuError, GpuResult};

/// The columns of an input that a pipeline may read.
#[derive(Default)]
pub(super) struct InputColumns {
    pub read: BTreeSet<usize>,
    /// Those of them that must come with a dictionary.
    pub coded: BTreeSet<usize>,
}

#[derive(Clone, Default)]
pub(super) struct Pipeline<'a> {
    steps: Vec<Step<'a>>,
    /// One for each probe among the steps.
    pub builds: Vec<BuildSide>,
    /// Whether the sink gets rows from elsewhere too, or its table may be copied to another device.
    pub shares_sink: bool,
}

impl<'a> Pipeline<'a> {
    /// The same, with `step` first.
    pub fn after(&self, step: Step<'a>, build: Option<BuildSide>) -> Self {
        let builds = build.into_iter().chain(self.builds.iter().cloned()).collect();
        Self { steps: [&[step], &self.steps[..]].concat(), builds, shares_sink: self.shares_sink }
    }

    pub fn sharing_sink(&self) -> Self {
        Self { shares_sink: true, ..self.clone() }
    }

    /// Whether several devices can run it, which they cannot if it sets marks.
    pub fn can_be_shared(&self) -> bool {
        self.builds.iter().all(|build| build.marks().is_none())
    }

    /// With copies of its build sides on the device of `stream`.
    pub fn copy_to(&self, stream: &Stream) -> GpuResult<Self> {
        let builds = self.builds.iter().map(|build| build.copy_to(stream)).collect::<GpuResult<_>>()?;
        Ok(Self { builds, ..self.clone() })
    }

    pub fn steps(&self) -> &[Step<'a>] {
        &self.steps
    }

    pub fn input_columns(&self, input: Origin, sink: &impl Sink) -> GpuResult<InputColumns> {
        let mut columns = InputColumns::default();
        for target in sink.targets(Offer { source: &Source::default(), is_all: false, free_memory: 0 }) {
            let trial = generate_trial(input, &self.steps, target).map_err(GpuError::Unsupported)?;
            columns.read.extend(trial.input_columns);
            columns.coded.extend(trial.needed_dictionaries.keys());
        }
        Ok(columns)
    }

    pub fn push_all(&self, stream: &Stream, origin: Origin, source: &Source, sink: &mut impl Sink) -> GpuResult {
        self.push_rows(stream, (origin, source), &mut source.rows.clone(), sink)
    }

    /// Advances `rows` as the sink takes them, so that after an error they are the ones that remain.
    pub fn push_rows(
        &self,
        stream: &Stream,
        (origin, source): (Origin, &Source),
        rows: &mut Range<usize>,
        sink: &mut impl Sink,
    ) -> GpuResult {
        if rows.start == rows.end {
            return Ok(());
        }
        let offer =
            Offer { source, is_all: source.is_whole && !self.shares_sink, free_memory: stream.gpu.free_memory() };
        let bind = |target| BoundKernel::new(stream, (origin, offer), &self.steps, &self.builds, target);
        let (calls, mut size) = (sink.targets(offer).into_iter().map(bind).collect::<GpuResult<Vec<_>>>()?, rows.len());
        while rows.start < rows.end {
            let part = rows.start..rows.end.min(rows.start + size);
            match sink.take(stream, &calls, part.clone())? {
                // One very frequent key must not keep the parts small.
                SinkProgress::All => (rows.start, size) = (part.end, size + size.div_ceil(4)),
                SinkProgress::RetryInParts(parts) => size = part.len().div_ceil(parts),
            }
        }
        Ok(())
    }
}
