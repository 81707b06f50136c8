"""`Family`."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from jointmix.errors import FormulaError, check_choice
from jointmix.likelihood.differentiation.density import Density
from jointmix.likelihood.families import NAMES
from jointmix.likelihood.families.own import OwnFamily, own_family
from jointmix.likelihood.families.probing import probe
from jointmix.likelihood.families.supports import SUPPORTS
from jointmix.models.predictor import DISPERSION, MEAN, ZEROS

_TRIALS = "trials"
_MOST_PARAMETERS = 4


def _further_arguments(log_density: Callable[..., Any]) -> list[str]:
    """Those after the response and the predictor that have no default."""
    arguments = list(inspect.signature(log_density).parameters.values()) if callable(log_density) else []
    if len(arguments) < 2 or any(
        one.kind in (one.VAR_POSITIONAL, one.POSITIONAL_ONLY) for one in arguments[2:]
    ):
        raise FormulaError("`log_density` must be a function of `(y, eta)`, and of any parameters by name.")
    return [one.name for one in arguments[2:] if one.default is one.empty and one.kind != one.VAR_KEYWORD]


class Family(OwnFamily):
    """A family of your own, to pass as `family` to `glmm` or `joint`.

    Parameters
    ----------
    name
        One that no built-in family has. A saved model is matched to its family by it.
    log_density
        A function `(y, eta, ...)` with the whole log density of one response, at the linear predictor `eta`.
        Each further argument is a positive parameter, which is estimated and reported under its name; one
        called `trials` is instead the total of `cbind()`. Write it with NumPy and `scipy.special`.
    support
        `binary`, `trials`, `counts`, `unit`, `positive` or `real`. By default it is found by adding the
        density up.

    Examples
    --------
    >>> Family("exponential", lambda y, eta: -eta - y * np.exp(-eta))
    """

    def __init__(self, name: str, log_density: Callable[..., Any], *, support: str | None = None) -> None:
        if not isinstance(name, str) or not name.strip() or name in NAMES:
            raise FormulaError(f"A family needs a name that no built-in one has, not {name!r}.")
        further = _further_arguments(log_density)
        parameters = tuple(one for one in further if one != _TRIALS)
        if len(parameters) > _MOST_PARAMETERS or {MEAN, DISPERSION, ZEROS} & set(parameters[1:]):
            raise FormulaError(
                f"A family may have at most {_MOST_PARAMETERS} parameters beside `eta`, and none after the "
                f"first may be called {MEAN}, {DISPERSION} or {ZEROS}."
            )
        candidates = [key for key in SUPPORTS if (key == _TRIALS) == (_TRIALS in further)]
        if support is not None:
            check_choice("support", support, candidates)

        def of_predictors(y: Any, size: Any, eta: Any, *logs: Any) -> Any:
            given = dict(zip(parameters, map(np.exp, logs), strict=True))
            return log_density(y, eta, **given, **({_TRIALS: size} if _TRIALS in further else {}))

        density = Density(of_predictors, 1 + len(parameters), guarded=True)
        facts = probe(name, density, [support] if support else candidates)
        super().__init__(own_family(name, density, parameters, facts))

    def __repr__(self) -> str:
        family = self.family
        return (
            f"<Family {self.name}: {family.support}; parameters: {', '.join(family.dispersions) or 'none'}>"
        )
