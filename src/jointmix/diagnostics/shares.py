"""Shares of a GLMM's variance on the scale of its predictor: intraclass correlations, and Nakagawa's R²."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from jointmix.arrays import Array, added
from jointmix.errors import FitWarning, FormulaError, first_few, warn
from jointmix.inference.delta import standard_errors, with_slopes
from jointmix.inference.freedom import critical_value
from jointmix.likelihood.families.family import Predictors
from jointmix.likelihood.parameters import values_at
from jointmix.models.chunks import Chunk, Study
from jointmix.models.estimates import Estimates
from jointmix.models.model import Level, Model
from jointmix.models.predictor import DISPERSION, MEAN, ZEROS
from jointmix.models.submodel import Submodel

# A latent residual variance is known exactly; it is given this error, as a share of the largest SD.
_LEAST_ERROR = 1e-6
# A Gauss-Hermite rule over a random log dispersion.
_NODES, _WEIGHTS = special.roots_hermitenorm(15)
# The log of a residual variance is nearly straight in the log dispersion, so this degree leaves no error.
_DEGREE = 48


class _Averages(NamedTuple):
    """Over the rows: of the response, of each design, and of the cross-products of two."""

    response: float
    fixed: Array
    zero: Array
    fixed_products: Array
    random_products: Array


def _totals(model: Model, chunk: Chunk) -> tuple[float, _Averages]:
    values, size, by_role = model.submodels[0].observe(chunk, 0)
    designs = by_role[MEAN]
    weights = chunk.weights[chunk.responses[0].subject]
    return float(weights.sum()), _Averages(
        float(weights @ (values / np.maximum(size, 1))),
        weights @ designs.fixed,
        weights @ by_role[ZEROS].fixed if ZEROS in by_role else np.zeros(0),
        (designs.fixed.T * weights) @ designs.fixed,
        (designs.random.T * weights) @ designs.random,
    )


def _link_variance(submodel: Submodel, mean: float, auxiliary: list[float]) -> float:
    """That of the noise on the link's scale, for a response with this mean and these auxiliary predictors."""
    at = Predictors(np.log([mean]), np.ones(1), tuple(np.array([one]) for one in auxiliary))
    assert callable(submodel.family.latent_variance)
    return submodel.family.latent_variance(mean, at)


def _check_defined(submodel: Submodel) -> None:
    family = submodel.family
    random_zeros = submodel.spec.zero is not None and submodel.spec.zero.random
    if family.latent_variance is None or random_zeros:
        which = f"with this `{family.zeros}`" if family.zeros else f"for the {family.name} family"
        raise FormulaError(
            f"Shares of variance are not defined {which}: its noise has no one variance on the link's scale."
        )


def _variance_at_dispersion(
    submodel: Submodel, mean: float, others: list[float], log_dispersion: float
) -> float:
    return _link_variance(submodel, mean, [log_dispersion, *others])


def _residual_total(
    model: Model, natural: Array, variance_at: Callable[[float], float], chunk: Chunk
) -> tuple[float, float]:
    """The rows' weight, and their weighted sum of the variance's mean over each one's log dispersion."""
    submodel = model.submodels[0]
    linear = submodel.predictors[DISPERSION].linear(submodel.observe(chunk, 0).designs[DISPERSION], natural)
    log_dispersions = linear.fixed[:, None]
    shares = np.ones(1)
    if len(linear.effects):
        sds = np.linalg.norm(linear.loadings(model.effects.factor(natural)), axis=1)
        log_dispersions = log_dispersions + np.outer(sds, _NODES)
        shares = _WEIGHTS / _WEIGHTS.sum()
    # A family gives one variance at a time.
    log_variance = np.polynomial.Chebyshev.interpolate(
        lambda points: np.log([variance_at(point) for point in points]),
        _DEGREE,
        [log_dispersions.min() - 1, log_dispersions.max() + 1],
    )
    weights = chunk.weights[chunk.responses[0].subject]
    return float(weights.sum()), float(weights @ np.exp(log_variance(log_dispersions)) @ shares)


