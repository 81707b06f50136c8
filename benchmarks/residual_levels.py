"""python -m benchmarks.residual_levels [REPLICATES [SUBJECTS [DESIGN ...]]]: errors under `residual`.

Each figure is the percentage of 95% intervals that miss the truth, of tests at 5% that reject a true null, or
of fits that are flagged. SUBJECTS is a list such as 12,30. The data owe nothing to the package.
"""

import sys
import warnings
from collections import defaultdict
from functools import partial

import numpy as np
import pandas as pd
from scipy import special

import jointmix as jm
from benchmarks.dispersion_levels import LEVEL, glmm, misses, rejects

VISITS = 4
SDS = np.array([1.0, 1.2, 1.4, 1.6])
COR, RANGE = 0.6, 1.0
FREE = np.array([[1, 0.7, 0.5, 0.4], [0.7, 1, 0.6, 0.5], [0.5, 0.6, 1, 0.7], [0.4, 0.5, 0.7, 1]])
MMRM = "y ~ C(visit) * arm"
LINE = "y ~ time * arm"
INTERCEPT = LINE + " + (1 | id)"
SLOPE = LINE + " + (time | id)"


def independent(gaps):
    return 1.0 * (gaps == 0)


def decaying(gaps):
    return np.exp(-gaps / RANGE)


def autoregressive(gaps):
    return COR**gaps


def draw(rng, n_subjects, correlation, sds=1.0, effects=(0, 0), visits=VISITS, jitter=0.0, leaving=0.1):
    """After each visit about `leaving` of the subjects drop out, mostly those whose value was high."""
    visit = np.tile(np.arange(visits), (n_subjects, 1))
    time = visit + rng.uniform(-jitter, jitter, visit.shape)
    root = np.linalg.cholesky(correlation(np.abs(time[:, :, None] - time[:, None])))
    y = sds * (root @ rng.normal(size=(*time.shape, 1)))[..., 0]
    level, slope = (effects * rng.normal(size=(n_subjects, 2))).T[..., None]
    y += level + slope * time
    leaves = rng.random(y.shape) < 2 * leaving * special.expit(y)
    stays = np.cumsum(leaves, axis=1) == leaves
    subject = np.nonzero(stays)[0]
    columns = {"visit": visit[stays], "time": time[stays], "y": y[stays]}
    return pd.DataFrame({"id": subject, "arm": subject % 2, **columns})


def rejections(formula, table, methods=("auto", "kenward-roger"), **options):
    """Of the arms' difference at the last visit, and at all visits at once. Also gives the last fit."""
    found = {}
    for method in methods:
        fit = glmm(formula, table, df=method, **options)
        names = fit.params.index
        rows = np.eye(len(names))[names.str.contains("arm")]
        last = rows[0] + rows[-1] * (1 if formula == MMRM else VISITS - 1)
        for name, matrix in {"t": last[None], "F": rows}.items():
            p_value = fit.wald(matrix).p_value
            found[f"{name} {method}"] = p_value < LEVEL if np.isfinite(p_value) else np.nan
    return found, fit


def us(rng, n_subjects):
    found, fit = rejections(
        MMRM, draw(rng, n_subjects, lambda gaps: FREE + 0 * gaps, SDS), residual="us(visit | id)"
    )
    truths = {f"dispersion: sd[{visit}]": SDS[visit] for visit in (0, 3)}
    return found | misses(
        fit, truths | {f"residual: cor({a}, {b})": FREE[a, b] for a, b in [(0, 1), (0, 3), (2, 3)]}
    )


def ar1h(rng, n_subjects):
    found, fit = rejections(MMRM, draw(rng, n_subjects, autoregressive, SDS), residual="ar1h(visit | id)")
    return found | misses(
        fit, {"dispersion: sd[0]": SDS[0], "dispersion: sd[3]": SDS[3], "residual: cor": COR}
    )


def car1(rng, n_subjects):
    """Beside a random intercept."""
    table = draw(rng, n_subjects, decaying, effects=(1, 0), visits=6, jitter=0.45)
    found, fit = rejections(INTERCEPT, table, residual="car1(time | id)")
    return found | misses(fit, {"dispersion: sd": 1, "residual: range": RANGE, "sd(Intercept)": 1})


def car1_alone(rng, n_subjects):
    fit = glmm(LINE, draw(rng, n_subjects, decaying, jitter=0.45), residual="car1(time | id)")
    return misses(fit, {"dispersion: sd": 1, "residual: range": RANGE})


def slopes(rng, n_subjects, effects=(1, 0.4)):
    return rejections(SLOPE, draw(rng, n_subjects, independent, 1.0, effects, 6, 0.45, 0.2))[0]


def needless(rng, n_subjects):
    """The slope has no variance."""
    return slopes(rng, n_subjects, (1, 0))


def robust(rng, n_subjects):
    """The structure is wrong, and the subjects are the clusters."""
    table = draw(rng, n_subjects, lambda gaps: FREE + 0 * gaps, SDS, leaving=0)
    table = table[(table.visit == 0) | (rng.random(len(table)) > 0.15)]
    return rejections(MMRM, table, ["auto"], residual="ar1(visit | id)", cluster="id")[0]


def compared(rng, n_subjects):
    """Likelihood ratios."""

    def pair(table, small, large):
        position = "time" if large == "car1" else "visit"
        return rejects(
            *(glmm(MMRM, table, residual=one and f"{one}({position} | id)") for one in (small, large))
        )

    table = draw(rng, n_subjects, independent, jitter=0.45)
    return {
        "none in ar1": pair(table, None, "ar1"),
        "none in car1": pair(table, None, "car1"),
        "ar1 in toep": pair(draw(rng, n_subjects, autoregressive), "ar1", "toep"),
        "cs in us": pair(draw(rng, n_subjects, independent, effects=(1, 0)), "cs", "us"),
    }


