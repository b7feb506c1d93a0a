//! Tests for support by generating code and throwing it away. So the planner accepts exactly what `codegen` can write.

use datafusion::arrow::datatypes::Schema;
use datafusion::physical_expr::PhysicalSortExpr;
use swathe_core::Plan;

use super::few_values::has_few_values;
use crate::codegen::{ExtraColumns, Origin, Program, Step, Storage, Target, generate_trial};
use crate::ir::{Sort, kind_of};
use crate::support::{MAX_KEYS, Unsupported, ValueKind};

pub(super) const ROWS: Target = Target::Rows(ExtraColumns::None, Storage::Plain);

/// The rows that an operator is given.
#[derive(Clone, Copy)]
pub(super) struct Rows<'a> {
    pub schema: &'a Schema,
    /// The operator that gives them, unless they have since been stored on the device.
    pub from: Option<&'a Plan>,
}

impl Rows<'_> {
    pub fn trial(self, steps: &[Step], target: Target) -> Result<Program, Unsupported> {
        let program = generate_trial(Origin::Input(self.schema), steps, target)?;
        let is_coded = |column: usize| self.from.is_some_and(|from| has_few_values(from, column));
        match program.needed_dictionaries.iter().find(|(column, _)| !is_coded(**column)) {
            Some((_, why)) => Err(why.clone()),
            None => Ok(program),
        }
    }

    pub fn sort(self, keys: &[PhysicalSortExpr]) -> Result<Sort, Unsupported> {
        if keys.len() >= MAX_KEYS {
            return Err(format!("there are {MAX_KEYS} keys or more"));
        }
        let key_kinds = keys.iter().map(|key| kind_of(&key.expr, self.schema)).collect::<Result<_, _>>()?;
        let columns = ValueKind::of_each(self.schema)?;
        let sort = Sort { keys: keys.to_vec(), key_kinds, columns, skip: 0, end: usize::MAX };
        self.trial(&[], Target::Rows(ExtraColumns::SortKeys(&sort), Storage::Plain))?;
        Ok(sort)
    }
}
