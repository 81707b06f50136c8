"""What a fit with latent classes offers, and a table of fits with ever more of them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from jointmix.api.computing import computing
from jointmix.arguments import described
from jointmix.errors import FitError, FitWarning, FormulaError, warn
from jointmix.estimation.pool import serial_blas
from jointmix.inference.classes import class_faults, icl
from jointmix.inference.members import need_classes, probabilities_at, probability_table, subject_ids
from jointmix.inference.training import Training
from jointmix.integration.ladder import check_count
from jointmix.models.estimates import Estimates
from jointmix.prediction.classes import new_probabilities
from jointmix.prediction.marginal.over_classes import average_coefficients
from jointmix.report.classes import class_figure, class_table


class WithClasses(ABC):
    _estimates: Estimates

    @abstractmethod
    def _training(self, wanted: str) -> Training: ...

    def _with_classes(self, wanted: str) -> Estimates:
        need_classes(self._estimates.model, wanted)
        return self._estimates

    @serial_blas()
    def class_probabilities(
        self, newdata: Any = None, landmark: Any = None, *, event_data: Any = None
    ) -> pd.DataFrame:
        """A row a subject and a column a latent class, given each subject's data.

        Parameters
        ----------
        newdata
            New subjects; by default those of the fit. Their events count if those columns are there and no
            `landmark` is given.
        landmark
            The new subjects are survivors to this time, as in `predict_survival`.
        event_data
            Their rows of the second table, if the model has one.
        """
        estimates = self._with_classes("class_probabilities")
        if newdata is not None:
            return new_probabilities(estimates, newdata, event_data, landmark)
        if landmark is not None or event_data is not None:
            raise FormulaError("`landmark` and `event_data` go with `newdata`.")
        training = self._training("class_probabilities")
        found = probabilities_at(training.given_all, estimates.natural)
        return probability_table(estimates.model, subject_ids(training), found)

    def class_table(self) -> pd.DataFrame:
        """By class: its share, how many are most probably in it, and their mean probability of each class."""
        return class_table(self._with_classes("class_table"))

    @property
    def entropy(self) -> float:
        """Relative entropy: one if every subject's class is certain, and zero if none is any clearer."""
        return float(self._estimates.counts.get("classes", {}).get("entropy", np.nan))

    @property
    def icl(self) -> float:
        """The integrated classification likelihood: BIC, with a penalty for doubt about the classes."""
        return icl(self._estimates)

    @described()
    @serial_blas()
    def average_coefficients(self, confidence: float = 0.95) -> pd.DataFrame:
        """Those of the formulas without `latent`, averaged over the classes, to set beside a plain fit."""
        estimates = self._with_classes("average_coefficients")
        return average_coefficients(estimates, self._training("average_coefficients").study, confidence)

    @described()
    @computing()
    def plot_classes(self, x: str | None = None, confidence: float = 0.95, *, ax: Any = None) -> Any:
        """Each class's mean over time, and its survival.

        Parameters
        ----------
        x
            In a GLMM, the covariate to go along.
        """
        self._with_classes("plot_classes")
        return class_figure(self._training("plot_classes"), x, confidence, ax)


@dataclass(frozen=True, repr=False)
class ClassComparison:
    """`table` has a row for each number of classes, and `fits` the fit with that number."""

    table: pd.DataFrame
    fits: Mapping[int, Any]

    def __repr__(self) -> str:
        return str(self.table.to_string())


def _row(estimates: Estimates) -> dict[str, Any]:
    facts = estimates.counts.get("classes", {"sizes": [1.0]})
    return {
        "n_parameters": len(estimates.working),
        **{name: getattr(estimates, name) for name in ("llf", "aic", "bic")},
        "icl": icl(estimates),
        "entropy": facts.get("entropy", np.nan),
        "smallest_share": min(facts["sizes"]) / sum(facts["sizes"]),
        "starts": facts.get("starts", np.nan),
        "reached": facts.get("reached", np.nan),
        "note": " ".join([*["It did not converge."] * (not estimates.converged), *class_faults(estimates)]),
    }


def compare_classes(
    function: Callable[..., Any], *arguments: Any, classes: int, **options: Any
) -> ClassComparison:
    """Fit a model with ever more latent classes, and tabulate the fits.

    Parameters
    ----------
    function
        `glmm`, `joint` or `survival`.
    *arguments
        Its positional arguments.
    classes
        The most classes to fit. Every number from one is fitted.
    **options
        Its other arguments.

    Examples
    --------
    >>> compare_classes(glmm, "y ~ time * latent + (1 | id)", data, classes=4)
    """
    check_count("classes", classes, least=1)
    fits, rows = {}, {}
    for count in range(1, classes + 1):
        try:
            fits[count] = function(*arguments, classes=count, **options)
        except FitError as error:
            warn(f"The fit with classes={count} failed. {error}", FitWarning)
            rows[count] = {"note": str(error)}
        else:
            rows[count] = _row(fits[count]._estimates)
    return ClassComparison(pd.DataFrame.from_dict(rows, orient="index").rename_axis("classes"), fits)
