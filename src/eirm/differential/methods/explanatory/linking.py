"""The sets of items that persons link by answering some of them together."""

import numpy as np
from scipy import sparse

from eirm.arrays import Bools, Ints
from eirm.numerics.cells import Cells, blocks


def linked_items(scores: Cells, persons: Ints) -> Ints:
    """Number the sets of items that some `persons` connect, (items,).

    A person joins each of their items to their next, so the work is linear in the responses.

    >>> linked_items(np.array([[1, 0, -1, -1], [-1, -1, 0, 1]], np.int8), np.arange(2)).tolist()
    [0, 0, 1, 1]
    """
    from scipy.sparse.csgraph import connected_components

    n_items = scores.shape[1]
    sets = np.arange(n_items)
    for _, block in blocks(scores, max(131_072, 256 * n_items), persons):
        person, item = (block >= 0).nonzero()
        first, other = sets[item[:-1]], sets[item[1:]]
        apart = (first != other) & (person[:-1] == person[1:])
        if apart.any():
            edges = np.ones(apart.sum(), dtype=bool), (first[apart], other[apart])
            graph = sparse.coo_array(edges, shape=(n_items, n_items))
            sets = connected_components(graph, directed=False)[1][sets]
        if not sets.any():
            break
    return sets.astype(int)


def linked_by_others(sets: list[Ints], met: Bools) -> list[Ints]:
    """For each group after the first, number the sets of items that all the other groups link.

    `sets` are each group's own, and `met` (groups, items) marks the items that it answered.
    """
    # Each set of a group links what one person who took it whole would.
    taken = [np.unique(own[seen])[:, None] == own for own, seen in zip(sets, met, strict=True)]
    group = np.repeat(np.arange(len(sets)), [len(own) for own in taken])
    scores = np.vstack(taken).astype(np.int8) - 1
    return [linked_items(scores, np.flatnonzero(group != own)) for own in range(1, len(sets))]
