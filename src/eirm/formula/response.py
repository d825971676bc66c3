"""The left side of a formula as the numbers that a family models."""

from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import pandas as pd

from eirm.arrays import Ints, Numbers
from eirm.errors import DataError, check_choice, listing
from eirm.formula.evaluation import as_variable, check_names, evaluate
from eirm.formula.factors import Factor, complete_factor
from eirm.formula.parser import Formula
from eirm.formula.rows import check_frame, select_columns
from eirm.responses import ResponseCoding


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
    coding
        The score of each label, by which new rows are to be read.
    """

    values: Ints
    trials: Ints | None = None
    labels: tuple[object, ...] | None = None
    notes: tuple[str, ...] = ()
    coding: ResponseCoding = field(default_factory=ResponseCoding)


def read_response(
    formula: Formula,
    frame: pd.DataFrame,
    kind: Literal["binary", "count", "ordinal"],
    coding: ResponseCoding | None = None,
) -> Response:
    """Evaluate and check the response on complete rows.

    Parameters
    ----------
    formula : Formula
    frame : DataFrame
    kind : {"binary", "count", "ordinal"}
    coding : ResponseCoding, optional
        The fitted coding, by which new rows are read. ``ResponseCoding()`` says that the rows hold
        scores that a `Responses` has checked. By default the coding is inferred.

    Returns
    -------
    Response

    Examples
    --------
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
    labelled = coding is not None and coding.labels and formula.left.is_name
    if isinstance(value, pd.Series) and value.dtype.kind in "biuf" and not labelled:
        values = value.to_numpy()
        if values.dtype.kind not in "biu" and not formula.left.is_name:
            as_variable(value, name)
        response = Response(_scores(values, name, kind))
    else:
        factor = complete_factor(value, name)
        if isinstance(value, Factor):
            ordered = value.contrasts is not None
        else:
            ordered = getattr(value.dtype, "ordered", False)
        response = _from_labels(factor, bool(ordered), name, kind, coding)
    if kind == "ordinal" and coding is None and response.labels is None:
        _refuse_gap(response.values, name)
    return response


def _whole(values: Any) -> Any:
    """The values as small integers, or None unless all are whole and not negative."""
    low, high = values.min(), values.max()
    if not 0 <= low <= high < 2**53:
        return None
    small = values.astype(np.min_scalar_type(-int(high) - 1), copy=False)
    return small if values.dtype.kind != "f" or np.array_equal(small, values) else None


def _scores(values: Numbers, name: str, kind: str) -> Ints:
    scores = _whole(values)
    if scores is None or (kind == "binary" and scores.max() > 1):
        raise _refusal(np.unique(values).tolist(), name, kind)
    return scores


def _successes(matrix: Numbers, name: str, kind: str) -> Response:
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


def _from_labels(
    factor: Factor, ordered: bool, name: str, kind: str, coding: ResponseCoding | None
) -> Response:
    codes, levels = factor.codes.astype(np.intp), factor.levels.tolist()
    used = np.bincount(codes, minlength=len(levels)) > 0
    labels, categories, notes = factor.levels[used].tolist(), None, []
    if coding is None:
        coding = ResponseCoding.infer(labels, [levels] if ordered else [], factor.listed)
        if ordered and kind == "ordinal":
            # The levels declare the whole scale, so numbers among them count from the lowest.
            ranked = dict(zip(coding.apply(levels), levels, strict=True))
            if len(ranked) == len(levels):
                categories = tuple(ranked[score] for score in sorted(ranked))
                coding = ResponseCoding.stated({x: rank for rank, x in enumerate(categories)})
        elif coding.labels:
            notes.append(f"The response {name} was read with {coding.describe()}.")
        if None in map(coding.score, labels) or (kind == "count" and coding.labels):
            raise _refusal(labels, name, kind)
    scores = _whole(np.array(coding.apply(labels)))
    if kind == "binary" and scores.max() > 1:
        raise _refusal(labels, name, kind)
    table = np.zeros(len(levels), scores.dtype)
    table[used] = scores
    return Response(table.take(codes), None, categories, tuple(notes), coding)


def _refuse_gap(scores: Ints, name: str) -> None:
    """Ask about the 9 of 0, 1, 2, 9, which may be a code for no answer."""
    used = np.sort(pd.unique(scores))
    if (np.diff(used) > 1).any():
        raise DataError(
            f"The response {name} has the values {listing(used, most=12)}, with a gap. Make any "
            f"code for no answer missing; write ordered({name}) ~ ... if all are scores, or use "
            "family='poisson' for counts."
        )


def _refusal(values: list[object], name: str, kind: str) -> DataError:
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
