//! Refuses a table that uses a feature which Swathe lacks. The kernel refuses those that it lacks itself.

use datafusion::error::Result;
use swathe_core::ErrorKind::{InvalidInput, Unsupported};

use super::definition::{Definition, type_names, walk};
use crate::WriteMode;
use crate::formats::Operation;
use crate::store::Place;

/// The features that ask nothing of a writer which Swathe does not do, unless a column or a property uses them.
#[rustfmt::skip]
const WRITABLE: [&str; 20] = [
    "allowColumnDefaults", "appendOnly", "changeDataFeed", "checkConstraints", "columnMapping", "deletionVectors",
    "domainMetadata", "generatedColumns", "identityColumns", "inCommitTimestamp", "invariants", "timestampNtz",
    "typeWidening", "typeWidening-preview", "v2Checkpoint", "vacuumProtocolCheck", "variantShredding",
    "variantShredding-preview", "variantType", "variantType-preview",
];

/// How the key starts by which a column or a property uses a feature, and that feature.
const USES: [(&str, &str); 5] = [
    ("delta.invariants", "invariants"),
    ("delta.constraints.", "checkConstraints"),
    ("delta.generationExpression", "generatedColumns"),
    ("delta.identity.", "identityColumns"),
    ("CURRENT_DEFAULT", "allowColumnDefaults"),
];

pub(super) fn check_read(root: &Place, table: &Definition) -> Result<()> {
    let columns = table.columns();
    match type_names(&columns).into_iter().find(|name| *name == "variant" || name.starts_with("interval")) {
        Some(name) => {
            Err(root.cannot_read(Unsupported, format!("it has a column of the type {name}, which Swathe lacks")))
        }
        None => Ok(()),
    }
}

pub(super) fn check_protocol(root: &Place, table: &Definition) -> Result<()> {
    refuse(root, table.writer_features().into_iter().find(|feature| !WRITABLE.contains(feature)))
}

pub(super) fn check_write(
    root: &Place,
    table: &Definition,
    mode: WriteMode,
    operation: Option<&Operation>,
) -> Result<()> {
    check_protocol(root, table)?;
    let changes_rows = matches!(operation, Some(Operation::Merge | Operation::Update | Operation::Delete));
    // These three add no new values, and so cannot break a constraint.
    if !matches!(operation, Some(Operation::Delete | Operation::Optimize | Operation::AddColumn(_))) {
        let (columns, mut used) = (table.columns(), None);
        for json in [&columns, &table.metadata["configuration"]] {
            walk(json, &mut |key, _| used = used.or(USES.iter().find(|(start, _)| key.starts_with(start))));
        }
        refuse(root, used.map(|(_, feature)| *feature))?;
    }
    refuse(root, (changes_rows && table.is_on("delta.enableChangeDataFeed")).then_some("changeDataFeed"))?;
    if table.is_on("delta.appendOnly") && (changes_rows || mode != WriteMode::Append) {
        return Err(root.cannot_write(InvalidInput, "its Delta property appendOnly forbids removing or changing rows"));
    }
    Ok(())
}

fn refuse(root: &Place, feature: Option<&str>) -> Result<()> {
    let why = |feature| {
        format!("it uses the Delta feature {feature}, which Swathe lacks; change it with a tool that has that")
    };
    feature.map_or(Ok(()), |feature| Err(root.cannot_write(Unsupported, why(feature))))
}
