"""How often 95% intervals of predictions and of their scores cover: `python -m benchmarks.coverage`."""

import itertools
import warnings

import numpy as np
import pandas as pd

import jointmix as jm

MEASURES = ("auc", "brier", "observed_expected")
WINDOW = {"landmark": 0, "horizon": 1}


def scores(rng, n, effect, rate, reach):
    """Of the true risks, when the censoring lets a share `reach` be followed to the horizon."""
    hazard = rate * np.exp(effect * rng.normal(size=n))
    time = rng.exponential(1 / hazard)
    censoring = rng.uniform(0, 1 / (1 - reach + 1e-9), n)
    table = jm.evaluate_risks(-np.expm1(-hazard), np.minimum(time, censoring), time <= censoring, **WINDOW)
    return table.iloc[0]


def score_coverage(replicates=40):
    """By the number of controls: how often there is an interval, and how often it then covers."""
    rng, rows = np.random.default_rng(0), []
    for effect, rate in itertools.product((0.5, 1, 1.6), (0.1, 0.4, 1.2)):
        truth = scores(rng, 400_000, effect, rate, 1)
        for n, reach, _ in itertools.product((60, 300, 1200), (0.01, 0.03, 0.1, 0.3, 1), range(replicates)):
            found = scores(rng, n, effect, rate, reach)
            row = {"controls": found.n_controls}
            for name in MEASURES:
                low, high = found[f"{name}_low"], found[f"{name}_high"]
                row[name] = np.nan if np.isnan(low) else float(low <= truth[name] <= high)
            rows.append(row)
    table = pd.DataFrame(rows)
    groups = pd.cut(table.pop("controls"), [0, 10, 20, 30, 50, np.inf], right=False)
    return table.groupby(groups, observed=True).agg(["count", "mean"])


def patients(rng, n):
    """Yearly visits while alive; and for those alive at time 2, their true values at time 4."""
    level, slope = rng.normal(size=n), rng.normal(0.2, 0.3, n)
    rate, trend = 0.06 * np.exp(0.8 * level), 0.8 * slope
    with np.errstate(invalid="ignore"):
        death = np.nan_to_num(np.log1p(trend * rng.exponential(size=n) / rate) / trend, nan=np.inf)
    who, time = np.nonzero(np.arange(5) < death[:, None])
    visits = pd.DataFrame(
        {
            "id": who,
            "time": time * 1.0,
            "y": level[who] + slope[who] * time + rng.normal(0, 0.5, len(who)),
            "exit": np.minimum(death, 6)[who],
            "died": death[who] < 6,
        }
    )
    mean = level + 4 * slope
    truth = pd.DataFrame(
        {
            "survival": np.exp(-rate * (np.exp(4 * trend) - np.exp(2 * trend)) / trend),
            "hazard": np.where(death > 4, rate * np.exp(4 * trend), np.nan),
            "marker": mean,
            "next value": mean + rng.normal(0, 0.5, n),
        }
    )
    return visits, truth[death > 2]


def patient_coverage(n, replicates=100):
    """Of new patients' own values, from fits to `n` others."""
    rng, rows = np.random.default_rng(n), []
    for _ in range(replicates):
        model = ("y ~ time + (time | id)", "Surv(exit, died) ~ 1", patients(rng, n)[0], "time")
        fit = jm.joint(*model, baseline="weibull", threads=1)
        visits, truth = patients(rng, 100)
        when = {"newdata": visits[visits.id.isin(truth.index)], "landmark": 2, "times": 4, "threads": 1}
        tables = {name: getattr(fit, f"predict_{name}")(**when) for name in ("survival", "hazard", "marker")}
        tables["next value"] = fit.predict_marker(**when, interval="observation")
        rows.append(
            {
                name: truth[name]
                .between(*table[["ci_low", "ci_high"]].to_numpy().T)[truth[name].notna()]
                .mean()
                for name, table in tables.items()
            }
        )
    return pd.DataFrame(rows).mean()


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print(score_coverage().round(3))
    print(pd.DataFrame({f"{n} subjects": patient_coverage(n) for n in (50, 300)}).round(3))
