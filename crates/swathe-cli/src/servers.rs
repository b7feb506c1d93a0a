//! `swathe scheduler` and `swathe worker`. Each runs until it gets Ctrl-C or SIGTERM.

use std::net::SocketAddr;

use anyhow::{Result, ensure};
use swathe::internal::{Resources, Scheduler, Worker, WorkerOptions, make_engine};
use swathe::{Device, Error};

use crate::args::{self, Listen, Options, SCHEDULER_PORT};
use crate::{interrupt, note};

fn address(listen: &Listen, default_port: u16) -> Result<SocketAddr> {
    ensure!(
        listen.bind.is_loopback() || listen.insecure,
        "whoever can reach {} could read and write files as this user; on a network that you trust, add --insecure",
        listen.bind
    );
    Ok(SocketAddr::new(listen.bind, listen.port.unwrap_or(default_port)))
}

pub async fn scheduler(options: &Options, listen: &Listen) -> Result<()> {
    let (address, signal) = (address(listen, SCHEDULER_PORT)?, interrupt::next_signal()?);
    let engine = make_engine(&Resources { device: Device::Cpu, ..options.resources() }, None).map_err(Error::from)?;
    let scheduler = Scheduler::start(address, engine).await.map_err(Error::from)?;
    note(format_args!("scheduler listening on {}", scheduler.url()));
    signal.await;
    Ok(())
}

pub async fn worker(options: &Options, args: &args::Worker) -> Result<()> {
    let (address, signal) = (address(&args.listen, 0)?, interrupt::next_signal()?);
    ensure!(
        !address.ip().is_unspecified() || args.advertise.is_some(),
        "others cannot reach a worker at {}; name its host with --advertise",
        address.ip()
    );
    let cluster = options.cluster.clone().unwrap_or_else(|| format!("http://127.0.0.1:{SCHEDULER_PORT}"));
    let options = WorkerOptions {
        cluster: cluster.clone(),
        address,
        advertise: args.advertise.clone(),
        resources: options.resources(),
        scratch: WorkerOptions::new_scratch(),
    };
    let worker = Worker::start(options, make_engine).await.map_err(Error::from)?;
    note(format_args!("worker at {} joined {cluster}", worker.address()));
    signal.await;
    Ok(())
}