def _mean_levels(model: Model) -> list[Level]:
    """A factor that feeds only the dispersion makes no rows alike in their mean."""
    return [level for level in model.written_levels if len(level.columns_in(model.submodels[0].mean))]


class _Variances:
    """Each is a function of the natural parameters. The data are read only if one needs them."""

    def __init__(self, model: Model, study: Callable[[], Study]) -> None:
        _check_defined(model.submodels[0])
        self._model = model
        self._study = study

    @cached_property
    def _averages(self) -> _Averages:
        weights, totals = zip(*self._study().run(_totals, self._model), strict=True)
        return _Averages(*(total / sum(weights) for total in added(totals)))

    def fixed(self, natural: Array) -> float:
        coefficients = values_at(natural, self._model.submodels[0].mean.coefficients)
        averages = self._averages
        mean_square = coefficients @ averages.fixed_products @ coefficients
        return float(max(mean_square - (averages.fixed @ coefficients) ** 2, 0))

    def by_factor(self, natural: Array) -> Array:
        """With random slopes, that of an average row."""
        effects = self._model.effects
        mean = self._model.submodels[0].mean
        factor = effects.factor(natural)[mean.effects]
        plain = all(effects.names[effect] == "Intercept" for effect in mean.effects)
        by_effect = (factor @ factor.T * (1.0 if plain else self._averages.random_products)).sum(axis=1)
        return np.array([by_effect[level.columns_in(mean)].sum() for level in _mean_levels(self._model)])

    def residual(self, natural: Array) -> float:
        """Under a dispersion formula, its mean over the rows and the random effects."""
        submodel = self._model.submodels[0]
        family = submodel.family
        if isinstance(family.latent_variance, float):
            return family.latent_variance
        # For those families the variance on the link's scale is the same at any mean.
        mean = 1.0 if family.line and family.link in ("identity", "log") else self._averages.response
        others = [
            float(self._averages.zero @ natural[one.coefficients])
            if one.role == ZEROS
            else float(natural[one.coefficients[0]])
            for one in submodel.auxiliary
            if one.role != DISPERSION or submodel.spec.dispersion is None
        ]
        if submodel.spec.dispersion is None:
            return _link_variance(submodel, mean, others)
        variance_at = partial(_variance_at_dispersion, submodel, mean, others)
        total = partial(_residual_total, self._model, natural, variance_at)
        weights, totals = zip(*self._study().run(total), strict=True)
        return float(sum(totals) / sum(weights))


def _determined(estimates: Estimates, values: Array, slopes: Array, names: list[str]) -> Array:
    """Missing where a share rests on an infinite estimate, or on variances that cannot be told apart."""
    lost = np.isnan(standard_errors(estimates, slopes))
    if lost.any():
        named = first_few(f"`{name}`" for name in np.array(names)[lost])
        warn(f"The share for {named} needs an estimate that is not determined. It is missing.", FitWarning)
    return np.where(lost, np.nan, values)


def r_squared(estimates: Estimates, study: Callable[[], Study]) -> pd.Series:
    variances = _Variances(estimates.model, study)
    names = ["marginal", "conditional"]

    def shares(natural: Array) -> Array:
        fixed = variances.fixed(natural)
        random = variances.by_factor(natural).sum()
        return np.asarray(np.array([fixed, fixed + random]) / (fixed + random + variances.residual(natural)))

    if not estimates.flat.size:
        return pd.Series(shares(estimates.natural), index=names)
    return pd.Series(_determined(estimates, *with_slopes(estimates, shares), names), index=names)


