//! Starts a rank by running this program again as a child process. The child exits when its standard input closes, so
//! it never outlives its parent. A program that has not called [`serve_if_rank`] runs a single rank on a thread.

use std::fs::Permissions;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{ExitStatus, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};

use datafusion::error::Result;
use futures::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};
use swathe_core::{Error, ErrorKind, Messages, Ranks, failure};
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::Command;
use tokio_stream::wrappers::ReceiverStream;

use super::orders::{Network, Orders, Report};
use super::rank::{self, Process, Reporter};
use crate::xgboost::OpenTunnel;

/// This environment variable marks a process as a rank, and holds its [`Launcher`] as JSON.
const CHILD_VARIABLE: &str = "SWATHE_CHILD_RANK";
/// Starts each line of output that is a report, to tell it from what XGBoost prints.
const REPORT_PREFIX: &str = "swathe-rank:";

static CAN_BE_CHILD: AtomicBool = AtomicBool::new(false);

/// In a rank's process, this runs the rank and never returns. In any other, it allows ranks to start as child
/// processes.
pub fn serve_if_rank(open_tunnel: OpenTunnel) {
    let launcher = std::env::var(CHILD_VARIABLE).ok().and_then(|launcher| serde_json::from_str(&launcher).ok());
    let Some(Launcher { threads, scratch }) = launcher else {
        return CAN_BE_CHILD.store(true, Ordering::Relaxed);
    };
    let mut orders = String::new();
    let _ = std::io::stdin().read_line(&mut orders);
    std::thread::spawn(|| {
        let _ = std::io::copy(&mut std::io::stdin(), &mut std::io::sink());
        // Exit handlers could wait for XGBoost's threads, which could wait for a peer.
        crate::xgboost::end_process();
    });
    run_orders(&orders, Process { threads, worker: scratch.map(|scratch| (scratch, open_tunnel)) }, &|report| {
        Ok(writeln!(std::io::stdout(), "\n{REPORT_PREFIX}{}", serde_json::json!(report))?)
    });
    crate::xgboost::end_process();
}

fn run_orders(orders: &str, process: Process, send_report: Reporter) {
    let orders = serde_json::from_str(orders)
        .map_err(|error| failure!(Internal, "a rank's orders did not arrive whole: {error}"));
    if let Err(error) = orders.and_then(|orders| rank::run(orders, process, send_report)) {
        let _ = send_report(Report::Failed(Error::of(&error)));
    }
}

/// Starts ranks.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Launcher {
    /// How many threads each has.
    pub threads: usize,
    /// This process's scratch folder. A worker always has one.
    pub scratch: Option<PathBuf>,
}

impl Ranks for Launcher {
    fn start(&self, orders: String) -> Messages {
        let threads = self.threads;
        if CAN_BE_CHILD.load(Ordering::Relaxed) {
            return stream::once(as_child(orders, self.clone())).try_flatten().boxed();
        }
        let (sender, messages) = tokio::sync::mpsc::channel(16);
        let send_report = move |report| {
            sender
                .blocking_send(Ok(serde_json::json!(report).to_string()))
                .map_err(|_| failure!(Cancelled, "cancelled"))
        };
        std::thread::spawn(move || run_orders(&orders, Process { threads, worker: None }, &send_report));
        ReceiverStream::new(messages).boxed()
    }
}

/// Makes the folder for a rank's sockets, if it is to have any. It is removed here too, since a rank ends abruptly.
fn socket_folder(orders: &str, launcher: &Launcher) -> Result<Option<TempDir>> {
    let Ok(Orders::Train(orders)) = serde_json::from_str(orders) else { return Ok(None) };
    let Network::Private(peers) = &orders.network else { return Ok(None) };
    let name = peers.get(orders.rank).and_then(|peer| peer.folder.file_name());
    let Some((name, scratch)) = name.zip(launcher.scratch.as_ref()) else { return Ok(None) };
    let mut folder = tempfile::Builder::new();
    Ok(Some(folder.prefix(name).rand_bytes(0).permissions(Permissions::from_mode(0o700)).tempdir_in(scratch)?))
}

async fn as_child(orders: String, launcher: Launcher) -> Result<Messages> {
    let sockets = socket_folder(&orders, &launcher)?;
    let launcher = serde_json::to_string(&launcher).map_err(|error| failure!(InvalidInput, "TMPDIR: {error}"))?;
    let mut command = Command::from(swathe_core::python::this_program()?);
    // Ctrl-C goes to the terminal's whole process group, and is meant for the statement alone.
    command.env(CHILD_VARIABLE, launcher).process_group(0).kill_on_drop(true);
    let started = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn();
    let mut child = started.map_err(|error| failure!(Cluster, "cannot start a process to train in: {error}"))?;
    let (mut input, output) =
        child.stdin.take().zip(child.stdout.take()).ok_or_else(|| failure!(Internal, "a rank has no pipes"))?;
    input.write_all(format!("{orders}\n").as_bytes()).await?;
    let next = |state: Option<(tokio::process::Child, _, tokio::io::Split<BufReader<_>>)>| async move {
        let Some((mut child, held, mut lines)) = state else { return Ok(None) };
        while let Some(line) = lines.next_segment().await? {
            if let Some(report) = line.strip_prefix(REPORT_PREFIX.as_bytes()) {
                return Ok(Some((String::from_utf8_lossy(report).into_owned(), Some((child, held, lines)))));
            }
        }
        let ended = Report::Failed(ended_early(child.wait().await?));
        Result::<_>::Ok(Some((serde_json::json!(ended).to_string(), None)))
    };
    Ok(stream::try_unfold(Some((child, (input, sockets), BufReader::new(output).split(b'\n'))), next).boxed())
}

/// XGBoost exits or aborts when it loses a peer, and the kernel kills a process when memory runs out.
fn ended_early(status: ExitStatus) -> Error {
    let kind = match status.signal() {
        None | Some(libc::SIGABRT) => ErrorKind::Cluster,
        Some(libc::SIGKILL) => ErrorKind::OutOfMemory,
        Some(_) => ErrorKind::Execution,
    };
    Error::new(kind, format!("the process that trains has ended ({status}); it may have run out of memory"))
}
