"""Design matrices whose levels, knots and centring are frozen at fit time."""

import copy
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from itertools import combinations, product
from math import prod
from typing import NamedTuple, Protocol

import numpy as np

from jointmix.arrays import Array
from jointmix.data.columns import Column, Columns, Labels, decoded
from jointmix.errors import DataError
from jointmix.formula.expression import LOGICAL, Expression, as_factor
from jointmix.formula.functions import WIDE, FactorState
from jointmix.formula.parse import Product

#: Says in words whose rows a mask picks, for messages.
Whose = Callable[[Array], str]

MOST_COLUMNS = 1_000


class Sample(Protocol):
    """The complete rows that a design is frozen on. Columns are fetched only if something is learned."""

    def __getitem__(self, name: str) -> Column: ...

    def is_text(self, name: str) -> bool: ...

    def is_logical(self, name: str) -> bool: ...


class ColumnPart(NamedTuple):
    """One factor of a design column: which level or which of its columns, or None if it has just one."""

    factor: Expression
    which: int | None
    name: str


def learn(factors: Iterable[Expression], sample: Sample, states: dict[str, FactorState]) -> None:
    """Add to `states` what these factors need in order to be evaluated on other data."""
    for factor in factors:
        bare = factor
        while bare.operation in ("I", "carry") and bare.arguments:
            bare = bare.arguments[0]
        if bare.operation == "C" or (bare.operation == "column" and sample.is_text(bare.key)):
            factor = as_factor(factor)
        elif bare.operation in LOGICAL or (bare.operation == "column" and sample.is_logical(bare.value)):
            states[factor.label] = {"logical": True}
        if factor.learns or any(map(sample.is_text, factor.variables)):
            factor.evaluate({key: sample[key] for key in factor.variables}, states, learn=True)


def evaluate_numbers(
    factor: Expression, columns: Columns, states: dict[str, FactorState], whose: Whose
) -> Array:
    value = decoded(factor.evaluate(columns, states))
    if isinstance(value, Labels | str | list):
        raise DataError(f"`{factor.label}` must give numbers, but it gives text or a list.")
    finite = np.isfinite(value)
    if not finite.all():
        bad = ~finite.reshape(len(finite), -1).all(axis=1) if finite.ndim else np.array(True)
        raise DataError(
            f"`{factor.label}` is infinite or undefined for {whose(bad)}. Correct those values of "
            f"{', '.join(f'`{name}`' for name in factor.variables)}, make them missing, or change the term."
        )
    return np.asarray(value)


def _pieces(term: Product, factors: Sequence[Expression]) -> list[frozenset[Expression]]:
    """What a term spans: its numbers, times the contrasts of each choice of its categorical `factors`."""
    numeric = frozenset(term) - set(factors)
    return [numeric | set(some) for n in range(len(factors) + 1) for some in combinations(factors, n)]


def _codings(
    terms: Sequence[Product], categorical: Callable[[Expression], bool], elsewhere: Collection[Product]
) -> list[tuple[Product, set[Expression]]]:
    """Each term, with the factors that keep their first level because earlier terms do not span it."""
    spanned = set(map(frozenset, elsewhere))
    codings = []
    for term in terms:
        factors = [factor for factor in term if categorical(factor)]
        needed = _pieces(term, factors)
        pieces = [(piece, set[Expression]()) for piece in needed if piece not in spanned]
        spanned.update(needed)
        # A piece, and the same piece times the contrasts of one more factor, make that factor's full coding.
        for factor in reversed(factors):
            for piece, full in list(pieces):
                if factor not in piece and (piece | {factor}, full) in pieces:
                    pieces.remove((piece, full))
                    pieces[pieces.index((piece | {factor}, full))] = (piece | {factor}, full | {factor})
        codings += [(tuple(factor for factor in term if factor in piece), full) for piece, full in pieces]
    return codings


def _column_of(value: Array, which: int) -> Array:
    """A truth value has a column for false and one for true. A share in between weighs the two."""
    return value[:, which] if value.ndim > 1 else value if which else 1 - value


