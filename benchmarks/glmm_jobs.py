"""GLMMs, beside `glmm` (PyPI), lme4, glmmTMB and ordinal. Every peer's time includes standard errors."""

from functools import partial

import numpy as np

import jointmix as jm
from benchmarks import crossed_designs
from benchmarks.timing import Job, R, python_peer, r_data
from tests import simulated

_TMB_FAMILIES = {"negative_binomial": "nbinom2"}


def ours(formula, family, **options):
    return lambda data: partial(jm.glmm, formula, data, family, threads=1, **options)


def pypi_glmm(formula, family, **options):
    def prepare(data):
        import glmm

        extra = {"satterthwaite": False} if family == "gaussian" else {}
        # It needs a numeric response, and plain columns in cbind().
        response = formula.split()[0]
        if response in data and data[response].dtype == "category":
            data = data.assign(**{response: data[response].cat.codes})
        data = data.assign(spared=data["size"] - data.incidence) if "cbind" in formula else data
        return partial(
            glmm.fit,
            data,
            formula.replace("size - incidence", "spared"),
            family.replace("_", ""),
            **options,
            **extra,
        )

    return python_peer(prepare)


def glmm_tmb(formula, family, extra=""):
    return R("glmmTMB", f"vcov(glmmTMB({formula}, d, family = {_TMB_FAMILIES.get(family, family)}{extra}))")


def lme4(formula, family, reml=False):
    calls = {
        "gaussian": f"lmer({formula}, d, REML = {str(reml).upper()})",
        "negative_binomial": f"glmer.nb({formula}, d)",
    }
    return R("lme4", f"vcov({calls.get(family, f'glmer({formula}, d, family = {family})')})")


def textbook(package, name, formula, family="gaussian", reml=False, label=""):
    peers = {
        "lme4": lme4(formula, family, reml),
        "glmmTMB": glmm_tmb(formula, family, ", REML = TRUE" * reml),
        "glmm": pypi_glmm(formula, family, **({"reml": reml} if family == "gaussian" else {})),
    }
    return Job(
        f"textbook: {name}{label}", partial(r_data, package, name), ours(formula, family, reml=reml), peers
    )


def refitted(package, name, formula, family="gaussian"):
    return Job(
        f"refit: {name}",
        partial(r_data, package, name),
        lambda data: partial(ours(formula, family)(data)().refit, data, threads=1),
        {"glmm": pypi_glmm(formula, family, **({"reml": True} if family == "gaussian" else {}))},
    )


def large(effects, slope):
    formula = f"y ~ t + x + ({effects} | g)"
    peers = {
        "glmm Laplace": pypi_glmm(formula, "binomial"),
        "glmm 11 nodes": pypi_glmm(formula, "binomial", nagq=11),
        "glmmTMB": glmm_tmb(formula, "binomial"),
        "lme4": lme4(formula, "binomial"),
    }
    return Job(
        f"glmm: 20,000 groups, ({effects} | g)",
        partial(simulated.groups, 20_000, sds=(1.0, slope)),
        ours(formula, "binomial"),
        peers,
    )


def with_anova(name, data, formula):
    def fit(data):
        return lambda: jm.glmm(formula, data, threads=1).anova()

    peer = R("lmerTest", f"anova(lmer({formula}, d))")
    return Job(f"anova: {name}", data, fit, {"lmerTest": peer})


def rows_of_a_trial(n_groups):
    data, rng = simulated.groups(n_groups), np.random.default_rng(1)
    item = rng.integers(200, size=len(data))
    y = data.eta + rng.normal(size=200)[item] / 2 + rng.normal(size=len(data))
    return data.assign(y=y, item=item, arm=np.array(list("abc"))[data.g % 3])


def rows_of_large_groups(n_groups):
    data = simulated.groups(125_000)
    rng, group = np.random.default_rng(2), data.g.to_numpy() % n_groups
    predictor = data.t / 4 + data.x / 2 + rng.normal(size=n_groups)[group]
    return data.assign(g=group, y=(rng.logistic(predictor) > 0).astype(int))


def normal_tests(formula, family):
    return python_peer(lambda data: partial(jm.glmm, formula, data, family, threads=1, df="normal"))


SALAMANDERS, WINE = "count ~ mined + spp + (1 | site)", "rating ~ temp + contact + (1 | judge)"
VERBAGG = "r2 ~ Anger + Gender + btype + situ + (1 | id) + (1 | item)"
INSTEVAL = "y ~ service * dept + (1 | s) + (1 | d)"
TRIAL = "y ~ arm * t + x + (t | g)"

