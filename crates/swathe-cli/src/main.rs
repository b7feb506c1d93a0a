//! The `swathe` command as a program of its own.

fn main() -> std::process::ExitCode {
    swathe_cli::main(std::env::args_os()).into()
}
