//! Users' functions. A plan carries a function's name and types, and the process that runs it finds the code. Only a
//! Python function's code travels with it.

mod expressions;
mod partition;
mod python;
mod rank;

use std::collections::HashMap;
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, LazyLock, Weak};

use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::plan_err;
use datafusion::error::{DataFusionError, Result};
use datafusion::logical_expr::Expr;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use swathe_core::{Error, ErrorKind, fail, failure, panic_message};

pub use expressions::{Accumulator, register};
pub(crate) use expressions::{UserUdf, called_in};
pub use partition::{Block, Partition};
pub use python::stop_idle_interpreters;
pub(crate) use rank::Transport;
pub use rank::{Rank, Reduction};

use crate::batches::renamed;
use crate::wire::{IpcBatch, Shared};

/// Whatever a function fails with. Its text becomes part of the statement's error.
pub type FunctionError = Box<dyn std::error::Error + Send + Sync>;

pub(crate) type Outcome<T> = Result<T, FunctionError>;
type OfPartition = dyn Fn(&Partition) -> Outcome<RecordBatch> + Send + Sync;
type OfRank = dyn Fn(&Rank) -> Outcome<RecordBatch> + Send + Sync;
type OfColumns = dyn Fn(&[ArrayRef]) -> Outcome<ArrayRef> + Send + Sync;

pub(crate) enum FunctionCode {
    Partitions(Box<OfPartition>),
    Ranks(Box<OfRank>),
    Scalar(Box<OfColumns>),
    Aggregate(fn() -> Box<dyn Accumulator>),
}

/// What a function is given. Each is named for the constructor of [`Function`] that makes one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum FunctionKind {
    /// Rows.
    Partitions,
    /// A rank.
    Ranks,
    /// Columns.
    Scalar,
    /// A group's values.
    Aggregate,
}

/// Every function of this process, by id. Workers that are threads of this process find functions here.
static LIVE: LazyLock<Mutex<HashMap<u64, Weak<FunctionBody>>>> = LazyLock::new(Mutex::default);
/// The functions given to `swathe::init`, which a plan from another process finds by name.
static INSTALLED: Mutex<Vec<Function>> = Mutex::new(Vec::new());

pub(crate) struct FunctionBody {
    id: u64,
    pub code: FunctionCode,
}

impl Drop for FunctionBody {
    fn drop(&mut self) {
        LIVE.lock().remove(&self.id);
    }
}

/// A function's name, kind and types: the part that is sent with a plan.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct FunctionSpec {
    pub name: String,
    pub id: u64,
    pub kind: FunctionKind,
    /// The schema of the result. For a scalar or aggregate function: the arguments, an aggregate's state, and the
    /// result.
    pub types: IpcBatch,
    pub keeps_rows: bool,
    pub argument: Option<Shared<IpcBatch>>,
    /// The code of a Python function.
    pub pickle: Option<Shared<IpcBatch>>,
}

/// Code with a name and a declared result, which is checked each time. Clones are cheap.
#[derive(Clone)]
#[must_use]
pub struct Function {
    pub(crate) declared: FunctionSpec,
    /// A Python function has none, since its code is in its declaration.
    body: Option<Arc<FunctionBody>>,
}

impl Function {
    fn new(name: &str, kind: FunctionKind, types: SchemaRef, code: FunctionCode) -> Self {
        let body = Arc::new(FunctionBody { id: crate::new_id(), code });
        LIVE.lock().insert(body.id, Arc::downgrade(&body));
        let (name, types) = (name.to_string(), IpcBatch::none(&types));
        Self {
            declared: FunctionSpec { name, id: body.id, kind, types, keeps_rows: false, argument: None, pickle: None },
            body: Some(body),
        }
    }

    fn of_types(name: &str, kind: FunctionKind, types: impl Iterator<Item = DataType>, code: FunctionCode) -> Self {
        let fields: Vec<_> = types.zip(0..).map(|(of, at)| Field::new(format!("c{at}"), of, true)).collect();
        Self::new(name, kind, Arc::new(Schema::new(fields)), code)
    }

