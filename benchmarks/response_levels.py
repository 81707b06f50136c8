"""python -m benchmarks.response_levels [REPLICATES [GROUPS,... [DESIGN ...]]]: errors by kind of response.

Each figure is the percentage of 95% intervals that miss the truth, or of tests at 5% that reject a true null.
"""

import sys
import time
import warnings
from collections import defaultdict
from dataclasses import dataclass, field
from functools import cache, partial

import numpy as np
import pandas as pd
from scipy import special

import jointmix as jm
from benchmarks.dispersion_levels import glmm, misses, rejects
from tests.distributions import DISTRIBUTIONS, Response

ROWS, TRIALS = 20, 8
MEAN_SD, ZERO_SD, CORRELATION = 0.5, 0.8, -0.3
ZERO_LOGIT = -0.7
TERMS = "arm + x + (1 | g)"


@dataclass(frozen=True)
class Kind:
    family: str
    link: str = "log"
    intercept: float = 1.0
    #: Its auxiliary predictors, and the scale of the groups' effects.
    auxiliary: tuple = (0, 0)
    unit: float = 1.0
    zeros: str = ""
    zero_sd: float = ZERO_SD
    lower: float | None = None
    options: dict = field(default_factory=dict)

    def response(self, effects):
        eta = self.intercept + self.unit * effects[..., 0]
        plain = DISTRIBUTIONS[self.family](self.link, TRIALS, eta, *self.auxiliary)
        return Response(plain, self.zeros, ZERO_LOGIT + effects[..., 1] if self.zeros else -np.inf)

    def effects(self, rng, count):
        # Beyond 3.5 SDs a link with an end could leave its range.
        z = np.clip(rng.normal(size=(count, 2)), -3.5, 3.5)
        other = CORRELATION * z[:, 0] + np.sqrt(1 - CORRELATION**2) * z[:, 1]
        return np.column_stack([MEAN_SD * z[:, 0], self.zero_sd * other])

    def draw(self, rng, n_groups):
        """Half the groups are in the arm, and `x` varies within them. Neither has an effect."""
        sizes = rng.permutation(np.round(ROWS * np.linspace(0.5, 1.5, n_groups)).astype(int))
        group = np.repeat(np.arange(n_groups), sizes)
        effects = self.effects(rng, n_groups)[group]
        columns = {"g": group, "arm": group % 2, "x": rng.normal(size=len(group))}
        return pd.DataFrame(columns | {"y": self.response(effects).draw(rng)}), effects

    def fit(self, table, terms=TERMS, zero_terms=TERMS, **changes):
        left = "y" if self.lower is None else f"censored(y, lower={self.lower})"
        if self.family in ("binomial", "beta_binomial"):
            left = f"cbind(y, {TRIALS} - y)"
        zeros = {self.zeros: f"~ {zero_terms}"} if self.zeros else {}
        arguments = {"family": self.family, "link": self.link} | zeros | self.options | changes
        return glmm(f"{left} ~ {terms}", table, **arguments)


