"""Event histories, the Cox baseline, and strata."""

from functools import partial

import numpy as np

import jointmix as jm
from benchmarks.joint_jobs import cohort, ours, pbc
from benchmarks.timing import Job, R, python_peer
from tests import simulated
from tests.histories import ILLNESS, MARKER, RECURRENT, illness_study, recurrent_study


def history(events, **options):
    return lambda tables: partial(
        jm.joint, MARKER, events, tables[0], "time", event_data=tables[1], threads=1, **options
    )


def with_baseline(baseline, extra=""):
    return lambda data: partial(
        jm.joint, simulated.MARKER, simulated.EVENT + extra, data, "time", baseline=baseline, threads=1
    )


def bladder_frailty(data):
    formula = "Surv(start, stop, recurred) ~ treatment + number + (1 | id)"
    return partial(jm.survival, formula, data, "id", recurrent="tumour", baseline="cox", threads=1)


def in_centres(count):
    return lambda: cohort(6000)().assign(
        centre=lambda data: np.unique(data.id, return_inverse=True)[1] % count
    )


JOBS = [
    Job(
        "histories: recurrent with death, 250 subjects",
        partial(recurrent_study, 250, link=0.5),
        history(RECURRENT, recurrent="admission"),
    ),
    Job(
        "histories: illness-death, 400 subjects",
        partial(illness_study, 400, link=0.5),
        history(ILLNESS, state="during"),
    ),
    Job(
        "histories: Cox baseline with a frailty, bladder",
        partial(jm.datasets.load, "bladder"),
        bladder_frailty,
        {
            "coxph": R(
                "survival",
                "coxph(Surv(start, stop, recurred) ~ treatment + number + frailty(id, 'gaussian'), d)",
            )
        },
    ),
    Job("histories: Cox baseline, PBC", pbc, ours(baseline="cox"), {"our spline": python_peer(ours())}),
    *(
        Job(
            f"histories: Cox baseline, {size:,} subjects",
            cohort(size),
            with_baseline("cox"),
            {"our spline": python_peer(with_baseline("spline"))},
        )
        for size in (1000, 10_000, 100_000)
    ),
    Job(
        "histories: 100 strata of 6,000 subjects in all",
        in_centres(100),
        with_baseline("spline", " + strata(centre)"),
        {"one stratum": python_peer(with_baseline("spline"))},
    ),
]
