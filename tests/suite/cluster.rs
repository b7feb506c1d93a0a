//! Clusters as processes: started by hand, and cleared away however they end.

use std::fs;
use std::io::{BufRead, BufReader};
use std::net::TcpListener;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use swathe::{Device, Session};

use crate::binary::{Run, built, entries, eventually, signal, simulated, swathe, tpch_data};
use crate::modes::LOCAL;
use crate::needs::example;
use crate::tpch::Answers;

const ENDLESS: &str = "SELECT value % 7 AS k, count(*) AS n FROM range(1000000000000000) GROUP BY k";
/// Every order has an item, and its key is unique, so the join has a row for each item.
const JOIN: &str = "SELECT sum(n) = (SELECT count(*) FROM lineitem) AS same FROM \
                    (SELECT o_custkey, count(*) AS n FROM orders JOIN lineitem ON l_orderkey = o_orderkey GROUP BY 1)";

/// A process that is killed if the test ends first.
struct Started(Child);

impl Started {
    fn new(command: &mut Command) -> Self {
        Self(command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap())
    }

    fn says(&mut self) -> String {
        BufReader::new(self.0.stderr.as_mut().unwrap()).lines().next().unwrap().unwrap()
    }

    fn children(&self) -> Vec<u32> {
        let lists = glob::glob(&format!("/proc/{}/task/*/children", self.0.id())).unwrap().flatten();
        let lists: String = lists.filter_map(|list| fs::read_to_string(list).ok()).collect();
        lists.split_whitespace().map(|id| id.parse().unwrap()).collect()
    }
}

