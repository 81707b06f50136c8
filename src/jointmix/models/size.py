"""A fit that would take very long with few data, or far more memory than its data, is refused at once.

These limits are for new fits only, so that every saved model opens.
"""

from jointmix.errors import DataError, FormulaError
from jointmix.integration.ladder import Request
from jointmix.models.blocks import Likelihood
from jointmix.models.model import Model

_MOST_MARKER_COLUMNS = 500
_MOST_SAMPLED_EFFECTS = 20
_MOST_OF_CENTRES = 4


def _check_marker_columns(model: Model) -> None:
    for marker in model.submodels if model.hazards else ():
        if (count := len(marker.mean.fixed.names)) > _MOST_MARKER_COLUMNS:
            raise DataError(
                f"The design of `{marker.name}` has {count:,} columns; for a marker the "
                f"limit is {_MOST_MARKER_COLUMNS:,}."
            )


def _check_sampled(model: Model, request: Request) -> None:
    count = sum(submodel.n_effects for submodel in model.submodels if not submodel.linear)
    if count > _MOST_SAMPLED_EFFECTS and request.method == "auto":
        raise FormulaError(
            f"The model has {count} random effects a group that need nodes, as in responses that are not "
            f"Gaussian; for an exact fit the limit is {_MOST_SAMPLED_EFFECTS}. "
            "For an approximation, pass integration='laplace'."
        )


def _check_centres(model: Model, request: Request) -> None:
    if model.spec.centre is None:
        return
    if request.method != "auto":
        raise FormulaError(
            f"Random effects of `{model.spec.centre}` need the default integration. Drop `integration` and "
            "`nodes`."
        )
    if (count := len(model.centre_effects)) > _MOST_OF_CENTRES:
        raise FormulaError(
            f"`{model.spec.centre}` has {count} random effects; above the subject the limit is "
            f"{_MOST_OF_CENTRES}."
        )


def check_size(model: Model, request: Request) -> None:
    _check_marker_columns(model)
    if model.spec.has_jumps and request.method != "auto":
        raise FormulaError("A Cox baseline needs the default integration. Drop `integration` and `nodes`.")
    _check_centres(model, request)
    if not Likelihood.of(model, request).at_once:
        _check_sampled(model, request)
