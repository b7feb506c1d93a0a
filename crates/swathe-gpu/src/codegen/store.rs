//! Code that stores a row.

use std::sync::Arc;

use super::pipeline::{ExtraColumns, Storage};
use super::program::Output;
use super::value::{Generated, Value};
use super::writer::Writer;
use crate::cuda::Encoding;
use crate::ir::{Expr, ValueRange};
use crate::support::{Unsupported, ValueKind};

impl Writer {
    pub fn store(&mut self, extra: ExtraColumns, storage: Storage) -> Result<(), Unsupported> {
        let extras = match extra {
            ExtraColumns::None => Vec::new(),
            ExtraColumns::JoinKeys(join) => self.build_keys(join)?,
            ExtraColumns::SortKeys(sort) => {
                sort.keys.iter().map(|key| self.sort_key(&key.expr)).collect::<Result<_, _>>()?
            }
        };
        for column in self.function.scope.clone() {
            let value = self.value_of(column)?;
            self.store_column(&value, storage == Storage::Packed);
        }
        extras.iter().for_each(|value| self.store_column(value, false));
        self.line("position++;");
        Ok(())
    }

    fn store_column(&mut self, value: &Value, packs: bool) {
        let Value { kind, range, .. } = *value;
        let narrow = |range: ValueRange| if range.least < 0 { 8 } else { ValueRange::bytes_for(range.magnitude()) };
        let (code, cuda, width, encoding) = match (&value.coded, range.map(narrow)) {
            (Some((dictionary, code)), _) if packs => {
                (code.clone(), "u16".into(), 2, Encoding::Codes(Arc::clone(dictionary)))
            }
            (_, Some(width)) if packs && width < kind.bytes() => {
                (value.to_string(), format!("u{}", 8 * width), width, Encoding::Distances { base: 0 })
            }
            _ => {
                let text_words = if kind.is_text() { vec![0] } else { Vec::new() };
                (value.or_zero(), kind.cuda(), kind.bytes(), Encoding::Plain { text_words })
            }
        };
        let (at, nullable) = (self.reserve(&[0, 0]), value.is_nullable());
        self.line(format!("if (WRITE) args.array<{cuda}>({at})[position] = ({cuda}){code};"));
        if nullable {
            self.line(format!("if (WRITE) args.array<bool>({})[position] = {};", at + 1, value.valid));
        }
        self.program.outputs.push(Output { kind, at, width, nullable, encoding, range });
    }

    fn sort_key(&mut self, key: &Expr) -> Generated {
        let key = self.expression(key)?;
        if key.kind.bytes() > 8 {
            return Ok(key);
        }
        let is_signed = ValueRange::of_kind(key.kind).is_some_and(|all| all.least < 0);
        let offset = i128::from(is_signed) << 63;
        let range = key.range.map(|range| ValueRange::new(range.least + offset, range.most + offset));
        Ok(self.define(ValueKind::WORD, key.order_key(), &key.valid)?.within(range))
    }
}
