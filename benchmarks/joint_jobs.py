"""Joint models, beside JM, FastJM, gmvjoint, JMbayes2 and joineRML."""

from functools import partial

import numpy as np

import jointmix as jm
from benchmarks.timing import Job, R, python_peer
from tests import simulated

LINES = {"y1": "y1 ~ time + (time | id)", "y2": "y2 ~ time + (time | id)", "y3": "y3 ~ time + (time | id)"}
HEPATO, ASCITES = "hepato ~ time + (1 | id)", "ascites ~ time + (1 | id)"


def pbc():
    """Under the column names that the simulated tables have, since gmvjoint insists on `time` and `id`."""
    d = jm.datasets.load("pbc")
    named = d.assign(
        time=d.year,
        exit=d.years,
        died=(d.status == 2) * 1,
        y1=np.log(d.bili),
        y2=d.albumin,
        y3=np.log(d.protime),
    )
    return named[
        ["id", "time", "exit", "status", "died", "trt", "age", "y1", "y2", "y3", "hepato", "ascites"]
    ]


def complete_pbc():
    """gmvjoint needs every marker at every visit."""
    return pbc().dropna()


def cohort(n, **options):
    return lambda: simulated.cohort(n, seed=n, **options).assign(died=lambda d: (d.status == 1) * 1)


def ours(markers=LINES["y1"], event="Surv(exit, died) ~ trt + age", **options):
    return lambda data: partial(jm.joint, markers, event, data, "time", threads=1, **options)


def jm_code(covariates, marker="time"):
    return (
        f"jointModel(lme(y1 ~ {marker}, random = ~ time | id, data = d, control = lmeControl(opt = "
        f"'optim')), coxph(Surv(exit, died) ~ {covariates}, data = s, x = TRUE), timeVar = 'time', method = "
        "'weibull-PH-aGH')"
    )


def fast_jm(covariates, marker="time"):
    return R("FastJM", f"jmcs(d, s, y1 ~ {marker}, ~ time | id, Surv(exit, died) ~ {covariates})")


def gmvjoint(formulas, families):
    long = ", ".join(formula.replace("(time", "(1 + time") for formula in formulas)
    family = ", ".join(f"'{name}'" for name in families)
    return R(
        "gmvjoint",
        f"joint(list({long}), Surv(survtime, status) ~ trt + age, d, list({family}))",
        "d$survtime <- d$exit; d$status <- d$died",
    )


def jm_bayes(gaussian, binary=()):
    fits = [
        f"lme({name} ~ time, random = ~ time | id, data = d, control = lmeControl(opt = 'optim'))"
        for name in gaussian
    ]
    fits += [
        f"mixed_model({name} ~ time, random = ~ 1 | id, data = d, family = binomial())" for name in binary
    ]
    return R(
        "JMbayes2",
        f"jm(coxph(Surv(exit, died) ~ trt + age, data = s), list({', '.join(fits)}), time_var = 'time', "
        "cores = 1)",
    )


JM_PBC = R("JM", jm_code("trt + age"))
JM_COMPETING = R(
    "JM",
    "jointModel(lme(y1 ~ time, random = ~ time | id, data = d), "
    "coxph(Surv(exit, status2) ~ (trt + age) * strata + strata(strata), data = long, x = TRUE), timeVar = "
    "'time', method = 'spline-PH-aGH', interFact = list(value = ~ strata, data = long), CompRisk = TRUE)",
    "s$cause <- factor(s$status); long <- crLong(s, 'cause', '0')",
)
JOINERML = R(
    "joineRML", "mjoint(y1 ~ time, ~ time | id, Surv(exit, died) ~ trt + age, data = d, timeVar = 'time')"
)
SIMULATED = ours(simulated.MARKER, "Surv(exit, died) ~ x", baseline="weibull")
PLAIN = {"our plain fit": python_peer(SIMULATED)}
THREE = gmvjoint(LINES.values(), ["gaussian"] * 3)
BINARY = {"hepato": "binomial", "ascites": "binomial"}
SLOPED = [
    "log(bili) ~ year * sex + (year | id)",
    "protime ~ year * sex + (year | id)",
    "ascites ~ year + sex + (year || id)",
]
SLOPED_EVENT = "Surv(years, died) ~ sex + slope(bili) + slope(bili):sex + area(protime) + value(ascites)"
SLOPED_BY_MCMC = R(
    "JMbayes2",
    "jm(coxph(Surv(years, died) ~ sex, data = s), list("
    "lme(log(bili) ~ year * sex, random = ~ year | id, data = d), "
    "lme(protime ~ year * sex, random = ~ year | id, data = d), "
    "mixed_model(ascites ~ year + sex, random = ~ year || id, data = d, family = binomial())), "
    "time_var = 'year', cores = 1, "
    "functional_forms = ~ slope(log(bili)) + slope(log(bili)):sex + area(protime) + value(ascites))",
)

