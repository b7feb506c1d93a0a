"""The manual's Python examples, and the notebook."""

import json
import subprocess
import sys

import duckdb
import pytest
from processes import ROOT


def run(code, folder):
    ran = subprocess.run([sys.executable, "-c", code], cwd=folder, capture_output=True, text=True, timeout=900)
    assert ran.returncode == 0, ran.stderr
    return ran.stdout


@pytest.mark.parametrize("page", ["README.md", "docs/python.md", "docs/arrays.md"])
def test_a_pages_examples_run_as_one_program(page, tmp_path):
    subprocess.run([sys.executable, "-m", "swathe", "gen", "tpch", "--scale", "0.01", tmp_path / "tpch"], check=True)
    blocks = [block.split("\n", 1) for block in (ROOT / page).read_text().split("```")[1::2]]
    printed = run("".join(text for language, text in blocks if language == "python"), tmp_path)
    assert printed and all(text in printed for language, text in blocks if language == "printed")


def test_the_flights_notebook_runs(tmp_path):
    cells = json.loads((ROOT / "examples/late_flights.ipynb").read_text())["cells"]
    code = ["".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"]
    report = "print(work.name, int(scores.rows[0]), scores.auc[0], flush=True); work._finalizer.detach()"
    folder, rows, auc = run(
        "\n".join([*code[:-1], report]).replace("TemporaryDirectory()", "TemporaryDirectory(dir='.')"), tmp_path
    ).split()
    tested = (
        f"FROM read_csv('{tmp_path / folder}/flights.csv', nullstr = 'NA') WHERE month > 10 AND arr_delay IS NOT NULL"
    )
    # Far above this, something that is known only afterwards would have got in.
    assert duckdb.sql(f"SELECT count(*) {tested}").fetchall() == [(int(rows),)] and 0.62 < float(auc) < 0.78
