"""The maximum-likelihood fit behind a REML one, for the questions that are about its fixed effects."""

from dataclasses import replace

from jointmix.estimation.progress import Progress
from jointmix.inference.conclusion import estimates_of
from jointmix.inference.training import Training
from jointmix.models.estimates import Estimates
from jointmix.models.fitting import fit_model
from jointmix.models.model import Model
from jointmix.models.spec import KENWARD_ROGER


def _unrestricted(model: Model) -> Model:
    df = "auto" if model.spec.df == KENWARD_ROGER else model.spec.df
    return model.changed(spec=replace(model.spec, reml=False, df=df))


def refitted_by_ml(training: Training) -> Training:
    old = _unrestricted(training.estimates.model)
    model, solution = fit_model(Model(old.spec, old.frozen), training.study, training.request, Progress())
    estimates = estimates_of(model, solution, training.study, training.estimates.counts)
    return replace(training, estimates=estimates, hessian=solution.at.hessian)


def with_ml_llf(estimates: Estimates, llf: float) -> Estimates:
    """Only for its likelihood: the parameters are still REML's."""
    return replace(estimates, model=_unrestricted(estimates.model), llf=llf)
