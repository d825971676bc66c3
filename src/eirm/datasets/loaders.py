"""Build the data frames of the shipped data sets."""

from functools import cache
from importlib.resources import files

import numpy as np
import pandas as pd

# Examinees with each response pattern, from 00000 to 11111 in binary order.
_LSAT_COUNTS = (
    *(3, 6, 2, 11, 1, 1, 3, 4, 1, 8, 0, 16, 0, 3, 2, 15),
    *(10, 29, 14, 81, 3, 28, 15, 80, 16, 56, 21, 173, 11, 61, 28, 298),
)


def verbal_aggression() -> pd.DataFrame:
    """Load the verbal aggression data: 316 persons by 24 items, a row per response.

    Each item asks whether the person would want to, or would in fact, curse, scold or shout in
    one of four frustrating situations. Names, row order and level order are those of ``VerbAgg``
    in the R package lme4, so formulas written for it work unchanged.

    Returns
    -------
    DataFrame, shape (7584, 9)
        ``Anger`` is the person's trait anger score. The rest are categorical: ``Gender`` (F, M),
        ``item``, ``resp`` (ordered: no, perhaps, yes), ``id`` ("1" to "316"), ``btype`` (curse,
        scold, shout), ``situ`` (who is to blame: other, self), ``mode`` (want, do) and ``r2``
        (N for no, Y for perhaps or yes). One item is spelled ``S4wantCurse``, as in lme4.

    Notes
    -----
    The data are those of De Boeck and Wilson (2004), *Explanatory Item Response Models*,
    Springer, from the BEAR Center at Berkeley. They were exported from lme4 2.0-6, which is
    distributed under the GPL, version 2 or later. The data file keeps those terms and is not
    under eirm's MIT licence; see ``NOTICE.txt`` beside it.

    Examples
    --------
    >>> long = verbal_aggression()
    >>> long.shape
    (7584, 9)
    >>> list(long["mode"].cat.categories)
    ['want', 'do']
    """
    return _read_verbal_aggression().copy()


@cache
def _read_verbal_aggression() -> pd.DataFrame:
    with (files(__package__) / "verbal_aggression.csv").open("rb") as file:
        long = pd.read_csv(file, dtype="category")
    long["Anger"] = long["Anger"].astype("int64")
    for name in ("item", "id", "mode"):  # lme4 has these in order of appearance, the rest sorted
        long[name] = long[name].cat.reorder_categories(long[name].unique().tolist())
    long["id"] = long["id"].cat.rename_categories(str)  # some pandas versions read numbers
    long["resp"] = long["resp"].cat.as_ordered()
    return long


def lsat() -> pd.DataFrame:
    """Load section 6 of the Law School Admission Test: 1,000 examinees by five items.

    Returns
    -------
    DataFrame, shape (1000, 5)
        ``item1`` to ``item5``, 1 for a right answer and 0 for a wrong one. The published table
        counts response patterns; here each examinee has a row, sorted by pattern.

    Notes
    -----
    The table is that of Bock and Lieberman (1970), *Psychometrika* 35, as analysed by Thissen
    (1982), *Psychometrika* 47.

    Examples
    --------
    >>> lsat().sum().tolist()
    [924, 709, 553, 763, 870]
    """
    patterns = (np.arange(32, dtype=np.int64)[:, None] >> np.arange(4, -1, -1)) & 1
    columns = [f"item{number}" for number in range(1, 6)]
    return pd.DataFrame(np.repeat(patterns, _LSAT_COUNTS, axis=0), columns=columns)
