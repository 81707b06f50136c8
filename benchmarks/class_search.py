"""python -m benchmarks.class_search [COUNT [FIRST [STARTS]]]: the default search beside many random starts.

Half of those are random partitions of the subjects, and half random moves from the fit of one class.
"""

import sys
import warnings

import numpy as np

import jointmix as jm
from jointmix.estimation.fitting import Fitter
from jointmix.estimation.progress import Progress
from jointmix.integration.ladder import Request
from jointmix.models import class_search
from jointmix.models.classes import in_every_class
from jointmix.models.fitting import fit_model
from jointmix.models.model import Model
from tests.mixtures import in_classes

SAME = 0.02


def default_fit(seed):
    """Two to four classes of random sizes and lines, in four kinds of model."""
    rng = np.random.default_rng([22, seed])
    count, kind = 2 + seed % 3, seed // 3 % 4
    data = in_classes(
        int(rng.integers(150, 300)),
        rng,
        shares=rng.dirichlet(np.full(count, 5.0)),
        lines=rng.normal(size=(count, 2)) * [2.0, 0.5],
        levels=rng.normal(-3, 0.7, count),
        sds=[(1.0, 0.2), (1.0, 0), (0, 0), (1.0, 0)][kind],
        dropout=kind == 3,
    )
    if kind == 3:
        model = "y ~ time * latent + (1 | id)", "Surv(exit, status) ~ strata(latent) - value(y)"
        return jm.joint(*model, data, "time", baseline="weibull", classes=count, threads=1)
    if kind == 2:
        counts = data.assign(y=rng.poisson(np.exp(data.line / 4)))
        return jm.glmm("y ~ time * latent", counts, "poisson", classes=count, id="id", threads=1)
    return jm.glmm(f"y ~ time * latent + ({['time', '1'][kind]} | id)", data, classes=count, threads=1)


def best_of(fit, starts):
    study, request, bar = fit._kept.study, Request(seed=1), Progress()
    frozen = Model(fit._estimates.model.spec, fit._estimates.model.frozen)
    everyone = study.map(in_every_class, frozen.spec.classes)
    alike, solution = fit_model(frozen.given_class(0), everyone, request, bar)
    model, working = class_search._with_all_parameters(frozen, alike, solution.at.working, study)
    objective = class_search._objective(model, study, working, bar)
    search = class_search._Search(model, objective, request, working)
    fitter, rng = Fitter(objective, request), np.random.default_rng(0)
    ends = []
    for _ in range(starts // 2):
        search.start()
        try:
            end = fitter.climb(working + rng.normal(0, rng.uniform(0.1, 0.7), len(working)))
            ends.append(fitter.first(end.working, search.climber.scheme, objective.states))
        except jm.FitError:
            continue
    top = max([*ends, *(peak.at for peak in search.peaks)], key=lambda at: at.value)
    try:
        return Fitter(objective, request).fit(top.working).at.value
    except jm.FitError:
        return top.value


def main(count=100, first=0, starts=500):
    warnings.simplefilter("ignore")
    reached = 0
    for seed in range(first, first + count):
        fit = default_fit(seed)
        best, facts = best_of(fit, starts), fit._estimates.counts["classes"]
        reached += fit.llf > best - SAME
        print(f"{seed} {best:.3f} {fit.llf - best:+.3f} {facts['reached']} of {facts['starts']}", flush=True)
    print(f"The default reached the best of {starts} starts in {reached} of {count}.")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
