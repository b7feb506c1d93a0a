//! Turns a pipeline into the CUDA source of one module. Nothing here touches a device.
//!
//! A pipeline takes each row of its origin through filters, projections and join probes to a target, in registers. Only
//! functions of one row are generated. The loops around them are hand-written kernels from `kernels/`.
//!
//! The code is fitted to what is known of the rows: how their columns are packed, the ranges of their values, and
//! whether a join's keys repeat. Literals, ranges and addresses are the kernel's arguments. So no text of the query
//! enters the source, and queries that differ only in literals share a kernel unless those change what is safe.

mod arithmetic;
mod calendar;
mod case_tables;
mod cast;
mod cells;
mod columns;
mod dictionary;
mod expression;
mod frame;
mod functions;
mod generate;
mod group_layout;
mod group_results;
mod groups;
mod hashes;
mod join;
mod phases;
mod pipeline;
mod program;
mod store;
mod text;
mod text_casts;
mod value;
mod window;
mod writer;
mod zones;

pub(crate) use generate::{generate, generate_trial};
pub(crate) use group_layout::{GroupKeys, GroupLayout};
pub(crate) use pipeline::{ExtraColumns, GroupInput, Origin, Step, Storage, Target};
pub(crate) use program::{Placement, Program};
