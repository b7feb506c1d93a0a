//! Dense arrays that are computed block by block, on the passes, stores and ranks of `swathe-partition`.
//!
//! ```text
//! build     an Array's methods check shapes and types, and add a Node to a graph
//! plan      decides which nodes are stored, and runs a pass for each, from the sources up
//! run       a pass's task computes one block of a node, by asking its inputs for the regions that it needs
//! kernels   the loops over one block's values        files   Zarr and .npy
//! ```
//!
//! Nothing is computed but the regions that a result needs, and a block that is not stored lives only as long as its task.
//! So a slice reads only its blocks, and memory grows with the size of a block and not of the array.

mod build;
mod copy;
mod dense;
mod dtype;
mod files;
mod functions;
mod graph;
mod grid;
mod kernels;
mod local_part;
mod node;
mod operator;
mod placement;
mod plan;
mod region;
mod run;
mod selection;
mod view;

pub use build::{Array, Boundary, Index, Operand, Reducer};
pub use dense::Dense;
pub use dtype::{DType, Element};
pub use files::zarr::ZarrOptions;
pub use functions::{Block, block_function, message_schema};
pub use kernels::random::Distribution;
pub use local_part::{LocalPart, rank_function};
pub use ndarray;
pub use num_complex::{Complex32, Complex64};
pub use operator::Operator;
pub use plan::{Planner, frame_of};
pub use run::decode_kernel;
