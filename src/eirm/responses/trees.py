"""`irtree`: turn each ordered response into the decisions that lead to it."""

from collections.abc import Hashable, Mapping

import numpy as np
import pandas as pd

from eirm.errors import DataError, OptionError, listing, unknown
from eirm.responses.frames import as_pandas
from eirm.responses.responses import Responses

NODE = "node"


def irtree(
    data: object,
    tree: str | Mapping[str, Mapping[Hashable, int]] | pd.DataFrame = "sequential",
    *,
    response: str = "response",
) -> pd.DataFrame:
    """Return the long data of an item response tree, with a row for each decision.

    Parameters
    ----------
    data
        A long frame, or a `Responses`.
    tree
        For each node, the outcome (0 or 1) there of each category that reaches it. A frame with a
        row for each category and a column for each node, missing where a category does not reach
        a node, says the same. "sequential" has a node for passing each category in turn.
    response
        The column of the categories.

    Returns
    -------
    DataFrame
        The rows of `data`, each repeated for the nodes that its response reached. The new column
        ``node`` names them, and `response` holds the outcome. A missing response keeps one row.

    References
    ----------
    De Boeck, P. and Partchev, I. (2012). IRTrees: tree-based item response models of the GLMM
    family. *Journal of Statistical Software* 48, Code Snippet 1.

    Examples
    --------
    >>> import eirm
    >>> answers = pd.DataFrame({"id": [1, 2], "item": "a", "response": ["no", "yes"]})
    >>> tree = {"admit": {"no": 0, "perhaps": 1, "yes": 1}, "affirm": {"perhaps": 0, "yes": 1}}
    >>> eirm.irtree(answers, tree)
       id item  response    node
    0   1    a         0   admit
    1   2    a         1   admit
    2   2    a         1  affirm
    """
    frame = data.to_long() if isinstance(data, Responses) else as_pandas(data)
    if response not in frame.columns:
        raise OptionError("In response=: " + unknown("column", response, frame.columns))
    if NODE in frame.columns:
        raise DataError(f"The data have a column called {NODE!r} already. Rename it.")
    given = frame[response]
    table = _sequential(given, tree) if isinstance(tree, str) else _checked(tree)
    category = table.index.get_indexer(given.astype(object))
    missing = given.isna().to_numpy()
    if (stray := (category < 0) & ~missing).any():
        raise DataError(
            f"The tree has no path to the responses {listing(given[stray].unique())}. Its "
            f"categories are {listing(table.index)}. Add them, or make them missing."
        )
    outcomes = table.to_numpy(float)
    reached = ~np.isnan(outcomes)[category]
    reached[missing] = np.arange(table.shape[1]) == 0
    row, node = np.nonzero(reached)
    outcome = outcomes[category[row], node]
    long = frame.iloc[row].reset_index(drop=True)
    long[response] = (
        np.where(missing[row], np.nan, outcome) if missing.any() else outcome.astype(int)
    )
    long[NODE] = pd.Categorical.from_codes(node, table.columns)
    return long


def _sequential(given: pd.Series, name: str) -> pd.DataFrame:
    if name != "sequential":
        raise OptionError(f"tree= is 'sequential', a mapping or a frame, not {name!r}.")
    if isinstance(given.dtype, pd.CategoricalDtype) and given.cat.ordered:
        categories = given.cat.categories
    elif pd.api.types.is_numeric_dtype(given):
        categories = pd.Index(np.unique(given.dropna()))
    else:
        raise DataError(
            f"The categories of {given.name!r} have no order. Make it an ordered categorical, or "
            "write the tree out."
        )
    passed = np.arange(len(categories))[:, None] - np.arange(len(categories) - 1)
    nodes = [f"above {str(category).removesuffix('.0')}" for category in categories[:-1]]
    return _checked(pd.DataFrame(np.where(passed < 0, np.nan, passed > 0), categories, nodes))


def _checked(tree: object) -> pd.DataFrame:
    """Return the tree as categories by nodes, if its decisions tell the categories apart."""
    if isinstance(tree, Mapping) and all(isinstance(own, Mapping) for own in tree.values()):
        tree = pd.DataFrame({node: pd.Series(dict(own)) for node, own in tree.items()})
    if not isinstance(tree, pd.DataFrame) or tree.empty:
        raise OptionError(
            "A tree needs two categories, and maps each node to their outcomes there, as in "
            "{'admit': {0: 0, 1: 1, 2: 1}, 'affirm': {1: 0, 2: 1}}."
        )
    if not (tree.index.is_unique and tree.columns.is_unique):
        raise OptionError("The tree names a category or a node twice.")
    if not (tree.isna() | tree.isin([0, 1])).all(axis=None):
        raise OptionError("The outcome at a node is 0 or 1, or missing if it is not reached.")
    outcomes = tree.astype(float)
    ones, zeros = (outcomes.eq(value).to_numpy(float) for value in (1, 0))
    parted = ones @ zeros.T + zeros @ ones.T + np.eye(len(tree))
    if not parted.all():
        pair = tree.index[np.argwhere(parted == 0)[0]]
        raise OptionError(
            f"No node of the tree tells the categories {listing(pair)} apart. Give them different "
            "outcomes at a node that both reach, or merge them in the data."
        )
    if (idle := outcomes.nunique() < 2).any():
        raise OptionError(f"The nodes {listing(tree.columns[idle])} have only one outcome.")
    return outcomes.set_axis(tree.index.astype(object))
