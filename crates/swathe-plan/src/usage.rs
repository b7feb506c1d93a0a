use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::{Placement, Plan, operators};

/// What one or more tasks of a stage used.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Usage {
    /// Bytes that operators wrote to disk for lack of memory.
    pub spill_bytes: u64,
    /// Operators that ran at least one kernel.
    pub gpu_operators: usize,
    /// Why other work stayed on the CPU, each as `operator: reason`.
    pub fallbacks: BTreeSet<String>,
}

impl Usage {
    /// The usage of a plan that has run, with the placement that it was given, if any.
    pub fn of(plan: &Plan, placement: Option<&dyn Placement>) -> Self {
        let spills = operators(plan).into_iter().filter_map(|operator| operator.metrics()?.spilled_bytes());
        let mut usage = Self { spill_bytes: spills.sum::<usize>() as u64, ..Self::default() };
        if let Some(placement) = placement {
            placement.account(plan, &mut usage);
        }
        usage
    }

    /// Adds another task of the same stage. It ran the same operators, so those are not counted again.
    pub fn add_task(&mut self, task: Self) {
        self.spill_bytes += task.spill_bytes;
        self.gpu_operators = self.gpu_operators.max(task.gpu_operators);
        self.fallbacks.extend(task.fallbacks);
    }
}

/// What one stage of a statement did.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct StageMetrics {
    /// Tasks that succeeded.
    pub tasks: usize,
    /// Tasks that failed and were run again.
    pub retries: usize,
    /// Rows that the stage produced.
    pub rows: u64,
    /// Bytes that it wrote for later stages.
    pub shuffle_bytes: u64,
    /// What its tasks used.
    pub usage: Usage,
}
