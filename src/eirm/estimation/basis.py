"""The well-scaled, independent columns that a fit works in, and the way back to the user's."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import sparse

from eirm.arrays import Bools, Floats, Ints, Matrix, sum_by
from eirm.formula.design import Design, Grouping, Part
from eirm.model.sample import Sample, compact_gram
from eirm.numerics.long_rows import by_rows, sum_rows
from eirm.numerics.rank import independent_columns

#: A column is centred when its mean size is this many times the spread of its sizes.
_FAR = 2.0


@dataclass(frozen=True, eq=False)
class Basis:
    """Working coefficients g in terms of the formula's: beta = `transform` g.

    Attributes
    ----------
    transform : (columns, working columns)
    aliased : (columns,)
        The columns that earlier ones span. Their coefficients are zero.
    null : (columns, aliased columns)
        The changes in beta that move no predictor.
    gram : (working columns, working columns)
        Over the observed rows.
    effects
        For each grouping factor, the matrix that turns its working effects into the formula's.
    """

    transform: sparse.csr_array
    aliased: Bools
    null: Floats
    gram: Matrix
    effects: tuple[Floats, ...]


def rescale(sample: Sample, uncentred: Collection[str] = ()) -> tuple[Sample, Basis]:
    """Centre and scale the columns, and drop aliased ones from left to right as lme4 does.

    The effects of the grouping factors in `uncentred` are only scaled.
    """
    design, present = sample.design, sample.present
    sizes = _Sizes.of(design.types.matrix, design.persons.matrix)
    transform = sparse.eye_array(len(sizes.far), format="csr")
    if sizes.far.any():
        design, transform = _centre(design, sizes.mean * sizes.far, present)
        sizes = _Sizes.of(design.types.matrix, design.persons.matrix)
    scale = np.where(sizes.root_mean_square > 0, sizes.root_mean_square, 1)
    design = _with_entries(design, lambda entries, columns: entries / scale.take(columns))
    transform.data = transform.data / scale[transform.indices]
    whole = compact_gram(design, present)
    kept, null = independent_columns(whole)
    null = transform @ null
    if not kept.all():
        design, transform = keep_columns(design, kept), transform[:, kept]
        whole = whole[np.ix_(kept, kept)]
        if transform[~kept].nnz:  # centring drew on a column that is now dropped
            back = np.linalg.lstsq(null[~kept], transform[~kept].toarray())[0]
            transform = sparse.csr_array(transform - null @ back)
    working, effects = working_effects(replace(sample, design=design), uncentred)
    return working, Basis(transform, ~kept, null, whole, effects)


def working_effects(
    sample: Sample, uncentred: Collection[str]
) -> tuple[Sample, tuple[Floats, ...]]:
    """Return the sample with scaled random-effect covariates, and each factor's way back."""
    design = sample.design
    effects = tuple(_effect_transform(g, g.name not in uncentred) for g in design.groupings)
    groupings = tuple(
        replace(grouping, matrix=grouping.matrix @ change)
        for grouping, change in zip(design.groupings, effects, strict=True)
    )
    return replace(sample, design=replace(design, groupings=groupings)), effects


def far_from_zero(matrix: sparse.csr_array) -> Bools:
    """Mark the columns whose entries vary little beside their size."""
    return _Sizes.of(matrix).far


class _Sizes(NamedTuple):
    """The sizes of each column's nonzero entries. They are `far` if they vary just a little."""

    mean: Floats
    root_mean_square: Floats
    far: Bools

    @classmethod
    def of(cls, *matrices: sparse.csr_array) -> "_Sizes":
        count, total, squares = _sums(matrices, lambda sizes, _: (None, sizes, sizes**2))
        count = np.maximum(count, 1)
        mean, mean_square = total / count, squares / count
        # Most columns are an indicator's, or too spread out to need a second look.
        far = (mean**2 > _FAR**2 * (mean_square - mean**2)) & ((mean != 1) | (mean_square != 1))
        if far.any():
            deviations = _sums(matrices, lambda sizes, at: ((sizes - mean[at]) ** 2,))[0]
            spread = np.sqrt(deviations / count)
            far &= (mean > _FAR * spread) & (spread > 1e-12 * mean)
        return cls(mean, np.sqrt(mean_square), far)


