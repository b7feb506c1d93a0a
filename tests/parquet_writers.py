"""usage: parquet_writers.py FOLDER SEED FILES

Writes random tables with random options, in turn with pyarrow and with DuckDB. Each has the same flat columns. A file
is named `plain-N` if a GPU should decode all of it, and `other-N` if the host has to decode some column.
"""

import sys
from collections.abc import Callable
from decimal import Decimal
from pathlib import Path
from random import Random
from typing import Any

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq

Draw = Callable[[Random], Any]
WORDS = ["", "a", "žluť", "twelve bytes", "thirteen byte", "😀 and then some more of it ", "ab" * 200]


def integers(bits: int, signed: bool = True) -> Draw:
    return lambda random: random.getrandbits(bits) - (signed << (bits - 1))


def decimals(digits: int, scale: int) -> Draw:
    return lambda random: Decimal(f"{random.randrange(1 - 10**digits, 10**digits)}e-{scale}")


def floats(random: Random) -> float:
    return random.choice([random.uniform(-9, 9), random.uniform(-1e30, 1e30), -0.0, float("inf"), float("nan")])


COLUMNS: dict[str, tuple[pa.DataType, Draw]] = {
    "flag": (pa.bool_(), lambda random: random.random() < 0.5),
    "i8": (pa.int8(), integers(8)),
    "i16": (pa.int16(), integers(16)),
    "i32": (pa.int32(), integers(32)),
    "i64": (pa.int64(), integers(64)),
    "u8": (pa.uint8(), integers(8, signed=False)),
    "u32": (pa.uint32(), integers(32, signed=False)),
    "u64": (pa.uint64(), integers(64, signed=False)),
    "f32": (pa.float32(), floats),
    "f64": (pa.float64(), floats),
    "d4": (pa.decimal128(4, 1), decimals(4, 1)),
    "d15": (pa.decimal128(15, 2), decimals(15, 2)),
    "d22": (pa.decimal128(22, 0), decimals(22, 0)),
    "d38": (pa.decimal128(38, 6), decimals(38, 6)),
    "day": (pa.date32(), integers(19)),
    "moment": (pa.timestamp("us"), integers(55)),
    "clock": (pa.time64("us"), integers(36, signed=False)),
    "word": (
        pa.string(),
        lambda random: "".join(random.choices(WORDS, k=random.randrange(3))) + "x" * random.randrange(9),
    ),
}


def column(random: Random, rows: int, draw: Draw) -> list[Any]:
    """Few values or many, in runs or not, with no NULLs, some, or nothing else."""
    pool = [draw(random) for _ in range(random.choice([1, 3, 300, rows]))]
    nulls, change = random.choice([0, 0, 0.02, 0.5, 1]), random.choice([1, 1, 0.02])
    values: list[Any] = []
    for _ in range(rows):
        is_new = not values or random.random() < change
        values.append((None if random.random() < nulls else random.choice(pool)) if is_new else values[-1])
    return values


def table(random: Random) -> pa.Table:
    rows = random.choice([1, 33, 700, 2500])
    arrays = {name: pa.array(column(random, rows, draw), type) for name, (type, draw) in COLUMNS.items()}
    fields = [
        pa.field(name, array.type, array.null_count > 0 or random.random() < 0.7) for name, array in arrays.items()
    ]
    return pa.table([pa.array(range(rows), pa.int64()), *arrays.values()], pa.schema([("id", pa.int64()), *fields]))


def with_pyarrow(random: Random, path: Path) -> bool:
    is_plain = random.random() < 0.8
    others = {"i32": "DELTA_BINARY_PACKED", "f64": "BYTE_STREAM_SPLIT", "word": "DELTA_BYTE_ARRAY"}
    pq.write_table(
        table(random),
        path,
        compression=random.choice(["snappy", "snappy", "lz4", "lz4", "none", "zstd", "gzip"]),
        data_page_version=random.choice(["1.0", "2.0"]),
        use_dictionary=is_plain and random.random() < 0.7,
        column_encoding=None if is_plain else others,
        dictionary_pagesize_limit=random.choice([200, 1 << 20]),
        data_page_size=random.choice([100, 5000, 1 << 20]),
        write_batch_size=random.choice([50, 1024]),
        row_group_size=random.choice([600, 1 << 20]),
        store_decimal_as_integer=random.random() < 0.5,
        write_statistics=random.random() < 0.7,
        write_page_checksum=random.random() < 0.3,
    )
    return is_plain


def with_duckdb(random: Random, path: Path) -> bool:
    version, codec = random.choice(["V1", "V1", "V2"]), random.choice(["snappy", "lz4", "uncompressed", "zstd"])
    connection = duckdb.connect()
    connection.register("rows", table(random))
    options = f"FORMAT parquet, PARQUET_VERSION {version}, COMPRESSION {codec}, ROW_GROUP_SIZE 2048"
    # DuckDB's differences between 32-bit integers may need 33 bits, which the `parquet` crate refuses.
    rows = "(SELECT * REPLACE (i32 >> 2 AS i32, u32 >> 2 AS u32) FROM rows)" if version == "V2" else "rows"
    connection.execute(f"COPY {rows} TO ? ({options}, DICTIONARY_SIZE_LIMIT {random.choice([5, 5000])})", [str(path)])
    return version == "V1"


def main() -> None:
    folder, random = Path(sys.argv[1]), Random(sys.argv[2])
    for number in range(int(sys.argv[3])):
        path = folder / "next"
        is_plain = [with_pyarrow, with_pyarrow, with_duckdb][number % 3](random, path)
        path.rename(folder / f"{'plain' if is_plain else 'other'}-{number}.parquet")


if __name__ == "__main__":
    main()
