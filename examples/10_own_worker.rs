//! One program as both the worker and the client of a cluster, so that SQL there can call its function.
//!
//! Start `swathe scheduler`, then `10_own_worker worker URL` on each machine, and then `10_own_worker client URL`.

use std::sync::Arc;

use swathe::arrow::array::{ArrayRef, AsArray};
use swathe::arrow::datatypes::{DataType, Int64Type};
use swathe::partitions::{Function, FunctionError};
use swathe::prelude::*;
use swathe::{Setup, Worker};

fn ones(arguments: &[ArrayRef]) -> Result<ArrayRef, FunctionError> {
    Ok(Arc::new(arguments[0].as_primitive::<Int64Type>().unary::<_, Int64Type>(|number| number.count_ones().into())))
}

#[tokio::main]
async fn main() -> Result<(), FunctionError> {
    swathe::init(Setup::default().function(&Function::scalar("ones", [DataType::Int64], DataType::Int64, ones)));
    match std::env::args().skip(1).collect::<Vec<_>>().as_slice() {
        [role, url] if role == "worker" => {
            let worker = Worker::join(url).await?;
            eprintln!("worker at {}", worker.address());
            tokio::signal::ctrl_c().await?;
            worker.drain().await;
        }
        [role, url] if role == "client" => {
            let session = Session::builder().cluster(url).build().await?;
            session.sql("SELECT sum(ones(value)) AS bits FROM range(1024)").await?.show().await?;
        }
        _ => return Err("usage: 10_own_worker worker|client URL".into()),
    }
    Ok(())
}
