"""Coefficients for the whole population, from those of its latent classes."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd

from jointmix.arrays import Array, added
from jointmix.formula.design import Design
from jointmix.inference.delta import Wald
from jointmix.likelihood.parameters import values_at
from jointmix.likelihood.scaling import scaling_of, triangle_of
from jointmix.models.chunks import Chunk, Study
from jointmix.models.estimates import Estimates
from jointmix.models.events.hazard import Hazard
from jointmix.models.model import Model
from jointmix.models.parsing.classes import is_latent, terms_without_latent
from jointmix.models.predictor import MEAN, with_intercept
from jointmix.models.submodel import RowDesigns, Submodel
from jointmix.prediction.glmm import population_means
from jointmix.prediction.marginal.coefficients import link_of
from jointmix.prediction.marginal.shares import Shares
from jointmix.prediction.means import link_scales

#: From natural parameters, each class's model and designs, and the rows' shares, to a value for each row.
_Target = Callable[[Array, list[tuple[Model, RowDesigns]], Array], Array]


def _mean_predictor(
    index: int, natural: Array, by_class: list[tuple[Model, RowDesigns]], shares: Array
) -> Array:
    fixed = [model.submodels[index].mean.linear(designs[MEAN], natural).fixed for model, designs in by_class]
    return np.asarray(np.einsum("jk,kj->j", shares, fixed))


def _link_of_mean(natural: Array, by_class: list[tuple[Model, RowDesigns]], shares: Array) -> Array:
    links = []
    for scale in link_scales(by_class[0][0].submodels[0]):
        means = [population_means(model, scale, designs, "marginal", natural) for model, designs in by_class]
        links.append(link_of(scale)(np.einsum("jk,kj->j", shares, means)))
    return np.asarray(np.mean(links, axis=0))


def _common_design(submodel: Submodel) -> Design:
    terms = terms_without_latent(submodel.spec.formula.terms)
    return Design(with_intercept(terms) if submodel.ordered else terms, submodel.states)


def _normal_equations(shares: Shares, index: int, target: _Target, chunk: Chunk) -> tuple[Array, ...]:
    model, records = shares.estimates.model, chunk.responses[index]
    classes = model.classes
    assert classes is not None
    design = _common_design(model.submodels[index]).matrix(
        records.columns, len(records), chunk.whose(records.subject)
    )
    weighted = design.T * chunk.weights[records.subject]
    by_class = [(one, one.submodels[index].observe(own, index).designs) for one, own in model.by_class(chunk)]
    offset = by_class[0][1][MEAN].offset

    def projected(natural: Array, by_subject: Array) -> Array:
        return np.asarray(weighted @ (target(natural, by_class, by_subject[records.subject]) - offset))

    triangle = triangle_of(design * np.sqrt(chunk.weights[records.subject, None]))
    return triangle, *shares.with_errors(classes.design(chunk), projected)


def _table(estimates: Estimates, terms: list[str], found: list[Array], confidence: float) -> pd.DataFrame:
    values, slopes, gradients = found
    return pd.DataFrame({"term": terms, **Wald.of(estimates, values, gradients, slopes).table(confidence)})


def _regressed(
    estimates: Estimates, study: Study, index: int, target: _Target, confidence: float
) -> pd.DataFrame:
    """On the terms of the formula without `latent`."""
    submodel = estimates.model.submodels[index]
    shares = Shares.of(estimates, study, submodel.mean.spec.variables)
    by_chunk = study.run(_normal_equations, shares, index, target)
    scaling = scaling_of(triangle_of(np.vstack([part[0] for part in by_chunk])), 1)
    sums = added([part[1:] for part in by_chunk])
    found = [scaling.forward @ scaling.forward.T @ part for part in sums]
    found[0][~scaling.forward.any(axis=1)] = np.nan
    table = _table(estimates, _common_design(submodel).names, found, confidence)
    return table.iloc[1:].reset_index(drop=True) if submodel.ordered else table


def _of_hazard(estimates: Estimates, study: Study, hazard: Hazard, confidence: float) -> pd.DataFrame:
    """Each class's coefficient of a column is the sum of those that hold for it."""
    count = estimates.model.spec.classes
    uses: dict[str, Array] = {}
    for place, parts in enumerate(hazard.design.columns[: hazard.n_own]):
        if name := ":".join(part.name for part in parts if not is_latent(part.factor)):
            codes = [part.which or 0 for part in parts if is_latent(part.factor)] or range(count)
            uses.setdefault(name, np.zeros((count, len(hazard.coefficients))))[list(codes), place] = 1.0
    if not uses:
        return pd.DataFrame()
    by_class = np.stack(list(uses.values()), axis=1)

    def averaged(natural: Array, shares: Array) -> Array:
        return np.asarray(shares[0] @ (by_class @ values_at(natural, hazard.coefficients)))

    shares = Shares.of(estimates, study, ())
    return _table(
        estimates, list(uses), list(shares.with_errors(1.0 * shares.kept[None], averaged)), confidence
    )


def average_coefficients(estimates: Estimates, study: Study, confidence: float) -> pd.DataFrame:
    model = estimates.model
    tables = {
        submodel.name: _regressed(estimates, study, index, partial(_mean_predictor, index), confidence)
        for index, submodel in enumerate(model.submodels)
    }
    tables |= {hazard.name: _of_hazard(estimates, study, hazard, confidence) for hazard in model.hazards}
    return pd.concat(tables, names=["part"]).reset_index(level=0).reset_index(drop=True)


def marginal_coefficients_over_classes(estimates: Estimates, study: Study, confidence: float) -> pd.DataFrame:
    return _regressed(estimates, study, 0, _link_of_mean, confidence)
