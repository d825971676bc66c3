"""A sparse array of cells gives what NumPy gives for the full one."""

import numpy as np
import pytest

from eirm.numerics import cells
from eirm.numerics.cells import SparseCells

SHAPE = (30, 200)
BY_ITEM, BY_PERSON = np.arange(SHAPE[1]) % 3, np.arange(SHAPE[0])[:, None] % 2


@pytest.fixture(params=[0, 1, 150], ids=["none filled", "one filled", "some filled"])
def both(request):
    rng = np.random.default_rng(request.param)
    person, item = np.divmod(rng.choice(np.prod(SHAPE), request.param, replace=False), SHAPE[1])
    values = rng.integers(-2, 4, request.param, dtype=np.int8)
    full = np.full(SHAPE, -1, np.int8)
    full[person, item] = values
    return cells.from_cells(person, item, values, -1, SHAPE), full


STAY_SPARSE = {
    "comparison": lambda x: (x >= 0) & ~(x == 2),
    "by item": lambda x: (x > 0) * BY_ITEM,
    "by person": lambda x: (x >= 0) & (BY_PERSON > 0),
    "maximum": lambda x: np.maximum(x, 0).astype(float),
    "persons": lambda x: x.take(np.array([7, 3, 7, 29]), axis=0),
    "items": lambda x: x.take(np.arange(SHAPE[1]).repeat(2)[::-1], axis=1),
    "changed": lambda x: cells.changed(x, lambda v, p, i: np.where(v < 0, -5, v + p + i)),
    "with items": lambda x: cells.with_items(x, np.arange(50), x.take(np.arange(50, 100), 1)),
}
BECOME_ARRAYS = {
    "empty cells differ": lambda x: x + BY_ITEM,
    "other cells": lambda x: x.take(np.arange(30)[::-1], axis=0) + np.asarray(x) * BY_ITEM,
    "row": lambda x: x[3],
    "column": lambda x: x[:, 5],
    "block": lambda x: x[np.array([4, 2]), 10:90],
    "masked rows": lambda x: x[BY_PERSON[:, 0] > 0],
    "pairs": lambda x: x[np.ix_(np.arange(30), np.arange(200)[::-1])],
    "marked": lambda x: x[x > 0],
    "nonzero": lambda x: np.array([*(x >= 0).nonzero()]),
    "nonzero empty cells": lambda x: np.array([*x.nonzero()]),
    "times matrix": lambda x: x @ np.outer(BY_ITEM, [1.0, 2.0]),
    "matrix times": lambda x: np.outer([1.0, 2.0], BY_PERSON) @ x,
    "person sums": lambda x: cells.person_sums(x >= 0, BY_ITEM),
    "item sums": lambda x: cells.item_sums(BY_PERSON[:, 0] / 2, x),
    "count": lambda x: cells.count(x < 0),
}


@pytest.mark.parametrize("name", [*STAY_SPARSE, *BECOME_ARRAYS])
def test_operations_agree_with_numpy(both, name):
    few, full = map((STAY_SPARSE | BECOME_ARRAYS)[name], both)
    assert isinstance(few, SparseCells) == (name in STAY_SPARSE)
    np.testing.assert_array_equal(np.asarray(few), full, strict=True)


@pytest.mark.parametrize("axis", [None, 0, 1])
@pytest.mark.parametrize("name", ["sum", "max", "min", "any", "all"])
def test_reductions_agree_with_numpy(both, name, axis):
    for shift in (0, 1):
        few, full = (getattr(x + shift, name)(axis=axis) for x in both)
        np.testing.assert_array_equal(few, full, strict=True)


def test_a_full_row_has_no_empty_cell():
    few = cells.from_cells(np.zeros(3, int), np.arange(3), np.int8([2, 1, 3]), -1, (90, 3))
    assert few.min(axis=1)[:2].tolist() == [1, -1]


def test_the_form_follows_the_share_that_is_filled(both):
    few, full = both
    assert isinstance(cells.compact(full, -1), SparseCells)
    np.testing.assert_array_equal(cells.compact(full, -1), full)
    assert isinstance(cells.compact(few, 0), np.ndarray)
    assert isinstance(cells.compact(np.ones(SHAPE, np.int8), -1), np.ndarray)