    /// A function from rows to rows, for `map_partitions`, `map_overlap`, `map_groups` and `reduce`.
    pub fn partitions(
        name: &str,
        output: impl Into<SchemaRef>,
        code: impl Fn(&Partition) -> Result<RecordBatch, FunctionError> + Send + Sync + 'static,
    ) -> Self {
        Self::new(name, FunctionKind::Partitions, output.into(), FunctionCode::Partitions(Box::new(code)))
    }

    /// A function that `spmd` runs on every rank. What a rank returns is its partition of the result.
    pub fn ranks(
        name: &str,
        output: impl Into<SchemaRef>,
        code: impl Fn(&Rank) -> Result<RecordBatch, FunctionError> + Send + Sync + 'static,
    ) -> Self {
        Self::new(name, FunctionKind::Ranks, output.into(), FunctionCode::Ranks(Box::new(code)))
    }

    /// A function from columns to a column of the same length. The arguments are cast to `inputs`, and each value must
    /// depend on its own row alone.
    pub fn scalar(
        name: &str,
        inputs: impl IntoIterator<Item = DataType>,
        output: DataType,
        code: impl Fn(&[ArrayRef]) -> Result<ArrayRef, FunctionError> + Send + Sync + 'static,
    ) -> Self {
        Self::of_types(
            name,
            FunctionKind::Scalar,
            inputs.into_iter().chain([output]),
            FunctionCode::Scalar(Box::new(code)),
        )
    }

    /// A function from a group's rows to one value. `state` is the type of [`Accumulator::state`].
    pub fn aggregate<A: Accumulator + Default>(
        name: &str,
        inputs: impl IntoIterator<Item = DataType>,
        state: DataType,
        output: DataType,
    ) -> Self {
        let code = FunctionCode::Aggregate(|| Box::new(A::default()));
        Self::of_types(name, FunctionKind::Aggregate, inputs.into_iter().chain([state, output]), code)
    }

    /// Promises to return one row for each input row, in the same order, so that a frame keeps its map.
    pub fn keeping_rows(mut self) -> Self {
        self.declared.keeps_rows = true;
        self
    }

    /// The same function, with values for [`Partition::argument`]. They travel with the plan; what a closure has
    /// captured does not.
    pub fn with_argument(&self, argument: RecordBatch) -> Self {
        let mut function = self.clone();
        function.declared.argument = Some(IpcBatch(argument).into());
        function
    }

    /// A call of a scalar or aggregate function. A call of any other is an error where it is used.
    pub fn call(&self, arguments: impl IntoIterator<Item = Expr>) -> Expr {
        UserUdf::call(self, arguments.into_iter().collect())
    }

    /// The function's name.
    pub fn name(&self) -> &str {
        &self.declared.name
    }

    pub(crate) fn expect(&self, kind: FunctionKind, method: &str) -> Result<()> {
        if self.declared.kind != kind {
            let [wanted, made] = [kind, self.declared.kind].map(|kind| format!("{kind:?}").to_lowercase());
            return plan_err!("{method} takes a Function::{wanted}, and '{}' is a Function::{made}", self.name());
        }
        Ok(())
    }
}

impl fmt::Debug for Function {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Function").field(&self.declared.name).finish()
    }
}

/// Lets plans from other processes call `functions` by name. Each replaces an earlier one of the same name.
pub fn install(functions: Vec<Function>) {
    INSTALLED.lock().extend(functions);
}

/// The installed functions, in the order of their installation.
pub fn installed() -> Vec<Function> {
    INSTALLED.lock().clone()
}

fn describe_schema(schema: &Schema) -> String {
    let fields = schema.fields().iter().map(|field| format!("{}: {}", field.name(), field.data_type()));
    format!("({})", fields.collect::<Vec<_>>().join(", "))
}

