use std::time::Duration;

use datafusion::arrow::datatypes::FieldRef;
use datafusion::common::TableReference;
use datafusion::logical_expr::LogicalPlan;
use swathe_table::{FileTable, MemoryTable, Operation, UniqueKey, WriteOptions};

use crate::session::SessionChange;

/// A statement whose names and types are resolved, from SQL or from a dataframe.
#[derive(Clone, Debug)]
pub enum BoundStatement {
    /// Gives rows.
    Query(LogicalPlan),
    /// Writes a table of files.
    Copy {
        /// What it writes.
        rows: LogicalPlan,
        /// The table's path or URL.
        target: String,
        /// How it writes.
        options: WriteOptions,
    },
    /// Shows the plan of a query or a COPY.
    Explain {
        /// The query or COPY.
        statement: Box<Self>,
        /// Whether it is run and measured first.
        analyze: bool,
    },
    /// Caches the tables of files that a table or view reads.
    Cache {
        /// The table or view.
        name: String,
        /// A query for all of it.
        rows: LogicalPlan,
    },
    /// Frees the cached tables that a table or view reads.
    Uncache {
        /// The table or view.
        name: String,
        /// A query for all of it, unless there is no such table.
        rows: Option<LogicalPlan>,
    },
    /// `CREATE FEATURES`.
    Features(swathe_ml::Fit),
    /// `CREATE MODEL`.
    Model(Box<swathe_ml::Training>),
    /// `CREATE TABLE`, which makes a table in memory.
    CreateTable(Box<NewTable>),
    /// `CREATE INDEX`.
    CreateIndex {
        /// The table that it is on.
        table: MemoryTable,
        /// What it enforces, if it is UNIQUE.
        key: Option<UniqueKey>,
    },
    /// Changes the rows of a table in memory.
    ChangeRows {
        /// That table.
        table: MemoryTable,
        /// What is done with `rows`.
        change: RowChange,
        /// Rows with the table's columns.
        rows: LogicalPlan,
    },
    /// MERGE, or UPDATE or DELETE on a table of files.
    ChangeTable(Box<TableChange>),
    /// Changes a table of files, but none of its rows.
    Maintain(Box<FileTable>, Maintenance),
    /// Gives a table in memory another name.
    RenameTable {
        /// Its name.
        old: TableReference,
        /// The name that it is to have.
        new: TableReference,
    },
    /// Gives a table in memory other columns.
    AlterTable {
        /// The table as it is.
        old: MemoryTable,
        /// The table as it is to be, with a query for its rows.
        new: Box<NewTable>,
        /// For each new column, its old position if it had one.
        sources: Vec<Option<usize>>,
    },
    /// Changes a setting, or the prepared statements.
    ChangeSession(SessionChange),
    /// Changes the catalog in any other way.
    Command(LogicalPlan),
}

/// A table that is yet to be filled and named.
#[derive(Clone, Debug)]
pub struct NewTable {
    /// Its name.
    pub name: TableReference,
    /// Whether it takes the place of a table of that name.
    pub replaces: bool,
    /// Whether a table of that name is left as it is.
    pub if_not_exists: bool,
    /// The table, with no rows.
    pub table: MemoryTable,
    /// Its first rows.
    pub rows: Option<LogicalPlan>,
}

/// A change that takes two queries. Those read a table of files through [`swathe_table::TargetScan`]s.
#[derive(Clone, Debug)]
pub struct TableChange {
    /// What is changed.
    pub table: ChangedTable,
    /// The kind of statement.
    pub operation: Operation,
    /// Gives rows of four BIGINTs: a file, the most source rows that match one of its rows, and how many of its rows are
    /// updated and deleted. A file may come twice.
    pub search: LogicalPlan,
    /// Gives the rows that take the place of the files in which any is updated or deleted, and the new rows.
    pub rows: LogicalPlan,
    /// Whether both queries agree on which rows those are. If not, every file has to be rewritten.
    pub is_repeatable: bool,
    /// Whether a row that is matched twice is an error, as it is unless rows are only added.
    pub matches_once: bool,
}

/// A table whose rows can be changed. One in memory counts as a single file.
#[derive(Clone, Debug)]
pub enum ChangedTable {
    /// A folder or a file of Parquet, or a Delta table.
    Files(Box<FileTable>),
    /// One that CREATE TABLE has made.
    Memory(MemoryTable),
}

/// A change to a table of files that keeps its rows.
#[derive(Clone, Debug)]
pub enum Maintenance {
    /// Merges small files.
    Optimize,
    /// Removes the files that only versions older than this need.
    Vacuum(Option<Duration>),
    /// Adds a column of NULLs, unless it is `None`. With the name under which the session knows the table.
    AddColumn(Option<FieldRef>, TableReference),
}

/// How a statement changes a table in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RowChange {
    /// The rows are added.
    Insert,
    /// They replace the table's.
    Overwrite,
    /// They replace the table's, and one more column says which have changed.
    Update,
    /// They are the table's, and one more column says which are to go.
    Delete,
}

impl BoundStatement {
    /// The plan of the rows that it works on.
    pub fn rows(&self) -> Option<&LogicalPlan> {
        match self {
            Self::Query(rows) | Self::Copy { rows, .. } | Self::ChangeRows { rows, .. } | Self::Command(rows) => {
                Some(rows)
            }
            Self::CreateTable(table) => table.rows.as_ref(),
            Self::AlterTable { new, .. } => new.rows.as_ref(),
            Self::ChangeTable(change) => Some(&change.rows),
            Self::Features(fit) => Some(&fit.rows),
            Self::Model(training) => Some(&training.fit.rows),
            Self::Explain { statement, .. } => statement.rows(),
            Self::Cache { .. }
            | Self::RenameTable { .. }
            | Self::Uncache { .. }
            | Self::CreateIndex { .. }
            | Self::ChangeSession(_)
            | Self::Maintain(..) => None,
        }
    }

    /// What a dashboard shows for a dataframe, which has no SQL.
    pub fn outline(&self) -> String {
        match self {
            Self::Copy { target, .. } => format!("A dataframe, written to '{target}'"),
            Self::Features(fit) => format!("A dataframe, fitted as the features '{}'", fit.target),
            Self::Model(training) => format!("A dataframe, trained as the model '{}'", training.fit.target),
            Self::Query(rows) => format!("A dataframe of {}", rows.schema().field_names().join(", ")),
            _ => "A dataframe".into(),
        }
    }
}
