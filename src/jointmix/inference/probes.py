"""Made-up rows, on which models without their data can be compared.

Arithmetic, polynomials and splines are computed. Any other expression gets random values of its own, so
one design spans another here only if it does for any data.
"""

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from jointmix.arrays import Array
from jointmix.data.columns import as_labels, combine_labels
from jointmix.formula.design import ColumnPart, Design
from jointmix.formula.expression import Expression
from jointmix.formula.functions import WIDE, FactorState
from jointmix.inference.forms import EventRows, Form, ResponseRows, baseline_design
from jointmix.models.events.hazard import Hazard
from jointmix.models.model import Model
from jointmix.models.predictor import Designs, Predictor
from jointmix.models.submodel import Submodel

_WRAPPERS = ("I", "C", "carry", "as.numeric")
_COMPUTED = ("constant", "+", "-", "*", "/", "**", "negative", "square", "scale", "center", *WIDE)
_FEWEST_ROWS = 1_000
_ROWS_A_PARAMETER = 20
_GROUPS = 5
_USUAL_RANGE = (0.5, 3.0)


def _bare(expression: Expression) -> Expression:
    while expression.operation in _WRAPPERS and expression.arguments:
        expression = expression.arguments[0]
    return expression


def _key(expression: Expression) -> str:
    bare = _bare(expression)
    return bare.key if bare.operation == "column" else bare.label


def _learned(model: Model) -> Iterator[tuple[Expression, FactorState]]:
    parts: list[Submodel | Hazard] = [*model.submodels, *model.hazards]
    for part in parts:
        yield from ((factor, part.states.get(factor.label, {})) for factor in part.spec.factors)


def _strata_levels(model: Model) -> Iterator[tuple[str, list[Any]]]:
    """Strata that are numbers have no state, but their baselines are named after them."""
    for hazard in model.hazards:
        names = [name.split(":", len(hazard.spec.strata) - 1) for name in hazard.baselines]
        for factor, labels in zip(hazard.spec.strata, zip(*names, strict=True), strict=False):
            yield _key(factor), sorted(set(labels))


class Probe:
    """An expression has the same values in each of the models."""

    def __init__(self, models: Sequence[Model]) -> None:
        self._size = _FEWEST_ROWS + _ROWS_A_PARAMETER * max(one.parameters.n_working for one in models)
        self._levels: dict[str, list[Any]] = {}
        self._ranges: dict[str, tuple[float, float]] = {}
        for model in models:
            for factor, state in _learned(model):
                if "levels" in state or "logical" in state:
                    self._levels[_key(factor)] = state.get("levels", [False, True])
                elif "knots" in state:
                    self._ranges[_key(factor.arguments[0])] = state["lower"], state["upper"]
                elif "centres" in state:
                    centre, sd = state["centres"][0], state["norms"][1]
                    self._ranges.setdefault(_key(factor.arguments[0]), (centre - sd, centre + sd))
        for model in models:
            if model.hazards:
                self._ranges[model.spec.time] = model.origin, model.last_exit
                self._levels = dict(_strata_levels(model)) | self._levels

    def _uniform(self, key: str) -> Array:
        return np.random.default_rng(zlib.crc32(key.encode())).random(self._size)

    def _codes(self, key: str, count: int) -> Array:
        return (self._uniform(key) * count).astype(int)

    def _labels(self, key: str) -> Array:
        levels = np.array(self._levels.get(key, range(_GROUPS)), dtype=object)
        return np.asarray(levels[self._codes(key, len(levels))])

    def _leaf(self, key: str) -> Array:
        if key not in self._levels:
            low, high = self._ranges.get(key, _USUAL_RANGE)
            return low + (high - low) * self._uniform(key)
        numbers = [getattr(level, "code", level) for level in self._levels[key]]
        values = np.arange(len(numbers)) if any(isinstance(one, str) for one in numbers) else numbers
        return np.array(values, dtype=float)[self._codes(key, len(values))]

    def _simplified(self, expression: Expression) -> Expression:
        """With a column of its own for each part that is not computed."""
        bare = _bare(expression)
        key = _key(expression)
        if bare.operation not in _COMPUTED or key in self._ranges or key in self._levels:
            return Expression(key, "column", value=key)
        # The other arguments of a spline are in its state.
        arguments = bare.arguments[:1] if bare.operation in WIDE else bare.arguments
        return replace(bare, arguments=tuple(map(self._simplified, arguments)), keywords=())

    def _numbers(self, expression: Expression, states: dict[str, FactorState]) -> Array:
        simple = self._simplified(expression)
        values = simple.evaluate({key: self._leaf(key) for key in simple.variables}, states)
        undefined = np.ndim(values) == 1 and not np.isfinite(values).all()
        return self._uniform(expression.label) if undefined else np.asarray(values)

    def _part(self, part: ColumnPart, states: dict[str, FactorState]) -> Array:
        state = states.get(part.factor.label, {})
        if part.which is None:
            return self._numbers(part.factor, states)
        if part.factor.operation in WIDE:
            return self._numbers(part.factor, states)[:, part.which]
        return np.asarray(self._labels(_key(part.factor)) == state.get("levels", [False, True])[part.which])

    def _matrix(self, design: Design, as_one: Sequence[Expression] = ()) -> Array:
        matrix = np.ones((self._size, len(design.columns)))
        for column, parts in zip(matrix.T, design.columns, strict=True):
            for part in parts:
                if part.factor not in as_one:
                    column *= self._part(part, design.states)
        return matrix

    def _offset(self, owner: Predictor | Hazard) -> Array:
        offsets = (self._numbers(one, owner.states) for one in owner.spec.formula.offsets)
        return sum(offsets, np.zeros(self._size))

    def _cells(self, keys: Sequence[str]) -> Array:
        return combine_labels([as_labels(self._labels(key)) for key in keys]).codes

    def _designs(self, predictor: Predictor) -> Designs:
        random = np.hstack([np.empty((self._size, 0)), *map(self._matrix, predictor.random)])
        return Designs(self._matrix(predictor.fixed), self._offset(predictor), random)

    def _response_rows(self, model: Model, submodel: Submodel) -> ResponseRows:
        return ResponseRows(
            {role: self._designs(predictor) for role, predictor in submodel.predictors.items()},
            {level.name: self._cells(level.columns) for level in model.levels},
        )

    def _event_rows(self, model: Model, hazard: Hazard) -> EventRows:
        strata = [self._labels(_key(one)) for one in hazard.spec.strata]
        names = [":".join(str(labels[row]) for labels in strata) for row in range(self._size)]
        stratum = as_labels(np.array(names, dtype=object)).codes_in(list(hazard.baselines))
        knowns = [
            self._numbers(one, hazard.states) if isinstance(one, Expression) else np.full(self._size, one)
            for one in (hazard.linking.curves.knowns if hazard.linking.curves else ())
        ]
        return EventRows(
            baseline_design(hazard, stratum, self._leaf(model.spec.time)),
            self._matrix(hazard.design, hazard.spec.linking),
            self._offset(hazard),
            np.reshape(knowns, (-1, self._size)).T,
            self._designs(hazard.frailty).random if hazard.frailty else np.empty((self._size, 0)),
            {level.name: self._cells(level.columns) for level in model.levels},
        )

    def form(self, model: Model) -> Form:
        return Form(
            model,
            [self._response_rows(model, submodel) for submodel in model.submodels],
            [self._event_rows(model, hazard) for hazard in model.hazards],
        )
