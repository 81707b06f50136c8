"""The model of a format-2 file, which holds the arguments of the call."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from jointmix.arrays import Array
from jointmix.models.grouping import Nesting
from jointmix.models.model import FollowUpFacts, Frozen, Model
from jointmix.models.parsing.glmm import GlmmArguments
from jointmix.models.parsing.joint import JointArguments
from jointmix.models.spec import Spec


def spec_from(content: Mapping[str, Any]) -> Spec:
    arguments = content["arguments"]
    return (GlmmArguments(**arguments) if content["kind"] == "glmm" else JointArguments(**arguments)).parsed()


def model_from(content: Mapping[str, Any]) -> Model:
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


def frozen_record(model: Model) -> dict[str, Any]:
    states, nesting, follow_up = model.frozen
    return (
        {"markers": states, **follow_up._asdict()}
        if model.transitions
        else {"states": states[0], **nesting._asdict()}
    )


def dependencies_from(model: Model, saved: Any) -> dict[str, Array]:
    keys = [*(one.name for one in model.submodels), *(one.name for one in model.hazards)]
    pairs = saved.items() if isinstance(saved, Mapping) else zip(keys, saved, strict=False)
    return {key: np.array(part, dtype=float) for key, part in pairs}
