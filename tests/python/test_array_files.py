"""Arrays in files and buckets, against zarr and NumPy, and arrays that outgrow memory or lose a worker."""

import os
import signal
import subprocess
import sys

import numpy as np
import pytest
import swathe as sw
import swathe.array as xp
import zarr
from array_expressions import DTYPES
from numpy.testing import assert_allclose, assert_array_equal
from processes import ROOT, Machine, eventually

GRID = np.arange(-30, 180).reshape(7, 5, 6)


def same(ours, expected):
    assert_array_equal(np.asarray(ours), np.asarray(expected), strict=True)


def files_in(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("dtype", sorted(set(DTYPES)))
def test_every_type_goes_both_ways(session, tmp_path, dtype):
    values = (GRID + 1j if "complex" in dtype else GRID).astype(dtype)
    ours = session.from_numpy(values, (3, 2, 6))
    ours.write_zarr(tmp_path / "ours", compress=dtype != "int8")
    ours.T.write_npy(tmp_path / "ours.npy")
    same(zarr.open_array(tmp_path / "ours")[:], values)
    same(np.load(tmp_path / "ours.npy"), values.T)
    zarr.create_array(tmp_path / "theirs", data=values, chunks=(2, 5, 4))
    np.save(tmp_path / "theirs.npy", values)
    same(session.read_zarr(tmp_path / "theirs")[::2, :, 1:], values[::2, :, 1:])
    same(session.read_npy(tmp_path / "theirs.npy", chunks=2)[::2, :, 1:], values[::2, :, 1:])


@pytest.mark.parametrize("shape", [(), (0,), (3, 0, 2), (1, 2, 3, 2)])
def test_empty_arrays_and_single_values_go_both_ways(local, tmp_path, shape):
    values = np.full(shape, 2.5)
    local.from_numpy(values).write_zarr(tmp_path / "ours")
    local.from_numpy(values).write_npy(tmp_path / "ours.npy")
    zarr.create_array(tmp_path / "theirs", data=values)
    for read in zarr.open_array(tmp_path / "ours")[...], np.load(tmp_path / "ours.npy"):
        same(read, values)
    for read in local.read_zarr(tmp_path / "theirs"), local.read_npy(tmp_path / "ours.npy"):
        same(read, values)


def blosc(name, shuffle):
    return {"id": "blosc", "cname": name, "shuffle": shuffle}


@pytest.mark.parametrize(
    "options",
    [
        {"compressors": None},
        {"compressors": [zarr.codecs.GzipCodec(), zarr.codecs.Crc32cCodec()]},
        {"compressors": zarr.codecs.BloscCodec(cname="zstd", shuffle="bitshuffle")},
        {"filters": zarr.codecs.TransposeCodec(order=(2, 0, 1)), "serializer": zarr.codecs.BytesCodec(endian="big")},
        {"shards": (40, 5, 8)},
        {"chunk_key_encoding": {"name": "default", "separator": "."}},
        {"zarr_format": 2},
        {"zarr_format": 2, "order": "F", "dtype": ">f8", "compressors": {"id": "zlib"}},
        {"zarr_format": 2, "chunk_key_encoding": {"name": "v2", "separator": "/"}, "compressors": {"id": "gzip"}},
        *({"zarr_format": 2, "compressors": blosc(*how)} for how in [("lz4", 1), ("blosclz", 2), ("zlib", 0)]),
    ],
    ids=str,
)
def test_zarrs_other_encodings_are_read(local, tmp_path, options):
    values = np.tile(GRID, (9, 1, 1)) / 4
    how = {"shape": values.shape, "dtype": "f8", "chunks": (20, 5, 4), "fill_value": np.nan} | options
    theirs = zarr.create_array(tmp_path / "theirs", **how)
    # The last chunks are never written.
    theirs[:33], values[33:] = values[:33], np.nan
    same(local.read_zarr(tmp_path / "theirs"), values)


def test_numpys_other_layouts_are_read(local, tmp_path):
    np.save(tmp_path / "a.npy", np.asfortranarray(GRID * 1j).astype(">c8"))
    same(local.read_npy(tmp_path / "a.npy")[1:, ::-2], (GRID * 1j).astype("c8")[1:, ::-2])
    same(local.from_numpy(np.load(tmp_path / "a.npy")), (GRID * 1j).astype("c8"))


def test_a_slice_reads_only_its_chunks(session, tmp_path):
    zarr.create_array(tmp_path / "a", data=GRID, chunks=(1, 5, 3))
    for damaged in "1/0/0", "4/0/1":
        (tmp_path / "a/c" / damaged).write_bytes(b"damaged")
    x = session.read_zarr(tmp_path / "a")
    same((x * 2)[::2].sum(0)[:, :3], (GRID * 2)[::2].sum(0)[:, :3])
    with pytest.raises(sw.BadDataError, match=r"chunk \(1, 0, 0\) is damaged"):
        x[:3].to_numpy()


def test_files_that_are_not_arrays_are_named(local, tmp_path):
    zarr.create_group(tmp_path / "group").create_array("inner", data=GRID)
    zarr.create_array(tmp_path / "half", data=GRID.astype("float16"))
    np.savez(tmp_path / "a.npz", GRID)
    np.save(tmp_path / "objects.npy", np.array([{}]))
    np.save(tmp_path / "short.npy", GRID)
    os.truncate(tmp_path / "short.npy", 500)
    for name, message in {"group": "arrays: inner", "half": "float16", "none": "no Zarr array"}.items():
        with pytest.raises(sw.Error, match=message):
            local.read_zarr(tmp_path / name)
    for name, message in {"a.npz": "archive", "objects.npy": "it holds", "short.npy": "too short"}.items():
        with pytest.raises(sw.Error, match=message):
            local.read_npy(tmp_path / name)


@pytest.mark.parametrize("kind", ["zarr", "npy"])
def test_a_write_is_all_or_nothing(session, tmp_path, kind):
    def write(array, **options):
        getattr(array, f"write_{kind}")(tmp_path / "a", **options)

    x, read = session.from_numpy(GRID, 2), getattr(session, f"read_{kind}")
    failing = x.map_blocks(lambda block: 1 / 0 if block.max() == GRID.max() else block)
    with pytest.raises(sw.UserFunctionError):
        write(failing)
    eventually("the draft is gone", lambda: not files_in(tmp_path))
    write(x)
    before, old = files_in(tmp_path), read(tmp_path / "a")
    with pytest.raises(sw.AlreadyExistsError):
        write(x + 1)
    with pytest.raises(sw.UserFunctionError):
        write(failing, overwrite=True)
    eventually("the draft is gone", lambda: files_in(tmp_path) == before)
    for _ in range(2):
        write(read(tmp_path / "a")[1:] * 2, overwrite=True)
    same(np.load(tmp_path / "a") if kind == "npy" else zarr.open_array(tmp_path / "a")[:], GRID[2:] * 4)
    assert len(files_in(tmp_path)) == (1 if kind == "npy" else 1 + 3 * 3 * 3)
    with pytest.raises(sw.InputChangedError):
        old.to_numpy()


def test_overwriting_spares_what_is_not_an_array(local, tmp_path):
    zarr.create_group(tmp_path / "group").create_array("inner", data=GRID)
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes/2024").write_text("mine")
    before = files_in(tmp_path)
    for name in "group", "notes", "notes/2024":
        with pytest.raises(sw.Error):
            local.from_numpy(GRID).write_zarr(tmp_path / name, overwrite=True)
    assert files_in(tmp_path) == before


def test_a_killed_write_leaves_the_old_array(local, tmp_path):
    local.from_numpy(GRID).write_zarr(tmp_path / "a")
    endless = "import swathe as sw; sw.Session().random(10**8, chunks=100).write_zarr('a', overwrite=True)"
    with subprocess.Popen([sys.executable, "-c", endless], cwd=tmp_path) as writer:
        try:
            eventually("it has written chunks", lambda: sum(1 for _ in tmp_path.rglob("*")) > 30)
        finally:
            writer.kill()
    same(zarr.open_array(tmp_path / "a")[:], GRID)
    local.from_numpy(GRID + 1).write_zarr(tmp_path / "a", overwrite=True)
    assert len(files_in(tmp_path)) == 2


IN_A_BUCKET = """
import numpy as np, swathe as sw
values = np.arange(210).reshape(7, 5, 6)
for number, session in enumerate([sw.Session(), sw.Session(workers=2, threads=1)]):
    session.from_numpy(values, (4, 5, 3)).write_zarr(f"s3://bucket/{number}/a")
    (session.read_zarr(f"s3://bucket/{number}/a") + 1).write_zarr(f"s3://bucket/{number}/a", overwrite=True)
    session.read_zarr(f"s3://bucket/{number}/a").write_npy(f"s3://bucket/{number}.npy")
    assert np.array_equal(session.read_npy(f"s3://bucket/{number}.npy")[2:], values[2:] + 1)
"""


def test_arrays_in_a_bucket(tmp_path):
    import boto3

    with subprocess.Popen([sys.executable, ROOT / "tests/s3.py"], stdin=-1, stdout=-1, text=True) as server:
        url = server.stdout.readline().strip()
        env = {name: value for name, value in os.environ.items() if "AWS_" not in name and "proxy" not in name.lower()}
        env |= {"AWS_ENDPOINT_URL": url, "AWS_METADATA_ENDPOINT": url, "AWS_REGION": "us-east-1"}
        env |= {"AWS_ACCESS_KEY_ID": "a", "AWS_SECRET_ACCESS_KEY": "b"}
        subprocess.run([sys.executable, "-c", IN_A_BUCKET], env=env, check=True)
        s3 = boto3.client("s3", "us-east-1", endpoint_url=url, aws_access_key_id="a", aws_secret_access_key="b")
        for key in (found["Key"] for found in s3.list_objects_v2(Bucket="bucket")["Contents"]):
            (tmp_path / key).parent.mkdir(parents=True, exist_ok=True)
            s3.download_file("bucket", key, tmp_path / key)
    for number in range(2):
        same(zarr.open_array(tmp_path / f"{number}/a")[:], GRID + 31)
        same(np.load(tmp_path / f"{number}.npy"), GRID + 31)
    assert len(files_in(tmp_path)) == 2 * (1 + 4 + 1)


def test_blocks_spill_past_the_memory_limit(tmp_path):
    with sw.Session(threads=2, memory_limit="40MB") as session:
        x = xp.arange(10_000_000, device=session).reshape(2500, 4000).rechunk((25, -1)).persist()
        assert session.metrics.spill_bytes > 40e6
        # The sum of column j is that of 4000 i + j over the rows.
        sums = x.rechunk((-1, 50)).persist().sum(0)
        same(sums, 4000 * sum(range(2500)) + 2500 * np.arange(4000))
        with pytest.raises(sw.OutOfMemoryError, match="smaller chunks"):
            (x.rechunk(-1) + 1).persist()


def test_a_lost_workers_blocks_are_made_again(tmp_path):
    with Machine(tmp_path) as machine:
        machine.scheduler()
        workers = [machine.worker(), machine.worker()]
        with sw.Session(cluster=machine.url) as session:
            eventually("both have joined", lambda: session.workers == 2)
            x = session.from_numpy(GRID, 2).persist()
            for _ in range(2):
                x = (x - x.mean(0) + 1).persist()
            workers[0].send(signal.SIGKILL)
            assert_allclose(x.sum(1).to_numpy(), (GRID - GRID.mean(0) + 1).sum(1))
