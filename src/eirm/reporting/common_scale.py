"""Scores on one scale for persons who took different items.

A share of right answers depends on which items a person got. So a Rasch model (partial credit, for
ordered scores) is fitted, and each person's points are completed by what it predicts for the items
that they did not take. With no response missing, this would be the raw score.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import optimize, special

import eirm
from eirm.arrays import Bools, Floats
from eirm.diagnostics.empirical_curves import ability_nodes, posterior_blocks
from eirm.differential.results.consequences import consequence_table, scored_weights
from eirm.differential.study import Study
from eirm.errors import DataError, NotIdentifiedError, collect_warnings
from eirm.inference.measurement import Measurement
from eirm.numerics.cells import SparseCells, item_sums
from eirm.numerics.threads import single_thread
from eirm.reporting.privacy import GROUP
from eirm.responses import Responses

# A known total gets this SD, in points: too small to move it past a pass mark, and enough to let
# the persons who are tied at an equated mark share the last places.
_LEAST_SD = 0.05
_ROUNDING = 1e-9


@dataclass(frozen=True, eq=False)
class CompletedScores:
    """What every person would have scored on all the items.

    Attributes
    ----------
    total, total_variance : (persons,)
        The posterior mean and variance of the points.
    points
        The most points.
    ability, ability_variance : (persons,)
        The posterior mean and variance of ability.
    tailoring
        The share of the variance of ability that lies between the items' takers: near zero for
        booklets, and high if persons got items to suit them.
    reversal
        By item, the log-likelihood that is gained by letting its curve fall with ability. Unlike a
        correlation with the total, it holds when earlier answers decide which items are given.
        Empty if items were dropped.
    """

    total: Floats
    total_variance: Floats
    points: int
    ability: Floats
    ability_variance: Floats
    tailoring: float
    reversal: pd.Series

    def reliability(self, persons: Bools) -> float:
        """Return the share of the variance of ability that its estimates hold, among `persons`."""
        explained = self.ability[persons].var()
        return float(explained / (explained + self.ability_variance[persons].mean()))

    def chance_above(self, mark: float) -> Floats:
        """Return each person's chance of more points than `mark`, by a normal approximation."""
        return special.ndtr((self.total - mark) / np.fmax(np.sqrt(self.total_variance), _LEAST_SD))

    def chance_to_pass(self, share: float) -> Floats:
        """Return each person's chance of at least that `share` of the points."""
        return self.chance_above(np.ceil(share * self.points - _ROUNDING) - 0.5)


def took_different_items(study: Study) -> bool:
    """Tell whether an item was scored for some persons and not for others."""
    takers = study.answered.sum(axis=0)
    return bool(((takers > 0) & (takers < len(study.group))).any())


@single_thread()
def complete_scores(
    study: Study, flagged: pd.DataFrame, dropped: Bools | None = None
) -> CompletedScores:
    """Fit the model without the `dropped` items (items,), and complete each person's score.

    `flagged` has the ``item``, ``focal`` group and ``estimate`` of each flag.
    """
    kept = study.answered.sum(axis=0) > 0
    if dropped is not None:
        kept &= ~dropped
    answered = study.answered[:, kept] > 0
    if not (answered & answered[0]).any(axis=1).all():
        raise DataError("A group shares no item with the reference group, so they share no scale.")
    model = _fit(study, kept, flagged)
    nodes = ability_nodes(model)
    probabilities = _score_probabilities(model, nodes)
    points = np.arange(probabilities.shape[2])
    item_mean = points @ probabilities
    item_variance = points**2 @ probabilities - item_mean**2
    # Persons with no response left are not in the model, and keep NaN.
    moments = np.full((4, len(study.group)), np.nan)
    rows = model.persons.astype(int).to_numpy()
    for persons, posterior in posterior_blocks(model, nodes, probabilities):
        scores, curves = model.stored_scores.take(persons, axis=0), model.group[persons[0]]
        given = scores >= 0
        mean, variance = (
            own.sum(axis=0) - given @ own for own in (item_mean[curves], item_variance[curves])
        )
        predicted, predicted_variance = _moments(mean, posterior)
        predicted_variance += (posterior * np.maximum(variance, 0)).sum(axis=1)
        total = np.maximum(scores, 0).sum(axis=1) + predicted
        moments[:, rows[persons]] = total, predicted_variance, *_moments(nodes, posterior)
    total, total_variance, ability, ability_variance = moments
    taken = model.stored_scores >= 0
    takers_ability = item_sums(ability[rows], taken) / taken.sum(axis=0)
    between = np.cov(takers_ability, aweights=taken.sum(axis=0), ddof=0)
    tailoring = float(between / (np.nanvar(ability) + np.nanmean(ability_variance)))
    reversal = pd.Series(dtype=float)
    if dropped is None:
        reversal = _reversal(model, nodes, probabilities, takers_ability)
    most = int(study.responses.max_scores[kept].sum())
    return CompletedScores(
        total, total_variance, most, ability, ability_variance, tailoring, reversal
    )


