"""A line on stderr that shows what a long job is doing."""

import sys
import threading
from types import TracebackType
from typing import Any

_PATIENCE = 2.0


class Progress:
    """With `show=None` it appears after two seconds, and only in a terminal or a notebook."""

    def __init__(self, show: bool | None = False, total: int | None = None) -> None:
        watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
        self._wait = 0.0 if show else _PATIENCE if show is None and watched else None
        self._total = total
        self._done = 0
        self._doing = "Starting"
        self._bar: Any = None

    def _show(self) -> None:
        from rich import console, progress

        screen = console.Console(stderr=True)
        columns = (
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.TimeElapsedColumn(),
        )
        bar = progress.Progress(*columns, console=screen, transient=screen.is_terminal, redirect_stdout=False)
        self._task = bar.add_task(self._doing, total=self._total, completed=self._done)
        bar.start()
        self._bar = bar

    def advance(self, doing: str, steps: int = 1) -> None:
        self._done += steps
        count = f"pass {self._done}" if self._total is None else f"{self._done} of {self._total}"
        self._doing = f"{doing} ({count})"
        if self._bar is not None:
            self._bar.update(self._task, description=self._doing, completed=self._done)

    def __enter__(self) -> "Progress":
        if self._wait:
            # One pass can take much longer than the wait.
            self._timer = threading.Timer(self._wait, self._show)
            self._timer.start()
        elif self._wait == 0:
            self._show()
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        if self._wait:
            self._timer.cancel()
            self._timer.join()
        if self._bar is not None:
            self._bar.stop()
