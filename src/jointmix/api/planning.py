"""`simulate`, from stated parameters."""

from collections.abc import Mapping
from typing import Any

from jointmix.errors import FormulaError
from jointmix.models.constants import for_tables
from jointmix.models.glmm.spec import GlmmSpec
from jointmix.models.joint.spec import JointSpec
from jointmix.models.loading import with_formulas_clock
from jointmix.simulation.stated import natural_from, planned_glmm, planned_joint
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
        spec = JointSpec(**model) if formula is None else GlmmSpec(formula, **model)
    except TypeError as error:
        raise FormulaError(
            f"`simulate` needs the arguments of `glmm` or of `joint`: {str(error).partition('() ')[2]}."
        ) from None
    spec = for_tables(spec, data, event_data)
    if isinstance(spec, JointSpec):
        spec = with_formulas_clock(spec, data)
    planned, loaded = (
        planned_glmm(spec, data, values)
        if isinstance(spec, GlmmSpec)
        else planned_joint(spec, data, event_data, values)
    )
    return simulated_tables(planned, natural_from(planned, values), loaded.study, loaded.tables, seed)
