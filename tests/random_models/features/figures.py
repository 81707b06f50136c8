"""Drawing takes longer than fitting, so only some cases do it."""

from tests.random_models.features.table import Stage, feature


@feature("figures", 0.02, stage=Stage.LAST)
def _figures(plan, rng):
    """The model stays as it is; `draws_its_figures` looks for this name."""
