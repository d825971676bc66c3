"""Whether one model lies within another, judged from a few hundred numbers of each.

A model is nested in another if each of its predictors can take only values that the other's can.
Both are linear spaces over the rows. They are too large to keep and would hold person data, so
the rows are summed, with random weights, into a few buckets (a count sketch). Of each space we
keep one generic member and one vector orthogonal to it. If the first space lies within the
second, the first's member is orthogonal to the second's vector, and otherwise it almost surely is
not. The same test serves the covariance of the random effects, which is linear in the variances.

Two models must sum their rows alike. That is so if the rows came in the same order, or else if the
buckets are chosen by the response and the totals of its person and item, which no order changes.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from hashlib import blake2b
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from eirm.arrays import Floats, Ints, Matrix, sum_by
from eirm.numerics.hashing import mix

FIXED, RANDOM, SPREAD = "fixed effects", "random effects", "spread"
#: The space of the constants, in which lies every predictor that a model does not name.
CONSTANT = "constant"

#: More than the columns that a formula may have, and a power of two, so that buckets can merge.
_BUCKETS = 8192
#: A covariance is sketched by the 36 variances and covariances of this many sums.
_COVARIANCE_BUCKETS = 8
_TOLERANCE = 1e-8
#: Up to these sizes, dense sums are the quicker.
_FEW_COLUMNS, _SMALL_MATRIX = 64, 50_000


class Block(NamedTuple):
    """Row r of the data has the values ``offset[rows[r]] + matrix[rows[r]] @ coefficients``."""

    rows: Ints
    matrix: sparse.csr_array
    offset: Floats


class RandomBlock(NamedTuple):
    """Row r has the covariates ``matrix[r]`` and belongs to ``level[r]``.

    `modelled` (effects, effects) marks the free variances and covariances.
    """

    matrix: Floats
    level: Ints
    modelled: Floats


@dataclass(frozen=True, eq=False)
class Space:
    """The sketch of a linear space with an offset.

    Attributes
    ----------
    member
        A generic point in it.
    normal, level
        Every point x in it has ``normal @ x == level``. `normal` has length one, or is zero if
        the space fills its sketch.
    """

    member: Floats
    normal: Floats
    level: float

    @classmethod
    def of(cls, columns: Matrix, offset: Floats, buckets: int, rank: int) -> Self:
        """Take sketched `columns` and `offset`, and find the normal in `buckets` merged buckets.

        `rank` is the most dimensions that any space could have in this sketch.
        """
        rng, width = np.random.default_rng(0), columns.shape[1]
        norms = np.sqrt(np.ones(len(offset)) @ columns**2)
        member = offset + columns @ (rng.uniform(1, 2, width) / np.where(norms > 0, norms, 1))
        if width >= min(buckets, rank):
            return cls(member, np.zeros(buckets), 0.0)
        # Whatever the columns' rank, the last columns of Q in their QR are orthogonal to them.
        normal = np.concatenate([np.zeros(width), rng.standard_normal(buckets - width)])
        if width:
            reflections, scales = lapack.dgeqrf(_merged(columns, buckets), 64 * width)[:2]
            normal = lapack.dormqr("L", "N", reflections, scales, normal[:, None], 64)[0][:, 0]
        normal /= np.linalg.norm(normal)
        return cls(member, normal, float(normal @ _merged(offset, buckets)))

    def contains(self, other: "Space") -> bool | None:
        """Tell whether `other` lies within this space; None if the sketches cannot say."""
        if len(other.member) < len(self.normal) or not self.normal.any():
            return None
        member = other.member.reshape(-1, len(self.normal)).sum(axis=0)
        size = np.linalg.norm(member) + abs(self.level)
        return bool(abs(self.normal @ member - self.level) <= _TOLERANCE * size)

    def shortened(self, most: int) -> Self:
        """Merge `member` into at most `most` buckets, enough for a model several times as large."""
        length = min(len(self.member), max(128, 4 * len(self.normal)))
        while length > most and length % 2 == 0:
            length //= 2
        return replace(self, member=self.member.reshape(-1, length).sum(axis=0))


@dataclass(frozen=True, eq=False)
class ModelSpaces:
    """What `anova` needs to check nesting.

    Attributes
    ----------
    sketches
        For the digest of each way to key the rows, the space of each part of the model.
    """

    sketches: dict[str, dict[str, Space]]

    @classmethod
    def of(
        cls,
        keys: Sequence[Ints],
        predictors: Mapping[str, Sequence[Block]],
        random: Sequence[RandomBlock],
    ) -> Self:
        """Sketch each predictor, a sum of blocks, under each of the `keys` (rows,)."""
        sketches = {}
        for key in keys:
            bucket = (mix(key, salt=1) % np.uint64(_BUCKETS)).astype(np.intp)
            weight = (mix(key, salt=2) >> np.uint64(11)) / 2.0**52 - 1
            spaces = {
                name: _predictor(blocks, bucket, weight) for name, blocks in predictors.items()
            }
            spaces[RANDOM] = _covariance(random, bucket % _COVARIANCE_BUCKETS, weight)
            digest = blake2b(mix(key).sum().tobytes(), digest_size=8).hexdigest()
            sketches[digest] = spaces
        return cls(sketches)

    def outside(self, larger: "ModelSpaces") -> list[str] | None:
        """Name the parts of this model that `larger` lacks; None if that cannot be told."""
        shared = next((digest for digest in self.sketches if digest in larger.sketches), None)
        if shared is None:
            return None
        inner, outer = self.sketches[shared], larger.sketches[shared]
        verdicts = {
            name: space.contains(inner.get(name, inner[CONSTANT])) for name, space in outer.items()
        }
        del verdicts[CONSTANT]
        # A spread by group is also part of the random effects, where a GLMM may have it.
        verdicts |= {name: False for name in inner if name not in outer and name != SPREAD}
        lacking = [name for name, verdict in verdicts.items() if verdict is False]
        return None if not lacking and None in verdicts.values() else lacking

    def shortened(self, most: int) -> Self:
        """Keep at most `most` sums of each predictor: too few to solve for any person's values."""
        sketches = {
            digest: {name: s if name == RANDOM else s.shortened(most) for name, s in own.items()}
            for digest, own in self.sketches.items()
        }
        return type(self)(sketches)


