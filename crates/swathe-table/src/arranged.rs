//! Scans that use a table's bucketing or sort order. A scan is first planned with its files spread evenly over
//! partitions, and is regrouped only if that saves a shuffle or a sort.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::arrow::compute::SortOptions;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::{FileGroup, FileScanConfig, FileScanConfigBuilder};
use datafusion::datasource::source::DataSourceExec;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{LexOrdering, Partitioning, PhysicalSortExpr};
use swathe_core::Plan;

use crate::manifest::{Layout, SortKey};

/// A sorted merge keeps each file open, with a row group in memory.
const MAX_MERGED_FILES: usize = 64;

/// Attached to each file of a scan that was written with its table's bucketing and order.
pub(crate) struct FileLayout {
    pub layout: Arc<Layout>,
    pub bucket: u32,
}

/// A scan whose files all have the same bucketing and order.
pub struct ArrangedScan<'a> {
    config: &'a FileScanConfig,
    layout: &'a Layout,
    /// Whole files, not byte ranges, each with its bucket.
    files: Vec<(PartitionedFile, u32)>,
}

impl<'a> ArrangedScan<'a> {
    /// `None` if `plan` is anything else.
    pub fn of(plan: &'a Plan) -> Option<Self> {
        let config: &FileScanConfig = plan.downcast_ref::<DataSourceExec>()?.data_source().downcast_ref()?;
        let all = || config.file_groups.iter().flat_map(FileGroup::iter);
        let layout = all().next()?.extension::<FileLayout>()?.layout.as_ref();
        if *layout == Layout::default() || config.limit.is_some() || !config.output_ordering.is_empty() {
            return None;
        }
        let whole = |file: &'a PartitionedFile| {
            Some((
                file.path(),
                (PartitionedFile { range: None, ..file.clone() }, file.extension::<FileLayout>()?.bucket),
            ))
        };
        let files: BTreeMap<_, _> = all().map(whole).collect::<Option<_>>()?;
        Some(Self { config, layout, files: files.into_values().collect() })
    }

    /// The names of the columns by which the table is bucketed, and the number of buckets.
    pub fn buckets(&self) -> Option<(&[String], u32)> {
        (self.layout.buckets > 0).then_some((&self.layout.bucket_by, self.layout.buckets))
    }

    /// The scan with bucket `b` in partition `b % buckets % partitions`.
    pub fn by_bucket(self, buckets: u32, partitions: usize) -> Plan {
        let mut groups = vec![Vec::new(); partitions];
        for (file, bucket) in self.files {
            groups[(bucket % buckets) as usize % partitions].push(file);
        }
        // Declaring a partitioning turns off work stealing between partitions, on a worker too.
        let config = FileScanConfigBuilder::from(self.config.clone())
            .with_file_groups(groups.into_iter().map(FileGroup::new).collect())
            .with_output_partitioning(Some(Partitioning::UnknownPartitioning(partitions)));
        DataSourceExec::from_data_source(config.build())
    }

    /// The scan with one partition for each file, so that each partition is sorted.
    pub fn in_order(self) -> Option<Plan> {
        let schema = self.config.file_source().table_schema().table_schema();
        let key = |key: &SortKey| {
            // Queries order floats by a key of their own, which is not the order in which the files were sorted.
            let (position, _) =
                schema.fields().find(&key.column).filter(|(_, field)| !field.data_type().is_floating())?;
            Some(PhysicalSortExpr::new(Arc::new(Column::new(&key.column, position)), key.options()))
        };
        let order = LexOrdering::new(self.layout.sort_by.iter().map_while(key))
            .filter(|_| self.files.len() <= MAX_MERGED_FILES)?;
        let groups: Vec<_> = self.files.into_iter().map(|(file, _)| FileGroup::new(vec![file])).collect();
        // The order alone would not keep work stealing off: DataFusion may forget it when it pushes a limit down.
        let config = FileScanConfigBuilder::from(self.config.clone())
            .with_output_partitioning(Some(Partitioning::UnknownPartitioning(groups.len())))
            .with_file_groups(groups)
            .with_output_ordering(vec![order]);
        Some(DataSourceExec::from_data_source(config.build()))
    }
}

impl SortKey {
    pub(crate) fn options(&self) -> SortOptions {
        SortOptions { descending: self.descending, nulls_first: self.descending }
    }
}
