"""The names under which a model's natural parameters are saved. They are part of the format."""

from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import NamedTuple

from jointmix.arrays import Indices
from jointmix.likelihood.parameters import ZERO
from jointmix.models.effects import Bracket
from jointmix.models.model import Model
from jointmix.models.predictor import MEAN, MEMBERSHIP
from jointmix.models.residual import RESIDUAL

#: With the roles of predictors, these are the kinds of owner.
THRESHOLDS = "thresholds"
BASELINE = "baseline"
HAZARD = "hazard"
FACTOR = "factor"


class Owner(NamedTuple):
    """What some parameters belong to: a part `of` a submodel or a transition, or one effect's row of F."""

    kind: str
    of: str
    stratum: str = ""

    def __str__(self) -> str:
        return f"{self.kind} of {self.of}" + (f" in {self.stratum}" if self.stratum else "")


def _distinct(names: Iterable[str], taken: set[str]) -> list[str]:
    """Names can coincide, as the intercept's does with that of a column called `Intercept`."""
    found = []
    for name in names:
        while name in taken:
            name += "'"
        taken.add(name)
        found.append(name)
    return found


def _effect_name(bracket: Bracket, column: str) -> str:
    role = "" if bracket.role == MEAN else bracket.role
    return f"({': '.join(filter(None, (role, bracket.submodel, column)))} | {bracket.level})"


def effect_names(model: Model) -> list[str]:
    names = (_effect_name(bracket, column) for bracket in model.effects.brackets for column in bracket.names)
    return _distinct(names, set())


def _columns(model: Model) -> Iterator[tuple[Owner, list[str], Indices]]:
    for submodel in model.submodels:
        label = submodel.spec.label
        for role, predictor in submodel.predictors.items():
            yield Owner(role, label), predictor.fixed.names, predictor.coefficients
        if len(submodel.thresholds):
            cuts = [f"{low}|{high}" for low, high in pairwise(submodel.categories)]
            yield Owner(THRESHOLDS, label), cuts, submodel.thresholds
        if submodel.residual:
            yield Owner(RESIDUAL, label), submodel.residual.names, submodel.residual.indices
    effects = effect_names(model)
    for own in model.all_effects:
        for effect, row in zip(effects, own.indices, strict=True):
            loaded_on = [name for name, slot in zip(effects, row, strict=True) if slot != ZERO]
            yield Owner(FACTOR, effect, own.of_class), loaded_on, row[row != ZERO]
    if model.classes:
        yield Owner(MEMBERSHIP, "the classes"), model.classes.names, model.classes.indices.ravel()
    for hazard in model.hazards:
        for stratum, baseline in hazard.baselines.items():
            if baseline is not None:
                yield Owner(BASELINE, hazard.name, stratum), baseline.names, hazard.baseline_indices[stratum]
        # The baselines hold the intercept.
        yield Owner(HAZARD, hazard.name), hazard.design.names[1:], hazard.coefficients[1:]


def named_slots(model: Model) -> dict[Owner, dict[str, int]]:
    """In the order of each owner's columns. A column that is held at zero has a name, and the slot ZERO."""
    taken: set[str] = set()
    named = {}
    for owner, columns, slots in _columns(model):
        names = _distinct((f"{owner}: {column}" for column in columns), taken)
        named[owner] = dict(zip(names, slots.tolist(), strict=True))
    return named
