"""Correlated residuals and Kenward and Roger's method, beside mmrm, nlme and lmerTest."""

from functools import partial

import numpy as np
import pandas as pd

import jointmix as jm
from benchmarks.timing import Job, R, python_peer, r_data

MMRM = "y ~ baseline + arm * visit"


def trial(n_subjects, n_visits=10):
    """Subjects drop out, and miss one visit in twenty before that."""
    rng = np.random.default_rng(n_subjects)
    subject, visit = np.divmod(np.arange(n_subjects * n_visits), n_visits)
    lags = np.abs(np.subtract.outer(range(n_visits), range(n_visits)))
    noise = rng.normal(size=(n_subjects, n_visits)) @ np.linalg.cholesky(0.4 + 0.6 * 0.7**lags).T
    baseline = rng.normal(size=n_subjects)[subject]
    table = pd.DataFrame(
        {
            "id": pd.Series(subject).map("s{}".format),
            "arm": np.where(subject % 2, "drug", "control"),
            "visit": pd.Series(visit).map("v{}".format),
            "time": visit + rng.uniform(-0.2, 0.2, len(visit)),
            "baseline": baseline,
            "y": 0.5 * baseline + 0.05 * visit * (subject % 2) + noise.ravel() * (1 + visit / 10),
        }
    )
    stays = visit < rng.geometric(0.04, n_subjects)[subject]
    return table[stays & (rng.random(len(table)) > 0.05)].reset_index(drop=True)


def table_of(formula, **options):
    return lambda data: lambda: jm.glmm(formula, data, threads=1, **options).tidy()


def beside_mmrm(name, data, formula, residual, adjusted=False):
    extra = ", method = 'Kenward-Roger', vcov = 'Kenward-Roger-Linear'" * adjusted
    peer = R("mmrm", f"summary(mmrm({formula} + {residual}, d{extra}))")
    ours = table_of(formula, residual=residual, df="kenward-roger" if adjusted else "auto")
    return Job(f"residuals: {name}", data, ours, {"mmrm": peer})


def joint_fit(**options):
    model = ["log(bili) ~ year + (year | id)", "Surv(years, status == 2) ~ age + value(bili)"]
    return lambda data: partial(jm.joint, *model, data, "year", threads=1, **options)


PBC = partial(jm.datasets.load, "pbc")
_SLOPES = "log(bili) ~ year * trt + age + (year | id)"
JOBS = [
    *(
        beside_mmrm(f"us, 10 visits, {size:,} subjects", partial(trial, size), MMRM, "us(visit | id)")
        for size in (250, 5000)
    ),
    beside_mmrm("us, 250 subjects, Kenward-Roger", partial(trial, 250), MMRM, "us(visit | id)", True),
    beside_mmrm("toeph, 1,000 subjects", partial(trial, 1000), MMRM, "toeph(visit | id)"),
    beside_mmrm(
        "us, FEV1",
        lambda: r_data("mmrm", "fev_data").dropna(),
        "FEV1 ~ RACE + SEX + ARMCD * AVISIT",
        "us(AVISIT | USUBJID)",
    ),
    *(
        Job(
            f"residuals: us, 10 visits, {size:,} subjects",
            partial(trial, size),
            table_of(MMRM, residual="us(visit | id)"),
        )
        for size in (20_000, 100_000)
    ),
    Job(
        "residuals: Kenward-Roger table, PBC",
        PBC,
        table_of(_SLOPES, df="kenward-roger"),
        {"lmerTest": R("lmerTest", f"summary(lmer({_SLOPES}, d), ddf = 'Kenward-Roger')")},
    ),
    Job(
        "residuals: car1 and a random slope, PBC",
        PBC,
        table_of(_SLOPES, residual="car1(year | id)"),
        {"nlme": R("nlme", "lme(log(bili) ~ year * trt + age, d, ~ year | id, corCAR1(form = ~ year | id))")},
    ),
    Job(
        "residuals: car1 in a joint model, PBC",
        PBC,
        joint_fit(residual="car1(year | id)"),
        {"without it": python_peer(joint_fit())},
    ),
]
