"""Special functions on lanes. The C library's versions cannot be vectorised."""

import math

import numpy as np

from jointmix.likelihood.kernels.compiling import inline
from jointmix.likelihood.kernels.lanes import (
    WIDTH,
    Lanes,
    bits_add,
    bits_and,
    bits_left,
    bits_right,
    if_less,
    lane,
    polynomial,
    spread,
)

LOG_ROOT_TWO_PI = math.log(2 * math.pi) / 2
# Squares and sums of exp(200) stay finite, so a node of zero weight cannot turn a moment into NaN.
LARGEST_EXPONENT = 200.0
_SMALLEST_EXPONENT = -700.0

_LOG_TWO = math.log(2)
_LOG_TWO_HIGH, _LOG_TWO_LOW = 0.6931471803691238, 1.9082149292705877e-10
# Adding this rounds to a whole number, and leaves that number plus the exponent bias in the low bits.
_ROUNDER = 1.5 * 2**52 + 1023
_EXP_SERIES = tuple(1 / math.factorial(k) for k in range(13))
_EXPM1_SERIES = _EXP_SERIES[1:]
_ATANH_SERIES = tuple(2 / (2 * k + 1) for k in range(10))
# The same series for ratios up to a third, shortened by dropping its highest Chebyshev terms.
_WIDE_ATANH_SERIES = tuple(
    np.polynomial.Polynomial(2 / (2 * np.arange(20) + 1))
    .convert(kind=np.polynomial.Chebyshev, domain=[0, 1 / 9])
    .truncate(10)
    .convert(kind=np.polynomial.Polynomial)
    .coef
)
_ROOT_HALF_BITS, _ONE_BITS, _TWO_52_BITS = (int(np.float64(x).view(np.int64)) for x in (0.5**0.5, 1, 2**52))
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6)
_LOG_GAMMA_SERIES = tuple(b / ((2 * k + 2) * (2 * k + 1)) for k, b in enumerate(_BERNOULLI))
_DIGAMMA_SERIES = tuple(b / (2 * k + 2) for k, b in enumerate(_BERNOULLI))


def _scaled_erfc(x: float) -> float:
    """exp(x²) erfc(x), by its continued fraction where the product would lose digits."""
    if x < 3:
        return math.exp(x * x) * math.erfc(x)
    fraction = x
    for k in range(60, 0, -1):
        fraction = x + k / 2 / fraction
    return 1 / (fraction * math.sqrt(math.pi))


# (x + 4) times the Mills ratio is smooth in u = (x - 4) / (x + 4), which maps [0, ∞) to [-1, 1).
_MILLS_SERIES = tuple(
    np.polynomial.chebyshev.cheb2poly(
        np.polynomial.chebyshev.chebinterpolate(
            np.vectorize(lambda u: 8 / (1 - u) * _scaled_erfc(8**0.5 * (1 + u) / (1 - u))), 21
        )
    )
    * math.sqrt(math.pi / 2)
)


@inline
def magnitude(x: Lanes) -> Lanes:
    return bits_and(x, 2**63 - 1)


@inline
def rint(x: Lanes) -> Lanes:
    """The nearest whole number, for |x| < 2⁵¹."""
    return (x + 1.5 * 2**52) - 1.5 * 2**52


@inline
def largest(x: Lanes) -> float:
    """Of those above zero."""
    found = 0.0
    for index in range(WIDTH):
        if lane(x, index) > found:
            found = lane(x, index)
    return found


@inline
def exp(x: Lanes) -> Lanes:
    """exp(x), held at exp(LARGEST_EXPONENT) above it and zero where it would underflow."""
    bounded = if_less(LARGEST_EXPONENT, x, LARGEST_EXPONENT, x)
    rounded = bounded * (1 / _LOG_TWO) + _ROUNDER
    twos = rounded - _ROUNDER
    rest = bounded - twos * _LOG_TWO_HIGH - twos * _LOG_TWO_LOW
    return if_less(x, _SMALLEST_EXPONENT, 0.0, polynomial(rest, _EXP_SERIES) * bits_left(rounded, 52))


