"""Leverages from a sparse Gram matrix are those of the dense one."""

import numpy as np
import pytest
from scipy import sparse

from eirm.numerics import rank


@pytest.mark.parametrize("many", [0, 10_000])
def test_leverages_are_the_diagonal_of_the_projection(many, monkeypatch):
    monkeypatch.setattr(rank, "MANY_COLUMNS", many)
    items = np.repeat(np.eye(60), 2, axis=0)
    group = np.tile([0.0, 1], 60)[:, None]
    x = np.hstack([items, group, items[:, :5] * group, np.ones_like(group)])
    expected = np.diag(x @ np.linalg.pinv(x))
    np.testing.assert_allclose(rank.leverages(sparse.csr_array(x)), expected, atol=1e-9)


def test_without_columns_no_row_has_leverage():
    assert rank.leverages(sparse.csr_array((3, 0))).tolist() == [0, 0, 0]