def _sums(
    matrices: Sequence[sparse.csr_array], terms: Callable[[Floats, Ints], Sequence[Floats | None]]
) -> Floats:
    """Sum, by column, some `terms` of the nonzero entries' sizes and columns. None counts them."""

    def of_entries(matrix: sparse.csr_array, some: slice) -> Floats:
        sizes, columns = np.abs(matrix.data[some]), matrix.indices[some].astype(np.intp)
        if not sizes.all():
            sizes, columns = sizes[sizes != 0], columns[sizes != 0]
        return np.array([sum_by(columns, own, matrix.shape[1]) for own in terms(sizes, columns)])

    return np.sum([sum_rows(partial(of_entries, m), m.nnz, m.shape[1]) for m in matrices], axis=0)


def keep_columns(design: Design, kept: Bools) -> Design:
    """Return `design` with only these fixed columns."""
    types, persons = (replace(p, matrix=p.matrix[:, kept]) for p in (design.types, design.persons))
    return replace(design, types=types, persons=persons)


def _with_entries(design: Design, change: Callable[[Floats, Ints], Floats]) -> Design:
    """Return `design` with each stored entry changed, given its value and its column."""

    def changed(part: Part) -> Part:
        x = part.matrix
        entries = by_rows(lambda some: change(x.data[some], x.indices[some]), x.nnz)
        return replace(part, matrix=sparse.csr_array((entries, x.indices, x.indptr), x.shape))

    return replace(design, types=changed(design.types), persons=changed(design.persons))


def _centre(design: Design, mean: Floats, present: Bools) -> tuple[Design, sparse.csr_array]:
    """Take the `mean` size out of each column that has one, where the model allows.

    It does if the column's signs (ones for a main effect, an indicator or a contrast for an
    interaction) are spanned by the other columns. The matrix stays as sparse as it was.
    Returns the new design, and the way back to the old coefficients.
    """
    far = mean > 0
    transform, order = sparse.eye_array(len(far), format="csr"), np.argsort(far, kind="stable")
    signs = _with_entries(design, lambda x, columns: np.where(far[columns], np.sign(x), x))
    with_signs = compact_gram(signs, present)
    kept, null = independent_columns(with_signs[np.ix_(order, order)])
    null[~kept] = 0
    row, column = np.nonzero(null)
    places = order[row], order[~kept][column]
    spans = sparse.csr_array((-null[row, column], places), transform.shape)
    shift = np.where(far & (~far @ abs(spans) > 0) & (far @ abs(spans) == 0), mean, 0)
    centred = _with_entries(design, lambda x, columns: x - shift[columns] * np.sign(x))
    return centred, sparse.csr_array(transform - spans * shift)


def _effect_transform(grouping: Grouping, centred: bool) -> Floats:
    """Scale the random-effect covariates, centring far ones that correlate with an intercept."""
    z = np.asfortranarray(grouping.matrix)  # sums down its few columns are then far quicker
    change = np.eye(z.shape[1])
    for first, size in zip(np.cumsum((0, *grouping.blocks)), grouping.blocks, strict=False):
        if centred and size > 1 and (z[:, first] == 1).all():
            slopes = slice(first + 1, first + size)
            mean, spread = z[:, slopes].mean(axis=0), z[:, slopes].std(axis=0)
            change[first, slopes] = -mean * (
                (np.abs(mean) > _FAR * spread) & z[:, slopes].all(axis=0)
            )
    z = (change.T @ z.T).T
    scale = np.sqrt((z**2).sum(axis=0) / np.maximum(np.count_nonzero(z, axis=0), 1))
    return change / np.where(scale > 0, scale, 1)
