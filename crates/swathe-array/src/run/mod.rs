//! What a task does. A [`Job`] says which block each task of a pass computes and where that goes. An [`Evaluator`] computes
//! it, by asking each node for just the region that its reader needs.

mod blocks;
mod call;
mod columns;
mod evaluator;
mod job;
mod shuffle;
mod solve;

use evaluator::Evaluator;
pub(crate) use evaluator::{Pieces, is_fused};
pub use job::decode_kernel;
pub(crate) use job::{Job, Sink, Work};
pub(crate) use solve::{Elimination, Kept, Substitution};
