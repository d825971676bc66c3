"""The left side of a formula as the numbers that a family models."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd

from eirm.arrays import Ints
from eirm.errors import DataError, check_choice, listing
from eirm.formula.evaluation import as_variable, check_names, evaluate
from eirm.formula.factors import Factor, as_text, complete_factor
from eirm.formula.parser import Formula
from eirm.formula.rows import check_frame, select_columns

_WORDS = (
    {"n": 0, "no": 0, "y": 1, "yes": 1},
    {"false": 0, "true": 1},
    {"wrong": 0, "incorrect": 0, "correct": 1, "right": 1},
)


@dataclass(frozen=True, eq=False)
class Response:
    """The response of each row.

    Attributes
    ----------
    values : (rows,)
        Successes, counts or scores, in the smallest signed integer type that holds them.
    trials : (rows,) or None
        Successes plus failures, for ``cbind(successes, failures)``.
    labels
        What scores 0, 1, ... are called in an ordered categorical, used or not. Otherwise None.
    notes
        How words were read, for the summary.
    """

    values: Ints
    trials: Ints | None = None
    labels: tuple[Any, ...] | None = None
    notes: tuple[str, ...] = ()


def read_response(
    formula: Formula, frame: pd.DataFrame, kind: Literal["binary", "count", "ordinal"]
) -> Response:
    """Evaluate and check the response on complete rows.

    >>> from eirm.formula import parse
    >>> read_response(parse("y ~ 1"), pd.DataFrame({"y": ["No", " yes"]}), "binary").values
    array([0, 1], dtype=int8)
    """
    check_choice("kind of response", kind, ("binary", "count", "ordinal"))
    check_frame(frame)
    check_names(formula.left, frame.columns)
    value = evaluate(formula.left, select_columns(frame, formula.left.columns(frame.columns)), {})
    name = formula.response
    if isinstance(value, np.ndarray):
        return _successes(value, name, kind)
    if isinstance(value, pd.Series) and value.dtype.kind in "biuf":
        values = value.to_numpy()
        if values.dtype.kind not in "biu" and not formula.left.is_name:
            as_variable(value, name)
        return Response(_scores(values, name, kind))
    found = complete_factor(value, name)
    ordered = found.contrasts is not None if value is found else getattr(value.dtype, "ordered", 0)
    if kind == "ordinal" and ordered:
        return Response(_whole(found.codes), labels=tuple(found.levels))
    return _from_labels(found, name, kind)


def _whole(values: Any) -> Any:
    """The values as small integers, or None unless all are whole and not negative."""
    low, high = values.min(), values.max()
    if not 0 <= low <= high < 2**53:
        return None
    small = values.astype(np.min_scalar_type(-int(high) - 1), copy=False)
    return small if values.dtype.kind != "f" or np.array_equal(small, values) else None


def _scores(values: Any, name: str, kind: str) -> Ints:
    scores = _whole(values)
    if scores is None or (kind == "binary" and scores.max() > 1):
        raise _refusal(np.unique(values).tolist(), name, kind)
    return scores


def _successes(matrix: Any, name: str, kind: str) -> Response:
    if kind != "binary" or matrix.shape[1] != 2:
        raise DataError(
            f"The response {name} has {matrix.shape[1]} columns. Only the binomial family takes "
            "more than one, as cbind(successes, failures)."
        )
    counts: Any = as_variable(matrix, name)
    if _whole(counts) is None:
        bad = np.unique(counts[(counts < 0) | (counts != counts.round()) | (counts >= 2**53)])
        raise DataError(
            f"The response {name} holds {listing(bad)}. Successes and failures are whole numbers "
            "from 0: write cbind(successes, trials - successes)."
        )
    return Response(_whole(counts[:, 0]), _whole(counts.sum(axis=1)))


def _from_labels(found: Factor, name: str, kind: str) -> Response:
    used = np.zeros(len(found.levels), bool)
    codes = found.codes.astype(np.intp)
    used[codes] = True
    labels = found.levels[used].tolist()
    words = [as_text(label).strip().casefold() for label in labels]
    meaning = next((pair for pair in _WORDS if pair.keys() >= set(words)), None)
    notes: tuple[str, ...] = ()
    if meaning and kind != "count":
        scores = np.array([meaning[word] for word in words], np.int8)
        read = ", ".join(f"{a!r} as {b}" for a, b in zip(labels, scores, strict=True))
        notes = (f"The response {name} was read with {read}.",)
    else:
        scores = _whole(pd.to_numeric(np.array(words, object), errors="coerce"))
        if scores is None or (kind == "binary" and scores.max() > 1):
            raise _refusal(labels, name, kind)
    table = np.zeros(len(used), scores.dtype)
    table[used] = scores
    return Response(table.take(codes), notes=notes)


def _refusal(values: list[Any], name: str, kind: str) -> DataError:
    shown = [int(v) if isinstance(v, float) and v.is_integer() else v for v in values]
    start = f"The response {name} has the values {listing(shown, most=12)}."
    if kind == "count":
        return DataError(f"{start} Counts are whole numbers from 0. Make other codes missing.")
    if kind == "ordinal":
        return DataError(
            f"{start} Scores are 0, 1, 2, ... or an ordered categorical. Make other codes missing, "
            "or give the order with pd.Categorical(column, categories=[...], ordered=True)."
        )
    success = 1 if 0 in shown and 1 in shown else shown[-1]
    return DataError(
        f"{start} A binary response is 0/1, False/True, N/Y, no/yes or wrong/correct. Say which "
        f"value is a success, as in I({name} == {listing([success])}) ~ ..., after making any code "
        "for no answer missing with column.replace(code, None). For proportions write "
        "cbind(successes, failures); for partial credit use family='adjacent'."
    )
