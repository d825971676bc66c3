"""Read linear constraints on named coefficients."""

import ast
import re
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from eirm.arrays import Bools, Floats
from eirm.errors import NotIdentifiedError, OptionError, listing, unknown
from eirm.numerics.rank import independent_columns

#: Text such as "a = b, c = 1"; a list of such; {label: weight}; a matrix R, as an array or a
#: frame with labels for columns; or a pair (R, q) for R beta = q.
Hypothesis: TypeAlias = str | Sequence[Any] | Mapping[str, float] | pd.DataFrame | Floats

_NUMBER = re.compile(r"(?<!\w)(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?(?![\w.])")


class Constraints(NamedTuple):
    """R (constraints, columns) and q of R beta = q, and each constraint in words."""

    matrix: Floats
    constants: Floats
    names: list[str]

    def independent(self) -> "Constraints":
        """Leave out the constraints that the earlier ones imply."""
        kept, implied = independent_columns(self.matrix @ self.matrix.T)
        if not kept.any() or not np.allclose(self.constants @ implied, 0):
            raise OptionError(f"The constraints {listing(self.names)} are empty or contradictory.")
        names = [name for name, keep in zip(self.names, kept, strict=True) if keep]
        return Constraints(self.matrix[kept], self.constants[kept], names)


def read_constraints(hypothesis: Hypothesis, labels: pd.Index, aliased: Bools) -> Constraints:
    """Read a hypothesis on the coefficients with these labels.

    A matrix has a column for each label that is not `aliased`.

    >>> read_constraints("a[x] - 2*b = 1, b", pd.Index(["a[x]", "b"]), np.zeros(2, bool))[2]
    ['a[x] - 2*b = 1', 'b = 0']
    """
    constants: Any = 0.0
    if isinstance(hypothesis, tuple) and len(hypothesis) == 2 and np.ndim(hypothesis[0]):
        hypothesis, constants = hypothesis
    if isinstance(hypothesis, Mapping | pd.Series):
        hypothesis = pd.DataFrame([dict(hypothesis)])
    if isinstance(hypothesis, pd.DataFrame):
        for label in hypothesis.columns.difference(labels):
            raise OptionError(unknown("coefficient", label, labels[~aliased]))
        matrix = hypothesis.reindex(columns=labels).fillna(0).to_numpy(float)
    elif isinstance(hypothesis, str | list | tuple | pd.Index) and _all_text(hypothesis):
        text = hypothesis if isinstance(hypothesis, str) else ", ".join(hypothesis)
        matrix, constants = _parse(text, labels)
    else:
        matrix = _widen(hypothesis, aliased)
    if (dropped := matrix.any(axis=0) & aliased).any():
        raise NotIdentifiedError(
            f"{listing(labels[dropped])} was dropped as aliased, so it cannot be tested."
        )
    if np.size(constants) not in (1, len(matrix)):
        raise OptionError(f"Give one constant for each of the {len(matrix)} constraints.")
    constants = np.ravel(constants) + np.zeros(len(matrix))
    names = [_words(row, q, labels) for row, q in zip(matrix, constants, strict=True)]
    return Constraints(matrix, constants, names)


def _all_text(parts: Sequence[Any]) -> bool:
    return len(parts) > 0 and all(isinstance(part, str) for part in parts)


def _widen(weights: Any, aliased: Bools) -> Floats:
    try:
        given = np.atleast_2d(np.asarray(weights, dtype=float))
    except (TypeError, ValueError):
        given = np.empty((0, 0))
    if given.shape[1:] != ((~aliased).sum(),) or not given.size or not np.isfinite(given).all():
        raise OptionError(
            'A hypothesis is text such as "a = b", a mapping from labels to weights, or a matrix '
            f"of numbers with a column for each of the {(~aliased).sum()} coefficients."
        )
    matrix = np.zeros((len(given), len(aliased)))
    matrix[:, ~aliased] = given
    return matrix


def _parse(text: str, labels: pd.Index) -> tuple[Floats, Floats]:
    """Put a plain name for each label, which may hold any character, and read the arithmetic."""
    longest_first = sorted((label for label in labels if label in text), key=len, reverse=True)
    either = "|".join(map(re.escape, longest_first)) or "(?!)"
    pieces = re.split(rf"(?<![\w.:\[])`?({either})`?(?![\w.:\[])", text)
    for piece in pieces[::2]:
        if stray := re.search(r"[^\s.+\-*/(),=][^\s,=]*", _NUMBER.sub(" ", piece)):
            raise OptionError(unknown("coefficient", stray.group(), labels))
    pieces[1::2] = [f" b{labels.get_loc(label)} " for label in pieces[1::2]]
    rows: list[Floats] = []
    try:
        for equation in "".join(pieces).split(","):
            trees = (ast.parse(" ".join(side.split()), mode="eval") for side in equation.split("="))
            sides = [_linear(tree.body, len(labels)) for tree in trees]
            rows += [left - right for left, right in pairwise(sides)] or sides
    except (SyntaxError, ValueError, OverflowError, RecursionError, MemoryError) as error:
        raise OptionError(
            f'Cannot read {text!r} as linear constraints. Write them like "a = b, c - 2*d = 1".'
        ) from error
    return np.array(rows)[:, :-1], -np.array(rows)[:, -1]


def _linear(node: ast.expr, size: int) -> Floats:
    """Return the weight of each of `size` coefficients in an expression, and then its constant."""
    weights = np.zeros(size + 1)
    match node:
        case ast.Name(name):
            weights[int(name[1:])] = 1
            return weights
        case ast.Constant(int() | float() as number) if np.isfinite(float(number)):
            weights[-1] = number
            return weights
        case ast.UnaryOp(ast.UAdd() | ast.USub() as sign, operand):
            return _linear(operand, size) * (-1 if isinstance(sign, ast.USub) else 1)
        case ast.BinOp(first, operator, second):
            left, right = _linear(first, size), _linear(second, size)
            if isinstance(operator, ast.Add | ast.Sub):
                return left + right if isinstance(operator, ast.Add) else left - right
            if isinstance(operator, ast.Mult) and not (left[:-1].any() and right[:-1].any()):
                return left * right[-1] if left[:-1].any() else right * left[-1]
            if isinstance(operator, ast.Div) and right[-1] and not right[:-1].any():
                return left / right[-1]
    raise ValueError("not linear")


def _words(row: Floats, constant: float, labels: pd.Index) -> str:
    terms = (
        f"{'-' if row[k] < 0 else '+'} {'' if abs(row[k]) == 1 else f'{abs(row[k]):g}*'}{labels[k]}"
        for k in np.flatnonzero(row)
    )
    return f"{' '.join(terms).removeprefix('+ ') or 0} = {constant + 0:g}"
