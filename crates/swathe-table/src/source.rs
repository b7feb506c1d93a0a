//! What a query names as a table.

use datafusion::arrow::compute::kernels::cast_utils::string_to_datetime;
use datafusion::common::{plan_datafusion_err, plan_err};
use datafusion::error::Result;
use serde::{Deserialize, Serialize};

use crate::{CsvOptions, Format};

/// Where a table is, and how to read it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Source {
    /// A file, folder or glob.
    pub location: String,
    /// `None` infers it from the files' extensions.
    pub format: Option<Format>,
    /// The options that were given for CSV. The rest are inferred.
    pub csv: CsvOptions,
    /// Set if it has to be a Delta table.
    pub delta: Option<DeltaVersion>,
    /// The table that gets the bad rows of CSV or JSON. Without one, such a row is an error.
    pub rejects: Option<String>,
    /// The paths of files that the query's filter rules out, and that therefore have no say in the columns' types.
    pub pruned: Vec<String>,
}

/// Which version of a Delta table is read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum DeltaVersion {
    /// The one that is current when a statement is planned.
    Latest,
    /// The first is 0.
    Number(u64),
    /// The one that was current so many milliseconds after 1970 began.
    Time(i64),
}

impl Source {
    /// With no options.
    pub fn new(location: &str, format: Option<Format>) -> Self {
        Self { location: location.to_string(), format, ..Self::default() }
    }

    /// The latest version of a Delta table.
    pub fn delta(location: &str) -> Self {
        Self { delta: Some(DeltaVersion::Latest), ..Self::new(location, None) }
    }

    /// Sets an option of `read_csv`, `read_json` or `read_delta`.
    pub fn set(&mut self, name: &str, value: &str) -> Result<()> {
        let invalid = |expected: &str| plan_datafusion_err!("read_delta: {name} is '{value}', and must be {expected}");
        match (self.delta, self.format, name) {
            (Some(DeltaVersion::Latest), _, "version") => {
                self.delta = Some(DeltaVersion::Number(value.parse().map_err(|_| invalid("a number from 0 up"))?));
            }
            (Some(DeltaVersion::Latest), _, "timestamp") => {
                let time = string_to_datetime(&chrono::Utc, value);
                let time = time.map_err(|_| invalid("a time such as '2025-03-01 12:00:00'"))?;
                self.delta = Some(DeltaVersion::Time(time.timestamp_millis()));
            }
            (Some(_), ..) => return plan_err!("read_delta takes one option, which is version or timestamp"),
            (_, Some(Format::Csv | Format::Json), "rejects") => self.rejects = Some(value.into()),
            (_, Some(Format::Csv), _) => self.csv.set(name, value)?,
            (_, Some(Format::Json), _) => {
                return plan_err!("read_json has no option {name}; its one option is rejects");
            }
            _ => return plan_err!("Parquet and Arrow have no option {name}, nor any other"),
        }
        Ok(())
    }
}
