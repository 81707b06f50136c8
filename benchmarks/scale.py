"""python -m benchmarks.scale: time and memory up to a million subjects, on one thread and on two.

Linux only.
"""

import multiprocessing
import re
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import jointmix as jm
from tests import simulated

MODELS = {
    "joint": (
        lambda n: simulated.cohort(n, visits=12),
        lambda data, threads: jm.joint(simulated.MARKER, simulated.EVENT, data, "time", threads=threads),
    ),
    "binary GLMM, (t | g)": (
        lambda n: simulated.groups(n, 7),
        lambda data, threads: jm.glmm("y ~ t + x + (t | g)", data, "binomial", threads=threads),
    ),
}


def gigabytes(field):
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024 / 1e9


def measure(name, n, threads):
    make, fit = MODELS[name]
    fit(make(300), 1)
    data, times = make(n), []
    # This resets the high-water mark of the process's memory.
    Path("/proc/self/clear_refs").write_text("5")
    before = gigabytes("VmRSS")
    for _ in range(1 if n > 200_000 else 3):
        began = time.perf_counter()
        certified = fit(data, threads).integration.ok
        times.append(time.perf_counter() - began)
    return (
        f"| {name} | {n:,} | {len(data):,} | {threads} | {min(times):.3g} s | "
        f"{gigabytes('VmHWM') - before:.2f} GB | {'yes' if certified else 'NO'} |"
    )


if __name__ == "__main__":
    print(
        "| Model | Subjects | Rows | Threads | Time | Memory beyond the table | Certified "
        "|\n|---|---|---|---|---|---|---|"
    )
    for name in MODELS:
        for n, threads in ((100_000, 1), (1_000_000, 1), (1_000_000, 2)):
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                print(
                    process.submit(measure, name, n, threads).result().replace("(t | g)", "(t \\| g)"),
                    flush=True,
                )
