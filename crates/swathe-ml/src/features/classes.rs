//! Numbers the values of a label of text.

use datafusion::arrow::array::AsArray;
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::plan_err;
use datafusion::error::Result;
use swathe_table::WriteOptions;

use super::Fitter;
use super::apply::table_name;
use crate::host::{query, quoted};
use crate::recipe::{STEP_PREFIX, Step};

impl Fitter<'_> {
    /// The values of `label` in order, and the SQL for a row's position among them. That is NULL for any other value.
    pub async fn number_classes(&mut self, label: &str, most: usize) -> Result<(Vec<String>, String)> {
        let key = format!("CAST({label} AS VARCHAR)");
        let sql = format!(
            "SELECT k0, CAST(row_number() OVER (ORDER BY k0) AS DOUBLE) - 1 AS code
             FROM (SELECT DISTINCT k0 FROM input WHERE k0 IS NOT NULL ORDER BY k0 LIMIT {})",
            most + 1
        );
        let table = query(&self.state, &sql, self.select(&[("k0".into(), key.clone())]).await?).await?;
        let name = format!("{STEP_PREFIX}_classes");
        let location = format!("{}/{}", self.files, table_name(&name));
        if self.host.write(table, &format!("{location}/"), WriteOptions::default()).await?.rows > most as u64 {
            return plan_err!("the label has more than {most} different values, which is the most for this objective");
        }
        let stored = crate::host::scan(&self.state, &location, "classes").await?;
        let found = self.host.collect(query(&self.state, "SELECT k0 FROM input ORDER BY code", stored).await?).await?;
        let classes =
            cast(found.column(0), &DataType::Utf8)?.as_string::<i32>().iter().flatten().map(String::from).collect();
        self.recipe.steps.insert(name.clone(), Step::Lookup(vec![key]));
        Ok((classes, quoted(&format!("{name}.code"))))
    }
}
