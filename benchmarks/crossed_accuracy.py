"""python -m benchmarks.crossed_accuracy [COUNT [FIRST]]: true errors of crossed fits beside reported ones.

The true shift is the Newton step of the exact score, which importance sampling gives.
"""

import sys
import warnings

import pandas as pd

import jointmix as jm
from benchmarks.crossed_designs import FORMULA, NAMES, small_design
from benchmarks.crossed_integral import CrossedIntegral

REPLICATES = 8
# An error below this is the optimiser's, not the integral's.
NEGLIGIBLE = 1e-4


def quiet_fit(data, family, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return jm.glmm(FORMULA, data=data, family=family, **options)


def errors(seed):
    data, family = small_design(seed)
    fit = quiet_fit(data, family)
    if fit.bse[NAMES[:2]].isna().any() or not fit.converged:
        return {}
    # An SD of zero has no standard error, and its score is zero.
    free = fit.bse[NAMES].dropna().index
    exact = CrossedIntegral(data, family).at(fit.params[NAMES].to_numpy(), 4096, REPLICATES)
    shifts = pd.DataFrame(exact.score, columns=NAMES)[free] @ fit.cov_params().loc[free, free] / fit.bse[free]
    worst = shifts[shifts.mean().abs().idxmax()]
    laplace = (quiet_fit(data, family, integration="laplace").params - fit.params)[free] / fit.bse[free]
    return {
        "shift": abs(worst.mean()),
        "shift_noise": worst.sem(),
        "reported_shift": fit.integration.max_shift,
        "llf": abs(exact.llf.mean() - fit.llf),
        "llf_noise": pd.Series(exact.llf).sem(),
        "reported_llf": fit.integration.llf_error,
        "laplace": (laplace - shifts.mean()).abs().max(),
        "ok": fit.integration.ok,
    }


def main(count=200, first=0):
    seeds = range(first, first + count)
    table = pd.DataFrame(map(errors, seeds), seeds).dropna()
    print(f"{len(table)} of {count} have a finite maximum, and {table.ok.sum()} are certified.")
    print(table[["shift", "laplace", "llf"]].quantile([0.5, 0.95, 1]).round(4))
    print(f"Within 0.05 SE: {(table['shift'] < 0.05).sum()}; under Laplace {(table.laplace < 0.05).sum()}.")
    for name in ("shift", "llf"):
        beyond = table[name] - 2 * table[f"reported_{name}"] - NEGLIGIBLE
        clear = beyond > 3 * table[f"{name}_noise"]
        print(
            f"{name} over twice the reported: {(beyond > 0).sum()}; by over 3 SEs of sampling: {clear.sum()}."
        )
    return table


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
