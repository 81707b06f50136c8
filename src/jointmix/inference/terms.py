"""A formula's terms as linear functions of the coefficients, whatever the coding of their factors.

A design spans *pieces*: a product of numeric factors, times the contrasts of some categorical ones, averaged
over the levels of the rest. A term has the pieces that the model would lose without it.
"""

from collections.abc import Collection, Iterator
from functools import cached_property, lru_cache
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy.linalg import helmert

from jointmix.arrays import Array
from jointmix.errors import DataError, first_few
from jointmix.formula.design import Design
from jointmix.formula.parse import Product
from jointmix.inference.estimates import Reported
from jointmix.models.quantities import name_of

#: The labels of its factors.
Piece = frozenset[str]

# A column with less than this share in a dependency is there by rounding.
_ROUNDING = 1e-8


class ModelTerm(NamedTuple):
    #: As in `params`, and without its part.
    name: str
    label: str
    factors: Piece
    numeric: Piece
    pieces: list[Piece]
    #: Its functions, a row each, of all the reported quantities. They are orthonormal on a balanced design.
    weights: Array


@lru_cache(maxsize=64)
def _contrasts(n_levels: int) -> list[list[float]]:
    """For each level, its value in contrasts that have a mean square of one."""
    return list((helmert(n_levels).T * np.sqrt(n_levels)).tolist())


def _labels(product: Product) -> Piece:
    return frozenset(factor.label for factor in product)


class FixedTerms:
    """The fixed terms of one linear predictor.

    `dependencies` are combinations of the columns that were zero in the fit, and `unit` is a large change in
    the predictor. Products that the model has `elsewhere` belong to no term.
    """

    def __init__(
        self,
        part: str,
        design: Design,
        reported: Reported,
        dependencies: Array,
        unit: float = 1.0,
        elsewhere: Collection[Product] = (),
        prefix: str = "",
    ) -> None:
        self._part = part
        self._design = design
        self._reported = reported
        self._dependencies, self._unit = dependencies, unit
        self._prefix = prefix
        self._elsewhere = {Piece(), *map(_labels, elsewhere)}
        names = [prefix + name for name in design.names]
        known = set(names)
        self._positions = [
            place
            for place, (own, term, scale) in enumerate(
                zip(reported.parts, reported.terms, reported.scales, strict=True)
            )
            if own == part and term in known and scale == "tested"
        ]
        # Columns that belong to thresholds or a baseline, as an intercept may, are not in this part.
        own = {reported.terms[position] for position in self._positions}
        named = [column for column, name in enumerate(names) if name in own]
        # A covariate may be called Intercept too.
        self._columns = named[len(named) - len(self._positions) :]
        self._n_levels = {
            label: len(state["levels"]) if "levels" in state else 2
            for label, state in design.states.items()
            if "levels" in state or "logical" in state
        }

    def _spanned(self, factors: Piece) -> list[Piece]:
        categorical = sorted(factors & self._n_levels.keys())
        numeric = factors.difference(categorical)
        sizes = range(len(categorical) + 1)
        return [numeric.union(some) for size in sizes for some in combinations(categorical, size)]

    @cached_property
    def _functions(self) -> dict[Piece, Array]:
        """Each piece's share of every column."""
        blocks: dict[Piece, dict[tuple[int | None, ...], dict[int, list[float]]]] = {}
        for position, column in zip(self._positions, self._columns, strict=True):
            chosen = sorted((part.factor.label, part.which) for part in self._design.columns[column])
            numeric = {label: which for label, which in chosen if label not in self._n_levels}
            shares = {Piece(numeric): [1.0]}
            for label, which in chosen:
                if count := self._n_levels.get(label):
                    # A truth value with one column is the indicator of its second level.
                    level = _contrasts(count)[1 if which is None else which]
                    averaged = {piece: [one / count for one in share] for piece, share in shares.items()}
                    shares = averaged | {
                        piece | {label}: [one * other for one in share for other in level]
                        for piece, share in averaged.items()
                    }
            for piece, share in shares.items():
                blocks.setdefault(piece, {}).setdefault(tuple(numeric.values()), {})[position] = share
        return {piece: self._stacked(list(own.values())) for piece, own in blocks.items()}

    def _stacked(self, blocks: list[dict[int, list[float]]]) -> Array:
        """There is a block for each column of a spline."""
        height = len(next(iter(blocks[0].values())))
        weights = np.zeros((len(self._reported.parts), len(blocks), height))
        for place, block in enumerate(blocks):
            weights[list(block), place] = list(block.values())
        return weights.reshape(len(weights), -1).T

    @cached_property
    def terms(self) -> list[ModelTerm]:
        spans = {factors: self._spanned(factors) for factors in map(_labels, self._design.terms)}
        terms = []
        for product in self._design.terms:
            factors = _labels(product)
            others = (span for other, span in spans.items() if not factors <= other)
            taken = self._elsewhere.union(*others)
            if pieces := [piece for piece in spans[factors] if piece not in taken]:
                label = self._prefix + ":".join(factor.label for factor in product)
                numeric = factors.difference(self._n_levels)
                weights = np.concatenate([self._functions[piece] for piece in pieces])
                terms.append(ModelTerm(name_of(self._part, label), label, factors, numeric, pieces, weights))
        return terms

    @cached_property
    def aliased(self) -> list[int]:
        return [position for position in self._positions if self._reported.aliased[position]]

    @cached_property
    def _known_dependencies(self) -> Array:
        """Over the reported quantities, and cleared of rounding."""
        vectors = np.zeros((len(self._dependencies), len(self._reported.parts)))
        if len(vectors):
            own = self._dependencies[:, self._columns]
            steps = np.linalg.norm(self._reported.gradients[self._positions], axis=1)
            vectors[:, self._positions] = np.where(np.abs(own) * self._unit > _ROUNDING * steps, own, 0.0)
        return vectors

    @cached_property
    def unexplained(self) -> list[int]:
        """Coefficients that were left out, with no record of which earlier columns they repeat."""
        return [position for position in self.aliased if not self._known_dependencies[:, position].any()]

    @cached_property
    def unseen(self) -> Array:
        """Rows are changes of the coefficients that leave every fitted value as it is."""
        return np.vstack([self._known_dependencies, np.eye(len(self._reported.parts))[self.unexplained]])


