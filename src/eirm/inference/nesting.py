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

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from hashlib import blake2b
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse
from scipy.linalg import lapack
from scipy.sparse.linalg import lsqr

from eirm.arrays import Floats, Ints, sum_by
from eirm.numerics.hashing import generic_values, mix
from eirm.numerics.rank import MANY_COLUMNS

FIXED, RANDOM, SPREAD = "fixed effects", "random effects", "spread"
#: The space of the constants, in which lies every predictor that a model does not name.
CONSTANT = "constant"

#: More than the columns of any model but a large bank, and a power of two, so that buckets merge.
_BUCKETS = 8192
#: A covariance is sketched by the 36 variances and covariances of this many sums.
_COVARIANCE_BUCKETS = 8
_TOLERANCE = 1e-8
#: Up to this many buckets times distinct rows, a dense table of their sums is the quicker.
_SMALL_TABLE = 100_000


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
    def of(cls, member: Floats, columns: Floats, offset: Floats) -> Self:
        """Find the normal to `columns` (buckets, fewer) through `offset`, in merged buckets."""
        normal = _orthogonal_to(columns)
        normal /= np.linalg.norm(normal)
        return cls(member, normal, float(normal @ offset))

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

    sketches: Mapping[str, dict[str, Space]]

    @classmethod
    def of(
        cls,
        keys: Sequence[Ints],
        predictors: Mapping[str, Sequence[Block]],
        random: Sequence[RandomBlock],
    ) -> Self:
        """Sketch each predictor, a sum of blocks, under each of the `keys` (rows,)."""
        return cls(_SketchesOnDemand(keys, predictors, random))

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


class _SketchesOnDemand(Mapping[str, dict[str, Space]]):
    """The spaces under each key's digest. A comparison asks for those of one key alone."""

    def __init__(
        self,
        keys: Sequence[Ints],
        predictors: Mapping[str, Sequence[Block]],
        random: Sequence[RandomBlock],
    ) -> None:
        self._keys = {blake2b(mix(k).sum().tobytes(), digest_size=8).hexdigest(): k for k in keys}
        self._predictors, self._random = predictors, random
        self._made: dict[str, dict[str, Space]] = {}

    def __getitem__(self, digest: str) -> dict[str, Space]:
        if digest not in self._made:
            key = self._keys[digest]
            bucket = (mix(key, salt=1) & np.uint64(_BUCKETS - 1)).astype(np.intp)
            weight = (mix(key, salt=2) >> np.uint64(11)) / 2.0**52 - 1
            spaces = {name: _predictor(b, bucket, weight) for name, b in self._predictors.items()}
            spaces[RANDOM] = _covariance(self._random, bucket & (_COVARIANCE_BUCKETS - 1), weight)
            self._made[digest] = spaces
        return self._made[digest]

    def __iter__(self) -> Iterator[str]:
        return iter(self._keys)

    def __len__(self) -> int:
        return len(self._keys)


def _predictor(blocks: Sequence[Block], bucket: Ints, weight: Floats) -> Space:
    width = blocks[0].matrix.shape[1]
    squares = sum(sum_by(b.matrix.indices, b.matrix.data**2, width) for b in blocks)
    used, coefficients = np.flatnonzero(squares), _generic(np.sqrt(squares))
    values = sum((b.offset + b.matrix @ coefficients).take(b.rows) for b in blocks)
    member = sum_by(bucket, weight * values, _BUCKETS)
    buckets = min(_BUCKETS, 2 ** (len(used) + 8).bit_length())
    merged = bucket & (buckets - 1)
    if len(used) >= np.count_nonzero(np.bincount(merged)):  # the space fills its sketch
        return Space(member, np.zeros(buckets), 0.0)
    columns, offset = np.zeros((buckets, len(used))), np.zeros(buckets)
    for rows, matrix, own_offset in blocks:
        if own_offset.any():
            offset += sum_by(merged, weight * own_offset[rows], buckets)
        if not matrix.nnz:
            continue
        size = buckets * len(own_offset)
        if size <= _SMALL_TABLE:
            summing = sum_by(rows.astype(np.intp) * buckets + merged, weight, size).reshape(
                -1, buckets
            )
            columns += (matrix.T @ summing)[used].T
        else:
            entries = sparse.coo_array((weight, (merged, rows)), (buckets, len(own_offset)))
            columns += (entries @ matrix[:, used]).toarray()
    return Space.of(member, columns, offset)


def _generic(norms: Floats) -> Floats:
    """Return coefficients under which columns of these lengths all count, and none cancel."""
    return generic_values(len(norms)) / np.where(norms > 0, norms, 1)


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
    member = matrix @ _generic(np.linalg.norm(matrix, axis=0))
    if matrix.shape[1] >= used * (used + 1) // 2:
        return Space(member, np.zeros(size), 0.0)
    return Space.of(member, matrix, np.zeros(size))


def _orthogonal_to(columns: Floats) -> Floats:
    """Return a generic vector that is orthogonal to some columns, which are fewer than the rows."""
    height, width, rng = len(columns), int(columns.shape[1]), np.random.default_rng(0)
    vector: Floats
    if width > MANY_COLUMNS:  # those of a bank are mostly zeros
        unit, vector = sparse.csr_array(columns), rng.standard_normal(height)
        unit.data /= np.sqrt(sum_by(unit.indices, unit.data**2))[unit.indices]
        vector -= unit @ lsqr(unit, vector, atol=1e-15, btol=0, conlim=0, iter_lim=2_000)[0]
        if np.abs(vector @ unit).max() < _TOLERANCE**1.5 * np.linalg.norm(vector):
            return vector
    # Whatever the columns' rank, the last columns of Q in their QR are orthogonal to them.
    vector = np.concatenate([np.zeros(width), rng.standard_normal(height - width)])
    if width:
        reflections, scales = lapack.dgeqrf(columns, 64 * width)[:2]
        vector = lapack.dormqr("L", "N", reflections, scales, vector[:, None], 64)[0][:, 0]
    return vector
