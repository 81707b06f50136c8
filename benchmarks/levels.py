"""python -m benchmarks.levels [REPLICATES [SET]]: how often tests at 5% reject a true null."""

import sys
import warnings
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

import jointmix as jm
from tests import simulated

LEVEL = 0.05
N_COVARIATES, N_TREATED = 8, 5
DRAWS = {
    "gaussian": lambda rng, predictor: rng.normal(predictor),
    "binomial": lambda rng, predictor: (rng.logistic(predictor) > 0).astype(int),
    "poisson": lambda rng, predictor: rng.poisson(np.exp(predictor)),
    "gamma": lambda rng, predictor: rng.gamma(2, np.exp(predictor) / 2),
    "ordinal": lambda rng, predictor: np.digitize(rng.logistic(predictor), [-1, 0, 1]),
}


class Study(NamedTuple):
    """`arm` varies between clusters and `x` within them. Neither has an effect."""

    family: str
    clusters: int
    equal: bool
    sd: float = 0.5
    rows: int = 20
    #: One of `DESIGNS`.
    design: str = "intercept"

    def sizes(self, rng, mean):
        """Unequal clusters run from a quarter of the mean size to seven quarters, in random order."""
        shares = np.ones(self.clusters) if self.equal else np.linspace(0.25, 1.75, self.clusters)
        return rng.permutation(np.round(mean * shares).astype(int))

    def table(self, rng, rows_a_subject=1):
        cluster = np.repeat(np.arange(self.clusters), self.sizes(rng, self.rows) * rows_a_subject)
        subject, x = np.arange(len(cluster)) // rows_a_subject, rng.normal(size=len(cluster))
        return {"g": cluster, "id": subject, "arm": cluster % 2, "x": x}

    def effects(self, rng, groups):
        return rng.normal(0, self.sd, groups.max() + 1)[groups]

    def fit(self, rng, table, predictor, random, **options):
        table = pd.DataFrame(table | {"y": DRAWS[self.family](rng, predictor)})
        return jm.glmm(f"y ~ arm + x + {random}", table, self.family, threads=1, **options)


def intercept(study, rng):
    table = study.table(rng)
    return study.fit(rng, table, study.effects(rng, table["g"]), "(1 | g)")


def slope(study, rng):
    table = study.table(rng)
    predictor = study.effects(rng, table["g"]) + table["x"] * study.effects(rng, table["g"])
    return study.fit(rng, table, predictor, "(x | g)")


def crossed(study, rng):
    """Here `x` varies between the levels of the second factor."""
    table = study.table(rng)
    item = table["id"] % study.clusters
    predictor = study.effects(rng, table["g"]) + study.effects(rng, item)
    return study.fit(rng, table | {"item": item, "x": item % 2}, predictor, "(1 | g) + (1 | item)")


def robust(study, rng):
    """The model has the subjects' effects, but leaves out the clusters'."""
    table = study.table(rng, rows_a_subject=3)
    predictor = study.effects(rng, table["g"]) + study.effects(rng, table["id"])
    return study.fit(rng, table, predictor, "(1 | id)", cluster="g")


def adjusted(study, rng):
    """As `robust`, with covariates of the clusters and as many of the rows."""
    table = study.table(rng, rows_a_subject=3)
    between = {f"b{index}": rng.normal(size=study.clusters)[table["g"]] for index in range(N_COVARIATES)}
    within = {f"w{index}": rng.normal(size=len(table["g"])) for index in range(N_COVARIATES)}
    predictor = study.effects(rng, table["g"]) + study.effects(rng, table["id"])
    terms = " + ".join([*between, *within, "(1 | id)"])
    return study.fit(rng, table | between | within, predictor, terms, cluster="g")


def lopsided(study, rng):
    """As `robust`, with few clusters in one arm. `x` varies between clusters too, and is skewed."""
    table = study.table(rng, rows_a_subject=3)
    table["arm"] = (table["g"] < N_TREATED).astype(int)
    table["x"] = rng.lognormal(size=study.clusters)[table["g"]]
    predictor = study.effects(rng, table["g"]) + study.effects(rng, table["id"])
    return study.fit(rng, table, predictor, "(1 | id)", cluster="g")


def weighted(study, rng):
    table = study.table(rng)
    table["w"] = rng.lognormal(0, 0.5, study.clusters)[table["g"]]
    return study.fit(
        rng, table, study.effects(rng, table["g"]), "(1 | g)", weights="w", weight_type="sampling"
    )


def joint(study, rng):
    """The terms are in the hazard. Clusters are alike, so `sd` plays no part."""
    cluster = np.repeat(np.arange(study.clusters), study.sizes(rng, study.rows))
    table = simulated.cohort(len(cluster), int(rng.integers(2**31)))
    subject = pd.factorize(table.id)[0]
    table = table.assign(
        g=cluster[subject], arm=cluster[subject] % 2, x=rng.normal(size=len(cluster))[subject]
    )
    marker, event = "y1 ~ time + (1 | id)", "Surv(exit, status) ~ arm + x + value(y1)"
    return jm.joint(marker, event, table, "time", baseline="weibull", cluster="g", threads=1)


DESIGNS = {
    design.__name__: design
    for design in (intercept, slope, crossed, robust, adjusted, lopsided, weighted, joint)
}
KINDS = [
    ("gaussian", "intercept"),
    ("binomial", "intercept"),
    ("poisson", "intercept"),
    ("gaussian", "robust"),
]
SETS = {
    "main": [
        Study(family, clusters, equal, design=design)
        for family, design in KINDS
        for clusters in (6, 10, 20)
        for equal in (True, False)
    ],
    "harder": [
        *(Study(family, 6, False, sd) for family in ("binomial", "poisson") for sd in (0.1, 1.5)),
        Study("binomial", 10, False, 1.0, rows=8),
        Study("gamma", 6, True, rows=4),
        Study("ordinal", 6, False),
        Study("poisson", 6, False, design="slope"),
        Study("poisson", 6, True, design="crossed"),
        Study("binomial", 6, False, design="robust"),
        Study("poisson", 10, False, design="weighted"),
        Study("gaussian", 6, False, design="joint"),
    ],
    "many": [
        Study("gaussian", clusters, equal, rows=8, design=design)
        for design in ("robust", "adjusted")
        for clusters in (40, 60)
        for equal in (True, False)
    ],
    "lopsided": [
        Study("gaussian", clusters, equal, rows=8, design="lopsided")
        for clusters in (40, 60)
        for equal in (True, False)
    ],
}


def rejections(study, replicates):
    """Percentages, among the fits that gave a p-value: by default, and from the normal distribution."""
    rng, tests = np.random.default_rng(list(repr(tuple(study)).encode())), []
    for _ in range(replicates):
        try:
            table = DESIGNS[study.design](study, rng).tidy()
        except jm.FitError:
            continue
        tested = np.isin(table.term.to_numpy(), ["arm", "x"])
        tests.append(np.column_stack([table.p_value, table.statistic])[tested])
    p_values, statistics = np.array([one for one in tests if np.isfinite(one).all()]).T
    default = 100 * (p_values < LEVEL).mean(axis=1)
    normal = 100 * (np.abs(statistics) > stats.norm.isf(LEVEL / 2)).mean(axis=1)
    return {"arm": default[0], "x": default[1], "arm by the normal": normal[0], "tested": p_values.shape[1]}


def main(replicates="1000", name="main"):
    warnings.simplefilter("ignore", jm.FitWarning)
    for study in SETS[name]:
        found = rejections(study, int(replicates))
        print(study, ", ".join(f"{name}: {value:.4g}" for name, value in found.items()), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