@inline
def expm1(x: Lanes) -> Lanes:
    return if_less(magnitude(x), 0.3, x * polynomial(x, _EXPM1_SERIES), exp(x) - 1.0)


@inline
def log(x: Lanes) -> Lanes:
    """log(x) for finite x > 0."""
    shifted = bits_add(x, _ONE_BITS - _ROOT_HALF_BITS)
    twos = bits_add(bits_right(shifted, 52), _TWO_52_BITS) - (2.0**52 + 1023)
    rest = bits_add(bits_and(shifted, 2**52 - 1), _ROOT_HALF_BITS)
    ratio = (rest - 1.0) / (rest + 1.0)
    return twos * _LOG_TWO + ratio * polynomial(ratio * ratio, _ATANH_SERIES)


@inline
def log1p(x: Lanes) -> Lanes:
    rounded = 1.0 + x
    return log(rounded) + (x - (rounded - 1.0)) / rounded


@inline
def checked_log(x: Lanes) -> Lanes:
    return if_less(0.0, x, log(x), math.nan)


@inline
def checked_log1p(x: Lanes) -> Lanes:
    return if_less(-1.0, x, log1p(x), math.nan)


@inline
def decay(x: Lanes) -> Lanes:
    return exp(-magnitude(x))


@inline
def logistic(x: Lanes) -> tuple[Lanes, Lanes, Lanes, Lanes]:
    """p = 1 / (1 + exp(-x)), 1 - p, log(1 + exp(x)) and log(1 + exp(-x))."""
    return logistic_after(x, decay(x))


@inline
def logistic_after(x: Lanes, small: Lanes) -> tuple[Lanes, Lanes, Lanes, Lanes]:
    """The same, given `decay(x)`."""
    # One division serves both 1 / (1 + small) and the series for its logarithm.
    shared = 1.0 / ((1.0 + small) * (2.0 + small))
    larger, ratio = shared * (2.0 + small), shared * small * (1.0 + small)
    smaller = small * larger
    rest = ratio * polynomial(ratio * ratio, _WIDE_ATANH_SERIES)
    shares = if_less(x, 0.0, smaller, larger), if_less(x, 0.0, larger, smaller)
    return (*shares, if_less(x, 0.0, rest, rest + x), if_less(x, 0.0, rest - x, rest))


@inline
def normal_log_cdf(x: Lanes) -> tuple[Lanes, Lanes]:
    """log Φ(x), and its derivative φ(x) / Φ(x)."""
    inverse = 1.0 / (magnitude(x) + 4.0)
    mills = polynomial(1.0 - 8.0 * inverse, _MILLS_SERIES) * inverse
    log_density = -0.5 * x * x - LOG_ROOT_TWO_PI
    density = exp(log_density)
    body = if_less(x, 0.0, mills, 1.0 - density * mills)
    return log(body) + if_less(x, 0.0, log_density, 0.0), if_less(x, 0.0, 1.0, density) / body


@inline
def gamma_functions(x: Lanes) -> tuple[Lanes, Lanes, Lanes]:
    """log Γ(x) and its first two derivatives: Stirling's series at x + 8, and the recurrence back."""
    far = x + 8.0
    inverse, log_far = 1.0 / far, log(far)
    product, first, second = spread(1.0), spread(0.0), spread(0.0)
    for k in range(8):
        reciprocal = 1.0 / (x + k)
        product *= (x + k) * inverse
        first += reciprocal
        second += reciprocal * reciprocal
    square = inverse * inverse
    stirling = (x - 0.5) * log_far - far + LOG_ROOT_TWO_PI + inverse * polynomial(square, _LOG_GAMMA_SERIES)
    digamma = log_far - 0.5 * inverse - square * polynomial(square, _DIGAMMA_SERIES)
    trigamma = inverse + square * (0.5 + inverse * polynomial(square, _BERNOULLI))
    return stirling - log(product), digamma - first, trigamma + second
