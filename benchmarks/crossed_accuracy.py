"""Default fits of small crossed designs against importance sampling: true errors beside reported ones.

python -m benchmarks.crossed_accuracy [COUNT [FIRST]]
"""

import sys
import warnings

import numpy as np
import pandas as pd

import jointmix as jm
from benchmarks.crossed_designs import FORMULA, small_design
from benchmarks.crossed_integral import CrossedIntegral

NAMES = ["Intercept", "x", "sd(a: Intercept)", "sd(b: Intercept)"]
# The step of a difference of exact scores, in standard errors.
STEP = 0.1


def quiet_fit(data, family, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return jm.glmm(FORMULA, data=data, family=family, **options)


def errors(seed):
    data, family = small_design(seed)
    fit, laplace = quiet_fit(data, family), quiet_fit(data, family, integration="laplace")
    estimates, bse = fit.params[NAMES].to_numpy(), fit.bse[NAMES].to_numpy()
    if np.isnan(bse[:2]).any() or not fit.converged:
        return {"family": family}
    # An SD of zero has no standard error, and its score is zero.
    free = np.flatnonzero(np.isfinite(bse) & (np.abs(estimates) > 1e-3))
    integral = CrossedIntegral(data, family)
    exact = integral.at(estimates, 8192, 8)
    steps = STEP * np.diag(np.nan_to_num(bse))[free]
    scores = [
        [integral.at(estimates + side * step, 4096, 2).score.mean(0) for side in (-1, 1)] for step in steps
    ]
    information = np.array([(below - above)[free] for below, above in scores]) / (2 * STEP * bse[free, None])
    cov = np.linalg.inv((information + information.T) / 2)
    true_bse = np.sqrt(cov.diagonal())
    shifts = exact.score[:, free] @ cov / true_bse
    worst = np.abs(shifts.mean(0)).argmax()
    return {
        "family": family,
        "shift": abs(shifts[:, worst].mean()),
        "shift_noise": shifts[:, worst].std(ddof=1) / np.sqrt(len(shifts)),
        "reported_shift": fit.integration.max_shift,
        "llf": abs(exact.llf.mean() - fit.llf),
        "llf_noise": exact.llf.std(ddof=1) / np.sqrt(len(exact.llf)),
        "reported_llf": fit.integration.llf_error,
        "se": np.abs(bse[free] / true_bse - 1).max(),
        "reported_se": fit.integration.se_change,
        "laplace": np.abs(
            (laplace.params[NAMES].to_numpy() - estimates)[free] / true_bse - shifts.mean(0)
        ).max(),
        "ok": fit.integration.ok,
    }


def main(count=200, first=0):
    table = pd.DataFrame([errors(seed) for seed in range(first, first + count)], range(first, first + count))
    print(f"Without a finite maximum: {table['shift'].isna().sum()}")
    table = table.dropna(subset="shift")
    print(table[["shift", "laplace", "llf", "se"]].quantile([0.5, 0.95, 1]).round(4))
    print(
        f"Within 0.05 SE: {(table['shift'] < 0.05).mean():.1%}; Laplace {(table.laplace < 0.05).mean():.1%}"
    )
    print(f"Certified: {table.ok.mean():.1%}")
    for name in ("shift", "llf"):
        # The reference has sampling error of its own, of which three standard errors are allowed.
        below = [
            table[f"reported_{name}"] < (table[name] - many * table[f"{name}_noise"]) / 2 for many in (0, 3)
        ]
        print(f"{name} reported below half: {below[0].sum()}; beyond the reference's noise: {below[1].sum()}")
    return table


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
