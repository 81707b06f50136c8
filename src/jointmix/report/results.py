"""The figures that a report leads with."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from jointmix.errors import DataError, FormulaError
from jointmix.inference.estimates import Reported
from jointmix.inference.ratios import forest_table
from jointmix.inference.training import Training
from jointmix.models.model import Model
from jointmix.models.spec import LATENT
from jointmix.plots.curves import plot_comparison, plot_trajectories, populations
from jointmix.plots.forest import plot_forest
from jointmix.prediction.curves.axis import varies_within
from jointmix.prediction.curves.groups import changing, values_of, variables_of
from jointmix.prediction.curves.survival import beside_the_data
from jointmix.prediction.curves.trajectories import SURVIVORS, trajectories
from jointmix.prediction.marginal.population import Target
from jointmix.report.page import Exhibit

_MOST_GROUPS = 4
_CONFIDENCE = 0.95
_OF_KINDS = {
    "survival": "survival",
    "risk": "cumulative incidence of each cause",
    "states": "probability of each state",
    "events": "mean number of events",
}


def _grouping(training: Training) -> list[str]:
    """The classes; or the first covariate that puts the subjects in a few groups, such as their treatment."""
    model, study = training.estimates.model, training.study
    if model.classes:
        return [LATENT]
    terms = [term for one in model.spec.submodels for term in one.formula.terms]
    factors = [factor for term in terms if len(term) > 1 for factor in term]
    factors += [factor for cause in model.spec.causes for factor in cause.factors]
    factors += [factor for term in terms for factor in term]
    moving = {*changing(study), model.spec.time} if model.hazards else set()
    for key in dict.fromkeys(key for factor in factors for key in factor.variables):
        if key in moving or not 1 < len(values_of(model, study, key)) <= _MOST_GROUPS:
            continue
        if model.hazards or not varies_within(Target(training.estimates, 0), study, key):
            return [variables_of(model)[key].value]
    return []


def _forest(reported: Reported) -> Exhibit:
    table = forest_table(reported, None, _CONFIDENCE)
    return Exhibit("The coefficients, with their 95% intervals.", figure=plot_forest(table, _CONFIDENCE))


def _trajectories(training: Training, by: Sequence[str]) -> Exhibit:
    found = trajectories(training, by, None, None, None, None, _CONFIDENCE)
    caption = "The fitted mean with its 95% band, over the observed values."
    if SURVIVORS in populations(found):
        caption += " Only those still at risk are measured, so the observed means should follow theirs."
    return Exhibit(caption, figure=plot_trajectories(found))


def _kinds(model: Model) -> list[str]:
    graph = model.spec.graph
    if model.spec.state:
        return ["states"]
    if model.spec.has_history:
        return ["events"]
    return ["survival", *["risk"] * (len(graph.leaves) > 1)]


def _events(training: Training, by: Sequence[str], kind: str) -> Exhibit:
    found = beside_the_data(training, by, kind, None, None, _CONFIDENCE)
    caption = f"The fitted {_OF_KINDS[kind]}, which should follow the {found.estimator} curve."
    return Exhibit(caption, figure=plot_comparison(found))


def _if_possible(make: Callable[[], Exhibit]) -> Iterator[Exhibit]:
    """Not every model has every figure."""
    try:
        yield make()
    except (FormulaError, DataError):
        return


def results(reported: Reported, training: Training | None) -> dict[str, Sequence[Exhibit]]:
    model = reported.estimates.model
    makers: dict[str, list[Callable[[], Any]]] = {"Effects": [partial(_forest, reported)]}
    if training is not None:
        by = _grouping(training)
        makers["Trajectories"] = [partial(_trajectories, training, by)] * bool(model.submodels)
        makers["Events"] = [partial(_events, training, by, kind) for kind in _kinds(model) if model.hazards]
    found = {title: [one for make in own for one in _if_possible(make)] for title, own in makers.items()}
    return {title: exhibits for title, exhibits in found.items() if exhibits}
