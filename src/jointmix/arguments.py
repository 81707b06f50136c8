"""The descriptions of arguments that several functions share. This module imports nothing heavy.

A description's first paragraph also serves as the help of a flag, so it must hold for the command line too.
"""

import inspect
import re
import textwrap
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

_Callable = TypeVar("_Callable", bound=Callable[..., Any])

_HEADING = "Parameters\n----------\n"
_SECTION = re.compile(r"^(?=\w+\n-+\n)", re.MULTILINE)
_ENTRY = re.compile(r"^(\*{0,2}\w+)\n((?:    .*\n|\n)+)", re.MULTILINE)
_BY_MARKER = "In `joint`, one for all the markers or `{marker: value}`."
_BY_EVENT = "One for all the events, or `{event: value}`."

EVERYWHERE = {
    "confidence": "The level of the intervals.",
    "ax": "One Matplotlib axes to draw in, or as many as the plot has panels. By default a figure is made.",
    "threads": "The number of threads; by default all cores. It does not change the answer.",
    "progress": "Whether to show progress on stderr. By default long jobs do, in a terminal or notebook.",
}

MODEL = {
    "formula": """A GLMM in lme4's notation, such as `y ~ x + (1 | g)`.

        With no random term it is an ordinary regression. The left side may be `cbind(successes, failures)`
        or `censored(y, lower=, upper=)`.""",
    "markers": """A marker's formula, such as `log(bili) ~ year + (year | id)`.

        Or a list of them, or `{name: formula}`. By default a marker is named after its first column.""",
    "event": """The event's formula, such as `Surv(years, status == 2) ~ age`.

        Or `{name: formula}` for several events. The left side may also be `Surv(start, stop, status)` or
        `Surv(left, right, type='interval')`. The right may have `strata(x)`, a normal frailty `(1 | id)`,
        another event's frailty as `ranef(name)`, and `(1 | centre)`. In `joint` it may have links to the
        markers, such as `value(m)` and `slope(m)`; with none, it has every marker's value.""",
    "time": "The column with the time of each visit, on the same clock as the event's times.",
    "event_data": """A second table, with a row a subject or start/stop rows.

        It is joined by the id. Without it, the event's columns are in `data`, constant within a subject.""",
    "id": "The column of subjects, where no random term names it: for start/stop rows, or for classes.",
    "recurrent": """An event that can repeat. The other events end follow-up.

        Or a list of them. It needs start/stop rows, any of which may end in one.""",
    "state": """The column with the state that each start/stop row is spent in.

        Events are then named as moves, such as `well -> ill`, and are at risk only in their first state.""",
    "clock": f"""`forward`; or `reset`, to count a baseline from the last such event or change of state.

        {_BY_EVENT} Markers stay on the main clock.""",
    "family": f"""`gaussian`, `student_t`, `lognormal`, `gamma`, `tweedie`, `beta`, `binomial`,
        `beta_binomial`, `poisson`, `negative_binomial`, `negative_binomial_1` or `ordinal`.

        Or a `Family` of your own. {_BY_MARKER}""",
    "link": f"""Another link that the family has: `probit`, `cloglog`, `log`, `identity` or `inverse`.

        {_BY_MARKER}""",
    "zero_inflation": f"""A one-sided formula for the logit of an extra zero, such as `~ 1`.

        It suits counts and `cbind()`, and may have random terms. {_BY_MARKER}""",
    "hurdle": f"""A one-sided formula for the logit of any zero, such as `~ x + (1 | id)`.

        It suits counts, `gamma`, `lognormal` and `beta`. {_BY_MARKER}""",
    "dispersion": f"""A one-sided formula for the log dispersion, such as `~ x + (1 | id)`.

        That is the family's first extra parameter: `sd`, `theta`, `shape`, `precision`, `phi` or `scale`.
        {_BY_MARKER}""",
    "residual": f"""Correlated residuals, such as `us(visit | id)` or `car1(time | id)`.

        The others are `cs`, `csh`, `ar1`, `ar1h`, `toep` and `toeph`. The response must be `gaussian` or
        `lognormal`, and a marker takes only `car1`. {_BY_MARKER}""",
    "reml": """Whether to fit by REML, as a linear Gaussian GLMM is by default.

        Any other model is fitted by maximum likelihood.""",
    "df": """`auto`, for t and F tests with estimated degrees of freedom; `kenward-roger`; or `normal`.

        Kenward and Roger's method is for linear models under REML. In a model with events, `auto` gives
        normal tests unless the errors are robust or there are centres.""",
    "baseline": f"""`spline`, `bspline`, `piecewise`, `weibull`, `gompertz`, `exponential` or `cox`.

        {_BY_EVENT} The splines are for the log hazard, and are not penalised.""",
    "knots": f"""The baseline's interior knots; by default at quantiles of the event times.

        {_BY_EVENT}""",
    "covariance": """Which formulas' random effects are correlated: all (`full`), none (`separate`), or in a
        joint model each marker's (`by_marker`). `by_class` is `full` for each latent class.""",
    "classes": """The number of latent classes, which formulas name as `latent`.

        They are numbered by falling size. Whatever `latent` multiplies differs between them.""",
    "membership": "A one-sided formula for the log odds of the classes against the first, such as `~ age`.",
    "after_event": "What to do with a marker's value after the subject's exit: `error` or `drop`.",
    "delayed_entry": """`marginal`, which conditions late entrants on their survival to entry; or
        `conditional`, which only starts their hazard there.""",
    "origin": "The time from which the hazard and `area` run; by default the earliest entry.",
    "association": """Whether the markers enter the hazard.

        `False` gives the null model for `compare`.""",
    "method": """`ml`; or `two-stage`, which plugs in the markers' predicted effects.

        That is biased and has no likelihood. It is for comparison only.""",
    "integration": """`auto`, which refines its rules until they reach the tolerance; or `adaptive`,
        `gauss-hermite` (not adapted), `laplace`, `qmc` or `monte-carlo`, which report their error.""",
    "tolerance": """The accuracy that `auto` must reach (0.01).

        It bounds the shift of any estimate in standard errors, the relative change of any standard error, and
        the error of the log-likelihood for each 1,000 subjects.""",
    "nodes": "A fixed number of nodes: in each dimension for a grid, and in all for a sample.",
    "seed": "The seed of the sampling rules, and of the search for classes.",
    "weights": """A column with one weight a subject, or an outermost group.

        It needs `weight_type`.""",
    "weight_type": """`frequency`, for repeated subjects; or `sampling`, for survey and inverse-probability
        weights, which gives robust errors.""",
    "cluster": "A column for cluster-robust standard errors.",
    "client": "A Dask client, whose workers then hold the subjects and do the work.",
}

