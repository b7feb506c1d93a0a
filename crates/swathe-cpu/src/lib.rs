//! Swathe's own CPU operators: a Parquet scan that filters as it decodes, a hash join, an aggregation and a sort
//! that can spill, and window functions.
//!
//! Plans are made, sent to workers and explained with DataFusion's operators. Just before a process runs a plan, it
//! calls [`specialise`], which swaps these operators in wherever they apply. Each keeps the schema, partitioning and
//! order of the operator that it replaces, so the rest of the plan is unaffected.
//!
//! For a GPU, [`encoded`] opens and prunes a scan's files in the same way, and gives their pages as they are stored.
//!
//! Start reading at `swap`, which chooses the operators, and `operator`, which makes each one a node of the plan.

mod aggregate;
mod batches;
mod buckets;
mod conditions;
mod expressions;
mod filter;
mod groups;
mod join;
mod keys;
mod masks;
mod narrow;
mod operator;
mod parquet;
mod projection;
mod projector;
mod repeats;
mod simd;
mod sort;
mod sorted_values;
mod subplan;
mod swap;
mod window;

pub use parquet::{ParquetSampler, encoded};
pub use simd::{append_past_cache, with_simd};
pub use swap::specialise;

type Expr = std::sync::Arc<dyn datafusion::physical_expr::PhysicalExpr>;
