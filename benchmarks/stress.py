"""python -m benchmarks.stress [COUNT [FIRST]]: random hard models, each of which must end well.

A good end is a certified fit, or an error or warning of ours. Some of the fits are also checked
against the brute-force likelihood.
"""

import sys
import time
import traceback
import warnings
from collections import Counter

import numpy as np
from scipy import special, stats

import jointmix as jm
from tests import brute, simulated

SLOW = 60.0


def choose(rng, *options):
    return options[rng.integers(len(options))]


def random_glmm(rng):
    sds = choose(rng, 0, 0.01, 0.3, 1, 1, 3, 8), choose(rng, 0, 0.01, 0.5, 0.5, 2)
    data = simulated.groups(
        choose(rng, 6, 20, 60, 200),
        choose(rng, 1, 2, 4, 8, 30),
        rng.integers(2**31),
        sds=sds,
        correlation=choose(rng, -1, 0, 0.5, 0.95),
    )
    eta, size = data.eta.to_numpy() + choose(rng, 0, 0, -3, 2), len(data)
    mean, share = np.exp(np.minimum(eta, 12)), special.expit(eta)
    responses = {
        "gaussian": lambda: (
            (eta + choose(rng, 1e-3, 0.3, 1, 10) * rng.normal(size=size)) * 10.0 ** rng.integers(-6, 7)
        ),
        "binomial": lambda: (rng.random(size) < share) * 1,
        "poisson": lambda: rng.poisson(mean),
        "negative_binomial": lambda: rng.poisson(
            mean * rng.gamma(theta := choose(rng, 0.3, 3, 100), 1 / theta, size)
        ),
        "gamma": lambda: (
            rng.gamma(shape := choose(rng, 0.5, 5, 500), mean / shape) * 10.0 ** rng.integers(-6, 7)
        ),
        "beta": lambda: np.clip(rng.beta(20 * share + 1e-3, 20 * (1 - share) + 1e-3), 1e-9, 1 - 1e-9),
        "ordinal": lambda: np.digitize(eta + rng.logistic(size=size), [-2, 0, 0.3, 3]),
        "student_t": lambda: eta + choose(rng, 0.1, 1) * rng.standard_t(choose(rng, 1.5, 4, 50), size),
    }
    family, options = choose(rng, "binomial", *responses), {}
    data = data.assign(y=responses[family](), top=data.g // 3, item=rng.integers(0, 8, size))
    if family == "binomial":
        options["link"] = choose(rng, "logit", "logit", "probit", "cloglog")
    elif family in ("poisson", "negative_binomial") and rng.random() < 0.3:
        options["zero_inflation"], data["y"] = "~ 1", data.y * (rng.random(size) > choose(rng, 0, 0.3))
    elif family == "gaussian":
        options["reml"] = bool(rng.random() < 0.4)
    data = data.assign(
        t=(data.t + choose(rng, 0, 0, 100)) * 10.0 ** choose(rng, 0, 0, -5, 6),
        y=data.y.mask(rng.random(size) < choose(rng, 0, 0, 0.5)),
    )
    effects = choose(rng, "(1 | g)", "(1 | g)", "(t | g)", "(t || g)", "(1 | top/g)", "(1 | g) + (1 | item)")
    return jm.glmm, {"formula": f"y ~ t + x + {effects}", "data": data, "family": family, **options}


def random_joint(rng):
    late = rng.random() < 0.25
    data = simulated.cohort(
        choose(rng, 25, 60, 150, 400),
        rng.integers(2**31),
        markers=2,
        association=choose(rng, 0, 0.7, 0.7, -1, 2),
        shape=choose(rng, 0.4, 1, 1.3),
        level=choose(rng, -6, -3.6, -3.6, -2),
        sds=(choose(rng, 0, 0.05, 1, 1, 3), choose(rng, 0, 0.01, 0.25, 0.25, 0.6)),
        noise=choose(rng, 0.005, 0.5, 0.5, 3),
        visits=choose(rng, 2, 5, 15),
        latest_entry=3.0 * late,
        other_cause=choose(rng, 0, 0.03),
    )
    unit = 10.0 ** choose(rng, 0, 0, -3, 4)
    data = data.assign(**{name: data[name] * unit for name in ("time", "entry", "exit", "left", "right")})
    data["y1"] = (data.y1 * 10.0 ** choose(rng, 0, 0, -6, 6)).mask(
        rng.random(len(data)) < choose(rng, 0, 0, 0.6)
    )
    first = choose(
        rng, simulated.MARKER, simulated.MARKER, "y1 ~ time + (1 | id)", "y1 ~ ns(time, 2) + (time || id)"
    )
    others = choose(
        rng, [], [], [], ["y2 ~ time + (time | id)"], ["flag ~ time + (1 | id)"], ["count ~ time + (1 | id)"]
    )
    link = choose(
        rng,
        *["x + value(y1)"] * 3,
        "x",
        "strata(x)",
        "value(y1) + slope(y1)",
        "x * value(y1)",
        "area(y1)",
        "ranef(y1)",
    )
    ends = choose(
        rng,
        *[f"{'entry, ' * late}exit, status == {{}}"] * 4,
        "left, right, type='interval', entry=entry, status=status == {}",
    )
    event = {
        name: f"Surv({ends.format(code)}) ~ {link}"
        for code, name in choose(rng, *[[(1, "event")]] * 4, [(1, "a"), (2, "b")])
    }
    family = {
        name: kind
        for name, kind in (("flag", "binomial"), ("count", "poisson"))
        if others and others[0].startswith(name)
    }
    baseline = choose(
        rng, "spline", "spline", "weibull", "weibull", "bspline", "piecewise", "exponential", "gompertz"
    )
    return jm.joint, {
        "markers": [first, *others],
        "event": event,
        "data": data,
        "time": "time",
        "family": family,
        "baseline": baseline,
    }


def brute_force(arguments, fit):
    """The log-likelihood on a dense grid, for the models that are simple to write out; else None."""
    data, params = arguments["data"], dict(fit.params)
    if (
        arguments.get("link") == "logit"
        and arguments["formula"].endswith("+ x + (1 | g)")
        and np.isfinite(fit.params).all()
    ):

        def log_density(rows, b):
            eta = params["Intercept"] + params["t"] * rows.t.to_numpy() + params["x"] * rows.x.to_numpy() + b
            return special.log_expit(np.where(rows.y, eta, -eta))

        return brute.glmm_terms(data.dropna(), "g", fit.cov_re.to_numpy(), log_density, 0.002).sum()
    plain = arguments.get("markers") == [simulated.MARKER] and arguments["event"] == {
        "event": simulated.EVENT
    }
    if not (
        plain
        and arguments["baseline"] in ("exponential", "gompertz")
        and not fit.singular
        and np.isfinite(fit.params).all()
    ):
        return None
    total, cov, noise = 0.0, fit.cov_re.to_numpy(), params["dispersion: y1: sd"] ** 2
    for _, rows in data.groupby("id"):
        # The marker's normal posterior is the grid's distribution, since a precise marker makes it narrow.
        seen, exit = rows.dropna(subset="y1"), rows.exit.to_numpy()[:1]
        design = np.column_stack([np.ones(len(seen)), seen.time])
        residual, spread = (
            seen.y1.to_numpy() - brute.line(params, rows, np.zeros((1, 2)), seen.time.to_numpy())[0],
            design @ cov @ design.T + noise * np.eye(len(seen)),
        )
        gain, sds = np.linalg.solve(spread, design @ cov).T, np.sqrt(cov.diagonal())
        b, log_mass = brute.grid((cov - gain @ design @ cov) / np.outer(sds, sds), 0.1)
        b = b * sds + gain @ residual

        def log_hazard(t, rows=rows, b=b):
            level = (
                params["baseline: Intercept"]
                + params.get("baseline: time", 0) * t
                + params["event: x"] * rows.x.iloc[0]
            )
            return np.minimum(level + params["event: value(y1)"] * brute.line(params, rows, b, t), 600)

        total += (
            stats.multivariate_normal.logpdf(
                residual, cov=stats.Covariance.from_cholesky(np.linalg.cholesky(spread))
            )
            if len(seen)
            else 0
        )
        total += special.logsumexp(
            brute.log_survival([log_hazard], 0, exit[0])
            + (rows.status.iloc[0] == 1) * log_hazard(exit)[:, 0]
            + log_mass
        )
    return total


def run(seed):
    """How the case ended, in a few words; in capitals if badly."""
    rng = np.random.default_rng(seed)
    function, arguments = (random_glmm if seed % 2 else random_joint)(rng)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            fit = function(**arguments, threads=1)
            fit.summary()
        except (jm.DataError, jm.FormulaError, jm.FitError) as error:
            cause = " ".join(str(error).split()[:5]) if isinstance(error, jm.FitError) else "named"
            return f"{type(error).__name__}: {cause}"
        except Exception:
            return f"TRACEBACK {traceback.format_exc().splitlines()[-3:]}"
    if foreign := [one for one in caught if one.category not in (jm.DataWarning, jm.FitWarning)]:
        return f"FOREIGN WARNING {foreign[0].filename}:{foreign[0].lineno} {foreign[0].message}"
    if ours := [one for one in caught if one.category is jm.FitWarning]:
        return f"FitWarning: {' '.join(str(ours[0].message).split()[:5])}".partition("`")[0]
    coefficients = ~fit.tidy().part.isin(["random"]).to_numpy()
    if not (np.isfinite(fit.llf) and np.isfinite(fit.bse[coefficients]).all() and fit.converged):
        return "NAN WITHOUT A WARNING"
    if not fit.integration.ok:
        return (
            "Laplace, with a small estimated error"
            if fit.integration.method == "laplace"
            else "UNCERTIFIED WITHOUT A WARNING"
        )
    expected = brute_force(arguments, fit)
    if expected is None:
        return "certified"
    confirmed = abs(fit.llf - expected) <= 2 * fit.integration.llf_error + 1e-4
    return "certified, and confirmed by brute force" if confirmed else f"WRONG: {fit.llf} against {expected}"


def main(count=2000, first=0):
    endings, slowest = Counter(), 0.0
    for seed in range(first, first + count):
        began = time.perf_counter()
        ending = run(seed)
        took = time.perf_counter() - began
        endings[ending], slowest = endings[ending] + 1, max(slowest, took)
        if ending[:3].isupper() or ending.startswith("FitError") or took > SLOW / 10:
            print(f"seed {seed}, {took:.1f} s: {ending}", flush=True)
    for ending, times in endings.most_common():
        print(f"{times:5} {ending}")
    print(f"The slowest took {slowest:.1f} s.")
    return any(ending[:3].isupper() for ending in endings) or slowest > SLOW


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
