"""The migration from format 2, which held the arguments of the call, and parameters by their slots."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from jointmix.likelihood.parameters import ZERO
from jointmix.models.grouping import Nesting
from jointmix.models.model import FollowUpFacts, Frozen, Model
from jointmix.models.parsing.glmm import GlmmArguments
from jointmix.models.parsing.joint import JointArguments
from jointmix.models.spec import Spec
from jointmix.storage.description import description_of
from jointmix.storage.names import BASELINE, FACTOR, HAZARD, THRESHOLDS, Owner, effect_names, named_slots
from jointmix.storage.parameters import by_name, natural_record, scaling_record, triangle_record

Named = Mapping[Owner, Mapping[str, int]]

#: A submodel's slots came in this order. Only Student's t had a second dispersion.
_SUBMODEL_ORDER = ("mean", THRESHOLDS, "dispersion", "df", "zero")


def spec_from(content: Mapping[str, Any]) -> Spec:
    arguments = content["arguments"]
    return (GlmmArguments(**arguments) if content["kind"] == "glmm" else JointArguments(**arguments)).parsed()


def _model_from(content: Mapping[str, Any]) -> Model:
    spec = spec_from(content)
    frozen = content["frozen"]
    if content["kind"] == "glmm":
        return Model(spec, Frozen([frozen["states"]], Nesting(tuple(frozen["order"]), frozen["nested"])))
    follow_up = FollowUpFacts(
        frozen["hazards"],
        float(frozen["origin"]),
        float(frozen["last_exit"]),
        frozen.get("status_labels", {}),
        frozen.get("from_one", []),
    )
    return Model(spec, Frozen(frozen["markers"], Nesting((spec.id,), True), follow_up))


def _baselines(model: Model, index: int) -> list[Owner]:
    """Of the `index`th cause, in the order of the file's strata."""
    strata = model.follow_up.hazards[index]["baselines"]
    return [Owner(BASELINE, model.hazards[index].name, level) for level in strata if strata[level]]


def _owners_by_slot(model: Model) -> Iterator[Owner]:
    """Each submodel, then the effects' factor row by row, then each cause's baselines and terms."""
    for submodel in model.submodels:
        yield from (Owner(kind, submodel.spec.label) for kind in _SUBMODEL_ORDER)
    yield from (Owner(FACTOR, effect) for effect in effect_names(model))
    for index, hazard in enumerate(model.hazards):
        yield from _baselines(model, index)
        yield Owner(HAZARD, hazard.name)


def _dependent_columns(model: Model, named: Named) -> Iterator[tuple[Owner, list[str]]]:
    """Dependencies were listed for each mean, and then each hazard, with its links last."""
    for submodel in model.submodels:
        owner = Owner("mean", submodel.spec.label)
        yield owner, list(named[owner])
    for index, hazard in enumerate(model.hazards):
        owner = Owner(HAZARD, hazard.name)
        baselines = [name for baseline in _baselines(model, index) for name in named[baseline]]
        terms = dict(enumerate(named[owner], start=1))
        links = [terms.pop(column) for column in sorted(hazard.linking.columns)]
        yield owner, [*baselines, *terms.values(), *links]


def _parameters(model: Model, saved: Mapping[str, Any]) -> dict[str, Any]:
    named = named_slots(model)
    names = [
        name
        for owner in _owners_by_slot(model)
        for name, slot in named.get(owner, {}).items()
        if slot != ZERO
    ]
    # The first slot was the constant one.
    rows = zip(names, saved["origin"][1:], np.array(saved["matrix"][1:], dtype=float), strict=True)
    # Format 1 recorded none.
    dependencies = zip(_dependent_columns(model, named), saved.get("dependencies", []), strict=False)
    return {
        "natural": {name: natural_record(origin, slopes) for name, origin, slopes in rows},
        "effect_scaling": scaling_record(model, saved["effect_scaling"]),
        "dependencies": {
            str(owner): [by_name(columns, vector) for vector in vectors]
            for (owner, columns), vectors in dependencies
            if vectors
        },
        "centres": {},
    }


def migrate(content: Mapping[str, Any]) -> dict[str, Any]:
    """From the fit of a format-2 file to the one that its format-3 file would hold."""
    model = _model_from(content)
    counts = content["counts"]
    reported = content["reported"]
    replaced = ("kind", "arguments", "frozen", "all_at_once")
    return {
        "cov_shortfall": None,
        "expected_cov": None,
        **{name: value for name, value in content.items() if name not in replaced},
        "model": description_of(model),
        "parameters": _parameters(model, content["parameters"]),
        "cov_changes": [triangle_record(np.array(one, dtype=float)) for one in content["cov_changes"]],
        "reported": dict(zip(reported["names"], reported["values"], strict=True)),
        # A joint model's groups were its subjects.
        "counts": {"groups": {level.name: counts["subjects"] for level in model.levels}} | counts,
    }
