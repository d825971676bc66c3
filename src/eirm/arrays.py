"""The kinds of array in signatures. Shapes are given in docstrings."""

from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from scipy.sparse import csr_array

Floats: TypeAlias = NDArray[np.floating[Any]]
Ints: TypeAlias = NDArray[np.integer[Any]]
Bools: TypeAlias = NDArray[np.bool_]
#: For a function that takes any of the three, such as counts or weights.
Numbers: TypeAlias = NDArray[np.floating[Any] | np.integer[Any] | np.bool_]
Matrix: TypeAlias = "Floats | csr_array"


def sum_by(index: Ints, values: Numbers | None, size: int = 0) -> Floats:
    """Sum `values`, or ones, within each `index`. NumPy types its `bincount` as whole numbers."""
    return np.bincount(index, values, size).astype(float, copy=False)
