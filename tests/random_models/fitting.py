"""The calls to jointmix: a fit with all that it says, and the likelihood at any parameters."""

import warnings
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

import jointmix as jm
from jointmix.estimation.fitting import Fitter
from jointmix.estimation.objective import Objective
from jointmix.simulation.stated import natural_from


class Attempt(NamedTuple):
    """`fit` is None after an error. Each message, of that or of a warning, reads `Category: text`."""

    fit: Any
    messages: list


def attempt(plan, tables, **changes):
    """Any exception that is not the package's own goes through."""
    function = jm.joint if plan.joint else jm.glmm
    given = {name: table for name, table in vars(tables).items() if table is not None}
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
    return attempt(case.plan, case.tables.map(case.plan.convert), **changes)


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
    return objective.evaluate(working, *Fitter(objective, training.request).accurate(working)).value
