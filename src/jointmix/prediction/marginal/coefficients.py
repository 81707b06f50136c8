"""A GLMM's population-averaged coefficients."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from jointmix.arrays import Array, added
from jointmix.inference.delta import Wald, with_gradients
from jointmix.likelihood.parameters import ZERO
from jointmix.models.chunks import Chunk, Study
from jointmix.models.estimates import Estimates
from jointmix.models.predictor import MEAN
from jointmix.prediction.glmm import population_means
from jointmix.prediction.marginal.scales import LINKS
from jointmix.prediction.means import Scale, link_scales


def link_of(scale: Scale) -> Callable[[Array], Array]:
    """The scale's own map stays finite for a row whose mean has rounded to an end of its range."""
    return (
        scale.unbounded
        if scale.link == "logit" or (scale.link, scale.high) == ("log", np.inf)
        else LINKS[scale.link].forward
    )


def _normal_equations(estimates: Estimates, basis: Array, chunk: Chunk) -> tuple[Array, Array, Array, Array]:
    """For regressing the link of the marginal means on the design, which `basis` makes orthonormal."""
    model = estimates.model
    submodel = estimates.model.submodels[0]
    designs = submodel.observe(chunk, 0).designs
    design = designs[MEAN].fixed @ basis
    weighted = design.T * chunk.weights[chunk.responses[0].subject]
    scales = link_scales(submodel)

    def projected(natural: Array) -> Array:
        links = [link_of(one)(population_means(model, one, designs, "marginal", natural)) for one in scales]
        return np.asarray(weighted @ (np.mean(links, axis=0) - designs[MEAN].offset))

    return weighted @ design, *with_gradients(estimates, projected)


def marginal_coefficients(estimates: Estimates, study: Study, confidence: float) -> pd.DataFrame:
    submodel = estimates.model.submodels[0]
    shown = submodel.mean.coefficients != ZERO
    basis = estimates.model.parameters.matrix[submodel.mean.coefficients] * shown[:, None]
    basis = np.column_stack([basis[:, basis.any(axis=0)], np.eye(len(shown))[:, ~shown]])
    gram, *sums = added(study.run(_normal_equations, estimates, basis))
    values, slopes, gradients = (basis[shown] @ np.linalg.solve(gram, part) for part in sums)
    values[~basis[shown].any(axis=1)] = np.nan
    columns = Wald.of(estimates, values, gradients, slopes).table(confidence)
    return pd.DataFrame({"term": np.array(submodel.mean.fixed.names)[shown], **columns})
