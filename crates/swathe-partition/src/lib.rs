//! Partition-level operations: repartitioning, ordered operations, users' functions and SPMD programs.
//!
//! One such operation is a *partition step*, and goes through three layers:
//!
//! 1. [`node`] adds it to the logical plan.
//! 2. `lower` ([`Lowering`]) turns it into a `PartitionPlan`, from which any process can compute any partition.
//! 3. `run` executes that plan inside one physical operator, [`PartitionsExec`].
//!
//! Some steps need facts about the data first, such as row counts, divisions or running totals. For those, lowering
//! runs a *pass*: a job of its own that materialises rows in each process's [`Store`], or summarises them. Materialised
//! rows belong to a *lease*, and are freed when it is dropped. Another crate can run passes of its own, as a [`Kernel`].

mod batches;
mod channel;
mod chunk;
mod divisions;
mod functions;
mod keys;
mod layout;
mod lower;
mod map;
pub mod node;
mod ordered;
mod partition_count;
mod partition_set;
mod reach;
mod run;
mod spmd;
mod store;
mod subplan;
mod wire;

pub use functions::{
    Accumulator, Block, Function, FunctionError, FunctionKind, Partition, Rank, Reduction, install, installed,
    register, stop_idle_interpreters,
};
pub use layout::{Layout, Overlap, Partitioning};
pub use lower::{Host, Lowering, PartitionSource, Root, TaskOrder, UPLOADED_BYTES, check_functions, rows_of};
pub use map::{Map, SizedMap};
pub use node::{has_mark, mark, take_marked};
pub use ordered::{Ordered, Rolling, Statistic};
pub use reach::tick_of;
pub use run::{Kernel, KernelDecoder, KernelFunction, KernelTask, Lease, PartitionsCodec, PartitionsExec};
pub use spmd::{Starter, check_ranks};
pub use store::{Slice, Store};

/// A random id, unique across processes.
fn new_id() -> u64 {
    let (high, low) = uuid::Uuid::new_v4().as_u64_pair();
    high ^ low
}

/// A hash of `number`: one step of SplitMix64.
pub fn scramble(number: u64) -> u64 {
    let number = number.wrapping_add(0x9E37_79B9_7F4A_7C15);
    let number = (number ^ (number >> 30)).wrapping_mul(0xBF58_476D_1CE4_E5B9);
    let number = (number ^ (number >> 27)).wrapping_mul(0x94D0_49BB_1331_11EB);
    number ^ (number >> 31)
}
