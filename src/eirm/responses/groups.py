"""Properties as groups: one spelling for each label, and several properties crossed."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype, is_hashable

from eirm.errors import listing, warn
from eirm.responses.labels import check_distinct, text, text_index


def crossed(columns: Sequence[Any]) -> pd.Categorical:
    """Join columns into labels such as "F:urban"; missing in any is missing in the result."""
    first, *rest = (pd.Categorical(column) for column in columns)
    for other in rest:
        known, width = (first.codes >= 0) & (other.codes >= 0), len(other.categories)
        pairs = first.codes.astype(np.int64) * width + other.codes
        used = np.sort(pd.unique(pairs[known]))
        left, right = text_index(first.categories), text_index(other.categories)
        labels = left[used // width] + ":" + right[used % width]
        check_distinct(labels, "crossed labels", "Take the colons out of the labels.")
        first = pd.Categorical.from_codes(np.where(known, used.searchsorted(pairs), -1), labels)
    used = np.bincount(first.codes.astype(np.intp) + 1, minlength=len(first.categories) + 1)[1:] > 0
    return first if used.all() else first.set_categories(first.categories[used])


def is_text(column: pd.Series) -> bool:
    """Tell whether a column holds labels rather than numbers or dates."""
    return column.dtype.kind in "OUS"


def tidy_labels(column: pd.Series) -> tuple[pd.Categorical, list[str]]:
    """Make a column categorical, joining labels that differ only by case, spacing or a full stop.

    The commonest spelling stands for the others. A categorical keeps its order of levels, and
    other labels are sorted. Also returns a note on what was joined, which is given as a warning.
    """
    given = isinstance(column.dtype, pd.CategoricalDtype)
    codes, levels = (
        (column.cat.codes.to_numpy(), column.cat.categories) if given else column.factorize()
    )
    if given and levels.dtype.kind != "O":
        return column.array.copy(), []
    spelled = text_index(levels).str.normalize("NFC")
    plain = spelled.str.normalize("NFKC").str.replace(r"\s+", " ", regex=True).str.lower()
    family, _ = plain.str.replace(r"([a-z])\.$", r"\1", regex=True).factorize()
    notes = []
    if family.max(initial=-1) + 1 < len(levels):
        counts = np.bincount(codes.astype(np.intp) + 1, minlength=len(levels) + 1)[1:]
        commonest = pd.Series(counts).groupby(family).transform("idxmax").to_numpy()
        joined = np.flatnonzero((spelled != spelled[commonest]) & (counts > 0))
        if len(joined):
            notes.append(
                f"In {column.name!r}, labels that differ only in how they were typed were joined: "
                f"{listing(levels[joined])} read as {listing(spelled[commonest[joined]])}. "
                "Rename them if they are different groups."
            )
            warn(notes[0])
        spelled = spelled[commonest]
    kept = spelled[spelled != ""].unique()
    kept = kept if given else kept.sort_values()
    lookup = np.append(kept.get_indexer(spelled), -1).astype(np.min_scalar_type(-len(kept) - 1))
    ordered = given and column.cat.ordered
    return pd.Categorical.from_codes(lookup[codes], kept, ordered=ordered), notes


def tidy_table(table: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
    """Copy a table of properties, numbering its rows and tidying its text columns."""
    check_distinct(text_index(table.columns), "properties", "Give each a name of its own.")
    columns, notes = {}, []
    for name, column in table.items():
        column = column.infer_objects() if column.dtype == object else column
        if column.dtype == object and infer_dtype(column) in ("mixed", "mixed-integer"):
            # Lists cannot be hashed.
            column = column.map(lambda cell: cell if is_hashable(cell) else str(cell))
        if is_text(column):
            columns[text(name)], joined = tidy_labels(column)
            notes += joined
        else:
            columns[text(name)] = column.array.copy()
    return pd.DataFrame(columns, index=pd.RangeIndex(len(table)), copy=False), notes