def _odds_limits(
    root: Array, error: Array, sizes: Array, n_groups: Array, confidence: float
) -> tuple[Array, Array]:
    """For a factor's variance over all the rest, from its square `root` and that one's standard `error`.

    One plus the group size times it behaves as an F statistic, as it does exactly in a balanced design.
    """
    statistic = 1 + sizes * root**2
    with np.errstate(divide="ignore"):
        df = np.minimum(2 * (statistic / (2 * sizes * root * error)) ** 2, n_groups - 1)
    low, high = (
        (statistic * df / special.chdtri(df, tail) - 1) / sizes
        for tail in ((1 - confidence) / 2, (1 + confidence) / 2)
    )
    # At a variance of zero only the curvature tells how little a group's rows may say of its effect.
    return np.maximum(low, 0), np.maximum(high, (root + critical_value(confidence) * error) ** 2)


def _limits_among_several(
    estimates: Estimates, variances: _Variances, wanted: Array, n_groups: Array, confidence: float
) -> Array:
    """For a factor's variance over all the rest, when the rest has other factors and is uncertain too.

    These are Zou and Donner's: each variance enters with its distance to the limit that matters.
    """
    from scipy.optimize import brentq

    sds, slopes = with_slopes(
        estimates, lambda natural: np.sqrt([*variances.by_factor(natural), variances.residual(natural)])
    )
    errors = np.maximum(np.linalg.norm(slopes, axis=1), _LEAST_ERROR * sds.max())
    correlation = slopes @ slopes.T / np.outer(errors, errors)
    size = np.maximum(np.append(n_groups - 1, 1), (sds / errors) ** 2 / 2)
    totals = sds * errors * np.sqrt(2 * size)
    tail = (1 - confidence) / 2
    # At a variance of zero only the curvature tells how large it may be.
    reach = (sds + critical_value(confidence) * errors) ** 2 - sds**2
    down = totals * (1 - size / special.chdtri(size, tail))
    up = np.maximum(totals * (size / special.chdtri(size, 1 - tail) - 1), reach)

    def bound(share: float, own: int, side: int) -> float:
        """A limit of the factor's variance less this share of the total."""
        weights = (np.arange(len(sds)) == own) - share
        moves = weights * np.where(side * weights > 0, up, down)
        return float(weights @ sds**2 + side * np.sqrt(max(moves @ correlation @ moves, 0)))

    def limit(own: int, side: int) -> float:
        estimate = sds[own] ** 2 / (sds**2).sum()
        end = max(side, 0)
        crosses = side * bound(end, own, side) < 0
        return float(brentq(bound, estimate, end, (own, side))) if crosses else end

    shares = np.array([[limit(own, side) for own in wanted] for side in (-1, 1)])
    with np.errstate(divide="ignore"):
        return np.asarray(shares / (1 - shares))


def icc(estimates: Estimates, study: Callable[[], Study], confidence: float) -> pd.DataFrame:
    critical_value(confidence)
    model, counts = estimates.model, estimates.counts
    factors = [level.name for level in _mean_levels(model)]
    if not factors:
        raise FormulaError("A model with no random term in its mean has no intraclass correlation.")
    variances = _Variances(model, study)

    def odds(natural: Array) -> Array:
        own = variances.by_factor(natural)
        return np.asarray(own / (own.sum() - own + variances.residual(natural)))

    root, slopes = with_slopes(estimates, lambda natural: np.sqrt(odds(natural)))
    root = _determined(estimates, root, slopes, factors)
    error = standard_errors(estimates, slopes) if estimates.converged else np.full(len(root), np.nan)
    n_groups = np.array([counts["groups"][name] for name in factors], dtype=float)
    n_rows = counts["responses"][0]
    if counts["weight_type"] == "frequency":
        n_groups *= counts["weighted_subjects"] / counts["subjects"]
        n_rows = counts["weighted_responses"]
    low, high = _odds_limits(root, error, n_rows / n_groups, n_groups, confidence)
    if len(root) > 1:
        known = np.flatnonzero(np.isfinite(error))
        low[known], high[known] = _limits_among_several(estimates, variances, known, n_groups, confidence)
    columns = {"estimate": root**2, "ci_low": low, "ci_high": high}
    return pd.DataFrame(
        {name: 1 - 1 / (1 + value) for name, value in columns.items()},
        index=pd.Index(factors, name="factor"),
    )
