"""A line on stderr that shows what a long job is doing."""

import sys
import time
from types import TracebackType
from typing import Any

_PATIENCE = 2.0


class Progress:
    """With `show=None` it appears after two seconds, and only in a terminal or a notebook."""

    def __init__(self, show: bool | None = False, total: int | None = None) -> None:
        watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
        wait = 0.0 if show else _PATIENCE if show is None and watched else float("inf")
        self._from, self._total, self._done = time.monotonic() + wait, total, 0
        self._bar: Any = None

    def advance(self, doing: str, steps: int = 1) -> None:
        self._done += steps
        if self._bar is None and time.monotonic() >= self._from:
            from rich import console, progress

            screen = console.Console(stderr=True)
            columns = (
                progress.TextColumn("{task.description}", markup=False),
                progress.BarColumn(),
                progress.TimeElapsedColumn(),
            )
            self._bar = progress.Progress(
                *columns, console=screen, transient=screen.is_terminal, redirect_stdout=False
            )
            self._task = self._bar.add_task(doing, total=self._total)
            self._bar.start()
        if self._bar is not None:
            count = f"pass {self._done}" if self._total is None else f"{self._done} of {self._total}"
            self._bar.update(self._task, description=f"{doing} ({count})", completed=self._done)

    def __enter__(self) -> "Progress":
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        if self._bar is not None:
            self._bar.stop()
