//! A module's row functions while they are being written.

use std::collections::HashMap;
use std::fmt::Display;

use datafusion::common::ScalarValue;

use super::case_tables::CaseTable;
use super::frame::StagedColumn;
use super::program::Program;
use super::value::{Generated, Value, from_words};
use crate::abi::{ARG_FREE, VECTOR_BYTES};
use crate::cuda::Column;
use crate::data::{InputColumn, literal_bits, literal_range};
use crate::ir::ValueRange;
use crate::support::{Unsupported, ValueKind};

/// NVRTC needs seconds for a function of this many values.
const MAX_VALUES: usize = 2000;

/// What a column stands for at some point of the pipeline. It is loaded only when an expression needs it, so a row
/// that is dropped early costs little.
#[derive(Clone)]
pub(super) enum Binding {
    /// A packed column from the host. The kind is an error if the GPU lacks its type.
    Input {
        position: usize,
        kind: Result<ValueKind, Unsupported>,
        known: InputColumn,
    },
    Stored(StoredColumn),
    Literal(ScalarValue),
    Computed(Value),
}

/// A column of a table that a kernel wrote.
#[derive(Clone)]
pub(super) struct StoredColumn {
    /// The table, which is 0 for the source and counts up with each probe, and the column's position in it.
    pub id: (usize, usize),
    pub kind: ValueKind,
    /// A table with no rows has no columns.
    pub column: Option<Column>,
    pub row: String,
    /// Unless this holds there is no such row, and the column is NULL.
    pub present: Option<String>,
}

/// The state of the function that is being written.
#[derive(Default)]
pub(super) struct Function {
    pub code: String,
    pub scope: Vec<Binding>,
    /// The variables in scope that hold loaded values, by their column's first word and their row.
    pub loaded: HashMap<(usize, String), Value>,
    pub open_loops: usize,
    /// Whether a row may give no row, or several.
    pub is_selective: bool,
    pub values: usize,
}

pub(super) struct Writer {
    pub function: Function,
    /// How many places can report a fault.
    pub faults: usize,
    /// The condition under which SQL evaluates the current expression. A CASE branch that is not taken is still
    /// computed, but cannot fail.
    pub guard: String,
    /// Where the arguments of each stored column start, and those of each probe's index and each case table.
    pub stored_words: HashMap<(usize, usize), usize>,
    pub index_words: HashMap<usize, usize>,
    pub case_tables: Vec<(&'static CaseTable, usize)>,
    pub staged: Vec<StagedColumn>,
    /// The bytes of a row that can still be staged. Only the first function sees every row, so only it has any.
    pub staging_room: usize,
    /// The hand-written files that it needs beside those of every module, each after those that it needs itself.
    pub libraries: Vec<&'static str>,
    pub program: Program,
}

impl Writer {
    pub fn new(staging_room: usize) -> Self {
        Self {
            function: Function::default(),
            faults: 0,
            guard: "true".into(),
            stored_words: HashMap::new(),
            index_words: HashMap::new(),
            case_tables: Vec::new(),
            staged: Vec::new(),
            staging_room,
            libraries: Vec::new(),
            program: Program { words: vec![0; ARG_FREE], passes: 1, ..Program::default() },
        }
    }

    /// Ends the function, and gives its body. `continue` drops a row, both there and in the loop over a probe's matches.
    pub fn end_function(&mut self) -> String {
        let Function { code, open_loops, .. } = std::mem::take(&mut self.function);
        self.staging_room = 0;
        format!("  do {{\n{code}  {}}} while (false);\n", "}".repeat(open_loops))
    }

    pub fn line(&mut self, line: impl Display) {
        self.function.code += &format!("  {line}\n");
    }

    pub fn uses(&mut self, library: &'static str) {
        if !self.libraries.iter().any(|known| std::ptr::eq(*known, library)) {
            self.libraries.push(library);
        }
    }

