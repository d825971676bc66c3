"""The value of an expression on the rows of a table."""

import ast
import inspect
import operator
from collections.abc import Callable, Collection, Hashable, Mapping
from functools import cache, reduce
from numbers import Number
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from eirm.arrays import Floats, Ints
from eirm.errors import DataError, EirmError, FormulaError, listing, unknown
from eirm.formula.expression import Expression, owner
from eirm.formula.factors import Factor, State, complete_factor, is_in
from eirm.formula.functions import CONSTANTS, FUNCTIONS, ROW_WISE, defined, numbers, truth

Columns: TypeAlias = Mapping[Any, pd.Series]

_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul,
    ast.Div: operator.truediv, ast.Pow: operator.pow, ast.Mod: operator.mod,
    ast.FloorDiv: operator.floordiv, ast.USub: operator.neg, ast.UAdd: operator.pos,
    ast.Lt: operator.lt, ast.LtE: operator.le, ast.Gt: operator.gt, ast.GtE: operator.ge,
    ast.Eq: operator.eq, ast.NotEq: operator.ne, ast.And: operator.and_, ast.Or: operator.or_,
}  # fmt: skip


def check_names(expression: Expression, columns: Collection[Hashable]) -> None:
    """Raise an error that names the first unknown column or function."""
    for name, called in zip(expression.names, expression.called, strict=True):
        if expression.is_name:
            known = name in columns
        else:
            known = name in (FUNCTIONS if called else CONSTANTS) or bool(_from_numpy(name))
            known = known or owner(name, called, columns) is not None
        if not known and called:
            raise FormulaError(unknown("function", name, sorted(FUNCTIONS, key=str.casefold)))
        if not known:
            raise FormulaError(unknown("column", name, columns))


def depends_on_other_rows(expression: Expression) -> bool:
    """Whether repeating some rows could change the value on others, as it does for ``scale(x)``."""
    called = (name for name, c in zip(expression.names, expression.called, strict=True) if c)
    return any(isinstance(node, ast.Attribute) for node in ast.walk(expression.tree)) or any(
        name not in ROW_WISE and not isinstance(getattr(np, _from_numpy(name), None), np.ufunc)
        for name in called
    )


def _from_numpy(name: str) -> str:
    module, _, rest = name.partition(".")
    return rest if module in ("np", "numpy") else ""


def evaluate(
    expression: Expression, columns: Columns, state: State, frequency: Ints | None = None
) -> Any:
    """Compute an expression, as a Series, a `Factor` or a matrix with a row for each row.

    Parameters
    ----------
    state
        Filled on the first call with what transforms learn from the data, and used on later ones.
    frequency : (rows,)
        How many identical rows each row stands for.
    """
    check_names(expression, columns)
    if expression.is_name:
        return columns[expression.names[0]]
    used = {name: columns[name].reset_index(drop=True) for name in expression.columns(columns)}
    for name, column in used.items():
        if column.hasnans:
            raise DataError(f"{name} is missing in {column.isna().sum():,} rows. Remove them.")
    if not used:
        raise FormulaError(f"{expression.label} uses no column of the data.")
    if frequency is None or not depends_on_other_rows(expression):
        return _Evaluator(expression, used, state).result()
    used = {name: column.repeat(frequency).reset_index(drop=True) for name, column in used.items()}
    value = _Evaluator(expression, used, state).result()
    return take(value, np.cumsum(frequency) - 1)


def take(value: Any, rows: Ints) -> Any:
    """Some rows of a Series, a `Factor` or an array."""
    if isinstance(value, Factor):
        return Factor(value.codes[rows], value.levels, value.contrasts)
    return value.take(rows, axis=0)


def as_variable(value: Any, label: str) -> Factor | Floats:
    """Text, categories and booleans as a factor; numbers as a finite vector or matrix."""
    if isinstance(value, Factor) or (value.ndim == 1 and value.dtype.kind in "bOSUT"):
        return complete_factor(value, label)
    if value.dtype.kind not in "biuf":
        raise DataError(
            f"{label} holds {value.dtype} values. Convert them to numbers, or use factor({label})."
        )
    array = np.asarray(value, float)
    if not np.isfinite(array).all():
        bad = ~np.isfinite(array).reshape(len(array), -1).all(axis=1)
        raise DataError(
            f"{label} is {listing(np.unique(array[~np.isfinite(array)]))} in {bad.sum():,} of "
            f"{len(bad):,} rows. Look for a missing value, a division by zero, or a logarithm or "
            "root out of its range, and change or remove those rows."
        )
    return array


@cache
def _is_stateful(name: str) -> bool:
    return "_state" in inspect.signature(FUNCTIONS[name]).parameters


