//! The Python processes that run users' functions, and the messages that pass to and from them.
//!
//! Each runs `swathe._interpreter`, with a socket as its standard input. A message is the length of a JSON header in four
//! bytes, that header, and as many Arrow IPC streams as its `tables` says.

use std::io::{self, BufReader, BufWriter, ErrorKind, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::ipc::reader::StreamReader;
use datafusion::arrow::ipc::writer::StreamWriter;
use parking_lot::Mutex;
use serde_json::Value;
use swathe_core::batches::{bytes_of, compact_batch};
use swathe_core::export::{conform, without_views};

use crate::batches::{concat_all, split_batch};
use crate::functions::{FunctionError, Outcome};

/// How often a thread that waits for an interpreter looks whether it still should.
const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// An interpreter that has had nothing to do for this long is ended.
const IDLE_TIME: Duration = Duration::from_secs(300);
/// A larger batch is sent in parts, since plain text has offsets of 32 bits.
const BATCH_BYTES: usize = 256 << 20;
/// What an interpreter's environment has, unless the user says otherwise. Each of a process's threads may have an interpreter,
/// so their libraries get one thread. The C library keeps freed arrays for the next call, since new pages are slow.
const DEFAULTS: [(&str, &str); 6] = [
    ("OMP_NUM_THREADS", "1"),
    ("OPENBLAS_NUM_THREADS", "1"),
    ("MKL_NUM_THREADS", "1"),
    ("POLARS_MAX_THREADS", "1"),
    ("MALLOC_MMAP_THRESHOLD_", "33554432"),
    ("MALLOC_TRIM_THRESHOLD_", "134217728"),
];

static IDLE: Mutex<Vec<(Interpreter, Instant)>> = Mutex::new(Vec::new());

/// Ends the Python processes that are waiting for work.
pub fn stop_idle_interpreters() {
    drop(std::mem::take(&mut *IDLE.lock()));
}

/// Starts `command` so that the kernel kills it when this process ends, even while it holds Python's lock.
#[allow(unsafe_code)]
fn spawn_bound(mut command: Command) -> io::Result<Child> {
    type Order = (Command, Sender<io::Result<Child>>);
    // The kernel sends the signal when the thread that started the child ends, so one that never ends starts them all.
    static PARENT: LazyLock<Sender<Order>> = LazyLock::new(|| {
        let (orders, received) = mpsc::channel::<Order>();
        std::thread::spawn(move || {
            loop {
                match received.recv_timeout(IDLE_TIME / 10) {
                    Ok((mut command, reply)) => drop(reply.send(command.spawn())),
                    Err(RecvTimeoutError::Timeout) => IDLE.lock().retain(|(_, since)| since.elapsed() < IDLE_TIME),
                    Err(RecvTimeoutError::Disconnected) => return,
                }
            }
        });
        orders
    });
    // SAFETY: `prctl` is a plain system call, which is safe between `fork` and `exec`.
    unsafe {
        command.pre_exec(|| match libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL as libc::c_ulong) {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        })
    };
    let (reply, child) = mpsc::channel();
    PARENT.send((command, reply)).map_err(|_| ErrorKind::BrokenPipe)?;
    child.recv().map_err(|_| ErrorKind::BrokenPipe)?
}

/// A Python process. Dropping it kills the process.
pub(super) struct Interpreter {
    process: Child,
    socket: UnixStream,
}

impl Drop for Interpreter {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

impl Interpreter {
    /// An idle one, or else a new one. Waiting for it fails once `is_stopped`.
    pub fn take(is_stopped: &dyn Fn() -> bool) -> Outcome<Link<'_>> {
        loop {
            let Some((mut interpreter, _)) = IDLE.lock().pop() else { break };
            if matches!(interpreter.process.try_wait(), Ok(None)) {
                return Ok(Link { interpreter, is_stopped });
            }
        }
        let python = swathe_core::python::interpreter();
        let advice = |error: FunctionError| {
            let python = python.display();
            format!("cannot start {python} ({error}); install swathe for it, or name another Python in SWATHE_PYTHON")
        };
        let mut link = Link { interpreter: Self::start(Command::new(&python)).map_err(advice)?, is_stopped };
        link.receive().map_err(advice)?;
        Ok(link)
    }

