"""Time jointmix and its peers on the same table, warm and on one thread."""

import os
import shutil
import statistics
import subprocess
import tempfile
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

RSCRIPT = os.environ.get("RSCRIPT") or shutil.which("Rscript")
ONE_THREAD = dict.fromkeys(
    ["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "RAYON_NUM_THREADS"], "1"
)
# A call that takes longer than this is timed once; a shorter one is repeated for about as long.
PATIENCE, MOST_REPEATS = 3.0, 300

_R_TIMER = """
suppressWarnings(suppressMessages({{require(survival); library({package})}}))
d <- read.csv("{folder}/0.csv", stringsAsFactors = TRUE)
if (file.exists("{folder}/1.csv")) e <- read.csv("{folder}/1.csv")
if ("id" %in% names(d)) s <- d[!duplicated(d$id), ]
{setup}
once <- function() {{
  began <- Sys.time()
  capture.output(suppressMessages(suppressWarnings({{ {code} }})))
  as.numeric(Sys.time() - began, units = "secs")
}}
times <- once()
if (times < {patience}) times <- replicate(min({repeats}, ceiling({patience} / times)), once())
cat("\\n", median(times), "\\n")
"""


class Skipped(Exception):
    """A peer is not installed."""


def seconds(call):
    """The median time of a call, after a first one that warms it up."""

    def once():
        began = time.perf_counter()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            call()
        return time.perf_counter() - began

    first = once()
    if first > 5 * PATIENCE:
        return first
    times = [once()]
    while sum(times) < PATIENCE / 2 and len(times) < MOST_REPEATS:
        times.append(once())
    return statistics.median(times)


def run_r(package, script):
    if RSCRIPT is None:
        raise Skipped("Rscript is not on PATH (or set RSCRIPT)")
    check = f'if (!requireNamespace("{package}", quietly = TRUE)) quit(status = 3)\n'
    done = subprocess.run(
        [RSCRIPT, "-"], input=check + script, capture_output=True, text=True, env=os.environ | ONE_THREAD
    )
    if done.returncode:
        raise Skipped("not installed" if done.returncode == 3 else f"failed: {done.stderr.strip()[-300:]}")
    return done.stdout


def r_data(package, name):
    """A data set that comes with an R package. Its factors become categoricals."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "data.csv").as_posix()
        script = f'data({name}, package = "{package}"); write.csv({name}, "{path}", row.names = FALSE)'
        factors = run_r(package, f"{script}; cat(names(Filter(is.factor, {name})))").split()
        table = pd.read_csv(path)
    # A letter keeps codes such as 1, 2, 3 from being read back as numbers.
    return table.assign(**{name: ("f" + table[name].astype(str)).astype("category") for name in factors})


@dataclass(frozen=True)
class R:
    """A peer. Its timed `code` finds the table in `d`, one row a subject in `s`, any second table in `e`."""

    package: str
    code: str
    setup: str = ""

    def __call__(self, data):
        with tempfile.TemporaryDirectory() as folder:
            for place, table in enumerate(data if isinstance(data, tuple) else [data]):
                table.to_csv(Path(folder, f"{place}.csv"), index=False)
            script = _R_TIMER.format(
                folder=Path(folder).as_posix(), patience=PATIENCE, repeats=MOST_REPEATS, **vars(self)
            )
            return float(run_r(self.package, script).split()[-1])


def python_peer(prepare):
    """`prepare(data)` gives the call to time."""

    def timed(data):
        try:
            return seconds(prepare(data))
        except ImportError:
            raise Skipped("not installed") from None

    return timed


@dataclass(frozen=True)
class Job:
    """`ours(data)` gives the call to time. Each peer maps the data to its time in seconds."""

    name: str
    data: Callable
    ours: Callable
    peers: dict = field(default_factory=dict)
