"""python -m benchmarks.sweep [SIZE ...] [WORD ...]: each feature on awkward data, to find slow corners."""

import subprocess
import sys
import tempfile
import time
import warnings
from functools import partial
from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd

import jointmix as jm
from benchmarks import class_jobs
from benchmarks.residual_jobs import MMRM, trial
from benchmarks.response_jobs import amounts
from tests import histories, simulated

MANY = " + ".join(f"v{k}" for k in range(50))


def with_covariates(data, key):
    values = np.random.default_rng(0).normal(size=(data[key].max() + 1, 50))[data[key]]
    return data.join(pd.DataFrame(values, columns=[f"v{k}" for k in range(50)], index=data.index))


def uneven(n):
    """A few groups hold most of the rows."""
    data, rng = simulated.groups(n), np.random.default_rng(0)
    g = (n * rng.random(len(data)) ** 6).astype(int)
    return data.assign(g=g, y=rng.logistic(size=len(g)) < data.x / 2 + rng.normal(size=n)[g])


def clustered(n):
    data, rng = simulated.groups(n), np.random.default_rng(0)
    top, item = data.g // 20, rng.integers(0, 50, len(data))
    eta = data.eta + rng.normal(size=n)[top] / 2 + rng.normal(size=50)[item] / 2
    return data.assign(
        top=top, item=item, y=rng.logistic(size=len(eta)) < eta, normal=eta + rng.normal(size=len(eta))
    )


def joint(markers=simulated.MARKER, event=simulated.EVENT, **options):
    return lambda data: jm.joint(markers, event, data, "time", threads=1, **options)


def glmm(formula, family="binomial", **options):
    return lambda data: jm.glmm(formula, data, family, threads=1, **options)


def late(n):
    return simulated.cohort(n, latest_entry=3, other_cause=0.03)


def with_costs(n):
    data, rng = simulated.cohort(n), np.random.default_rng(1)
    return data.assign(
        cost=np.exp(data.y1) * (rng.logistic(size=len(data)) < 0.5 + rng.normal(size=n + 1)[data.id])
    )


def with_series(n, **options):
    """A marker whose noise carries over from one visit to the next."""
    data = simulated.cohort(n, **options)
    noise = pd.Series(np.random.default_rng(1).normal(size=len(data)), data.index)
    return data.assign(y1=data.y1 + noise.ewm(alpha=0.4).mean() * 2)


def in_centres(n):
    data = trial(n)
    centre = pd.factorize(data.id)[0] // 20
    return data.assign(centre=centre, y=data.y + np.random.default_rng(0).normal(size=n)[centre] / 2)


def with_history(function, event, **options):
    """Fits a pair of visits and start/stop rows."""

    def fit(tables):
        visits, rows = tables
        if function is jm.survival:
            return jm.survival(event, rows, "id", threads=1, **options)
        return jm.joint(histories.MARKER, event, visits, "time", event_data=rows, threads=1, **options)

    return fit


def after_a_history(kind):
    def predict(fit, tables, folder):
        visits, rows = (table[table.id < 100] for table in tables)
        method = getattr(fit, f"predict_{kind}")
        return method(visits, 2, [4, 6, 8], event_data=rows, interval=None, threads=1)

    return {
        f"predict_{kind}, 100 subjects": predict,
        "check_model": AFTER_A_FIT["check_model"],
        "simulate": AFTER_A_FIT["simulate"],
    }


def weibull(y, eta, shape):
    scaled = shape * (np.log(y) - eta)
    return np.log(shape / y) + scaled - np.exp(scaled)


