"""How far each item has moved along the ability scale, with the rest of its curve as in the bank.

Step s of item i has the predictor ``easiness[s, i] + slope[i] * (SD * u + shift[i])``, where u is
standard normal. The shifts and the SD are estimated. Each shift is the new persons' mean ability
plus the item's own drift, so only an anchor tells the two apart.

The estimates depend on the bank's values, whose errors are independent of the new responses. With
H the information, that adds S V S' to their covariance, where V is the bank's covariance and
S = -H[new, new]^-1 H[new, bank] (Gong and Samaniego, 1981).
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import linalg, sparse

from eirm.arrays import Bools, Floats, Ints
from eirm.errors import NotIdentifiedError
from eirm.estimation.optimizer import Restrictions, find_maximum
from eirm.formula import Design, Part
from eirm.inference.covariance import linearized_covariance
from eirm.likelihood.grid import GridLikelihood
from eirm.likelihood.protocol import Curvature
from eirm.model.observed import Wide, missing_patterns
from eirm.model.parameters import ParameterMap
from eirm.model.predictors import Predictor, Predictors
from eirm.numerics.cells import Cells
from eirm.numerics.codes import distinct_rows
from eirm.responses.sampling import SamplingDesign
from eirm.results.fitted import FittedModel
from eirm.results.scoring.curves import finite
from eirm.results.scoring.items import ItemCells

#: No item moves further than this, in logits, unless it goes to infinity.
_FARTHEST = 20.0
#: A shift with a larger error, in logits, is on a flat stretch: the item is at chance or certain.
_FLAT_ERROR = 4.0
_LOG_SD_RANGE = np.log([0.01, 30.0])


@dataclass(frozen=True, eq=False)
class ItemShifts:
    """The estimated shifts.

    Attributes
    ----------
    point : (items + 1,)
        The shifts and the logarithm of the SD, all finite.
    is_finite : (items,)
        Whether a shift's estimate is. Otherwise it is infinite with the sign of `point`.
    covariance : (items, items)
        Of the finite shifts, with the bank's errors. The others have the bank's error alone.
    """

    likelihood: GridLikelihood
    point: Floats
    is_finite: Bools
    covariance: Floats

    @property
    def sd(self) -> float:
        """The SD of the new persons' abilities."""
        return float(np.exp(self.point[-1]))

    def test_infinite(self, item: int, shift: float) -> float:
        """Return a chi-square for an item whose estimate is infinite having a given `shift`.

        It is the likelihood ratio, deflated by the bank's error as a Wald statistic would be.
        """
        null = self.point.copy()
        null[item] = shift
        at_null = self.likelihood.evaluate(null, Curvature.OBSERVED)
        ratio = max(2 * (self.likelihood.evaluate(self.point).value - at_null.value), 0)
        return ratio / (
            1 + self.covariance[item, item] * abs(at_null.whole_information()[item, item])
        )


