"""python -m benchmarks.studies [REPLICATES [WORD]]: bias, coverage and false alarms in seeded simulations."""

import sys
import warnings

import numpy as np
import pandas as pd

import jointmix as jm
from benchmarks.crossed_designs import FORMULA, NAMES, crossed_data
from tests import simulated

BINARY = "y ~ t + x + (1 | g)"


def joint(event=simulated.EVENT, **options):
    return lambda data: jm.joint(simulated.MARKER, event, data, "time", baseline="weibull", **options)


def crossed(family, truth):
    return (
        lambda seed: crossed_data(np.random.default_rng(seed), family, 100, 60, 3, truth),
        dict(zip(NAMES, truth, strict=True)),
        {
            "jointmix": lambda data: jm.glmm(FORMULA, data, family),
            "Laplace": lambda data: jm.glmm(FORMULA, data, family, integration="laplace"),
        },
    )


STUDIES = {
    "Joint model, 300 subjects": (
        lambda seed: simulated.cohort(300, seed, visits=5, noise=0.8),
        simulated.TRUTH,
        {"jointmix": joint(), "two-stage": joint(method="two-stage")},
    ),
    "Binary GLMM, 300 groups of 3, SD 2": (
        lambda seed: simulated.groups(300, 3, seed, sds=(2.0, 0)),
        {"Intercept": -0.3, "t": 0.5, "x": 0.4, "sd(Intercept)": 2.0},
        {
            "jointmix": lambda data: jm.glmm(BINARY, data, "binomial"),
            "Laplace": lambda data: jm.glmm(BINARY, data, "binomial", integration="laplace"),
        },
    ),
    "Crossed binary, 100 by 60 levels, 300 rows": crossed("binomial", (-0.3, 0.7, 1.5, 1.0)),
    "Crossed sparse counts, 100 by 60 levels, 300 rows": crossed("poisson", (-1.5, 0.4, 1.0, 0.7)),
    "Entry up to year 6 of 10, 500 born": (
        lambda seed: simulated.cohort(500, seed, latest_entry=6),
        simulated.TRUTH,
        {
            kind: joint("Surv(entry, exit, status) ~ x + value(y1)", delayed_entry=kind)
            for kind in ("marginal", "conditional")
        },
    ),
}


def study(make, truth, methods, replicates):
    truth, rows, failed, flagged = (
        pd.Series(truth),
        {name: [] for name in methods},
        dict.fromkeys(methods, 0),
        0,
    )
    for seed in range(replicates):
        data = make(seed)
        for place, (name, method) in enumerate(methods.items()):
            try:
                fit = method(data)
            except (jm.FitError, jm.FitWarning):
                failed[name] += 1
                continue
            limits = fit.conf_int().loc[truth.index]
            rows[name].append([fit.params[truth.index] - truth, (limits[0] < truth) & (truth < limits[1])])
            flagged += place == 0 and fit.check_model().flagged.any()
    print(
        f"| Parameter | Truth | {' | '.join(f'{name}: bias | coverage' for name in methods)} "
        f"|\n|---|---|{'---|---|' * len(methods)}"
    )
    means = {name: np.mean(np.array(found, dtype=float), axis=0) for name, found in rows.items()}
    for index, (term, value) in enumerate(truth.items()):
        print(
            f"| `{term}` | {value:g} | "
            f"{' | '.join(f'{mean[0, index]:+.3f} | {mean[1, index]:.1%}' for mean in means.values())} |"
        )
    print(
        f"\nFits that failed or warned: {failed}. `check_model` flagged {flagged} of {replicates}.\n",
        flush=True,
    )


if __name__ == "__main__":
    warnings.simplefilter("error", jm.FitWarning)
    for title, design in STUDIES.items():
        if sys.argv[2:] and sys.argv[2] not in title:
            continue
        print(f"{title}\n")
        study(*design, int(sys.argv[1]) if sys.argv[1:] else 1000)