#: For the responses whose distribution functions are dear.
AFTER_A_FIT = {
    "check_model": lambda fit, data, folder: fit.check_model(),
    "marginal means of all rows": lambda fit, data, folder: fit.predict(data, "marginal"),
    "next value of 1,000 rows": lambda fit, data, folder: fit.predict(data[:1000], interval="observation"),
    "simulate": lambda fit, data, folder: fit.simulate(),
}
AFTER_SERIES = {
    "anova": lambda fit, data, folder: fit.anova(),
    "normalised residuals": lambda fit, data, folder: fit.residuals("normalised"),
    "check_model": AFTER_A_FIT["check_model"],
    "simulate": AFTER_A_FIT["simulate"],
}
ADMISSIONS = {"event": histories.RECURRENT, "recurrent": "admission", "clock": {"admission": "reset"}}
STATES = {"event": histories.MOVES, "state": "during", "clock": {"ill -> dead": "reset"}}
admissions = partial(histories.recurrent_study, link=0.5, stay=0.1)
illnesses = partial(histories.illness_study, link=0.5, recovery=0.3)
FITS = {
    "joint": (simulated.cohort, joint()),
    "joint, text ids, shuffled": (
        lambda n: simulated.cohort(n).assign(id=lambda d: "P" + d.id.astype(str)).sample(frac=1),
        joint(),
    ),
    "joint, 500 visits, a tenth of the subjects": (
        lambda n: simulated.cohort(n // 10 + 30, visits=500),
        joint(),
    ),
    "joint, 50 covariates": (
        lambda n: with_covariates(simulated.cohort(n), "id"),
        joint(event=f"Surv(exit, status) ~ {MANY}"),
    ),
    "joint, spline trajectory": (simulated.cohort, joint("y1 ~ ns(time, 3) + (ns(time, 2) | id)")),
    "joint, slope and area": (
        simulated.cohort,
        joint(event="Surv(exit, status) ~ value(y1) + slope(y1) + area(y1)"),
    ),
    "joint, binary marker too": (
        simulated.cohort,
        joint(
            [simulated.MARKER, "flag ~ time + (1 | id)"],
            f"{simulated.EVENT} - value(flag)",
            family={"flag": "binomial"},
        ),
    ),
    "joint, late entry, two causes": (
        late,
        joint(
            event={name: f"Surv(entry, exit, status == {code}) ~ x" for code, name in ((1, "a"), (2, "b"))}
        ),
    ),
    "joint, location-scale": (
        simulated.variable_cohort,
        joint(event=f"{simulated.EVENT} + dispersion(y1)", dispersion="~ 1 + (1 | id)"),
    ),
    "joint, censored marker": (
        simulated.cohort,
        joint(f"censored(y1, lower=0) ~{simulated.MARKER.partition('~')[2]}"),
    ),
    "joint, two-part marker": (
        with_costs,
        joint(
            "cost ~ time + (1 | id)",
            "Surv(exit, status) ~ value(cost) + zero(cost)",
            family="lognormal",
            hurdle="~ time + (1 | id)",
        ),
    ),
    "joint, a table a marker": (
        lambda n: {"y1": simulated.cohort(n), "count": simulated.cohort(n).iloc[::2]},
        joint([simulated.MARKER, "log1p(count) ~ time + (1 | id)"], f"{simulated.EVENT} + value(count)"),
    ),
    "joint, spline of a link": (simulated.cohort, joint(event="Surv(exit, status) ~ x + ns(value(y1), 3)")),
    "joint, 30 centres": (
        partial(simulated.in_centres, n_centres=30),
        joint(f"{simulated.MARKER} + (1 | centre)", f"{simulated.EVENT} + (1 | centre)"),
    ),
    "histories, recurrent with a shared frailty": (admissions, with_history(jm.survival, **ADMISSIONS)),
    "histories, four moves": (illnesses, with_history(jm.survival, **STATES)),
    "histories, joint, recurrent": (admissions, with_history(jm.joint, **ADMISSIONS)),
    "histories, joint, four moves": (illnesses, with_history(jm.joint, **STATES)),
    "GLMM, tweedie": (amounts, glmm("claims ~ t + x + (1 | g)", "tweedie")),
    "GLMM, beta-binomial": (
        amounts,
        glmm("cbind(successes, 10 - successes) ~ t + x + (1 | g)", "beta_binomial"),
    ),
    "GLMM, censored gamma": (amounts, glmm("censored(positive, lower=0.5) ~ t + x + (1 | g)", "gamma")),
    "GLMM, random extra zeros": (
        lambda n: amounts(n).assign(count=lambda d: d["count"] * (d.cost > 0)),
        glmm("count ~ t + x + (1 | g)", "negative_binomial", zero_inflation="~ t + (1 | g)"),
    ),
    "GLMM, a user's family": (
        amounts,
        lambda data: glmm("positive ~ t + x + (1 | g)", jm.Family("weibull", weibull))(data),
    ),
    "LMM, SD by row": (
        simulated.variable_cohort,
        glmm(simulated.MARKER, "gaussian", dispersion="~ x + time"),
    ),
    "GLMM, binary slope": (simulated.groups, glmm("y ~ t + x + (t | g)")),
    "GLMM, uneven groups": (uneven, glmm("y ~ t + x + (1 | g)")),
    "GLMM, 50 covariates": (
        lambda n: with_covariates(simulated.groups(n), "g"),
        glmm(f"y ~ t + {MANY} + (1 | g)"),
    ),
    "GLMM, nested": (clustered, glmm("y ~ t + x + (1 | top/g)")),
    "GLMM, crossed": (clustered, glmm("y ~ t + x + (1 | g) + (1 | item)")),
    "LMM, two classes": (class_jobs.subjects, glmm(class_jobs.MARKER, "gaussian", classes=2)),
    "GLMM, two classes": (class_jobs.subjects, glmm("sign ~ time * latent + (1 | id)", classes=2)),
    "joint, two classes": (
        class_jobs.subjects,
        joint(class_jobs.MARKER, "Surv(exit, status) ~ strata(latent) + value(y)", classes=2),
    ),
    "GLM, no random term": (simulated.groups, glmm("y ~ t + x")),
    "LMM, nested, REML": (clustered, glmm("normal ~ t + x + (1 | top/g)", "gaussian", reml=True)),
    "LMM, nested, Kenward-Roger": (
        clustered,
        glmm("normal ~ t + x + (1 | top/g)", "gaussian", df="kenward-roger"),
    ),
    "residuals, us": (trial, glmm(MMRM, "gaussian", residual="us(visit | id)")),
    "residuals, us, Kenward-Roger": (
        trial,
        glmm(MMRM, "gaussian", residual="us(visit | id)", df="kenward-roger"),
    ),
    "residuals, toeph, half the visits missing": (
        lambda n: trial(n).sample(frac=0.5, random_state=0),
        glmm(MMRM, "gaussian", residual="toeph(visit | id)", dispersion="~ arm"),
    ),
    "residuals, ar1h within centres": (
        in_centres,
        glmm(f"{MMRM} + (1 | centre)", "gaussian", residual="ar1h(visit | id)"),
    ),
    "residuals, car1 and a slope, Kenward-Roger": (
        trial,
        glmm("y ~ arm * time + (time | id)", "gaussian", residual="car1(time | id)", df="kenward-roger"),
    ),
    "residuals, car1, 200 visits, a tenth of the subjects": (
        lambda n: with_series(n // 10 + 30, visits=200),
        glmm(simulated.MARKER, "gaussian", residual="car1(time | id)"),
    ),
    "residuals, car1 in a joint model": (with_series, joint(residual="car1(time | id)")),
}
AFTER_A_JOINT_FIT = {
    "predict_survival, 3 times": lambda fit, data, folder: fit.predict_survival(
        data, 3, [5, 7, 9], threads=1
    ),
    "check_model": AFTER_A_FIT["check_model"],
    "simulate": AFTER_A_FIT["simulate"],
}
USES = {
    **dict.fromkeys(["joint, spline of a link", "joint, 30 centres"], AFTER_A_JOINT_FIT),
    "histories, joint, recurrent": after_a_history("events"),
    "histories, joint, four moves": after_a_history("states"),
    **dict.fromkeys(
        ["residuals, us, Kenward-Roger", "residuals, car1 and a slope, Kenward-Roger"], AFTER_SERIES
    ),
    "residuals, car1 in a joint model": AFTER_SERIES
    | {
        "predict_marker, 3 times": lambda fit, data, folder: fit.predict_marker(
            data, 3, [5, 7, 9], threads=1
        ),
    },
    **dict.fromkeys(
        ["GLMM, tweedie", "GLMM, beta-binomial", "GLMM, random extra zeros", "GLMM, a user's family"],
        AFTER_A_FIT,
    ),
    "joint": {
        "summary and ranef": lambda fit, data, folder: (fit.summary(), fit.ranef()),
        "residuals, three kinds": lambda fit, data, folder: [
            fit.residuals(kind) for kind in ("subject", "marginal", "quantile")
        ],
        "martingale residuals": lambda fit, data, folder: fit.residuals("martingale"),
        "check_model": lambda fit, data, folder: fit.check_model(),
        "check_integration": lambda fit, data, folder: fit.check_integration(),
        "compare_plugin": lambda fit, data, folder: fit.compare_plugin(),
        "simulate": lambda fit, data, folder: fit.simulate(),
        "predict_survival, 3 times": lambda fit, data, folder: fit.predict_survival(
            data, 3, [5, 7, 9], threads=1
        ),
        "evaluate": lambda fit, data, folder: fit.evaluate(data, 3, 4, threads=1),
        "trajectories by group": lambda fit, data, folder: fit.trajectories("x"),
        "survival by group": lambda fit, data, folder: fit.marginal_survival("x"),
        "standardise": lambda fit, data, folder: fit.standardise("x"),
        "baseline and hazard ratios": lambda fit, data, folder: (
            fit.baseline_hazard(),
            fit.hazard_ratios("y1"),
        ),
        "report": lambda fit, data, folder: fit.report(folder / "report.html"),
        "read CSV": lambda fit, data, folder: jm.read(folder / "data.csv"),
        "command line, CSV to summary": lambda fit, data, folder: subprocess.run(
            [
                sys.executable,
                "-m",
                "jointmix",
                "fit",
                "--markers",
                simulated.MARKER,
                "--event",
                simulated.EVENT,
                "--time",
                "time",
                "--data",
                folder / "data.csv",
                "--threads",
                "1",
            ],
            check=True,
            capture_output=True,
        ),
    },
    "joint, location-scale": {
        "predict_survival, 3 times": lambda fit, data, folder: fit.predict_survival(
            data, 3, [5, 7, 9], threads=1
        ),
        "check_model": lambda fit, data, folder: fit.check_model(),
    },
    "GLMM, binary slope": {
        "predict, three levels": lambda fit, data, folder: [
            fit.predict(data, level) for level in ("subject", "zero", "marginal")
        ],
        "marginal_coefficients": lambda fit, data, folder: fit.marginal_coefficients(),
        "anova, icc and r_squared": lambda fit, data, folder: (fit.anova(), fit.icc(), fit.r_squared()),
        "trajectories": lambda fit, data, folder: fit.trajectories(),
        "contrasts over the data": lambda fit, data, folder: fit.contrasts({"t": [-1, 0, 1]}),
        "contrasts over a grid of 20": lambda fit, data, folder: fit.contrasts({"t": np.linspace(-1, 1, 20)}),
    },
}


def timed(call, *arguments):
    began = time.perf_counter()
    return call(*arguments), f"{time.perf_counter() - began:.2g}"


def main(sizes, words):
    matplotlib.use("agg")
    warnings.simplefilter("ignore")
    print(f"| Seconds | {' | '.join(f'{n:,}' for n in sizes)} |\n|---|{'---|' * len(sizes)}")
    for name, (make, fit) in FITS.items():
        if words and not any(word in name for word in words):
            continue
        rows = {}
        # The first, small size only warms things up.
        for n in (200, *sizes):
            data = make(n)
            fitted, took = timed(fit, data)
            rows.setdefault(name, []).append(took)
            with tempfile.TemporaryDirectory() as folder:
                if name == "joint":
                    data.to_csv(Path(folder, "data.csv"), index=False)
                for use, call in USES.get(name, {}).items():
                    rows.setdefault(f"… {use}", []).append(timed(call, fitted, data, Path(folder))[1])
        print(
            "\n".join(
                f"| {label} | {' | '.join(f'{float(took):g}' for took in times[1:])} |"
                for label, times in rows.items()
            ),
            flush=True,
        )


if __name__ == "__main__":
    sizes = [int(word) for word in sys.argv[1:] if word.isdigit()]
    main(sizes or [300, 10_000, 100_000], [word for word in sys.argv[1:] if not word.isdigit()])
