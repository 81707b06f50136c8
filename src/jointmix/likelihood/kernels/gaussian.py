"""What is done in closed form: Gaussian rows, and the directions that no other row sees.

A Gaussian row is scaled to have log density -η²/2, so its response is one more design column. If its SD
differs by row, a change δ in a coefficient of the log SD, with covariate w, adds -δ w η to η. That is linear
in ω like the rest, so the columns of a Gaussian set's second predictor hold w times each loading of η.
"""

from jointmix.arrays import Array
from jointmix.likelihood.kernels.algebra import dot, log_diagonal, newton_step
from jointmix.likelihood.kernels.compiling import inline, kernel
from jointmix.likelihood.kernels.lanes import WIDTH, load, load_first, pointer, store, total
from jointmix.likelihood.kernels.layout import Layout, fill_gaussian_loadings, rows_of


@kernel
def condition(
    layout: Layout,
    frames: Array,
    log_scales: Array,
    loadings: Array,
    precision: Array,
    gradient: Array,
) -> None:
    """Turn identity frames into those of z given the Gaussian rows, and give the rows' log density.

    Any effects that come before those of the identity are pinned, and stay so.
    """
    size = len(gradient)
    for unit in range(len(frames)):
        frame = frames[unit]
        n_rows = fill_gaussian_loadings(layout, unit, frame, loadings)
        for i in range(size):
            own = pointer(loadings, 1 + i, 0)
            gradient[i] = -dot(own, pointer(loadings, 0, 0), n_rows)
            for k in range(i + 1):
                precision[i, k] = (i == k) + dot(own, pointer(loadings, 1 + k, 0), n_rows)
        free = frame[len(frame) - size :]
        mean, root = free[:, 0], free[:, 1:]
        # Zero times the decrement carries a NaN, from a failed factorisation, into the result.
        squares = 0.0 * newton_step(precision, gradient, root, mean)
        # Residuals at the mean, since the shorter formula cancels when the noise is small.
        for k in range(size):
            squares += mean[k] * mean[k]
        for j in range(0, n_rows, WIDTH):
            residuals = load_first(pointer(loadings, 0, 0), j, n_rows)
            for k in range(size):
                residuals += mean[k] * load_first(pointer(loadings, 1 + k, 0), j, n_rows)
            squares += total(residuals * residuals)
        log_scales[unit] = log_diagonal(root) - squares / 2


@kernel
def fill_gaussian_pulls(layout: Layout, frames: Array, pulls: Array, loadings: Array) -> None:
    """A column's *pull* is the sum over rows of its design times d log f / dη.

    For Gaussian columns it is linear: pulls[unit, column] @ (1, x).
    """
    for unit in range(len(frames)):
        fill_gaussian_loadings(layout, unit, frames[unit], loadings)
        at = 0
        for index in range(layout.n_gaussian):
            rows = layout.sets[index]
            first, count = rows_of(layout, unit, index)
            for column in range(rows.first_column, rows.end_column):
                design = pointer(layout.design, column - rows.first_column, first)
                for k in range(len(loadings)):
                    pulls[unit, column, k] = -dot(design, pointer(loadings, k, at), count)
            at += count


@kernel
def add_gaussian_curvature(
    layout: Layout, moments: Array, weights: Array, kinds: Array, hessians: Array, gram: Array
) -> None:
    """The Gaussian rows' second derivatives, from the lower triangles of the moments of ω."""
    elements = layout.elements
    for unit in range(len(moments)):
        hessian = hessians[kinds[unit]]
        for index in range(layout.n_gaussian):
            rows = layout.sets[index]
            first, count = rows_of(layout, unit, index)
            for a in range(rows.end_column - rows.first_column):
                for c in range(a + 1):
                    gram[a, c] = weights[unit] * dot(
                        pointer(layout.design, a, first), pointer(layout.design, c, first), count
                    )
            for e in range(rows.first_element, rows.end_element):
                element = elements[e]
                products = pointer(gram, element.column - rows.first_column, -rows.first_column)
                bends = pointer(hessian, e, 0)
                # The second derivative of η, with a coefficient of the log SD in it, adds as much again.
                times = 1.0 + element.predictor
                for f in range(rows.first_element, e + 1):
                    other = elements[f]
                    moment = moments[unit, max(element.place, other.place), min(element.place, other.place)]
                    bends[f] -= times * products[other.column] * moment


@inline
def _fill_hidden_covariance(hidden: Array, frame: Array, pulls: Array, rank: int) -> None:
    """The covariance of (ω, pulls) over the directions after the first `rank`."""
    n_effects, n_hidden = len(frame), frame.shape[1] - 1 - rank
    for i in range(n_effects + len(pulls)):
        left = pointer(frame, i, 1 + rank) if i < n_effects else pointer(pulls, i - n_effects, 1 + rank)
        for k in range(i + 1):
            right = pointer(frame, k, 1 + rank) if k < n_effects else pointer(pulls, k - n_effects, 1 + rank)
            hidden[i, k] = hidden[k, i] = dot(left, right, n_hidden)


@inline
def _fill_partners(
    partners: Array, feature: int, elements: Array, n_effects: int, seen: Array, hidden: Array
) -> None:
    """One feature's moments with the pull and with the effect of every element: at the nodes, and hidden."""
    at_nodes, unseen = pointer(seen, feature, 0), pointer(hidden, feature, 0)
    for f in range(len(elements)):
        pull, effect = n_effects + elements[f].column, elements[f].place
        partners[0, f], partners[1, f] = at_nodes[pull], unseen[pull]
        partners[2, f], partners[3, f] = at_nodes[effect], unseen[effect]


@kernel
def add_hidden_directions(
    elements: Array,
    frames: Array,
    pulls: Array,
    moments: Array,
    rank: int,
    weights: Array,
    scores: Array,
    kinds: Array,
    hessians: Array,
    hidden: Array,
    partners: Array,
) -> None:
    """Add what the nodes leave out to the scores, the moments and the lower triangle of the Hessian.

    An element's score is pull × ω. Both are linear in the hidden directions, which are standard normal,
    so Isserlis's theorem gives its covariance from `moments`, the second moments of (ω, pulls) at the nodes.
    """
    n_effects = frames.shape[1]
    for unit in range(len(frames)):
        seen = moments[unit]
        hessian = hessians[kinds[unit]]
        _fill_hidden_covariance(hidden, frames[unit], pulls[unit], rank)
        for i in range(len(seen)):
            for k in range(i):
                seen[k, i] = seen[i, k]
        for e in range(len(elements)):
            scores[unit, e] += hidden[n_effects + elements[e].column, elements[e].place]
        for effect in range(n_effects if len(hessian) else 0):
            _fill_partners(partners[1 + effect], effect, elements, n_effects, seen, hidden)
        for e in range(len(hessian)):
            a, b, bends = partners[0], partners[1 + elements[e].place], pointer(hessian, e, 0)
            if e == 0 or elements[e].column != elements[e - 1].column:
                _fill_partners(a, n_effects + elements[e].column, elements, n_effects, seen, hidden)
            for f in range(0, e + 1, WIDTH):
                straight = (load(a, 0, f) + load(a, 1, f)) * load(b, 3, f) + load(a, 1, f) * load(b, 2, f)
                crossed = (load(a, 2, f) + load(a, 3, f)) * load(b, 1, f) + load(a, 3, f) * load(b, 0, f)
                store(bends, 0, f, load(bends, 0, f) + weights[unit] * (straight + crossed))
        for i in range(n_effects + pulls.shape[1]):
            for k in range(n_effects + pulls.shape[1]):
                seen[i, k] += hidden[i, k]