def estimate_shifts(
    bank: FittedModel, cells: ItemCells, centre: float, scores: Cells, sampling: SamplingDesign
) -> ItemShifts:
    """Fit the categories (persons, cells), from the bank's mean ability `centre` on."""
    n_items, steps = len(cells.slope), cells.present.sum(axis=0)
    predictors, coefficients = _predictors(bank, cells)
    n_new = n_items + 1
    with_bank_held = predictors.constrained(
        ParameterMap.selecting(np.arange(predictors.n_coefficients) < n_new)
    )
    families = [cells.families[k] for k in cells.kind]
    likelihood = GridLikelihood.build(
        _observed(scores, len(cells.present)),
        with_bank_held,
        families,
        sampling.weights,
        steps=steps,
    )
    reach, unit = _FARTHEST / np.abs(cells.slope), 1 / np.median(np.abs(cells.slope))
    low, high = (
        np.append(centre + sign * reach, log_sd + np.log(unit))
        for sign, log_sd in zip((-1, 1), _LOG_SD_RANGE, strict=True)
    )
    start = np.append(np.full(n_items, centre), np.log(unit))
    solution = find_maximum(likelihood, [start], Restrictions(bounds=(low, high)))
    assert isinstance(solution.likelihood, GridLikelihood)
    point = solution.point
    whole = solution.likelihood.with_predictors(predictors)
    at_bank = np.append(point, np.zeros(len(coefficients)))
    information = whole.evaluate(at_bank, Curvature.OBSERVED).whole_information()

    lowest, highest = np.where(scores < 0, steps, scores).min(axis=0), scores.max(axis=0)
    is_finite = (lowest < steps) & (highest > 0)
    is_finite &= np.diag(information)[:n_items] > (cells.slope / _FLAT_ERROR) ** 2
    free = np.flatnonzero(np.append(is_finite, True) & (low < point) & (point < high))
    is_finite = np.isin(np.arange(n_items), free)
    try:
        inverse = linalg.cho_solve(
            linalg.cho_factor(information[np.ix_(free, free)]), np.eye(len(free))
        )
    except linalg.LinAlgError:
        inverse = None
    if inverse is None or is_finite.sum() < 2 or not solution.record.converged:
        raise NotIdentifiedError(
            "The responses do not determine where the bank's items now lie. Each person must "
            "answer several of them, and at least two items need different scores."
        )
    own = inverse
    if sampling.is_complex:
        unit_scores = solution.likelihood.unit_scores(point, sampling.units)
        own = linearized_covariance(inverse, (part[:, free] for part in unit_scores), sampling)
    # An infinite shift is tested at a finite one, which an error in the easiness moves directly.
    of_easiness = predictors.easiness.matrix[:n_items, n_new:].toarray()
    sensitivity = np.vstack([-of_easiness / cells.slope[:, None], np.zeros(len(coefficients))])
    sensitivity[free] = -inverse @ information[free, n_new:]
    bank_covariance = bank.estimates.covariance[np.ix_(coefficients, coefficients)]
    covariance = sensitivity @ bank_covariance @ sensitivity.T
    covariance[np.ix_(free, free)] += own
    covariance = covariance[:n_items, :n_items] + np.diag(cells.own_variance[0] / cells.slope**2)
    return ItemShifts(solution.likelihood, point, is_finite, covariance)


def _predictors(bank: FittedModel, cells: ItemCells) -> tuple[Predictors, Ints]:
    """Return predictors in the shifts, the log SD and changes in the bank's coefficients."""
    n_items, n_steps, guessing = len(cells.slope), len(cells.easiness), cells.guessing
    of_guessing = cells.of_guessing * (guessing > 0)[:, None]
    if bank.spec.preset is None:  # a formula's guessing has a logit link
        of_guessing = of_guessing * (guessing * (1 - guessing))[:, None]
    of_easiness = cells.of_easiness * cells.present.reshape(-1, 1)
    derivatives = [sparse.csr_array(own) for own in (of_easiness, cells.of_slope, of_guessing)]
    coefficients = np.flatnonzero(abs(sparse.vstack(derivatives)).sum(axis=0))
    size = n_items + 1 + len(coefficients)
    identity = sparse.eye_array(size, format="csr")
    easiness, slope, chance = (
        Predictor(sparse.csr_array(own[:, coefficients] @ identity[n_items + 1 :]), values.ravel())
        for own, values in zip(
            derivatives, (finite(cells.easiness), cells.slope, guessing), strict=True
        )
    )
    item = np.tile(np.arange(n_items), n_steps)
    predictors = Predictors(
        easiness=easiness,
        shift=Predictor(identity[item], np.zeros(len(item))),
        discrimination=slope,
        guessing=chance if guessing.any() else None,
        mean=Predictor.constant(0.0, 1, size),
        spread=Predictor(identity[[n_items]], np.zeros(1), "log"),
    )
    return predictors, coefficients


def _observed(scores: Cells, n_steps: int) -> Wide:
    """Return the responses on a design whose row types are the items."""
    n_items = scores.shape[1]
    patterns = distinct_rows([missing_patterns(scores)], len(scores))
    pattern, item = (scores.take(patterns.example, axis=0) >= 0).nonzero()
    n_patterns, n_rows = len(patterns.example), n_steps * n_items
    design = Design(
        columns=(),
        terms={},
        types=Part(item, sparse.csr_array((n_rows, 0)), np.zeros(n_rows)),
        persons=Part(np.zeros(n_patterns, dtype=int), sparse.csr_array((1, 0)), np.zeros(1)),
        person=pattern,
        person_labels=pd.RangeIndex(n_patterns),
        groupings=(),
    )
    return Wide(design, item, patterns.number, scores, n_steps, n_steps > 1)
