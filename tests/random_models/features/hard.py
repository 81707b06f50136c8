"""Cases that are built to be hard, each with the ending that it must have.

Those with no `must` have a maximum, and must reach it with no warning.
"""

from functools import partial

import numpy as np

from tests.random_models import hazards, terms
from tests.random_models.families import BINARY
from tests.random_models.features.events import set_baselines
from tests.random_models.features.table import GLMM, JOINT, Stage, feature
from tests.random_models.features.tables import add_late_visits

HARD = "hard"
hard = partial(feature, chance=0.012, stage=Stage.LAST, group=HARD)
#: For data that the model did not make, or that cannot be fitted again.
_UNTRUE = ("truth", "simulate")
_UNDETERMINED = "FitWarning: The data do not determine"
_NOT_CONVERGED = "Fit(Warning|Error): The fit did not converge"
_OUT_OF_NODES = "FitWarning: The integration ran out of nodes"


def _add_rare(plan):
    plan.constants["rare"] = lambda rng, n, _: (np.arange(n) % 7 == 0) * 1


def _overwrite(plan, name, values):
    """With `values(table, rng)`, in each table that has the column."""

    def overwrite(tables, rng):
        for table in tables:
            if name in table:
                table[name] = values(table, rng)

    plan.damages.append(overwrite)


@hard("collinear term", must="FitWarning: The data cannot identify `(y1: )?double`:", forgoes=("brute",))
def _collinear(plan, rng):
    plan.constants["double"] = lambda rng, n, constants: 2 * constants["arm"]
    plan.first.add(terms.linear("double", 0.0))


@hard("constant term", must="FitWarning: The data cannot identify `(y1: )?same`:", forgoes=("brute",))
def _constant(plan, rng):
    plan.constants["same"] = lambda rng, n, _: np.full(n, 3.0)
    plan.first.add(terms.linear("same", 0.0))


@hard(
    "separation",
    needs=(*BINARY, "poisson"),
    only=GLMM,
    bars=("zeros",),
    must=f"{_UNDETERMINED} `rare`:",
    forgoes=_UNTRUE,
)
def _separation(plan, rng):
    _add_rare(plan)
    plan.first.add(terms.linear("rare", 0.0))
    _overwrite(plan, "y1", lambda data, _: data.y1.mask(data.rare == 1, 0))


@hard(
    "level with no events",
    only=JOINT,
    bars=("interval censoring",),
    must=f"{_UNDETERMINED} `death: rare`:",
    forgoes=_UNTRUE,
)
def _level_with_no_events(plan, rng):
    _add_rare(plan)
    plan.causes[0].terms.append(terms.linear("rare", 0.0))
    _overwrite(plan, "status", lambda table, _: table.status.mask(table.rare == 1, 0))


@hard(
    "stratum with no events",
    only=JOINT,
    needs=("strata",),
    bars=("interval censoring",),
    must="FitWarning: No `death` was seen in the stratum low",
    forgoes=(*_UNTRUE, "brute"),
)
def _stratum_with_no_events(plan, rng):
    _overwrite(
        plan, "status", lambda table, _: table.status.mask((table.stratum == "low") & (table.status == 1), 0)
    )


@hard(
    "no events", only=JOINT, bars=("interval censoring",), must="DataError: No subject has the event `death`"
)
def _no_events(plan, rng):
    _overwrite(plan, "status", lambda table, _: table.status.replace(1, 0))


@hard(
    "one group",
    only=GLMM,
    bars=("levels", "weights", "clusters", "missing covariate"),
    must="DataError: The grouping factor `id` has only one level",
)
def _one_group(plan, rng):
    _overwrite(plan, "id", lambda *_: 1)


@hard(
    "unexplained late visits",
    only=JOINT,
    bars=("late", "missing responses", "missing times"),
    must="DataError: The visit time `time` (in .* )?is later than the exit",
)
def _unexplained_late_visits(plan, rng):
    plan.damages.append(partial(add_late_visits, plan))


@hard(
    "marker that the clock determines",
    only=JOINT,
    needs=("gaussian",),
    bars=("curve", "late", "censoring"),
    must="(Data|Fit)Error: .*`y1`",
)
def _determined_marker(plan, rng):
    plan.first.brackets[0].sds["time"] = 0.1 / plan.clock
    _overwrite(plan, "y1", lambda data, _: 40 + np.sin(data.id) + data.time / plan.clock)


@hard(
    "few clusters",
    bars=("clusters", "levels", "REML"),
    forgoes=_UNTRUE,
)
def _few_clusters(plan, rng):
    plan.constants["practice"] = lambda rng, n, _: np.arange(n) % 5
    plan.options["cluster"] = "practice"


@hard(
    "counts that are not overdispersed",
    only=GLMM,
    needs=("negative_binomial",),
    bars=("zeros", "offset"),
    must=f"{_UNDETERMINED} `dispersion: theta`:.*family='poisson'",
    forgoes=(*_UNTRUE, "brute"),
)
def _underdispersed(plan, rng):
    _overwrite(plan, "y1", lambda data, rng: rng.binomial(10 + 4 * (data.id % 3), 0.7))


