"""Intervals and false alarms when subjects differ in spread: `python -m benchmarks.location_scale`."""

import warnings

import numpy as np
import pandas as pd

import jointmix as jm

MEAN = "y ~ x + (1 | id)"
DISPERSION = "~ x + (1 | id)"
#: For each family: its typical log dispersion, and a draw from the predictor and the dispersion.
FAMILIES = {
    "gaussian": (-0.5, lambda rng, eta, sd: rng.normal(eta, sd)),
    "gamma": (1.5, lambda rng, eta, shape: rng.gamma(shape, np.exp(eta) / shape)),
    "negative_binomial": (
        1.0,
        lambda rng, eta, theta: rng.poisson(rng.gamma(theta, np.exp(eta + 1) / theta)),
    ),
}


def study(rng, family, n, spread=0.6, effect=0.3, trend=0.4):
    """Seven visits a subject. `x` has an `effect` on the mean and a `trend` in the log dispersion."""
    who, time = np.divmod(np.arange(7 * n), 7)
    first, second = rng.normal(size=(2, n))
    level = 0.7 * first
    own = spread * (first + 3**0.5 * second) / 2
    x = rng.normal(size=7 * n)
    typical, draw = FAMILIES[family]
    dispersion = np.exp(typical + trend * x + own[who])
    rate = 0.06 * np.exp(0.5 * level + 0.8 * own)
    death = rng.exponential(1 / rate)
    return pd.DataFrame(
        {
            "id": who,
            "time": time * 1.0,
            "x": x,
            "y": draw(rng, 1 + effect * x + level[who], dispersion),
            "dispersion": dispersion,
            "survival": np.exp(-2 * rate[who]),
            "exit": np.minimum(death, 6.5)[who],
            "died": death[who] < 6.5,
        }
    )


def covered(truth, table):
    return truth.between(table.ci_low.to_numpy(), table.ci_high.to_numpy()).mean()


def glmm_coverage(rng, family, n):
    data = study(rng, family, n)
    fit = jm.glmm(MEAN, data[data.time < 6], family, dispersion=DISPERSION, threads=1)
    known = data[data.time == 6]
    new = study(rng, family, 100).query("time == 0")
    return {
        "next value": covered(known.y, fit.predict(known, interval="observation")),
        "new subject": covered(new.y, fit.predict(new, "marginal", interval="observation")),
        "dispersion": covered(known.dispersion, fit.predict(known, part="dispersion", interval=True)),
    }


def joint_coverage(rng, family, n):
    """For new patients, from their visits up to time 3."""
    data = study(rng, family, n, effect=0, trend=0).query("time < exit")
    fit = jm.joint(
        "y ~ time + (1 | id)",
        "Surv(exit, died) ~ value(y) + dispersion(y)",
        data,
        "time",
        family=family,
        dispersion="~ 1 + (1 | id)",
        baseline="exponential",
        threads=1,
    )
    new = study(rng, family, 100, effect=0, trend=0).query("exit > 3")
    later = new[new.time == 5]
    when = {"newdata": new, "landmark": 3, "horizon": 2, "threads": 1}
    return {
        "next value": covered(later.y, fit.predict_marker(**when, interval="observation")),
        "dispersion": covered(later.dispersion, fit.predict_marker(**when, part="dispersion")),
        "survival": covered(later.survival, fit.predict_survival(**when)),
    }


def flags(rng, family, n, spread, dispersion):
    data = study(rng, family, n, spread, trend=0)
    table = jm.glmm(MEAN, data, family, dispersion=dispersion, threads=1).check_model().set_index("check")
    return {"any": table.flagged.any(), **table.flagged.filter(like="dispersion")}


def report(measure, replicates, *arguments):
    rng = np.random.default_rng(0)
    shares = pd.DataFrame([measure(rng, *arguments) for _ in range(replicates)]).mean()
    print(measure.__name__, *arguments, f"({replicates} studies):", shares.round(3).to_dict(), flush=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    report(glmm_coverage, 100, "gaussian", 25)
    for name in FAMILIES:
        report(glmm_coverage, 30, name, 100)
    for name in ("gaussian", "gamma"):
        report(joint_coverage, 20, name, 300)
    report(flags, 500, "gaussian", 100, 0, None)
    report(flags, 300, "gaussian", 100, 0.4, "~ 1 + (1 | id)")
    report(flags, 100, "gaussian", 100, 0.4, None)
