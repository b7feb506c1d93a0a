//! Runs a chain of elementwise loops in one pass. It takes a strip of the operands at a time, so that what one loop
//! hands to the next stays in the processor's nearest cache.

use bytemuck::{cast_slice, cast_slice_mut};
use datafusion::error::Result;

use super::elementwise::Loop;
use crate::Dense;
use crate::copy::Cursor;
use crate::dtype::by_size;

/// The bytes in a strip of the widest values. With longer ones, memory is idle while a step works on the cache.
const STRIP_BYTES: usize = 2048;

/// What a step reads.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Value {
    Operand(usize),
    Step(usize),
}

pub(crate) struct Step {
    pub run: Loop,
    pub reads: Vec<Value>,
    /// The bytes of one element of its result.
    pub size: usize,
}

/// Room for a strip of any type, as words so that it is aligned.
type Register = Vec<u64>;

fn register(elements: usize) -> Register {
    vec![0; 2 * elements]
}

enum Source {
    InPlace(Dense),
    Constant(Register),
    Gathered(Dense, Cursor, Register),
}

impl Source {
    fn new(values: Dense, strip: usize) -> Self {
        let (mut cursor, mut room) = (values.cursor(), register(strip));
        if values.is_packed() {
            Self::InPlace(values)
        } else if values.strides.iter().all(|stride| *stride == 0) {
            by_size!(
                values.dtype.size(),
                T,
                cursor.read::<T>(values.values(), &mut cast_slice_mut(&mut room)[..strip])
            );
            Self::Constant(room)
        } else if cursor.stride().abs() > 1 && values.strides.contains(&1) && !values.strides.contains(&0) {
            Self::InPlace(values.to_packed())
        } else {
            Self::Gathered(values, cursor, room)
        }
    }

    fn load(&mut self, count: usize) {
        if let Self::Gathered(values, cursor, room) = self {
            by_size!(values.dtype.size(), T, cursor.read::<T>(values.values(), &mut cast_slice_mut(room)[..count]));
        }
    }

    /// The strip that starts at element `start`, and perhaps more.
    fn strip(&self, start: usize) -> &[u8] {
        match self {
            Self::InPlace(values) => &values.buffer[(values.offset + start) * values.dtype.size()..],
            Self::Constant(room) | Self::Gathered(.., room) => cast_slice(room),
        }
    }
}

/// Steps in the order in which they run. The result is the last one's, or the first operand if there are none.
pub(crate) struct Program {
    steps: Vec<Step>,
    /// The register that each step writes.
    registers: Vec<usize>,
}

impl Program {
    pub fn new(steps: Vec<Step>) -> Self {
        // For each register, the last step that reads what it holds.
        let (mut busy_until, mut registers) = (Vec::new(), Vec::new());
        for at in 0..steps.len() {
            let last_read = steps.iter().rposition(|step| step.reads.contains(&Value::Step(at))).unwrap_or(steps.len());
            let free = busy_until.iter().position(|until| *until < at).unwrap_or(busy_until.len());
            busy_until.resize(busy_until.len().max(free + 1), 0);
            busy_until[free] = last_read;
            registers.push(free);
        }
        Self { steps, registers }
    }

    /// Gives `take` the result, strip by strip in C order. The operands have one shape.
    pub fn run(&self, operands: Vec<Dense>, take: &mut dyn FnMut(&[u8])) -> Result<()> {
        let total = operands[0].size();
        let sizes: Vec<_> = operands.iter().map(|operand| operand.dtype.size()).collect();
        let widest = self.steps.iter().map(|step| step.size).chain(sizes.iter().copied()).fold(1, usize::max);
        let strip = total.clamp(1, STRIP_BYTES / widest);
        let mut sources: Vec<_> = operands.into_iter().map(|values| Source::new(values, strip)).collect();
        let mut registers = vec![register(strip); self.registers.iter().max().map_or(0, |last| last + 1)];
        let result = self.steps.len().checked_sub(1).map_or(Value::Operand(0), Value::Step);
        for start in (0..total).step_by(strip) {
            let count = strip.min(total - start);
            sources.iter_mut().for_each(|source| source.load(count));
            for (step, own) in self.steps.iter().zip(&self.registers) {
                let (mut into, mut reads) = (std::mem::take(&mut registers[*own]), [&[][..]; 3]);
                for (slot, value) in reads.iter_mut().zip(&step.reads) {
                    *slot = self.read(*value, (&sources, &sizes, &registers), start, count);
                }
                (step.run)(&reads, &mut cast_slice_mut(&mut into)[..count * step.size])?;
                registers[*own] = into;
            }
            take(self.read(result, (&sources, &sizes, &registers), start, count));
        }
        Ok(())
    }

    fn read<'a>(
        &self,
        value: Value,
        (sources, sizes, registers): (&'a [Source], &[usize], &'a [Register]),
        start: usize,
        count: usize,
    ) -> &'a [u8] {
        match value {
            Value::Operand(at) => &sources[at].strip(start)[..count * sizes[at]],
            Value::Step(at) => &cast_slice(&registers[self.registers[at]])[..count * self.steps[at].size],
        }
    }
}
