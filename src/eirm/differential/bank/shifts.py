"""How far each item has moved along the ability scale, with the rest of its curve as in the bank.

Step s of item i has the predictor ``easiness[s, i] + slope[i] * (SD * u + shift[i])``, where u is
standard normal. The shifts and the SD are estimated. Each shift is the new persons' mean ability
plus the item's own drift, so only an anchor tells the two apart.

The estimates depend on the bank's values, whose errors are independent of the new responses. With
H the information, that adds S V S' to their covariance, where V is the bank's covariance and
S = -H[new, new]^-1 H[new, bank] (Gong and Samaniego, 1981).
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy import linalg, sparse

from eirm.arrays import Bools, Floats, Ints
from eirm.errors import NotIdentifiedError
from eirm.estimation.optimizer import Restrictions, find_maximum
from eirm.families import Family
from eirm.formula import Design, Part
from eirm.inference.covariance import linearized_covariance
from eirm.likelihood.grid import GridLikelihood
from eirm.likelihood.grid.bank import BankLikelihood
from eirm.likelihood.grid.nodes import GridRule
from eirm.likelihood.protocol import Curvature
from eirm.model.observed import Wide, missing_patterns
from eirm.model.parameters import ParameterMap
from eirm.model.predictors import Predictor, Predictors
from eirm.numerics.cells import Cells, SparseCells, row_chunks
from eirm.numerics.codes import distinct_rows
from eirm.numerics.structured import transformed
from eirm.numerics.structured.information import entries
from eirm.responses.sampling import SamplingDesign
from eirm.results.fitted import FittedModel
from eirm.results.scoring.curves import finite
from eirm.results.scoring.items import ItemCells

#: No item moves further than this, in logits, unless it goes to infinity.
_FARTHEST = 20.0
#: A shift with a larger error, in logits, is on a flat stretch: the item is at chance or certain.
_FLAT_ERROR = 4.0
_MOST_ON_DENSE_GRID = 400
_LOG_SD_RANGE = np.log([0.01, 30.0])


@dataclass(frozen=True, eq=False)
class NewResponses:
    """The new persons' categories (persons, items), with the items' families and steps (items,)."""

    scores: Cells
    weights: Floats | None
    families: list[Family]
    steps: Ints
    n_steps: int

    def likelihood(self, predictors: Predictors) -> GridLikelihood | BankLikelihood:
        """Return their likelihood, with a structured information if the items are very many."""
        is_bank = isinstance(self.scores, SparseCells) or len(self.steps) > _MOST_ON_DENSE_GRID
        build = BankLikelihood.build if is_bank else GridLikelihood.build
        observed = _observed(self.scores, self.n_steps)
        return build(observed, predictors, self.families, self.weights, steps=self.steps)

    def of_takers(self, item: int) -> "NewResponses":
        """Return the responses of those who answered an item."""
        takers = np.flatnonzero(self.scores[:, item] >= 0)
        weights = None if self.weights is None else self.weights[takers]
        return replace(self, scores=self.scores.take(takers, axis=0), weights=weights)


@dataclass(frozen=True, eq=False)
class ItemShifts:
    """The estimated shifts.

    Attributes
    ----------
    predictors, rule
        In the shifts and the SD, and the grid that the fit ended on.
    point : (items + 1,)
        The shifts and the logarithm of the SD, all finite.
    is_finite : (items,)
        Whether a shift's estimate is. Otherwise it is infinite with the sign of `point`.
    covariance : (items, items)
        Of the finite shifts, with the bank's errors. The others have the bank's error alone.
    """

    responses: NewResponses
    predictors: Predictors
    rule: GridRule
    point: Floats
    is_finite: Bools
    covariance: Floats

    @property
    def sd(self) -> float:
        """The SD of the new persons' abilities."""
        return float(np.exp(self.point[-1]))

    def test_infinite(self, item: int, shifts: Sequence[float]) -> Floats:
        """Return a chi-square for an item whose estimate is infinite having each of some `shifts`.

        It is the likelihood ratio, deflated by the bank's error as a Wald statistic would be.
        """
        own = self.responses.of_takers(item).likelihood(self.predictors)
        likelihood, null = replace(own, rule=self.rule), self.point.copy()
        at_estimate, statistics = likelihood.evaluate(self.point).value, []
        for shift in shifts:
            null[item] = shift
            at_null = likelihood.evaluate(null, Curvature.OBSERVED)
            assert at_null.information is not None
            information = abs(at_null.information.diagonal()[item])
            ratio = max(2 * (at_estimate - at_null.value), 0)
            statistics.append(ratio / (1 + self.covariance[item, item] * information))
        return np.array(statistics)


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
    responses = NewResponses(scores, sampling.weights, families, steps, len(cells.present))
    reach, unit = _FARTHEST / np.abs(cells.slope), 1 / np.median(np.abs(cells.slope))
    low, high = (
        np.append(centre + sign * reach, log_sd + np.log(unit))
        for sign, log_sd in zip((-1, 1), _LOG_SD_RANGE, strict=True)
    )
    start = np.append(np.full(n_items, centre), np.log(unit))
    solution = find_maximum(
        responses.likelihood(with_bank_held), [start], Restrictions(bounds=(low, high))
    )
    likelihood, point = solution.likelihood, solution.point
    assert isinstance(likelihood, GridLikelihood | BankLikelihood)
    at_bank = np.append(point, np.zeros(len(coefficients)))
    whole = likelihood.with_predictors(predictors)
    information = whole.evaluate(at_bank, Curvature.OBSERVED).information
    assert information is not None

    is_finite = ((scores >= 0) & (scores < steps)).any(axis=0) & (scores.max(axis=0) > 0)
    is_finite &= information.diagonal()[:n_items] > (cells.slope / _FLAT_ERROR) ** 2
    free = np.flatnonzero(np.append(is_finite, True) & (low < point) & (point < high))
    is_finite = np.isin(np.arange(n_items), free)
    try:
        inverse = linalg.cho_solve(
            linalg.cho_factor(entries(information, free, free)), np.eye(len(free))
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
        unit_scores = likelihood.unit_scores(point, sampling.units)
        own = linearized_covariance(inverse, (part[:, free] for part in unit_scores), sampling)
    with_bank = entries(information, np.arange(n_new), np.arange(n_new, len(at_bank)))
    del information  # a bank's is as large as all that follows
    # An infinite shift is tested at a finite one, which an error in the easiness moves directly.
    of_easiness = predictors.easiness.matrix[np.flatnonzero(~is_finite), n_new:].toarray()
    with_bank[:n_items][~is_finite] = of_easiness / cells.slope[~is_finite, None]
    covariance = _bank_errors(bank, coefficients, with_bank)
    del with_bank
    covariance[free] = inverse @ covariance[free]
    covariance[:, free] = covariance[:, free] @ inverse
    covariance[np.ix_(free, free)] += own
    covariance = covariance[:n_items, :n_items]
    covariance[np.diag_indices(n_items)] += cells.own_variance[0] / cells.slope**2
    return ItemShifts(responses, with_bank_held, likelihood.rule, point, is_finite, covariance)


def _bank_errors(bank: FittedModel, coefficients: Ints, rows: Floats) -> Floats:
    """Return ``rows @ V @ rows.T`` in parts, as the covariance V of a large bank is not formed."""
    whole, errors = bank.estimates.covariance, np.empty((len(rows), len(rows)))
    chosen = transformed(whole, sparse.eye_array(len(whole), format="csr")[coefficients])
    for some in row_chunks(rows, 4_000_000):
        errors[:, some] = rows @ (chosen @ rows[some].T)
    return errors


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
