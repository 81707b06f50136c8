"""`simulate`, from stated parameters."""

from collections.abc import Mapping
from typing import Any

from jointmix.api.parsing import glmm_spec, joint_spec
from jointmix.errors import FormulaError
from jointmix.models.parsing.glmm import GlmmArguments
from jointmix.models.parsing.joint import JointArguments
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

    Give `formula` for a GLMM, or `markers`, `event` and `time` for a joint model, with any other
    arguments that define it. `data` holds the planned rows: ids, covariates, visit times, and as the
    exit time the end of each subject's follow-up. `params` has the names of a fit's `params`.
    """
    values = dict(params)
    try:
        arguments = JointArguments(**model) if formula is None else GlmmArguments(formula, **model)
    except TypeError as error:
        raise FormulaError(
            f"`simulate` needs the arguments of `glmm` or of `joint`: {str(error).partition('() ')[2]}."
        ) from None
    if isinstance(arguments, GlmmArguments):
        spec = glmm_spec(arguments, data)
        event_data = None
    else:
        spec = joint_spec(arguments, data, event_data)
    stated, loaded = planned(spec, data, event_data, values)
    return simulated_tables(stated, natural_from(stated, values), loaded.study, loaded.tables, seed)
