"""Run one function over the blocks of a fit, in threads. Results come back in block order."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cache, partial
from typing import Any, TypeAlias

import numpy as np
from threadpoolctl import ThreadpoolController

from jointmix.integration.ladder import check_count
from jointmix.interrupts import stop_when

#: Something that a pool keeps for us: the object itself, or a handle to it on another machine.
Held: TypeAlias = Any


class Deferred(partial[Any]):
    """Something that is made again whenever a task is given it, to spare the memory."""


def quietly(function: Callable[..., Any], *arguments: Any) -> Any:
    """A trial step may overflow; the optimiser looks at the result and steps back."""
    with np.errstate(all="ignore"):
        return function(*(one() if isinstance(one, Deferred) else one for one in arguments))


def _in_threads(call: Callable[..., Any], items: Sequence[tuple[Any, ...]], threads: int) -> list[Any]:
    """This thread works too, since the C library recycles its memory best. The earliest error is raised."""
    results: list[Any] = [None] * len(items)
    waiting = deque(range(len(items)))
    errors = dict[int, Exception]()
    stop = threading.Event()

    def work() -> None:
        with suppress(IndexError):
            while not (errors or stop.is_set()):
                place = waiting.popleft()
                try:
                    results[place] = call(*items[place])
                except Exception as error:
                    errors[place] = error

    n_helpers = min(threads, len(items)) - 1
    # A new executor each time leaves no threads behind for a fork to lose.
    with ThreadPoolExecutor(n_helpers, initializer=stop_when, initargs=(stop,)) as executor:
        try:
            helpers = [executor.submit(work) for _ in range(n_helpers)]
            work()
            for helper in helpers:
                helper.result()
        finally:
            stop.set()
    if errors:
        raise errors[min(errors)]
    return results


class Pool:
    def __init__(self, threads: int | None = None) -> None:
        if threads is not None:
            check_count("threads", threads, least=1)
        available = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        self.threads = threads or available or 1

    def put(self, items: Sequence[Any]) -> list[Held]:
        return list(items)

    def get(self, held: Sequence[Held]) -> list[Any]:
        return list(held)

    def keep(self, function: Callable[..., Any], *held: Sequence[Held]) -> list[Held]:
        """Map the function, and keep its results in the pool."""
        call = partial(quietly, function)
        if self.threads == 1 or len(held[0]) <= 1:
            return list(map(call, *held))
        return _in_threads(call, list(zip(*held, strict=True)), self.threads)

    def run(self, function: Callable[..., Any], *held: Sequence[Held]) -> list[Any]:
        """Map the function, and bring its results here."""
        return self.get(self.keep(function, *held))

    def step(
        self, function: Callable[..., tuple[Any, Any]], *held: Sequence[Held]
    ) -> tuple[list[Held], list[Any]]:
        """Map a function that returns a pair: the first is kept and the second brought here."""
        pairs = self.keep(function, *held)
        return [pair[0] for pair in pairs], [pair[1] for pair in pairs]

    def flatten(self, lists: Sequence[Held]) -> list[Held]:
        return [item for items in lists for item in items]


class _BlasLimit:
    """BLAS is held to one thread while any fit runs: it would compete, and sum in another order."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._lock = threading.Lock()
        self._users = 0

    @contextmanager
    def __call__(self) -> Iterator[None]:
        with self._lock:
            if self._users == 0:
                self._limit = _controller().limit(limits=1, user_api="blas")
            self._users += 1
        try:
            yield
        finally:
            with self._lock:
                self._users -= 1
                if self._users == 0:
                    self._limit.restore_original_limits()


_controller = cache(ThreadpoolController)
serial_blas = _BlasLimit()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=serial_blas.reset)
