"""Choose the simplest model that the responses allow: Rasch, slopes, or slopes and guessing."""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse

from eirm.arrays import Bools, Floats, Ints
from eirm.differential.methods.explanatory.cells import CellModel, attempt
from eirm.differential.methods.explanatory.models import Models, Slopes
from eirm.differential.methods.explanatory.slopes.adequacy import LEVEL, Adequacy, check_rasch
from eirm.differential.methods.explanatory.slopes.crossing import Crossing
from eirm.errors import NotIdentifiedError, OptionError, TooLargeError, listing, warn
from eirm.model.priors import option_counts
from eirm.numerics.structured import StructuredInformation, variances

#: Guessing that seems to gain this much for each parameter needs no comparison with the 2PL.
_OVERWHELMING_GAIN, _OVERWHELMING_MARGIN = 4.0, 30.0


@dataclass(frozen=True, eq=False)
class Choice:
    """The model in use, with the reason in words. `crossing` is None if no slope is tested."""

    cells: CellModel
    crossing: Crossing | None
    reason: str

    def __str__(self) -> str:
        return f"{model_title(self.cells)} model{self.reason}."


class _GuessingEvidence(NamedTuple):
    """What a fit with guessing says of doing without, by a quadratic in the chances.

    Attributes
    ----------
    gain
        In log-likelihood, over no guessing at all.
    n_parameters
        The number of chances, each counted by the share that the data have in it beside its prior.
    unguessed : (items,)
        The items that the data clearly show not to be guessed.
    """

    gain: float
    n_parameters: float
    unguessed: Bools


def choose_model(rasch: CellModel, asked: str, kind: type[Crossing] = Crossing) -> Choice:
    """Fit the model that was `asked` for, or for ``"auto"`` the one that the data call for."""
    if asked == "rasch":
        return Choice(rasch, None, "")
    crossing = kind.of(rasch)
    adequacy = check_rasch(crossing)
    if asked != "auto":
        cells = _as_asked(rasch, adequacy, asked)
        return Choice(cells, kind.of(cells), ", as asked")
    if adequacy.cancelling and (opposed := _with_opposed_slopes(rasch, adequacy)):
        return Choice(opposed, kind.of(opposed), ", as some items run against the others")
    if np.isnan(adequacy.pvalue):
        return Choice(rasch, crossing, ", as too few items can show their slopes")
    evidence = "p < 0.001" if adequacy.pvalue < 0.001 else f"p = {adequacy.pvalue:.2g}"
    if adequacy.pvalue >= LEVEL:
        return Choice(rasch, crossing, f", as the items' slopes do not clearly differ ({evidence})")
    try:
        cells, guessing = _best_with_slopes(rasch, adequacy)
    except (NotIdentifiedError, TooLargeError) as error:
        cause = (
            "is past its size limit" if isinstance(error, TooLargeError) else "has no finite fit"
        )
        choice = Choice(
            rasch,
            crossing,
            f", although the items' slopes differ ({evidence}), as a model with slopes {cause}. "
            "With a gap between the groups, fair items can then be flagged: compare "
            "method='sibtest'",
        )
        warn(str(choice))
        return choice
    reason = f", as the items' slopes differ ({evidence}){guessing}"
    return Choice(cells, kind.of(cells), reason)


def _as_asked(rasch: CellModel, adequacy: Adequacy, asked: str) -> CellModel:
    guessed = _guessable(rasch, adequacy) & (asked == "3pl")
    if asked == "3pl" and not guessed.any():
        raise OptionError(
            "model='3pl' needs right-or-wrong items that can be guessed, and there are none. "
            "Use model='2pl', which gives ordered items their slopes."
        )
    cells = _fit_best_format(rasch.models, rasch, Slopes(guessed, adequacy.falling))
    if cells is None:
        raise NotIdentifiedError(
            f"The {asked.upper()} model has no finite fit on these responses. Use model='auto'."
        )
    return cells


