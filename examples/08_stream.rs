//! HPC Challenge's STREAM: the memory bandwidth of four loops over three vectors that a block map spreads over the
//! ranks. Plain threads then run the same loops, for comparison. Each loop is timed from barrier to barrier.
//!
//! Usage: `08_stream [WORKERS [ELEMENTS]]`, where 0 workers means this process. For a figure, build it with `--release`
//! and give it vectors that are several times the size of the caches.

use std::hint::black_box;
use std::sync::{Arc, Barrier};
use std::time::Instant;

use swathe::Setup;
use swathe::arrow::array::{ArrayRef, AsArray, Float64Array, RecordBatch};
use swathe::arrow::datatypes::{DataType, Field, Float64Type, Schema};
use swathe::partitions::{Function, FunctionError, Map, Rank};
use swathe::prelude::*;

const RANKS: usize = 2;
const TRIALS: i32 = 10;
const SCALAR: f64 = 3.0;
/// Each with how many vectors it reads or writes.
const LOOPS: [(&str, f64); 4] = [("copy", 2.0), ("scale", 2.0), ("add", 3.0), ("triad", 3.0)];

type Outcome<T> = Result<T, FunctionError>;

/// The best time of each loop, if the vectors end as they must.
fn stream([mut a, mut b, mut c]: [Vec<f64>; 3], barrier: impl Fn() -> Outcome<()>) -> Outcome<Vec<f64>> {
    let mut best = vec![f64::INFINITY; LOOPS.len()];
    for which in (0..TRIALS).flat_map(|_| 0..LOOPS.len()) {
        barrier()?;
        let started = Instant::now();
        match which {
            0 => c.copy_from_slice(&a),
            1 => b.iter_mut().zip(&c).for_each(|(b, c)| *b = SCALAR * c),
            2 => c.iter_mut().zip(a.iter().zip(&b)).for_each(|(c, (a, b))| *c = a + b),
            _ => a.iter_mut().zip(b.iter().zip(&c)).for_each(|(a, (b, c))| *a = b + SCALAR * c),
        }
        black_box((&a, &b, &c));
        barrier()?;
        best[which] = best[which].min(started.elapsed().as_secs_f64());
    }
    // A trial turns a into (s² + 2s) a, and leaves s a in b and (1 + s) a in c.
    let before_last = (SCALAR * SCALAR + 2.0 * SCALAR).powi(TRIALS - 1);
    let ends = [(a, SCALAR * SCALAR + 2.0 * SCALAR), (b, SCALAR), (c, 1.0 + SCALAR)];
    let is_right = ends.iter().all(|(vector, factor)| vector.iter().all(|value| *value == factor * before_last));
    if is_right { Ok(best) } else { Err("a vector has a wrong value".into()) }
}

fn on_rank(rank: &Rank) -> Outcome<RecordBatch> {
    let vectors =
        ["a", "b", "c"].map(|name| rank.partition().rows()[name].as_primitive::<Float64Type>().values().to_vec());
    let seconds: ArrayRef = Arc::new(Float64Array::from(stream(vectors, || rank.barrier())?));
    Ok(RecordBatch::try_from_iter([("seconds", seconds)])?)
}

fn on_threads(elements: usize) -> Outcome<Vec<Vec<f64>>> {
    let barrier = Barrier::new(RANKS);
    let wait = || {
        barrier.wait();
        Ok(())
    };
    std::thread::scope(|scope| {
        let start = |_| scope.spawn(|| stream([1.0, 2.0, 0.5].map(|value| vec![value; elements / RANKS]), wait));
        let threads: Vec<_> = (0..RANKS).map(start).collect();
        threads.into_iter().map(|thread| thread.join().map_err(|_| "a thread has panicked")?).collect()
    })
}

#[tokio::main]
async fn main() -> Outcome<()> {
    let function =
        Function::ranks("stream", Schema::new(vec![Field::new("seconds", DataType::Float64, false)]), on_rank);
    swathe::init(Setup::default().function(&function));
    let number = |position, otherwise| std::env::args().nth(position).map_or(Ok(otherwise), |text| text.parse());
    let (workers, elements): (usize, usize) = (number(1, 0)?, number(2, 100_000)?);
    let session = if workers > 0 { Session::builder().workers(workers) } else { Session::builder() }.build().await?;

    let vectors = session.sql(&format!("SELECT 1e0 AS a, 2e0 AS b, 5e-1 AS c FROM range({elements})")).await?;
    let times = vectors.repartition(Map::block(RANKS))?.spmd(&function)?.collect_partitions().await?;
    let ranks = times.iter().map(|times| times["seconds"].as_primitive::<Float64Type>().values().to_vec()).collect();
    let both: [Vec<Vec<f64>>; 2] = [ranks, on_threads(elements)?];

    for (which, (name, vectors)) in LOOPS.into_iter().enumerate() {
        let slowest = |times: &Vec<Vec<f64>>| times.iter().map(|own| own[which]).fold(0.0, f64::max);
        let [ranks, threads] = both.each_ref().map(|times| vectors * 8e-9 * elements as f64 / slowest(times));
        println!("{name:5} {ranks:6.1} GB/s on ranks, {threads:6.1} on plain threads: {:.0}%", 100.0 * ranks / threads);
    }
    println!("verified: {elements} elements");
    Ok(())
}
