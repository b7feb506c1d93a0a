//! A table in the client's memory, as CREATE TABLE makes it. It enforces NOT NULL and its unique keys. Rows for
//! which there is no room wait in spill files.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::{Array, RecordBatch};
use datafusion::arrow::compute::concat_batches;
use datafusion::arrow::datatypes::{FieldRef, Schema, SchemaRef};
use datafusion::arrow::row::{RowConverter, SortField};
use datafusion::arrow::util::display::array_value_to_string;
use datafusion::catalog::memory::MemorySourceConfig;
use datafusion::catalog::{Session, TableProvider};
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{Expr, TableType};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use futures::stream;
use parking_lot::Mutex;
use swathe_core::batches::{bytes_of, compact_batch};
use swathe_core::buffer::{BatchBuffer, Buffered};
use swathe_core::{Plan, fail, failure};
use uuid::Uuid;

/// A statement's first batch stays in memory if it is smaller than this, and is merged into the table's last if that is
/// too. So single INSERTs make few batches, and few spill files.
const SMALL_BATCH_BYTES: usize = 32 << 10;

/// Columns in which no two rows are equal. A row with a NULL in them equals no other.
#[derive(Clone, Debug)]
pub struct UniqueKey {
    /// Their positions.
    pub columns: Vec<usize>,
    /// Whether it is the PRIMARY KEY, whose columns are NOT NULL.
    pub is_primary: bool,
}

type KeyValues = HashSet<Box<[u8]>>;

#[derive(Debug, Default)]
struct Contents {
    /// An id for each column of the batches. One that ALTER TABLE has dropped is never used again.
    columns: Vec<Uuid>,
    batches: Vec<Buffered>,
    keys: Vec<(UniqueKey, KeyValues)>,
}

/// Clones are the same table. One from before an ALTER TABLE, such as a view has, still reads the columns that it knew.
#[derive(Clone, Debug)]
pub struct MemoryTable {
    schema: SchemaRef,
    columns: Vec<Uuid>,
    defaults: Arc<HashMap<String, Expr>>,
    contents: Arc<Mutex<Contents>>,
    writer: Arc<tokio::sync::Mutex<()>>,
}

impl MemoryTable {
    /// A table with no rows. `defaults` has the values of columns that an INSERT leaves out.
    pub fn new(schema: Schema, defaults: HashMap<String, Expr>, keys: Vec<UniqueKey>) -> Result<Self> {
        let is_in_primary_key = |position| keys.iter().any(|key| key.is_primary && key.columns.contains(&position));
        let fields = schema.fields().iter().enumerate();
        let fields = fields
            .map(|(at, field)| field.as_ref().clone().with_nullable(field.is_nullable() && !is_in_primary_key(at)));
        let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
        let columns: Vec<_> = schema.fields().iter().map(|_| Uuid::new_v4()).collect();
        let contents = Arc::new(Mutex::new(Contents { columns: columns.clone(), ..Contents::default() }));
        let table = Self { schema, columns, defaults: Arc::new(defaults), contents, writer: Arc::default() };
        keys.into_iter().try_for_each(|key| table.add_key(key))?;
        Ok(table)
    }

    /// Takes the columns and rows of `altered`, a new table, and gives this table with those. `sources` has the position
    /// that each column had here, if it had one. The keys stay, unless they lose a column.
    pub fn alter(&self, mut altered: Self, sources: &[Option<usize>]) -> Result<Self> {
        let mut contents = self.contents.lock();
        for (key, _) in &contents.keys {
            let moved = key.columns.iter().map(|old| sources.iter().position(|source| *source == Some(*old)));
            if let Some(columns) = moved.collect() {
                altered.add_key(UniqueKey { columns, ..key.clone() })?;
            }
        }
        for (id, source) in altered.columns.iter_mut().zip(sources) {
            *id = source.map_or(*id, |old| self.columns[old]);
        }
        *contents = Contents { columns: altered.columns.clone(), ..std::mem::take(&mut *altered.contents.lock()) };
        Ok(Self { contents: Arc::clone(&self.contents), writer: Arc::clone(&self.writer), ..altered })
    }

    /// Each set of columns in which no two rows are equal.
    pub fn keys(&self) -> Vec<UniqueKey> {
        self.contents.lock().keys.iter().map(|(key, _)| key.clone()).collect()
    }

    /// The positions of the columns of its PRIMARY KEY.
    pub fn primary_key(&self) -> Option<Vec<usize>> {
        self.contents.lock().keys.iter().find(|(key, _)| key.is_primary).map(|(key, _)| key.columns.clone())
    }

