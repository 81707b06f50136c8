"""The arguments of a GLMM, parsed and checked."""

from dataclasses import dataclass
from functools import cached_property

from jointmix.errors import FormulaError, check_choice
from jointmix.formula.parse import parse
from jointmix.formula.rewording import ClusterTerms, each_formula
from jointmix.models.family_names import read_family
from jointmix.models.regression import RegressionSpec


@dataclass(frozen=True)
class GlmmSpec:
    formula: str
    family: str = "gaussian"
    link: str | None = None
    zero_inflation: str | None = None
    reml: bool = False
    weights: str | None = None
    weight_type: str | None = None
    cluster: str | None = None
    df: str = "auto"

    FORMULAS = ("formula", "zero_inflation")

    def __post_init__(self) -> None:
        clusters = ClusterTerms(self.cluster)
        object.__setattr__(self, "formula", each_formula(clusters.taken_from, self.formula))
        object.__setattr__(self, "cluster", clusters.column)
        check_choice("df", self.df, ("auto", "normal"))
        if self.reml not in (True, False):
            raise FormulaError(f"`reml` must be true or false, not {self.reml!r}.")
        if self.reml and self.regression.family.kernel is not None:
            raise FormulaError(f"REML is defined for the gaussian family only, not {self.family}.")
        if any(variable.carried for variable in self.regression.variables.values()):
            raise FormulaError(
                "`carry()` belongs in joint models. A GLMM takes each row's own value; drop it."
            )

    @cached_property
    def regression(self) -> RegressionSpec:
        zero = None if self.zero_inflation is None else parse(self.zero_inflation, "zero_inflation")
        family = read_family(self.family, self.link, zero is not None)
        return RegressionSpec("fixed", parse(self.formula, "formula"), family, zero)

    @cached_property
    def groupings(self) -> dict[str, tuple[str, ...]]:
        """Each grouping factor's name, with the columns that make it."""
        return {":".join(term.group): term.group for term in self.regression.formula.random}
