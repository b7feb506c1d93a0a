//! The tables that a plan reads.

use datafusion::datasource::physical_plan::{FileGroup, FileScanConfig};
use datafusion::datasource::source::DataSourceExec;

use crate::{Plan, operators};

/// The name of each table of files that `plan` scans, once.
pub fn scanned_tables(plan: &Plan) -> Vec<String> {
    let name = |scan: &Plan| {
        let files = scan.downcast_ref::<DataSourceExec>()?.data_source().downcast_ref::<FileScanConfig>()?;
        Some(files.file_groups.iter().flat_map(FileGroup::iter).next()?.table_reference.as_ref()?.table().to_string())
    };
    let mut names = Vec::from_iter(operators(plan).into_iter().filter_map(name));
    names.sort();
    names.dedup();
    names
}
