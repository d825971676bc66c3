"""Pick the suspect items of an observed-score method by their distance from the bulk of items."""

import numpy as np
from scipy import special

from eirm.arrays import Bools, Floats, Ints
from eirm.differential.anchoring import bisquare
from eirm.differential.grades import DORANS_CUTS, ETS_CUTS, B
from eirm.differential.interface import Statistics
from eirm.differential.study import Study

_WINDOW = 2.5
_MOST_STARTS = 100


def centred_suspects(study: Study, statistics: Statistics, in_logits: bool) -> Bools:
    """Mark (focal groups, items) those that are significantly and moderately far from the centre.

    Biased items in the matching score shift all estimates by about the same number of logits. The
    shift is taken to be Tukey's bisquare location of the estimates. An item that was flagged for
    anything but the size of its estimate, such as crossing curves, stays suspect.
    """
    estimate, se = statistics.estimate, statistics.se
    cut = ETS_CUTS[0] if in_logits else DORANS_CUTS[0] * study.score_ranges
    answered, shift = study.compared(study.answered), np.zeros_like(estimate)
    for row, known in enumerate(np.isfinite(estimate) & (se > 0)):
        if not known.any():
            continue
        unit: Floats | float = 1.0
        if not in_logits:
            unit = _points_per_logit(
                se[row, known], answered[row][:, known], study.step_points[known]
            )
        window = np.maximum(_WINDOW * se[row], cut / 2)[known]
        shift[row, known] = unit * _centre(estimate[row, known] / unit, window / unit)
    least = np.maximum(cut, special.ndtri(1 - study.alpha / 2) * se)
    flagged_otherwise = (statistics.grade >= B) & ~(np.abs(estimate) >= least)
    return (np.abs(estimate - shift) >= least) | flagged_otherwise


def _points_per_logit(se: Floats, answered: Ints, step_points: Ints) -> Floats:
    """An item's slope is its variance among matched persons, which its standard error implies."""
    return se**2 / (1 / answered).sum(axis=0) / step_points


def _centre(values: Floats, window: Floats) -> float:
    """Take one bisquare step from the best-supported value: sorting items needs no more."""
    starts = np.sort(values)[:: 1 + len(values) // _MOST_STARTS]
    # Of two equally good starts, the one that moves the estimates less.
    best = np.lexsort((np.abs(starts), -bisquare.support(values, window, starts).round(6)))[0]
    return float(bisquare.reweighted(values, window, starts[[best]])[0])
