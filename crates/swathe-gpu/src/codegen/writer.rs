//! The row function while it is being written.

use std::collections::HashMap;
use std::fmt::{self, Display};

use datafusion::arrow::datatypes::Schema;
use datafusion::common::ScalarValue;

use super::{DeviceColumn, Fault};
use crate::columns;
use crate::support::{Kind, SHORT_TEXT_BYTES, Unsupported};

/// NVRTC needs seconds for a function of this many values.
const MOST_VALUES: usize = 2000;

/// A variable of the row function. It displays as its name.
#[derive(Clone)]
pub(super) struct Value {
    pub kind: Kind,
    name: String,
    /// The condition that the value is not NULL.
    pub valid: String,
}

impl Value {
    pub fn is_true(&self) -> String {
        format!("({} && {self})", self.valid)
    }

    pub fn is_false(&self) -> String {
        format!("({} && !{self})", self.valid)
    }

    pub fn or_zero(&self) -> String {
        format!("({} ? {self} : ({})0)", self.valid, self.kind.cuda())
    }
}

impl Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

/// What a column of the current operator's input stands for. Inputs and literals reach the device only when an
/// expression needs them, so that one of any type can pass by.
#[derive(Clone)]
pub(super) enum Binding {
    Input(usize),
    Literal(ScalarValue),
    Computed(Value),
}

pub(super) struct Writer<'a> {
    input: &'a Schema,
    loaded: HashMap<usize, Value>,
    values: usize,
    /// The condition under which SQL evaluates the current expression. A CASE branch that is not taken is still
    /// computed, but cannot fail.
    pub guard: String,
    pub scope: Vec<Binding>,
    pub code: String,
    pub arguments: Vec<u64>,
    pub inputs: Vec<(usize, DeviceColumn)>,
}

impl<'a> Writer<'a> {
    pub fn new(input: &'a Schema) -> Self {
        Self {
            input,
            loaded: HashMap::new(),
            values: 0,
            guard: "true".into(),
            scope: (0..input.fields().len()).map(Binding::Input).collect(),
            code: String::new(),
            arguments: Vec::new(),
            inputs: Vec::new(),
        }
    }

    pub fn line(&mut self, line: impl Display) {
        self.code += &format!("  {line}\n");
    }

    /// Appends arguments, and gives the position of the first.
    pub fn reserve(&mut self, words: &[u64]) -> usize {
        self.arguments.extend(words);
        self.arguments.len() - words.len()
    }

    pub fn define(&mut self, kind: Kind, value: impl Display, valid: impl Display) -> Result<Value, Unsupported> {
        self.values += 1;
        if self.values > MOST_VALUES {
            return Err(format!("the expressions have more than {MOST_VALUES} terms"));
        }
        let (id, cuda) = (self.values, kind.cuda());
        self.line(format!("{cuda} v{id} = ({cuda})({value}); bool ok{id} = {valid};"));
        Ok(Value { kind, name: format!("v{id}"), valid: format!("ok{id}") })
    }

    /// Defines a value whose code may set the flag that it is given.
    pub fn define_fallible(
        &mut self,
        kind: Kind,
        fault: Fault,
        value: impl FnOnce(&str) -> String,
        valid: impl Display,
    ) -> Result<Value, Unsupported> {
        let flag = format!("bad{}", self.values + 1);
        self.line(format!("bool {flag} = false;"));
        let value = self.define(kind, value(&flag), valid)?;
        self.fail_if(&format!("{} && {flag}", value.valid), fault);
        Ok(value)
    }

    fn fail_if(&mut self, condition: &str, fault: Fault) {
        self.line(format!("if ({} && {condition}) fault |= {};", self.guard, fault as u32));
    }

    /// A long string view is not its text, so it can be neither a key nor a result.
    pub fn require_short(&mut self, value: &Value) {
        if value.kind == Kind::Text {
            self.fail_if(&format!("{} && is_long({value})", value.valid), Fault::LongText);
        }
    }

    pub fn value_of(&mut self, binding: Binding) -> Result<Value, Unsupported> {
        match binding {
            Binding::Input(column) => self.load(column),
            Binding::Literal(value) => self.literal(&value),
            Binding::Computed(value) => Ok(value),
        }
    }

    fn load(&mut self, column: usize) -> Result<Value, Unsupported> {
        if let Some(value) = self.loaded.get(&column) {
            return Ok(value.clone());
        }
        let kind = Kind::of(self.input.field(column).data_type())?;
        let at = self.reserve(&[0, 0]);
        self.inputs.push((column, DeviceColumn { kind, at }));
        let (value, valid) =
            (format!("load<{}>(args, {at}, row)", kind.cuda()), format!("is_valid(args, {}, row)", at + 1));
        let value = self.define(kind, value, valid)?;
        self.loaded.insert(column, value.clone());
        Ok(value)
    }

    fn literal(&mut self, literal: &ScalarValue) -> Result<Value, Unsupported> {
        let kind = Kind::of(&literal.data_type())?;
        if literal.is_null() {
            return self.define(kind, 0, false);
        }
        if literal.try_as_str().flatten().is_some_and(|text| text.len() > SHORT_TEXT_BYTES) {
            return Err(format!("a text literal is longer than {SHORT_TEXT_BYTES} bytes"));
        }
        let bits = columns::literal_bits(literal, kind).map_err(|error| error.to_string())?;
        let value = self.constant(kind, bits);
        self.define(kind, value, true)
    }

    /// Code that reads `bits` from the arguments, as a value of `kind`.
    pub fn constant(&mut self, kind: Kind, bits: u128) -> String {
        let words = [bits as u64, (bits >> 64) as u64];
        let at = self.reserve(&words[..kind.bytes().div_ceil(8)]);
        match kind {
            Kind::Float { bytes: 4 } => format!("__uint_as_float((u32)args[{at}])"),
            Kind::Float { .. } => format!("__longlong_as_double((i64)args[{at}])"),
            Kind::Decimal { .. } | Kind::Text => format!("({})wide(args, {at})", kind.cuda()),
            _ => format!("({})args[{at}]", kind.cuda()),
        }
    }
}

/// Ten to the power of `digits`, which comes from a type and so may stand in the source.
pub(super) fn power_of_ten(digits: u8) -> Result<String, Unsupported> {
    let power = 10_i128.checked_pow(digits.into()).ok_or("a decimal needs more than 38 digits")?;
    Ok(format!("((i128){}ULL << 64 | {}ULL)", power >> 64, power as u64))
}
