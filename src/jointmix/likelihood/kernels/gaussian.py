"""What is done in closed form: Gaussian rows, and the directions that no other row sees.

A Gaussian row is scaled to have log density -η²/2, so its response is one more design column.
"""

from jointmix.arrays import Array
from jointmix.likelihood.kernels.algebra import log_diagonal, newton_step
from jointmix.likelihood.kernels.compiling import inline, kernel
from jointmix.likelihood.kernels.layout import Layout, fill_loadings


@kernel
def condition(
    layout: Layout,
    coefficients: Array,
    frames: Array,
    log_scales: Array,
    loadings: Array,
    precision: Array,
    gradient: Array,
) -> None:
    """Turn identity frames into those of z given the Gaussian rows, and give the rows' log density."""
    size = len(gradient)
    for unit in range(len(frames)):
        frame = frames[unit]
        n_rows = fill_loadings(layout, unit, True, coefficients, frame, loadings)
        for i in range(size):
            slope = 0.0
            for j in range(n_rows):
                slope -= loadings[j, 1 + i] * loadings[j, 0]
            gradient[i] = slope
            for k in range(i + 1):
                product = 1.0 if i == k else 0.0
                for j in range(n_rows):
                    product += loadings[j, 1 + i] * loadings[j, 1 + k]
                precision[i, k] = product
        mean, root = frame[1:, 0], frame[1:, 1:]
        # Zero times the decrement carries a NaN, from a failed factorisation, into the result.
        squares = 0.0 * newton_step(precision, gradient, root, mean)
        # Residuals at the mean, since the shorter formula cancels when the noise is small.
        for k in range(size):
            squares += mean[k] * mean[k]
        for j in range(n_rows):
            residual = loadings[j, 0]
            for k in range(size):
                residual += loadings[j, 1 + k] * mean[k]
            squares += residual * residual
        log_scales[unit] = log_diagonal(root) - squares / 2


@kernel
def fill_gaussian_pulls(
    layout: Layout, coefficients: Array, frames: Array, pulls: Array, loadings: Array
) -> None:
    """A column's *pull* is the sum over rows of its design times d log f / dη.

    For Gaussian columns it is linear: pulls[unit, column] @ (1, x).
    """
    for unit in range(len(frames)):
        fill_loadings(layout, unit, True, coefficients, frames[unit], loadings)
        at = 0
        for index in range(layout.n_gaussian):
            rows = layout.sets[index]
            first = layout.spans[unit, index, 0]
            count = layout.spans[unit, index, 1] - first
            for column in range(rows.first_column, rows.fixed[1]):
                for k in range(loadings.shape[1]):
                    pull = 0.0
                    for j in range(count):
                        pull -= layout.design[column - rows.first_column, first + j] * loadings[at + j, k]
                    pulls[unit, column, k] = pull
            at += count


@inline
def _fill_hidden_covariance(hidden: Array, frame: Array, pulls: Array, rank: int) -> None:
    """The covariance of (ω, pulls) over the directions after the first `rank`."""
    n_effects, n_linear = len(frame), len(frame) + len(pulls)
    for i in range(n_linear):
        left = frame[i] if i < n_effects else pulls[i - n_effects]
        for k in range(i + 1):
            right = frame[k] if k < n_effects else pulls[k - n_effects]
            product = 0.0
            for m in range(1 + rank, len(left)):
                product += left[m] * right[m]
            hidden[i, k] = hidden[k, i] = product


@kernel
def add_closed_form(
    layout: Layout,
    frames: Array,
    pulls: Array,
    moments: Array,
    rank: int,
    weights: Array,
    scores: Array,
    hessian: Array,
    hidden: Array,
    gram: Array,
) -> None:
    """Add what the nodes leave out to the scores, the moments and the lower triangle of the Hessian.

    An entry's score is pull × ω. Both are linear in the hidden directions, which are standard normal,
    so Isserlis's theorem gives its covariance from `moments`, the second moments of (ω, pulls) at the nodes.
    """
    n_effects, entries = frames.shape[1], layout.entries
    for unit in range(len(frames)):
        seen, weight = moments[unit], weights[unit]
        _fill_hidden_covariance(hidden, frames[unit], pulls[unit], rank)
        for i in range(len(seen)):
            for k in range(i):
                seen[k, i] = seen[i, k]
        for e in range(len(entries)):
            scores[unit, e] += hidden[n_effects + entries[e, 0], entries[e, 1]]
        for e in range(len(hessian)):
            a, b = n_effects + entries[e, 0], entries[e, 1]
            for f in range(e + 1):
                c, d = n_effects + entries[f, 0], entries[f, 1]
                hessian[e, f] += weight * (
                    (seen[a, c] + hidden[a, c]) * hidden[b, d]
                    + hidden[a, c] * seen[b, d]
                    + (seen[a, d] + hidden[a, d]) * hidden[b, c]
                    + hidden[a, d] * seen[b, c]
                )
        for i in range(len(seen)):
            for k in range(len(seen)):
                seen[i, k] += hidden[i, k]
        for index in range(layout.n_gaussian if len(hessian) else 0):
            rows = layout.sets[index]
            for a in range(rows.fixed[1] - rows.first_column):
                for c in range(a + 1):
                    product = 0.0
                    for row in range(layout.spans[unit, index, 0], layout.spans[unit, index, 1]):
                        product += layout.design[a, row] * layout.design[c, row]
                    gram[a, c] = weight * product
            for e in range(rows.first_entry, rows.end_entry):
                for f in range(rows.first_entry, e + 1):
                    a, c = entries[e, 0] - rows.first_column, entries[f, 0] - rows.first_column
                    hessian[e, f] -= gram[a, c] * seen[entries[e, 1], entries[f, 1]]
