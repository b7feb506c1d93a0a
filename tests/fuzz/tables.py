"""Small random tables, in each layout that Swathe reads in a way of its own."""

import subprocess
import tempfile
from pathlib import Path
from random import Random

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from values import TYPE_OF, VALUES, python_value

ARROW_TYPES = {
    "f": pa.float64(),
    "d": pa.decimal128(8, 2),
    "m": pa.decimal128(20, 4),
    "s": pa.string(),
    "u": pa.string(),
    "b": pa.bool_(),
    "dt": pa.date32(),
    "ts": pa.timestamp("us"),
    "ms": pa.timestamp("ms"),
    "ns": pa.timestamp("ns"),
    "tz": pa.timestamp("us", "UTC"),
}
SMALL_TABLES = ["t1", "t2", "t3", "vacant", "hive", "buckets1", "buckets2", "sorted"]
# Large enough to press on a small memory limit. Queries only summarise it.
LARGE_TABLE = "large"


def random_table(random: Random, rows: int, is_partitioned: bool) -> pa.Table:
    """`id` is unique and never NULL, which queries rely on for a total order."""
    names = ["k", "n", "s", *random.sample([name for name in ARROW_TYPES if name != "s"], 5)]
    random.shuffle(names)
    fields = [pa.field("id", random.choice([pa.int32(), pa.int64()]), nullable=False)]
    columns: list[object] = [random.sample(range(rows + 2), rows)]
    for name in names + ["p"] * is_partitioned:
        type = TYPE_OF[name]
        values = [python_value(type, value) for value in VALUES[type]]
        values = random.sample(values, 3 if name == "p" else random.randint(2, len(values)))
        is_nullable = random.random() < 0.75
        values += [None] * (is_nullable * random.randint(1, 2))
        fields.append(pa.field(name, ARROW_TYPES.get(name) or random.choice([pa.int32(), pa.int64()]), is_nullable))
        chosen = random.choices(values, k=rows)
        # Folders that are all for NULL would not show the column's type.
        columns.append([values[0], *chosen[1:]] if name == "p" else chosen)
    return pa.table(columns, schema=pa.schema(fields))


def write_files(random: Random, table: pa.Table, folder: Path) -> None:
    """Cuts may coincide, which leaves a file empty."""
    folder.mkdir(parents=True)
    cuts = sorted([0, len(table), *(random.randint(0, len(table)) for _ in range(random.randint(0, 3)))])
    for number, (start, end) in enumerate(zip(cuts, cuts[1:], strict=False)):
        row_group_size = max(2, len(table) // random.randint(1, 4))
        pq.write_table(table[start:end], folder / f"{number}.parquet", row_group_size=row_group_size)


def write_partitions(random: Random, table: pa.Table, folder: Path) -> None:
    values = table["p"].to_pylist()
    for value in dict.fromkeys(values):
        rows = table.filter([other == value for other in values]).drop_columns("p")
        write_files(random, rows, folder / f"p={'__HIVE_DEFAULT_PARTITION__' if value is None else value}")


def copy_options(random: Random, name: str) -> str:
    order = f"'sort_by' '{random.choice(['k', 'k DESC', 'k, n DESC', 's, id', 'id'])}'"
    buckets = f"'bucket_by' '{random.choice(['k', 'k', 'k, n', 's'])}', 'buckets' '{random.choice([2, 4, 4, 6])}'"
    return {"buckets1": buckets, "buckets2": f"{buckets}, {order}", "sorted": order}[name]


def repeated(table: pa.Table, copies: int) -> pa.Table:
    """Each copy has ids of its own."""
    step = pa.scalar(len(table) + 2, table["id"].type)
    ids = (pc.add(table["id"], pc.multiply(step, pa.scalar(copy, step.type))) for copy in range(copies))
    return pa.concat_tables(table.set_column(0, table.field("id"), own) for own in ids)


def create_tables(random: Random, folder: Path, swathe: Path, large_copies: int) -> dict[str, pa.Table]:
    """Writes a data set to `folder`. DuckDB is given the returned rows, so a fault in COPY shows too."""
    tables, copies = {}, []
    with tempfile.TemporaryDirectory() as staging:
        for name in [*SMALL_TABLES, LARGE_TABLE]:
            rows = {"vacant": 0, LARGE_TABLE: 5000}.get(name, random.randint(4, 12))
            table = random_table(random, rows, is_partitioned=name == "hive")
            table = tables[name] = repeated(table, large_copies if name == LARGE_TABLE else 1)
            if name == "hive":
                write_partitions(random, table, folder / name)
            elif name in ("buckets1", "buckets2", "sorted"):
                write_files(random, table, Path(staging, name))
                copies.append(f"COPY {name} TO '{folder / name}/' OPTIONS ({copy_options(random, name)})")
            else:
                write_files(random, table, folder / name)
        command = [str(swathe), "--device", "cpu", "--partitions", "2", "--data", staging, "-c", "; ".join(copies)]
        written = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if written.returncode:
        raise SystemExit(f"Swathe could not write the tables: {written.stderr}")
    return tables