JOBS = [
    refitted("lme4", "sleepstudy", "Reaction ~ Days + (Days | Subject)"),
    refitted("lme4", "cbpp", "cbind(incidence, size - incidence) ~ period + (1 | herd)", "binomial"),
    large("1", 0.0),
    large("t", 0.5),
    textbook("lme4", "cbpp", "cbind(incidence, size - incidence) ~ period + (1 | herd)", "binomial"),
    textbook("lme4", "sleepstudy", "Reaction ~ Days + (Days | Subject)"),
    textbook("lme4", "sleepstudy", "Reaction ~ Days + (Days | Subject)", reml=True, label=", REML"),
    textbook("lme4", "Penicillin", "diameter ~ 1 + (1 | plate) + (1 | sample)", reml=True),
    textbook("lme4", "toenail", "outcome ~ treatment * time + (1 | patientID)", "binomial"),
    textbook(
        "lme4", "toenail", "outcome ~ treatment * time + (time | patientID)", "binomial", label=", slope"
    ),
    textbook("lme4", "grouseticks", "TICKS ~ YEAR + cHEIGHT + (1 | LOCATION/BROOD)", "poisson"),
    textbook("MASS", "bacteria", "y ~ trt + week + (1 | ID)", "binomial"),
    textbook("MASS", "epil", "y ~ lbase * trt + lage + V4 + (period | subject)", "poisson", label=", slope"),
    textbook("MASS", "epil", "y ~ lbase * trt + lage + V4 + (1 | subject)", "negative_binomial"),
    textbook(
        "glmmTMB",
        "Owls",
        "SiblingNegotiation ~ FoodTreatment * SexParent + offset(logBroodSize) + (1 | Nest)",
        "negative_binomial",
    ),
    Job(
        "textbook: Salamanders",
        partial(r_data, "glmmTMB", "Salamanders"),
        ours(SALAMANDERS, "poisson", zero_inflation="~ mined"),
        {"glmmTMB": glmm_tmb(SALAMANDERS, "poisson", ", ziformula = ~ mined")},
    ),
    Job(
        "textbook: wine",
        lambda: r_data("ordinal", "wine").assign(rating=lambda d: d.rating.cat.as_ordered()),
        ours(WINE, "ordinal"),
        {"ordinal": R("ordinal", f"vcov(clmm({WINE}, data = d))")},
    ),
    Job(
        "crossed: VerbAgg by Laplace's method",
        partial(r_data, "lme4", "VerbAgg"),
        ours(VERBAGG, "binomial", integration="laplace"),
        {"glmm": pypi_glmm(VERBAGG, "binomial")},
    ),
    textbook("lme4", "VerbAgg", VERBAGG, "binomial"),
    Job(
        "crossed: linear, 30,000 by 20,000 levels, 300,000 rows",
        partial(crossed_designs.neighbourly, 30_000, 20_000, 300_000),
        ours(crossed_designs.FORMULA, "gaussian", reml=True),
        {"lme4": lme4(crossed_designs.FORMULA, "gaussian", reml=True)},
    ),
    Job(
        "crossed: binary, 3,000 by 2,000 levels, 30,000 rows",
        lambda: crossed_designs.neighbourly(3_000, 2_000, 30_000).assign(y=lambda d: (d.y > 0) * 1),
        ours(crossed_designs.FORMULA, "binomial"),
        {"glmmTMB": glmm_tmb(crossed_designs.FORMULA, "binomial")},
    ),
    Job(
        "glmm: InstEval",
        partial(r_data, "lme4", "InstEval"),
        ours(INSTEVAL, "gaussian", reml=True),
        {"lme4": lme4(INSTEVAL, "gaussian", reml=True), "glmm": pypi_glmm(INSTEVAL, "gaussian")},
    ),
    Job(
        "dispersion: an SD by arm and time, 5,000 groups",
        partial(simulated.variable_cohort, 5000, seed=5000),
        ours(simulated.MARKER, "gaussian", dispersion="~ x + time"),
        {"glmmTMB": glmm_tmb(simulated.MARKER, "gaussian", ", dispformula = ~ x + time, REML = TRUE")},
    ),
    Job(
        "dispersion: an SD for each of 5,000 groups",
        partial(simulated.variable_cohort, 5000, seed=5000),
        ours(simulated.MARKER, "gaussian", dispersion="~ 1 + (1 | id)", covariance="separate"),
        {"glmmTMB": glmm_tmb(simulated.MARKER, "gaussian", ", dispformula = ~ 1 + (1 | id)")},
    ),
    with_anova("sleepstudy", partial(r_data, "lme4", "sleepstudy"), "Reaction ~ Days + (Days | Subject)"),
    with_anova(
        "cake, split plot",
        partial(r_data, "lme4", "cake"),
        "angle ~ recipe * temperature + (1 | replicate) + (1 | recipe:replicate)",
    ),
    with_anova(
        "ham, crossed",
        partial(r_data, "lmerTest", "ham"),
        "Informed.liking ~ Product * Information + (1 | Consumer/Product) + (1 | Consumer:Information)",
    ),
    with_anova(
        "TVbo, nested",
        partial(r_data, "lmerTest", "TVbo"),
        "Sharpnessofmovement ~ TVset * Picture + (1 | Assessor) + (1 | Assessor:TVset)",
    ),
    with_anova("oats, split plot", partial(r_data, "MASS", "oats"), "Y ~ V * N + (1 | B/V)"),
    with_anova("100,000 rows", partial(rows_of_a_trial, 12_500), TRIAL),
    with_anova(
        "100,000 rows, crossed", partial(rows_of_a_trial, 12_500), "y ~ arm * t + x + (1 | g) + (1 | item)"
    ),
    Job(
        "df: a million rows",
        partial(rows_of_a_trial, 125_000),
        ours(TRIAL, "gaussian"),
        {"with normal tests": normal_tests(TRIAL, "gaussian")},
    ),
    Job(
        "df: a million binary rows",
        partial(simulated.groups, 125_000),
        ours("y ~ t + x + (1 | g)", "binomial"),
        {"with normal tests": normal_tests("y ~ t + x + (1 | g)", "binomial")},
    ),
    Job(
        "df: a million binary rows in 500 groups",
        partial(rows_of_large_groups, 500),
        ours("y ~ t + x + (1 | g)", "binomial"),
        {"with normal tests": normal_tests("y ~ t + x + (1 | g)", "binomial")},
    ),
]
