"""The checks in a report."""

from collections.abc import Sequence
from operator import attrgetter

import pandas as pd

from jointmix.data.dropped import dropped_table
from jointmix.diagnostics.checks import FALSE_ALARM, check_table, departures, gradient_table
from jointmix.diagnostics.completed import with_drawn_classes
from jointmix.diagnostics.plugin import compare_plugin
from jointmix.diagnostics.residuals import residual_table
from jointmix.inference.members import effects_of
from jointmix.inference.training import Training
from jointmix.models.model import Model
from jointmix.models.spec import BY_CLASS
from jointmix.plots import diagnostics, estimates
from jointmix.report.page import Exhibit

_MOST_LISTED = 200
_RESIDUAL_CAPTIONS = {
    "quantile": (
        "Quantile residuals are standard normal if the model is right, whoever dropped out. "
        "The line joins their means."
    ),
    "cox-snell": "Cox-Snell residuals are censored unit exponentials if the model is right.",
}


def _plug_in(training: Training, model: Model) -> list[Exhibit]:
    table = compare_plugin(training, model)
    gaps = table.log_plugin_mean - table.log_integrated
    caption = (
        "A plug-in analysis evaluates each subject's event contribution at their predicted random effects, "
        "instead of averaging over them. At these estimates that would change the log-likelihood by "
        f"{gaps.sum():+.2f} in all, and by up to {gaps.abs().max():.2f} for one subject."
    )
    return [Exhibit(caption, figure=diagnostics.plot_plugin_errors(table))]


def _checks(training: Training, show_ids: bool) -> list[Exhibit]:
    model = training.estimates.model
    checked = with_drawn_classes(training, 0)
    found = departures(checked, 0)
    checks = check_table(found)
    gradient = gradient_table(checked.estimates, found, 0.95)
    verdict = (
        f"{checks.flagged.sum()} of these checks {'is' if checks.flagged.sum() == 1 else 'are'} flagged"
        if checks.flagged.any()
        else "No check is flagged"
    )
    kind = "quantile" if model.submodels else "cox-snell"
    residuals = diagnostics.plot_residuals(model, residual_table(training, kind, 0), kind)
    exhibits = [
        Exhibit("This model assumes nothing that `check_model` tests.")
        if checks.empty
        else Exhibit(
            f"{verdict}. The chance of any flag under a right model is nominally {FALSE_ALARM:.0%}, and "
            "up to 3% in simulations. With many subjects even a small fault is flagged.",
            (checks if checks.remedy.any() else checks.drop(columns="remedy")).dropna(axis=1, how="all"),
        ),
        Exhibit(
            _RESIDUAL_CAPTIONS[kind],
            figure=residuals,
        ),
    ]
    if len(gradient):
        exhibits.append(
            Exhibit(
                "The gradient function stays in its band if a random effect is normal.",
                figure=diagnostics.plot_gradient(gradient),
            )
        )
    if not model.effects.names:
        return exhibits
    return [
        *exhibits,
        Exhibit(
            "The predicted random effects.",
            figure=estimates.plot_ranef(effects_of(training, attrgetter("posterior")), show_ids),
        ),
    ]


def chapters(training: Training | None, show_ids: bool) -> dict[str, Sequence[Exhibit]]:
    if training is None:
        return {
            "Checks": [Exhibit("This page was made from a saved model, which holds no data to check it on.")]
        }
    model = training.estimates.model
    found = dict[str, Sequence[Exhibit]]()
    if not (model.spec.two_stage or model.spec.covariance == BY_CLASS):
        found["Checks"] = _checks(training, show_ids)
    shared = model.classes or model.frailties or model.spec.centre
    if model.hazards and model.spec.links_effects and not shared:
        found["What plugging in would get wrong"] = _plug_in(training, model)
    if show_ids and training.dropped:
        dropped: pd.DataFrame = dropped_table(training.dropped)
        found["Left out"] = [
            Exhibit(
                f"{min(len(dropped), _MOST_LISTED)} of {len(dropped):,} rows and subjects.",
                dropped.head(_MOST_LISTED),
            )
        ]
    return found
