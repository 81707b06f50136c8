"""From a spec and its data to a model, whose designs no later data can change."""

from functools import partial

from jointmix.models.chunks import StudySample, response_records
from jointmix.models.events.freezing import freeze_follow_up
from jointmix.models.loading import Loaded
from jointmix.models.model import FollowUpFacts, Frozen, Model
from jointmix.models.spec import Spec


def freeze(spec: Spec, loaded: Loaded, planned: bool = False) -> Model:
    """A `planned` study has no outcomes yet."""
    study = loaded.study
    follow_up = freeze_follow_up(spec, study, planned) if spec.causes else FollowUpFacts()
    states = [
        submodel.learn(StudySample(study, partial(response_records, index)))
        for index, submodel in enumerate(spec.submodels)
    ]
    return Model(spec, Frozen(states, loaded.nesting, follow_up))
