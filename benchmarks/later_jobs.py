"""What is done with a fit: the bootstrap, prediction and evaluation. And the cost of a whole process."""

import subprocess
import sys
from functools import partial

from benchmarks.joint_jobs import JM_PBC, SIMULATED, cohort, jm_code, ours, pbc
from benchmarks.timing import Job, R, python_peer

WEIBULL = ours(baseline="weibull")
FITTED = f"fit <- {jm_code('trt + age')}; fit$termsT <- terms(Surv(exit, died) ~ trt + age)"
EVALUATION = R(
    "JM",
    "aucJM(fit, d, Tstart = 5, Thoriz = 8); prederrJM(fit, d, Tstart = 5, Thoriz = 8, lossFun = 'square')",
    FITTED,
)
PATIENT = R(
    "JM",
    "survfitJM(fit, d[d$id == 2 & d$time <= 5, ], last.time = 5, survTimes = c(6, 8, 10), M = 2000)",
    FITTED,
)
IMPORTS = (
    "import numpy, pandas, numba, scipy.interpolate, scipy.linalg, formulaic, narwhals, cyclopts, "
    "pyarrow.csv, ftfy"
)


def python(*arguments):
    return lambda data: partial(subprocess.run, [sys.executable, *arguments], check=True, capture_output=True)


def three_times(interval):
    return lambda data: partial(
        SIMULATED(data)().predict_survival, data, 3, [4, 6, 8], interval=interval, threads=1
    )


JOBS = [
    Job(
        "after: 1,000 bootstrap refits, PBC",
        pbc,
        lambda data: partial(WEIBULL(data)().bootstrap, 1000),
        {"five fits by JM": lambda data: 5 * JM_PBC(data)},
    ),
    Job(
        "after: AUC and Brier from 5 to 8, PBC",
        pbc,
        lambda data: partial(WEIBULL(data)().evaluate, data, 5, 3, threads=1),
        {"JM": EVALUATION},
    ),
    Job(
        "after: one patient with intervals",
        pbc,
        lambda data: partial(WEIBULL(data)().predict_survival, data[data.id == 2], 5, [6, 8, 10], threads=1),
        {"JM": PATIENT},
    ),
    Job(
        "after: 100,000 patients, no intervals",
        cohort(100_000),
        lambda data: partial(SIMULATED(data)().predict_survival, data, 3, [8], interval=None, threads=1),
        {"our fit to them": python_peer(SIMULATED)},
    ),
    Job(
        "after: 10,000 patients, three times, own intervals",
        cohort(10_000),
        three_times("subject"),
        {"intervals for the parameters alone": python_peer(three_times("parameters"))},
    ),
    Job(
        "process: jointmix fit on PBC",
        pbc,
        python("-m", "jointmix", "fit", "examples/pbc.toml", "--threads", "1"),
        {"importing its dependencies": python_peer(python("-c", IMPORTS))},
    ),
]
