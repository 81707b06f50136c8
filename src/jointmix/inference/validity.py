"""Whether a link that can leave the range of the mean matters to a fit."""

from collections.abc import Iterator

import numpy as np
from scipy import special

from jointmix.arrays import Array
from jointmix.models.chunks import Chunk, Study
from jointmix.models.model import Model
from jointmix.models.predictor import MEAN

# It matters if so much of the distribution of an average row's predictor is beyond, or of any one row's.
_ON_AVERAGE, _AT_WORST = 0.01, 0.5


def _shares_beyond(model: Model, index: int, natural: Array, chunk: Chunk) -> tuple[float, float, int]:
    """Their total, the largest, and the number of rows."""
    submodel = model.submodels[index]
    assert submodel.family.valid is not None
    low, high = submodel.family.valid
    linear = submodel.mean.linear(submodel.observe(chunk, index).designs[MEAN], natural)
    sd = np.maximum(np.linalg.norm(linear.loadings(model.effects.factor(natural)), axis=1), 1e-150)
    shares = special.ndtr((low - linear.fixed) / sd) + special.ndtr((linear.fixed - high) / sd)
    return float(shares.sum()), float(shares.max(initial=0)), len(shares)


def tail_warnings(model: Model, natural: Array, study: Study) -> Iterator[str]:
    for index, submodel in enumerate(model.submodels):
        family = submodel.family
        if family.valid is None:
            continue
        totals, worst, counts = zip(*study.run(_shares_beyond, model, index, natural), strict=True)
        average = sum(totals) / sum(counts)
        if average > _ON_AVERAGE or max(worst) > _AT_WORST:
            yield (
                f"Under the {family.link} link, {average:.1%} of the distribution of the predictor of "
                f"`{submodel.spec.label}` (and {max(worst):.0%} in the worst row) is beyond the range of the "
                f"mean. There, {family.beyond}. So the coefficients are not quite what that link means, and "
                "their errors may be wrong. Use the default link; `contrasts` then gives ratios and "
                "differences."
            )
