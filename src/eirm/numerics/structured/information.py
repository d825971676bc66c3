"""An observed information matrix that is never formed while a search goes on."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Self, TypeAlias

import numpy as np
from numpy.typing import DTypeLike
from scipy import sparse
from scipy.linalg import blas, lapack

from eirm.arrays import Bools, Floats, Ints, Matrix
from eirm.errors import TooLargeError
from eirm.numerics.squares import mirrored, subtract_squares
from eirm.numerics.structured.arrow import find_arrow, invert_arrow
from eirm.numerics.structured.blocks import MOST_DENSE, BlockInverse, Blocks, from_eigenvalues
from eirm.numerics.structured.covariance import FactoredCovariance
from eirm.numerics.structured.missing import MissingRows

#: The most entries of the covariance's loadings: 2 GB.
MOST_LOADINGS = 250_000_000
#: More parameters are inverted in single precision, which halves the time and the memory, unless
#: one keeps less than this share of its information when the earlier ones are estimated too.
_MOST_IN_DOUBLE, _LEAST_PIVOT = 8_000, 1e-5
#: The shares of the posterior covariance of the score that may be left out.
NEGLECTED_IN_ERRORS, NEGLECTED_IN_STEPS = 2e-5, 3e-2
#: Conjugate gradients stop when the squared residual has fallen to this share.
_SOLVED, _MOST_ITERATIONS = 1e-8, 300
#: On the scale of correlations, less curvature is none.
_NO_CURVATURE = 1e-12
#: The shares of the missing information that a step tries in turn.
_MISSING_SHARES = (1.0, 0.98, 0.9, 0.7, 0.3)
#: A step is refused if it takes this share of the parameters beyond their reach.
_WAYWARD_SHARE = 0.05
#: A block of up to this size is an item's, and with this much information it is surely concave.
_LARGEST_ITEM, _AMPLE_INFORMATION = 8, 2.0
_COLUMNS_AT_ONCE, _ENTRIES_AT_ONCE = 500, 5_000_000


@dataclass(frozen=True, eq=False)
class StructuredInformation:
    """The matrix ``complete - missing.T @ missing``. ``np.asarray`` forms it whole.

    Attributes
    ----------
    complete : (parameters, parameters)
    missing : (a few rows for each person, parameters)
    """

    complete: sparse.csr_array
    missing: MissingRows

    @classmethod
    def of(cls, matrix: sparse.csr_array) -> Self:
        """Return a sparse matrix as it is."""
        return cls(sparse.csr_array(matrix), MissingRows.of(sparse.csr_array((0, matrix.shape[0]))))

    def __len__(self) -> int:
        return int(self.complete.shape[0])

    def __matmul__(self, vectors: Floats) -> Floats:
        return self.complete @ vectors - self.missing.information_times(vectors)

    def __add__(self, other: "Information | sparse.csr_array") -> "StructuredInformation":
        if not isinstance(other, StructuredInformation):
            return StructuredInformation(self.complete + sparse.csr_array(other), self.missing)
        assert not len(other.missing), "What is added to a likelihood integrates over nobody."
        return StructuredInformation(self.complete + other.complete, self.missing)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Floats:
        check_dense_size(len(self))
        return mirrored(self._upper_triangle())

    @cached_property
    def blocks(self) -> Blocks:
        """The parameters that the complete information ties together."""
        return Blocks.of(self.complete)

    def diagonal(self) -> Floats:
        """Return the diagonal."""
        pieces = self.missing.pieces()
        return self.complete.diagonal() - sum(
            np.bincount(rows.indices, rows.data**2, len(self)) for rows in pieces
        )

    def through(self, matrix: Matrix) -> "StructuredInformation":
        """Return the information on z, where the parameters are ``matrix @ z``."""
        matrix = sparse.csr_array(matrix)
        complete = sparse.csr_array(matrix.T @ self.complete @ matrix)
        return StructuredInformation(complete, self.missing.through(matrix))

    def among(self, chosen: Bools | Ints) -> "StructuredInformation":
        """Return some rows, and the same columns."""
        return StructuredInformation(self.complete[chosen][:, chosen], self.missing.among(chosen))

    def solve(self, gradient: Floats, reach: Floats | None = None) -> Floats:
        """Return Newton's step, by conjugate gradients with the blocks as preconditioner.

        One of many items may be far from its maximum, so each block has its curvature of the
        wrong sign turned over, and is damped until its own step is within `reach` (parameters,).
        A parameter with a reach of zero stays. If the whole is still not concave, less of the
        missing information is taken, which leads towards a step of the EM algorithm.
        """
        moves = np.ones(len(self), dtype=bool) if reach is None else reach > 0
        gradient, blocks = gradient * moves, self.blocks.with_border_as_block()
        inverses, dampings = [], []
        for members, stack in self._stacks(blocks, moves):
            values, vectors = np.linalg.eigh(stack)
            damped = np.maximum(np.abs(values), _NO_CURVATURE)
            if reach is not None:
                slopes = np.abs(np.einsum("bpk,bp->bk", vectors, gradient[members]))
                farthest = np.maximum(reach[members].max(axis=1, keepdims=True), _NO_CURVATURE)
                damped = np.maximum(damped, slopes / farthest)
            inverses.append(from_eigenvalues(1 / damped, vectors))
            dampings.append(from_eigenvalues(damped - values, vectors))
        for share in _MISSING_SHARES:

            def times(vector: Floats, share: float = share) -> Floats:
                complete = self.complete @ vector + blocks.times(dampings, vector)
                return (complete - share * self.missing.information_times(vector)) * moves

            step, concave = _conjugate_gradients(times, gradient, partial(blocks.times, inverses))
            if concave and (
                reach is None or np.mean(np.abs(step * moves) > reach) < _WAYWARD_SHARE
            ):
                break
        return step * moves

    def weak(self, least: float, free: Bools) -> Bools:
        """Mark the `free` parameters of the blocks in which some direction has less information."""
        blocks, weak = self.blocks.with_border_as_block(), self.diagonal() < least
        for members, stack in self._stacks(blocks, free):
            weak[members] |= np.linalg.eigvalsh(stack)[:, :1] < least
        return weak & free

    def _stacks(self, blocks: Blocks, free: Bools) -> Iterator[tuple[Ints, Floats]]:
        """Yield the blocks of each size, with the identity's rows where a parameter is not free.

        Those of items with little information have their missing information taken off.
        """
        for members, stack in zip(blocks.members, blocks.take(self.complete), strict=True):
            size = members.shape[1]
            if size <= _LARGEST_ITEM:
                weak = np.linalg.eigvalsh(stack)[:, 0] < _AMPLE_INFORMATION
                stack[weak] -= self._missing_within(members[weak])
            both = free[members][:, None] & free[members][:, :, None]
            yield members, np.where(both, stack, np.eye(size))

    def _missing_within(self, members: Ints) -> Floats:
        """Return the missing information (blocks, size, size) within some blocks."""
        count, size = members.shape
        within = np.zeros((count, size, size))
        for piece in self.missing.among(members.T.ravel()).pieces() if count else ():
            rows = sparse.csr_array(piece.T)
            places = [rows[k * count : (k + 1) * count] for k in range(size)]
            for i, j in zip(*np.triu_indices(size), strict=True):
                within[:, i, j] += (places[i] * places[j]).sum(axis=1)
                within[:, j, i] = within[:, i, j]
        return within

    def inverse(self) -> FactoredCovariance | None:
        """Return the inverse, or None if the matrix is not positive definite."""
        size, rank = len(self), len(self.missing)
        if not np.isfinite(self @ np.ones(size)).all():
            return None
        if arrow := find_arrow(self.complete, self.missing):
            factors = invert_arrow(self.complete, self.missing, arrow)
            return factors and FactoredCovariance.of(*factors, self.complete)
        check_loadings(size, rank)
        return self._by_woodbury() if rank < size else self._by_cholesky()

    def _by_cholesky(self) -> FactoredCovariance | None:
        """With the matrix as R'R, the loadings are the inverse of R. All is done in one array."""
        loadings = self._inverse_root(np.float32) if len(self) > _MOST_IN_DOUBLE else None
        if loadings is None and (loadings := self._inverse_root(np.float64)) is None:
            return None
        return FactoredCovariance.of(sparse.csr_array(self.complete.shape), loadings, self.complete)

    def _inverse_root(self, dtype: DTypeLike) -> Floats | None:
        """Return the inverse of R; None if there is none, or `dtype` has too few digits for it."""
        lower = self._upper_triangle(dtype).T
        least = lower.diagonal() * (_LEAST_PIVOT if dtype is np.float32 else 0)
        factor, invert = lapack.get_lapack_funcs(("potrf", "trtri"), dtype=dtype)
        root, failed = factor(lower, lower=True, overwrite_a=True)
        if failed or (root.diagonal() ** 2 < least).any():
            return None
        return np.asarray(invert(root, lower=True, overwrite_c=True)[0].T)

    def _by_woodbury(self) -> FactoredCovariance | None:
        """With S complete and L missing, the inverse is S^-1 + Z (I - L Z)^-1 Z', Z = S^-1 L'."""
        complete = BlockInverse.of(self.complete, _NO_CURVATURE)
        if complete.null.shape[1]:
            return None
        rank, n_border = len(self.missing), complete.loadings.shape[1]
        loadings, inner = np.empty((len(self), n_border + rank)), np.eye(rank)
        loadings[:, :n_border], solved = complete.loadings, loadings[:, n_border:]
        for some in _runs(rank, 1 + _ENTRIES_AT_ONCE // len(self)):
            rows = self.missing.take(some).toarray()
            solved[:, some] = complete.times(rows.T)
            inner[some, : some.stop] -= rows @ solved[:, : some.stop]
        if rank:
            root, failed = lapack.dpotrf(inner.T, overwrite_a=True)
            if failed:
                return None
            for some in _runs(len(self), _COLUMNS_AT_ONCE):
                solved[some] = blas.dtrsm(1.0, root, solved[some], side=1)
        return FactoredCovariance.of(complete.within, loadings, self.complete)

    def _upper_triangle(self, dtype: DTypeLike = np.float64) -> Floats:
        """Return the matrix, whose entries below the diagonal are not to be read."""
        upper = self.complete.astype(dtype).toarray()
        for rows in self.missing.pieces(_ENTRIES_AT_ONCE):
            rows.data = rows.data.astype(dtype, copy=False)
            subtract_squares(upper, rows)
        return upper


Information: TypeAlias = "Floats | StructuredInformation"


def _runs(size: int, length: int) -> list[slice]:
    return [slice(start, start + length) for start in range(0, size, length)]


def _conjugate_gradients(
    times: Callable[[Floats], Floats], target: Floats, precondition: Callable[[Floats], Floats]
) -> tuple[Floats, bool]:
    """Solve a system, or stop at curvature that is not positive. Tell whether it was solved."""
    solution, residual = np.zeros(len(target)), target.copy()
    direction = precondition(residual)
    first = size = residual @ direction
    for _ in range(_MOST_ITERATIONS):
        if not size > _SOLVED * first:
            break
        product = times(direction)
        if (curvature := direction @ product) <= 0:
            return solution if solution.any() else direction, False
        solution += size / curvature * direction
        residual -= size / curvature * product
        scaled = precondition(residual)
        size, previous = residual @ scaled, size
        direction = scaled + size / previous * direction
    return solution, True


def entries(information: Information, rows: Ints, columns: Ints) -> Floats:
    """Return the information between some parameters and others, (rows, columns)."""
    if not isinstance(information, StructuredInformation):
        return information[np.ix_(rows, columns)]
    block = information.complete[rows][:, columns].toarray()
    for piece in information.missing.pieces(_ENTRIES_AT_ONCE):
        left, right = sparse.csr_array(piece[:, rows].T), piece[:, columns]
        for some in _runs(len(rows), _COLUMNS_AT_ONCE):
            block[some] -= (left[some] @ right).toarray()
    return np.asarray(block)


def identity(size: int) -> Information:
    """Return the information of a search that knows nothing yet."""
    if size <= MOST_DENSE:
        return np.eye(size)
    return StructuredInformation.of(sparse.eye_array(size, format="csr"))


def without_persons(information: Information) -> Information:
    """Let go of a bank's rows, which may take gigabytes, before an evaluation forms them anew."""
    if isinstance(information, StructuredInformation):
        return StructuredInformation.of(information.complete)
    return information


def few_directions(deviations: Floats, neglected: float, judged: slice = slice(None)) -> Floats:
    """Shorten (persons, scores, nodes) to (persons, scores, few) with the same outer products.

    Scores are smooth in ability, so a few combinations of the nodes hold nearly all of them:
    all but the share `neglected` of the sum of squares of each person's scores `judged`. One who
    needs fewer combinations than others gets zeros.
    """
    products = deviations[:, judged].mT @ deviations[:, judged]
    persons, n_nodes = np.arange(len(products)), products.shape[1]
    left = np.einsum("pqq->pq", products)  # a view, which follows `products`
    allowed = neglected * left.sum(axis=1)
    directions: list[Floats] = []
    while len(directions) < n_nodes and (needed := left.sum(axis=1) > allowed).any():
        direction = products[persons, left.argmax(axis=1)]
        direction /= np.where(needed, np.linalg.norm(direction, axis=1), np.inf)[:, None]
        directions.append(direction)
        products -= (products @ direction[:, :, None]) * direction[:, None]
        products -= direction[:, :, None] * (direction[:, None] @ products)
    return deviations @ np.stack(directions, axis=2) if directions else deviations[:, :, :0]


def check_dense_size(size: int) -> None:
    """Refuse to form a whole information matrix that is past the limit."""
    if size > MOST_DENSE:
        raise TooLargeError(
            f"This needs the whole information matrix of {size:,} parameters; the limit is "
            f"{MOST_DENSE:,}. Make the items random, as in (1|item), or take a part of them with "
            "responses.select(...)."
        )


def check_loadings(size: int, rank: int) -> None:
    """Refuse to invert for `size` parameters and `rank` rows of missing information."""
    if (entries := size * min(size, rank)) > MOST_LOADINGS:
        raise TooLargeError(
            f"The errors of {size:,} parameters from so many persons need {entries:,} numbers; "
            f"the limit is {MOST_LOADINGS:,}. Make the items random, as in (1|item), or fit the "
            "bank in parts, with responses.select(...) and fixed=."
        )
