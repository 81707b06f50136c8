"""Event histories, the Cox baseline, and strata."""

from functools import partial

import numpy as np

import jointmix as jm
from benchmarks.joint_jobs import cohort, fast_jm, ours, pbc
from benchmarks.timing import Job, R, python_peer
from tests import simulated
from tests.histories import ILLNESS, RECURRENT, illness_study, recurrent_study


def with_slopes(tables):
    """JMbayes2 refuses a single marker that has only a random intercept."""
    visits, rows = tables
    slopes = np.random.default_rng(0).normal(0, 0.2, visits.id.max() + 1)
    return visits.assign(y=visits.y + slopes[visits.id] * visits.time), rows


def history(events, **options):
    return lambda tables: partial(
        jm.joint,
        "y ~ time + (time | id)",
        events,
        tables[0],
        "time",
        event_data=tables[1],
        threads=1,
        **options,
    )


def with_baseline(baseline, extra=""):
    return lambda data: partial(
        jm.joint, simulated.MARKER, simulated.EVENT + extra, data, "time", baseline=baseline, threads=1
    )


def bladder_frailty(data):
    formula = "Surv(start, stop, recurred) ~ treatment + number + (1 | id)"
    return partial(jm.survival, formula, data, "id", recurrent="tumour", baseline="cox", threads=1)


def in_centres(count):
    return lambda: cohort(6000)().assign(
        centre=lambda data: np.unique(data.id, return_inverse=True)[1] % count
    )


def jm_bayes(setup, options=""):
    """`setup` leaves a row for each event that a subject is at risk of in `long`, with the event's `kind`."""
    return R(
        "JMbayes2",
        "jm(coxph(Surv(start, stop, status) ~ x:strata(kind), data = long), lme(y ~ time, random = ~ time | "
        "id, data = d, control = lmeControl(opt = 'optim')), "
        f"time_var = 'time', functional_forms = ~ value(y):kind, cores = 1{options})",
        f"d$id <- d$id + 1; e$id <- e$id + 1; {setup}",
    )


ADMISSIONS = (
    "e$status <- e$admitted; last <- e[!duplicated(e$id, fromLast = TRUE), ]; last$status <- last$died; "
    "long <- rc_setup(e, last, trm_censLevel = 0, nameStrata = 'kind')"
)
MOVES = (
    "long <- merge(e, data.frame(during = c('well', 'well', 'ill'), to = c('ill', 'dead', 'dead'), "
    "kind = factor(1:3))); long$status <- 1 * (long$after == long$to); "
    "long <- long[order(long$id, long$kind), ]"
)
GMVJOINT = R(
    "gmvjoint",
    "joint(list(y1 ~ time + x + (1 + time | id)), Surv(survtime, status) ~ x, d, list('gaussian'))",
    "d$survtime <- d$exit; d$status <- d$died",
)
SPLINE = {"our spline": python_peer(with_baseline("spline"))}

JOBS = [
    Job(
        "histories: recurrent with death, 250 subjects",
        lambda: with_slopes(recurrent_study(250, link=0.5)),
        history(RECURRENT, recurrent="admission"),
        {"JMbayes2": jm_bayes(ADMISSIONS, ", recurrent = 'calendar'")},
    ),
    Job(
        "histories: illness-death, 400 subjects",
        lambda: with_slopes(illness_study(400, link=0.5)),
        history(ILLNESS, state="during"),
        {"JMbayes2": jm_bayes(MOVES)},
    ),
    Job(
        "histories: Cox baseline with a frailty, bladder",
        partial(jm.datasets.load, "bladder"),
        bladder_frailty,
        {
            "coxph": R(
                "survival",
                "coxph(Surv(start, stop, recurred) ~ treatment + number + frailty(id, 'gaussian'), d)",
            )
        },
    ),
    Job("histories: Cox baseline, PBC", pbc, ours(baseline="cox"), {"our spline": python_peer(ours())}),
    Job(
        "histories: Cox baseline, 1,000 subjects", cohort(1000), with_baseline("cox"), {"gmvjoint": GMVJOINT}
    ),
    Job(
        "histories: Cox baseline, FastJM's links, 10,000 subjects",
        cohort(10_000),
        ours(simulated.MARKER, "Surv(exit, died) ~ x + ranef(y1)", baseline="cox"),
        {"FastJM": fast_jm("x", "time + x")},
    ),
    Job("histories: Cox baseline, 10,000 subjects", cohort(10_000), with_baseline("cox"), SPLINE),
    Job("histories: Cox baseline, 100,000 subjects", cohort(100_000), with_baseline("cox"), SPLINE),
    Job(
        "histories: 100 strata of 6,000 subjects in all",
        in_centres(100),
        with_baseline("spline", " + strata(centre)"),
        {"one stratum": python_peer(with_baseline("spline"))},
    ),
]
