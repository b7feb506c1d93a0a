use std::sync::Arc;

use datafusion::datasource::physical_plan::{FileScanConfig, FileScanConfigBuilder, FileSource, ParquetSource};
use datafusion::datasource::source::DataSourceExec;
use datafusion::error::Result;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::projection::{ProjectionExpr, ProjectionExprs};
use datafusion::physical_plan::projection::ProjectionExec;

use crate::Plan;

/// DataFusion moves a projection into the Parquet scan below it. If `plan` is such a scan, this returns the
/// projection over a scan of plain columns, so that another device can compute it.
pub fn lift_scan_projection(plan: &Plan) -> Result<Option<Plan>> {
    let scan = plan.downcast_ref::<DataSourceExec>().and_then(|scan| scan.downcast_to_file_source::<ParquetSource>());
    let Some((config, source)) = scan else { return Ok(None) };
    let Some(projection) = source.projection().filter(|all| all.iter().any(|one| !one.expr.is::<Column>())) else {
        return Ok(None);
    };

    let indices = projection.column_indices();
    let columns = ProjectionExprs::from_indices(&indices, source.table_schema().table_schema());
    let config = plain_scan((config, source), indices, source.filter())?;
    let computed = projection
        .iter()
        .map(|one| Ok(ProjectionExpr::new(columns.project_expr(&one.expr)?, &one.alias)))
        .collect::<Result<Vec<_>>>()?;
    Ok(Some(Arc::new(ProjectionExec::try_new(computed, DataSourceExec::from_data_source(config.build()))?)))
}

/// A scan of the same files that gives these `columns` of the table as they are, and may skip rows that fail `hint`.
pub fn plain_scan(
    (config, source): (&FileScanConfig, &ParquetSource),
    columns: Vec<usize>,
    hint: Option<Arc<dyn PhysicalExpr>>,
) -> Result<FileScanConfigBuilder> {
    let mut plain = ParquetSource::new(source.table_schema().clone())
        .with_table_parquet_options(source.table_parquet_options().clone());
    if let Some(factory) = source.parquet_file_reader_factory() {
        plain = plain.with_parquet_file_reader_factory(Arc::clone(factory));
    }
    if let Some(hint) = hint {
        plain = plain.with_predicate(hint);
    }
    FileScanConfigBuilder::from(config.clone()).with_source(Arc::new(plain)).with_projection_indices(Some(columns))
}
