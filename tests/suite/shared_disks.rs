//! What a compute cluster's nodes differ in: a network file system, a cgroup, and jobs that are killed.

use std::process::{Command, Stdio};

use crate::binary::{Run, built, entries, eventually, swathe};
use crate::commits::faulty;
use crate::folder::Folder;
use crate::modes::LOCAL;
use crate::needs::{Need, need};

#[test]
fn tables_and_models_are_written_where_a_rename_takes_no_flags() {
    need(Need::Python);
    let script = "
        COPY (SELECT value AS x, value % 2 AS y FROM range(100)) TO 't/' PARTITIONED BY (y);
        INSERT INTO 't/' VALUES (100, 0);
        COPY (SELECT * FROM 't/') TO 'one.parquet';
        COPY (SELECT * FROM 'one.parquet') TO 'one.parquet' OPTIONS (mode overwrite);
        CREATE MODEL 'm' TRANSFORM (x, categorify(x) AS c) OPTIONS (label = 'y', rounds = 1) AS SELECT * FROM 't/';
        SELECT sum(x) AS n FROM predict('m', 'one.parquet')";
    for flags in [&[][..], &["--workers", "2"]] {
        let folder = tempfile::tempdir().unwrap();
        let mut command = faulty("nfs", 0);
        command.current_dir(folder.path()).args(flags).args(["--format", "csv", "-c", script]);
        assert_eq!(command.succeeds(), "n\n5050\n");
        assert_eq!(entries(folder.path()), ["m", "one.parquet", "t"]);
    }
}

/// The process is shown a cgroup of its own, inside a job's, as Slurm makes them.
#[tokio::test]
async fn the_memory_is_that_of_the_process_s_own_cgroup() {
    need(Need::Namespaces);
    let folder = Folder::new(LOCAL).await;
    for (group, limit) in [("", "max"), ("job/", "3000000000"), ("job/task/", "max")] {
        for (file, text) in [("max", limit), ("current", "1"), ("stat", "anon 1")] {
            folder.write(&format!("groups/{group}memory.{file}"), text);
        }
    }
    folder.write("cgroup", "0::/job/task\n");
    folder.write("mountinfo", folder.expand("30 20 0:26 / $DIR/groups rw - cgroup2 cgroup2 rw\n"));
    let script = "for file in cgroup mountinfo; do mount --bind $file /proc/$$/$file; done; exec \"$0\" doctor";
    let mut command = Command::new("unshare");
    command.args(["--map-root-user", "--mount", "sh", "-ec", script]).arg(built("swathe")).current_dir(folder.path());
    let report = command.succeeds();
    assert!(report.contains("memory   2.8 GiB"), "{report}");
}

#[test]
fn the_next_run_removes_the_scratch_folder_of_a_killed_one() {
    let scratch = tempfile::tempdir().unwrap();
    let run = |sql: &str| {
        let mut command = swathe();
        command.env("TMPDIR", scratch.path()).args(["--memory-limit", "16MB", "-c", sql]).stdout(Stdio::null());
        command
    };
    let mut killed = run("SELECT value FROM range(100000000000) ORDER BY value % 7").spawn().unwrap();
    // A spill file has no name, so it shows only among the open files.
    let open_files =
        || glob::glob(&format!("/proc/{}/fd/*", killed.id())).unwrap().flatten().flat_map(std::fs::read_link);
    let is_spill =
        |file: std::path::PathBuf| file.starts_with(scratch.path()) && file.to_string_lossy().ends_with("(deleted)");
    let has_spilled = || open_files().any(is_spill);
    eventually("it spills", has_spilled);
    run("SELECT 1").succeeds();
    assert_eq!(entries(scratch.path()).len(), 1, "a running process keeps its folder");
    killed.kill().and_then(|()| killed.wait()).unwrap();
    run("SELECT 1").succeeds();
    assert_eq!(entries(scratch.path()), [""; 0]);
}
