//! Swathe's own passes. [`crate::pipeline`] puts them in order.

mod distinct_groups;
mod filtered_arguments;
mod float_order;
mod join_keys;
mod joins;
mod lookups;
mod outer_joins;
mod rank_limits;
pub(crate) mod sharing;
mod shuffles;
mod stored_order;
mod whole_windows;

pub(crate) use distinct_groups::GroupDistinctValues;
pub(crate) use filtered_arguments::guarded_by_filter;
pub(crate) use float_order::is_comparison;
pub(crate) use float_order::order_floats;
pub(crate) use join_keys::{ExtractJoinKeys, add_null_safe_keys};
pub use joins::RunsOn;
pub(crate) use joins::{OrderJoins, has_merged_marks};
pub(crate) use outer_joins::DropUnmatchedPadding;
pub(crate) use rank_limits::limit_ranks;
pub use shuffles::PartitionedCodec;
pub(crate) use shuffles::avoid_shuffles;
pub(crate) use stored_order::UseStoredOrder;
pub(crate) use whole_windows::LookUpWholeWindows;
