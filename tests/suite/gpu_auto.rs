//! `--device auto`: it measures the device once, decides by what is stored, and corrects that.

use std::path::PathBuf;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::binary::{Run, entries, swathe};
use crate::gpu::{on_simulator, sums};

const GROUPED: &str = "SELECT k, sum(k * k) FROM large GROUP BY k";

/// A folder with two tables, which is the user's cache folder too.
struct Machine(TempDir);

impl Machine {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let copy = |rows: usize, name| format!("COPY (SELECT value % 7 AS k FROM range({rows})) TO '{name}.parquet'");
        swathe()
            .current_dir(folder.path())
            .args(["-c", &copy(100, "small"), "-c", &copy(1_000_000, "large")])
            .succeeds();
        Self(folder)
    }

    /// What `sql` prints, and whether the device was measured for it.
    fn run(&self, sql: &str) -> (String, bool) {
        let (log, mut command) = (tempfile::NamedTempFile::new().unwrap(), on_simulator());
        command.env("XDG_CACHE_HOME", self.0.path().join(".cache")).env("CUDA_SIM_LOG", log.path());
        let printed = command.arg("--data").arg(self.0.path()).args(["--threads", "1", "-c", sql]).succeeds();
        (printed, std::fs::read_to_string(log).unwrap().contains("look_up_words"))
    }

    fn cached(&self, sql: &str) -> (String, bool) {
        self.run(&format!("CACHE TABLE small; CACHE TABLE large; {sql}"))
    }

    fn file(&self) -> PathBuf {
        let folder = self.0.path().join(".cache/swathe/calibration");
        folder.join(&entries(&folder)[0])
    }

    fn stored(&self) -> Value {
        serde_json::from_slice(&std::fs::read(self.file()).unwrap()).unwrap()
    }

    fn change(&self, figures: Value) {
        let mut stored = self.stored();
        stored.as_object_mut().unwrap().extend(figures.as_object().unwrap().clone());
        std::fs::write(self.file(), stored.to_string()).unwrap();
    }
}

#[test]
fn small_work_and_transfers_stay_on_the_cpu_with_no_measuring() {
    let machine = Machine::new();
    for (plan, reason) in [
        (machine.cached("EXPLAIN SELECT k, sum(k * k) FROM small GROUP BY k"), "too little work for a GPU"),
        (machine.cached("EXPLAIN SELECT k + 1 FROM large"), "the transfer would"),
        (machine.run(&format!("EXPLAIN {GROUPED}")), "too little work for a GPU"),
    ] {
        assert!(plan.0.contains(&format!("[CPU by choice: {reason}")) && !plan.1, "{plan:?}");
    }

    // The choice is no fallback, and costs no start of the driver.
    let log = machine.0.path().join("log");
    let (_, metrics) = sums(on_simulator().env("CUDA_SIM_LOG", &log).env("XDG_CACHE_HOME", machine.0.path()));
    assert!(metrics["gpu_operators"] == 0 && metrics["fallbacks"] == json!([]) && !log.exists(), "{metrics}");
}

#[test]
fn the_device_is_measured_once_and_islands_correct_the_figures() {
    let (machine, explain) = (Machine::new(), format!("EXPLAIN {GROUPED}"));
    assert!(machine.cached(&explain).1);
    assert!(machine.stored()["device"] == "Swathe simulator" && machine.stored()["cores"].as_f64() > Some(0.0));

    machine.change(json!({"cores": 1.0}));
    let (plan, is_measured) = machine.cached(&explain);
    assert!(plan.contains("[CPU by choice: this GPU was measured to be too slow") && !is_measured, "{plan}");

    // No simulator comes near this speed, so an island takes the largest step, which halves the figure.
    let fast = json!({"cores": 1e9, "launch_and_wait": 1.0});
    machine.change(fast.clone());
    let (plan, is_measured) = machine.cached(&explain);
    assert!(plan.contains("GpuExec  [GPU]") && !is_measured, "{plan}");
    machine.cached(GROUPED);
    assert_eq!(machine.stored()["cores"], 5e8);

    let long_ago = json!({"secs_since_epoch": 0, "nanos_since_epoch": 0});
    for stale in
        [json!({"device": "another"}), json!({"measured_at": long_ago}), json!({"cores": -1}), json!({"version": 2})]
    {
        machine.change(fast.clone());
        machine.change(stale.clone());
        assert!(machine.cached(&explain).1, "{stale}");
    }
}
