"""python -m benchmarks.dispersion_levels [REPLICATES [DESIGN ...]]: errors at 5% with a dispersion formula.

Each figure is the percentage of 95% intervals that miss the truth, or of tests at 5% that reject a true null.
"""

import sys
import warnings
from collections import defaultdict
from functools import partial

import numpy as np
import pandas as pd

import jointmix as jm

LEVEL = 0.05
GROUPS = (6, 10, 20, 50)
SUBJECTS = (100, 300)
ROWS = 10
MEAN_SD, DISPERSION_SD, CORRELATION = 0.5, 0.4, 0.3
#: In the log of the SD.
ARM_EFFECT = 0.7
NULLS = {"arm": 0, "x": 0, "dispersion: arm": 0, "dispersion: x": 0}
UNEVEN = NULLS | {"dispersion: arm": ARM_EFFECT}
glmm = partial(jm.glmm, threads=1)


def draw(rng, n_groups, dispersion_sd=0.0, arm_effect=0.0, rows=ROWS):
    """A third of the groups are in the arm. Their sizes run from half of `rows` to three halves."""
    sizes = rng.permutation(np.round(rows * np.linspace(0.5, 1.5, n_groups)).astype(int))
    group = np.repeat(np.arange(n_groups), sizes)
    arm = (group % 3 == 0).astype(int)
    level, spread = rng.multivariate_normal([0, 0], [[1, CORRELATION], [CORRELATION, 1]], n_groups)[group].T
    table = pd.DataFrame({"g": group, "arm": arm, "x": rng.normal(size=len(group))})
    table["mean"] = MEAN_SD * level
    table["sd"] = np.exp(dispersion_sd * spread + arm_effect * arm)
    return table.assign(y=rng.normal(table["mean"], table.sd))


def misses(fit, truths):
    """Missing where there is no interval."""
    table = fit.tidy().set_index(fit.params.index).loc[list(truths)]
    truth = pd.Series(truths)
    return ((truth < table.ci_low) | (truth > table.ci_high)).where(table.ci_low.notna()).to_dict()


def rejects(small, large):
    p_value = jm.compare(small, large).p_value.iloc[1]
    return p_value < LEVEL if np.isfinite(p_value) else np.nan


def welch(rng, n_groups):
    """No random term, and a row for each of twice as many groups."""
    arm = (np.arange(2 * n_groups) % 3 == 0).astype(int)
    table = pd.DataFrame({"arm": arm, "y": rng.normal(0, np.exp(ARM_EFFECT * arm))})
    return misses(glmm("y ~ arm", table, dispersion="~ arm"), {"arm": 0, "dispersion: arm": ARM_EFFECT})


def meta(rng, n_groups):
    """A random-effects meta-analysis: a row a group, with a known SD."""
    table = pd.DataFrame({"g": range(n_groups), "se": rng.uniform(0.2, 1, n_groups)})
    table["y"] = rng.normal(0, np.hypot(table.se, MEAN_SD))
    return misses(glmm("y ~ 1 + (1 | g)", table, dispersion="~ 0 + offset(log(se))"), {"Intercept": 0})


def fixed(rng, n_groups):
    table = draw(rng, n_groups, arm_effect=ARM_EFFECT)
    return misses(glmm("y ~ arm + x + (1 | g)", table, dispersion="~ arm + x"), UNEVEN)


def gamma(rng, n_groups):
    table = draw(rng, n_groups, arm_effect=ARM_EFFECT)
    shape = 8 / table.sd**2
    table["y"] = rng.gamma(shape, np.exp(table["mean"]) / shape)
    fit = glmm("y ~ arm + x + (1 | g)", table, "gamma", dispersion="~ arm + x")
    return misses(fit, NULLS | {"dispersion: arm": -2 * ARM_EFFECT})


def counts(rng, n_groups):
    table = draw(rng, n_groups, arm_effect=ARM_EFFECT)
    theta = 3 / table.sd**2
    table["y"] = rng.poisson(rng.gamma(theta, 8 * np.exp(table["mean"]) / theta))
    fit = glmm("y ~ arm + x + (1 | g)", table, "negative_binomial", dispersion="~ arm + x")
    return misses(fit, NULLS | {"dispersion: arm": -2 * ARM_EFFECT})


