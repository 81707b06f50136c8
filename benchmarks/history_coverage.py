"""python -m benchmarks.history_coverage [REPLICATES [WORD]]: recurrent events, states and Cox baselines."""

import sys
import warnings
from functools import partial

import jointmix as jm
from benchmarks.studies import study
from tests import simulated
from tests.histories import ILLNESS, MARKER, RECURRENT, illness_study, recurrent_study

SUBJECTS, LINK, GAP_SHAPE, ILL_SHAPE = 300, 0.5, 0.8, 1.3
OF_MARKER = {"y: Intercept": 0.0, "y: time": 0.0, "dispersion: y: sd": 0.5}
OF_RECURRENT = OF_MARKER | {
    "sd(y: Intercept)": 1.0,
    "admission: x": 0.4,
    "admission: value(y)": LINK,
    "baseline: admission: shape": GAP_SHAPE,
    "sd(frailty: admission: Intercept)": 0.7,
    "death: x": 0.3,
    "death: value(y)": LINK,
    "death: ranef(admission)[Intercept]": 0.8,
}
OF_ILLNESS = (
    OF_MARKER
    | {"sd(Intercept)": 1.0}
    | {f"{move}: {term}": value for move in ILLNESS for term, value in (("x", 0.4), ("value(y)", LINK))}
    | {"baseline: ill -> dead: shape": ILL_SHAPE}
)


def joint(event, tables, baseline="weibull", **options):
    visits, rows = tables
    return jm.joint(MARKER, event, visits, "time", event_data=rows, baseline=baseline, threads=1, **options)


def without_baselines(truth):
    return {name: value for name, value in truth.items() if not name.startswith("baseline")}


admissions = partial(recurrent_study, SUBJECTS, link=LINK, shape=GAP_SHAPE)
recurrent = partial(joint, RECURRENT, recurrent="admission", clock={"admission": "reset"})
STUDIES = {
    "Admissions and death, with a shared frailty": (admissions, OF_RECURRENT, {"jointmix": recurrent}),
    "The same, with entry up to time 3": (
        partial(admissions, late=True),
        OF_RECURRENT,
        {"jointmix": recurrent},
    ),
    "Illness and death": (
        partial(illness_study, SUBJECTS, link=LINK, shape=ILL_SHAPE),
        OF_ILLNESS,
        {"jointmix": partial(joint, ILLNESS, state="during", clock={"ill -> dead": "reset"})},
    ),
    "Cox baseline, with a random line": (
        partial(simulated.cohort, SUBJECTS, visits=5, noise=0.8),
        without_baselines(simulated.TRUTH),
        {
            "jointmix": partial(
                jm.joint, simulated.MARKER, simulated.EVENT, time="time", baseline="cox", threads=1
            )
        },
    ),
    "Cox baselines, for admissions and death": (
        admissions,
        without_baselines(OF_RECURRENT),
        {"jointmix": partial(recurrent, baseline="cox")},
    ),
}


def main(replicates="500", word=""):
    warnings.simplefilter("error", jm.FitWarning)
    for title, design in STUDIES.items():
        if word in title:
            print(f"{title}\n")
            study(*design, int(replicates))


if __name__ == "__main__":
    main(*sys.argv[1:])