    /// Adds `bytes` to the literals, aligned for any type, and gives where they start.
    pub fn add_literals(&mut self, bytes: &[u8]) -> u64 {
        let heap = &mut self.program.heap;
        heap.resize(heap.len().next_multiple_of(VECTOR_BYTES), 0);
        heap.extend(bytes);
        (heap.len() - bytes.len()) as u64
    }

    /// Drops the row unless `condition` holds.
    pub fn require(&mut self, condition: impl Display) {
        self.function.is_selective = true;
        self.line(format!("if (!({condition})) continue;"));
    }

    /// Appends arguments, and gives the position of the first.
    pub fn reserve(&mut self, words: &[u64]) -> usize {
        self.program.words.extend(words);
        self.program.words.len() - words.len()
    }

    pub fn define(&mut self, kind: ValueKind, value: impl Display, valid: impl Display) -> Generated {
        self.function.values += 1;
        if self.function.values > MAX_VALUES {
            return Err(format!("the expressions have more than {MAX_VALUES} terms"));
        }
        let (id, cuda, mut valid) = (self.function.values, kind.cuda(), valid.to_string());
        // The variables have no initialisers. NVRTC 12 follows those from each use of a variable, and so takes twice as long
        // for each link in a chain such as `a OR b OR c` over values that may be NULL.
        self.line(format!("{cuda} v{id}; v{id} = ({cuda})({value});"));
        if valid != "true" {
            self.line(format!("bool ok{id}; ok{id} = {valid};"));
            valid = format!("ok{id}");
        }
        Ok(Value { kind, code: format!("v{id}"), valid, range: ValueRange::of_kind(kind), coded: None })
    }

    pub fn null(&mut self, kind: ValueKind) -> Generated {
        Ok(self.define(kind, 0, false)?.within(Some(ValueRange::new(0, 0))))
    }

    /// Defines a value whose code may set the flag that it is given, and gives that flag too.
    pub fn define_flagged(
        &mut self,
        kind: ValueKind,
        value: impl FnOnce(&str) -> String,
        valid: impl Display,
    ) -> Result<(Value, String), Unsupported> {
        let flag = format!("bad{}", self.function.values + 1);
        self.line(format!("bool {flag} = false;"));
        Ok((self.define(kind, value(&flag), valid)?, flag))
    }

    /// The same, for a flag that means a fault.
    pub fn define_fallible(
        &mut self,
        kind: ValueKind,
        value: impl FnOnce(&str) -> String,
        valid: impl Display,
    ) -> Generated {
        let (value, flag) = self.define_flagged(kind, value, valid)?;
        self.fail_if(format!("{} && {flag}", value.valid));
        Ok(value)
    }

    pub fn fail_if(&mut self, condition: impl Display) {
        self.faults += 1;
        self.line(format!("fault |= {} && {condition};", self.guard));
    }

    /// A value that is passed to the kernel.
    pub fn argument(&mut self, value: &ScalarValue, valid: impl Display) -> Generated {
        let kind = ValueKind::of(&value.data_type())?;
        let bits = literal_bits(value, kind, &mut self.program.heap)?;
        let value = match kind {
            ValueKind::Text => format!("with_address({}, args[ARG_LITERALS])", self.constant(kind, bits)),
            // The compiler can then do without the high halves.
            ValueKind::Decimal { .. } if i64::try_from(bits as i128).is_ok() => self.constant(ValueKind::LONG, bits),
            _ => self.constant(kind, bits),
        };
        Ok(self.define(kind, value, valid)?.within(Some(literal_range(bits, kind))))
    }

    /// Code that reads `bits` from the arguments, as a value of `kind`.
    pub fn constant(&mut self, kind: ValueKind, bits: u128) -> String {
        let at = self.reserve(&[bits as u64, (bits >> 64) as u64][..kind.words()]);
        from_words(kind, &format!("args[{at}]"), &format!("args[{}]", at + 1))
    }
}
