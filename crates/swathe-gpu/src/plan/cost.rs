//! Whether an island would be quicker than the CPU. Reading files is left out, since both do that.
//!
//! The device's figures are measured, but the CPU's and the numbers of rows are estimates. So the GPU is chosen only if it
//! is estimated to be twice as fast.

use datafusion::physical_plan::statistics::{StatisticsArgs, StatisticsContext};
use swathe_core::cache::CachedExec;
use swathe_core::{Plan, operators};
use swathe_cpu::encoded::scan_below;

use super::device_costs::DeviceCosts;
use super::island::{CpuPlan, Island};
use crate::ir::{Expr, Node};
use crate::support::ValueKind;

const MARGIN: f64 = 2.0;

// Nanoseconds of one core, for each row.
const TERM: f64 = 2.0;
const BUILD: f64 = 30.0;
const PROBE: f64 = 12.0;
const KEY: f64 = 12.0;
const STATE: f64 = 3.0;
const SORT: f64 = 150.0;
const TOP_K: f64 = 4.0;
const WINDOW_FUNCTION: f64 = 20.0;
/// For each value of a Parquet scan. It is low, since the CPU's scan decodes little of the rows that a filter drops.
const DECODE: f64 = 2.0;

// Nanoseconds for each byte.
const PACKING_ON_ONE_CORE: f64 = 0.2;
const UNPACKING: f64 = 0.3;

/// A pipeline takes about this many launches and waits, and this many nanoseconds to write its code.
const ROUND_TRIPS: f64 = 3.0;
const GENERATE: f64 = 1e5;

/// The share of its rows that a filter is assumed to keep.
const SELECTIVITY: f64 = 0.3;

#[derive(Debug)]
pub(crate) struct CostModel {
    pub threads: usize,
    pub driver_started: bool,
    pub device: DeviceCosts,
}

#[derive(Default)]
struct Work {
    on_one_core: f64,
    bytes_in: f64,
    pipelines: f64,
    cached: bool,
}

impl CostModel {
    /// The nanoseconds that the island would take one core, or else why it should be left to the CPU.
    pub(super) fn accept(&self, island: &Island, inputs: &[Plan]) -> Result<f64, String> {
        let mut work = Work { pipelines: 1.0, ..Work::default() };
        let Some(rows) = work.add(&island.node, inputs) else {
            return Err("the size of its input is not known".into());
        };
        let row_bytes = match &island.cpu_plan {
            CpuPlan::Operator(top, _) => row_bytes(top),
            CpuPlan::Input(_) => 0.0,
        };
        let (threads, device) = (self.threads as f64, self.device);
        let transfer =
            work.bytes_in * device.byte_on_bus.max(PACKING_ON_ONE_CORE / threads) + rows * row_bytes * UNPACKING;
        // Whoever caches a table means to query it again, with the kernels that this run compiles.
        let setup = work.pipelines * (GENERATE + ROUND_TRIPS * device.launch_and_wait)
            + if work.cached { 0.0 } else { (work.pipelines / threads).ceil() * device.compile }
            + if self.driver_started { 0.0 } else { device.start_driver };
        let (cpu, gpu) = (work.on_one_core / threads, setup + transfer + work.on_one_core / device.cores);
        let why = match transfer > setup {
            _ if device.cores < MARGIN * threads => "this GPU was measured to be too slow",
            true => "the transfer would outweigh the work",
            false => "too little work for a GPU",
        };
        match gpu * MARGIN > cpu {
            true => Err(format!("{why}; an estimated {:.1} ms here and {:.1} ms there", cpu / 1e6, gpu / 1e6)),
            false => Ok(work.on_one_core),
        }
    }
}

impl Work {
    /// The rows that `node` is expected to give.
    fn add(&mut self, node: &Node, inputs: &[Plan]) -> Option<f64> {
        let (rows, each, left) = match node {
            Node::Input(input) => {
                let (input, rows) = (&inputs[*input], rows(&inputs[*input])?);
                let decoded = scan_below(input).map_or(0, |scan| scan.schema().fields().len());
                self.on_one_core += rows * DECODE * decoded as f64;
                self.cached |= input.is::<CachedExec>();
                self.bytes_in += if input.is::<CachedExec>() { 0.0 } else { rows * row_bytes(input) };
                return Some(rows);
            }
            Node::Union(branches) => return branches.iter().map(|branch| self.add(branch, inputs)).sum(),
            Node::Filter(input, test) => (self.add(input, inputs)?, TERM * (1.0 + terms(test)), SELECTIVITY),
            Node::Project(input, columns) => {
                (self.add(input, inputs)?, TERM * columns.iter().map(terms).sum::<f64>(), 1.0)
            }
            Node::Join { build, probe, join } => {
                let built = self.add(build, inputs)?;
                self.on_one_core += built * BUILD;
                self.pipelines += 1.0;
                let each = if join.keys.is_empty() { built * TERM } else { PROBE };
                let left = if join.keys.is_empty() && join.filter.is_none() { built } else { 1.0 };
                (self.add(probe, inputs)?, each, left)
            }
            Node::Aggregate(input, grouping) => {
                let arguments = grouping.states.iter().flat_map(|state| &state.arguments).map(terms).sum::<f64>();
                let keys =
                    grouping.keys.len() + grouping.distinct.iter().map(|values| values.keys.len()).sum::<usize>();
                let each = KEY * keys as f64 + STATE * grouping.states.len() as f64 + TERM * arguments;
                self.pipelines += 1.0;
                // Most groupings leave few rows, and one that does not costs the CPU far more than is counted here.
                (self.add(input, inputs)?, each, 0.0)
            }
            Node::Window(input, window) => {
                self.pipelines += 2.0;
                (self.add(input, inputs)?, SORT + WINDOW_FUNCTION * window.functions.len() as f64, 1.0)
            }
            Node::Sort(input, sort) => {
                let rows = self.add(input, inputs)?;
                let left = (sort.end as f64 / rows.max(1.0)).min(1.0);
                self.pipelines += 1.0;
                (rows, TOP_K + SORT * left, left)
            }
        };
        self.on_one_core += rows * each;
        Some(rows * left)
    }
}

/// DataFusion's estimate, from the nearest operator that has one.
fn rows(plan: &Plan) -> Option<f64> {
    operators(plan).into_iter().find_map(|plan| {
        let statistics = StatisticsContext::new().compute(plan.as_ref(), &StatisticsArgs::new()).ok()?;
        statistics.num_rows.get_value().map(|&rows| rows as f64)
    })
}

fn row_bytes(plan: &Plan) -> f64 {
    let bytes = |kind| if kind == ValueKind::Text { 32 } else { ValueKind::bytes(kind) };
    plan.schema().fields().iter().filter_map(|field| ValueKind::of(field.data_type()).ok()).map(bytes).sum::<usize>()
        as f64
}

fn terms(expr: &Expr) -> f64 {
    let children = expr.children();
    if children.is_empty() { 0.0 } else { 1.0 + children.into_iter().map(terms).sum::<f64>() }
}
