"""The mean in each cell of a grid, averaged over the other covariates and the random effects."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from operator import itemgetter

import numpy as np

from jointmix.arrays import Array, added
from jointmix.errors import check_choice
from jointmix.likelihood.families.family import INVERSE_LINK
from jointmix.models.chunks import Chunk
from jointmix.models.predictor import MEAN, Designs
from jointmix.models.spec import BY_CLASS, LATENT
from jointmix.models.submodel import RowDesigns, Submodel, each_design
from jointmix.prediction.marginal.designs import Cells, covariates_with, is_straight
from jointmix.prediction.marginal.gradients import Total, mean_total, predictor_total
from jointmix.prediction.marginal.grid import (
    Axes,
    cells_of,
    check_not_changing,
    columns_of,
    count_cells,
    keys_of,
    usual_values,
)
from jointmix.prediction.marginal.linearised import Linearised
from jointmix.prediction.marginal.population import Rows, StudyFor, Target, rows_of
from jointmix.prediction.marginal.scales import LINKS, SCALES, Affine
from jointmix.prediction.means import Scale, link_scales


@dataclass(frozen=True)
class Averaging:
    """What the user asked to be averaged, and on which scale to see it."""

    target: Target
    over: str
    level: str
    scale: str

    @classmethod
    def of(cls, target: Target, over: str, level: str | None, scale: str) -> "Averaging":
        check_choice("over", over, ("data", "subjects", "balanced"))
        check_choice("scale", scale, SCALES)
        if level is None:
            level = "zero" if over == "balanced" else "marginal"
        check_choice("level", level, ("marginal", "zero"))
        return cls(target, over, level, scale)

    @property
    def scales(self) -> list[Scale]:
        submodel = self.target.submodel
        return link_scales(submodel) if self.scale == "link" else [Scale.of(submodel)]

    @property
    def linear(self) -> bool:
        """Whether the link of a mean is the main predictor at some design."""
        family = self.target.submodel.family
        return family.linear_mean or (family.mean_form == INVERSE_LINK and self.level == "zero")


def _stacked(totals: Iterable[Total]) -> list[Array]:
    return [np.array(part) for part in zip(*totals, strict=True)]


def _linked(averaging: Averaging, by_scale: Sequence[Sequence[Array]]) -> Linearised:
    """From the means to the link's scale, on which their intervals are symmetric."""
    parts = []
    for scale, means in zip(averaging.scales, by_scale, strict=True):
        found = Linearised.of(*means)
        if averaging.target.submodel.ordered:
            width = scale.high - scale.low
            found = found.through(Affine(1 / width, -scale.low / width))
        parts.append(found.through(LINKS[scale.link]))
    mean = Linearised._make(total / len(parts) for total in added(parts))
    return mean._replace(unit=np.full(len(mean.values), averaging.target.unit))


def _at_designs(averaging: Averaging, designs: RowDesigns) -> Linearised:
    """Each row of the designs is a cell."""
    target = averaging.target
    weight = np.ones(1)
    rows = [each_design(itemgetter([cell]), designs) for cell in range(len(designs[MEAN].offset))]
    if averaging.linear:
        return Linearised.of(*_stacked(predictor_total(target, row, weight) for row in rows))
    by_scale = [
        _stacked(mean_total(target, scale, averaging.level, row, weight) for row in rows)
        for scale in averaging.scales
    ]
    return _linked(averaging, by_scale)


def _design_totals(averaging: Averaging, cells: Cells, chunk: Chunk) -> tuple[Array, ...]:
    """Under an identity link the mean has no other predictor."""
    rows = rows_of(averaging.target, averaging.over, cells.others, chunk)
    return rows.weights.sum(), *cells.totals(rows.only)[MEAN]


def _mean_totals(averaging: Averaging, cells: Cells, chunk: Chunk) -> tuple[Array, ...]:
    """The weight, then each part of a `Total` as (scales, cells, ...)."""
    target, scales = averaging.target, averaging.scales
    rows = rows_of(target, averaging.over, cells.others, chunk).distinct()
    by_cell = [
        _stacked(mean_total(target, scale, averaging.level, designs, rows.weights) for scale in scales)
        for designs in (cells.designs(cell, rows) for cell in range(cells.n_cells))
    ]
    return rows.weights.sum(), *(np.stack(part, axis=1) for part in zip(*by_cell, strict=True))


