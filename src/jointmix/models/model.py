"""What GLMMs and joint models have in common, and the record of a fit's estimates."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Generic, Self, TypeVar

import numpy as np

from jointmix.arrays import Array
from jointmix.estimation.certificate import Certificate
from jointmix.estimation.fitting import Maximum
from jointmix.estimation.restriction import Restriction
from jointmix.likelihood.block import Block
from jointmix.likelihood.parameters import ZERO, Group, Parameters, Point, Slots
from jointmix.models.chunks import Study
from jointmix.models.effects import Effects
from jointmix.models.quantities import Quantity, gradients_of
from jointmix.models.regression import Regression, Start

# A direction whose standard deviation is this small, next to the noise, has none.
_SINGULAR = 1e-3
_EXTREME = 0.995


class Model(ABC):
    """A specification with its frozen designs. It holds nothing of any subject."""

    #: The arguments of the fit.
    spec: Any
    regressions: Sequence[Regression]
    effects: Effects
    parameters: Parameters
    #: Makes effects on orthonormal designs, in units of the noise, into the user's.
    effect_scaling: Array
    #: For each regression, then each hazard: the combinations of its columns that were zero in the fit.
    dependencies: Sequence[Array] = ()
    integrates_time = False

    def _hold_all(self, slots: Slots) -> None:
        self.parameters = Parameters.none(slots.count, self.effects.constraints)
        self.effect_scaling = np.eye(len(self.effects.names))

    @abstractmethod
    def block(self, chunk: Any, time_level: int, natural: Array) -> Block: ...

    @abstractmethod
    def groupings(self, chunk: Any, index: int) -> list[tuple[Array, Array]]:
        """For each grouping factor of a regression: the rows' groups, and its random columns."""

    @abstractmethod
    def quantities(self, natural: Array) -> Iterator[Quantity]: ...

    @abstractmethod
    def frozen(self) -> dict[str, Any]:
        """What was learned from the data, as JSON; with the arguments of the fit, it rebuilds the model."""

    @property
    def log_concave(self) -> bool:
        return all(regression.family.log_concave for regression in self.regressions)

    @property
    def restriction(self) -> Restriction | None:
        return None

    def changed(self, **attributes: Any) -> Self:
        other = copy.copy(self)
        vars(other).update(attributes)
        return other

    def estimable(self, part: int, design: Array) -> Array:
        """Which rows of a part's design have a predictor that is the same whichever terms are left out."""
        if not (self.dependencies and len(self.dependencies[part])):
            return np.ones(len(design), dtype=bool)
        vectors = self.dependencies[part].T
        return np.asarray(
            (np.abs(design @ vectors) <= 1e-6 * (1 + np.abs(design) @ np.abs(vectors))).all(axis=1)
        )

    def _per_effect(self, values: Sequence[float]) -> Array:
        return np.repeat(
            values, [sum(len(design.names) for design in one.random) for one in self.regressions]
        )

    def with_starting_values(self, study: Study) -> tuple[Self, list[Start]]:
        """The regressions and the random effects get working parameters, the first fixed effects first."""
        starts = [one.start(study.run(one.moments, index)) for index, one in enumerate(self.regressions)]
        triangles = [triangle for start in starts for triangle in start.random_triangles]
        scaling = self.effects.scaling(
            triangles, [start.n_rows for start in starts for _ in start.random_triangles]
        )
        groups: list[Group] = [group for start in starts for group in start.groups]
        groups.append(self.effects.group(scaling * self._per_effect([start.unit for start in starts])))
        return self.changed(
            parameters=self.parameters.freeing(groups),
            effect_scaling=scaling,
            dependencies=[start.fixed.dependencies() for start in starts],
        ), starts

    def standardised_factor(self, natural: Array) -> Array:
        noise = self._per_effect([one.noise_unit(natural) for one in self.regressions])
        return np.asarray(np.linalg.solve(self.effect_scaling, self.effects.factor(natural)) / noise[:, None])

    def is_singular(self, natural: Array) -> bool:
        return bool((np.linalg.svd(self.standardised_factor(natural), compute_uv=False) < _SINGULAR).any())

    def of_vanished(self, natural: Array, quantities: Sequence[Quantity]) -> Array:
        """Which quantities are the SD, or a correlation, of an effect whose variance is zero."""
        gone = set(self.effects.indices[self.vanished(natural)].ravel().tolist()) - {ZERO}
        return np.array(
            [bool(gone) and not gone.isdisjoint(one.indices.tolist()) for one in quantities], dtype=bool
        )

    def watched(self, point: Point) -> Array:
        """Every reported quantity but those at the end of their range, which have no standard error."""
        quantities = list(self.quantities(point.natural))
        extreme = [one.scale == "fisher" and abs(one.estimate) > _EXTREME for one in quantities]
        return gradients_of(quantities, point.jacobian)[
            ~(self.of_vanished(point.natural, quantities) | extreme)
        ]

    def vanished(self, natural: Array) -> Array:
        """Which effects have a variance of zero."""
        noise = self._per_effect([one.noise_unit(natural) for one in self.regressions])
        sizes = np.linalg.norm(np.linalg.inv(self.effect_scaling), axis=0)
        return np.asarray(np.linalg.norm(self.effects.factor(natural), axis=1) * sizes / noise < _SINGULAR)


AnyModel = TypeVar("AnyModel", bound=Model, covariant=True)


@dataclass(frozen=True)
class Estimates(Generic[AnyModel]):
    """Everything of a fit that is saved. `cov` and the columns of `flat` are in the working parameters.

    `flat` has the directions that the data do not determine, each longer the flatter it is.
    """

    model: AnyModel
    working: Array
    cov: Array
    flat: Array
    llf: float
    converged: bool
    certificate: Certificate
    #: `model`, `sandwich` or `cluster`.
    errors: str
    #: Numbers of subjects, responses, events and rows left out, for the summary.
    counts: dict[str, Any]
    #: Lower maxima that the fit came upon, highest first.
    other_maxima: tuple[Maximum, ...] = ()
    #: How the covariance of the first working parameters changes with one standard error in each independent
    #: direction of the variances. It gives the degrees of freedom; with no direction, inference is normal.
    cov_changes: Array = field(default_factory=lambda: np.zeros((0, 0, 0)))
    #: In a saved REML fit, the maximum of the unrestricted likelihood, for comparing fixed effects.
    ml_llf: float | None = None
    #: How far maximum likelihood's variances are expected to leave that covariance short.
    cov_shortfall: Array | None = None
    #: For robust errors: what `cov` is expected to be, which is what `cov_changes` are relative to.
    expected_cov: Array | None = None

    @cached_property
    def natural(self) -> Array:
        return self.model.parameters.at(self.working).natural

    @cached_property
    def jacobian(self) -> Array:
        return self.model.parameters.at(self.working).jacobian

    @property
    def aic(self) -> float:
        return 2 * len(self.working) - 2 * self.llf

    @property
    def bic(self) -> float:
        """It counts subjects in a joint model and responses in a GLMM."""
        size = self.counts["weighted_subjects" if self.model.integrates_time else "weighted_responses"]
        return float(np.log(size) * len(self.working) - 2 * self.llf)