JOBS = [
    Job(
        "joint: PBC, Weibull",
        pbc,
        ours(baseline="weibull"),
        {
            "JM": JM_PBC,
            "FastJM": fast_jm("trt + age"),
            "gmvjoint": gmvjoint([LINES["y1"]], ["gaussian"]),
            "JMbayes2": jm_bayes(["y1"]),
            "joineRML": JOINERML,
        },
    ),
    Job("joint: PBC, default spline", pbc, ours()),
    Job("joint: 2,000 subjects", cohort(2000), SIMULATED, {"JM": R("JM", jm_code("x", "time + x"))}),
    Job("joint: 5,000 subjects", cohort(5000), SIMULATED, {"JM": R("JM", jm_code("x", "time + x"))}),
    Job("joint: 10,000 subjects", cohort(10_000), SIMULATED, {"FastJM": fast_jm("x", "time + x")}),
    Job("markers: three Gaussian, PBC", pbc, ours(LINES), {"gmvjoint": THREE, "JMbayes2": jm_bayes(LINES)}),
    Job(
        "markers: Gaussian and binary, PBC",
        complete_pbc,
        ours([LINES["y1"], HEPATO], family={"hepato": "binomial"}),
        {
            "gmvjoint": gmvjoint([LINES["y1"], HEPATO], ["gaussian", "binomial"]),
            "JMbayes2": jm_bayes(["y1"], ["hepato"]),
        },
    ),
    Job(
        "markers: ten Gaussian, 2,000 subjects",
        cohort(2000, markers=10),
        ours([f"y{k} ~ time + (time | id)" for k in range(1, 11)], "Surv(exit, died) ~ x"),
        {"gmvjoint on three PBC markers": lambda data: THREE(pbc())},
    ),
    Job(
        "markers: five mixed, PBC",
        complete_pbc,
        ours([*LINES.values(), HEPATO, ASCITES], family=BINARY),
        {"JMbayes2": jm_bayes(LINES, BINARY)},
    ),
    Job(
        "markers: a binary random slope, PBC",
        lambda: jm.datasets.load("pbc").assign(died=lambda d: (d.status > 0) * 1),
        lambda data: partial(
            jm.joint, SLOPED, SLOPED_EVENT, data, "year", family={"ascites": "binomial"}, threads=1
        ),
        {"JMbayes2": SLOPED_BY_MCMC},
    ),
    Job(
        "designs: competing risks, PBC",
        pbc,
        ours(
            event={
                "transplant": "Surv(exit, status == 1) ~ trt + age",
                "death": "Surv(exit, status == 2) ~ trt + age",
            }
        ),
        {"JM": JM_COMPETING},
    ),
    Job(
        "designs: delayed entry, 2,000",
        cohort(2000, latest_entry=4),
        ours(simulated.MARKER, "Surv(entry, exit, died) ~ x", baseline="weibull"),
        PLAIN,
    ),
    Job(
        "designs: interval censoring, 2,000",
        cohort(2000),
        ours(simulated.MARKER, "Surv(left, right, type='interval') ~ x", baseline="weibull"),
        PLAIN,
    ),
    Job(
        "dispersion: an SD for each of 5,000 subjects, linked to the hazard",
        partial(simulated.variable_cohort, 5000, seed=5000),
        ours(simulated.MARKER, f"{simulated.EVENT} + dispersion(y1)", dispersion="~ 1 + (1 | id)"),
        {"our fit with one SD": python_peer(ours(simulated.MARKER, simulated.EVENT))},
    ),
    Job(
        "dispersion: an SD by arm and time, 5,000 subjects",
        partial(simulated.variable_cohort, 5000, seed=5000),
        ours(simulated.MARKER, simulated.EVENT, dispersion="~ x + time"),
        {"our fit with one SD": python_peer(ours(simulated.MARKER, simulated.EVENT))},
    ),
]
