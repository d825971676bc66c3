"""Differential test functioning: what all items' DIF adds up to in the total score."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special

from eirm.arrays import Bools, Floats, Ints
from eirm.differential.anchoring.robust import CUTOFF
from eirm.differential.grades import ETS_CUTS
from eirm.differential.interface import Studied
from eirm.differential.methods.explanatory.cells import CellModel
from eirm.differential.methods.explanatory.contrasts import contrasts
from eirm.differential.methods.explanatory.curves import GroupCurves
from eirm.differential.methods.explanatory.slopes.crossing import Crossing
from eirm.display import Section, Summarized, Summary
from eirm.errors import NotIdentifiedError, listing
from eirm.immutable import protect_fields
from eirm.inference.estimates import normal_quantile

_DRAWS = 4_000


@protect_fields
@dataclass(frozen=True, eq=False, repr=False)
class DTFResult(Summarized):
    """Differential test functioning, in points of the total score.

    Attributes
    ----------
    table
        A row per focal group. ``signed`` is its mean gain over reference persons of equal ability,
        with ``se``, ``ci_low``, ``ci_high`` and ``pvalue``. ``unsigned`` is the mean distance
        between the two test curves, with ``unsigned_low`` and ``unsigned_high``. Both are over the
        ``n_items`` that could be compared, which are worth ``points``.
    curves
        A row per focal group and ``ability``: the expected ``reference_score`` and ``focal_score``,
        counted from each item's lowest score; their ``difference`` with a pointwise ``ci_low`` and
        ``ci_high``; and the focal group's ``share`` of persons there.
    reference
        The reference group's label.

    Examples
    --------
    >>> import eirm
    >>> exam = eirm.simulate(2000, 10, dif={"item03": -1.0}, seed=1)
    >>> eirm.dif(exam, "group", reference="reference").dtf().table["n_items"].tolist()
    [10]
    """

    table: pd.DataFrame
    curves: pd.DataFrame
    reference: object

    def summary(self) -> Summary:
        """Lay out the table.

        Returns
        -------
        Summary

        Examples
        --------
        >>> import eirm
        >>> exam = eirm.simulate(2000, 10, dif={"item03": -1.0}, seed=1)
        >>> eirm.dif(exam, "group", reference="reference").dtf().summary().title
        'Differential test functioning'
        """
        lines = ("In points of the total score. A positive signed value favours the focal group.",)
        return Summary("Differential test functioning", (Section(lines=lines, table=self.table),))


def dtf(cells: CellModel, crossing: Crossing | None, anchor: Bools, searched: bool) -> DTFResult:
    """Compare each focal group's test curve with the reference's; see `DIFResult.dtf`."""
    groups = cells.study.groups
    parts = [_compare(cells, crossing, focal, own, searched) for focal, own in enumerate(anchor)]
    table = pd.DataFrame([row for row, _ in parts], groups[1:].rename("focal"))
    curves = pd.concat([curves for _, curves in parts], keys=groups[1:], names=["focal"])
    return DTFResult(table, curves.droplevel(1).reset_index(), groups.tolist()[0])


def _compare(
    cells: CellModel, crossing: Crossing | None, focal: int, anchor: Bools, searched: bool
) -> tuple[dict[str, float], pd.DataFrame]:
    study = cells.study
    contrast = contrasts(cells, focal, Studied.every_item(study.responses.items), anchor)
    used, gaps = contrast.total(np.ones(len(anchor))) > 0, contrast.item_gaps
    if not used.any():
        raise NotIdentifiedError(
            f"No item of group {listing([study.groups[focal + 1]])} can be compared with the "
            "anchor, so there are no test curves. Choose another anchor, or leave the group out."
        )
    points = study.step_points * used
    nodes, weights = cells.abilities[focal + 1].grid()
    fair, own = cells.reference_curves(focal).shifted(gaps), cells.curves[focal + 1]
    gradient = _gradient(cells, focal + 1, own, nodes, points)
    # A fair item's easiness is the focal group's own, less the DIF.
    gradient -= _gradient(cells, focal + 1, fair, nodes, points)
    by_easiness = points[:, None] * fair.expected_derivatives(nodes).sum(axis=0)
    gradient += contrast.rows.summed(by_easiness.T)
    covariance = gradient @ (cells.fit.estimates.covariance @ gradient.T)
    if searched:
        rise = (points * cells.slopes) @ fair.expected_derivatives(nodes).sum(axis=0)
        errors = cells.errors(contrast.rows) * cells.finite[focal]
        covariance += _selection_variance(cells, focal, anchor, errors) * np.outer(rise, rise)
    reference_scores, focal_scores = fair.expected(nodes), own.expected(nodes)
    if crossing is not None:
        tests = crossing.tests(focal, anchor)
        if len(items := np.flatnonzero(used & (tests.penalized < study.alpha))):
            fair, own = crossing.curves(focal, items, tests.stretch, gaps[items])
            reference_scores[items], focal_scores[items] = fair.expected(nodes), own.expected(nodes)
            turn = nodes - cells.abilities[focal + 1].mean
            by_slope = points[items, None] * own.expected_derivatives(nodes).sum(axis=0) * turn
            covariance += by_slope.T * tests.variance[items] @ by_slope
    difference = points @ (focal_scores - reference_scores)
    margin = normal_quantile(study.alpha) * np.sqrt(np.maximum(np.diag(covariance), 0))
    curves = {
        "ability": (nodes + gaps[used].mean()) / (cells.sds[0] if cells.has_slopes else 1),
        "reference_score": points @ reference_scores,
        "focal_score": points @ focal_scores,
        "difference": difference,
        "ci_low": difference - margin,
        "ci_high": difference + margin,
        "share": weights,
    }
    sizes = {"n_items": int(used.sum()), "points": int(study.score_ranges @ used)}
    return _averages(difference, covariance, weights, study.alpha) | sizes, pd.DataFrame(curves)


def _selection_variance(cells: CellModel, focal: int, anchor: Bools, errors: Floats) -> float:
    """Return what the search for the anchor adds to the variance of the gap in ability.

    A fair item leaves the anchor if its estimate is beyond a cut, which moves the gap. Without
    this term, one such item would be enough to make the signed DTF significant.
    """
    known = anchor & (errors > 0)
    graded = np.maximum(normal_quantile(cells.study.alpha), ETS_CUTS[0] / errors[known])
    # The mean of z^2 where |z| is beyond the cut, counting zero elsewhere.
    beyond = special.chdtrc(3, np.minimum(CUTOFF, graded) ** 2)
    return float((cells.gap_weights(focal, known) * errors)[known] ** 2 @ beyond)


def _gradient(
    cells: CellModel,
    group: int,
    curves: GroupCurves,
    nodes: Floats,
    points: Ints,
) -> Floats:
    """Differentiate a test curve in the item parameters of a `group`, (nodes, coefficients)."""
    by_step = curves.expected_derivatives(nodes) * points[:, None]
    steps = cells.steps[:, group]
    gradient = by_step[steps >= 0].T @ cells.type_matrix[steps[steps >= 0]]
    gradient += (by_step.sum(axis=0) * nodes).T @ cells.slope_rows
    by_guessing = (points * curves.guessing)[:, None] * (1 - curves.expected(nodes))
    return gradient + by_guessing.T @ cells.logit_guessing_rows


def _averages(
    difference: Floats, covariance: Floats, weights: Floats, alpha: float
) -> dict[str, float]:
    """Average a difference between curves with and without its sign.

    The unsigned value errs by no more than the mean size of the curve's own error, so a quantile
    of that gives an interval that also holds when there is no DTF, where the estimate is biased.
    """
    signed, unsigned = float(difference @ weights), float(np.abs(difference) @ weights)
    se, z = np.sqrt(max(float(weights @ covariance @ weights), 0)), normal_quantile(alpha)
    variances, axes = np.linalg.eigh(covariance)
    root = axes * np.sqrt(np.maximum(variances, 0)) @ axes.T
    errors = np.random.default_rng(0).standard_normal((_DRAWS, len(root))) @ root
    margin = float(np.quantile(np.abs(errors) @ weights, 1 - alpha))
    return {
        "signed": signed,
        "se": se,
        "ci_low": signed - z * se,
        "ci_high": signed + z * se,
        "pvalue": special.chdtrc(1, (signed / se) ** 2) if se > 0 else np.nan,
        "unsigned": unsigned,
        "unsigned_low": max(unsigned - margin, 0),
        "unsigned_high": unsigned + margin,
    }
