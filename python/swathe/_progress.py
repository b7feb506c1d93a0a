"""The progress bar of a statement that takes a while."""

import html
import sys
import time
from typing import Any

WIDTH = 30


class Bar:
    """It is drawn in a notebook's cell, or on standard error if that is a terminal, and removed at the end."""

    def __init__(self) -> None:
        self._started = time.monotonic()
        self._cell: Any = None
        shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
        if getattr(shell, "kernel", None) is not None:
            self._cell = sys.modules["IPython"].display.display({"text/plain": ""}, raw=True, display_id=True)
        self._terminal = sys.stderr if self._cell is None and sys.stderr and sys.stderr.isatty() else None

    def update(self, share: float, status: str | None) -> None:
        percent = min(int(share * 100), 99)
        text = f"{percent}% {time.monotonic() - self._started:.0f} s {status or ''}".rstrip()
        if self._cell:
            markup = f'<progress max="100" value="{percent}"></progress> {html.escape(text)}'
            self._cell.update({"text/html": markup, "text/plain": text}, raw=True)
        elif self._terminal:
            bar = ("#" * (percent * WIDTH // 100)).ljust(WIDTH, "-")
            print(f"\r\x1b[K{bar} {text[:48]}", end="", file=self._terminal, flush=True)

    def close(self) -> None:
        if self._cell:
            self._cell.update({"text/plain": ""}, raw=True)
        elif self._terminal:
            print("\r\x1b[K", end="", file=self._terminal, flush=True)
