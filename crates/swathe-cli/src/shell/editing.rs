//! Line editing: deciding when a statement is complete, and Tab completion.

use std::cell::OnceCell;
use std::collections::BTreeSet;

use rustyline::completion::{Completer, FilenameCompleter, Pair};
use rustyline::validate::{ValidationContext, ValidationResult, Validator};
use rustyline::{Context, Highlighter, Hinter};
use swathe::Session;

const KEYWORDS: &str = "SELECT FROM WHERE GROUP ORDER HAVING LIMIT JOIN DISTINCT UNION EXPLAIN ANALYZE DESCRIBE COPY \
                        STORED PARQUET PARTITIONED CREATE TABLE VIEW";

pub fn is_quit(typed: &str) -> bool {
    matches!(typed.trim().trim_end_matches(';'), "\\q" | "quit" | "exit")
}

/// The editor's helper for one prompt. It is made anew each time, since a statement may change the tables.
#[derive(rustyline::Helper, Highlighter, Hinter)]
pub struct Helper {
    session: Session,
    /// The names of tables and columns, loaded at the first Tab.
    names: OnceCell<BTreeSet<String>>,
}

impl Helper {
    pub fn new(session: Session) -> Self {
        Self { session, names: OnceCell::new() }
    }

    async fn names(&self) -> BTreeSet<String> {
        let mut names = BTreeSet::new();
        for table in self.session.table_names() {
            if let Ok(frame) = self.session.table(&quote_if_needed(&table)).await {
                names.extend(frame.schema().fields().iter().map(|field| field.name().clone()));
            }
            names.insert(table);
        }
        names
    }
}

/// `name`, in quotes if SQL would not otherwise read it as it is.
fn quote_if_needed(name: &str) -> String {
    let plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '_';
    if name.chars().all(plain) && !name.starts_with(|c: char| c.is_ascii_digit()) {
        name.to_string()
    } else {
        swathe::internal::quoted(name)
    }
}

impl Completer for Helper {
    type Candidate = Pair;

    fn complete(&self, line: &str, position: usize, _: &Context<'_>) -> rustyline::Result<(usize, Vec<Pair>)> {
        let before = &line[..position];
        if before.matches('\'').count() % 2 == 1 {
            return FilenameCompleter::new().complete_path(line, position);
        }
        let start = before.trim_end_matches(|c: char| c.is_alphanumeric() || c == '_').len();
        let typed = before[start..].to_lowercase();
        let start = before[..start].strip_suffix('"').map_or(start, str::len);
        let fits = |name: &&str| name.to_lowercase().starts_with(&typed);

        let names = self.names.get_or_init(|| futures::executor::block_on(self.names()));
        let mut found: Vec<String> = names.iter().map(String::as_str).filter(fits).map(quote_if_needed).collect();
        if found.is_empty() {
            found.extend(KEYWORDS.split_whitespace().filter(fits).map(String::from));
        }
        let pair =
            |name: String| Pair { display: crate::output::printable(&name, &[]).into_owned(), replacement: name };
        Ok((start, found.into_iter().map(pair).collect()))
    }
}

impl Validator for Helper {
    fn validate(&self, context: &mut ValidationContext) -> rustyline::Result<ValidationResult> {
        let typed = context.input();
        let finished = typed.trim_start().starts_with('\\') || is_quit(typed) || swathe::internal::is_complete(typed);
        Ok(if finished { ValidationResult::Valid(None) } else { ValidationResult::Incomplete })
    }
}
