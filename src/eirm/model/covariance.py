"""The covariance of one grouping factor's random effects, in the parameters it can identify."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import sparse

from eirm.arrays import Bools, Floats, Ints
from eirm.errors import NotIdentifiedError, TooLargeError, listing
from eirm.formula.design import Grouping
from eirm.numerics.rank import independent_columns

MOST_EFFECTS = 60
#: The most effects if each level has only one of them, as with a variance for each group.
MOST_VARIANCES = 200
#: Past this SD every response is certain, whatever the integrator reports.
INFINITE_SD = 30.0
#: Up to this many effects, dense products of their covariates are the quicker.
_FEW_EFFECTS = 4
_FIRST_ROWS = 5_000


@dataclass(frozen=True, eq=False)
class Covariance:
    """Effects ``b = Lambda u`` with ``u`` standard normal, so their covariance is Lambda Lambda'.

    Lambda starts as a block-diagonal lower triangle. Entries that the design cannot identify are
    fixed at zero, and latent dimensions that never meet in one level share a column: variances
    that differ by group need one dimension, however many groups there are.

    Attributes
    ----------
    shape
        Effects and latent dimensions.
    rows, columns : (parameters,)
        The free entries of Lambda. Their signs are free too, so zero is an inner point.
    modelled, identified : (effects, effects)
        The covariances that the formula asks for, and those of them that the design determines.
    """

    shape: tuple[int, int]
    rows: Ints
    columns: Ints
    modelled: Bools
    identified: Bools

    @classmethod
    def of(cls, grouping: Grouping, row_type: Ints) -> Self:
        """Find the free entries from the covariates that each level of `grouping` meets."""
        z = grouping.matrix
        effects = z.shape[1]
        if effects > MOST_EFFECTS and not _are_group_variances(grouping, row_type):
            raise TooLargeError(
                f"{grouping.name!r} has {effects} random effects and the limit is {MOST_EFFECTS}. "
                "Use fewer slopes, or nest them as intercepts, as in (1|id:item)."
            )
        block = np.repeat(np.arange(len(grouping.blocks)), grouping.blocks)
        modelled = block == block[:, None]
        if effects == 1:
            free = np.flatnonzero(z.any(axis=0))
            return cls((1, 1), free, free, modelled, modelled & z.any())
        if min(len(z), len(row_type)) > 2 * _FIRST_ROWS:
            # More rows can only determine more, and the first ones mostly determine everything.
            some = replace(
                grouping.for_types(row_type[:_FIRST_ROWS]), index=grouping.index[:_FIRST_ROWS]
            )
            first = cls.of(some, np.arange(_FIRST_ROWS))
            if first.shape[1] == effects and (first.identified == modelled).all():
                return first
        meets = incidence(grouping, row_type).tocsr()
        overlap = _overlap(z, meets)
        is_met = z != 0
        density = np.array([np.count_nonzero(column) for column in is_met.T]) / len(z)
        rows, columns = _free_entries(overlap, block, density)
        shared = _share_dimensions(meets @ is_met > 0, rows, columns)
        shape = (effects, int(shared.max(initial=0)) + 1)
        return cls(shape, rows, shared, modelled, _identified(overlap, modelled))

    @property
    def size(self) -> int:
        """The number of parameters."""
        return len(self.rows)

    def factor(self, theta: Floats) -> Floats:
        """Return Lambda (effects, dimensions)."""
        factor = np.zeros(self.shape)
        factor[self.rows, self.columns] = theta
        return factor

    @property
    def pivots(self) -> Bools:
        """Which parameters are the last of their row; the covariance is singular if one is 0."""
        same_row = self.rows == self.rows[:, None]
        return ~np.triu(same_row, 1).any(axis=1)


#: Stands in where a model has no random term.
NO_EFFECTS = Covariance((1, 1), *np.zeros((2, 0), dtype=int), *np.zeros((2, 1, 1), dtype=bool))


def incidence(grouping: Grouping, row_type: Ints) -> sparse.coo_array:
    """Count the rows of each level (levels, rows of ``grouping.matrix``)."""
    shape = len(grouping.levels), len(grouping.matrix)
    rows = (row_type + np.arange(0, shape[1], shape[1] // grouping.steps)[:, None]).ravel()
    return sparse.coo_array((np.ones(len(rows)), (grouping.step_levels.ravel(), rows)), shape)


def _are_group_variances(grouping: Grouping, row_type: Ints) -> bool:
    """Tell whether the effects are uncorrelated, and no level meets two of them."""
    z = grouping.matrix
    if z.shape[1] > MOST_VARIANCES or max(grouping.blocks) > 1:
        return False
    met = incidence(grouping, row_type).tocsr() @ sparse.csr_array(z != 0)
    return bool(np.diff(met.indptr).max() <= 1)


def _overlap(z: Floats, meets: sparse.csr_array) -> sparse.csr_array:
    """Return K with vec(D)' K vec(E) = the sum over levels of <Z D Z', Z E Z'>.

    A change D in the covariance leaves every level's predictors as they were only if K D = 0.
    """
    effects = z.shape[1]
    if effects <= _FEW_EFFECTS:
        columns = [sparse.csr_array(meets @ (z * z[:, [j]])) for j in range(effects)]
    else:
        entries, by_row = sparse.csr_array(z), sparse.csr_array(meets.T)
        columns = [
            sparse.csr_array(by_row[rows].T @ (entries[rows] * z[rows, j, None]))
            for j, rows in enumerate(map(np.flatnonzero, z.T))
        ]
    grams = sparse.hstack(columns, format="csr")
    moments = (grams.T @ grams).tocoo()
    (a, b), (c, d) = np.divmod(moments.row, effects), np.divmod(moments.col, effects)
    return sparse.csr_array((moments.data, (a * effects + c, b * effects + d)), moments.shape)


def _changes(overlap: sparse.csr_array, rows: Ints, others: Floats) -> Floats:
    """Return the Gram matrix of the symmetric changes e_row other' + other e_row'."""
    half = np.eye(others.shape[1])[rows, :, None] * others[:, None, :]
    changes = sparse.csr_array((half + half.transpose(0, 2, 1)).reshape(len(rows), -1))
    return (changes @ overlap @ changes.T).toarray()


def _free_entries(overlap: sparse.csr_array, block: Ints, density: Floats) -> tuple[Ints, Ints]:
    """Keep each entry of Lambda that changes something the earlier entries cannot.

    Going down the columns, sparse blocks first, drops the entries whose loss excludes no model:
    of ``(1|id) + (0 + group|id)`` it is the common variance that goes.
    """
    pattern = np.tril(block == block[:, None])
    columns, rows = np.nonzero(pattern.T)
    block_density = np.bincount(block, density) / np.bincount(block)
    order = np.argsort(block_density[block[columns]], kind="stable")
    rows, columns = rows[order], columns[order]
    generic = np.random.default_rng(0).uniform(0.1, 0.5, pattern.shape) + np.eye(len(block))
    kept, _ = independent_columns(_changes(overlap, rows, (generic * pattern).T[columns]))
    order = np.lexsort((rows[kept], columns[kept]))
    return rows[kept][order], columns[kept][order]


def _share_dimensions(active: Bools, rows: Ints, columns: Ints) -> Ints:
    """Renumber Lambda's columns, merging those that no level uses together."""
    users: list[Bools] = []
    shared = np.zeros_like(columns)
    for column in np.unique(columns):
        levels = active[:, rows[columns == column]].any(axis=1)
        place = next((k for k, used in enumerate(users) if not (used & levels).any()), len(users))
        if place == len(users):
            users.append(np.zeros_like(levels))
        users[place] |= levels
        shared[columns == column] = place
    return shared


