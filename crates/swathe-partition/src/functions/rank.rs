//! The handle through which a function of `spmd` exchanges messages with the other ranks.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, RecordBatch};
use datafusion::arrow::compute::kernels::{cmp, numeric, zip::zip};
use datafusion::arrow::compute::{cast, is_not_null, is_null};
use datafusion::arrow::datatypes::Schema;
use swathe_core::floats::comparable;

use super::{FunctionError, Outcome, Partition};
use crate::batches::unnamed_batch;
use crate::channel::{Channel, SentCounts};

/// How [`Rank::all_reduce`] combines values. NULLs are ignored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Deserialize)]
#[non_exhaustive]
pub enum Reduction {
    /// The sum, taken in rank order so that floats give the same result every time.
    Sum,
    /// The least.
    Min,
    /// The greatest.
    Max,
}

/// Carries one rank's messages. `call` names the method that a message is for, so that a mismatch can be reported.
pub(crate) trait Transport: std::fmt::Debug + Send {
    /// Sends without waiting for the receiver.
    fn put(&self, channel: Channel, call: &str, rows: &RecordBatch) -> Outcome<()>;

    /// Waits for the next message, and returns it with the call that it was sent for.
    fn take(&self, channel: Channel, call: &str) -> Outcome<(String, RecordBatch)>;

    /// Whether the ranks have been stopped.
    fn is_closed(&self) -> bool;

    fn sent(&self) -> SentCounts;
}

/// One of the ranks that run a function together.
///
/// Every rank must make the same collective calls in the same order: `broadcast`, `gather`, `all_reduce` and `barrier`.
/// Any call fails once another rank has, so pass its error on.
#[derive(Debug)]
pub struct Rank {
    partition: Partition,
    transport: Box<dyn Transport>,
}

impl Rank {
    pub(crate) fn new(partition: Partition, transport: Box<dyn Transport>) -> Self {
        Self { partition, transport }
    }

    pub(crate) fn sent(&self) -> SentCounts {
        self.transport.sent()
    }

    pub(crate) fn is_stopped(&self) -> bool {
        self.transport.is_closed()
    }

    /// This rank's number, from 0.
    pub fn rank(&self) -> usize {
        self.partition.index
    }

    /// How many ranks there are.
    pub fn size(&self) -> usize {
        self.partition.count
    }

    /// This rank's partition of the frame.
    pub fn partition(&self) -> &Partition {
        &self.partition
    }

    /// Sends `rows` to rank `to` without waiting. They stay in memory until they are received.
    pub fn send(&self, to: usize, rows: &RecordBatch) -> Result<(), FunctionError> {
        self.put(Channel { from: self.rank(), to, is_collective: false }, "recv", rows)
    }

    /// Waits for the next message from rank `from`.
    pub fn recv(&self, from: usize) -> Result<RecordBatch, FunctionError> {
        self.take(Channel { from, to: self.rank(), is_collective: false }, "recv")
    }

    /// Returns the rows of `root` on every rank. The other ranks may pass `None`.
    pub fn broadcast(&self, root: usize, rows: Option<&RecordBatch>) -> Result<RecordBatch, FunctionError> {
        self.spread(root, rows, "broadcast")
    }

    /// Returns the rows of every rank, in order, on `root`. The other ranks get an empty list.
    pub fn gather(&self, root: usize, rows: &RecordBatch) -> Result<Vec<RecordBatch>, FunctionError> {
        self.collect(root, rows, "gather")
    }

    /// Combines all ranks' `values` element by element. Their types and lengths must agree.
    pub fn all_reduce(&self, values: ArrayRef, how: Reduction) -> Result<ArrayRef, FunctionError> {
        let call = match how {
            Reduction::Sum => "all_reduce(Sum)",
            Reduction::Min => "all_reduce(Min)",
            Reduction::Max => "all_reduce(Max)",
        };
        let length = values.len();
        let mut all = self.collect(0, &unnamed_batch(vec![values], length)?, call)?.into_iter().zip(0..);
        let first = all.next().map(|(first, _)| Arc::clone(first.column(0)));
        let reduce = |first| all.try_fold(first, |so_far, (rows, rank)| reduced(&so_far, rows.column(0), how, rank));
        let result = first.map(reduce).transpose()?.map(|result| unnamed_batch(vec![result], length)).transpose()?;
        Ok(Arc::clone(self.spread(0, result.as_ref(), call)?.column(0)))
    }

