"""A model as features describe it: what to draw, how to call the fit, and the true parameters."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from tests import distributions
from tests.random_models import terms
from tests.random_models.families import Family
from tests.random_models.series import Residual

#: The length of a study, before its clock is given a unit.
SPAN = 10.0
# Small enough to be valid for five effects, whichever pairs are left uncorrelated.
_CORRELATION = 0.24


@dataclass
class Bracket:
    """Random effects, with their true SDs by column, for each level of the column `group`."""

    group: str
    sds: dict
    correlated: bool = True
    #: How the formula and `params` name the group, if not by its column.
    written: str | None = None

    @property
    def text(self):
        slopes = " + ".join(name for name in self.sds if name != "Intercept")
        return f"({slopes or 1} {'|' if self.correlated else '||'} {self.written or self.group})"


class Limits(NamedTuple):
    """Each is a number, the name of a column, or None."""

    lower: float | str | None
    upper: float | str | None
    #: Whether the response's own cells state them, as `<50` does.
    marked: bool = False

    def around(self, response):
        stated = [] if self.marked else [("lower", self.lower), ("upper", self.upper)]
        return f"censored({response}{''.join(f', {side}={at}' for side, at in stated if at is not None)})"

    def at(self, rows):
        return tuple(
            rows[one] if isinstance(one, str) else np.nan if one is None else one for one in self[:2]
        )


def _right_side(fixed, brackets):
    return " + ".join([terms.right_side(fixed), *(bracket.text for bracket in brackets)])


def _with_effects(total, owner, brackets, rows, effects):
    for bracket in brackets:
        for name in bracket.sds:
            column = 1.0 if name == "Intercept" else rows[name]
            total = total + effects[owner, bracket.group, name] * column
    return total


@dataclass
class Response:
    """A GLMM's response, or a marker. `prefix` begins its names in `params`."""

    name: str
    prefix: str
    family: Family
    unit: float = 1.0
    extras: dict = field(default_factory=dict)
    terms: list = field(default_factory=list)
    brackets: list = field(default_factory=list)
    limits: Limits | None = None
    #: The argument that takes the formula for its zeros, if it has `zero_terms`.
    zeros: str = "zero_inflation"
    zero_terms: list = field(default_factory=list)
    zero_brackets: list = field(default_factory=list)
    #: Of the log dispersion, besides its intercept.
    dispersion_terms: list = field(default_factory=list)
    dispersion_brackets: list = field(default_factory=list)
    residual: Residual | None = None

    def add(self, term):
        self.terms.append(term.times(self.unit))

    @property
    def formula(self):
        left = self.limits.around(self.name) if self.limits else self.family.left_side.format(y=self.name)
        return f"{left} ~ {_right_side(self.terms, self.brackets)}"

    @property
    def dispersion_formula(self):
        if not (self.dispersion_terms or self.dispersion_brackets):
            return None
        return f"~ {_right_side(self.dispersion_terms, self.dispersion_brackets)}"

    @property
    def options(self):
        """Its own arguments of the fit."""
        dispersion = {"dispersion": self.dispersion_formula} if self.dispersion_formula else {}
        zeros = (
            {self.zeros: f"~ {_right_side(self.zero_terms, self.zero_brackets)}"} if self.zero_terms else {}
        )
        residual = {"residual": self.residual.text} if self.residual else {}
        return self.family.options | dispersion | zeros | residual

    @property
    def has_shares(self):
        """Of variance. With extra zeros, only counts with no upper limit and no random zeros have them."""
        unlimited = self.zeros == "zero_inflation" and "trials" not in self.family.left_side
        plain_effects = bool(self.brackets) and not self.zero_brackets
        return self.family.has_shares and (unlimited or not self.zero_terms) and plain_effects

    @property
    def brackets_by_role(self):
        return {"": self.brackets, "dispersion": self.dispersion_brackets, "zero": self.zero_brackets}

    def owner(self, role):
        """What the keys of one predictor's effects begin with."""
        return f"{role} of {self.name}" if role else self.name

    @property
    def dispersion_intercept(self):
        return np.log(self._true_extra(self.family.dispersion))

    @property
    def _log_dispersion_terms(self):
        later = {visit: np.log(ratio) for visit, ratio in list(self._sd_ratios.items())[1:]}
        by_visit = [terms.factor("visit", later, "C(visit)")] if later else []
        return [terms.intercept(self.dispersion_intercept), *self.dispersion_terms, *by_visit]

    @property
    def _sd_ratios(self):
        return self.residual.sd_ratios if self.residual else {}

    @property
    def _constant_extras(self):
        modelled = self.family.dispersion if self.dispersion_formula or self._sd_ratios else None
        return [name for name in self.family.extras if name != modelled]

    def _true_extra(self, name):
        return (self.family.extras | self.extras)[name] * (self.unit if name in self.family.in_units else 1)

    @property
    def truth(self):
        truth = {self.prefix + name: value for term in self.terms for name, value in term.truth.items()}
        for term in self.zero_terms:
            truth |= {f"zero: {self.prefix}{name}": value for name, value in term.truth.items()}
        truth |= {self._extra(name): self._true_extra(name) for name in self._constant_extras}
        for term in self._log_dispersion_terms if self.dispersion_formula else []:
            truth |= {self._extra(name): value for name, value in term.truth.items()}
        for visit, ratio in {} if self.dispersion_formula else self._sd_ratios.items():
            truth[self._extra(f"sd[{visit}]")] = ratio * self._true_extra("sd")
        if self.residual:
            truth |= {f"residual: {self.prefix}{name}": value for name, value in self.residual.truth.items()}
        return truth

    def _extra(self, name):
        return f"{self.family.part}: {self.prefix}{name}"

    def predictor(self, params, rows, effects):
        """`effects` has an array for each (response, group, column)."""
        fixed = terms.predictor(self.terms, params, self.prefix, rows)
        return _with_effects(fixed, self.name, self.brackets, rows, effects)

    def log_dispersion(self, params, rows, effects):
        fixed = terms.predictor(self._log_dispersion_terms, params, self._extra(""), rows)
        return _with_effects(fixed, self.owner("dispersion"), self.dispersion_brackets, rows, effects)

    def zero_logit(self, params, rows, effects):
        fixed = terms.predictor(self.zero_terms, params, f"zero: {self.prefix}", rows)
        return _with_effects(fixed, self.owner("zero"), self.zero_brackets, rows, effects)

    def typical(self, shift):
        """The median response when the predictor is this many units above its intercept."""
        extras = {name: self._true_extra(name) for name in self.family.extras}
        return self.family.distribution((self.family.intercept + shift) * self.unit, extras, {}).median()

    def _distribution(self, params, rows, effects):
        extras = {name: params[self._extra(name)] for name in self._constant_extras}
        if self.dispersion_formula:
            extras[self.family.dispersion] = np.exp(self.log_dispersion(params, rows, effects))
        plain = self.family.distribution(self.predictor(params, rows, effects), extras, rows)
        if self.zero_terms:
            return distributions.Response(plain, self.zeros, self.zero_logit(params, rows, effects))
        return distributions.Response(plain, limits=self.limits.at(rows) if self.limits else ())

    def sds(self, params, rows):
        """Of correlated residuals, in the shape of a column."""
        if self.dispersion_formula:
            return np.exp(self.log_dispersion(params, rows, {})) * np.ones(rows["id"].shape)
        if self._sd_ratios:
            return sum(params[self._extra(f"sd[{one}]")] * (rows["visit"] == one) for one in self._sd_ratios)
        return np.full(rows["id"].shape, params[self._extra("sd")])

    @property
    def _logged(self):
        return self.family.options["family"] == "lognormal"

    def normal_values(self, rows):
        """The responses on the scale on which they are normal, and the log of that map's slope."""
        values = np.log(rows[self.name]) if self._logged else rows[self.name]
        return values, -values * self._logged

    def _draw_series(self, params, rows, effects, rng):
        noise = rng.standard_normal(len(rows["id"]))
        for own, root in self.residual.roots(params, self.prefix, rows):
            noise[own] = root @ noise[own]
        values = self.predictor(params, rows, effects) + self.sds(params, rows) * noise
        return np.exp(values) if self._logged else values

    def _log_density_of_series(self, params, rows, effects):
        """Of each row, given those before it in its series."""
        values, log_slopes = self.normal_values(rows)
        sds = self.sds(params, rows)
        errors = (values - self.predictor(params, rows, effects)) / sds
        for own, root in self.residual.roots(params, self.prefix, rows):
            errors[own] = np.linalg.inv(root) @ errors[own]
            sds[own] *= root.diagonal()[:, None]
        return log_slopes - np.log(sds) - (errors**2 + np.log(2 * np.pi)) / 2

    def draw(self, params, rows, effects, rng):
        if self.residual:
            return self._draw_series(params, rows, effects, rng)
        distribution = self._distribution(params, rows, effects)
        if self.zero_terms:
            return distribution.draw(rng)
        values = distribution.plain.rvs(random_state=rng)
        if not self.limits:
            return values
        lower, upper = distribution.limits
        return np.fmin(np.fmax(values, lower), upper)

    def log_density(self, params, rows, effects):
        if self.residual:
            return self._log_density_of_series(params, rows, effects)
        # Far out on a grid, a tail or a mass at zero underflows.
        with np.errstate(divide="ignore"):
            return self._distribution(params, rows, effects).log_density(rows[self.name])


