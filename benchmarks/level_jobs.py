"""What a second level costs: centres above subjects, and nested GLMMs."""

from functools import partial

import numpy as np
import pandas as pd
from scipy import special

import jointmix as jm
from benchmarks.joint_jobs import ours
from benchmarks.timing import Job, python_peer
from tests import simulated

EVENT = "Surv(exit, status) ~ x + value(y1)"


def nested_binary(n_outer, n_inner, n_rows):
    rng = np.random.default_rng(n_outer)
    inner = np.repeat(np.arange(n_outer * n_inner), n_rows)
    outer = inner // n_inner
    x = rng.normal(size=len(inner))
    logits = -0.3 + 0.5 * x + rng.normal(0, 0.7, n_outer)[outer] + rng.normal(0, 1, n_outer * n_inner)[inner]
    return pd.DataFrame({"top": outer, "g": inner, "x": x, "y": rng.random(len(x)) < special.expit(logits)})


def binary(random):
    return lambda data: partial(jm.glmm, f"y ~ x + {random}", data, "binomial", threads=1)


JOBS = [
    *(
        Job(
            f"levels: a frailty of {centres} centres, {size:,} subjects",
            partial(simulated.in_centres, size, centres, marker_sd=0.0),
            ours(simulated.MARKER, f"{EVENT} + (1 | centre)"),
            {"our fit without it": python_peer(ours(simulated.MARKER, EVENT))},
        )
        for size, centres in ((5000, 50), (50_000, 50))
    ),
    Job(
        "levels: centres in the marker too, 5,000 subjects",
        partial(simulated.in_centres, 5000, 50),
        ours(f"{simulated.MARKER} + (1 | centre)", f"{EVENT} + (1 | centre)"),
        {"our fit without them": python_peer(ours(simulated.MARKER, EVENT))},
    ),
    *(
        Job(
            f"levels: nested binary, {n_outer:,} groups of {n_inner} of {n_rows} rows",
            partial(nested_binary, n_outer, n_inner, n_rows),
            binary("(1 | top) + (1 | g)"),
            {"our single level": python_peer(binary("(1 | g)"))},
        )
        for n_outer, n_inner, n_rows in ((20, 10, 6), (50, 100, 6), (1000, 5, 6), (200, 100, 4))
    ),
]
