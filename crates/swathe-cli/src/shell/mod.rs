//! The interactive shell.

mod editing;

use std::sync::Arc;

use anyhow::{Result, bail};
use rustyline::error::ReadlineError;
use rustyline::history::FileHistory;
use rustyline::{CompletionType, Config, Editor};
use swathe::arrow::array::{ArrayRef, StringArray};
use swathe::internal::split_script;

use crate::interrupt::{self, Interrupted};
use crate::output::Printer;
use crate::statements::Statements;
use crate::{note, report};
use editing::Helper;

const HELP: &str = "\
End a statement with ; to run it. Tab completes names, and Ctrl-C cancels.
  \\d                list tables
  \\d NAME           list the columns of a table or a 'path'
  \\timing [on|off]  print each statement's time
  \\x [on|off]       show each value on a line of its own
\\?                this help
  \\q                quit";

pub async fn run(mut statements: Statements) -> Result<()> {
    statements.is_expanded = Some(false);
    let config =
        Config::builder().auto_add_history(true).max_history_size(10_000)?.completion_type(CompletionType::List);
    let mut editor: Editor<Helper, FileHistory> = Editor::with_config(config.build())?;
    let history = dirs::state_dir().or_else(dirs::data_dir).map(|state| state.join("swathe/history"));
    // Errors are ignored: the shell works without history, as when the home folder is read-only.
    if let Some(history) = &history {
        let _ = history.parent().map(std::fs::create_dir_all);
        let _ = editor.load_history(history);
    }
    note(format_args!("Swathe {}. Type \\? for help.", env!("CARGO_PKG_VERSION")));
    loop {
        editor.set_helper(Some(Helper::new(statements.session.clone())));
        let typed;
        (typed, editor) = prompt(editor).await?;
        let typed = match typed {
            Ok(typed) => typed,
            Err(ReadlineError::Interrupted) => continue,
            Err(ReadlineError::Eof) => return Ok(()),
            Err(error) => return Err(error.into()),
        };
        let _ = history.as_ref().map(|history| editor.append_history(history));
        if editing::is_quit(&typed) {
            return Ok(());
        }
        match run_input(&mut statements, typed.trim()).await {
            Err(error) if error.downcast_ref::<Interrupted>().is_some_and(|signal| !signal.is_ctrl_c()) => {
                return Err(error);
            }
            Err(error) => report(&error),
            Ok(()) => {}
        }
    }
}

type LineEditor = Editor<Helper, FileHistory>;

/// Waits for a line on another thread, so that SIGTERM still ends the shell.
async fn prompt(mut editor: LineEditor) -> Result<(rustyline::Result<String>, LineEditor)> {
    let typed = interrupt::on_a_thread(move || (editor.readline("swathe> "), editor));
    tokio::pin!(typed);
    loop {
        tokio::select! {
            typed = &mut typed => return typed,
            signal = interrupt::next_signal()? => if !signal.is_ctrl_c() {
                return Err(signal.into());
            },
        }
    }
}

async fn run_input(statements: &mut Statements, typed: &str) -> Result<()> {
    if !typed.starts_with('\\') {
        for (_, sql) in split_script(typed)? {
            statements.run(sql).await?;
        }
        return Ok(());
    }
    let typed = typed.trim_end_matches(';');
    let (command, argument) = typed.split_once(char::is_whitespace).unwrap_or((typed, ""));
    match (command, argument.trim()) {
        ("\\d" | "\\dt", "") => {
            let names: ArrayRef = Arc::new(StringArray::from(statements.session.table_names()));
            Printer::print(statements.format, [("table", names)])?;
        }
        ("\\d", table) => drop(statements.run(&format!("DESCRIBE {table}")).await?),
        ("\\timing", setting @ ("" | "on" | "off")) => {
            statements.timing = if setting.is_empty() { !statements.timing } else { setting == "on" };
            note(if statements.timing { "timing is on" } else { "timing is off" });
        }
        ("\\x", setting @ ("" | "on" | "off")) => {
            let is_on = if setting.is_empty() { statements.is_expanded != Some(true) } else { setting == "on" };
            statements.is_expanded = Some(is_on);
            note(if is_on { "expanded display is on" } else { "expanded display is off" });
        }
        ("\\?" | "\\h", _) => note(HELP),
        _ => bail!("there is no command {typed}; \\? lists them"),
    }
    Ok(())
}
