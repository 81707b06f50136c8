"""Fits to multiply imputed data, as one result."""

from collections.abc import Iterable, Sequence

import pandas as pd

from jointmix.api.fit import Fit
from jointmix.api.tables import Tables
from jointmix.inference.estimates import Reported
from jointmix.inference.pooling import check_poolable, pool_estimates
from jointmix.report.summary import Summary, summarise_pooled


class PooledFit(Tables):
    """The result of `pool`: estimates by Rubin's rules, with Barnard and Rubin's degrees of freedom.

    It has a fit's `tidy`, `anova`, `wald`, `estimate`, `plot_forest`, `params`, `bse`, `pvalues`,
    `cov_params` and `conf_int`. Tests are by the D1 method.
    """

    def __init__(self, fits: Sequence[Reported]) -> None:
        self._fits = fits
        self._pooled, self._missing_share = pool_estimates(fits)

    @property
    def _reported(self) -> Reported:
        return self._pooled

    @property
    def _sources(self) -> Sequence[Reported]:
        return self._fits

    @property
    def missing_share(self) -> pd.Series:
        """For each parameter, the share of its variance that is due to the missing data."""
        return pd.Series(self._missing_share, index=self._pooled.names, copy=True)

    def summary(self) -> Summary:
        """The model and the pooled estimates, as text (HTML in a notebook)."""
        return summarise_pooled(self._pooled, len(self._fits))

    def __repr__(self) -> str:
        return f"<PooledFit of {len(self._fits):,} fits; see .summary()>"


def pool(fits: Iterable[Fit]) -> PooledFit:
    """Combine fits of one model, each to a different imputation of the missing data.

    Parameters
    ----------
    fits
        They must have the same arguments, levels and knots.
    """
    listed = list(fits) if isinstance(fits, Iterable) else None
    if listed is None or not all(isinstance(fit, Fit) for fit in listed):
        raise TypeError("`pool` takes a list of the results of `glmm`, `joint`, `survival` or `load`.")
    reported = [fit._reported for fit in listed]
    for one in reported:
        one.estimates.model.refuse_classes("`pool`", "A class need not be the same one in each imputation.")
    check_poolable(reported)
    return PooledFit(reported)