impl Drop for Started {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

fn is_alive(process: u32) -> bool {
    fs::read_to_string(format!("/proc/{process}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}

/// What the workers under `scratch` hold for jobs.
fn job_folders(scratch: &Path) -> usize {
    let inside = glob::glob(scratch.join("swathe-worker-*/*").to_str().unwrap()).unwrap().flatten();
    inside.filter(|path| !path.to_string_lossy().contains("datafusion-") && !path.ends_with("swathe.lock")).count()
}

/// Two workers, in the middle of a job that has shuffle files.
fn busy(scratch: &Path, sql: &str) -> (Started, Vec<u32>) {
    let sql = sql.replace("range(", "(SELECT DISTINCT value AS small FROM range(3)), range(");
    let parent =
        Started::new(swathe().env("TMPDIR", scratch).current_dir(scratch).args(["--workers", "2", "-c", &sql]));
    eventually("a job has files", || job_folders(scratch) > 0);
    let workers = parent.children();
    assert_eq!(workers.len(), 2);
    (parent, workers)
}

#[test]
fn private_workers_leave_nothing_when_the_parent_is_killed() {
    let scratch = tempfile::tempdir().unwrap();
    let (parent, workers) = busy(scratch.path(), ENDLESS);
    signal(parent.0.id(), "KILL");
    eventually("the workers exit", || !workers.iter().copied().any(is_alive));
    assert_eq!(entries(scratch.path()), [""; 0]);
}

#[test]
fn a_signal_ends_a_write_and_leaves_nothing() {
    for (name, status) in [("INT", 130), ("TERM", 143)] {
        let scratch = tempfile::tempdir().unwrap();
        let (mut parent, workers) = busy(scratch.path(), &format!("COPY ({ENDLESS}) TO 'out/'"));
        signal(parent.0.id(), name);
        assert_eq!(parent.0.wait().unwrap().code(), Some(status));
        assert!(!workers.into_iter().any(is_alive));
        assert_eq!(entries(scratch.path()), [""; 0]);
    }
}

#[test]
fn a_lost_private_worker_is_replaced_and_leaves_nothing() {
    let scratch = tempfile::tempdir().unwrap();
    let (mut parent, workers) = busy(scratch.path(), ENDLESS);
    workers.iter().for_each(|&worker| signal(worker, "KILL"));
    assert!(parent.says().contains("its work is redone"));
    eventually("there are new workers", || parent.children().iter().filter(|new| !workers.contains(new)).count() == 2);
    let workers = parent.children();
    signal(parent.0.id(), "INT");
    assert_eq!(parent.0.wait().unwrap().code(), Some(130));
    assert!(!workers.into_iter().any(is_alive));
    assert_eq!(entries(scratch.path()), [""; 0]);
}

#[test]
fn a_program_is_the_worker_that_has_its_function() {
    let (scratch, own) = (tempfile::tempdir().unwrap(), || example("10_own_worker"));
    let mut scheduler = Started::new(swathe().args(["scheduler", "--port", "0"]));
    let url = scheduler.says().strip_prefix("scheduler listening on ").unwrap().to_string();
    let mut worker = Started::new(own().env("TMPDIR", scratch.path()).args(["worker", &url]));
    assert!(worker.says().starts_with("worker at 127.0.0.1:"));
    // Each of ten bits is set in half of the numbers.
    assert!(own().args(["client", &url]).succeeds().contains("| 5120 |"));

    let mut stock = Started::new(swathe().env("TMPDIR", scratch.path()).args(["worker", "--cluster", &url]));
    let address = stock.says().split(' ').nth(2).unwrap().to_string();
    let refused = own().args(["client", &url]).ran();
    assert!(refused.err.contains(&format!("on the worker at {address}: there is no function 'ones'")), "{refused:?}");
}

#[test]
fn a_cluster_by_hand_mixes_cpu_and_gpu_workers_and_outlives_its_clients() {
    let scratch = tempfile::tempdir().unwrap();
    let mut scheduler = Started::new(swathe().args(["scheduler", "--port", "0"]));
    let url = scheduler.says().strip_prefix("scheduler listening on ").unwrap().to_string();
    assert!(url.starts_with("http://127.0.0.1:"));
    let client = |sql: &str| {
        let mut command = swathe();
        command.args(["--cluster", &url, "--partitions", "8", "--format", "csv", "-c", sql, "--data"]).arg(tpch_data());
        command
    };
    let join = |mut command: Command| {
        let mut worker =
            Started::new(command.env("TMPDIR", scratch.path()).args(["worker", "--threads", "1", "--cluster", &url]));
        assert!(worker.says().contains("joined"));
        worker
    };
    client("SELECT 1").fails_with(&["no workers", "swathe worker"]);

    let mut workers = vec![join(swathe())];
    client("SELECT 1").args(["--device", "gpu"]).fails_with(&["no worker has a GPU"]);
    // The one slot is free for the next client only if this one's job ends with it.
    let killed = Started::new(&mut client(&ENDLESS.replace("range(", "nation, range(")));
    eventually("a job has files", || job_folders(scratch.path()) > 0);
    drop(killed);
    assert_eq!(client(JOIN).succeeds(), "same\ntrue\n");

    workers.push(join(simulated(built("swathe"))));
    // Workers race for tasks, so each query has its own mix of the two.
    LOCAL.run(async |_| {
        let builder = Session::builder().cluster(&url).device(Device::Gpu).partitions(4).data(tpch_data());
        let (session, answers, mut mixed) = (builder.build().await.unwrap(), Answers::new(), 0);
        for number in 1..=22 {
            let stages = answers.run(&session, number).await.stages;
            mixed += usize::from(stages.iter().any(|stage| stage.gpu_operators > 0 && stage.shuffle_bytes > 0));
        }
        assert!(mixed > 0);
    });
    eventually("the jobs' files are removed", || job_folders(scratch.path()) == 0);

    for mut worker in workers {
        signal(worker.0.id(), "TERM");
        assert!(worker.0.wait().unwrap().success());
    }
    assert_eq!(entries(scratch.path()), [""; 0]);
}

#[test]
fn an_unreachable_cluster_is_an_error() {
    // The first port is held by something that never answers, and the second by nothing.
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let closed = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    for address in [silent.local_addr().unwrap(), closed] {
        let address = address.to_string();
        swathe().args(["--cluster", &address, "-c", "SELECT 1"]).fails_with(&["cannot reach the cluster", &address]);
    }
    swathe().args(["worker", "--cluster", &closed.to_string()]).fails_with(&["cannot reach the cluster"]);
}
