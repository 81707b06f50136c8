"""A fit that would exhaust 8 GB, or take very long with few data, is refused before it starts.

These limits are for new fits only, so that every saved model opens.
"""

from collections.abc import Sequence

from jointmix.errors import DataError, FormulaError
from jointmix.estimation.cluster import ClusterPool
from jointmix.integration.ladder import Request
from jointmix.likelihood.sparse import Structure
from jointmix.models.chunks import Chunk, Study
from jointmix.models.glmm.fitting import needs_all_at_once
from jointmix.models.model import Model
from jointmix.models.events.cohort import Cohort
from jointmix.models.model import Model
from jointmix.models.submodel import Submodel

_MOST_CELLS = 200_000_000
# A chunk's design is copied several times as its block is built.
_MOST_CELLS_IN_CHUNK = 100_000_000
# A hazard has a row at each node of its time integral.
_ROWS_IN_EPISODE = 10
_MOST_MARKER_COLUMNS = 500
_MOST_SAMPLED_EFFECTS = 20
_MOST_COUPLED = 6_000


def _width(submodel: Submodel) -> int:
    return sum(len(design.names) for design in (submodel.fixed, *submodel.random, submodel.zero))


def _cells(widths: Sequence[int], hazard_width: int, chunk: Chunk) -> int:
    episodes = len(chunk.episodes) if isinstance(chunk, Cohort) else 0
    responses = sum(len(rows) * width for rows, width in zip(chunk.responses, widths, strict=True))
    return responses + episodes * _ROWS_IN_EPISODE * hazard_width


def _check_cells(submodels: Sequence[Submodel], hazard_width: int, study: Study) -> None:
    cells = study.run(_cells, list(map(_width, submodels)), hazard_width)
    if max(cells) > _MOST_CELLS_IN_CHUNK:
        raise DataError(
            f"Rows times columns come to {max(cells):,} in one group, or in rows that crossed factors tie "
            f"together; the limit is {_MOST_CELLS_IN_CHUNK:,}."
        )
    if sum(cells) > _MOST_CELLS and not isinstance(study.pool, ClusterPool):
        raise DataError(
            f"Rows times columns come to {sum(cells):,}; the limit is {_MOST_CELLS:,}, to stay within "
            "8 GB. If you have more, pass a Dask `client`, which may be on this machine."
        )


def _check_sampled(submodels: Sequence[Submodel], request: Request) -> None:
    sampled = [one for one in submodels if one.family.kernel is not None]
    count = sum(len(design.names) for one in sampled for design in one.random)
    if count > _MOST_SAMPLED_EFFECTS and request.method == "auto":
        raise FormulaError(
            f"The model has {count} random effects a group in responses that are not Gaussian; for an "
            f"exact fit the limit is {_MOST_SAMPLED_EFFECTS}. "
            "For an approximation, pass integration='laplace'."
        )


def _coupled(model: Model, chunk: Chunk) -> int:
    """The size of the largest dense block; or if it is within the limit, perhaps only a bound on it."""
    groups = model.groups(chunk)
    sizes = [len(model.effects.of(name)) for name in groups]
    counts = [len(labels.levels) * size for labels, size in zip(groups.values(), sizes, strict=True)]
    if sum(counts[1:]) <= _MOST_COUPLED:
        return sum(counts[1:])
    return max(map(len, Structure([labels.codes for labels in groups.values()], sizes).members))


def check_glmm_size(model: Model, study: Study, request: Request) -> None:
    _check_cells(model.submodels, 0, study)
    if not needs_all_at_once(model, request):
        _check_sampled(model.submodels, request)
    elif (count := max(study.run(_coupled, model.changed(all_at_once=True)))) > _MOST_COUPLED:
        raise DataError(
            f"Besides the largest grouping factor, {count:,} random effects are linked to each other; "
            f"the limit is {_MOST_COUPLED:,} effects."
        )


def check_joint_size(model: Model, study: Study, request: Request) -> None:
    for marker in model.submodels:
        if len(marker.fixed.names) > _MOST_MARKER_COLUMNS:
            raise DataError(
                f"The design of `{marker.name}` has {len(marker.fixed.names):,} columns; for a marker the "
                f"limit is {_MOST_MARKER_COLUMNS:,}."
            )
    _check_cells(model.submodels, sum(len(hazard.design.names) for hazard in model.hazards), study)
    _check_sampled(model.submodels, request)
