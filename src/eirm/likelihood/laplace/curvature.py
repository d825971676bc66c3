"""Second derivatives of the Laplace log-likelihood that need no new search for the mode."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from eirm.arrays import Floats
from eirm.formula.design import Design
from eirm.likelihood.laplace.cholesky import dense_column
from eirm.likelihood.laplace.effects import RandomDesign
from eirm.likelihood.laplace.mode import Mode
from eirm.likelihood.laplace.rows import Rows, over_steps
from eirm.model.covariance import Covariance
from eirm.model.sample import dense, gram, times, transposed_times
from eirm.numerics.partition import Partition

#: Up to this many fixed effects, a pass over the rows for each is quicker than sparse tables.
_FEW_COLUMNS = 8
_MOST_CELLS = 2_000_000
_SHIFT_DIFFERENCE = 1e-3
_WEIGHT_DIFFERENCE = 1e-6


def profiled_information(rows: Rows, effects: RandomDesign, mode: Mode) -> Floats:
    """Return the information on beta without the determinant's part: X'WX - X'WA H^-1 A'WX."""
    weight, size = mode.derivatives.weight, len(mode.beta)
    if size > _FEW_COLUMNS:
        table = sparse.vstack([rows.sums(units, weight) for units in effects.carriers], "csc")
        information, x_w = gram(rows.design, weight), table.T
        for k in range(size):
            information[k] -= x_w @ _smoothed(effects, mode, dense_column(table, k))
    else:
        information, sums = np.empty((size, size)), np.empty((size, len(mode.scores)))
        for k, direction in enumerate(np.eye(size)):
            column = weight * times(rows.design, direction, rows.steps)
            information[k] = transposed_times(rows.design, column)
            sums[k] = effects.sum(over_steps(column))
        for k in range(size):
            information[k] -= sums @ _smoothed(effects, mode, sums[k])
    if rows.steps > 1:
        information += between_steps(
            rows.design, rows.family.information(mode.eta, rows.y, rows.trials)
        )
    return (information + information.T) / 2


def average_information(effects: RandomDesign, mode: Mode, gradient: Floats) -> Floats:
    """Return the average of observed and expected information on theta in the working model.

    It is d' P d / 2 with P = W - W A H^-1 A' W and d = (dA A' + A dA') s (Gilmour, Thompson and
    Cullis, 1995), plus the `variance_curvature`.
    """
    weight, size = over_steps(mode.derivatives.weight), len(gradient)
    changes, sums = np.empty((2, size, len(mode.scores)))
    for k, direction in enumerate(np.eye(size)):
        slope = effects.loadings(direction)
        changes[k] = effects.expand(slope, mode.u)
        changes[k] += effects.expand(mode.loadings, effects.contract(slope, mode.scores))
        sums[k] = effects.sum(weight * effects.spread(changes[k]))
    for k in range(size):
        changes[k] -= _smoothed(effects, mode, sums[k])
    information = changes @ sums.T
    added = variance_curvature(effects.covariances, mode.theta, gradient)
    return (information + information.T) / 4 + added


def variance_curvature(
    covariances: Sequence[Covariance], theta: Floats, gradient: Floats
) -> Floats:
    """Return the diagonal matrix that makes the average information safe to search with.

    That information is zero at theta = 0, so one is added. So is the curvature that comes of a
    variance being a square, where it keeps a step from passing zero.
    """
    # One number for each row of each Lambda, whose sum of squares is a variance.
    effect = np.concatenate([c.rows * len(covariances) + k for k, c in enumerate(covariances)])
    towards_zero = np.maximum(-np.bincount(effect, theta * gradient), 0)
    curvature = towards_zero / (np.bincount(effect, theta**2) + 1e-12)
    return np.diag(1 + curvature[effect])


def beats_differences(rows: Rows, effects: RandomDesign) -> bool:
    """Tell whether `fixed_information` is quicker than differences of the gradient, and small."""
    cells = sum(partition.size for partition in effects.cells)
    many = rows.design.types.matrix.shape[1] > _FEW_COLUMNS
    return many and cells < max(_MOST_CELLS, len(rows.trials) / 4)


def fixed_information(rows: Rows, effects: RandomDesign, mode: Mode, adjoint: Floats) -> Floats:
    """Return minus the Hessian in beta, with `adjoint` the v of `Laplace`.

    As beta_j moves, the mode moves by du_j = -H^-1 A'W X_j, the predictors by t_j = X_j + A du_j
    and H by E_j = A' diag(w' t_j) A. With M = w + w' (A v) + w'' h / 2, the entry (j, k) is

        t_j' M t_k + du_j' du_k - tr(H^-1 E_j H^-1 E_k) / 2.

    Rows are summed into tables once, after which a column costs one factorisation.
    """
    loadings, slope = mode.loadings, mode.derivatives.slope
    leverages = np.concatenate(effects.leverages(loadings, mode.weights, mode.factor)[0])
    effective = _effective_weights(rows, effects, mode, adjoint, leverages)
    information = gram(rows.design, effective.sum(axis=0)) + between_steps(rows.design, effective)
    w_x = sparse.vstack([rows.sums(c, mode.derivatives.weight) for c in effects.carriers], "csc")
    m_x, m_z = _tables(rows, effects, effects.carriers, effective.sum(axis=0))
    e_x, e_z = _tables(rows, effects, effects.cells, slope)
    x_w, x_m, x_e, z_e = w_x.T, m_x.T, e_x.T, e_z.T
    weights = np.concatenate(mode.weights)
    for k in range(len(information)):
        du = -mode.factor.solve(effects.contract(loadings, dense_column(w_x, k)))
        moved = effects.expand(loadings, du)
        perturbed = _by_cells(
            effects, weights + _WEIGHT_DIFFERENCE * (dense_column(e_x, k) + e_z @ moved)
        )
        after = effects.leverages(loadings, perturbed, effects.factorize(loadings, perturbed))[0]
        half = (np.concatenate(after) - leverages) / (2 * _WEIGHT_DIFFERENCE)
        back = effects.contract(loadings, dense_column(m_x, k) + m_z @ moved + z_e @ half) + du
        information[k] += x_m @ moved + x_e @ half
        information[k] -= x_w @ effects.expand(loadings, mode.factor.solve(back))
    return information


def _smoothed(effects: RandomDesign, mode: Mode, sums: Floats) -> Floats:
    """Return A H^-1 A' s for each unit, from the sums of s within units."""
    return effects.expand(mode.loadings, mode.factor.solve(effects.contract(mode.loadings, sums)))


