"""The value of an expression on the rows of a table."""

from collections.abc import Collection, Hashable, Mapping
from typing import TypeAlias

import numpy as np
import pandas as pd

from eirm.arrays import Floats, Ints
from eirm.errors import DataError, EirmError, FormulaError, TooLargeError, listing, unknown
from eirm.formula.calculations.functions import CONSTANTS, FunctionKind
from eirm.formula.calculations.values import State, Value, has_rows
from eirm.formula.factors import Factor, complete_factor
from eirm.formula.grammar.expression import (
    CallNode,
    Expression,
    ExpressionNode,
    LiteralNode,
    NameNode,
)

Columns: TypeAlias = Mapping[Hashable, pd.Series]

#: What the calls of one variable may make in all, so that a short text cannot fill the memory.
_MOST_CONSTANTS = 1_000_000
_MOST_MATRIX_COLUMNS = 1_000


def check_names(expression: Expression, columns: Collection[Hashable]) -> None:
    """Refuse an unknown column, and a column in a place where only a constant can stand."""
    for name in expression.names:
        if name not in columns and (expression.is_name or name not in CONSTANTS):
            raise FormulaError(unknown("column", name, columns))
    _is_column(expression.tree, columns, expression.label)


def _is_column(node: ExpressionNode, columns: Collection[Hashable], label: str) -> bool:
    """Whether a node will have a value for each row, checking the arguments of its calls."""
    if not isinstance(node, CallNode):
        return isinstance(node, NameNode) and node.name in columns
    kind = node.function.kind
    column_ids = {id(operand) for operand in node.operands if _is_column(operand, columns, label)}
    if any(id(setting) in column_ids for setting in node.settings):
        if node.name == "c":
            raise FormulaError(f"In {label}: c() joins constants. For a factor, write factor().")
        raise FormulaError(
            f"In {label}: '{node.name}' is given a column where it takes a constant, which would "
            "make one row depend on others. Write the values out, or use a summary such as "
            "quantile(x)."
        )
    takes_column = bool(column_ids)
    if not takes_column and kind in (FunctionKind.RECODING, FunctionKind.TRANSFORM):
        raise FormulaError(f"In {label}: '{node.name}' needs a column of the data.")
    return takes_column and kind is not FunctionKind.SUMMARY


def depends_on_other_rows(expression: Expression) -> bool:
    """Whether repeating some fitted rows could change the value on others, as for ``scale(x)``."""
    estimated = (FunctionKind.SUMMARY, FunctionKind.TRANSFORM)
    return any(call.function.kind in estimated for call in expression.calls)


def evaluate(
    expression: Expression, columns: Columns, state: State, frequency: Ints | None = None
) -> pd.Series | Factor | Floats:
    """Compute an expression on complete rows.

    Parameters
    ----------
    expression
        A variable of a formula. If it carries a fitted state, that takes the place of `state`.
    columns
        The data, by name.
    state
        Filled on the first call with what summaries and transforms estimate from the rows, and
        used on later ones.
    frequency : (rows,)
        How many identical rows each row stands for.

    Returns
    -------
    Series, Factor or array (rows, columns)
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
    if expression.fitted is not None:
        state = expression.fitted
    if frequency is None or not depends_on_other_rows(expression):
        return _Interpreter(used, state).run(expression)
    used = {name: column.repeat(frequency).reset_index(drop=True) for name, column in used.items()}
    return take(_Interpreter(used, state).run(expression), np.cumsum(frequency) - 1)


def take(value: pd.Series | Factor | Floats, rows: Ints) -> pd.Series | Factor | Floats:
    """Some rows of a Series, a `Factor` or an array."""
    if isinstance(value, Factor):
        return Factor(value.codes[rows], value.levels, value.contrasts)
    return value.take(rows, axis=0)


def as_variable(value: pd.Series | Factor | Floats, label: str) -> Factor | Floats:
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


class _Interpreter:
    """Computes a syntax tree whose names and arguments have been checked."""

    def __init__(self, columns: Mapping[str, pd.Series], state: State) -> None:
        self.columns, self.state = columns, state
        self.constants_made = 0
        self.matrix_columns_made = 0

    def run(self, expression: Expression) -> pd.Series | Factor | Floats:
        label = expression.label
        try:
            with np.errstate(all="ignore"):
                value = self._value(expression.tree)
        except EirmError as error:
            raise type(error)(f"In {label}: {error}") from None
        except Exception as error:  # NumPy and pandas refuse a wrong argument in many ways.
            raise FormulaError(f"Cannot evaluate {label}: {error}") from error
        if isinstance(value, pd.DataFrame):
            return value.to_numpy()
        if not isinstance(value, pd.Series | Factor):
            raise FormulaError(f"{label} does not give one value for each row.")
        return value

    def _value(self, node: ExpressionNode) -> Value:
        if isinstance(node, LiteralNode):
            return node.value
        if isinstance(node, NameNode):
            return self.columns[node.name] if node.name in self.columns else CONSTANTS[node.name]
        if node.function.kind is not FunctionKind.SUMMARY:
            return self._call(node)
        if node.label not in self.state:
            self.state[node.label] = {"value": np.asarray(self._call(node), float)}
        summary = self.state[node.label]["value"]
        self._count(summary)
        return summary if summary.ndim else summary[()]

    def _call(self, node: CallNode) -> Value:
        function = node.function
        values = [self._value(operand) for operand in node.operands]
        if node.name not in ("I", "C"):  # which pass a factor on with its contrasts
            values = [value.series() if isinstance(value, Factor) else value for value in values]
        if function.kind is FunctionKind.ELEMENTWISE:
            _check_shapes(values, side_by_side=node.name == "cbind")
        arguments = values[: len(node.arguments)]
        options = dict(zip(node.options, values[len(arguments) :], strict=True))
        if function.takes_state:
            result = function.apply(self.state.setdefault(node.label, {}), *arguments, **options)
        else:
            result = function.apply(*arguments, **options)
        if isinstance(result, np.ndarray) and function.kind is not FunctionKind.SUMMARY:
            result = _from_array(result, per_row=any(map(has_rows, values)))
        self._count(result)
        return result

    def _count(self, value: Value) -> None:
        if isinstance(value, pd.DataFrame):
            self.matrix_columns_made += value.shape[1]
        elif isinstance(value, np.ndarray):
            self.constants_made += value.size
        elif isinstance(value, list):
            self.constants_made += len(value)
        if self.constants_made > _MOST_CONSTANTS or self.matrix_columns_made > _MOST_MATRIX_COLUMNS:
            raise TooLargeError(
                f"One variable can make {_MOST_CONSTANTS:,} constants and {_MOST_MATRIX_COLUMNS:,} "
                "columns of bases. Make the column in pandas first."
            )


def _from_array(array: Floats, per_row: bool) -> Value:
    if not per_row:
        return array if array.ndim else array[()]
    return pd.Series(array, copy=False) if array.ndim == 1 else pd.DataFrame(array, copy=False)


def _check_shapes(values: list[Value], side_by_side: bool) -> None:
    """Allow no broadcasting but that of a single value.

    A list beside a column would be matched to the rows by position.
    """
    several = [v for v in values if has_rows(v) or isinstance(v, list | dict | np.ndarray)]
    if len(several) < 2:
        return
    if len({has_rows(value) for value in several}) > 1:
        raise FormulaError(
            "A column can be combined with another column or with one value. "
            "To compare with several values, write %in%."
        )
    if not side_by_side and len({np.asarray(value).shape for value in several}) > 1:
        raise FormulaError("These values have different shapes.")
