"""The distribution function, moments and draws of a family of which only the log density is known."""

from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np

from jointmix.arrays import Array
from jointmix.likelihood.differentiation.density import Density
from jointmix.likelihood.differentiation.symbols import Term
from jointmix.likelihood.families import tails
from jointmix.likelihood.families.family import Line, Predictors
from jointmix.likelihood.families.quantiles import flattened, roots, whole_draws

#: Of responses (cells, nodes), and of predictors with an axis for the nodes.
Function = Callable[[Array, Predictors], Array | float]
_CELLS_AT_ONCE = 500_000
_FIRST_TERMS = 32
_MOST_TERMS = 2**22
_NEGLIGIBLE = 1e-17
# An integral whose farthest node holds more than this share of it is infinite.
_OPEN_ENDED = 1e-4
_FAR_MASS = 1e-8


def _with_axis(at: Predictors) -> Predictors:
    return at.shifted(np.zeros((1, len(at.main), 1)))


def _dies_out(sizes: Array, masses: Array) -> Array:
    """Whether each row's terms are negligible at the outermost nodes that have any."""
    # Nodes that stop with more mass than this have met the edge of the range, not the end of a tail.
    far = masses < _FAR_MASS
    far[:, [0, -1]] = True
    kept = sizes > 0
    places = np.arange(sizes.shape[1])
    first = kept.argmax(axis=1)[:, None]
    last = places[-1] - kept[:, ::-1].argmax(axis=1)[:, None]
    ends = far & ((places == first) | (places == last))
    total = sizes.sum(axis=1)
    return np.asarray(np.isfinite(total) & (np.where(ends, sizes, 0).sum(axis=1) <= _OPEN_ENDED * total))


class Distribution(ABC):
    def __init__(self, density: Density) -> None:
        self._density = density

    def values(self, density: Density, y: Array, at: Predictors, size: Array | float | None = None) -> Array:
        """Any predictors after the family's own belong to a model for zeros."""
        own = at.auxiliary[: self._density.n_predictors - 1]
        return density.values(y, at.size if size is None else size, at.main, *own)

    @abstractmethod
    def _expectations(self, function: Function, at: Predictors) -> Array:
        """For flat predictors."""

    @abstractmethod
    def cdf(self, y: Array, at: Predictors) -> Array: ...

    @abstractmethod
    def sample(self, rng: np.random.Generator, at: Predictors) -> Array: ...

    def expectation(self, function: Function, at: Predictors) -> Array:
        flat, shape = flattened(at)
        with np.errstate(all="ignore"):
            return self._expectations(function, flat).reshape(shape)

    def mean(self, at: Predictors) -> Array:
        return self.expectation(lambda y, at: y / np.maximum(at.size, 1), at)

    def variance(self, _: Array, at: Predictors) -> Array:
        squares = self.expectation(lambda y, at: (y / np.maximum(at.size, 1)) ** 2, at)
        return np.asarray(squares - self.mean(at) ** 2)