def scale_consequences(
    study: Study, before: CompletedScores, after: CompletedScores, pass_share: float | None
) -> pd.DataFrame:
    """Return the table of `DIFResult.consequences`, from completed scores."""
    scored = np.isfinite(after.total)
    shares = np.array([own.total[scored] / own.points for own in (before, after)])
    variances = np.array([own.total_variance[scored] / own.points**2 for own in (before, after)])
    passing = []
    if pass_share is not None:
        at_first, weights = before.chance_to_pass(pass_share), scored_weights(study, scored)

        def surplus(mark: float) -> float:
            return float(weights @ (after.chance_above(mark) - at_first)[scored])

        equated_mark = optimize.brentq(surplus, -10 * after.points, 11 * after.points)
        passing = [at_first, after.chance_to_pass(pass_share), after.chance_above(equated_mark)]
    return consequence_table(study, scored, shares, variances, [own[scored] for own in passing])


def _fit(study: Study, kept: Bools, flagged: pd.DataFrame) -> Measurement:
    """Fit a mean ability for each group, and shared item parameters but for the flags.

    A flagged item that was held equal would distort the link between the forms that hold it.
    """
    items = study.responses.items[kept]
    responses: Responses = study.responses.select(items=items)
    ordered = responses.max_scores.max() > 1
    terms = ["item:step" if ordered else "item", GROUP]
    flagged = flagged[flagged["item"].isin(items)]
    favoured = flagged.groupby(["item", flagged["estimate"] > 0])["focal"].agg(frozenset)
    # One term serves all the items that are flagged for the same groups.
    for k, groups in enumerate(favoured.unique()):
        chosen = items.isin(favoured.index[favoured == groups].get_level_values("item"))
        members = study.groups.isin(groups)[study.group].astype(np.int8)
        flags = pd.Categorical(np.where(chosen, np.cumsum(chosen), 0), range(chosen.sum() + 1))
        responses = responses.with_properties({f"_among{k}": members}, {f"_flag{k}": flags})
        terms += [f"_among{k}", f"_among{k}:_flag{k}"]
    # What the data do not allow is already reported by the tests for DIF.
    with collect_warnings():
        model = eirm.fit(
            f"response ~ 0 + {' + '.join(terms)} + (1|person)",
            responses,
            family="adjacent" if ordered else "binomial",
            person_weights=study.person_weights,
        )
    if not model.converged:
        raise NotIdentifiedError("No model could be fitted to put the scores on one scale.")
    return model.measurement()


def _score_probabilities(model: Measurement, nodes: Floats) -> Floats:
    """Return (groups, items, scores, nodes), also for the items that a group never took."""
    probabilities = np.array(model.probabilities(nodes))
    # The reference group comes first, so its curve is the one that others borrow if it has one.
    for curves in probabilities:
        np.copyto(probabilities, curves.copy(), where=np.isnan(probabilities))
    if np.isnan(probabilities).any():
        raise NotIdentifiedError("The data do not place all the items on one scale.")
    return probabilities


def _moments(values: Floats, posterior: Floats) -> tuple[Floats, Floats]:
    mean = (posterior * values).sum(axis=1)
    return mean, (posterior * (values - mean[:, None]) ** 2).sum(axis=1)


def _reversal(
    model: Measurement, nodes: Floats, probabilities: Floats, centres: Floats
) -> pd.Series:
    """Mirror each item's curves about the mean ability of its takers, and compare likelihoods.

    For one person, the likelihood ratio is the posterior mean of mirrored over fitted probability.
    """
    curves = np.fmax(probabilities, 1e-12)
    ratios = np.empty_like(curves)
    for index in np.ndindex(curves.shape[:3]):
        mirrored = np.interp(2 * centres[index[1]] - nodes, nodes, curves[index])
        ratios[index] = mirrored / curves[index]
    gain = np.zeros(len(model.items))
    for persons, posterior in posterior_blocks(model, nodes, probabilities):
        scores = model.stored_scores.take(persons, axis=0)
        for score in range(curves.shape[2]):
            own, given = ratios[model.group[persons[0]], :, score], scores == score
            if isinstance(given, SparseCells):
                person, item = given.nonzero()
                log_ratios = np.log(np.einsum("rq,rq->r", posterior[person], own[item]))
                gain += np.bincount(item, log_ratios, len(gain))
            else:
                gain += (np.log(posterior @ own.T) * given).sum(axis=0)
    return pd.Series(gain, model.items)
