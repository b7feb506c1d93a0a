//! The `swathe` command. It uses the `swathe` crate for everything but generating TPC-H data.
//!
//! `args` parses the command line, and `run` dispatches to the module of each subcommand. Without one, SQL comes from
//! `script` or `shell`, is run by `statements`, and is printed by `output`.
//!
//! It is a library, so that the Python package can hold the command too.

mod allocator;
mod args;
mod demo;
mod doctor;
mod embedded;
mod interrupt;
mod output;
mod scheduler_file;
mod script;
mod serve;
mod servers;
mod shell;
mod slurm;
mod statements;
mod tpch;

use std::ffi::OsString;
use std::io::{IsTerminal, Write};

use anyhow::Result;
use tracing_subscriber::EnvFilter;

use args::{Args, Benchmark, Command, Dataset};
pub use embedded::Embedded;
use interrupt::Interrupted;
use statements::Statements;

/// Sets up logs and limits, and does a child's work if this process is one.
fn prepare_process() {
    static ONCE: std::sync::Once = std::sync::Once::new();
    ONCE.call_once(|| {
        let filter = EnvFilter::try_from_env("SWATHE_LOG");
        // A panic in a query comes back as that statement's error, so it is printed only for whoever asked for logs.
        if filter.is_err() {
            let (print, main) = (std::panic::take_hook(), std::thread::current().id());
            std::panic::set_hook(Box::new(move |panic| {
                if std::thread::current().id() == main {
                    print(panic);
                }
            }));
        }
        let logs = tracing_subscriber::fmt().with_env_filter(filter.unwrap_or_else(|_| EnvFilter::new("swathe=warn")));
        logs.with_writer(|| RedactedStderr).with_ansi(false).init();
        // Each spilled batch that waits for a slow partition keeps a file open. Most statements run even if this fails.
        let _ = rlimit::increase_nofile_limit(u64::MAX);
        swathe::init(swathe::Setup::default());
    });
}

/// Runs the command, whose name is the first of `arguments`, and gives its exit status.
pub fn main(arguments: impl IntoIterator<Item = OsString>) -> u8 {
    prepare_process();
    let (args, sources) = Args::read(arguments);
    allocator::keep_freed_memory(args.options.memory_limit);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    match runtime.map_err(anyhow::Error::from).and_then(|runtime| runtime.block_on(run(args, sources))) {
        Ok(()) => 0,
        Err(error) => {
            report(&error);
            error.downcast_ref::<Interrupted>().map_or(1, Interrupted::exit_status)
        }
    }
}

async fn run(args: Args, sources: Vec<args::ScriptSource>) -> Result<()> {
    let options = &args.options;
    match args.command {
        Some(Command::Demo) => interrupt::unless_signalled(demo::run(options)).await,
        Some(Command::Gen { dataset: Dataset::Tpch { scale, folder } }) => {
            interrupt::unless_signalled(tpch::generate(&folder, scale, options.threads())).await
        }
        Some(Command::Bench { benchmark: Benchmark::Tpch(bench) }) => {
            interrupt::unless_signalled(tpch::bench(options, &bench)).await
        }
        Some(Command::Doctor(doctor)) => interrupt::unless_signalled(doctor::run(options, &doctor)).await,
        Some(Command::Scheduler(member)) => servers::scheduler(options, &member).await,
        Some(Command::Worker(worker)) => servers::worker(options, &worker).await,
        Some(Command::Serve(serve)) => serve::run(options, &serve).await,
        Some(Command::Certs(certs)) => servers::certs(&certs),
        Some(Command::Slurm(slurm)) => slurm::run(options, &slurm).await,
        None if sources.is_empty() && std::io::stdin().is_terminal() => {
            shell::run(Statements::start(options).await?).await
        }
        None => script::run(options, sources).await,
    }
}

/// Writes log lines to standard error with secrets hidden, since a library may quote a request.
struct RedactedStderr;

impl Write for RedactedStderr {
    fn write(&mut self, line: &[u8]) -> std::io::Result<usize> {
        std::io::stderr()
            .write_all(swathe::internal::hide_secrets(&String::from_utf8_lossy(line)).as_bytes())
            .map(|()| line.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

fn report(error: &anyhow::Error) {
    note(format_args!("error: {error:#}"));
}

/// Prints a line on standard error, ignoring a closed pipe.
fn note(line: impl std::fmt::Display) {
    let _ = writeln!(std::io::stderr(), "{}", output::printable(&line.to_string(), &['\n']));
}
