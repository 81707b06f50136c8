"""python -m benchmarks.curves [REPLICATES [WORD]]: the bias and coverage of the figures' intervals.

A confounder `z` raises the chance of treatment, the marker and the hazards. The treatment acts only through
the marker's slope. The truths come by quadrature, without jointmix.
"""

import sys
import warnings
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import integrate, special

import jointmix as jm

MARKER = "y ~ time + time:trt + z + (time | id)"
LEVEL, LINK, SDS, NOISE = -2.6, 0.6, (0.8, 0.2), 0.5
TIME, END, VALUE = 5.0, 8.0, 1.5
LIMITS = ["ci_low", "ci_high"]
#: The confounder's values and their shares. With so few, `standardise` is quick.
CONFOUNDER = np.linspace(-2, 2, 5), np.array([0.1, 0.2, 0.4, 0.2, 0.1])


class Design(NamedTuple):
    subjects: int = 300
    #: Of the treatment, on the marker's slope.
    effect: float = -0.2
    baseline: str = "spline"
    terms: str = "trt + z + value(y)"
    #: The hazard of a second cause, and the coefficient of z squared in that of the first.
    other: float = 0.0
    bend: float = 0.0
    centres: int = 1
    centre_sd: float = 0.0


DESIGNS = {
    "Joint model": Design(),
    "No effect": Design(effect=0.0),
    "Cox baseline": Design(baseline="cox"),
    "Competing risks": Design(baseline="weibull", other=0.06),
    "60 subjects": Design(subjects=60, baseline="weibull"),
    "Splines": Design(baseline="weibull", terms="trt + bs(z, df=3) + ns(value(y), 3)", bend=0.15),
    "8 centres": Design(320, baseline="weibull", centres=8, centre_sd=0.4),
}


def subjects(design, trt, z, first, second, centre):
    """The marker's line, the first hazard at time zero, and the second."""
    intercept, slope = 0.3 * z + SDS[0] * first, 0.15 + design.effect * trt + SDS[1] * second
    rate = np.exp(LEVEL + 0.4 * z + design.bend * z**2 + LINK * intercept + design.centre_sd * centre)
    return intercept, slope, rate, design.other * np.exp(0.3 * z)


def simulate(design, seed):
    rng, n = np.random.default_rng(seed), design.subjects
    z = rng.choice(CONFOUNDER[0], n, p=CONFOUNDER[1])
    first, second = rng.standard_normal((2, n))
    trt, centre = (rng.random(n) < special.expit(z)) * 1, np.arange(n) % design.centres
    frailty = rng.standard_normal(design.centres)[centre]
    intercept, slope, rate, other = subjects(design, trt, z, first, second, frailty)
    with np.errstate(divide="ignore"):
        death = np.log1p(np.maximum(LINK * slope * rng.exponential(size=n) / rate, -1)) / (LINK * slope)
        ends = np.array([np.minimum(rng.uniform(2, 20, n), END), death, rng.exponential(size=n) / other])
    who, time = np.nonzero(np.arange(END) < ends.min(axis=0)[:, None])
    table = pd.DataFrame({"id": np.arange(n), "trt": trt, "z": z, "centre": centre})
    table = table.assign(exit=ends.min(axis=0), status=ends.argmin(axis=0)).iloc[who]
    y = intercept[who] + slope[who] * time + NOISE * rng.standard_normal(len(who))
    return table.assign(time=time * 1.0, y=y).reset_index(drop=True)


def true_arm(design, trt):
    """At `TIME`: the first cause's risk, the restricted mean, and the mean marker of that arm's survivors."""
    rules = [CONFOUNDER, *map(special.roots_hermitenorm, (21, 15, 9))]
    nodes, weights = (np.array(np.meshgrid(*part)).reshape(4, -1) for part in zip(*rules, strict=True))
    weights = weights.prod(axis=0) / weights.prod(axis=0).sum()
    intercept, slope, rate, other = subjects(design, trt, *nodes)
    grid = np.linspace(0, TIME, 201)
    alive = np.exp(-grid[:, None] * (rate * special.exprel(LINK * slope * grid[:, None]) + other))
    of_other = integrate.simpson(alive @ (weights * other), x=grid)
    survivors = weights * alive[-1] * special.expit((2 * trt - 1) * nodes[0])
    return (
        1 - alive[-1] @ weights - of_other,
        integrate.simpson(alive @ weights, x=grid),
        np.average(intercept + slope * TIME, weights=survivors),
    )


