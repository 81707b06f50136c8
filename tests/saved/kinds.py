"""The fits that are kept in this folder, and what must stay true of each.

`python -m tests.saved.kinds NAME...` saves these with the jointmix that is installed, under its format's
number, and records what the fit itself gave. A file that is already here is never written again.
"""

import json
import sys
import warnings
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd

import jointmix as jm
from tests import histories, mixtures

FOLDER = Path(__file__).parent
MARKER = "log(bili) ~ year + (1 | id)"
EVENT = "Surv(years, status == 2) ~ "


def sleep():
    data = jm.datasets.load("sleepstudy").head(60).round(1)
    return data.assign(w=1 + data.Subject % 3, dose=np.maximum(data.Days - 3, 0))


def pbc():
    data = jm.datasets.load("pbc").query("id <= 50").groupby("id").head(3)
    return data.round(2).reset_index(drop=True)


def late_visits():
    """Ids 1 and 3 have visits only after their exit, and id 4 has its age only there."""
    data = pbc()
    late = data.id.isin([1, 3]) | ((data.id == 4) & (data.year > 0))
    return data.assign(
        year=data.year.mask(late, data.year + 20), age=data.age.mask((data.id == 4) & ~late)
    ).eval("entry = trt / 100")


def epil():
    data = jm.datasets.load("epil").query("subject <= 24")[["subject", "period", "y", "lbase"]].round(2)
    return data.assign(
        centre=data.y.groupby(data.subject).transform("mean").rank(method="dense") // 3,
        item=(data.subject + data.period) % 5,
        grade=np.digitize(data.y, [2, 4, 8]),
        inflated=data.y * ((data.subject + 2 * data.period) % 4 > 0),
    ).reset_index(drop=True)


def with_decimals(data, *names):
    return data.assign(**{name: data[name].map(lambda value: Decimal(f"{value:.2f}")) for name in names})


