"""A submodel's rows, as the likelihood takes them."""

from dataclasses import replace

import numpy as np

from jointmix.arrays import Array, Indices, group_sums
from jointmix.likelihood.families.binomial import LOGIT
from jointmix.likelihood.families.family import HURDLE
from jointmix.likelihood.families.tails import EXACT, censored
from jointmix.likelihood.row_sets import RowSet
from jointmix.models.chunks import Chunk
from jointmix.models.predictor import DISPERSION
from jointmix.models.serial import serial_of
from jointmix.models.submodel import Submodel


def _in_closed_form(submodel: Submodel, rows: RowSet) -> RowSet:
    return replace(rows, kernel=None, response=submodel.family.linearise(rows.response, rows.size))


def whole_rows(
    submodel: Submodel, chunk: Chunk, index: int, factor: Indices, spans: Indices
) -> tuple[RowSet, Array]:
    """As one set, given the indices of the effects' factor; and each subject's constant."""
    family = submodel.family
    values, size, designs = submodel.observe(chunk, index)
    addends = submodel.ordered.addends(values) if submodel.ordered else []
    funnelled = False
    for place, (role, predictor) in enumerate(submodel.predictors.items()):
        own = predictor.addends(designs[role], factor, place)
        funnelled |= role == DISPERSION and any(one.random for one in own)
        addends += own
    unit = 1.0
    if family.has_units and not submodel.linear and values.any():
        unit = float(family.linearise(values, size).std() or 1.0)
    density = family.density
    if submodel.spec.response.censoring:
        density = censored(family)
        size = submodel.sides(chunk, index)
    rows = RowSet(
        density.kernel,
        values,
        size,
        addends,
        spans,
        density.n_predictors,
        unit,
        peaked=family.peaked,
        funnelled=funnelled,
        serial=serial_of(submodel, chunk, chunk.responses[index]),
    )
    constants = group_sums(density.constant(values, size), chunk.responses[index].subject, len(chunk.ids))
    return _in_closed_form(submodel, rows) if submodel.linear else rows, constants


def splits(submodel: Submodel) -> bool:
    """Whether its likelihood is a product of simpler ones."""
    return submodel.family.zeros == HURDLE or (submodel.spec.normal and not submodel.linear)


def split_rows(submodel: Submodel, rows: RowSet) -> list[RowSet]:
    """The same likelihood, with the same constants, in sets that need fewer nodes or none."""
    if not splits(submodel):
        return [rows]
    rest = submodel.family.rest
    if rest is None:
        exact = rows.size == EXACT
        return [_in_closed_form(submodel, rows.where(exact)), rows.where(~exact)]
    zero = rows.response == 0
    last = rows.n_predictors - 1
    logits = [one._replace(predictor=0) for one in rows.of_predictor(last)]
    whether = RowSet(LOGIT.density.kernel, zero.astype(float), np.ones(len(zero)), logits, rows.spans)
    addends = [one for one in rows.addends if one.predictor != last]
    amounts = replace(rows, kernel=rest.density.kernel, addends=addends, n_predictors=last).where(~zero)
    return [_in_closed_form(submodel, amounts) if submodel.spec.normal else amounts, whether]
