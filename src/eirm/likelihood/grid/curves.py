"""The log-probabilities of the categories at the nodes, and their derivatives.

Derivatives are in the *curve parameters*. A block of row types has them as (parameters, types):
an intercept for each step, then the slope, then guessing if the model has any.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property

import numpy as np
from scipy import sparse

from eirm.arrays import Bools, Floats, Ints
from eirm.families.links import LINKS
from eirm.likelihood.grid.cohorts import TypeBlock

#: Lower log-probabilities count as this one, so that differences between them stay exact.
_LOWEST_LOG = -700.0
#: With guessing at zero, the derivative in it is 1 / F, which this floor on log F keeps in range.
_LOWEST_LOG_KNOWING = -35.0
#: Under the complementary log-log link, 1 - F is below 1e-170 from here on.
_HIGHEST_CLOGLOG = 6.0
#: Up to this many entries, a dense matrix at each node is quicker than a sparse one.
_SMALL_MATRIX = 1_500


class BlockCurves(ABC):
    """The curves of a block of row types.

    Attributes
    ----------
    log_probability : (categories, types, nodes)
    score : (parameters, categories, types, nodes)
        The gradient of `log_probability`.
    """

    log_probability: Floats
    score: Floats

    def __init__(self, block: TypeBlock, parameters: Floats, nodes: Floats) -> None:
        self.block, self.parameters, self.nodes = block, parameters, nodes
        self.slope = parameters[block.steps]
        self.eta = parameters[: block.steps, :, None] + self.slope[:, None] * nodes
        if block.family.link == "cloglog":
            np.minimum(self.eta, _HIGHEST_CLOGLOG, out=self.eta)

    @abstractmethod
    def complete_information(self, counts: Floats) -> Floats:
        """Return the information (parameters, parameters, types) if abilities were known.

        `counts` (categories, types, nodes) are the responses given at each node.
        """

    @cached_property
    def by_column(self) -> Floats:
        """What a count adds to the gradient, (parameters, categories, types, nodes).

        The first count is that of all responses, and the others those of the categories above zero.
        """
        coefficients = self.score - self.score[:, :1]
        coefficients[:, 0] = self.score[:, 0]
        return coefficients

    @property
    def columns(self) -> Ints:
        """The cohort's columns of counts that go with `by_column`, (categories, types)."""
        return self.block.columns

    @cached_property
    def ability_score(self) -> Floats:
        """The derivative of `log_probability` in the node."""
        return self.score[: self.block.steps].sum(axis=0) * self.slope[:, None]

    def category_counts(self, totals: Floats) -> Floats:
        """Turn totals (columns, nodes) of the cohort's counts into (categories, types, nodes)."""
        counts = totals[self.columns]
        counts[0] -= counts[1:].sum(axis=0)
        return counts

    def gradient(self, totals: Floats) -> Floats:
        """Return the gradient (parameters, types) from totals (columns, nodes)."""
        return np.einsum("pktq,ktq->pt", self.score, self.category_counts(totals))

    def _intercepts_and_slope(self, between_steps: Floats) -> Floats:
        """Sum the information (steps, steps, types, nodes) on eta into that on the parameters."""
        steps, (size, n_types) = self.block.steps, self.parameters.shape
        information = np.zeros((size, size, n_types))
        with_shift = between_steps.sum(axis=1)
        information[:steps, :steps] = between_steps.sum(axis=-1)
        information[:steps, steps] = information[steps, :steps] = with_shift @ self.nodes
        information[steps, steps] = with_shift.sum(axis=0) @ self.nodes**2
        return information


