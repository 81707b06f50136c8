"""P-values and critical values that hold for a whole family of contrasts.

Under Tukey's and Dunnett's adjustments, the chance that the largest |t| exceeds a value is that of one |t|
times an *inflation*, which lies between one and the size of the family. Working with it keeps small
p-values accurate.
"""

from collections.abc import Callable

import numpy as np
from scipy import special

from jointmix.arrays import Array
from jointmix.errors import FormulaError
from jointmix.inference.delta import Wald
from jointmix.inference.freedom import critical_values, p_values

ADJUSTMENTS = {
    "none": "none",
    "tukey": "Tukey",
    "dunnett": "Dunnett (multivariate t)",
    "holm": "Holm (Bonferroni for the intervals)",
    "bonferroni": "Bonferroni",
}

#: The inflation of normal statistics, by the size of the statistic.
Inflation = Callable[[Array], Array]

# Beyond this statistic the inflation is taken as constant.
_LARGEST = 12.0
_RANGE_KNOTS = np.linspace(0, _LARGEST, 241)
_RANGE_NODES = np.linspace(-8, 18, 521)
_SAMPLED_KNOTS = np.append(np.linspace(0, 5, 21), [5.5, 6, 7, 8, 10, _LARGEST])
_LOG2_DRAWS, _LEAST_LOG2_DRAWS = 16, 9
_BITS = 30
_SEED = 0
_MOST_SAMPLED = 500
# Normal scores of the quantiles of the estimated standard error.
_SCORES = np.linspace(-6, 6, 81)
_NEARLY_NORMAL = 1e8


def _interpolated(knots: Array, values: Array) -> Inflation:
    from scipy.interpolate import CubicSpline

    spline = CubicSpline(knots, np.log(values))
    return lambda sizes: np.exp(spline(np.minimum(sizes, _LARGEST)))


def _of_all_pairs(n_pairs: int) -> Inflation:
    """From the range of independent normals: given the highest, not all the others are close below it."""
    n_means = (1 + np.sqrt(1 + 8 * n_pairs)) / 2
    below = special.ndtr(_RANGE_NODES)
    highest = special.softmax(-(_RANGE_NODES**2) / 2 + (n_means - 1) * np.log(below))
    far = special.ndtr(_RANGE_NODES - np.sqrt(2) * _RANGE_KNOTS[:, None]) / below
    tails = -np.expm1(special.xlog1py(n_means - 1, -far)) @ highest
    return _interpolated(_RANGE_KNOTS, tails / (2 * special.ndtr(-_RANGE_KNOTS)))


def _of_correlated(slopes: Array) -> Inflation:
    """Each statistic in turn is drawn beyond the limit, and shares the event with those that then are too."""
    from scipy.stats import qmc

    count = len(slopes)
    if count > _MOST_SAMPLED:
        raise FormulaError(
            f"Dunnett's adjustment takes at most {_MOST_SAMPLED} contrasts, not {count:,}. Use adjust='holm'."
        )
    directions = slopes / np.linalg.norm(slopes, axis=1, keepdims=True)
    correlation = directions @ directions.T
    sizes, axes = np.linalg.eigh(correlation)
    # The symmetric root does not depend on the axes' signs, so neither do the draws.
    root = (axes * np.sqrt(np.maximum(sizes, 0))) @ axes.T
    log2_draws = max(_LOG2_DRAWS - count.bit_length(), _LEAST_LOG2_DRAWS)
    sampler = qmc.Sobol(count + 1, bits=_BITS, rng=_SEED)
    inflation = np.zeros(len(_SAMPLED_KNOTS))
    for own, along in enumerate(correlation[:, :, None]):
        # The middle of a cell of the sampler's lattice is never 0 or 1.
        uniform = sampler.random(2**log2_draws) + 0.5 / 2**_BITS
        draws = root @ special.ndtri(uniform[:, 1:]).T
        rest = draws - along * draws[own]
        beyond = -special.ndtri(special.ndtr(-_SAMPLED_KNOTS)[:, None] * uniform[:, 0])
        for place, limit in enumerate(_SAMPLED_KNOTS):
            exceeding = (np.abs(rest + along * beyond[place]) >= limit).sum(axis=0)
            inflation[place] += np.mean(1 / np.maximum(exceeding, 1))
    return _interpolated(_SAMPLED_KNOTS, inflation)


def _simultaneous(
    inflation: Inflation, statistics: Array, df: Array, confidence: float
) -> tuple[Array, Array]:
    from scipy.optimize import elementwise

    finite = np.minimum(df, _NEARLY_NORMAL)
    distinct, place = np.unique(finite, return_inverse=True)
    squares = special.chdtri(distinct[:, None], special.ndtr(_SCORES))

    def tail(sizes: Array, rows: Array) -> Array:
        """The inflation is averaged over the standard error, given that one |t| is this large."""
        rows = rows.astype(int)
        normal = sizes[:, None] * np.sqrt(squares[place[rows]] / (finite[rows] + sizes**2)[:, None])
        weights = np.exp(-(_SCORES**2) / 2) * special.erfcx(normal / np.sqrt(2))
        return np.asarray(p_values(sizes, df[rows]) * np.average(inflation(normal), axis=1, weights=weights))

    rows = np.arange(len(df))
    bracket = np.zeros(len(df)), 2 * critical_values(1 - (1 - confidence) / len(df), df)
    critical = elementwise.find_root(lambda *at: tail(*at) - (1 - confidence), bracket, args=(rows,)).x
    return np.minimum(tail(np.abs(statistics), rows), 1), critical


def _holm(plain: Array) -> Array:
    order = np.argsort(plain)
    stepped = np.maximum.accumulate(plain[order] * np.arange(len(plain), 0, -1))
    return np.asarray(stepped[np.argsort(order)])


def _family(wald: Wald, adjust: str, confidence: float) -> tuple[Array, Array]:
    count = len(wald.values)
    if adjust in ("tukey", "dunnett"):
        inflation = _of_all_pairs(count) if adjust == "tukey" else _of_correlated(wald.slopes)
        return _simultaneous(inflation, wald.statistics, wald.df, confidence)
    plain = p_values(wald.statistics, wald.df)
    return (
        np.minimum(_holm(plain) if adjust == "holm" else count * plain, 1),
        critical_values(1 - (1 - confidence) / count, wald.df),
    )


def adjusted(wald: Wald, size: int, adjust: str, confidence: float) -> tuple[Array, Array]:
    """P-values and critical values, in families of `size` rows. A row with no test is in no family."""
    found = p_values(wald.statistics, wald.df)
    critical = critical_values(confidence, wald.df)
    for start in range(0, len(found), size):
        rows = start + np.flatnonzero(np.isfinite(found[start : start + size]))
        if adjust != "none" and len(rows) > 1:
            found[rows], critical[rows] = _family(Wald(*(part[rows] for part in wald)), adjust, confidence)
    return found, critical