def with_tuples(data):
    pairs = data.assign(
        Subject=[("site", subject) for subject in data.Subject],
        period=[("week", day // 5) if day else ("start",) for day in data.Days],
    )
    return pairs.set_axis(pd.MultiIndex.from_arrays([data.Subject, data.Days], names=["who", "when"]))


def glmm(right, data=None, **options):
    data = sleep() if data is None else data
    return {"formula": f"Reaction ~ {right} + (1 | Subject)", "data": data, "reml": False, **options}


def seizures(formula, family, **options):
    return {"formula": formula, "data": epil(), "family": family, **options}


def joint(event, markers=MARKER, data=None, baseline="exponential", **options):
    data = pbc() if data is None else data
    return {"markers": markers, "event": event, "data": data, "time": "year", "baseline": baseline, **options}


def function_of(arguments):
    return jm.glmm if "formula" in arguments else jm.joint if "markers" in arguments else jm.survival


def kinds():
    seen, admissions = (one.round(4) for one in histories.recurrent_study(50, link=0.5, stay=0.1))
    two = [MARKER, "albumin ~ year + (1 | id)"]
    causes = {"early": "Surv(years, status == 2 & years < 4) ~ age"}
    causes["late"] = "Surv(years, status == 2 & years >= 4) ~ slope(bili) + value(bili) - slope(bili)"
    subjects = pbc().drop_duplicates("id")[["id", "years", "status", "trt"]]
    visits = late_visits()[["id", "year", "bili", "trt"]].assign(trt=lambda d: d.trt.mask(d.id == 5))
    return {
        "operators": glmm("I(2 * Days %% 3) + I(Days + 1 %in% c(1, 5)) + I(Days %% 2 == 0)"),
        "undefined": glmm("I(log(Days - 2.5) > 1) + I(Days %in% dose) + ifelse(sqrt(Days - 1) < 2, Days, 0)"),
        "undefined-status": joint(
            "Surv(years, sqrt(status - 1) > 0) ~ C(log(age - 45) > 2) + strata(log(age - 50) > 1)"
        ),
        "knots": glmm("ns(dose, 4)"),
        "weights": glmm("Days", weights="w"),
        "decimals": glmm(
            "Days + C(w) + code",
            with_decimals(sleep(), "Reaction", "Days", "w").assign(code=["1", "2"] * 30),
        ),
        "tuples": glmm("Days + period", with_tuples(sleep())),
        "unlinked": joint(EVENT + "age + value(bili)", two),
        "causes": joint(causes, two),
        "subtracted": joint(EVENT + "age * trt - value(bili)"),
        "time-terms": joint(EVENT + "sex + sex:year + I(year > 3)", baseline="piecewise", knots=[2, 6]),
        "late-visits": joint(EVENT + "age", data=late_visits(), after_event="drop"),
        "late-entry": joint(
            "Surv(entry, years, status == 2) ~ entry", data=late_visits(), after_event="drop"
        ),
        "two-tables": joint(
            EVENT + "trt",
            "log(bili) ~ year + trt + (1 | id)",
            visits,
            event_data=subjects,
            after_event="drop",
        ),
        "decimal-times": joint(
            EVENT + "age + strata(trt)", data=with_decimals(pbc(), "year", "years", "trt")
        ),
        "intervals": joint(
            "Surv(years, right, type='interval', event=died) ~ age",
            data=pbc().assign(right=lambda d: d.years + 1, died=lambda d: 1 * (d.status == 2)),
        ),
        "instants": joint(
            EVENT + "trt * year + value(bili) - value(albumin)",
            ["log(bili) ~ year + I(year == 0) + (1 | id)", two[1]],
            with_decimals(pbc(), "bili").assign(id=lambda d: [("site", subject) for subject in d.id]),
            baseline="gompertz",
        ),
        "nested": seizures("y ~ period + (1 | centre/subject)", "poisson"),
        "crossed": seizures("y ~ period + (period || subject) + (1 | item)", "poisson"),
        "ordinal": seizures("grade ~ period + lbase + (1 | subject)", "ordinal"),
        "inflated": seizures(
            "inflated ~ lbase + (1 | subject)", "negative_binomial", zero_inflation="~ period"
        ),
        "heavy-tails": glmm("Days + I(2 * Days)", family="student_t"),
        "reml-cluster": seizures("log1p(y) ~ period + (period | subject)", "gaussian", cluster="centre"),
        "markers": joint(
            EVENT + "age",
            ["log(bili) ~ year + (year || id)", two[1], "stage ~ year + (1 | id)"],
            family={"stage": "ordinal"},
        ),
        "strata-causes": joint(
            {
                "early": "Surv(years, status == 2 & years < 4) ~ "
                "value(bili) + age + I(2 * age) + strata(trt)",
                "late": "Surv(years, status == 2 & years >= 4) ~ ranef(bili) + strata(trt)",
            },
            baseline={"early": "weibull", "late": "exponential"},
        ),
        "sd-by-row": glmm("Days", dispersion="~ scale(Days) + offset(w / 10)", reml=True),
        "theta-by-row": seizures(
            "inflated ~ lbase + (1 | subject)",
            "negative_binomial",
            zero_inflation="~ 1",
            dispersion="~ lbase",
        ),
        "location-scale": glmm("Days", dispersion="~ Days + (1 | Subject)"),
        "variability": joint(
            EVENT + "value(bili) + dispersion(bili) + value(albumin)",
            two,
            jm.datasets.load("pbc").query("id <= 50").groupby("id").head(6).round(2),
            dispersion={"bili": "~ 1 + (1 | id)", "albumin": "~ year"},
            covariance="separate",
        ),
        "censored-marker": joint(
            EVENT + "age",
            "censored(log(bili), upper=log(ceiling)) ~ year + (1 | id)",
            pbc().assign(
                bili=lambda d: d.bili.astype(str).mask(d.bili < 0.8, "<0.8"),
                ceiling=lambda d: np.where(d.id % 2, 6.0, np.nan),
            ),
        ),
        "two-part-marker": joint(
            EVENT + "value(excess) + zero(excess)",
            "excess ~ year + (1 | id)",
            jm.datasets.load("pbc")
            .query("id <= 80")
            .groupby("id")
            .head(4)
            .assign(excess=lambda d: np.maximum(d.bili - 1, 0))
            .round(2),
            family="gamma",
            hurdle="~ year + (1 | id)",
            covariance="separate",
        ),
        "mmrm": seizures(
            "log1p(y) ~ lbase + C(period)", "gaussian", residual="us(period | subject)", df="kenward-roger"
        ),
        "kenward-roger": glmm("Days + w", sleep().query("Days < 4 + 3 * w"), reml=True, df="kenward-roger"),
        **{
            name: seizures(f"I(y + 1) ~ lbase{right}", family, residual=f"{name}(week | subject)", **options)
            | {"data": epil().assign(week=lambda d: (4 * d.period).map("Week {}".format))}
            for name, right, family, options in [
                ("cs", " + (1 | centre)", "lognormal", {}),
                ("csh", "", "lognormal", {"dispersion": "~ lbase"}),
                ("ar1", " + (1 | subject)", "lognormal", {}),
                ("ar1h", "", "gaussian", {}),
                ("toep", "", "lognormal", {"cluster": "centre"}),
                ("toeph", "", "lognormal", {}),
            ]
        },
        "car1": glmm("Days", residual="car1(Days | Subject)", reml=True),
        "car1-marker": joint(EVENT + "age", two, residual={"bili": "car1(year | id)"}),
        "curves": joint(EVENT + "ns(value(bili), 2) + I(average(bili, window=2) ** 2)"),
        "centres": joint(
            EVENT + "value(bili) + (1 | site)",
            f"{MARKER} + (1 | site)",
            pbc().assign(site=lambda d: d.age // 15),
        ),
        "recurrent": joint(
            histories.RECURRENT,
            histories.MARKER,
            seen.reset_index(drop=True),
            "weibull",
            time="time",
            event_data=admissions.query("stop > start"),
            recurrent="admission",
            clock={"admission": "reset"},
        ),
        "classes": {
            "formula": "y ~ time * latent + (1 | id)",
            "data": mixtures.in_classes(50, 0, odds=1.0).round(2),
            "classes": 2,
            "membership": "~ C(x)",
            "covariance": "by_class",
        },
        "joint-classes": joint(
            "Surv(exit, status) ~ strata(latent) - value(y)",
            "y ~ time * latent",
            mixtures.in_classes(60, 1).round(2),
            "weibull",
            time="time",
            classes=2,
            id="id",
        ),
        "crossed-default": seizures("y ~ lbase + (1 | subject) + (1 | item)", "poisson"),
        "states": {
            "event": histories.MOVES,
            "data": histories.illness_study(60, recovery=0.3)[1].round(4),
            "id": "id",
            "state": "during",
            "clock": {"ill -> dead": "reset"},
            "baseline": dict.fromkeys(histories.MOVES, "weibull") | {"well -> ill": "spline"},
        },
    }


def results(fit, arguments):
    """Numbers that need only the saved model, and numbers that need its subjects."""
    data, rows = arguments["data"], arguments.get("event_data")
    if "formula" in arguments:
        predicted = [fit.predict(data, "zero").head(10), fit.predict(data).head(10)]
    elif "state" in arguments:
        predicted = [fit.predict_states(data[data.id < 6], 0.1, [4, 8], interval=None).probability]
    elif "recurrent" in arguments:
        patient, rows = data[data.id == 2], rows[rows.id == 2]
        predicted = [fit.predict_events(patient, 1, [4, 8], event_data=rows, interval=None).expected]
    else:
        patient = data[data.id == data.id.iloc[3]]
        rows = rows if rows is None else rows[rows.id == 2]
        predicted = [fit.predict_risk(patient, 1, [4, 8], event_data=rows, interval=None).risk]
    effects = fit.ranef() if (fit.tidy().part == "random").any() else pd.DataFrame()
    return {
        "names": list(fit.params.index),
        "estimates": np.nan_to_num([*fit.params, *fit.bse]).tolist(),
        "p_values": np.nan_to_num(fit.pvalues).tolist(),
        "predictions": np.concatenate(predicted).tolist(),
        "effects": effects.select_dtypes(float).sum().tolist(),
        "subjects": len(effects),
    }


def write(name):
    arguments = kinds()[name]
    fit = function_of(arguments)(**arguments)
    draft = FOLDER / "draft.json"
    fit.save(draft, include_subjects=True)
    path = FOLDER / f"{name}-{json.loads(draft.read_text())['version']}.json"
    with path.open("x") as file:
        file.write(draft.read_text())
    draft.unlink()
    (FOLDER / "results" / path.name).write_text(json.dumps(results(fit, arguments)))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for name in sys.argv[1:]:
        write(name)