@dataclass
class Cause:
    """`baselines` has a term in `time` for each stratum, and the one key None if there are no strata."""

    name: str
    code: int
    terms: list
    baselines: dict = field(default_factory=dict)
    #: The states on either side of it. Without a second, it ends follow-up.
    leaves: str = "well"
    enters: str | None = None

    @property
    def typical_level(self):
        """Its baselines make up for this."""
        return sum(term.level for term in self.terms)


class Effect(NamedTuple):
    response: Response
    bracket: Bracket
    column: str
    #: Empty for the mean.
    role: str

    @property
    def key(self):
        return self.response.owner(self.role), self.bracket.group, self.column

    @property
    def sd(self):
        return self.bracket.sds[self.column] * (1 if self.role else self.response.unit)

    def correlated_with(self, other, covariance):
        if self.bracket is other.bracket:
            return self.bracket.correlated
        if self.bracket.group != other.bracket.group or covariance == "separate":
            return False
        return covariance == "full" or self.response is other.response


@dataclass
class Plan:
    joint: bool
    n_subjects: float
    n_visits: int = 6
    #: The unit of time.
    clock: float = 1.0
    responses: list = field(default_factory=list)
    causes: list = field(default_factory=list)
    #: Those of the true parameters that belong to no response or event.
    other_truths: dict = field(default_factory=dict)
    #: Further arguments of the fit.
    options: dict = field(default_factory=dict)
    #: Columns that are constant in a subject, as function(rng, n, the constants so far).
    constants: dict = field(default_factory=dict)
    #: Columns that change at each visit, as function(rng, (subjects, visits), constants).
    changing: dict = field(default_factory=dict)
    #: Each function(rng, constants, effects) makes the drawn effects other than the model says.
    distortions: list = field(default_factory=list)
    #: Each function(tables, rng) changes the tables after they are drawn.
    damages: list = field(default_factory=list)
    #: Each function(tables) writes the same values in another way.
    disguises: list = field(default_factory=list)
    #: From a pandas table to what the fit is given.
    convert: Callable = lambda table: table

    # How a joint model's subjects are followed.
    latest_entry: float = 0.0
    #: The share of events that are known only to lie between two visits.
    inspected: float = 0.0
    two_tables: bool = False
    marker_tables: bool = False
    start_stop: bool = False
    #: The time not at risk between a subject's start/stop rows.
    gap: float = 0.0
    #: The SD of each frailty, by the name of its event.
    frailties: dict = field(default_factory=dict)
    #: Whether the event formulas leave their links to the default.
    default_links: bool = False

    @property
    def first(self):
        return self.responses[0]

    @property
    def span(self):
        return SPAN * self.clock

    @property
    def has_history(self):
        return any(cause.enters for cause in self.causes)

    def has_link(self, kind):
        return any(term.text.startswith(f"{kind}(") for cause in self.causes for term in cause.terms)

    def as_given(self, data):
        """`data`, or a table for each marker. The first keeps its blank visits, and so every subject."""
        if not self.marker_tables:
            return data
        names = [one.name for one in self.responses]
        tables = {name: data.drop(columns=[other for other in names if other != name]) for name in names}
        return tables | {name: tables[name].dropna(subset=name).iloc[::-1] for name in names[1:]}

    def at_visits(self, name):
        """How a formula names a column that changes between visits."""
        return f"carry({name})" if self.joint else name

    @property
    def _effects(self):
        return [
            Effect(response, bracket, column, role)
            for response in self.responses
            for role, brackets in response.brackets_by_role.items()
            for bracket in brackets
            for column in bracket.sds
        ]

    @property
    def effects(self):
        """Each (owner, group, column), with its label in `params`."""
        several_groups = len({one.bracket.group for one in self._effects}) > 1

        def label(one):
            parts = [
                several_groups and (one.bracket.written or one.bracket.group),
                one.role,
                len(self.responses) + len(self.frailties) > 1 and one.response.name,
                one.column,
            ]
            return ": ".join(filter(None, parts))

        return {one.key: label(one) for one in self._effects}

    def _effects_truth(self):
        labels = self.effects
        truth = {f"sd({labels[one.key]})": one.sd for one in self._effects}
        for one, other in itertools.combinations(self._effects, 2):
            if one.correlated_with(other, self.options.get("covariance", "full")):
                truth[f"cor({labels[one.key]}, {labels[other.key]})"] = _CORRELATION
        return truth

    def baseline_prefix(self, cause, stratum):
        parts = ["baseline", cause.name if len(self.causes) > 1 else None, stratum]
        return "".join(f"{part}: " for part in parts if part)

    @property
    def truth(self):
        truth = self._effects_truth() | self.other_truths
        truth |= {f"sd(frailty: {name}: Intercept)": sd for name, sd in self.frailties.items()}
        for response in self.responses:
            truth |= response.truth
        for cause in self.causes:
            prefixed = [(f"{cause.name}: ", term) for term in cause.terms]
            prefixed += [(self.baseline_prefix(cause, level), one) for level, one in cause.baselines.items()]
            truth |= {prefix + name: value for prefix, term in prefixed for name, value in term.truth.items()}
        return truth

    def _survival(self, cause):
        status = f"status == {cause.code}"
        if self.inspected:
            entry = ", entry=entry" if self.latest_entry else ""
            which = f", status={status}" if len(self.causes) > 1 else ""
            return f"Surv(left, right, type='interval'{entry}{which})"
        has_entry = self.latest_entry or self.start_stop or self.has_history
        return f"Surv({'entry, ' if has_entry else ''}exit, {status})"

    def _event_formula(self, cause):
        written = [term for term in cause.terms if not (self.default_links and "value(" in term.text)]
        return f"{self._survival(cause)} ~ {terms.right_side(written)}"

    @property
    def arguments(self):
        """Those of `glmm` or `joint`, without the tables."""
        if not self.joint:
            return {"formula": self.first.formula} | self.first.options | self.options
        arguments = {
            "markers": [marker.formula for marker in self.responses],
            "event": {cause.name: self._event_formula(cause) for cause in self.causes},
            "time": "time",
        }
        for marker in self.responses:
            for option, value in marker.options.items():
                arguments.setdefault(option, {})[marker.name] = value
        return arguments | self.options
