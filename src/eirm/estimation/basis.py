"""The well-scaled, independent columns that a fit works in, and the way back to the user's."""

from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from eirm.arrays import Bools, Floats, Ints, Matrix, sum_by
from eirm.formula.design import Design, Grouping
from eirm.model.sample import Sample, compact_gram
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
    columns, size = _columns(design), design.types.matrix.shape[1]
    entries, transform = _centre(design, columns, present)
    counts = np.maximum(sum_by(columns if entries.all() else columns[entries != 0], None, size), 1)
    scale = np.sqrt(sum_by(columns, entries**2, size) / counts)
    scale[scale == 0] = 1
    design = _with_entries(design, entries / scale[columns])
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
    return _far_means(matrix.indices, np.abs(matrix.data), matrix.shape[1]) > 0


def _far_means(columns: Ints, sizes: Floats, n_columns: int) -> Floats:
    """Return the mean size of the entries of each column that is far from zero, and else 0."""
    # Most entries are an indicator's. Only a column with other entries can be far from zero.
    varies = np.zeros(n_columns, dtype=bool)
    varies[columns[sizes != 1]] = True
    if not varies.any():
        return np.zeros(n_columns)
    counted = np.flatnonzero(varies[columns] & (sizes > 0))
    columns, sizes = columns[counted], sizes[counted]
    counts = np.maximum(sum_by(columns, None, n_columns), 1)
    mean = sum_by(columns, sizes, n_columns) / counts
    spread = np.sqrt(sum_by(columns, (sizes - mean[columns]) ** 2, n_columns) / counts)
    return mean * ((mean > _FAR * spread) & (spread > 1e-12 * mean))


def keep_columns(design: Design, kept: Bools) -> Design:
    """Return `design` with only these fixed columns."""
    types, persons = (replace(p, matrix=p.matrix[:, kept]) for p in (design.types, design.persons))
    return replace(design, types=types, persons=persons)


def _columns(design: Design) -> Ints:
    """Return the column of each stored entry, the type matrix's and then the person matrix's."""
    return np.concatenate(
        [design.types.matrix.indices, design.persons.matrix.indices], dtype=np.intp
    )


def _with_entries(design: Design, entries: Floats) -> Design:
    parts = design.types, design.persons
    types, persons = (
        replace(
            p, matrix=sparse.csr_array((data, p.matrix.indices, p.matrix.indptr), p.matrix.shape)
        )
        for p, data in zip(parts, np.split(entries, [design.types.matrix.nnz]), strict=True)
    )
    return replace(design, types=types, persons=persons)


def _centre(design: Design, columns: Ints, present: Bools) -> tuple[Floats, sparse.csr_array]:
    """Take the mean size out of each column that is far from zero, where the model allows.

    It does if the column's signs (ones for a main effect, an indicator or a contrast for an
    interaction) are spanned by the other columns. The matrix stays as sparse as it was.
    Returns its new entries, and the way back to the old coefficients.
    """
    entries = np.concatenate([design.types.matrix.data, design.persons.matrix.data])
    mean = _far_means(columns, np.abs(entries), design.types.matrix.shape[1])
    far = mean > 0
    transform = sparse.eye_array(len(far), format="csr")
    if not far.any():
        return entries, transform
    order, signs = np.argsort(far, kind="stable"), np.sign(entries)
    with_signs = compact_gram(
        _with_entries(design, np.where(far[columns], signs, entries)), present
    )
    kept, null = independent_columns(with_signs[np.ix_(order, order)])
    null[~kept] = 0
    row, column = np.nonzero(null)
    places = order[row], order[~kept][column]
    spans = sparse.csr_array((-null[row, column], places), transform.shape)
    shift = np.where(far & (~far @ abs(spans) > 0) & (far @ abs(spans) == 0), mean, 0)
    return entries - shift[columns] * signs, sparse.csr_array(transform - spans * shift)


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