class BinaryCurves(BlockCurves):
    """P(right) = c + (1 - c) F(eta), where c is zero unless there is a third parameter."""

    def __init__(self, block: TypeBlock, parameters: Floats, nodes: Floats) -> None:
        super().__init__(block, parameters, nodes)
        tails = LINKS[block.family.link](self.eta[0])
        log_right, log_wrong = tails.logs()
        (right, self._right_second, _), (wrong, self._wrong_second, _) = tails.slopes()
        self.score = np.empty((len(parameters), 2, *right.shape))
        if len(parameters) == 3:
            guessing = parameters[2, :, None]
            knowing = np.exp(np.maximum(log_right, _LOWEST_LOG_KNOWING))
            probability = guessing + (1 - guessing) * knowing
            self.score[2, 0] = -1 / (1 - guessing)
            self.score[2, 1] = np.exp(np.maximum(log_wrong, _LOWEST_LOG)) / probability
            # The share of the right answers that are known and not guessed.
            known = (1 - guessing) * knowing / probability
            self._right_second = known * (self._right_second + (1 - known) * right**2)
            self._right_mixed = -knowing * right / probability**2
            right = known * right
            log_right, log_wrong = np.log(probability), log_wrong + np.log1p(-guessing)
        self.log_probability = np.maximum([log_wrong, log_right], _LOWEST_LOG)
        self.score[0] = wrong, right
        np.multiply(self.score[0], nodes, out=self.score[1])

    def complete_information(self, counts: Floats) -> Floats:
        n_wrong, n_right = counts
        on_eta = -(n_wrong * self._wrong_second + n_right * self._right_second)
        information = self._intercepts_and_slope(on_eta[None, None])
        if len(information) == 3:
            mixed = -n_right * self._right_mixed
            information[2, :2] = information[:2, 2] = mixed.sum(axis=1), mixed @ self.nodes
            information[2, 2] = np.einsum("ktq,ktq->t", counts, self.score[2] ** 2)
        return information


class OrdinalCurves(BlockCurves):
    """The curves of an ordinal family, whose log-likelihood is evaluated for each category."""

    def __init__(self, block: TypeBlock, parameters: Floats, nodes: Floats) -> None:
        super().__init__(block, parameters, nodes)
        steps = block.steps
        reached = np.arange(steps)[:, None] < np.arange(steps + 1)
        response = self.eta[:, None], reached[..., None, None].astype(float), np.ones(1)
        self.log_probability = np.maximum(block.family.loglik(*response), _LOWEST_LOG)
        self.score = np.empty((steps + 1, *self.log_probability.shape))
        self.score[:steps] = block.family.derivatives(*response).score
        np.multiply(self.score[:steps].sum(axis=0), nodes, out=self.score[steps])

    def complete_information(self, counts: Floats) -> Floats:
        reached = np.cumsum(counts[::-1], axis=0)[::-1]
        between_steps = self.block.family.information(self.eta, reached[1:], reached[0])
        return self._intercepts_and_slope(between_steps)


def block_curves(block: TypeBlock, parameters: Floats, nodes: Floats) -> BlockCurves:
    """Evaluate the curves with these parameters (parameters, types)."""
    kind = BinaryCurves if block.steps == 1 else OrdinalCurves
    return kind(block, parameters, nodes)


def are_possible(block: TypeBlock, parameters: Floats) -> bool:
    """Tell whether the parameters give no category a negative probability."""
    if not np.isfinite(parameters).all():
        return False
    if block.steps == 1:
        return bool(((parameters[2:] >= 0) & (parameters[2:] < 1)).all())
    return not (block.family.ordered_predictors and (np.diff(parameters[:-1], axis=0) > 0).any())


def span(marked: Bools) -> slice:
    """Return the shortest run that holds all marked positions."""
    return slice(int(marked.argmax()), len(marked) - int(marked[::-1].argmax()))


