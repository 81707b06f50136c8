"""Functions of links, beside JMbayes2 on the models of its vignettes, and beside our own linear link."""

from benchmarks.joint_jobs import cohort, complete_pbc, ours
from benchmarks.timing import Job, R, python_peer
from tests import simulated

EITHER = "Surv(exit, status > 0) ~ trt"
SIGN = "hepato ~ time + (time | id)"
CHANCE = "expit(value(hepato))"
SPLINE = "y1 ~ ns(time, 2) + (ns(time, 2) | id)"
QUADRATIC = "y1 ~ poly(time, 2) * trt + (poly(time, 2) | id)"
OF_TIME = "ns(time, knots = c(3, 6, 9), Boundary.knots = c(0, 14.5))"


def jm_bayes(marker, forms, options=""):
    fixed, random = marker.rstrip(")").split(" + (")
    mixed = (
        f"mixed_model({fixed}, random = ~ {random}, data = d, family = binomial())"
        if marker == SIGN
        else f"lme({fixed}, random = ~ {random}, data = d, control = lmeControl(opt = 'optim'))"
    )
    call = f"jm(coxph({EITHER}, data = s), {mixed}, 'time', functional_forms = ~ {forms}, cores = 1{options})"
    return {"JMbayes2": R("JMbayes2", call)}


def vignette(name, marker, links, theirs):
    family = "binomial" if marker == SIGN else "gaussian"
    fit = ours(marker, f"{EITHER} + {links}", family=family)
    return Job(f"links: {name}, PBC", complete_pbc, fit, jm_bayes(marker, theirs))


def on_cohort(links):
    return ours(simulated.MARKER, f"Surv(exit, died) ~ x + {links}")


JOBS = [
    vignette("the logit of a sign", SIGN, "value(hepato)", "value(hepato)"),
    vignette("its chance", SIGN, CHANCE, "vexpit(value(hepato))"),
    vignette(
        "its chance and the slope of that",
        SIGN,
        f"{CHANCE} + I({CHANCE} * (1 - {CHANCE}) * slope(hepato))",
        "vexpit(value(hepato)) + Dexpit(slope(hepato))",
    ),
    vignette("value and slope of a spline", SPLINE, "value(y1) + slope(y1)", "value(y1) + slope(y1)"),
    vignette(
        "value and last year's change",
        SPLINE,
        "value(y1) + change(y1, over=1)",
        "value(y1) + slope(y1, eps = 1, direction = 'back')",
    ),
    vignette("value of a quadratic", QUADRATIC, "value(y1)", "value(y1)"),
    vignette(
        "an effect that changes with time", QUADRATIC, f"value(y1) * {OF_TIME}", f"value(y1) * {OF_TIME}"
    ),
    *(
        Job(
            f"curves: {links}, {size:,} subjects",
            cohort(size),
            on_cohort(links),
            {"our linear link": python_peer(on_cohort("value(y1)"))},
        )
        for links in (
            "value(y1) + I(value(y1)**2)",
            "expit(value(y1))",
            "ns(value(y1), 3)",
            "value(y1) + abs(slope(y1))",
        )
        for size in (300, 5000)
    ),
]