MEANS = {
    "grid": """A covariate's name, a list of names, or a mapping from names to values. A name alone stands for
        a factor's levels, both values of a number that has two, or any other number's mean.""",
    "by": "Further covariates to split the result by, given like `grid`.",
    "over": """What the other covariates are averaged over: the rows of the `data`, its `subjects`, or
        `balanced` levels as in emmeans.""",
    "level": "The random effects: averaged over (`marginal`), or at `zero`, the default if balanced.",
    "scale": "`formula` (the response as it is written), `response` (its transformation undone) or `link`.",
    "marker": "In a joint model with several markers, the one that is wanted.",
    "pairs": """`all`, `reference`, `consecutive` or `interaction`; or rows of weights, or a mapping from
        names to rows. By default `all`, or for Dunnett's adjustment `reference`.""",
    "adjust": "`none`, `tukey`, `dunnett`, `holm` or `bonferroni`, within each cell of the other covariates.",
}


def first_paragraph(text: str) -> str:
    return text.partition("\n\n")[0]


def parameters_of(docstring: str) -> dict[str, str]:
    """The entries of a numpydoc `Parameters` section."""
    sections = _SECTION.split(inspect.cleandoc(docstring) + "\n")
    return {name: text for one in sections if one.startswith(_HEADING) for name, text in _ENTRY.findall(one)}


def parameters_section(texts: Mapping[str, str]) -> str:
    lines = []
    for name, text in texts.items():
        wrapped = textwrap.wrap(" ".join(text.split()), 84, break_long_words=False, break_on_hyphens=False)
        lines += [name, *(f"    {line}" for line in wrapped)]
    return _HEADING + "\n".join(lines) + "\n\n"


def described(shared: Mapping[str, str] = EVERYWHERE) -> Callable[[_Callable], _Callable]:
    """Complete a docstring's `Parameters` from `shared` and `EVERYWHERE`, in the order of the signature."""

    def complete(function: _Callable) -> _Callable:
        # Python leaves docstrings out under -OO.
        if function.__doc__:
            texts = {**EVERYWHERE, **shared, **parameters_of(function.__doc__)}
            names = [name for name in inspect.signature(function).parameters if name in texts]
            opening, *sections = _SECTION.split(inspect.cleandoc(function.__doc__) + "\n\n")
            others = [one for one in sections if not one.startswith(_HEADING)]
            section = parameters_section({name: texts[name] for name in names})
            function.__doc__ = "".join([opening, section, *others]).rstrip()
        return function

    return complete