impl FunctionSpec {
    pub fn schema(&self) -> &SchemaRef {
        self.types.schema_ref()
    }

    pub fn body(&self) -> Result<Arc<FunctionBody>> {
        if let Some(pickle) = &self.pickle {
            if swathe_core::python::refuses_functions() {
                return Err(self.unauthenticated());
            }
            let code = python::code(self.id, self.kind, self.schema(), pickle.clone());
            return Ok(Arc::new(FunctionBody { id: self.id, code }));
        }
        let local = LIVE.lock().get(&self.id).cloned();
        if let Some(body) = local.and_then(|local| local.upgrade()) {
            return Ok(body);
        }
        match INSTALLED.lock().iter().rev().find(|function| function.name() == self.name) {
            Some(Function { declared, body: Some(body) })
                if (declared.kind, declared.schema()) == (self.kind, self.schema()) =>
            {
                Ok(Arc::clone(body))
            }
            Some(_) => fail!(
                UserFunction,
                "its function '{}' is declared with other types; run the same program on every worker",
                self.name
            ),
            None => fail!(
                NotFound,
                "there is no function '{}'; a worker must be a program that gives it to swathe::init, with Setup::function",
                self.name
            ),
        }
    }

    pub fn unauthenticated(&self) -> DataFusionError {
        failure!(
            PermissionDenied,
            "the Python function '{}' travels only over authenticated links, and this cluster is --insecure; start it with --tls",
            self.name
        )
    }

    /// Runs a user's `code`, and turns its error or panic into an error that names the function and `place`.
    pub fn guard<T>(&self, place: &dyn fmt::Display, code: impl FnOnce() -> Outcome<T>) -> Result<T> {
        match catch_unwind(AssertUnwindSafe(code)) {
            Ok(Ok(result)) => Ok(result),
            Ok(Err(error)) => {
                if swathe_core::cancellation::is_cancelled() {
                    return fail!(Cancelled, "cancelled");
                }
                let fault = Error::of(&self.fault(place, &format_args!("failed: {error}")));
                // A rank passes on the error of a send to a lost worker, after which the statement can run again.
                let lost =
                    error.downcast_ref::<Error>().map(Error::kind).filter(|kind| *kind == ErrorKind::InputChanged);
                Err(fault.with_kind(lost.unwrap_or(ErrorKind::UserFunction)).into())
            }
            Err(panic) => Err(self.fault(place, &format_args!("panicked: {}", panic_message(&*panic)))),
        }
    }

    pub fn fault(&self, place: &dyn fmt::Display, what: &dyn fmt::Display) -> DataFusionError {
        failure!(UserFunction, "the function '{}'{place} {what}", self.name)
    }

    /// Checks `result` against the declared schema, and against the number of `rows` if that is fixed.
    pub fn checked(&self, place: &dyn fmt::Display, result: RecordBatch, rows: Option<usize>) -> Result<RecordBatch> {
        let (declared, given) = (self.schema(), result.schema());
        let pairs = || declared.fields().iter().zip(given.fields());
        if declared.fields().len() != given.fields().len()
            || pairs().any(|(a, b)| (a.name(), a.data_type()) != (b.name(), b.data_type()))
        {
            let (declared, given) = (describe_schema(declared), describe_schema(&given));
            return Err(self.fault(place, &format_args!("returned {given}, and declares {declared}")));
        }
        let mut columns = declared.fields().iter().zip(result.columns());
        if let Some((field, _)) = columns.find(|(field, column)| !field.is_nullable() && column.null_count() > 0) {
            return Err(
                self.fault(place, &format_args!("returned NULL in {}, which it declares not nullable", field.name()))
            );
        }
        match rows.filter(|rows| *rows != result.num_rows()) {
            Some(rows) => Err(self.fault(
                place,
                &format_args!("must return a row for each of {rows}, and returned {}", result.num_rows()),
            )),
            None => renamed(declared, result),
        }
    }
}