class CohortCurves:
    """The curves of all blocks of a cohort, whose parameters are flattened one after another."""

    def __init__(self, blocks: Sequence[BlockCurves], n_columns: int) -> None:
        self.blocks, self.n_columns, self.nodes = blocks, n_columns, blocks[0].nodes
        #: Each block's positions (parameters, types) among the flattened parameters.
        self.positions: list[Ints] = []
        self.size = 0
        for curves in blocks:
            shape, size = curves.parameters.shape, curves.parameters.size
            self.positions.append(self.size + np.arange(size).reshape(shape))
            self.size += size

    @cached_property
    def log_table(self) -> Floats:
        """What a count adds to the log-likelihood at each node, (columns, nodes)."""
        table = self.by_booklet([curves.log_probability[0] for curves in self.blocks])
        for curves in self.blocks:
            table[curves.block.scored] = curves.log_probability[1:] - curves.log_probability[0]
        return table

    def by_booklet(self, values: Sequence[Floats]) -> Floats:
        """Add each block's values (types, nodes) into the columns that count all responses."""
        table = np.zeros((self.n_columns, len(self.nodes)))
        for curves, own in zip(self.blocks, values, strict=True):
            answered = curves.block.answered
            if curves.block.is_one_booklet:
                table[answered[0]] += own.sum(axis=0)
            else:
                np.add.at(table, answered, own)
        return table

    def gradient(self, totals: Floats) -> Floats:
        """Return the gradient (size,) from the posterior totals (columns, nodes) of the counts."""
        return np.concatenate([curves.gradient(totals).ravel() for curves in self.blocks])

    def complete_information(self, counts: Sequence[Floats]) -> Floats:
        """Return the information (size, size) from each block's (categories, types, nodes)."""
        information = np.zeros((self.size, self.size))
        for curves, at, own in zip(self.blocks, self.positions, counts, strict=True):
            information[at[:, None], at] = curves.complete_information(own)
        return information

    def mean_scores(self, counts: Floats, posterior: Floats) -> Floats:
        """Average each pattern's gradient over the nodes, (size, patterns).

        `counts` are (patterns, columns), and `posterior` any weights (nodes, patterns).
        """
        by_column, means = np.ascontiguousarray(counts.T), np.zeros((self.size, len(counts)))
        nodes = span(np.asarray(posterior.any(axis=1)))
        for curves, at in zip(self.blocks, self.positions, strict=True):
            own = means[at[0, 0] : at[-1, -1] + 1].reshape(*at.shape, -1)
            for category, columns in enumerate(curves.columns):
                part = curves.by_column[:, category, :, nodes] @ posterior[nodes]
                part *= by_column[columns]
                own += part
        return means

    def second_moment(self, nodes: Ints, crosses: Floats) -> Floats:
        """Sum the gradient's outer products (size, size) over some nodes.

        With D the sparse matrix that turns counts into the gradient at a node, and C the counts'
        cross products there (nodes, columns, columns), a node adds D C D'.
        """
        n_nodes, (columns, starts) = len(nodes), self._sparsity
        by_block = [curves.by_column[..., nodes].transpose(3, 0, 2, 1) for curves in self.blocks]
        values = np.hstack([own.reshape(n_nodes, -1) for own in by_block]).ravel()
        if self.size * self.n_columns <= _SMALL_MATRIX:
            whole = np.zeros((n_nodes, self.size, self.n_columns))
            whole[:, np.repeat(np.arange(self.size), np.diff(starts)), columns] = values.reshape(
                n_nodes, -1
            )
            return np.tensordot(whole @ crosses, whole, axes=([0, 2], [0, 2]))
        node = np.arange(n_nodes)[:, None]
        columns = (columns + node * self.n_columns).ravel()
        starts = np.append(0, starts[1:] + node * starts[-1])
        shape = n_nodes * self.size, n_nodes * self.n_columns
        diagonal = sparse.csr_array((values, columns, starts), shape)
        half = (diagonal @ crosses.reshape(-1, self.n_columns)).reshape(n_nodes, self.size, -1)
        entries = diagonal.tocoo()
        side_by_side = sparse.csr_array(
            (values, (entries.row % self.size, columns)), (self.size, shape[1])
        )
        return side_by_side @ half.mT.reshape(-1, self.size)

    @cached_property
    def _sparsity(self) -> tuple[Ints, Ints]:
        columns, lengths = [], [np.zeros(1, int)]
        for curves in self.blocks:
            columns.append(np.tile(curves.columns.T.ravel(), len(curves.parameters)))
            lengths.append(np.full(curves.parameters.size, len(curves.columns)))
        return np.concatenate(columns), np.concatenate(lengths).cumsum()
