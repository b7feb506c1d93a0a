//! What placement needs to know of a stage, once the stages that it reads have finished.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::time::{Duration, Instant};

use ballista_core::execution_plans::ShuffleReaderExec;
use ballista_core::serde::scheduler::PartitionLocation;
use datafusion::datasource::physical_plan::FileScanConfig;
use datafusion::datasource::source::DataSourceExec;
use swathe_core::{Device, Plan, operators, partitions};

use crate::job::{FragmentExec, SealedFragment};
use crate::shuffle::{self, BatchShare};

/// Delay scheduling: when a stage over a cached table has started no task for this long, the workers that cache it are
/// taken to be busy, and any worker may run it.
const LOCALITY_WAIT: Duration = Duration::from_secs(3);

pub(super) struct StageProfile {
    /// With its partitions split or merged, and with the workers that hold its input.
    pub plan: Plan,
    /// The stage's attempt and the outputs' epoch for which it was made.
    pub made_for: (usize, usize),
    /// A hash of its operators, by which its speeds are remembered across jobs. `None` if the job uses no GPU, since
    /// devices then make no difference.
    pub signature: Option<u64>,
    /// Whether it has one output partition. It is then one task in one slot, however many input partitions Ballista
    /// counts.
    pub is_one_task: bool,
    pub needs_gpu: bool,
    /// For each partition, the bytes that it reads.
    pub work: Vec<u64>,
    /// For each partition, the worker that holds most of its input.
    pub homes: Vec<Option<String>>,
    pub memory: u64,
    pub shared_memory: u64,
    pub last_start: Instant,
    pub is_cached: bool,
}

/// The fragment below `writer`, and each input that is divided among its tasks, if those are all shuffles.
pub(super) fn divided_readers(writer: &Plan) -> Option<(&FragmentExec, Vec<(usize, &ShuffleReaderExec)>)> {
    let fragment = writer.children().first()?.downcast_ref::<FragmentExec>()?;
    let divided = fragment.inputs.iter().enumerate().filter(|(position, _)| !fragment.sealed.gathered[*position]);
    Some((fragment, divided.map(|(position, input)| Some((position, input.downcast_ref()?))).collect::<Option<_>>()?))
}

fn bytes(location: &PartitionLocation) -> u64 {
    let BatchShare { from, to } = BatchShare::of(location);
    shuffle::size(location).1 * (to - from) as u64 / BatchShare::WHOLE as u64
}

fn shuffled(input: &Plan) -> impl Iterator<Item = &Vec<PartitionLocation>> {
    let readers = operators(input).into_iter().filter_map(|plan| plan.downcast_ref::<ShuffleReaderExec>());
    readers.flat_map(|reader| &reader.partition)
}

/// The bytes of each partition, if `input` is a scan of files.
fn scanned(input: &Plan) -> Vec<u64> {
    let scan =
        input.downcast_ref::<DataSourceExec>().and_then(|scan| scan.data_source().downcast_ref::<FileScanConfig>());
    let groups = scan.iter().flat_map(|scan| &scan.file_groups);
    groups.map(|group| group.iter().map(|file| file.effective_size()).sum()).collect()
}

impl StageProfile {
    /// `owners` has a worker for each slot of the cluster. Each owns some partitions of every cached table.
    pub fn of(plan: Plan, count: usize, made_for: (usize, usize), owners: impl FnOnce() -> Vec<String>) -> Self {
        let fragments: Vec<_> = operators(&plan).into_iter().filter_map(|plan| plan.downcast_ref()).collect();
        let sealed: Vec<&Arc<SealedFragment>> =
            fragments.iter().map(|fragment: &&FragmentExec| &fragment.sealed).collect();
        let mut signature = DefaultHasher::new();
        sealed
            .iter()
            .for_each(|sealed| (&sealed.operators, sealed.demand().device == Device::Gpu).hash(&mut signature));
        let mut profile = Self {
            signature: sealed.iter().any(|sealed| sealed.demand().device != Device::Cpu).then(|| signature.finish()),
            plan: Arc::clone(&plan),
            made_for,
            is_one_task: plan.children().into_iter().all(|top| partitions(top) == 1),
            needs_gpu: sealed.iter().any(|sealed| sealed.strict),
            work: vec![0; count],
            homes: vec![None; count],
            memory: 0,
            shared_memory: 0,
            last_start: Instant::now(),
            is_cached: sealed.iter().any(|sealed| sealed.cached),
        };
        fragments.first().into_iter().for_each(|top| profile.measure_inputs(top));
        if profile.is_cached {
            let owners = owners();
            let owner =
                |partition: usize| owners.get(if profile.is_one_task { 0 } else { partition % owners.len().max(1) });
            profile.homes = (0..count).map(|partition| owner(partition).cloned()).collect();
        }
        profile
    }

    fn measure_inputs(&mut self, fragment: &FragmentExec) {
        let mut held_by = vec![HashMap::<&String, u64>::new(); self.work.len()];
        for (position, input) in fragment.inputs.iter().enumerate() {
            let all: u64 = shuffled(input).flatten().map(bytes).sum();
            let held = if fragment.sealed.held[position] { all } else { 0 };
            if fragment.sealed.gathered[position] {
                self.shared_memory += held;
                continue;
            }
            self.memory += held / self.work.len().max(1) as u64;
            self.work.iter_mut().zip(scanned(input)).for_each(|(work, bytes)| *work += bytes);
            let reader = input.downcast_ref::<ShuffleReaderExec>();
            let parts = self.work.iter_mut().zip(&mut held_by).zip(reader.iter().flat_map(|reader| &reader.partition));
            for ((work, holders), locations) in parts {
                for location in locations {
                    *work += bytes(location);
                    *holders.entry(&location.executor_meta.id).or_default() += bytes(location);
                }
            }
        }
        let most = |holders: HashMap<&String, u64>| {
            Some(holders.into_iter().max_by_key(|&(id, bytes)| (bytes, id))?.0.clone())
        };
        self.homes = held_by.into_iter().map(most).collect();
    }

    /// Whether its partitions still wait for the workers that cache their input.
    pub fn waits_for_cache(&self) -> bool {
        self.is_cached && self.last_start.elapsed() < LOCALITY_WAIT
    }
}