def _with_opposed_slopes(rasch: CellModel, adequacy: Adequacy) -> CellModel | None:
    """Fit slopes of either sign, and keep them if they win by Schwarz's criterion."""
    with suppress(NotIdentifiedError, TooLargeError):
        cells = _best_with_slopes(rasch, adequacy)[0]
        penalty = len(cells.slopes) * np.log(rasch.study.sizes.sum()) / 2
        if cells.fit.llf - rasch.fit.llf > penalty:
            return cells
    return None


def _best_with_slopes(rasch: CellModel, adequacy: Adequacy) -> tuple[CellModel, str]:
    """Return the better of the models with and without guessing, and the end of the reason."""
    guessed = _guessable(rasch, adequacy)
    # Replicate weights cost several fits and have no part in the choice.
    models, slopes = replace(rasch.models, with_replicates=False), Slopes(guessed, adequacy.falling)
    reason, too_large = "", False
    try:
        cells = _fit_best_format(models, rasch, slopes)
    except TooLargeError:
        if not guessed.any():
            raise
        cells, too_large = None, True
    if guessed.any() and cells:
        cells, reason = _keep_or_drop_guessing(cells, rasch, adequacy.design_effect)
    elif guessed.any():
        cells = _fit_best_format(models, rasch, replace(slopes, guessed=np.zeros_like(guessed)))
        cause = "is past its size limit" if too_large else "has no finite fit"
        reason = f" and a model with guessing {cause}"
        if cells and too_large:
            warn(
                f"The 2PL model is used, as one with guessing {cause}. If items can be guessed, "
                "fair ones may be flagged: compare method='sibtest'."
            )
    if cells and rasch.study.design.replicates is not None:
        cells = attempt(replace(cells.models, with_replicates=True), type(rasch))
        cells = cells and cells.beside(rasch)
    if cells is None:
        raise NotIdentifiedError("No model with slopes has a finite fit.")
    return cells, reason


def _keep_or_drop_guessing(
    cells: CellModel, rasch: CellModel, design_effect: float
) -> tuple[CellModel, str]:
    """Keep guessing if it wins by Akaike's criterion, except on items that clearly have none."""
    models, slopes = cells.models, cells.models.slopes
    assert slopes is not None
    evidence = _guessing_evidence(cells, design_effect)
    penalty = evidence.n_parameters * design_effect
    if evidence.gain < _OVERWHELMING_GAIN * penalty + _OVERWHELMING_MARGIN * design_effect:
        without = _fit(models, rasch, replace(slopes, guessed=np.zeros_like(slopes.guessed)))
        if without and cells.fit.llf - without.fit.llf <= penalty:
            return without, " and guessing does not improve the fit"
        del without  # a large fit holds gigabytes
    if evidence.unguessed.any():
        fewer = replace(slopes, guessed=slopes.guessed & ~evidence.unguessed)
        near = cells.fit if fewer.guessed.any() else None
        cells = _fit(replace(models, near=near), rasch, fewer) or cells
    responses = rasch.study.responses
    plain = (responses.max_scores == 1) & (cells.curves[0].guessing == 0)
    exceptions = f", except on {listing(responses.items[plain])}" if plain.any() else ""
    return cells, f" and guessing improves the fit{exceptions}"


def _guessable(rasch: CellModel, adequacy: Adequacy) -> Bools:
    """Mark the right-or-wrong items that rise with ability, unless a marker has scored them."""
    responses = rasch.study.responses
    has_options = np.isfinite(option_counts(responses.n_options, responses.n_items))
    varied = ~np.isnan(rasch.limits).all(axis=0) | ~rasch.study.administered.any(axis=0)
    met = rasch.study.answered.any(axis=0)
    return (responses.max_scores == 1) & has_options & ~adequacy.falling & varied & met


