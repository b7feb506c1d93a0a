//! Code that loads a column's value, over `kernels/columns.cu`.

use std::sync::Arc;

use datafusion::arrow::datatypes::Schema;

use super::frame::StagedColumn;
use super::value::{Generated, Value};
use super::writer::{Binding, StoredColumn, Writer};
use crate::abi::{PIECE_COLUMNS, SHAPE_NULLS};
use crate::cuda::{Column, Dictionary, Encoding};
use crate::data::{InputColumn, Source, Table};
use crate::support::ValueKind;

/// A value that is wider than this is loaded in one vector anyway.
const WIDEST_STAGED: usize = 8;

impl Binding {
    pub fn inputs(schema: &Schema, source: &Source) -> Vec<Self> {
        let input = |position| {
            let (field, mut known) = (schema.field(position), source.input_column(position));
            known.has_no_nulls |= !field.is_nullable();
            Self::Input { position, kind: ValueKind::of(field.data_type()), known }
        };
        (0..schema.fields().len()).map(input).collect()
    }

    pub fn stored(
        (number, table): (usize, Option<&Table>),
        kinds: &[ValueKind],
        row: &str,
        present: Option<String>,
    ) -> Vec<Self> {
        let one = |(position, &kind)| {
            let column = table.and_then(|table| table.columns.get(&position)).cloned();
            Self::Stored(StoredColumn {
                id: (number, position),
                kind,
                column,
                row: row.into(),
                present: present.clone(),
            })
        };
        kinds.iter().enumerate().map(one).collect()
    }

    pub fn dictionary(&self) -> Option<&Arc<Dictionary>> {
        match self {
            Self::Input { known, .. } => known.dictionary.as_ref(),
            Self::Stored(stored) => stored.column.as_ref()?.dictionary(),
            Self::Computed(value) => value.coded.as_ref().map(|(dictionary, _)| dictionary),
            Self::Literal(_) => None,
        }
    }
}

impl Writer {
    pub fn value_of(&mut self, binding: Binding) -> Generated {
        match binding {
            Binding::Literal(value) => self.argument(&value, !value.is_null()),
            Binding::Computed(value) => Ok(value),
            Binding::Input { position, kind, known } => {
                let (kind, at) = (kind?, self.input_words(position, &known));
                self.load_once((at, String::new()), |writer| writer.load_input(at, kind, &known))
            }
            Binding::Stored(stored) => {
                let words = stored.column.as_ref().map_or([0; 5], Column::words);
                let at = self.stored_words.get(&stored.id).copied().unwrap_or_else(|| self.reserve(&words[..2]));
                self.stored_words.insert(stored.id, at);
                self.load_once((at, stored.row.clone()), |writer| writer.load_stored(at, &stored))
            }
        }
    }

    fn load_once(&mut self, key: (usize, String), load: impl FnOnce(&mut Self) -> Generated) -> Generated {
        if let Some(value) = self.function.loaded.get(&key) {
            return Ok(value.clone());
        }
        let value = load(self)?;
        self.function.loaded.insert(key, value.clone());
        Ok(value)
    }

    /// Where a column starts among a piece's words. When it is first read, it is staged if there is room.
    fn input_words(&mut self, position: usize, known: &InputColumn) -> usize {
        let columns = &mut self.program.input_columns;
        let listed = columns.iter().position(|&column| column == position);
        let at = PIECE_COLUMNS + 5 * listed.unwrap_or(columns.len());
        if listed.is_none() {
            columns.push(position);
            let width = known.shape.map_or(format!("(u32)piece[{}]", at + 3), |shape| shape.to_string());
            let values = known.widest.filter(|&widest| widest <= WIDEST_STAGED);
            values.into_iter().for_each(|widest| self.stage(at, format!("{width} % SHAPE_NULLS"), widest));
            if known.shape.is_some_and(|shape| shape & SHAPE_NULLS != 0) {
                self.stage(at + 1, "1".into(), 1);
            }
        }
        at
    }

    fn stage(&mut self, word: usize, width: String, widest: usize) {
        if widest <= self.staging_room {
            self.staging_room -= widest;
            self.staged.push(StagedColumn { word, width, widest });
        }
    }

    /// Code for the array whose address is at `word` of a piece, and for the row's position in it.
    fn array_at(&self, word: usize) -> (String, &'static str) {
        match self.staged.iter().any(|staged| staged.word == word) {
            true => (StagedColumn::name(word), "place.staged"),
            false => (format!("(const void*)place.piece[{word}]"), "place.row"),
        }
    }

    fn load_input(&mut self, at: usize, kind: ValueKind, known: &InputColumn) -> Generated {
        let word = |offset: usize| format!("place.piece[{}]", at + offset);
        let ((values, row), (flags, flag)) = (self.array_at(at), self.array_at(at + 1));
        let shape = known.shape.map_or(format!("(u32){}", word(3)), |shape| shape.to_string());
        let valid = match known.has_no_nulls {
            true => "true".into(),
            false => format!("(!({shape} & SHAPE_NULLS) || ((const u8*){flags})[{flag}])"),
        };
        let (place, base) = (format!("{values}, {shape}, {row}"), if known.has_no_base { "0".into() } else { word(2) });
        let value = match (kind, &known.dictionary) {
            (_, Some(dictionary)) => {
                return self.coded_text(Arc::clone(dictionary), format!("load_narrow({place})"), &valid);
            }
            (ValueKind::Float { .. }, _) => format!("((const {}*){values})[{row}]", kind.cuda()),
            (ValueKind::Decimal { .. }, _) if known.range.is_none() || known.widest.is_none() => {
                format!("load_decimal({place}, {base})")
            }
            (ValueKind::Text, _) => format!("load_text({place}, {base}, {})", word(4)),
            _ => format!("(i64)({base} + load_narrow({place}))"),
        };
        Ok(self.define(kind, value, valid)?.within(known.range))
    }

    fn load_stored(&mut self, at: usize, stored: &StoredColumn) -> Generated {
        let StoredColumn { kind, column, row, present, .. } = stored;
        let Some(column) = column else { return self.null(*kind) };
        let value = match column.encoding {
            Encoding::Plain { .. } => format!("load<{}>(args, {at}, {row})", kind.cuda()),
            _ => format!("(i64)load_narrow(args.array<const u8>({at}), {}, {row})", column.width),
        };
        let tests: Vec<_> = present
            .iter()
            .cloned()
            .chain(column.valid.iter().map(|_| format!("load<u8>(args, {}, {row})", at + 1)))
            .collect();
        let valid = if tests.is_empty() { "true".into() } else { format!("({})", tests.join(" && ")) };
        let value = present.as_ref().map_or(value.clone(), |present| format!("{present} ? {value} : 0"));
        match column.dictionary() {
            Some(dictionary) => self.coded_text(Arc::clone(dictionary), value, &valid),
            None => Ok(self.define(*kind, value, valid)?.within(column.range)),
        }
    }

    /// The text at the position `code` in `dictionary`. It is looked up only where it is used.
    pub fn coded_text(&mut self, dictionary: Arc<Dictionary>, code: String, valid: &str) -> Generated {
        let (position, at) = (self.define(ValueKind::CODE, code, valid)?, self.reserve(&dictionary.words()));
        self.program.dictionary_buffers.extend(dictionary.heap.iter().chain([&dictionary.entries]).cloned());
        Ok(Value {
            kind: ValueKind::Text,
            code: format!("dictionary_text(args[{at}], args[{}], {position})", at + 1),
            valid: position.valid,
            range: None,
            coded: Some((dictionary, position.code)),
        })
    }
}
