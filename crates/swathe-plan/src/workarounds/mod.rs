//! Passes that correct a fault of DataFusion's. Each can be deleted when an upgrade mends that fault.

mod computed_keys;
mod deep_plans;
mod dependencies;
mod equal_windows;
mod false_constants;
mod filter_pushdown;
mod filtered_aggregates;
mod inlining;
mod leaked_limits;
mod limits_over_sorts;
mod null_structs;
mod offsets;
mod repeated_projections;
mod simplifier_guards;
mod unproven_order;
mod wide_plans;

pub(crate) use computed_keys::compute_keys_first;
pub(crate) use dependencies::{DeclareGroupKeys, ForgetDependencies};
pub(crate) use equal_windows::ShareEqualWindows;
pub use false_constants::ForgetConstantsCodec;
pub(crate) use false_constants::ForgetFalseConstants;
pub(crate) use filter_pushdown::{PushDownSafeFilters, PushFiltersIntoScans};
pub(crate) use filtered_aggregates::AnswerUnfilteredAggregates;
pub(crate) use inlining::NarrowOuterJoins;
pub(crate) use limits_over_sorts::put_limits_on_sorts;
pub(crate) use null_structs::MaskNullStructs;
pub(crate) use offsets::PlaceSortsAboveOffsets;
pub(crate) use repeated_projections::KeepRepeatedProjections;
pub(crate) use simplifier_guards::GuardAgainstSimplifier;
pub(crate) use unproven_order::SortUnprovenInputs;
pub(crate) use wide_plans::{CoerceTypes, PruneColumns, UnlessWide};
