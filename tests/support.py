"""The models that many tests share."""

from functools import cache

import numpy as np
import pandas as pd

import jointmix as jm
from tests import simulated

PBC = {
    "markers": "log(bili) ~ year + (year | id)",
    "event": "Surv(years, status == 2) ~ trt + age + value(bili)",
    "time": "year",
    "baseline": "weibull",
}


def pbc_fit(data=None, **changes):
    return jm.joint(data=jm.datasets.load("pbc") if data is None else data, **(PBC | changes))


def cohort_fit(data, **changes):
    model = {"markers": simulated.MARKER, "event": simulated.EVENT, "time": "time", "baseline": "weibull"}
    return jm.joint(data=data, **(model | changes))


def assert_same(one, other, llf_shift=0.0, within=0.01):
    """The same fit, to `within` standard errors."""
    assert abs(one.llf + llf_shift - other.llf) < within
    np.testing.assert_allclose((one.params.values - other.params.values) / one.bse.values, 0, atol=within)
    np.testing.assert_allclose(one.bse.values, other.bse.values, rtol=within)


def start_stop(data):
    """Two rows a subject, with a treatment `switched` on halfway for every other one."""
    subjects = data.drop_duplicates("id")
    middle = (subjects.entry + subjects.exit) / 2
    first = subjects.assign(start=subjects.entry, stop=middle, ended=0, switched=0)
    second = subjects.assign(
        start=middle, stop=subjects.exit, ended=subjects.status, switched=subjects.id % 2
    )
    return pd.concat([first, second], ignore_index=True)[["id", "start", "stop", "ended", "switched"]]


@cache
def grouped():
    """One table with a response for each family."""
    data, rng = simulated.groups(90, 6, seed=4), np.random.default_rng(5)
    eta, size = data.eta.to_numpy(), len(data)
    share = 1 / (1 + np.exp(-eta))
    counts = rng.poisson(rng.gamma(2, np.exp(1 + eta) / 2))
    top, item = data.g // 6, rng.integers(0, 12, size)
    return data.assign(
        top=top,
        item=item,
        normal=eta + rng.normal(size=15)[top] + rng.normal(size=12)[item] + rng.normal(size=size),
        nested=(rng.logistic(size=size) < eta + rng.normal(size=15)[top]) * 1,
        crossed=rng.poisson(np.exp(2 + eta / 2 + rng.normal(0, 0.5, 12)[item])),
        successes=rng.binomial(8, share),
        poisson=rng.poisson(np.exp(eta)),
        counts=counts,
        inflated=counts * (rng.random(size) > 0.25),
        positive=rng.gamma(3, np.exp(eta) / 3),
        share=rng.beta(12 * share, 12 * (1 - share)),
        heavy=eta + 0.4 * rng.standard_t(3, size),
        grade=np.digitize(eta + rng.logistic(size=size), [-1, 0.2, 1.5]),
        uneven=eta + rng.normal(size=size) * np.exp(0.3 * data.x + rng.normal(0, 0.4, 90)[data.g] - 0.5),
    )


@cache
def _glmm_kinds():
    def kind(formula, family, **options):
        return {"formula": formula, "data": grouped(), "family": family, **options}

    return {
        "gaussian": kind("normal ~ t + x + (t | g)", "gaussian"),
        "reml": kind("normal ~ t + x + (1 | top/g) + (1 | item)", "gaussian", reml=True),
        "logit": kind("y ~ t + x + (t || g)", "binomial"),
        "probit": kind("cbind(successes, 8 - successes) ~ t + x + (t | g)", "binomial", link="probit"),
        "cloglog": kind("y ~ t + x + (1 | g)", "binomial", link="cloglog"),
        "poisson": kind("poisson ~ ns(t, 2) + x + offset(x / 5) + (1 | g)", "poisson"),
        "negative_binomial": kind("counts ~ t + x + (1 | g)", "negative_binomial"),
        "inflated_poisson": kind("inflated ~ t + x + (1 | g)", "poisson", zero_inflation="~ x"),
        "inflated_negative_binomial": kind(
            "inflated ~ t + x + (1 | g)", "negative_binomial", zero_inflation="~ 1"
        ),
        "gamma": kind("positive ~ t + x + (1 | g)", "gamma"),
        "beta": kind("share ~ t + x + (t | g)", "beta"),
        "ordinal": kind("grade ~ t + x + (1 | g)", "ordinal"),
        "student_t": kind("heavy ~ t + x + (1 | g)", "student_t"),
        "sd_by_row": kind("uneven ~ t + x + (t | g)", "gaussian", dispersion="~ x + t"),
        "crossed_sd_by_row": kind("normal ~ t + x + (1 | g) + (1 | item)", "gaussian", dispersion="~ x"),
        "location_scale": kind("uneven ~ t + x + (1 | g)", "gaussian", dispersion="~ x + (1 | g)"),
        "theta_by_row": kind("counts ~ t + x + (1 | g)", "negative_binomial", dispersion="~ t"),
        "nested": kind("nested ~ t + x + (1 | top/g)", "binomial"),
        "crossed": kind("crossed ~ t + x + (t | g) + (1 | item)", "poisson", integration="laplace"),
    }


