"""What the summary, the methods paragraph and the page say of latent classes."""

from typing import Any

import numpy as np
import pandas as pd

from jointmix.errors import first_few
from jointmix.inference.classes import icl
from jointmix.inference.training import Training
from jointmix.models.estimates import Estimates
from jointmix.models.spec import BY_CLASS, LATENT
from jointmix.plots.curves import plot_classes
from jointmix.prediction.curves.survival import beside_the_data
from jointmix.prediction.curves.trajectories import EVERYONE, trajectories

_MOST_NAMED = 30


def class_table(estimates: Estimates) -> pd.DataFrame:
    facts = estimates.counts["classes"]
    sizes, assigned = np.array(facts["sizes"]), np.array(facts["assigned"])
    means = np.where(assigned[:, None] > 0, facts["mean_probabilities"], np.nan)
    columns = {f"probability_{number}": column for number, column in enumerate(means.T, 1)}
    index = pd.RangeIndex(1, len(sizes) + 1, name=LATENT)
    return pd.DataFrame({"share": sizes / sizes.sum(), "assigned": assigned, **columns}, index)


def in_words(estimates: Estimates) -> str:
    model = estimates.model
    assert model.classes is not None
    covariates = first_few(model.classes.predictor.spec.variables, _MOST_NAMED)
    level = model.spec.id if model.hazards else model.subject_level
    whose = f"each {level}" if level else "each row, since no random term or `id` names subjects,"
    covariance = "its own in each class" if model.spec.covariance == BY_CLASS else "common to the classes"
    return (
        f"{whose} belongs to one of {model.classes.count} latent classes, numbered by size"
        + f", with odds that depend on {covariates}" * bool(covariates)
        + f"; the covariance of the random effects is {covariance}" * bool(model.spec.groupings)
    )


def search(estimates: Estimates) -> str:
    facts = estimates.counts["classes"]
    return f"{facts['reached']} of {facts['starts']} starts reached this maximum"


def separation(estimates: Estimates) -> str:
    return f"relative entropy {estimates.counts['classes']['entropy']:.3f}, ICL {icl(estimates):.2f}"


def class_figure(training: Training, x: str | None = None, confidence: float = 0.95, ax: Any = None) -> Any:
    model = training.estimates.model
    means = trajectories(training, [], x, None, None, EVERYONE, confidence) if model.submodels else []
    survival = (
        beside_the_data(training, [LATENT], "survival", None, None, confidence) if model.hazards else None
    )
    return plot_classes(means, survival, class_table(training.estimates).share.tolist(), ax)
