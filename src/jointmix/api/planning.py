"""`simulate`, from stated parameters."""

from collections.abc import Mapping
from typing import Any

from jointmix.api.parsing import glmm_spec, joint_spec, survival_spec
from jointmix.errors import FormulaError
from jointmix.models.parsing.glmm import GlmmArguments
from jointmix.models.parsing.joint import JointArguments
from jointmix.models.parsing.survival import SurvivalArguments
from jointmix.simulation.stated import natural_from, planned
from jointmix.simulation.tables import simulated_tables


def simulate(
    formula: str | None = None,
    *,
    data: Any,
    params: Mapping[str, float],
    event_data: Any = None,
    seed: int = 0,
    **model: Any,
) -> Any:
    """Data from a model with stated parameters, for planning a study.

    The result is one table, or with `event_data` the pair of them.

    Parameters
    ----------
    formula
        A GLMM's. Leave it out for a model with events.
    data
        The planned rows: ids, covariates, visit times, and as the exit time the end of each subject's
        follow-up.
    params
        The true values, under the names of a fit's `params`.
    event_data
        For a joint model, the planned second table.
    seed
        The seed of the draws.
    **model
        The other arguments that define the model: those of `glmm`; `markers`, `event`, `time` and others of
        `joint`; or `event` and others of `survival`.
    """
    values = dict(params)
    arguments: GlmmArguments | JointArguments | SurvivalArguments
    try:
        if formula is not None:
            arguments = GlmmArguments(formula, **model)
        else:
            arguments = (
                SurvivalArguments(**model)
                if "event" in model and "markers" not in model
                else JointArguments(**model)
            )
    except TypeError as error:
        raise FormulaError(
            "`simulate` needs the arguments of `glmm`, `joint` or `survival`: "
            f"{str(error).partition('() ')[2]}."
        ) from None
    if isinstance(arguments, JointArguments):
        spec = joint_spec(arguments, data, event_data)
    else:
        spec = (
            glmm_spec(arguments, data)
            if isinstance(arguments, GlmmArguments)
            else survival_spec(arguments, data)
        )
        event_data = None
    stated, loaded = planned(spec, data, event_data, values)
    return simulated_tables(stated, natural_from(stated, values), loaded.study, loaded.tables, seed)
