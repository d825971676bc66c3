"""`scree`: eigenvalues of the polychoric correlations, against those of independent items."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from eirm.arrays import Floats
from eirm.display import Section, Summarized, Summary
from eirm.factor import polychoric
from eirm.factor.estimates import PolychoricEstimates, estimate_polychorics
from eirm.factor.polychoric import ItemPairs
from eirm.factor.wlsmv import pair_matrix, starting_loadings
from eirm.immutable import protect_fields
from eirm.numerics.threads import single_thread
from eirm.responses import Responses
from eirm.simulation.checks import Seed, count, generator

_MOST_SHUFFLED = 20_000
_TOLERANCE = 1e-3  # on the last step; the error that it leaves is far smaller


@protect_fields
@dataclass(frozen=True, eq=False, repr=False)
class Scree(Summarized):
    """Eigenvalues with a parallel analysis.

    Attributes
    ----------
    table
        Indexed by factor, from 1: `eigenvalue`, its `proportion` of the total, and `random_mean`
        and `random_95`, the mean and 95th percentile for independent items.
    n_factors
        How many leading eigenvalues exceed `random_95`.
    replications
        The number of comparison data sets.
    notes
        Sentences that name what was left out or filled in.

    Examples
    --------
    >>> import eirm
    >>> exam = eirm.simulate(500, 10, seed=1)
    >>> table = eirm.scree(exam).table
    >>> (table["eigenvalue"] > table["random_95"]).head(2).tolist()
    [True, False]
    """

    table: pd.DataFrame
    n_factors: int
    replications: int
    notes: tuple[str, ...]

    def summary(self) -> Summary:
        """Return the number of factors and the leading eigenvalues.

        Returns
        -------
        Summary
            Prints as text, and shows as tables in a notebook.

        Examples
        --------
        >>> import eirm
        >>> exam = eirm.simulate(500, 10, seed=1)
        >>> print(eirm.scree(exam).summary())
        Eigenvalues of the polychoric correlations
        ...
        """
        line = (
            f"Leading eigenvalues above the 95th percentile of {self.replications:,} data sets "
            f"with independent items: {self.n_factors}"
        )
        leading = self.table.head(max(10, self.n_factors + 2))
        return Summary(
            "Eigenvalues of the polychoric correlations",
            (Section(lines=(line,), table=leading, notes=self.notes),),
        )


@single_thread()
def scree(responses: Responses, *, replications: int = 100, seed: Seed = 0) -> Scree:
    """Return the eigenvalues of the polychoric correlations, with a parallel analysis.

    The comparison data have the same score distributions and missing responses, and independent
    items. A pair of items without a correlation gets the one that a single factor implies, in the
    comparison data too.

    Parameters
    ----------
    responses
        Dichotomous or polytomous, with or without missing responses.
    replications
        The number of comparison data sets, 20 or more.
    seed
        For the comparison data; None gives new ones each time.

    Returns
    -------
    Scree
        The eigenvalues, and the number that exceed those of independent items.

    References
    ----------
    Horn, J. L. (1965). A rationale and test for the number of factors in factor analysis.
    *Psychometrika* 30, 179-185.

    Examples
    --------
    >>> import eirm
    >>> eirm.scree(eirm.simulate(1000, 10, seed=1)).n_factors
    1
    """
    replications = count("replications", replications, least=20)
    polychorics = estimate_polychorics(responses)
    n_items = len(polychorics.codes)
    observed = _eigenvalues(polychorics.pairs, polychorics.rho, n_items)
    draws = _independent_tables(polychorics, replications, generator(seed))
    random = np.array(
        [
            _eigenvalues(p, polychoric.correlations(p, polychorics.thresholds, _TOLERANCE), n_items)
            for p in draws
        ]
    )
    table = pd.DataFrame(
        {
            "eigenvalue": observed,
            "proportion": observed / n_items,
            "random_mean": random.mean(axis=0),
            "random_95": np.quantile(random, 0.95, axis=0),
        },
        index=pd.RangeIndex(1, n_items + 1, name="factor"),
    )
    notes = polychorics.notes()
    n_pairs = len(polychorics.pair_table)
    if filled := n_pairs - len(polychorics.rho):
        notes += (
            f"{filled:,} of {n_pairs:,} correlations are filled in from one factor. "
            "Further factors can show only in the others.",
        )
    n_factors = int(np.cumprod(observed > table["random_95"].to_numpy()).sum())
    return Scree(table, n_factors, replications, notes)


def _eigenvalues(pairs: ItemPairs, rho: Floats, n_items: int) -> Floats:
    known = pair_matrix(pairs, np.isfinite(rho) * pairs.sizes(), n_items)
    matrix = pair_matrix(pairs, np.nan_to_num(rho), n_items)
    if np.count_nonzero(known) < n_items * (n_items - 1):
        loadings = starting_loadings(matrix, known)
        matrix = np.where(known > 0, matrix, np.outer(loadings, loadings))
    np.fill_diagonal(matrix, 1.0)
    return np.linalg.eigvalsh(matrix)[::-1]


def _independent_tables(
    polychorics: PolychoricEstimates, n_draws: int, rng: np.random.Generator
) -> Iterator[ItemPairs]:
    """Shuffle each item's responses among those who answered it, and tabulate the known pairs.

    With many persons the pairs' tables are all but independent of each other, so they are drawn
    directly, at a cost that no longer grows with the sample.
    """
    pairs, n_categories = polychorics.pairs, polychorics.counts.shape[1]
    if polychorics.codes.shape[1] > _MOST_SHUFFLED:
        shares = polychorics.counts / polychorics.counts.sum(axis=1, keepdims=True)
        joint = shares[pairs.first, :, None] * shares[pairs.second, None]
        for _ in range(n_draws):
            tables = rng.multinomial(pairs.sizes().astype(int), joint.reshape(len(joint), -1))
            drawn = ItemPairs(pairs.first, pairs.second, tables.reshape(joint.shape).astype(float))
            yield drawn.select(drawn.informative())
        return
    codes = polychorics.codes.copy()
    answered = [np.flatnonzero(row >= 0) for row in codes]
    known = polychorics.pair_table["correlation"].notna().to_numpy()
    # Rotating one shuffle by a random amount is as random for each data set, and far quicker.
    shuffled = [rng.permutation(np.sort(row[row >= 0])) for row in codes]
    for _ in range(n_draws):
        for row, persons, values in zip(codes, answered, shuffled, strict=True):
            shift = rng.integers(len(values))
            row[persons] = np.concatenate([values[shift:], values[:shift]])
        drawn = polychoric.cross_tabulate(codes, n_categories).select(known)
        yield drawn.select(drawn.informative())