@hard(
    "tails that are not heavy",
    only=GLMM,
    needs=("student_t",),
    bars=("offset", "censoring"),
    must=f"{_UNDETERMINED} `dispersion: df`:.*family='gaussian'",
    forgoes=(*_UNTRUE, "brute"),
)
def _light_tails(plan, rng):
    _overwrite(plan, "y1", lambda data, rng: np.sin(data.id) + rng.uniform(-1, 1, len(data)))


@hard(
    "one row a group",
    only=GLMM,
    needs=("gaussian",),
    bars=("slope", "levels", "odd effects", "curve", "first visit differs", "censoring"),
    must=rf"{_UNDETERMINED} `dispersion: sd`, `sd\(Intercept\)`:",
    forgoes=_UNTRUE,
)
def _one_row_a_group(plan, rng):
    """Only the sum of the two variances is determined, so the likelihood has a curved ridge."""

    def keep_one(tables, rng):
        tables.data = tables.data.groupby("id").sample(random_state=rng)

    plan.n_subjects *= 3
    plan.damages.append(keep_one)


@hard("hurdle with no zeros", needs=("hurdle",), must="DataError: .*`y1`")
def _no_zeros(plan, rng):
    _overwrite(plan, "y1", lambda data, _: data.y1.replace(0, data.y1.max()))


@hard("every value censored", needs=("fixed limits",), must="DataError: .*`y1`")
def _all_censored(plan, rng):
    lower, upper, _ = plan.first.limits
    _overwrite(plan, "y1", lambda data, _: 0 * data.y1 + (upper if lower is None else lower))


@hard(
    "link that leaves its range",
    only=GLMM,
    needs=("log binomial", "identity binomial"),
    bars=("slope", "levels"),
    must="FitWarning: Under the (log|identity) link",
    may=_OUT_OF_NODES,
    forgoes=(*_UNTRUE, "brute"),
)
def _beyond_the_range(plan, rng):
    plan.first.brackets[0].sds["Intercept"] = 6.0


@hard("zero variance", only=GLMM, bars=("odd effects",))
def _zero_variance(plan, rng):
    plan.first.brackets[0].sds["Intercept"] = 0.0


@hard(
    "link to an effect of no variance",
    only=JOINT,
    needs=("gaussian",),
    bars=(
        "slope",
        "link",
        "odd effects",
        "second marker",
        "competing cause",
        "missing responses",
        "missing times",
        "missing ids",
        "censoring",
    ),
    must=rf"({_UNDETERMINED}|{_NOT_CONVERGED}).*ranef\(y1\)",
    may=_OUT_OF_NODES,
    forgoes=(*_UNTRUE, "brute"),
)
def _link_to_nothing(plan, rng):
    """Every subject has the same mean, so the variance is estimated as zero."""
    plan.first.terms = plan.first.terms[:1]
    plan.causes[0].terms[1] = terms.Term("ranef(y1)", {"ranef(y1)*": 0.0}, optional=False)
    _overwrite(plan, "y1", lambda data, _: data.y1 - data.groupby("id").y1.transform("mean"))


@hard(
    "huge variance",
    only=GLMM,
    needs=("gaussian", "logit", "ordinal"),
    bars=("levels", "odd effects", "slope"),
)
def _huge_variance(plan, rng):
    plan.first.brackets[0].sds["Intercept"] = 5.0
    plan.n_subjects *= 2


# A censored row would be a step in the integrand, and the fit then warns that it ran out of nodes.
@hard("almost no noise", needs=("gaussian",), bars=("censoring",))
def _almost_no_noise(plan, rng):
    plan.first.extras["sd"] = 0.002


@hard("precise rows with outliers", only=GLMM, needs=("student_t",), bars=("slope", "levels"))
def _precise_with_outliers(plan, rng):
    plan.first.extras = {"scale": 0.08, "df": 1.1}
    plan.first.brackets[0].sds["Intercept"] = 3.0
    plan.n_visits = 3
    plan.n_subjects *= 2


@hard("tightly bunched events", only=JOINT, needs=("weibull",), bars=("follow-up",), forgoes=("brute",))
def _bunched_events(plan, rng):
    def steep(level, clock):
        # The events come at about three quarters of the study.
        return hazards.weibull(level, 0.75 * clock, shape=40.0)

    set_baselines("weibull", steep, plan, rng)


@hard(
    "too few data",
    chance=0.06,
    bars=("clusters", "late"),
    may="|".join(
        [
            _UNDETERMINED,
            _NOT_CONVERGED,
            _OUT_OF_NODES,
            "FitWarning: The data cannot identify",
            r"FitWarning: No `\w+` was seen in the stratum",
            "FitWarning: There are only",
            "FitWarning: Under the inverse link",
            "DataError: No subject has the event",
            "FormulaError: `knots` must lie strictly inside",
            "DataError: The fixed terms give every group",
            "FitWarning: `baseline: shape` is not positive",
        ]
    ),
    forgoes=(*_UNTRUE, "brute"),
)
def _too_few_data(plan, rng):
    """Chance decides whether there is a maximum. A fit that claims one must still keep the invariants."""
    plan.n_subjects = rng.choice([20, 30] if plan.joint else [6, 12])
    plan.n_visits = rng.choice([3, 5])
    sds = plan.first.brackets[0].sds
    for name in sds:
        sds[name] *= rng.choice([0.01, 1, 3])
