"""A case: the model, tables and true parameters of one seed. Nothing here uses jointmix."""

import copy
from dataclasses import dataclass

from tests.random_models.drawing import Tables, draw_tables
from tests.random_models.features import FEATURES
from tests.random_models.features.table import GLMM, JOINT, Stage, choose, stream
from tests.random_models.plan import Plan
from tests.random_models.series import CONTAINS

_SUBJECTS = {GLMM: 40, JOINT: 80}
#: Two seeds in this many give a joint model, which costs more.
_CYCLE = 5


@dataclass
class Case:
    seed: int
    features: list
    plan: Plan
    truth: dict
    tables: Tables
    #: The same values, before any disguise.
    plain: Tables

    @property
    def names(self):
        return [one.name for one in self.features if one.chance < 1]

    def forgoes(self, what):
        return any(what in one.forgoes for one in self.features)

    @property
    def is_slow(self):
        """Whether it multiplies rows that are dear, or that are not log-concave, by many nodes."""
        first, n_effects = self.plan.first, len(self.plan.effects)
        # Only a normal tail has a closed form. Any other is a quadrature at every node.
        if first.limits and not {"gaussian", "lognormal"} & set(self.names):
            return n_effects > 1
        return "zero inflation" in self.names and n_effects > 2

    def truth_of(self, names):
        """The true values of these parameters. Their names may depend on the data, as a spline's do."""
        starts = sorted((key[:-1] for key in self.truth if key.endswith("*")), key=len, reverse=True)

        gained = {name: 0.0 for name in names if name.startswith("baseline: ") and "ns(time, 2)" in name}

        def key_of(name):
            matches = (f"{start}*" for start in starts if name.startswith(start))
            return name if name in self.truth else next(matches, name)

        # What a baseline gains from a link that changes with time is truly nothing.
        return {name: gained[name] if name in gained else self.truth[key_of(name)] for name in names}

    def submodel(self):
        """The plan of a model that this one contains, for the same rows; None if there is none."""
        # With no random term left, the rows that lack an id would come back.
        plans = [
            one
            for one in _submodels(self.plan)
            if one.first.brackets or one.first.residual or "missing ids" not in self.names
        ]
        return plans[stream(self.seed, "submodel").integers(len(plans))] if plans else None


def _submodels(plan):
    def terms_of(plan):
        return [part.terms for part in (*plan.responses, *plan.causes)]

    # Restricted likelihoods with different fixed effects are not comparable.
    for part, own in enumerate([] if plan.options.get("reml") else terms_of(plan)):
        for place in (place for place, term in enumerate(own) if term.optional):
            smaller = copy.deepcopy(plan)
            del terms_of(smaller)[part][place]
            yield smaller
    if plan.first.brackets:
        yield from _simpler_effects(plan)
    yield from _simpler_zeros(plan)
    if plan.joint:
        smaller = copy.deepcopy(plan)
        smaller.options["association"] = False
        yield smaller
    yield from _simpler_dispersions(plan)
    yield from _simpler_residuals(plan)


def _simpler_effects(plan):
    bracket = plan.first.brackets[0]
    if len(bracket.sds) > 1 and bracket.correlated:
        smaller = copy.deepcopy(plan)
        smaller.first.brackets[0].correlated = False
        yield smaller
    if len(bracket.sds) > 1 and not plan.joint:
        smaller = copy.deepcopy(plan)
        smaller.first.brackets[0].sds.popitem()
        yield smaller
    # With no random term left, a row is a subject and sampling weights are scaled otherwise.
    alone = not plan.joint and plan.options.get("weight_type") != "sampling"
    alone &= "classes" not in plan.options
    if (alone or len(plan.first.brackets) > 1) and plan.first.brackets[0].written is None:
        smaller = copy.deepcopy(plan)
        smaller.first.brackets.pop()
        yield smaller


def _simpler_residuals(plan):
    for place, response in enumerate(plan.responses):
        if response.residual and response.residual.structure in CONTAINS:
            smaller = copy.deepcopy(plan)
            smaller.responses[place].residual.structure = CONTAINS[response.residual.structure]
            yield smaller
        # The subjects must stay the same.
        if response.residual and any(one.group == "id" for one in response.brackets):
            smaller = copy.deepcopy(plan)
            smaller.responses[place].residual = None
            yield smaller


def _simpler_zeros(plan):
    response = plan.first
    # A family is a limit of its inflated form, but not of its hurdle.
    may_vanish = response.zeros == "zero_inflation" and not response.zero_brackets
    if len(response.zero_terms) > (0 if may_vanish else 1):
        smaller = copy.deepcopy(plan)
        smaller.first.zero_terms.pop()
        yield smaller
    if response.zero_brackets and not plan.has_link("zero"):
        smaller = copy.deepcopy(plan)
        smaller.first.zero_brackets.pop()
        yield smaller


def _simpler_dispersions(plan):
    for place in (place for place, term in enumerate(plan.first.dispersion_terms) if term.optional):
        smaller = copy.deepcopy(plan)
        del smaller.first.dispersion_terms[place]
        yield smaller
    if plan.first.dispersion_brackets and not plan.has_link("dispersion"):
        smaller = copy.deepcopy(plan)
        smaller.first.dispersion_brackets.pop()
        yield smaller
    if plan.first.dispersion_brackets and plan.options.get("covariance") != "separate":
        smaller = copy.deepcopy(plan)
        smaller.options["covariance"] = "separate"
        yield smaller


def draw(seed, *wanted, alone=False):
    """The case of this seed. It has the `wanted` features, and if `alone`, only those that it must."""
    by_chance = JOINT if seed % _CYCLE in (0, 2) else GLMM
    model = next((FEATURES[name].only for name in wanted if FEATURES[name].only), by_chance)
    features = choose(seed, model, wanted, alone)
    plan = Plan(model == JOINT, _SUBJECTS[model])
    for one in features:
        if one.stage < Stage.DAMAGE:
            one.apply(plan, stream(seed, one.name))
    tables, truth = draw_tables(plan, stream(seed, "tables"))
    for damage in plan.damages:
        damage(tables, stream(seed, "damage"))
    tables = _changed(tables, features, Stage.DAMAGE, seed).map(lambda table: table.reset_index(drop=True))
    written = tables.map(lambda table: table.copy())
    for disguise in plan.disguises:
        disguise(written)
    return Case(seed, features, plan, truth, _changed(written, features, Stage.DISGUISE, seed), tables)


def _changed(tables, features, stage, seed):
    for one in features:
        if one.stage == stage:
            tables = tables.map(lambda table: table.copy())
            one.apply(tables, stream(seed, one.name))
    return tables
