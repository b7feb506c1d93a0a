//! The CPU's hot operators: a Parquet scan that filters as it decodes, a hash join and an aggregation that spill, and
//! running windows.
//!
//! Plans are made, sent and explained with DataFusion's operators. The process that runs one swaps these in last, and
//! each keeps the schema, partitioning and order of the operator that it replaces.

mod aggregate;
mod batches;
mod buckets;
mod compute;
mod expressions;
mod join;
mod keys;
mod operator;
mod parquet;
mod swap;
mod vector;
mod window;

pub use parquet::ParquetSampler;
pub use swap::specialise;

type Expr = std::sync::Arc<dyn datafusion::physical_expr::PhysicalExpr>;