def _over_data(averaging: Averaging, study: StudyFor, cells: Cells) -> Linearised:
    linear = cells.submodel.family.linear_mean
    weight, *totals = added(
        study(cells.others).run(_design_totals if linear else _mean_totals, averaging, cells)
    )
    means = [total / weight for total in totals]
    if linear:
        return _at_designs(averaging, {MEAN: Designs(*means)})
    return _linked(averaging, list(zip(*means, strict=True)))


def _balanced_rows(submodel: Submodel, values: Axes, keys: Collection[str]) -> Rows:
    rows = cells_of({key: values[key] for key in keys})
    return Rows(columns_of(submodel, rows), np.full(len(rows), 1 / len(rows)))


def _balanced_words(submodel: Submodel, values: Axes) -> list[str]:
    factors = ", ".join(key for key, found in values.items() if len(found) > 1 or isinstance(found[0], str))
    numbers = ", ".join(f"{key} = {found[0]:.6g}" for key, found in values.items() if _is_mean(found))
    where = "" if submodel.family.link == "identity" else f" on the {submodel.family.link} scale"
    return [factors and f"equally{where} over the levels of {factors}", numbers and f"at the mean {numbers}"]


def _is_mean(values: list[object]) -> bool:
    return len(values) == 1 and not isinstance(values[0], str)


def _data_words(averaging: Averaging, others: list[str]) -> list[str]:
    factor = averaging.target.estimates.model.subject_level
    if averaging.target.followed:
        return [f"over all subjects' {', '.join(others)}"]
    equally = f", with each {factor} counting equally" if averaging.over == "subjects" and factor else ""
    return [f"over the rows' {', '.join(others)}{equally}"]


def _check_classes(averaging: Averaging, others: Collection[str]) -> None:
    model = averaging.target.estimates.model
    if LATENT in others:
        remedy = f"Add `{LATENT}` to `by`, or use `average_coefficients`."
        model.refuse_classes("A mean over all the classes", remedy)
    if model.spec.covariance == BY_CLASS and not averaging.linear:
        model.refuse_classes(f"Under covariance={BY_CLASS!r}, a marginal mean", "Pass level='zero'.")


def _cells(averaging: Averaging, axes: Axes, moving: Collection[str], varying: Collection[str]) -> Cells:
    """With only the covariates that the table depends on, so that it needs the data no more than it must."""
    submodel = averaging.target.submodel
    columns = dict(columns_of(submodel, cells_of(axes)))
    others = [key for key in submodel.spec.mean_variables if key not in columns]
    if submodel.family.linear_mean or (averaging.linear and averaging.over == "balanced"):
        straight = [key for key in others if varying and key in moving and is_straight(submodel, key)]
        columns |= {key: np.zeros(count_cells(axes)) for key in straight}
        needed = covariates_with(submodel, varying)
        others = [key for key in others if key in needed and key not in straight]
    check_not_changing(averaging.target, others)
    _check_classes(averaging, others)
    return Cells(submodel, columns, count_cells(axes), others, moving)


def cell_means(
    averaging: Averaging,
    study: StudyFor,
    axes: Axes,
    moving: Collection[str] = (),
    varying: Collection[str] = (),
) -> tuple[Linearised, str]:
    """On the link's scale; and in words, what was averaged.

    `moving` is the covariate of a slope. If the table takes only differences on this scale between values
    of some `varying` covariates, the means may lack terms that cancel.
    """
    target = averaging.target
    submodel = averaging.target.submodel
    cells = _cells(averaging, axes, moving, varying)
    if cells.others and averaging.over != "balanced":
        means = _over_data(averaging, study, cells)
        words = _data_words(averaging, cells.others)
    else:
        values = usual_values(target, study, averaging.over, cells.others)
        means = _at_designs(averaging, cells.totals(partial(_balanced_rows, submodel, values)))
        words = _balanced_words(submodel, values)
    named = {key for name in axes for key in keys_of(submodel, name)}
    idle = ", ".join(key for key in submodel.spec.mean_variables if key not in {*named, *cells.others})
    said = "; ".join(filter(None, [*words, idle and f"the same at any {idle}"]))
    return means, f"{averaging.over} ({said or 'no other covariate'})"