def truths(design):
    (risk, area, _), (treated, treated_area, marker) = (true_arm(design, trt) for trt in (0, 1))
    return {
        "risk, untreated": risk,
        "risk, treated": treated,
        "risk difference": treated - risk,
        "log risk ratio": np.log(treated / risk),
        "RMST difference": treated_area - area,
        "survivors' mean": marker,
        "log baseline": LEVEL,
        "log cumulative baseline": LEVEL + np.log(TIME),
        "log HR, z": 0.4 * VALUE + design.bend * VALUE**2,
        "log HR, marker": LINK * VALUE,
    }


def estimates(design, data):
    """Each with its limits."""
    terms = design.terms + " + (1 | centre)" * (design.centres > 1)
    events = {"death": f"Surv(exit, status == 1) ~ {terms}"}
    if design.other:
        events["other"] = "Surv(exit, status == 2) ~ trt + z"
    fit = jm.joint(MARKER, events, data, "time", baseline=design.baseline, threads=1)
    risks = fit.standardise("trt", [TIME], kind="risk")
    curves = risks.curves.query("event == 'death'")[["risk", *LIMITS]].to_numpy()
    contrasts = risks.contrasts.query("event == 'death'")[["estimate", *LIMITS]].to_numpy()
    survivors = fit.trajectories("trt", times=[TIME], among="survivors").query("trt == 1")
    found = {
        "risk, untreated": curves[0],
        "risk, treated": curves[1],
        "risk difference": contrasts[0],
        "log risk ratio": np.log(contrasts[1]),
        "RMST difference": fit.standardise("trt", [TIME]).contrasts.iloc[2][["estimate", *LIMITS]],
        "survivors' mean": survivors.iloc[0][["mean", *LIMITS]],
    }
    if design.bend:
        for name, label in (("z", "z"), ("y", "marker")):
            ratios = fit.hazard_ratios(name, [VALUE], reference=0)
            found[f"log HR, {label}"] = np.log(ratios[["hazard_ratio", *LIMITS]].iloc[0])
    else:
        logs = np.log(fit.baseline_hazard([TIME]).select_dtypes("number").iloc[0])
        if design.baseline != "cox":
            found["log baseline"] = logs[["hazard", *LIMITS]]
        found["log cumulative baseline"] = logs[["cumulative_hazard", "cumulative_low", "cumulative_high"]]
    return {name: np.array(one, dtype=float) for name, one in found.items()}


def study(title, design, replicates):
    """Fits that warn are kept, and an interval that is missing counts as a miss."""
    found, warned = [], 0
    for seed in range(replicates):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", jm.FitWarning)
            found.append(estimates(design, simulate(design, seed)))
        warned += any(issubclass(one.category, jm.FitWarning) for one in caught)
    truth = truths(design)
    for name in found[0]:
        value, low, high = np.array([one[name] for one in found]).T
        covered = np.mean((low <= truth[name]) & (truth[name] <= high))
        numbers = (truth[name], value.mean() - truth[name], value.std(ddof=1))
        cells = [title, f"{replicates} ({warned})", name, *(f"{one:.3f}" for one in numbers)]
        print("|", " | ".join(cells), f"| {100 * covered:.1f} |", flush=True)


def main(replicates="200", word=""):
    print("| Design | Replicates (warned) | Estimand | Truth | Bias | SD | Coverage, % |")
    print("|---" * 7 + "|")
    for title, design in DESIGNS.items():
        if word in title:
            study(title, design, int(replicates))


if __name__ == "__main__":
    main(*sys.argv[1:])
