"""The last step of reading wide and long data alike: scoring the cells into a `Store`."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from eirm.arrays import Ints
from eirm.responses.cells import Cells
from eirm.responses.forms import person_forms, presented, to_items
from eirm.responses.keys import Key
from eirm.responses.labels import tidy_table
from eirm.responses.marking import mark
from eirm.responses.properties import joined, line_up
from eirm.responses.scoring import Scoring, mark_not_reached, read_scores
from eirm.responses.states import DEFAULT_POLICY, State, changed_policy
from eirm.responses.store import Store, check_size, subset

_SCRAMBLED = "The forms order options differently, so the chosen options are not compared."


def assemble(
    cells: Cells,
    persons: pd.DataFrame,
    item_table: pd.DataFrame | None,
    scoring: Scoring,
    aliases: Mapping[str, str],
    *,
    by_position: bool = False,
    positions: Ints | None = None,
) -> Store:
    """Score `cells`. `scoring.key` is a `Key` or None, and voided items are left out."""
    policy = changed_policy(DEFAULT_POLICY, scoring.policy)
    key: Key | None = scoring.key
    marks, left_out, blueprint = None, [], cells.items
    if key is None:
        items = line_up(item_table, cells.items, "item")
        codes, highest = read_scores(cells, scoring)
    else:
        forms = person_forms(key, persons, cells.ids, scoring.form)
        cells = to_items(cells, key, forms, scoring) if by_position else cells
        key, blueprint = key.restricted(cells.items), cells.items
        kept = np.flatnonzero(~cells.items.isin(key.voided))
        if positions is None and (key.has_forms or key.ordered):
            cells, positions = presented(cells, key, forms, scoring)
        if len(kept) < len(cells.items):
            check_size(len(cells.ids), len(kept))
            left_out.append(("items", len(key.voided), f"voided: {', '.join(key.voided)}"))
            cells = replace(cells, tokens=subset(cells.tokens, None, kept), items=cells.items[kept])
            positions = None if positions is None else subset(positions, None, kept)
            key = key.restricted(cells.items)
        items = joined(key.properties, line_up(item_table, cells.items, "item"))
        codes, marks = mark(
            cells, key, person_forms(key, persons, cells.ids, scoring.form), scoring
        )
        highest = np.ones(len(cells.items), dtype=int)
    if codes.min() <= -State.OMITTED and not _says_not_reached(codes, scoring):
        mark_not_reached(codes, positions)
    (persons, person_notes), (items, item_notes) = tidy_table(persons), tidy_table(items)
    scrambled = [_SCRAMBLED] if marks is not None and marks.accepted is None else []
    return Store(
        codes=codes,
        ids=cells.ids,
        items=cells.items,
        blueprint=blueprint,
        max_scores=highest,
        person_table=persons,
        item_table=items,
        policy=policy,
        marks=marks,
        positions=positions,
        aliases=aliases,
        left_out=tuple(left_out),
        notes=(*person_notes, *item_notes, *scrambled),
    )


def _says_not_reached(codes: Ints, scoring: Scoring) -> bool:
    """Tell whether the data have their own code for not reached, which is then trusted."""
    return scoring.not_reached is not None or bool((codes == -State.NOT_REACHED).any())
