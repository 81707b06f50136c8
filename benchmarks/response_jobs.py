"""Limits of detection, models for zeros, and the families that glmmTMB and GLMMadaptive are used for."""

from functools import partial

import numpy as np
from scipy import special

import jointmix as jm
from benchmarks.glmm_jobs import glmm_tmb, ours
from benchmarks.timing import Job, R, python_peer, r_data
from tests import simulated

# From its own start GLMMadaptive misses the maximum, so it gets a linear mixed model's, for free.
_CENSORED_START = """
d$ind <- as.integer(d$albumin <= 3); d$y <- pmax(d$albumin, 3)
m <- nlme::lme(y ~ year, d, ~ year | id)
start <- list(betas = nlme::fixef(m), D = matrix(nlme::getVarCov(m), 2), phis = log(m$sigma))
"""
_CENSORED = "mixed_model(cbind(y, ind) ~ year, ~ year | id, d, censored.normal(), initial_values = start)"
_TWO_PARTS = "mixed_model(cost ~ t + x, ~ 1 | g, d, hurdle.lognormal(), zi_fixed = ~ t, zi_random = ~ 1 | g)"


def amounts(n_groups):
    """A response of each kind, with one predictor."""
    data, rng = simulated.groups(n_groups, sds=(0.6, 0.0)), np.random.default_rng(3)
    eta, size = data.eta.to_numpy() / 2, len(data)
    mean, share = np.exp(1 + eta), special.expit(eta)
    some = rng.logistic(size=size) < 0.7 + data.t.to_numpy() / 4 + rng.normal(size=n_groups)[data.g]
    positive = np.exp(rng.normal(eta, 0.6))
    return data.assign(
        positive=positive,
        cost=positive * some,
        count=rng.poisson(rng.gamma(mean / 1.5, 1.5)),
        successes=rng.binomial(10, rng.beta(5 * share, 5 * (1 - share))),
        claims=rng.gamma(rng.poisson(np.sqrt(mean)), np.sqrt(mean)),
        rare=(rng.random(size) < np.exp(eta / 2 - 2)) * 1,
        even=(rng.random(size) < 0.45 + eta / 6) * 1,
        waiting=rng.gamma(4, 1 / (4 * (3 + eta))),
    )


def beside_tmb(name, data, formula, family, theirs, extra="", **options):
    peers = {"glmmTMB": glmm_tmb(formula, theirs, extra)}
    return Job(f"responses: {name}", data, ours(formula, family, **options), peers)


def simulated_job(name, left, family, theirs, extra="", **options):
    formula = f"{left} ~ t + x + (1 | g)"
    return beside_tmb(
        f"{name}, 1,000 groups", partial(amounts, 1000), formula, family, theirs, extra, **options
    )


def own_poisson(n_groups):
    formula = "count ~ t + x + (1 | g)"

    def prepare(data):
        family = jm.Family("mine", lambda y, eta: y * eta - np.exp(eta) - special.gammaln(y + 1))
        return ours(formula, family)(data)

    peers = {"built in": python_peer(ours(formula, "poisson"))}
    return Job(
        f"responses: a user's Poisson, {n_groups:,} groups", partial(amounts, n_groups), prepare, peers
    )


OWLS, SALAMANDERS = (partial(r_data, "glmmTMB", name) for name in ("Owls", "Salamanders"))
JOBS = [
    Job(
        "responses: PBC albumin censored at 3, slope",
        partial(jm.datasets.load, "pbc"),
        ours("censored(albumin, lower=3) ~ year + (year | id)", "gaussian"),
        {"GLMMadaptive": R("GLMMadaptive", _CENSORED, _CENSORED_START)},
    ),
    Job(
        "responses: two parts with correlated effects, 1,000 groups",
        partial(amounts, 1000),
        ours("cost ~ t + x + (1 | g)", "lognormal", hurdle="~ t + (1 | g)"),
        {"GLMMadaptive": R("GLMMadaptive", _TWO_PARTS)},
    ),
    beside_tmb("tweedie, Owls", OWLS, "NegPerChick ~ FoodTreatment + (1 | Nest)", "tweedie", "tweedie"),
    beside_tmb(
        "negative_binomial_1, Owls",
        OWLS,
        "SiblingNegotiation ~ FoodTreatment + (1 | Nest)",
        "negative_binomial_1",
        "nbinom1",
    ),
    beside_tmb(
        "hurdle, Salamanders",
        SALAMANDERS,
        "count ~ mined + (1 | site)",
        "negative_binomial",
        "truncated_nbinom2",
        ", ziformula = ~ mined",
        hurdle="~ mined",
    ),
    beside_tmb(
        "random extra zeros, Salamanders",
        SALAMANDERS,
        "count ~ spp + (1 | site)",
        "poisson",
        "poisson",
        ", ziformula = ~ mined + (1 | site)",
        zero_inflation="~ mined + (1 | site)",
        covariance="separate",
    ),
    beside_tmb(
        "beta_binomial, cbpp",
        partial(r_data, "lme4", "cbpp"),
        "cbind(incidence, size - incidence) ~ period + (1 | herd)",
        "beta_binomial",
        "betabinomial",
    ),
    Job(
        "responses: ordinal probit, soup",
        lambda: r_data("ordinal", "soup").assign(SURENESS=lambda d: d.SURENESS.cat.as_ordered()),
        ours("SURENESS ~ PROD + (1 | RESP)", "ordinal", link="probit"),
        {"ordinal": R("ordinal", "vcov(clmm(SURENESS ~ PROD + (1 | RESP), data = d, link = 'probit'))")},
    ),
    simulated_job("lognormal", "positive", "lognormal", "lognormal"),
    simulated_job("beta_binomial", "cbind(successes, 10 - successes)", "beta_binomial", "betabinomial"),
    simulated_job("negative_binomial_1", "count", "negative_binomial_1", "nbinom1"),
    simulated_job("tweedie", "claims", "tweedie", "tweedie"),
    simulated_job("gamma hurdle", "cost", "gamma", "ziGamma('log')", ", ziformula = ~ t", hurdle="~ t"),
    simulated_job(
        "gamma, inverse link", "waiting", "Gamma", "Gamma", ", start = list(beta = c(3, 0, 0), theta = -1)"
    ),
    simulated_job(
        "binomial, log link",
        "rare",
        "binomial(log)",
        "binomial(log)",
        ", start = list(beta = c(-2, 0, 0), theta = -2)",
    ),
    simulated_job(
        "binomial, identity link",
        "even",
        "binomial(identity)",
        "binomial(make.link('identity'))",
        ", start = list(beta = c(0.45, 0, 0), theta = -3)",
    ),
    own_poisson(50),
    own_poisson(20_000),
]
