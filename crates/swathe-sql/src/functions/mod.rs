//! The functions that DataFusion lacks: those that users call, which `catalog` lists, and those through which the binder
//! gives SQL its meaning.

pub(crate) mod bins;
pub(crate) mod catalog;
pub(crate) mod conditions;
mod fold;
pub(crate) mod formats;
pub(crate) mod intervals;
pub(crate) mod json;
pub(crate) mod list_text;
pub(crate) mod patterns;
mod rowwise;
mod summaries;
mod templates;
pub(crate) mod text;
mod truncation;
pub(crate) mod zones;

use std::sync::Arc;

pub use catalog::function_reference;
pub(crate) use catalog::with_macros;
use datafusion::logical_expr::ScalarUDF;
pub use fold::list_fold;
pub use summaries::aggregates;
use swathe_core::builtin::Builtin;
use swathe_core::casts::Convert;
use swathe_core::numbers::arithmetic::{CHECKED, EXCLUSIVE_OR};

/// Every function that a bound plan may call and DataFusion lacks, for a session or a worker to register.
pub fn functions() -> Vec<Arc<ScalarUDF>> {
    let builtins = [
        bins::BIN_TIMESTAMP,
        formats::PARSE_TIMESTAMP,
        formats::STRFTIME_FORMAT,
        intervals::AS_INTERVAL,
        intervals::SCALE_INTERVAL,
        list_text::IS_LIST_TEXT,
        list_text::LIST_ITEMS,
        patterns::LIKE_PATTERN,
        patterns::SIMILAR_REGEX,
        zones::ADD_INTERVAL,
        zones::INSTANT_OF,
        zones::LOCAL_TIME,
        EXCLUSIVE_OR,
        swathe_core::SINGLE_ROW,
        conditions::ERROR,
        templates::FORMAT,
        templates::NUMBER_TEXT,
        swathe_core::null_structs::MASK_FIELDS,
        swathe_core::relabel::RELABEL,
        swathe_core::types::INTERVAL_LENGTH,
    ];
    let builtins = builtins.into_iter().chain(CHECKED).chain(text::FUNCTIONS).map(Builtin::function);
    let partial = summaries::READERS.into_iter().chain([formats::TRY_PARSE_TIMESTAMP]).map(rowwise::partial);
    let others = Convert::ALL.map(|convert| Arc::new(convert.into())).into_iter().chain([truncation::date_trunc()]);
    builtins.chain(partial).chain(others).chain(json::functions()).chain(of_spark()).collect()
}

/// Spark's own, where no other system has a function of that name with another meaning.
fn of_spark() -> [Arc<ScalarUDF>; 27] {
    use datafusion_spark::function::{bitwise, datetime, hash, map, math, string, url};
    [
        bitwise::bit_count(),
        bitwise::bit_get(),
        datetime::make_interval(),
        datetime::next_day(),
        hash::crc32(),
        hash::sha1(),
        hash::sha2(),
        hash::xxhash64(),
        map::map_from_arrays(),
        map::map_from_entries(),
        map::str_to_map(),
        math::bin(),
        math::expm1(),
        math::hex(),
        math::hypot(),
        math::rint(),
        math::unhex(),
        math::width_bucket(),
        string::base64(),
        string::elt(),
        string::format_string(),
        string::soundex(),
        string::unbase64(),
        url::parse_url(),
        url::try_parse_url(),
        url::url_decode(),
        url::url_encode(),
    ]
}
