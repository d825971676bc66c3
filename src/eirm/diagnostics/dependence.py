"""`q3`: which items correlate more than the model explains?"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse, special

from eirm.arrays import Bools, Floats
from eirm.diagnostics.curves import TabulatedCurves, tabulate
from eirm.diagnostics.posterior_sums import expected_scores, posteriors_of
from eirm.diagnostics.residuals import residuals
from eirm.display import Section, Summarized, Summary
from eirm.errors import NotIdentifiedError, explaining_lack_of_memory
from eirm.factor.polychoric import FEWEST_PERSONS
from eirm.immutable import protect_fields
from eirm.inference.measurement import ItemModel, Measurement, ResponsePosteriors
from eirm.inference.multiplicity import adjusted
from eirm.numerics.threads import single_thread

_NOTABLE = 0.2


@protect_fields
@dataclass(frozen=True, eq=False, repr=False)
class LocalDependence(Summarized):
    """Correlations between items' residuals.

    Attributes
    ----------
    matrix
        Q3, items by items. NaN on the diagonal and where it cannot be estimated.
    table
        A row per pair that has a Q3, the highest first: `first`, `second`, `n`, `q3`, `adjusted`
        (less the mean), and `dependent`: adjusted above 0.2, and by more than sampling explains.
    mean
        The mean Q3. It is negative where abilities are estimated from the same responses.

    Examples
    --------
    >>> import eirm
    >>> model = eirm.fit_irt(eirm.simulate(500, 10, seed=1), "1pl")
    >>> result = eirm.q3(model)
    >>> result.matrix.shape, len(result.table), result.mean < 0
    ((10, 10), 45, True)
    """

    matrix: pd.DataFrame
    table: pd.DataFrame
    mean: float

    def summary(self) -> Summary:
        """Return the count of dependent pairs and the highest correlations.

        Returns
        -------
        Summary
            Prints as text, and shows as tables in a notebook.

        Examples
        --------
        >>> import eirm
        >>> model = eirm.fit_irt(eirm.simulate(500, 10, seed=1), "1pl")
        >>> print(eirm.q3(model).summary())
        Local dependence (Q3)
        ...
        """
        flagged, n_pairs = int(self.table["dependent"].sum()), len(self.table)
        line = f"{flagged:,} of {n_pairs:,} pairs are dependent. The mean Q3 is {self.mean:.4f}."
        absent = len(self.matrix) * (len(self.matrix) - 1) // 2 - n_pairs
        note = (
            f"Pairs without a Q3, for a constant item or fewer than {FEWEST_PERSONS} persons who "
            f"answered both: {absent:,}."
        )
        highest = self.table.head(min(max(10, flagged), 50)).set_index(["first", "second"])
        section = Section(lines=(line,), table=highest, notes=(note,) if absent else ())
        return Summary("Local dependence (Q3)", (section,))


@explaining_lack_of_memory()
@single_thread()
def q3(model: ItemModel | Measurement) -> LocalDependence:
    """Correlate the residuals of each pair of items, over the persons who answered both.

    A residual is the score less its expectation at the person's weighted likelihood estimate.
    With facets, testlets or several abilities, the residuals' products are averaged over each
    person's posterior instead, and several ratings of one item count by their mean.

    Parameters
    ----------
    model
        A result of `fit` or `fit_irt`. Its sampling weights are used.

    Returns
    -------
    LocalDependence
        The correlations, as a matrix and by pair.

    References
    ----------
    Yen, W. M. (1984). Effects of local item dependence on the fit and equating performance of
    the three-parameter logistic model. *Applied Psychological Measurement* 8, 125-145.

    Examples
    --------
    >>> from eirm import fit_irt, simulate
    >>> model = fit_irt(simulate(1000, 10, seed=1), "2pl")
    >>> int(q3(model).table["dependent"].sum())
    0
    """
    if (posteriors := posteriors_of(model)) is not None:
        items, blocks = posteriors.items.index, _over_posteriors(posteriors)
    else:
        curves = tabulate(model)
        items, blocks = curves.measurement.items.rename("item"), _at_estimates(curves)
    matrix, n = _residual_correlations(blocks, len(items))
    first, second = np.nonzero(np.triu(np.isfinite(matrix)))
    if not first.size:
        raise NotIdentifiedError(
            f"Q3 needs two items that vary among {FEWEST_PERSONS} or more persons who took both."
        )
    values, n = matrix[first, second], n[first, second]
    mean = float(values.mean())
    fisher = np.arctanh(np.clip(np.append(values, mean), -1 + 1e-12, 1 - 1e-12))
    names = items.to_flat_index()
    table = pd.DataFrame({"first": names[first], "second": names[second], "n": n.astype(int)})
    table = table.assign(q3=values, adjusted=values - mean)
    # Each pair has a bias of its own, so this only screens out what few persons could show.
    pvalue = special.ndtr((fisher[-1] - fisher[:-1]) * np.sqrt(n - 3))
    table["dependent"] = (table["adjusted"] > _NOTABLE) & (adjusted(pvalue) < 0.05)
    table = table.sort_values("q3", ascending=False, kind="stable", ignore_index=True)
    return LocalDependence(pd.DataFrame(matrix, items, items), table, mean)


class _Residuals(NamedTuple):
    """Some persons' residuals, which are 0 without a response.

    Attributes
    ----------
    weights : (persons,)
    answered : (persons, items)
    raw : (nodes, persons, items)
    mass : (nodes, persons)
    """

    weights: Floats
    answered: Bools
    raw: Floats
    mass: Floats


def _at_estimates(curves: TabulatedCurves) -> Iterator[_Residuals]:
    for block in residuals(curves, curves.abilities("wle"), by_item=True):
        weights = curves.weights[block.persons]
        yield _Residuals(weights, block.answered, block.raw[None], np.ones((1, len(weights))))


def _over_posteriors(posteriors: ResponsePosteriors) -> Iterator[_Residuals]:
    n_items = len(posteriors.items)
    for nodes in posteriors.nodes():
        persons, first, person = np.unique(nodes.person, return_index=True, return_inverse=True)
        place = person * n_items + posteriors.cell_item[posteriors.cell[nodes.rows]]
        # As in `tabulate`, a response that is certain counts as none.
        varies = np.flatnonzero(nodes.probabilities.max(axis=0).min(axis=0) < 1 - 1e-6)
        counts = np.bincount(place[varies], minlength=len(persons) * n_items)
        entries = 1 / counts[place[varies]], (varies, place[varies])
        means = sparse.csr_array(entries, (len(place), len(counts)))
        raw = ((nodes.score - expected_scores(nodes)) @ means).reshape(-1, len(persons), n_items)
        weights = (
            np.ones(len(persons)) if posteriors.weights is None else posteriors.weights[persons]
        )
        yield _Residuals(weights, counts.reshape(-1, n_items) > 0, raw, nodes.mass[:, first])


def _residual_correlations(blocks: Iterable[_Residuals], n_items: int) -> tuple[Floats, Floats]:
    """Return the correlations and the effective numbers of persons, both (items, items)."""
    # Entry (i, j) of each is a weighted sum over the persons who answered both i and j.
    products, size, squared_weights, sums, squares = np.zeros((5, n_items, n_items))
    for block in blocks:
        weights, raw, answered = block.weights[:, None], block.raw, block.answered.astype(float)
        weighted = (block.mass * block.weights)[..., None] * raw
        products += weighted.reshape(-1, n_items).T @ raw.reshape(-1, n_items)
        size += (weights * answered).T @ answered
        squared_weights += (weights**2 * answered).T @ answered
        sums += weighted.sum(axis=0).T @ answered
        squares += (weighted * raw).sum(axis=0).T @ answered
    n = np.rint(size**2 / np.where(size > 0, squared_weights, 1))
    size = np.where(n >= FEWEST_PERSONS, size, np.nan)
    spread = squares - sums**2 / size
    spread[spread < 1e-12 * size] = np.nan
    matrix = (products - sums * sums.T / size) / np.sqrt(spread * spread.T)
    np.fill_diagonal(matrix, np.nan)
    return matrix, n