def predictors_of(reported: Reported) -> Iterator[FixedTerms]:
    model, natural = reported.estimates.model, reported.estimates.natural
    none = np.zeros((0, 0))
    for submodel in model.submodels:
        for one in submodel.predictors.values():
            if one.spec.parameter is None and one.spec.by_level is None:
                unit = model.noise_unit(submodel, natural) if one is submodel.mean else 1.0
                dependencies = model.dependencies.get(one.key, none)
                yield FixedTerms(
                    one.spec.part, one.fixed, reported, dependencies, unit, prefix=one.spec.prefix
                )
    for hazard in model.hazards:
        dependencies = model.dependencies.get(hazard.name, none)
        # These were recorded with the baseline first and the links last.
        by_index = np.zeros((len(dependencies), len(natural)))
        if len(dependencies):
            by_index[:, hazard.indices] = dependencies
        yield FixedTerms(
            hazard.name,
            hazard.design,
            reported,
            by_index[:, hazard.coefficients],
            elsewhere=hazard.left_to_baseline,
        )


def check_same_meanings(first: Reported, again: Reported) -> None:
    """A column that is newly left out as a combination of others changes what their coefficients mean."""
    names = np.array(again.names)
    lost = again.aliased & ~np.isin(names, np.array(first.names)[first.aliased])
    for terms in predictors_of(again) if lost.any() else ():
        for involved in terms.unseen != 0:
            if involved.sum() > 1 and lost[involved].any():
                raise DataError(
                    f"These data cannot tell {first_few(f'`{name}`' for name in names[involved])} apart, as "
                    "when a reference level has no row. So they would not mean what they did in the first "
                    "fit. Make a new fit."
                )
