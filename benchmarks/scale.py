"""python -m benchmarks.scale: time and memory up to a million subjects, on one thread and on two.

Linux only.
"""

import multiprocessing
import statistics
from concurrent.futures import ProcessPoolExecutor

import jointmix as jm
from benchmarks.costs import measured
from tests import simulated

CASES, ROUNDS = ((100_000, 1), (1_000_000, 1), (1_000_000, 2)), 7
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


def measure(name, n, threads):
    """One fit, in a process that has only made a small one: its rows, seconds, gigabytes and verdict."""
    make, fit = MODELS[name]
    fit(make(300), 1)
    data = make(n)
    fitted, cost = measured(fit, data, threads)
    return len(data), cost.seconds, cost.megabytes / 1000, fitted.integration.ok


def in_new_process(*arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(measure, *arguments).result()


def main():
    print("| Model | Subjects | Rows | Threads | Median time (range) | Memory beyond the table | Certified |")
    print("|---" * 7 + "|")
    for name in MODELS:
        # The cases take turns, so that a slow spell of the machine falls on them all.
        rounds = [[in_new_process(name, *case) for case in CASES] for _ in range(ROUNDS)]
        for (n, threads), runs in zip(CASES, zip(*rounds, strict=True), strict=True):
            rows, times, memory, certified = zip(*runs, strict=True)
            label = name.replace("|", "\\|")
            print(
                f"| {label} | {n:,} | {rows[0]:,} | {threads} | "
                f"{statistics.median(times):.3g} s ({min(times):.3g} to {max(times):.3g}) | "
                f"{max(memory):.2f} GB | {'yes' if all(certified) else 'NO'} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