SEPARATE = {"covariance": "separate"}
KINDS = {
    "lognormal": Kind("lognormal", auxiliary=(-0.3, 0)),
    "beta_binomial": Kind("beta_binomial", "logit", -0.3, (1.5, 0)),
    "beta_binomial-probit": Kind("beta_binomial", "probit", -0.3, (1.5, 0), 0.6),
    "beta_binomial-cloglog": Kind("beta_binomial", "cloglog", -0.6, (1.5, 0), 0.7),
    "negative_binomial_1": Kind("negative_binomial_1", auxiliary=(0.5, 0)),
    "tweedie": Kind("tweedie", intercept=0.3, auxiliary=(0.3, 0)),
    "binomial-log": Kind("binomial", "log", -1.5, unit=0.5),
    "binomial-identity": Kind("binomial", "identity", 0.45, unit=0.2),
    "ordinal-probit": Kind("ordinal", "probit", 0, (-0.6, 0.7)),
    "ordinal-cloglog": Kind("ordinal", "cloglog", 0, (-1, 0.3)),
    "gamma-inverse": Kind("gamma", "inverse", 2, (1.5, 0), 0.6),
    "censored-gaussian": Kind("gaussian", "identity", lower=0.4),
    "censored-student_t": Kind("student_t", "identity", auxiliary=(0, 1.4), lower=0.4),
    "censored-lognormal": Kind("lognormal", lower=1.5),
    "censored-gamma": Kind("gamma", auxiliary=(1, 0), lower=1.6),
    "censored-beta": Kind("beta", "logit", 0, (2, 0), lower=0.4),
    "hurdle-poisson": Kind("poisson", zeros="hurdle"),
    "hurdle-negative_binomial": Kind("negative_binomial", auxiliary=(1, 0), zeros="hurdle"),
    "hurdle-lognormal": Kind("lognormal", zeros="hurdle"),
    "hurdle-gamma": Kind("gamma", auxiliary=(1, 0), zeros="hurdle"),
    "hurdle-beta": Kind("beta", "logit", 0, (2, 0), zeros="hurdle"),
    "hurdle-separate": Kind("poisson", zeros="hurdle", options=SEPARATE),
    "inflated-poisson": Kind("poisson", zeros="zero_inflation"),
    "inflated-negative_binomial": Kind("negative_binomial", "log", 1.5, (1, 0), zeros="zero_inflation"),
    "inflated-binomial": Kind("binomial", "logit", -0.3, zeros="zero_inflation"),
}


def coefficients(kind, rng, n_groups, terms=TERMS, zero_terms=TERMS, **changes):
    fit = kind.fit(kind.draw(rng, n_groups)[0], terms, zero_terms, **changes)
    truths = dict.fromkeys(("arm", "x", "zero: arm", "zero: x"), 0)
    truths |= {"sd(Intercept)": kind.unit * MEAN_SD, "sd(zero: Intercept)": kind.zero_sd}
    truths["dispersion: power"] = 1 + special.expit(kind.auxiliary[1])
    return misses(fit, {name: truth for name, truth in truths.items() if name in fit.params})


def clustered(kind, rng, n_groups):
    """The groups are clusters, whose effects the model leaves out."""
    found = coefficients(kind, rng, n_groups, "arm + x", "arm + x", cluster="g")
    # Without the effects, only the nulls keep their values.
    return {name: wrong for name, wrong in found.items() if name.endswith(("arm", "x"))}


@cache
def _own_gamma():
    def log_density(y, eta, shape):
        return shape * (np.log(shape * y) - eta - y * np.exp(-eta)) - special.gammaln(shape) - np.log(y)

    return jm.Family("own gamma", log_density)


def own(rng, n_groups):
    return coefficients(Kind("gamma", auxiliary=(1, 0)), rng, n_groups, family=_own_gamma(), link=None)


def limits(rng, n_groups):
    """Likelihood ratios for a family's limit."""
    found = {}
    for larger, kind in (
        ("negative_binomial_1", Kind("poisson")),
        ("beta_binomial", Kind("binomial", "logit", -0.3)),
    ):
        table, _ = kind.draw(rng, n_groups)
        found[f"{kind.family} in {larger}"] = rejects(kind.fit(table), kind.fit(table, family=larger))
    return found


def compared(kind, rng, n_groups):
    """Likelihood ratios for the arm in either part, and for the zeros' variance."""
    fit = partial(kind.fit, kind.draw(rng, n_groups)[0])
    whole, less = fit(), "x + (1 | g)"
    even = Kind(**vars(kind) | {"zero_sd": 0.0}).draw(rng, n_groups)[0]
    return {
        "arm": rejects(fit(terms=less), whole),
        "zero: arm": rejects(fit(zero_terms=less), whole),
        "zeros' variance": rejects(kind.fit(even, zero_terms="arm + x"), kind.fit(even)),
    }


def profiled(kind, truths, rng, n_groups):
    table = kind.fit(kind.draw(rng, n_groups)[0]).profile(list(truths))
    low, high = table[["ci_low", "ci_high"]].to_numpy().T
    return {name: not low[at] <= truth <= high[at] for at, (name, truth) in enumerate(truths.items())}


