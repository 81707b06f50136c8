"""The models of the sweep, each with awkward data of any size."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

import jointmix as jm
from benchmarks import class_jobs
from benchmarks.residual_jobs import MMRM, trial
from benchmarks.response_jobs import amounts
from tests import histories, simulated

MANY = " + ".join(f"v{k}" for k in range(50))


class Model(NamedTuple):
    """Its data are one table, a table for each marker, or a pair of visits and start/stop rows."""

    function: Callable
    arguments: dict

    def tables(self, data):
        if not isinstance(data, tuple):
            return {"data": data}
        visits, rows = data
        return {"data": rows} if self.function is jm.survival else {"data": visits, "event_data": rows}

    def __call__(self, data):
        return self.function(**self.arguments, **self.tables(data), threads=1)


def joint(markers=simulated.MARKER, event=simulated.EVENT, **options):
    return Model(jm.joint, {"markers": markers, "event": event, "time": "time", **options})


def glmm(formula, family="binomial", **options):
    return Model(jm.glmm, {"formula": formula, "family": family, **options})


def survival(event, **options):
    return Model(jm.survival, {"event": event, "id": "id", **options})


def with_covariates(data, key):
    values = np.random.default_rng(0).normal(size=(data[key].max() + 1, 50))[data[key]]
    return data.join(pd.DataFrame(values, columns=[f"v{k}" for k in range(50)], index=data.index))


def uneven(n):
    """A few groups hold most of the rows."""
    data, rng = simulated.groups(n), np.random.default_rng(0)
    g = (n * rng.random(len(data)) ** 6).astype(int)
    return data.assign(g=g, y=rng.logistic(size=len(g)) < data.x / 2 + rng.normal(size=n)[g])


def clustered(n):
    data, rng = simulated.groups(n), np.random.default_rng(0)
    top, item = data.g // 20, rng.integers(0, 50, len(data))
    eta = data.eta + rng.normal(size=n)[top] / 2 + rng.normal(size=50)[item] / 2
    return data.assign(
        top=top, item=item, y=rng.logistic(size=len(eta)) < eta, normal=eta + rng.normal(size=len(eta))
    )


def late(n):
    return simulated.cohort(n, latest_entry=3, other_cause=0.03)


def with_costs(n):
    data, rng = simulated.cohort(n), np.random.default_rng(1)
    return data.assign(
        cost=np.exp(data.y1) * (rng.logistic(size=len(data)) < 0.5 + rng.normal(size=n + 1)[data.id])
    )


def with_series(n, **options):
    """A marker whose noise carries over from one visit to the next."""
    data = simulated.cohort(n, **options)
    noise = pd.Series(np.random.default_rng(1).normal(size=len(data)), data.index)
    return data.assign(y1=data.y1 + noise.ewm(alpha=0.4).mean() * 2)


def in_centres(n):
    data = trial(n)
    centre = pd.factorize(data.id)[0] // 20
    return data.assign(centre=centre, y=data.y + np.random.default_rng(0).normal(size=n)[centre] / 2)


def weibull(y, eta, shape):
    scaled = shape * (np.log(y) - eta)
    return np.log(shape / y) + scaled - np.exp(scaled)


ADMISSIONS = {"event": histories.RECURRENT, "recurrent": "admission", "clock": {"admission": "reset"}}
STATES = {"event": histories.MOVES, "state": "during", "clock": {"ill -> dead": "reset"}}
admissions = partial(histories.recurrent_study, link=0.5, stay=0.1)
illnesses = partial(histories.illness_study, link=0.5, recovery=0.3)
FITS = {
    "joint": (simulated.cohort, joint()),
    "joint, text ids, shuffled": (
        lambda n: simulated.cohort(n).assign(id=lambda d: "P" + d.id.astype(str)).sample(frac=1),
        joint(),
    ),
    "joint, 500 visits, a tenth of the subjects": (
        lambda n: simulated.cohort(n // 10 + 30, visits=500),
        joint(),
    ),
    "joint, 50 covariates": (
        lambda n: with_covariates(simulated.cohort(n), "id"),
        joint(event=f"Surv(exit, status) ~ {MANY}"),
    ),
    "joint, spline trajectory": (simulated.cohort, joint("y1 ~ ns(time, 3) + (ns(time, 2) | id)")),
    "joint, slope and area": (
        simulated.cohort,
        joint(event="Surv(exit, status) ~ value(y1) + slope(y1) + area(y1)"),
    ),
    "joint, binary marker too": (
        simulated.cohort,
        joint(
            [simulated.MARKER, "flag ~ time + (1 | id)"],
            f"{simulated.EVENT} - value(flag)",
            family={"flag": "binomial"},
        ),
    ),
    "joint, late entry, two causes": (
        late,
        joint(
            event={name: f"Surv(entry, exit, status == {code}) ~ x" for code, name in ((1, "a"), (2, "b"))}
        ),
    ),
    "joint, interval censoring": (simulated.cohort, joint(event="Surv(left, right, type='interval') ~ x")),
    "joint, Cox baseline": (simulated.cohort, joint(baseline="cox")),
    "joint, location-scale": (
        simulated.variable_cohort,
        joint(event=f"{simulated.EVENT} + dispersion(y1)", dispersion="~ 1 + (1 | id)"),
    ),
    "joint, censored marker": (
        simulated.cohort,
        joint(f"censored(y1, lower=0) ~{simulated.MARKER.partition('~')[2]}"),
    ),
    "joint, two-part marker": (
        with_costs,
        joint(
            "cost ~ time + (1 | id)",
            "Surv(exit, status) ~ value(cost) + zero(cost)",
            family="lognormal",
            hurdle="~ time + (1 | id)",
        ),
    ),
    "joint, a table a marker": (
        lambda n: {"y1": simulated.cohort(n), "count": simulated.cohort(n).iloc[::2]},
        joint([simulated.MARKER, "log1p(count) ~ time + (1 | id)"], f"{simulated.EVENT} + value(count)"),
    ),
    "joint, spline of a link": (simulated.cohort, joint(event="Surv(exit, status) ~ x + ns(value(y1), 3)")),
    "joint, 30 centres": (
        partial(simulated.in_centres, n_centres=30),
        joint(f"{simulated.MARKER} + (1 | centre)", f"{simulated.EVENT} + (1 | centre)"),
    ),
    "histories, recurrent with a shared frailty": (admissions, survival(**ADMISSIONS)),
    "histories, four moves": (illnesses, survival(**STATES)),
    "histories, joint, recurrent": (admissions, joint(histories.MARKER, **ADMISSIONS)),
    "histories, joint, four moves": (illnesses, joint(histories.MARKER, **STATES)),
    "GLMM, tweedie": (amounts, glmm("claims ~ t + x + (1 | g)", "tweedie")),
    "GLMM, beta-binomial": (
        amounts,
        glmm("cbind(successes, 10 - successes) ~ t + x + (1 | g)", "beta_binomial"),
    ),
    "GLMM, censored gamma": (amounts, glmm("censored(positive, lower=0.5) ~ t + x + (1 | g)", "gamma")),
    "GLMM, random extra zeros": (
        lambda n: amounts(n).assign(count=lambda d: d["count"] * (d.cost > 0)),
        glmm("count ~ t + x + (1 | g)", "negative_binomial", zero_inflation="~ t + (1 | g)"),
    ),
    "GLMM, a user's family": (
        amounts,
        glmm("positive ~ t + x + (1 | g)", jm.Family("weibull", weibull)),
    ),
    "LMM, SD by row": (
        simulated.variable_cohort,
        glmm(simulated.MARKER, "gaussian", dispersion="~ x + time"),
    ),
    "GLMM, binary slope": (simulated.groups, glmm("y ~ t + x + (t | g)")),
    "GLMM, uneven groups": (uneven, glmm("y ~ t + x + (1 | g)")),
    "GLMM, 50 covariates": (
        lambda n: with_covariates(simulated.groups(n), "g"),
        glmm(f"y ~ t + {MANY} + (1 | g)"),
    ),
    "GLMM, nested": (clustered, glmm("y ~ t + x + (1 | top/g)")),
    "GLMM, crossed": (clustered, glmm("y ~ t + x + (1 | g) + (1 | item)")),
    "LMM, two classes": (class_jobs.subjects, glmm(class_jobs.MARKER, "gaussian", classes=2)),
    "GLMM, two classes": (class_jobs.subjects, glmm("sign ~ time * latent + (1 | id)", classes=2)),
    "joint, two classes": (
        class_jobs.subjects,
        joint(class_jobs.MARKER, "Surv(exit, status) ~ strata(latent) + value(y)", classes=2),
    ),
    "GLM, no random term": (simulated.groups, glmm("y ~ t + x")),
    "LMM, nested, REML": (clustered, glmm("normal ~ t + x + (1 | top/g)", "gaussian", reml=True)),
    "LMM, nested, Kenward-Roger": (
        clustered,
        glmm("normal ~ t + x + (1 | top/g)", "gaussian", df="kenward-roger"),
    ),
    "residuals, us": (trial, glmm(MMRM, "gaussian", residual="us(visit | id)")),
    "residuals, us, Kenward-Roger": (
        trial,
        glmm(MMRM, "gaussian", residual="us(visit | id)", df="kenward-roger"),
    ),
    "residuals, toeph, half the visits missing": (
        lambda n: trial(n).sample(frac=0.5, random_state=0),
        glmm(MMRM, "gaussian", residual="toeph(visit | id)", dispersion="~ arm"),
    ),
    "residuals, ar1h within centres": (
        in_centres,
        glmm(f"{MMRM} + (1 | centre)", "gaussian", residual="ar1h(visit | id)"),
    ),
    "residuals, car1 and a slope, Kenward-Roger": (
        trial,
        glmm("y ~ arm * time + (time | id)", "gaussian", residual="car1(time | id)", df="kenward-roger"),
    ),
    "residuals, car1, 200 visits, a tenth of the subjects": (
        lambda n: with_series(n // 10 + 30, visits=200),
        glmm(simulated.MARKER, "gaussian", residual="car1(time | id)"),
    ),
    "residuals, car1 in a joint model": (with_series, joint(residual="car1(time | id)")),
}
