"""Keep a stray cell from turning a column of numbers into a factor."""

from collections.abc import Iterable

import pandas as pd

from eirm.errors import DataError, listing
from eirm.responses.groups import is_text


def refuse_strays(table: pd.DataFrame, predictors: Iterable[str], unit: str) -> None:
    """Refuse a predictor that holds numbers but for a few cells, and name the first of those.

    `predictors` are the formula's expressions, so a column inside ``factor()`` passes. `unit` says
    what the table's index names.
    """
    for label in predictors:
        name = label.strip("`")
        if name not in table or not is_text(table[name]):
            continue
        counts = table[name].value_counts().loc[lambda n: n > 0]
        numbers = pd.to_numeric(counts.index.astype(str).str.replace(",", "."), errors="coerce")
        strays = counts[numbers.isna()]
        few = 3 * len(strays) < len(counts) or (strays.sum() == 1 and len(counts) > 2)
        if len(strays) and few:
            cells = table[name][table[name].isin(strays.index)]
            others = f" (and {len(cells) - 1:,} more cells hold text)" * (len(cells) > 1)
            raise DataError(
                f"Column {name!r} holds numbers, but {unit} {cells.index[0]} has "
                f"{listing(cells.iloc[:1])}{others}. Mend or empty such cells, and delete a row of "
                f"units. If its {len(counts):,} values are categories, write factor({label})."
            )
