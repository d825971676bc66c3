"""The checks of a property or predictor column, whether a file, a frame or `fit` brings it."""

import re
from collections.abc import Hashable
from functools import partial

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype, is_hashable

from eirm.arrays import Bools, Floats, Ints
from eirm.errors import DataError, listing, warn
from eirm.responses.labels import MISSING_TEXT, check_distinct, fold, text, text_index

# No leading zero and at most 15 digits: anything else is a code, which a float would change.
_NUMBER = (
    r"[+-]?(?:(?:0|[1-9]\d{{0,14}}|[1-9]\d{{0,2}}(?:{0}\d{{3}})+)(?:{1}\d*)?|{1}\d+)"
    r"(?:[Ee][+-]?\d+)?"
)
_NUMERIC = re.compile(r"[+-]?[.,]?\d[\d.,]*([Ee][+-]?\d+)?")
# As ledgers and typesetters write them.
_MINUS_SIGNS = (r"^\((\d*[.,]\d+)\)$", r"^(\d*[.,]\d+)-$", "^\u2212(.)")
_THOUSANDS = {".": "[, '\u2019\u00a0\u202f]", ",": "[. '\u2019\u00a0\u202f]"}


def has_labels(column: pd.Series | pd.Index) -> bool:
    """Tell whether a column holds labels rather than numbers or dates."""
    return column.dtype.kind in "OUST"


def distinct_values(column: pd.Series) -> tuple[Ints, pd.Index]:
    """Return each row's position among the column's values, -1 if missing, and those values."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return column.array.codes, column.dtype.categories
    try:
        return column.factorize()
    except (TypeError, NotImplementedError):
        return column.map(lambda cell: cell if is_hashable(cell) else str(cell)).factorize()


def read_numbers(labels: pd.Index, decimal: str = ".") -> Floats:
    """Read text as numbers with this decimal mark; NaN where it is none."""
    if labels.str.contains("[-)]$|^\u2212").any():
        for minus in _MINUS_SIGNS:
            labels = labels.str.replace(minus, r"-\1", regex=True)
    fits = labels.str.fullmatch(_NUMBER.format(_THOUSANDS[decimal], re.escape(decimal)))
    plain = labels[fits].str.replace(_THOUSANDS[decimal], "", regex=True).str.replace(",", ".")
    numbers = np.full(len(labels), np.nan)
    numbers[fits] = plain.astype(float)
    return numbers


def missing_labels(name: Hashable, labels: pd.Index) -> Bools:
    """Flag the distinct labels that stand for a missing value.

    Among abbreviations such as EU and APAC, NA is one more.
    """
    missing = labels.str.upper().isin(MISSING_TEXT)
    if "NA" in labels[missing]:
        others = labels[~missing]
        short = others.str.fullmatch("[A-Z]{2,5}") & ~others.isin(["YES", "NO", "TRUE", "FALSE"])
        if 2 * short.sum() > len(others):
            warn(f"In {name!r}, 'NA' is read as a label. Empty those cells if they are missing.")
            missing &= labels != "NA"
    return missing


def clean_property(column: pd.Series) -> tuple[pd.Series, list[str]]:
    """Return a column as numbers or as a categorical, with a note on any labels that were joined.

    Text such as "." and "NA" is missing, and a column that was text for that reason alone becomes
    numbers. A categorical has declared its levels: it keeps them in order, and loses only blanks.

    >>> clean_property(pd.Series(["17", ".", "9"]))[0].tolist()
    [17.0, nan, 9.0]
    """
    column = column.infer_objects() if column.dtype == object else column
    declared = isinstance(column.dtype, pd.CategoricalDtype)
    if not has_labels(column.dtype.categories if declared else column):
        return column, []
    codes, values = distinct_values(column)
    series = partial(pd.Series, index=column.index, name=column.name, copy=False)
    if infer_dtype(values) in ("decimal", "integer", "floating", "mixed-integer-float"):
        return series(np.append(values.to_numpy(float), np.nan)[codes]), []
    written = values.tolist()
    labels = [text(value) for value in written]
    if not declared and any(label.upper() in MISSING_TEXT for label in labels):
        index = pd.Index(labels, dtype=str)
        missing, numbers = missing_labels(column.name, index), read_numbers(index)
        numbers[index.str.contains(",")] = np.nan  # a comma could mark decimals or thousands
        if not missing.all() and np.array_equal(missing, np.isnan(numbers)):
            return series(np.append(numbers, np.nan)[codes]), []
        labels = index.where(~missing, "").tolist()
    labels, notes = _join_spellings(column.name, labels, codes)
    if declared and labels == written and all(labels):
        return column, []
    levels = [label for label in dict.fromkeys(labels) if label]
    categories = pd.Index(levels if declared else sorted(levels), dtype=str)
    lookup = np.append(categories.get_indexer(labels), -1)
    lookup = lookup.astype(np.min_scalar_type(-len(levels) - 1))
    dtype = pd.CategoricalDtype(categories, ordered=declared and column.dtype.ordered)
    return series(pd.Categorical.from_codes(lookup[codes], dtype=dtype, validate=False)), notes


def _join_spellings(name: Hashable, labels: list[str], codes: Ints) -> tuple[list[str], list[str]]:
    """Give labels that differ only by case, spacing or a full stop their commonest spelling."""
    plain = [fold(label) for label in labels]
    plain = [word[:-1] if word[-1:] == "." and word[-2:-1].isalpha() else word for word in plain]
    if len(set(plain)) == len(set(labels)):
        return labels, []
    counts = pd.Series(np.bincount(codes[codes >= 0], minlength=len(labels)))
    joined = [labels[at] for at in counts.groupby(np.array(plain, object)).transform("idxmax")]
    changed = {labels[at]: joined[at] for at in np.flatnonzero(counts) if labels[at] != joined[at]}
    if not changed:
        return joined, []
    note = (
        f"In {name!r}, labels that differ only in how they were typed were joined: "
        f"{listing(changed)} read as {listing(changed.values())}. "
        "Rename them if they are different groups."
    )
    warn(note)
    return joined, [note]


def clean_table(table: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
    """Copy a table of properties, numbering its rows and cleaning each column."""
    check_distinct(text_index(table.columns), "properties", "Give each a name of its own.")
    columns, notes = {}, []
    for name, column in table.items():
        cleaned, joined = clean_property(column)
        columns[text(name)] = cleaned.array.copy()
        notes += joined
    return pd.DataFrame(columns, index=pd.RangeIndex(len(table)), copy=False), notes


def stray_labels(levels: pd.Index) -> list[object]:
    """Return the levels that are no numbers, if most are."""
    strays = [level for level in levels.tolist() if not _NUMERIC.fullmatch(str(level))]
    return strays if 2 * len(strays) < len(levels) else []


def refuse_stray_text(column: pd.Series, unit: str) -> None:
    """Keep a mistyped cell from turning a slope into a factor. `unit` is what the index names."""
    levels = getattr(column.dtype, "categories", pd.Index([]))
    if (labels := stray_labels(levels)) and len(strays := column[column.isin(labels)]):
        others = f" (and {len(strays) - 1:,} more cells hold text)" if len(strays) > 1 else ""
        raise DataError(
            f"Column {column.name!r} holds numbers, but {unit} {strays.index[0]} has "
            f"{listing(strays.iloc[:1])}{others}. Mend or empty such cells, and delete a row of "
            f"units. If its {len(levels):,} values are categories, write factor({column.name}) "
            "in a formula, or relabel the numbers."
        )