class Design:
    """The columns of some terms. Factors in `stand_ins` count as one, with a column for each suffix.

    Products that the model has `elsewhere` get no columns, and other terms are coded as if they had.
    """

    def __init__(
        self,
        terms: Sequence[Product],
        states: dict[str, FactorState],
        stand_ins: Mapping[Expression, Sequence[str]] | None = None,
        elsewhere: Collection[Product] = (),
    ) -> None:
        self.terms = terms
        self.states = states
        self._stand_ins = stand_ins or {}
        self._factors: dict[str, Expression] = {}
        coded = [
            [self._parts(factor, factor in full) for factor in term]
            for term, full in _codings(terms, self._is_categorical, elsewhere)
        ]
        sizes = [prod(map(len, term)) for term in coded]
        if sum(sizes) > MOST_COLUMNS:
            widest = ":".join(parts[0].factor.label for parts in coded[sizes.index(max(sizes))])
            raise DataError(
                f"The design has {sum(sizes):,} columns, {max(sizes):,} of them from `{widest}`; the limit "
                f"is {MOST_COLUMNS:,}. An id belongs in a random term such as `(1 | id)`, not among the "
                "fixed ones."
            )
        # The first factor varies fastest, as in R and formulaic.
        self.columns = [parts[::-1] for term in coded for parts in product(*term[::-1])]
        self.names = [":".join(part.name for part in parts) or "Intercept" for parts in self.columns]

    def extend(self, other: "Design", names: Sequence[str]) -> None:
        """Add these columns of another design on the same states."""
        self.columns += [other.columns[other.names.index(name)] for name in names]
        self.names += names

    def narrowed(self, places: Sequence[int]) -> "Design":
        """With only these columns, so that it needs only their covariates."""
        narrow = copy.copy(self)
        narrow.columns = [self.columns[place] for place in places]
        narrow.names = [self.names[place] for place in places]
        return narrow

    def _is_factor(self, factor: Expression) -> bool:
        return "levels" in self.states.get(factor.label, {})

    def _as_factor(self, factor: Expression) -> Expression:
        """Kept, since a fit builds its design several times."""
        if factor.label not in self._factors:
            self._factors[factor.label] = as_factor(factor)
        return self._factors[factor.label]

    def _is_logical(self, factor: Expression) -> bool:
        return "logical" in self.states.get(factor.label, {})

    def _is_categorical(self, factor: Expression) -> bool:
        return factor.operation != "dummy" and (self._is_factor(factor) or self._is_logical(factor))

    def asks_for(self, product: Product) -> bool:
        """Whether its terms span this product, be it here or elsewhere."""
        return any(
            frozenset(product) in _pieces(term, list(filter(self._is_categorical, term)))
            for term in self.terms
        )

    def _parts(self, factor: Expression, full: bool) -> list[ColumnPart]:
        label = factor.label
        if factor in self._stand_ins:
            return [
                ColumnPart(factor, which, label + suffix)
                for which, suffix in enumerate(self._stand_ins[factor])
            ]
        if factor.operation == "dummy" and (kept := self.states[label]["kept"]):
            levels = self.states[label]["levels"]
            return [
                ColumnPart(factor, code, f"{label}[{levels[code]}]" if kept[1:] else label) for code in kept
            ]
        if self._is_factor(factor):
            levels = self.states[label]["levels"]
            if len(levels) < 2:
                raise DataError(
                    f"`{label}` has only the level {levels[0]!r} in the rows used. Drop the term."
                )
            named = [
                ColumnPart(factor, code, f"{label}[{'' if full else 'T.'}{level}]")
                for code, level in enumerate(levels)
            ]
            return named if full else named[1:]
        if full and self._is_logical(factor):
            return [ColumnPart(factor, int(level), f"{label}[{level}]") for level in (False, True)]
        if factor.operation in WIDE:
            return [
                ColumnPart(factor, which, f"{label}[{which + 1}]")
                for which in range(self.states[label]["width"])
            ]
        return [ColumnPart(factor, None, label)]

    def matrix(self, columns: Columns, n_rows: int, whose: Whose, dtype: type = float) -> Array:
        """The design on complete rows, with each column contiguous."""
        values: dict[str, Array] = {}
        multipliers: dict[tuple[str, int | None], Array] = {}

        def multiplier(factor: Expression, which: int | None) -> Array:
            is_factor = self._is_factor(factor)
            if factor.label not in values:
                values[factor.label] = (
                    self._as_factor(factor).evaluate(columns, self.states).codes
                    if is_factor
                    else evaluate_numbers(factor, columns, self.states, whose)
                )
            value = values[factor.label]
            return value if which is None else value == which if is_factor else _column_of(value, which)

        result: Array = np.ones((len(self.columns), n_rows), dtype=dtype)
        for column, parts in zip(result, self.columns, strict=True):
            for factor, which, _ in parts:
                if self._stand_ins and factor in self._stand_ins:
                    continue
                if (factor.label, which) not in multipliers:
                    multipliers[factor.label, which] = multiplier(factor, which)
                column *= multipliers[factor.label, which]
        return result.T
