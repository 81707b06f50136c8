"""A model as it is saved: its submodels, levels, transitions and settings, with what the fit froze."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

from jointmix.formula.expression import Expression
from jointmix.likelihood.families.family import Family
from jointmix.models.events.links import Link
from jointmix.models.events.survival import Survival
from jointmix.models.grouping import Nesting
from jointmix.models.model import FollowUpFacts, Frozen, Model
from jointmix.models.residual import ResidualSpec
from jointmix.models.spec import CauseSpec, Spec
from jointmix.models.submodel import SubmodelSpec
from jointmix.storage.families import family_from, family_record
from jointmix.storage.trees import (
    check_computable,
    expression_from,
    expressions_from,
    formula_from,
    formula_record,
    terms_from,
    terms_record,
    tree_of,
    trees_of,
    typed,
)

Record = Mapping[str, Any]

#: For each predictor that can have a formula, the field of `SubmodelSpec` that holds it.
_FORMULAS = {"mean": "formula", "dispersion": "dispersion", "zero": "zero"}
#: Every other field of `Spec` is saved as it is, and takes its default in a file that lacks it.
_NOT_SETTINGS = ("submodels", "causes", "written", "membership")


def _residual_record(spec: ResidualSpec) -> dict[str, Any]:
    return vars(spec) | {"position": tree_of(spec.position), "group": list(spec.group)}


def _residual_from(record: Record) -> ResidualSpec:
    return ResidualSpec(
        typed(record["structure"], str),
        expression_from(record["position"]),
        tuple(typed(column, str) for column in typed(record["group"], list)),
        typed(record["owns_dispersion"], bool),
    )


def _submodel_record(spec: SubmodelSpec, states: Record) -> dict[str, Any]:
    formulas = {role: getattr(spec, field) for role, field in _FORMULAS.items()}
    return {
        "name": spec.name,
        "named": spec.named,
        "family": family_record(spec.family),
        "predictors": {role: formula_record(formula) for role, formula in formulas.items() if formula},
        "states": states,
        "residual": spec.residual and _residual_record(spec.residual),
    }


def _submodel_from(record: Record, own: Mapping[str, Family]) -> SubmodelSpec:
    return SubmodelSpec(
        name=typed(record["name"], str),
        family=family_from(record["family"], own),
        named=typed(record["named"], bool),
        residual=_residual_from(record["residual"]) if record.get("residual") else None,
        **{_FORMULAS[role]: formula_from(formula) for role, formula in record["predictors"].items()},
    )


def _transition_record(cause: CauseSpec, frozen: Record) -> dict[str, Any]:
    return {
        "name": cause.name,
        "leaves": cause.leaves,
        "enters": cause.enters,
        "reset": cause.reset,
        "formula": formula_record(cause.formula),
        "survival": {name: part and tree_of(part) for name, part in vars(cause.survival).items()},
        "terms": terms_record(cause.terms),
        "links": [{"factor": tree_of(factor), "link": one._asdict()} for factor, one in cause.links.items()],
        "strata": trees_of(cause.strata),
        "baseline": cause.baseline,
        "knots": cause.knots,
        "frozen": frozen,
    }


def _cause_from(record: Record) -> CauseSpec:
    times: dict[str, Any] = {
        name: None if tree is None else expression_from(tree) for name, tree in record["survival"].items()
    }
    return CauseSpec(
        name=typed(record.get("name", record["enters"]), str),
        enters=typed(record["enters"], str),
        reset=typed(record.get("reset", False), bool),
        leaves=typed(record["leaves"], str),
        formula=formula_from(record["formula"]),
        survival=Survival(**times),
        terms=terms_from(record["terms"]),
        links={expression_from(one["factor"]): Link(**one["link"]) for one in record["links"]},
        strata=expressions_from(record["strata"]),
        baseline=typed(record["baseline"], str),
        knots=record["knots"],
    )


def description_of(model: Model) -> dict[str, Any]:
    spec = model.spec
    states, nesting, follow_up, membership = model.frozen
    settings = [field.name for field in dataclasses.fields(spec) if field.name not in _NOT_SETTINGS]
    return {
        "written": spec.written,
        "submodels": [_submodel_record(*pair) for pair in zip(spec.submodels, states, strict=True)],
        "levels": {"order": list(nesting.order), "nested": nesting.nested},
        "transitions": [
            _transition_record(*pair) for pair in zip(spec.causes, follow_up.hazards, strict=True)
        ],
        "follow_up": {name: fact for name, fact in follow_up._asdict().items() if name != "hazards"},
        "membership": spec.membership and {"formula": formula_record(spec.membership), "states": membership},
        "settings": {name: getattr(spec, name) for name in settings},
    }


def _computed(spec: Spec) -> Iterator[Expression]:
    for submodel in spec.submodels:
        yield from (*submodel.response.parts, *submodel.factors)
    for cause in spec.causes:
        yield from (*cause.survival.parts, *cause.factors)
    for one in spec.of_membership:
        yield from one.factors


def model_from(record: Record, own: Mapping[str, Family] = {}) -> Model:
    """With every parameter held at zero."""
    submodels = record["submodels"]
    transitions = record["transitions"]
    membership = record.get("membership")
    spec = Spec(
        membership=membership and formula_from(membership["formula"]),
        submodels=[_submodel_from(one, own) for one in submodels],
        causes=[_cause_from(one) for one in transitions],
        written=typed(record["written"], dict),
        **record["settings"],
    )
    for expression in _computed(spec):
        check_computable(expression)
    nesting = Nesting(tuple(record["levels"]["order"]), typed(record["levels"]["nested"], bool))
    if sorted(nesting.order) != sorted(spec.groupings):
        raise ValueError("its levels are not those of its random terms")
    follow_up = FollowUpFacts([one["frozen"] for one in transitions], **record["follow_up"])
    states = [one["states"] for one in submodels]
    return Model(spec, Frozen(states, nesting, follow_up, membership and membership["states"]))