def _fit_best_format(models: Models, rasch: CellModel, slopes: Slopes) -> CellModel | None:
    """Give ordered items the likelier of two models, which have equally many parameters."""
    formats = [False, True] if rasch.study.responses.max_scores.max() > 1 else [False]
    fits = [_fit(models, rasch, replace(slopes, graded=graded)) for graded in formats]
    return max(filter(None, fits), key=lambda cells: cells.fit.llf, default=None)


def _fit(models: Models, rasch: CellModel, slopes: Slopes) -> CellModel | None:
    """Fit with slopes, under priors if without them an item would lose its estimate."""
    for own in [slopes] if slopes.has_priors else [slopes, replace(slopes, steadied=True)]:
        cells = attempt(replace(models, slopes=own, nagq=None), type(rasch))
        if cells and cells.finite[rasch.finite].all():
            return cells.beside(rasch)
    return None


def _guessing_evidence(cells: CellModel, design_effect: float) -> _GuessingEvidence:
    fit, slopes = cells.fit, cells.models.slopes
    assert slopes is not None
    assert fit.problem.predictors is not None
    assert fit.problem.predictors.guessing is not None
    items = np.flatnonzero(slopes.guessed)
    rows = fit.problem.predictors.guessing.matrix[cells.item_types[items]]
    chances = rows @ fit.point
    variance, distance = _chance_errors(cells, items, rows, chances)
    priors = cells.models.priors.c
    assert priors is not None
    right, wrong = np.array([priors[item] for item in items]).T - 1
    # At the mode, the likelihood's gradient is minus the prior's.
    gradient = wrong / (1 - chances) - right / chances
    prior = right / chances**2 + wrong / (1 - chances) ** 2
    own_information = np.maximum(1 / variance - prior, 0)

    def gain_at(values: Floats) -> Floats:
        return gradient * (values - chances) - own_information * (values - chances) ** 2 / 2

    at_zero, at_usual = gain_at(np.zeros(len(items))), gain_at(right / (right + wrong))
    unguessed = np.zeros(len(slopes.guessed), dtype=bool)
    unguessed[items] = at_zero - at_usual > design_effect * np.log(len(slopes.guessed))
    unguessed[items] &= at_zero > 0
    gain = gradient @ chances + (distance - prior @ chances**2) / 2
    n_parameters = np.clip(1 - variance * prior, 0, 1).sum()
    return _GuessingEvidence(float(gain), float(n_parameters), unguessed)


def _chance_errors(
    cells: CellModel, items: Ints, rows: sparse.csr_array, chances: Floats
) -> tuple[Floats, float]:
    """Return the model's variances of the chances, and their squared distance from zero."""
    information, covariance = cells.fit.information, cells.fit.estimates.covariance
    if isinstance(information, StructuredInformation) and not cells.models.sampled:
        logits = variances(covariance, cells.logit_guessing_rows[items])
        # The distance is the least that moving the chances costs, when all else may follow.
        move = rows.T @ (chances / rows.power(2).sum(axis=1))
        gradient, others = information @ move, move == 0
        relief = gradient[others] @ information.among(others).solve(gradient[others])
        return logits * (chances * (1 - chances)) ** 2, float(move @ gradient - relief)
    ridged = np.asarray(information) + 1e-8 * np.eye(len(information))
    own = rows @ np.linalg.solve(ridged, rows.T.toarray())
    return np.diag(own), float(chances @ linalg.pinvh(own) @ chances)


def model_title(cells: CellModel) -> str:
    """Name the model, as in "3PL and graded response"."""
    ordered = cells.study.responses.max_scores > 1
    if not cells.has_slopes:
        return "Partial credit" if cells.fit.data.scale else "Rasch"
    binary = "3PL" if cells.curves[0].guessing.any() else "2PL"
    if not ordered.any():
        return binary
    stepped = "graded response" if cells.curves[0].graded else "generalized partial credit"
    return stepped.capitalize() if ordered.all() else f"{binary} and {stepped}"