def _identified(overlap: sparse.csr_array, modelled: Bools) -> Bools:
    rows, columns = np.nonzero(np.tril(modelled))
    _, null = independent_columns(_changes(overlap, rows, np.eye(len(modelled))[columns]))
    identified = np.zeros_like(modelled)
    identified[rows, columns] = identified[columns, rows] = ~null.any(axis=1)
    return identified


def split(theta: Floats, covariances: tuple[Covariance, ...]) -> list[Floats]:
    """Cut the covariance parameters of a model into those of each grouping factor."""
    return np.split(theta, np.cumsum([covariance.size for covariance in covariances])[:-1])


def check_bounded(grouping: Grouping, factor: Floats) -> None:
    """Raise an error if a variance has diverged.

    `factor` is Lambda (effects, dimensions) for covariates of unit size. The coefficients grow
    with such a variance, although no response is perfectly predicted by them.
    """
    unbounded = np.linalg.norm(factor, axis=1) > INFINITE_SD
    if not unbounded.any():
        return
    name = grouping.name
    if len(grouping.columns) == 1:
        raise NotIdentifiedError(
            f"The variance of {name!r} grows without bound: the responses are ordered almost "
            "perfectly by score, or nearly all scores are perfect or zero. Add persons or items."
        )
    raise NotIdentifiedError(
        f"The variance of {listing(np.array(grouping.columns)[unbounded])} over {name!r} grows "
        f"without bound: where it applies, nearly every level of {name!r} is all right or all "
        f"wrong. Fit fewer random effects, such as (1|{name}), or let small groups share a "
        "variance."
    )
