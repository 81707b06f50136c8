"""The same work as `Pool`, on the workers of a Dask cluster.

Blocks and states stay on the workers, as results of tasks. If a worker dies, Dask repeats those
tasks, and since they are pure functions the fit goes on as if nothing had happened.
"""

import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from functools import partial
from operator import getitem, itemgetter
from typing import Any

from jointmix.errors import DataError, FormulaError, warn
from jointmix.estimation.pool import Held, Pool, quietly, serial_blas

_REFIT = "Fit with an open client, and keep it open for as long as you need the fit's data."


class _Parcel:
    """Hides an object from Dask, which would look inside containers for tasks."""

    def __init__(self, content: Any) -> None:
        self._content = content

    def __call__(self) -> Any:
        return self._content


def _on_worker(function: Callable[..., Any], *arguments: Any) -> Any:
    with serial_blas():
        return quietly(function, *arguments)


class ClusterPool(Pool):
    def __init__(self, client: Any) -> None:
        if not all(hasattr(client, method) for method in ("submit", "gather", "nthreads")):
            raise FormulaError(f"`client` must be a dask.distributed.Client, not {type(client).__name__}.")
        self._client = client
        self.threads = sum(self.client.nthreads().values())
        if not self.threads:
            warn("The Dask cluster has no workers yet. The fit will wait for one.", RuntimeWarning)
            self.threads = 1

    def __getstate__(self) -> dict[str, Any]:
        """A connection cannot be copied."""
        return vars(self) | {"_client": None}

    @property
    def client(self) -> Any:
        if self._client is None:
            raise DataError(f"This fit was copied after its Dask cluster had gone with the data. {_REFIT}")
        if self._client.status in ("closing", "closed"):
            raise DataError(f"The Dask client is closed. {_REFIT}")
        return self._client

    def put(self, items: Sequence[Any]) -> list[Held]:
        # Scattered data would be lost with its worker; the scheduler keeps a task's own.
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            return [self.client.submit(_Parcel(item), pure=False) for item in items]

    def get(self, held: Sequence[Held]) -> list[Any]:
        try:
            return list(self.client.gather(list(held)))
        except CancelledError:
            raise DataError(f"The Dask cluster has lost the data, as after a restart. {_REFIT}") from None

    def keep(self, function: Callable[..., Any], *held: Sequence[Held]) -> list[Held]:
        return list(self.client.map(partial(_on_worker, function), *map(list, held), pure=False))

    def step(
        self, function: Callable[..., tuple[Any, Any]], *held: Sequence[Held]
    ) -> tuple[list[Held], list[Any]]:
        pairs = self.keep(function, *held)
        return self.keep(itemgetter(0), pairs), self.run(itemgetter(1), pairs)

    def flatten(self, lists: Sequence[Held]) -> list[Held]:
        counts = zip(lists, self.run(len, lists), strict=True)
        return [
            self.client.submit(getitem, items, index, pure=False)
            for items, count in counts
            for index in range(count)
        ]


def make_pool(threads: int | None, client: Any) -> Pool:
    return Pool(threads) if client is None else ClusterPool(client)
