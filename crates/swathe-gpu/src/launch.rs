//! Runs a [`Program`] over some batches. Either all of their result comes back or none does, so the CPU can always
//! take over without a row being emitted twice.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, BooleanArray, RecordBatch, RecordBatchOptions};
use datafusion::arrow::compute::FilterBuilder;
use datafusion::arrow::datatypes::ToByteSlice;
use datafusion::error::DataFusionError;

use crate::codegen::{Fault, Grouping, Output, Program, STATUS_FAULT, STATUS_GROUPS, STATUS_WORDS, Shape};
use crate::columns;
use crate::cuda::Argument::{Buffer, Count};
use crate::cuda::{DeviceBuffer, Failure, Gpu, Stream};

/// The slots that a partition's first hash table has.
pub(crate) const FIRST_TABLE_SLOTS: u32 = 1024;
const TABLE_GROWTH: u32 = 16;

/// The result of `program` for `batches`. `table_slots` remembers how large a table the last ones needed.
pub(crate) fn run(
    gpu: &Gpu,
    program: &Program,
    batches: &[RecordBatch],
    table_slots: &mut u32,
) -> Result<Vec<RecordBatch>, Failure> {
    let rows = batches.iter().map(RecordBatch::num_rows).sum::<usize>() as u32;
    let mut call = Call {
        stream: Stream::new(gpu, program)?,
        program,
        rows,
        arguments: program.arguments.clone(),
        held: Vec::new(),
    };
    for &(position, column) in &program.inputs {
        let pieces: Vec<_> = batches.iter().map(|batch| batch.column(position)).collect();
        let (values, validity) = columns::encode(&pieces, column.kind)?;
        call.pass(column.at, call.stream.upload(&values)?);
        if let Some(validity) = validity {
            call.pass(column.at + 1, call.stream.upload(&validity)?);
        }
    }
    match &program.shape {
        Shape::Project(outputs) => call.project(outputs, batches),
        Shape::Aggregate(grouping) => call.aggregate(grouping, table_slots),
    }
}

struct Call<'a> {
    program: &'a Program,
    rows: u32,
    arguments: Vec<u64>,
    /// The buffers whose addresses are among the arguments.
    held: Vec<DeviceBuffer<'a>>,
    /// Dropped after them.
    stream: Stream<'a>,
}

impl<'a> Call<'a> {
    fn pass(&mut self, at: usize, buffer: DeviceBuffer<'a>) {
        self.arguments[at] = buffer.address();
        self.held.push(buffer);
    }

    /// The number of groups, once the kernel has ended without a fault.
    fn finish(&self, status: &DeviceBuffer) -> Result<usize, Failure> {
        let status = self.stream.download(status)?;
        let status: &[u32] = status.typed_data();
        Fault::from_word(status[STATUS_FAULT]).map_or(Ok(status[STATUS_GROUPS] as usize), |fault| Err(fault.into()))
    }

    fn project(mut self, outputs: &[Output], batches: &[RecordBatch]) -> Result<Vec<RecordBatch>, Failure> {
        let (rows, first_result) = (self.rows as usize, self.held.len());
        for output in outputs {
            if let Output::Computed(column) = output {
                self.pass(column.at, self.stream.zeroed(rows * column.kind.bytes())?);
                self.pass(column.at + 1, self.stream.zeroed(rows)?);
            }
        }
        let arguments = self.stream.upload(self.arguments.to_byte_slice())?;
        let (status, passed) = (self.stream.zeroed(4 * STATUS_WORDS)?, self.stream.zeroed(rows)?);
        self.stream.launch(
            "project",
            self.rows,
            &[Buffer(&arguments), Count(self.rows), Buffer(&status), Buffer(&passed)],
        )?;
        self.finish(&status)?;

        let passed = BooleanArray::from(columns::flags(&self.stream.download(&passed)?));
        let fields = outputs
            .iter()
            .zip(self.program.schema.fields())
            .filter(|(output, _)| matches!(output, Output::Computed(_)));
        let mut computed = Vec::new();
        for (buffers, (_, field)) in self.held[first_result..].chunks_exact(2).zip(fields) {
            let valid = columns::flags(&self.stream.download(&buffers[1])?);
            computed.push(columns::decode(self.stream.download(&buffers[0])?, valid, field.data_type())?);
        }
        Ok(self.assemble(outputs, batches, &computed, &passed)?)
    }

    /// The rows of each batch that passed, with their computed columns beside those that never left the host.
    fn assemble(
        &self,
        outputs: &[Output],
        batches: &[RecordBatch],
        computed: &[ArrayRef],
        passed: &BooleanArray,
    ) -> Result<Vec<RecordBatch>, DataFusionError> {
        let (mut start, mut results) = (0, Vec::new());
        for batch in batches {
            let rows = batch.num_rows();
            let (mut computed, mut columns) = (computed.iter(), Vec::new());
            for output in outputs {
                columns.extend(match output {
                    Output::Input(position) => Some(Arc::clone(batch.column(*position))),
                    Output::Literal(value) => Some(value.to_array_of_size(rows)?),
                    Output::Computed(_) => computed.next().map(|column| column.slice(start, rows)),
                });
            }
            let passed = FilterBuilder::new(&passed.slice(start, rows)).optimize().build();
            let columns = columns.iter().map(|column| passed.filter(column)).collect::<Result<_, _>>()?;
            results.push(self.batch(columns, passed.count())?);
            start += rows;
        }
        Ok(results)
    }

    fn aggregate(self, grouping: &Grouping, table_slots: &mut u32) -> Result<Vec<RecordBatch>, Failure> {
        let arguments = self.stream.upload(self.arguments.to_byte_slice())?;
        // A table counts as full when half of its slots are taken.
        let enough = (2 * self.rows).next_power_of_two();
        loop {
            let slots = enough.min(*table_slots);
            let status = self.stream.zeroed(4 * STATUS_WORDS)?;
            let owners = self.stream.zeroed(4 * slots as usize)?;
            let states = self.stream.zeroed(8 * grouping.state_words * slots as usize)?;
            let (arguments, rows) = (Buffer(&arguments), Count(self.rows));
            let table = [Buffer(&status), Buffer(&owners), Buffer(&states), Count(slots)];
            self.stream.launch("aggregate", self.rows, &[&[arguments, rows], &table[..]].concat())?;
            let groups = match self.finish(&status) {
                Err(Failure::Fault(Fault::TableFull)) if slots < enough => {
                    *table_slots = slots * TABLE_GROWTH;
                    continue;
                }
                outcome => outcome?,
            };

            let stride = grouping.key_words + grouping.state_words;
            let packed = self.stream.zeroed(8 * stride * groups)?;
            self.stream.launch("collect", slots, &[&[arguments], &table[..], &[Buffer(&packed)]].concat())?;
            let packed = self.stream.download(&packed)?;
            let columns = grouping.columns.iter().zip(self.program.schema.fields());
            let columns = columns
                .map(|(column, field)| columns::decode_groups(packed.typed_data(), stride, column, field.data_type()));
            return Ok(vec![self.batch(columns.collect::<Result<_, _>>()?, groups)?]);
        }
    }

    fn batch(&self, columns: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch, DataFusionError> {
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        Ok(RecordBatch::try_new_with_options(Arc::clone(&self.program.schema), columns, &options)?)
    }
}
