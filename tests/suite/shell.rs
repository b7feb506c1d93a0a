//! The shell, on a terminal.

use std::path::Path;

use rexpect::session::{PtySession, spawn_command};

use crate::binary::{swathe, tpch_data};

const PROMPT: &str = "swathe> ";

fn open(state: &Path, flags: &[&str]) -> PtySession {
    let mut command = swathe();
    command.env("XDG_STATE_HOME", state).env("TERM", "xterm").stdin(std::process::Stdio::inherit());
    command.args(["--format", "ndjson", "--data"]).arg(tpch_data()).args(flags);
    let mut shell = spawn_command(command, Some(60_000)).unwrap();
    shell.exp_string(PROMPT).unwrap();
    shell
}

/// Types `keys`, and waits for `output` and then for the next prompt.
#[track_caller]
fn ask(shell: &mut PtySession, keys: &str, output: &str) {
    shell.send(keys).unwrap();
    shell.flush().unwrap();
    shell.exp_string(output).unwrap();
    shell.exp_string(PROMPT).unwrap();
}

#[test]
fn edits_completes_describes_and_remembers() {
    let state = tempfile::tempdir().unwrap();
    let mut shell = open(state.path(), &[]);
    ask(&mut shell, "\\d\r", r#"{"table":"supplier"}"#);
    ask(&mut shell, "\\d region\r", r#""column_name":"r_comment""#);
    ask(&mut shell, "SELECT max(n_reg\t) AS n FROM nat\t;\r", r#"{"n":4}"#);
    ask(&mut shell, "SELECT nope;\r", "error: ");
    ask(&mut shell, "\\timing\r", "timing is on");
    ask(&mut shell, "SELECT length('a;\rb')\r+ 38 AS n;\r", "{\"n\":42}\r\ntime: ");
    shell.send_line("\\q").unwrap();
    shell.exp_eof().unwrap();

    let mut shell = open(state.path(), &[]);
    ask(&mut shell, "\x12+ 38\r", r#"{"n":42}"#);
}

#[test]
fn ctrl_c_cancels_the_statement_and_keeps_the_shell() {
    for flags in [&[][..], &["--workers", "1", "--threads", "1"]] {
        let state = tempfile::tempdir().unwrap();
        let mut shell = open(state.path(), flags);
        shell.send_line("SELECT sum(value) FROM range(1000000000000000);").unwrap();
        shell.exp_regex(r"\d+% \d+s").unwrap();
        ask(&mut shell, "\x03", "cancelled");
        // The worker's one slot is free again.
        ask(&mut shell, "SELECT count(*) AS n FROM nation WHERE n_name <> '';\r", r#"{"n":25}"#);
    }
}

#[test]
fn a_large_result_is_shortened_to_fit_the_terminal() {
    let state = tempfile::tempdir().unwrap();
    let mut command = swathe();
    command.env("XDG_STATE_HOME", state.path()).env("TERM", "xterm").stdin(std::process::Stdio::inherit());
    command.arg("--data").arg(tpch_data());
    let mut shell = spawn_command(command, Some(60_000)).unwrap();
    let mut shown = |keys: &str, end: &str| {
        shell.exp_string(PROMPT).unwrap();
        shell.send_line(keys).unwrap();
        shell.exp_string(end).unwrap()
    };
    let numbers = shown("SELECT value FROM range(1000) ORDER BY 1;", "1000 rows (40 shown)");
    assert!(numbers.contains("|    19 |") && numbers.contains("|   980 |") && !numbers.contains(" 20 |"), "{numbers}");
    let wide = shown("SELECT * FROM lineitem LIMIT 2;", "2 rows, 16 columns (");
    assert!(wide.contains("l_orderkey") && wide.contains("l_comment") && !wide.contains("l_tax"), "{wide}");
    assert!(wide.lines().filter(|line| line.starts_with('+')).all(|line| line.trim_end().len() <= 80), "{wide}");
    shown("\\x", "expanded display is on");
    assert!(shown("DESCRIBE region;", "3 rows").contains("column_name | r_name\r\ndata_type   | VARCHAR"));
}
