"""Bundles, and what each is compared with."""

from typing import Any

import numpy as np
import pandas as pd

from eirm.arrays import Bools
from eirm.differential.interface import Studied
from eirm.errors import OptionError
from eirm.responses import Responses


def read_bundles(responses: Responses, bundles: Any) -> Studied:
    """Read an item property's name, or a mapping from names to items."""
    named = responses.bundles(bundles)
    if not named:
        raise OptionError("bundles= holds no bundle. Give an item property or {name: items}.")
    members = np.array([responses.items.isin(items) for items in named.values()])
    return Studied("bundle", pd.Index(list(named), tupleize_cols=False), members)


def mirrored_pairs(studied: Studied, anchor: Bools) -> list[tuple[int, int]]:
    """Find the pairs of bundles that are each compared with exactly the other."""
    if studied.kind != "bundle":
        return []
    anchored = anchor.any(axis=0)
    inside = [row.tobytes() for row in studied.members & anchored]
    position = {key: k for k, key in enumerate(inside)}
    loose = np.count_nonzero(studied.members & ~anchored & ~studied.absent, axis=1)
    within = (np.count_nonzero(studied.members & anchored, axis=1) > 0) & (loose == 0)
    pairs = (
        (k, position.get(outside.tobytes(), -1))
        for k, outside in enumerate(anchored & ~studied.members)
    )
    return [(k, other) for k, other in pairs if k < other and within[k] and within[other]]


def compared_with(studied: Studied, anchor: Bools, administered: Bools) -> Any:
    """Say in words what each bundle is compared with, (focal groups, bundles)."""
    words = np.empty((len(anchor), len(studied.names)), dtype=object)
    for focal, k in np.ndindex(words.shape):
        rest = administered[focal] & ~studied.members[k]
        others = anchor[focal] & rest
        same = studied.names[((studied.members & administered[focal]) == others).all(axis=1)]
        count = int(others.sum())
        if not count:
            words[focal, k] = None
        elif len(same):
            words[focal, k] = f"bundle {same[0]}"
        elif count == rest.sum():
            words[focal, k] = f"all {count} other items"
        else:
            words[focal, k] = f"{count} anchor item{'s' * (count > 1)} outside it"
    return words
