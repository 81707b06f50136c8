"""Features of a model for zeros: its kind, its random effects, and its link to the hazard."""

from functools import partial

from tests.random_models import terms
from tests.random_models.families import COUNTS, POSITIVE
from tests.random_models.features.table import GLMM, JOINT, Stage, feature
from tests.random_models.plan import Bracket

_LOGIT = -0.7


def _zeros(kind, plan, rng):
    plan.first.zeros = kind
    plan.first.zero_terms = [terms.intercept(_LOGIT), terms.linear("arm", 0.4)][: rng.integers(1, 3)]
    plan.n_subjects *= 2


feature("zero inflation", 0.1, group="zeros", needs=(*COUNTS, "successes"))(partial(_zeros, "zero_inflation"))
feature("hurdle", 0.08, group="zeros", needs=(*COUNTS, *POSITIVE))(partial(_zeros, "hurdle"))


@feature("random zeros", 0.04, stage=Stage.LAST, needs=("hurdle", "zero inflation"), bars=("too few data",))
def _random_zeros(plan, rng):
    plan.first.zero_brackets = [Bracket("id", {"Intercept": 1.2}, written=plan.first.brackets[0].written)]
    plan.n_visits = max(plan.n_visits, 8)


@feature(
    "zeros of another factor",
    0.01,
    only=GLMM,
    stage=Stage.LAST,
    needs=("hurdle", "zero inflation"),
    bars=("random zeros",),
)
def _outer_zeros(plan, rng):
    """They take the mean's last grouping factor, which may be a nested or a crossed one."""
    plan.first.zero_brackets = [Bracket(plan.first.brackets[-1].group, {"Intercept": 1.0})]


@feature(
    "zero link", 0.03, only=JOINT, needs=("random zeros",), bars=("default links", "third marker", "slope")
)
def _link(plan, rng):
    """Beside many other effects, what is left of the zeros' own can have no variance, and so no link."""
    marker = plan.first
    link = terms.computed(f"zero({marker.name})", 0.3, lambda at: at.zero(marker))
    plan.causes[0].terms.append(link._replace(level=0.3 * _LOGIT))
