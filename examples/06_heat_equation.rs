//! Heat in a rod whose ends are held at 0, by explicit steps. Each rank has a block of cells, and a halo of one cell on
//! each side: first from the map's overlap, and then from its neighbours after every step.
//!
//! Give it a number to run on so many workers.

use std::f64::consts::PI;
use std::sync::Arc;

use swathe::Setup;
use swathe::arrow::array::{ArrayRef, AsArray, Float64Array, RecordBatch};
use swathe::arrow::datatypes::{DataType, Field, Float64Type, Schema};
use swathe::partitions::{Function, FunctionError, Map, Rank};
use swathe::prelude::*;

const CELLS: usize = 200;
const STEPS: i32 = 100;
/// The diffusivity times the step, over the square of a cell's width.
const RATE: f64 = 0.4;

fn heat(rows: &RecordBatch) -> &[f64] {
    rows["heat"].as_primitive::<Float64Type>().values()
}

fn batch(heat: &[f64]) -> Result<RecordBatch, FunctionError> {
    Ok(RecordBatch::try_from_iter([("heat", Arc::new(Float64Array::from(heat.to_vec())) as ArrayRef)])?)
}

fn diffuse(rank: &Rank) -> Result<RecordBatch, FunctionError> {
    let block = rank.partition().blocks().next().ok_or("there are more ranks than cells")?;
    let halo = |rows: &RecordBatch| heat(rows).first().copied().unwrap_or(0.0);
    let mut cells = [&[halo(&block.before)], heat(&block.rows), &[halo(&block.after)]].concat();
    let last = cells.len() - 2;
    // Each neighbour, the cell that it needs, and the halo that it fills.
    let left = rank.rank().checked_sub(1).map(|neighbour| (neighbour, 1, 0));
    let right = (rank.rank() + 1 < rank.size()).then_some((rank.rank() + 1, last, last + 1));

    for _ in 0..STEPS {
        let next: Vec<_> = cells.windows(3).map(|near| near[1] + RATE * (near[0] - 2.0 * near[1] + near[2])).collect();
        cells[1..=last].copy_from_slice(&next);
        for (neighbour, edge, _) in left.into_iter().chain(right) {
            rank.send(neighbour, &batch(&cells[edge..=edge])?)?;
        }
        for (neighbour, _, halo) in left.into_iter().chain(right) {
            cells[halo] = heat(&rank.recv(neighbour)?)[0];
        }
    }
    batch(&cells[1..=last])
}

#[tokio::main]
async fn main() -> Result<(), FunctionError> {
    let schema = Schema::new(vec![Field::new("heat", DataType::Float64, false)]);
    let diffuse = Function::ranks("diffuse", schema, diffuse).keeping_rows();
    swathe::init(Setup::default().function(&diffuse));
    let workers = std::env::args().nth(1).map(|count| count.parse()).transpose()?;
    let session = workers.map_or(Session::builder(), |count| Session::builder().workers(count)).build().await?;

    // A sine wave keeps its shape, and shrinks by a known factor at each step.
    let angle = 5.0 * PI / (CELLS + 1) as f64;
    let start: Vec<_> = (1..=CELLS).map(|cell| (angle * cell as f64).sin()).collect();
    let shrunk = (1.0 - 4.0 * RATE * (angle / 2.0).sin().powi(2)).powi(STEPS);

    let rod = session.read_batches([batch(&start)?])?.repartition(Map::block(4).overlap(1, 1))?;
    let end: Vec<f64> = rod.spmd(&diffuse)?.collect().await?.iter().flat_map(heat).copied().collect();

    if end.len() != CELLS || start.iter().zip(&end).any(|(start, end)| (start * shrunk - end).abs() > 1e-12) {
        return Err("the rod does not follow the exact solution".into());
    }
    println!("verified: after {STEPS} steps the wave has {shrunk:.4} of its height");
    Ok(())
}
