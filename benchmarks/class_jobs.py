"""Latent classes, beside lcmm's search of 30 starts."""

from functools import partial

import jointmix as jm
from benchmarks.timing import Job, R
from tests.mixtures import in_classes

MARKER = "y ~ time * latent + (time | id)"
EVENT = "Surv(exit, status) ~ x + strata(latent) - value(y)"
_COMMON = "y ~ time, random = ~ time, subject = 'id', data = d, verbose = FALSE"


def lcmm(function, arguments):
    search = f"{function}({arguments}, mixture = ~ time, ng = 2)"
    return R(
        "lcmm", f"m1 <- {function}({arguments}); gridsearch({search}, rep = 30, maxiter = 15, minit = m1)"
    )


def subjects(n):
    return in_classes(n, n, sds=(1.0, 0.2)).assign(id=lambda d: d.id + 1)


JOBS = [
    Job(
        "classes: two of 500 subjects",
        partial(subjects, 500),
        lambda data: partial(jm.glmm, MARKER, data, classes=2, threads=1),
        {"hlme": lcmm("hlme", _COMMON)},
    ),
    Job(
        "classes: the same with an event",
        partial(subjects, 500),
        lambda data: partial(jm.joint, MARKER, EVENT, data, "time", baseline="weibull", classes=2, threads=1),
        {"Jointlcmm": lcmm("Jointlcmm", f"{_COMMON}, survival = Surv(exit, status) ~ x, hazard = 'Weibull'")},
    ),
]
