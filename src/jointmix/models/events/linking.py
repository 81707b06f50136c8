"""The columns of a hazard's design that read the markers or a shared frailty."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from jointmix.arrays import Array, Indices
from jointmix.data.columns import Columns
from jointmix.formula.design import Design, Whose, evaluate_numbers
from jointmix.formula.expression import Expression
from jointmix.formula.functions import WIDE, FactorState
from jointmix.likelihood.bends import Bent
from jointmix.likelihood.row_sets import Addend, RowSet
from jointmix.models.effects import Effects
from jointmix.models.events.curves import Curves
from jointmix.models.events.links import LinkColumn
from jointmix.models.events.log_hazard import LogHazard
from jointmix.models.events.paths import Path
from jointmix.models.predictor import Designs, Predictor
from jointmix.models.spec import CauseSpec

#: By a link of a formula, its columns.
Linked = Mapping[Expression, Sequence[LinkColumn]]


class LinkDesigns(NamedTuple):
    """At some rows."""

    #: For each linear column: the designs of its link, times the covariates of its term.
    linear: list[Designs]
    #: For the curved columns: the designs of their links, their knowns, and the covariates of their terms.
    in_curves: list[Designs]
    knowns: list[Array]
    multipliers: Array


def suffixes(
    spec: CauseSpec, linked: Linked, states: dict[str, FactorState], effects: Effects
) -> dict[Expression, list[str]]:
    """For the columns of each factor that reads a link."""
    found = {factor: [""] for factor in spec.linking}
    for factor in spec.linking:
        if factor in linked and spec.links[factor].kind.by_effect:
            found[factor] = [f"[{effects.names[one.predictor.effects[one.which]]}]" for one in linked[factor]]
        elif factor.operation in WIDE:
            found[factor] = [f"[{place + 1}]" for place in range(states[factor.label]["width"])]
    return found


class Linking:
    """`coefficients` has the natural parameter of each column of the design."""

    def __init__(
        self, spec: CauseSpec, linked: Linked, design: Design, coefficients: Indices, effects: Effects
    ) -> None:
        self._states = design.states
        self._effects = effects
        self.read = list(dict.fromkeys(column for columns in linked.values() for column in columns))
        reading = {
            column: own
            for column, parts in enumerate(design.columns)
            if (own := [part for part in parts if part.factor in spec.linking])
        }
        #: By the design column that has it.
        self.linear = {
            column: linked[parts[0].factor][parts[0].which or 0]
            for column, parts in reading.items()
            if len(parts) == 1 and parts[0].factor in linked
        }
        self.curved = [column for column in reading if column not in self.linear]
        self.curves = (
            Curves([reading[column] for column in self.curved], linked, design.states)
            if self.curved
            else None
        )
        self.columns = [*self.linear, *self.curved]
        self.indices = coefficients[self.columns]
        self._linear_indices, self._curved_indices = np.split(self.indices, [len(self.linear)])
        self._multiplied = {column for column in self.linear if len(design.columns[column]) > 1}
        self._in_curves = self.curves.links if self.curves else []

    def knowns(self, columns: Columns, n_rows: int, whose: Whose) -> list[Array]:
        return [
            np.broadcast_to(
                evaluate_numbers(one, columns, self._states, whose) if isinstance(one, Expression) else one,
                n_rows,
            ).astype(float, copy=False)
            for one in (self.curves.knowns if self.curves else ())
        ]

    def designs(
        self, paths: Mapping[str, Path], subject: Array, time: Array, matrix: Array, knowns: list[Array]
    ) -> LinkDesigns:
        """`matrix` is the design's, (columns, rows), with one in the place of whatever reads a link."""
        shared = {
            one: one.link.designs(paths[one.predictor.key], subject, time, one.which)
            for one in {*self.linear.values(), *self._in_curves}
        }
        linear = [
            Designs(*((part.T * matrix[column]).T for part in shared[one]))
            if column in self._multiplied
            else shared[one]
            for column, one in self.linear.items()
        ]
        return LinkDesigns(linear, [shared[one] for one in self._in_curves], knowns, matrix[self.curved].T)

    def with_predictors(self, designs: LinkDesigns) -> list[tuple[Predictor, Designs]]:
        """The linear columns' and then those in curves."""
        predictors = [one.predictor for one in (*self.linear.values(), *self._in_curves)]
        return list(zip(predictors, [*designs.linear, *designs.in_curves], strict=True))

    def plugged(self, designs: LinkDesigns, natural: Array, effects: Array) -> list[Array]:
        """Its `columns`, with each row's effects b taken as known."""
        values = [
            predictor.linear(own, natural).given(effects) for predictor, own in self.with_predictors(designs)
        ]
        if self.curves is None:
            return values
        curved = self.curves.columns(values[len(self.linear) :], designs.knowns) * designs.multipliers
        return [*values[: len(self.linear)], *curved.T]

    def _bent(self, curves: Curves, linear_is_random: bool = True) -> Bent:
        return Bent(curves.bends, len(curves.links), len(curves.knowns), linear_is_random)

    def added_to_rows(self, rows: RowSet, designs: LinkDesigns, natural: Array) -> RowSet:
        """A linear link is its predictor, times the link's coefficient."""
        factor = self._effects.indices
        addends = list(rows.addends)
        for coefficient, one, own in zip(
            self._linear_indices.tolist(), self.linear.values(), designs.linear, strict=True
        ):
            addends += one.predictor.addends(own, factor, multiplier=coefficient)
        if self.curves is None:
            return replace(rows, addends=addends)
        bent = self._bent(self.curves, any(one.random for one in addends))
        addends = [one._replace(predictor=bent.linear_place) for one in addends]
        units = []
        for place, one, own in zip(bent.link_places, self._in_curves, designs.in_curves, strict=True):
            # The rules take a predictor's loadings as its strength, so those must have no units.
            loadings = one.predictor.linear(own, natural).loadings(self._effects.factor(natural))
            units.append(float(np.linalg.norm(loadings)) / max(len(loadings), 1) ** 0.5 or 1.0)
            addends += one.predictor.addends(Designs(*(part / units[-1] for part in own)), factor, place)
        places = [bent.linear_place, *range(1 + bent.n_links, bent.n_predictors)]
        for place, weights in zip(places, self.curves.mixtures.T, strict=True):
            used = weights != 0
            addends.append(
                Addend(designs.multipliers[:, used] * weights[used], self._curved_indices[used], place)
            )
        return replace(
            rows,
            kernel=bent.kernel,
            addends=addends,
            n_predictors=bent.n_predictors,
            curved=True,
            constants=[*units, *designs.knowns],
        )

    def added_to(self, fixed: Array, loadings: Array, designs: LinkDesigns, natural: Array) -> LogHazard:
        """To the rest of a log hazard, at b = 0 and its loadings on b."""
        parts = np.zeros((1 + len(self._in_curves), *fixed.shape))
        on_effects = np.zeros((len(parts), *loadings.shape))
        parts[0], on_effects[0] = fixed, loadings
        targets = [(0, coefficient) for coefficient in natural[self._linear_indices]]
        targets += [(place, 1.0) for place in range(1, len(parts))]
        for (place, coefficient), (predictor, own) in zip(
            targets, self.with_predictors(designs), strict=True
        ):
            linear = predictor.linear(own, natural)
            parts[place] += coefficient * linear.fixed
            on_effects[place][:, linear.effects] += coefficient * linear.random
        if self.curves is None:
            return LogHazard(parts, on_effects)
        constant, *coefficients = (
            self.curves.mixtures.T @ (designs.multipliers * natural[self._curved_indices]).T
        )
        parts[0] += constant
        return LogHazard(parts, on_effects, self._bent(self.curves), coefficients, designs.knowns)
