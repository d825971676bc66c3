"""Properties as groups: one spelling for each label, and several properties crossed."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from eirm.responses.labels import check_distinct, text_index


def crossed(columns: Sequence[Any]) -> pd.Categorical:
    """Join columns into labels such as "F:urban"; missing in any is missing in the result."""
    first, *rest = (pd.Categorical(column) for column in columns)
    labels = first.categories
    # One blank turns a column of codes into floats, which would print as 1.0000.
    if labels.dtype.kind == "f" and (np.abs(labels) < 2**53).all() and (labels % 1 == 0).all():
        first = first.rename_categories(labels.astype(np.int64))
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
