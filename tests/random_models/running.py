"""Fit a case, and hold it to every invariant."""

import re
import traceback
import warnings
from typing import NamedTuple

from tests.random_models import invariants
from tests.random_models.fitting import fit_case

_WORDS_OF_ENDING = 6


class Verdict(NamedTuple):
    ending: str
    #: Each reads `invariant: what is wrong`.
    broken: list
    #: How many standard errors each coefficient is from the truth, where they should be standard normal.
    errors: tuple = ()


def _guarded(name, check):
    """An exception or a warning breaks the invariant too."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            return [f"{name}: {fault}" for fault in check]
    except Exception as error:
        return [f"{name}: {_describe(error)}"]


def _describe(error):
    place = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__} at {place.filename}:{place.lineno}: {error}"


def _ending(case, fit, messages):
    if messages:
        return " ".join(re.sub(r"`.*?`|\d+", "_", messages[-1]).split()[:_WORDS_OF_ENDING])
    if not fit.integration.ok:
        return "crossed, with a small estimated error"
    return "certified, and checked by brute force" if invariants.is_brute_forced(case, fit) else "certified"


def judge(case):
    try:
        fit, messages = fit_case(case)
    except Exception as error:
        return Verdict("traceback", [f"ends as built: {_describe(error)}"])
    broken = _guarded("ends as built", invariants.ends_as_built(case, messages))
    about_fit = [message for message in messages if not message.startswith("DataWarning")]
    if fit is None:
        return Verdict(_ending(case, fit, about_fit), broken)
    broken += _guarded("has its numbers", invariants.has_numbers(case, fit, bool(about_fit)))
    for name, invariant in invariants.INVARIANTS.items():
        broken += _guarded(name, invariant(case, fit))
    errors = ()
    if not (broken or about_fit or case.forgoes("truth") or "frequency weights" in case.names):
        errors = tuple(invariants.standardised_errors(fit, case.truth_of(fit.params.index)))
    return Verdict(_ending(case, fit, about_fit), broken, errors)