    fn start(mut command: Command) -> Outcome<Self> {
        let (socket, theirs) = UnixStream::pair()?;
        socket.set_read_timeout(Some(POLL_INTERVAL))?;
        socket.set_write_timeout(Some(POLL_INTERVAL))?;
        // Ctrl-C goes to the terminal's whole process group, and is meant for the statement alone.
        command.args(["-P", "-u", "-m", "swathe._interpreter"]).stdin(OwnedFd::from(theirs)).process_group(0);
        command.envs(DEFAULTS.into_iter().filter(|(name, _)| std::env::var_os(name).is_none()));
        // With these, a `swathe` command that the function runs would take itself for a worker.
        for (name, _) in std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"SWATHE_CHILD_")) {
            command.env_remove(name);
        }
        Ok(Self { process: spawn_bound(command)?, socket })
    }
}

/// An interpreter that is at work for one caller.
pub(super) struct Link<'a> {
    interpreter: Interpreter,
    is_stopped: &'a dyn Fn() -> bool,
}

impl Link<'_> {
    /// Lets others use the interpreter, which must be waiting for a call.
    pub fn release(self) {
        IDLE.lock().push((self.interpreter, Instant::now()));
    }

    pub fn send(&mut self, mut header: Value, tables: &[RecordBatch]) -> Outcome<()> {
        header["tables"] = tables.len().into();
        let write = |link: &mut Self| -> Outcome<()> {
            let (mut socket, header) = (BufWriter::new(link), header.to_string());
            socket.write_all(&u32::try_from(header.len())?.to_le_bytes())?;
            socket.write_all(header.as_bytes())?;
            for table in tables {
                let (schema, parts) = (without_views(table.schema_ref()), bytes_of(table) / BATCH_BYTES + 1);
                let mut writer = StreamWriter::try_new(&mut socket, &schema)?;
                for part in split_batch(table.clone(), table.num_rows().div_ceil(parts).max(1)) {
                    writer.write(&compact_batch(&conform(&part, &schema)?)?)?;
                }
                writer.finish()?;
            }
            Ok(socket.flush()?)
        };
        write(self).map_err(|error| self.explained(error))
    }

    pub fn receive(&mut self) -> Outcome<(Value, Vec<RecordBatch>)> {
        // The interpreter says no more until it has an answer, so the buffer takes nothing of the next message.
        let read = |link: &mut Self| -> Outcome<_> {
            let (mut socket, mut length) = (BufReader::new(link), [0; 4]);
            socket.read_exact(&mut length)?;
            let header: Value = serde_json::from_reader(socket.by_ref().take(u32::from_le_bytes(length).into()))?;
            let mut tables = Vec::new();
            for _ in 0..header["tables"].as_u64().unwrap_or(0) {
                let reader = StreamReader::try_new(&mut socket, None)?;
                let schema = Arc::clone(&reader.schema());
                tables.push(concat_all(&schema, &reader.collect::<Result<Vec<_>, _>>()?)?);
            }
            Ok((header, tables))
        };
        read(self).map_err(|error| self.explained(error))
    }

    /// A broken socket mostly means that the process has ended, which the kernel reports a moment later.
    fn explained(&mut self, error: FunctionError) -> FunctionError {
        let deadline = Instant::now() + 20 * POLL_INTERVAL;
        while !(self.is_stopped)() && Instant::now() < deadline {
            if let Ok(Some(status)) = self.interpreter.process.try_wait() {
                return format!("its Python process crashed or exited ({status})").into();
            }
            std::thread::sleep(POLL_INTERVAL / 10);
        }
        error
    }

    fn retry<T>(&mut self, mut attempt: impl FnMut(&mut UnixStream) -> io::Result<T>) -> io::Result<T> {
        loop {
            match attempt(&mut self.interpreter.socket) {
                Err(error) if error.kind() != ErrorKind::WouldBlock => return Err(error),
                Ok(done) => return Ok(done),
                Err(_) if (self.is_stopped)() => return Err(io::Error::other("it was cancelled")),
                // A child of the interpreter may hold the socket open.
                Err(_) if self.interpreter.process.try_wait()?.is_some() => return Err(ErrorKind::BrokenPipe.into()),
                Err(_) => {}
            }
        }
    }
}

impl Read for Link<'_> {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        self.retry(|socket| socket.read(bytes))
    }
}

impl Write for Link<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.retry(|socket| socket.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