class Counts(Distribution):
    def __init__(self, density: Density, has_trials: bool) -> None:
        super().__init__(density)
        self._has_trials = has_trials

    def _sums(self, function: Function, at: Predictors, last: Array) -> Array:
        """From zero to each cell's `last`, or to where its probabilities have run out."""
        last = np.minimum(last, at.size) if self._has_trials else last
        sums = np.zeros(len(last))
        masses = np.zeros(len(last))
        cells = np.flatnonzero(last >= 0)
        first = 0
        while len(cells) and first < _MOST_TERMS:
            counts = first + np.arange(max(min(first + _FIRST_TERMS, _CELLS_AT_ONCE // len(cells)), 1.0))
            own = _with_axis(at.take(cells))
            chances = np.where(
                counts <= last[cells, None], np.exp(self.values(self._density, counts, own)), 0
            )
            terms = np.where(chances == 0, 0, chances * function(counts, own))
            sums[cells] += terms.sum(axis=1)
            masses[cells] += chances.sum(axis=1)
            first += len(counts)
            more = (masses[cells] == 0) | (chances[:, -1] > _NEGLIGIBLE * masses[cells])
            # Under a tail that falls as a power, the terms can matter long after the chances have ceased to.
            more |= first * np.abs(terms[:, -1]) > _OPEN_ENDED * np.abs(sums[cells])
            cells = cells[more & (last[cells] >= first) & (masses[cells] < 2)]
        sums[cells] = np.nan
        return sums

    def _expectations(self, function: Function, at: Predictors) -> Array:
        return self._sums(function, at, np.full(len(at.main), np.inf))

    def cdf(self, y: Array, at: Predictors) -> Array:
        main, y = np.broadcast_arrays(at.main, y)
        flat, shape = flattened(at._replace(main=main))
        with np.errstate(all="ignore"):
            sums = self._sums(lambda y, at: 1.0, flat, np.broadcast_to(y, shape).ravel())
        return np.asarray(np.minimum(sums, 1).reshape(shape))

    def sample(self, rng: np.random.Generator, at: Predictors) -> Array:
        draws = whole_draws(self.cdf, rng, at)
        return np.minimum(draws, at.size) if self._has_trials else draws


class Continuous(Distribution):
    """Its density on the `line` must have one mode."""

    def __init__(self, density: Density, line: Line) -> None:
        super().__init__(density)
        self._line = line

        def of_place(pick: Callable[[Callable[[Term], Term], Term], Term]) -> Density:
            return Density(
                lambda place, _, *own: pick(tails.on_line(density, line, *own), place), density.n_predictors
            )

        self._on_line = of_place(lambda log_density, place: log_density(place))
        self._slope = of_place(lambda *given: tails.slope_and_width(*given)[0])
        self._width = of_place(lambda *given: tails.slope_and_width(*given)[1])
        self._log_tail = Density(lambda *given: tails.log_tail(density, line, *given), density.n_predictors)

    def modes(self, at: Predictors) -> Array:
        """On the line, for flat predictors."""
        ones = np.ones(len(at.main))
        return roots(lambda place, cells: -self.values(self._slope, place, at.take(cells)), at.main, ones)

    def _expectations(self, function: Function, at: Predictors) -> Array:
        distances, weights = tails.half_line_node(np.arange(tails.N_NODES))
        distances = np.append(-distances[::-1], distances)
        weights = np.append(weights[::-1], weights)
        found = np.empty(len(at.main))
        step = _CELLS_AT_ONCE // len(weights)
        for cells in (slice(start, start + step) for start in range(0, len(found), step)):
            own = _with_axis(at.take(cells))
            modes = self.modes(at.take(cells))[:, None]
            widths = self.values(self._width, modes, own)
            places = modes + widths * distances
            masses = widths * weights * np.exp(self.values(self._on_line, places, own))
            # Far out, a formula may overflow where its density is nil.
            terms = np.where(
                (masses > _NEGLIGIBLE**10) & (masses < 1),
                masses * function(self._line.inverse(places), own),
                0,
            )
            found[cells] = np.where(_dies_out(np.abs(terms), masses), terms.sum(axis=1), np.nan)
        return found

    def cdf(self, y: Array, at: Predictors) -> Array:
        with np.errstate(all="ignore"):
            found = np.exp(self.values(self._log_tail, y, at, tails.BELOW))
            # The density has underflowed, so the response is beyond all of it on one side.
            return np.where(np.isnan(found), self._line.forward(y) > at.main, found)

    def sample(self, rng: np.random.Generator, at: Predictors) -> Array:
        flat, shape = flattened(at)
        shares = rng.random(len(flat.main))
        modes = self.modes(flat)

        def excess(places: Array, cells: Array) -> Array:
            return self.cdf(self._line.inverse(places), flat.take(cells)) - shares[cells]

        with np.errstate(all="ignore"):
            places = roots(excess, modes, self.values(self._width, modes, flat))
        return np.asarray(self._line.inverse(places).reshape(shape))
