//! Computes any region of a node.

use std::collections::{HashMap, VecDeque};
use std::rc::Rc;
use std::sync::Arc;

use bytesize::ByteSize;
use datafusion::arrow::buffer::MutableBuffer;
use datafusion::common::{internal_datafusion_err, internal_err};
use datafusion::error::Result;
use datafusion::execution::memory_pool::MemoryReservation;
use swathe_core::cancellation::is_cancelled;
use swathe_core::fail;
use swathe_cpu::append_past_cache;
use swathe_partition::{KernelTask, Lease, Slice};

use crate::graph::inputs_first;
use crate::kernels::fused::{Program, Step, Value};
use crate::kernels::{casts, elementwise, random};
use crate::node::{Elementwise, Node, Op};
use crate::region::{Region, Span, shape_of, size_of};
use crate::{DType, Dense};

/// How many regions a task keeps in case they are asked for again.
const RECENT_REGIONS: usize = 16;

/// What a task has stored, each with a number whose meaning depends on the work.
pub(crate) type Pieces = Vec<(usize, Vec<Slice>)>;

/// Whether a node runs in the same loop as an elementwise reader.
pub(crate) fn is_fused(node: &Node) -> bool {
    matches!(node.op, Op::Elementwise(_) | Op::Rechunk)
}

/// The program of a node and all that is fused with it, and the nodes that are its operands.
type Compiled = (Program, Vec<Arc<Node>>);

fn compile(root: &Arc<Node>) -> Result<Compiled> {
    let (mut steps, mut operands, mut values) = (Vec::new(), Vec::new(), HashMap::new());
    for node in inputs_first(std::slice::from_ref(root), is_fused) {
        let value = match node.op {
            Op::Rechunk => values[&node.inputs[0].id],
            Op::Elementwise(step) => {
                let run = match step {
                    Elementwise::Apply(operator) => elementwise::loop_of(operator, node.inputs[0].dtype),
                    Elementwise::Cast => Some(casts::cast(node.inputs[0].dtype, node.dtype)),
                    Elementwise::Where => Some(elementwise::choice(node.dtype)),
                };
                let run = run.ok_or_else(|| internal_datafusion_err!("{step:?} has no loop"))?;
                steps.push(Step {
                    run,
                    reads: node.inputs.iter().map(|input| values[&input.id]).collect(),
                    size: node.dtype.size(),
                });
                Value::Step(steps.len() - 1)
            }
            _ => {
                operands.push(Arc::clone(node));
                Value::Operand(operands.len() - 1)
            }
        };
        values.insert(node.id, value);
    }
    Ok((Program::new(steps), operands))
}

/// The state of one task.
pub(crate) struct Evaluator<'a> {
    pub task: &'a KernelTask,
    programs: HashMap<u64, Rc<Compiled>>,
    /// By node and region, the latest first.
    recent: VecDeque<(u64, Region, Dense)>,
    /// It has the size of the largest block so far. The rest of what a task holds is within its share of the headroom.
    memory: MemoryReservation,
}

impl<'a> Evaluator<'a> {
    pub fn new(task: &'a KernelTask) -> Self {
        Self { task, programs: HashMap::new(), recent: VecDeque::new(), memory: task.reservation("an array's block") }
    }

    /// Fails if the statement has been cancelled, or if a block of `bytes` does not fit in memory.
    pub fn make_room(&self, bytes: usize) -> Result<()> {
        if is_cancelled() {
            return fail!(Cancelled, "cancelled");
        }
        if bytes > self.memory.size() && self.memory.try_resize(bytes).is_err() {
            let size = ByteSize(bytes as u64).display().si();
            return fail!(
                OutOfMemory,
                "out of memory: each thread holds a block of {size}; use smaller chunks or more ranks, or raise the memory limit"
            );
        }
        Ok(())
    }

