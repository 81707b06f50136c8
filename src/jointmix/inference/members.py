"""Which class each subject of a fit is in, and what follows from that for their random effects."""

from collections.abc import Callable
from functools import partial
from operator import attrgetter

import numpy as np
import pandas as pd

from jointmix.arrays import Array
from jointmix.errors import FormulaError
from jointmix.inference.effects import Predicted, predict_effects
from jointmix.inference.training import Settled, Training
from jointmix.likelihood.block import BlockState
from jointmix.likelihood.classes import ClassBlock
from jointmix.likelihood.scheme import Scheme
from jointmix.models.class_search import subject_probabilities
from jointmix.models.model import Model
from jointmix.models.spec import LATENT


def need_classes(model: Model, what: str) -> None:
    if not model.classes:
        raise FormulaError(f"`{what}` is for a model with two or more latent `classes`.")


def _at(natural: Array, _: Array, scheme: Scheme, block: ClassBlock, state: BlockState) -> Array:
    return subject_probabilities(natural, scheme, block, state)


def probabilities_by_chunk(settled: Settled, natural: Array) -> list[Array]:
    return settled.run(partial(_at, natural))


def probabilities_at(settled: Settled, natural: Array) -> Array:
    """(subjects, classes)."""
    return np.vstack(probabilities_by_chunk(settled, natural))


def subject_ids(training: Training) -> Array:
    return np.concatenate(training.study.run(attrgetter("ids")))


def probability_table(model: Model, ids: Array, probabilities: Array) -> pd.DataFrame:
    index = pd.Index(ids, name=model.spec.id if model.hazards else model.subject_level)
    return pd.DataFrame(probabilities, index, pd.RangeIndex(1, model.spec.classes + 1, name=LATENT))


def effects_of(training: Training, given: Callable[[Training], Settled]) -> dict[str, Predicted]:
    """With classes, they are from the mean of the subject's own class, and averaged over which that is."""
    model = training.estimates.model
    if not model.classes:
        return predict_effects(model, given(training))
    by_class = [predict_effects(one.estimates.model, given(one)) for one in training.by_class]
    ((name, first),) = by_class[0].items()
    shares = probabilities_at(given(training), training.estimates.natural).T
    means, covs = (np.array([getattr(one[name], field) for one in by_class]) for field in ("mean", "cov"))
    mean = np.einsum("kj,kjp->jp", shares, means)
    spreads = covs + (means - mean)[..., None] * (means - mean)[:, :, None]
    return {name: first._replace(mean=mean, cov=np.einsum("kj,kjpq->jpq", shares, spreads))}
