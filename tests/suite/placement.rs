//! The scheduler's policy, alone.

use proptest::prelude::*;
use proptest::test_runner::TestRunner;
use swathe::internal::placement::{Claim, Offer, Ready, Speeds, place};

const CPU: usize = 0;
const GPU: usize = 1;

fn worker(kind: usize, slots: usize) -> Offer {
    Offer { kind, slots, memory: 100, ..Offer::default() }
}

/// Of a job of its own, which is so many times as fast on a GPU.
fn stage(job: usize, pending: usize, gain: f64) -> Ready {
    Ready { job, pending, speeds: vec![1.0, gain], ..Ready::default() }
}

fn busy(running: usize) -> Claim {
    Claim { running, ..Claim::default() }
}

/// Each task as its worker, its stage and its partitions.
fn placed(workers: &[Offer], jobs: &[Claim], stages: &[Ready]) -> Vec<(usize, usize, usize)> {
    let grants = place(workers.to_vec(), jobs.to_vec(), stages.to_vec());
    let mut tasks: Vec<_> = grants.iter().map(|grant| (grant.worker, grant.stage, grant.partitions)).collect();
    tasks.sort_unstable();
    tasks
}

#[test]
fn the_fast_device_goes_to_the_stage_that_gains_most() {
    let (workers, jobs) = ([worker(CPU, 2), worker(GPU, 2)], [busy(1), busy(1)]);
    assert_eq!(placed(&workers, &jobs, &[stage(0, 50, 1.2), stage(1, 50, 8.0)]), [(0, 0, 2), (1, 1, 2)]);
    assert_eq!(placed(&workers, &jobs, &[stage(0, 1, 3.0)]), [(1, 0, 1)]);
    assert_eq!(placed(&workers, &jobs, &[stage(0, 1, 0.5)]), [(0, 0, 1)]);
}

#[test]
fn a_job_with_nothing_running_is_not_starved() {
    let stages = [stage(0, 50, 8.0), stage(1, 50, 1.0)];
    let starved = Claim { seconds_waited: 1.0, ..busy(0) };
    assert_eq!(placed(&[worker(GPU, 1), worker(CPU, 0)], &[busy(1), starved.clone()], &stages), [(0, 1, 1)]);
    let full = [Offer { busy: 3, ..worker(GPU, 1) }, Offer { busy: 1, ..worker(GPU, 1) }];
    assert_eq!(placed(&full, &[busy(4), busy(0)], &stages), []);
    assert_eq!(placed(&full, &[busy(4), starved], &stages), [(1, 1, 1)]);
}

#[test]
fn a_task_goes_to_its_input() {
    let (workers, at_home) = ([worker(CPU, 1), worker(CPU, 1), worker(CPU, 1)], [(2, 2)].into());
    let near = Ready { homes: at_home, ..stage(0, 2, 1.0) };
    assert_eq!(placed(&workers, &[busy(0)], std::slice::from_ref(&near)), [(0, 0, 1), (2, 0, 1)]);
    assert_eq!(placed(&workers, &[busy(0)], &[Ready { rooted: true, ..near }]), [(2, 0, 1)]);
}

#[test]
fn a_task_whose_memory_would_not_fit_is_held_back() {
    let workers = [Offer { memory: 30, ..worker(CPU, 4) }, worker(CPU, 4)];
    let needing = |memory, shared_memory| [Ready { memory, shared_memory, ..stage(0, 8, 1.0) }];
    assert_eq!(placed(&workers, &[busy(0)], &needing(40, 0)), [(1, 0, 2)]);
    assert_eq!(placed(&workers, &[busy(0)], &needing(10, 20)), [(0, 0, 1), (1, 0, 4)]);
    // It will spill anywhere, so waiting gains nothing.
    assert_eq!(placed(&workers, &[busy(0)], &needing(500, 0)), [(0, 0, 4), (1, 0, 4)]);
}

#[test]
fn speeds_are_learnt_for_each_stage_and_carry_over_to_new_ones() {
    let mut speeds = Speeds::default();
    assert_eq!([speeds.add_kind(1.0), speeds.add_kind(2.0)], [CPU, GPU]);
    let gain = |speeds: &Speeds, stage| speeds.of(stage)[GPU] / speeds.of(stage)[CPU];
    assert!((gain(&speeds, 0) - 2.0).abs() < 1e-9);
    for _ in 0..100 {
        for (stage, seconds) in [(1, 0.5), (2, 2.0)] {
            speeds.observe(stage, CPU, 1000.0, 8.0);
            speeds.observe(stage, GPU, 2000.0, 2.0 * seconds);
        }
    }
    assert!((gain(&speeds, 1) - 16.0).abs() < 1e-6 && (gain(&speeds, 2) - 4.0).abs() < 1e-6);
    assert!((7.0..9.0).contains(&gain(&speeds, 3)), "{}", gain(&speeds, 3));
}

#[test]
fn no_slot_is_left_idle_or_given_twice() {
    let workers = prop::collection::vec((0..2_usize, 1..5_usize, 0..5_usize), 1..8);
    let stages = prop::collection::vec((0..3_usize, 1..9_usize, 0.2..9.0), 0..6);
    let holds = |(workers, stages): (Vec<_>, Vec<_>)| {
        let workers: Vec<_> =
            workers.into_iter().map(|(kind, slots, busy)| Offer { busy, ..worker(kind, slots) }).collect();
        let stages: Vec<_> = stages.into_iter().map(|(job, pending, gain)| stage(job, pending, gain)).collect();
        let mut free: Vec<_> = workers.iter().map(|worker| worker.slots.saturating_sub(worker.busy)).collect();
        let mut pending: Vec<_> = stages.iter().map(|stage| stage.pending).collect();
        for (worker, stage, partitions) in placed(&workers, &[busy(0), busy(1), busy(9)], &stages) {
            prop_assert!(partitions <= free[worker].min(pending[stage]));
            (free[worker], pending[stage]) = (free[worker] - partitions, pending[stage] - partitions);
        }
        prop_assert_eq!(free.iter().sum::<usize>().min(pending.iter().sum()), 0);
        Ok(())
    };
    TestRunner::deterministic().run(&(workers, stages), holds).unwrap();
}
