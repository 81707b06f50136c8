"""Every family as SciPy or a plain series has it. Nothing here uses jointmix."""

from dataclasses import dataclass

import numpy as np
from scipy import special, stats

# A count that was zero this often is all but surely one, given that it is not zero.
_MOST_REDRAWS = 2000


def _faded(past):
    return 1e-3 * np.exp(-past - past**2 / 2 - past**3 / 3)


def _bent(p):
    """As the manual defines a probability under a log or identity link."""
    with np.errstate(over="ignore"):
        return np.select([p < 1e-3, p > 0.999], [_faded(1 - p / 1e-3), 1 - _faded(1 - (1 - p) / 1e-3)], p)


def _bent_exp(eta):
    past = 999 * np.maximum(eta - np.log(0.999), 0)
    rest = 1e-3 * np.exp(-past - past**2 / 0.999 / 2 - past**3 * 1.999 / 0.999**2 / 6)
    return np.where(eta < np.log(0.999), np.exp(eta), 1 - rest)


INVERSES = {
    "logit": special.expit,
    "probit": special.ndtr,
    "cloglog": lambda eta: -np.expm1(-np.exp(eta)),
    "log": _bent_exp,
    "identity": _bent,
}


class Ordinal:
    def __init__(self, link, eta, *cuts, first=0):
        self._below = [INVERSES[link](cut - eta) for cut in cuts]
        self._first = first

    def cdf(self, y):
        return sum((y == self._first + j) * p for j, p in enumerate([*self._below, 1]))

    def logpmf(self, y):
        return np.log(np.maximum(self.cdf(y) - self.cdf(y - 1), 1e-300))

    def mean(self):
        return self._first + sum(1 - p for p in self._below)

    def rvs(self, random_state):
        u = random_state.random(np.shape(self._below[0]))
        return self._first + sum(u > p for p in self._below)


class Tweedie:
    def __init__(self, eta, log_phi, logit, n_terms=60):
        self._mean, self._phi, self._power = np.exp(eta), np.exp(log_phi), 1 + special.expit(logit)
        self._rate = self._mean ** (2 - self._power) / (self._phi * (2 - self._power))
        self._shape = (2 - self._power) / (self._power - 1)
        self._scale = self._phi * (self._power - 1) * self._mean ** (self._power - 1)
        self._numbers = range(1, n_terms)

    def logpdf(self, y):
        """The series is summed at a mean of one and then tilted, so a grid of means costs one sum."""
        amount = np.where(y > 0, y, 1)
        rate, scale = 1 / (self._phi * (2 - self._power)), self._phi * (self._power - 1)
        terms = [
            stats.poisson.logpmf(n, rate) + stats.gamma.logpdf(amount, n * self._shape, scale=scale)
            for n in self._numbers
        ]
        tilt = rate + amount * (1 / scale - 1 / self._scale)
        return np.where(y > 0, special.logsumexp(terms, axis=0) + tilt, 0) - self._rate

    def cdf(self, y):
        return np.exp(-self._rate) + sum(
            stats.poisson.pmf(n, self._rate) * stats.gamma.cdf(y, n * self._shape, scale=self._scale)
            for n in self._numbers
        )

    def mean(self):
        return self._mean

    def var(self):
        return self._phi * self._mean**self._power

    def rvs(self, random_state):
        return random_state.gamma(random_state.poisson(self._rate) * self._shape, self._scale)


def _beta_binomial(link, n, eta, a, b):
    p = np.clip(INVERSES[link](eta), 1e-30, 1 - 1e-16)
    return stats.betabinom(n, np.exp(a) * p, np.exp(a) * (1 - p))


#: From the link, the trials, the main predictor and two auxiliary ones.
DISTRIBUTIONS = {
    "gaussian": lambda link, n, eta, a, b: stats.norm(eta, np.exp(a)),
    "lognormal": lambda link, n, eta, a, b: stats.lognorm(np.exp(a), scale=np.exp(eta)),
    "binomial": lambda link, n, eta, a, b: stats.binom(n, INVERSES[link](eta)),
    "beta_binomial": _beta_binomial,
    "poisson": lambda link, n, eta, a, b: stats.poisson(np.exp(eta)),
    "negative_binomial": lambda link, n, eta, a, b: stats.nbinom(np.exp(a), special.expit(a - eta)),
    "negative_binomial_1": lambda link, n, eta, a, b: stats.nbinom(np.exp(eta - a), special.expit(-a)),
    "gamma": lambda link, n, eta, a, b: stats.gamma(
        np.exp(a), scale=np.exp(-a) * (np.exp(eta) if link == "log" else 1 / np.maximum(eta, 1e-30))
    ),
    "tweedie": lambda link, n, eta, a, b: Tweedie(eta, a, b),
    "beta": lambda link, n, eta, a, b: stats.beta(
        np.exp(a) * special.expit(eta), np.exp(a) * special.expit(-eta)
    ),
    "ordinal": lambda link, n, eta, a, b: Ordinal(link, eta, a, b),
    "student_t": lambda link, n, eta, a, b: stats.t(np.exp(b), eta, np.exp(a)),
}


@dataclass
class Response:
    """A distribution, perhaps with a model for zeros, or with limits at which it is censored."""

    plain: object
    zeros: str = ""
    logit: object = -np.inf
    #: The lower and the upper. Either is NaN where there is none.
    limits: tuple = ()

    def _log_plain(self, y):
        return self.plain.logpmf(y) if hasattr(self.plain, "logpmf") else self.plain.logpdf(y)

    @property
    def _lost(self):
        """The family's own zeros, which a hurdle takes away."""
        return np.exp(self._log_plain(0)) if self.zeros == "hurdle" and hasattr(self.plain, "logpmf") else 0.0

    @property
    def _scale(self):
        return special.expit(-self.logit) / (1 - self._lost)

    def log_density(self, y):
        if self.limits:
            lower, upper = self.limits
            tails = [self.plain.logcdf(lower), self.plain.logsf(upper)]
            return np.select([y <= lower, y >= upper], tails, self._log_plain(y))
        if not self.zeros:
            return self._log_plain(y)
        own_zeros = 0 if self.zeros == "hurdle" else self._scale * np.exp(self._log_plain(0))
        others = np.log(self._scale) + self._log_plain(np.where(y == 0, y.max(), y))
        return np.where(y == 0, np.log(special.expit(self.logit) + own_zeros), others)

    def cdf(self, y):
        return special.expit(self.logit) + self._scale * (self.plain.cdf(y) - self._lost)

    def mean(self):
        return self._scale * self.plain.mean()

    def var(self):
        return self._scale * (self.plain.var() + self.plain.mean() ** 2) - self.mean() ** 2

    def draw(self, rng):
        y = self.plain.rvs(random_state=rng)
        for _ in range(_MOST_REDRAWS):
            if self.zeros != "hurdle" or y.all():
                break
            y = np.where(y == 0, self.plain.rvs(random_state=rng), y)
        else:
            y = np.where(y == 0, 1, y)
        return y * (rng.random(y.shape) > special.expit(self.logit))
