"""Installs the Python package in this environment as links: to `python/swathe`, and to the extension that cargo has
built.

maturin would build the extension's crate alone. That changes the features of its dependencies, and so builds them
again.
"""

import argparse
import shutil
import sysconfig
import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("extension", type=Path, help="lib_swathe.so")
    extension = parser.parse_args().extension.resolve(strict=True)
    packages = Path(sysconfig.get_path("purelib"))
    package, metadata = packages / "swathe", packages / "swathe-0.dist-info"
    for folder in (package, metadata):
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
    for source in (ROOT / "python" / "swathe").iterdir():
        if source.suffix != ".so" and source.name != "__pycache__":
            (package / source.name).symlink_to(source)
    (package / "_swathe.abi3.so").symlink_to(extension)

    groups = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["entry-points"]
    lines = [f"[{group}]\n{name} = {target}\n" for group, points in groups.items() for name, target in points.items()]
    (metadata / "entry_points.txt").write_text("".join(lines))
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: swathe\nVersion: 0\n")


if __name__ == "__main__":
    main()
