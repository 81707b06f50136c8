"""The arguments of `glmm`, parsed and checked."""

from dataclasses import dataclass, replace

from jointmix.errors import FormulaError, check_choice
from jointmix.formula.parse import parse
from jointmix.formula.rewording import ClusterTerms, each_formula
from jointmix.likelihood.families.own import OwnFamily
from jointmix.models.parsing.family_names import family_names, read_family
from jointmix.models.parsing.submodels import SideFormulas, read_submodel
from jointmix.models.spec import BY_CLASS, KENWARD_ROGER, Spec
from jointmix.models.submodel import SubmodelSpec


@dataclass(frozen=True)
class GlmmArguments:
    formula: str
    family: str | OwnFamily = "gaussian"
    link: str | None = None
    zero_inflation: str | None = None
    dispersion: str | None = None
    covariance: str = "full"
    reml: bool | None = None
    weights: str | None = None
    weight_type: str | None = None
    cluster: str | None = None
    df: str = "auto"
    hurdle: str | None = None
    residual: str | None = None
    classes: int | None = None
    membership: str | None = None
    id: str | None = None

    FORMULAS = ("formula", "zero_inflation", "hurdle", "dispersion", "membership")

    def parsed(self) -> Spec:
        clusters = ClusterTerms(self.cluster)
        formula = each_formula(clusters.taken_from, self.formula)
        check_choice(
            "df",
            self.df,
            ("auto", KENWARD_ROGER, "normal"),
            {"satterthwaite": "The default, `auto`, gives those."},
        )
        check_choice("covariance", self.covariance, ("full", "separate", BY_CLASS))
        if not isinstance(self.id, str | None):
            raise FormulaError("`id` must name a column.")
        family = read_family(self.family, self.link)
        others = SideFormulas(self.dispersion, self.zero_inflation, self.hurdle, self.residual)
        submodel = read_submodel("fixed", parse(formula, "formula"), family, others)
        if any(variable.carried for variable in submodel.variables.values()):
            raise FormulaError(
                "`carry()` belongs in joint models. A GLMM takes each row's own value; drop it."
            )
        reml = self._restricted(submodel)
        if self.df == KENWARD_ROGER:
            self._check_kenward_roger(submodel, reml, clusters.column)
        return Spec(
            [submodel],
            covariance=self.covariance,
            reml=reml,
            df=self.df,
            weights=self.weights,
            weight_type=self.weight_type,
            cluster=clusters.column,
            subject=self.id,
            written=vars(
                replace(
                    self,
                    formula=formula,
                    family=family_names(self.family),
                    cluster=clusters.column,
                    reml=reml,
                )
            ),
        )

    def _check_kenward_roger(self, submodel: SubmodelSpec, reml: bool, cluster: str | None) -> None:
        if not reml:
            remedy = "Drop `reml=False`" if self.reml is not None and submodel.linear else "Drop `df`"
            raise FormulaError(
                f"Kenward and Roger's method is for linear Gaussian models under REML. {remedy}."
            )
        if cluster or self.weight_type == "sampling":
            raise FormulaError(
                "Kenward and Roger's method corrects the model's own errors. With `cluster` or sampling "
                "weights the errors are robust ones, which the default `df` corrects."
            )

    def _restricted(self, submodel: SubmodelSpec) -> bool:
        if self.reml is None:
            return submodel.linear and submodel.family.linear_mean and self.classes is None
        if self.reml and self.classes is not None:
            raise FormulaError("REML is not defined with `classes`. Drop `reml`.")
        if self.reml not in (True, False):
            raise FormulaError(f"`reml` must be true or false, not {self.reml!r}.")
        if self.reml and not (submodel.family.closed_form and submodel.family.linear_mean):
            raise FormulaError(f"REML is defined for the gaussian family only, not {submodel.family.name}.")
        if self.reml and not submodel.linear:
            what = "a censored response" if submodel.response.censoring else "a random term in `dispersion`"
            raise FormulaError(f"REML is not defined with {what}. Drop `reml` to fit by maximum likelihood.")
        return bool(self.reml)
