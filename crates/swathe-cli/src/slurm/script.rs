//! The batch script: a scheduler beside the job's first task, and a worker as each task.

use std::path::Path;

use anyhow::{Context, Result};

use crate::args::{Options, Slurm};

const THREADS: usize = 4;
const DEFAULT_TIME: &str = "--time=1:00:00";

fn quoted(path: &Path) -> Result<String> {
    let path = std::path::absolute(path)?;
    let text = path.to_str().with_context(|| format!("'{}' is not UTF-8", path.display()))?;
    Ok(shlex::try_quote(text)?.into_owned())
}

fn workers_and_threads(options: &Options) -> Result<(usize, usize)> {
    Ok((options.workers.context("say how many workers with --workers N")?, options.threads.unwrap_or(THREADS)))
}

/// What the user has asked Slurm for. These go on `sbatch`'s command line as well as in the script, since `SBATCH_`
/// variables override a script's lines.
pub fn flags(options: &Options, args: &Slurm) -> Result<Vec<String>> {
    let (workers, threads) = workers_and_threads(options)?;
    // Operators get three quarters of a worker's memory.
    let memory = options.memory_limit.map(|limit| (limit.as_u64() / 3 * 4).div_ceil((threads as u64) << 20));
    let flags = [
        ("ntasks", Some(workers.to_string())),
        ("cpus-per-task", Some(threads.to_string())),
        ("mem-per-cpu", memory.map(|mebibytes| format!("{mebibytes}M"))),
        ("gpus-per-task", args.gpus.clone()),
        ("time", args.time.clone()),
        ("partition", args.partition.clone()),
        ("account", args.account.clone()),
    ];
    Ok(flags.into_iter().filter_map(|(name, value)| Some(format!("--{name}={}", value?))).collect())
}

pub fn script(options: &Options, args: &Slurm, file: &Path, tls: Option<&Path>) -> Result<String> {
    let (workers, threads) = workers_and_threads(options)?;
    let defaults = ["--job-name=swathe"].into_iter().chain(args.time.is_none().then_some(DEFAULT_TIME));
    let directives: String =
        defaults.map(String::from).chain(flags(options, args)?).map(|flag| format!("#SBATCH {flag}\n")).collect();

    let security =
        tls.map_or(Ok("--insecure".into()), |folder| quoted(folder).map(|folder| format!("--tls {folder}")))?;
    let program = swathe::internal::this_program()?;
    let (mut swathe, file) = (quoted(program.get_program().as_ref())?, quoted(file)?);
    swathe.extend(program.get_args().map(|flag| format!(" {}", flag.display())));
    let common = format!("--scheduler-file {file} --bind {} {security}", args.bind);
    let dashboard = options.dashboard_port.map(|port| format!(" --dashboard-port {port}")).unwrap_or_default();
    let mut own = format!("--threads {threads} --device {}", options.device);
    own += &match options.memory_limit {
        Some(limit) => format!(" --memory-limit {}", limit.as_u64()),
        None => format!(" ${{SLURM_MEM_PER_CPU:+--memory-limit $((SLURM_MEM_PER_CPU * {threads} * 3 / 4))MiB}}"),
    };
    own.extend(options.gpu_memory_limit.map(|limit| format!(" --gpu-memory-limit {}", limit.as_u64())));
    Ok(format!(
        "#!/bin/bash\n{directives}#SBATCH --no-kill\n\n\
         rm -f {file}\n\
         {swathe} scheduler {common} --port 0{dashboard} &\n\
         # A worker that dies does not end the others.\n\
         srun --ntasks={workers} --cpus-per-task={threads} --kill-on-bad-exit=0 --wait=0 --no-kill \\\n  \
         {swathe} worker {common} {own} &\n\
         wait -n\n"
    ))
}
