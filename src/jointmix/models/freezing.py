"""From a spec and its data to a model, whose designs no later data can change."""

from collections import Counter
from functools import partial
from itertools import compress

import numpy as np

from jointmix.errors import DataError, FormulaError
from jointmix.formula.design import learn
from jointmix.formula.functions import FactorState
from jointmix.models.chunks import Study, StudySample, response_records
from jointmix.models.classes import members
from jointmix.models.events.curve_states import learn_curves
from jointmix.models.events.freezing import freeze_follow_up
from jointmix.models.loading import Loaded
from jointmix.models.model import FollowUpFacts, Frozen, Model
from jointmix.models.quantities import name_of
from jointmix.models.spec import Spec
from jointmix.models.stated_limits import check_limits
from jointmix.models.submodel import Submodel


def _check_distinct_names(model: Model) -> None:
    names = Counter(
        name_of(one.part, one.term) for one in model.quantities(np.ones(len(model.parameters.origin)))
    )
    if twice := [name for name, count in names.items() if count > 1]:
        raise FormulaError(f"Two parameters would both be called `{twice[0]}`. Rename that column.")


def freeze(spec: Spec, loaded: Loaded, planned: bool = False) -> Model:
    """A `planned` study has no outcomes yet."""
    study = loaded.study
    follow_up = freeze_follow_up(spec, study, planned) if spec.causes else FollowUpFacts()
    states = [
        submodel.learn(StudySample(study, partial(response_records, index)))
        for index, submodel in enumerate(spec.submodels)
    ]
    for cause, frozen in zip(spec.causes, follow_up.hazards, strict=True):
        learn_curves(spec, None if planned else study, states, cause, frozen["states"])
    membership: dict[str, FactorState] = {}
    for one in spec.of_membership:
        learn(one.factors, StudySample(study, partial(members, spec)), membership)
    model = Model(spec, Frozen(states, loaded.nesting, follow_up, membership))
    _check_distinct_names(model)
    if not planned:
        check_limits(model, study)
    return model


def _with_seen_categories(submodel: Submodel, index: int, study: Study) -> dict[str, FactorState]:
    """An ordinal response has thresholds only between the categories that occur."""
    if not submodel.ordered:
        return submodel.states
    seen = list(compress(submodel.categories, np.sum(study.run(submodel.category_weights, index), axis=0)))
    if len(seen) < 2:
        raise DataError(f"`{submodel.spec.label}` has only one category in these data.")
    return submodel.states | {submodel.spec.response.key: {"levels": seen}}


def frozen_as(earlier: Model, loaded: Loaded) -> Model:
    """For other data, with the same levels, knots and centres, so that each coefficient means the same."""
    states = [_with_seen_categories(one, index, loaded.study) for index, one in enumerate(earlier.submodels)]
    spec, frozen = earlier.spec, earlier.frozen._replace(nesting=loaded.nesting, states=states)
    if spec.causes:
        frozen = frozen._replace(follow_up=freeze_follow_up(spec, loaded.study, False, frozen.follow_up))
    model = Model(spec, frozen)
    check_limits(model, loaded.study)
    return model
