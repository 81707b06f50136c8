"""A model's parameters, and what else the fit found of its columns, by name and never by slot.

Working parameters have no names. The file defines them: each natural parameter is its `origin`, plus its
`slopes` times the working parameters from the `first` on.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from jointmix.arrays import Array
from jointmix.errors import first_few
from jointmix.likelihood.parameters import ONE, ZERO, Parameters
from jointmix.models.events.centres import KnownCentres
from jointmix.models.model import Model
from jointmix.storage.names import HAZARD, Owner, effect_names, named_slots

# A smaller centre may be one person, as when two eyes share a frailty, or may tell of each of its members.
_FEWEST_IN_CENTRE = 5
#: The centre of a design has this after its columns.
_OFFSET = "offset"


def natural_record(origin: float, slopes: Array) -> dict[str, Any]:
    moving = np.flatnonzero(slopes)
    first, end = (moving[0], moving[-1] + 1) if len(moving) else (0, 0)
    return {"origin": origin, "first": int(first), "slopes": slopes[first:end]}


def triangle_record(symmetric: Array | None) -> Array | None:
    """The lower triangle, row by row, with the two halves' rounding errors averaged."""
    return None if symmetric is None else ((symmetric + symmetric.T) / 2)[np.tril_indices(len(symmetric))]


def by_name(names: Sequence[str], values: Sequence[float] | Array) -> dict[str, float]:
    """Those that are not zero."""
    return {name: float(value) for name, value in zip(names, values, strict=True) if value}


def _in_order(names: Sequence[str], values: Mapping[str, float]) -> Array:
    if unknown := values.keys() - names:
        raise ValueError(f"its model has no {first_few(f'`{name}`' for name in sorted(unknown))}")
    return np.array([values.get(name, 0.0) for name in names], dtype=float)


def scaling_record(model: Model, scaling: Array) -> dict[str, Any]:
    effects = effect_names(model)
    return {effect: by_name(effects, row) for effect, row in zip(effects, scaling, strict=True)}


class _Names(NamedTuple):
    slots: dict[str, int]
    #: By the key of a predictor or hazard: its name in the file, and those of its columns.
    designs: dict[str, tuple[str, list[str]]]


def _names_in(model: Model) -> _Names:
    named = named_slots(model)
    slots = {name: slot for own in named.values() for name, slot in own.items() if slot != ZERO}
    by_slot = {slot: name for name, slot in slots.items()}
    designs = {}
    for submodel in model.submodels:
        for role, predictor in submodel.predictors.items():
            owner = Owner(role, submodel.spec.label)
            designs[predictor.key] = (str(owner), list(named[owner]))
    for hazard in model.hazards:
        designs[hazard.name] = (str(Owner(HAZARD, hazard.name)), [by_slot[slot] for slot in hazard.indices])
    return _Names(slots, designs)


def parameters_record(model: Model, *, with_subjects: bool) -> dict[str, Any]:
    slots, designs = _names_in(model)
    parameters = model.parameters
    assert len(slots) == len(parameters.origin) - 1, "every parameter but the constant needs a name"
    return {
        "natural": {
            name: natural_record(parameters.origin[slot], parameters.matrix[slot])
            for name, slot in slots.items()
        },
        "effect_scaling": scaling_record(model, model.effect_scaling),
        "dependencies": {
            owner: [by_name(columns, vector) for vector in model.dependencies[key]]
            for key, (owner, columns) in designs.items()
            if len(model.dependencies.get(key, ()))
        },
        "centres": {
            owner: by_name([*columns, _OFFSET], model.centres[key])
            for key, (owner, columns) in designs.items()
            if key in model.centres
        },
        "units": {designs[key][0]: unit for key, unit in model.units.items()},
        "known_centres": model.known_centres and _centres_record(model.known_centres, slots, with_subjects),
    }


def _centres_record(known: KnownCentres, slots: Mapping[str, int], with_subjects: bool) -> dict[str, Any]:
    known = known if with_subjects else known.with_at_least(_FEWEST_IN_CENTRE)
    return {
        "labels": known.labels,
        "n_subjects": known.n_subjects,
        "origin": known.means[:, :, ONE],
        "slopes": {
            name: known.means[:, :, slot] for name, slot in slots.items() if known.means[:, :, slot].any()
        },
        "cov": known.cov,
    }


def _centres_from(record: Mapping[str, Any], slots: Mapping[str, int], n_effects: int) -> KnownCentres:
    shape = len(record["labels"]), n_effects
    means = np.zeros((*shape, 1 + len(slots)))
    means[:, :, ONE] = np.reshape(record["origin"], shape)
    for name, slopes in record["slopes"].items():
        means[:, :, slots[name]] = np.reshape(slopes, shape)
    cov = np.reshape(record["cov"], (*shape, n_effects))
    return KnownCentres(list(record["labels"]), means, cov, np.array(record["n_subjects"], dtype=np.int64))


def _parameters_from(model: Model, slots: Mapping[str, int], natural: Any, n_working: int) -> Parameters:
    if unmatched := natural.keys() ^ slots.keys():
        names = first_few(f"`{name}`" for name in sorted(unmatched))
        raise ValueError(f"its parameters and its model differ in {names}")
    origin = np.zeros(len(model.parameters.origin))
    origin[ONE] = 1.0
    matrix = np.zeros((len(origin), n_working))
    for name, slot in slots.items():
        own = natural[name]
        origin[slot] = own["origin"]
        matrix[slot, own["first"] + np.arange(len(own["slopes"]))] = own["slopes"]
    return Parameters(origin, matrix, model.parameters.constraints)


def with_parameters(model: Model, record: Mapping[str, Any], n_working: int) -> Model:
    slots, designs = _names_in(model)
    effects = effect_names(model)
    scaling = [_in_order(effects, record["effect_scaling"][effect]) for effect in effects]
    units = record.get("units", {})
    return model.changed(
        parameters=_parameters_from(model, slots, record["natural"], n_working),
        effect_scaling=np.reshape(scaling, model.effect_scaling.shape),
        dependencies={
            key: np.array([_in_order(columns, vector) for vector in record["dependencies"][owner]])
            for key, (owner, columns) in designs.items()
            if owner in record["dependencies"]
        },
        centres={
            key: _in_order([*columns, _OFFSET], record["centres"][owner])
            for key, (owner, columns) in designs.items()
            if owner in record["centres"]
        },
        units={key: float(units[owner]) for key, (owner, _) in designs.items() if owner in units},
        known_centres=_centres_from(record["known_centres"], slots, len(model.centre_effects))
        if model.spec.centre
        else None,
    )
