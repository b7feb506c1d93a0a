//! SQL from arguments, files and standard input. The first error ends the run.

use std::fs::File;
use std::io::Read;

use anyhow::{Context, Result, ensure};
use swathe::internal::{SQL_BYTES, check_parameters, split_script};

use crate::args::Options;
use crate::args::ScriptSource;
use crate::statements::Statements;

pub async fn run(options: &Options, sources: Vec<ScriptSource>) -> Result<()> {
    // Everything is read and checked first, so that a typo in the second file does not leave the first half run.
    let mut located = statements_of(sources)?;
    for (place, sql) in &located {
        check_parameters(sql, options.set.iter().map(|(name, _)| name.as_str()))
            .map_err(|error| locate(error.into(), place.clone()))?;
    }
    let mut statements = Statements::start_unless_signalled(options).await?;
    let last = located.pop();
    for (place, sql) in located {
        statements.run(&sql).await.map_err(|error| locate(error, place))?;
    }
    let Some((place, sql)) = last else { return Ok(()) };
    statements.run_last(&sql).await.map_err(|error| locate(error, place))
}

/// Splits `sources`, or else standard input, into statements, each with its file and line if it has them.
pub fn statements_of(sources: Vec<ScriptSource>) -> Result<Vec<(Option<String>, String)>> {
    let mut scripts = Vec::new();
    if sources.is_empty() {
        scripts.push((Some("stdin".to_string()), read(std::io::stdin()).context("cannot read standard input")?));
    }
    for source in sources {
        scripts.push(match source {
            ScriptSource::Text(sql) => (None, sql),
            ScriptSource::File(path) => {
                let sql = File::open(&path).map_err(Into::into).and_then(read);
                (Some(path.display().to_string()), sql.with_context(|| format!("cannot read '{}'", path.display()))?)
            }
        });
    }
    let mut located = Vec::new();
    for (name, script) in &scripts {
        let split = split_script(script).map_err(|error| locate(error.into(), name.clone()))?;
        located.extend(
            split.into_iter().map(|(line, sql)| (name.as_ref().map(|name| format!("{name}:{line}")), sql.to_string())),
        );
    }
    Ok(located)
}

fn locate(error: anyhow::Error, place: Option<String>) -> anyhow::Error {
    place.into_iter().fold(error, anyhow::Error::context)
}

fn read(source: impl Read) -> Result<String> {
    let mut bytes = Vec::new();
    source.take(SQL_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() <= SQL_BYTES, "it is longer than the limit of {} MiB of SQL", SQL_BYTES >> 20);
    let text = String::from_utf8(bytes).context("it is not UTF-8; save it in that encoding")?;
    let text = text.trim_start_matches('\u{feff}');
    // Only a line feed ends a comment, so with bare carriage returns a comment would swallow the rest of the file.
    Ok(if text.contains('\n') { text.to_string() } else { text.replace('\r', "\n") })
}