class _Evaluator:
    """Walks the tree. A value with one entry for each row is always a Series or a `Factor`."""

    def __init__(self, expression: Expression, columns: Columns, state: State) -> None:
        self.expression, self.columns, self.state = expression, columns, state
        self.rows = len(next(iter(columns.values())))

    def result(self) -> Any:
        label = self.expression.label
        try:
            with np.errstate(all="ignore"):
                value = self._visit(self.expression.tree)
        except EirmError as error:
            raise type(error)(f"In {label}: {error}") from None
        except Exception as error:  # A formula is code, and can fail in any way.
            raise FormulaError(f"Cannot evaluate {label}: {error}") from error
        if not self._has_rows(value):
            raise FormulaError(f"{label} does not give one value for each row.")
        return value

    def _has_rows(self, value: Any) -> bool:
        if isinstance(value, pd.Series):
            return value.index.equals(pd.RangeIndex(self.rows))
        if isinstance(value, np.ndarray):
            return value.ndim == 2 and len(value) == self.rows and value.size > 0
        return isinstance(value, Factor)

    def _value(self, node: ast.expr) -> Any:
        value = self._visit(node)
        return value.series() if isinstance(value, Factor) else value

    def _visit(self, node: ast.expr) -> Any:
        match node:
            case ast.Constant(value):
                return value
            case ast.Name(placeholder):
                return self._lookup(int(placeholder[1:]))
            case ast.Call():
                return self._call(node)
            case ast.List(items) | ast.Tuple(items):
                return [self._value(item) for item in items]
            case ast.Dict(keys, values):
                pairs = zip(keys, values, strict=True)
                return {self._value(key): self._value(value) for key, value in pairs if key}
            case ast.Attribute(value, name):
                return _attribute(self._value(value), name)
        return self._operation(node)

    def _operation(self, node: ast.expr) -> Any:
        match node:
            case ast.BinOp(left, ast.MatMult(), right) | ast.Compare(left, [ast.In()], [right]):
                return pd.Series(is_in(self._value(left), self._value(right)))
            case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
                return _OPERATORS[type(op)](numbers(self._value(left)), numbers(self._value(right)))
            case ast.UnaryOp(ast.Not() | ast.Invert(), operand):
                return np.logical_not(truth(self._value(operand)))
            case ast.UnaryOp(sign, operand):
                value = self._value(operand)
                return _OPERATORS[type(sign)](value if type(value) is int else numbers(value))
            case ast.BoolOp(joint, operands):
                truths = (truth(self._value(operand)) for operand in operands)
                return reduce(_OPERATORS[type(joint)], truths)
            case ast.Compare(left, [relation], [right]) if type(relation) in _OPERATORS:
                return _compare(_OPERATORS[type(relation)], self._value(left), self._value(right))
        raise FormulaError("This syntax is not offered. Make the column in pandas first.")

    def _lookup(self, at: int) -> Any:
        name, called = self.expression.names[at], self.expression.called[at]
        if called and name in FUNCTIONS:
            return FUNCTIONS[name]
        column = owner(name, called, self.columns)
        if column != name and name in CONSTANTS:
            return CONSTANTS[name]
        if column is None:
            return reduce(_attribute, _from_numpy(name).split("."), np)
        values = self.columns[column]
        values = values.astype(np.int64) if values.dtype.kind in "iu" else values
        return reduce(_attribute, name[len(column) :].split(".")[1:], values)

    def _call(self, node: ast.Call) -> Any:
        """Summaries such as ``x.mean()`` are kept, so that new rows get the fitted ones."""
        place = (node.col_offset, node.end_col_offset)
        if ("summary", place) in self.state:
            return self.state["summary", place]
        function = self._value(node.func)
        name = (
            self.expression.names[int(node.func.id[1:])] if isinstance(node.func, ast.Name) else ""
        )
        read = self._visit if name in ("I", "C") else self._value
        arguments = [read(argument) for argument in node.args]
        options = {str(keyword.arg): self._value(keyword.value) for keyword in node.keywords}
        if name in FUNCTIONS and _is_stateful(name):
            options["_state"] = self.state.setdefault(place, {})
        value = function(*arguments, **options)
        vector = isinstance(value, np.ndarray | pd.Categorical) and value.shape == (self.rows,)
        if vector and not name.endswith(("quantile", "percentile")):
            return pd.Series(value)
        if isinstance(value, Number | np.ndarray | pd.Series) and not self._has_rows(value):
            self.state["summary", place] = value
        return value


def _attribute(value: Any, name: str) -> Any:
    if name.startswith("_") or not hasattr(value, name):
        raise FormulaError(f"There is no column, method or attribute that ends in '.{name}'.")
    return getattr(value, name)


def _compare(relation: Callable[..., Any], left: Any, right: Any) -> Any:
    left, right = defined(left), defined(right)
    if relation not in (operator.eq, operator.ne):
        return relation(left, right)
    if not isinstance(left, pd.Series):
        left, right = right, left
    if isinstance(left, pd.Series) and (left.dtype.kind == "O" or isinstance(right, str)):
        if isinstance(right, pd.Series):
            return relation(left.astype(object), right.astype(object))
        if np.ndim(right):
            raise FormulaError("To compare with several values, write %in%.")
        return relation(pd.Series(is_in(left, right)), True)
    return relation(left, right)
