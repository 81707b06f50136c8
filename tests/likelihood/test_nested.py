"""A nested block inherits what its inner block can do."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import jointmix as jm
from jointmix.likelihood.block import Contributions, Mixture
from jointmix.likelihood.families import find_family
from jointmix.likelihood.flat import FlatBlock
from jointmix.likelihood.nested import NestedBlock, OuterLevel
from jointmix.likelihood.parameters import ONE, ZERO, Point
from jointmix.likelihood.row_sets import LOG_SD, Addend, RowSet
from jointmix.likelihood.scheme import Scheme
from tests.likelihood.several import objective_of, two_factors
from tests.likelihood.test_derivatives import differences, nearby


@pytest.mark.parametrize(
    ("contributions", "dispersion", "rank"),
    [
        ("(1 | a) + (1 | b)", None, 1),
        ("(x | a) + (x | b)", None, 2),
        ("(1 | a) + (1 | b) + (x | c)", None, 2),
        ("(1 | a) + (x | b)", "~ x", 1),
    ],
)
def test_a_gaussian_model_by_quadrature_is_the_exact_one(contributions, dispersion, rank):
    data = two_factors("gaussian", nested=True)
    data["c"] = 2 * data.b + data.index % 2
    fit = jm.glmm(f"y ~ x + {contributions}", data, dispersion=dispersion, reml=False, threads=1)
    nested = objective_of(fit, at_once=False)
    closed = objective_of(fit, at_once=True)
    assert nested.rank == rank
    exact, directions, _, bends = differences(closed, Scheme(), closed.states, nearby(fit))
    at = nested.evaluate(exact.working, Scheme(), nested.states)
    assert at.value == pytest.approx(exact.value, abs=1e-8)
    np.testing.assert_allclose(at.gradient, exact.gradient, atol=1e-7)
    np.testing.assert_allclose(directions @ at.hessian, bends, atol=1e-6 * np.abs(bends).max())

    natural = nested.natural(exact.working)
    posteriors = (one.blocks[0].posteriors(natural, Scheme(), one.states[0]) for one in (nested, closed))
    for found, expected in zip(*posteriors, strict=True):
        np.testing.assert_allclose(found.mean, expected.mean, atol=1e-8)
        np.testing.assert_allclose(found.cov, expected.cov, atol=1e-8)


def test_three_nodes_give_the_standard_errors_of_a_fine_rule():
    data = two_factors("negative_binomial", nested=True, n_outer=30, n_inner=4, n_rows=900)
    coarse, fine = (
        jm.glmm("y ~ x + (1 | a) + (1 | b)", data, "poisson", nodes=nodes, threads=1) for nodes in (3, None)
    )
    np.testing.assert_allclose(coarse.bse, fine.bse, rtol=0.01)


# A joint model by hand. z is a centre's intercept, then a subject's intercept and slope.
MEAN, LOG_NOISE, CENTRE, INTERCEPT, SLOPE, LOG_RATE, LINK, FRAILTY = range(1, 9)
NATURAL = np.array([1.0, 0.3, -0.4, 0.5, 0.8, 0.4, -0.5, 0.6, 0.7])
CENTRES = np.array([0, 1, 0, 1, 1, 0])
VISITS = np.array([0.0, 0.5, 1.0])
MARKERS = np.random.default_rng(0).normal(size=(len(CENTRES), len(VISITS)))
#: Each contribution's subject, sign and units. A unit is a log weight, an exposure and an event count.
TERMS = [
    (0, 1, [(0.0, 1.5, 1)]),
    (1, 1, [(0.0, 2.0, 0)]),
    (2, 1, [(-0.5, 1.1, 1), (-1.2, 1.8, 1)]),
    (3, 1, [(0.0, 1.2, 1)]),
    (4, 1, [(-1.0, 1.0, 1), (-1.0, 1.5, 1), (-1.5, 2.5, 1)]),
    (5, 1, [(0.0, 3.0, 0)]),
    (0, -1, [(0.0, 0.6, 0)]),
    (3, -1, [(0.0, 0.9, 0)]),
    (5, -1, [(0.0, 0.4, 0)]),
]


def subjects_block():
    """Negative signs are survival to entry, with no marker. A hazard follows the marker at time 1."""
    subject, sign, units = zip(*TERMS, strict=True)
    counts = [len(own) for own in units]
    log_weights, exposures, events = np.concatenate(units).T
    of_unit = np.repeat(subject, counts)
    time = np.tile(VISITS, len(CENTRES))
    ones = np.ones((len(time), 1))
    line = np.array([[CENTRE, INTERCEPT, ZERO], [ZERO, ZERO, SLOPE]])
    markers = RowSet(
        None,
        MARKERS.ravel(),
        ones[:, 0],
        [
            Addend(ones, np.array([MEAN])),
            Addend(np.column_stack([ones, time]), line),
            Addend(ones, np.array([LOG_NOISE]), LOG_SD),
        ],
        len(VISITS) * (of_unit[:, None] + [0, 1]) * (np.repeat(sign, counts) > 0)[:, None],
        n_predictors=2,
    )
    ones = np.ones((len(events), 1))
    hazards = RowSet(
        find_family("poisson").density.kernel,
        events,
        ones[:, 0],
        [
            Addend(np.column_stack([ones, np.log(exposures)]), np.array([LOG_RATE, ONE])),
            Addend(np.hstack([ones, ones]), line, multiplier=LINK),
            Addend(ones, np.array([[FRAILTY, ZERO, ZERO]])),
        ],
        np.arange(len(events))[:, None] + [0, 1],
    )
    constants = -len(VISITS) * np.log(2 * np.pi) / 2 * (np.array(sign) > 0)
    contributions = Contributions(np.array(subject), np.array(sign, dtype=float), constants)
    mixture = Mixture(np.cumsum([0, *counts]), log_weights)
    return FlatBlock([markers, hazards], 3, contributions, NATURAL, mixture, n_pinned=1)


def by_brute_force(groups, signs):
    """Each group's log integral and posterior mean, and each leaf's posterior mean of its intercept."""
    axis = np.linspace(-7, 7, 57)
    weights = stats.norm.pdf(axis) / stats.norm.pdf(axis).sum()
    centre, intercept, slope = np.meshgrid(axis, axis, axis, indexing="ij", sparse=True)

    def line(time):
        return NATURAL[CENTRE] * centre + NATURAL[INTERCEPT] * intercept + NATURAL[SLOPE] * slope * time

    rate = np.exp(NATURAL[LOG_RATE] + NATURAL[LINK] * line(1.0) + NATURAL[FRAILTY] * centre)
    log_integrands = np.tile(np.log(weights), (len(signs), 1))
    intercepts = []
    for (subject, sign, units), group in zip(TERMS, groups, strict=True):
        density = sum(np.exp(log - rate * time) * (rate * time) ** event for log, time, event in units)
        for time, value in zip(VISITS, MARKERS[subject], strict=True) if sign > 0 else ():
            density *= stats.norm.pdf(value, NATURAL[MEAN] + line(time), np.exp(NATURAL[LOG_NOISE]))
        given_centre = density @ weights @ weights
        log_integrands[group] += sign * signs[group] * np.log(given_centre)
        intercepts.append(density @ weights @ (weights * axis) / given_centre)
    posterior = special.softmax(log_integrands, axis=1)
    return (
        special.logsumexp(log_integrands, axis=1),
        posterior @ axis,
        (posterior[groups] * intercepts).sum(1),
    )


@pytest.mark.parametrize("entry", ["given the centre", "of the whole centre"])
def test_a_joint_block_under_a_centre_equals_brute_force(entry):
    inner = subjects_block()
    assert inner.rank == 1
    groups = CENTRES[inner.contributions.subject]
    contributions = Contributions.one_each(np.zeros(2))
    if entry == "of the whole centre":
        groups = groups + 2 * (inner.contributions.sign < 0)
        contributions = Contributions(np.array([0, 1, 0, 1]), np.array([1.0, 1, -1, -1]), np.zeros(4))
    block = NestedBlock(inner, [OuterLevel(1, groups)], contributions, at_once=None)
    state = block.start(np.array([1.0, 2.0]))
    state = state._replace(rungs=state.rungs + 4)

    def derivatives(natural):
        return block.derivatives(Point(natural, np.eye(len(natural))[:, 1:], {}), Scheme(), state)

    at = derivatives(NATURAL)
    values, centres, intercepts = by_brute_force(groups, contributions.sign)
    np.testing.assert_allclose(at.values, values, atol=1e-6)
    outer, own = block.posteriors(NATURAL, Scheme(), state)
    np.testing.assert_allclose(outer.mean[:, 0], centres, atol=1e-5)
    np.testing.assert_allclose(own.mean[:, 0], intercepts, atol=1e-5)
    for place, step in enumerate(1e-4 * np.eye(len(NATURAL))[1:]):
        up, down = derivatives(NATURAL + step), derivatives(NATURAL - step)
        np.testing.assert_allclose(at.scores[:, place], (up.values - down.values) / 2e-4, atol=1e-4)
        bends = state.weights @ (up.scores - down.scores) / 2e-4
        np.testing.assert_allclose(at.hessian[place], bends, atol=1e-3)


def test_groups_do_not_chase_the_errors_of_hard_leaves():
    """Pairs of binary rows with a large SD make skewed leaves."""
    rng = np.random.default_rng(3)
    pair = np.repeat(np.arange(120), 2)
    logits = rng.normal(size=30)[pair // 4] + 5 * rng.normal(size=120)[pair]
    data = pd.DataFrame({"a": pair // 4, "b": pair, "y": rng.logistic(size=240) < logits})
    fit = jm.glmm("y ~ (1 | a) + (1 | b)", data, "binomial")
    assert fit.integration.ok
    assert fit.integration.nodes < 400
