"""A model as features describe it: what to draw, how to call the fit, and the true parameters."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from scipy import special

from tests.random_models import terms
from tests.random_models.families import Family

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
    zero_terms: list = field(default_factory=list)

    def add(self, term):
        self.terms.append(term.times(self.unit))

    @property
    def formula(self):
        right = " + ".join([terms.right_side(self.terms), *(bracket.text for bracket in self.brackets)])
        return f"{self.family.left_side.format(y=self.name)} ~ {right}"

    @property
    def truth(self):
        truth = {self.prefix + name: value for term in self.terms for name, value in term.truth.items()}
        truth |= {f"zero: {name}": value for term in self.zero_terms for name, value in term.truth.items()}
        for name, value in (self.family.extras | self.extras).items():
            truth[self._extra(name)] = value * (self.unit if name in self.family.in_units else 1)
        return truth

    def _extra(self, name):
        return f"{self.family.part}: {self.prefix}{name}"

    def predictor(self, params, rows, effects):
        """`effects` has an array for each (response, group, column)."""
        total = terms.predictor(self.terms, params, self.prefix, rows)
        for bracket in self.brackets:
            for name in bracket.sds:
                column = 1.0 if name == "Intercept" else rows[name]
                total = total + effects[self.name, bracket.group, name] * column
        return total

    def _distribution(self, params, rows, effects):
        extras = {name: params[self._extra(name)] for name in self.family.extras}
        return self.family.distribution(self.predictor(params, rows, effects), extras, rows)

    def _zero_share(self, params, rows):
        return special.expit(terms.predictor(self.zero_terms, params, "zero: ", rows))

    def draw(self, params, rows, effects, rng):
        values = self._distribution(params, rows, effects).rvs(random_state=rng)
        if self.zero_terms:
            return values * (rng.random(values.shape) > self._zero_share(params, rows))
        return values

    def log_density(self, params, rows, effects):
        distribution = self._distribution(params, rows, effects)
        values = rows[self.name]
        plain = (getattr(distribution, "logpmf", None) or distribution.logpdf)(values)
        if not self.zero_terms:
            return plain
        share = self._zero_share(params, rows)
        return np.logaddexp(np.log1p(-share) + plain, np.where(values == 0, np.log(share), -np.inf))


@dataclass
class Cause:
    """`baselines` has a term in `time` for each stratum, and the one key None if there are no strata."""

    name: str
    code: int
    terms: list
    baselines: dict = field(default_factory=dict)


@dataclass
class Plan:
    joint: bool
    n_subjects: float
    n_visits: int = 6
    #: The unit of time.
    clock: float = 1.0
    responses: list = field(default_factory=list)
    causes: list = field(default_factory=list)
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
    #: From a pandas table to what the fit is given.
    convert: Callable = lambda table: table

    # How a joint model's subjects are followed.
    latest_entry: float = 0.0
    #: The share of events that are known only to lie between two visits.
    inspected: float = 0.0
    two_tables: bool = False
    start_stop: bool = False
    #: The time not at risk between a subject's start/stop rows.
    gap: float = 0.0
    #: Whether the event formulas leave their links to the default.
    default_links: bool = False

    @property
    def first(self):
        return self.responses[0]

    @property
    def span(self):
        return SPAN * self.clock

    def at_visits(self, name):
        """How a formula names a column that changes between visits."""
        return f"carry({name})" if self.joint else name

    @property
    def effects(self):
        """Each (response, group, column), with its label in `params`."""
        owners = {
            (response.name, bracket.group, name): response.name
            if self.joint
            else bracket.written or bracket.group
            for response in self.responses
            for bracket in response.brackets
            for name in bracket.sds
        }
        several = len(set(owners.values())) > 1
        return {key: f"{owner}: {key[2]}" if several else key[2] for key, owner in owners.items()}

    def _effects_truth(self):
        labels = self.effects
        brackets = {(one.name, bracket.group): bracket for one in self.responses for bracket in one.brackets}
        units = {one.name: one.unit for one in self.responses}
        truth = {f"sd({labels[key]})": brackets[key[:2]].sds[key[2]] * units[key[0]] for key in labels}
        across_markers = self.joint and self.options.get("covariance") != "by_marker"
        for one, other in itertools.combinations(labels, 2):
            if brackets[one[:2]].correlated if one[:2] == other[:2] else across_markers:
                truth[f"cor({labels[one]}, {labels[other]})"] = _CORRELATION
        return truth

    def baseline_prefix(self, cause, stratum):
        parts = ["baseline", cause.name if len(self.causes) > 1 else None, stratum]
        return "".join(f"{part}: " for part in parts if part)

    @property
    def truth(self):
        truth = self._effects_truth()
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
        return f"Surv({'entry, ' if self.latest_entry or self.start_stop else ''}exit, {status})"

    def _event_formula(self, cause):
        written = [term for term in cause.terms if not (self.default_links and "value(" in term.text)]
        return f"{self._survival(cause)} ~ {terms.right_side(written)}"

    @property
    def arguments(self):
        """Those of `glmm` or `joint`, without the tables."""
        if not self.joint:
            zeros = self.first.zero_terms
            inflation = {"zero_inflation": f"~ {terms.right_side(zeros)}"} if zeros else {}
            return {"formula": self.first.formula} | self.first.family.options | inflation | self.options
        arguments = {
            "markers": [marker.formula for marker in self.responses],
            "event": {cause.name: self._event_formula(cause) for cause in self.causes},
            "time": "time",
        }
        for marker in self.responses:
            for option, value in marker.family.options.items():
                arguments.setdefault(option, {})[marker.name] = value
        return arguments | self.options