def random(rng, n_groups, dispersion_sd=DISPERSION_SD):
    table = draw(rng, n_groups, dispersion_sd)
    fit = glmm("y ~ arm + x + (1 | g)", table, dispersion="~ arm + x + (1 | g)")
    if not dispersion_sd:
        return misses(fit, NULLS)
    spreads = {
        "sd(Intercept)": MEAN_SD,
        "sd(dispersion: Intercept)": dispersion_sd,
        "cor(Intercept, dispersion: Intercept)": CORRELATION,
    }
    return misses(fit, NULLS | spreads)


def needless(rng, n_groups):
    """The dispersion's random intercept has no variance."""
    return random(rng, n_groups, dispersion_sd=0.0)


def robust(rng, n_groups):
    """The groups are clusters, whose effects the model leaves out."""
    table = draw(rng, n_groups, DISPERSION_SD)
    return misses(glmm("y ~ arm + x", table, dispersion="~ arm + x", cluster="g"), NULLS)


def weighted(rng, n_groups):
    table = draw(rng, n_groups, DISPERSION_SD)
    table["w"] = rng.lognormal(0, 0.5, n_groups)[table.g]
    options = {"dispersion": "~ arm + x + (1 | g)", "weights": "w", "weight_type": "sampling"}
    return misses(glmm("y ~ arm + x + (1 | g)", table, **options), NULLS)


def compared(rng, n_groups):
    """Likelihood ratios."""
    even = partial(glmm, "y ~ x + (1 | g)", draw(rng, n_groups))
    uneven = partial(glmm, "y ~ x + (1 | g)", draw(rng, n_groups, DISPERSION_SD))
    constant = even()
    return {
        "fixed term": rejects(constant, even(dispersion="~ arm")),
        "variance": rejects(constant, even(dispersion="~ (1 | g)")),
        "term beside a variance": rejects(
            uneven(dispersion="~ (1 | g)"), uneven(dispersion="~ arm + (1 | g)")
        ),
    }


def joint(rng, n_subjects):
    """Yearly visits for up to 8 years, and a hazard that rises with the marker's level and variability."""
    covariance = np.array([[1, CORRELATION], [CORRELATION, 1]])
    level, spread = ([1, DISPERSION_SD] * rng.multivariate_normal([0, 0], covariance, n_subjects)).T
    death = rng.exponential(np.exp(2.2 - 0.5 * level - 1.0 * spread))
    subject, year = np.divmod(np.arange(8 * n_subjects), 8)
    y = rng.normal(level[subject], 0.5 * np.exp(spread[subject]))
    table = pd.DataFrame({"id": subject, "year": year, "y": y, "death": death[subject]})
    table = table[table.year < table.death].assign(exit=lambda rows: rows.death.clip(upper=8))
    event = "Surv(exit, death < 8) ~ value(y) + dispersion(y)"
    fit = jm.joint(
        "y ~ 1 + (1 | id)", event, table, "year", dispersion="~ (1 | id)", baseline="weibull", threads=1
    )
    truths = {"event: value(y)": 0.5, "event: dispersion(y)": 1.0, "sd(dispersion: Intercept)": DISPERSION_SD}
    return misses(fit, truths)


DESIGNS = {
    design.__name__: design
    for design in (welch, meta, fixed, gamma, counts, random, needless, robust, weighted, compared, joint)
}


def error_rates(design, n_groups, replicates):
    """By quantity: the percentage, and the number of fits that it is of."""
    rng = np.random.default_rng([n_groups, *design.encode()])
    errors = defaultdict(list)
    for _ in range(replicates):
        try:
            found = DESIGNS[design](rng, n_groups)
        except jm.FitError:
            continue
        for name, wrong in found.items():
            errors[name] += [wrong] * (not np.isnan(wrong))
    return {name: (100 * np.mean(own), len(own)) for name, own in errors.items()}


def main(replicates="500", *designs):
    warnings.simplefilter("ignore", jm.FitWarning)
    for design in designs or DESIGNS:
        for n_groups in SUBJECTS if design == "joint" else GROUPS:
            rates = error_rates(design, n_groups, int(replicates)).items()
            cells = ", ".join(f"{name}: {rate:.1f} of {count}" for name, (rate, count) in rates)
            print(f"{design}, {n_groups} groups. {cells}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
