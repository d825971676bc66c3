import numpy as np
import pytest
from numpy.testing import assert_array_equal

from eirm.numerics.codes import Codes, constant_within, distinct_rows, value_codes


@pytest.mark.parametrize(
    "sizes", [(3,), (2, 64), (1, 128), (127, 127, 3), (10**6, 10**6), (2**20,) * 7, (2,) * 70]
)
def test_distinct_rows_agree_with_sorting(sizes):
    rng = np.random.default_rng(0)
    table = np.column_stack([rng.integers(size, size=3000) for size in sizes])
    table = table[rng.integers(3000, size=4000)]
    columns = [
        Codes(column.astype(np.min_scalar_type(-size)), size)
        for column, size in zip(table.T, sizes, strict=True)
    ]
    found = distinct_rows(columns, len(table))
    expected, inverse = np.unique(table, axis=0, return_inverse=True)
    assert_array_equal(found.number, inverse.ravel())
    assert_array_equal(table[found.example], expected)


def test_a_code_in_the_last_row_is_found():
    values = np.zeros(100_000, np.int8)
    values[-1] = 1
    assert distinct_rows([Codes(values, 2)], len(values)).example[1] == len(values) - 1
    halves = distinct_rows([Codes(np.arange(len(values)) % 2, 2)], len(values))
    assert not constant_within(values, halves)


def test_rows_of_a_matrix_get_codes():
    assert value_codes(np.array([[1.0, 2], [1, 3], [1, 2]])).values.tolist() == [0, 1, 0]
