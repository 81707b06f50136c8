"""Features of follow-up that goes on after an event."""

from functools import partial

from tests.random_models import hazards, terms
from tests.random_models.features.events import add_cause, baseline, joint_feature, set_baselines
from tests.random_models.features.hard import HARD
from tests.random_models.features.table import Stage

_FRAILTY_SD = 0.7
_NOT_WITH = ("delayed entry", HARD)

# They come after the first cause, and before the links and baselines.
history = partial(joint_feature, stage=Stage.CORE, group="follow-up", forgoes=("brute",))


def _more_often(cause):
    cause.terms.append(terms.Term("", {}, optional=False, level=-1.0))


@history("recurrent event", 0.08, bars=_NOT_WITH)
def _recurrent(plan, rng):
    add_cause(plan, "relapse", rng)
    plan.causes[-1].enters = "well"
    _more_often(plan.causes[-1])
    plan.options["recurrent"] = "relapse"


@history("illness and death", 0.06, bars=(*_NOT_WITH, "competing cause"))
def _states(plan, rng):
    add_cause(plan, "well -> ill", rng)
    add_cause(plan, "ill -> dead", rng)
    death, illness, later_death = plan.causes
    death.name = "well -> dead"
    illness.enters = later_death.leaves = "ill"
    _more_often(illness)
    _more_often(later_death)
    plan.options["state"] = "during"
    plan.n_subjects *= 1.5


@joint_feature("frailty", 0.04, needs=("recurrent event",))
def _frailty(plan, rng):
    plan.constants["frailty"] = lambda rng, n, _: rng.normal(0, _FRAILTY_SD, n)
    plan.frailties["relapse"] = _FRAILTY_SD
    own = terms.Term("(1 | id)", {}, curve=lambda _, at: at["frailty"], optional=False)
    plan.causes[-1].terms.append(own)


@baseline("reset clock", 0.03, needs=("recurrent event", "illness and death"), bars=("conditional entry",))
def _reset(plan, rng):
    """A constant hazard is the same on either clock."""
    set_baselines("exponential", hazards.exponential, plan, rng)
    plan.options["clock"] = {plan.causes[-1].name: "reset"}
