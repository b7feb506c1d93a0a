//! Python functions. A plan carries the pickled function, and each call runs in a Python process of its own: so calls share
//! no interpreter lock, a crash is only an error, and a cancelled call can be killed.
//!
//! A call is one message to an [`Interpreter`]. That answers with [`Request`]s, each of which gets a reply, until it is
//! done. `python/swathe/_interpreter.py` is the other side.

mod interpreter;

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::arrow::datatypes::SchemaRef;
use serde::Deserialize;
use serde_json::{Value, json};
use swathe_core::cancellation::is_cancelled;
use swathe_core::export::conform;

use interpreter::Interpreter;
pub use interpreter::stop_idle_interpreters;

use super::{Function, FunctionCode, FunctionKind, FunctionSpec, Outcome, Partition, Rank, Reduction};
use crate::batches::unnamed_batch;
use crate::wire::{IpcBatch, Shared};

#[derive(Deserialize)]
#[serde(tag = "request", rename_all = "snake_case")]
enum Request {
    /// The interpreter has not seen this function yet.
    Pickle,
    /// A module that it has imported was edited since, so another interpreter has to take the call.
    Restart,
    Done,
    Failed {
        message: String,
    },
    Blocks,
    Send {
        to: usize,
    },
    Recv {
        source: usize,
    },
    Broadcast {
        root: usize,
    },
    Gather {
        root: usize,
    },
    AllReduce {
        how: Reduction,
    },
    Barrier,
    Exchange {
        call: String,
        to: Vec<usize>,
        sources: Vec<usize>,
    },
}

/// A pickled function, and the types of its result.
struct Pickled {
    id: u64,
    pickle: Shared<IpcBatch>,
    result: SchemaRef,
}

impl Function {
    /// A Python function. `pickle` is one value, which only the Python package makes and reads. `types` has the result's
    /// columns, or for a scalar function its arguments and then its result.
    #[doc(hidden)]
    pub fn python(name: &str, kind: FunctionKind, types: SchemaRef, pickle: RecordBatch) -> Self {
        let (name, types, pickle) = (name.to_string(), IpcBatch::none(&types), Some(IpcBatch(pickle).into()));
        let declared =
            FunctionSpec { name, id: crate::new_id(), kind, types, keeps_rows: false, argument: None, pickle };
        Self { declared, body: None }
    }
}

/// `id` tells an interpreter whether it has the function already.
pub(super) fn code(id: u64, kind: FunctionKind, types: &SchemaRef, pickle: Shared<IpcBatch>) -> FunctionCode {
    let function = Pickled { id, pickle, result: Arc::clone(types) };
    match kind {
        FunctionKind::Partitions => FunctionCode::Partitions(Box::new(move |part| function.on_partition(part, None))),
        FunctionKind::Ranks => {
            FunctionCode::Ranks(Box::new(move |rank| function.on_partition(rank.partition(), Some(rank))))
        }
        FunctionKind::Scalar | FunctionKind::Aggregate => {
            FunctionCode::Scalar(Box::new(move |columns| function.on_columns(columns)))
        }
    }
}

impl Pickled {
    fn on_columns(&self, columns: &[ArrayRef]) -> Outcome<ArrayRef> {
        let rows = unnamed_batch(columns.to_vec(), columns.first().map_or(0, |column| column.len()))?;
        let result = Arc::new(self.result.project(&[self.result.fields().len() - 1])?);
        Ok(Arc::clone(conform(&self.call(json!({}), &rows, None, None)?, &result)?.column(0)))
    }

    fn on_partition(&self, partition: &Partition, rank: Option<&Rank>) -> Outcome<RecordBatch> {
        let Partition { rows, index, count, overlap, group_rows, .. } = partition;
        let place =
            json!({ "index": index, "count": count, "overlap": overlap, "groups": group_rows, "map": partition.map() });
        Ok(conform(&self.call(place, rows, Some(partition), rank)?, &self.result)?)
    }

    fn call(
        &self,
        place: Value,
        rows: &RecordBatch,
        part: Option<&Partition>,
        rank: Option<&Rank>,
    ) -> Outcome<RecordBatch> {
        let is_stopped = || is_cancelled() || rank.is_some_and(Rank::is_stopped);
        let start = || -> Outcome<_> {
            if is_stopped() {
                return Err("it was cancelled".into());
            }
            let mut link = Interpreter::take(&is_stopped)?;
            link.send(json!({ "function": self.id, "place": place }), std::slice::from_ref(rows))?;
            Ok(link)
        };
        let (mut link, rank) = (start()?, || rank.ok_or("only a function of spmd has a rank"));
        loop {
            let (request, tables) = link.receive()?;
            let (given, mut starts) = (|| tables.first().ok_or("a message has no rows"), Vec::new());
            let reply = match serde_json::from_value(request)? {
                Request::Done => {
                    link.release();
                    return Ok(given()?.clone());
                }
                Request::Failed { message } => {
                    link.release();
                    return Err(message.into());
                }
                Request::Restart => {
                    link = start()?;
                    continue;
                }
                Request::Pickle => vec![self.pickle.0.clone()],
                Request::Blocks => {
                    let blocks = part.into_iter().flat_map(Partition::blocks).inspect(|block| starts.push(block.start));
                    blocks.flat_map(|block| [block.before, block.rows, block.after]).collect()
                }
                Request::Send { to } => rank()?.send(to, given()?).map(|()| Vec::new())?,
                Request::Recv { source } => vec![rank()?.recv(source)?],
                Request::Broadcast { root } => vec![rank()?.broadcast(root, tables.first())?],
                Request::Gather { root } => rank()?.gather(root, given()?)?,
                Request::AllReduce { how } => {
                    let reduced = rank()?.all_reduce(Arc::clone(given()?.column(0)), how)?;
                    vec![unnamed_batch(vec![reduced], given()?.num_rows())?]
                }
                Request::Exchange { call, to, sources } => {
                    rank()?.exchange(&call, &to.into_iter().zip(tables).collect::<Vec<_>>(), &sources)?
                }
                Request::Barrier => rank()?.barrier().map(|()| Vec::new())?,
            };
            link.send(json!({ "starts": starts }), &reply)?;
        }
    }
}