def _by_cells(effects: RandomDesign, values: Floats) -> list[Floats]:
    return np.split(values, np.cumsum([cells.size for cells in effects.cells[:-1]], dtype=int))


def _tables(
    rows: Rows, effects: RandomDesign, classes: Sequence[Partition], weights: Floats
) -> tuple[sparse.csc_array, sparse.csr_array]:
    """Add up the weighted rows of X, and of the units' indicators, within each of `classes`."""
    total = over_steps(weights)
    by_unit = [[part.table(units, total) for units in effects.carriers] for part in classes]
    by_column = sparse.vstack([rows.sums(part, weights) for part in classes], "csc")
    return by_column, sparse.block_array(by_unit, format="csr")


def _effective_weights(
    rows: Rows, effects: RandomDesign, mode: Mode, adjoint: Floats, cells: Floats
) -> Floats:
    """Return M (steps, steps, rows), differentiating the rows' information in the shift."""
    first = effects.spread(effects.expand(mode.loadings, adjoint)) / (2 * _SHIFT_DIFFERENCE)
    second = effects.spread_cells(_by_cells(effects, cells)) / (2 * _SHIFT_DIFFERENCE**2)
    effective = np.empty((rows.steps, *mode.eta.shape))
    for chunk in rows.chunks:
        eta, y, trials = rows.part(mode.eta, chunk)
        shifts = -_SHIFT_DIFFERENCE, 0.0, _SHIFT_DIFFERENCE
        low, middle, high = (rows.family.information(eta + shift, y, trials) for shift in shifts)
        effective[..., chunk] = middle + first[chunk] * (high - low)
        effective[..., chunk] += second[chunk] * (high + low - 2 * middle)
    return effective


def between_steps(design: Design, matrices: Floats) -> Floats:
    """Return what X' M X holds beyond weighting each step by its row sum of M (steps, steps, rows).

    That is -M_st (X_s - X_t)' (X_s - X_t) over pairs of steps, in which the person part cancels.
    """
    matrix, count = design.types.matrix, len(design.types.offset) // len(matrices)
    total = np.zeros((matrix.shape[1],) * 2)
    for one, two in zip(*np.triu_indices(len(matrices), 1), strict=True):
        gap = matrix[one * count : (one + 1) * count] - matrix[two * count : (two + 1) * count]
        coupling = np.bincount(design.types.index, matrices[one, two], count)
        total -= dense(gap.T @ (gap * coupling[:, None]))
    return total