    pub fn values(&mut self, node: &Arc<Node>, region: &[Span]) -> Result<Dense> {
        match &node.op {
            _ if size_of(region) == 0 => Ok(Dense::packed(node.dtype, shape_of(region), MutableBuffer::new(0))),
            Op::Fill(value) => Ok(value.clone().repeated(shape_of(region))),
            Op::Memory(values) => Ok(values.clone().slice(region)),
            Op::View(view) => Ok(view.arrange(self.values(&node.inputs[0], &view.reads(region))?, shape_of(region))),
            Op::Rechunk => self.values(&node.inputs[0], region),
            _ if node.is_shared && !matches!(node.op, Op::Zarr(_)) => {
                self.remembered(node, region, |this| this.computed(node, region))
            }
            _ => self.computed(node, region),
        }
    }

    /// The same, for a block that is stored and so will not be read soon.
    pub fn values_to_keep(&mut self, node: &Arc<Node>, region: &[Span]) -> Result<Dense> {
        if !matches!(node.op, Op::Elementwise(_)) {
            return self.values(node, region);
        }
        self.make_room(node.bytes_of(region))?;
        let mut bytes = MutableBuffer::new(node.bytes_of(region));
        append_past_cache(&mut bytes, |append| self.stream(node, region, append))?;
        Ok(Dense::packed(node.dtype, shape_of(region), bytes))
    }

    fn computed(&mut self, node: &Arc<Node>, region: &[Span]) -> Result<Dense> {
        self.make_room(node.bytes_of(region))?;
        match &node.op {
            Op::Positions => Ok(random::by_position(DType::Int64, &node.shape, region, |position| position)),
            Op::Random(distribution, seed) => Ok(random::random(*distribution, *seed, node.dtype, &node.shape, region)),
            Op::Elementwise(_) => {
                let mut bytes = MutableBuffer::new(node.bytes_of(region));
                self.stream(node, region, &mut |strip| bytes.extend_from_slice(strip))?;
                Ok(Dense::packed(node.dtype, shape_of(region), bytes))
            }
            Op::Columns(columns) => columns.read(self.task, node.dtype, region),
            Op::Reduce(_) | Op::Redistribute(..) | Op::Solve | Op::Spmd(..) | Op::Frame(_) | Op::Persisted(_) => {
                internal_err!("a step of an array has not been planned")
            }
            _ => self.by_blocks(node, region),
        }
    }

    /// Gives `take` the values of a non-empty region, strip by strip in C order.
    pub fn stream(&mut self, node: &Arc<Node>, region: &[Span], take: &mut dyn FnMut(&[u8])) -> Result<()> {
        let compiled = self.programs.get(&node.id).cloned().map_or_else(|| compile(node).map(Rc::new), Ok)?;
        self.programs.insert(node.id, Rc::clone(&compiled));
        let operands = compiled.1.iter().map(|operand| self.values(operand, region)).collect::<Result<_>>()?;
        compiled.0.run(operands, take)
    }

    /// What `compute` gives, unless it has lately given that for the same region of the same node.
    pub fn remembered(
        &mut self,
        node: &Node,
        region: &[Span],
        compute: impl FnOnce(&mut Self) -> Result<Dense>,
    ) -> Result<Dense> {
        let found = self.recent.iter().position(|(id, known, _)| *id == node.id && known == region);
        let values = match found.and_then(|at| self.recent.remove(at)) {
            Some((.., values)) => values,
            None => compute(self)?,
        };
        let mut bytes = values.byte_size();
        self.recent.truncate(RECENT_REGIONS);
        self.recent.retain(|(.., earlier)| {
            bytes += earlier.byte_size();
            bytes <= self.task.buffer_bytes()
        });
        self.recent.push_front((node.id, region.to_vec(), values.clone()));
        Ok(values)
    }

    pub fn keep(&self, lease: &Lease, values: &Dense) -> Result<Vec<Slice>> {
        self.make_room(values.byte_size())?;
        self.task.keep(lease, &values.to_words()?)
    }

    /// All of a stored block.
    pub fn load(&self, slices: &[Slice], dtype: DType, shape: Vec<usize>) -> Result<Dense> {
        self.make_room(slices.iter().map(|slice| slice.bytes).sum())?;
        Dense::new(dtype, shape, Dense::from_words(dtype, &self.task.read(slices, &[0])?).buffer)
    }
}
