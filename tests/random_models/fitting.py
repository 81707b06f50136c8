"""The calls to jointmix: a fit with all that it says, and the likelihood at any parameters."""

import warnings
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np

import jointmix as jm
from jointmix.estimation.fitting import Fitter
from jointmix.estimation.objective import Objective
from jointmix.estimation.propagation_fitting import with_correction, with_row_rule
from jointmix.simulation.stated import natural_from
from tests.random_models.families import Own


class Attempt(NamedTuple):
    """`fit` is None after an error. Each message, of that or of a warning, reads `Category: text`."""

    fit: Any
    messages: list


@cache
def _family(given):
    return jm.Family(*given) if isinstance(given, Own) else given


def load(plan, path):
    given = {one.family.options["family"] for one in plan.responses}
    return jm.load(path, family=[_family(one) for one in given if isinstance(one, Own)])


def _each(function, argument):
    """An argument is one value, or one for each marker."""
    if isinstance(argument, dict):
        return {marker: function(value) for marker, value in argument.items()}
    return function(argument)


def given_tables(plan, tables, convert):
    # A simulated study comes in the form that its fit was given.
    data = tables.data if isinstance(tables.data, dict) else plan.as_given(tables.data)
    given = {"data": _each(convert, data)}
    if tables.event_data is not None:
        given["event_data"] = convert(tables.event_data)
    return given


def attempt(plan, tables, convert=lambda table: table, **changes):
    """Any exception that is not the package's own goes through."""
    function = jm.joint if plan.joint else jm.glmm
    given = given_tables(plan, tables, convert) | {"family": _each(_family, plan.arguments["family"])}
    fit = None
    errors = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            fit = function(**(plan.arguments | given | changes), threads=1, progress=False)
        except (jm.DataError, jm.FormulaError, jm.FitError) as error:
            errors.append(error)
    return Attempt(fit, [f"{type(one).__name__}: {one}" for one in (*(w.message for w in caught), *errors)])


def fit_case(case, **changes):
    return attempt(case.plan, case.tables, case.plan.convert, **changes)


def log_likelihood_at(fit, params):
    """Of the fit's own model and data. No other code of the generator reaches into the package."""
    training = fit._training("the likelihood")
    model = fit._estimates.model
    natural = natural_from(model, params)
    moved = model.changed(parameters=replace(model.parameters, origin=natural))
    objective = Objective.build(
        replace(training.likelihood, model=moved),
        training.study.pool,
        training.study.chunks,
        training.time_rung,
        natural,
    )
    working = np.zeros(moved.parameters.n_working)
    if training.likelihood.propagated:
        objective = with_row_rule(objective, fit.integration.nodes)
        objective = with_correction(objective, training.request, working)
    return objective.evaluate(working, *Fitter(objective, training.request).accurate(working)).value