def flags(fit):
    table = fit.check_model()
    serial = table[table.check.str.startswith("serial")]
    return {
        "any flag": table.flagged.any(),
        "serial flag": serial.flagged.any(),
        "lag 1 at 5%": serial.p_value.iloc[0] < LEVEL if len(serial) else np.nan,
        "100 x correlation": serial.correlation.iloc[0] if len(serial) else np.nan,
    }


def checked(formula, correlation, effects, residual, rng, n_subjects):
    return flags(glmm(formula, draw(rng, n_subjects, correlation, 1.0, effects, 6), residual=residual))


def checked_family(family, visits, rng, n_subjects, intercept=-1.0):
    subject, time = np.divmod(np.arange(visits * n_subjects), visits)
    predictor = rng.normal(size=n_subjects)[subject] + time / visits + intercept
    y = rng.poisson(np.exp(predictor)) if family == "poisson" else rng.binomial(1, special.expit(predictor))
    table = pd.DataFrame({"id": subject, "time": time, "arm": subject % 2, "y": y})
    return flags(glmm(INTERCEPT, table, family))


def power_binary(rng, n_subjects):
    """Whether a serially correlated normal value is positive."""
    table = draw(rng, n_subjects, autoregressive, 1.0, (1, 0), 6, leaving=0)
    return flags(glmm(INTERCEPT, table.assign(y=1 * (table.y > 0)), "binomial"))


def joint_study(rng, n_subjects, correlation):
    """The hazard is constant given a subject's level."""
    table = draw(rng, n_subjects, correlation, visits=8, jitter=0.45, leaving=0)
    level = rng.normal(size=n_subjects)
    death = rng.exponential(np.exp(2.2 - 0.5 * level))[table.id]
    table = table.assign(y=table.y + level[table.id], exit=np.minimum(death, 8))
    table["time"] -= table.groupby("id").time.transform("min")
    return table[table.time < table.exit]


def forecast_misses(fit, rng, n_subjects=100):
    """For new subjects, seen every half year up to year 2 and alive then: the values at 2.5 and at 4."""
    table = draw(rng, n_subjects, lambda gaps: decaying(gaps / 2), visits=9, leaving=0)
    level = rng.normal(size=n_subjects)
    alive = rng.exponential(np.exp(2.2 - 0.5 * level)) > 2
    table = table.assign(y=table.y + level[table.id], time=table.time / 2)[alive[table.id]]
    found = fit.predict_marker(table[table.time <= 2], 2, [2.5, 4], interval="observation", threads=1)
    both = found.merge(table, on=["id", "time"])
    outside = (both.y < both.ci_low) | (both.y > both.ci_high)
    return {f"value at {time:g}": share for time, share in outside.groupby(both.time).mean().items()}


def joint(rng, n_subjects, residual="car1(time | id)"):
    correlation = decaying if residual else independent
    table = joint_study(rng, n_subjects, correlation)
    options = {"residual": residual, "baseline": "weibull", "threads": 1}
    fit = jm.joint("y ~ time + (1 | id)", "Surv(exit, exit < 8) ~ value(y)", table, "time", **options)
    truths = {"event: value(y)": 0.5} | ({"residual: y: range": RANGE} if residual else {})
    return misses(fit, truths) | flags(fit) | (forecast_misses(fit, rng) if residual else {})


DESIGNS = {
    one.__name__: one for one in (us, ar1h, car1, car1_alone, slopes, needless, robust, compared, joint)
}
DESIGNS |= {
    "joint-plain": partial(joint, residual=None),
    "checked-intercept": partial(checked, INTERCEPT, independent, (1, 0), None),
    "checked-slope": partial(checked, SLOPE, independent, (1, 0.4), None),
    "checked-ar1": partial(checked, LINE, autoregressive, (0, 0), "ar1(visit | id)"),
    "checked-us": partial(checked, MMRM, autoregressive, (0, 0), "us(visit | id)"),
    "checked-car1": partial(checked, INTERCEPT, decaying, (1, 0), "car1(time | id)"),
    "checked-binary": partial(checked_family, "binomial", 6),
    "checked-poisson": partial(checked_family, "poisson", 6),
    "checked-rare": partial(checked_family, "binomial", 6, intercept=-4.0),
    "checked-sparse": partial(checked_family, "poisson", 6, intercept=-4.0),
    "checked-fixed": partial(checked, "y ~ time + C(id)", independent, (1, 0), "ar1(visit | id)"),
    "checked-long": partial(checked_family, "poisson", 40),
    "power-binary": power_binary,
    "power": partial(checked, INTERCEPT, autoregressive, (1, 0), None),
}


def error_rates(design, n_subjects, replicates):
    """By quantity: the percentage, and the number of fits that it is of."""
    errors = defaultdict(list)
    for replicate in range(replicates):
        try:
            found = DESIGNS[design](
                np.random.default_rng([replicate, n_subjects, *design.encode()]), n_subjects
            )
        except (jm.FitError, jm.DataError):
            continue
        for name, wrong in found.items():
            errors[name] += [wrong] * (not np.isnan(wrong))
    return {name: (100 * np.mean(own), len(own)) for name, own in errors.items() if own}


def main(replicates="500", subjects="12,30,100", *designs):
    warnings.simplefilter("ignore", jm.FitWarning)
    for design in designs or DESIGNS:
        for n_subjects in map(int, subjects.split(",")):
            rates = error_rates(design, n_subjects, int(replicates)).items()
            cells = ", ".join(f"{name}: {rate:.1f} of {count}" for name, (rate, count) in rates)
            print(f"{design}, {n_subjects} subjects. {cells}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
