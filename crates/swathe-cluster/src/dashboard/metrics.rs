//! The board in Prometheus's text format.

use prometheus::{IntCounterVec, IntGaugeVec, Opts, Registry, Result, TextEncoder};

use super::Board;
use super::board::WorkerRecord;

pub(super) fn render(board: &Board) -> Result<String> {
    let (records, registry) = (board.0.lock(), Registry::new_custom(Some("swathe".into()), None)?);
    let counter = |name: &str, help: &str, labels: &[&str]| {
        let counter = IntCounterVec::new(Opts::new(name, help), labels)?;
        registry.register(Box::new(counter.clone())).map(|()| counter)
    };
    let gauge = |name: &str, help: &str, labels: &[&str]| {
        let gauge = IntGaugeVec::new(Opts::new(name, help), labels)?;
        registry.register(Box::new(gauge.clone())).map(|()| gauge)
    };
    let (totals, none) = (&records.totals, &[""; 0]);

    let jobs = counter("jobs_total", "Jobs that have ended", &["state"])?;
    for state in ["finished", "failed", "cancelled"] {
        jobs.with_label_values(&[state]).inc_by(totals.jobs.get(state).copied().unwrap_or(0));
    }
    for (name, help, value) in [
        ("tasks_total", "Tasks that have finished", totals.tasks),
        ("failed_tasks_total", "Tasks that have failed", totals.failed_tasks),
        ("lost_workers_total", "Workers that left without draining", totals.lost_workers),
        ("shuffle_bytes_total", "Bytes that stages wrote for later stages", totals.shuffle_bytes),
        ("spill_bytes_total", "Bytes that operators wrote for lack of memory", totals.spill_bytes),
    ] {
        counter(name, help, none)?.with_label_values(none).inc_by(value);
    }
    let running = records.jobs.values().filter(|job| job.ended.is_none()).count();
    gauge("running_jobs", "Jobs that are running", none)?.with_label_values(none).set(running as i64);
    gauge("workers", "Workers that are attached", none)?.with_label_values(none).set(records.workers.len() as i64);

    let busy = records.busy();
    let each_worker = |name: &str, help: &str, value: &dyn Fn(&str, &WorkerRecord) -> u64| {
        let gauge = gauge(name, help, &["worker", "device"])?;
        for (id, worker) in &records.workers {
            gauge.with_label_values(&[&worker.address, &worker.device]).set(value(id, worker) as i64);
        }
        Result::Ok(())
    };
    each_worker("worker_slots", "Partitions that it runs at once", &|_, worker| worker.slots as u64)?;
    each_worker("worker_busy_slots", "Partitions that it is running", &|id, _| *busy.get(id).unwrap_or(&0) as u64)?;
    each_worker("worker_memory_bytes", "Memory that its operators hold", &|_, worker| worker.memory_used)?;
    each_worker("worker_memory_limit_bytes", "Memory that its operators may hold", &|_, worker| worker.memory)?;
    TextEncoder::new().encode_to_string(&registry.gather())
}
