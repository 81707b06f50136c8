"""python -m benchmarks.cluster [SUBJECTS]: a joint fit to a Parquet folder on a local Dask cluster."""

import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path

import psutil
from dask.distributed import Client

import jointmix as jm
from tests import simulated

SUBJECTS_A_FILE = 100_000
_COLUMNS = ["id", "time", "x", "y1", "exit", "status"]


def write(folder, n):
    """Returns the number of rows."""
    rows = 0
    for first in range(0, n, SUBJECTS_A_FILE):
        table = simulated.cohort(min(SUBJECTS_A_FILE, n - first), first, visits=12)[_COLUMNS]
        table.assign(id=table.id + first).to_parquet(Path(folder, f"{first}.parquet"), index=False)
        rows += len(table)
    return rows


def gigabytes_in_use():
    """By this process and the workers."""
    total = 0
    for process in (psutil.Process(), *psutil.Process().children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            total += process.memory_info().rss
    return total / 1e9


def main(n=10_000_000):
    with tempfile.TemporaryDirectory() as folder:
        rows = write(folder, n)
        with (
            Client(n_workers=2, threads_per_worker=1, dashboard_address=None) as client,
            ThreadPoolExecutor(1) as background,
        ):
            began, peak = time.perf_counter(), 0.0
            fitting = background.submit(
                jm.joint, simulated.MARKER, simulated.EVENT, folder, "time", client=client
            )
            while wait([fitting], timeout=0.2).not_done:
                peak = max(peak, gigabytes_in_use())
            seconds, fit = time.perf_counter() - began, fitting.result()
            print(fit.summary())
    print(f"{n:,} subjects, {rows:,} rows: {seconds:.0f} s, and {peak:.1f} GB in all processes at the peak.")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
