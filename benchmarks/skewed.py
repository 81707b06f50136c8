"""python -m benchmarks.skewed [REPLICATES]: a link's coefficient when the random effects are not normal.

The random intercept is a centred log-normal, and the hazard depends on the marker's value.
"""

import sys
import warnings

import numpy as np
import pandas as pd

import jointmix as jm

TRUTH = {"y: time": 0.2, "event: x": 0.4, "event: value(y)": 0.7}
EVENT = "Surv(exit, status) ~ x + value(y)"
NOISE, END = 1.5, 8.0


def cohort(seed, n=300):
    """Three noisy visits, so that what is assumed of the effects matters."""
    rng = np.random.default_rng([22, seed])
    slope, of_x, link = TRUTH.values()
    x = rng.integers(2, size=n)
    own = np.exp(0.8 * rng.standard_normal(n)) - np.exp(0.32)
    rate = np.exp(-3 + of_x * x + link * own)
    death = np.log1p(link * slope * rng.exponential(size=n) / rate) / (link * slope)
    subjects = pd.DataFrame({"id": range(n), "x": x, "exit": np.minimum(death, END), "status": death < END})
    data = subjects.loc[subjects.index.repeat(3)].assign(time=np.tile([0.0, 1.5, 3.0], n))
    data["y"] = own[data.id] + slope * data.time + NOISE * rng.standard_normal(len(data))
    return data[data.time < data.exit]


def main(replicates=500):
    warnings.simplefilter("ignore")
    models = {
        "normal": ("y ~ time + (1 | id)", {}),
        "two classes": ("y ~ time + latent + (1 | id)", {"classes": 2}),
    }
    truth = pd.Series(TRUTH)
    print(f"| Model | {' | '.join(f'`{name}`: bias | coverage' for name in TRUTH)} | No interval |")
    for name, (marker, options) in models.items():
        errors, covered = [], []
        for seed in range(replicates):
            try:
                fit = jm.joint(marker, EVENT, cohort(seed), "time", baseline="weibull", threads=1, **options)
            except jm.FitError:
                continue
            limits = fit.conf_int().loc[truth.index]
            if limits.notna().all(axis=None):
                errors.append(fit.params[truth.index] - truth)
                covered.append((limits[0] < truth) & (truth < limits[1]))
        pairs = zip(np.mean(errors, axis=0), np.mean(covered, axis=0), strict=True)
        cells = " | ".join(f"{bias:+.3f} | {share:.1%}" for bias, share in pairs)
        print(f"| {name} | {cells} | {replicates - len(errors)} |", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
