"""A fit that would take very long with few data, or far more memory than its data, is refused at once.

These limits are for new fits only, so that every saved model opens.
"""

import math

import numpy as np

from jointmix.errors import DataError, FormulaError
from jointmix.integration.ladder import Request
from jointmix.likelihood.sparse import Structure, largest_first
from jointmix.models.blocks import Likelihood
from jointmix.models.chunks import Chunk, Study
from jointmix.models.model import Model

_MOST_MARKER_COLUMNS = 500
_MOST_SAMPLED_EFFECTS = 20
_MOST_OF_CENTRES = 4
_MOST_COUPLED = 12_000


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


def _coupled(model: Model, chunk: Chunk) -> int:
    """The size of the largest dense block; or if it is within the limit, perhaps only a bound on it."""
    groups = [labels.codes for labels in model.groups(chunk).values()]
    sizes = [len(level.effects) for level in model.levels]
    order = largest_first(groups, sizes)
    bound = sum(int(groups[level].max() + 1) * sizes[level] for level in order[1:])
    if bound <= _MOST_COUPLED:
        return bound
    structure = Structure([groups[level] for level in order], [sizes[level] for level in order])
    return math.isqrt(int(np.diff(structure.cells).max()))


def check_size(model: Model, study: Study, request: Request) -> None:
    _check_marker_columns(model)
    if model.spec.has_jumps and request.method != "auto":
        raise FormulaError("A Cox baseline needs the default integration. Drop `integration` and `nodes`.")
    _check_centres(model, request)
    if not Likelihood.of(model, request).at_once:
        _check_sampled(model, request)
    elif (count := max(study.run(_coupled, model))) > _MOST_COUPLED:
        raise DataError(
            f"Besides the largest grouping factor, {count:,} random effects are linked to each other; "
            f"the limit is {_MOST_COUPLED:,} effects."
        )
