"""Bundles, and what each is compared with."""

from collections.abc import Iterable, Mapping

import numpy as np
import pandas as pd

from eirm.arrays import Bools
from eirm.differential.interface import Studied, Texts
from eirm.errors import OptionError
from eirm.responses import Responses

Bundles = str | Mapping[str, Iterable[str]]


def read_bundles(responses: Responses, bundles: Bundles) -> Studied:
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
    inside = studied.members & anchored
    unanchored = studied.members & ~anchored & ~studied.absent
    within_anchor = np.flatnonzero(inside.any(axis=1) & ~unanchored.any(axis=1)).tolist()
    bundle_of = {inside[bundle].tobytes(): bundle for bundle in within_anchor}
    pairs = []
    for bundle in within_anchor:
        other = bundle_of.get((anchored & ~studied.members[bundle]).tobytes())
        if other is not None and bundle < other:
            pairs.append((bundle, other))
    return pairs


def compared_with(studied: Studied, anchor: Bools, administered: Bools) -> Texts:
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
            words[focal, k] = f"{count} anchor {'item' if count == 1 else 'items'} outside it"
    return words