    /// Waits until no other statement is changing the table. One that computes new rows from the old must hold this
    /// meanwhile, or it would undo the other's change.
    pub async fn lock_for_writing(&self) -> tokio::sync::MutexGuard<'_, ()> {
        self.writer.lock().await
    }

    /// Its rows as they are now.
    pub fn batches(&self) -> Vec<Buffered> {
        self.contents.lock().batches.clone()
    }

    /// Enforces `key` from now on. It fails if the rows so far break it.
    pub fn add_key(&self, key: UniqueKey) -> Result<()> {
        let mut contents = self.contents.lock();
        let values = self.new_values(&key, &KeyValues::new(), &contents.batches)?;
        contents.keys.push((key, values));
        Ok(())
    }

    /// Checks `batch` against the columns, and keeps it in `buffer` for [`Self::write`].
    pub fn prepare(&self, batch: &RecordBatch, is_first: bool, buffer: &mut BatchBuffer) -> Result<Buffered> {
        let batch = compact_batch(&self.checked(batch)?)?;
        if is_first && bytes_of(&batch) < SMALL_BATCH_BYTES {
            Ok(buffer.keep_in_memory(batch))
        } else {
            buffer.keep(&batch)
        }
    }

    /// Adds `batches` to the rows, or puts them in their place. If they break a constraint, nothing changes.
    pub fn write(&self, mut batches: Vec<Buffered>, replaces: bool, buffer: &mut BatchBuffer) -> Result<()> {
        batches.retain(|batch| batch.rows() > 0);
        let (mut contents, none) = (self.contents.lock(), KeyValues::new());
        if contents.columns != self.columns {
            return fail!(Conflict, "the columns of the table have changed; run the statement again");
        }
        let added = contents
            .keys
            .iter()
            .map(|(key, known)| self.new_values(key, if replaces { &none } else { known }, &batches));
        let added = added.collect::<Result<Vec<_>>>()?;
        if replaces {
            contents.batches.clear();
            contents.keys.iter_mut().for_each(|(_, known)| known.clear());
        }
        if let (Some(last), [only]) = (contents.batches.last_mut(), &batches[..])
            && last.bytes().max(only.bytes()) < SMALL_BATCH_BYTES
        {
            *last = self.prepare(&concat_batches(&self.schema, &[last.read()?, only.read()?])?, true, buffer)?;
            batches.clear();
        }
        contents.batches.extend(batches);
        contents.keys.iter_mut().zip(added).for_each(|((_, known), added)| known.extend(added));
        Ok(())
    }

    fn checked(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        for (field, column) in self.schema.fields().iter().zip(batch.columns()) {
            if !field.is_nullable() && column.logical_null_count() > 0 {
                return fail!(InvalidInput, "the column {} is NOT NULL, and a row has a NULL in it", field.name());
            }
        }
        Ok(RecordBatch::try_new(Arc::clone(&self.schema), batch.columns()[..self.schema.fields().len()].to_vec())?)
    }

    /// The values of `key` in `batches`, unless one is there twice or is among those `known`.
    fn new_values(&self, key: &UniqueKey, known: &KeyValues, batches: &[Buffered]) -> Result<KeyValues> {
        let fields = self.schema.project(&key.columns)?.fields;
        let converter =
            RowConverter::new(fields.iter().map(|field| SortField::new(field.data_type().clone())).collect())?;
        let mut values = KeyValues::new();
        for batch in batches {
            let batch = batch.read()?;
            let columns: Vec<_> =
                key.columns.iter().map(|at| swathe_core::floats::comparable(batch.column(*at))).collect();
            for (row, value) in converter.convert_columns(&columns)?.iter().enumerate() {
                if columns.iter().all(|column| column.is_valid(row))
                    && (known.contains(value.data()) || !values.insert(value.data().into()))
                {
                    let shown = fields.iter().zip(&columns).map(|(field, column)| {
                        Ok(format!("{} = {}", field.name(), array_value_to_string(column, row)?))
                    });
                    let kind = if key.is_primary { "primary" } else { "unique" };
                    return fail!(
                        InvalidInput,
                        "duplicate value of a {kind} key: {}",
                        shown.collect::<Result<Vec<_>>>()?.join(", ")
                    );
                }
            }
        }
        Ok(values)
    }
}

#[async_trait]
impl TableProvider for MemoryTable {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn get_column_default(&self, column: &str) -> Option<&Expr> {
        self.defaults.get(column)
    }

    async fn scan(
        &self,
        _: &dyn Session,
        projection: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> Result<Plan> {
        let rows = {
            let contents = self.contents.lock();
            let position = |(id, field): (&Uuid, &FieldRef)| {
                let found = contents.columns.iter().position(|other| other == id);
                found.ok_or_else(|| {
                    failure!(NotFound, "the column {} has been dropped; create its view again", field.name())
                })
            };
            let positions = self.columns.iter().zip(self.schema.fields()).map(position).collect::<Result<_>>()?;
            HeldRows { schema: self.schema(), positions, batches: contents.batches.clone() }
        };
        if rows.batches.iter().any(|batch| batch.spilled_bytes() > 0) {
            return Ok(Arc::new(StreamingTableExec::try_new(
                self.schema(),
                vec![Arc::new(rows)],
                projection,
                [],
                false,
                None,
            )?));
        }
        Ok(MemorySourceConfig::try_new_exec(
            &[rows.read().collect::<Result<_>>()?],
            self.schema(),
            projection.cloned(),
        )?)
    }
}

/// A table's rows at one moment. If any have spilled they cannot travel with a plan, so it runs in the client.
#[derive(Clone, Debug)]
struct HeldRows {
    schema: SchemaRef,
    /// Where each column is in the batches.
    positions: Vec<usize>,
    batches: Vec<Buffered>,
}

impl HeldRows {
    fn read(self) -> impl Iterator<Item = Result<RecordBatch>> {
        let Self { schema, positions, batches } = self;
        batches.into_iter().map(move |batch| {
            Ok(RecordBatch::try_new(Arc::clone(&schema), batch.read()?.project(&positions)?.columns().to_vec())?)
        })
    }
}

impl PartitionStream for HeldRows {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let batches = stream::iter(self.clone().read());
        Box::pin(RecordBatchStreamAdapter::new(Arc::clone(&self.schema), batches))
    }
}
