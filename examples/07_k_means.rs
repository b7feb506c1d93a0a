//! Lloyd's k-means. Each rank adds up the points that are nearest to each centre, and `all_reduce` adds up the ranks.
//!
//! Give it a number to run on so many workers.

use std::sync::Arc;

use swathe::Setup;
use swathe::arrow::array::{ArrayRef, AsArray, Float64Array, RecordBatch};
use swathe::arrow::datatypes::{DataType, Field, Float64Type, Schema};
use swathe::partitions::{Function, FunctionError, Map, Rank, Reduction};
use swathe::prelude::*;

const MOST_ROUNDS: usize = 50;

fn points(rows: &RecordBatch) -> Vec<[f64; 2]> {
    let [x, y] = ["x", "y"].map(|name| rows[name].as_primitive::<Float64Type>().values());
    x.iter().zip(y).map(|(x, y)| [*x, *y]).collect()
}

fn batch(points: &[[f64; 2]]) -> Result<RecordBatch, FunctionError> {
    let axis = |axis: usize| Arc::new(points.iter().map(|point| point[axis]).collect::<Float64Array>()) as ArrayRef;
    Ok(RecordBatch::try_from_iter([("x", axis(0)), ("y", axis(1))])?)
}

fn k_means(rank: &Rank) -> Result<RecordBatch, FunctionError> {
    let own = points(rank.partition().rows());
    let mut centres = points(rank.partition().argument().ok_or("it needs centres to start from")?);
    for _ in 0..MOST_ROUNDS {
        // For each centre: the sum of x, the sum of y, and the count.
        let mut sums = vec![[0.0; 3]; centres.len()];
        for [x, y] in &own {
            let distance = |centre: &usize| (centres[*centre][0] - x).hypot(centres[*centre][1] - y);
            let nearest = (0..centres.len()).min_by(|a, b| distance(a).total_cmp(&distance(b))).ok_or("no centres")?;
            sums[nearest] = [sums[nearest][0] + x, sums[nearest][1] + y, sums[nearest][2] + 1.0];
        }
        let sums = rank.all_reduce(Arc::new(Float64Array::from(sums.concat())), Reduction::Sum)?;
        let sums = sums.as_primitive::<Float64Type>().values().chunks(3).zip(&centres);
        let moved: Vec<_> =
            sums.map(|(sum, old)| if sum[2] > 0.0 { [sum[0] / sum[2], sum[1] / sum[2]] } else { *old }).collect();
        // Every rank has the same sums, so all stop in the same round.
        if std::mem::replace(&mut centres, moved) == centres {
            break;
        }
    }
    batch(if rank.rank() == 0 { &centres } else { &[] })
}

#[tokio::main]
async fn main() -> Result<(), FunctionError> {
    let schema = Schema::new(["x", "y"].map(|name| Field::new(name, DataType::Float64, false)).to_vec());
    let k_means = Function::ranks("k_means", schema, k_means);
    swathe::init(Setup::default().function(&k_means));
    let workers = std::env::args().nth(1).map(|count| count.parse()).transpose()?;
    let session = workers.map_or(Session::builder(), |count| Session::builder().workers(count)).build().await?;

    // Three rings of radius 2, whose means are their middles.
    let rings = "SELECT 10 * (value % 3) + 2 * cos(2 * pi() * (value / 3) / 10000) AS x, \
                 20 * (value % 3 % 2) + 2 * sin(2 * pi() * (value / 3) / 10000) AS y FROM range(30000)";
    let start = k_means.with_argument(batch(&[[4.0, 5.0], [9.0, 9.0], [12.0, 6.0]])?);
    let found = session.sql(rings).await?.repartition(Map::cyclic(4))?.spmd(&start)?.collect().await?;

    let (found, middles) = (found.iter().flat_map(points).collect::<Vec<_>>(), [[0.0, 0.0], [10.0, 20.0], [20.0, 0.0]]);
    if found.len() != 3
        || found.concat().iter().zip(middles.concat()).any(|(found, middle)| (found - middle).abs() > 1e-9)
    {
        return Err(format!("the centres are {found:?}").into());
    }
    println!("verified: the centres are {middles:?}");
    Ok(())
}
