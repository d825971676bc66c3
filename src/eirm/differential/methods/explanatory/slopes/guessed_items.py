"""The test of DIF in an item that can be guessed.

As a group nears chance its easiness loses precision fast, so Wald's test in logits grows weaker as
DIF grows (Hauck and Donner, 1977). The gap in expected score is almost linear in the responses. Its
Wald test is the same under no DIF, and otherwise close to the likelihood ratio, without a refit.
"""

from dataclasses import replace

import numpy as np
from scipy import sparse

from eirm.arrays import Floats, Ints
from eirm.differential.methods.explanatory.cells import CellModel
from eirm.differential.methods.explanatory.combinations import Combinations


def score_gap_statistics(
    cells: CellModel, focal: int, items: Ints, dif: Floats, rows: Combinations, gaps: Floats
) -> Floats:
    """Return a chi-square for each of some guessed items.

    `dif`, its `rows` (items, coefficients) and the anchor's `gaps` in ability belong to these
    items. The two curves are compared on a scale halfway between the groups, and each group's
    abilities count in inverse proportion to its size, so that swapping the groups changes nothing.
    """
    reference = cells.reference_curves(focal).select(items)
    own = cells.curves[focal + 1].select(items)
    groups = cells.reference_abilities(focal), cells.abilities[focal + 1]
    middle = replace(own, easiness=(reference.easiness + own.easiness) / 2)
    shares = 1 / cells.study.compared(cells.study.sizes)[focal]
    gap, by_dif, by_easiness, by_slope = np.zeros((4, len(items)))
    for abilities, offset, share in zip(groups, (-gaps / 2, gaps / 2), shares, strict=True):
        nodes, weights = abilities.quadrature()
        for sign in (-1, 1):
            curves = replace(middle, easiness=middle.easiness + sign * dif / 2).shifted(offset)
            rise = curves.expected_derivatives(nodes)[0] * (share * weights)
            gap += sign * share * (curves.expected(nodes) @ weights)
            by_dif += rise.sum(axis=1) / 2
            by_easiness += sign * rise.sum(axis=1)
            by_slope += sign * (rise * (nodes + offset[:, None])).sum(axis=1)
    middle_rows = (cells.reference_rows(focal) + cells.rows[focal + 1])[items] / 2
    gradient = rows.scaled(by_dif).plus(
        sparse.diags_array(by_easiness) @ middle_rows
        + sparse.diags_array(by_slope) @ cells.slope_rows[items]
        - sparse.diags_array(gap * own.guessing) @ cells.logit_guessing_rows[items]
    )
    variances = gradient.variances(cells.fit.estimates.covariance)
    if not cells.study.along:
        variances = np.maximum(variances, _least_variances(cells, focal, items, dif, shares))
    return gap**2 / variances


def _least_variances(
    cells: CellModel, focal: int, items: Ints, dif: Floats, shares: Floats
) -> Floats:
    """Return the gaps' variances if there were no DIF and all but the easiness were known.

    Wald's variance falls below that where a small group is all right, or at chance, as it does for
    a proportion of one.
    """
    takers = cells.study.compared(cells.study.answered)[focal][:, items]
    curves = cells.reference_curves(focal), cells.curves[focal + 1]
    groups = cells.reference_abilities(focal), cells.abilities[focal + 1]
    moves = takers[::-1] / takers.sum(axis=0) * np.array([dif, -dif])
    by_dif, variance = np.zeros((2, len(items)))
    for own, abilities, move, n, share in zip(curves, groups, moves, takers, shares, strict=True):
        nodes, weights = abilities.quadrature()
        fair = replace(own.select(items), easiness=own.easiness[:, items] + move)
        chance, rise = fair.expected(nodes), fair.expected_derivatives(nodes)[0]
        by_dif += share * (rise @ weights)
        variance += 1 / (n * ((rise**2 / np.maximum(chance * (1 - chance), 1e-12)) @ weights))
    return by_dif**2 * variance


def skewed_interval(dif: Floats, se: Floats, statistic: Floats, z: float) -> tuple[Floats, Floats]:
    """Return limits that exclude zero just when the test rejects.

    The error is taken to change linearly, from `se` at the estimate to what the test implies at
    zero. That shortens the side towards zero, and the other is lengthened in the same ratio.
    """
    with np.errstate(divide="ignore", invalid="ignore"):
        rate = np.where(statistic > 1e-8, se / np.abs(dif) - statistic**-0.5, 0)
    ratio = np.clip(1 + z * rate, 0.5, None) ** np.sign(dif)
    return dif - z * se / ratio, dif + z * se * ratio