def _predictor(blocks: Sequence[Block], bucket: Ints, weight: Floats) -> Space:
    used = np.flatnonzero(np.bincount(np.concatenate([block.matrix.indices for block in blocks])))
    parts, offset = [], np.zeros(_BUCKETS)
    for block in blocks:
        if block.offset.any():
            offset += sum_by(bucket, weight * block.offset[block.rows], _BUCKETS)
        if block.matrix.nnz:
            summing = sparse.coo_array(
                (weight, (bucket, block.rows)), (_BUCKETS, len(block.offset))
            )
            is_small = block.matrix.shape[0] * block.matrix.shape[1] <= _SMALL_MATRIX
            is_dense = is_small and len(used) <= _FEW_COLUMNS
            parts.append(summing @ (block.matrix.toarray() if is_dense else block.matrix)[:, used])
    columns = sum(parts[1:], parts[0]) if parts else np.zeros((_BUCKETS, 0))
    buckets = min(_BUCKETS, 2 ** (len(used) + 8).bit_length())
    return Space.of(columns, offset, buckets, np.count_nonzero(np.bincount(bucket % buckets)))


def _merged(values: Matrix, buckets: int) -> Floats:
    """Add up the rows that are a multiple of `buckets` apart."""
    if isinstance(values, np.ndarray):
        return values.reshape(-1, buckets, *values.shape[1:]).sum(axis=0)
    place = np.arange(values.shape[0])
    return (sparse.csr_array((np.ones(len(place)), (place % buckets, place))) @ values).toarray()


def _covariance(blocks: Sequence[RandomBlock], bucket: Ints, weight: Floats) -> Space:
    upper, columns = np.triu_indices(_COVARIANCE_BUCKETS), []
    for block in blocks:
        n_levels = int(block.level.max()) + 1
        cell = bucket * n_levels + block.level
        sums = [
            np.bincount(cell, weight * z, _COVARIANCE_BUCKETS * n_levels).reshape(
                _COVARIANCE_BUCKETS, n_levels
            )
            for z in block.matrix.T
        ]
        for first, second in np.argwhere(np.triu(block.modelled)):
            product = sums[first] @ sums[second].T
            columns.append((product + product.T)[upper])
    size = len(upper[0])
    matrix = np.reshape(columns, (-1, size)).T
    used = np.count_nonzero(np.bincount(bucket))
    return Space.of(matrix, np.zeros(size), size, used * (used + 1) // 2)