def _outside(table, truth):
    return float(((truth < table.ci_low) | (truth > table.ci_high)).where(table.ci_low.notna()).mean())


def predicted(kind, rng, n_groups):
    """The arms' means, each group's own mean and parts, and a new response of each group."""
    table, effects = kind.draw(rng, n_groups)
    fit, rows = kind.fit(table), table.drop_duplicates("g")
    true = kind.response(effects[rows.index])
    per = TRIALS if "binomial" in kind.family and "negative" not in kind.family else 1
    population = kind.response(kind.effects(np.random.default_rng(0), 50_000)).mean().mean() / per
    truths = {"mean": true.mean() / per}
    if kind.zeros:
        truths |= {
            "zero": special.expit(true.logit),
            "conditional": truths["mean"] / special.expit(-true.logit),
        }
    found = {"marginal_means": _outside(fit.marginal_means({"arm": [0, 1]}), population)}
    found |= {
        part: _outside(fit.predict(rows, part=part, interval=True), one) for part, one in truths.items()
    }
    return found | {"observation": _outside(fit.predict(rows, interval="observation"), true.draw(rng) / per)}


def checked(kind, rng, n_groups):
    """`check_model` should flag 1% of right models."""
    return {"flagged": kind.fit(kind.draw(rng, n_groups)[0]).check_model().flagged.any()}


def joint(rng, n_subjects):
    """Yearly visits for up to 8 years, and a hazard that rises with the amount and falls with the zeros."""
    kind = Kind("lognormal", auxiliary=(-0.5, 0), zeros="hurdle", zero_sd=1.5)
    effects = kind.effects(rng, n_subjects)
    death = rng.exponential(np.exp(2.2 - effects @ [0.8, -0.4]))
    subject, year = np.divmod(np.arange(8 * n_subjects), 8)
    y = kind.response(effects[subject]).draw(rng)
    table = pd.DataFrame({"id": subject, "year": year, "y": y, "death": death[subject]})
    table = table[table.year < table.death].assign(exit=lambda rows: rows.death.clip(upper=8))
    model = ("y ~ 1 + (1 | id)", "Surv(exit, death < 8) ~ value(y) + zero(y)", table, "year")
    fit = jm.joint(*model, family="lognormal", hurdle="~ (1 | id)", baseline="weibull", threads=1)
    return misses(fit, {"event: value(y)": 0.8, "event: zero(y)": -0.4, "sd(zero: Intercept)": 1.5})


DESIGNS = {
    **{name: partial(coefficients, kind) for name, kind in KINDS.items()},
    **{
        f"{design.__name__}:{name}": partial(design, kind)
        for design in (clustered, compared, predicted, checked)
        for name, kind in KINDS.items()
    },
    "profiled:tweedie": partial(profiled, KINDS["tweedie"], {"dispersion: power": 1.5}),
    **{
        f"profiled:{name}": partial(profiled, KINDS[name], {"zero: arm": 0, "sd(zero: Intercept)": ZERO_SD})
        for name in ("hurdle-poisson", "inflated-poisson")
    },
    "own": own,
    "limits": limits,
    "joint": joint,
}


def error_rates(design, n_groups, replicates):
    """By quantity: the percentage, and the number of fits that it is of."""
    errors = defaultdict(list)
    for replicate in range(replicates):
        try:
            found = DESIGNS[design](np.random.default_rng([n_groups, replicate, *design.encode()]), n_groups)
        except jm.FitError:
            continue
        for name, wrong in found.items():
            errors[name] += [wrong] * (not np.isnan(wrong))
    return {name: (100 * np.mean(wrong), len(wrong)) for name, wrong in errors.items()}


def main(replicates="300", groups="6,20", *designs):
    warnings.simplefilter("ignore", jm.FitWarning)
    for design in designs or [*KINDS, "own"]:
        for n_groups in map(int, groups.split(",")):
            began = time.perf_counter()
            rates = error_rates(design, n_groups, int(replicates)).items()
            cells = ", ".join(f"{name}: {rate:.1f} of {count}" for name, (rate, count) in rates)
            print(f"{design}, {n_groups} groups, {time.perf_counter() - began:.0f} s. {cells}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