    /// Returns once every rank has called it.
    pub fn barrier(&self) -> Result<(), FunctionError> {
        let nothing = RecordBatch::new_empty(Arc::new(Schema::empty()));
        self.collect(0, &nothing, "barrier")?;
        self.spread(0, Some(&nothing), "barrier").map(drop)
    }

    /// Sends each of `messages` to its rank, and returns one from each of `sources`. It is collective among those ranks,
    /// which must all be in the same `call`.
    #[doc(hidden)]
    pub fn exchange(
        &self,
        call: &str,
        messages: &[(usize, RecordBatch)],
        sources: &[usize],
    ) -> Outcome<Vec<RecordBatch>> {
        let own = self.rank();
        messages
            .iter()
            .try_for_each(|(to, rows)| self.put(Channel { from: own, to: *to, is_collective: true }, call, rows))?;
        sources.iter().map(|from| self.take(Channel { from: *from, to: own, is_collective: true }, call)).collect()
    }

    fn spread(&self, root: usize, rows: Option<&RecordBatch>, call: &str) -> Outcome<RecordBatch> {
        if root != self.rank() {
            return self.take(Channel { from: root, to: self.rank(), is_collective: true }, call);
        }
        let rows = rows.ok_or("the root of a broadcast must give rows")?;
        let mut others = (0..self.size()).filter(|to| *to != root);
        others.try_for_each(|to| self.put(Channel { from: root, to, is_collective: true }, call, rows))?;
        self.check(root).map(|()| rows.clone())
    }

    fn collect(&self, root: usize, rows: &RecordBatch, call: &str) -> Outcome<Vec<RecordBatch>> {
        let channel = |from| Channel { from, to: root, is_collective: true };
        if root != self.rank() {
            return self.put(channel(self.rank()), call, rows).map(|()| Vec::new());
        }
        self.check(root)?;
        (0..self.size())
            .map(|from| if from == root { Ok(rows.clone()) } else { self.take(channel(from), call) })
            .collect()
    }

    fn check(&self, other: usize) -> Outcome<()> {
        match () {
            () if other >= self.size() => Err(format!("there is no rank {other} among {}", self.size()).into()),
            () if self.transport.is_closed() => Err("the ranks have been stopped".into()),
            () => Ok(()),
        }
    }

    fn put(&self, channel: Channel, call: &str, rows: &RecordBatch) -> Outcome<()> {
        self.check(channel.to)?;
        self.transport.put(channel, call, rows)
    }

    fn take(&self, channel: Channel, call: &str) -> Outcome<RecordBatch> {
        self.check(channel.from)?;
        let (theirs, rows) = self.transport.take(channel, call)?;
        if theirs != call {
            return Err(format!("it is in {call}, and rank {} in {theirs}", channel.from).into());
        }
        Ok(rows)
    }
}

fn reduced(so_far: &ArrayRef, values: &ArrayRef, how: Reduction, rank: usize) -> Outcome<ArrayRef> {
    let shape = |values: &ArrayRef| format!("{} of {}", values.len(), values.data_type());
    if (so_far.len(), so_far.data_type()) != (values.len(), values.data_type()) {
        return Err(
            format!("all_reduce has {} from rank 0, and {} from rank {rank}", shape(so_far), shape(values)).into()
        );
    }
    let both = match how {
        Reduction::Sum => cast(&numeric::add(so_far, values)?, values.data_type())?,
        Reduction::Min => zip(&cmp::lt(&comparable(values), &comparable(so_far))?, values, so_far)?,
        Reduction::Max => zip(&cmp::gt(&comparable(values), &comparable(so_far))?, values, so_far)?,
    };
    if so_far.null_count() + values.null_count() == 0 {
        return Ok(both);
    }
    Ok(zip(&is_null(so_far)?, values, &zip(&is_not_null(values)?, &both, so_far)?)?)
}