@cache
def _joint_kinds():
    data = simulated.cohort(150, 2, markers=2, visits=6)
    late = simulated.cohort(200, 3, latest_entry=3, other_cause=0.05, visits=6)
    causes = {
        "first": "Surv(start, stop, ended == 1) ~ switched",
        "second": "Surv(start, stop, ended == 2) ~ value(y1) - value(flag)",
    }

    def kind(markers=simulated.MARKER, event=simulated.EVENT, data=data, **options):
        return {"markers": markers, "event": event, "data": data, "time": "time", **options}

    return {
        **{
            name: kind(baseline=name)
            for name in ("spline", "weibull", "piecewise", "exponential", "gompertz")
        },
        "bspline": kind(baseline="bspline", knots=[5]),
        "unrelated": kind(association=False),
        "two_gaussian": kind([simulated.MARKER, "y2 ~ time + (time | id)"], "Surv(exit, status) ~ x"),
        "uncorrelated": kind(
            ["y1 ~ time + (time || id)", "y2 ~ time + (time || id)"], "Surv(exit, status) ~ x"
        ),
        "count": kind(
            "count ~ time + (1 | id)", "Surv(exit, status) ~ strata(x) + ranef(count)", family="poisson"
        ),
        "graded": kind(
            "grade ~ time + (1 | id)",
            "Surv(exit, status) ~ x",
            data.assign(grade=np.minimum(data["count"], 3)),
            family="ordinal",
        ),
        "links": kind(
            "y1 ~ ns(time, 2) + carry(flag) + (time | id)",
            "Surv(exit, status) ~ x * value(y1, lag=0.5) + slope(y1) + area(y1)",
            baseline="weibull",
        ),
        "marker_sd_by_row": kind(
            [simulated.MARKER, "y2 ~ time + (1 | id)"],
            "Surv(exit, status) ~ x",
            dispersion={"y1": "~ time + x"},
        ),
        "variability": kind(
            "y1 ~ time + (1 | id)",
            "Surv(exit, status) ~ x + value(y1) + dispersion(y1)",
            data.assign(y1=data.y1 + np.random.default_rng(3).normal(size=len(data)) * (data.id % 5) / 3),
            dispersion="~ 1 + (1 | id)",
            baseline="weibull",
        ),
        "inspected": kind(
            [simulated.MARKER, "y2 ~ time + (1 | id)"],
            "Surv(left, right, type='interval') ~ x",
            baseline="weibull",
        ),
        "interval": kind(
            event={
                name: f"Surv(left, right, type='interval', entry=entry, status=status == {code}) ~ x"
                for code, name in ((1, "a"), (2, "b"))
            },
            data=late,
            baseline="weibull",
        ),
        "everything": kind(
            [simulated.MARKER, "flag ~ time + (1 | id)"],
            causes,
            late,
            event_data=start_stop(late),
            family={"flag": "binomial"},
            baseline="gompertz",
        ),
    }


GLMM_KINDS, JOINT_KINDS = list(_glmm_kinds()), list(_joint_kinds())


def arguments_of(kind):
    return _glmm_kinds().get(kind) or _joint_kinds()[kind]


@cache
def fit_of(kind):
    return (jm.glmm if kind in GLMM_KINDS else jm.joint)(**arguments_of(kind))


def with_gaps(n, arm_effect=0.0):
    """Visits and start/stop rows. Even ids have the `arm_effect`, and no hazard from time 1 to 4."""
    rng, ids = np.random.default_rng(0), np.arange(n)
    level, away = rng.normal(size=n), ids % 2 == 0
    time = rng.exponential(1 / (0.15 * np.exp(level / 2 + arm_effect * away)))
    split = away & (time > 1)
    time += 3 * split
    last = pd.DataFrame(
        {"id": ids, "start": 4.0 * split, "stop": np.minimum(time, 8), "ended": time < 8, "arm": away}
    )
    visits = pd.DataFrame(
        {"id": np.repeat(ids, 3), "time": 0.0, "y1": np.repeat(level, 3) + rng.normal(size=3 * n)}
    )
    spells = pd.concat([last[split].assign(start=0.0, stop=1.0, ended=False), last])
    return {
        "markers": "y1 ~ 1 + (1 | id)",
        "event": "Surv(start, stop, ended) ~ arm",
        "data": visits,
        "event_data": spells,
        "baseline": "exponential",
    }
