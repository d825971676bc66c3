"""The well-scaled, independent columns that a fit works in, and the way back to the user's."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from eirm.arrays import Bools, Floats, Ints
from eirm.formula.design import Design, Grouping
from eirm.glmm.sample import Sample, gram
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
    gram: Floats
    effects: tuple[Floats, ...]


def rescale(sample: Sample) -> tuple[Sample, Basis]:
    """Centre and scale the columns, and drop aliased ones from left to right as lme4 does."""
    design, present = sample.design, sample.present
    stacked = sparse.vstack([design.types.matrix, design.persons.matrix], format="csr")
    stacked.eliminate_zeros()
    stacked, transform = _centre(design, stacked, present)
    count = np.maximum(_column_sums(stacked, None), 1)
    scale = np.sqrt(_column_sums(stacked, stacked.data**2) / count)
    scale[scale == 0] = 1
    stacked.data = stacked.data / scale[stacked.indices]
    transform.data = transform.data / scale[transform.indices]
    whole = gram(_with_columns(design, stacked), present)
    kept, null = independent_columns(whole)
    null = transform @ null
    if not kept.all():
        stacked, transform, whole = stacked[:, kept], transform[:, kept], whole[np.ix_(kept, kept)]
        if transform[~kept].nnz:  # centring drew on a column that is now dropped
            back = np.linalg.lstsq(null[~kept], transform[~kept].toarray())[0]
            transform = sparse.csr_array(transform - null @ back)
    effects = tuple(_effect_transform(grouping) for grouping in design.groupings)
    groupings = tuple(
        replace(grouping, matrix=grouping.matrix @ change)
        for grouping, change in zip(design.groupings, effects, strict=True)
    )
    working = replace(_with_columns(design, stacked), groupings=groupings)
    return replace(sample, design=working), Basis(transform, ~kept, null, whole, effects)


def keep_columns(design: Design, kept: Bools) -> Design:
    """Return `design` with only these fixed columns."""
    types, persons = (replace(p, matrix=p.matrix[:, kept]) for p in (design.types, design.persons))
    return replace(design, types=types, persons=persons)


def _with_columns(design: Design, stacked: sparse.csr_array) -> Design:
    cut = len(design.types.offset)
    types = replace(design.types, matrix=stacked[:cut])
    return replace(design, types=types, persons=replace(design.persons, matrix=stacked[cut:]))


def _column_sums(matrix: sparse.csr_array, values: Floats | None) -> Floats:
    return np.bincount(matrix.indices, values, matrix.shape[1])


def _centre(
    design: Design, stacked: sparse.csr_array, present: Bools
) -> tuple[sparse.csr_array, sparse.csr_array]:
    """Take the mean size out of each column that is far from zero, where the model allows.

    It does if the column's signs (ones for a main effect, an indicator or a contrast for an
    interaction) are spanned by the other columns. The matrix stays as sparse as it was.
    """
    transform = sparse.eye_array(stacked.shape[1], format="csr")
    count, sizes = np.maximum(_column_sums(stacked, None), 1), np.abs(stacked.data)
    mean = _column_sums(stacked, sizes) / count
    spread = np.sqrt(_column_sums(stacked, (sizes - mean[stacked.indices]) ** 2) / count)
    far = (mean > _FAR * spread) & (spread > 1e-12 * mean)
    if not far.any():
        return stacked, transform
    signs = stacked.copy()
    signs.data = np.where(far[signs.indices], np.sign(signs.data), signs.data)
    order: Ints = np.argsort(far, kind="stable")
    kept, null = independent_columns(gram(_with_columns(design, signs), present)[order][:, order])
    spans = np.zeros((len(far), len(far)))
    spans[np.ix_(order, order[~kept])] = -null
    spans[order[~kept], order[~kept]] = 0
    shift = np.where(far & spans.any(axis=0) & ~spans[far].any(axis=0), mean, 0)
    signs.data = stacked.data - shift[stacked.indices] * np.sign(stacked.data)
    signs.eliminate_zeros()
    return signs, sparse.csr_array(transform - spans * shift)


def _effect_transform(grouping: Grouping) -> Floats:
    """Scale the random-effect covariates, centring far ones that correlate with an intercept."""
    z = grouping.matrix
    change = np.eye(z.shape[1])
    for first, size in zip(np.cumsum((0, *grouping.blocks)), grouping.blocks, strict=False):
        if size > 1 and (z[:, first] == 1).all():
            slopes = slice(first + 1, first + size)
            mean, spread = z[:, slopes].mean(axis=0), z[:, slopes].std(axis=0)
            change[first, slopes] = -mean * (
                (np.abs(mean) > _FAR * spread) & z[:, slopes].all(axis=0)
            )
    z = z @ change
    scale = np.sqrt((z**2).sum(axis=0) / np.maximum(np.count_nonzero(z, axis=0), 1))
    return change / np.where(scale > 0, scale, 1)
