//! The Rust API of arrays. `tests/python` compares their operations and files with NumPy's and zarr's.

use swathe::array::ndarray::{Array2, ArrayD, Axis, Dimension, arr1, s};
use swathe::array::{
    Block, Boundary, Complex64, DType, Distribution, Index, LocalPart, Reducer, block_function, rank_function,
};
use swathe::partitions::Map;
use swathe::{ErrorKind, Result};

use crate::modes::{CLUSTER, LOCAL};

/// Each element is its position in C order.
fn positions() -> Array2<f64> {
    Array2::from_shape_fn((7, 10), |(row, column)| (10 * row + column) as f64)
}

#[tokio::test]
async fn arrays_are_computed_written_and_read() -> Result<()> {
    for mode in [LOCAL, CLUSTER] {
        let (session, values, folder) = (mode.builder().build().await?, positions(), tempfile::tempdir().unwrap());
        let x = session.from_ndarray(values.clone())?.rechunk(&[3, 4])?;
        let product = x.subtract(&x.reduce(Reducer::Mean, &[0])?)?.transpose()?.matmul(&x)?;
        let expected = (&values - values.mean_axis(Axis(0)).unwrap()).t().dot(&values);
        assert_eq!(product.to_ndarray::<f64>().await?, expected.into_dyn());
        assert_eq!(x.to_ndarray::<i64>().await.unwrap_err().kind(), ErrorKind::InvalidInput);

        let (zarr, npy) = (folder.path().join("x.zarr"), folder.path().join("x.npy"));
        x.write_zarr(&zarr).await?;
        assert_eq!(x.write_zarr(&zarr).await.unwrap_err().kind(), ErrorKind::AlreadyExists);
        session.read_zarr(&zarr).await?.slice(&[Index::Slice(None, None, -2), (1..4).into()])?.write_npy(&npy).await?;
        let rows = session.read_npy(&npy).await?.to_frame(["a", "b", "c"])?;
        assert_eq!(rows.to_array().await?.to_ndarray::<f64>().await?, values.slice(s![..;-2, 1..4]).into_dyn());

        let spike = session.arange(4)?.equal(1)?.choose(2.0, 0.0)?.persist().await?;
        let turns = [(2.0, 0.0), (0.0, -2.0), (-2.0, 0.0), (0.0, 2.0)].map(|(re, im)| Complex64::new(re, im));
        assert_eq!(spike.fft(0)?.to_ndarray::<Complex64>().await?, arr1(&turns).into_dyn());

        let (matrix, ones) = (session.random(&[70, 70], Distribution::Normal, 1)?, session.full(&[70], 1.0)?);
        let error = matrix.solve(&matrix.matmul(&ones)?)?.subtract(1.0)?.abs()?.reduce_all(Reducer::Max)?;
        assert!(error.to_ndarray::<f64>().await?.sum() < 1e-9);
    }
    Ok(())
}

#[tokio::test]
async fn functions_get_blocks_and_ranks_their_parts() -> Result<()> {
    let from_above = block_function("from_above", |blocks: &[Block<f64>]| {
        let values = &blocks[0].values;
        Ok(ArrayD::from_shape_fn(values.shape(), |at| values[[at[0].saturating_sub(1), at[1]]]))
    });
    // Each element gets the rank that owns the one below it, which a rank learns through its overlap.
    let owner_below = rank_function("owner_below", |mut parts: Vec<LocalPart<f64>>| {
        let part = &mut parts[0];
        let (rank, rows, columns) = (part.rank().rank(), part.indices(0), part.indices(1));
        if part.values.indexed_iter().any(|(at, value)| *value != positions()[[rows[at[0]], columns[at[1]]]]) {
            return Err("an element is not at its index".into());
        }
        part.values.fill(rank as f64);
        part.refresh_overlap()?;
        let below = |at: &[usize]| part.values[[(at[0] + 1).min(rows.len() - 1), at[1]]] as i64;
        Ok(ArrayD::from_shape_fn(part.values.shape(), |at| below(at.slice())))
    });
    for mode in [LOCAL, CLUSTER] {
        let session = mode.builder().build().await?;
        let x = session.from_ndarray(positions())?.rechunk(&[3, 4])?;
        let shifted = x.map_overlap(&from_above, &[], DType::Float64, &[(1, 0), (0, 0)], &Boundary::Periodic)?;
        assert_eq!(shifted.to_ndarray::<f64>().await?, ((positions() + 60.0) % 70.0).into_dyn());

        let mapped = x.distribute(&[Map::block_cyclic(2, 2).overlap(0, 1), Map::cyclic(3).overlap(1, 0)])?;
        let owners = Array2::from_shape_fn((7, 10), |(row, column)| ((row + 1).min(6) / 2 % 2 * 3 + column % 3) as i64);
        assert_eq!(mapped.spmd(&owner_below, &[], DType::Int64)?.to_ndarray::<i64>().await?, owners.into_dyn());
    }
    Ok(())
}
